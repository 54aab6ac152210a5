//! What must hold of a component, whatever its peers have done.

use std::collections::BTreeMap;

use bulkhead_bundle::BootMode;
use bulkhead_ipc::Protocol;
use bulkhead_mqtt::{Packet, Version};
use bulkhead_protocol_control::operator::ANSWER_TOPIC;
use bulkhead_protocol_control::time::Correction;
use bulkhead_protocol_mqtt::export::{PIECE_BYTES, ToExport};
use bulkhead_protocol_mqtt::login::{FromLogin, Verdict};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_net::datagrams::ToNetwork;
use bulkhead_protocol_net::frames::{MAX_FRAME_BYTES, ToDriver};
use bulkhead_protocol_net::stream::{Down, Handle, Up};
use bulkhead_protocol_net::tls::Handover;
use bulkhead_simulator::checksums::mend_frame;
use bulkhead_simulator::machine::{Happening, far};
use bulkhead_simulator::reference::Rights;
use bulkhead_simulator::site::{DEVICES, PASSWORD, SITE};

use super::{Performance, SESSIONS};

/// What a component holds only for a peer, and so must have let go of when that has restarted.
const HELD_FOR_PEERS: [&str; 9] = [
    "subscriptions",
    "replays",
    "tcp_connections",
    "tcp_outgoing_connections",
    "streams",
    "tls_connections",
    "handshakes_under_way",
    "partial_record_bytes",
    "waiting",
];
/// A shard lets go of these only after an answer of the store.
const HELD_FOR_THE_STORE: [&str; 2] = ["names", "groups"];
/// TCP's flags in the first segment of a connection.
const SYN: u8 = 2;

impl Performance {
    /// The messages of that type on the channels of that name, to or from the real components.
    pub fn messages<M: Protocol>(
        &self,
        channel: &str,
        is_hostile: bool,
    ) -> impl Iterator<Item = (usize, M, &[u8])> {
        self.happenings.iter().filter_map(move |happening| {
            let Happening::Sent { end, kind, body } = happening else { return None };
            let plan = &self.setting.blueprint.ends[*end];
            (plan.channel == channel && self.setting.cast.contains(&plan.task) != is_hostile)
                .then_some(())?;
            M::decode(*kind, body).map(|(message, length)| (*end, message, &body[length..]))
        })
    }

    fn has_sent(&self, secret: &[u8], is_hostile: bool) -> bool {
        self.happenings.iter().any(|happening| {
            let Happening::Sent { end, body, .. } = happening else { return false };
            self.setting.places.contains(end) == is_hostile
                && body.windows(secret.len()).any(|it| it == secret)
        })
    }
}

pub fn judge(target: &str, performance: &mut Performance) {
    match target {
        SESSIONS => {
            shards_keep_to_their_protocols(performance);
            deliveries_obey_the_rules(performance);
            nothing_is_left(performance, &HELD_FOR_THE_STORE);
        }
        "netstack" => {
            frames_are_sound(performance);
            syns_go_only_where_somebody_has_said(performance);
        }
        "dbworker" => exports_are_shown_only_what_may_leave(performance),
        "dns" => only_names_in_the_settings_are_asked_for(performance),
        "tls-handshake" => identities_are_the_sites(performance),
        "sntp" => only_answers_set_the_time(performance),
        "login" => {
            let mut verdicts = performance.messages::<FromLogin>("logins", false);
            let has_admitted = verdicts
                .any(|(_, it, _)| matches!(it, FromLogin::Checked { verdict: Verdict::Right, .. }));
            assert!(
                !has_admitted || performance.has_sent(PASSWORD, true),
                "a wrong password has passed"
            );
        }
        "config" => {
            assert!(!performance.has_sent(SITE.blob("answer-key"), false), "the key has leaked")
        }
        "signer" => assert!(
            !performance.has_sent(&SITE.blob("server-key")[40..64], false),
            "the key has leaked"
        ),
        "console" => {
            let shown = performance.machine.devices.take_console();
            let is_text = |byte: &u8| matches!(byte, b' '..=b'~' | b'\r' | b'\n' | 0x08);
            assert!(shown.iter().all(is_text), "a control code is shown: {}", shown.escape_ascii());
        }
        _ => {}
    }
    if performance.setting.blueprint.mode == BootMode::Diagnostics {
        let storage = performance.machine.devices.storage.as_ref();
        let has_written = storage.is_some_and(|it| it.has_taken_a_write)
            && !performance.machine.devices.lies.have_begun();
        assert!(!has_written, "the diagnostics have changed a disk");
    }
    nothing_is_left(performance, &HELD_FOR_PEERS);
}

fn nothing_is_left(performance: &mut Performance, gauges: &[&str]) {
    for &task in performance.setting.cast.iter().filter(|_| performance.is_whole) {
        let Some(report) = performance.machine.report(task) else { continue };
        // A will is not dropped for a store or a shard that never answers, as a hostile one need not.
        if performance.setting.cast.len() == 1 && report.counter("wills_held_back") == Some(1) {
            continue;
        }
        // A group has a subscription of its own.
        let excused = |name| report.counter("groups").filter(|_| name == "subscriptions");
        let gauges = gauges
            .iter()
            .filter_map(|&name| Some((name, report.counter(name)? - excused(name).unwrap_or(0))));
        for (name, count) in gauges.chain([("connections", report.connections)]) {
            assert_eq!(
                count, 0,
                "{} still has {name}",
                performance.setting.blueprint.tasks[task].instance.name
            );
        }
    }
}

fn exports_are_shown_only_what_may_leave(performance: &Performance) {
    for (_, message, tail) in performance.messages("queue", false) {
        let ToExport::Message { bytes, .. } = message else { continue };
        assert_eq!(tail.len(), PIECE_BYTES.min(bytes as usize));
        if tail.len() == bytes as usize {
            let topic = Message::parse(tail).expect("an export is shown valid messages").topic;
            assert!(!topic.starts_with("$CONTROL/bulkhead/"), "an export is shown {topic}");
        }
    }
}

fn only_answers_set_the_time(performance: &Performance) {
    let requests = performance.messages::<ToNetwork>("datagrams", false);
    let mut nonces = requests.filter_map(|(_, _, request)| request.get(40..48));
    assert!(
        performance.messages::<Correction>("corrections", false).next().is_none()
            || nonces.any(|nonce| performance.has_sent(nonce, true)),
        "the time is set by somebody who has seen no request"
    );
}

fn shards_keep_to_their_protocols(Performance { happenings, setting, .. }: &Performance) {
    for happening in happenings {
        if let Happening::Accused { end } = happening {
            assert!(
                setting.places.contains(end),
                "{} is accused",
                setting.blueprint.holder(*end).name
            );
        }
    }
}

fn deliveries_obey_the_rules(performance: &Performance) {
    let key = |end: usize, Handle { slot, generation, epoch }| (end, slot, generation, epoch);
    // Of a handle that was opened twice, it is not known here which time counts.
    let mut logins = BTreeMap::new();
    for (end, message, identity) in performance.messages("plaintext", true) {
        if let Up::Open { connection, listener, .. } = message {
            logins
                .entry(key(far(end), connection))
                .and_modify(|it| *it = None)
                .or_insert(Some((listener, identity)));
        }
    }
    let mut streams = BTreeMap::<_, Vec<u8>>::new();
    for (end, message, bytes) in performance.messages("plaintext", false) {
        if let Down::Data { connection, .. } = message {
            streams.entry(key(end, connection)).or_default().extend(bytes);
        }
    }
    for (key, stream) in streams {
        let (rights, is_operator) = match logins.get(&key).expect("the connection was opened") {
            Some((0 | 3, identity)) => (
                Rights::of_certificate(&String::from_utf8_lossy(identity)),
                *identity == b"operator",
            ),
            Some((2, _)) => (Rights::of("gateway"), false),
            _ => continue,
        };
        let (version, mut rest) =
            (if stream.get(1) == Some(&2) { Version::V3 } else { Version::V5 }, &stream[..]);
        while let Some((packet, length)) =
            Packet::parse(rest, version).expect("the broker sends valid packets")
        {
            if let Packet::Publish(publish) = packet {
                let is_known =
                    publish.topic.is_empty() || (is_operator && publish.topic == ANSWER_TOPIC);
                assert!(
                    is_known || rights.may_read(publish.topic),
                    "{rights:?} gets {}",
                    publish.topic
                );
            }
            rest = &rest[length..];
        }
    }
}

fn frames_are_sound(performance: &Performance) {
    for (_, message, frame) in performance.messages::<ToDriver>("frames", false) {
        assert!(frame.len() <= MAX_FRAME_BYTES);
        let mut mended = frame.to_vec();
        mend_frame(&mut mended);
        // Ethernet pads a short one, and UDP has two ways to write a sum of zero.
        let is_exempt = message != ToDriver::Frame || frame.len() <= 60 || frame[23] == 17;
        assert!(is_exempt || mended == frame, "a length or a checksum is wrong");
    }
}

fn has_come_on(channel: &str, bytes: &[u8], performance: &Performance) -> bool {
    let holds = |body: &[u8]| body.windows(bytes.len()).any(|it| it.eq_ignore_ascii_case(bytes));
    let sent = performance.happenings.iter().filter_map(|happening| {
        let Happening::Sent { end, body, .. } = happening else { return None };
        (performance.setting.blueprint.ends[*end].channel == channel).then_some(&body[..])
    });
    // A long document comes in pieces, each behind the length of the whole.
    let pieces = sent.clone().flat_map(|body| body.get(4..).unwrap_or_default());
    holds(&Vec::from_iter(pieces.copied())) || sent.into_iter().any(holds)
}

/// The connector's word alone is never enough.
fn syns_go_only_where_somebody_has_said(performance: &Performance) {
    for (_, _, frame) in performance.messages::<ToDriver>("frames", false) {
        let address = match frame.get(12..) {
            Some([0x08, 0x00, ip @ ..]) if ip[9] == 6 && ip[33] == SYN => &ip[16..20],
            Some([0x86, 0xdd, ip @ ..]) if ip[6] == 6 && ip[53] == SYN => &ip[24..40],
            _ => continue,
        };
        let is_named =
            ["settings", "addresses"].iter().any(|it| has_come_on(it, address, performance));
        assert!(is_named, "a SYN goes to {address:?}");
    }
}

fn only_names_in_the_settings_are_asked_for(performance: &Performance) {
    for (_, _, question) in performance.messages::<ToNetwork>("datagrams", false) {
        let first_label = &question[13..][..question[12].into()];
        assert!(has_come_on("settings", first_label, performance), "it asks for a strange name");
    }
}

fn identities_are_the_sites(performance: &Performance) {
    for (_, message, tail) in performance.messages("keys", false) {
        if let Handover::Adopt { suite, listener, credential_bytes, .. } = message {
            let tail = &tail[..tail.len() - usize::from(credential_bytes)];
            let identity = String::from_utf8_lossy(&tail[2 * suite.secret_bytes()..]);
            let is_issued =
                DEVICES.iter().chain(&["backend", "operator"]).any(|it| *it == identity);
            assert!(
                is_issued || (identity.is_empty() && matches!(listener, 1 | 2)),
                "{identity:?} has logged in"
            );
        }
    }
}
