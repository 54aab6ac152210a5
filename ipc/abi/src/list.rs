//! A postcard sequence that is decoded item by item, so that reading it needs no heap.

use core::marker::PhantomData;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct List<'a, T> {
    count: u32,
    #[serde(borrow)]
    encoded: &'a [u8],
    item: PhantomData<T>,
}

impl<'a, T: Deserialize<'a>> List<'a, T> {
    /// `encoded` is the postcard forms of `count` items, one after the other.
    pub fn new(count: u32, encoded: &'a [u8]) -> Self {
        Self { count, encoded, item: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether the bytes are exactly [`Self::len`] items.
    pub fn check(&self) -> Result<(), Malformed> {
        let mut rest = self.encoded;
        for _ in 0..self.count {
            rest = postcard::take_from_bytes::<T>(rest).map_err(|_| Malformed)?.1;
        }
        if rest.is_empty() { Ok(()) } else { Err(Malformed) }
    }

    /// The items. Those of a list that fails [`Self::check`] may end early.
    pub fn iter(&self) -> impl Iterator<Item = T> + use<'a, T> {
        let mut rest = self.encoded;
        (0..self.count).map_while(move |_| {
            let (item, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(item)
        })
    }
}
