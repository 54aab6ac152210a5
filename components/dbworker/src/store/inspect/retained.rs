//! Retained messages, a page of topics at a time.

use alloc::collections::btree_map::{BTreeMap, Entry};
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_ipc::admin::{AdminResponse, PAGE_BYTES, RetainedMessage, TopicCursor};
use bulkhead_sqlite::{Error, values};
use bulkhead_topic::matches;

use crate::store::columns::Owner;
use crate::store::inspect::inspector::{Inspector, PAGE_WORK, work_of};
use crate::store::retained::{self, Retained};
use crate::store::{messages, owners};

/// Each takes a look at its message, and perhaps a search for its owner's name.
const PAGE_MESSAGES: usize = 256;

pub struct Found {
    pub topic: String,
    /// Of its topic, properties and payload.
    pub bytes: u64,
    /// Just before it.
    pub place: TopicCursor,
    row: Retained,
}

/// What becomes of the messages that are found, since a cursor counts those that stay.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    List,
    /// But none that was stored after this position.
    Delete {
        latest: u64,
    },
}

impl Inspector<'_> {
    pub fn retained(self, filter: &str, from: &TopicCursor) -> Result<AdminResponse, Error> {
        let (found, next) = self.find_retained(filter, from, Purpose::List)?;
        let (mut messages, mut names) = (Vec::new(), BTreeMap::new());
        for Found { topic, bytes, row, .. } in found {
            let owner = row.owner.map(|owner| Owner(owner.get()));
            let mut name = owner.and_then(|owner| owners::name_in_topic(owner, &topic));
            if let Some(owner) = owner.filter(|_| name.is_none()) {
                name = match names.entry(owner) {
                    Entry::Occupied(known) => Clone::clone(known.get()),
                    Entry::Vacant(place) => place.insert(self.known_name(owner)?).clone(),
                };
            }
            let select = "SELECT unix_ms FROM message WHERE id = ?";
            let found = self.txn.sql().integers(select, values![row.message])?;
            let age_s = found.map_or(0, |[unix_ms]| self.seconds_since(unix_ms));
            messages.push(RetainedMessage { topic, qos: row.qos, bytes, age_s, owner: name });
        }
        let latest = self.txn.counters.last_position().map_or(0, |position| position.get());
        Ok(AdminResponse::Retained { messages, latest, next })
    }

    /// The place of each, and that of the next page, hold once those before it are deleted.
    pub fn deletable_retained(
        self,
        filter: &str,
        from: &TopicCursor,
        latest: u64,
    ) -> Result<(Vec<Found>, Option<TopicCursor>), Error> {
        self.find_retained(filter, from, Purpose::Delete { latest })
    }

    fn find_retained(
        self,
        filter: &str,
        from: &TopicCursor,
        purpose: Purpose,
    ) -> Result<(Vec<Found>, Option<TopicCursor>), Error> {
        // Without its last slash, as the parent of a `#` matches too.
        let stem = filter.find(['+', '#']).map_or(filter, |at| &filter[..at.saturating_sub(1)]);
        let mut place = from.clone();
        place.move_to(stem);
        let (first, mut to_skip) = (place.start.clone(), place.skipped);
        let (mut found, mut next, mut work, mut page_bytes) = (Vec::new(), None, 0, 0);
        retained::visit_from(self.txn.sql(), &first, |topic, row| {
            if topic > stem && !topic.starts_with(stem) {
                return Ok(Break(()));
            }
            if to_skip > 0 && topic.starts_with(&first) {
                to_skip -= 1;
                return Ok(Continue(()));
            }
            place.move_to(topic);
            if work >= PAGE_WORK || found.len() == PAGE_MESSAGES || page_bytes >= PAGE_BYTES {
                next = Some(place.clone());
                return Ok(Break(()));
            }
            work += work_of(topic.as_bytes());
            let is_wanted = matches(filter, topic)
                && match purpose {
                    Purpose::List => true,
                    Purpose::Delete { latest } => row.message.0 <= latest,
                };
            if is_wanted {
                let bytes = messages::content_bytes(self.txn.sql(), row.message)?;
                page_bytes += topic.len();
                found.push(Found { topic: topic.into(), bytes, place: place.clone(), row });
            }
            place.skipped += u64::from(!is_wanted || purpose == Purpose::List);
            Ok(Continue(()))
        })?;
        Ok((found, next))
    }
}
