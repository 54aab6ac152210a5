//! What the shards are told while the database cannot be opened: it is damaged, or must keep an
//! earlier release's format. Clean sessions, and so the operator's commands, go on working.
//!
//! Nobody knows which messages the stored sessions want. So it asks for all, and refuses them.

use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::store::{Answer, Options, ToStore};
use bulkhead_routing::{Path, Trie};

use crate::shards::Shards;
use crate::store::Request;

const REQUESTS_PER_PASS: usize = 1024;

pub struct ClosedStore {
    interests: Trie,
}

impl ClosedStore {
    /// `key` is the shards' common hash key.
    pub fn new(key: &[u8; 16]) -> Result<Self, OutOfMemory> {
        let mut interests = Trie::new(0)?;
        interests.subscribe(0, Path::new(key).set("#"), Options(1))?;
        Ok(Self { interests })
    }

    /// Says whether more could be done at once.
    pub fn serve(&self, shards: &mut Shards) -> bool {
        let mut has_more = false;
        while shards.welcome_next().is_some() {
            has_more = true;
        }
        for waiting in shards.next_batch(REQUESTS_PER_PASS) {
            let answer = answer_to(shards.request(waiting));
            shards.answer(waiting, answer.into());
            has_more = true;
        }
        shards.flush(&self.interests) || has_more
    }
}

fn answer_to(request: &Request) -> Answer {
    let is_about_system = request.tail().is_some_and(|tail| tail.starts_with(b"$SYS/"));
    match request.head() {
        // A clean start needs nothing from the disk. A session that it would have ended stays.
        ToStore::Ping | ToStore::Discard => Answer::Done,
        ToStore::PublishLostWills => {
            Answer::PublishedLostWills { has_more: false, is_recovered: false }
        }
        // Nothing is stored under these topics, and monitoring must go on.
        ToStore::Scan { .. } if is_about_system => Answer::Scanned { has_more: false },
        // An earlier life of the store may have committed it.
        ToStore::Publish { receipt: Some(_), .. } => Answer::InDoubt { was_in_failed_write: true },
        // Every request can be refused, and one that is new must be.
        _other => Answer::Full,
    }
}
