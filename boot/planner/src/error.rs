//! Why there is no plan.

use alloc::string::String;
use core::fmt;

use bulkhead_plan::Flaw;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bundle lacks that entry, or cannot be right about it.
    BadEntry(String),
    BadManifest {
        program: String,
        fault: String,
    },
    TooLittleMemory {
        cores: usize,
        available_mib: u64,
    },
    Flawed(Flaw),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadEntry(name) => write!(f, "the image has no valid {name}"),
            Self::BadManifest { program, fault } => write!(f, "the manifest of {program} {fault}"),
            Self::TooLittleMemory { cores, available_mib } => write!(
                f,
                "{available_mib} MiB of memory is too little for {cores} core(s); \
                 give the machine more memory or fewer cores"
            ),
            Self::Flawed(flaw) => flaw.fmt(f),
        }
    }
}

impl core::error::Error for Error {}
