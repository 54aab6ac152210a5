//! Hands what the store and the other shards say to the parts that wait for it.

use bulkhead_ipc::{Arrival, Inbox, Tail, WORK_PER_PASS};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, ShardMessage};
use bulkhead_protocol_mqtt::store::{MIN_FLUSH_WORK, Optional};

use super::Parts;
use super::SessionChange;
use crate::accounts::{AccountKey, RequestKind};
use crate::cause::Cause;
use crate::groups::{Applicant, Assignment, MemberAccount};
use crate::ids::GlobalId;
use crate::message::{Publication, Source};
use crate::routing::Remote;
use crate::sessions::Next;
use crate::shards::Announcing;
use crate::step::Step;
use crate::store::{Completion, Record, Refused, StoreEvent};
use crate::turn::Turn;
use crate::{bridges, egress, publishers, subscriptions};

impl Parts {
    pub(super) fn receive_from_peers(&mut self, inbox: &mut Inbox, turn: &mut Turn) {
        turn.with_budget(|turn| self.take_many(inbox, turn, Self::receive_from_store));
        self.peers.release_answered();
        // Without the key, it could not work out the name or the filter of a group.
        if self.peers.store.has_key() {
            turn.with_budget(|turn| {
                for core in self.peers.shards.rotate() {
                    self.take_many(inbox, turn, |parts, inbox, turn| {
                        parts.receive_from_shard(core, inbox, turn)
                    });
                }
            });
        }
        // Room that the peers have made counts for those who wait for it.
        self.peers.shards.flush();
    }

    pub(super) fn flush_peers(&mut self, turn: &mut Turn) {
        self.readers.start_reads(&mut self.connections, &mut self.peers, turn);
        self.subscriptions.replays.start_reads(&self.connections, turn);
        self.peers.store.retry_wills(turn.now);
        self.peers.store.flush();
        self.peers.report_store_use(turn);
        // Somebody may have been waiting for that room.
        turn.has_more |= self.peers.shards.flush()
            | self.peers.release_answered()
            | self.peers.pipeline.take_raised_limits();
    }

    fn receive_from_store(&mut self, inbox: &mut Inbox, turn: &mut Turn) -> Option<()> {
        self.complete_unasked(turn);
        if turn.is_spent() {
            return None;
        }
        let Self { routing, peers, .. } = self;
        match peers.store.receive(inbox, turn)? {
            StoreEvent::Completed(completion) => self.complete(completion, turn),
            StoreEvent::Key(key) => routing.set_key(&key),
            StoreEvent::Interested(it) => routing.add_interest(Remote::Store, it, &turn.memory),
            StoreEvent::Uninterested(it) => routing.remove_interest(Remote::Store, it),
            StoreEvent::Will(tail, source) => match Publication::arrived(&tail, source) {
                Ok(Some(mut will)) => {
                    // Every shard is sent it.
                    if peers.shards.core() == 0 {
                        self.show_watches(&will, turn);
                    }
                    self.deliver(&mut will, turn);
                }
                Ok(None) => {}
                Err(violation) => peers.store.reject(violation, turn),
            },
            StoreEvent::GroupChanged(key) => self.groups.on_queue_changed(key.bytes(), peers, turn),
            StoreEvent::Ended(name, session) => {
                // Every shard is told, and only the name's home knows its holder.
                if let Some(GlobalId { core, connection: holder }) = self.claims.holder(name) {
                    peers.shards.tell(core, ShardMessage::SessionEnded { holder, session });
                }
            }
            StoreEvent::Costly(work) => peers.pipeline.on_costly(work, peers.store.load()),
            StoreEvent::Pace(flush_work) => peers.pipeline.set_flush_work(flush_work),
            StoreEvent::Restarted => {
                peers.pipeline.set_flush_work(MIN_FLUSH_WORK);
                routing.forget_interests(Remote::Store);
                self.groups.on_restart(None, peers, turn);
                self.egress.start_refresh();
            }
            StoreEvent::Handled => {}
        }
        Some(())
    }

    pub(super) fn complete_unasked(&mut self, turn: &mut Turn) {
        while let Some(completion) = self.peers.store.pop_unasked() {
            self.complete(completion, turn);
        }
    }

    fn complete(&mut self, completion: Completion, turn: &mut Turn) {
        let Self { connections, auth, routing, peers, groups, .. } = self;
        match completion {
            Completion::Published(pending, outcome) => {
                let routed =
                    self.publishers.on_published(pending, outcome, connections, peers, turn);
                if let Some((pending, record)) = routed {
                    let mut publication = Publication::owned(&pending.message, pending.source);
                    let before = turn.deliveries();
                    self.route_stored(&mut publication, pending.delivery, record, turn);
                    turn.shares.spend(pending.source.account, turn.deliveries() - before, turn.now);
                }
            }
            Completion::Opened(id, opened) => {
                let before = peers.store.load();
                let next = self.sessions.on_opened(id, opened, connections, &mut peers.store, turn);
                // The next page of its filters keeps further CONNECTs of the account waiting.
                if let Some(slot) = connections.find(id) {
                    peers.charge(connections.account(slot), RequestKind::Write, before, turn);
                }
                self.go_on_connecting(id.slot, next, turn);
            }
            Completion::FilterRefused(filter) => {
                self.subscriptions.on_refused(&filter, connections, routing, peers, turn);
            }
            Completion::Fetched(id, page) => {
                self.readers.on_queue_page(id, page, connections, auth, peers, turn);
            }
            Completion::Released(id, packet_id, was_known) => {
                publishers::send_pubcomp(id, packet_id, was_known, connections, turn);
            }
            Completion::Received(id, packet_id) => {
                egress::send_pubrel(id, packet_id, connections, turn);
            }
            Completion::WillKept(id, kept) => {
                let next = self.sessions.on_will_kept(id, kept, connections, turn);
                self.go_on_connecting(id.slot, next, turn);
            }
            Completion::LostWillsPublished(id, has_more) => {
                let store = &mut peers.store;
                let next =
                    self.sessions.on_lost_wills(id, has_more, connections, auth, store, turn);
                self.go_on_connecting(id.slot, next, turn);
            }
            Completion::GroupOpened(group, member, session) => {
                groups.on_opened(group, member, session, peers, turn);
            }
            Completion::GroupFetched(group, at, page) => {
                groups.on_page(group, at, page, peers, turn)
            }
            Completion::Moved(member, share, moved) => {
                subscriptions::on_share_moved(member, share, moved, connections, peers, turn);
            }
            Completion::BridgeState(id, state) => {
                bridges::on_state(id, state, connections, &mut self.transport);
            }
            Completion::Failed(id, cause) => connections.close_if_open(id, cause),
            Completion::Run(step) => self.run(step, turn),
            Completion::Defer(depth, step) => peers.shards.defer(depth, step),
        }
        self.take_group_events(turn);
    }

    pub(super) fn run(&mut self, step: Step, turn: &mut Turn) {
        let connections = &mut self.connections;
        match step {
            Step::Acknowledge(id, ack, qos) => {
                publishers::send_deferred_ack(id, ack, qos, connections, turn);
            }
            Step::CloseRefused(id) => {
                if let Some(slot) = connections.find(id) {
                    self.close(slot, Cause::RefusedByStore, turn);
                }
            }
            Step::ConnAck(id) => {
                if let Some(slot) = connections.find(id) {
                    self.go_on_connecting(slot, Next::Accept, turn);
                }
            }
            Step::ConnAckAfterWills(id, count) => {
                self.peers.store.wills.note_delivered(count);
                if let Some(slot) = connections.find(id) {
                    self.accept(slot, turn);
                }
            }
            Step::SubAck(id) => self.subscriptions.answer(id, connections, turn),
            Step::SendRetained(id, page) => {
                self.readers.on_retained_page(id, *page, connections, &self.auth, turn);
            }
            Step::ReopenWindow(account) => {
                self.peers.shards.windows.reopen(account);
                turn.has_more = true;
            }
            Step::Tell(core, message) => self.peers.shards.tell(core, message),
        }
    }

    fn receive_from_shard(&mut self, core: u8, inbox: &mut Inbox, turn: &mut Turn) -> Option<()> {
        if turn.is_spent() {
            return None;
        }
        match self.peers.shards.receive(core, inbox)? {
            Arrival::Message(message, tail) => self.on_shard_message(core, message, &tail, turn),
            Arrival::Piece => {}
            Arrival::PeerRestarted => {
                self.routing.forget_interests(Remote::Shard(core));
                self.claims.forget(core);
                self.peers.store.expect_lost_wills();
                self.groups.on_restart(Some(core), &mut self.peers, turn);
                self.take_group_events(turn);
                let memberships = &self.subscriptions.memberships;
                memberships.on_home_restarted(core, &mut self.connections, &self.peers.shards);
                self.egress.start_refresh();
            }
        }
        Some(())
    }

    /// `core` is the sender's, which may be this shard.
    pub(super) fn on_shard_message(
        &mut self,
        core: u8,
        message: ShardMessage,
        tail: &Tail<'_>,
        turn: &mut Turn,
    ) {
        let Self { connections, auth, routing, peers, groups, claims, sessions, .. } = self;
        let sender = |connection| GlobalId { core, connection };
        let source = |publisher, position: Optional<_>, affinity, account| Source {
            publisher: global_id(core, publisher),
            account: AccountKey(account),
            position: position.get(),
            affinity,
        };
        match message {
            ShardMessage::Publish { publisher, position, affinity, account } => {
                let source = source(publisher, position, affinity, account);
                if let Some(mut publication) = peers.shards.check(core, tail, source, turn) {
                    self.deliver_forwarded(core, &mut publication, turn);
                }
            }
            ShardMessage::PublishOnce {
                publisher,
                position,
                affinity,
                account,
                record: id,
                is_repeat,
            } => {
                let source = source(publisher, position, affinity, account);
                if let Some(mut publication) = peers.shards.check(core, tail, source, turn)
                    && self.publishers.duplicates.is_first(Record { id, is_repeat })
                {
                    publication.is_repeat = is_repeat;
                    self.deliver_forwarded(core, &mut publication, turn);
                }
            }
            ShardMessage::Skipped { record } => self.publishers.duplicates.note_skipped(record),
            ShardMessage::UsesStore { report } => peers.pipeline.on_report(core, report, turn.now),
            ShardMessage::SlowDown { account } => peers.shards.windows.narrow(AccountKey(account)),
            ShardMessage::Hold { publisher } => connections.hold(publisher),
            ShardMessage::Proceed { publisher } => connections.proceed(publisher),

            ShardMessage::Interested { interest } => {
                routing.add_interest(Remote::Shard(core), interest, &turn.memory);
            }
            ShardMessage::Uninterested { interest } => {
                routing.remove_interest(Remote::Shard(core), interest);
            }
            ShardMessage::Announced { incarnation } => {
                peers.shards.on_announced(core);
                // The store may have heard of its restart only now.
                peers.store.expect_lost_wills();
                self.publishers.duplicates.meet(incarnation);
            }
            ShardMessage::Sync { depth, round } => {
                let synced = ShardMessage::Synced { depth, round };
                match depth {
                    Depth::Shard => peers.shards.tell(core, synced),
                    Depth::Store => peers.store.ping(Step::Tell(core, synced)),
                }
            }
            ShardMessage::Synced { depth, round } => peers.shards.on_synced(core, depth, round),

            ShardMessage::Claim { name, claimant } => {
                claims.on_claim(name, sender(claimant), &mut peers.shards, turn);
            }
            ShardMessage::Reclaim { name, holder } => {
                claims.on_reclaim(name, sender(holder), &mut peers.shards);
            }
            ShardMessage::Release { name, holder } => claims.on_release(name, sender(holder)),
            ShardMessage::Evict { holder, successor_core, successor } => {
                if sessions.on_evict(
                    holder,
                    global_id(successor_core, successor),
                    connections,
                    peers,
                ) {
                    self.finish_in_turn(holder.slot, turn);
                }
            }
            ShardMessage::SessionEnded { holder, session } => {
                if connections
                    .find(holder)
                    .is_some_and(|it| connections[it].session == Some(session))
                {
                    connections.close_if_open(holder, Cause::SessionLost);
                }
            }
            ShardMessage::Granted { claimant } => {
                self.change_in_turn(claimant, SessionChange::Open, turn);
            }

            ShardMessage::Join { member, options, session, role, account, affinity } => {
                let Ok(key) = tail.share(turn.memory.heap()) else {
                    return peers
                        .shards
                        .tell(core, ShardMessage::Expel { member, has_stalled: false });
                };
                let (id, session) = (sender(member), session.get());
                let roles = &auth.settings().roles;
                let role = roles.get(usize::from(role));
                let account = MemberAccount::new(AccountKey(account), role);
                let is_guest = role.is_some_and(|role| !role.groups_with.is_empty());
                let applicant = Applicant { id, options, session, affinity, account, is_guest };
                groups.on_join(applicant, key, routing, peers, turn);
            }
            ShardMessage::Joined { member, group, is_admitted, session } => {
                let session = if is_admitted { Ok(session.get()) } else { Err(Refused) };
                self.subscriptions.on_joined(
                    (member, group),
                    session,
                    connections,
                    routing,
                    peers,
                    turn,
                );
            }
            ShardMessage::Leave { member, group, is_gone } => {
                groups.on_leave(sender(member), group, is_gone, peers, turn);
            }
            ShardMessage::Assign {
                member,
                share,
                options,
                session,
                position,
                publisher_core,
                publisher,
            } => {
                let publisher = global_id(publisher_core, publisher);
                let source = Source { publisher, ..Source::default() };
                if let Some(mut publication) = peers.shards.check(core, tail, source, turn) {
                    let stored = session.get().zip(position.get());
                    let assignment = Assignment { member, share, options, stored, publisher };
                    self.deliver_share(assignment, &mut publication, turn);
                }
            }
            ShardMessage::Settle { member, share, is_declined } => {
                groups.on_settled(sender(member), share, is_declined, peers, turn);
            }
            ShardMessage::Expel { member, has_stalled } => {
                let cause = if has_stalled { Cause::Stalled } else { Cause::GroupLost };
                connections.close_if_open(member, cause);
            }
        }
        self.take_group_events(turn);
    }

    /// Goes on telling each peer that has just started about this shard's filters and names.
    pub(super) fn announce(&mut self, turn: &mut Turn) {
        let Self { connections, auth, routing, peers, sessions, .. } = self;
        let (end, incarnation) = (connections.end(), peers.store.incarnation());
        for core in peers.shards.other_cores() {
            for _ in 0..WORK_PER_PASS {
                match peers.shards.announce(core, routing.subscriptions(), end, incarnation) {
                    None => break,
                    Some(Announcing::Progress) => {}
                    Some(Announcing::NameIn(slot)) => {
                        sessions.claim_again(slot, core, connections, auth, peers, turn);
                    }
                }
                turn.has_more = true;
            }
        }
    }
}

fn global_id(core: u8, connection: Optional<ConnectionId>) -> Option<GlobalId> {
    connection.get().map(|connection| GlobalId { core, connection })
}
