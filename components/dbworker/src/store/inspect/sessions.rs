//! Sessions and groups, with their queues.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_ipc::admin::{
    AdminResponse, MAX_PEEKED_MESSAGES, MAX_RESPONSE_BYTES, PAGE_BYTES, PAGE_ROWS, Rank, Selection,
    SessionName, SessionQuery, StoredSession, Totals,
};
use bulkhead_protocol_mqtt::store::SessionId;
use bulkhead_sqlite::{Error, values};

use crate::store::columns::{SessionRow, Size};
use crate::store::inspect::inspector::{Inspector, PAGE_WORK, names_of, work_of};
use crate::store::key;
use crate::store::queues::{self, Queue};

/// The filters of one session that are listed.
const MAX_FILTER_BYTES: usize = 4096;
/// Of loading a queue, and of each of its cursors.
const QUEUE_WORK: u64 = 4;

impl Inspector<'_> {
    pub fn sessions(self, query: &SessionQuery, after: u64) -> Result<AdminResponse, Error> {
        let (mut sessions, mut selected, mut next) = (Vec::new(), Totals::default(), None);
        let (mut work, mut bytes) = (0, 0);
        let range = match query.selection {
            Selection::Id(id) => self.row(id).map_or((0, 0), |row| (row.0, row.0)),
            Selection::Matching(_) | Selection::ClientId(_) | Selection::AwayFor { .. } => {
                let last = 1 << SessionId::LOSSES_SHIFT;
                (after % last + 1, last)
            }
        };
        let select = "SELECT id, left_ms, last_holder, key FROM session \
                      WHERE id BETWEEN ? AND ? ORDER BY id";
        self.txn.sql().query(select, values![range.0, range.1], |row| {
            let ([session, left_ms, last_holder], key) = (row.integers(), row.bytes(3)?);
            let (id, (_, _, names)) = (self.id_of(SessionRow(session))?, names_of(key));
            let away_s = self.away_s_of(key, left_ms, last_holder)?;
            work += work_of(key);
            // A link is deleted only by its name.
            let counted_away_s = away_s.filter(|_| !key::is_link(key));
            if query.selection.has(id, names.identity, names.client_id, counted_away_s) {
                let queue = Queue::load(self.txn.sql(), SessionRow(session))?;
                let size = self.size_of(&queue)?;
                work += QUEUE_WORK * (1 + queue.cursors);
                selected.add(Totals { sessions: 1, messages: size.messages, bytes: size.bytes });
                if query.wants(Rank::new(size.bytes, id)) {
                    let described = self.describe(&queue, size, away_s)?;
                    bytes += page_bytes(&described);
                    sessions.push(described);
                }
            }
            if work < PAGE_WORK && sessions.len() < PAGE_ROWS && bytes < 2 * PAGE_BYTES {
                return Ok::<_, Error>(Continue(()));
            }
            next = (range.0 != range.1).then_some(id);
            Ok(Break(()))
        })?;
        Ok(AdminResponse::StoredSessions { sessions, selected, next })
    }

    pub fn named_sessions(self, names: &[SessionName]) -> Result<AdminResponse, Error> {
        let (mut sessions, mut selected, mut next) = (Vec::new(), Totals::default(), None);
        let (mut work, mut bytes) = (0, 0);
        for (index, name) in (0..).zip(names) {
            if work >= PAGE_WORK || bytes >= 2 * PAGE_BYTES {
                next = Some(index);
                break;
            }
            work += QUEUE_WORK;
            let mut key = key::of_identity(name.login, &name.identity);
            key.extend_from_slice(name.client_id.as_bytes());
            let Some(row) = self.sessions.find(self.txn.sql(), &key)? else { continue };
            let queue = Queue::load(self.txn.sql(), row)?;
            let described = self.describe(&queue, self.size_of(&queue)?, self.away_s(row)?)?;
            work += QUEUE_WORK * queue.cursors;
            bytes += page_bytes(&described);
            selected.add(described.totals());
            sessions.push(described);
        }
        Ok(AdminResponse::StoredSessions { sessions, selected, next })
    }

    pub fn peek(self, id: u64, most: u16, payload_bytes: u16) -> Result<AdminResponse, Error> {
        let Some(row) = self.row(id) else {
            return Ok(AdminResponse::Failed("the session has just ended".into()));
        };
        let (sql, most) = (self.txn.sql(), most.min(MAX_PEEKED_MESSAGES).into());
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for id in queues::peek(sql, &self.sessions.logs, &Queue::load(sql, row)?, most)? {
            let message = self.message(id, payload_bytes)?;
            bytes += message.topic.len() + message.payload.len();
            messages.push(message);
            // The next one may have the longest topic and payload.
            if bytes >= MAX_RESPONSE_BYTES / 2 {
                break;
            }
        }
        Ok(AdminResponse::Messages(messages))
    }

    /// The session and what it has queued, if it is there and has been away for that long.
    pub fn deletable(
        self,
        id: u64,
        away_for_s: Option<u64>,
    ) -> Result<Option<(SessionRow, Totals)>, Error> {
        let Some(row) = self.row(id) else { return Ok(None) };
        let queue = Queue::load(self.txn.sql(), row)?;
        if self.away_s(row)?.filter(|_| !key::is_link(&queue.key)) < away_for_s {
            return Ok(None);
        }
        let Size { messages, bytes } = self.size_of(&queue)?;
        Ok(Some((row, Totals { sessions: 1, messages, bytes })))
    }

    fn row(self, id: u64) -> Option<SessionRow> {
        self.sessions.locate(SessionId::new(id)?).ok()
    }

    pub(super) fn id_of(self, row: SessionRow) -> Result<u64, Error> {
        self.sessions.id_of(row).map(SessionId::get).ok_or(Error::Corrupt)
    }

    pub(super) fn size_of(self, queue: &Queue) -> Result<Size, Error> {
        let backlog = queues::backlog(self.txn.sql(), &self.sessions.logs, queue)?;
        Ok(backlog.plus(Size { messages: queue.retained(), bytes: 0 }))
    }

    pub(super) fn away_s(self, row: SessionRow) -> Result<Option<u64>, Error> {
        let select = "SELECT left_ms, last_holder, key FROM session WHERE id = ?";
        let found = self.txn.sql().first(select, values![row], |row| {
            self.away_s_of(row.bytes(2)?, row.integer(0), row.integer(1))
        });
        found?.ok_or(Error::Corrupt)
    }

    /// Where the time of leaving is not known, it is too short and never too long.
    fn away_s_of(self, key: &[u8], left_ms: u64, last_holder: u64) -> Result<Option<u64>, Error> {
        // No shard opens an export's session.
        if key::is_export(key) && self.sessions.routes().iter().any(|route| *route.key == *key) {
            return Ok(None);
        }
        let since_ms = match left_ms {
            0 if !self.sessions.holders().is_column_gone(last_holder) => return Ok(None),
            0 => self.last_welcome_ms,
            1 => match self.txn.sql().integers("SELECT migrated_ms FROM state", &[])? {
                Some([0]) | None => self.txn.now_ms(),
                Some([migrated_ms]) => migrated_ms,
            },
            _ => left_ms,
        };
        Ok(Some(self.seconds_since(since_ms)))
    }

    fn describe(
        self,
        queue: &Queue,
        size: Size,
        away_s: Option<u64>,
    ) -> Result<StoredSession, Error> {
        let (is_group, login, names) = names_of(&queue.key);
        let filters = match is_group {
            true => Vec::from([cut(names.client_id)]),
            false => self.first_filters(queue.session)?,
        };
        Ok(StoredSession {
            id: self.id_of(queue.session)?,
            is_group,
            name: SessionName::listed(login, names.identity, names.client_id),
            subscriptions: queue.subscriptions as u32,
            filters,
            queued_messages: size.messages,
            queued_bytes: size.bytes,
            away_s,
        })
    }

    fn first_filters(self, session: SessionRow) -> Result<Vec<String>, Error> {
        let (mut filters, mut bytes) = (Vec::new(), 0);
        let select = "SELECT filter FROM subscription WHERE session = ? ORDER BY filter";
        self.txn.sql().query(select, values![session], |row| {
            let filter = row.text(0)?;
            bytes += filter.len();
            if bytes > MAX_FILTER_BYTES && !filters.is_empty() {
                return Ok::<_, Error>(Break(()));
            }
            filters.push(cut(filter));
            Ok(Continue(()))
        })?;
        Ok(filters)
    }
}

fn cut(filter: &str) -> String {
    filter[..filter.floor_char_boundary(MAX_FILTER_BYTES)].into()
}

fn page_bytes(session: &StoredSession) -> usize {
    session.name.bytes() + session.filters.iter().map(|filter| 1 + filter.len()).sum::<usize>()
}
