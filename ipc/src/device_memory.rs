//! Memory that a device shares: its registers, and buffers for DMA.

use core::ptr::{self, NonNull};

use bulkhead_abi::mmio::Word;

use crate::untrusted::copy_from_shared;

/// A range that is reached only by bounds-checked copies and volatile accesses, never by reference.
///
/// # Panics
/// Every access panics if it is out of range or misaligned: a driver checks what a device tells it.
#[derive(Clone)]
pub struct DeviceMemory {
    start: NonNull<u8>,
    bytes: usize,
}

impl DeviceMemory {
    /// # Safety
    /// The range must stay mapped for reading and writing, and no reference may point into it.
    pub unsafe fn mapped(range: NonNull<[u8]>) -> Self {
        Self { start: range.cast(), bytes: range.len() }
    }

    /// Ordinary zeroed memory, for a model of a device. It is never freed.
    pub fn leaked(bytes: usize) -> Self {
        let words = alloc::vec![0u128; bytes.div_ceil(16)].leak();
        Self { start: NonNull::from(words).cast(), bytes }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn split_at(&self, offset: usize) -> Option<(Self, Self)> {
        let rest = Self { bytes: self.bytes.checked_sub(offset)?, start: self.at(offset, 0) };
        Some((Self { start: self.start, bytes: offset }, rest))
    }

    /// One access of the width of `T`.
    #[inline]
    pub fn read<T: Word>(&self, offset: usize) -> T {
        // SAFETY: the pointer is in range and aligned, and any bits are a valid `T`.
        unsafe { T::load(self.aligned(offset).as_ptr()) }
    }

    /// One access of the width of `T`.
    #[inline]
    pub fn write<T: Word>(&self, offset: usize, value: T) {
        // SAFETY: the pointer is in range and aligned.
        unsafe { value.store(self.aligned(offset).as_ptr()) }
    }

    #[inline]
    pub fn copy_out(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the source is in range, and no reference points into it.
        unsafe { copy_from_shared(self.at(offset, into.len()).as_ptr(), into) }
    }

    #[inline]
    pub fn copy_in(&self, offset: usize, from: &[u8]) {
        let to = self.at(offset, from.len());
        // SAFETY: the destination is in range, and no reference points into it.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to.as_ptr(), from.len()) }
    }

    pub fn clear(&self) {
        // SAFETY: this is exactly the range, and no reference points into it.
        unsafe { self.start.write_bytes(0, self.bytes) }
    }

    #[inline]
    fn at(&self, offset: usize, bytes: usize) -> NonNull<u8> {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset, "outside device memory");
        // SAFETY: the offset was just bounded.
        unsafe { self.start.add(offset) }
    }

    #[inline]
    fn aligned<T>(&self, offset: usize) -> NonNull<T> {
        let pointer = self.at(offset, size_of::<T>()).cast::<T>();
        assert!(pointer.is_aligned(), "misaligned access to device memory");
        pointer
    }
}
