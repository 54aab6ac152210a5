//! Reading pages from all the copies that should hold them, and choosing the one that counts.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_disk_client::{Blocks, DiskError, read_around_errors};

use crate::error::{Damage, Error};
use crate::freelist;
use crate::pages::{self, CONTENT_BYTES, COPIES, LOCK_BYTE_PAGE, PAGE_BYTES, Page};

/// A volume that holds the whole database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    /// An index into [`COPIES`].
    pub copy: usize,
    /// All its pages were written in this generation or later, so an older one is a lost write.
    pub since: u64,
}

/// Some pages in a row.
pub(crate) struct Stretch {
    /// Those that are not lost are sealed for the generation that they were read in.
    pub pages: Vec<Page>,
    /// A page's number, and a copy in which it is damaged or out of date.
    pub damaged: Vec<(u32, usize)>,
    /// These are sound in no copy.
    pub lost: Vec<u32>,
    /// The generation of the newest page.
    pub newest: u64,
    has_read_errors: bool,
}

impl Stretch {
    /// Of sound copies that differ, the newer one counts, or else the first. `generation` is the
    /// latest that a page can have.
    pub fn read(
        disk: &mut dyn Blocks,
        sources: &[Source],
        generation: u64,
        numbers: Range<u32>,
    ) -> Result<Self, Error> {
        let (mut found, has_read_errors) = read_all(disk, sources, numbers.clone())?;
        let (salt, count) = (disk.salt(), numbers.len());
        let (mut damaged, mut lost, mut newest) = (Vec::new(), Vec::new(), 0);
        for (index, number) in numbers.enumerate().filter(|&(_, it)| it != LOCK_BYTE_PAGE) {
            let versions = versions_of(&salt, number, &mut found, index, sources, generation);
            let sound = (0..sources.len()).filter_map(|at| Some((at, versions[at].generation?)));
            let Some((best, written_in)) = sound.rev().max_by_key(|&(_, it)| it) else {
                lost.push(number);
                continue;
            };
            for (version, source) in versions.iter().zip(sources) {
                let is_same = version.checksum == versions[best].checksum;
                if version.generation.is_none() || !is_same || version.was_half_wiped {
                    damaged.push((number, source.copy));
                }
            }
            if best > 0 {
                found[index] = found[best * count + index];
            }
            pages::change_generation(&mut found[index], written_in, generation);
            newest = newest.max(written_in);
        }
        found.truncate(count);
        Ok(Self { pages: found, damaged, lost, newest, has_read_errors })
    }

    /// Fails if a page is lost.
    pub fn whole(self) -> Result<Vec<Page>, Error> {
        match self.lost.first() {
            Some(&number) => Err(Damage::Page(number).into_error(self.has_read_errors)),
            None => Ok(self.pages),
        }
    }
}

/// Gives each copy's pages in turn, and whether the disk could not read some.
fn read_all(
    disk: &mut dyn Blocks,
    sources: &[Source],
    numbers: Range<u32>,
) -> Result<(Vec<Page>, bool), DiskError> {
    let (first, count) = (u64::from(numbers.start - 1), numbers.len());
    let volumes = Vec::from_iter(sources.iter().map(|source| COPIES[source.copy]));
    let (mut found, mut has_errors) = (vec![[0; PAGE_BYTES]; sources.len() * count], false);
    match disk.read_each(&volumes, first, found.as_flattened_mut()) {
        Err(DiskError::Failed) => {
            for (volume, share) in volumes.into_iter().zip(found.chunks_mut(count)) {
                has_errors |= !read_around_errors(disk, volume, first, share)?.is_empty();
            }
        }
        outcome => outcome?,
    }
    Ok((found, has_errors))
}

/// A page, as one copy has it.
#[derive(Clone, Copy, Default)]
struct Version {
    /// Of its content.
    checksum: u64,
    /// `None` if it is damaged.
    generation: Option<u64>,
    was_half_wiped: bool,
}

/// Judges the page at `index` of each copy's share of `found`.
fn versions_of(
    salt: &[u8; 16],
    number: u32,
    found: &mut [Page],
    index: usize,
    sources: &[Source],
    latest: u64,
) -> [Version; COPIES.len()] {
    let (mut versions, count) = ([Version::default(); _], found.len() / sources.len());
    for (at, source) in sources.iter().enumerate() {
        let page = &found[at * count + index];
        let judge = |checksum: u64, was_half_wiped| {
            let generation = pages::ending(page) ^ checksum;
            let is_sound = (source.since..=latest).contains(&generation);
            Version { checksum, generation: is_sound.then_some(generation), was_half_wiped }
        };
        let is_as_first = at > 0 && page[..CONTENT_BYTES] == found[index][..CONTENT_BYTES];
        versions[at] = match is_as_first {
            true => judge(versions[0].checksum, false),
            false => judge(pages::checksum(salt, number, &page[..CONTENT_BYTES]), false),
        };
        if versions[at].generation.is_none() {
            // An erasure gives a trunk its new checksum before its zeros.
            let wiped = freelist::wiped(*page);
            let version = judge(pages::checksum(salt, number, &wiped[..CONTENT_BYTES]), true);
            if version.generation.is_some() {
                (versions[at], found[at * count + index]) = (version, wiped);
            }
        }
    }
    versions
}

/// A copy that is being written over mixes two databases, and every page has a right checksum. So
/// its first page goes first and comes last, which tells it from a whole one even without a root.
pub(crate) fn invalidate(disk: &mut dyn Blocks, copy: usize) -> Result<(), Error> {
    write(disk, copy, 1, &[[0; PAGE_BYTES]])?;
    Ok(disk.flush()?)
}

/// The pages must be sealed.
pub(crate) fn write(
    disk: &mut dyn Blocks,
    copy: usize,
    first: u32,
    pages: &[Page],
) -> Result<(), Error> {
    Ok(disk.write(COPIES[copy], u64::from(first - 1), pages.as_flattened())?)
}
