//! The shared groups whose home is this shard. A member's own side is in `subscriptions`.
//!
//! The home subscribes for a group, so all of its messages pass here in one order. It gives each to
//! a member, and keeps it until that member has settled it. A group that has ever had a persistent
//! member also has a session in the store, whose queue is then the source of all above QoS 0.

mod group;
mod members;
mod output;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{OutOfMemory, Shared};
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::shard::{Depth, Name, ShardMessage, Share};
use bulkhead_protocol_mqtt::store::{GROUP_KEY, Options, SessionId};
use bulkhead_routing::owner_of;
use bulkhead_tables::Slab;

use crate::accounts::{AccountKey, RequestKind};
use crate::ids::GlobalId;
use crate::limits::BUFFER_GRACE;
use crate::memory::TIGHT_LAG_BYTES;
use crate::message::Publication;
use crate::peers::Peers;
use crate::routing::{GroupId, Routing, Subscriber};
use crate::shards::Shards;
use crate::step::Step;
use crate::store::{Opening, QueueCursor, QueuePage, Refused};
use crate::turn::Turn;
pub use group::Applicant;
use group::Group;
use members::Member;
pub use members::MemberAccount;
use output::Output;
pub use output::{Assignment, GroupEvent};

const MAX_GROUPS: u64 = 16_384;
/// What any identity may found while there is room at all.
const MINIMUM_GROUPS: u64 = 4;

pub struct Groups {
    all: Slab<Group>,
    by_name: BTreeMap<Name, GroupId>,
    to_review: BTreeSet<GroupId>,
    /// How many groups each account has founded.
    founded: BTreeMap<AccountKey, usize>,
    output: Output,
}

impl Groups {
    /// With a random `number`, what members say of an earlier home's messages means nothing.
    pub fn new(number: u32) -> Self {
        let (all, by_name, to_review, founded) = Default::default();
        Self { all, by_name, to_review, founded, output: Output::new(number) }
    }

    pub fn count(&self) -> u32 {
        self.all.len()
    }

    pub fn needs_review(&self) -> bool {
        !self.to_review.is_empty()
    }

    /// All events must be taken after each call that is given a `Turn`.
    pub fn pop_event(&mut self) -> Option<GroupEvent> {
        self.output.events.pop()
    }

    /// `key` is the group's.
    pub fn on_join(
        &mut self,
        applicant: Applicant,
        key: Shared,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let name = peers.store.name(&[&key]);
        let known = self.by_name.get(&name).copied();
        let admitted = match known {
            _ if !turn.memory.can_lend(0) => Err(OutOfMemory),
            Some(id) => Ok(id),
            None => self.create(name, &key, applicant.account, routing, &mut peers.shards),
        };
        let admitted = admitted.and_then(|id| self.all[id.0].admit(applicant).map(|()| id));
        let Ok(id) = admitted else {
            return answer_join(applicant.id, name, Err(Refused), &mut peers.shards);
        };
        if known.is_none() || applicant.session.is_some() {
            self.all[id.0].begin_opening();
            let creates = applicant.session.is_some();
            let opening = Opening {
                account: queue_account(applicant, &key),
                listener: 0,
                creates,
                is_held: true,
                expiry_s: 0,
            };
            let before = peers.store.load();
            peers.store.open_group(name, applicant.id, key, opening);
            peers.charge(applicant.account.key, RequestKind::Filter, before, turn);
        } else {
            answer_join(applicant.id, name, Ok(None), &mut peers.shards);
            self.change(id, peers, |group, output, peers| {
                group.assign_waiting(output, peers, turn)
            });
        }
    }

    pub fn on_opened(
        &mut self,
        name: Name,
        member: GlobalId,
        session: Result<Option<SessionId>, Refused>,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        self.change_named(name, peers, |group, output, peers| {
            group.end_opening(session.unwrap_or(None));
            answer_join(member, name, session, &mut peers.shards);
            group.assign_waiting(output, peers, turn);
        });
    }

    /// A message has matched the group's filter.
    pub fn share(
        &mut self,
        id: GroupId,
        publication: &mut Publication<'_>,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        self.change(id, peers, |group, output, peers| {
            group.share(publication, output, peers, turn)
        });
    }

    pub fn on_page(
        &mut self,
        name: Name,
        asked: QueueCursor,
        page: Result<QueuePage, Refused>,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        self.change_named(name, peers, |group, output, peers| {
            group.on_page(asked, page, output, peers, turn);
        });
    }

    pub fn on_settled(
        &mut self,
        member: GlobalId,
        share: Share,
        is_declined: bool,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        self.change_named(share.group, peers, |group, output, peers| {
            group.settle(member, share.number, is_declined, output, peers, turn);
        });
    }

    pub fn on_leave(
        &mut self,
        member: GlobalId,
        name: Name,
        is_gone: bool,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        self.change_named(name, peers, |group, output, peers| {
            group.leave(member, is_gone, output, peers, turn);
        });
    }

    /// The store has given that key another queue or earlier messages, or has taken its queue away.
    pub fn on_queue_changed(&mut self, key: &[u8], peers: &mut Peers, turn: &Turn) {
        let name = peers.store.name(&[key]);
        self.change_named(name, peers, |group, _, peers| {
            group.rewind();
            group.expel_all(&mut peers.shards, turn);
        });
    }

    /// The store has restarted, or the shard on `core`.
    pub fn on_restart(&mut self, core: Option<u8>, peers: &mut Peers, turn: &mut Turn) {
        for id in (0..self.all.end()).map(GroupId) {
            self.change(id, peers, |group, output, peers| {
                if let Some(core) = core {
                    group.remove_core(core, output, peers, turn);
                }
                group.refresh();
            });
        }
    }

    pub fn review(&mut self, peers: &mut Peers, turn: &Turn) {
        for id in core::mem::take(&mut self.to_review) {
            self.change(id, peers, |group, _, peers| group.review(peers, turn));
        }
    }

    /// While the heap is tight, expels the members that lag most of each account whose unsettled
    /// messages, in all of its groups together, are beyond its share.
    pub fn reclaim(&mut self, peers: &mut Peers, turn: &Turn) {
        if !turn.memory.is_tight() {
            return;
        }
        let mut totals = BTreeMap::<AccountKey, (usize, usize)>::new();
        let members = self.all.iter().flat_map(|(_, group)| group.members());
        for member in members.filter(|member| member.is_active && member.count() > 0) {
            let (weight, count) = totals.entry(member.account.key).or_default();
            (*weight, *count) = (*weight + member.weight(), *count + 1);
        }
        let is_in_the_way = |member: &Member| {
            totals.get(&member.account.key).is_some_and(|&(weight, count)| {
                member.weight() >= (weight / count).max(1)
                    && weight > TIGHT_LAG_BYTES
                    && member.account.is_exceeded_by(weight, &turn.memory)
                    && (turn.now.since(member.progress_at) >= BUFFER_GRACE
                        || turn.memory.is_critical())
            })
        };
        for id in (0..self.all.end()).map(GroupId) {
            self.change(id, peers, |group, _, peers| {
                group.expel_where(is_in_the_way, &mut peers.shards, turn);
            });
        }
    }

    fn create(
        &mut self,
        name: Name,
        key: &[u8],
        founder: MemberAccount,
        routing: &mut Routing,
        shards: &mut Shards,
    ) -> Result<GroupId, OutOfMemory> {
        let topics = GroupKey::parse(key).ok_or(OutOfMemory)?.topics();
        let held = self.founded.get(&founder.key).copied().unwrap_or(0);
        let pool =
            Pool { capacity: MAX_GROUPS, used: self.count().into(), minimum_share: MINIMUM_GROUPS };
        if !founder.quota.admits(&pool, held, 1) {
            return Err(OutOfMemory);
        }
        let id = GroupId(self.all.insert(Group::new(name, founder.key))?);
        let subscribed =
            routing.subscribe(Subscriber::Group(id), topics, Options::default(), shards);
        subscribed.inspect_err(|_| _ = self.all.remove(id.0))?;
        self.by_name.insert(name, id);
        self.founded.insert(founder.key, held + 1);
        Ok(id)
    }

    fn change_named(
        &mut self,
        name: Name,
        peers: &mut Peers,
        change: impl FnOnce(&mut Group, &mut Output, &mut Peers),
    ) {
        if let Some(&id) = self.by_name.get(&name) {
            self.change(id, peers, change);
        }
    }

    /// Changes a group, if there is one, and ends it if it then has nobody left.
    fn change(
        &mut self,
        id: GroupId,
        peers: &mut Peers,
        change: impl FnOnce(&mut Group, &mut Output, &mut Peers),
    ) {
        let Some(group) = self.all.get_mut(id.0) else { return };
        change(group, &mut self.output, peers);
        if core::mem::take(&mut group.needs_review) {
            self.to_review.insert(id);
        }
        if group.has_ended() {
            if let Some(session) = group.session() {
                peers.store.close(session, None);
            }
            match self.founded.get_mut(&group.founder) {
                Some(count @ 2..) => *count -= 1,
                Some(_) | None => _ = self.founded.remove(&group.founder),
            }
            self.by_name.remove(&group.name);
            self.to_review.remove(&id);
            self.all.remove(id.0);
            self.output.events.push(GroupEvent::Ended(id));
        }
    }
}

/// The identity that makes a group's queue is charged for it, unless it is of another role. Then
/// what it holds must not shorten the backlog, so the role that owns the group has an account.
fn queue_account(applicant: Applicant, key: &[u8]) -> AccountKey {
    match GroupKey::parse(key) {
        Some(key) if applicant.is_guest => AccountKey(owner_of(GROUP_KEY, key.role)),
        Some(_) | None => applicant.account.key,
    }
}

/// The member is told once every shard knows of the group's interest.
fn answer_join(
    GlobalId { core, connection: member }: GlobalId,
    group: Name,
    session: Result<Option<SessionId>, Refused>,
    shards: &mut Shards,
) {
    let (is_admitted, session) = (session.is_ok(), session.unwrap_or(None).into());
    let joined = ShardMessage::Joined { member, group, is_admitted, session };
    shards.defer(Depth::Shard, Step::Tell(core, joined));
}
