//! The channels that the runtime serves on a component's behalf.

pub mod settings;

use alloc::string::String;

use serde::{Deserialize, Serialize};
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::{Report, protocol};

/// A longer line is cut.
pub const MAX_LINE_BYTES: usize = 400;
pub const MAX_NOTICE_BYTES: usize = 6144;

protocol! {
    /// For the direction in which a channel carries nothing.
    pub enum Silence {}
}

/// A row at the top of the screen. A component replaces it by logging with its `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Headline {
    Health,
    Address,
    Address6,
    Storage,
    Settings,
}

impl Headline {
    pub const ALL: [Self; 5] =
        [Self::Health, Self::Address, Self::Address6, Self::Storage, Self::Settings];

    pub const fn target(self) -> &'static str {
        ["health", "address", "address6", "storage", "settings"][self as usize]
    }
}

protocol! {
    /// On `log`, to the console.
    pub enum Log {
        /// The tail is the text. `lost` lines before this one found the ring full.
        1 => Line { lost: u32 },
        /// A line that also stays at the top of the screen.
        2 => Headline { lost: u32, topic: Headline },
    }
}

protocol! {
    /// On `entropy`: at first, after either side has restarted, and then from time to time.
    pub enum Entropy {
        1 => Seed { bytes: [u8; 32] },
        /// This and the next are seeds that were gathered after a [`crate::Discontinuity`].
        2 => AfterClockJump { bytes: [u8; 32] },
        3 => ForNewGeneration { bytes: [u8; 32] },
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
    /// `foreign_address` is in use in another compartment.
    Drill {
        drill: Drill,
        foreign_address: u64,
    },
}

/// A fault that a component commits on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Drill {
    Panic,
    Hang,
    ReadPeer,
    ReadKernel,
    WriteCode,
    ExecuteData,
    OverflowStack,
    PrivilegedInstruction,
    BadCapability,
    CorruptRing,
}

impl Drill {
    pub const NAMES: [(Self, &str); 10] = [
        (Self::Panic, "panic"),
        (Self::Hang, "hang"),
        (Self::ReadPeer, "read-peer"),
        (Self::ReadKernel, "read-kernel"),
        (Self::WriteCode, "write-code"),
        (Self::ExecuteData, "execute-data"),
        (Self::OverflowStack, "overflow-stack"),
        (Self::PrivilegedInstruction, "privileged-instruction"),
        (Self::BadCapability, "bad-capability"),
        (Self::CorruptRing, "corrupt-ring"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(_, found)| *found == name).map(|(drill, _)| drill)
    }
}

/// On the `supervision` mailbox, to the supervisor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Ready,
    Refusing(String),
    Report(Report),
    /// That life of that instance has broken the rules of a ring.
    Accuses {
        instance: String,
        epoch: u16,
    },
    /// It has committed a drill's fault, and nothing has stopped it.
    Unharmed,
}
