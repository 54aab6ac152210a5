//! Reason codes (2.4), which also stand for the return codes of 3.1.1.

use core::fmt;

use crate::kind::places::*;

macro_rules! reasons {
    ($($(#[$meta:meta])* $code:literal $name:ident $text:literal in $places:expr;)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Reason {
            $($(#[$meta])* $name = $code),*
        }

        impl Reason {
            pub(crate) fn decode(code: u8, place: u16) -> Option<Self> {
                match code {
                    $($code if ($places) & place != 0 => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        impl fmt::Display for Reason {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(match self {
                    $(Self::$name => $text),*
                })
            }
        }
    };
}

reasons! {
    #[default]
    0x00 Success "accepted" in u16::MAX;
    0x04 WithWill "disconnected with the will" in DISCONNECT;
    0x10 NoSubscribers "no matching subscribers" in PUBACK | PUBREC;
    0x11 NoSubscription "no such subscription" in UNSUBACK;
    0x18 ContinueAuthentication "authentication goes on" in AUTH;
    0x19 Reauthenticate "authentication starts again" in AUTH;
    0x80 Unspecified "refused" in ANSWERS | DISCONNECT;
    0x81 MalformedPacket "malformed packet" in CONNACK | DISCONNECT;
    0x82 ProtocolError "protocol error" in CONNACK | DISCONNECT;
    0x83 ImplementationSpecific "not taken by this implementation" in ANSWERS | DISCONNECT;
    0x84 UnsupportedVersion "unsupported protocol version" in CONNACK;
    0x85 IdentifierRejected "client id rejected" in CONNACK;
    0x86 BadUserNameOrPassword "bad user name or password" in CONNACK;
    0x87 NotAuthorized "not authorized" in ANSWERS | DISCONNECT;
    0x88 ServerUnavailable "server unavailable" in CONNACK;
    0x89 ServerBusy "server busy" in CONNACK | DISCONNECT;
    0x8a Banned "banned" in CONNACK;
    0x8b ShuttingDown "server shutting down" in DISCONNECT;
    0x8c BadAuthenticationMethod "bad authentication method" in CONNACK | DISCONNECT;
    0x8d KeepAliveTimeout "keep-alive timed out" in DISCONNECT;
    0x8e TakenOver "session taken over" in DISCONNECT;
    0x8f InvalidFilter "topic filter invalid" in SUBACK | UNSUBACK | DISCONNECT;
    0x90 InvalidTopic "topic name invalid" in CONNACK | PUBACK | PUBREC | DISCONNECT;
    0x91 PacketIdInUse "packet id in use" in PUBACK | PUBREC | SUBACK | UNSUBACK;
    0x92 PacketIdNotFound "packet id not found" in PUBREL | PUBCOMP;
    0x93 ReceiveMaximumExceeded "receive maximum exceeded" in DISCONNECT;
    0x94 InvalidAlias "topic alias invalid" in DISCONNECT;
    0x95 PacketTooLarge "packet too large" in CONNACK | DISCONNECT;
    0x96 RateTooHigh "message rate too high" in DISCONNECT;
    0x97 QuotaExceeded "quota exceeded" in CONNACK | PUBACK | PUBREC | SUBACK | DISCONNECT;
    0x98 AdministrativeAction "administrative action" in DISCONNECT;
    0x99 InvalidPayloadFormat "payload format invalid" in CONNACK | PUBACK | PUBREC | DISCONNECT;
    0x9a RetainNotSupported "retain not supported" in CONNACK | DISCONNECT;
    0x9b QoSNotSupported "QoS not supported" in CONNACK | DISCONNECT;
    0x9c UseAnotherServer "use another server" in CONNACK | DISCONNECT;
    0x9d ServerMoved "server moved" in CONNACK | DISCONNECT;
    0x9e SharingNotSupported "shared subscriptions not supported" in SUBACK | DISCONNECT;
    0x9f ConnectionRateExceeded "connection rate exceeded" in CONNACK | DISCONNECT;
    0xa0 MaximumConnectTime "maximum connect time" in DISCONNECT;
    0xa1 SubscriptionIdsNotSupported "subscription ids not supported" in SUBACK | DISCONNECT;
    0xa2 WildcardsNotSupported "wildcards not supported" in SUBACK | DISCONNECT;
}

impl Reason {
    /// The return codes of a CONNACK of 3.1.1, from zero on.
    pub(crate) const OLD_CONNACK: [Self; 6] = [
        Self::Success,
        Self::UnsupportedVersion,
        Self::IdentifierRejected,
        Self::ServerUnavailable,
        Self::BadUserNameOrPassword,
        Self::NotAuthorized,
    ];

    pub fn is_failure(self) -> bool {
        self as u8 >= Self::Unspecified as u8
    }

    /// Any refusal for which 3.1.1 has no code counts as an unavailable server.
    pub(crate) fn old_connack_code(self) -> u8 {
        match Self::OLD_CONNACK.iter().position(|&reason| reason == self) {
            Some(code) => code as u8,
            None => Self::ServerUnavailable.old_connack_code(),
        }
    }
}
