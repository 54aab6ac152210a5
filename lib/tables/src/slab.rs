//! A table that chooses the slots itself.

use core::ops::{Index, IndexMut};

use crate::{NONE, OutOfMemory, Table};

/// An entry is no larger than `T` if `T` has a niche (a `bool`, an enum, a `NonZero`).
enum Entry<T> {
    Vacant { next: u32 },
    Occupied(T),
}

impl<T> Default for Entry<T> {
    fn default() -> Self {
        Self::Vacant { next: NONE }
    }
}

/// Values in dense slots. The slot that was freed last is used first.
pub struct Slab<T> {
    entries: Table<Entry<T>>,
    first_vacant: u32,
    /// No slot from here on has been used.
    end: u32,
    len: u32,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Table::default(), first_vacant: NONE, end: 0, len: 0 }
    }
}

impl<T> Slab<T> {
    /// What one slot takes.
    pub const SLOT_BYTES: usize = size_of::<Entry<T>>();

    /// The slot that the next insertion will use.
    pub fn next_slot(&self) -> u32 {
        self.first_vacant.min(self.end)
    }

    pub fn insert(&mut self, value: T) -> Result<u32, OutOfMemory> {
        let slot = self.next_slot();
        let entry = self.entries.reserve(slot)?;
        if let Entry::Vacant { next } = core::mem::replace(entry, Entry::Occupied(value)) {
            self.first_vacant = next;
        }
        self.end = self.end.max(slot + 1);
        self.len += 1;
        Ok(slot)
    }

    pub fn remove(&mut self, slot: u32) -> Option<T> {
        self.get(slot)?;
        let next = core::mem::replace(&mut self.first_vacant, slot);
        self.len -= 1;
        match core::mem::replace(&mut self.entries[slot], Entry::Vacant { next }) {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant { .. } => None,
        }
    }

    #[inline]
    pub fn get(&self, slot: u32) -> Option<&T> {
        match self.entries.get(slot)? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant { .. } => None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, slot: u32) -> Option<&mut T> {
        match self.entries.get_mut(slot)? {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant { .. } => None,
        }
    }

    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A bound on the slots that are occupied.
    pub fn end(&self) -> u32 {
        self.end
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.end).filter_map(|slot| Some((slot, self.get(slot)?)))
    }
}

impl<T> Index<u32> for Slab<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: u32) -> &T {
        self.get(slot).expect("the slot is occupied")
    }
}

impl<T> IndexMut<u32> for Slab<T> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut T {
        self.get_mut(slot).expect("the slot is occupied")
    }
}
