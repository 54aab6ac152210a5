//! From bytes to packets.

use bulkhead_topic::{validate_filter, validate_name};

use crate::header::{PUBLISH_DUP, PUBLISH_QOS, PUBLISH_RETAIN};
use crate::packet::{PROTOCOL_LEVEL, PROTOCOL_NAME, connect_flags};
use crate::{
    ConnAck, Connect, ConnectCode, Delivery, Error, FixedHeader, Kind, List, Packet, PacketId,
    Publish, QoS, SubAck, Subscribe, SubscribeCode, Subscription, Unsubscribe, Will,
};

/// What MQTT 3.1 called itself.
const OLD_PROTOCOL_NAME: &str = "MQIsdp";

impl<'a> Packet<'a> {
    /// The packet at the start of `bytes` and its length, or `None` if more must arrive first.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<(Self, usize)>, Error> {
        let Some(header) = FixedHeader::parse(bytes)? else {
            return Ok(None);
        };
        let Some(body) = bytes.get(header.header_bytes..header.packet_bytes()) else {
            return Ok(None);
        };
        Ok(Some((Self::decode(header, body)?, header.packet_bytes())))
    }

    /// Decodes the whole `body` that followed `header`.
    #[inline]
    pub fn decode(header: FixedHeader, body: &'a [u8]) -> Result<Self, Error> {
        let reader = &mut Reader(body);
        let packet = match header.kind {
            Kind::Connect => Self::Connect(connect(reader)?),
            Kind::ConnAck => Self::ConnAck(conn_ack(reader)?),
            Kind::Publish => Self::Publish(publish(header.flags, reader)?),
            Kind::PubAck => Self::PubAck(reader.packet_id()?),
            Kind::PubRec => Self::PubRec(reader.packet_id()?),
            Kind::PubRel => Self::PubRel(reader.packet_id()?),
            Kind::PubComp => Self::PubComp(reader.packet_id()?),
            Kind::Subscribe => Self::Subscribe(Subscribe {
                packet_id: reader.packet_id()?,
                subscriptions: List::decode(reader.rest())?,
            }),
            Kind::SubAck => Self::SubAck(SubAck {
                packet_id: reader.packet_id()?,
                codes: List::decode(reader.rest())?,
            }),
            Kind::Unsubscribe => Self::Unsubscribe(Unsubscribe {
                packet_id: reader.packet_id()?,
                filters: List::decode(reader.rest())?,
            }),
            Kind::UnsubAck => Self::UnsubAck(reader.packet_id()?),
            Kind::PingReq => Self::PingReq,
            Kind::PingResp => Self::PingResp,
            Kind::Disconnect => Self::Disconnect,
        };
        if reader.0.is_empty() { Ok(packet) } else { Err(Error::TrailingBytes) }
    }
}

fn connect<'a>(reader: &mut Reader<'a>) -> Result<Connect<'a>, Error> {
    use connect_flags::*;

    match (reader.string()?, reader.byte()?) {
        (PROTOCOL_NAME, PROTOCOL_LEVEL) => {}
        (PROTOCOL_NAME | OLD_PROTOCOL_NAME, level) => return Err(Error::UnsupportedVersion(level)),
        _ => return Err(Error::UnknownProtocol),
    }
    let flags = reader.byte()?;
    let has = |flag: u8| flags & flag != 0;
    if has(RESERVED) {
        return Err(Error::ReservedFlags);
    }
    if !has(WILL) && has(WILL_QOS | WILL_RETAIN) {
        return Err(Error::WillFlagsWithoutWill);
    }
    if has(PASSWORD) && !has(USER_NAME) {
        return Err(Error::PasswordWithoutUserName);
    }
    let will = |reader: &mut Reader<'a>| -> Result<_, Error> {
        Ok(Will {
            qos: QoS::try_from((flags & WILL_QOS) >> WILL_QOS_SHIFT)?,
            retain: has(WILL_RETAIN),
            topic: reader.topic_name()?,
            payload: reader.binary()?,
        })
    };
    Ok(Connect {
        clean_session: has(CLEAN_SESSION),
        keep_alive_s: reader.number()?,
        client_id: reader.string()?,
        will: has(WILL).then(|| will(reader)).transpose()?,
        user_name: has(USER_NAME).then(|| reader.string()).transpose()?,
        password: has(PASSWORD).then(|| reader.binary()).transpose()?,
    })
}

fn conn_ack(reader: &mut Reader<'_>) -> Result<ConnAck, Error> {
    let session_present = match reader.byte()? {
        0 => false,
        1 => true,
        _ => return Err(Error::ReservedFlags),
    };
    let code = match reader.byte()? {
        0 => ConnectCode::Accepted,
        1 => ConnectCode::UnsupportedVersion,
        2 => ConnectCode::IdentifierRejected,
        3 => ConnectCode::ServerUnavailable,
        4 => ConnectCode::BadUserNameOrPassword,
        5 => ConnectCode::NotAuthorized,
        _ => return Err(Error::UnknownReturnCode),
    };
    if session_present && code != ConnectCode::Accepted {
        return Err(Error::SessionPresentInRefusal);
    }
    Ok(ConnAck { session_present, code })
}

#[inline]
fn publish<'a>(flags: u8, reader: &mut Reader<'a>) -> Result<Publish<'a>, Error> {
    let topic = reader.topic_name()?;
    let duplicate = flags & PUBLISH_DUP != 0;
    let delivery = match QoS::try_from((flags & PUBLISH_QOS) >> 1)? {
        QoS::AtMostOnce => Delivery::AtMostOnce,
        QoS::AtLeastOnce => Delivery::AtLeastOnce { packet_id: reader.packet_id()?, duplicate },
        QoS::ExactlyOnce => Delivery::ExactlyOnce { packet_id: reader.packet_id()?, duplicate },
    };
    Ok(Publish { topic, delivery, retain: flags & PUBLISH_RETAIN != 0, payload: reader.rest() })
}

/// Something that a [`List`] holds.
pub trait Item<'a>: Copy + 'a {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error>;
}

impl<'a> Item<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let filter = reader.string()?;
        validate_filter(filter)?;
        Ok(filter)
    }
}

impl<'a> Item<'a> for Subscription<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let filter = Item::read(reader)?;
        match reader.byte()? {
            options @ 0..=0b11 => Ok(Self { filter, qos: QoS::try_from(options)? }),
            _ => Err(Error::ReservedFlags),
        }
    }
}

impl<'a> Item<'a> for SubscribeCode {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        match reader.byte()? {
            Self::FAILURE => Ok(Self::Failure),
            code => QoS::try_from(code).map(Self::Granted).map_err(|_| Error::UnknownReturnCode),
        }
    }
}

/// What is left of a packet's body.
pub struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    fn byte(&mut self) -> Result<u8, Error> {
        self.0.split_off_first().copied().ok_or(Error::Truncated)
    }

    fn number(&mut self) -> Result<u16, Error> {
        Ok(u16::from_be_bytes([self.byte()?, self.byte()?]))
    }

    fn packet_id(&mut self) -> Result<PacketId, Error> {
        PacketId::new(self.number()?).ok_or(Error::ZeroPacketId)
    }

    fn binary(&mut self) -> Result<&'a [u8], Error> {
        let length = usize::from(self.number()?);
        self.0.split_off(..length).ok_or(Error::Truncated)
    }

    fn utf8(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.binary()?).map_err(|_| Error::InvalidUtf8)
    }

    /// 1.5.3.
    fn string(&mut self) -> Result<&'a str, Error> {
        let string = self.utf8()?;
        if string.contains('\0') { Err(Error::NullCharacter) } else { Ok(string) }
    }

    fn topic_name(&mut self) -> Result<&'a str, Error> {
        let name = self.utf8()?;
        validate_name(name)?;
        Ok(name)
    }

    fn rest(&mut self) -> &'a [u8] {
        core::mem::take(&mut self.0)
    }
}
