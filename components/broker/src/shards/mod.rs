//! The channels to the other shards, and waiting until those have caught up.
//!
//! Deferred steps are gathered into *rounds*, so that one exchange with each peer serves a whole
//! poll. What a shard says to itself is queued, and is then handled like any peer's message.

#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use bulkhead_ipc::{Arrival, BufferedChannel, Inbox, Link, OutOfMemory, PagedQueue, Shared, Tail};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Depth, Name, ShardMessage, Slot};
use bulkhead_routing::{Announcer, Listing, Trie};

use crate::accounts::{AccountKey, Windows};
use crate::ids::{CoreSet, GlobalId};
use crate::limits::LARGE_PACKET_BYTES;
use crate::message::{Publication, Source};
use crate::step::Step;
use crate::turn::Turn;

/// Publishers wait while this much waits for the ring of a shard that they need.
const BACKLOG_BYTES: usize = 128 * 1024;
/// What one account may add to that before it has drained, alone and while others are active.
const OWN_BACKLOG_BYTES: usize = BACKLOG_BYTES / 2;
const CONTENDED_BACKLOG_BYTES: usize = BACKLOG_BYTES / 16;
/// What a message takes there beside its bytes.
const QUEUED_OVERHEAD_BYTES: usize = 64;
/// Publishers wait while this many steps wait for other shards.
const MAX_DEFERRED: usize = 8192;

/// One step of telling a peer that has just started about this shard.
pub enum Announcing {
    Progress,
    /// The peer may have to be told the session name of the connection in this slot.
    NameIn(Slot),
}

#[derive(Clone, Copy)]
struct Progress {
    /// The last round that the peer was asked for, and the last that it answered.
    asked: u64,
    answered: u64,
}

struct Peer {
    core: u8,
    channel: BufferedChannel<ShardMessage, ShardMessage>,
    /// What each account has added to the channel's backlog since that was last empty.
    queued_bytes: BTreeMap<AccountKey, usize>,
    /// It has told all its interests and names.
    has_announced: bool,
    /// How far it has been told this shard's interests, and then its names.
    announcer: Announcer,
    next_slot: Option<Slot>,
    /// It has been sent a message or an interest since the last round.
    is_behind: bool,
    /// For each depth.
    progress: [Progress; 2],
}

impl Peer {
    fn is_backed_up(&self) -> bool {
        self.channel.backlog_bytes() >= BACKLOG_BYTES
    }
}

struct Rounds {
    /// The round that has not been sent yet.
    open: u64,
    waiting: PagedQueue<(u64, Step)>,
}

pub struct Shards {
    pub windows: Windows,
    core: u8,
    /// In the order of their cores.
    peers: Vec<Peer>,
    first_to_receive: usize,
    loopback: PagedQueue<(ShardMessage, Option<Shared>)>,
    /// For each depth.
    rounds: [Rounds; 2],
}

impl Shards {
    /// `links` lead to all other cores, in order. With a random `round`, answers to an earlier
    /// instance of this shard mean nothing.
    pub fn new(core: u8, links: Vec<Link>, round: u32, turn: &Turn) -> Self {
        let round = u64::from(round) << 24;
        let peer = |(link, core)| Peer {
            core,
            channel: BufferedChannel::new(link, turn.memory.heap()),
            queued_bytes: BTreeMap::new(),
            has_announced: false,
            announcer: Announcer::default(),
            next_slot: Some(Slot::default()),
            is_behind: false,
            progress: [Progress { asked: round, answered: round }; 2],
        };
        Self {
            windows: Windows::default(),
            core,
            peers: links.into_iter().zip((0..).filter(|&it| it != core)).map(peer).collect(),
            first_to_receive: 0,
            loopback: PagedQueue::default(),
            rounds: [(); 2].map(|()| Rounds { open: round + 1, waiting: PagedQueue::default() }),
        }
    }

    /// Of this shard.
    pub fn core(&self) -> u8 {
        self.core
    }

    pub fn global(&self, connection: ConnectionId) -> GlobalId {
        GlobalId { core: self.core, connection }
    }

    /// The connection, if it is one of this shard's.
    pub fn local(&self, id: Option<GlobalId>) -> Option<ConnectionId> {
        id.filter(|id| id.core == self.core).map(|id| id.connection)
    }

    /// The core whose shard decides about a session name or a group.
    pub fn home(&self, name: Name) -> u8 {
        ((name.0 >> u32::BITS) % (self.peers.len() as u64 + 1)) as u8
    }

    pub fn other_cores(&self) -> impl Iterator<Item = u8> + Clone + use<> {
        let own = self.core;
        (0..=self.peers.len() as u8).filter(move |&core| core != own)
    }

    /// The other cores, from a different one each time, so that no busy peer uses up every poll.
    pub fn rotate(&mut self) -> impl Iterator<Item = u8> + use<> {
        self.first_to_receive = (self.first_to_receive + 1) % self.peers.len().max(1);
        self.other_cores().cycle().skip(self.first_to_receive).take(self.peers.len())
    }

    pub fn have_all_announced(&self) -> bool {
        self.peers.iter().all(|peer| peer.has_announced)
    }

    /// Whether more should be sent to those cores.
    pub fn has_room(&self, cores: CoreSet) -> bool {
        cores.is_empty()
            || (self.rounds[Depth::Shard as usize].waiting.len() < MAX_DEFERRED
                && !self.peers.iter().any(|peer| cores.contains(peer.core) && peer.is_backed_up()))
    }

    /// Filters come in great numbers, and so leave a part of the backlog to messages. One account's
    /// messages cannot fill their part either.
    pub fn has_room_for_filters(&self) -> bool {
        self.rounds[Depth::Shard as usize].waiting.len() < MAX_DEFERRED
            && self.peers.iter().all(|peer| peer.channel.backlog_bytes() < BACKLOG_BYTES / 4 * 3)
    }

    /// Whether an account may send those cores a message of `bytes`, for which it is then charged.
    #[inline]
    pub fn admit(&mut self, cores: CoreSet, key: AccountKey, bytes: usize, turn: &Turn) -> bool {
        if cores.is_empty() {
            return true;
        }
        let is_contended = turn.shares.is_contended(turn.now);
        let most = if is_contended { CONTENDED_BACKLOG_BYTES } else { OWN_BACKLOG_BYTES };
        let is_used_up = |peer: &Peer| peer.queued_bytes.get(&key).is_some_and(|&it| it >= most);
        if !self.has_room(cores)
            || !self.windows.has_room(key)
            || self.peers.iter().any(|peer| cores.contains(peer.core) && is_used_up(peer))
        {
            return false;
        }
        for peer in self.peers.iter_mut().filter(|peer| cores.contains(peer.core)) {
            if peer.channel.backlog_bytes() > 0 || bytes > LARGE_PACKET_BYTES {
                // More accounts than the backlog can hold messages: it has drained meanwhile.
                if peer.queued_bytes.len() >= BACKLOG_BYTES / QUEUED_OVERHEAD_BYTES {
                    peer.queued_bytes.clear();
                }
                *peer.queued_bytes.entry(key).or_default() += bytes + QUEUED_OVERHEAD_BYTES;
            }
        }
        true
    }

    pub fn is_backed_up(&self, core: u8) -> bool {
        self.index_of(core).is_some_and(|index| self.peers[index].is_backed_up())
    }

    /// A core that does not exist is sent nothing.
    pub fn send(&mut self, core: u8, message: ShardMessage, tail: Option<&Shared>) {
        if core == self.core {
            self.loopback.push((message, tail.cloned()));
        } else if let Some(peer) = self.peer(core) {
            peer.channel.send(message, tail);
        }
    }

    pub fn tell(&mut self, core: u8, message: ShardMessage) {
        self.send(core, message, None);
    }

    /// To every other core, which has acted on it when the next round ends.
    pub fn tell_all(&mut self, message: ShardMessage) {
        for peer in &mut self.peers {
            peer.channel.send(message, None);
            peer.is_behind = true;
        }
    }

    /// Takes back one hold on each of these publishers.
    pub fn let_proceed(&mut self, publishers: BTreeSet<GlobalId>) {
        for GlobalId { core, connection: publisher } in publishers {
            self.tell(core, ShardMessage::Proceed { publisher });
        }
    }

    /// A filter has gained its first subscriber here.
    pub fn list(&mut self, listing: Listing) {
        for peer in self.peers.iter_mut().filter(|peer| peer.announcer.has_passed(listing)) {
            peer.channel.send(ShardMessage::Interested { interest: listing.interest }, None);
            peer.is_behind = true;
        }
    }

    pub fn unlist(&mut self, listing: Listing) {
        for peer in self.peers.iter_mut().filter(|peer| peer.announcer.has_passed(listing)) {
            peer.channel.send(ShardMessage::Uninterested { interest: listing.interest }, None);
        }
    }

    /// Sends a message to those cores. It is copied to the heap only if a ring is full.
    pub fn forward(
        &mut self,
        cores: CoreSet,
        head: ShardMessage,
        publication: &mut Publication<'_>,
        turn: &Turn,
    ) -> Result<(), OutOfMemory> {
        let message = publication.message;
        let message_head = message.head();
        let parts = message.parts(&message_head);
        for peer in self.peers.iter_mut().filter(|peer| cores.contains(peer.core)) {
            peer.is_behind = true;
            if !peer.channel.try_send(head, &parts) {
                peer.channel.send(head, Some(publication.share(&turn.memory)?.bytes()));
            }
        }
        Ok(())
    }

    /// Says whether any backlog has shrunk.
    pub fn flush(&mut self) -> bool {
        let mut has_shrunk = false;
        for peer in &mut self.peers {
            has_shrunk |= peer.channel.flush();
            if !peer.queued_bytes.is_empty() && peer.channel.backlog_bytes() == 0 {
                peer.queued_bytes.clear();
                has_shrunk = true;
            }
        }
        has_shrunk
    }

    pub fn receive<'a>(
        &mut self,
        core: u8,
        inbox: &'a mut Inbox,
    ) -> Option<Arrival<'a, ShardMessage>> {
        let peer = self.peer(core)?;
        let arrival = peer.channel.receive(inbox)?;
        if matches!(arrival, Arrival::PeerRestarted) {
            // It serves nobody before it has heard everything again, so no round need wait for it.
            peer.progress.iter_mut().for_each(|progress| progress.answered = progress.asked);
            peer.announcer = Announcer::default();
            peer.next_slot = Some(Slot::default());
        }
        Some(arrival)
    }

    pub fn has_loopback(&self) -> bool {
        !self.loopback.is_empty()
    }

    pub fn pop_loopback(&mut self) -> Option<(ShardMessage, Tail<'static>)> {
        let (message, tail) = self.loopback.pop()?;
        Some((message, tail.map_or(Tail::Short(&[]), Tail::Long)))
    }

    /// Checks the message in a tail from that core. If it is none, that shard is not heard again
    /// until it has restarted.
    pub fn check<'a>(
        &mut self,
        core: u8,
        tail: &'a Tail<'_>,
        source: Source,
        turn: &mut Turn,
    ) -> Option<Publication<'a>> {
        match Publication::arrived(tail, source) {
            Ok(Some(publication)) => return Some(publication),
            Ok(None) => turn.counters.out_of_memory += 1,
            Err(violation) => {
                turn.note_violation(violation);
                self.peer(core)?.channel.reject_peer();
            }
        }
        None
    }

    pub fn on_announced(&mut self, core: u8) {
        if let Some(peer) = self.peer(core) {
            peer.has_announced = true;
        }
    }

    /// Gives `None` if the peer has been told all, or its ring is full. Slots go up to `end`.
    pub fn announce(
        &mut self,
        core: u8,
        subscriptions: &Trie,
        end: Slot,
        incarnation: u64,
    ) -> Option<Announcing> {
        let peer = self.peer(core).filter(|peer| peer.channel.backlog_bytes() == 0)?;
        let slot = peer.next_slot?;
        if !peer.announcer.is_done() {
            if let Some(interest) = peer.announcer.step(subscriptions) {
                peer.channel.send(ShardMessage::Interested { interest }, None);
            }
        } else if slot < end {
            peer.next_slot = Some(Slot(slot.0 + 1));
            return Some(Announcing::NameIn(slot));
        } else {
            peer.next_slot = None;
            peer.channel.send(ShardMessage::Announced { incarnation }, None);
        }
        Some(Announcing::Progress)
    }

    /// Steps of one depth are due in the order in which they were deferred.
    pub fn defer(&mut self, depth: Depth, step: Step) {
        let rounds = &mut self.rounds[depth as usize];
        rounds.waiting.push((rounds.open, step));
    }

    pub fn on_synced(&mut self, core: u8, depth: Depth, round: u64) {
        if let Some(peer) = self.peer(core) {
            let progress = &mut peer.progress[depth as usize];
            if (progress.answered..=progress.asked).contains(&round) {
                progress.answered = round;
            }
        }
    }

    /// Starts the rounds that any step waits for, and gives a step whose round has ended.
    pub fn pop_due(&mut self) -> Option<Step> {
        self.start_round(Depth::Shard);
        self.start_round(Depth::Store);
        self.pop_due_at(Depth::Shard).or_else(|| self.pop_due_at(Depth::Store))
    }

    fn start_round(&mut self, depth: Depth) {
        let rounds = &mut self.rounds[depth as usize];
        let round = rounds.open;
        if rounds.waiting.last().is_none_or(|(awaited, _)| *awaited != round) {
            return;
        }
        rounds.open += 1;
        for peer in &mut self.peers {
            if depth == Depth::Store || core::mem::take(&mut peer.is_behind) {
                peer.progress[depth as usize].asked = round;
                peer.channel.send(ShardMessage::Sync { depth, round }, None);
            }
        }
    }

    fn pop_due_at(&mut self, depth: Depth) -> Option<Step> {
        let waiting = &mut self.rounds[depth as usize].waiting;
        let &(round, _) = waiting.first()?;
        let mut progress = self.peers.iter().map(|peer| peer.progress[depth as usize]);
        if progress.any(|it| it.answered < it.asked.min(round)) {
            return None;
        }
        waiting.pop().map(|(_, step)| step)
    }

    fn index_of(&self, core: u8) -> Option<usize> {
        let index = usize::from(core - u8::from(core > self.core));
        (core != self.core && index < self.peers.len()).then_some(index)
    }

    fn peer(&mut self, core: u8) -> Option<&mut Peer> {
        self.index_of(core).map(|index| &mut self.peers[index])
    }
}
