//! What the store knows of one broker shard.

use alloc::collections::VecDeque;

use bulkhead_ipc::messages::store::{FromStore, MAX_UNANSWERED_PUBLISHES, Outcome, ToStore};
use bulkhead_ipc::{HeapGauge, Link, WORK_PER_PASS};
use bulkhead_routing::{Announcer, Conduit, Listing, Trie};

pub enum Stage {
    Silent,
    /// It has said hello, and waits for the key.
    Greeted {
        key: [u8; 16],
        key_in_use: bool,
    },
    Welcome(Announcer),
}

pub struct Shard {
    pub conduit: Conduit<FromStore, ToStore>,
    pub stage: Stage,
    pub next_request: u64,
    pub ledger: Ledger,
}

impl Shard {
    pub fn new(link: Link, heap: &HeapGauge) -> Self {
        Self {
            conduit: Conduit::new(link, heap),
            stage: Stage::Silent,
            next_request: 0,
            ledger: Ledger::default(),
        }
    }

    /// Passes on a change of interest, unless the announcement has yet to reach it.
    pub fn tell(&mut self, listing: Listing, change: FromStore) {
        if matches!(&self.stage, Stage::Welcome(announcer) if announcer.has_passed(listing)) {
            self.conduit.send(change, None);
        }
    }

    /// Goes on with the announcement, and says whether more of it could be sent at once.
    pub fn announce(&mut self, trie: &Trie) -> bool {
        let Stage::Welcome(announcer) = &mut self.stage else { return false };
        for _ in 0..WORK_PER_PASS {
            if announcer.is_done() || self.conduit.backlog_bytes() > 0 {
                return false;
            }
            if let Some(interest) = announcer.step(trie) {
                self.conduit.send(FromStore::Interested { interest }, None);
            } else if announcer.is_done() {
                self.conduit.send(FromStore::Announced, None);
            }
        }
        true
    }
}

/// What became of the records of one incarnation of a shard, so that a repeat has no effect.
#[derive(Default)]
pub struct Ledger {
    incarnation: u64,
    latest: Option<u64>,
    refused: VecDeque<u64>,
    /// The latest refusal that no longer has a place above.
    forgotten: Option<u64>,
}

impl Ledger {
    pub fn continue_with(&mut self, incarnation: u64) {
        if incarnation != self.incarnation {
            *self = Self { incarnation, ..Self::default() };
        }
    }

    pub fn outcome_of(&self, request: u64) -> Option<Outcome> {
        self.latest.filter(|&latest| request <= latest)?;
        let is_refused = Some(request) <= self.forgotten || self.refused.contains(&request);
        Some(if is_refused { Outcome::Full } else { Outcome::Done })
    }

    pub fn record(&mut self, request: u64, outcome: Outcome) {
        self.latest = Some(request);
        if outcome == Outcome::Full {
            if self.refused.len() == MAX_UNANSWERED_PUBLISHES {
                self.forgotten = self.refused.pop_front();
            }
            self.refused.push_back(request);
        }
    }
}
