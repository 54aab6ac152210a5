//! MQTT 3.1.1 packets, to and from bytes, in both directions.
//!
//! Decoding trusts nothing, allocates nothing and borrows from its input. Whatever the
//! specification calls malformed is an [`Error`]. Encoding trusts its caller to keep each field
//! within the protocol's limits. Section numbers are those of the OASIS standard.
//!
//! ```
//! use bulkhead_mqtt::Packet;
//!
//! let bytes = Packet::PingReq.to_vec();
//! assert_eq!(Packet::parse(&bytes), Ok(Some((Packet::PingReq, 2))));
//! assert_eq!(Packet::parse(&bytes[..1]), Ok(None));
//! ```

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod decode;
mod encode;
mod error;
mod header;
mod packet;

pub use error::Error;
pub use header::{FixedHeader, Kind, MAX_BODY_BYTES, MAX_HEADER_BYTES};
pub use packet::{
    ConnAck, Connect, ConnectCode, Delivery, List, Packet, PacketId, Publish, QoS, SubAck,
    Subscribe, SubscribeCode, Subscription, Unsubscribe, Will,
};
