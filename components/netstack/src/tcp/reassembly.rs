//! Bytes that have arrived and cannot go up yet: after a gap, or while their owner takes none.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::Instant;

use super::seq::{Seq, Span};
use crate::buffer::{Buffer, PAGE_BYTES};

/// The separate runs of bytes that may wait beyond gaps.
const MAX_ISLANDS: usize = 64;
/// They are thrown away if no gap closes for this long. The peer still has them (RFC 2018, 8).
const ISLAND_LIFETIME: Duration = Duration::from_secs(60);

/// Its methods take `next`, the connection's next expected sequence number, and move it on.
#[derive(Default)]
pub struct Reassembly {
    /// Starts at the first byte that has not gone up.
    buffer: Buffer,
    /// The bytes before the first gap.
    ready_bytes: u32,
    /// The one that changed last comes first, as SACK wants it (RFC 2018, 4).
    islands: Vec<Span>,
    progressed_at: Instant,
    /// Where a FIN lies that came after a gap.
    pub early_fin: Option<Seq>,
}

impl Reassembly {
    pub fn is_empty(&self) -> bool {
        self.ready_bytes == 0 && self.islands.is_empty()
    }

    pub fn ready_bytes(&self) -> u32 {
        self.ready_bytes
    }

    pub fn islands(&self) -> &[Span] {
        &self.islands
    }

    /// Keeps `bytes`, which lie within the window, if there is room to.
    pub fn store(&mut self, start: Seq, bytes: &[u8], next: &mut Seq, now: Instant) -> Option<()> {
        let span = Span { start, end: start + bytes.len() as u32 };
        let touches = |island: &Span| island.start <= span.end && span.start <= island.end;
        if start != *next {
            if self.islands.len() == MAX_ISLANDS && !self.islands.iter().any(touches) {
                return None;
            }
            self.islands.try_reserve(1).ok()?;
        }
        self.buffer.write((self.ready_bytes + (start - *next)) as usize, bytes).ok()?;
        if start == *next {
            self.ready_bytes += span.len();
            *next = span.end;
            self.join_islands(next, now);
            return Some(());
        }
        if self.islands.is_empty() {
            self.progressed_at = now;
        }
        let joined =
            self.islands.extract_if(.., |island| touches(island)).fold(span, |all, one| Span {
                start: all.start.earlier(one.start),
                end: all.end.later(one.end),
            });
        self.islands.insert(0, joined);
        Some(())
    }

    /// Notes that the `count` bytes before `next` went up without being stored.
    pub fn bypass(&mut self, count: usize, next: &mut Seq, now: Instant) {
        self.buffer.advance(count);
        self.join_islands(next, now);
    }

    /// Offers the ready bytes to `take`, piece by piece, until it refuses one.
    pub fn drain(&mut self, mut take: impl FnMut([&[u8]; 2]) -> bool) {
        while self.ready_bytes > 0 {
            let count = PAGE_BYTES.min(self.ready_bytes as usize);
            if !take(self.buffer.read(0, count)) {
                return;
            }
            self.buffer.advance(count);
            self.ready_bytes -= count as u32;
        }
        if self.islands.is_empty() {
            self.buffer = Buffer::default();
        }
    }

    pub fn islands_expire_at(&self) -> Option<Instant> {
        (!self.islands.is_empty()).then(|| self.progressed_at + ISLAND_LIFETIME)
    }

    pub fn forget_islands(&mut self) {
        (self.islands, self.early_fin) = (Vec::new(), None);
    }

    fn join_islands(&mut self, next: &mut Seq, now: Instant) {
        // Islands never touch, so reaching one does not reach another.
        let reached = *next;
        for island in self.islands.extract_if(.., |island| island.start <= reached) {
            *next = next.later(island.end);
        }
        self.ready_bytes += *next - reached;
        self.progressed_at = now;
    }
}
