//! Who connects, and what each does.

use bulkhead_greed::{Greed, WALLBOARD};
use bulkhead_mqtt::QoS::{self, AtLeastOnce, AtMostOnce, ExactlyOnce};
use bulkhead_mqtt::Version;

use super::ledger::Source;
use super::stream::Listener;
use crate::chance::Dice;
use crate::site::{DEVICES, NEWCOMER, USER};

/// What `site.toml` logs.
const LOGGED: &str = "devices/+/data";

#[derive(Clone, Debug)]
pub struct Part {
    pub identity: &'static str,
    pub client_id: String,
    pub listener: Listener,
    pub version: Version,
    pub has_old_tls: bool,
    pub has_ipv6: bool,
    pub is_persistent: bool,
    pub source: Source,
    /// Without the prefix of a group or a replay.
    pub filters: Vec<(String, QoS)>,
    /// It publishes below `devices/` and this.
    pub folder: &'static str,
    pub messages: usize,
    pub filler_bytes: &'static [usize],
    /// It publishes to one topic at QoS 1, without a pause.
    pub sends_bulk: bool,
    /// Once it has subscribed, it stays away while there are faults.
    pub hoards: bool,
    /// It lags on topics that are not meant for it alone, so the broker may end its session.
    pub may_be_ended: bool,
    /// How many PUBRECs a persistent session may lose, each with its connection.
    pub max_lost_pubrecs: usize,
}

impl Part {
    fn new(
        identity: &'static str,
        client_id: &str,
        filters: &[(&str, QoS)],
        dice: &mut Dice,
    ) -> Self {
        Self {
            identity,
            client_id: client_id.into(),
            listener: Listener::Tls,
            version: dice.pick(&[Version::V3, Version::V5]),
            has_old_tls: dice.one_in(4),
            has_ipv6: dice.one_in(4),
            is_persistent: !dice.one_in(3),
            source: Source::Subscription,
            filters: filters.iter().map(|&(filter, qos)| (filter.into(), qos)).collect(),
            folder: identity,
            messages: 0,
            filler_bytes: &[0, 0, 20, 20, 20, 100, 100, 300, 1500, 5000],
            sends_bulk: false,
            hoards: false,
            may_be_ended: false,
            max_lost_pubrecs: 0,
        }
    }

    fn onlooker(name: &str, source: Source, filter: &str, dice: &mut Dice) -> Self {
        Self {
            is_persistent: false,
            source,
            ..Self::new("backend", name, &[(filter, AtLeastOnce)], dice)
        }
    }
}

/// Everybody, with so many messages for each who publishes.
pub fn everybody(messages: usize, dice: &mut Dice) -> Vec<Part> {
    let mut parts = Vec::new();
    for device in DEVICES {
        let own = format!("devices/{device}/#");
        let filters = [
            (&*own, dice.pick(&[AtMostOnce, AtLeastOnce, ExactlyOnce])),
            ("devices/#", AtMostOnce),
        ];
        let listener = if device == "lamp" { Listener::Proxied } else { Listener::Tls };
        parts.push(Part { messages, listener, ..Part::new(device, device, &filters, dice) });
    }
    let overlapping = [("devices/+/data", ExactlyOnce), ("devices/#", AtLeastOnce)];
    parts.extend([
        Part { messages, listener: Listener::Plain, ..Part::new("gateway", "gateway", &[], dice) },
        Part { messages, folder: "meter", ..Part::new("backend", "orders", &overlapping, dice) },
        archive(dice),
        Part { is_persistent: false, ..Part::new("backend", "watch", &overlapping, dice) },
        Part {
            listener: Listener::WebSocket,
            ..Part::new(USER, USER, &[("devices/#", ExactlyOnce)], dice)
        },
        Part {
            is_persistent: false,
            messages: messages.min(3),
            ..Part::new("operator", "operator", &[], dice)
        },
        Part::onlooker("replay", Source::Replay, LOGGED, dice),
    ]);
    for name in ["worker-1", "worker-2", "worker-3"] {
        let mut member = Part {
            source: Source::Group,
            ..Part::new("backend", name, &[(LOGGED, ExactlyOnce)], dice)
        };
        // What a clean session has been sent at QoS 2 may go to nobody else (MQTT 5, 4.8.2).
        member.filters[0].1 =
            if member.is_persistent && dice.one_in(2) { ExactlyOnce } else { AtLeastOnce };
        parts.push(member);
    }
    parts
}

/// It is owed everything.
pub fn archive(dice: &mut Dice) -> Part {
    Part { is_persistent: true, ..Part::new("backend", "archive", &[("#", ExactlyOnce)], dice) }
}

/// Two persistent sessions with the same filters, for which the store keeps shared logs.
pub fn twins(dice: &mut Dice) -> [Part; 2] {
    let twin = |name, dice: &mut Dice| {
        let qos = dice.pick(&[AtLeastOnce, ExactlyOnce]);
        let part = Part::new("backend", name, &[(LOGGED, qos), ("devices/#", AtLeastOnce)], dice);
        Part { is_persistent: true, ..part }
    };
    [twin("twin-1", dice), Part { hoards: dice.one_in(3), ..twin("twin-2", dice) }]
}

/// It joins a group of the same name as the workers', but has another role.
pub fn rival(dice: &mut Dice) -> Part {
    Part {
        source: Source::Group,
        ..Part::new(WALLBOARD, WALLBOARD, &[(LOGGED, AtLeastOnce)], dice)
    }
}

/// Two that fill the disk between them. The publisher is refused in the end, unless the session
/// that stays away is the wallboard's, which is ended.
pub fn ballast(identity: &'static str, dice: &mut Dice) -> [Part; 2] {
    let hoarder = Part::new(identity, identity, &[("devices/gateway/+", AtLeastOnce)], dice);
    let filler = Part::new("gateway", "ballast", &[], dice);
    [
        Part { is_persistent: true, hoards: true, may_be_ended: identity == WALLBOARD, ..hoarder },
        Part {
            listener: Listener::Plain,
            messages: 130,
            filler_bytes: &[200_000],
            sends_bulk: true,
            ..filler
        },
    ]
}

/// A device that is away, and so many commands for it.
pub fn commands(messages: usize, dice: &mut Dice) -> [Part; 2] {
    let device = Part::new("pump", "pump", &[("devices/pump/bulk", AtLeastOnce)], dice);
    let sender = Part::new("backend", "orders", &[], dice);
    [
        Part { is_persistent: true, hoards: true, ..device },
        Part { folder: "pump", messages, filler_bytes: &[0], sends_bulk: true, ..sender },
    ]
}

/// Those who work beside a greedy identity from the start, and those who come when it has all that
/// it can get. None has its identity or its address, or hears what it publishes.
pub fn bystanders(greed: Greed, dice: &mut Dice) -> [Vec<Part>; 2] {
    let device = |name, is_persistent, messages, dice: &mut Dice| {
        let part = Part::new(name, name, &[(&format!("devices/{name}/#"), ExactlyOnce)], dice);
        Part { is_persistent, messages, ..part }
    };
    let operator = |client_id, messages, dice: &mut Dice| Part {
        is_persistent: false,
        messages,
        ..Part::new("operator", client_id, &[], dice)
    };
    let mut present = vec![
        device("meter", true, usize::MAX, dice),
        device("lamp", false, usize::MAX, dice),
        operator("operator", usize::MAX, dice),
    ];
    let mut newcomers = vec![device(NEWCOMER, true, 10, dice), operator("", 1, dice)];
    if greed == Greed::SlowReader {
        // The reader lags only if the others publish much more than it takes.
        present[1].filler_bytes = &[30_000];
    }
    if ![Greed::ForgottenSession, Greed::Broadcast].contains(&greed) {
        let worker = Part::new("backend", "worker", &[(LOGGED, AtLeastOnce)], dice);
        newcomers.push(Part { source: Source::Group, is_persistent: true, ..worker });
    }
    present.iter_mut().chain(&mut newcomers).for_each(|part| part.has_ipv6 = false);
    [present, newcomers]
}

/// Those that come at the end, and read what has been kept.
pub fn auditors(dice: &mut Dice) -> [Part; 2] {
    [
        Part::onlooker("audit of the log", Source::Replay, LOGGED, dice),
        Part::onlooker("audit of the retained", Source::Retained, "devices/+/state", dice),
    ]
}
