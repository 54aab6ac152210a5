//! `bulkhead clients`: each shard's connections, and then the stored sessions that have none.

mod row;

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_control::Situation;
use bulkhead_ipc::admin::{self, AdminRequest, AdminResponse, Pattern, Rejection, SessionName};
use bulkhead_settings::Login;
use clap::{Args, value_parser};
use serde_json::json;

use super::Client;
use super::client::UNASKED;
use super::options::Target;
use crate::options::Format;
use crate::terminal;
use row::{Presence, Row};

#[derive(Args)]
pub struct Options {
    /// Only this identity, client id or address. A final * matches any ending
    #[arg(value_name = "PATTERN", default_value = "", hide_default_value = true)]
    pattern: String,
    /// Only those that are connected
    #[arg(long)]
    connected: bool,
    /// Only stored sessions whose clients are away
    #[arg(long, conflicts_with = "connected")]
    away: bool,
    /// Several lines for each, with its rates, bytes, queue, filters and last error
    #[arg(long, short)]
    long: bool,
    /// The most that are listed
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on where an earlier list has ended
    #[arg(long, value_name = "PLACE")]
    after: Option<Place>,
    #[command(flatten)]
    target: Target,
}

/// A source, which is a core or after those the store, asked for each pattern in turn; where its
/// page starts; and a row of that.
#[derive(Clone, Copy, Default)]
struct Place(u8, u64, usize);

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || match Vec::from_iter(text.split('.'))[..] {
            [source, page, row] => {
                Some(Self(source.parse().ok()?, page.parse().ok()?, row.parse().ok()?))
            }
            _ => None,
        };
        parse().ok_or("give the place that the last list has named")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (target, mut client) = (&options.target, options.target.client()?);
    let (rows, next) =
        list(&mut client, options).with_context(|| format!("no list from {}", target.broker))?;
    if target.format == Format::Json {
        let rows = Vec::from_iter(rows.iter().map(Row::to_json));
        return terminal::say(json!({ "clients": rows, "next": next.map(|it| it.to_string()) }));
    }
    let mut lines = match options.long {
        true => rows.iter().flat_map(Row::to_lines).collect(),
        false => row::table(&rows),
    };
    lines.extend(next.map(|place| format!("There may be more: add --after {place}")));
    terminal::show_frame(&lines, false).map(drop)
}

/// The pattern as it was given, and then without the `password:` or `address:` that roles and
/// `revoke` put in front, as clients are shown without that. A client id may start so all the same.
pub fn patterns_of(given: &str) -> Result<Vec<Pattern>> {
    /// It must fit a request, with room to spare.
    const MAX_BYTES: usize = 16 << 10;
    ensure!(given.len() <= MAX_BYTES, "a pattern has at most 16 KiB; give its start and a *");
    let (_, name) = Login::of_member(given);
    let mut patterns = vec![Pattern(given.into())];
    // The empty pattern would match everybody.
    if name != given && !name.is_empty() {
        patterns.push(Pattern(name.into()));
    }
    Ok(patterns)
}

fn list(client: &mut Client, options: &Options) -> Result<(Vec<Row>, Option<Place>)> {
    let (patterns, situation) = (patterns_of(&options.pattern)?, client.situation()?);
    let (mut rows, next) = find(client, &patterns, situation.cores, options)?;
    add_last_errors(client, &situation, &mut rows)?;
    Ok((rows, next))
}

fn find(
    client: &mut Client,
    patterns: &[Pattern],
    cores: u8,
    options: &Options,
) -> Result<(Vec<Row>, Option<Place>)> {
    let count = patterns.len() as u8;
    let first = if options.away { cores.checked_mul(count).context(UNASKED)? } else { 0 };
    let Place(mut source, mut page, mut skipped) = options.after.unwrap_or(Place(first, 0, 0));
    let mut rows = Vec::new();
    while source / count < cores || (source / count == cores && !options.connected) {
        let (core, turn) = (source / count, usize::from(source % count));
        let (mut found, next) = match core < cores {
            true => connections(client, core, &patterns[turn], page)?,
            false => sessions(client, cores, &patterns[turn], page)?,
        };
        found.retain(|row| !patterns[..turn].iter().any(|earlier| row.matches(earlier)));
        add_queues(client, &mut found);
        for (index, row) in found.into_iter().enumerate().skip(std::mem::take(&mut skipped)) {
            if rows.len() == options.limit as usize {
                return Ok((rows, Some(Place(source, page, index))));
            }
            rows.push(row);
        }
        ensure!(next.is_none_or(|next| next > page), UNASKED);
        (source, page) =
            next.map_or((source.checked_add(1).context(UNASKED)?, 0), |next| (source, next));
    }
    Ok((rows, None))
}

fn connections(
    client: &mut Client,
    core: u8,
    pattern: &Pattern,
    from: u64,
) -> Result<(Vec<Row>, Option<u64>)> {
    let from = from.try_into()?;
    let request = AdminRequest::DetailedClients { core, pattern: pattern.clone(), from };
    if let Some(mut findings) = client.inquire_if_known(request)? {
        let Some(AdminResponse::DetailedClients { clients, next }) = findings.pop() else {
            bail!(UNASKED)
        };
        let row = |(client, details)| Presence::Connected(client, Some(Box::new(details))).into();
        return Ok((clients.into_iter().map(row).collect(), next.map(u64::from)));
    }
    let request = AdminRequest::Clients { core, pattern: pattern.clone(), from };
    let Some(AdminResponse::Clients { clients, next }) = client.inquire(request)?.pop() else {
        bail!(UNASKED)
    };
    Ok((
        clients.into_iter().map(|it| Presence::Connected(it, None).into()).collect(),
        next.map(u64::from),
    ))
}

fn sessions(
    client: &mut Client,
    cores: u8,
    pattern: &Pattern,
    after: u64,
) -> Result<(Vec<Row>, Option<u64>)> {
    let request = AdminRequest::Sessions { pattern: pattern.clone(), after };
    let Some(AdminResponse::Sessions { sessions, next }) = client.inquire(request)?.pop() else {
        bail!(UNASKED)
    };
    let mut held = Vec::new();
    if !sessions.is_empty() {
        for finding in client
            .inquire(AdminRequest::Held(sessions.iter().map(|it| it.name.clone()).collect()))?
        {
            let AdminResponse::Held(indices) = finding else { bail!(UNASKED) };
            held.extend(indices);
        }
    }
    let mut away = Vec::new();
    for (index, session) in (0..).zip(sessions) {
        if !held.contains(&index) && !is_connected_under_cut_name(client, cores, &session.name)? {
            away.push(Presence::Away(session).into());
        }
    }
    Ok((away, next))
}

/// A shard cannot look up a client id that was cut short, but lists its connection in the same way.
fn is_connected_under_cut_name(client: &mut Client, cores: u8, name: &SessionName) -> Result<bool> {
    if name.client_id.len() + char::MAX_LEN_UTF8 <= admin::MAX_LISTED_ID_BYTES {
        return Ok(false);
    }
    let pattern = Pattern(format!("{}*", name.client_id));
    for core in 0..cores {
        let mut from = Some(0);
        while let Some(page) = from {
            let (rows, next) = connections(client, core, &pattern, page)?;
            if rows.iter().any(|row| row.name() == name) {
                return Ok(true);
            }
            ensure!(next.is_none_or(|next| next > page), UNASKED);
            from = next;
        }
    }
    Ok(false)
}

/// Adds what the store knows of the persistent sessions, unless it is busy or down.
fn add_queues(client: &mut Client, rows: &mut [Row]) {
    let persistent = rows.iter().filter(|row| row.is_persistent());
    let mut names = Vec::from_iter(persistent.map(|row| row.name().clone()));
    while !names.is_empty() {
        // A page of sessions holds fewer than one of names, so the rest is asked for again.
        let request = AdminRequest::NamedSessions(names.clone());
        let Some(AdminResponse::StoredSessions { sessions, next, .. }) =
            client.inquire_briefly(request).pop()
        else {
            return;
        };
        for session in sessions {
            if let Some(row) = rows.iter_mut().find(|row| *row.name() == session.name) {
                row.stored = Some(session);
            }
        }
        let answered = next.map_or(names.len(), |count| (count as usize).clamp(1, names.len()));
        names.drain(..answered);
    }
}

/// A client's last connection may have been on any core.
fn add_last_errors(client: &mut Client, situation: &Situation, rows: &mut [Row]) -> Result<()> {
    let mut all = Vec::new();
    for core in 0..situation.cores {
        let findings = client.inquire_if_known(AdminRequest::AllRejections { core })?;
        let Some(mut findings) = findings else { return Ok(()) };
        let Some(AdminResponse::Rejections(found)) = findings.pop() else { bail!(UNASKED) };
        all.extend(found);
    }
    for row in rows {
        let last = all.iter().filter(|it| it.is_about(row.name())).max_by_key(|it| it.uptime_ms);
        let seconds_ago = |it: &Rejection| situation.uptime_ms.saturating_sub(it.uptime_ms) / 1000;
        row.last_error = last.map(|it| (it.clone(), seconds_ago(it)));
    }
    Ok(())
}
