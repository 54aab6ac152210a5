//! Shares out the memory that is left, so that one image fits a small machine and a large one.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_abi::start::Span;
use bulkhead_plan::{Access, Holder, LARGE_PAGE_BYTES, Space, TaskId};

use crate::prng::Prng;
use crate::regions::{HEAP_SPREAD, Regions, kib};
use crate::tasks::{Right, Tasks};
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

/// Gives the heap of each task.
pub(crate) fn share_out(
    cores: usize,
    tasks: &mut Tasks<'_>,
    regions: &mut Regions<'_>,
    prng: &mut Prng,
) -> Result<Vec<Span>, Error> {
    let mut heaps = vec![Span::default(); tasks.count()];
    for id in tasks.ids() {
        let memory = tasks[id].manifest().memory;
        regions.skip(id, prng.offset_below(HEAP_SPREAD));
        if memory.heap_share == 0 {
            let name = tasks[id].region_name("heap");
            let bytes = kib(tasks.heap_min_kib(tasks[id].manifest()));
            heaps[usize::from(id.0)] = regions.private(id, name, bytes, Content::Heap)?;
        }
    }

    let claims: Vec<_> = tasks.ids().flat_map(|id| claims(id, tasks, cores)).collect();
    let mut pool = regions.large_pages();
    let available: u64 = pool.iter().map(|piece| piece.end - piece.start).sum();
    let minimum = claims.iter().map(|claim| claim.minimum_pages).sum();
    let spare = (available / LARGE_PAGE_BYTES).checked_sub(minimum);
    let mut spare = spare.ok_or_else(|| regions.out_of_memory())?;
    let mut weights: u64 = claims.iter().map(|claim| claim.weight).sum();

    for claim in claims {
        // Each takes its part of what is still there, so that rounding wastes nothing.
        let extra = spare * claim.weight / weights;
        (spare, weights) = (spare - extra, weights - claim.weight);
        let pages = (claim.minimum_pages + extra).min(MAX_PAGES);

        let space = Space::Task(claim.task);
        let (part, content) =
            if claim.is_kept { ("kept", Content::WipedByHolder) } else { ("heap", Content::Heap) };
        let name = tasks[claim.task].region_name(part);
        let address = regions.next_address(space).next_multiple_of(LARGE_PAGE_BYTES);
        let physical = take(&mut pool, pages * LARGE_PAGE_BYTES);
        let region = regions.add(name, physical, content);
        let span = regions.map_at(region, Holder { space, address, access: Access::ReadWrite });
        if claim.is_kept {
            tasks[claim.task].grant(Right::Kept(span));
        } else {
            heaps[usize::from(claim.task.0)] = span;
        }
    }
    Ok(heaps)
}

fn claims(task: TaskId, tasks: &Tasks<'_>, cores: usize) -> impl Iterator<Item = Claim> + use<> {
    let manifest = tasks[task].manifest();
    // A per-core program's share is split among its instances.
    let factor = match manifest.replicas {
        Replicas::One => cores as u64,
        Replicas::PerCore | Replicas::PerLink => 1,
    };
    let claim = |is_kept, minimum_kib, share: u16| Claim {
        task,
        is_kept,
        minimum_pages: kib(minimum_kib).div_ceil(LARGE_PAGE_BYTES).max(1),
        weight: u64::from(share) * factor,
    };
    let memory = manifest.memory;
    let heap = claim(false, tasks.heap_min_kib(manifest), memory.heap_share);
    let kept = claim(true, memory.kept_kib, memory.kept_share);
    [heap, kept].into_iter().filter(|claim| claim.weight > 0)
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
