//! The loads, and their sizes.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_load::{Fleet, MIN_PAYLOAD_BYTES, Pace, Report, Setup, Shape, Traffic};
use bulkhead_mqtt::QoS;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand, value_parser};

const MAX_CLIENTS: u64 = 1_000_000;
const MAX_PAYLOAD_BYTES: u64 = 16 << 20;
const MAX_RATE: i64 = 10_000_000;
/// Of the payloads that may be on their way at once.
const MAX_OUTSTANDING_BYTES: usize = 1 << 30;

fn count() -> RangedU64ValueParser<usize> {
    (1..=MAX_CLIENTS).into()
}

#[derive(Subcommand)]
pub enum Load {
    /// Connect many clients as fast as the broker takes them
    Storm {
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
        clients: usize,
        /// With TLS tickets from earlier connections
        #[arg(long)]
        resumed: bool,
    },
    /// Keep many clients connected, and check at the end that each is served
    Idle {
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = count())]
        clients: usize,
        /// Give each one subscription
        #[arg(long)]
        subscribe: bool,
        /// Let each use the TLS ticket of an earlier one
        #[arg(long)]
        resumed: bool,
        /// For how long
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Publishers that each have one subscriber
    Pairs {
        #[arg(long, value_name = "N", default_value_t = 16, value_parser = count())]
        pairs: usize,
        #[command(flatten)]
        messages: Messages,
    },
    /// One publisher, and many subscribers
    FanOut {
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
        subscribers: usize,
        #[command(flatten)]
        messages: Messages,
    },
    /// Many publishers, and one shared subscription
    FanIn {
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
        publishers: usize,
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = count())]
        members: usize,
        #[command(flatten)]
        messages: Messages,
    },
    /// Publish into a persistent session that is away, and then read all of it back
    Durable {
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = count())]
        publishers: usize,
        #[command(flatten)]
        messages: Messages,
    },
    /// One publisher of large messages, and one subscriber
    Flow(Messages),
    /// Pairs that send at a fixed rate, whatever the broker does
    Latency {
        #[arg(long, value_name = "N", default_value_t = 16, value_parser = count())]
        pairs: usize,
        /// Messages a second, from all together
        #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=MAX_RATE))]
        #[arg(conflicts_with = "window")]
        rate: u32,
        #[command(flatten)]
        messages: Messages,
    },
}

#[derive(Args)]
pub struct Messages {
    /// [default: 0, and 1 for durable]
    #[arg(long, value_parser = value_parser!(u8).range(0..=2))]
    qos: Option<u8>,
    /// Of each payload [default: 100, and 65536 for flow]
    #[arg(long, value_parser = value_parser!(u64).range(MIN_PAYLOAD_BYTES as u64..=MAX_PAYLOAD_BYTES))]
    bytes: Option<u64>,
    /// How many messages each publisher has on their way [default: 100, and 16 for flow]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    window: Option<u16>,
    /// For how long they publish
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
}

impl Load {
    fn traffic(&self) -> Option<Traffic> {
        let (shape, messages) = match *self {
            Self::Storm { .. } | Self::Idle { .. } => return None,
            Self::Pairs { pairs, ref messages } | Self::Latency { pairs, ref messages, .. } => {
                (Shape::Pairs(pairs), messages)
            }
            Self::FanOut { subscribers, ref messages } => (Shape::FanOut(subscribers), messages),
            Self::FanIn { publishers, members, ref messages } => {
                (Shape::FanIn { publishers, members }, messages)
            }
            Self::Durable { publishers, ref messages } => (Shape::Durable(publishers), messages),
            Self::Flow(ref messages) => (Shape::Pairs(1), messages),
        };
        let (bytes, window) = if let Self::Flow(_) = self { (65_536, 16) } else { (100, 100) };
        let qos = messages.qos.unwrap_or(matches!(self, Self::Durable { .. }).into());
        Some(Traffic {
            shape,
            pace: match *self {
                Self::Latency { rate, .. } => Pace::Rate(rate),
                _ => Pace::Window(messages.window.unwrap_or(window)),
            },
            qos: qos.try_into().ok()?,
            payload_bytes: messages.bytes.unwrap_or(bytes) as usize,
            length: Duration::from_secs(messages.seconds.into()),
        })
    }

    pub fn clients(&self) -> usize {
        match *self {
            Self::Storm { clients, .. } | Self::Idle { clients, .. } => clients,
            _ => self.traffic().map_or(0, |traffic| traffic.shape.clients()),
        }
    }

    /// Whether MQTT lets the broker drop its messages.
    pub fn may_lose(&self) -> bool {
        self.traffic().is_none_or(|traffic| traffic.qos == QoS::AtMostOnce)
    }

    pub fn run(&self, setup: &Setup) -> Result<Report> {
        let traffic = match (self, self.traffic()) {
            (&Self::Idle { clients, subscribe: subscribes, resumed: resumes, seconds }, _) => {
                let length = Duration::from_secs(seconds.into());
                return bulkhead_load::idle(setup, Fleet { clients, subscribes, resumes, length });
            }
            (_, None) => {
                let resumes = matches!(self, Self::Storm { resumed: true, .. });
                return bulkhead_load::storm(setup, self.clients(), resumes);
            }
            (_, Some(traffic)) => traffic,
        };
        let is_durable = matches!(self, Self::Durable { .. });
        ensure!(!is_durable || !self.may_lose(), "a session queues nothing at QoS 0");
        let outstanding = match traffic.pace {
            Pace::Window(window) => traffic.shape.publishers() * usize::from(window),
            Pace::Rate(rate) => rate as usize,
        };
        ensure!(
            outstanding.saturating_mul(traffic.payload_bytes) <= MAX_OUTSTANDING_BYTES,
            "{outstanding} messages of that size take more than 1 GiB; lower --bytes, --window or --rate"
        );
        bulkhead_load::send(setup, traffic)
    }
}
