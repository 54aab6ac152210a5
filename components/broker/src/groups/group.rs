//! One shared group: its members, its queue in the store, and the messages that wait for either.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Instant, OutOfMemory};
use bulkhead_protocol_mqtt::shard::{Name, ShardMessage, Share};
use bulkhead_protocol_mqtt::store::{
    MAX_IN_FLIGHT, Options, PAGE_BYTES, PAGE_MESSAGES, Position, SessionId,
};

use super::members::{Entry, Member, MemberAccount, choose};
use super::output::{Assignment, Output};
use crate::accounts::{AccountKey, RequestKind};
use crate::ids::GlobalId;
use crate::limits::{ABANDON_AFTER, REVIEW_INTERVAL};
use crate::message::{Publication, Source};
use crate::peers::Peers;
use crate::shards::Shards;
use crate::store::{QueueCursor, QueuePage, Refused, Store};
use crate::turn::Turn;

const MAX_MEMBERS: u64 = 2048;

/// A connection that asks to join.
#[derive(Clone, Copy)]
pub struct Applicant {
    pub id: GlobalId,
    pub options: Options,
    /// Its own, if it is persistent.
    pub session: Option<SessionId>,
    pub affinity: u32,
    pub account: MemberAccount,
    /// Its role joins the groups of another, which pays for their queues.
    pub is_guest: bool,
}

/// The group's session in the store.
struct Queue {
    cursor: QueueCursor,
    /// It may have grown since it was last read.
    has_more: bool,
    is_reading: bool,
    /// Its last page has found no memory, or the store waits for acknowledgements.
    waits_until: Instant,
    /// Messages that no connected member could take may lie behind the cursor.
    has_declined: bool,
    /// A member has come since, or earlier messages have. So the next read starts at the beginning.
    must_rewind: bool,
    /// The last message that has been read, which is ahead of a cursor that has been rewound.
    furthest: Option<Position>,
    /// The messages that the read under way may bring, though the group has them already.
    in_hand: BTreeSet<Position>,
}

impl Queue {
    fn new(session: SessionId) -> Self {
        Self {
            cursor: QueueCursor { session, after: None, after_retained: None },
            has_more: true,
            is_reading: false,
            waits_until: Instant::ZERO,
            has_declined: false,
            must_rewind: false,
            furthest: None,
            in_hand: BTreeSet::new(),
        }
    }
}

pub struct Group {
    pub name: Name,
    /// The account of its first member, which it is charged to.
    pub founder: AccountKey,
    members: Vec<Member>,
    queue: Option<Queue>,
    /// The store's answers that are still to say whether it queues for the group.
    openings: u32,
    /// Messages that wait for those answers, or for a member.
    waiting: VecDeque<Entry>,
    /// Settled messages, of which the store is told in the turn of their member's account.
    unreported: VecDeque<(MemberAccount, SessionId, Position)>,
    /// A member may lag, or the queue may have to be read.
    pub needs_review: bool,
}

impl Group {
    pub fn new(name: Name, founder: AccountKey) -> Self {
        let (members, waiting, unreported) = Default::default();
        Self {
            name,
            founder,
            members,
            queue: None,
            openings: 0,
            waiting,
            unreported,
            needs_review: false,
        }
    }

    pub fn session(&self) -> Option<SessionId> {
        self.queue.as_ref().map(|queue| queue.cursor.session)
    }

    pub fn has_ended(&self) -> bool {
        self.openings == 0 && self.members.is_empty() && self.unreported.is_empty()
    }

    pub fn admit(&mut self, applicant: Applicant) -> Result<(), OutOfMemory> {
        let place = self.place_of(applicant.id).unwrap_or(self.members.len());
        if place == self.members.len() {
            let Applicant { id, session, affinity, account, .. } = applicant;
            let pool = Pool { capacity: MAX_MEMBERS, used: place as u64, minimum_share: 1 };
            let held = self.members.iter().filter(|it| it.account.key == account.key).count();
            if !account.quota.admits(&pool, held, 1) {
                return Err(OutOfMemory);
            }
            self.members.try_reserve_exact(usize::from(place == 0))?;
            self.members.push(Member::new(id, account, session, affinity));
        }
        (self.members[place].options, self.members[place].is_active) = (applicant.options, true);
        if self.queue.as_ref().is_some_and(|queue| queue.has_declined) {
            self.rewind();
        }
        Ok(())
    }

    /// Has the next read of its queue start at the beginning.
    pub fn rewind(&mut self) {
        if let Some(queue) = &mut self.queue {
            (queue.has_declined, queue.must_rewind, queue.has_more) = (false, true, true);
        }
    }

    pub fn begin_opening(&mut self) {
        self.openings += 1;
    }

    pub fn end_opening(&mut self, session: Option<SessionId>) {
        self.openings -= 1;
        if let Some(session) = session.filter(|&session| Some(session) != self.session()) {
            self.queue = Some(Queue::new(session));
        }
    }

    /// A message has matched the group's filter.
    pub fn share(
        &mut self,
        publication: &mut Publication<'_>,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let (source, is_acknowledged) = (publication.source, publication.message.qos > 0);
        if is_acknowledged && self.is_in_queue(source.position) {
            self.needs_review = true;
            return;
        }
        let Ok(message) = publication.share(&turn.memory) else {
            if !is_acknowledged {
                turn.counters.dropped_qos0 += 1;
            } else if let Some(place) = choose(&self.members, source.affinity, &[]) {
                expel(&mut self.members[place], false, &mut peers.shards, turn);
            }
            return;
        };
        let entry = Entry { message, source, is_queued: false, declined_by: Vec::new() };
        if is_acknowledged && self.openings > 0 {
            self.waiting.push_back(entry);
            self.hold(0, source.publisher, output, &mut peers.shards);
        } else {
            self.assign(entry, output, peers, turn);
        }
    }

    /// Gives out what has waited, if it now can.
    pub fn assign_waiting(&mut self, output: &mut Output, peers: &mut Peers, turn: &mut Turn) {
        if self.openings > 0 || self.members.is_empty() {
            return;
        }
        self.needs_review = true;
        for entry in core::mem::take(&mut self.waiting) {
            if entry.is_queued || !self.is_in_queue(entry.source.position) {
                self.assign(entry, output, peers, turn);
            }
        }
    }

    pub fn settle(
        &mut self,
        id: GlobalId,
        number: u64,
        is_declined: bool,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(place) = self.place_of(id) else { return };
        let Some(mut entry) = self.members[place].settle(number, turn.now) else { return };
        if is_declined {
            entry.declined_by.push(id);
            self.assign(entry, output, peers, turn);
        } else if let Some((session, position)) = self.session().zip(entry.queued_at()) {
            self.unreported.push_back((self.members[place].account, session, position));
            self.report_settled(peers, turn);
            self.needs_review |= !self.unreported.is_empty();
        }
        if !self.members[place].is_active && self.members[place].count() == 0 {
            self.remove(place, true, output, peers, turn);
        }
    }

    /// Unless it `is_gone`, the member stays until it has settled what it was given.
    pub fn leave(
        &mut self,
        id: GlobalId,
        is_gone: bool,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let Some(place) = self.place_of(id) else { return };
        self.members[place].is_active = false;
        if is_gone || self.members[place].count() == 0 {
            self.remove(place, true, output, peers, turn);
        }
    }

    /// The shard on that core has restarted.
    pub fn remove_core(
        &mut self,
        core: u8,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let on_core = self.members.iter_mut().filter(|member| member.id.core == core);
        on_core.for_each(|member| member.is_active = false);
        while let Some(place) = self.members.iter().position(|member| member.id.core == core) {
            self.remove(place, false, output, peers, turn);
        }
    }

    /// Word that the queue has grown may have been lost.
    pub fn refresh(&mut self) {
        if let Some(queue) = &mut self.queue {
            queue.has_more = true;
            self.needs_review = true;
        }
    }

    /// Lets publishers go on, expels members that have stalled, and reads the queue.
    pub fn review(&mut self, peers: &mut Peers, turn: &Turn) {
        let caught_up_bytes = turn.memory.lag_bytes() / 4 * 3;
        let mut is_lagging = false;
        for member in &mut self.members {
            if self.openings == 0 && !holds(member, caught_up_bytes, &peers.shards) {
                peers.shards.let_proceed(core::mem::take(&mut member.held));
                if member.weight() < caught_up_bytes {
                    continue;
                }
            }
            is_lagging = true;
            let has_stalled = turn.now.since(member.progress_at) >= ABANDON_AFTER;
            if has_stalled && member.weight() >= caught_up_bytes {
                expel(member, true, &mut peers.shards, turn);
            }
        }
        self.report_settled(peers, turn);
        if self.unreported.is_empty() {
            self.unreported = VecDeque::new();
        }
        self.needs_review =
            is_lagging || !self.read_queue(peers, turn) || !self.unreported.is_empty();
    }

    /// A member can acknowledge thousands of messages at once, and its own shard does not wait.
    fn report_settled(&mut self, peers: &mut Peers, turn: &Turn) {
        while let Some(&(MemberAccount { key, quota, .. }, session, position)) =
            self.unreported.front()
            && peers.store_admits((key, quota), RequestKind::Acknowledgement, turn)
        {
            self.unreported.pop_front();
            let before = peers.store.load();
            peers.store.acknowledge(session, position);
            peers.charge(key, RequestKind::Acknowledgement, before, turn);
        }
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn expel_where(
        &mut self,
        is_meant: impl Fn(&Member) -> bool,
        shards: &mut Shards,
        turn: &Turn,
    ) {
        for member in self.members.iter_mut().filter(|it| it.is_active && is_meant(it)) {
            expel(member, true, shards, turn);
        }
    }

    /// Says whether nothing is left to try again.
    fn read_queue(&mut self, peers: &mut Peers, turn: &Turn) -> bool {
        let reader = self.members.iter().find(|member| member.is_active).map(|it| it.account);
        let queue = self.queue.as_mut().filter(|it| it.has_more && !it.is_reading);
        let (Some(queue), Some(MemberAccount { key, quota, .. })) = (queue, reader) else {
            return true;
        };
        let unsettled: usize = self.members.iter().map(Member::count).sum();
        let reads_again = queue.must_rewind || queue.cursor.after < queue.furthest;
        if turn.now < queue.waits_until
            || (reads_again && !self.unreported.is_empty())
            || !peers.store.may_read()
            || !peers.store_admits((key, quota), RequestKind::Read, turn)
            || !turn.memory.can_lend(PAGE_BYTES)
            || unsettled + self.unreported.len() + PAGE_MESSAGES > MAX_IN_FLIGHT
        {
            return false;
        }
        (queue.has_more, queue.is_reading) = (false, true);
        if core::mem::take(&mut queue.must_rewind) {
            queue.cursor.after = None;
        }
        if queue.cursor.after < queue.furthest {
            let entries = self.members.iter().flat_map(Member::unsettled).chain(&self.waiting);
            queue.in_hand = entries.filter_map(Entry::queued_at).collect();
        }
        let before = peers.store.load();
        peers.store.fetch_group(self.name, queue.cursor);
        peers.charge(key, RequestKind::Read, before, turn);
        true
    }

    pub fn on_page(
        &mut self,
        asked: QueueCursor,
        page: Result<QueuePage, Refused>,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        // The group may have ended and begun again meanwhile.
        let Some(queue) = self.queue.as_mut().filter(|it| it.is_reading && it.cursor == asked)
        else {
            return;
        };
        queue.is_reading = false;
        let in_hand = core::mem::take(&mut queue.in_hand);
        let Ok(page) = page else { return self.expel_all(&mut peers.shards, turn) };
        queue.has_more |= page.has_more || page.messages.is_none();
        if page.messages.is_none() {
            queue.waits_until = turn.now + REVIEW_INTERVAL;
        }
        for queued in page.messages.unwrap_or_default() {
            let (message, position) = (queued.message, Some(queued.position));
            (queue.cursor.after, queue.furthest) = (position, queue.furthest.max(position));
            if in_hand.contains(&queued.position) {
                continue;
            }
            let source = Source { position, affinity: queued.affinity, ..Source::default() };
            let entry = Entry { message, source, is_queued: true, declined_by: Vec::new() };
            self.waiting.push_back(entry);
        }
        self.assign_waiting(output, peers, turn);
    }

    /// Its members connect again, and so find its queue anew.
    pub fn expel_all(&mut self, shards: &mut Shards, turn: &Turn) {
        self.members.iter_mut().for_each(|member| expel(member, false, shards, turn));
    }

    /// Whether the message at that position is in the queue, and so will be read from there.
    fn is_in_queue(&mut self, position: Option<Position>) -> bool {
        let (Some(queue), Some(position)) = (&mut self.queue, position) else { return false };
        let is_queued = queue.cursor.session.was_made_before(position);
        queue.has_more |= is_queued;
        is_queued
    }

    fn assign(&mut self, entry: Entry, output: &mut Output, peers: &mut Peers, turn: &mut Turn) {
        let Some(place) = choose(&self.members, entry.source.affinity, &entry.declined_by) else {
            if entry.is_queued && !self.has_active_member() {
                return self.waiting.push_back(entry);
            }
            turn.counters.unwanted_shares += 1;
            return self.decline(&entry, &mut peers.store, turn);
        };
        let share = Share { group: self.name, number: output.next_number() };
        let Member { id: GlobalId { core, connection: member }, options, .. } = self.members[place];
        let (stored, publisher) = (self.session().zip(entry.queued_at()), entry.source.publisher);
        let (message, is_queued) = (entry.message.clone(), entry.is_queued);
        match message.get().qos.min(options.qos()) {
            // One from the queue stays there until the member's shard has said that it can take it.
            0 if !entry.is_queued => {}
            qos => self.members[place].give(share.number, entry, qos, turn.now),
        }
        let assignment = Assignment { member, share, options, stored, publisher };
        output.assign(core, assignment, message, &mut peers.shards, turn);
        let (member, lag_bytes) = (&mut self.members[place], turn.memory.lag_bytes());
        if holds(member, lag_bytes, &peers.shards) {
            self.hold(place, publisher, output, &mut peers.shards);
        } else if member.weight() >= lag_bytes {
            self.needs_review = true;
            // The queue is not read while a member lags, so only live messages can pile up.
            if !is_queued && member.account.is_exceeded_by(member.weight(), &turn.memory) {
                expel(member, true, &mut peers.shards, turn);
            }
        }
    }

    fn hold(
        &mut self,
        place: usize,
        publisher: Option<GlobalId>,
        output: &mut Output,
        shards: &mut Shards,
    ) {
        self.needs_review = true;
        if let (Some(member), Some(publisher)) = (self.members.get_mut(place), publisher)
            && member.held.insert(publisher)
        {
            output.hold(publisher, shards);
        }
    }

    /// `has_reported` says that its shard has settled each QoS 2 message that it had begun to send.
    fn remove(
        &mut self,
        place: usize,
        has_reported: bool,
        output: &mut Output,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        let mut member = self.members.remove(place);
        peers.shards.let_proceed(core::mem::take(&mut member.held));
        // The store knows what it has moved to a persistent member, and moves it to no other.
        let is_known = has_reported || member.session.is_some();
        for (entry, qos) in member.into_unsettled() {
            if qos == 2 && !is_known {
                self.discard(&entry, &mut peers.store);
            } else {
                turn.counters.reassigned_shares += 1;
                self.assign(entry, output, peers, turn);
            }
        }
        self.assign_waiting(output, peers, turn);
    }

    /// No connected member can take the message. The store keeps it if one that is away might.
    fn decline(&mut self, entry: &Entry, store: &mut Store, turn: &Turn) {
        let (Some(queue), Some(position)) = (&mut self.queue, entry.queued_at()) else { return };
        queue.has_declined = true;
        let active = self.members.iter().filter(|member| member.is_active);
        let sessions =
            Vec::from_iter(active.filter_map(|it| Some(it.session?.get().to_ne_bytes())));
        if let Ok(members) = turn.memory.join(&[sessions.as_flattened()]) {
            store.decline(queue.cursor.session, position, members);
        }
    }

    /// The group is done with the message.
    fn discard(&self, entry: &Entry, store: &mut Store) {
        if let Some((session, position)) = self.session().zip(entry.queued_at()) {
            store.acknowledge(session, position);
        }
    }

    fn place_of(&self, id: GlobalId) -> Option<usize> {
        self.members.iter().position(|member| member.id == id)
    }

    fn has_active_member(&self) -> bool {
        self.members.iter().any(|member| member.is_active)
    }
}

/// Whether the publishers of a member's messages must wait.
fn holds(member: &Member, lag_bytes: usize, shards: &Shards) -> bool {
    (member.account.may_hold && member.weight() >= lag_bytes) || shards.is_backed_up(member.id.core)
}

fn expel(member: &mut Member, has_stalled: bool, shards: &mut Shards, turn: &Turn) {
    (member.is_active, member.progress_at) = (false, turn.now);
    shards.tell(member.id.core, ShardMessage::Expel { member: member.id.connection, has_stalled });
}
