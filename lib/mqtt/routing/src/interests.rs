//! Which peers may want a topic, at four bytes for each of their filters.
//!
//! A filter's *shape* is its depth and the places of its wildcards. Its [`Interest`] is the shape
//! and a hash of the other levels. A name is hashed once for each shape in use, of which real
//! fleets have a handful. A wanted topic is never missed. An unwanted one is rarely taken for
//! wanted, unless it differs from a filter only below [`SHAPE_LEVELS`].

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use bulkhead_protocol_mqtt::store::Interest;

use crate::Path;
use crate::path::{Digest, PLUS, mix, word};

/// Owners are numbered below this.
pub const MAX_OWNERS: usize = 1 << OWNER_BITS;

/// What no filter can ask for: all topics, with those that start with `$`. It has no shape, and
/// lasts until its owner is forgotten.
pub const EVERY_TOPIC: Interest = Interest(u64::MAX);

/// Bounds the number of shapes, and with it the cost of a look-up.
const SHAPE_LEVELS: usize = 8;
/// With no more shapes than this in use, few filters match any topic.
const FEW_SHAPES: usize = 16;
/// Filters that differ only below [`SHAPE_LEVELS`] look alike, and most of them may not match.
const MAX_COUNTED_ALIKE: usize = 16;
const OWNER_BITS: u32 = 7;
const BUCKETS: usize = 1024;
const HASH_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    depth: u8,
    open: bool,
    /// A bit for each level that is `+`.
    pluses: u8,
}

impl Shape {
    fn of(interest: Interest) -> Option<Self> {
        let [.., pluses, size] = interest.0.to_le_bytes();
        let shape = Self { depth: size >> 1, open: size & 1 == 1, pluses };
        let is_possible = usize::from(shape.depth) <= SHAPE_LEVELS
            && u32::from(pluses).checked_shr(shape.depth.into()) == Some(0);
        is_possible.then_some(shape)
    }

    fn fits(self, name: &Path) -> bool {
        let depth = usize::from(self.depth);
        let starts_with_wildcard = depth == 0 || self.pluses & 1 == 1;
        (name.levels.len() == depth || (self.open && name.levels.len() > depth))
            && !(name.reserved && starts_with_wildcard)
    }

    fn interest(self, levels: &[Digest]) -> Interest {
        let shape = u64::from_le_bytes([
            self.pluses,
            self.depth << 1 | u8::from(self.open),
            0,
            0,
            0,
            0,
            0,
            0,
        ]);
        let literals =
            levels.iter().zip(0..self.depth).filter(|(_, at)| self.pluses >> at & 1 == 0);
        let hash = literals.fold(mix(0, shape), |hash, (level, _)| mix(hash, word(level)));
        Interest(shape << HASH_BITS | hash >> (u64::BITS - HASH_BITS))
    }
}

pub(crate) fn interest_of(levels: &[Digest], open: bool) -> Interest {
    let depth = levels.len().min(SHAPE_LEVELS);
    let pluses = (0..depth).filter(|&at| levels[at] == PLUS).fold(0, |bits, at| bits | 1 << at);
    Shape { depth: depth as u8, open: open || levels.len() > depth, pluses }.interest(levels)
}

/// A multiset of the interests of several owners.
pub struct Interests {
    /// Each is sorted. An entry is more bits of the hash, and then the owner.
    buckets: Vec<Vec<u32>>,
    uses: BTreeMap<(Shape, u8), u32>,
    /// The distinct shapes in `uses`.
    shapes: Vec<Shape>,
    /// Owners that get everything: they have asked for it, or one of their interests found no room.
    overflowed: u128,
}

impl Default for Interests {
    fn default() -> Self {
        Self {
            buckets: alloc::vec![Vec::new(); BUCKETS],
            uses: BTreeMap::new(),
            shapes: Vec::new(),
            overflowed: 0,
        }
    }
}

impl Interests {
    /// Without `has_room`, the owner is taken to want everything until it is forgotten.
    pub fn add(&mut self, owner: u8, interest: Interest, has_room: bool) {
        if interest == EVERY_TOPIC {
            self.overflowed |= 1 << owner;
        }
        let Some(shape) = Shape::of(interest) else { return };
        let (bucket, entry) = locate(owner, interest);
        let bucket = &mut self.buckets[bucket];
        let growth = if bucket.len() == bucket.capacity() { bucket.len() / 8 + 4 } else { 0 };
        if !has_room || bucket.try_reserve_exact(growth).is_err() {
            self.overflowed |= 1 << owner;
            return;
        }
        bucket.insert(bucket.partition_point(|&other| other < entry), entry);
        *self.uses.entry((shape, owner)).or_default() += 1;
        if let Err(at) = self.shapes.binary_search(&shape) {
            self.shapes.insert(at, shape);
        }
    }

    pub fn remove(&mut self, owner: u8, interest: Interest) {
        let Some(shape) = Shape::of(interest) else { return };
        let (bucket, entry) = locate(owner, interest);
        let bucket = &mut self.buckets[bucket];
        let (Ok(at), Some(uses)) =
            (bucket.binary_search(&entry), self.uses.get_mut(&(shape, owner)))
        else {
            return;
        };
        bucket.remove(at);
        if bucket.is_empty() {
            *bucket = Vec::new();
        }
        *uses -= 1;
        if *uses == 0 {
            self.uses.remove(&(shape, owner));
            self.drop_unused_shapes();
        }
    }

    pub fn forget(&mut self, owner: u8) {
        for bucket in &mut self.buckets {
            bucket.retain(|&entry| owner_of(entry) != owner);
            bucket.shrink_to_fit();
        }
        self.uses.retain(|&(_, user), _| user != owner);
        self.drop_unused_shapes();
        self.overflowed &= !(1 << owner);
    }

    /// A bit for each owner that may want `name`.
    pub fn owners(&self, name: &Path) -> u128 {
        let mut owners = self.overflowed;
        for shape in self.shapes.iter().filter(|shape| shape.fits(name)) {
            let (bucket, first) = locate(0, shape.interest(&name.levels));
            let bucket = &self.buckets[bucket];
            let mut rest = &bucket[bucket.partition_point(|&entry| entry < first)..];
            while let Some(&entry) = rest.first().filter(|&entry| entry - first < MAX_OWNERS as u32)
            {
                owners |= 1 << owner_of(entry);
                rest = &rest[rest.partition_point(|&other| other == entry)..];
            }
        }
        owners
    }

    /// About how many of the owner's filters match `name`, unless they are surely few.
    pub fn count_if_many(&self, owner: u8, name: &Path) -> Option<usize> {
        let count = |shape: &Shape| {
            let (bucket, entry) = locate(owner, shape.interest(&name.levels));
            let bucket = &self.buckets[bucket];
            let rest = &bucket[bucket.partition_point(|&other| other < entry)..];
            rest.iter().take(MAX_COUNTED_ALIKE).take_while(|&&other| other == entry).count()
        };
        let fitting = self.shapes.iter().filter(|shape| shape.fits(name));
        (self.shapes.len() > FEW_SHAPES).then(|| fitting.map(count).sum())
    }

    fn drop_unused_shapes(&mut self) {
        self.shapes
            .retain(|&shape| self.uses.range((shape, 0)..=(shape, u8::MAX)).next().is_some());
    }
}

fn locate(owner: u8, interest: Interest) -> (usize, u32) {
    let bucket = (interest.0 >> u32::BITS) as usize % BUCKETS;
    (bucket, (interest.0 as u32) << OWNER_BITS | u32::from(owner))
}

fn owner_of(entry: u32) -> u8 {
    (entry as usize % MAX_OWNERS) as u8
}
