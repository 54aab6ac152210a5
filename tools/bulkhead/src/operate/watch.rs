//! `bulkhead watch`: asks the shards for what they have seen, several times a second.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Bytes, Event, EventKind, Events, Watch};
use bulkhead_protocol_control::operator::MAX_ANSWER_BYTES;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::client::UNASKED;
use super::clients::patterns_of;
use super::commander::Commander;
use super::options::Signed;
use super::words::{self, PayloadOption, cell, counted, login_name, message_json, parse_filter};
use crate::options::Format;
use crate::random::random;
use crate::terminal;

/// Each request is a signed command, and a faster stream of them would outdate others' nonces.
const INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Options {
    /// Only messages whose topics match, such as 'devices/+/alarm' [default: all]
    #[arg(value_name = "FILTER", value_parser = parse_filter)]
    filter: Option<String>,
    /// Every packet from and to this identity, client id or address. A final * matches any ending
    #[arg(long, value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    client: Option<String>,
    /// Stop after this many [default: go on until interrupted]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    payload: PayloadOption,
    #[command(flatten)]
    signed: Signed,
}

/// What each core has seen, as far as it has told.
#[derive(Default)]
struct Totals(BTreeMap<u8, u64>);

impl Totals {
    /// Gives the number of events that it has seen since its last answer, and has not sent.
    fn missed(&mut self, answer: &Events) -> u64 {
        let earlier = self.0.insert(answer.core, answer.total);
        if answer.is_new && earlier.is_some() {
            let core = answer.core;
            terminal::warning(format_args!("core {core} was not watched for a while"));
        }
        let told = if answer.is_new { 0 } else { earlier.unwrap_or(0) };
        answer.total.saturating_sub(told).saturating_sub(answer.events.len() as u64)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let Options { filter, client, count, payload, signed } = options;
    let failure = || format!("cannot watch {}", signed.target.broker);
    let clients = client.as_deref().map_or(Ok(Vec::new()), patterns_of)?;
    let mut commander = Commander::new(signed)?;
    let cores = commander.client.situation().with_context(failure)?.cores;
    let watch = Watch {
        id: random()?,
        filter: filter.clone(),
        clients,
        payload_bytes: payload.payload_bytes,
        buffer_bytes: (MAX_ANSWER_BYTES / 2 / usize::from(cores.max(1))) as u32,
    };
    let (mut totals, mut left) = (Totals::default(), count.unwrap_or(u64::MAX));
    while left > 0 {
        let is_first = totals.0.is_empty();
        let (mut events, mut missed) = (Vec::new(), 0_u64);
        for answer in
            commander.send_all(AdminRequest::Watch(watch.clone())).with_context(failure)?
        {
            let AdminResponse::Events(answer) = answer else { bail!(UNASKED) };
            missed = missed.saturating_add(totals.missed(&answer));
            events.extend(answer.events);
        }
        if is_first {
            terminal::note("Watching. Times are UTC. Ctrl-C stops it.");
        }
        events.sort_by_key(|event| event.unix_ms);
        events.truncate(left.try_into().unwrap_or(usize::MAX));
        left -= events.len() as u64;
        let lines = to_lines(&events, missed, signed.target.format);
        if !terminal::show_frame(&lines, false)? {
            break;
        }
        thread::sleep(INTERVAL);
    }
    Ok(())
}

fn to_lines(events: &[Event], missed: u64, format: Format) -> Vec<String> {
    let mut lines = Vec::from_iter(events.iter().map(|event| match format {
        Format::Text => to_text(event),
        Format::Json => to_json(event).to_string(),
    }));
    if missed > 0 {
        lines.push(match format {
            Format::Text => format!("({} came too fast to be shown)", counted(missed, "more line")),
            Format::Json => json!({ "event": "dropped", "count": missed }).to_string(),
        });
    }
    lines
}

fn to_text(Event { unix_ms, kind, client, packet, detail, message }: &Event) -> String {
    let (seconds, ms) = (unix_ms / 1000 % 86_400, unix_ms % 1000);
    let time =
        format!("{:02}:{:02}:{:02}.{ms:03}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let who = match client {
        Some((name, address)) if name.identity.is_empty() && name.client_id.is_empty() => {
            address.to_string()
        }
        Some((name, _)) if name.client_id.is_empty() || name.client_id == name.identity => {
            cell(&name.identity)
        }
        Some((name, _)) => format!("{} ({})", cell(&name.identity), cell(&name.client_id)),
        None => "-".into(),
    };
    let what = match kind {
        EventKind::Published => String::new(),
        EventKind::Received => format!("-> {packet}"),
        EventKind::Sent => format!("<- {packet}"),
        EventKind::Closed => "closed:".into(),
    };
    let mut parts = vec![time, who, what, detail.clone()];
    if let Some(message) = message {
        let retained = if message.retain { ", retained" } else { "" };
        let facts = format!("(QoS {}{retained}, {})", message.qos, Bytes(message.payload_bytes));
        parts.extend([message.topic.clone(), facts, words::payload(message)]);
    }
    parts.retain(|part| !part.is_empty());
    parts.join("  ")
}

fn to_json(Event { unix_ms, kind, client, packet, detail, message }: &Event) -> Value {
    let mut line = json!({
        "unix_ms": unix_ms,
        "event": match kind {
            EventKind::Published => "published",
            EventKind::Received => "received",
            EventKind::Sent => "sent",
            EventKind::Closed => "closed",
        },
        "login": client.as_ref().and_then(|(name, _)| login_name(name.login)),
        "identity": client.as_ref().map(|(name, _)| &name.identity),
        "client_id": client.as_ref().map(|(name, _)| &name.client_id),
        "address": client.as_ref().map(|(_, address)| address.to_string()),
        "packet": (!packet.is_empty()).then_some(packet),
        "detail": detail,
    });
    for (key, value) in message.iter().flat_map(message_json) {
        line[key] = value;
    }
    line
}
