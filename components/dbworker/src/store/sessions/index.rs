//! What stays in memory of each session: how to find it, what it is charged, and the filters whose
//! messages it gets as rows. Each open log is in it too, as the subscriber of its filter.
//!
//! It follows the open transaction, so each change notes how to undo it.

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;

use bulkhead_ipc::{OutOfMemory, Shared};
use bulkhead_protocol_mqtt::store::{Notice, Options};
use bulkhead_routing::{Listing, MAX_FILTER_LEVELS, Path, Subscribed, Trie};
use bulkhead_tables::{HashIndex, Slab};
use siphasher::sip::SipHasher13;

use crate::store::accounts::Holding;
use crate::store::columns::{LogId, Owner, SessionRow};
use crate::store::delivery::Subscriber;
use crate::store::policy::Standing;
use crate::store::request::text;

/// A log's cursors have their own.
const LOG_OPTIONS: Options = Options(2);

/// What the shards must be told of the filters that a commit has added and removed.
pub type InterestChanges = Vec<(Listing, Notice)>;

/// A place in the index, and its number as a subscriber in the tries.
#[derive(Clone, Copy)]
pub struct Slot(u32);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Live,
    /// Its subscriptions are still being deleted.
    Ended,
    Log,
    /// It goes when the transaction commits.
    Gone,
}

#[derive(Clone)]
struct Member {
    /// Of its row in `session` or `log`.
    id: u64,
    owner: Owner,
    disk_bytes: u64,
    heap_bytes: u32,
    /// Finding a role may compare the identity with every member in the settings.
    standing: Cell<Option<Standing>>,
    state: State,
}

enum Change {
    Added(Slot),
    Changed { slot: Slot, before: Member },
    Rekeyed { slot: Slot, hash_before: u32 },
    Subscribed { slot: Slot, filter: Shared, before: Option<Options> },
}

/// Where a message goes, each in the order of their ids.
#[derive(Default)]
pub struct Destinations {
    pub subscribers: Vec<Subscriber>,
    pub logs: Vec<LogId>,
}

pub struct Index {
    members: Slab<Member>,
    live: u32,
    by_key: HashIndex,
    by_id: HashIndex,
    hasher: SipHasher13,
    /// The subscriptions above QoS 0.
    trie: Trie,
    /// Those at QoS 0 whose identifier may go with a queued message. Their filters start with a
    /// level for their session, so that a publish never has to pass them all.
    identifiers: Trie,
    /// Scratch space for the tries' arguments.
    path: Path,
    undo: Vec<Change>,
    interest_changes: InterestChanges,
}

impl Index {
    pub const SESSION_BYTES: u64 =
        (Slab::<Member>::SLOT_BYTES + 2 * HashIndex::SLOT_BYTES + Trie::SUBSCRIBER_BYTES) as u64;

    /// `key` is the shards' common hash key.
    pub fn new(key: &[u8; 16]) -> Result<Self, OutOfMemory> {
        let seed = u128::from_le_bytes(*key) as u64;
        Ok(Self {
            members: Slab::default(),
            live: 0,
            by_key: HashIndex::default(),
            by_id: HashIndex::default(),
            hasher: SipHasher13::new_with_key(key),
            trie: Trie::new(seed)?,
            identifiers: Trie::new(seed)?,
            path: Path::new(key),
            undo: Vec::new(),
            interest_changes: Vec::new(),
        })
    }

    pub fn count(&self) -> u32 {
        self.live
    }

    /// It follows from the sessions and their filters alone, whatever the allocator does.
    pub fn heap_bytes(&self) -> u64 {
        let tries = self.trie.occupied_bytes() + self.identifiers.occupied_bytes();
        u64::from(self.live) * Self::SESSION_BYTES + tries as u64
    }

    pub fn trie(&self) -> &Trie {
        &self.trie
    }

    pub fn slot_of(&self, row: SessionRow) -> Option<Slot> {
        self.find(row.0, State::Live)
    }

    /// Also of a session that has ended, until it is forgotten.
    pub fn slot_of_any(&self, row: SessionRow) -> Option<Slot> {
        self.slot_of(row).or_else(|| self.find(row.0, State::Ended))
    }

    /// The sessions whose keys have the same hash. There is hardly ever a second.
    pub fn candidates(&self, key: &[u8]) -> impl Iterator<Item = SessionRow> {
        let members =
            self.by_key.candidates(self.hasher.hash(key) as u32).map(|it| &self.members[it]);
        members.filter(|it| it.state == State::Live).map(|it| SessionRow(it.id))
    }

    pub fn owner(&self, Slot(slot): Slot) -> Owner {
        self.members[slot].owner
    }

    pub fn set_owner(&mut self, slot: Slot, owner: Owner) {
        self.change(slot).owner = owner;
    }

    /// What its owner is charged for it, without its queue and its cursors.
    pub fn holding(&self, Slot(slot): Slot) -> Holding {
        Holding { disk: self.members[slot].disk_bytes, heap: self.members[slot].heap_bytes.into() }
    }

    pub fn set_holding(&mut self, slot: Slot, holding: Holding) {
        let member = self.change(slot);
        (member.disk_bytes, member.heap_bytes) = (holding.disk, holding.heap as u32);
    }

    /// It is remembered until it is forgotten, or the settings change.
    pub fn standing(&self, row: SessionRow, resolve: impl FnOnce() -> Standing) -> Standing {
        let Some(Slot(slot)) = self.slot_of(row) else { return resolve() };
        let known = &self.members[slot].standing;
        let standing = known.get().unwrap_or_else(resolve);
        known.set(Some(standing));
        standing
    }

    pub fn forget_standing(&mut self, slot: Slot) {
        self.change(slot).standing.set(None);
    }

    pub fn forget_all_standings(&self) {
        self.members.iter().for_each(|(_, member)| member.standing.set(None));
    }

    /// Adds a session that was committed before, so that a rollback leaves it.
    pub fn restore(
        &mut self,
        row: SessionRow,
        key: &[u8],
        owner: Owner,
    ) -> Result<Slot, OutOfMemory> {
        let slot = self.insert(row.0, owner, State::Live)?;
        self.live += 1;
        self.by_key
            .insert(self.hasher.hash(key) as u32, slot.0)
            .inspect_err(|_| self.free(slot))?;
        Ok(slot)
    }

    /// Like [`Self::restore`], for one that has ended.
    pub fn restore_ended(&mut self, row: SessionRow) -> Result<(), OutOfMemory> {
        self.insert(row.0, Owner(0), State::Ended).map(drop)
    }

    pub fn restore_holding(&mut self, Slot(slot): Slot, more: Holding) {
        self.members[slot].disk_bytes += more.disk;
        self.members[slot].heap_bytes += more.heap as u32;
    }

    pub fn restore_filter(
        &mut self,
        slot: Slot,
        filter: &str,
        options: Options,
    ) -> Result<(), OutOfMemory> {
        self.update_tries(slot, filter, Some(options))?;
        self.interest_changes.clear();
        Ok(())
    }

    pub fn restore_log(&mut self, log: LogId, filter: &str) -> Result<(), OutOfMemory> {
        let slot = self.insert(log.0, Owner(0), State::Log)?;
        self.restore_filter(slot, filter, LOG_OPTIONS)
    }

    pub fn add(&mut self, row: SessionRow, key: &[u8], owner: Owner) -> Result<Slot, OutOfMemory> {
        let slot = self.restore(row, key, owner)?;
        self.undo.push(Change::Added(slot));
        Ok(slot)
    }

    pub fn set_key(&mut self, slot: Slot, before: &[u8], after: &[u8]) -> Result<(), OutOfMemory> {
        let [hash_before, hash] = [before, after].map(|key| self.hasher.hash(key) as u32);
        self.undo.push(Change::Rekeyed { slot, hash_before });
        self.by_key.remove(slot.0);
        self.by_key.insert(hash, slot.0).inspect_err(|_| self.restore_key(slot, hash_before))
    }

    /// It gets no more messages. Its filters stay until they are ended one by one.
    pub fn end(&mut self, slot: Slot) {
        self.change(slot).state = State::Ended;
        self.live -= 1;
    }

    /// For a session that has ended, and has no filter left.
    pub fn forget(&mut self, row: SessionRow) {
        if let Some(slot) = self.find(row.0, State::Ended) {
            self.change(slot).state = State::Gone;
        }
    }

    pub fn add_log(&mut self, log: LogId, filter: &Shared) -> Result<(), OutOfMemory> {
        let slot = self.insert(log.0, Owner(0), State::Log)?;
        self.undo.push(Change::Added(slot));
        self.set_filter(slot, filter, None, Some(LOG_OPTIONS))
    }

    pub fn remove_log(&mut self, log: LogId, filter: &Shared) -> Result<(), OutOfMemory> {
        let Some(slot) = self.find(log.0, State::Log) else { return Ok(()) };
        self.change(slot).state = State::Gone;
        self.set_filter(slot, filter, Some(LOG_OPTIONS), None)
    }

    /// Begins, changes or ends a subscription.
    pub fn set_filter(
        &mut self,
        slot: Slot,
        filter: &Shared,
        before: Option<Options>,
        after: Option<Options>,
    ) -> Result<(), OutOfMemory> {
        if before != after {
            self.undo.push(Change::Subscribed { slot, filter: filter.clone(), before });
            self.update_tries(slot, text(filter), after)?;
        }
        Ok(())
    }

    /// Some of the sessions but one that get rows for exactly this filter. They may have ended.
    pub fn subscribers_of(
        &mut self,
        filter: &str,
        except: SessionRow,
        most: usize,
    ) -> Vec<SessionRow> {
        let members =
            self.trie.subscribers_of(self.path.set(filter)).map(|slot| &self.members[slot]);
        let others = members.filter(|it| it.state != State::Log && it.id != except.0);
        others.map(|it| SessionRow(it.id)).take(most).collect()
    }

    pub fn destinations(
        &mut self,
        topic: &str,
        publisher: Option<SessionRow>,
    ) -> Result<Destinations, OutOfMemory> {
        let (mut matches, mut outcome) = (Vec::new(), Ok(()));
        self.trie.visit(self.path.set(topic), |slot, options| {
            outcome = outcome.and(matches.try_reserve(1).map_err(OutOfMemory::from));
            if outcome.is_ok() {
                matches.push((self.members[slot].id, options.0, slot));
            }
        });
        outcome?;
        // The trie's order depends on when the store last started.
        matches.sort_unstable();
        let mut found = Destinations::default();
        for own in matches.chunk_by(|one, other| one.2 == other.2) {
            let (id, _, slot) = own[0];
            match self.members[slot].state {
                State::Live => {}
                State::Log => {
                    found.logs.push(LogId(id));
                    continue;
                }
                State::Ended | State::Gone => continue,
            }
            let (mut subscriber, is_own) =
                (Subscriber::empty(SessionRow(id)), publisher == Some(SessionRow(id)));
            let options = own.iter().map(|&(_, options, _)| Options(options));
            options.filter(|it| !(is_own && it.no_local())).for_each(|it| subscriber.add(it));
            if subscriber.qos() > 0 {
                self.add_identifiers(Slot(slot), topic, is_own, &mut subscriber);
                found.subscribers.try_reserve(1)?;
                found.subscribers.push(subscriber);
            }
        }
        Ok(found)
    }

    pub fn has_identifiers(&self, Slot(slot): Slot) -> bool {
        self.identifiers.count_of(slot) > 0
    }

    /// Those of the session's subscriptions at QoS 0. `is_own` says that it has published the message.
    pub fn add_identifiers(
        &mut self,
        slot: Slot,
        topic: &str,
        is_own: bool,
        subscriber: &mut Subscriber,
    ) {
        if !self.has_identifiers(slot) {
            return;
        }
        let (topic, mut matches) = (self.prefixed(slot, topic), Vec::new());
        self.identifiers.visit(self.path.set(&topic), |_, options| matches.push(options.0));
        matches.sort_unstable();
        let options = matches.into_iter().map(Options);
        options.filter(|it| !(is_own && it.no_local())).for_each(|it| subscriber.add(it));
    }

    pub fn commit(&mut self) -> InterestChanges {
        for change in core::mem::take(&mut self.undo) {
            if let Change::Changed { slot, .. } = change
                && self.members.get(slot.0).is_some_and(|member| member.state == State::Gone)
            {
                self.free(slot);
            }
        }
        core::mem::take(&mut self.interest_changes)
    }

    pub fn roll_back(&mut self) {
        while let Some(change) = self.undo.pop() {
            match change {
                Change::Added(slot) => self.free(slot),
                Change::Rekeyed { slot, hash_before } => self.restore_key(slot, hash_before),
                Change::Changed { slot: Slot(slot), before } => {
                    let is_live = |member: &Member| u32::from(member.state == State::Live);
                    self.live = self.live + is_live(&before) - is_live(&self.members[slot]);
                    self.members[slot] = Member { standing: Cell::new(None), ..before };
                }
                Change::Subscribed { slot, filter, before } => {
                    self.update_tries(slot, text(&filter), before)
                        .expect("its slots are still free");
                }
            }
        }
        self.interest_changes.clear();
    }

    fn find(&self, id: u64, state: State) -> Option<Slot> {
        let is_it = |member: &Member| member.id == id && member.state == state;
        self.by_id.candidates(self.hash_id(id)).find(|&slot| is_it(&self.members[slot])).map(Slot)
    }

    fn restore_key(&mut self, Slot(slot): Slot, hash: u32) {
        self.by_key.remove(slot);
        self.by_key.insert(hash, slot).expect("its bucket is still there");
    }

    fn hash_id(&self, id: u64) -> u32 {
        self.hasher.hash(&id.to_le_bytes()) as u32
    }

    fn insert(&mut self, id: u64, owner: Owner, state: State) -> Result<Slot, OutOfMemory> {
        let standing = Cell::new(None);
        let slot = self.members.insert(Member {
            id,
            owner,
            disk_bytes: 0,
            heap_bytes: 0,
            standing,
            state,
        })?;
        self.by_id.insert(self.hash_id(id), slot).inspect_err(|_| _ = self.members.remove(slot))?;
        Ok(Slot(slot))
    }

    fn change(&mut self, slot: Slot) -> &mut Member {
        self.undo.push(Change::Changed { slot, before: self.members[slot.0].clone() });
        &mut self.members[slot.0]
    }

    /// It has no filter left.
    fn free(&mut self, Slot(slot): Slot) {
        self.by_key.remove(slot);
        self.by_id.remove(slot);
        self.live -= u32::from(self.members.remove(slot).is_some_and(|it| it.state == State::Live));
    }

    /// A wildcard in the first level matches no topic that starts with `$`, so those lie apart.
    fn prefixed(&self, Slot(slot): Slot, topic: &str) -> String {
        let mark = if topic.starts_with('$') { "$" } else { "" };
        alloc::format!("{}{mark}/{topic}", self.members[slot].id)
    }

    fn update_tries(
        &mut self,
        slot: Slot,
        filter: &str,
        options: Option<Options>,
    ) -> Result<(), OutOfMemory> {
        let identifier = options.filter(|it| it.qos() == 0 && it.id().is_some());
        if identifier.is_some() || self.has_identifiers(slot) {
            let prefixed = self.prefixed(slot, filter);
            let path = self.path.set(&prefixed);
            match identifier.filter(|_| filter.split('/').count() < MAX_FILTER_LEVELS) {
                Some(options) => _ = self.identifiers.subscribe(slot.0, path, options)?,
                None => _ = self.identifiers.unsubscribe(slot.0, path),
            }
        }
        let path = self.path.set(filter);
        let change = match options.filter(|it| it.qos() > 0) {
            None => (self.trie.unsubscribe(slot.0, path))
                .map(|listing| (listing, Notice::Uninterested { interest: listing.interest })),
            Some(options) => match self.trie.subscribe(slot.0, path, options)? {
                Subscribed::First(it) => Some((it, Notice::Interested { interest: it.interest })),
                Subscribed::Again | Subscribed::Joined => None,
            },
        };
        self.interest_changes.extend(change);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    fn subscribe(index: &mut Index, row: u64, filter: &str, options: Options) {
        let known = index.slot_of(SessionRow(row));
        let slot = known
            .unwrap_or_else(|| index.add(SessionRow(row), &row.to_le_bytes(), Owner(1)).unwrap());
        index.set_filter(slot, &Rc::new(filter.into()), None, Some(options)).unwrap();
    }

    /// Each with its QoS.
    fn subscribers(index: &mut Index, publisher: Option<u64>) -> Vec<(u64, u8)> {
        let found = index.destinations("t/a", publisher.map(SessionRow)).unwrap().subscribers;
        found.iter().map(|subscriber| (subscriber.session.0, subscriber.qos())).collect()
    }

    #[test]
    fn a_session_is_found_once_with_the_highest_qos_of_the_filters_that_apply() {
        let mut index = Index::new(&[1; 16]).unwrap();
        subscribe(&mut index, 1, "t/#", Options::new(1, false, false, 0));
        subscribe(&mut index, 1, "t/a", Options::new(2, true, false, 0));
        subscribe(&mut index, 2, "t/a", Options::new(0, false, false, 5));
        assert_eq!(subscribers(&mut index, None), [(1, 2)]);
        assert_eq!(subscribers(&mut index, Some(1)), [(1, 1)]);
    }

    #[test]
    fn a_subscription_at_qos_0_adds_its_identifier_to_its_own_sessions_messages_only() {
        let mut index = Index::new(&[1; 16]).unwrap();
        (1..=2).for_each(|row| subscribe(&mut index, row, "$t", Options(1)));
        subscribe(&mut index, 1, "$t/#", Options::new(0, false, false, 5));
        subscribe(&mut index, 1, "#", Options::new(0, false, false, 6));
        let found = index.destinations("$t", None).unwrap().subscribers;
        let properties: Vec<_> = found.iter().map(|it| it.delivery(1).properties).collect();
        assert_eq!(properties, [&b"\x0b\x05"[..], b""]);
    }

    #[test]
    fn only_what_is_committed_stays_and_is_told_to_the_shards() {
        let mut index = Index::new(&[1; 16]).unwrap();
        subscribe(&mut index, 1, "t/a", Options(1));
        assert!(matches!(index.commit()[..], [(_, Notice::Interested { .. })]));
        subscribe(&mut index, 2, "t/+", Options(1));
        let slot = index.slot_of(SessionRow(1)).unwrap();
        index.end(slot);
        assert_eq!(subscribers(&mut index, None), [(2, 1)]);
        index.roll_back();
        assert_eq!((subscribers(&mut index, None), index.commit().len()), (vec![(1, 1)], 0));
        assert_eq!(index.count(), 1);
        index.set_filter(slot, &Rc::new("t/a".into()), Some(Options(1)), None).unwrap();
        assert!(matches!(index.commit()[..], [(_, Notice::Uninterested { .. })]));
    }
}
