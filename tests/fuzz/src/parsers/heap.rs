//! A component's heap. Blocks are aligned, keep their content and never overlap, the gauge counts
//! them, and nothing of a block's content outlives it.

#![allow(unsafe_code, reason = "it calls an allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use bulkhead_ipc::HeapGauge;
use bulkhead_ipc::arena::{Arena, Arenas};

use crate::script::{Script, Step, Verb};

const HEAP_BYTES: usize = 256 << 10;
const MAX_STEPS: usize = 100;

thread_local! {
    /// An arena is never freed, so all inputs share one, and each leaves it empty.
    static ARENA: &'static Arena = Arena::new(HEAP_BYTES, 0x5ec2e7);
}

pub fn seeds() -> Vec<Script> {
    let step = |verb, count, align, bytes: u16| Step::new(verb, count, align, &bytes.to_le_bytes());
    let steps = vec![
        step(Verb::Send, 15, 3, 800),
        step(Verb::Input, 3, 0, 17),
        step(Verb::Poke, 3, 0, 2),
        step(Verb::Send, 1, 12, 100),
        step(Verb::Wait, 0, 0, 50_000),
        step(Verb::Input, 7, 4, 60_000),
        step(Verb::Wait, 0, 0, 60_000),
        step(Verb::Poke, 15, 0, 0),
        step(Verb::Send, 7, 0, 700),
    ];
    vec![Script { variant: 0, steps }]
}

/// A step's place counts the blocks, its kind aligns them, and its body has their size.
pub fn run(script: &Script) {
    let (arena, gauge) = (ARENA.with(|arena| *arena), HeapGauge::new(Arena::usage));
    let mut blocks = Vec::<Block>::new();
    for (fill, step) in (1..).zip(script.steps.iter().take(MAX_STEPS)) {
        let (count, bytes) = (1 + step.place % 16, step.number(0, 2).max(1) as usize);
        match step.verb {
            Verb::Send | Verb::Input => {
                let layout =
                    Layout::from_size_align(bytes, 1 << (step.kind % 14)).expect("it fits");
                let wants_zeros = step.verb == Verb::Input;
                blocks
                    .extend((0..count).map_while(|_| Block::new(arena, layout, wants_zeros, fill)));
            }
            Verb::Wait => {
                let bytes = bytes.max(1024);
                let is_promised = arena.enter(|| HeapGauge::can_allocate(bytes));
                let layout = Layout::from_size_align(bytes, 1).expect("it fits");
                assert_eq!(Block::new(arena, layout, false, fill).is_some(), is_promised);
            }
            _ => {
                let first = bytes % blocks.len().max(1);
                blocks.drain(first..blocks.len().min(first + usize::from(count)));
            }
        }
        let usage = arena.enter(|| gauge.usage());
        let held_bytes: usize = blocks.iter().map(|block| block.layout.size()).sum();
        assert!((held_bytes..=held_bytes + 1024 * blocks.len()).contains(&usage.used_bytes));
        assert!(usage.used_bytes + usage.free_bytes <= usage.capacity_bytes);
    }
    drop(blocks);
    assert_eq!(arena.enter(|| gauge.usage()).used_bytes, 0);
}

/// It is full of one byte, so a block that overlaps it shows when it is freed.
struct Block {
    arena: &'static Arena,
    bytes: NonNull<[u8]>,
    layout: Layout,
    fill: u8,
}

impl Block {
    fn new(arena: &'static Arena, layout: Layout, wants_zeros: bool, fill: u8) -> Option<Self> {
        // SAFETY: no layout is empty.
        let start = arena.enter(|| unsafe {
            if wants_zeros { Arenas.alloc_zeroed(layout) } else { Arenas.alloc(layout) }
        });
        assert!(start.addr().is_multiple_of(layout.align()));
        let mut bytes = NonNull::slice_from_raw_parts(NonNull::new(start)?, layout.size());
        // SAFETY: the block is new and has that size, and an arena's memory is initialised.
        let content = unsafe { bytes.as_mut() };
        assert!(*content == vec![0; layout.size()], "it is not wiped");
        content.fill(fill);
        Some(Self { arena, bytes, layout, fill })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live.
        let content = unsafe { self.bytes.as_ref() };
        assert!(content == vec![self.fill; self.layout.size()], "a block is overwritten");
        // SAFETY: it came from this arena with this layout, and is not used again.
        self.arena.enter(|| unsafe { Arenas.dealloc(self.bytes.cast().as_ptr(), self.layout) });
    }
}
