//! Why settings cannot be used, and the limits of a blob that its errors name.

use alloc::string::String;

/// Of the list itself. Each section has a version of its own.
pub const FORMAT_VERSION: u8 = 4;

/// The longest blob, and so a bound on each component's part.
pub const MAX_BLOB_BYTES: usize = 256 * 1024;

/// The first thing found that makes settings unusable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(pub(crate) String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlobError {
    #[error("the settings are empty")]
    Empty,
    #[error("the settings take {bytes} bytes, and at most {MAX_BLOB_BYTES} fit")]
    TooLarge { bytes: usize },
    #[error("the settings are damaged: their checksum is wrong")]
    Damaged,
    #[error("the settings have format {0}, and this release reads 3 to {FORMAT_VERSION}")]
    UnknownVersion(u8),
    #[error(
        "the settings have version {version} of the section {name:?}, which this release does not read"
    )]
    UnknownSection { name: String, version: u8 },
    #[error("the settings do not follow their format")]
    Malformed,
    #[error("the settings are invalid: {0}")]
    Invalid(Flaw),
}
