//! A group's members, what each has yet to settle, and the choice among them.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::Instant;
use bulkhead_protocol_mqtt::store::{Options, Position, SessionId};
use bulkhead_settings::{QueueFull, Role};

use crate::accounts::{AccountKey, Quota};
use crate::ids::GlobalId;
use crate::memory::Memory;
use crate::message::{OwnedMessage, Source};

/// What an unsettled message takes beside its bytes.
const OVERHEAD_BYTES: usize = 192;
/// A QoS 2 message may be bound to a member that then stays away, so a member is given few.
const EXACTLY_ONCE_WEIGHT: usize = 4096;

/// A message that a group has yet to be rid of.
pub struct Entry {
    pub message: OwnedMessage,
    pub source: Source,
    /// It has been read from the group's queue in the store.
    pub is_queued: bool,
    pub declined_by: Vec<GlobalId>,
}

impl Entry {
    pub fn queued_at(&self) -> Option<Position> {
        if self.is_queued { self.source.position } else { None }
    }

    fn weight(&self, qos: u8) -> usize {
        self.message.bytes().len() + if qos == 2 { EXACTLY_ONCE_WEIGHT } else { OVERHEAD_BYTES }
    }
}

/// Whom a member is charged to, and what its role allows.
#[derive(Clone, Copy)]
pub struct MemberAccount {
    pub key: AccountKey,
    pub quota: Quota,
    /// Its role says `refuse`, so publishers wait for it when it lags.
    pub may_hold: bool,
}

impl MemberAccount {
    pub fn new(key: AccountKey, role: Option<&Role>) -> Self {
        let quota = Quota::Percent(role.map_or(0, |role| role.share_percent));
        let may_hold = role.is_some_and(|role| role.when_queue_full == QueueFull::Refuse);
        Self { key, quota, may_hold }
    }

    /// Whether unsettled messages of that weight are more than its share of this shard's heap.
    pub fn is_exceeded_by(&self, weight: usize, memory: &Memory) -> bool {
        let (capacity, used) = (memory.shared_bytes() as u64, memory.used_bytes() as u64);
        let pool = Pool { capacity, used, minimum_share: 0 };
        weight > self.quota.limit(&pool, weight).max(memory.transit_bytes(self.quota.percent()))
    }
}

pub struct Member {
    pub id: GlobalId,
    pub account: MemberAccount,
    pub options: Options,
    /// Its own, if it is persistent.
    pub session: Option<SessionId>,
    /// It takes new messages.
    pub is_active: bool,
    pub progress_at: Instant,
    /// The publishers that wait for it.
    pub held: BTreeSet<GlobalId>,
    /// What it is ranked by in the choice, which is the same for each of its connections.
    seed: u32,
    /// By number, each with the QoS at which it was given.
    unsettled: BTreeMap<u64, (Entry, u8)>,
    /// How many of those each affinity has.
    affinities: BTreeMap<u32, u32>,
    weight: usize,
}

impl Member {
    pub fn new(
        id: GlobalId,
        account: MemberAccount,
        session: Option<SessionId>,
        seed: u32,
    ) -> Self {
        Self {
            id,
            account,
            options: Options::default(),
            session,
            is_active: false,
            progress_at: Instant::ZERO,
            held: BTreeSet::new(),
            seed,
            unsettled: BTreeMap::new(),
            affinities: BTreeMap::new(),
            weight: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.unsettled.len()
    }

    /// What its unsettled messages count for, in bytes.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn give(&mut self, number: u64, entry: Entry, qos: u8, now: Instant) {
        if self.unsettled.is_empty() {
            self.progress_at = now;
        }
        self.weight += entry.weight(qos);
        *self.affinities.entry(entry.source.affinity).or_default() += 1;
        self.unsettled.insert(number, (entry, qos));
    }

    pub fn settle(&mut self, number: u64, now: Instant) -> Option<Entry> {
        let (entry, qos) = self.unsettled.remove(&number)?;
        self.weight -= entry.weight(qos);
        self.progress_at = now;
        match self.affinities.get_mut(&entry.source.affinity) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.affinities.remove(&entry.source.affinity),
        }
        Some(entry)
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Entry> {
        self.unsettled.values().map(|(entry, _)| entry)
    }

    /// In the order in which it was given them.
    pub fn into_unsettled(self) -> impl Iterator<Item = (Entry, u8)> {
        self.unsettled.into_values()
    }
}

/// The member that still has messages of that affinity, or else the one that the affinity ranks
/// highest. So a member that comes or goes moves only its own part of the publishers, and nobody's
/// messages overtake one another by way of a new member.
pub fn choose(members: &[Member], affinity: u32, declined_by: &[GlobalId]) -> Option<usize> {
    let rank = |member: &Member| {
        const ODD_GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let stir = |value: u64| (value ^ value >> 32).wrapping_mul(ODD_GOLDEN_RATIO);
        let score = stir(stir(u64::from(affinity) << 32 | u64::from(member.seed)));
        (member.affinities.contains_key(&affinity), score)
    };
    let able = members.iter().enumerate();
    let able = able.filter(|(_, it)| it.is_active && !declined_by.contains(&it.id));
    able.max_by_key(|(_, member)| rank(member)).map(|(index, _)| index)
}
