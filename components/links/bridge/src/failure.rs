//! Why a connection has ended, in words for the operator.

use alloc::format;
use alloc::string::String;

use bulkhead_mqtt::{Kind, Properties, Reason, find};
use bulkhead_outbound::Cause;

use crate::turn::excerpt;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Network(bulkhead_outbound::Failure),
    #[error("the peer does not answer CONNECT; check that it speaks MQTT on that port")]
    NoConnAck,
    #[error("the peer refused the connection: {reason}{words}{}", remedy(*.reason))]
    Refused { reason: Reason, words: String },
    #[error("the peer ended the connection: {reason}{words}{}", remedy(*.reason))]
    Disconnected { reason: Reason, words: String },
    #[error("the peer sent what is not MQTT: {0}")]
    Unreadable(Unreadable),
    #[error("the peer broke the MQTT protocol with an unexpected {0:?}")]
    Unexpected(Kind),
    #[error("the peer used a topic alias, which the bridge had not allowed")]
    TopicAlias,
    #[error("the peer has been silent for twice the keep-alive")]
    Silent,
    #[error("the peer has stopped acknowledging messages")]
    NoAcknowledgement,
    #[error("this broker ended the bridge's session: {0}")]
    Local(Reason),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(transparent)]
    Malformed(#[from] bulkhead_mqtt::Error),
    #[error("a {0:?} is longer than any that a bridge takes")]
    TooLong(Kind),
}

impl Failure {
    pub fn refused(reason: Reason, properties: Properties<'_>) -> Self {
        Self::Refused { reason, words: words_of(properties) }
    }

    pub fn disconnected(reason: Reason, properties: Properties<'_>) -> Self {
        Self::Disconnected { reason, words: words_of(properties) }
    }

    /// Whether this is how some broker refuses a packet.
    pub fn may_be_a_refusal(&self) -> bool {
        match self {
            Self::Network(failure) => {
                matches!(failure.cause, Cause::Closed | Cause::Reset | Cause::Tls)
            }
            Self::Disconnected { reason, .. } => matches!(
                reason,
                Reason::Unspecified
                    | Reason::MalformedPacket
                    | Reason::ProtocolError
                    | Reason::ImplementationSpecific
                    | Reason::NotAuthorized
                    | Reason::InvalidTopic
                    | Reason::PacketTooLarge
                    | Reason::InvalidPayloadFormat
                    | Reason::RetainNotSupported
                    | Reason::QoSNotSupported
            ),
            Self::NoAcknowledgement => true,
            Self::NoConnAck
            | Self::Refused { .. }
            | Self::Unreadable(_)
            | Self::Unexpected(_)
            | Self::TopicAlias
            | Self::Silent
            | Self::Local(_) => false,
        }
    }
}

fn words_of(properties: Properties<'_>) -> String {
    let words = find!(properties, ReasonString).or(find!(properties, ServerReference));
    words.map_or(String::new(), |words| format!(" ({:?})", excerpt(words)))
}

fn remedy(reason: Reason) -> &'static str {
    if reason == Reason::IdentifierRejected {
        "; set client_id to one that it allows, such as the user's name or that in the certificate"
    } else if reason == Reason::TakenOver {
        "; another client there has the same client_id"
    } else {
        ""
    }
}
