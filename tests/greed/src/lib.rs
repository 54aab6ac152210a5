//! The ways in which one identity can try to take all of something, within its rights.
//!
//! Each is a script of packets, without I/O. The simulator plays it on virtual time, and the
//! benchmarks on real sockets.

mod packets;

use std::iter;

use bulkhead_mqtt::{Packet, SubscribeCode, Version};
use packets::{connect, publish, subscribe};

/// A device, with the default role.
pub const HOG: &str = "hog";
/// It may read what all devices publish. A site must give it [`WALLBOARD_ROLE`].
pub const WALLBOARD: &str = "wallboard";
pub const WALLBOARD_ROLE: &str =
    "[role.wallboard]\nmembers = ['wallboard']\nsubscribe = ['devices/#']\n";
/// Fast enough that the broker does not take the reader for one that has stalled.
pub const SLOW_BYTES_PER_SECOND: usize = 100_000;

/// Ever smaller, so that no room is left over.
const FILLING_BYTES: [usize; 4] = [500_000, 60_000, 3000, 100];
/// The same for filters: how many a packet has, and how many wildcards each has.
const FILLING_FILTERS: [(usize, usize); 4] = [(100, 125), (1, 125), (10, 1), (1, 0)];
const WILL_BYTES: usize = 65_000;
const GROUPS_PER_CONNECTION: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greed {
    /// Publishes messages that must be stored, without waiting for their acknowledgements.
    DurableFlood,
    LargeRetained,
    /// A `backend` session never comes back, while a device publishes into its queue.
    ForgottenSession,
    /// Each of many filters in one packet has to be tried on many retained topics.
    HugeSubscribe,
    DeepFilters,
    /// Many connections, each with a large will.
    LargeWills,
    GroupNames,
    /// Reads the topics of all devices, more slowly than they publish.
    SlowReader,
    /// Connects with a will, subscribes and vanishes, again and again.
    Churn,
    /// Publishes to many `backend` sessions that are away.
    Broadcast,
}

/// How far a script goes.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub connections: usize,
    /// Retained topics, and the filters that are tried on them.
    pub topics: usize,
    pub filters: usize,
    /// How often it repeats what has no end of its own.
    pub repeats: usize,
}

/// One connection. The next begins when this one has had all its answers, or has been closed.
pub struct Visit {
    pub identity: &'static str,
    pub version: Version,
    pub connect: Vec<u8>,
    /// They follow the CONNACK, and each has one answer.
    pub requests: Box<dyn Iterator<Item = Vec<u8>>>,
    /// How many may be unanswered.
    pub window: usize,
    /// Whether the remaining requests are left out once one has been refused.
    pub stops_at_refusal: bool,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Disconnect,
    /// Closes its socket without a DISCONNECT.
    Vanish,
    Stay,
    /// Stays, and takes [`SLOW_BYTES_PER_SECOND`].
    ReadSlowly,
}

/// Whether an answer grants all that was asked. `None` for a packet that answers nothing.
pub fn is_granted(packet: &Packet<'_>) -> Option<bool> {
    match packet {
        Packet::ConnAck(answer) => Some(!answer.reason.is_failure()),
        Packet::PubAck(ack) => Some(!ack.reason.is_failure()),
        Packet::SubAck(answer) => {
            Some(answer.codes.iter().all(|code| matches!(code, SubscribeCode::Granted(_))))
        }
        _ => None,
    }
}

impl Visit {
    /// A persistent session, or without a client id a clean one. MQTT 5 is told of a refusal, where
    /// MQTT 3.1.1 would be closed.
    fn new(identity: &'static str, client_id: &str, will_bytes: Option<usize>) -> Self {
        Self {
            identity,
            version: Version::V5,
            connect: connect(Version::V5, client_id, will_bytes),
            requests: Box::new(iter::empty()),
            window: 1,
            stops_at_refusal: false,
            ending: Ending::Disconnect,
        }
    }

    fn asking(self, requests: impl IntoIterator<Item = Vec<u8>, IntoIter: 'static>) -> Self {
        Self { requests: Box::new(requests.into_iter()), ..self }
    }

    fn until_refused(self) -> Self {
        Self { stops_at_refusal: true, ..self }
    }

    fn pipelined(self, window: usize) -> Self {
        Self { window, ..self }
    }

    fn ending(self, ending: Ending) -> Self {
        Self { ending, ..self }
    }
}

impl Greed {
    pub const ALL: [Self; 10] = [
        Self::DurableFlood,
        Self::LargeRetained,
        Self::ForgottenSession,
        Self::HugeSubscribe,
        Self::DeepFilters,
        Self::LargeWills,
        Self::GroupNames,
        Self::SlowReader,
        Self::Churn,
        Self::Broadcast,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::DurableFlood => "durable-flood",
            Self::LargeRetained => "large-retained",
            Self::ForgottenSession => "forgotten-session",
            Self::HugeSubscribe => "huge-subscribe",
            Self::DeepFilters => "deep-filters",
            Self::LargeWills => "large-wills",
            Self::GroupNames => "group-names",
            Self::SlowReader => "slow-reader",
            Self::Churn => "churn",
            Self::Broadcast => "broadcast",
        }
    }

    pub fn visits(self, scale: Scale) -> Box<dyn Iterator<Item = Visit>> {
        let Scale { connections, topics, filters, repeats } = scale;
        let hog = || Visit::new(HOG, HOG, None);
        match self {
            Self::DurableFlood => {
                // MQTT 3.1.1 has no limit on the messages in flight.
                let version = Version::V3;
                let messages = (0..repeats.saturating_mul(100)).map(move |number| {
                    publish(version, number, &format!("devices/hog/{}", number % 100), 100, true)
                });
                let visit = Visit { version, connect: connect(version, "", None), ..hog() };
                Box::new(iter::once(visit.asking(messages).pipelined(10_000)))
            }
            Self::LargeRetained => Box::new(fill("junk", true, repeats)),
            Self::ForgottenSession => {
                let laptop = absent_session("laptop", "devices/+/log/#");
                Box::new(iter::once(laptop).chain(fill("log", false, repeats)))
            }
            Self::HugeSubscribe => {
                let messages = (0..topics).map(|number| {
                    publish(Version::V5, number, &format!("devices/hog/{number}/v"), 1, true)
                });
                let packets = (0..repeats.div_ceil(100)).map(move |number| {
                    subscribe(number, (0..filters).map(|it| format!("devices/hog/+/none{it}")))
                });
                let visits = [
                    hog().asking(messages).pipelined(500),
                    hog().asking(packets).ending(Ending::Stay),
                ];
                Box::new(visits.into_iter())
            }
            Self::DeepFilters => {
                Box::new(FILLING_FILTERS.into_iter().map(move |(at_once, depth)| {
                    let levels = "/+".repeat(depth);
                    let packets = (0..).map(move |number| {
                        let filter =
                            |it| format!("devices/hog/{at_once}-{depth}-{number}-{it}{levels}");
                        subscribe(number, (0..at_once).map(filter))
                    });
                    hog().asking(packets).until_refused().ending(Ending::Stay)
                }))
            }
            Self::LargeWills => Box::new(
                (0..connections)
                    .map(|_| Visit::new(HOG, "", Some(WILL_BYTES)).ending(Ending::Stay)),
            ),
            Self::GroupNames => Box::new((0..connections).map(|connection| {
                let group = |it| format!("$share/{connection}-{it}/devices/hog/x");
                let packet = subscribe(0, (0..GROUPS_PER_CONNECTION).map(group));
                Visit::new(HOG, "", None).asking([packet]).ending(Ending::Stay)
            })),
            // It comes back whenever it has been disconnected.
            Self::SlowReader => Box::new((0..repeats).map(|_| {
                let packet = subscribe(0, ["devices/#".into()]);
                Visit::new(WALLBOARD, "", None).asking([packet]).ending(Ending::ReadSlowly)
            })),
            Self::Churn => Box::new((0..repeats).map(|number| {
                let packet = subscribe(0, [format!("devices/hog/{number}")]);
                Visit::new(HOG, "", Some(100)).asking([packet]).ending(Ending::Vanish)
            })),
            Self::Broadcast => {
                let away = (0..connections).map(|it| absent_session(&format!("away-{it}"), "all"));
                let messages = (0..repeats).map(|it| publish(Version::V5, it, "all", 100, false));
                Box::new(
                    away.chain([Visit::new("backend", "", None).asking(messages).pipelined(500)]),
                )
            }
        }
    }
}

fn absent_session(client_id: &str, filter: &str) -> Visit {
    Visit::new("backend", client_id, None).asking([subscribe(0, [filter.into()])])
}

/// Publishes below the hog's `folder` until each size has been refused, and then goes on trying.
fn fill(folder: &'static str, retain: bool, repeats: usize) -> impl Iterator<Item = Visit> {
    let messages = move |bytes: usize| {
        (0..).map(move |number| {
            let topic = format!("devices/hog/{folder}/{bytes}/{number}");
            publish(Version::V5, number, &topic, bytes, retain)
        })
    };
    let hog = || Visit::new(HOG, "", None);
    let filling = FILLING_BYTES.map(|bytes| hog().asking(messages(bytes)).until_refused());
    filling.into_iter().chain([hog().asking(messages(1000).take(repeats)).pipelined(100)])
}
