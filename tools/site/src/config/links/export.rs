//! The keys that only `[[export]]` has.

use bulkhead_settings::{
    Batch, HTTP_TIMEOUT_SECONDS, HttpExport, LinkProtocol, MAX_LINK_TOPICS, MAX_LINK_TOPICS_BYTES,
    NatsExport, validate_link_filter, validate_subject_prefix,
};

use super::fields::Fields;
use crate::config::reader::Value;

pub(super) const KEYS: [&str; 10] = [
    "topics",
    "password_file",
    "token_file",
    "batch_messages",
    "batch_bytes",
    "credentials_file",
    "subject_prefix",
    "tls_first",
    "headers_file",
    "timeout_seconds",
];
const NATS_KEYS: [&str; 3] = ["credentials_file", "subject_prefix", "tls_first"];
const HTTP_KEYS: [&str; 2] = ["headers_file", "timeout_seconds"];

pub(super) fn read_nats(fields: &Fields) -> LinkProtocol {
    fields.refuse(&HTTP_KEYS, "is only for an export to http:// or https://; remove it");
    let usual = NatsExport::new(read_topics(fields));
    let prefix = fields.get("subject_prefix").and_then(|it| it.checked(validate_subject_prefix));
    LinkProtocol::Nats(NatsExport {
        subject_prefix: prefix.map_or(usual.subject_prefix, String::from),
        batch: read_batch(fields, usual.batch, NatsExport::MAX_BATCH),
        tls_first: fields.get("tls_first").and_then(Value::boolean).unwrap_or(usual.tls_first),
        topics: usual.topics,
    })
}

pub(super) fn read_http(fields: &Fields) -> LinkProtocol {
    fields.refuse(&NATS_KEYS, "is only for an export to nats:// or tls://; remove it");
    let usual = HttpExport::new(read_topics(fields));
    let timeout = fields.get("timeout_seconds").and_then(|it| it.integer(HTTP_TIMEOUT_SECONDS));
    LinkProtocol::Http(HttpExport {
        batch: read_batch(fields, usual.batch, HttpExport::MAX_BATCH),
        timeout_s: timeout.unwrap_or(usual.timeout_s),
        topics: usual.topics,
    })
}

fn read_topics(fields: &Fields) -> Vec<String> {
    let Some(list) = fields.required("topics", "topics = [\"devices/#\"]") else {
        return Vec::new();
    };
    let Some(entries) = list.list(MAX_LINK_TOPICS) else { return Vec::new() };
    if entries.is_empty() {
        list.error("nothing would be exported; list at least one filter, such as \"devices/#\"");
    }
    let mut topics = Vec::<String>::new();
    for entry in &entries {
        match entry.checked(validate_link_filter).map(String::from) {
            Some(filter) if topics.contains(&filter) => entry.error("is listed twice"),
            filter => topics.extend(filter),
        }
    }
    if topics.iter().map(String::len).sum::<usize>() > MAX_LINK_TOPICS_BYTES {
        list.key_error(format_args!("keep them to {MAX_LINK_TOPICS_BYTES} bytes together"));
    }
    topics
}

fn read_batch(fields: &Fields, usual: Batch, most: Batch) -> Batch {
    let limit = |key, range| fields.get(key).and_then(|it| it.integer(range));
    Batch {
        max_messages: limit("batch_messages", 1..=most.max_messages).unwrap_or(usual.max_messages),
        max_bytes: limit("batch_bytes", Batch::LEAST_BYTES..=most.max_bytes)
            .unwrap_or(usual.max_bytes),
    }
}
