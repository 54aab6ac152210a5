//! The memory that outlives a restart. Each thing in it has two places, of which one byte says which
//! count. So a life that ends at any moment leaves the old or the new.

use core::ops::Range;

use bulkhead_ipc::Kept;
use bulkhead_ipc::services::settings::Stamp;
use bulkhead_settings::{
    MARK_BYTES, MAX_BLOB_BYTES, MAX_EDITION_BYTES, MAX_MARKS, STORED_LIST_HEAD_BYTES,
};
use serde::{Deserialize, Serialize};

use crate::reassignment::Reassigned;

const INDEX_BYTES: usize = 128;
const LIST_BYTES: usize = STORED_LIST_HEAD_BYTES + MAX_MARKS * MARK_BYTES;

const BOOTED_AT: usize = 1 + 2 * INDEX_BYTES;
const EDITIONS_AT: usize = BOOTED_AT + MAX_BLOB_BYTES;
const LISTS_AT: usize = EDITIONS_AT + 2 * MAX_EDITION_BYTES;
pub const KEPT_BYTES: usize = LISTS_AT + 2 * LIST_BYTES;

/// Which of two places is in use, and how much of it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Place {
    is_second: bool,
    bytes: u32,
}

impl Place {
    /// The other one, holding so much.
    pub fn next(self, bytes: usize) -> Self {
        Self { is_second: !self.is_second, bytes: bytes as u32 }
    }

    fn within(self, start: usize, room: usize) -> Range<usize> {
        let start = start + usize::from(self.is_second) * room;
        start..start + room.min(self.bytes as usize)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Index {
    pub boot: [u8; 16],
    pub stamp: Stamp,
    pub booted_bytes: u32,
    pub edition: Place,
    pub list: Place,
    pub reassigned: Reassigned,
}

pub struct Memory {
    kept: Kept,
    pub index: Index,
}

impl Memory {
    /// It gives the index of an earlier life, if there is one.
    pub fn open(kept: Kept) -> Option<(Self, bool)> {
        (kept.len() >= KEPT_BYTES).then_some(())?;
        let index = match kept[0] {
            number @ (1 | 2) => postcard::from_bytes(&kept[Self::index_at(number)]).ok(),
            _ => None,
        };
        Some((Self { kept, index: index.unwrap_or_default() }, index.is_some()))
    }

    fn index_at(number: u8) -> Range<usize> {
        let start = 1 + usize::from(number - 1) * INDEX_BYTES;
        start..start + INDEX_BYTES
    }

    pub fn commit(&mut self, index: Index) {
        let number = if self.kept[0] == 1 { 2 } else { 1 };
        postcard::to_slice(&index, &mut self.kept[Self::index_at(number)]).expect("it has room");
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
        (self.kept[0], self.index) = (number, index);
    }

    pub fn booted(&self) -> &[u8] {
        &self.kept[BOOTED_AT..][..MAX_BLOB_BYTES.min(self.index.booted_bytes as usize)]
    }

    pub fn booted_room(&mut self) -> &mut [u8] {
        &mut self.kept[BOOTED_AT..EDITIONS_AT]
    }

    pub fn edition(&self) -> &[u8] {
        &self.kept[self.index.edition.within(EDITIONS_AT, MAX_EDITION_BYTES)]
    }

    fn upload_at(&self) -> Range<usize> {
        self.index.edition.next(MAX_EDITION_BYTES).within(EDITIONS_AT, MAX_EDITION_BYTES)
    }

    /// The place of the next edition, which takes every upload.
    pub fn upload(&self) -> &[u8] {
        &self.kept[self.upload_at()]
    }

    pub fn upload_room(&mut self) -> &mut [u8] {
        let range = self.upload_at();
        &mut self.kept[range]
    }

    pub fn list(&self) -> &[u8] {
        &self.kept[self.index.list.within(LISTS_AT, LIST_BYTES)]
    }

    /// The upload, the list, and the place of the next list.
    pub fn for_next_list(&mut self) -> (&[u8], &[u8], &mut [u8]) {
        let list = self.index.list;
        let [present, next] =
            [list, list.next(LIST_BYTES)].map(|it| it.within(LISTS_AT, LIST_BYTES));
        let ranges = [self.upload_at(), present, next];
        let [upload, present, next] = self.kept.get_disjoint_mut(ranges).expect("they lie apart");
        (upload, present, next)
    }
}
