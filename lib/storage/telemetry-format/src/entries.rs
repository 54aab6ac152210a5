//! Whole records, for tools that have the memory and the time.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use bulkhead_disk_client::Blocks;
use bulkhead_protocol_mqtt::replay::Cursor;

use crate::block::Stamp;
use crate::error::Error;
use crate::reader::{self, Found, Next, Progress};
use crate::view::View;

pub(crate) const BLOCKS_PER_READ: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    /// What `bulkhead_protocol_mqtt::message::Message::parse` takes.
    pub message: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Record(Record),
    /// Any record that it has cost has this offset or a later one, up to the next that is given.
    Damage {
        next_offset: u64,
    },
}

/// It ends after an error.
pub struct Entries<'a, D> {
    view: View<'a>,
    disk: &'a mut D,
    cursor: Cursor,
    progress: Progress,
    message: Vec<u8>,
    ready: VecDeque<Entry>,
}

impl<'a, D: Blocks> Entries<'a, D> {
    pub(crate) fn new(view: View<'a>, disk: &'a mut D, cursor: Cursor) -> Self {
        let (message, ready) = Default::default();
        Self { view, disk, cursor, progress: Progress::More, message, ready }
    }

    fn read(&mut self) -> Result<Progress, Error> {
        let mut next_offset = self.cursor.next_offset;
        reader::read(self.disk, self.view, &mut self.cursor, BLOCKS_PER_READ, |found| {
            let Found::Piece(piece) = found else {
                self.ready.push_back(Entry::Damage { next_offset });
                return Next::Continue;
            };
            self.message.truncate(piece.at as usize);
            self.message.extend_from_slice(piece.bytes);
            if let Some(stamp) = piece.stamp {
                next_offset = stamp.offset.saturating_add(1);
                let message = core::mem::take(&mut self.message);
                self.ready.push_back(Entry::Record(Record { stamp, message }));
            }
            Next::Continue
        })
    }
}

impl<D: Blocks> Iterator for Entries<'_, D> {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && self.progress == Progress::More {
            self.progress = Progress::AtEnd;
            match self.read() {
                Ok(progress) => self.progress = progress,
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
