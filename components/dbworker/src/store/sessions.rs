//! Sessions and their subscriptions.

use core::ops::ControlFlow;

use bulkhead_ipc::messages::store::{FromStore, MAX_SUBSCRIPTIONS, Outcome, SessionId};
use bulkhead_routing::{Shared, join};
use bulkhead_sqlite::{Error, values};

use super::index::text;
use super::room::has_heap_for_index;
use super::{FULL, Failure, Items, Store};

/// The id that a shard is given holds the number of losses from this bit on. So a client that is
/// connected during a loss finds its session gone, and learns what is left by connecting again.
const LOSSES_SHIFT: u32 = 56;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub max_messages: u32,
    /// Of topics and payloads.
    pub max_bytes: u64,
    pub refuses: bool,
}

impl Store {
    /// Turns a row's id into a shard's, and back.
    fn translate(&self, id: u64) -> u64 {
        id ^ u64::from(self.database.root().losses) << LOSSES_SHIFT
    }

    /// The session's row, and its slot in the index.
    pub(super) fn locate(&self, session: SessionId) -> Result<(u64, u32), Failure> {
        let id = self.translate(session);
        Ok((id, self.index.slot_of(id).ok_or(Failure::Refused(Outcome::Gone))?))
    }

    fn find(&self, key: &[u8]) -> Result<Option<u64>, Error> {
        for id in self.index.candidates(key) {
            let select = "SELECT id FROM session WHERE id = ? AND key = ?";
            if self.sql().integers::<1>(select, values![id, key])?.is_some() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    pub(super) fn open(
        &mut self,
        key: &[u8],
        limits: Limits,
        items: &mut Items,
    ) -> Result<(Outcome, SessionId), Failure> {
        let Limits { max_messages, max_bytes, refuses } = limits;
        let Some(id) = self.find(key)? else {
            has_heap_for_index(&self.heap).then_some(()).ok_or(FULL)?;
            self.begin_adding(key.len(), 1)?;
            let id = self.next_position();
            self.index.add(id, key).map_err(|_| FULL)?;
            self.sql().execute(
                "INSERT INTO session (id, key, max_messages, max_bytes, refuses) \
                 VALUES (?, ?, ?, ?, ?)",
                values![id, key, max_messages, max_bytes, refuses],
            )?;
            return Ok((Outcome::Done, self.translate(id)));
        };
        let select = "SELECT qos, filter FROM subscription WHERE session = ?";
        self.sql().query(select, values![id], |row| {
            let filter = join(&[row.bytes(1)?], &self.heap).map_err(|_| FULL)?;
            items.try_reserve(1).map_err(|_| FULL)?;
            items.push((FromStore::Subscription { qos: row.integer(0) as u8 }, filter));
            Ok::<_, Failure>(ControlFlow::Continue(()))
        })?;
        if self.queue(id)?.limits != limits {
            self.begin()?;
            self.sql().execute(
                "UPDATE session SET max_messages = ?, max_bytes = ?, refuses = ? WHERE id = ?",
                values![max_messages, max_bytes, refuses, id],
            )?;
        }
        Ok((Outcome::Resumed, self.translate(id)))
    }

    /// Its queue may be too long for one transaction, and is left to [`Self::tidy`].
    pub(super) fn discard(&mut self, key: &[u8]) -> Result<(), Failure> {
        let Some(id) = self.find(key)? else { return Ok(()) };
        self.begin()?;
        self.index.discard(id);
        self.is_untidy = true;
        let statements = [
            "DELETE FROM session WHERE id = ?",
            "DELETE FROM subscription WHERE session = ?",
            "DELETE FROM receipt WHERE session = ?",
            "INSERT INTO abandoned VALUES (?)",
        ];
        Ok(statements.into_iter().try_for_each(|sql| self.sql().execute(sql, values![id]))?)
    }

    /// Without a QoS, it unsubscribes.
    pub(super) fn subscribe(
        &mut self,
        session: SessionId,
        tail: &Shared,
        qos: Option<u8>,
    ) -> Result<(), Failure> {
        let ((id, slot), filter) = (self.locate(session)?, text(tail));
        let select = "SELECT qos FROM subscription WHERE session = ? AND filter = ?";
        let before = self.sql().integers(select, values![id, filter])?.map(|[qos]| qos as u8);
        let queued_qos = qos.unwrap_or(0);
        let retained = if queued_qos > 0 { self.count_retained(filter)? } else { 0 };
        if before == qos && retained == 0 {
            return Ok(());
        }

        let mut queue = self.queue(id)?;
        let is_new = before.is_none();
        let is_too_many = queue.subscriptions >= MAX_SUBSCRIPTIONS.into();
        if (is_new && (is_too_many || !has_heap_for_index(&self.heap)))
            || (retained > 0 && !queue.takes_retained())
        {
            return Err(FULL);
        }
        if is_new || retained > 0 {
            self.begin_adding(filter.len(), retained)?;
        } else {
            self.begin()?;
        }
        self.index.subscribe(slot, tail, before.unwrap_or(0), queued_qos).map_err(|_| FULL)?;
        if let Some(qos) = qos {
            let insert = "INSERT OR REPLACE INTO subscription VALUES (?, ?, ?, NULL)";
            self.sql().execute(insert, values![id, filter, qos])?;
            queue.subscriptions += u64::from(is_new);
        } else {
            let delete = "DELETE FROM subscription WHERE session = ? AND filter = ?";
            self.sql().execute(delete, values![id, filter])?;
            queue.subscriptions = queue.subscriptions.saturating_sub(1);
        }
        if retained > 0 {
            self.queue_retained(&mut queue, filter, queued_qos)?;
        }
        Ok(self.save(&queue)?)
    }
}
