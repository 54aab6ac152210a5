//! What happens when a subscriber cannot keep up.
//!
//! A publisher that is held up is late for all of its other subscribers too. So only a role that
//! says `refuse` holds publishers as a matter of course:
//!
//! | Its subscriber | QoS 0 | QoS 1 and 2 |
//! |---|---|---|
//! | lags, but makes progress | holds the publisher | holds the publisher |
//! | has stalled | is dropped | waits, up to an allowance |
//! | has also used its allowance | is dropped | holds the publisher, and soon ends the subscriber |
//!
//! Any other subscriber first uses up its account's share of memory. It then goes by that table if
//! the publisher has the same account. It may hold any other for a moment, and after that it loses
//! messages of QoS 0, and is ended by any other.

use core::time::Duration;

use bulkhead_ipc::PagedQueue;
use bulkhead_protocol_mqtt::shard::{ConnectionId, ShardMessage, Slot};
use bulkhead_settings::QueueFull;

use crate::accounts::AccountKey;
use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connection, Connections};
use crate::ids::GlobalId;
use crate::limits::ABANDON_AFTER;
use crate::memory::{MAX_ALLOWANCE_BYTES, Memory, TIGHT_LAG_BYTES};
use crate::outbox::Outbox;
use crate::peers::Peers;
use crate::shards::Shards;
use crate::turn::Turn;

/// Without progress for this long, a subscriber has stalled.
const STALL_AFTER: Duration = Duration::from_secs(2);
/// The most that a subscriber at the end of its share must read before its publishers go on.
const MAX_CATCH_UP_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Take,
    TakeAndHold,
    Drop,
    Close,
}

/// What becomes of a message for a subscriber. `is_own` says that it has published it.
#[inline]
pub fn admit(
    slot: Slot,
    qos: u8,
    publisher: AccountKey,
    is_own: bool,
    connections: &mut Connections,
    auth: &Auth,
    turn: &Turn,
) -> Admission {
    let connection = &connections[slot];
    let Some(outbox) = connection.outbox().filter(|it| it.backlog_bytes() >= TIGHT_LAG_BYTES)
    else {
        return Admission::Take;
    };
    let (backlog, rights) = (outbox.backlog_bytes(), auth.rights(&connection.principal));
    let is_lagging = backlog >= turn.memory.lag_bytes();
    let has_stalled = outbox.lag.since_progress(turn.now) >= STALL_AFTER;
    if is_lagging && has_stalled && qos == 0 {
        return Admission::Drop;
    }
    let (mut caught_up_bytes, mut holds_until) = (None, None);
    if rights.role.when_queue_full == QueueFull::Refuse {
        // Its acknowledgements may lie behind its own publishes.
        if !is_lagging || ((has_stalled || is_own) && backlog < turn.memory.allowance_bytes()) {
            return Admission::Take;
        }
    } else {
        let allowance = connections.buffer_allowance(slot, &turn.memory).min(MAX_ALLOWANCE_BYTES);
        if backlog < allowance {
            return Admission::Take;
        }
        caught_up_bytes = Some(allowance - (allowance / 4).min(MAX_CATCH_UP_BYTES));
        if has_stalled && qos == 0 {
            return Admission::Drop;
        }
        if !is_own && publisher != connections.account(slot) {
            holds_until = connections.may_hold_until(slot, turn.now).filter(|_| !has_stalled);
            if holds_until.is_none() {
                return if qos == 0 { Admission::Drop } else { Admission::Close };
            }
        }
    }
    let lag = &mut connections.touch(slot).outbox.lag;
    lag.caught_up_bytes = caught_up_bytes;
    // A message of its own must not lift the limit for those that it holds already.
    if holds_until.is_some() || lag.held.is_empty() {
        lag.holds_until = holds_until;
    }
    lag.is_over_allowance |= has_stalled;
    Admission::TakeAndHold
}

/// Lets the publishers that wait for a subscriber go on, if it has caught up.
pub fn release_if_caught_up(connection: &mut Connection, peers: &mut Peers, memory: &Memory) {
    if let Some((outbox, _)) = connection.outbox_and_terms()
        && !outbox.lag.held.is_empty()
        && has_caught_up(outbox, memory)
        && (!outbox.lag.is_crowded || outbox.is_clear())
    {
        peers.shards.let_proceed(core::mem::take(&mut outbox.lag.held));
    }
}

fn has_caught_up(outbox: &Outbox, memory: &Memory) -> bool {
    let caught_up_bytes = outbox.lag.caught_up_bytes.unwrap_or_else(|| memory.lag_bytes() / 4 * 3);
    outbox.backlog_bytes() <= caught_up_bytes
}

/// The subscribers that take up memory, or hold publishers up.
#[derive(Default)]
pub struct SlowSubscribers {
    watched: PagedQueue<ConnectionId>,
    is_anybody_held: bool,
}

impl SlowSubscribers {
    pub fn needs_review(&self, memory: &Memory) -> bool {
        self.is_anybody_held || (!self.watched.is_empty() && memory.is_tight())
    }

    pub fn watch_if_large(&mut self, id: ConnectionId, outbox: &mut Outbox, turn: &Turn) {
        if outbox.heap_bytes() >= TIGHT_LAG_BYTES && !outbox.lag.is_watched {
            outbox.lag.is_watched = true;
            outbox.lag.note_progress(turn.now);
            self.watched.push(id);
        }
    }

    /// Makes a publisher wait for the subscriber in `slot`.
    pub fn hold(
        &mut self,
        slot: Slot,
        publisher: Option<GlobalId>,
        connections: &mut Connections,
        shards: &mut Shards,
    ) {
        let id = connections[slot].id();
        let lag = &mut connections.touch(slot).outbox.lag;
        if !core::mem::replace(&mut lag.is_watched, true) {
            self.watched.push(id);
        }
        self.is_anybody_held = true;
        match publisher.filter(|&publisher| lag.held.insert(publisher)) {
            Some(held) if held.core == shards.core() => connections.hold(held.connection),
            Some(held) => shards.tell(held.core, ShardMessage::Hold { publisher: held.connection }),
            None => {}
        }
    }

    /// Looks at each, for what only time can tell.
    pub fn review(&mut self, connections: &mut Connections, peers: &mut Peers, turn: &Turn) {
        self.is_anybody_held = false;
        for _ in 0..self.watched.len() {
            if let Some(slot) = self.watched.pop().and_then(|id| connections.find(id)) {
                self.review_one(slot, connections, peers, turn);
            }
        }
    }

    fn review_one(
        &mut self,
        slot: Slot,
        connections: &mut Connections,
        peers: &mut Peers,
        turn: &Turn,
    ) {
        let connection = &mut connections[slot];
        let id = connection.id();
        let Some((outbox, _)) = connection.outbox_and_terms() else { return };
        let quiet = outbox.lag.since_progress(turn.now);
        let is_over_allowance = outbox.lag.is_over_allowance;
        let is_large = outbox.heap_bytes() >= TIGHT_LAG_BYTES;
        if quiet >= ABANDON_AFTER && is_large && (is_over_allowance || turn.memory.is_tight()) {
            return connections.close_later(slot, Cause::Stalled);
        }
        let lets_go = has_caught_up(outbox, &turn.memory)
            || (quiet >= STALL_AFTER && !is_over_allowance)
            || outbox.lag.holds_until.is_some_and(|until| turn.now >= until);
        self.is_anybody_held |= is_over_allowance || !lets_go;
        if lets_go {
            peers.shards.let_proceed(core::mem::take(&mut outbox.lag.held));
        }
        if is_large || !lets_go {
            self.watched.push(id);
        } else {
            connections.touch(slot).outbox.lag.is_watched = false;
        }
    }
}
