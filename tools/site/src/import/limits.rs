//! Mosquitto's limits, as keys of `[limits]` and of each role.

use bulkhead_settings::PACKET_LIMIT_BYTES;
use toml_edit::{Table, value};

use super::conf::Options;
use super::lines::Line;
use crate::{Finding, Findings};

/// For what a packet has beside its payload.
const HEADER_BYTES: u32 = 1024;
const HOUR_S: u32 = 3600;
const DAY_S: u32 = 24 * HOUR_S;

#[derive(Default)]
pub(super) struct Limits {
    pub of_broker: Table,
    pub of_roles: Table,
}

impl Limits {
    pub fn take(options: &mut Options, findings: &mut Findings) -> Self {
        let mut limits = Self::default();
        // Setups have -1 for no limit too, and sizes beyond 4 GiB.
        let mut number = |key| {
            let number = options.take(key).and_then(|line| findings.note(line.number::<i64>()));
            number.map(|it| it.clamp(0, u32::MAX.into()) as u32)
        };
        let (least, most) = PACKET_LIMIT_BYTES.into_inner();
        let [packet, payload] =
            ["max_packet_size", "message_size_limit"].map(|key| number(key).filter(|&it| it > 0));
        let sizes = packet.into_iter().chain(payload.map(|it| it.saturating_add(HEADER_BYTES)));
        let packet = sizes.min().unwrap_or(most);
        let short = |count: u32| count.min(u16::MAX.into());
        // Zero is Mosquitto's word for no limit.
        let or_most = |count| if count == 0 { u32::MAX } else { count };
        let of_broker = [
            ("max_packet_bytes", Some(packet.clamp(least, most))),
            ("max_keep_alive_seconds", number("max_keepalive").filter(|&it| it > 0).map(short)),
            ("receive_maximum", number("max_inflight_messages").map(or_most).map(short)),
        ];
        let [messages, bytes] =
            ["max_queued_messages", "max_queued_bytes"].map(|key| number(key).filter(|&it| it > 0));
        let expiry = options.take("persistent_client_expiration");
        let retains = options.take("retain_available").and_then(|it| findings.note(it.boolean()));
        let of_roles = [
            ("max_queued_messages", messages),
            ("max_queued_bytes", bytes),
            ("max_session_expiry_seconds", expiry.and_then(|line| findings.note(seconds(&line)))),
            ("max_retained_messages", (retains == Some(false)).then_some(0)),
        ];
        for (table, keys) in
            [(&mut limits.of_broker, &of_broker[..]), (&mut limits.of_roles, &of_roles)]
        {
            table.extend(keys.iter().filter_map(|&(key, it)| Some((key, value(i64::from(it?))))));
        }
        // At such a limit Mosquitto drops messages. It refuses no publisher and ends no session.
        if messages.is_some() || bytes.is_some() {
            limits.of_roles["when_queue_full"] = value("drop-oldest");
        }
        limits
    }
}

fn seconds(line: &Line) -> Result<u32, Finding> {
    let units = [
        ('s', 1),
        ('h', HOUR_S),
        ('d', DAY_S),
        ('w', 7 * DAY_S),
        ('m', 30 * DAY_S),
        ('y', 365 * DAY_S),
    ];
    let read =
        |(letter, unit)| line.word().strip_suffix(letter)?.parse::<u32>().ok()?.checked_mul(unit);
    units
        .into_iter()
        .find_map(read)
        .ok_or_else(|| line.error("must be a number and s, h, d, w, m or y"))
}
