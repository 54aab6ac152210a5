//! What the shards are told while the database cannot be opened: it is damaged, or must keep an
//! earlier release's format. The operator's commands go on working.
//!
//! Nobody knows which messages the stored sessions want. So it asks for all, and refuses them.

use alloc::vec::Vec;

use bulkhead_database::Error;
use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::store::{Answer, ToStore};
use bulkhead_routing::Trie;
use bulkhead_settings::StoreSettings;

use crate::shards::Shards;
use crate::store::{Request, Standing};

const REQUESTS_PER_PASS: usize = 1024;

pub struct ClosedStore {
    no_filters: Trie,
}

impl ClosedStore {
    pub fn new() -> Result<Self, OutOfMemory> {
        Ok(Self { no_filters: Trie::new(0)? })
    }

    /// `cause` is why the database is closed. Says whether more could be done at once.
    pub fn serve(&self, shards: &mut Shards, cause: Error, settings: &StoreSettings) -> bool {
        let mut has_more = false;
        while let Some((core, _)) = shards.welcome_next() {
            shards.ask_for_every_topic(core);
            has_more = true;
        }
        // Each answer moves the requests behind it, so all are looked at first.
        let batch = shards.next_batch(REQUESTS_PER_PASS);
        let answers =
            Vec::from_iter(batch.iter().map(|&it| answer_to(shards.request(it), cause, settings)));
        for (waiting, answer) in batch.into_iter().zip(answers) {
            shards.answer(waiting, answer.into());
            has_more = true;
        }
        shards.flush(&self.no_filters) || has_more
    }
}

fn answer_to(request: &Request, cause: Error, settings: &StoreSettings) -> Answer {
    let is_about_system = request.tail().is_some_and(|tail| tail.starts_with(b"$SYS/"));
    let is_operator = || {
        let standing = request.tail().map(|key| Standing::resolve(settings, key, 0));
        standing == Some(Standing::Role(settings.operator_role))
    };
    match request.head() {
        ToStore::Ping => Answer::Done,
        // The session that a clean start must end stays. That will do for a database that only a
        // restore brings back, but any other would resume the session as if nothing had happened.
        ToStore::Discard if matches!(cause, Error::Damaged(_)) || is_operator() => Answer::Done,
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
