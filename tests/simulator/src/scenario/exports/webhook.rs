//! A web server that stores each batch once.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Stored, Temper, end_of, header};
use crate::scenario::server::Connection;

const TAKEN: [&str; 4] = [
    "HTTP/1.1 204 No Content\r\n\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 \r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
];
const FAILED: [&str; 8] = [
    "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.1 429 Slow\r\nRetry-After: 2\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.1 401 Who\r\nContent-Length: 99999999999\r\n\r\n",
    "HTTP/1.1 307 There\r\nLocation: http://10.0.0.2/\r\nContent-Length: 0\r\n\r\n",
    "HTTP/1.1 500 Odd\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n",
    "HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\n",
    "HTTP/1.1 200 OK\r\nNever: ",
    "\0\x1b[2J\r\n",
];

#[derive(Default)]
pub struct Webhook {
    pub repeats: usize,
    /// The body that came with each key.
    batches: BTreeMap<String, Vec<u8>>,
}

impl Webhook {
    pub(super) fn serve(
        &mut self,
        connection: &mut Connection,
        temper: &mut Temper,
    ) -> Vec<Stored> {
        let Some((key, body)) = take_request(&mut connection.received) else { return Vec::new() };
        let mut stored = Vec::new();
        let has_failed_early = temper.one_in(16);
        if let Some(before) = self.batches.get(&key) {
            assert!(*before == body, "two bodies have the key {key}");
            self.repeats += 1;
        } else if !has_failed_early {
            stored.extend(str::from_utf8(&body).expect("it is text").lines().map(message));
            self.batches.insert(key, body);
        }
        // A server may also fail after it has stored the batch.
        let has_failed = has_failed_early || temper.one_in(16);
        let answers: &[&str] = if has_failed { &FAILED } else { &TAKEN };
        connection.unsent.extend(temper.dice.pick(answers).bytes());
        connection.is_mute |= temper.one_in(100);
        connection.is_closing |= temper.one_in(8);
        stored
    }
}

fn take_request(received: &mut Vec<u8>) -> Option<(String, Vec<u8>)> {
    let head_end = end_of(b"\r\n\r\n", received)?;
    let head = str::from_utf8(&received[..head_end]).expect("it is text");
    assert!(head.starts_with("POST /in HTTP/1.1\r\nHost: hook.test:8080\r\n"), "{head}");
    let length = header(head, "Content-Length").and_then(|it| it.parse::<usize>().ok());
    let end = head_end + length.expect("it has a length");
    let key = header(head, "Idempotency-Key").expect("it has a key").into();
    let body = received.get(head_end..end)?.into();
    received.drain(..end);
    assert!(received.is_empty(), "a request has come before the answer to the last");
    Some((key, body))
}

fn message(line: &str) -> Stored {
    let line: Value = serde_json::from_str(line).expect("it is JSON");
    let text = |key| line[key].as_str();
    let binary = || BASE64_STANDARD.decode(text("payload_base64")?).ok();
    Stored {
        position: line["offset"].as_u64().expect("it has an offset"),
        topic: text("topic").expect("it has a topic").into(),
        payload: text("payload").map(Vec::from).or_else(binary).expect("it has a payload"),
        qos: line["qos"].as_u64().expect("it has a QoS"),
    }
}
