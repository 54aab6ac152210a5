//! Small blocks. A slab is one page of blocks of a single size. It goes back to the granules when it
//! is empty, so that no flood pins memory to one size.
//!
//! A free block holds only zeros. Which ones are free is in the slab's header, under a seal.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::granules::Granules;

pub const SLAB_BYTES: usize = 4096;
const CLASS_ALIGN: usize = 16;
const CLASS_BYTES: [u16; 15] =
    [16, 32, 48, 64, 80, 96, 128, 160, 192, 256, 336, 448, 576, 672, 800];

/// The class for each size, in steps of [`CLASS_ALIGN`].
const CLASS_OF: [u8; 51] = {
    let (mut classes, mut step, mut class) = ([0; 51], 0, 0);
    while step < classes.len() {
        if step * CLASS_ALIGN > CLASS_BYTES[class] as usize {
            class += 1;
        }
        classes[step] = class as u8;
        step += 1;
    }
    classes
};

#[derive(Clone, Copy)]
pub struct Class(usize);

impl Class {
    pub fn of(layout: Layout) -> Option<Self> {
        let class = CLASS_OF.get(layout.size().div_ceil(CLASS_ALIGN))?;
        (layout.align() <= CLASS_ALIGN).then_some(Self((*class).into()))
    }

    pub fn bytes(self) -> usize {
        CLASS_BYTES[self.0].into()
    }

    fn blocks_per_slab(self) -> usize {
        (SLAB_BYTES - size_of::<Header>()) / self.bytes()
    }
}

type Slab = NonNull<Header>;

#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
struct Header {
    /// First, so that an overrun from the page before meets it first.
    seal: u64,
    /// A bit for each block that has been given out.
    taken: [u64; 4],
    count: usize,
    /// Its neighbours among the slabs of its class that have a free block.
    previous: Option<Slab>,
    next: Option<Slab>,
}

pub struct Slabs {
    /// For each class, the slabs that have a free block.
    open: [Option<Slab>; CLASS_BYTES.len()],
    secret: u64,
}

impl Slabs {
    pub const fn new(secret: u64) -> Self {
        Self { open: [None; CLASS_BYTES.len()], secret }
    }

    pub fn take(&mut self, class: Class, granules: &mut Granules) -> Option<NonNull<u8>> {
        let slab = self.open[class.0].or_else(|| self.add(class, granules))?;
        // SAFETY: an open slab is one of this class, and has a free block, which lies within it.
        unsafe {
            let mut header = self.load(slab, class);
            let word = header.taken.iter().position(|&word| word != u64::MAX)?;
            let bit = header.taken[word].trailing_ones() as usize;
            header.taken[word] |= 1 << bit;
            header.count += 1;
            if header.count == class.blocks_per_slab() {
                self.unlink(&header, class);
            }
            self.store(slab, class, header);
            let block = slab.add(1).cast::<u8>().add((64 * word + bit) * class.bytes());
            assert!(block.cast::<u128>().read() == 0, "a block was written after it was freed");
            Some(block)
        }
    }

    /// # Safety
    /// `block` must come from [`Self::take`] with that class, and hold only zeros.
    pub unsafe fn give_back(&mut self, block: NonNull<u8>, class: Class, granules: &mut Granules) {
        let offset = block.addr().get() % SLAB_BYTES;
        let index = (offset - size_of::<Header>()) / class.bytes();
        // SAFETY: a slab is aligned to its size, so its header is at the start of the block's page.
        unsafe {
            let slab = block.sub(offset).cast();
            let mut header = self.load(slab, class);
            let (word, bit) = (&mut header.taken[index / 64], 1 << (index % 64));
            assert!(*word & bit != 0, "a block is freed twice");
            *word ^= bit;
            if header.count == class.blocks_per_slab() {
                self.link(slab, &mut header, class);
            }
            header.count -= 1;
            // The last open slab stays, or one block that comes and goes would build it each time.
            if header.count == 0 && (header.previous.is_some() || header.next.is_some()) {
                self.unlink(&header, class);
                slab.write(Header::default());
                granules.give_back(slab.cast(), SLAB_BYTES);
            } else {
                self.store(slab, class, header);
            }
        }
    }

    fn add(&mut self, class: Class, granules: &mut Granules) -> Option<Slab> {
        let (page, mut header) = (granules.take(SLAB_BYTES, SLAB_BYTES)?, Header::default());
        self.link(page.cast(), &mut header, class);
        // SAFETY: the page is new.
        unsafe { self.store(page.cast(), class, header) };
        Some(page.cast())
    }

    fn link(&mut self, slab: Slab, header: &mut Header, class: Class) {
        (header.previous, header.next) = (None, self.open[class.0].replace(slab));
        self.change(header.next, class, |next| next.previous = Some(slab));
    }

    fn unlink(&mut self, &Header { previous, next, .. }: &Header, class: Class) {
        if previous.is_none() {
            self.open[class.0] = next;
        }
        self.change(previous, class, |previous| previous.next = next);
        self.change(next, class, |next| next.previous = previous);
    }

    fn change(&mut self, neighbour: Option<Slab>, class: Class, change: impl FnOnce(&mut Header)) {
        let Some(slab) = neighbour else { return };
        // SAFETY: a neighbour comes from `open` or from a header whose seal was whole.
        unsafe {
            let mut header = self.load(slab, class);
            change(&mut header);
            self.store(slab, class, header);
        }
    }

    /// # Safety
    /// `slab` must be a page of the heap.
    unsafe fn load(&self, slab: Slab, class: Class) -> Header {
        // SAFETY: the caller's promise. Any bits are a header.
        let header = unsafe { slab.read() };
        let is_whole = header.seal == self.seal(slab, class, &header);
        assert!(is_whole, "the heap's free list has been overwritten");
        header
    }

    /// # Safety
    /// `slab` must be a slab of that class.
    unsafe fn store(&mut self, slab: Slab, class: Class, header: Header) {
        // SAFETY: the caller's promise.
        unsafe { slab.write(Header { seal: self.seal(slab, class, &header), ..header }) }
    }

    /// It stops an overrun that is blind. It is no MAC: whoever can read headers may work it out.
    fn seal(&self, slab: Slab, class: Class, header: &Header) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let address = |slab: Option<Slab>| slab.map_or(0, |slab| slab.addr().get());
        let words = [
            address(Some(slab)) | class.0,
            header.count,
            address(header.previous),
            address(header.next),
        ];
        // The products do not wait for each other, and a change of any one word shows.
        let words = words.into_iter().map(|word| word as u64).chain(header.taken);
        words.fold(0, |seal: u64, word| {
            seal.rotate_left(29).wrapping_add((word ^ self.secret).wrapping_mul(ODD))
        })
    }
}
