//! Checking whole copies without changing them, for a tool that has the time.

use alloc::vec::Vec;

use bulkhead_disk_client::Blocks;

use crate::copies::{Source, Stretch};
use crate::error::Error;
use crate::pages;
use crate::root::Root;

/// Pages by their numbers, in order.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// Each with the copy in which it is damaged or out of date. Another copy has it.
    pub damaged: Vec<(u32, usize)>,
    /// These are sound in no copy.
    pub lost: Vec<u32>,
}

impl Findings {
    /// In the live copy and its mirror.
    pub fn of_database(disk: &mut dyn Blocks, root: &Root) -> Result<Self, Error> {
        Self::of(disk, &root.sources(), root.generation, root.pages)
    }

    pub fn of_backup(disk: &mut dyn Blocks, root: &Root) -> Result<Self, Error> {
        let pages = root.backup.map_or(0, |backup| backup.pages);
        Self::of(disk, root.backup_source().as_slice(), root.generation, pages)
    }

    fn of(
        disk: &mut dyn Blocks,
        sources: &[Source],
        generation: u64,
        pages: u32,
    ) -> Result<Self, Error> {
        let mut findings = Self::default();
        for numbers in pages::stretches(pages) {
            let Stretch { damaged, lost, .. } = Stretch::read(disk, sources, generation, numbers)?;
            findings.damaged.extend(damaged);
            findings.lost.extend(lost);
        }
        Ok(findings)
    }
}
