//! Looks through the whole store for the queues and identities that are near a limit.
//!
//! A message shows that of its own queues. But after a start, or under new settings, none may come.

use core::ops::ControlFlow::{Break, Continue};

use bulkhead_sqlite::Error;

use crate::store::columns::SessionRow;
use crate::store::inspect::inspector::{Inspector, PAGE_WORK};
use crate::store::inspect::usage::Survey;
use crate::store::pressure::{Subject, WARNING_FILL};
use crate::store::queues::Queue;
use crate::store::transaction::MINIMUM_DISK_SHARE;

/// Of passing a session by. Nobody waits for the search, so its pages are short.
const SESSION_WORK: u64 = 8;
/// Of measuring a queue, and each of its cursors.
const QUEUE_WORK: u64 = 64;

/// How far it has come.
pub enum Search {
    Queues { first: SessionRow },
    Accounts(Survey),
    Done,
}

impl Default for Search {
    fn default() -> Self {
        Self::Queues { first: SessionRow(0) }
    }
}

impl Inspector<'_> {
    /// Does one step, and notes what it finds for the warnings.
    pub fn search(self, search: Search) -> Result<Search, Error> {
        match search {
            Search::Queues { first } => self.search_queues(first),
            Search::Accounts(mut survey) => Ok(match self.survey(&mut survey)? {
                None => Search::Accounts(survey),
                Some(_) => {
                    self.note_largest(&survey);
                    Search::Done
                }
            }),
            Search::Done => Ok(Search::Done),
        }
    }

    fn search_queues(self, first: SessionRow) -> Result<Search, Error> {
        let mut roles = self.sessions.settings().roles.iter();
        let has_limits =
            roles.any(|role| role.max_queued_messages.is_some() || role.max_queued_bytes.is_some());
        let (mut next, mut work) = (Search::Accounts(Survey::beyond_minimum_shares()), 0);
        Queue::visit_from(self.txn.sql(), first, |queue| {
            if work >= PAGE_WORK {
                next = Search::Queues { first: queue.session };
                return Ok(Break(()));
            }
            work += SESSION_WORK;
            if has_limits || self.txn.accounts.get(queue.owner).disk >= MINIMUM_DISK_SHARE / 4 {
                work += QUEUE_WORK * (1 + queue.cursors);
                let level = self.level_of(&queue)?;
                if level.fill >= WARNING_FILL && level.size.messages > 0 {
                    let subject = Subject::Queue(queue.session);
                    self.txn.pressure.note(subject, level.charge, level.fill, self.txn.now_ms());
                }
            }
            Ok(Continue(()))
        })?;
        Ok(next)
    }
}
