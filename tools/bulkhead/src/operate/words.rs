//! Sizes, spans of time, logins and payloads, as the commands show them and read them.

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_ipc::admin::{MAX_SHOWN_PAYLOAD_BYTES, Rejection, ShownMessage};
use bulkhead_settings::Login;
use clap::{Args, value_parser};
use serde_json::{Map, Value, json};

use crate::terminal::as_text;

const UNITS_OF_TIME: [(&str, u64); 4] = [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];

#[derive(Args)]
pub struct PayloadOption {
    /// How much of each payload is shown
    #[arg(long, value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u16).range(..=i64::from(MAX_SHOWN_PAYLOAD_BYTES)))]
    pub payload_bytes: u16,
}

/// Reads a span such as `90d`, in seconds.
pub fn parse_span(text: &str) -> Result<u64, &'static str> {
    let read = |(unit, seconds)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds);
    UNITS_OF_TIME.into_iter().find_map(read).ok_or("give a number and d, h, m or s, such as 90d")
}

/// A filter that fits a request.
pub fn parse_filter(text: &str) -> Result<String, String> {
    const MAX_BYTES: usize = 8 << 10;
    if text.len() > MAX_BYTES {
        return Err("a filter has at most 8 KiB here; use + or # for its long levels".into());
    }
    bulkhead_topic::validate_filter(text).map_err(|why| why.to_string())?;
    Ok(text.into())
}

/// As the settings write it.
pub fn login_name(number: u8) -> Option<&'static str> {
    Login::from_number(number).map(Login::name)
}

/// As a role's `members` and `revoke` name it.
pub fn member(login: u8, identity: &str) -> String {
    let prefix = Login::from_number(login).map_or("", Login::prefix);
    format!("{prefix}{identity}")
}

/// A table's cell for what a client has chosen.
pub fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { as_text(text) }
}

/// `count` is how many there are, of which `known` may be only some.
pub fn filters(known: &[String], count: u32) -> String {
    const MAX_SHOWN: usize = 3;
    let shown = &known[..known.len().min(MAX_SHOWN)];
    match (shown.len(), (count as usize).saturating_sub(shown.len())) {
        (_, 0) => cell(&shown.join(" ")),
        (0, all) => format!("({all})"),
        (_, more) => format!("{} (and {more} more)", as_text(&shown.join(" "))),
    }
}

pub fn cause(Rejection { cause, detail, .. }: &Rejection) -> String {
    if detail.is_empty() { cause.to_string() } else { format!("{cause}: {detail}") }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As text if it is UTF-8, and otherwise in hexadecimal.
pub fn payload(message: &ShownMessage) -> String {
    let shown = match payload_text(message) {
        Some(text) => as_text(text),
        None => message.payload.iter().fold("0x".into(), |hex, byte| format!("{hex}{byte:02x}")),
    };
    if is_cut(message) { shown + "..." } else { shown }
}

/// With the names that `disk export --log` uses.
pub fn message_json(message: &ShownMessage) -> Map<String, Value> {
    let payload = match payload_text(message) {
        Some(text) => ("payload", json!(text)),
        None => ("payload_base64", json!(BASE64_STANDARD.encode(&message.payload))),
    };
    let fields = [
        ("unix_ms", json!(message.unix_ms)),
        ("topic", json!(message.topic)),
        ("qos", json!(message.qos)),
        ("retain", json!(message.retain)),
        ("payload_bytes", json!(message.payload_bytes)),
        ("truncated", json!(is_cut(message))),
        payload,
    ];
    fields.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn is_cut(message: &ShownMessage) -> bool {
    (message.payload.len() as u64) < message.payload_bytes
}

/// A payload that was cut within a character is text all the same.
fn payload_text(message: &ShownMessage) -> Option<&str> {
    match str::from_utf8(&message.payload) {
        Ok(text) => Some(text),
        Err(error) if error.error_len().is_none() && is_cut(message) => {
            str::from_utf8(&message.payload[..error.valid_up_to()]).ok()
        }
        Err(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_is_safe_text_or_hexadecimal_and_says_if_it_was_cut() {
        let shown = |start: &[u8], payload_bytes| {
            let (topic, start) = (String::new(), start.into());
            let message = ShownMessage {
                unix_ms: 0,
                topic,
                qos: 0,
                retain: false,
                payload_bytes,
                payload: start,
            };
            payload(&message)
        };
        assert_eq!(shown(b"\x1b[2J\n", 5), r"\u001b[2J\u000a");
        assert_eq!(shown(b"a\xc3", 3), "a...");
        assert_eq!(shown(b"a\xc3", 2), "0x61c3");
    }

    #[test]
    fn a_span_needs_its_unit() {
        assert_eq!(parse_span("90d"), Ok(90 * 86_400));
        assert!(
            ["90", "d", "-1d", "1.5h", "999999999999999999d"]
                .iter()
                .all(|it| parse_span(it).is_err())
        );
    }
}
