//! The messages that the other side of a link has refused for good.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::ShownMessage;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAsideMessage {
    /// Numbers rise, with gaps, in the order in which messages are set aside.
    pub number: u64,
    /// When it was set aside.
    pub unix_ms: u64,
    /// It may quote the other side, so whoever shows it escapes it. It is empty if the link had no
    /// room for it.
    pub reason: String,
    pub message: ShownMessage,
}

/// Of [`SetAsideMessage::number`], with both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberRange {
    pub first: u64,
    pub last: u64,
}

impl NumberRange {
    pub const ALL: Self = Self { first: 0, last: u64::MAX };
}
