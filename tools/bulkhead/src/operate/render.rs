//! A status as a table and as JSON.

use bulkhead_audit::size;
use bulkhead_control::{ComponentStatus, Fault, Status};
use bulkhead_ipc::admin::LinkStatus;
use bulkhead_settings::Fingerprint;
use serde_json::{Map, Value, json};

use super::links::show;
use super::warnings::is_redundant;
use crate::terminal::{align, as_text};

const HEADINGS: [&str; 7] =
    ["COMPONENT", "CORE", "STATE", "RESTARTS", "HEAP USED", "MEMORY", "LAST FAULT"];
const IS_NUMBER: [bool; 7] = [false, true, false, true, true, true, false];

fn memory_used_bytes(status: &Status) -> u64 {
    status.components.iter().map(|found| found.heap_used_bytes).fold(0, u64::saturating_add)
}

pub fn json(status: &Status, links: &[LinkStatus], warnings: &[String]) -> Value {
    let fault = |Fault { kind, uptime_ms, witness, is_drill }: &Fault| json!({ "kind": kind, "uptime_ms": uptime_ms, "witness": witness, "drill": is_drill });
    let component = |component: &ComponentStatus| {
        let counters = component.counters.iter().map(|(name, n)| (name.clone(), json!(n)));
        json!({
            "name": component.name,
            "program": component.program,
            "core": component.core,
            "state": component.state,
            "restarts": component.restarts,
            "memory_bytes": component.memory_bytes,
            "heap_used_bytes": component.heap_used_bytes,
            "last_fault": component.faults.last().map(fault),
            "faults": Vec::from_iter(component.faults.iter().map(fault)),
            "counters": Map::from_iter(counters),
        })
    };
    json!({
        "components": Vec::from_iter(status.components.iter().map(component)),
        "connections": status.connections,
        "memory_used_bytes": memory_used_bytes(status),
        "durable": status.is_durable(),
        "redundant": is_redundant(status),
        "storage": status.storage,
        "settings_fingerprint": Fingerprint(status.settings_fingerprint).to_string(),
        "links": show::json(links),
        "warnings": warnings,
    })
}

pub fn table(status: &Status, links: &[LinkStatus], warnings: &[String]) -> Vec<String> {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(status.components.iter().map(|component| {
        [
            as_text(&component.name),
            component.core.to_string(),
            as_text(&component.state),
            component.restarts.to_string(),
            size(component.heap_used_bytes),
            size(component.memory_bytes),
            as_text(component.faults.last().map_or("-", |fault| &fault.kind)),
        ]
    }));
    let storage = match &*status.storage {
        Status::ON_DISK => "on disk".into(),
        "memory" => "in memory only, and lost at a reboot".into(),
        "starting" => "waiting for the store to start".into(),
        trouble => format!("REFUSED if they must be stored: the store is {}", as_text(trouble)),
    };
    let mut lines = align(&rows, IS_NUMBER);
    lines.extend([
        String::new(),
        format!("connections  {}", status.connections),
        format!("memory used  {}", size(memory_used_bytes(status))),
        format!("messages     {storage}"),
        format!("settings     {}", Fingerprint(status.settings_fingerprint)),
    ]);
    lines.extend(links.iter().map(show::line));
    lines.extend(warnings.iter().map(|text| format!("warning      {text}")));
    lines
}
