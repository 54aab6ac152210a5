//! `bulkhead why`, `kick` and `logs`.

use std::cmp::Reverse;
use std::thread;

use anyhow::{Context, Result, bail};
use bulkhead_control::{Answer, LogLine, Request};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Condition, NO_ADDRESS, Rejection};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::Client;
use super::client::UNASKED;
use super::clients::patterns_of;
use super::commander::Commander;
use super::links::show;
use super::options::{Signed, Target, WATCH_INTERVAL};
use super::words;
use crate::options::Format;
use crate::terminal::{self, align};

#[derive(Args)]
pub struct Selection {
    /// An identity, a client id, an address or a link. A final * matches any ending [default: all]
    #[arg(value_name = "NAME|ADDRESS")]
    pattern: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
pub struct Kick {
    /// An identity, a client id or an address. A final * matches any ending
    #[arg(value_name = "NAME|ADDRESS", value_parser = NonEmptyStringValueParser::new())]
    pattern: String,
    #[command(flatten)]
    signed: Signed,
}

#[derive(Args)]
pub struct Logs {
    /// Go on with each new line, until interrupted
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    target: Target,
}

pub fn why(Selection { pattern, target }: &Selection) -> Result<()> {
    let (mut client, mut all) = (target.client()?, Vec::new());
    let patterns = patterns_of(pattern.as_deref().unwrap_or_default())?;
    for (turn, pattern) in patterns.iter().enumerate() {
        let is_new = |it: &Rejection| {
            !patterns[..turn]
                .iter()
                .any(|other| other.matches(&[&it.identity, &it.client_id], None))
        };
        let findings = client.inquire(AdminRequest::Why(pattern.clone()));
        for finding in findings.with_context(|| format!("no answer from {}", target.broker))? {
            let AdminResponse::Rejections(found) = finding else { bail!(UNASKED) };
            all.extend(found.into_iter().filter(is_new));
        }
        for finding in client.inquire_briefly(AdminRequest::StoreRejections(pattern.clone())) {
            if let AdminResponse::Rejections(found) = finding {
                all.extend(found.into_iter().filter(is_new));
            }
        }
    }
    let mut links = client.links()?;
    // Without a name, a link is of interest only if something is wrong with it.
    links.retain(|link| match pattern {
        Some(_) => patterns.iter().any(|it| it.matches(&[&link.name], None)),
        None => link.condition != Condition::Up || link.warning().is_some(),
    });
    all.sort_by_key(|rejection| Reverse(rejection.uptime_ms));
    let now_ms = client.situation()?.uptime_ms;
    let seconds_ago = |it: &Rejection| now_ms.saturating_sub(it.uptime_ms) / 1000;
    let address = |it: &Rejection| (it.peer != NO_ADDRESS).then(|| it.peer.to_string());
    if target.format == Format::Json {
        let all = all.iter().map(|it| {
            json!({
                "seconds_ago": seconds_ago(it), "count": it.count, "address": address(it),
                "identity": it.identity, "client_id": it.client_id, "cause": it.cause, "detail": it.detail,
            })
        });
        return terminal::say(
            json!({ "refusals": Vec::from_iter(all), "links": show::json(&links) }),
        );
    }
    links.iter().map(show::line).try_for_each(terminal::say)?;
    if all.is_empty() && !links.is_empty() {
        return Ok(());
    }
    if all.is_empty() {
        return terminal::say(
            "It remembers no such refusal. One that comes before a certificate has only an address.",
        );
    }
    let mut rows =
        vec![["AGO", "TIMES", "ADDRESS", "IDENTITY", "CLIENT ID", "CAUSE"].map(String::from)];
    rows.extend(all.iter().map(|it| {
        [
            format!("{} s", seconds_ago(it)),
            it.count.to_string(),
            address(it).unwrap_or_default(),
            it.identity.clone(),
            it.client_id.clone(),
            words::cause(it),
        ]
        .map(|text| words::cell(&text))
    }));
    align(&rows, [true, true, false, false, false, false]).iter().try_for_each(terminal::say)
}

pub fn kick(Kick { pattern, signed }: &Kick) -> Result<()> {
    let (patterns, failure) = (patterns_of(pattern)?, || format!("cannot kick {pattern}"));
    let (mut commander, mut closed) = (Commander::new(signed)?, 0);
    for pattern in patterns {
        let request = AdminRequest::Kick { pattern, from: 0, closed: 0 };
        for finding in commander.send_all(request).with_context(failure)? {
            let AdminResponse::Kicked(count) = finding else { bail!(UNASKED) };
            closed = count.saturating_add(closed);
        }
    }
    let text = match closed {
        0 => format!("No connection matches {pattern}, so none was closed."),
        _ => format!("Closed {closed} connection(s). Only `bulkhead revoke` keeps a client out."),
    };
    signed.target.tell(text, json!({ "closed": closed }))
}

pub fn logs(Logs { follow, target }: &Logs) -> Result<()> {
    let (mut client, mut seen) = (target.client()?, None);
    loop {
        let lines = match new_lines(&mut client, &mut seen)
            .with_context(|| format!("no log from {}", target.broker))
        {
            Ok(lines) => lines,
            Err(error) if seen.is_none() => return Err(error),
            Err(error) => {
                terminal::warning(format_args!("{error:#}"));
                Vec::new()
            }
        };
        let show = |LogLine { uptime_ns, component, text }: &LogLine| match (
            target.format,
            uptime_ns / 1_000_000,
        ) {
            (Format::Text, ms) => format!("[{:6}.{:03}] {component}: {text}", ms / 1000, ms % 1000),
            (Format::Json, ms) => {
                json!({ "uptime_ms": ms, "component": component, "text": text }).to_string()
            }
        };
        if !terminal::show_frame(&Vec::from_iter(lines.iter().map(show)), false)? || !follow {
            return Ok(());
        }
        thread::sleep(WATCH_INTERVAL);
    }
}

/// `seen` is a boot, and the time of its last line.
fn new_lines(client: &mut Client, seen: &mut Option<([u8; 16], u64)>) -> Result<Vec<LogLine>> {
    let boot = client.situation()?.boot;
    let after_ns = seen.filter(|(earlier, _)| *earlier == boot).map_or(0, |(_, at)| at);
    let Answer::Logs(lines) = client.ask(&Request::Logs { after_ns })? else { bail!(UNASKED) };
    *seen = Some((boot, lines.last().map_or(after_ns, |line| line.uptime_ns)));
    Ok(lines)
}
