//! `bulkhead usage`: the largest holders of each resource that clients share.

use anyhow::{Context, Result, bail};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Bytes, Holder, Resource, Seconds, Usage};
use clap::Args;
use serde_json::{Value, json};

use super::client::UNASKED;
use super::options::Target;
use super::words::{cell, login_name, member};
use crate::options::Format;
use crate::terminal::{self, align};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
}

pub fn run(Options { target }: &Options) -> Result<()> {
    let findings = target.client()?.inquire(AdminRequest::Usage);
    let mut all = Vec::new();
    for finding in findings.with_context(|| format!("no answer from {}", target.broker))? {
        let AdminResponse::Usage(Usage { component, resources }) = finding else { bail!(UNASKED) };
        all.extend(resources.into_iter().map(|resource| (component.clone(), resource)));
    }
    // The store comes first, and the shards by their numbers.
    all.sort_by_key(|(component, _)| (component.contains('.'), component.len(), component.clone()));
    let disk = all.iter().map(|(_, resource)| resource).find(|it| it.name == "disk");
    let full_in_s = disk.and_then(full_in_s);
    if target.format == Format::Json {
        let resources = Vec::from_iter(all.iter().map(|(component, it)| to_json(component, it)));
        return terminal::say(json!({ "resources": resources, "full_in_seconds": full_in_s }));
    }
    let mut lines = Vec::from_iter(all.iter().flat_map(|(component, it)| to_lines(component, it)));
    lines.push(match (full_in_s, disk.and_then(|it| it.growth_per_hour)) {
        (Some(seconds), Some(growth)) => format!(
            "The store grows by {} an hour. At that rate it is full in {}.",
            Bytes(growth.unsigned_abs()),
            Seconds(seconds)
        ),
        (_, Some(_)) => "The store is not growing.".into(),
        (_, None) => "The store has only just started, so its growth is not known yet.".into(),
    });
    terminal::show_frame(&lines, false).map(drop)
}

fn full_in_s(resource: &Resource) -> Option<u64> {
    let growth = u64::try_from(resource.growth_per_hour?).ok()?;
    resource.capacity.saturating_sub(resource.used).saturating_mul(3600).checked_div(growth)
}

fn to_json(component: &str, resource: &Resource) -> Value {
    let holder = |it: &Holder| {
        json!({
            "identity": it.name,
            "login": login_name(it.login),
            "held": it.held,
            "limit": it.limit,
            "share_percent": it.share_percent,
        })
    };
    json!({
        "component": component,
        "resource": resource.name,
        "unit": if resource.is_bytes { "bytes" } else { "count" },
        "used": resource.used,
        "capacity": resource.capacity,
        "growth_per_hour": resource.growth_per_hour,
        "holders": Vec::from_iter(resource.holders.iter().map(holder)),
    })
}

fn to_lines(component: &str, resource: &Resource) -> Vec<String> {
    let amount = |n: u64| if resource.is_bytes { Bytes(n).to_string() } else { n.to_string() };
    let Resource { name, used, capacity, holders, .. } = resource;
    let mut lines =
        vec![format!("{name} of {component}: {} of {}", amount(*used), amount(*capacity))];
    if !holders.is_empty() {
        let mut rows = vec![["IDENTITY", "HOLDS", "LIMIT", "SHARE"].map(String::from)];
        rows.extend(holders.iter().map(|it| {
            let name = cell(&member(it.login, &it.name));
            [name, amount(it.held), amount(it.limit), format!("{}%", it.share_percent)]
        }));
        lines.extend(align(&rows, [false, true, true, true]).iter().map(|row| format!("  {row}")));
    }
    lines.push(String::new());
    lines
}
