//! From the clients' bytes to their packets, as fast as the shard can take them. What it cannot
//! take yet is kept, and tried again when the connection is woken or there is room.

mod packets;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

use bulkhead_ipc::{PagedQueue, WORK_PER_PASS};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};

use crate::accounts::{AccountKey, RoundRobin};
use crate::cause::Cause;
use crate::connections::{Closed, Connections, Phase};
use crate::input::Buffers;
use crate::memory::Memory;
use crate::stop::Wait;
use crate::transport::Transport;
use crate::turn::Turn;
pub use packets::{check_order, count_packet, next_packet, request_kind, resolve_alias, work_of};

/// What room an input waits for. Each has a line of its own, so that a crowd which waits long for
/// one keeps nobody from the others.
#[derive(Clone, Copy)]
pub enum Lack {
    LargePacket,
    /// In the store's pipeline, in the channel to another shard, or in the heap.
    Capacity,
    /// Its account has used up its share of this poll.
    Turn,
}

impl Lack {
    /// Those that lack a turn come last, as they would leave their account's others none.
    pub const ALL: [Self; 3] = [Self::LargePacket, Self::Capacity, Self::Turn];
}

#[derive(Default)]
struct Line {
    waiting: RoundRobin<ConnectionId>,
    /// Those that have come to wait since the last round of retries began: first the ones that got
    /// nowhere, and then the ones that were served.
    arrivals: [PagedQueue<(AccountKey, ConnectionId)>; 2],
}

impl Line {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.arrivals.iter().all(PagedQueue::is_empty)
    }
}

#[derive(Default)]
pub struct Ingress {
    max_packet_bytes: usize,
    buffers: Buffers,
    /// The connections whose input waits for room in the shard, by what they lack.
    lines: [Line; Lack::ALL.len()],
}

impl Ingress {
    pub fn max_packet_bytes(&self) -> usize {
        self.max_packet_bytes
    }

    pub fn set_max_packet_bytes(&mut self, wanted: usize, memory: &Memory) {
        let possible = memory.max_packet_bytes();
        if wanted > possible {
            log::warn!(
                "packets are limited to {possible} bytes: max_packet_bytes needs more memory"
            );
        }
        self.max_packet_bytes = wanted.min(possible);
    }

    /// Adds to a connection's input. The slowest senders of others may be closed to make room.
    pub fn append(&mut self, slot: Slot, bytes: &[u8], connections: &mut Connections, turn: &Turn) {
        if connections[slot].is_closing() {
            return;
        }
        let growth = connections.touch(slot).input.growth_for(bytes.len());
        while growth.is_some_and(|bytes| !turn.memory.can_lend(bytes))
            && let Some(slowest) = self.buffers.slowest().filter(|&slowest| slowest != slot)
        {
            self.close_slow_sender(slowest, connections);
        }
        if connections.touch(slot).input.append(bytes, &turn.memory).is_err() {
            connections.close_later(slot, Cause::OutOfMemory);
        }
    }

    /// Gives a connection back the input that was taken from it, less the `used` bytes.
    pub fn put_back(
        &mut self,
        slot: Slot,
        bytes: Vec<u8>,
        used: usize,
        connections: &mut Connections,
        turn: &mut Turn,
    ) {
        self.buffers.put_back(slot, &mut connections.touch(slot).input, bytes, used);
        if used > 0 {
            // What it held may be what another waits for.
            turn.has_more |= self.is_any_waiting();
            connections.restart_keep_alive(slot, turn.now);
        }
    }

    /// Notes what a connection's input waits for. `was_served` puts it behind the others that wait.
    pub fn set_wait(
        &mut self,
        slot: Slot,
        wait: Wait,
        was_served: bool,
        connections: &mut Connections,
        turn: &Turn,
    ) {
        let (id, version) = (connections[slot].id(), connections[slot].terms.version);
        let account = connections.account_and_quota(slot);
        let input = &mut connections.touch(slot).input;
        let had_reservation = input.has_reservation();
        self.buffers.set_wait(slot, account, input, wait, version, turn);
        if input.wait() == Wait::Room {
            let lack = if wait == Wait::Bytes {
                Lack::LargePacket
            } else if turn.shares.is_used_up(account.0, turn.now) {
                Lack::Turn
            } else {
                Lack::Capacity
            };
            self.lines[lack as usize].arrivals[usize::from(was_served)].push((account.0, id));
        }
        if input.has_reservation() && !had_reservation {
            connections.restart_keep_alive(slot, turn.now);
        }
    }

    /// Gives the accounts whose turn it is to try again.
    pub fn begin_retries(&mut self, lack: Lack) -> Vec<AccountKey> {
        let Line { waiting, arrivals } = &mut self.lines[lack as usize];
        for queue in arrivals {
            while let Some((key, id)) = queue.pop() {
                waiting.push(key, id);
            }
        }
        waiting.next_turns(WORK_PER_PASS)
    }

    /// The account's connection that has waited longest. Each comes once in a round of retries.
    pub fn pop_waiting(&mut self, lack: Lack, key: AccountKey) -> Option<ConnectionId> {
        self.lines[lack as usize].waiting.pop(key)
    }

    /// The next round begins after that account.
    pub fn note_served(&mut self, lack: Lack, key: AccountKey) {
        self.lines[lack as usize].waiting.note_served(key);
    }

    pub fn needs_review(&self, memory: &Memory) -> bool {
        self.is_any_waiting() || (self.buffers.has_unfinished() && memory.is_tight())
    }

    /// Closes senders that have stalled within a packet, if their memory is needed.
    pub fn review(&mut self, connections: &mut Connections, turn: &Turn) {
        let (is_tight, contention) = (turn.memory.is_tight(), self.buffers.take_contention());
        if contention.is_empty() && !is_tight {
            return;
        }
        let is_in_the_way = |&slot: &Slot| {
            is_tight
                || connections[slot].activity().is_some_and(|it| contention.concerns(&it.input))
        };
        let stalled = self.buffers.stalled(turn.now).filter(is_in_the_way).take(WORK_PER_PASS);
        for slot in Vec::from_iter(stalled) {
            self.close_slow_sender(slot, connections);
        }
    }

    pub fn on_closed(&mut self, closed: &mut Closed) {
        self.buffers.release(closed.connection.slot(), &mut closed.activity.input);
    }

    fn is_any_waiting(&self) -> bool {
        !self.lines.iter().all(Line::is_empty)
    }

    fn close_slow_sender(&mut self, slot: Slot, connections: &mut Connections) {
        self.buffers.discard(slot, &mut connections.touch(slot).input);
        connections.close_later(slot, Cause::SlowSender);
    }
}

/// The timer of an accepted connection has come due. An error is the reason to close it.
pub fn on_timer(
    slot: Slot,
    connections: &mut Connections,
    transport: &mut Transport,
    turn: &Turn,
) -> Result<(), Cause> {
    let (keep_alive_s, activity) =
        (connections[slot].terms.keep_alive_s, connections[slot].activity());
    if activity.is_some_and(|it| it.input.throttled_until.is_some()) {
        connections.touch(slot).input.throttled_until = None;
        connections.restart_keep_alive(slot, turn.now);
        connections.wake(slot);
    } else if connections[slot].phase() == Phase::Subscribing
        || activity.is_some_and(|it| {
            matches!(it.input.wait(), Wait::Event | Wait::Room) || it.framing.awaits_parser
        })
    {
        // The silence is the shard's own doing.
        connections.restart_keep_alive(slot, turn.now);
    } else if keep_alive_s == 0 && activity.is_none_or(|it| !it.input.has_reservation()) {
        transport.probe(slot, connections, turn);
    } else {
        return Err(Cause::KeepAliveTimeout);
    }
    Ok(())
}
