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

/// An entry of the boot menu. Each has a plan of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BootMode {
    #[default]
    Serve,
    /// Serves from memory. No component is given a disk.
    Live,
    Install,
    Diagnostics,
}

impl BootMode {
    pub const ALL: [Self; 4] = [Self::Serve, Self::Live, Self::Install, Self::Diagnostics];

    pub const fn name(self) -> &'static str {
        ["serve", "live", "install", "diagnostics"][self as usize]
    }

    pub const fn serves(self) -> bool {
        matches!(self, Self::Serve | Self::Live)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Board {
    pub mode: BootMode,
    /// RDRAND or RNDR. On Arm, user mode may not ask the CPU what it has.
    pub has_random_register: bool,
    /// Arm's MTE, with which heaps are then mapped.
    pub has_memory_tags: bool,
    /// The firmware's time when the monotonic clock was zero, for a machine that hides its RTC.
    pub unix_seconds_at_zero: Option<u64>,
}
