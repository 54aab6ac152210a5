//! The load generator behind `bulkhead bench`: many clients of MQTT 3.1.1 in one thread.
//!
//! It works against any broker, and trusts none: each message carries its publisher, its number and
//! a pattern, so that loss, repeats, disorder and damage are counted.

mod connect;
mod fleet;
mod meter;
mod report;
mod socket;
mod stamp;
mod swarm;
mod tally;
mod tickets;
mod traffic;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bulkhead_mqtt_client::Tls;

pub use fleet::{Fleet, idle, storm};
pub use report::{Connections, Idling, Messages, Percentiles, Report};
pub use stamp::MIN_PAYLOAD_BYTES;
pub use traffic::{Pace, Shape, Traffic, send};

/// The broker, and how clients behave towards it.
#[derive(Clone)]
pub struct Setup {
    pub address: SocketAddr,
    /// The clients' own address.
    pub source: Option<IpAddr>,
    pub tls: Option<Tls>,
    /// A user name and a password.
    pub login: Option<(String, Vec<u8>)>,
    /// Every client id and topic starts with it.
    pub name: String,
    pub keep_alive_s: u16,
    /// How many clients may be connecting at one time.
    pub at_once: usize,
    /// How long the broker may make no progress.
    pub patience: Duration,
    /// The broker's process, if it runs on this Linux machine.
    pub process: Option<u32>,
    /// Setting it ends the load early, and the report covers what has been done.
    pub interrupted: Arc<AtomicBool>,
    /// Is shown a line about the progress, a few times a second.
    pub progress: fn(&str),
}

impl Setup {
    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}
