//! The fixed header (2.2), which tells a packet's type and length before its body has arrived.

use crate::Error;

/// The type and flags, and four bytes of length (2.2.3).
pub const MAX_HEADER_BYTES: usize = 5;
pub const MAX_BODY_BYTES: usize = (1 << 28) - 1;

pub(crate) const PUBLISH_DUP: u8 = 0b1000;
pub(crate) const PUBLISH_QOS: u8 = 0b0110;
pub(crate) const PUBLISH_RETAIN: u8 = 0b0001;
pub(crate) const LENGTH_CONTINUES: u8 = 0x80;

/// The packet types (2.2.1).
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
}

impl Kind {
    fn from_number(number: u8) -> Option<Self> {
        use Kind::*;
        const ALL: [Kind; 14] = [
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
        ];
        ALL.get(usize::from(number).checked_sub(1)?).copied()
    }

    /// The flags that every type but PUBLISH must carry (2.2.2).
    pub(crate) fn fixed_flags(self) -> u8 {
        match self {
            Self::PubRel | Self::Subscribe | Self::Unsubscribe => 0b0010,
            _ => 0,
        }
    }

    fn fixed_body_bytes(self) -> Option<usize> {
        use Kind::*;
        match self {
            ConnAck | PubAck | PubRec | PubRel | PubComp | UnsubAck => Some(2),
            PingReq | PingResp | Disconnect => Some(0),
            Connect | Publish | Subscribe | SubAck | Unsubscribe => None,
        }
    }

    fn check_flags(self, flags: u8) -> Result<(), Error> {
        match self {
            Self::Publish if flags & PUBLISH_QOS == PUBLISH_QOS => Err(Error::InvalidQoS),
            Self::Publish if flags & (PUBLISH_DUP | PUBLISH_QOS) == PUBLISH_DUP => {
                Err(Error::DuplicateAtQoS0)
            }
            Self::Publish => Ok(()),
            _ if flags == self.fixed_flags() => Ok(()),
            _ => Err(Error::ReservedFlags),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedHeader {
    pub kind: Kind,
    pub(crate) flags: u8,
    pub header_bytes: usize,
    pub body_bytes: usize,
}

impl FixedHeader {
    /// Reads the header at the start of `bytes`, or gives `None` if more must arrive first.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let Some((&first, length)) = bytes.split_first() else {
            return Ok(None);
        };
        let kind = Kind::from_number(first >> 4).ok_or(Error::ReservedPacketType)?;
        let flags = first & 0x0f;
        kind.check_flags(flags)?;

        let mut body_bytes = 0;
        for index in 0..MAX_HEADER_BYTES - 1 {
            let Some(&byte) = length.get(index) else {
                return Ok(None);
            };
            body_bytes |= usize::from(byte & !LENGTH_CONTINUES) << (7 * index);
            if byte & LENGTH_CONTINUES == 0 {
                if kind.fixed_body_bytes().is_some_and(|fixed| fixed != body_bytes) {
                    return Err(Error::WrongLength);
                }
                return Ok(Some(Self { kind, flags, header_bytes: index + 2, body_bytes }));
            }
        }
        Err(Error::LengthTooLong)
    }

    pub fn packet_bytes(&self) -> usize {
        self.header_bytes + self.body_bytes
    }
}
