use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::slabs::SLAB_BYTES;
use super::*;

fn heap(bytes: usize) -> Heap {
    #[derive(Clone)]
    #[repr(align(4096))]
    struct Page(#[expect(dead_code)] [u8; 4096]);
    let pages = NonNull::from(vec![Page([0; 4096]); bytes / 4096].leak());
    // SAFETY: the memory is leaked, so it is the heap's for good.
    unsafe { Heap::new(NonNull::slice_from_raw_parts(pages.cast(), bytes), 0x5ec2e7, Tags::NONE) }
}

#[test]
fn live_blocks_are_aligned_and_never_overlap() {
    let (mut heap, mut chance) = (heap(1 << 20), ChaCha8Rng::seed_from_u64(1));
    let mut live: Vec<(NonNull<u8>, Layout, u8)> = Vec::new();
    for round in 0..50_000 {
        let mut below = |bound: usize| chance.next_u32() as usize % bound;
        let largest = [100, 900, 20_000][below(3)];
        let layout = Layout::from_size_align(1 + below(largest), 1 << below(8)).unwrap();
        if let Some(block) = (below(100) < 52).then(|| heap.allocate(layout)).flatten() {
            assert_eq!(block.addr().get() % layout.align(), 0);
            // SAFETY: the block is new, and has that size.
            unsafe { block.write_bytes(round as u8, layout.size()) };
            live.push((block, layout, round as u8));
        } else if !live.is_empty() {
            let (block, layout, fill) = live.swap_remove(below(live.len()));
            // SAFETY: the block is live, and has that layout.
            unsafe {
                let bytes = NonNull::slice_from_raw_parts(block, layout.size()).as_ref();
                assert_eq!(bytes, vec![fill; layout.size()]);
                heap.free(block, layout);
            }
        }
    }
    let held: usize = live.iter().map(|(_, layout, _)| Heap::block_bytes(*layout)).sum();
    assert_eq!(heap.usage().used_bytes, held);
}

#[test]
fn memory_that_small_blocks_used_up_serves_large_ones_again() {
    let (mut heap, small) = (heap(1 << 20), Layout::new::<[u8; 40]>());
    let blocks: Vec<_> = core::iter::from_fn(|| heap.allocate(small)).collect();
    assert!(blocks.len() > 20_000 && heap.usage().free_bytes < 2 * SLAB_BYTES);
    // SAFETY: each block is live, and has that layout.
    blocks.into_iter().for_each(|block| unsafe { heap.free(block, small) });
    assert_eq!(heap.usage().used_bytes, 0);
    assert!(heap.has_block(1_000_000));
    assert!(heap.allocate(Layout::new::<[u8; 1_000_000]>()).is_some());
    assert!(!heap.has_block(1_000_000));
}

const SMALL: Layout = Layout::new::<[u8; 64]>();
const LARGE: Layout = Layout::new::<[u8; 4096]>();

/// Does something wrong with the second of three blocks, and gives the heap's complaint.
fn complaint(layout: Layout, misuse: unsafe fn(&mut Heap, NonNull<u8>, Layout)) -> &'static str {
    let outcome = std::panic::catch_unwind(|| {
        let mut heap = heap(1 << 20);
        let [_, block, _] = [(); 3].map(|()| heap.allocate(layout).unwrap());
        // SAFETY: each misuse stays within the heap's memory, which nothing else uses.
        unsafe {
            heap.free(block, layout);
            misuse(&mut heap, block, layout);
        }
        (0..2).for_each(|_| _ = heap.allocate(layout));
    });
    outcome.unwrap_err().downcast_ref::<&str>().unwrap()
}

#[test]
fn a_second_free_is_caught() {
    for layout in [SMALL, LARGE] {
        assert_eq!(complaint(layout, Heap::free), "a block is freed twice");
    }
}

#[test]
fn a_forged_free_list_is_caught() {
    unsafe fn clear_the_bitmap(_: &mut Heap, block: NonNull<u8>, _: Layout) {
        // SAFETY: that is the second word of the block's page.
        unsafe { block.sub(block.addr().get() % 4096).add(8).write(0) }
    }
    assert_eq!(complaint(SMALL, clear_the_bitmap), "the heap's free list has been overwritten");
}

#[test]
fn nothing_written_to_a_freed_large_block_leads_to_its_neighbour() {
    for forged in [0, LARGE.size(), 2 * LARGE.size(), usize::MAX] {
        let mut heap = heap(1 << 20);
        let [_, block, neighbour] = [(); 3].map(|()| heap.allocate(LARGE).unwrap());
        // SAFETY: the block is live until it is freed, and then still in the heap's memory.
        unsafe {
            heap.free(block, LARGE);
            block.cast::<[usize; 512]>().write([forged; 512]);
        }
        assert_eq!(heap.allocate(LARGE), Some(block));
        assert!(heap.allocate(LARGE).unwrap() > neighbour);
    }
}

#[test]
fn a_write_to_a_freed_block_is_caught() {
    unsafe fn write(_: &mut Heap, block: NonNull<u8>, _: Layout) {
        // SAFETY: it is in the heap.
        unsafe { block.write(1) }
    }
    assert_eq!(complaint(SMALL, write), "a block was written after it was freed");
}
