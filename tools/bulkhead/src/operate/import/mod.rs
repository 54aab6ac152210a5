//! `bulkhead import data`. It goes through the control channel, so it needs no access to the disk.

mod owners;
mod plan;
mod subject;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_control::{PIECE_BYTES, digest};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, ImportPiece, ImportTotals};
use bulkhead_mosquitto_data::{Saved, chunks, sqlite};
use bulkhead_settings::LinkKind;
use bulkhead_site::{Findings, Logins, bridge_of_mosquitto_client, user_names_of_mosquitto};
use clap::Args;
use serde_json::{Map, Value, json};

use self::owners::{Given, Owners, Ports};
use self::plan::{Note, Plan, Planner};
use super::client::UNASKED;
use super::commander::Commander;
use super::options::Signed;
use super::words::counted;
use crate::terminal;

/// The names that a warning lists. JSON has them all.
const MAX_LISTED: usize = 10;
/// So often may the store ask for bytes that it has been sent already.
const MAX_SETBACKS: u32 = 8;

#[derive(Args)]
pub struct Options {
    /// The mosquitto.db or mosquitto.sqlite3 of a Mosquitto that has been stopped
    file: PathBuf,
    /// A CSV file with a client id and its owner in each row: password:NAME, a certificate's name,
    /// or nothing for an anonymous client
    #[arg(long, value_name = "FILE")]
    owners: Option<PathBuf>,
    /// The owner of each session that has no known one. {client_id} stands for its client id
    #[arg(long, value_name = "OWNER")]
    default_owner: Option<String>,
    /// Leave out the sessions that have no known owner
    #[arg(long, conflicts_with = "default_owner")]
    skip_unknown: bool,
    /// Replace the sessions and retained messages that the appliance has under the same names
    #[arg(long)]
    replace: bool,
    /// Only show what would be imported
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signed: Signed,
}

pub fn run(options: &Options) -> Result<()> {
    let saved =
        read(&options.file).with_context(|| format!("cannot import {}", options.file.display()))?;
    warn_of_gaps(&saved);
    let mut given = Given { default: options.default_owner.clone(), ..Given::default() };
    if let Some(path) = &options.owners {
        let rows = fs::read(path)
            .map_err(Into::into)
            .and_then(|it| Given::read(&bulkhead_site::decode(&it), &saved));
        given.by_client_id = rows.with_context(|| format!("cannot use {}", path.display()))?;
    }
    let mut commander = Commander::new(&options.signed)?;
    commander.client.ensure_same_format()?;
    let settings = commander.client.settings(false)?;
    let logins = Logins::read(&commander.folder, &mut Findings::default());
    let users = logins.context("the site has faults; see `bulkhead check`")?.users;

    let store = settings.store_part();
    let is_running =
        |name: &String| store.links.of_kind(LinkKind::Bridge).any(|it| it.name == *name);
    // No listener's client is a bridge of Mosquitto's own, whatever id it has chosen.
    let own = saved.sessions.iter().filter(|it| it.client.port == 0 || it.has_doubtful_port);
    let own = own.map(|it| &*it.client.id).filter(|id| !given.by_client_id.contains_key(*id));
    // A bridge leaves a session behind when its host gets a new name, so its latest one counts.
    let bridges = BTreeMap::from_iter(own.filter_map(|id| {
        Some((bridge_of_mosquitto_client(&commander.folder, id).filter(is_running)?, id))
    }));
    let listeners = settings.listeners.iter();
    let mounted = listeners.filter_map(|it| Some((it.port, &*it.mount_point.as_ref()?.prefix)));
    let ports = Ports {
        mount_points: mounted.collect(),
        user_names: user_names_of_mosquitto(&commander.folder),
    };
    let plan = Planner {
        bridges: bridges.into_iter().map(|(name, id)| (id, name)).collect(),
        saved: &saved,
        owners: Owners::new(&store, ports, &users, &given, &saved),
        max_packet_bytes: settings.broker.max_packet_bytes as usize,
        replaces: options.replace,
        plan: Plan::default(),
    }
    .run();
    for (note, names) in &plan.notes {
        let listed = Vec::from_iter(names.iter().take(MAX_LISTED).map(|name| format!("{name:?}")));
        let more = match names.len() - listed.len() {
            0 => String::new(),
            count => format!(", and {count} more that --format json lists"),
        };
        terminal::warning(format_args!("{}: {}{more}", note.words().1, listed.join(", ")));
    }
    if options.dry_run {
        let Plan { sessions, subscriptions, queued_messages, retained_messages, .. } = plan;
        let totals = ImportTotals {
            sessions,
            subscriptions,
            queued_messages,
            retained_messages,
            ..Default::default()
        };
        return tell(options, &saved, &plan, totals);
    }
    ensure!(
        options.skip_unknown || !plan.notes.contains_key(&Note::UnknownOwner),
        "nothing was imported; name those sessions' owners with --owners or --default-owner, or give --skip-unknown"
    );
    if !commander.client.situation()?.has_disk {
        terminal::warning("the appliance has no disk, so it keeps this only until it reboots");
    }
    let sent = send(&mut commander, &plan.stream);
    terminal::progress("");
    let totals = sent.context("the import is not complete, and goes on when you run it again")?;
    tell(options, &saved, &plan, totals)?;
    check_is_whole(totals)
}

fn read(path: &Path) -> Result<Saved> {
    let bytes = fs::read(path)?;
    if bytes.starts_with(chunks::MAGIC) {
        return chunks::read(&bytes);
    }
    ensure!(!chunks::MAGIC.starts_with(&bytes), "it is empty or cut short");
    ensure!(bytes.starts_with(sqlite::MAGIC), "it is neither a mosquitto.db nor an SQLite file");
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    ensure!(
        !fs::metadata(log).is_ok_and(|found| found.len() > 0),
        "its latest changes are in its -wal file; stop Mosquitto, or run `sqlite3 FILE 'PRAGMA wal_checkpoint(TRUNCATE)'`"
    );
    sqlite::read(bytes)
}

/// `mosquitto.db` has nothing that marks its end, so one that is cut between two chunks shows only by
/// messages that nothing refers to.
fn warn_of_gaps(saved: &Saved) {
    if saved.is_autosave {
        terminal::warning(
            "Mosquitto wrote this file while it ran, so it lacks what came later; stop Mosquitto first",
        );
    }
    let entries = saved.sessions.iter().flat_map(|it| it.outgoing.iter().chain(&it.incoming));
    let used =
        BTreeSet::from_iter(entries.map(|it| it.message).chain(saved.retained.iter().copied()));
    let unused = saved
        .messages
        .iter()
        .filter(|(id, it)| !used.contains(id) && !it.topic.starts_with("$SYS"));
    if let count @ 1.. = unused.count() as u64 + saved.orphans {
        terminal::warning(format_args!(
            "the file has {} that no session or retained topic refers to: it is cut short, or \
             Mosquitto held them for clients whose sessions it does not save",
            counted(count, "record")
        ));
    }
    if let count @ 1.. = saved.retained.iter().filter(|id| !saved.messages.contains_key(id)).count()
    {
        terminal::warning(format_args!(
            "the file lacks the message of {}",
            counted(count as u64, "retained topic")
        ));
    }
}

/// The store says where it is, so a second run sends only what the first has not.
fn send(commander: &mut Commander, stream: &[u8]) -> Result<ImportTotals> {
    let (digest, length) = (digest(stream), stream.len() as u64);
    let (mut at, mut bytes, mut setbacks) = (0, Vec::new(), 0);
    loop {
        let is_question = bytes.is_empty();
        let request = AdminRequest::Import(ImportPiece { digest, length, at, bytes });
        let AdminResponse::Imported { next, totals } = commander.send(request)? else {
            bail!(UNASKED)
        };
        let rest = stream.get(next as usize..).context(UNASKED)?;
        if rest.is_empty() {
            return Ok(totals);
        }
        setbacks += u32::from(next <= at && !is_question);
        ensure!(
            setbacks <= MAX_SETBACKS,
            "the store keeps restarting, or another import is under way"
        );
        terminal::progress_bar("Importing", next as usize, stream.len());
        (at, bytes) = (next, rest[..rest.len().min(PIECE_BYTES)].into());
    }
}

fn tell(options: &Options, saved: &Saved, plan: &Plan, totals: ImportTotals) -> Result<()> {
    let mut text = format!(
        "{} {}, {}, {} and {}.",
        if options.dry_run { "Would import" } else { "The import has brought" },
        counted(totals.sessions, "session"),
        counted(totals.subscriptions, "subscription"),
        counted(totals.queued_messages, "queued message"),
        counted(totals.retained_messages, "retained message"),
    );
    if totals.expired_sessions + totals.expired_messages > 0 {
        let (sessions, messages) = (
            counted(totals.expired_sessions, "session"),
            counted(totals.expired_messages, "message"),
        );
        text += &format!(" {sessions} and {messages} had expired.");
    }
    if saved.is_partial {
        text += " A mosquitto.db holds no shared subscriptions, no delayed wills, and no sessions of \
                 MQTT 5 clients that last connected with Clean Start, so none of those are imported.";
    }
    let mut all = serde_json::to_value(totals)?;
    let notes = plan.notes.iter().map(|(note, names)| (note.words().0.into(), json!(names)));
    (all["dry_run"], all["warnings"]) =
        (json!(options.dry_run), Value::Object(Map::from_iter(notes)));
    options.signed.target.tell(text, all)
}

fn check_is_whole(totals: ImportTotals) -> Result<()> {
    if totals.present_retained_messages > 0 {
        terminal::warning(format_args!(
            "the appliance keeps its own retained message for {}; --replace takes Mosquitto's",
            counted(totals.present_retained_messages, "topic")
        ));
    }
    ensure!(
        totals.present_sessions == 0,
        "the appliance keeps its own session for {}, and Mosquitto's was left out; --replace takes Mosquitto's",
        counted(totals.present_sessions, "client")
    );
    ensure!(
        totals.incomplete_sessions == 0,
        "{} came while the import stood still, and got only a part of what Mosquitto had",
        counted(totals.incomplete_sessions, "client")
    );
    Ok(())
}
