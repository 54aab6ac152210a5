//! Why a connection ends, and what is counted, told and logged for that.

use bulkhead_mqtt::{Reason, Version};
use bulkhead_protocol_mqtt::presence;
use bulkhead_protocol_net::stream::Ending;

use crate::counters::Counters;

macro_rules! causes {
    ($($(#[$meta:meta])* $cause:ident: $counter:ident, $reason:ident, $text:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause {
            $($(#[$meta])* $cause),*
        }

        /// The reason code of each, and its words in the log.
        const CAUSES: &[(Reason, &str)] = &[$((Reason::$reason, $text)),*];

        impl Cause {
            pub fn count(self, counters: &mut Counters) {
                match self {
                    $(Self::$cause => counters.$counter += 1),*
                }
            }
        }
    };
}

const BROKE_PROTOCOL: &str = "it broke the MQTT protocol";

causes! {
    /// It sent DISCONNECT.
    Disconnected: departures, Success, "it left";
    /// Its stream ended.
    Left: departures, Success, "it left";
    /// The layers below have forgotten it, and need no `Close`.
    StreamLost: departures, Success, "a component that carried it has restarted";
    TakenOver: takeovers, TakenOver, "another connection has taken its client id";
    Malformed: malformed_packets, MalformedPacket, "it sent a malformed packet";
    Oversized: oversized_packets, PacketTooLarge, "a packet from it, or to it, is too large; see limits.max_packet_bytes";
    /// The decoder has found a protocol error within one packet.
    InvalidPacket: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    ConnectNotFirst: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    SecondConnect: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    /// A packet that only a server sends, or an AUTH.
    WrongDirection: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    AuthenticationDataWithoutMethod: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    SubscriptionIdInPublish: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    UnknownAlias: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    NoLocalOnSharedFilter: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    WrongAcknowledgement: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    /// Its DISCONNECT gives a session expiry, though its CONNECT gave none.
    LateSessionExpiry: unexpected_packets, ProtocolError, BROKE_PROTOCOL;
    InvalidAlias: unexpected_packets, InvalidAlias, "it used a topic alias that it may not";
    TooManyInFlight: unexpected_packets, ReceiveMaximumExceeded, "it left too many messages unreleased";
    TopicTooLong: refused_topics, InvalidTopic, "a topic is too long or too deep for its role";
    PublishDenied: closed_for_denial, NotAuthorized, "MQTT 3.1.1 has no other way to refuse its denied message";
    UnsupportedVersion: refused_versions, UnsupportedVersion, "it speaks neither MQTT 3.1, 3.1.1 nor 5";
    ClientIdRejected: refused_client_ids, IdentifierRejected, "it may not use its client id; see its role's client_id";
    AuthenticationMethod: refused_logins, BadAuthenticationMethod, "it asks for an AUTH exchange";
    NoPassword: refused_logins, BadUserNameOrPassword, "it gave no usable user name and password";
    NoUserName: refused_logins, BadUserNameOrPassword, "it gave no user name, and its listener has no anonymous_role";
    NoRole: refused_logins, NotAuthorized, "its listener has no role for it; see members_only and anonymous_role";
    WrongPassword: refused_logins, BadUserNameOrPassword, "its user name or password is wrong";
    TooManyLogins: throttled_logins, ConnectionRateExceeded, "too many logins like its own wait";
    WrongAuthority: refused_logins, NotAuthorized, "its certificate is not from one of its role's authorities";
    NoConnect: connect_timeouts, ServerBusy, "it sent no CONNECT within limits.login_seconds, or while there was room";
    ConnectTimeout: connect_timeouts, ServerBusy, "it got no session in time";
    KeepAliveTimeout: keep_alive_timeouts, KeepAliveTimeout, "it was silent for longer than its keep-alive";
    Stalled: stalled_subscribers, QuotaExceeded, "it stopped reading its messages";
    SlowSender: stalled_senders, QuotaExceeded, "it sent a packet too slowly";
    OutOfMemory: out_of_memory, ServerBusy, "there is no memory for its session";
    OverShare: refused_over_share, QuotaExceeded, "its identity has used up its share of memory, which its role's max_share_percent sets";
    TooManyConnections: refused_over_share, QuotaExceeded, "its identity has used up its share of connections, which its role's max_share_percent sets";
    ShardFull: refused_shard_full, ServerBusy, "other clients have filled this core's memory, so the machine needs more";
    FellBehind: stalled_subscribers, QuotaExceeded, "its unread messages have used up its share of memory, which its role's max_share_percent sets";
    RefusedByStore: refused_by_store, QuotaExceeded, "the store cannot take its session or its message";
    WillRefused: refused_wills, QuotaExceeded, "the store cannot take its will";
    SessionLost: sessions_lost, Unspecified, "the store no longer has its session";
    GroupLost: groups_lost, Unspecified, "its shared group was lost";
    GroupsChanged: groups_lost, AdministrativeAction, "it has the shared groups of another role now";
    ParserLost: websockets_lost, Unspecified, "the parser of WebSockets has restarted";
    Revoked: refused_revoked, NotAuthorized, "it is revoked, or its authority is";
    Expired: expired_certificates, NotAuthorized, "its certificate has expired, or its authority has";
    NotListed: refused_revoked, NotAuthorized, "it is not on the allow-list";
    Distrusted: cut_off_by_settings, NotAuthorized, "its authority is no longer trusted";
    PasswordWithdrawn: cut_off_by_settings, NotAuthorized, "its password was changed or removed";
    NoLongerAllowed: cut_off_by_settings, NotAuthorized, "its role no longer allows its client id";
    AddressNotAllowed: cut_off_by_settings, NotAuthorized, "its address is not in allow_from";
    OriginNotAllowed: cut_off_by_settings, NotAuthorized, "its page's origin is not in allow_origins";
    ListenerClosed: cut_off_by_settings, NotAuthorized, "its listener was removed, or has another transport or login";
    MountPointChanged: cut_off_by_settings, AdministrativeAction, "its listener has another mount_point now";
    Kicked: kicked, AdministrativeAction, "an operator has kicked it";
    ShuttingDown: departures, ShuttingDown, "the machine is stopping";
}

impl Cause {
    pub const COUNT: usize = CAUSES.len();

    /// What a client of MQTT 5 is told, unless it has gone.
    pub fn reason(self) -> Option<Reason> {
        Some(CAUSES[self as usize].0).filter(|reason| reason.is_failure())
    }

    pub fn words(self) -> &'static str {
        CAUSES[self as usize].1
    }

    /// A number below [`Self::COUNT`] that all causes with the same words share.
    pub fn kind(self) -> usize {
        CAUSES.iter().take_while(|(_, words)| *words != self.words()).count()
    }

    /// Whether it is nothing that an operator would look for.
    pub fn is_ordinary(self) -> bool {
        matches!(self, Self::Disconnected | Self::Left | Self::StreamLost | Self::ShuttingDown)
    }

    /// Whether the close may wait for its account's turn. What an operator has ordered does not, and
    /// neither does a member whose group waits for it.
    pub fn may_wait(self) -> bool {
        let is_ordered = matches!(
            self.reason(),
            Some(Reason::NotAuthorized | Reason::AdministrativeAction | Reason::ShuttingDown)
        );
        matches!(self, Self::PublishDenied | Self::MountPointChanged)
            || !(is_ordered || self == Self::GroupLost)
    }

    /// Who has ended the connection, as a presence event says it.
    pub fn presence_ending(self) -> presence::Ending {
        match self {
            Self::Disconnected => presence::Ending::Disconnect,
            Self::Left | Self::StreamLost | Self::ParserLost | Self::KeepAliveTimeout => {
                presence::Ending::Lost
            }
            _ => presence::Ending::Closed,
        }
    }

    /// A peer that does not read would only make an orderly close linger.
    pub fn ending(self, version: Version) -> Option<Ending> {
        match (self, version) {
            (Self::StreamLost, _) => None,
            (Self::KeepAliveTimeout, Version::V3) | (Self::Stalled, _) => Some(Ending::Abort),
            _ => Some(Ending::Graceful),
        }
    }
}
