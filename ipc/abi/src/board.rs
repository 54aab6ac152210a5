//! What the loader has learnt of the machine, and a component could not find out.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Architecture {
    #[default]
    X86_64,
    Aarch64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    pub const fn name(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    /// Arm's RNDR. User mode may not ask the CPU what it has.
    pub has_random_register: bool,
    /// The firmware's time when the monotonic clock was zero, for a machine that hides its RTC.
    pub unix_seconds_at_zero: Option<u64>,
}
