//! An open log. It joins the parts, and decides in which order they reach the disk.
//!
//! A block goes to its place once, when it is full. Until then each commit writes it to the copy
//! that the checkpoint does not name. So nothing that a checkpoint covers is ever written over, and
//! a commit of one small record wastes no space.

use core::cell::Cell;
use core::ops::Range;

use bulkhead_disk_client::Blocks;
use bulkhead_protocol_mqtt::replay::Cursor;
use bulkhead_protocol_storage::block::BLOCK_BYTES;

use crate::block::{BLOCK, MAX_MESSAGE_BYTES, Stamp, VOLUME};
use crate::bookkeeping::{Bookkeeping, Opened};
use crate::checkpoint::Checkpoint;
use crate::entries::{BLOCKS_PER_READ, Entries};
use crate::error::Error;
use crate::parity::{self, OpenParity};
use crate::parity_area::ParityArea;
use crate::reader::{self, Found, Next, Progress};
use crate::retention::{self, Cut, Reason};
use crate::seek;
use crate::tail::{MAX_PART_BYTES, Tail};
use crate::verification::Verification;
use crate::view::View;

pub const MIN_VOLUME_BLOCKS: u64 = 64;
/// A commit is due when this much is in memory, or [`MAX_RECENT_SEGMENTS`] if that is less.
const MAX_RECENT_BLOCKS: u64 = 64;
/// With the part that may follow, well below the fifteen segments of the smallest ring.
const MAX_RECENT_SEGMENTS: u64 = 4;
/// Beyond the least that parity lacks: for the new segment, and as the freed slots may lie apart.
const SPARE_SLOTS: u64 = 2;

/// Every call must be given the disk that the log was opened on.
pub struct Log {
    books: Bookkeeping,
    tail: Tail,
    open_parity: OpenParity,
    /// See [`View::suspect`].
    suspect: Cell<Option<u64>>,
    damaged_at_opening: u64,
    volume_blocks: u64,
    max_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The oldest that retention has left.
    pub first_offset: u64,
    pub next_offset: u64,
    /// The latest time that a record has had.
    pub latest_unix_ms: u64,
    pub used_bytes: u64,
    /// Of the volume, whatever the limit on size.
    pub capacity_bytes: u64,
    pub segment_bytes: u64,
    /// These three count offsets, over the log's whole life.
    pub dropped_by_size: u64,
    pub dropped_by_age: u64,
    /// Never appended.
    pub lost: u64,
}

impl Log {
    /// Reads six blocks at most. A blank volume is an empty log.
    pub fn open(disk: &mut impl Blocks) -> Result<Self, Error> {
        let volume_blocks = disk.blocks(VOLUME);
        if volume_blocks < MIN_VOLUME_BLOCKS {
            return Err(Error::VolumeTooSmall { min_blocks: MIN_VOLUME_BLOCKS });
        }
        let Opened { bookkeeping: books, last_block, damaged_copies } = Bookkeeping::open(disk)?;
        Ok(Self {
            tail: Tail::new(books.salt, books.checkpoint.head, last_block),
            books,
            open_parity: OpenParity::default(),
            suspect: Cell::new(None),
            damaged_at_opening: damaged_copies,
            volume_blocks,
            max_bytes: u64::MAX,
        })
    }

    /// Makes the volume blank, for a log that is damaged beyond opening.
    pub fn erase(disk: &mut impl Blocks) -> Result<(), Error> {
        Bookkeeping::erase(disk)
    }

    fn checkpoint(&self) -> &Checkpoint {
        &self.books.checkpoint
    }

    fn view(&self) -> View<'_> {
        let Bookkeeping { salt, checkpoint, .. } = &self.books;
        View { salt, checkpoint, tail: &self.tail, suspect: &self.suspect }
    }

    fn slots(&self) -> u32 {
        self.checkpoint().slots(self.volume_blocks)
    }

    pub fn summary(&self) -> Summary {
        let (checkpoint, head) = (self.checkpoint(), self.tail.head());
        let segment_bytes = checkpoint.segment_blocks * BLOCK;
        let slots = checkpoint.parity.usable_slots(self.slots(), checkpoint.segment_blocks);
        Summary {
            first_offset: checkpoint.first_offset.min(head.next_offset),
            next_offset: head.next_offset,
            latest_unix_ms: head.latest_ms,
            used_bytes: head.end - checkpoint.start,
            capacity_bytes: slots * segment_bytes,
            segment_bytes,
            dropped_by_size: checkpoint.dropped_by_size,
            dropped_by_age: checkpoint.dropped_by_age,
            lost: head.lost,
        }
    }

    /// The offset that the next record will have.
    pub fn next_offset(&self) -> u64 {
        self.tail.head().next_offset
    }

    /// Of its format on the disk.
    pub fn version(&self) -> u16 {
        self.checkpoint().version()
    }

    /// Takes into use what the volume has gained. A commit does so too.
    pub fn notice_growth(&mut self, disk: &impl Blocks) {
        self.volume_blocks = self.volume_blocks.max(disk.blocks(VOLUME));
        // A volume is small until a topic goes into it, and parity costs less in larger segments.
        let segment_blocks = Checkpoint::segment_blocks_for(self.volume_blocks);
        if self.checkpoint().head.end == 0 && segment_blocks > self.checkpoint().segment_blocks {
            let checkpoint = &mut self.books.checkpoint;
            checkpoint.segment_blocks = segment_blocks;
            (checkpoint.ring, checkpoint.parity) = Default::default();
            self.books.order_renewal();
        }
    }

    /// It takes effect with the next commit. The last block is kept whatever the limit.
    pub fn limit_bytes(&mut self, max_bytes: u64) {
        self.max_bytes = max_bytes;
    }
}

/// Appending.
impl Log {
    /// Adds a record, and commits whenever memory calls for it. After an error it is not there.
    pub fn append(
        &mut self,
        disk: &mut impl Blocks,
        stamp: Stamp,
        message: &[u8],
    ) -> Result<(), Error> {
        self.tail.check_offset(stamp.offset)?;
        self.begin(message.len())?;
        let mut parts = message.chunks(MAX_PART_BYTES).peekable();
        while let Some(part) = parts.next() {
            if self.needs_commit() {
                self.commit(disk)?;
            }
            self.extend(part, parts.peek().is_none().then_some(stamp))?;
        }
        Ok(())
    }

    /// Begins a message that need never be in memory as a whole. One that was unfinished is void.
    pub fn begin(&mut self, total_bytes: usize) -> Result<(), Error> {
        let max_bytes = self.max_message_bytes();
        self.tail.begin(total_bytes, max_bytes)
    }

    /// Adds as much to the message as one tail in a ring can hold. The last part has the stamp.
    /// An error voids the message. Commit first, if [`Self::needs_commit`].
    pub fn extend(&mut self, part: &[u8], stamp: Option<Stamp>) -> Result<(), Error> {
        let is_empty = self.checkpoint().first_offset == self.next_offset();
        self.tail.extend(part, stamp)?;
        if is_empty && let Some(stamp) = stamp {
            self.books.checkpoint.first_offset = stamp.offset;
        }
        Ok(())
    }

    /// Counts the offsets that the log lacks below `next_offset` as lost.
    pub fn skip_to(&mut self, next_offset: u64) {
        self.tail.skip_to(next_offset);
    }

    /// A longer one would push its own start out of the log.
    pub fn max_message_bytes(&self) -> usize {
        let summary = self.summary();
        let room = summary.capacity_bytes.saturating_sub(2 * summary.segment_bytes);
        (room.min(self.max_bytes) / 8 * 7).min(MAX_MESSAGE_BYTES as u64) as usize
    }

    pub fn needs_commit(&self) -> bool {
        let blocks = MAX_RECENT_BLOCKS.min(MAX_RECENT_SEGMENTS * self.checkpoint().segment_blocks);
        self.tail.bytes().len() as u64 >= blocks * BLOCK
    }

    /// Whether a commit would have nothing to do.
    pub fn is_committed(&self) -> bool {
        self.books.is_durable()
            && self.tail.head() == self.checkpoint().head
            && retention::first_block_within(self.checkpoint(), self.max_bytes).is_none()
    }

    /// Makes all that was appended durable. After an error it is still in memory, and the next
    /// commit writes all of it again, because a failed flush may have dropped any of it.
    pub fn commit(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        self.notice_growth(disk);
        self.books.settle(disk, self.tail.bytes())?;
        self.enlarge_parity(disk)?;
        if self.tail.head() != self.checkpoint().head {
            self.make_room(disk)?;
            self.write_tail(disk)?;
        }
        match retention::first_block_within(self.checkpoint(), self.max_bytes) {
            Some(block) => {
                Cut::before_block(disk, self.view(), block).apply_and_discard(disk, &mut self.books)
            }
            None => Ok(()),
        }
    }

    /// Commits, and drops all before the first record whose time is `unix_ms` or later. Gives that
    /// record's time, if it was found.
    pub fn expire(&mut self, disk: &mut impl Blocks, unix_ms: u64) -> Result<Option<u64>, Error> {
        self.commit(disk)?;
        let landing = seek::seek(disk, self.view(), &Cursor::at_time(unix_ms))?;
        if landing.position > self.checkpoint().start {
            let cut =
                Cut { start: landing.position, first_offset: landing.offset, reason: Reason::Age };
            cut.apply_and_discard(disk, &mut self.books)?;
        }
        Ok(landing.unix_ms)
    }

    /// Gives a slot to each block that has filled up.
    fn make_room(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        let (slots, segment_blocks) = (self.slots(), self.checkpoint().segment_blocks);
        while !self.checkpoint().reaches(self.tail.head().end / BLOCK) {
            if self.books.checkpoint.grow_ring(slots) {
                continue;
            }
            // A full log without parity gets the room for it now that it must drop records anyway.
            let checkpoint = self.checkpoint();
            let segments = match checkpoint.parity.runs.is_empty() && self.wants_parity(disk) {
                true => checkpoint.parity.lacking_slots(slots, segment_blocks) + SPARE_SLOTS,
                false => 1,
            };
            let oldest = checkpoint.segment_of(checkpoint.start);
            let first_kept = (oldest + segments).min(checkpoint.segment_of(checkpoint.head.end));
            if first_kept == oldest {
                return Err(Error::VolumeTooSmall { min_blocks: MIN_VOLUME_BLOCKS });
            }
            // Their slots are about to be written, so a discard would only cost time.
            Cut::before_block(disk, self.view(), first_kept * segment_blocks)
                .apply(disk, &mut self.books)?;
            self.enlarge_parity(disk)?;
        }
        Ok(())
    }

    fn write_tail(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        let (checkpoint, end) = (&self.books.checkpoint, self.tail.head().end / BLOCK);
        let (mut block, (mut full, partial)) = (checkpoint.first_recent_block(), self.tail.split());
        while !full.is_empty() {
            let (blocks, bytes);
            blocks = checkpoint.stretch(block, end);
            (bytes, full) = full.split_at(blocks as usize * BLOCK_BYTES);
            disk.write(VOLUME, checkpoint.locate(block).ok_or(Error::Damaged)?, bytes)?;
            block += blocks;
        }
        let copy = checkpoint.copy ^ 1;
        self.books.write_last_block(disk, copy, partial)?;
        // Parity that is further behind must not hold the commit up.
        let keeps_up = !checkpoint.parity.runs.is_empty()
            && checkpoint.first_recent_block() - checkpoint.covered_end()
                <= checkpoint.segment_blocks;
        self.flush_and_cover(disk, keeps_up.then_some(end))?;
        self.tail.forget_full_blocks();
        (self.books.checkpoint.head, self.books.checkpoint.copy) = (self.tail.head(), copy);
        self.books.publish(disk)
    }

    /// Flushes, together with the parity up to the block `end`. The caller publishes.
    fn flush_and_cover(&mut self, disk: &mut impl Blocks, end: Option<u64>) -> Result<(), Error> {
        let Bookkeeping { salt, checkpoint, .. } = &self.books;
        let view = View { salt, checkpoint, tail: &self.tail, suspect: &self.suspect };
        let coverage = end.map(|end| self.open_parity.extend(disk, view, end)).transpose()?;
        disk.flush()?;
        if let Some(coverage) = coverage {
            self.books.checkpoint.parity.coverage = coverage;
        }
        Ok(())
    }
}

/// Parity and damage.
impl Log {
    /// Whether any one loss would cost no record.
    pub fn is_redundant(&self) -> bool {
        let checkpoint = self.checkpoint();
        !checkpoint.parity.runs.is_empty()
            && checkpoint.covered_end() == checkpoint.first_recent_block()
    }

    /// Whether [`Self::add_parity`] has anything to do.
    pub fn can_add_parity(&self, disk: &impl Blocks) -> bool {
        let is_behind = !self.checkpoint().parity.runs.is_empty() && !self.is_redundant();
        is_behind || self.larger_parity(disk).is_some()
    }

    /// Commits, and gives parity to one more segment of those that were written without.
    pub fn add_parity(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        self.commit(disk)?;
        let checkpoint = self.checkpoint();
        if checkpoint.parity.runs.is_empty() || self.is_redundant() {
            return Ok(());
        }
        let first = checkpoint.covered_end();
        let end = first + checkpoint.stretch(first, checkpoint.first_recent_block());
        self.flush_and_cover(disk, Some(end))?;
        self.books.publish(disk)
    }

    /// The first release cannot open a log with parity, so one on trial gets none.
    fn wants_parity(&self, disk: &impl Blocks) -> bool {
        let checkpoint = self.checkpoint();
        disk.is_durable()
            && checkpoint.places().len() > 1
            && (!disk.is_on_trial() || !checkpoint.parity.runs.is_empty())
    }

    fn larger_parity(&self, disk: &impl Blocks) -> Option<ParityArea> {
        let Checkpoint { parity, ring, segment_blocks, .. } = self.checkpoint();
        self.wants_parity(disk).then(|| parity.enlarged(ring, self.slots(), *segment_blocks))?
    }

    fn enlarge_parity(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        let Some(area) = self.larger_parity(disk) else { return Ok(()) };
        self.books.checkpoint.parity = area;
        self.books.publish(disk)
    }

    /// The numbers of those that hold records.
    pub fn segments(&self) -> Range<u64> {
        let checkpoint = self.checkpoint();
        checkpoint.segment_of(checkpoint.start)..checkpoint.segment_of(checkpoint.head.end) + 1
    }

    /// A segment in which a reader has met damage that parity could make up for.
    pub fn take_suspect(&self) -> Option<u64> {
        self.suspect.take()
    }

    /// Checks a segment against its parity, and gives the number of blocks that it has mended.
    pub fn mend(&mut self, disk: &mut impl Blocks, segment: u64) -> Result<u64, Error> {
        self.books.settle(disk, self.tail.bytes())?;
        let earlier_suspect = self.suspect.get().filter(|&other| other != segment);
        let repairs = parity::repairs_for(disk, self.view(), segment);
        self.suspect.set(earlier_suspect);
        let repairs = repairs?;
        if !repairs.is_empty() {
            repairs.iter().try_for_each(|(place, block)| disk.write(VOLUME, *place, &**block))?;
            disk.flush()?;
        }
        Ok(repairs.len() as u64)
    }

    /// What [`Self::count_damaged_checkpoints`] gave then. The first commit mends them.
    pub fn damaged_at_opening(&self) -> u64 {
        self.damaged_at_opening
    }

    /// How many copies of checkpoints are damaged, and of the last block if another is sound.
    pub fn count_damaged_checkpoints(&self, disk: &mut impl Blocks) -> Result<u64, Error> {
        Ok(Bookkeeping::open(disk)?.damaged_copies)
    }

    /// Replaces every copy of a checkpoint and of the last block, damaged or not.
    pub fn renew_checkpoints(&mut self, disk: &mut impl Blocks) -> Result<(), Error> {
        self.books.settle(disk, self.tail.bytes())?;
        self.books.order_renewal();
        self.books.settle(disk, self.tail.bytes())
    }

    pub fn verify(&self, disk: &mut impl Blocks) -> Result<Verification, Error> {
        let mut verification = Verification::starting_at(self.summary().first_offset);
        verification.damaged_checkpoints = self.count_damaged_checkpoints(disk)?;
        for segment in self.segments() {
            verification.mendable_blocks +=
                parity::repairs_for(disk, self.view(), segment)?.len() as u64;
        }
        let mut cursor = self.oldest();
        while self.check(disk, &mut cursor, BLOCKS_PER_READ, &mut verification) == Progress::More {}
        Ok(verification)
    }

    /// Like [`Self::read`], for a check. A block that the disk cannot give is damage too.
    pub fn check(
        &self,
        disk: &mut impl Blocks,
        cursor: &mut Cursor,
        max_blocks: u64,
        verification: &mut Verification,
    ) -> Progress {
        let progress = self.read(disk, cursor, max_blocks, |found| verification.note(&found));
        match progress {
            Ok(Progress::More) => {}
            Ok(Progress::AtEnd) => verification.note_offset(self.next_offset()),
            Err(_) => {
                verification.note_damage();
                reader::skip_block(self.view(), cursor);
            }
        }
        progress.unwrap_or(Progress::More)
    }
}

/// Reading.
impl Log {
    /// Shows `visit` what lies in at most `max_blocks` blocks from the cursor, committed or not.
    /// After an error it has been shown nothing.
    pub fn read(
        &self,
        disk: &mut impl Blocks,
        cursor: &mut Cursor,
        max_blocks: u64,
        visit: impl FnMut(Found<'_>) -> Next,
    ) -> Result<Progress, Error> {
        reader::read(disk, self.view(), cursor, max_blocks, visit)
    }

    /// All from the cursor to the end. `Cursor::at_offset(0)` gives the whole log.
    pub fn entries<'a, D: Blocks>(&'a self, disk: &'a mut D, cursor: Cursor) -> Entries<'a, D> {
        Entries::new(self.view(), disk, cursor)
    }

    /// A cursor that passes every byte that is kept.
    pub fn oldest(&self) -> Cursor {
        Cursor { position: self.checkpoint().start, ..Cursor::at_offset(0) }
    }

    /// Whether retention has dropped the place that the cursor had come to.
    pub fn has_overtaken(&self, cursor: &Cursor) -> bool {
        reader::has_overtaken(self.view(), cursor)
    }
}
