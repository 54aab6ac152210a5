//! The filters or codes that end a packet, which are decoded as they are read.

use core::fmt;

use crate::field::Reader;
use crate::{Error, Version};

/// Something that a [`List`] holds.
pub trait Item<'a>: Copy + 'a {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error>;
}

/// The items at the end of a packet. Make one from a slice, with `List::from`.
#[derive(Clone, Copy)]
pub struct List<'a, T> {
    given: &'a [T],
    /// Items as they arrived, all of which were found valid.
    encoded: &'a [u8],
}

impl<'a, T> From<&'a [T]> for List<'a, T> {
    fn from(given: &'a [T]) -> Self {
        Self { given, encoded: &[] }
    }
}

impl<'a, T: Item<'a>> List<'a, T> {
    pub(crate) fn decode(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let encoded = reader.bytes;
        while !reader.bytes.is_empty() {
            T::read(reader)?;
        }
        if encoded.is_empty() { Err(Error::EmptyList) } else { Ok(Self { given: &[], encoded }) }
    }

    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        // An item of 3.1.1 means the same in version 5.
        let mut reader = Reader { bytes: self.encoded, version: Version::V5 };
        self.given.iter().copied().chain(core::iter::from_fn(move || T::read(&mut reader).ok()))
    }
}

impl<'a, T: Item<'a> + PartialEq> PartialEq for List<'a, T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<'a, T: Item<'a> + Eq> Eq for List<'a, T> {}

impl<'a, T: Item<'a> + fmt::Debug> fmt::Debug for List<'a, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}
