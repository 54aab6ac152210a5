//! Works through the filters of a packet or a stored session a page at a time, in turns among the
//! accounts, and only as fast as the store and the other shards take them.

use alloc::borrow::Cow;
use core::time::Duration;

use bulkhead_ipc::{Instant, Shared, WORK_PER_PASS};
use bulkhead_mqtt::{Reason, SubscribeCode, Subscription};
use bulkhead_protocol_mqtt::shard::{Depth, Slot};
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_topic::validate_filter;

use super::{Pending, Subscriptions, defer_suback};
use crate::accounts::RequestKind;
use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::Connections;
use crate::limits::CONNACK_DEADLINE;
use crate::peers::Peers;
use crate::routing::Routing;
use crate::step::Step;
use crate::turn::Turn;

/// In the units of an account's share of a poll, even if it is alone.
const PAGE_WORK: usize = 1024;
/// The groups whose answers one SUBSCRIBE may wait for. Each may ask the store.
const MAX_JOINING: usize = 4;
/// From then on a client's pings are answered ahead of its SUBACK. It is half of the shortest keep-alive.
const SLOW_AFTER: Duration = Duration::from_millis(500);
/// What a stored filter takes beside its bytes.
const STORED_OVERHEAD_BYTES: usize = 80;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Page {
    Last,
    /// The next can follow in the next poll.
    Full,
    /// The next waits for the store, the other shards or a group.
    CutShort,
}

impl Pending {
    fn is_finished(&self) -> bool {
        match self {
            Self::Subscribe(_, left) | Self::Unsubscribe(_, _, left) => left.is_empty(),
            Self::Restore(stored) => stored.len() == 0,
        }
    }

    fn heap_bytes(&self) -> usize {
        match self {
            Self::Subscribe(_, left) | Self::Unsubscribe(_, _, left) => left.heap_bytes(),
            Self::Restore(stored) => stored_filter_bytes(stored.as_slice()),
        }
    }
}

/// What the subscriptions of a stored session take until they have had their turn.
pub fn stored_filter_bytes(stored: &[(Shared, Options)]) -> usize {
    stored.iter().map(|(filter, _)| filter.len() + STORED_OVERHEAD_BYTES).sum()
}

impl Subscriptions {
    pub fn needs_review(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Gives each account that has filters left a turn.
    pub fn go_on(
        &mut self,
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        const TURNS: usize = 16;
        let mut full_pages = 0;
        for key in self.unfinished.next_turns(WORK_PER_PASS) {
            for _ in 0..TURNS {
                let Some((id, began)) = self.unfinished.pop(key) else { break };
                let page = match connections.find(id) {
                    Some(slot) => {
                        let page = self.work_page(slot, connections, auth, routing, peers, turn);
                        keep_alive(slot, began, page, connections, turn);
                        page
                    }
                    None => Page::Last,
                };
                if page != Page::CutShort {
                    self.unfinished.note_served(key);
                    turn.has_more = true;
                }
                if page != Page::Last {
                    full_pages += usize::from(page == Page::Full);
                    self.unfinished.push(key, (id, began));
                    break;
                }
            }
            if full_pages == TURNS {
                return;
            }
        }
    }

    /// Works through the first page at once, which for most packets is the only one.
    pub(super) fn begin(
        &mut self,
        (slot, pending): (Slot, Pending),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        connections.touch(slot).filter_bytes = pending.heap_bytes();
        self.pending.insert(slot, pending);
        let page = self.work_page(slot, connections, auth, routing, peers, turn);
        if page != Page::Last {
            self.unfinished.push(connections.account(slot), (connections[slot].id(), turn.now));
            turn.has_more |= page == Page::Full;
        }
    }

    fn work_page(
        &mut self,
        slot: Slot,
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> Page {
        let Some(mut pending) = self.pending.remove(&slot) else { return Page::Last };
        let account = connections.account(slot);
        let (mut work, allowance) = (0, turn.shares.allowance(account, turn.now).min(PAGE_WORK));
        let page = loop {
            if pending.is_finished() || connections[slot].is_closing() {
                break Page::Last;
            } else if !has_room(slot, &pending, connections, peers, turn) {
                break Page::CutShort;
            } else if work >= allowance {
                break Page::Full;
            }
            let before = peers.store.load();
            let filter_bytes =
                self.take_filter((slot, &mut pending), connections, auth, routing, peers, turn);
            peers.charge(account, RequestKind::Filter, before, turn);
            // Each level is hashed, and looked up.
            work += 4 + filter_bytes / 8;
        };
        turn.shares.spend(account, work, turn.now);
        if page == Page::Last {
            defer_answer(slot, &pending, connections, peers, turn);
        }
        if page != Page::Last || !matches!(pending, Pending::Restore(_)) {
            self.pending.insert(slot, pending);
        }
        page
    }

    /// Acts on the next filter, and gives its length.
    fn take_filter(
        &mut self,
        (slot, pending): (Slot, &mut Pending),
        connections: &mut Connections,
        auth: &Auth,
        routing: &mut Routing,
        peers: &mut Peers,
        turn: &mut Turn,
    ) -> usize {
        match pending {
            Pending::Subscribe(pending, left) => {
                let Some(asked) = left.pop() else { return 0 };
                match mount(slot, asked.filter, connections, auth, turn) {
                    Ok(Some(filter)) => {
                        let asked = Subscription { filter: &filter, ..asked };
                        self.subscribe_to(
                            (pending, asked),
                            connections,
                            auth,
                            routing,
                            peers,
                            turn,
                        );
                    }
                    Ok(None) => pending.codes.push(SubscribeCode::Granted(asked.qos)),
                    Err(reason) => pending.codes.push(SubscribeCode::Refused(reason)),
                }
                asked.filter.len()
            }
            Pending::Unsubscribe(_, reasons, left) => {
                let Some(filter) = left.pop().map(|asked| asked.filter) else { return 0 };
                let outcome = match mount(slot, filter, connections, auth, turn) {
                    Ok(Some(it)) => {
                        self.unsubscribe_from((slot, &it), connections, routing, peers, turn)
                    }
                    Ok(None) => Ok(Reason::NoSubscription),
                    Err(reason) => Ok(reason),
                };
                match outcome {
                    Ok(reason) => reasons.push(reason),
                    Err(_) => connections.close_later(slot, Cause::OutOfMemory),
                }
                filter.len()
            }
            Pending::Restore(stored) => {
                let Some((filter, options)) = stored.next() else { return 0 };
                let stored = (slot, &filter[..], options);
                if let Err(cause) =
                    self.restore_one(stored, connections, auth, routing, peers, turn)
                {
                    connections.refuse(slot, cause, turn);
                }
                filter.len()
            }
        }
    }
}

/// However long its filters take, neither side is to give the connection up for that.
fn keep_alive(slot: Slot, began: Instant, page: Page, connections: &mut Connections, turn: &Turn) {
    if !connections[slot].is_accepted() {
        if page == Page::Full {
            connections.set_timer(slot, turn.now + CONNACK_DEADLINE);
        }
    } else if turn.now.since(began) >= SLOW_AFTER
        && let Some(activity) = connections[slot].activity_mut()
        && !core::mem::replace(&mut activity.has_slow_filters, true)
    {
        connections.wake(slot);
    }
}

/// Puts the mount point of the client's listener before a filter. Gives `None` if the result can
/// match nothing, which Mosquitto grants all the same.
fn mount<'f>(
    slot: Slot,
    filter: &'f str,
    connections: &mut Connections,
    auth: &Auth,
    turn: &Turn,
) -> Result<Option<Cow<'f, str>>, Reason> {
    match auth.mount(&connections[slot].principal, filter) {
        Ok(Cow::Owned(mounted)) if validate_filter(&mounted).is_err() => {
            let words =
                "its filter matches nothing, as its listener's mount_point has no / at its end";
            connections.note_rejection(slot, words, &mounted, turn);
            Ok(None)
        }
        Ok(mounted) => Ok(Some(mounted)),
        Err(Cause::TopicTooLong) => Err(Reason::InvalidFilter),
        Err(_) => Err(Reason::Unspecified),
    }
}

fn has_room(
    slot: Slot,
    pending: &Pending,
    connections: &Connections,
    peers: &Peers,
    turn: &Turn,
) -> bool {
    let (is_joining, is_stored) = match pending {
        Pending::Subscribe(pending, _) => (pending.joining.len() >= MAX_JOINING, false),
        Pending::Unsubscribe(..) => (false, false),
        Pending::Restore(_) => (false, true),
    };
    let needs_store = connections[slot].session.is_some() && !is_stored;
    let account = connections.account_and_quota(slot);
    !is_joining
        && peers.shards.has_room_for_filters()
        && (!needs_store || peers.store_admits(account, RequestKind::Filter, turn))
}

/// All filters have had their turn.
fn defer_answer(
    slot: Slot,
    pending: &Pending,
    connections: &mut Connections,
    peers: &mut Peers,
    turn: &Turn,
) {
    let id = connections[slot].id();
    match (pending, connections[slot].session) {
        (Pending::Subscribe(pending, _), _) if !pending.joining.is_empty() => {}
        (Pending::Subscribe(..), _) => defer_suback(slot, connections, peers, turn),
        (Pending::Unsubscribe(..), Some(_)) => peers.store.then_run(Step::SubAck(id)),
        (Pending::Unsubscribe(..), None) => peers.shards.defer(Depth::Shard, Step::SubAck(id)),
        (Pending::Restore(_), _) => {
            connections.touch(slot).filter_bytes = 0;
            peers.shards.defer(Depth::Shard, Step::ConnAck(id));
        }
    }
}
