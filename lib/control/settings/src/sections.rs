//! The sections of the settings, each of which has a version of its own.
//!
//! Postcard is not self-describing, so a change to any type inside a section needs a new version of
//! that section, and of no other. Raise its number, keep a frozen copy of the old type, and name
//! that copy after the new version: `broker: BrokerSection = 2, 1 => broker::Version1;`. The copy is
//! converted with `From`. A section that is added to a released blob needs `or` and its default.

use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    BlobError, BrokerSection, ControlKey, Links, Listener, NetworkSettings, Services, StorageMode,
    TelemetrySettings, TlsSettings,
};

/// A section as the blob holds it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored<'a> {
    pub name: &'a str,
    pub version: u8,
    pub body: &'a [u8],
}

macro_rules! sections {
    ($(#[$meta:meta])* $visibility:vis struct $settings:ident {$(
        $(#[$doc:meta])*
        $name:ident: $type:ty = $version:literal $(, $earlier:literal => $frozen:ty)* $(, or $default:expr)?;
    )*}) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $visibility struct $settings {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl $settings {
            /// The name and the current version of each section, in the blob's order.
            pub(crate) const SECTIONS: &[(&str, u8)] = &[$((stringify!($name), $version)),*];

            pub(crate) fn encode_section(&self, name: &str) -> Option<Vec<u8>> {
                match name {
                    $(stringify!($name) => Some(encode(&self.$name)),)*
                    _ => None,
                }
            }

            /// A section that is not known may hold a restriction, so it is never skipped.
            pub(crate) fn from_sections(sections: &[Stored<'_>]) -> Result<Self, BlobError> {
                let mut sections = sections.iter().peekable();
                let settings = Self {$(
                    $name: match sections.next_if(|it| it.name == stringify!($name)) {
                        Some(&Stored { version: $version, body, .. }) => decode(body)?,
                        $(Some(&Stored { version: $earlier, body, .. }) => decode::<$frozen>(body)?.into(),)*
                        Some(other) => return Err(other.unknown()),
                        None => None$(.or(Some($default)))?.ok_or(BlobError::Malformed)?,
                    },
                )*};
                match sections.next() {
                    Some(other) => Err(other.unknown()),
                    None => Ok(settings),
                }
            }
        }
    };
}

sections! {
    pub struct Settings {
        network: NetworkSettings = 1;
        listeners: Vec<Listener> = 1;
        tls: TlsSettings = 1;
        broker: BrokerSection = 1;
        storage: StorageMode = 1;
        telemetry: TelemetrySettings = 1;
        /// Whether an operator may make a component misbehave.
        drills_enabled: bool = 1;
        /// Any of them may sign commands.
        control_keys: Vec<ControlKey> = 1;
        services: Services = 1;
        /// What the largest hash of a password needs. Only a new image can set more aside.
        password_memory_kib: u32 = 1;
        links: Links = 1;
    }
}

impl Stored<'_> {
    fn unknown(&self) -> BlobError {
        BlobError::UnknownSection { name: self.name.into(), version: self.version }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("settings are plain data")
}

/// Leaves no byte over.
pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, BlobError> {
    match postcard::take_from_bytes(body) {
        Ok((value, [])) => Ok(value),
        _ => Err(BlobError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    sections! {
        struct Later {
            kept: bool = 1;
            widened: u64 = 2, 1 => u8;
            added: u8 = 1, or 7;
        }
    }

    #[test]
    fn a_later_release_reads_an_earlier_version_of_a_section_and_fills_in_a_new_one() {
        let kept = Stored { name: "kept", version: 1, body: &[1] };
        let widened = Stored { name: "widened", version: 1, body: &[200] };
        let later = Later::from_sections(&[kept, widened]).unwrap();
        assert_eq!(later, Later { kept: true, widened: 200, added: 7 });
        assert_eq!(Later::SECTIONS[1], ("widened", 2));
        assert_eq!(later.encode_section("widened").unwrap(), [200, 1]);
    }
}
