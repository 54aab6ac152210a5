//! Group commit: every request that has come is applied, one flush follows, and then the answers.
//!
//! Nothing waits for a batch to fill. What arrives during a flush makes up the next one.

use alloc::vec::Vec;

use bulkhead_database::Error;
use bulkhead_ipc::HeapGauge;
use bulkhead_protocol_mqtt::store::{Answer, BYTES_PER_WORK};

use crate::exports::Exports;
use crate::shards::{Shards, Waiting};
use crate::store::{Changes, Reply, Store, memory};

/// Bounds the time for which a commit keeps the store from hearing anybody.
const MAX_REQUESTS: usize = 1024;

const SWEEP_ROWS_ALONE: u32 = 256;
const SWEEP_ROWS_WITH_REQUESTS: u32 = 32;
/// What an export has taken goes by the range, so each row costs far less than in the sweep.
const EXPORT_ROWS_PER_SWEEP_ROW: u32 = 16;

/// An ordinary publish runs fewer, and is one unit of work.
const STATEMENTS_PER_WORK: u64 = 8;
/// The shard is told of a request whose statements take this much.
const COSTLY_WORK: u64 = 8;

#[derive(Default)]
pub struct GroupCommit {
    /// So many requests are committed one by one, to find the one that does not fit.
    to_isolate: usize,
    refused: u64,
}

impl GroupCommit {
    /// The requests that were refused for want of room or of a working disk.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// Answers some of the requests that wait, and gives the work of the commit if it has made one.
    /// After an error they all still wait.
    pub fn run(
        &mut self,
        store: &mut Store,
        shards: &mut Shards,
        exports: &mut Exports,
        heap: &HeapGauge,
    ) -> Result<Option<u64>, Error> {
        let is_isolating = self.to_isolate > 0;
        let batch = shards.next_batch(if is_isolating { 1 } else { MAX_REQUESTS });
        let had_whole_log = store.database().is_log_empty();
        let mut work = None;
        let outcome = apply(store, shards, &batch, memory::batch_bytes(heap)).and_then(|replies| {
            let before = store.statements_run();
            if !is_isolating && store.has_lost_wills() {
                store.publish_lost_wills()?;
            }
            let max_rows = EXPORT_ROWS_PER_SWEEP_ROW * own_rows(&batch) + 2 * store.added_rows();
            let applied = match !is_isolating && store.is_writable() {
                true => Some(exports.apply(store, max_rows)?),
                false => None,
            };
            // A batch that has only read is not made to wait for a flush.
            if !is_isolating && (batch.is_empty() || store.has_changes()) {
                store.sweep(sweep_rows(&batch, store))?;
            }
            let unasked = (store.statements_run() - before) / STATEMENTS_PER_WORK;
            let asked = batch.iter().zip(&replies).map(|(&waiting, (_, work))| {
                let bytes = shards.request(waiting).tail().map_or(0, |tail| tail.len());
                work + (bytes / BYTES_PER_WORK) as u64
            });
            work = store.has_changes().then(|| unasked + asked.sum::<u64>());
            commit(store, shards)?;
            applied.into_iter().for_each(|applied| exports.note_committed(applied));
            Ok(replies)
        });
        let replies = match (outcome.inspect_err(|_| store.roll_back()), &batch[..]) {
            (Ok(replies), _) => replies,
            (Err(Error::NoRoom), [_, ..]) if !is_isolating => {
                self.to_isolate = batch.len();
                return store.database().checkpoint().map(|()| None);
            }
            // One request, or the zeroing of what the sweep deletes, may take most of the log.
            (Err(Error::NoRoom), _) if !had_whole_log => {
                return store.database().checkpoint().map(|()| None);
            }
            (Err(Error::NoRoom), &[only]) => {
                work = None;
                Vec::from([(store.refuse(shards.request(only)), 1)])
            }
            (Err(error), _) => {
                batch.iter().for_each(|&waiting| shards.mark_failed_write(waiting));
                return Err(error);
            }
        };
        self.to_isolate = self.to_isolate.saturating_sub(1);
        for (waiting, (reply, own_work)) in batch.into_iter().zip(replies) {
            if own_work >= COSTLY_WORK {
                shards.notify_of_cost(waiting, own_work as u32);
            }
            self.refused +=
                u64::from(matches!(reply.answer, Answer::Full | Answer::InDoubt { .. }));
            shards.answer(waiting, reply);
        }
        Ok(work)
    }
}

/// Every client waits for a commit, so it has little of the sweep's work. But it can always delete
/// more than it adds, or garbage could fill the disk.
fn sweep_rows(batch: &[Waiting], store: &Store) -> u32 {
    own_rows(batch) + 2 * store.added_rows().max(batch.len() as u32)
}

fn own_rows(batch: &[Waiting]) -> u32 {
    if batch.is_empty() { SWEEP_ROWS_ALONE } else { SWEEP_ROWS_WITH_REQUESTS }
}

/// Applies requests from the start of the batch, until the transaction or the replies are large.
/// Gives each reply with the work of its statements.
fn apply(
    store: &mut Store,
    shards: &Shards,
    batch: &[Waiting],
    max_reply_bytes: usize,
) -> Result<Vec<(Reply, u64)>, Error> {
    let (mut replies, mut reply_bytes) = (Vec::new(), 0);
    for &waiting in batch {
        let before = store.statements_run();
        let reply = store.serve(shards.request(waiting))?;
        reply_bytes += reply.bytes();
        replies.push((reply, 1 + (store.statements_run() - before) / STATEMENTS_PER_WORK));
        if reply_bytes >= max_reply_bytes || store.is_transaction_large() {
            break;
        }
    }
    Ok(replies)
}

/// Commits, and tells the shards what they must know before any answer.
pub fn commit(store: &mut Store, shards: &mut Shards) -> Result<(), Error> {
    let Changes { interests, evictions, groups } = store.commit()?;
    shards.notify_of_interests(interests);
    evictions.iter().for_each(|eviction| shards.evict(eviction));
    groups.iter().for_each(|key| shards.notify_of_group(key));
    store.take_unrouted_wills().iter().for_each(|will| shards.send_will(will));
    store.pause_wills(!shards.take_wills());
    Ok(())
}
