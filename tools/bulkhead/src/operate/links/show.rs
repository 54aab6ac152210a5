//! Links as lines, as a table and as JSON.

use bulkhead_ipc::admin::{Backlog, Bytes, LinkStatus, Seconds};
use serde_json::{Value, json};

use crate::operate::words::cell;
use crate::terminal::align;

/// For `status` and `why`.
pub fn line(link: &LinkStatus) -> String {
    let kind = if link.kind.is_empty() { "link" } else { &link.kind };
    let url = link.url.as_ref().map_or(String::new(), |url| format!(" ({url})"));
    format!("{kind:<12} {}{url}: {link}", link.name)
}

pub fn table(links: &[LinkStatus]) -> Vec<String> {
    let headings =
        ["NAME", "KIND", "STATE", "WAITING", "SIZE", "OLDEST", "REFUSED", "TO", "LAST ERROR"];
    let mut rows = vec![headings.map(String::from)];
    rows.extend(links.iter().map(|link| {
        let of_queue = |show: fn(Backlog) -> Option<String>| link.backlog.and_then(show);
        let error = link.last_error.as_ref();
        [
            Some(link.name.clone()),
            Some(link.kind.clone()),
            Some(link.condition.name().into()),
            of_queue(|it| Some(it.messages.to_string())),
            of_queue(|it| {
                Some(format!("{}{}", Bytes(it.bytes), if it.is_full { " (full)" } else { "" }))
            }),
            of_queue(|it| Some(Seconds(it.oldest_age_s?).to_string())),
            of_queue(|it| Some(it.set_aside_messages.to_string())),
            link.url.clone(),
            error.map(|error| format!("{} ago: {}", Seconds(error.ago_s), error.text)),
        ]
        .map(|text| cell(&text.unwrap_or_default()))
    }));
    align(&rows, [false, false, false, true, true, true, true, false, false])
}

pub fn json(links: &[LinkStatus]) -> Value {
    let one = |link: &LinkStatus| {
        let (backlog, error) = (link.backlog, link.last_error.as_ref());
        json!({
            "name": link.name,
            "kind": (!link.kind.is_empty()).then_some(&link.kind),
            "to": link.url,
            "component": link.instance,
            "state": link.condition.name(),
            "state_seconds": link.for_s,
            "backlog_messages": backlog.map(|it| it.messages),
            "backlog_bytes": backlog.map(|it| it.bytes),
            "oldest_seconds": backlog.and_then(|it| it.oldest_age_s),
            "full": backlog.map(|it| it.is_full),
            "set_aside_messages": backlog.map(|it| it.set_aside_messages),
            "last_error": error.map(|it| &it.text),
            "last_error_seconds_ago": error.map(|it| it.ago_s),
            "failures": link.failures,
            "sent_messages": link.sent_messages,
            "received_messages": link.received_messages,
        })
    };
    links.iter().map(one).collect()
}
