//! `bulkhead sessions delete`.

use anyhow::{Context, Result, bail};
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Bytes, MAX_DELETED_SESSIONS, Selection, StoredSession, Totals,
};
use clap::{ArgGroup, Args};
use serde_json::json;

use super::find::{Naming, Page, keep_largest, table, to_json};
use crate::operate::client::UNASKED;
use crate::operate::commander::Commander;
use crate::operate::options::Signed;
use crate::operate::words::{counted, parse_span};
use crate::options::Format;
use crate::terminal;

/// The largest so many are shown.
const MAX_SHOWN: usize = 1000;

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Options {
    #[command(flatten)]
    naming: Naming,
    /// Every session and group that nobody has been connected to for this long, such as 90d or 12h
    #[arg(long, value_name = "TIME", value_parser = parse_span, group = "which")]
    away_for: Option<u64>,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signed: Signed,
}

#[derive(Default)]
struct Outcome {
    largest: Vec<StoredSession>,
    deleted: Totals,
}

pub fn run(options: &Options) -> Result<()> {
    let mut outcome = Outcome::default();
    let result = delete_all(options, &mut outcome);
    terminal::progress("");
    let Totals { sessions, messages, bytes } = outcome.deleted;
    result.with_context(|| match sessions {
        1.. if !options.dry_run => {
            format!("stopped after deleting {}", counted(sessions, "session"))
        }
        _ => "cannot delete".into(),
    })?;
    if options.signed.target.format == Format::Json {
        return terminal::say(json!({
            "dry_run": options.dry_run,
            "deleted": sessions,
            "queued_messages": messages,
            "queued_bytes": bytes,
            "sessions": Vec::from_iter(outcome.largest.iter().map(to_json)),
        }));
    }
    let mut lines = if outcome.largest.is_empty() { Vec::new() } else { table(&outcome.largest) };
    lines.push(format!(
        "{} {}, with {} ({}).",
        if options.dry_run { "Would delete" } else { "Deleted" },
        counted(sessions, "session"),
        counted(messages, "queued message"),
        Bytes(bytes),
    ));
    terminal::show_frame(&lines, false).map(drop)
}

fn delete_all(options: &Options, outcome: &mut Outcome) -> Result<()> {
    let mut commander = Commander::new(&options.signed)?;
    let Some(seconds) = options.away_for else {
        let session = options.naming.find(&mut commander.client)?;
        return delete(&mut commander, vec![session], options, outcome);
    };
    let (query, mut after) = (Selection::AwayFor { seconds }.into(), Some(0));
    while let Some(from) = after {
        let Page { mut sessions, next, .. } = Page::ask(&mut commander.client, &query, from)?;
        sessions.retain(|session| options.naming.has_identity(session));
        delete(&mut commander, sessions, options, outcome)?;
        terminal::progress(&counted(outcome.deleted.sessions, "session"));
        after = next;
    }
    Ok(())
}

fn delete(
    commander: &mut Commander,
    sessions: Vec<StoredSession>,
    options: &Options,
    outcome: &mut Outcome,
) -> Result<()> {
    for some in sessions.chunks(MAX_DELETED_SESSIONS) {
        if options.dry_run {
            some.iter().for_each(|session| outcome.deleted.add(session.totals()));
            continue;
        }
        let ids = some.iter().map(|session| session.id).collect();
        let (away_for_s, done) = (options.away_for, Totals::default());
        let request = AdminRequest::DeleteSessions { ids, away_for_s, done };
        let AdminResponse::DeletedSessions(deleted) = commander.send(request)? else {
            bail!(UNASKED)
        };
        outcome.deleted.add(deleted);
    }
    keep_largest(&mut outcome.largest, sessions, MAX_SHOWN);
    Ok(())
}
