//! The end of the log, which is in memory: the blocks from the one in which the checkpoint ends.

use alloc::vec::Vec;

use bulkhead_protocol_storage::block::BLOCK_BYTES;
use zerocopy::IntoBytes;

use crate::block::{
    BLOCK, BlockHeader, CHECKSUM_BYTES, Domain, PieceHeader, Salt, Stamp, room_for_piece,
};
use crate::checkpoint::Head;
use crate::error::Error;

/// The room that is kept after a commit. A burst, or a failing disk, takes more only for its time.
const RESTING_BYTES: usize = 16 * BLOCK_BYTES;
/// The most that one call of [`Tail::extend`] takes.
pub const MAX_PART_BYTES: usize = bulkhead_ipc::MAX_HEAD_BYTES + bulkhead_ipc::MAX_TAIL_BYTES;

/// A message that has been begun.
#[derive(Clone, Copy)]
struct Unfinished {
    /// Of its first piece, or zero until it has one.
    position: u64,
    at: usize,
    total_bytes: usize,
}

pub struct Tail {
    salt: Salt,
    /// With what has not been committed.
    head: Head,
    bytes: Vec<u8>,
    unfinished: Option<Unfinished>,
}

impl Tail {
    pub fn new(salt: Salt, head: Head, last_block: Vec<u8>) -> Self {
        Self { salt, head, bytes: last_block, unfinished: None }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The blocks that are full, and the rest.
    pub fn split(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.bytes.len() - self.in_block())
    }

    /// Once they are on the disk.
    pub fn forget_full_blocks(&mut self) {
        self.bytes.drain(..self.bytes.len() - self.in_block());
        self.bytes.shrink_to(RESTING_BYTES);
    }

    /// One that was unfinished is void, also after an error.
    pub fn begin(&mut self, total_bytes: usize, max_bytes: usize) -> Result<(), Error> {
        self.unfinished = None;
        if !(1..=max_bytes).contains(&total_bytes) {
            return Err(Error::Length);
        }
        self.unfinished = Some(Unfinished { position: 0, at: 0, total_bytes });
        Ok(())
    }

    /// The last part has the stamp. An error voids the message.
    pub fn extend(&mut self, mut part: &[u8], stamp: Option<Stamp>) -> Result<(), Error> {
        let mut message = self.unfinished.take().ok_or(Error::Length)?;
        let missing = message.total_bytes - message.at;
        if part.len() > missing.min(MAX_PART_BYTES) || (part.len() == missing) != stamp.is_some() {
            return Err(Error::Length);
        }
        stamp.map_or(Ok(()), |stamp| self.check_offset(stamp.offset))?;
        while !part.is_empty() {
            if self.head.end.is_multiple_of(BLOCK) {
                self.begin_block(message.position);
            }
            if message.at == 0 {
                message.position = self.head.end;
            }
            let piece;
            (piece, part) = part.split_at(part.len().min(room_for_piece(self.in_block())));
            self.add_piece(&message, piece, stamp.filter(|_| part.is_empty()));
            message.at += piece.len();
        }
        match stamp {
            Some(stamp) => self.note_record(stamp),
            None => self.unfinished = Some(message),
        }
        Ok(())
    }

    pub fn skip_to(&mut self, next_offset: u64) {
        let skipped = next_offset.saturating_sub(self.head.next_offset);
        self.head.lost = self.head.lost.saturating_add(skipped);
        self.head.next_offset += skipped;
    }

    pub fn check_offset(&self, offset: u64) -> Result<(), Error> {
        (self.head.next_offset..u64::MAX).contains(&offset).then_some(()).ok_or(Error::Offset)
    }

    fn note_record(&mut self, Stamp { offset, unix_ms }: Stamp) {
        // A log that is restored begins where retention had left the old one.
        if self.head.next_offset > 0 {
            self.skip_to(offset);
        }
        self.head.next_offset = offset + 1;
        self.head.latest_ms = self.head.latest_ms.max(unix_ms);
    }

    fn in_block(&self) -> usize {
        (self.head.end % BLOCK) as usize
    }

    fn begin_block(&mut self, unfinished_at: u64) {
        let header = BlockHeader {
            next_offset: self.head.next_offset.into(),
            latest_ms: self.head.latest_ms.into(),
            unfinished_at: unfinished_at.into(),
        };
        self.add_sealed(Domain::Block, header.as_bytes(), &[]);
    }

    fn add_piece(&mut self, message: &Unfinished, bytes: &[u8], stamp: Option<Stamp>) {
        let header = PieceHeader {
            bytes: (bytes.len() as u16).into(),
            at: (message.at as u32).into(),
            total_bytes: (message.total_bytes as u32).into(),
            offset: stamp.map_or(0, |stamp| stamp.offset).into(),
            unix_ms: stamp.map_or(0, |stamp| stamp.unix_ms).into(),
        };
        self.add_sealed(Domain::Piece, header.as_bytes(), bytes);
        if room_for_piece(self.in_block()) == 0 {
            self.bytes.resize(self.bytes.len().next_multiple_of(BLOCK_BYTES), 0);
            self.head.end = self.head.end.next_multiple_of(BLOCK);
        }
    }

    fn add_sealed(&mut self, domain: Domain, header: &[u8], bytes: &[u8]) {
        let from = self.bytes.len();
        for part in [&[0; CHECKSUM_BYTES], header, bytes] {
            self.bytes.extend_from_slice(part);
        }
        self.salt.seal(domain, self.head.end, &mut self.bytes[from..]);
        self.head.end += (self.bytes.len() - from) as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_gives_back_the_memory_of_a_burst() {
        let mut tail = Tail::new(Salt([1; 16]), Head::default(), Vec::new());
        for offset in 0..50 {
            tail.begin(4000, 4000).unwrap();
            tail.extend(&[7; 4000], Some(Stamp { offset, unix_ms: 1 })).unwrap();
        }
        assert!(tail.bytes.capacity() > RESTING_BYTES);
        tail.forget_full_blocks();
        assert!(tail.bytes.capacity() <= RESTING_BYTES);
    }
}
