//! The fixed header (2.1.1), which tells a packet's type and length before its body has arrived.

use crate::field::Reader;
use crate::{Error, Kind, Version};

/// The type and flags, and four bytes of length (2.1.4).
pub const MAX_HEADER_BYTES: usize = 5;

pub(crate) const PUBLISH_DUP: u8 = 0b1000;
pub(crate) const PUBLISH_QOS: u8 = 0b0110;
pub(crate) const PUBLISH_RETAIN: u8 = 0b0001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedHeader {
    pub kind: Kind,
    pub(crate) flags: u8,
    pub header_bytes: usize,
    pub body_bytes: usize,
    pub(crate) version: Version,
}

impl FixedHeader {
    /// Reads the header at the start of `bytes`, or gives `None` if more must arrive first.
    #[inline]
    pub fn parse(bytes: &[u8], version: Version) -> Result<Option<Self>, Error> {
        let Some((&first, length)) = bytes.split_first() else {
            return Ok(None);
        };
        let kind = Kind::from_number(first >> 4)
            .filter(|&kind| kind != Kind::Auth || version == Version::V5)
            .ok_or(Error::ReservedPacketType)?;
        let flags = first & 0x0f;
        check_flags(kind, flags)?;

        let mut reader = Reader { bytes: length, version };
        let body_bytes = match reader.variable() {
            Err(Error::Truncated) => return Ok(None),
            outcome => outcome?,
        };
        if kind.fixed_body_bytes(version).is_some_and(|fixed| fixed != body_bytes) {
            return Err(Error::WrongLength);
        }
        let header_bytes = bytes.len() - reader.bytes.len();
        Ok(Some(Self { kind, flags, header_bytes, body_bytes, version }))
    }

    /// As [`Self::parse`], for MQTT 3.1. There, any packet that is sent again may have the DUP flag,
    /// and flags that mean nothing may have any value.
    #[cold]
    pub fn parse_3_1(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let (mut header, length) = ([0; MAX_HEADER_BYTES], bytes.len().min(MAX_HEADER_BYTES));
        header[..length].copy_from_slice(&bytes[..length]);
        match Kind::from_number(header[0] >> 4) {
            Some(Kind::Publish) if header[0] & PUBLISH_QOS == 0 => header[0] &= !PUBLISH_DUP,
            Some(Kind::Publish) | None => {}
            Some(kind) => header[0] = header[0] & 0xf0 | kind.fixed_flags(),
        }
        Self::parse(&header[..length], Version::V3)
    }

    pub fn packet_bytes(&self) -> usize {
        self.header_bytes + self.body_bytes
    }
}

fn check_flags(kind: Kind, flags: u8) -> Result<(), Error> {
    if kind != Kind::Publish {
        return if flags == kind.fixed_flags() { Ok(()) } else { Err(Error::ReservedFlags) };
    }
    if flags & PUBLISH_QOS == PUBLISH_QOS {
        return Err(Error::InvalidQoS);
    }
    if flags & (PUBLISH_DUP | PUBLISH_QOS) == PUBLISH_DUP {
        return Err(Error::DuplicateAtQoS0);
    }
    Ok(())
}
