//! Where a topic's messages must go: to which subscribers here, which other shards, and the store.

#[cfg(test)]
mod tests;

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_mqtt::store::{Interest, Options};
use bulkhead_protocol_net::stream::MAX_SLOTS;
use bulkhead_routing::{Interests, Path, Subscribed, TopicKey, Trie};

use crate::connections::{Connections, Matches};
use crate::ids::CoreSet;
use crate::memory::Memory;
use crate::shards::Shards;
use crate::store::Store;

/// A shared group whose home is this shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupId(pub u32);

#[derive(Clone, Copy)]
pub enum Subscriber {
    Connection(Slot),
    Group(GroupId),
}

impl Subscriber {
    /// In the trie, groups come after the connections.
    fn index(self) -> u32 {
        match self {
            Self::Connection(slot) => slot.0,
            Self::Group(group) => MAX_SLOTS + group.0,
        }
    }
}

/// Who else has subscriptions.
#[derive(Clone, Copy)]
pub enum Remote {
    Shard(u8),
    Store,
}

impl Remote {
    /// Among the owners of interests, the store comes after the cores.
    fn index(self) -> u8 {
        match self {
            Self::Shard(core) => core,
            Self::Store => CoreSet::MAX_CORES,
        }
    }
}

/// Who beyond this shard needs a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destinations {
    pub cores: CoreSet,
    pub store: bool,
    /// Stands for the message's topic, for as long as no other is looked up.
    pub topic: Option<TopicKey>,
}

pub struct Routing {
    subscriptions: Trie,
    interests: Interests,
    /// The filters that the settings have the store keep messages for, each from which QoS on. It
    /// announces no interest in them, since that could come after the settings are in force.
    stored: Vec<(String, u8)>,
    /// The hashes of the last topic, which is often the next one too.
    path: Path,
}

impl Routing {
    /// What a connection takes here, and one subscription whose last two levels are its own.
    pub const SLOT_BYTES: usize = Trie::SUBSCRIBER_BYTES;
    pub const SUBSCRIPTION_BYTES: usize = Trie::SUBSCRIPTION_BYTES + 2 * Trie::LEVEL_BYTES;

    /// What a subscription takes if no other filter shares any of its levels but the first.
    pub fn bytes_of(filter: &str) -> usize {
        let later_levels = filter.strip_suffix("/#").unwrap_or(filter).matches('/').count();
        Trie::SUBSCRIPTION_BYTES + later_levels * Trie::LEVEL_BYTES
    }

    /// Clients must know neither `key` nor `seed`.
    pub fn new(key: &[u8; 16], seed: u64) -> Result<Self, OutOfMemory> {
        let (subscriptions, interests) = (Trie::new(seed)?, Interests::default());
        Ok(Self { subscriptions, interests, stored: Vec::new(), path: Path::new(key) })
    }

    /// Takes the key that all shards share. There is no subscription yet.
    pub fn set_key(&mut self, key: &[u8; 16]) {
        self.path = Path::new(key);
    }

    /// `logged` are the telemetry log's filters, and `linked` those of bridges and exports.
    pub fn set_stored(&mut self, logged: &[String], linked: &[(String, u8)]) {
        let logged = logged.iter().map(|filter| (filter.clone(), 0));
        self.stored = logged.chain(linked.iter().cloned()).collect();
    }

    pub fn subscriptions(&self) -> &Trie {
        &self.subscriptions
    }

    pub fn count_of(&self, slot: Slot) -> u32 {
        self.subscriptions.count_of(slot.0)
    }

    pub fn is_subscribed(&mut self, slot: Slot, filter: &str) -> bool {
        self.subscriptions.has(slot.0, self.path.set(filter))
    }

    pub fn subscribe(
        &mut self,
        subscriber: Subscriber,
        filter: &str,
        options: Options,
        shards: &mut Shards,
    ) -> Result<(), OutOfMemory> {
        let filter = self.path.set(filter);
        let subscribed = self.subscriptions.subscribe(subscriber.index(), filter, options)?;
        if let Subscribed::First(listing) = subscribed {
            shards.list(listing);
        }
        Ok(())
    }

    /// Says whether there was such a subscription.
    pub fn unsubscribe(&mut self, slot: Slot, filter: &str, shards: &mut Shards) -> bool {
        let existed = self.is_subscribed(slot, filter);
        if let Some(listing) = self.subscriptions.unsubscribe(slot.0, self.path.set(filter)) {
            shards.unlist(listing);
        }
        existed
    }

    pub fn unsubscribe_all(&mut self, subscriber: Subscriber, shards: &mut Shards) {
        self.subscriptions.unsubscribe_all(subscriber.index(), |listing| shards.unlist(listing));
    }

    pub fn add_interest(&mut self, remote: Remote, interest: Interest, memory: &Memory) {
        self.interests.add(remote.index(), interest, memory.can_spare(0));
    }

    pub fn remove_interest(&mut self, remote: Remote, interest: Interest) {
        self.interests.remove(remote.index(), interest);
    }

    pub fn forget_interests(&mut self, remote: Remote) {
        self.interests.forget(remote.index());
    }

    #[inline]
    pub fn destinations(&mut self, message: &Message<'_>, store: &Store) -> Destinations {
        let path = self.path.set(message.topic);
        let owners = self.interests.owners(path);
        let is_queued = owners >> Remote::Store.index() & 1 == 1 || !store.has_announced();
        let store = message.retain
            || (message.qos > 0 && is_queued)
            || self.stored.iter().any(|(filter, least_qos)| {
                message.qos >= *least_qos && bulkhead_topic::matches(filter, message.topic)
            });
        Destinations { cores: CoreSet(owners as u64), store, topic: path.key() }
    }

    /// About how many rows the store will write for a message, unless they are surely few.
    #[inline]
    pub fn rows_if_many(&mut self, topic: &str) -> Option<usize> {
        self.interests.count_if_many(Remote::Store.index(), self.path.set(topic))
    }

    /// Whether any subscriber anywhere may want that topic.
    pub fn is_wanted(&mut self, topic: &str) -> bool {
        let path = self.path.set(topic);
        let mut is_wanted = self.interests.owners(path) != 0;
        self.subscriptions.visit(path, |_, _| is_wanted = true);
        is_wanted || self.stored.iter().any(|(filter, _)| bulkhead_topic::matches(filter, topic))
    }

    /// This shard's subscribers to a topic. `publisher` is given if it is a connection here.
    #[inline]
    pub fn subscribers(
        &mut self,
        topic: &str,
        publisher: Option<ConnectionId>,
        connections: &mut Connections,
    ) -> (Matches, Vec<GroupId>) {
        let (mut matches, mut groups) = (Matches::default(), Vec::new());
        self.subscriptions.visit(self.path.set(topic), |index, options| {
            let slot = Slot(index);
            if let Some(group) = index.checked_sub(MAX_SLOTS) {
                groups.push(GroupId(group));
            } else if !options.no_local() || publisher != Some(connections[slot].id()) {
                connections.add_match(&mut matches, slot, options);
            }
        });
        matches.sort_ids();
        (matches, groups)
    }
}
