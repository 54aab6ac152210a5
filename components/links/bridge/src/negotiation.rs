//! The CONNECT to a peer and its answer: which version of MQTT, and within which limits.

use alloc::vec::Vec;
use core::num::NonZeroU16;

use bulkhead_link_secrets::Login;
use bulkhead_mqtt::{
    ConnAck, Connect, Dialect, FixedHeader, Kind, MAX_BODY_BYTES, Packet, Property, QoS, Reason,
    Version, Will, find,
};
use bulkhead_settings::{Bridge, MqttVersion};

use crate::failure::{Failure, Unreadable};
use crate::local::DOWN;
use crate::reader::WINDOW_BYTES;
use crate::writer::Writer;

/// The messages that may await their acknowledgement, in each direction.
pub const MAX_IN_FLIGHT: u16 = 1024;
/// MQTT 3.1.1 cannot name a limit. This is Mosquitto's, which drops QoS 2 messages beyond it.
const OLD_IN_FLIGHT: u16 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5,
    /// With Mosquitto's flag for a bridge.
    FlaggedV3,
    PlainV3,
}

impl Protocol {
    pub fn version(self) -> Version {
        if self == Self::V5 { Version::V5 } else { Version::V3 }
    }
}

/// What a peer has agreed to.
#[derive(Clone, Copy)]
pub struct Peer {
    pub protocol: Protocol,
    pub has_session: bool,
    pub receive_maximum: u16,
    pub max_qos: QoS,
    pub max_packet_bytes: usize,
    pub keep_alive_s: u16,
    pub takes_retained: bool,
    pub takes_subscription_ids: bool,
    /// It sends the bridge's own messages back.
    pub echoes: bool,
}

impl Peer {
    pub fn new(answer: &ConnAck<'_>, protocol: Protocol, bridge: &Bridge) -> Self {
        let properties = answer.properties;
        let receive_maximum = match protocol {
            Protocol::V5 => find!(properties, ReceiveMaximum).map_or(u16::MAX, NonZeroU16::get),
            Protocol::FlaggedV3 | Protocol::PlainV3 => OLD_IN_FLIGHT,
        };
        let max_qos = find!(properties, MaximumQoS).and_then(|it| QoS::try_from(it).ok());
        let most_bytes = find!(properties, MaximumPacketSize).map(|it| it.get() as usize);
        // A peer that wants no keep-alive may still vanish.
        let keep_alive_s = find!(properties, ServerKeepAlive).filter(|&it| it > 0);
        Self {
            protocol,
            has_session: answer.session_present && !bridge.clean_session,
            receive_maximum: receive_maximum.min(bridge.max_in_flight).clamp(1, MAX_IN_FLIGHT),
            max_qos: max_qos.unwrap_or(QoS::ExactlyOnce),
            max_packet_bytes: most_bytes.unwrap_or(MAX_BODY_BYTES).min(MAX_BODY_BYTES),
            keep_alive_s: keep_alive_s.unwrap_or(bridge.keep_alive_s).max(1),
            takes_retained: bridge.sends_retain
                && find!(properties, RetainAvailable) != Some(false),
            takes_subscription_ids: protocol == Protocol::V5
                && find!(properties, SubscriptionIdsAvailable) != Some(false),
            echoes: protocol == Protocol::PlainV3,
        }
    }

    /// How many messages the shard may leave unacknowledged, and the QoS of the bridge's status,
    /// which takes one place.
    pub fn share_window(&self, has_status: bool) -> (NonZeroU16, QoS) {
        let is_reserved = has_status && self.receive_maximum > 1;
        let window = NonZeroU16::new(self.receive_maximum - u16::from(is_reserved));
        let qos = if is_reserved { self.max_qos.min(QoS::AtLeastOnce) } else { QoS::AtMostOnce };
        (window.unwrap_or(NonZeroU16::MIN), qos)
    }
}

/// Finds the best protocol that one address speaks.
///
/// Some brokers close without a word on a version that they do not know. So does a balancer whose
/// broker is down. A protocol that was reached in that way counts only when it is reached twice.
pub struct Negotiation {
    /// The best first.
    protocols: Vec<Protocol>,
    index: usize,
    is_guess: bool,
    reached: Option<Protocol>,
    /// The peer has refused a will that is retained, or has QoS 1.
    needs_plain_will: bool,
}

impl Negotiation {
    pub fn new(bridge: &Bridge) -> Self {
        let is_allowed = |protocol: &Protocol| match protocol {
            Protocol::V5 => bridge.version != MqttVersion::V311,
            Protocol::FlaggedV3 => bridge.version != MqttVersion::V5 && bridge.try_private,
            Protocol::PlainV3 => bridge.version != MqttVersion::V5,
        };
        let all = [Protocol::V5, Protocol::FlaggedV3, Protocol::PlainV3];
        let protocols = all.into_iter().filter(is_allowed).collect();
        Self { protocols, index: 0, is_guess: false, reached: None, needs_plain_will: false }
    }

    pub fn protocol(&self) -> Protocol {
        self.protocols[self.index]
    }

    /// Says whether another CONNECT may do better.
    pub fn on_refused(&mut self, reason: Reason) -> bool {
        if matches!(reason, Reason::RetainNotSupported | Reason::QoSNotSupported) {
            return !core::mem::replace(&mut self.needs_plain_will, true);
        }
        reason == Reason::UnsupportedVersion && self.try_next(true)
    }

    /// The peer has closed the connection without a CONNACK.
    pub fn on_closed(&mut self) {
        self.try_next(false);
    }

    /// Says whether the next protocol has not been tried yet.
    fn try_next(&mut self, is_explicit: bool) -> bool {
        self.index = (self.index + 1) % self.protocols.len();
        self.is_guess = self.index > 0 && (self.is_guess || !is_explicit);
        self.index > 0
    }

    /// Says whether the connection is to be used. The next one starts with the best protocol again.
    pub fn on_accepted(&mut self) -> bool {
        let guess = self.is_guess.then(|| self.protocol());
        let is_settled = guess.is_none() || guess == self.reached;
        (self.index, self.is_guess, self.reached) = (0, false, guess);
        is_settled
    }

    pub fn connect(
        &self,
        bridge: &Bridge,
        will_topic: Option<&str>,
        login: &Login,
        output: &mut Writer,
    ) {
        let (protocol, is_plain) = (self.protocol(), self.needs_plain_will);
        let will = will_topic.map(|topic| Will {
            topic,
            payload: DOWN,
            qos: if is_plain { QoS::AtMostOnce } else { QoS::AtLeastOnce },
            retain: bridge.sends_retain && !is_plain,
            ..Will::default()
        });
        // With a Maximum Packet Size, the peer would drop what is larger without a word.
        let properties = [
            Property::SessionExpiry(if bridge.clean_session { 0 } else { bridge.session_expiry_s }),
            Property::ReceiveMaximum(NonZeroU16::new(MAX_IN_FLIGHT).expect("it is not zero")),
        ];
        let connect = Connect {
            version: protocol.version(),
            dialect: Dialect { is_3_1: false, is_bridge: protocol == Protocol::FlaggedV3 },
            client_id: &bridge.client_id,
            clean_session: bridge.clean_session,
            keep_alive_s: bridge.keep_alive_s,
            will,
            user_name: login.user.as_deref(),
            password: login.password.as_deref(),
            properties: properties[..].into(),
        };
        output.packet(&Packet::Connect(connect));
    }
}

/// The CONNACK at the start of `bytes` and its length, once it is whole.
pub fn read_connack(
    bytes: &[u8],
    version: Version,
) -> Result<Option<(ConnAck<'_>, usize)>, Failure> {
    let malformed = |error| Failure::Unreadable(Unreadable::Malformed(error));
    // A broker refuses a version in the form that it knows itself.
    let is_old_refusal = matches!(bytes, [_, 2, 0, 1..=5, ..]);
    let is_new_refusal = matches!(bytes, [_, 3..=0x7f, 0, 0x80..=0xff, ..]);
    let version = match version {
        _ if bytes.len() < 4 => return Ok(None),
        Version::V5 if is_old_refusal => Version::V3,
        Version::V3 if is_new_refusal => Version::V5,
        version => version,
    };
    let Some(header) = FixedHeader::parse(bytes, version).map_err(malformed)? else {
        return Ok(None);
    };
    if header.kind != Kind::ConnAck {
        return Err(Failure::Unexpected(header.kind));
    }
    if header.packet_bytes() > WINDOW_BYTES {
        return Err(Failure::Unreadable(Unreadable::TooLong(header.kind)));
    }
    match Packet::parse(bytes, version).map_err(malformed)? {
        Some((Packet::ConnAck(answer), length)) => Ok(Some((answer, length))),
        Some((other, _)) => Err(Failure::Unexpected(other.kind())),
        None => Ok(None),
    }
}
