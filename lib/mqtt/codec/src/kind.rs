//! The packet types, and what each fixes about its packets.

use crate::Version;

/// Where a property or a reason code may stand: a bit for each packet type, and one for a will.
pub(crate) mod places {
    use super::Kind;

    pub const WILL: u16 = 1;
    pub const CONNECT: u16 = Kind::Connect.place();
    pub const CONNACK: u16 = Kind::ConnAck.place();
    pub const PUBLISH: u16 = Kind::Publish.place();
    pub const PUBACK: u16 = Kind::PubAck.place();
    pub const PUBREC: u16 = Kind::PubRec.place();
    pub const PUBREL: u16 = Kind::PubRel.place();
    pub const PUBCOMP: u16 = Kind::PubComp.place();
    pub const SUBSCRIBE: u16 = Kind::Subscribe.place();
    pub const SUBACK: u16 = Kind::SubAck.place();
    pub const UNSUBACK: u16 = Kind::UnsubAck.place();
    pub const DISCONNECT: u16 = Kind::Disconnect.place();
    pub const AUTH: u16 = Kind::Auth.place();
    /// Those that may refuse what was asked.
    pub const ANSWERS: u16 = CONNACK | PUBACK | PUBREC | SUBACK | UNSUBACK;
}

/// The packet types (2.1.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Connect = 1,
    ConnAck,
    Publish,
    PubAck,
    PubRec,
    PubRel,
    PubComp,
    Subscribe,
    SubAck,
    Unsubscribe,
    UnsubAck,
    PingReq,
    PingResp,
    Disconnect,
    Auth,
}

impl Kind {
    pub(crate) const fn place(self) -> u16 {
        1 << self as u8
    }

    pub(crate) fn from_number(number: u8) -> Option<Self> {
        use Kind::*;
        const ALL: [Kind; 15] = [
            Connect,
            ConnAck,
            Publish,
            PubAck,
            PubRec,
            PubRel,
            PubComp,
            Subscribe,
            SubAck,
            Unsubscribe,
            UnsubAck,
            PingReq,
            PingResp,
            Disconnect,
            Auth,
        ];
        ALL.get(usize::from(number).checked_sub(1)?).copied()
    }

    /// The flags that every type but PUBLISH must carry (2.1.3).
    pub(crate) fn fixed_flags(self) -> u8 {
        match self {
            Self::PubRel | Self::Subscribe | Self::Unsubscribe => 0b0010,
            Self::Connect
            | Self::ConnAck
            | Self::Publish
            | Self::PubAck
            | Self::PubRec
            | Self::PubComp
            | Self::SubAck
            | Self::UnsubAck
            | Self::PingReq
            | Self::PingResp
            | Self::Disconnect
            | Self::Auth => 0,
        }
    }

    pub(crate) fn fixed_body_bytes(self, version: Version) -> Option<usize> {
        use Kind::*;
        match (self, version) {
            (ConnAck | PubAck | PubRec | PubRel | PubComp | UnsubAck, Version::V3) => Some(2),
            (PingReq | PingResp, _) | (Disconnect, Version::V3) => Some(0),
            (ConnAck | PubAck | PubRec | PubRel | PubComp | UnsubAck | Disconnect, Version::V5)
            | (Connect | Publish | Subscribe | SubAck | Unsubscribe | Auth, _) => None,
        }
    }
}
