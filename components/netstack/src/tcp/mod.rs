//! TCP (RFC 9293).

mod active_open;
mod congestion;
mod connection;
mod cookie;
mod flight;
mod input;
mod keep_alive;
mod output;
mod path_limits;
mod reassembly;
mod round_trip;
mod segment;
mod sender;
mod seq;
mod tick;

pub use active_open::ActiveOpen;
pub use connection::{Connection, Flags, Phase};
pub use cookie::{CookieCheck, Cookies, INITIAL_WINDOW_BYTES, PeerOptions};
pub use output::WINDOW_SCALE;
pub use segment::{Control, Header, Options, Segment};
pub use seq::Seq;
