//! A NATS server with one stream. It checks a publish in the order in which the real one does.

use std::collections::BTreeMap;

use bulkhead_ipc::Instant;

use super::{Stored, Temper, end_of, header};
use crate::scenario::server::Connection;

const INFO: &str =
    "INFO {\"headers\":true,\"max_payload\":1048576,\"connect_urls\":[\"10.0.0.2:4222\"]}\r\n";
const NONSENSE: [&str; 8] = [
    "-ERR 'Stale Connection'\r\n",
    "INFO {\"ldm\":true}\r\n",
    "INFO [[[[\r\n",
    "MSG a 1 18446744073709551615\r\n",
    "HMSG a 1 9 2\r\n",
    "MSG _INBOX.other.0 1 22\r\n{\"stream\":\"S\",\"seq\":1}\r\n",
    "PING\r\nPONG\r\n+OK\r\n",
    "\0\x1b[2J\r\n",
];

#[derive(Default)]
pub struct JetStream {
    pub repeats: usize,
    /// The sequence number of each id.
    ids: BTreeMap<String, usize>,
    last_id: String,
    leaderless_until: Instant,
}

impl JetStream {
    pub(super) fn serve(
        &mut self,
        connection: &mut Connection,
        temper: &mut Temper,
        now: Instant,
    ) -> Vec<Stored> {
        if std::mem::take(&mut connection.is_new) {
            connection.unsent.extend(INFO.bytes());
        }
        let mut stored = Vec::new();
        while let Some(line_end) = end_of(b"\r\n", &connection.received) {
            let line =
                String::from_utf8(connection.received[..line_end].into()).expect("it is text");
            let mut end = line_end;
            match Vec::from_iter(line.split_whitespace())[..] {
                ["CONNECT" | "SUB" | "PONG", ..] => {}
                ["PING"] => connection.unsent.extend(b"PONG\r\n"),
                ["HPUB", subject, reply, header_bytes, bytes] => {
                    let [header_bytes, bytes] = [header_bytes, bytes]
                        .map(|it| it.parse::<usize>().expect("it is a length"));
                    end += bytes + 2;
                    let Some(body) = connection.received.get(line_end..end) else { break };
                    let body = body.strip_suffix(b"\r\n").expect("the length is right");
                    let (headers, payload) = body.split_at(header_bytes);
                    let headers = str::from_utf8(headers).expect("they are text");
                    if temper.one_in(300) {
                        self.leaderless_until = now + temper.dice.micros(1000..5_000_000);
                    }
                    let answer = if now < self.leaderless_until {
                        format!("HMSG {reply} 1 16 16\r\nNATS/1.0 503\r\n\r\n\r\n")
                    } else {
                        let json = self.publish(subject, headers, payload, temper, &mut stored);
                        format!("MSG {reply} 1 {}\r\n{json}\r\n", json.len())
                    };
                    connection.is_mute |= temper.one_in(300);
                    connection.unsent.extend(answer.bytes());
                    if temper.one_in(100) {
                        connection.unsent.extend(temper.dice.pick(&NONSENSE).bytes());
                    }
                }
                _ => panic!("the export has sent NATS {line:?}"),
            }
            connection.received.drain(..end);
        }
        stored
    }

    fn publish(
        &mut self,
        subject: &str,
        headers: &str,
        payload: &[u8],
        temper: &mut Temper,
        stored: &mut Vec<Stored>,
    ) -> String {
        let refusal = |code: u32| {
            format!(r#"{{"error":{{"err_code":{code},"description":"no"}},"stream":"S","seq":0}}"#)
        };
        if header(headers, "Nats-Expected-Stream").is_some() {
            return refusal(10060);
        }
        let id = header(headers, "Nats-Msg-Id").expect("each message has an id");
        if let Some(sequence) = self.ids.get(id) {
            self.repeats += 1;
            return format!(r#"{{"stream":"S","seq":{sequence},"duplicate":true}}"#);
        }
        if header(headers, "Nats-Expected-Last-Msg-Id").is_some_and(|last| last != self.last_id) {
            return refusal(10070);
        }
        // As a stream that is too full for this message, but not for the next.
        if temper.one_in(15) {
            return refusal(10077);
        }
        stored.push(Stored {
            position: u64::from_str_radix(&id[16..], 16).expect("an id ends in the position"),
            topic: subject.strip_prefix("mqtt.").expect("it has the prefix").replace('.', "/"),
            payload: payload.into(),
            qos: header(headers, "Mqtt-Qos").and_then(|it| it.parse().ok()).expect("it has a QoS"),
        });
        let sequence = self.ids.len() + 1;
        self.ids.insert(id.into(), sequence);
        self.last_id = id.into();
        format!(r#"{{"stream":"S","seq":{sequence}}}"#)
    }
}
