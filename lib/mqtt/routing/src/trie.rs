//! Subscriptions, arranged so that a match costs what the topic's depth and the matches cost.

use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_protocol_mqtt::store::{Interest, MAX_SUBSCRIPTIONS, Options};
use bulkhead_tables::{HashIndex, Slab, Table};

use crate::interests::interest_of;
use crate::path::{Digest, PLUS, mix, word};
use crate::{MAX_FILTER_LEVELS, Path};

const NONE: u32 = u32::MAX;
const ROOT: u32 = 0;
const MAX_REMEMBERED_FILTERS: usize = 32;

struct Node {
    level: Digest,
    parent: u32,
    children: u32,
    has_plus: bool,
    /// The first subscription to the filter that ends here, and to the one that goes on with `#`.
    first: [u32; 2],
}

#[derive(Clone, Copy)]
struct Links {
    previous: u32,
    next: u32,
}

struct Subscription {
    node: u32,
    open: bool,
    subscriber: u32,
    options: Options,
    of_filter: Links,
    of_subscriber: Links,
}

/// Every connection has one, so it has no padding.
#[derive(Clone, Copy)]
#[repr(Rust, packed(2))]
struct Subscriber {
    first: u32,
    count: u16,
}

const _: () = assert!(MAX_SUBSCRIPTIONS <= u16::MAX as u32);

impl Default for Subscriber {
    fn default() -> Self {
        Self { first: NONE, count: 0 }
    }
}

/// A filter that has gained its first subscriber or lost its last, which peers must be told.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    place: u32,
    pub interest: Interest,
}

#[derive(Clone, Copy, Debug)]
pub enum Subscribed {
    /// The subscriber had this filter already. Its options are replaced.
    Again,
    Joined,
    First(Listing),
}

/// Subscribers are slots of some table of the caller's.
pub struct Trie {
    nodes: Slab<Node>,
    children: HashIndex,
    subscriptions: Slab<Subscription>,
    by_subscriber: HashIndex,
    subscribers: Table<Subscriber>,
    seed: u64,
    /// The nodes that a match has yet to visit, with their depths.
    unvisited: Vec<(u32, usize)>,
    last_match: LastMatch,
}

/// Publishers tend to use a topic again, so its match stands until a subscription comes or goes.
struct LastMatch {
    is_valid: bool,
    levels: Vec<Digest>,
    reserved: bool,
    /// The first subscription to each filter. It never grows.
    firsts: Vec<u32>,
}

impl Trie {
    /// What a subscriber, a subscription, and a level that no other filter shares each take.
    pub const SUBSCRIBER_BYTES: usize = size_of::<Subscriber>();
    pub const SUBSCRIPTION_BYTES: usize = Slab::<Subscription>::SLOT_BYTES + HashIndex::SLOT_BYTES;
    pub const LEVEL_BYTES: usize = Slab::<Node>::SLOT_BYTES + HashIndex::SLOT_BYTES;

    /// Clients must not know `seed`.
    pub fn new(seed: u64) -> Result<Self, OutOfMemory> {
        let mut nodes = Slab::default();
        nodes.insert(Node::new(NONE, PLUS))?;
        Ok(Self {
            nodes,
            children: HashIndex::default(),
            subscriptions: Slab::default(),
            by_subscriber: HashIndex::default(),
            subscribers: Table::default(),
            seed,
            unvisited: Vec::with_capacity(MAX_FILTER_LEVELS + 2),
            last_match: LastMatch {
                is_valid: false,
                levels: Vec::with_capacity(MAX_FILTER_LEVELS + 1),
                reserved: false,
                firsts: Vec::with_capacity(MAX_REMEMBERED_FILTERS),
            },
        })
    }

    pub fn subscriptions(&self) -> u32 {
        self.subscriptions.len()
    }

    /// See [`Slab::vacant_bytes`].
    pub fn vacant_bytes(&self) -> usize {
        self.nodes.vacant_bytes() + self.subscriptions.vacant_bytes()
    }

    /// What its subscriptions and levels take, without the slack in its tables.
    pub fn occupied_bytes(&self) -> usize {
        self.subscriptions.len() as usize * Self::SUBSCRIPTION_BYTES
            + self.nodes.len() as usize * Self::LEVEL_BYTES
    }

    /// Those that have exactly this filter.
    pub fn subscribers_of(&self, filter: &Path) -> impl Iterator<Item = u32> {
        let node = filter.levels.iter().try_fold(ROOT, |node, level| self.child(node, level));
        let first = node.map_or(NONE, |node| self.nodes[node].first[usize::from(filter.open)]);
        let next = |it: &&Subscription| self.subscriptions.get(it.of_filter.next);
        core::iter::successors(self.subscriptions.get(first), next).map(|it| it.subscriber)
    }

    pub fn count_of(&self, subscriber: u32) -> u32 {
        self.subscribers.get(subscriber).map_or(0, |own| own.count.into())
    }

    pub fn has(&self, subscriber: u32, filter: &Path) -> bool {
        self.find(subscriber, filter).is_some()
    }

    /// Also fails beyond [`MAX_FILTER_LEVELS`] or [`MAX_SUBSCRIPTIONS`]. Then nothing has changed.
    pub fn subscribe(
        &mut self,
        subscriber: u32,
        filter: &Path,
        options: Options,
    ) -> Result<Subscribed, OutOfMemory> {
        if let Some(found) = self.find(subscriber, filter) {
            self.subscriptions[found].options = options;
            return Ok(Subscribed::Again);
        }
        if u32::from(self.subscribers.reserve(subscriber)?.count) >= MAX_SUBSCRIPTIONS
            || filter.levels.len() + usize::from(filter.open) > MAX_FILTER_LEVELS
        {
            return Err(OutOfMemory);
        }
        let mut node = ROOT;
        for level in &filter.levels {
            node = match self.child(node, level) {
                Some(child) => child,
                None => self.grow(node, level).inspect_err(|_| self.prune(node))?,
            };
        }
        let is_first = self.nodes[node].first[usize::from(filter.open)] == NONE;
        self.link(node, filter.open, subscriber, options).inspect_err(|_| self.prune(node))?;
        Ok(if is_first {
            Subscribed::First(self.listing(node, filter.open))
        } else {
            Subscribed::Joined
        })
    }

    pub fn unsubscribe(&mut self, subscriber: u32, filter: &Path) -> Option<Listing> {
        self.unlink(self.find(subscriber, filter)?)
    }

    pub fn unsubscribe_all(&mut self, subscriber: u32, mut ended: impl FnMut(Listing)) {
        while let Some(own) = self.subscribers.get(subscriber).filter(|own| own.first != NONE) {
            self.unlink(own.first).map(&mut ended);
        }
    }

    /// Gives the subscriber and the options of each subscription that matches `name`.
    pub fn visit(&mut self, name: &Path, mut matched: impl FnMut(u32, Options)) {
        let mut visit_filter = |mut next: u32| {
            while next != NONE {
                let subscription = &self.subscriptions[next];
                matched(subscription.subscriber, subscription.options);
                next = subscription.of_filter.next;
            }
        };
        let last = &mut self.last_match;
        if last.is_valid && last.levels == name.levels && last.reserved == name.reserved {
            return last.firsts.iter().copied().for_each(visit_filter);
        }
        (last.is_valid, last.reserved) = (true, name.reserved);
        last.levels.clone_from(&name.levels);
        last.firsts.clear();
        self.unvisited.push((ROOT, 0));
        while let Some((slot, depth)) = self.unvisited.pop() {
            let node = &self.nodes[slot];
            let wildcards_apply = depth > 0 || !name.reserved;
            let level = name.levels.get(depth);
            for (first, applies) in node.first.into_iter().zip([level.is_none(), wildcards_apply]) {
                if applies && first != NONE {
                    let last = &mut self.last_match;
                    last.is_valid &= last.firsts.len() < MAX_REMEMBERED_FILTERS;
                    last.firsts.extend(last.is_valid.then_some(first));
                    visit_filter(first);
                }
            }
            let Some(level) = level.filter(|_| node.children > 0) else { continue };
            let plus =
                (wildcards_apply && node.has_plus).then(|| self.child(slot, &PLUS)).flatten();
            let found = [self.child(slot, level), plus];
            self.unvisited.extend(found.into_iter().flatten().map(|child| (child, depth + 1)));
        }
    }

    fn child(&self, parent: u32, level: &Digest) -> Option<u32> {
        self.children.candidates(self.hash(parent, word(level))).find(|&slot| {
            let node = &self.nodes[slot];
            node.parent == parent && node.level == *level
        })
    }

    fn find(&self, subscriber: u32, filter: &Path) -> Option<u32> {
        let node = filter.levels.iter().try_fold(ROOT, |node, level| self.child(node, level))?;
        self.by_subscriber.candidates(self.hash(node, subscriber.into())).find(|&slot| {
            let found = &self.subscriptions[slot];
            (found.node, found.open, found.subscriber) == (node, filter.open, subscriber)
        })
    }

    fn hash(&self, node: u32, value: u64) -> u32 {
        mix(mix(self.seed, node.into()), value) as u32
    }

    fn grow(&mut self, parent: u32, level: &Digest) -> Result<u32, OutOfMemory> {
        let child = self.nodes.insert(Node::new(parent, *level))?;
        if let Err(error) = self.children.insert(self.hash(parent, word(level)), child) {
            self.nodes.remove(child);
            return Err(error);
        }
        self.nodes[parent].children += 1;
        self.nodes[parent].has_plus |= *level == PLUS;
        Ok(child)
    }

    /// Removes a node and its ancestors, as far as nothing needs them.
    fn prune(&mut self, mut slot: u32) {
        while slot != ROOT && self.nodes[slot].children == 0 && self.nodes[slot].first == [NONE; 2]
        {
            let Node { parent, level, .. } = self.nodes[slot];
            self.nodes.remove(slot);
            self.children.remove(slot);
            self.nodes[parent].children -= 1;
            self.nodes[parent].has_plus &= level != PLUS;
            slot = parent;
        }
    }

    fn link(
        &mut self,
        node: u32,
        open: bool,
        subscriber: u32,
        options: Options,
    ) -> Result<(), OutOfMemory> {
        self.last_match.is_valid = false;
        let of_filter = Links { previous: NONE, next: self.nodes[node].first[usize::from(open)] };
        let of_subscriber = Links { previous: NONE, next: self.subscribers[subscriber].first };
        let subscription =
            Subscription { node, open, subscriber, options, of_filter, of_subscriber };
        let slot = self.subscriptions.insert(subscription)?;
        if let Err(error) = self.by_subscriber.insert(self.hash(node, subscriber.into()), slot) {
            self.subscriptions.remove(slot);
            return Err(error);
        }
        if let Some(next) = self.subscriptions.get_mut(of_filter.next) {
            next.of_filter.previous = slot;
        }
        if let Some(next) = self.subscriptions.get_mut(of_subscriber.next) {
            next.of_subscriber.previous = slot;
        }
        self.nodes[node].first[usize::from(open)] = slot;
        self.subscribers[subscriber].first = slot;
        self.subscribers[subscriber].count += 1;
        Ok(())
    }

    fn unlink(&mut self, slot: u32) -> Option<Listing> {
        let Subscription { node, open, subscriber, of_filter, of_subscriber, .. } =
            self.subscriptions.remove(slot)?;
        self.last_match.is_valid = false;
        self.by_subscriber.remove(slot);
        let own = &mut self.subscribers[subscriber];
        own.count -= 1;
        let mut first_of_own = own.first;
        of_subscriber
            .bridge(&mut first_of_own, &mut self.subscriptions, |it| &mut it.of_subscriber);
        own.first = first_of_own;
        let first = &mut self.nodes[node].first[usize::from(open)];
        of_filter.bridge(first, &mut self.subscriptions, |it| &mut it.of_filter);
        let ended = (*first == NONE).then(|| self.listing(node, open));
        self.prune(node);
        ended
    }

    fn listing(&self, node: u32, open: bool) -> Listing {
        let ancestors = core::iter::successors(Some(node), |&at| Some(self.nodes[at].parent));
        let mut levels: Vec<_> =
            ancestors.take_while(|&at| at != ROOT).map(|at| self.nodes[at].level).collect();
        levels.reverse();
        Listing { place: node * 2 + u32::from(open), interest: interest_of(&levels, open) }
    }
}

impl Node {
    fn new(parent: u32, level: Digest) -> Self {
        Self { level, parent, children: 0, has_plus: false, first: [NONE; 2] }
    }
}

impl Links {
    /// Joins the neighbours of a subscription that has left one of its lists.
    fn bridge(
        self,
        first: &mut u32,
        subscriptions: &mut Slab<Subscription>,
        list: impl Fn(&mut Subscription) -> &mut Links,
    ) {
        match subscriptions.get_mut(self.previous) {
            Some(previous) => list(previous).next = self.next,
            None => *first = self.next,
        }
        if let Some(next) = subscriptions.get_mut(self.next) {
            list(next).previous = self.previous;
        }
    }
}

/// Tells a peer that has just started about every filter, a few at a time, while they change.
#[derive(Default)]
pub struct Announcer {
    next_place: u32,
}

impl Announcer {
    pub fn is_done(&self) -> bool {
        self.next_place == NONE
    }

    /// Looks at one more place in the trie, and gives the interest there, if any.
    pub fn step(&mut self, trie: &Trie) -> Option<Interest> {
        let (node, open) = (self.next_place / 2, self.next_place % 2 == 1);
        self.next_place = if node < trie.nodes.end() { self.next_place + 1 } else { NONE };
        let is_listed = trie.nodes.get(node)?.first[usize::from(open)] != NONE;
        is_listed.then(|| trie.listing(node, open).interest)
    }

    /// Whether the peer must be told of this change, because no later step will find it.
    pub fn has_passed(&self, listing: Listing) -> bool {
        listing.place < self.next_place
    }
}
