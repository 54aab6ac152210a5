//! Arm's memory tags (MTE). A block and the pointers to it share a tag from 1 to 15. Free memory
//! and the heap's own records have the tag zero, and the CPU faults on an access that differs.

use core::ptr::NonNull;

const TAG_SHIFT: u32 = 56;
/// What one tag covers.
const TAGGED_BYTES: usize = 16;

pub struct Tags {
    /// Chooses the next tag. Zero if the memory has none.
    dice: u64,
}

impl Tags {
    pub const NONE: Self = Self { dice: 0 };

    /// For memory that is mapped with tags.
    #[cfg(target_os = "none")]
    pub fn from_seed(seed: u64) -> Self {
        Self { dice: seed | 1 }
    }

    /// Zeroes memory and its tags, whatever they were.
    ///
    /// # Safety
    /// The memory must be mapped with tags, unused, and a multiple of 16 bytes.
    pub unsafe fn clear(&self, untagged: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { zero_and_tag(untagged, bytes) }
    }

    /// Gives the pointer through which the block can be reached from now on.
    ///
    /// # Safety
    /// The block must be the heap's, unused, and a multiple of 16 bytes.
    pub(super) unsafe fn paint(&mut self, block: NonNull<u8>, bytes: usize) -> NonNull<u8> {
        if self.dice == 0 {
            return block;
        }
        self.dice = self.dice.wrapping_mul(0xd134_2543_de82_ef95);
        // Blocks of one size that touch get an odd and an even tag, so an overrun always faults.
        let parity = block.addr().get() / bytes % 2;
        let tag = 1 + parity + 2 * ((self.dice >> 40) as usize % 7);
        let block = block.map_addr(|address| address | tag << TAG_SHIFT);
        // SAFETY: the caller's promise.
        unsafe { zero_and_tag(block, bytes) };
        block
    }

    /// Zeroes the block, and gives its address without a tag.
    ///
    /// # Safety
    /// As for [`Self::paint`].
    pub(super) unsafe fn wipe(&self, block: NonNull<u8>, bytes: usize) -> NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.dice == 0 {
                block.write_bytes(0, bytes);
                // Or the compiler, which knows that the block is being freed, could leave it.
                return core::hint::black_box(block);
            }
            // This faults if the block has been freed, even if it has a new owner since.
            block.read_volatile();
            let plain = block.as_ptr().map_addr(|address| address & !(0xf << TAG_SHIFT));
            let plain = NonNull::new_unchecked(plain);
            self.clear(plain, bytes);
            plain
        }
    }
}

/// # Safety
/// As for [`Tags::paint`], on a CPU with tags.
unsafe fn zero_and_tag(block: NonNull<u8>, bytes: usize) {
    for offset in (0..bytes).step_by(TAGGED_BYTES) {
        let _at = block.as_ptr().wrapping_add(offset);
        // SAFETY: the caller's promise.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            core::arch::asm!(".arch_extension memtag", "stzg {0}, [{0}]", in(reg) _at, options(nostack));
        }
    }
}
