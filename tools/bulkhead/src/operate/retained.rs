//! `bulkhead retained`: lists and deletes retained messages, a page at a time.

use anyhow::{Context, Result, bail};
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Bytes, RetainedMessage, Seconds, TopicCursor,
};
use clap::{Args, Subcommand, value_parser};
use serde_json::{Value, json};

use super::Client;
use super::client::UNASKED;
use super::commander::Commander;
use super::options::{Signed, Target};
use super::words::{cell, counted, login_name, member, parse_filter};
use crate::options::Format;
use crate::terminal::{self, align};

/// Of what a dry run would delete.
const MAX_SHOWN: usize = 1000;

#[derive(Subcommand)]
pub enum Command {
    /// List those that match a filter, with their sizes, ages and owners
    List(List),
    /// Delete those that match a filter. No subscriber is told
    Delete(Delete),
}

#[derive(Args)]
pub struct List {
    /// A topic filter, such as 'devices/pump/#'
    #[arg(value_name = "FILTER", value_parser = parse_filter)]
    filter: String,
    /// The most that are listed
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on after this topic, where an earlier list has ended
    #[arg(long, value_name = "TOPIC")]
    after: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Delete {
    /// A topic filter, such as 'devices/pump/#'
    #[arg(value_name = "FILTER", value_parser = parse_filter)]
    filter: String,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signed: Signed,
}

struct Page {
    messages: Vec<RetainedMessage>,
    latest: u64,
    next: Option<TopicCursor>,
}

#[derive(Default)]
struct Outcome {
    messages: u64,
    bytes: u64,
    /// Only in a dry run.
    first: Vec<RetainedMessage>,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(options) => list(options),
        Command::Delete(options) => delete(options),
    }
}

fn page(client: &mut Client, filter: &str, from: TopicCursor) -> Result<Page> {
    let request = AdminRequest::Retained { filter: filter.into(), from };
    let Some(AdminResponse::Retained { messages, latest, next }) = client.inquire(request)?.pop()
    else {
        bail!(UNASKED)
    };
    Ok(Page { messages, latest, next })
}

fn list(List { filter, limit, after, target }: &List) -> Result<()> {
    let (mut client, limit) = (target.client()?, *limit as usize);
    let (after, mut start) = (after.as_deref().unwrap_or_default(), TopicCursor::default());
    start.move_to(after);
    let (mut messages, mut next) = (Vec::new(), Some(start));
    // One more tells whether the list is whole.
    while let Some(from) = next.take_if(|_| messages.len() <= limit) {
        let page = page(&mut client, filter, from)
            .with_context(|| format!("no list from {}", target.broker))?;
        messages.extend(page.messages.into_iter().filter(|it| it.topic.as_str() > after));
        next = page.next;
    }
    let next = (messages.len() > limit).then(|| messages[limit - 1].topic.clone());
    messages.truncate(limit);
    if target.format == Format::Json {
        let messages = Vec::from_iter(messages.iter().map(to_json));
        return terminal::say(json!({ "retained": messages, "next": next }));
    }
    let mut lines = table(&messages);
    lines.extend(next.map(|_| "There are more: add --after with the last topic".into()));
    terminal::show_frame(&lines, false).map(drop)
}

fn delete(Delete { filter, dry_run, signed }: &Delete) -> Result<()> {
    let (mut commander, mut outcome) = (Commander::new(signed)?, Outcome::default());
    let result = match dry_run {
        true => count_all(&mut commander.client, filter, &mut outcome),
        false => delete_all(&mut commander, filter, &mut outcome),
    };
    terminal::progress("");
    let Outcome { messages, bytes, first } = outcome;
    let count = counted(messages, "retained message");
    result.with_context(|| match messages {
        1.. if !dry_run => format!("stopped after deleting {count}"),
        _ => "cannot delete".into(),
    })?;
    if signed.target.format == Format::Json {
        let mut answer = json!({ "dry_run": dry_run, "deleted": messages, "bytes": bytes });
        if *dry_run {
            answer["retained"] = first.iter().map(to_json).collect();
        }
        return terminal::say(answer);
    }
    let mut lines = if first.is_empty() { Vec::new() } else { table(&first) };
    let verb = if *dry_run { "Would delete" } else { "Deleted" };
    lines.push(format!("{verb} {count} ({}).", Bytes(bytes)));
    terminal::show_frame(&lines, false).map(drop)
}

fn count_all(client: &mut Client, filter: &str, outcome: &mut Outcome) -> Result<()> {
    let mut next = Some(TopicCursor::default());
    while let Some(from) = next {
        let page = page(client, filter, from)?;
        page.messages.iter().for_each(|message| outcome.add(1, message.bytes));
        outcome.first.extend(page.messages);
        outcome.first.truncate(MAX_SHOWN);
        outcome.show_progress();
        next = page.next;
    }
    Ok(())
}

fn delete_all(commander: &mut Commander, filter: &str, outcome: &mut Outcome) -> Result<()> {
    let latest = page(&mut commander.client, filter, TopicCursor::default())?.latest;
    let mut cursor = Some(TopicCursor::default());
    while let Some(from) = cursor {
        let request = AdminRequest::DeleteRetained { filter: filter.into(), from, latest };
        let AdminResponse::DeletedRetained { messages, bytes, next } = commander.send(request)?
        else {
            bail!(UNASKED)
        };
        outcome.add(messages, bytes);
        outcome.show_progress();
        cursor = next;
    }
    Ok(())
}

impl Outcome {
    fn add(&mut self, messages: u64, bytes: u64) {
        self.messages = self.messages.saturating_add(messages);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    fn show_progress(&self) {
        terminal::progress(&counted(self.messages, "retained message"));
    }
}

fn to_json(message: &RetainedMessage) -> Value {
    json!({
        "topic": message.topic,
        "qos": message.qos,
        "bytes": message.bytes,
        "age_seconds": message.age_s,
        "owner": message.owner.as_ref().map(|(_, name)| name),
        "login": message.owner.as_ref().and_then(|(login, _)| login_name(*login)),
    })
}

fn table(messages: &[RetainedMessage]) -> Vec<String> {
    let mut rows = vec![["SIZE", "AGE", "OWNER", "TOPIC"].map(String::from)];
    rows.extend(messages.iter().map(|it| {
        let owner = it.owner.as_ref().map(|(login, name)| member(*login, name));
        [
            Bytes(it.bytes).to_string(),
            Seconds(it.age_s).to_string(),
            cell(&owner.unwrap_or_default()),
            cell(&it.topic),
        ]
    }));
    align(&rows, [true, true, false, false])
}
