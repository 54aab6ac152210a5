//! `bulkhead links refused`, `resend` and `discard`: the messages that a link has set aside.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Bytes, NumberRange, SetAsideMessage};
use clap::{ArgGroup, Args, value_parser};
use serde_json::{Value, json};

use super::name::Named;
use crate::operate::client::UNASKED;
use crate::operate::commander::Commander;
use crate::operate::options::Signed;
use crate::operate::words::{self, PayloadOption, cell, counted, message_json};
use crate::options::Format;
use crate::terminal::{self, align};

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    link: Named,
    /// Only the message with this number, or those from FIRST to LAST
    #[arg(long, value_name = "N|FIRST-[LAST]", value_parser = parse_range)]
    number: Option<NumberRange>,
    /// The most that are listed
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    payload: PayloadOption,
    #[command(flatten)]
    signed: Signed,
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Chosen {
    #[command(flatten)]
    link: Named,
    /// The message with this number in `bulkhead links refused`, or those from FIRST to LAST
    #[arg(long, value_name = "N|FIRST-[LAST]", value_parser = parse_range, group = "which")]
    number: Option<NumberRange>,
    /// All that the link has set aside
    #[arg(long, group = "which")]
    all: bool,
    #[command(flatten)]
    signed: Signed,
}

fn parse_range(text: &str) -> Result<NumberRange, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { Ok(u64::MAX) } else { last.parse() };
    match (first.parse(), last) {
        (Ok(first), Ok(last)) if first <= last => Ok(NumberRange { first, last }),
        _ => Err("give a number such as 7, or a range such as 7-19, or 7- for all from there"),
    }
}

/// Hands each page to `take`, for as long as that wants more.
fn read(
    commander: &mut Commander,
    link: &str,
    mut range: NumberRange,
    payload_bytes: u16,
    mut take: impl FnMut(Vec<SetAsideMessage>) -> bool,
) -> Result<()> {
    loop {
        let request = AdminRequest::SetAside { link: link.into(), range, payload_bytes };
        let AdminResponse::SetAside { messages, next } = commander.send(request)? else {
            bail!(UNASKED)
        };
        let (true, Some(next)) = (take(messages), next) else { return Ok(()) };
        ensure!(next > range.first, UNASKED);
        range.first = next;
    }
}

pub fn list(List { link: Named { name }, number, limit, payload, signed }: &List) -> Result<()> {
    let (range, limit, mut all) = (number.unwrap_or(NumberRange::ALL), *limit as usize, Vec::new());
    // One more tells whether the list is whole.
    let listed = read(&mut Commander::new(signed)?, name, range, payload.payload_bytes, |page| {
        all.extend(page);
        all.len() <= limit
    });
    listed.with_context(|| format!("cannot list what {name} has set aside"))?;
    let next = all.get(limit).map(|it| it.number);
    all.truncate(limit);
    if signed.target.format == Format::Json {
        let messages = Vec::from_iter(all.iter().map(to_json));
        return terminal::say(json!({ "messages": messages, "next": next }));
    }
    if all.is_empty() {
        return terminal::say(format_args!("{name} has set no such message aside."));
    }
    let mut rows =
        vec![["NUMBER", "REFUSED", "SIZE", "TOPIC", "REASON", "PAYLOAD"].map(String::from)];
    rows.extend(all.iter().map(|it| {
        [
            it.number.to_string(),
            Timestamp(it.unix_ms / 1000).to_string(),
            Bytes(it.message.payload_bytes).to_string(),
            cell(&it.message.topic),
            cell(&it.reason),
            words::payload(&it.message),
        ]
    }));
    let mut lines = align(&rows, [true, false, true, false, false, false]);
    lines.extend(next.map(|number| format!("There are more: add --number {number}-")));
    terminal::show_frame(&lines, false).map(drop)
}

fn to_json(SetAsideMessage { number, unix_ms, reason, message }: &SetAsideMessage) -> Value {
    let own =
        [("number", json!(number)), ("refused_unix_ms", json!(unix_ms)), ("reason", json!(reason))];
    let mut fields = message_json(message);
    fields.extend(own.map(|(key, value)| (key.into(), value)));
    fields.into()
}

pub fn resend(chosen: &Chosen) -> Result<()> {
    let sent = act(chosen, |link, range| AdminRequest::SendAgain { link, range, done: 0 });
    let count = sent.context("cannot send them again")?;
    let text = format!("Queued {} again.", counted(count, "message"));
    chosen.signed.target.tell(text, json!({ "queued": count }))
}

pub fn discard(chosen: &Chosen) -> Result<()> {
    let sent = act(chosen, |link, range| AdminRequest::DeleteSetAside { link, range, done: 0 });
    let count = sent.context("cannot delete them")?;
    let text = format!("Deleted {}.", counted(count, "message"));
    chosen.signed.target.tell(text, json!({ "deleted": count }))
}

/// The range ends at the last message that is there now. So a repeat of the request acts once, and
/// what is refused meanwhile is neither deleted unseen nor sent round for ever.
fn act(chosen: &Chosen, request: fn(String, NumberRange) -> AdminRequest) -> Result<u64> {
    let (mut commander, name) = (Commander::new(&chosen.signed)?, &chosen.link.name);
    let (range, mut last) = (chosen.number.unwrap_or(NumberRange::ALL), None);
    read(&mut commander, name, range, 0, |page| {
        last = page.last().map(|it| it.number).or(last);
        true
    })?;
    let Some(last) = last else {
        ensure!(
            chosen.all,
            "{name} has set no such message aside; see `bulkhead links refused {name}`"
        );
        return Ok(0);
    };
    match commander.send(request(name.clone(), NumberRange { last, ..range }))? {
        AdminResponse::Count(count) => Ok(count),
        _ => bail!(UNASKED),
    }
}
