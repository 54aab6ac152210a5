//! All broker shards together: their common key, whose request is next, and who is told what.

mod shard;

use alloc::vec::Vec;

use bulkhead_ipc::{Context, HeapGauge, Link, Shared};
use bulkhead_protocol_mqtt::store::Notice;
use bulkhead_routing::{EVERY_TOPIC, Trie};

use self::shard::Shard;
use crate::store::{Eviction, InterestChanges, Reply, Request, UnroutedWill, memory};

/// Names a request until an earlier one of its shard is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiting {
    core: usize,
    place: usize,
}

pub struct Shards {
    by_core: Vec<Shard>,
    /// Their common hash key, once it is settled.
    key: Option<[u8; 16]>,
    /// The one that went first in the last batch.
    first_core: usize,
}

impl Shards {
    pub fn new(links: impl IntoIterator<Item = Link>, heap: &HeapGauge) -> Self {
        let shards = links.into_iter().enumerate().map(|(core, link)| Shard::new(core, link, heap));
        Self { by_core: shards.collect(), key: None, first_core: 0 }
    }

    pub fn count(&self) -> usize {
        self.by_core.len()
    }

    pub fn violations(&self) -> u64 {
        self.by_core.iter().map(Shard::violations).sum()
    }

    /// Says whether more may have come.
    pub fn receive(&mut self, context: &mut Context) -> bool {
        let max_bytes = memory::batch_bytes(&context.heap) / self.count();
        let mut has_more = false;
        for shard in &mut self.by_core {
            has_more |= shard.receive(context, max_bytes);
        }
        has_more
    }

    /// A key in use wins, so without one the choice waits for every shard.
    pub fn settle_key(&mut self) -> Option<[u8; 16]> {
        let mut proposals = self.by_core.iter().map(Shard::proposed_key);
        if self.key.is_none()
            && let Some(best) = proposals.clone().flatten().max()
            && (best.is_in_use || proposals.all(|proposal| proposal.is_some()))
        {
            self.key = Some(best.key);
        }
        self.key
    }

    /// Welcomes one shard that waits for it, and gives its core and its incarnation.
    pub fn welcome_next(&mut self) -> Option<(usize, u64)> {
        let key = self.key?;
        (0..).zip(&mut self.by_core).find_map(|(core, shard)| Some((core, shard.welcome(key)?)))
    }

    /// Has a shard that was just welcomed send the store every message above QoS 0.
    pub fn ask_for_every_topic(&mut self, core: usize) {
        self.by_core[core].notify(Notice::Interested { interest: EVERY_TOPIC }, None);
    }

    pub fn has_requests(&self) -> bool {
        self.by_core.iter().any(|shard| !shard.waiting().is_empty())
    }

    /// Takes the shards round robin, and starts at another one each time.
    pub fn next_batch(&mut self, max_requests: usize) -> Vec<Waiting> {
        self.first_core = (self.first_core + 1) % self.count();
        let cores = (self.first_core..self.count()).chain(0..self.first_core);
        let longest = self.by_core.iter().map(|shard| shard.waiting().len()).max().unwrap_or(0);
        (0..longest)
            .flat_map(|place| cores.clone().map(move |core| Waiting { core, place }))
            .filter(|it| it.place < self.by_core[it.core].waiting().len())
            .take(max_requests)
            .collect()
    }

    pub fn request(&self, waiting: Waiting) -> &Request {
        &self.by_core[waiting.core].waiting()[waiting.place]
    }

    pub fn mark_failed_write(&mut self, waiting: Waiting) {
        self.by_core[waiting.core].mark_failed_write(waiting.place);
    }

    /// A batch must be answered in its order.
    pub fn answer(&mut self, waiting: Waiting, reply: Reply) {
        self.by_core[waiting.core].answer(reply);
    }

    /// Just before its answer.
    pub fn notify_of_cost(&mut self, waiting: Waiting, work: u32) {
        self.by_core[waiting.core].notify_of_cost(work);
    }

    pub fn notify_of_pace(&mut self, flush_work: u32) {
        self.by_core.iter_mut().for_each(|shard| shard.notify_of_pace(flush_work));
    }

    pub fn evict(&mut self, Eviction { session, key }: &Eviction) {
        for shard in self.by_core.iter_mut().filter(|shard| shard.incarnation().is_some()) {
            shard.notify(Notice::Ended { session: *session }, Some(key));
        }
    }

    pub fn notify_of_interests(&mut self, changes: InterestChanges) {
        for (listing, change) in changes {
            self.by_core.iter_mut().for_each(|shard| shard.notify_of_interest(listing, change));
        }
    }

    /// Only the group's home acts on it, and only the shards know which that is.
    pub fn notify_of_group(&mut self, key: &Shared) {
        let greeted = self.by_core.iter_mut().filter(|shard| shard.incarnation().is_some());
        greeted.for_each(|shard| shard.notify(Notice::GroupChanged, Some(key)));
    }

    /// For each core, once its shard has said hello.
    pub fn incarnations(&self) -> impl Iterator<Item = Option<u64>> {
        self.by_core.iter().map(Shard::incarnation)
    }

    /// Whether every shard is ready for more wills.
    pub fn take_wills(&self) -> bool {
        self.by_core.iter().all(Shard::takes_wills)
    }

    pub fn send_will(&mut self, will: &UnroutedWill) {
        self.by_core.iter_mut().for_each(|shard| shard.send_will(will.notice, &will.message));
    }

    /// Says whether more could be sent at once.
    pub fn flush(&mut self, interests: &Trie) -> bool {
        let mut has_more = false;
        for shard in &mut self.by_core {
            has_more |= shard.flush(interests);
        }
        has_more
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::BufferedChannel;
    use bulkhead_protocol_mqtt::store::{FromStore, ToStore};

    use super::*;

    fn two_shards(context: &Context) -> (Shards, [BufferedChannel<ToStore, FromStore>; 2]) {
        let [(near_0, far_0), (near_1, far_1)] = [(); 2].map(|()| Link::pair(64 << 10));
        let peers = [far_0, far_1].map(|link| BufferedChannel::new(link, &context.heap));
        (Shards::new([near_0, near_1], &context.heap), peers)
    }

    fn hello(key: u8, key_in_use: bool) -> ToStore {
        ToStore::Hello { incarnation: 1, next_request: 0, key: [key; 16], key_in_use }
    }

    #[test]
    fn a_proposed_key_waits_for_every_shard_and_yields_to_one_in_use() {
        let mut context = Context::seeded(0);
        let (mut shards, mut peers) = two_shards(&context);
        peers[0].send(hello(9, false), None);
        shards.receive(&mut context);
        assert_eq!((shards.settle_key(), shards.welcome_next()), (None, None));
        peers[1].send(hello(1, true), None);
        shards.receive(&mut context);
        assert_eq!(shards.settle_key(), Some([1; 16]));
    }

    #[test]
    fn a_batch_takes_the_shards_in_turn() {
        let mut context = Context::seeded(0);
        let (mut shards, mut peers) = two_shards(&context);
        peers.iter_mut().for_each(|peer| peer.send(hello(1, true), None));
        shards.receive(&mut context);
        shards.settle_key();
        while shards.welcome_next().is_some() {}
        [0, 0, 0, 1].into_iter().for_each(|core| peers[core].send(ToStore::Ping, None));
        shards.receive(&mut context);
        let mut cores = || shards.next_batch(3).iter().map(|it| it.core).collect::<Vec<_>>();
        assert_eq!([cores(), cores()], [[1, 0, 0], [0, 1, 0]]);
    }

    #[test]
    fn a_request_before_the_hello_is_a_violation() {
        let mut context = Context::seeded(0);
        let (mut shards, mut peers) = two_shards(&context);
        peers[0].send(ToStore::Ping, None);
        shards.receive(&mut context);
        assert_eq!((shards.violations(), shards.has_requests()), (1, false));
    }
}
