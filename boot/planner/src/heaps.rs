//! Shares out the memory that is left, so that one image fits a small machine and a large one.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::PAGE_BYTES;
use bulkhead_plan::{Access, Holder, LARGE_PAGE_BYTES, Space, TaskId};

use crate::draft::{Draft, HEAP_SPREAD, Right, kib};
use crate::{Content, Error, Replicas};

/// A heap and kept memory together stay within their program's addresses.
const MAX_PAGES: u64 = (1 << 38) / LARGE_PAGE_BYTES;

/// A region that grows with the machine.
struct Claim {
    task: TaskId,
    is_kept: bool,
    minimum_pages: u64,
    weight: u64,
}

impl Draft<'_> {
    pub fn share_out_heaps(&mut self) -> Result<(), Error> {
        for id in self.task_ids() {
            let memory = self.task(id).manifest.memory;
            self.skip(id, HEAP_SPREAD);
            if memory.heap_share == 0 {
                let bytes = kib(memory.heap_min_kib);
                self.task(id).heap = self.private(id, "heap", bytes, Content::Heap)?;
            }
        }

        let claims: Vec<_> = self.task_ids().flat_map(|id| self.claims(id)).collect();
        let mut pool = self.large_pages();
        let available: u64 = pool.iter().map(|piece| piece.end - piece.start).sum();
        let minimum = claims.iter().map(|claim| claim.minimum_pages).sum();
        let spare = (available / LARGE_PAGE_BYTES).checked_sub(minimum);
        let mut spare = spare.ok_or_else(|| self.out_of_memory())?;
        let mut weights: u64 = claims.iter().map(|claim| claim.weight).sum();

        for claim in claims {
            // Each takes its part of what is still there, so that rounding wastes nothing.
            let extra = spare * claim.weight / weights;
            (spare, weights) = (spare - extra, weights - claim.weight);
            let pages = (claim.minimum_pages + extra).min(MAX_PAGES);

            let task = self.task(claim.task);
            let (part, content) = if claim.is_kept {
                ("kept", Content::WipedByHolder)
            } else {
                ("heap", Content::Heap)
            };
            let name = format!("{}.{part}", task.instance.name);
            let address = (task.addresses.end + PAGE_BYTES).next_multiple_of(LARGE_PAGE_BYTES);
            let physical = take(&mut pool, pages * LARGE_PAGE_BYTES);
            let region = self.add_region(name, physical, content);
            let space = Space::Task(claim.task);
            let span = self.map_at(region, Holder { space, address, access: Access::ReadWrite });
            if claim.is_kept {
                self.task(claim.task).rights.push(Right::Kept(span));
            } else {
                self.task(claim.task).heap = span;
            }
        }
        Ok(())
    }

    fn claims(&self, task: TaskId) -> impl Iterator<Item = Claim> {
        let manifest = self.tasks[usize::from(task.0)].manifest;
        // A per-core program's share is split among its instances.
        let factor = match manifest.replicas {
            Replicas::One => self.cores.len() as u64,
            Replicas::PerCore => 1,
        };
        let claim = |is_kept, minimum_kib, share: u16| Claim {
            task,
            is_kept,
            minimum_pages: kib(minimum_kib).div_ceil(LARGE_PAGE_BYTES).max(1),
            weight: u64::from(share) * factor,
        };
        let memory = manifest.memory;
        let heap = claim(false, memory.heap_min_kib, memory.heap_share);
        let kept = claim(true, memory.kept_kib, memory.kept_share);
        [heap, kept].into_iter().filter(|claim| claim.weight > 0)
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
