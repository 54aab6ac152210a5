//! What the transport tells the rest of the shard, whichever carrier a connection has.

use bulkhead_ipc::Tail;
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_net::stream::{Endpoint, Handle};

pub struct NewStream<'a> {
    pub handle: Handle,
    pub listener: u8,
    pub peer: Endpoint,
    /// The identity in its certificate, if it has shown one.
    pub identity: &'a [u8],
}

/// See [`bulkhead_protocol_mqtt::bridge::ToShard`].
pub enum BridgeRequest<'a> {
    SetAside(PacketId, &'a str),
    ReadState,
    Start,
    Resume,
    KeepState { state: &'a [u8], is_new_session: bool },
}

pub enum StreamEvent<'a> {
    Opened(NewStream<'a>),
    /// By the instance of `bridge` with that number. The slot is vacant.
    BridgeOpened {
        slot: Slot,
        number: u8,
    },
    BridgeRequest(Slot, BridgeRequest<'a>),
    /// `handshake_s` is what the handshake has taken of the time for a login.
    Certified {
        slot: Slot,
        handshake_s: u16,
        credential: &'a [u8],
    },
    /// The next bytes of MQTT.
    Data(Slot, Tail<'a>),
    Ended(Slot),
    /// Its bridge has restarted, and may want the slot again with its next message.
    Lost(Slot),
    /// A message that concerned only the transport.
    Handled,
}
