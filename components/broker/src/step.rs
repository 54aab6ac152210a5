//! What a part leaves to be done once the store, or the other shards, have caught up.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bulkhead_ipc::Shared;
use bulkhead_mqtt::{Ack, QoS};
use bulkhead_protocol_mqtt::shard::{ConnectionId, ShardMessage};

use crate::accounts::AccountKey;
use crate::message::OwnedMessage;

pub enum Step {
    /// Sends the PUBACK or the PUBREC for a message of that QoS.
    Acknowledge(ConnectionId, Ack, QoS),
    /// Closes a publisher whose message the store has refused.
    CloseRefused(ConnectionId),
    ConnAck(ConnectionId),
    /// Every shard has delivered so many of the store's wills, and the CONNACK may follow them.
    ConnAckAfterWills(ConnectionId, u64),
    /// Sends the SUBACK or the UNSUBACK.
    SubAck(ConnectionId),
    SendRetained(ConnectionId, Box<RetainedPage>),
    /// The other shards have delivered an account's window of messages.
    ReopenWindow(AccountKey),
    /// Sends the message to the shard on that core.
    Tell(u8, ShardMessage),
}

pub struct RetainedPage {
    pub messages: Vec<OwnedMessage>,
    /// The tail of the request for the next page, if there is one.
    pub next: Option<Shared>,
    /// Otherwise there was no memory for some of it.
    pub is_whole: bool,
}
