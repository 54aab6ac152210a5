//! Each way in which a packet can be malformed.

use bulkhead_topic::TopicError;

use crate::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the packet type is reserved")]
    ReservedPacketType,
    #[error("reserved flags have the wrong value")]
    ReservedFlags,
    #[error("the remaining length takes more than four bytes")]
    LengthTooLong,
    /// A packet whose type has one length announces another.
    #[error("the length is wrong for the packet type")]
    WrongLength,
    #[error("a field runs past the end of the packet")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("a string is not UTF-8")]
    InvalidUtf8,
    #[error("a string holds a null character")]
    NullCharacter,
    #[error("the QoS is not 0, 1 or 2")]
    InvalidQoS,
    #[error("a QoS 0 message is marked as a duplicate")]
    DuplicateAtQoS0,
    #[error("the packet id is zero")]
    ZeroPacketId,
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error("the protocol is not MQTT")]
    UnknownProtocol,
    /// MQTT, at this other level. The answer is [`Reason::UnsupportedVersion`].
    #[error("protocol level {0} is not supported")]
    UnsupportedVersion(u8),
    #[error("a will's QoS or retain flag is set without a will")]
    WillFlagsWithoutWill,
    #[error("there is a password but no user name")]
    PasswordWithoutUserName,
    #[error("the list of filters or return codes is empty")]
    EmptyList,
    #[error("the return code is reserved")]
    UnknownReturnCode,
    #[error("a refusal says that a session is present")]
    SessionPresentInRefusal,
    #[error("a number takes more bytes than it needs")]
    PaddedNumber,
    #[error("a property is unknown, or not for this packet")]
    MisplacedProperty,
    #[error("a property stands twice")]
    RepeatedProperty,
    #[error("a property or an option has a value that it may not have")]
    InvalidValue,
}

impl Error {
    /// What a client of MQTT 5 is told.
    pub fn reason(self) -> Reason {
        match self {
            Self::RepeatedProperty
            | Self::InvalidValue
            | Self::EmptyList
            | Self::ZeroPacketId
            | Self::Topic(TopicError::Empty) => Reason::ProtocolError,
            Self::ReservedPacketType
            | Self::ReservedFlags
            | Self::LengthTooLong
            | Self::WrongLength
            | Self::Truncated
            | Self::TrailingBytes
            | Self::InvalidUtf8
            | Self::NullCharacter
            | Self::InvalidQoS
            | Self::DuplicateAtQoS0
            | Self::Topic(_)
            | Self::UnknownProtocol
            | Self::UnsupportedVersion(_)
            | Self::WillFlagsWithoutWill
            | Self::PasswordWithoutUserName
            | Self::UnknownReturnCode
            | Self::SessionPresentInRefusal
            | Self::PaddedNumber
            | Self::MisplacedProperty => Reason::MalformedPacket,
        }
    }
}
