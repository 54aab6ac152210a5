//! `bulkhead sessions`: the stored sessions and groups, largest first.

mod delete;
mod find;
mod peek;

use std::cmp::Reverse;

use anyhow::{Context, Result};
use bulkhead_ipc::admin::{Bytes, Rank, Selection, Totals};
use clap::{Args, Subcommand, value_parser};
use serde_json::json;

use super::clients::patterns_of;
use super::options::{ListOrAct, Target};
use super::words::counted;
use crate::options::Format;
use crate::terminal;
pub(super) use find::Page;
use find::{largest, table, to_json};

pub type Command = ListOrAct<List, Action>;

#[derive(Args)]
pub struct List {
    /// Only this identity, client id or group. A final * matches any ending
    #[arg(value_name = "PATTERN", default_value = "", hide_default_value = true)]
    pattern: String,
    /// The most that are listed
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on where an earlier list has ended
    #[arg(long, value_name = "PLACE", value_parser = parse_place)]
    after: Option<Rank>,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
pub enum Action {
    /// Delete a session or a group with its queue, or all that have long been away
    Delete(delete::Options),
    /// Show the first messages in a queue, and leave them there
    Peek(peek::Options),
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(options) => list(options),
        Command::Act(Action::Delete(options)) => delete::run(options),
        Command::Act(Action::Peek(options)) => peek::run(options),
    }
}

fn parse_place(text: &str) -> Result<Rank, &'static str> {
    let parse = |(bytes, id): (&str, &str)| Some(Rank::new(bytes.parse().ok()?, id.parse().ok()?));
    text.split_once('.').and_then(parse).ok_or("give the place that the last list has named")
}

fn list(List { pattern, limit, after, target }: &List) -> Result<()> {
    let (selection, limit) = (Selection::Matching(patterns_of(pattern)?), *limit as usize);
    // One more tells whether the list is whole.
    let (mut sessions, all) = largest(&mut target.client()?, selection, *after, limit + 1)
        .with_context(|| format!("no list from {}", target.broker))?;
    let next = (sessions.len() > limit).then(|| {
        let Rank { bytes, id: Reverse(id) } = sessions[limit - 1].rank();
        format!("{bytes}.{id}")
    });
    sessions.truncate(limit);
    let Totals { sessions: count, messages, bytes } = all;
    if target.format == Format::Json {
        return terminal::say(json!({
            "sessions": Vec::from_iter(sessions.iter().map(to_json)),
            "total": { "sessions": count, "queued_messages": messages, "queued_bytes": bytes },
            "next": next,
        }));
    }
    let mut lines = table(&sessions);
    let (count, messages) = (counted(count, "session"), counted(messages, "queued message"));
    lines.push(format!("{count} in all, with {messages} ({})", Bytes(bytes)));
    lines.extend(next.map(|place| format!("There are more: add --after {place}")));
    terminal::show_frame(&lines, false).map(drop)
}
