//! The table `ending`: the last sessions that were ended because their queues were full. And the
//! word, for the shards and the log, of each session that the store has ended.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow;

use bulkhead_ipc::Shared;
use bulkhead_protocol_mqtt::store::SessionId;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::Size;
use crate::store::key;
use crate::store::transaction::Transaction;

const MAX_ROWS: u64 = 256;
/// A longer key is cut off, within its client id.
const MAX_KEY_BYTES: usize = 400;
/// The log names no more sessions than this in any period. The counter has them all.
const LINES_PER_PERIOD: u32 = 16;
const PERIOD_MS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    QueueFull,
    /// By an operator.
    Deleted,
    /// The queue of one of its shared groups is gone.
    GroupEnded,
}

/// A row.
pub struct Ended<'a> {
    pub key: &'a [u8],
    pub unix_ms: u64,
    /// Of the queue that went with it.
    pub lost: Size,
}

/// A session whose client may be connected, and then must be closed.
pub struct Eviction {
    pub session: SessionId,
    pub key: Shared,
}

#[derive(Default)]
pub struct Endings {
    evictions: Vec<Eviction>,
    /// For the log, once they are committed.
    lines: Vec<(Rc<[u8]>, Size)>,
    period_end_ms: u64,
    lines_in_period: u32,
}

impl Endings {
    pub fn evict(&mut self, session: SessionId, key: &[u8]) {
        self.evictions.push(Eviction { session, key: Rc::new(key.into()) });
    }

    pub fn record(&mut self, txn: &mut Transaction, key: &[u8], lost: Size) -> Result<(), Error> {
        let (key, now_ms) = (key::shortened(key, MAX_KEY_BYTES), txn.now_ms());
        txn.counters.ended_sessions += 1;
        txn.sql().execute(
            "INSERT INTO ending (key, unix_ms, messages, bytes) VALUES (?, ?, ?, ?)",
            values![key, now_ms, lost.messages, lost.bytes],
        )?;
        let delete = "DELETE FROM ending WHERE number <= (SELECT max(number) FROM ending) - ?";
        txn.sql().execute(delete, values![MAX_ROWS])?;
        if now_ms >= self.period_end_ms {
            (self.period_end_ms, self.lines_in_period) = (now_ms + PERIOD_MS, 0);
        }
        if self.lines_in_period < LINES_PER_PERIOD {
            self.lines_in_period += 1;
            self.lines.push((key.into(), lost));
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Vec<Eviction> {
        for (key, Size { messages, bytes }) in self.lines.drain(..) {
            let name = describe(&key);
            log::warn!(
                "{name} is ended for a full queue, with {messages} messages of {bytes} bytes"
            );
        }
        core::mem::take(&mut self.evictions)
    }

    pub fn roll_back(&mut self) {
        self.evictions.clear();
        self.lines.clear();
    }
}

fn describe(key: &[u8]) -> String {
    match (key::client(key), key::group_filter(key)) {
        (Some((_, names)), _) => {
            alloc::format!("the session {:?} of {:?}", names.client_id, names.identity)
        }
        (None, filter) => alloc::format!("a shared group on {:?}", filter.unwrap_or_default()),
    }
}

/// The newest comes first.
pub fn visit(
    sql: &Connection,
    mut visit: impl FnMut(Ended<'_>) -> ControlFlow<()>,
) -> Result<(), Error> {
    sql.query("SELECT unix_ms, messages, bytes, key FROM ending ORDER BY number DESC", &[], |row| {
        let [unix_ms, messages, bytes] = row.integers();
        Ok(visit(Ended { key: row.bytes(3)?, unix_ms, lost: Size { messages, bytes } }))
    })
}
