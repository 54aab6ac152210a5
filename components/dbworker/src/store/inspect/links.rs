//! The queues of bridges and exports, and the messages that they have set aside.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_ipc::admin::{
    AdminResponse, Bytes, LinkQueue, MAX_PEEKED_MESSAGES, MAX_RESPONSE_BYTES, MAX_WARNINGS,
    NumberRange, SetAsideMessage,
};
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, EXPORT_CLIENT_ID, link_key};
use bulkhead_sqlite::{Error, values};

use crate::store::columns::{MAX_INTEGER, MessageId, SessionRow};
use crate::store::inspect::inspector::{Inspector, names_of};
use crate::store::pressure::{FULL, Subject};
use crate::store::queues::{LinkRow, Queue};

/// Of those that the settings no longer have. `bulkhead sessions` lists them all.
const MAX_REPORTED_REMOVED_LINKS: usize = 16;

impl Inspector<'_> {
    /// It reads a few rows for each link, however long the queues are.
    pub fn link_queues(self) -> Result<Vec<LinkQueue>, Error> {
        let (removed, present): (Vec<_>, Vec<_>) =
            LinkRow::all(self.txn.sql())?.into_iter().partition(|link| link.is_removed);
        let mut queues = Vec::<LinkQueue>::new();
        for link in present.into_iter().chain(removed.into_iter().take(MAX_REPORTED_REMOVED_LINKS))
        {
            let queue = self.link_queue(link)?;
            // A bridge may have left its name to an export.
            let is_named = queues.iter().any(|other| other.name == queue.name);
            if !link.is_removed || (!is_named && queue.messages + queue.set_aside_messages > 0) {
                queues.push(queue);
            }
        }
        Ok(queues)
    }

    fn link_queue(self, link: LinkRow) -> Result<LinkQueue, Error> {
        let queue = Queue::load(self.txn.sql(), link.session)?;
        let select = "SELECT unix_ms FROM queue CROSS JOIN message ON id = message \
                      WHERE session = ? ORDER BY position LIMIT 1";
        let oldest = self.txn.sql().integers(select, values![link.session])?;
        let (size, level) = (self.size_of(&queue)?, self.level_of(&queue)?);
        // One publisher's part of a queue is full before the queue is.
        let is_refusing = self.txn.pressure.entries().iter().any(|entry| {
            let held_then = entry.refusal.as_ref().map(|refusal| refusal.bytes);
            entry.subject == Subject::Queue(link.session)
                && held_then.is_some_and(|then| level.charge >= then)
        });
        Ok(LinkQueue {
            name: names_of(&queue.key).2.identity.into(),
            messages: size.messages,
            bytes: size.bytes,
            oldest_unix_s: oldest.map(|[unix_ms]| unix_ms / 1000),
            set_aside_messages: link.set_aside,
            is_full: !link.is_removed && (is_refusing || level.fill == FULL),
        })
    }

    /// Of the links that were removed. `LinkStatus::warning` speaks for the others.
    pub fn warnings_of_links(self) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        for link in LinkRow::all(self.txn.sql())? {
            let queue = Queue::load(self.txn.sql(), link.session)?;
            let (_, _, names) = names_of(&queue.key);
            let (kind, name) = (names.client_id, names.identity);
            let (messages, held) = (self.size_of(&queue)?.messages, Bytes(queue.held()));
            if link.is_removed && messages + link.set_aside > 0 {
                warnings.push(format!(
                    "the settings lack the {kind} {name:?}, whose {} messages ({held}) are kept \
                     until it returns; `bulkhead sessions delete --id {}` removes them",
                    messages + link.set_aside,
                    self.id_of(link.session)?,
                ));
            }
            if warnings.len() == MAX_WARNINGS {
                break;
            }
        }
        Ok(warnings)
    }

    /// The session of the link with that name: the one in the settings, or else one that was.
    pub fn link_named(self, name: &str) -> Result<Option<SessionRow>, Error> {
        let mut found = Vec::new();
        for kind in [BRIDGE_CLIENT_ID, EXPORT_CLIENT_ID] {
            if let Some(session) = self.sessions.find(self.txn.sql(), &link_key(name, kind))? {
                found.extend(LinkRow::find(self.txn.sql(), session)?);
            }
        }
        Ok(found.into_iter().min_by_key(|link| link.is_removed).map(|link| link.session))
    }

    pub fn set_aside(
        self,
        session: SessionRow,
        range: NumberRange,
        payload_bytes: u16,
    ) -> Result<AdminResponse, Error> {
        let (mut messages, mut bytes, mut next) = (Vec::new(), 0, None);
        let select = "SELECT number, unix_ms, message, reason FROM set_aside \
                      WHERE session = ? AND number BETWEEN ? AND ? ORDER BY number";
        let [first, last] = [range.first, range.last].map(|end| end.min(MAX_INTEGER));
        self.txn.sql().query(select, values![session, first, last], |row| {
            let [number, unix_ms, message] = row.integers();
            // The next one may have the longest topic and payload.
            if messages.len() == MAX_PEEKED_MESSAGES.into() || bytes >= MAX_RESPONSE_BYTES / 2 {
                next = Some(number);
                return Ok::<_, Error>(Break(()));
            }
            let (reason, message) =
                (row.text(3)?, self.message(MessageId(message), payload_bytes)?);
            bytes += reason.len() + message.topic.len() + message.payload.len();
            messages.push(SetAsideMessage { number, unix_ms, reason: reason.into(), message });
            Ok(Continue(()))
        })?;
        Ok(AdminResponse::SetAside { messages, next })
    }
}
