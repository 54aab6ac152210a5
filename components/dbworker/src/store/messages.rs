//! A publish as one record: its payload is stored once, and goes when its last holder lets go.

use bulkhead_database as database;
use bulkhead_ipc::messages::store::Message;
use bulkhead_routing::{Shared, join};
use bulkhead_sqlite::{Connection, Error, values};
use bulkhead_topic::matches;

use super::queues::Entry;
use super::{FULL, Failure, Store};

/// The rows that one transaction clears away.
const TIDY_ROWS: usize = 2048;
/// A telemetry log that is this far behind may not fill more than half of the store.
const MAX_UNLOGGED: u64 = 4096;

impl Store {
    pub(super) fn publish(&mut self, message: &Message<'_>) -> Result<(), Failure> {
        let Message { topic, payload, qos, retain } = *message;
        let subscribers = match qos {
            0 => Default::default(),
            _ => self.index.subscribers(topic).map_err(|_| FULL)?,
        };
        let is_logged = self.telemetry_topics.iter().any(|filter| matches(filter, topic));
        let replaced = if retain { self.retained_on(topic)? } else { None };
        let is_kept = retain && !payload.is_empty();
        let is_passed_on = is_logged || !subscribers.is_empty();
        if !is_passed_on && !is_kept && replaced.is_none() {
            return Ok(());
        }

        let bytes = (topic.len() + payload.len()) as u64;
        for subscriber in &subscribers {
            let queue = self.queue(subscriber.id)?;
            if queue.limits.refuses && !queue.has_room(bytes) {
                return Err(FULL);
            }
        }
        let backlog = self.state.next_offset.saturating_sub(self.logged_through);
        if is_logged && backlog > MAX_UNLOGGED && self.is_crowded() {
            return Err(FULL);
        }
        // A full store still takes what frees as much as it adds.
        if is_passed_on || (is_kept && self.payload_bytes(replaced)? < payload.len()) {
            self.begin_adding(bytes as usize, subscribers.len())?;
        } else {
            self.begin()?;
        }

        let id = self.next_position();
        let mut holders = u64::from(is_kept) + u64::from(is_logged);
        for subscriber in subscribers {
            let qos = qos.min(subscriber.qos);
            let entry = Entry { position: id, message: id, bytes, qos, is_retained: false };
            holders += u64::from(self.enqueue(subscriber.id, entry)?);
        }
        if retain {
            self.set_retained(topic, replaced, is_kept.then_some((id, qos)))?;
        }
        if is_logged {
            let insert = "INSERT INTO unlogged VALUES (?, ?)";
            self.sql().execute(insert, values![self.state.next_offset, id])?;
            self.state.next_offset += 1;
        }
        if holders > 0 {
            self.state.published += 1;
            self.sql().execute(
                "INSERT INTO message VALUES (?, ?, ?, ?, ?, NULL, NULL, ?)",
                values![id, self.state.unix_ms, qos, retain, topic, payload],
            )?;
        }
        if holders > 1 {
            self.sql().execute("INSERT INTO shared VALUES (?, ?)", values![id, holders])?;
        }
        Ok(())
    }

    fn payload_bytes(&self, message: Option<u64>) -> Result<usize, Error> {
        let select = "SELECT length(payload) FROM message WHERE id = ?";
        let found = self.sql().integers(select, values![message.unwrap_or(0)])?;
        Ok(found.map_or(0, |[bytes]| bytes as usize))
    }

    /// The message as a tail, and its Unix time in milliseconds.
    pub fn read_message(&self, id: u64) -> Result<(Shared, u64), Error> {
        let select = "SELECT unix_ms, qos, retain, topic, payload FROM message WHERE id = ?";
        let found = self.sql().first(select, values![id], |row| {
            let ([unix_ms, qos, retain], topic, payload) =
                (row.integers(), row.text(3)?, row.bytes(4)?);
            let head = Message { topic, payload, qos: qos as u8, retain: retain != 0 }.head();
            let tail = join(&[&head, topic.as_bytes(), payload], &self.heap);
            Ok((tail.map_err(|_| Error::NoMemory)?, unix_ms))
        });
        found?.ok_or(Error::Corrupt)
    }

    pub(super) fn release(&self, message: u64) -> Result<(), Error> {
        let select = "SELECT holders FROM shared WHERE message = ?";
        let statement = match self.sql().integers(select, values![message])? {
            None => "DELETE FROM message WHERE id = ?",
            Some([..=2]) => "DELETE FROM shared WHERE message = ?",
            Some(_) => "UPDATE shared SET holders = holders - 1 WHERE message = ?",
        };
        self.sql().execute(statement, values![message])
    }

    pub fn note_logged(&mut self, next_offset: u64) {
        self.logged_through = next_offset;
        self.state.next_offset = self.state.next_offset.max(next_offset);
        self.is_untidy = true;
    }

    pub fn is_untidy(&self) -> bool {
        self.is_untidy && self.is_writable
    }

    /// Deletes some of what the telemetry log has flushed, and of the queues of discarded sessions.
    pub fn tidy(&mut self) -> Result<(), database::Error> {
        let mut rows = TIDY_ROWS.min(self.database.max_changed_pages() as usize / 4);
        while self.is_untidy() && rows > 0 {
            self.is_untidy = self.tidy_row().map_err(|error| self.database.explain(error))?;
            rows -= 1;
        }
        Ok(())
    }

    /// Says whether there was one.
    fn tidy_row(&mut self) -> Result<bool, Error> {
        let select = "SELECT log_offset, message FROM unlogged WHERE log_offset < ? LIMIT 1";
        if let Some([offset, message]) =
            self.sql().integers(select, values![self.logged_through])?
        {
            self.database.begin()?;
            self.sql().execute("DELETE FROM unlogged WHERE log_offset = ?", values![offset])?;
            return self.release(message).map(|()| true);
        }
        let Some([session]) = self.sql().integers("SELECT session FROM abandoned LIMIT 1", &[])?
        else {
            return Ok(false);
        };
        self.database.begin()?;
        let select = "SELECT position, message FROM queue WHERE session = ? LIMIT 1";
        match self.sql().integers(select, values![session])? {
            Some([position, message]) => self.delete_entry(session, position, message)?,
            None => {
                self.sql().execute("DELETE FROM abandoned WHERE session = ?", values![session])?
            }
        }
        Ok(true)
    }
}

/// Counts one more holder. A message without a row in `shared` has one.
pub(super) fn hold(sql: &Connection, message: u64) -> Result<(), Error> {
    let upsert = "INSERT INTO shared VALUES (?, 2) ON CONFLICT DO UPDATE SET holders = holders + 1";
    sql.execute(upsert, values![message])
}
