//! The store and the other shards, which nearly every step of a session involves together.

use bulkhead_ipc::WORK_PER_PASS;
use bulkhead_protocol_mqtt::shard::{Depth, ShardMessage};

use crate::accounts::{AccountKey, Load, Pipeline, Quota, RequestKind};
use crate::ids::CoreSet;
use crate::shards::Shards;
use crate::step::Step;
use crate::store::Store;
use crate::turn::Turn;

pub struct Peers {
    pub store: Store,
    pub shards: Shards,
    pub pipeline: Pipeline,
}

impl Peers {
    pub fn new(store: Store, shards: Shards) -> Self {
        Self { store, shards, pipeline: Pipeline::default() }
    }

    /// Whether work of the shard's own may begin that can involve any of them.
    pub fn has_room(&self) -> bool {
        self.pipeline.has_reserve(self.store.load()) && self.shards.has_room(CoreSet::ALL)
    }

    /// Whether an account may send the store one more request of that kind.
    pub fn store_admits(
        &self,
        account: (AccountKey, Quota),
        kind: RequestKind,
        turn: &Turn,
    ) -> bool {
        self.pipeline.admits(account, kind, self.store.load(), &turn.memory, turn.now)
    }

    /// Charges an account for the requests that have been made since the store's load was `before`.
    #[inline]
    pub fn charge(&mut self, key: AccountKey, kind: RequestKind, before: Load, turn: &Turn) {
        let after = self.store.load();
        if after.requests > before.requests {
            self.pipeline.charge(key, kind, [before, after], turn.now);
        }
    }

    /// Releases the charges for what the store has answered, and says whether there were any.
    pub fn release_answered(&mut self) -> bool {
        self.pipeline.release(self.store.load())
    }

    /// Tells the other shards who has used the store, if that is due.
    pub fn report_store_use(&mut self, turn: &Turn) {
        if let Some(report) = self.pipeline.take_report(turn.now) {
            for core in self.shards.other_cores() {
                // A shard that does not read has no use for it.
                if !self.shards.is_backed_up(core) {
                    self.shards.tell(core, ShardMessage::UsesStore { report });
                }
            }
        }
    }

    /// The slots that a pass which closes connections may take now: none while wills are held up.
    pub fn slots_per_pass(&self) -> usize {
        if self.has_room() { WORK_PER_PASS } else { 0 }
    }

    /// Speaks once all that has been published here, wills included, has reached the store and the
    /// other shards. So a session's next connection never overtakes its last.
    pub fn tell_when_settled(&mut self, core: u8, message: ShardMessage) {
        self.store.then_defer(Depth::Shard, Step::Tell(core, message));
    }
}
