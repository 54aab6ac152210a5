//! From packets to bytes.

use alloc::vec::Vec;

use crate::header::{LENGTH_CONTINUES, PUBLISH_DUP, PUBLISH_RETAIN};
use crate::packet::{PROTOCOL_LEVEL, PROTOCOL_NAME, connect_flags};
use crate::{Connect, Kind, MAX_BODY_BYTES, Packet, Publish, SubscribeCode};

impl Packet<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Connect(_) => Kind::Connect,
            Self::ConnAck(_) => Kind::ConnAck,
            Self::Publish(_) => Kind::Publish,
            Self::PubAck(_) => Kind::PubAck,
            Self::PubRec(_) => Kind::PubRec,
            Self::PubRel(_) => Kind::PubRel,
            Self::PubComp(_) => Kind::PubComp,
            Self::Subscribe(_) => Kind::Subscribe,
            Self::SubAck(_) => Kind::SubAck,
            Self::Unsubscribe(_) => Kind::Unsubscribe,
            Self::UnsubAck(_) => Kind::UnsubAck,
            Self::PingReq => Kind::PingReq,
            Self::PingResp => Kind::PingResp,
            Self::Disconnect => Kind::Disconnect,
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(|piece| bytes.extend_from_slice(piece));
        bytes
    }

    /// The length of the whole packet.
    #[inline]
    pub fn encoded_bytes(&self) -> usize {
        let mut length = 0;
        self.encode(|piece| length += piece.len());
        length
    }

    /// Hands the packet to `sink` in pieces, so that a payload need not be copied first.
    ///
    /// # Panics
    /// If a string is longer than 65,535 bytes, or the body than [`MAX_BODY_BYTES`].
    #[inline]
    pub fn encode(&self, sink: impl FnMut(&[u8])) {
        let mut body_bytes = 0;
        self.write_body(&mut Writer(|piece: &[u8]| body_bytes += piece.len()));
        let flags = match self {
            Self::Publish(publish) => publish_flags(publish),
            _ => self.kind().fixed_flags(),
        };
        let mut writer = Writer(sink);
        writer.byte((self.kind() as u8) << 4 | flags);
        writer.remaining_length(body_bytes);
        self.write_body(&mut writer);
    }

    #[inline]
    fn write_body(&self, writer: &mut Writer<impl FnMut(&[u8])>) {
        match self {
            Self::Connect(connect) => write_connect(connect, writer),
            Self::ConnAck(ack) => writer.bytes(&[ack.session_present.into(), ack.code as u8]),
            Self::Publish(publish) => {
                writer.field(publish.topic.as_bytes());
                if let Some(packet_id) = publish.delivery.packet_id() {
                    writer.number(packet_id.get());
                }
                writer.bytes(publish.payload);
            }
            Self::PubAck(packet_id)
            | Self::PubRec(packet_id)
            | Self::PubRel(packet_id)
            | Self::PubComp(packet_id)
            | Self::UnsubAck(packet_id) => writer.number(packet_id.get()),
            Self::Subscribe(subscribe) => {
                writer.number(subscribe.packet_id.get());
                for subscription in subscribe.subscriptions.iter() {
                    writer.field(subscription.filter.as_bytes());
                    writer.byte(subscription.qos as u8);
                }
            }
            Self::SubAck(ack) => {
                writer.number(ack.packet_id.get());
                ack.codes.iter().for_each(|code| match code {
                    SubscribeCode::Granted(qos) => writer.byte(qos as u8),
                    SubscribeCode::Failure => writer.byte(SubscribeCode::FAILURE),
                });
            }
            Self::Unsubscribe(unsubscribe) => {
                writer.number(unsubscribe.packet_id.get());
                unsubscribe.filters.iter().for_each(|filter| writer.field(filter.as_bytes()));
            }
            Self::PingReq | Self::PingResp | Self::Disconnect => {}
        }
    }
}

fn flag(flag: u8, is_set: bool) -> u8 {
    if is_set { flag } else { 0 }
}

fn publish_flags(publish: &Publish<'_>) -> u8 {
    flag(PUBLISH_DUP, publish.delivery.is_duplicate())
        | (publish.delivery.qos() as u8) << 1
        | flag(PUBLISH_RETAIN, publish.retain)
}

fn write_connect(connect: &Connect<'_>, writer: &mut Writer<impl FnMut(&[u8])>) {
    use connect_flags::*;

    let will_flags = connect.will.map_or(0, |will| {
        WILL | (will.qos as u8) << WILL_QOS_SHIFT | flag(WILL_RETAIN, will.retain)
    });
    writer.field(PROTOCOL_NAME.as_bytes());
    writer.byte(PROTOCOL_LEVEL);
    writer.byte(
        will_flags
            | flag(CLEAN_SESSION, connect.clean_session)
            | flag(USER_NAME, connect.user_name.is_some())
            | flag(PASSWORD, connect.password.is_some()),
    );
    writer.number(connect.keep_alive_s);
    let fields = [
        Some(connect.client_id.as_bytes()),
        connect.will.map(|will| will.topic.as_bytes()),
        connect.will.map(|will| will.payload),
        connect.user_name.map(str::as_bytes),
        connect.password,
    ];
    fields.into_iter().flatten().for_each(|field| writer.field(field));
}

struct Writer<F>(F);

impl<F: FnMut(&[u8])> Writer<F> {
    fn bytes(&mut self, bytes: &[u8]) {
        (self.0)(bytes);
    }

    fn byte(&mut self, byte: u8) {
        self.bytes(&[byte]);
    }

    fn number(&mut self, number: u16) {
        self.bytes(&number.to_be_bytes());
    }

    fn field(&mut self, field: &[u8]) {
        self.number(u16::try_from(field.len()).expect("a field is at most 65,535 bytes"));
        self.bytes(field);
    }

    fn remaining_length(&mut self, mut length: usize) {
        assert!(length <= MAX_BODY_BYTES, "packet too long for MQTT");
        while length >= usize::from(LENGTH_CONTINUES) {
            self.byte(length as u8 | LENGTH_CONTINUES);
            length >>= 7;
        }
        self.byte(length as u8);
    }
}
