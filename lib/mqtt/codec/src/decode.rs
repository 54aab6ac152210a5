//! From bytes to packets.

use bulkhead_topic::{TopicError, validate_filter, validate_name};

use crate::field::Reader;
use crate::header::{PUBLISH_DUP, PUBLISH_QOS, PUBLISH_RETAIN};
use crate::kind::places;
use crate::list::Item;
use crate::packet::{
    BRIDGE_FLAG, LEVEL_3_1, PROTOCOL_NAME, PROTOCOL_NAME_3_1, connect_flags, options,
};
use crate::{
    Ack, ConnAck, Connect, Delivery, Dialect, Error, FixedHeader, Kind, List, Notice, Packet,
    PacketId, Properties, Publish, QoS, Reason, RetainHandling, SubAck, Subscribe, SubscribeCode,
    Subscription, UnsubAck, Unsubscribe, Version, Will, find,
};

impl<'a> Packet<'a> {
    /// The packet at the start of `bytes` and its length, or `None` if more must arrive first. A
    /// CONNECT names its own version.
    pub fn parse(bytes: &'a [u8], version: Version) -> Result<Option<(Self, usize)>, Error> {
        let Some(header) = FixedHeader::parse(bytes, version)? else {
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
        let (reader, place) =
            (&mut Reader { bytes: body, version: header.version }, header.kind.place());
        let packet = match header.kind {
            Kind::Connect => Self::Connect(connect(reader)?),
            Kind::ConnAck => Self::ConnAck(conn_ack(reader)?),
            Kind::Publish => Self::Publish(publish(header.flags, reader)?),
            Kind::PubAck => Self::PubAck(ack(reader, place)?),
            Kind::PubRec => Self::PubRec(ack(reader, place)?),
            Kind::PubRel => Self::PubRel(ack(reader, place)?),
            Kind::PubComp => Self::PubComp(ack(reader, place)?),
            Kind::Subscribe => Self::Subscribe(Subscribe {
                packet_id: reader.packet_id()?,
                properties: Properties::decode(reader, place)?,
                subscriptions: List::decode(reader)?,
            }),
            Kind::SubAck => Self::SubAck(SubAck {
                packet_id: id_before_list(reader, place)?,
                codes: List::decode(reader)?,
            }),
            Kind::Unsubscribe => Self::Unsubscribe(Unsubscribe {
                packet_id: id_before_list(reader, place)?,
                filters: List::decode(reader)?,
            }),
            Kind::UnsubAck => Self::UnsubAck(UnsubAck {
                packet_id: id_before_list(reader, place)?,
                reasons: match header.version {
                    Version::V3 => List::from(&[][..]),
                    Version::V5 => List::decode(reader)?,
                },
            }),
            Kind::PingReq => Self::PingReq,
            Kind::PingResp => Self::PingResp,
            Kind::Disconnect => Self::Disconnect(notice(reader, place)?),
            Kind::Auth => Self::Auth(notice(reader, place)?),
        };
        if reader.bytes.is_empty() { Ok(packet) } else { Err(Error::TrailingBytes) }
    }
}

fn connect<'a>(reader: &mut Reader<'a>) -> Result<Connect<'a>, Error> {
    use connect_flags::*;

    let (name, level) = (reader.read::<&str>()?, reader.read::<u8>()?);
    let dialect =
        Dialect { is_3_1: name == PROTOCOL_NAME_3_1, is_bridge: level & BRIDGE_FLAG != 0 };
    let version = match (name, level & !BRIDGE_FLAG) {
        (PROTOCOL_NAME, 4) | (PROTOCOL_NAME_3_1, LEVEL_3_1) => Version::V3,
        (PROTOCOL_NAME, 5) if !dialect.is_bridge => Version::V5,
        (PROTOCOL_NAME | PROTOCOL_NAME_3_1, _) => return Err(Error::UnsupportedVersion(level)),
        _ => return Err(Error::UnknownProtocol),
    };
    reader.version = version;
    let flags: u8 = reader.read()?;
    let has = |flag: u8| flags & flag != 0;
    if has(RESERVED) && !dialect.is_3_1 {
        return Err(Error::ReservedFlags);
    }
    if !has(WILL) && has(WILL_QOS | WILL_RETAIN) && !dialect.is_3_1 {
        return Err(Error::WillFlagsWithoutWill);
    }
    if has(PASSWORD) && !has(USER_NAME) && version == Version::V3 {
        return Err(Error::PasswordWithoutUserName);
    }
    let will = |reader: &mut Reader<'a>| -> Result<_, Error> {
        let qos = QoS::try_from((flags & WILL_QOS) >> WILL_QOS_SHIFT)?;
        let (properties, topic) = (Properties::decode(reader, places::WILL)?, reader.utf8()?);
        validate_name(topic)?;
        Ok(Will { qos, retain: has(WILL_RETAIN), properties, topic, payload: reader.read()? })
    };
    // In MQTT 3.1, the packet may end before a name or a password that its flags announce.
    let follows =
        |flag, reader: &Reader<'_>| has(flag) && !(dialect.is_3_1 && reader.bytes.is_empty());
    Ok(Connect {
        version,
        dialect,
        clean_session: has(CLEAN_SESSION),
        keep_alive_s: reader.read()?,
        properties: Properties::decode(reader, places::CONNECT)?,
        client_id: reader.read()?,
        will: has(WILL).then(|| will(reader)).transpose()?,
        user_name: follows(USER_NAME, reader).then(|| reader.read()).transpose()?,
        password: follows(PASSWORD, reader).then(|| reader.read()).transpose()?,
    })
}

fn conn_ack<'a>(reader: &mut Reader<'a>) -> Result<ConnAck<'a>, Error> {
    let session_present = reader.read().map_err(|_| Error::ReservedFlags)?;
    let code: u8 = reader.read()?;
    let reason = match reader.version {
        Version::V3 => {
            *Reason::OLD_CONNACK.get(usize::from(code)).ok_or(Error::UnknownReturnCode)?
        }
        Version::V5 => reason(code, places::CONNACK)?,
    };
    if session_present && reason.is_failure() {
        return Err(Error::SessionPresentInRefusal);
    }
    Ok(ConnAck {
        session_present,
        reason,
        properties: Properties::decode(reader, places::CONNACK)?,
    })
}

#[inline]
fn publish<'a>(flags: u8, reader: &mut Reader<'a>) -> Result<Publish<'a>, Error> {
    let topic = reader.utf8()?;
    let delivery = match QoS::try_from((flags & PUBLISH_QOS) >> 1)? {
        QoS::AtMostOnce => Delivery::AtMostOnce,
        qos => Delivery::new(qos, reader.packet_id()?, flags & PUBLISH_DUP != 0),
    };
    let properties = Properties::decode(reader, places::PUBLISH)?;
    match validate_name(topic) {
        Err(TopicError::Empty) if find!(properties, TopicAlias).is_some() => {}
        outcome => outcome?,
    }
    let retain = flags & PUBLISH_RETAIN != 0;
    Ok(Publish { topic, delivery, retain, properties, payload: reader.rest() })
}

#[inline]
fn ack(reader: &mut Reader<'_>, place: u16) -> Result<Ack, Error> {
    Ok(Ack { packet_id: reader.packet_id()?, reason: notice(reader, place)?.reason })
}

/// The packet may end before the reason code, or before the properties.
#[inline]
fn notice<'a>(reader: &mut Reader<'a>, place: u16) -> Result<Notice<'a>, Error> {
    let mut notice = Notice::default();
    if !reader.bytes.is_empty() {
        notice.reason = reason(reader.read()?, place)?;
    }
    if !reader.bytes.is_empty() {
        notice.properties = Properties::decode(reader, place)?;
    }
    Ok(notice)
}

#[inline]
fn reason(code: u8, place: u16) -> Result<Reason, Error> {
    Reason::decode(code, place).ok_or(Error::UnknownReturnCode)
}

fn id_before_list(reader: &mut Reader<'_>, place: u16) -> Result<PacketId, Error> {
    let packet_id = reader.packet_id()?;
    Properties::decode(reader, place).map(|_| packet_id)
}

impl<'a> Item<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let filter = reader.read()?;
        validate_filter(filter)?;
        Ok(filter)
    }
}

impl<'a> Item<'a> for Subscription<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let (filter, byte): (_, u8) = (Item::read(reader)?, reader.read()?);
        let retain_handling = match byte >> options::RETAIN_HANDLING_SHIFT {
            _ if reader.version == Version::V3 && byte > options::QOS => {
                return Err(Error::ReservedFlags);
            }
            0 => RetainHandling::Always,
            1 => RetainHandling::IfNew,
            2 => RetainHandling::Never,
            3 => return Err(Error::InvalidValue),
            _ => return Err(Error::ReservedFlags),
        };
        Ok(Self {
            filter,
            qos: QoS::try_from(byte & options::QOS)?,
            no_local: byte & options::NO_LOCAL != 0,
            retain_as_published: byte & options::RETAIN_AS_PUBLISHED != 0,
            retain_handling,
        })
    }
}

impl<'a> Item<'a> for SubscribeCode {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let code: u8 = reader.read()?;
        match QoS::try_from(code) {
            Ok(qos) => Ok(Self::Granted(qos)),
            Err(_) if reader.version == Version::V3 && code != Reason::Unspecified as u8 => {
                Err(Error::UnknownReturnCode)
            }
            Err(_) => reason(code, places::SUBACK).map(Self::Refused),
        }
    }
}

impl<'a> Item<'a> for Reason {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        reason(reader.read()?, places::UNSUBACK)
    }
}
