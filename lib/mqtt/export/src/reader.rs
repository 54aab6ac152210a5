//! Holds one part of one large message, so that any message gets through a small heap.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_mqtt::export::{FromExport, PIECE_BYTES};
use bulkhead_protocol_mqtt::store::Position;

use crate::queued::Queued;

const PART_BYTES: usize = 3 * PIECE_BYTES;
/// So that base64 can always go on.
const LEAST_BYTES: usize = 3;

pub enum Read<'a> {
    /// The start of the range: all of it, or at least three bytes.
    Bytes(&'a [u8]),
    /// The store has been asked.
    Waiting,
    /// The message has expired, or an operator has deleted it.
    Gone,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Whole,
    Wanted,
    Asked,
    Gone,
}

#[derive(Default)]
pub struct Reader {
    position: Option<Position>,
    range: Range<usize>,
    bytes: Vec<u8>,
    progress: Progress,
}

impl Reader {
    pub fn read<'a>(&'a mut self, message: &'a Queued, range: Range<usize>) -> Read<'a> {
        let least_end = range.end.min(range.start + LEAST_BYTES);
        if least_end <= message.start.len() {
            return Read::Bytes(&message.start[range.start..range.end.min(message.start.len())]);
        }
        let is_this_message = self.position == Some(message.position);
        let has_it =
            is_this_message && self.range.start <= range.start && least_end <= self.range.end;
        match self.progress {
            _ if range.is_empty() => Read::Bytes(&[]),
            Progress::Wanted | Progress::Asked => Read::Waiting,
            Progress::Gone if is_this_message => Read::Gone,
            Progress::Whole if has_it => {
                let from = self.range.start;
                Read::Bytes(&self.bytes[range.start - from..range.end.min(self.range.end) - from])
            }
            Progress::Whole | Progress::Gone => {
                self.position = Some(message.position);
                self.range = range.start..message.bytes.min(range.start + PART_BYTES);
                self.bytes.clear();
                self.bytes.reserve_exact(PART_BYTES);
                self.progress = Progress::Wanted;
                Read::Waiting
            }
        }
    }

    pub fn take_request(&mut self) -> Option<FromExport> {
        let position = self.position.filter(|_| self.progress == Progress::Wanted)?;
        self.progress = Progress::Asked;
        let (offset, bytes) = (self.range.start as u32, self.range.len() as u32);
        Some(FromExport::Read { position, offset, bytes })
    }

    /// Says whether it was asked for.
    pub fn add(&mut self, piece: &[u8]) -> bool {
        let fits = self.bytes.len() + piece.len() <= self.range.len();
        let is_expected = self.progress == Progress::Asked && fits;
        if is_expected {
            self.bytes.extend_from_slice(piece);
        }
        is_expected
    }

    /// Says whether the answer may end here.
    pub fn end(&mut self, is_gone: bool) -> bool {
        let is_whole = self.bytes.len() == self.range.len();
        let is_expected = self.progress == Progress::Asked && (is_whole || is_gone);
        if is_expected {
            self.progress = if is_gone { Progress::Gone } else { Progress::Whole };
        }
        is_expected
    }
}
