//! From packets to bytes.

use alloc::vec::Vec;

use crate::field::{Writer, variable_bytes};
use crate::header::{PUBLISH_DUP, PUBLISH_RETAIN};
use crate::packet::{
    BRIDGE_FLAG, LEVEL_3_1, PROTOCOL_NAME, PROTOCOL_NAME_3_1, connect_flags, options,
};
use crate::{
    Connect, Kind, Notice, Packet, Properties, Publish, Reason, SubscribeCode, Subscription,
    Version,
};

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
            Self::Disconnect(_) => Kind::Disconnect,
            Self::Auth(_) => Kind::Auth,
        }
    }

    pub fn to_vec(&self, version: Version) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode(version, |piece| bytes.extend_from_slice(piece));
        bytes
    }

    /// An acknowledgement of success, which is the same four bytes in both versions.
    #[inline]
    pub fn as_plain_ack(&self) -> Option<[u8; 4]> {
        let (Self::PubAck(ack) | Self::PubRec(ack) | Self::PubRel(ack) | Self::PubComp(ack)) = self
        else {
            return None;
        };
        let ([high, low], kind) = (ack.packet_id.get().to_be_bytes(), self.kind());
        (ack.reason == Reason::Success)
            .then(|| [(kind as u8) << 4 | kind.fixed_flags(), 2, high, low])
    }

    /// The length of the whole packet, even if that is too long for MQTT.
    #[inline]
    pub fn encoded_bytes(&self, version: Version) -> usize {
        let body_bytes = self.as_plain_ack().map_or_else(|| self.body_bytes(version), |_| 2);
        1 + variable_bytes(body_bytes) + body_bytes
    }

    /// Hands the packet to `sink` in pieces, so that a payload need not be copied first. A CONNECT
    /// has its own version.
    ///
    /// # Panics
    /// If a string is longer than 65,535 bytes, or the body than [`crate::MAX_BODY_BYTES`].
    #[inline]
    pub fn encode(&self, version: Version, sink: impl FnMut(&[u8])) {
        let flags = if let Self::Publish(publish) = self {
            publish_flags(publish)
        } else {
            self.kind().fixed_flags()
        };
        let mut writer = Writer { sink, version };
        writer.write((self.kind() as u8) << 4 | flags);
        writer.variable(self.body_bytes(version));
        self.write_body(&mut writer);
    }

    #[inline]
    fn body_bytes(&self, version: Version) -> usize {
        let mut length = 0;
        self.write_body(&mut Writer { sink: |piece: &[u8]| length += piece.len(), version });
        length
    }

    #[inline]
    fn write_body(&self, writer: &mut Writer<impl FnMut(&[u8])>) {
        let is_old = writer.version == Version::V3;
        match self {
            Self::Connect(connect) => write_connect(connect, writer),
            Self::ConnAck(ack) => {
                writer.write(ack.session_present);
                writer.write(if is_old { ack.reason.old_connack_code() } else { ack.reason as u8 });
                ack.properties.encode(writer);
            }
            Self::Publish(publish) => {
                publish.write_variable_header(writer);
                writer.bytes(publish.payload);
            }
            Self::PubAck(ack) | Self::PubRec(ack) | Self::PubRel(ack) | Self::PubComp(ack) => {
                writer.write(ack.packet_id);
                if !is_old && ack.reason != Reason::Success {
                    writer.write(ack.reason as u8);
                }
            }
            Self::Subscribe(subscribe) => {
                writer.write(subscribe.packet_id);
                subscribe.properties.encode(writer);
                subscribe.subscriptions.iter().for_each(|it| write_subscription(it, writer));
            }
            Self::SubAck(ack) => {
                writer.write(ack.packet_id);
                Properties::default().encode(writer);
                ack.codes.iter().for_each(|code| match code {
                    SubscribeCode::Granted(qos) => writer.write(qos as u8),
                    SubscribeCode::Refused(_) if is_old => writer.write(Reason::Unspecified as u8),
                    SubscribeCode::Refused(reason) => writer.write(reason as u8),
                });
            }
            Self::Unsubscribe(unsubscribe) => {
                writer.write(unsubscribe.packet_id);
                Properties::default().encode(writer);
                unsubscribe.filters.iter().for_each(|filter| writer.write(filter));
            }
            Self::UnsubAck(ack) => {
                writer.write(ack.packet_id);
                Properties::default().encode(writer);
                ack.reasons.iter().filter(|_| !is_old).for_each(|it| writer.write(it as u8));
            }
            Self::Disconnect(notice) | Self::Auth(notice)
                if !is_old && *notice != Notice::default() =>
            {
                writer.write(notice.reason as u8);
                notice.properties.encode(writer);
            }
            Self::PingReq | Self::PingResp | Self::Disconnect(_) | Self::Auth(_) => {}
        }
    }
}

impl Publish<'_> {
    /// Like [`Packet::encode`], up to the payload, which the caller sends itself.
    #[inline]
    pub fn encode_start(&self, version: Version, sink: impl FnMut(&[u8])) {
        self.encode_start_of(self.payload.len(), version, sink);
    }

    /// The same, for a payload of that length which is not at hand.
    #[inline]
    pub fn encode_start_of(&self, payload_bytes: usize, version: Version, sink: impl FnMut(&[u8])) {
        let mut writer = Writer { sink, version };
        writer.write((Kind::Publish as u8) << 4 | publish_flags(self));
        writer.variable(self.variable_header_bytes(version) + payload_bytes);
        self.write_variable_header(&mut writer);
    }

    /// As [`Packet::encoded_bytes`], with a payload of that length.
    #[inline]
    pub fn encoded_bytes_with(&self, payload_bytes: usize, version: Version) -> usize {
        let body_bytes = self.variable_header_bytes(version) + payload_bytes;
        1 + variable_bytes(body_bytes) + body_bytes
    }

    #[inline(always)]
    fn variable_header_bytes(&self, version: Version) -> usize {
        let mut length = 0;
        let sink = |piece: &[u8]| length += piece.len();
        self.write_variable_header(&mut Writer { sink, version });
        length
    }

    #[inline(always)]
    fn write_variable_header(&self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.write(self.topic);
        if let Some(packet_id) = self.delivery.packet_id() {
            writer.write(packet_id);
        }
        if writer.version == Version::V5 {
            self.properties.encode(writer);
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
    writer.version = connect.version;
    let (name, level) = match connect.dialect.is_3_1 {
        true => (PROTOCOL_NAME_3_1, LEVEL_3_1),
        false => (PROTOCOL_NAME, connect.version as u8),
    };
    writer.write(name);
    writer.write(level | flag(BRIDGE_FLAG, connect.dialect.is_bridge));
    writer.write(
        will_flags
            | flag(CLEAN_SESSION, connect.clean_session)
            | flag(USER_NAME, connect.user_name.is_some())
            | flag(PASSWORD, connect.password.is_some()),
    );
    writer.write(connect.keep_alive_s);
    connect.properties.encode(writer);
    writer.write(connect.client_id);
    if let Some(will) = connect.will {
        will.properties.encode(writer);
        writer.write(will.topic);
        writer.write(will.payload);
    }
    let login = [connect.user_name.map(str::as_bytes), connect.password];
    login.into_iter().flatten().for_each(|field| writer.write(field));
}

fn write_subscription(subscription: Subscription<'_>, writer: &mut Writer<impl FnMut(&[u8])>) {
    let further = flag(options::NO_LOCAL, subscription.no_local)
        | flag(options::RETAIN_AS_PUBLISHED, subscription.retain_as_published)
        | (subscription.retain_handling as u8) << options::RETAIN_HANDLING_SHIFT;
    writer.write(subscription.filter);
    writer.write(subscription.qos as u8 | flag(further, writer.version == Version::V5));
}
