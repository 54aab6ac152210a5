//! The shared memory of one channel, and every access to it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use core::ptr::{self, NonNull};

use super::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use crate::untrusted::copy_from_shared;

/// The words at the start of a region. Only the region's owner writes them.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Header {
    /// A [`Cursor`]: the bytes that the owner has sent.
    pub produced: AtomicU64,
    /// A [`Cursor`]: the peer's bytes that the owner has read.
    pub consumed: AtomicU64,
    pub data: Request,
    pub room: Request,
    /// Notes from the owner's channel to its own doorbell. The peer has no use for them.
    pub lacked_room: AtomicU32,
    pub violation: AtomicU32,
}

/// A request for a signal. Nobody can clear a flag in another's page, so both sides count: a
/// request stands while one side's `asked` differs from the other's `served`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Request {
    pub asked: AtomicU32,
    pub served: AtomicU32,
}

/// A position, with the two epochs that it belongs to. They share a word, so that a position from
/// before a restart can never be taken for one from after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    pub writer_epoch: u16,
    pub reader_epoch: u16,
    pub position: u32,
}

impl Cursor {
    #[inline]
    pub fn load(word: &AtomicU64) -> Self {
        let word = word.load(Ordering::Acquire);
        Self {
            writer_epoch: (word >> 48) as u16,
            reader_epoch: (word >> 32) as u16,
            position: word as u32,
        }
    }

    #[inline]
    pub fn store(self, word: &AtomicU64) {
        let epochs = u64::from(self.writer_epoch) << 48 | u64::from(self.reader_epoch) << 32;
        word.store(epochs | u64::from(self.position), Ordering::Release);
    }
}

#[derive(Clone)]
pub(super) struct Region {
    header: NonNull<Header>,
    bytes: NonNull<u8>,
    capacity: usize,
    /// Keeps the memory alive on the host. In the image it is mapped for good.
    _allocation: Option<Arc<Allocation>>,
}

// SAFETY: the header is atomics, and the bytes are only copied, under the cursors' protocol.
unsafe impl Send for Region {}

impl Region {
    /// # Safety
    /// `start` must be page-aligned, and `length` bytes there must stay mapped for good.
    unsafe fn mapped(start: NonNull<u8>, length: usize) -> Self {
        assert!(length > size_of::<Header>() && length <= 1 << 30);
        Self {
            header: start.cast(),
            // SAFETY: the mapping is longer than a header.
            bytes: unsafe { start.add(size_of::<Header>()) },
            capacity: length - size_of::<Header>(),
            _allocation: None,
        }
    }

    fn allocate(length: usize) -> Self {
        let capacity = length - 64;
        let allocation = Allocation {
            header: NonNull::from(Box::leak(Box::default())),
            bytes: NonNull::from(vec![0; capacity].leak()),
        };
        Self {
            header: allocation.header,
            bytes: allocation.bytes.cast(),
            capacity,
            _allocation: Some(Arc::new(allocation)),
        }
    }

    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: the header outlives `self`, and holds only atomics, for which any bits are valid.
        unsafe { self.header.as_ref() }
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The offset that lies `count` bytes after `offset`, where `count` is at most the capacity.
    #[inline]
    pub fn advance(&self, offset: usize, count: usize) -> usize {
        let end = offset + count;
        end.checked_sub(self.capacity).unwrap_or(end)
    }

    /// Copies bytes out, wrapping at the end.
    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset < self.capacity && into.len() <= self.capacity);
        let (first, rest) = into.split_at_mut(into.len().min(self.capacity - offset));
        let ring = self.bytes.as_ptr();
        // SAFETY: both ranges were bounded above, and no reference points into a ring.
        unsafe {
            copy_from_shared(ring.add(offset), first);
            if !rest.is_empty() {
                copy_from_shared(ring, rest);
            }
        }
    }

    /// Copies bytes in, wrapping at the end. Only for a side's own region.
    #[inline]
    pub fn write(&mut self, offset: usize, from: &[u8]) {
        assert!(offset < self.capacity && from.len() <= self.capacity);
        let (first, rest) = from.split_at(from.len().min(self.capacity - offset));
        let ring = self.bytes.as_ptr();
        // SAFETY: both ranges were bounded above, and a region has one writer.
        unsafe {
            ptr::copy_nonoverlapping(first.as_ptr(), ring.add(offset), first.len());
            if !rest.is_empty() {
                ptr::copy_nonoverlapping(rest.as_ptr(), ring, rest.len());
            }
        }
    }

    /// Only for a side's own region.
    pub fn wipe(&mut self) {
        // SAFETY: this is the whole data area, and a region has one writer.
        unsafe { self.bytes.write_bytes(0, self.capacity) };
    }
}

struct Allocation {
    header: NonNull<Header>,
    bytes: NonNull<[u8]>,
}

// SAFETY: an allocation is touched only to free it.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: both came from leaked boxes, and the last region that pointed at them is gone.
        unsafe {
            drop(Box::from_raw(self.header.as_ptr()));
            drop(Box::from_raw(self.bytes.as_ptr()));
        }
    }
}

/// One end of a channel, before it is given its message types.
pub struct Link {
    pub(super) own: Region,
    pub(super) peer: Region,
    pub(super) epoch: u16,
    /// Tells a host that has lent this end when it is free again.
    pub(super) _lease: Option<Arc<()>>,
}

impl Link {
    /// Both ends of a channel in this process's memory, with `ring_bytes` for each direction.
    pub fn pair(ring_bytes: usize) -> (Self, Self) {
        Self::uneven_pair([ring_bytes; 2]).into()
    }

    pub(super) fn uneven_pair(ring_bytes: [usize; 2]) -> [Self; 2] {
        assert!(ring_bytes.iter().all(|it| it.is_multiple_of(8) && (128..=1 << 30).contains(it)));
        let [a, b] = ring_bytes.map(Region::allocate);
        let end = |own, peer| Self { own, peer, epoch: 0, _lease: None };
        [end(a.clone(), b.clone()), end(b, a)]
    }

    /// One end of a channel that the kernel mapped. `epoch` counts the caller's restarts.
    ///
    /// # Safety
    /// Both ranges must be page-aligned and stay mapped, `own` for writing, and no other link in
    /// this address space may use them.
    pub unsafe fn mapped(own: NonNull<[u8]>, peer: NonNull<[u8]>, epoch: u16) -> Self {
        // SAFETY: the caller's promise.
        let (own, peer) = unsafe {
            (Region::mapped(own.cast(), own.len()), Region::mapped(peer.cast(), peer.len()))
        };
        let mut link = Self { own, peer, epoch, _lease: None };
        if epoch != 0 {
            link.start_over();
        }
        link
    }

    /// The same end, as its owner finds it after a restart.
    pub fn restarted(mut self) -> Self {
        self.epoch = self.epoch.wrapping_add(1);
        self.start_over();
        self
    }

    pub(super) fn start_over(&mut self) {
        let header = self.own.header();
        let start = Cursor {
            writer_epoch: self.epoch,
            reader_epoch: Cursor::load(&self.peer.header().produced).writer_epoch,
            position: 0,
        };
        start.store(&header.consumed);
        start.store(&header.produced);
        header.violation.store(0, Ordering::Relaxed);
        // A peer that is in the middle of a copy must see the new epoch if it sees a wiped byte.
        fence(Ordering::SeqCst);
        self.own.wipe();
    }
}
