//! The blob: a version byte, the postcard form of a list of sections, and the SHA-256 of both.

use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

use sha2::{Digest, Sha256};

use crate::sections::{Stored, decode};
use crate::validate_links::validate_links;
use crate::{BlobError, FORMAT_VERSION, Flaw, MAX_BLOB_BYTES, Settings, version_3};

/// Names one set of settings. It is also the blob's checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    fn of(content: &[u8]) -> Self {
        Self(Sha256::digest(content).into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sha256:")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Settings {
    /// Checks all that needs neither a clock nor a certificate parser.
    pub fn validate(&self) -> Result<(), Flaw> {
        self.validate_serving()?;
        validate_links(&self.links)
    }

    /// Validates and encodes. Equal settings give equal bytes.
    pub fn to_blob(&self) -> Result<(Vec<u8>, Fingerprint), BlobError> {
        self.validate().map_err(BlobError::Invalid)?;
        let bodies = Self::SECTIONS.iter().filter_map(|(name, _)| self.encode_section(name));
        let bodies = Vec::from_iter(bodies);
        let sections = Self::SECTIONS.iter().zip(&bodies);
        let sections = sections.map(|(&(name, version), body)| Stored { name, version, body });
        let mut blob = postcard::to_extend(&Vec::from_iter(sections), vec![FORMAT_VERSION])
            .map_err(|_| BlobError::Malformed)?;
        let fingerprint = Fingerprint::of(&blob);
        blob.extend_from_slice(&fingerprint.0);
        check_size(&blob)?;
        Ok((blob, fingerprint))
    }

    /// Decodes and validates.
    pub fn from_blob(blob: &[u8]) -> Result<(Self, Fingerprint), BlobError> {
        check_size(blob)?;
        // Every version ends in this checksum, so damage is never taken for a newer format.
        let (content, checksum) = blob.split_last_chunk().ok_or(BlobError::Damaged)?;
        let fingerprint = Fingerprint::of(content);
        if fingerprint.0 != *checksum {
            return Err(BlobError::Damaged);
        }
        let settings: Self = match content {
            [3, body @ ..] => decode::<version_3::Settings>(body)?.try_into()?,
            [FORMAT_VERSION, body @ ..] => Self::from_sections(&sections(body)?)?,
            [version, ..] => return Err(BlobError::UnknownVersion(*version)),
            [] => return Err(BlobError::Malformed),
        };
        settings.validate().map_err(BlobError::Invalid)?;
        Ok((settings, fingerprint))
    }
}

/// Whether the release that wrote `blob` reads every section as this one writes it.
pub fn has_current_format(blob: &[u8]) -> bool {
    match blob.split_last_chunk::<32>() {
        Some(([FORMAT_VERSION, body @ ..], _)) => sections(body).is_ok_and(|stored| {
            Settings::SECTIONS.iter().all(|&(name, version)| {
                stored.iter().any(|it| it.name == name && it.version >= version)
            })
        }),
        Some(([version, ..], _)) => *version > FORMAT_VERSION,
        Some(([], _)) | None => false,
    }
}

fn sections(body: &[u8]) -> Result<Vec<Stored<'_>>, BlobError> {
    match postcard::take_from_bytes(body) {
        Ok((sections, [])) => Ok(sections),
        _ => Err(BlobError::Malformed),
    }
}

fn check_size(blob: &[u8]) -> Result<(), BlobError> {
    match blob.len() {
        0 => Err(BlobError::Empty),
        bytes if bytes > MAX_BLOB_BYTES => Err(BlobError::TooLarge { bytes }),
        _ => Ok(()),
    }
}
