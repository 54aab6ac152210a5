//! Shares out the memory that is left, so that one image fits a small machine and a large one.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::{Access, Holder, LARGE_PAGE_BYTES, Space};

use crate::draft::{Draft, TaskDraft, kib};
use crate::{Content, Error, Replicas};

/// One heap stays within half of its program's addresses.
const MAX_HEAP_PAGES: u64 = (1 << 39) / LARGE_PAGE_BYTES - 1024;

impl Draft<'_> {
    pub fn share_out_heaps(&mut self) -> Result<(), Error> {
        let (growing, fixed): (Vec<_>, Vec<_>) = self
            .task_ids()
            .partition(|id| self.tasks[usize::from(id.0)].manifest.memory.heap_share > 0);
        for id in fixed {
            let bytes = kib(self.task(id).manifest.memory.heap_min_kib);
            self.task(id).heap = self.private(id, "heap", bytes, Content::WipedByHolder)?;
        }

        let mut pool = self.large_pages();
        let cores = self.cores.len() as u64;
        let tasks = || growing.iter().map(|id| &self.tasks[usize::from(id.0)]);
        let available: u64 = pool.iter().map(|piece| piece.end - piece.start).sum();
        let spare = (available / LARGE_PAGE_BYTES).checked_sub(tasks().map(minimum_pages).sum());
        let mut spare = spare.ok_or_else(|| self.out_of_memory())?;
        let mut weights: u64 = tasks().map(|task| weight(task, cores)).sum();

        for id in growing {
            // Each takes its part of what is still there, so that rounding wastes nothing.
            let task = self.task(id);
            let extra = spare * weight(task, cores) / weights;
            (spare, weights) = (spare - extra, weights - weight(task, cores));
            let pages = (minimum_pages(task) + extra).min(MAX_HEAP_PAGES);

            let name = format!("{}.heap", task.instance.name);
            let address = (task.addresses.end + PAGE_BYTES).next_multiple_of(LARGE_PAGE_BYTES);
            let physical = take(&mut pool, pages * LARGE_PAGE_BYTES);
            let region = self.add_region(name, physical, Content::WipedByHolder);
            let holder = Holder { space: Space::Task(id), address, access: Access::ReadWrite };
            self.task(id).heap = self.map_at(region, holder);
        }
        Ok(())
    }

    /// All memory that is left, in aligned large pages.
    fn large_pages(&self) -> Vec<Range<u64>> {
        let mut memory = self.free.clone();
        memory.extend(self.platform.memory.late.iter());
        let aligned = memory.iter().map(|range| {
            range.start.next_multiple_of(LARGE_PAGE_BYTES)
                ..range.end / LARGE_PAGE_BYTES * LARGE_PAGE_BYTES
        });
        aligned.filter(|range| !range.is_empty()).collect()
    }
}

fn minimum_pages(task: &TaskDraft<'_>) -> u64 {
    kib(task.manifest.memory.heap_min_kib).div_ceil(LARGE_PAGE_BYTES)
}

/// A per-core program's share is split among its instances.
fn weight(task: &TaskDraft<'_>, cores: u64) -> u64 {
    let share = u64::from(task.manifest.memory.heap_share);
    match task.manifest.replicas {
        Replicas::One => share * cores,
        Replicas::PerCore => share,
    }
}

fn take(pool: &mut Vec<Range<u64>>, mut bytes: u64) -> Vec<Range<u64>> {
    let mut taken = Vec::new();
    while let Some(piece) = pool.last_mut().filter(|_| bytes > 0) {
        let start = piece.end - bytes.min(piece.end - piece.start);
        taken.push(start..piece.end);
        bytes -= piece.end - start;
        piece.end = start;
        if piece.is_empty() {
            pool.pop();
        }
    }
    taken
}
