//! The stream of an import, from its pieces to whole steps.

use alloc::rc::Rc;
use core::time::Duration;

use bulkhead_database::Error;
use bulkhead_ipc::admin::{AdminResponse, ImportPiece};
use bulkhead_ipc::{AdminProgress, Context, Instant, Shared, Wake};

use crate::commit::commit;
use crate::shards::Shards;
use crate::store::{ImportStep, Store};

const LENGTH_BYTES: usize = size_of::<u32>();
/// The encoded steps of one commit, for which every client waits.
const BYTES_PER_COMMIT: usize = 8 << 10;
/// A step is in the heap once, and SQLite makes two more copies of its message.
const COPIES: usize = 3;
const ABANDON_AFTER: Duration = Duration::from_secs(60);

const NO_ROOM: &str = "the store has no room for the rest, or its owner has used up its share; \
    enlarge the disk or the memory, or raise max_share_percent, and run this again";

/// What has arrived, and has not been applied yet.
#[derive(Default)]
pub struct Upload {
    digest: [u8; 32],
    /// The place of `bytes` in the stream.
    start: u64,
    bytes: Shared,
    abandon_at: Option<Instant>,
}

impl Upload {
    /// Frees the part of a large message that nobody goes on with.
    pub fn expire(&mut self, now: Instant) -> Wake {
        if self.abandon_at.is_some_and(|due| due <= now) {
            *self = Self::default();
        }
        self.abandon_at.into()
    }

    /// It takes the piece's bytes, and is called again until it is done with them.
    pub fn take(
        &mut self,
        piece: &mut ImportPiece,
        store: &mut Store,
        shards: &mut Shards,
        context: &Context,
    ) -> Result<AdminProgress, Error> {
        let (digest, start) = (piece.digest, store.import_progress(piece.digest)?.done);
        if (self.digest, self.start) != (digest, start) {
            *self = Self { digest, start, ..Self::default() };
        }
        self.abandon_at = Some(context.now + ABANDON_AFTER);
        let arrived = core::mem::take(&mut piece.bytes);
        let outcome = match piece.at == self.end() && !self.append(&arrived, context) {
            true => Err("a message is too large for the store's memory; give the machine more"),
            false => self.commit_steps(piece.length, store, shards)?,
        };
        if let Err(cause) = outcome {
            *self = Self::default();
            return Ok(AdminProgress::failed(cause));
        }
        if self.end_of_step(0).is_some_and(|end| end <= self.bytes.len()) {
            return Ok(AdminProgress::Later(Wake::Now));
        }
        let totals = store.import_progress(digest)?.totals;
        Ok(AdminProgress::Done(AdminResponse::Imported { next: self.end(), totals }))
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Of the one that starts there, if its length has arrived.
    fn end_of_step(&self, start: usize) -> Option<usize> {
        let length = u32::from_le_bytes(*self.bytes[start..].first_chunk()?);
        Some(start + LENGTH_BYTES + length as usize)
    }

    /// Says whether there was room.
    fn append(&mut self, arrived: &[u8], context: &Context) -> bool {
        let step_bytes = self.end_of_step(0).unwrap_or(0);
        let bytes = Rc::make_mut(&mut self.bytes);
        if bytes.len() + arrived.len() > bytes.capacity() {
            let wanted = step_bytes.max(bytes.len()) + arrived.len();
            if COPIES * wanted > context.heap.usage().free_bytes
                || bytes.try_reserve_exact(wanted - bytes.len()).is_err()
            {
                return false;
            }
        }
        bytes.extend_from_slice(arrived);
        true
    }

    /// The inner error says why the import cannot go on.
    fn commit_steps(
        &mut self,
        length: u64,
        store: &mut Store,
        shards: &mut Shards,
    ) -> Result<Result<(), &'static str>, Error> {
        if self.end_of_step(0).is_none_or(|end| end > self.bytes.len()) {
            return Ok(Ok(()));
        }
        // One message may take most of the log.
        store.database().checkpoint()?;
        let outcome = self.apply_steps(length, store).and_then(|applied| match applied {
            Some(bytes) => commit(store, shards).map(|()| Some(bytes)),
            None => Ok(None),
        });
        if let Ok(Some(bytes)) = outcome {
            self.start += bytes as u64;
            self.bytes = Rc::new(self.bytes[bytes..].into());
            return Ok(Ok(()));
        }
        store.roll_back();
        match outcome {
            Err(Error::NoRoom) => Ok(Err(NO_ROOM)),
            outcome => outcome.map(|_| Err("a step of the import is malformed")),
        }
    }

    /// Gives how many bytes it has applied, unless a step is malformed.
    fn apply_steps(&self, length: u64, store: &mut Store) -> Result<Option<usize>, Error> {
        let mut start = 0;
        while let Some(end) = self.end_of_step(start).filter(|&end| end <= self.bytes.len()) {
            if start > 0 && (end > BYTES_PER_COMMIT || store.is_transaction_large()) {
                break;
            }
            let (in_stream, range) = (self.start + end as u64, start + LENGTH_BYTES..end);
            let place = (in_stream, in_stream >= length);
            let Some(step) = ImportStep::new(self.digest, place, self.bytes.clone(), range) else {
                return Ok(None);
            };
            store.import(step)?;
            start = end;
        }
        Ok(Some(start))
    }
}
