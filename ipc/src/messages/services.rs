//! The channels that the runtime serves on a component's behalf.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::{Report, protocol};

/// A longer line is cut.
pub const MAX_LINE_BYTES: usize = 400;
pub const MAX_SETTINGS_BYTES: usize = 4 << 20;
pub const MAX_NOTICE_BYTES: usize = 4096;

protocol! {
    /// For the direction in which a channel carries nothing.
    pub enum Silence {}
}

protocol! {
    /// On `log`, to the console.
    pub enum Log {
        /// The tail is the text. `lost` lines before this one found the ring full.
        1 => Line { lost: u32 },
    }
}

protocol! {
    /// On `entropy`: at first, after either side has restarted, and then from time to time.
    pub enum Entropy {
        1 => Seed { bytes: [u8; 32] },
    }
}

protocol! {
    /// On `clock`: at first, after either side has restarted, and when the answer changes.
    pub enum WallTime {
        1 => Is { unix_nanos_at_zero: u64 },
    }
}

/// On the `supervision` mailbox, from the supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    Report,
}

/// On the `supervision` mailbox, to the supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Ready,
    Refusing(String),
    Report(Report),
}
