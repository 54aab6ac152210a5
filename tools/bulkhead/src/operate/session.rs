//! One connection to an appliance, as its operator.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bulkhead_control::{
    Answer, Body, PublicKey, Request, RequestDigest, RequestId, SignedAnswer, Unreadable,
};
use bulkhead_mqtt::{ConnAck, Connect, Delivery, Packet, PacketId, Publish, QoS, Reason, Version};
use bulkhead_mqtt_client::Link;
use bulkhead_protocol_control::operator::{ANSWER_TOPIC, MAX_ANSWER_BYTES, REQUEST_TOPIC};
use rustls::pki_types::ServerName;
use rustls::{AlertDescription, ClientConfig};

use crate::random::random;

const KEEP_ALIVE_S: u16 = 30;
/// The longest answer, with room for its header and topic.
const MAX_PACKET_BYTES: usize = MAX_ANSWER_BYTES + 1024;
/// A request is lost when `config` restarts, and a connection that is lost with its core is reset
/// only at its next packet. So a request is repeated after this long, and then ever more slowly.
const FIRST_REPEAT: Duration = Duration::from_millis(500);
/// How long it may take to ask whether a login that gets no answer is an operator's.
const ROLE_PATIENCE: Duration = Duration::from_secs(5);

const NO_OPERATOR: &str = "it does not give clients/operator.crt the operator's role; log in with \
    a certificate that role.operator has among its members, from an authority that may issue those";

pub enum Failure {
    /// Nothing listens there.
    Refused(io::Error),
    Silent,
    /// It does not know the authority of the operator's certificate, or takes no operators from it.
    UnknownAuthority {
        refused: &'static str,
    },
    /// It has closed the connection without a CONNACK.
    ClosedAtLogin,
    /// Another connection may do better.
    Passing(anyhow::Error),
    Lasting(anyhow::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use rustls::Error::{AlertReceived, InvalidCertificate};
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(InvalidCertificate(why)) => Self::Lasting(anyhow!(
                "its certificate does not belong to this site ({why}); check --site and --broker"
            )),
            Some(AlertReceived(AlertDescription::InternalError)) => Self::Passing(error.into()),
            Some(AlertReceived(AlertDescription::UnknownCA)) => {
                Self::UnknownAuthority { refused: "the handshake" }
            }
            Some(AlertReceived(alert)) => Self::Lasting(anyhow!(
                "it refused the handshake ({alert:?}); does its image trust clients/operator.crt?"
            )),
            Some(other) => Self::Lasting(anyhow!("TLS failed ({other}); is it the right port?")),
            None => match error.kind() {
                ErrorKind::ConnectionRefused => Self::Refused(error),
                ErrorKind::TimedOut => Self::Silent,
                ErrorKind::InvalidData => Self::Lasting(error.into()),
                ErrorKind::UnexpectedEof => Self::Passing(anyhow!("it closed the connection")),
                _ => Self::Passing(error.into()),
            },
        }
    }
}

/// Where the appliance is, and how to log in there.
pub struct Endpoint {
    pub sockets: Vec<SocketAddr>,
    pub tls: Arc<ClientConfig>,
    pub host: ServerName<'static>,
}

pub struct Session {
    link: Link,
    /// Kept until it is known that the login is an operator's.
    unproven: Option<Endpoint>,
}

impl Session {
    pub fn open(endpoint: Endpoint, deadline: Instant) -> Result<Self, Failure> {
        Ok(Self { link: endpoint.log_in(Version::V3, deadline)?, unproven: Some(endpoint) })
    }

    /// Gives only an answer to this very request, which one of `keys` has signed.
    pub fn exchange(
        &mut self,
        request: &Request,
        keys: &[PublicKey],
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        let id = RequestId(random().map_err(Failure::Lasting)?);
        let (payload, mut patience) = (&request.encode(id), FIRST_REPEAT);
        let signed = loop {
            self.link.set_deadline(deadline);
            self.link.send(&Packet::Publish(Publish {
                topic: REQUEST_TOPIC,
                payload,
                ..Publish::default()
            }))?;
            let repeat_at = deadline.min(Instant::now() + patience);
            self.link.set_deadline(repeat_at);
            match self
                .link
                .receive(|packet| match packet {
                    Packet::Publish(Publish { topic: ANSWER_TOPIC, payload, .. }) => {
                        let (answered, answer) = SignedAnswer::decode(payload);
                        (answered == id).then_some(answer)
                    }
                    _ => None,
                })
                .map_err(Failure::from)
            {
                Err(Failure::Silent) if repeat_at < deadline => patience *= 2,
                outcome => break outcome?,
            }
            let is_last_chance = Instant::now() + patience >= deadline;
            if let Some(endpoint) =
                self.unproven.take_if(|_| patience > FIRST_REPEAT * 2 || is_last_chance)
                && matches!(endpoint.try_publishing(deadline), Ok(Reason::NotAuthorized))
            {
                return Err(Failure::Lasting(anyhow!(NO_OPERATOR)));
            }
        };
        self.unproven = None;
        signed.and_then(|signed| signed.open(&RequestDigest::of(payload), keys)).map_err(|why| {
            let remedy = match why {
                Unreadable::Forged => {
                    "unless answer.pub is not that of its image, a broker shard is lying"
                }
                _ => "use the release that made its image",
            };
            Failure::Lasting(anyhow!("its answer cannot be believed, because {why}; {remedy}"))
        })
    }
}

impl Endpoint {
    fn log_in(&self, version: Version, deadline: Instant) -> Result<Link, Failure> {
        let tls = Some((Arc::clone(&self.tls), self.host.clone()));
        let mut link = Link::open(&self.sockets, tls, version, MAX_PACKET_BYTES, deadline)?;
        // An empty client id is allowed in every role, and takes over no other operator's session.
        let connect = Connect {
            version,
            clean_session: true,
            keep_alive_s: KEEP_ALIVE_S,
            ..Connect::default()
        };
        link.send(&Packet::Connect(connect))?;
        let code = link.receive(|packet| match packet {
            Packet::ConnAck(ConnAck { reason, .. }) => Some(reason),
            _ => None,
        });
        match code.map_err(Failure::from) {
            Ok(Reason::Success) => Ok(link),
            Ok(Reason::NotAuthorized) => {
                Err(Failure::UnknownAuthority { refused: "the login (not authorized)" })
            }
            Ok(code @ Reason::ServerUnavailable) => Err(Failure::Passing(anyhow!("{code}"))),
            Ok(code) => Err(Failure::Lasting(anyhow!("it refused the operator's login: {code}"))),
            Err(Failure::Passing(_)) => Err(Failure::ClosedAtLogin),
            Err(other) => Err(other),
        }
    }

    /// A request from a login that is no operator's is dropped in silence, and only MQTT 5 tells
    /// so. Sessions use MQTT 3.1.1, where they get no client id, by which `kick` knows to spare them.
    fn try_publishing(&self, deadline: Instant) -> Result<Reason, Failure> {
        let mut link = self.log_in(Version::V5, deadline.min(Instant::now() + ROLE_PATIENCE))?;
        link.send(&Packet::Publish(Publish {
            topic: REQUEST_TOPIC,
            payload: &Request::Situation.encode(RequestId::default()),
            delivery: Delivery::new(QoS::AtLeastOnce, PacketId::MIN, false),
            ..Publish::default()
        }))?;
        Ok(link.receive(|packet| match packet {
            Packet::PubAck(ack) => Some(ack.reason),
            _ => None,
        })?)
    }
}
