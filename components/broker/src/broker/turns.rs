//! Whose waiting work is done next: each account has a turn, however many connections it has.

use bulkhead_ipc::WORK_PER_PASS;
use bulkhead_protocol_mqtt::shard::{ConnectionId, ShardMessage, Slot};

use super::{Parts, SessionChange};
use crate::accounts::{AccountKey, Quota, RequestKind};
use crate::cause::Cause;
use crate::connections::Phase;
use crate::ingress::Lack;
use crate::message::Publication;
use crate::stop::Wait;
use crate::turn::Turn;

/// While several accounts are active, a turn ends when so many connections have got nowhere.
const FRUITLESS_RETRIES: usize = 8;
/// What the end of a connection counts for in its account's share of a poll.
const CLOSE_WORK: usize = 8;

impl Parts {
    /// Gives the connections that wait for room, and those that were woken, another try.
    pub(super) fn retry_inputs(&mut self, turn: &mut Turn) {
        for lack in Lack::ALL {
            let accounts = self.ingress.begin_retries(lack);
            let retries = WORK_PER_PASS / accounts.len().max(1);
            for key in accounts {
                self.retry_account(lack, key, retries, turn);
            }
        }
        for _ in 0..self.connections.woken().len() {
            if turn.is_spent() {
                break;
            }
            if let Some(id) = self.connections.woken().pop() {
                self.retry_input(id, turn);
            }
        }
    }

    fn retry_account(&mut self, lack: Lack, key: AccountKey, retries: usize, turn: &mut Turn) {
        let mut fruitless = 0;
        for _ in 0..retries {
            if turn.is_spent() || turn.shares.allowance(key, turn.now) == 0 {
                turn.has_more = true;
                return;
            }
            let Some(id) = self.ingress.pop_waiting(lack, key) else { return };
            if self.retry_input(id, turn) {
                self.ingress.note_served(lack, key);
                continue;
            }
            fruitless += 1;
            if fruitless == FRUITLESS_RETRIES && turn.shares.is_contended(turn.now) {
                return;
            }
        }
    }

    /// Says whether the connection has got anywhere, or has ended.
    fn retry_input(&mut self, id: ConnectionId, turn: &mut Turn) -> bool {
        let Some(slot) = self.connections.find(id) else { return true };
        let (used, wait) = self.read_input(slot, turn);
        self.ingress.set_wait(slot, wait, used > 0, &mut self.connections, turn);
        used > 0
    }

    /// For a message from the shard on `core`, which is told if its publisher takes too much here.
    pub(super) fn deliver_forwarded(
        &mut self,
        core: u8,
        publication: &mut Publication<'_>,
        turn: &mut Turn,
    ) {
        let (account, before) = (publication.source.account, turn.deliveries());
        self.deliver(publication, turn);
        if publication.source.publisher.is_some()
            && turn.shares.spend_forwarded(account, turn.deliveries() - before, turn.now)
        {
            self.peers.shards.tell(core, ShardMessage::SlowDown { account: account.0 });
        }
    }

    /// For a connection that has hung up or been taken over. What it had sent, and its will, cannot
    /// wait once it is closed. So it is closed only in its account's turn, or either would be a way
    /// to jump the queue.
    pub(super) fn finish_in_turn(&mut self, slot: Slot, turn: &mut Turn) {
        if !self.try_to_finish(slot, turn) {
            self.ending.push(self.connections.account(slot), self.connections[slot].id());
        }
    }

    pub(super) fn finish_ending(&mut self, turn: &mut Turn) {
        for key in self.ending.next_turns(WORK_PER_PASS) {
            for _ in 0..WORK_PER_PASS {
                let Some(id) = self.ending.pop(key) else { break };
                if self.connections.find(id).is_some_and(|slot| !self.try_to_finish(slot, turn)) {
                    self.ending.push(key, id);
                    break;
                }
                self.ending.note_served(key);
                turn.has_more = true;
            }
        }
    }

    fn try_to_finish(&mut self, slot: Slot, turn: &mut Turn) -> bool {
        let account = self.connections.account_and_quota(slot);
        let connection = &self.connections[slot];
        let is_contended = turn.shares.is_contended(turn.now)
            || self.peers.pipeline.has_others_than(account.0, turn.now);
        let has_room = self.peers.store_admits(account, RequestKind::Write, turn);
        if (is_contended || !has_room) && connection.is_accepted() {
            let has_work_left = connection.activity().is_some_and(|it| match it.input.wait() {
                Wait::Room => true,
                Wait::Event => {
                    it.publishing.is_unacknowledged() || connection.phase() == Phase::Subscribing
                }
                Wait::Bytes | Wait::Reader => false,
            });
            let has_input = connection.activity().is_some_and(|it| !it.input.is_empty());
            if has_work_left || (!has_room && (has_input || connection.is_known_to_store())) {
                return false;
            }
            if turn.shares.allowance(account.0, turn.now) == 0 {
                turn.has_more = true;
                return false;
            }
        }
        turn.shares.spend(account.0, CLOSE_WORK, turn.now);
        self.finish(slot, self.sessions.reason_to_end(slot).unwrap_or(Cause::Left), turn);
        true
    }

    /// Any number of an account's connections can get their names, or end, at the same moment.
    pub(super) fn change_in_turn(
        &mut self,
        id: ConnectionId,
        change: SessionChange,
        turn: &mut Turn,
    ) {
        if !self.try_to_change(id, change, turn) {
            // No publisher need wait for a subscriber that is about to go.
            let held = core::mem::take(&mut self.connections.touch(id.slot).outbox.lag.held);
            self.peers.shards.let_proceed(held);
            self.changing.push(self.connections.account(id.slot), (id, change));
        }
    }

    pub(super) fn make_waiting_changes(&mut self, turn: &mut Turn) {
        for key in self.changing.next_turns(WORK_PER_PASS) {
            for _ in 0..WORK_PER_PASS {
                let Some((id, change)) = self.changing.first(key) else { break };
                if turn.is_spent() || !self.try_to_change(id, change, turn) {
                    break;
                }
                self.changing.pop(key);
                self.changing.note_served(key);
                turn.has_more = true;
            }
        }
    }

    fn try_to_change(&mut self, id: ConnectionId, change: SessionChange, turn: &mut Turn) -> bool {
        let Self { connections, auth, peers, sessions, .. } = self;
        let Some(slot) = connections.find(id) else { return true };
        let (connection, (key, quota)) = (&connections[slot], connections.account_and_quota(slot));
        let may_wait = match change {
            SessionChange::Open => connection.phase() == Phase::Claiming,
            // In a tight heap, others may be waiting for its memory.
            SessionChange::Close(cause) => {
                connection.is_accepted()
                    && connection.is_known_to_store()
                    && cause.may_wait()
                    && !turn.memory.is_tight()
            }
        };
        // The operator is served whatever the state of the store.
        if may_wait
            && quota != Quota::Reserve
            && !peers.store_admits((key, quota), RequestKind::Write, turn)
        {
            return false;
        }
        match change {
            SessionChange::Open => {
                let before = peers.store.load();
                sessions.on_granted(id, connections, auth, &mut peers.store, turn);
                peers.charge(key, RequestKind::Write, before, turn);
            }
            SessionChange::Close(cause) => self.close(slot, cause, turn),
        }
        true
    }
}
