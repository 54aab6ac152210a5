//! Cuts a stream into packets. A long PUBLISH comes in pieces, so no message has to fit in memory.

use bulkhead_mqtt::{
    Ack, Delivery, Error, FixedHeader, Kind, Packet, PacketId, Publish, QoS, Reason, Version,
};

use crate::failure::Unreadable;

/// A packet of up to this length is read whole. Of a longer one, this much is read at first.
pub const WINDOW_BYTES: usize = bulkhead_outbound::MAX_UNCONSUMED_BYTES;
/// A [`Message`] has at least this much of its payload, or all of it.
pub const PAYLOAD_START_BYTES: usize = 8 * 1024;
/// The fixed header, the topic and the properties of any PUBLISH may take this much.
pub const MAX_HEADERS_BYTES: usize = WINDOW_BYTES - PAYLOAD_START_BYTES;

const QOS_SHIFT: u8 = 1;
const DUPLICATE: u8 = 0b1000;

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// With only the start of a long payload.
    pub publish: Publish<'a>,
    pub payload_bytes: usize,
}

#[derive(Debug)]
pub enum Piece<'a> {
    /// Any but a PUBLISH.
    Packet(Packet<'a>),
    Message(Message<'a>),
    /// A message without its properties, which had that fault.
    Stripped(Message<'a>, Error),
    /// A PUBLISH whose headers are beyond [`MAX_HEADERS_BYTES`].
    Overlong(Delivery),
    /// More of the last message, or bytes of an overlong one.
    Rest(&'a [u8]),
}

/// What the stream goes on with.
#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Header,
    Rest {
        bytes: usize,
    },
    /// In the topic of an overlong message, whose packet id must still be found.
    Topic {
        bytes: usize,
        bytes_after_id: usize,
        qos: QoS,
        is_duplicate: bool,
    },
}

/// How far a piece reaches.
#[derive(Clone, Copy)]
pub struct Extent {
    bytes: usize,
    next: Place,
}

pub struct Reader {
    version: Version,
    place: Place,
}

impl Reader {
    pub fn new(version: Version) -> Self {
        Self { version, place: Place::Header }
    }

    /// The piece at the start of `bytes`, or `None` if more must arrive first.
    #[inline]
    pub fn peek<'a>(&self, bytes: &'a [u8]) -> Result<Option<(Piece<'a>, Extent)>, Unreadable> {
        let rest = |left: usize, next: &dyn Fn(usize) -> Place| {
            let taken = &bytes[..left.min(bytes.len())];
            let extent = Extent { bytes: taken.len(), next: next(left - taken.len()) };
            (!taken.is_empty()).then_some((Piece::Rest(taken), extent))
        };
        match self.place {
            Place::Header => self.peek_packet(bytes),
            Place::Rest { bytes: left } => Ok(rest(left, &Place::before)),
            Place::Topic { bytes: 0, bytes_after_id, qos, is_duplicate } => {
                let Some(id) = bytes.first_chunk() else { return Ok(None) };
                let packet_id =
                    PacketId::new(u16::from_be_bytes(*id)).ok_or(Error::ZeroPacketId)?;
                let piece = Piece::Overlong(Delivery::new(qos, packet_id, is_duplicate));
                Ok(Some((piece, Extent { bytes: id.len(), next: Place::before(bytes_after_id) })))
            }
            Place::Topic { bytes: left, bytes_after_id, qos, is_duplicate } => {
                Ok(rest(left, &|bytes| Place::Topic { bytes, bytes_after_id, qos, is_duplicate }))
            }
        }
    }

    /// Goes past a piece, and gives its length.
    #[inline]
    pub fn advance(&mut self, extent: Extent) -> usize {
        self.place = extent.next;
        extent.bytes
    }

    #[inline]
    fn peek_packet<'a>(&self, bytes: &'a [u8]) -> Result<Option<(Piece<'a>, Extent)>, Unreadable> {
        let Some(header) = FixedHeader::parse(bytes, self.version)? else { return Ok(None) };
        let unread_bytes = header.packet_bytes().saturating_sub(WINDOW_BYTES);
        if unread_bytes > 0 && header.kind != Kind::Publish {
            return Err(Unreadable::TooLong(header.kind));
        }
        let length = header.packet_bytes() - unread_bytes;
        let Some(body) = bytes.get(header.header_bytes..length) else { return Ok(None) };
        let (decoded, fault) = match Packet::decode(header, body) {
            Err(error) if self.version == Version::V5 => {
                (decode_leniently(&bytes[..length], header, error), Some(error))
            }
            decoded => (decoded, None),
        };
        let piece = match decoded {
            Ok(Packet::Publish(publish)) => {
                if unread_bytes > 0 && publish.payload.len() < PAYLOAD_START_BYTES {
                    return overlong(header, bytes[0], body).map(Some);
                }
                let payload_bytes = publish.payload.len() + unread_bytes;
                let message = Message { publish, payload_bytes };
                fault.map_or(Piece::Message(message), |fault| Piece::Stripped(message, fault))
            }
            Ok(packet) => Piece::Packet(packet),
            Err(Error::Truncated) if unread_bytes > 0 => {
                return overlong(header, bytes[0], body).map(Some);
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Some((piece, Extent { bytes: length, next: Place::before(unread_bytes) })))
    }
}

impl Place {
    fn before(bytes: usize) -> Self {
        if bytes == 0 { Self::Header } else { Self::Rest { bytes } }
    }
}

/// For the faults in a packet of MQTT 5 that a client can make an honest peer commit. The peer would
/// commit them again on each connection, so closing would stop the bridge for good.
#[cold]
fn decode_leniently(bytes: &[u8], header: FixedHeader, error: Error) -> Result<Packet<'_>, Error> {
    let body = &bytes[header.header_bytes..];
    match (header.kind, error, body) {
        // Mosquitto refuses a payload beyond its message_size_limit with a code of DISCONNECT.
        (
            Kind::PubAck | Kind::PubRec,
            Error::UnknownReturnCode,
            &[high, low, code @ 0x80..=0xff, ..],
        ) => {
            let packet_id =
                PacketId::new(u16::from_be_bytes([high, low])).ok_or(Error::ZeroPacketId)?;
            let is_too_large = code == Reason::PacketTooLarge as u8;
            let reason = if is_too_large { Reason::PacketTooLarge } else { Reason::Unspecified };
            let ack = Ack { packet_id, reason };
            Ok(if header.kind == Kind::PubAck { Packet::PubAck(ack) } else { Packet::PubRec(ack) })
        }
        // It passes properties on unchecked, such as a Response Topic with a wildcard. To MQTT 3.1.1,
        // they are the start of the payload.
        (Kind::Publish, ..) => {
            let header = FixedHeader::parse(bytes, Version::V3)?.ok_or(error)?;
            let Packet::Publish(publish) = Packet::decode(header, body)? else { return Err(error) };
            let payload = skip_properties(publish.payload).ok_or(error)?;
            Ok(Packet::Publish(Publish { payload, ..publish }))
        }
        _ => Err(error),
    }
}

/// They start with their length, as a Variable Byte Integer.
fn skip_properties(bytes: &[u8]) -> Option<&[u8]> {
    let last = bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    let (length, rest) = bytes.split_at(last + 1);
    rest.get(length.iter().rfold(0_usize, |sum, byte| sum << 7 | usize::from(byte & 0x7f))..)
}

#[cold]
fn overlong(
    header: FixedHeader,
    first_byte: u8,
    body: &[u8],
) -> Result<(Piece<'static>, Extent), Unreadable> {
    let qos = QoS::try_from(first_byte >> QOS_SHIFT & 0b11)?;
    let extent = |next| Extent { bytes: header.header_bytes, next };
    if qos == QoS::AtMostOnce {
        let next = Place::before(header.body_bytes);
        return Ok((Piece::Overlong(Delivery::AtMostOnce), extent(next)));
    }
    let length = body.first_chunk().ok_or(Error::Truncated)?;
    let bytes = length.len() + usize::from(u16::from_be_bytes(*length));
    let after_id = header.body_bytes.checked_sub(bytes + size_of::<PacketId>());
    let (bytes_after_id, is_duplicate) =
        (after_id.ok_or(Error::Truncated)?, first_byte & DUPLICATE != 0);
    Ok((Piece::Rest(&[]), extent(Place::Topic { bytes, bytes_after_id, qos, is_duplicate })))
}
