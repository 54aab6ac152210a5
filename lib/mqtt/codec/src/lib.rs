//! Packets of MQTT 3.1.1 and 5, to and from bytes, in both directions.
//!
//! Decoding trusts nothing, allocates nothing and borrows from its input. Whatever the
//! specification calls malformed is an [`Error`]. Encoding trusts its caller to keep each field
//! within the protocol's limits, and leaves out what the version lacks. Section numbers are those
//! of the OASIS standard for version 5.
//!
//! ```
//! use bulkhead_mqtt::{Packet, Version};
//!
//! let bytes = Packet::PingReq.to_vec(Version::V5);
//! assert_eq!(Packet::parse(&bytes, Version::V5), Ok(Some((Packet::PingReq, 2))));
//! assert_eq!(Packet::parse(&bytes[..1], Version::V5), Ok(None));
//! ```

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod decode;
mod encode;
mod error;
mod field;
mod header;
mod kind;
mod list;
mod packet;
mod property;
mod reason;
mod version;

pub use error::Error;
pub use field::{MAX_BODY_BYTES, PacketId};
pub use header::{FixedHeader, MAX_HEADER_BYTES};
pub use kind::Kind;
pub use list::List;
pub use packet::{
    Ack, ConnAck, Connect, Delivery, Notice, Packet, Publish, QoS, RetainHandling, SubAck,
    Subscribe, SubscribeCode, Subscription, UnsubAck, Unsubscribe, Will,
};
pub use property::{Properties, Property, SubscriptionId};
pub use reason::Reason;
pub use version::{Dialect, Version};
