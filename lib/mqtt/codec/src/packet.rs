//! What each packet holds (3.1 to 3.15).

use crate::{Dialect, Error, List, PacketId, Properties, Reason, Version};

pub(crate) const PROTOCOL_NAME: &str = "MQTT";
pub(crate) const PROTOCOL_NAME_3_1: &str = "MQIsdp";
pub(crate) const LEVEL_3_1: u8 = 3;
/// In the protocol level.
pub(crate) const BRIDGE_FLAG: u8 = 0x80;

/// The subscription options (3.8.3.1), beside the QoS.
pub(crate) mod options {
    pub const QOS: u8 = 0x03;
    pub const NO_LOCAL: u8 = 0x04;
    pub const RETAIN_AS_PUBLISHED: u8 = 0x08;
    pub const RETAIN_HANDLING_SHIFT: u8 = 4;
}

/// The connect flags (3.1.2.3).
pub(crate) mod connect_flags {
    pub const RESERVED: u8 = 0x01;
    pub const CLEAN_SESSION: u8 = 0x02;
    pub const WILL: u8 = 0x04;
    pub const WILL_QOS_SHIFT: u8 = 3;
    pub const WILL_QOS: u8 = 0b11 << WILL_QOS_SHIFT;
    pub const WILL_RETAIN: u8 = 0x20;
    pub const PASSWORD: u8 = 0x40;
    pub const USER_NAME: u8 = 0x80;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Connect(Connect<'a>),
    ConnAck(ConnAck<'a>),
    Publish(Publish<'a>),
    PubAck(Ack),
    PubRec(Ack),
    PubRel(Ack),
    PubComp(Ack),
    Subscribe(Subscribe<'a>),
    SubAck(SubAck<'a>),
    Unsubscribe(Unsubscribe<'a>),
    UnsubAck(UnsubAck<'a>),
    PingReq,
    PingResp,
    Disconnect(Notice<'a>),
    Auth(Notice<'a>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum QoS {
    #[default]
    AtMostOnce = 0,
    AtLeastOnce = 1,
    ExactlyOnce = 2,
}

impl TryFrom<u8> for QoS {
    type Error = Error;

    fn try_from(number: u8) -> Result<Self, Error> {
        match number {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err(Error::InvalidQoS),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connect<'a> {
    pub version: Version,
    pub dialect: Dialect,
    pub client_id: &'a str,
    /// Clean Start, in version 5.
    pub clean_session: bool,
    /// Zero turns it off.
    pub keep_alive_s: u16,
    pub will: Option<Will<'a>>,
    pub user_name: Option<&'a str>,
    pub password: Option<&'a [u8]>,
    pub properties: Properties<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Will<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    pub properties: Properties<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnAck<'a> {
    pub session_present: bool,
    pub reason: Reason,
    pub properties: Properties<'a>,
}

/// A step in the delivery of a message. Its properties are only for people, and are not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub packet_id: PacketId,
    pub reason: Reason,
}

impl From<PacketId> for Ack {
    fn from(packet_id: PacketId) -> Self {
        Self { packet_id, reason: Reason::Success }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notice<'a> {
    pub reason: Reason,
    pub properties: Properties<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Empty only beside a topic alias.
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub delivery: Delivery,
    pub retain: bool,
    pub properties: Properties<'a>,
}

/// A message's QoS, with the fields that exist only at that QoS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    #[default]
    AtMostOnce,
    AtLeastOnce {
        packet_id: PacketId,
        duplicate: bool,
    },
    ExactlyOnce {
        packet_id: PacketId,
        duplicate: bool,
    },
}

impl Delivery {
    /// At QoS 0, the other fields are dropped.
    pub fn new(qos: QoS, packet_id: PacketId, duplicate: bool) -> Self {
        match qos {
            QoS::AtMostOnce => Self::AtMostOnce,
            QoS::AtLeastOnce => Self::AtLeastOnce { packet_id, duplicate },
            QoS::ExactlyOnce => Self::ExactlyOnce { packet_id, duplicate },
        }
    }

    pub fn qos(self) -> QoS {
        match self {
            Self::AtMostOnce => QoS::AtMostOnce,
            Self::AtLeastOnce { .. } => QoS::AtLeastOnce,
            Self::ExactlyOnce { .. } => QoS::ExactlyOnce,
        }
    }

    pub fn packet_id(self) -> Option<PacketId> {
        match self {
            Self::AtMostOnce => None,
            Self::AtLeastOnce { packet_id, .. } | Self::ExactlyOnce { packet_id, .. } => {
                Some(packet_id)
            }
        }
    }

    pub fn is_duplicate(self) -> bool {
        match self {
            Self::AtMostOnce => false,
            Self::AtLeastOnce { duplicate, .. } | Self::ExactlyOnce { duplicate, .. } => duplicate,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscribe<'a> {
    pub packet_id: PacketId,
    pub subscriptions: List<'a, Subscription<'a>>,
    pub properties: Properties<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Subscription<'a> {
    pub filter: &'a str,
    pub qos: QoS,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub retain_handling: RetainHandling,
}

/// When subscribing brings the retained messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum RetainHandling {
    #[default]
    Always,
    IfNew,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubAck<'a> {
    pub packet_id: PacketId,
    pub codes: List<'a, SubscribeCode>,
}

/// 3.9.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscribeCode {
    Granted(QoS),
    Refused(Reason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsubscribe<'a> {
    pub packet_id: PacketId,
    pub filters: List<'a, &'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnsubAck<'a> {
    pub packet_id: PacketId,
    /// 3.1.1 has none.
    pub reasons: List<'a, Reason>,
}
