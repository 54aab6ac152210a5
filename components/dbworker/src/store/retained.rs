//! Retained messages, in the order of their topics.

use alloc::rc::Rc;
use core::ops::ControlFlow::{self, Break, Continue};

use bulkhead_ipc::messages::store::FromStore;
use bulkhead_routing::Shared;
use bulkhead_sqlite::{Connection, Error, Row, values};
use bulkhead_topic::matches;

use super::messages::hold;
use super::queues::{Entry, Queue};
use super::{Page, Store};

/// The retained topics that one page may look at, whether they match or not.
const SCAN_CANDIDATES: usize = 4096;

struct Candidate<'a> {
    topic: &'a str,
    message: u64,
    qos: u8,
}

impl Candidate<'_> {
    fn is_queued_for(&self, filter: &str) -> bool {
        self.qos > 0 && matches(filter, self.topic)
    }
}

/// Visits the topics beyond `after` that agree with `filter` up to its first wildcard.
fn candidates(
    sql: &Connection,
    filter: &str,
    after: &str,
    mut visit: impl FnMut(Candidate<'_>) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let wildcard = filter.find(['+', '#']);
    let literal = &filter[..wildcard.unwrap_or(filter.len())];
    let mut visit = |row: &Row<'_>, prefix: &str| {
        let ([message, qos], topic) = (row.integers(), row.text(2)?);
        match topic.starts_with(prefix) {
            true if topic == after => Ok(Continue(())),
            true => visit(Candidate { topic, message, qos: qos as u8 }),
            false => Ok(Break(())),
        }
    };
    // The parent of a `#` matches too, and other topics may sort between it and its children.
    let whole = if wildcard.is_some() { literal.strip_suffix('/') } else { Some(literal) };
    if let Some(whole) = whole.filter(|&whole| whole > after) {
        let select = "SELECT message, qos, topic FROM retained WHERE topic = ?";
        if sql.first(select, values![whole], |row| visit(row, whole))? == Some(Break(())) {
            return Ok(());
        }
    }
    if wildcard.is_none() {
        return Ok(());
    }
    let select = "SELECT message, qos, topic FROM retained WHERE topic >= ? ORDER BY topic";
    sql.query(select, values![literal.max(after)], |row| visit(row, literal))
}

impl Store {
    pub(super) fn retained_on(&self, topic: &str) -> Result<Option<u64>, Error> {
        let select = "SELECT message FROM retained WHERE topic = ?";
        Ok(self.sql().integers(select, values![topic])?.map(|[message]| message))
    }

    /// `new` is a message and its QoS.
    pub(super) fn set_retained(
        &mut self,
        topic: &str,
        old: Option<u64>,
        new: Option<(u64, u8)>,
    ) -> Result<(), Error> {
        let count = self.state.retained + u64::from(new.is_some());
        self.state.retained = count.saturating_sub(old.is_some().into());
        old.map_or(Ok(()), |old| self.release(old))?;
        match new {
            Some((message, qos)) => self.sql().execute(
                "INSERT OR REPLACE INTO retained VALUES (?, ?, ?)",
                values![topic, message, qos],
            ),
            None => self.sql().execute("DELETE FROM retained WHERE topic = ?", values![topic]),
        }
    }

    /// Fills a page, and gives the topic after which the next one starts, if there may be one.
    pub(super) fn scan(
        &self,
        filter: &str,
        after: &str,
        mut page: Page<'_>,
    ) -> Result<Option<Shared>, Error> {
        let (mut seen, mut last) = (0, None);
        candidates(self.sql(), filter, after, |found| {
            if matches(filter, found.topic) {
                page.add(FromStore::Retained, self.read_message(found.message)?.0);
            }
            seen += 1;
            if !page.is_full() && seen < SCAN_CANDIDATES {
                return Ok(Continue(()));
            }
            last = Some(Rc::new(found.topic.into()));
            Ok(Break(()))
        })?;
        Ok(last)
    }

    /// How many would join a queue that subscribes to `filter`.
    pub(super) fn count_retained(&self, filter: &str) -> Result<usize, Error> {
        let mut count = 0;
        candidates(self.sql(), filter, "", |found| {
            count += usize::from(found.is_queued_for(filter));
            Ok(Continue(()))
        })?;
        Ok(count)
    }

    pub(super) fn queue_retained(
        &mut self,
        queue: &mut Queue,
        filter: &str,
        qos: u8,
    ) -> Result<(), Error> {
        let (sql, state) = (self.database.sql(), &mut self.state);
        candidates(sql, filter, "", |found| {
            if found.is_queued_for(filter) {
                (state.position, state.queued) = (state.position + 1, state.queued + 1);
                let (position, message, qos) = (state.position, found.message, found.qos.min(qos));
                queue.push(sql, Entry { position, message, bytes: 0, qos, is_retained: true })?;
                hold(sql, message)?;
            }
            Ok(Continue(()))
        })
    }
}
