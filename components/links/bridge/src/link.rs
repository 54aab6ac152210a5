//! The life of a bridge's connections: to the peer first, then to the shard, and after their end
//! the choice of when and where to try again.
//!
//! The local connection lasts exactly as long as the one to the peer. So each side sends again what
//! is unacknowledged at the moment when MQTT expects that, and the local will tells the status.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{Context, Instant, Refusal, Report, Wake, Wiring};
use bulkhead_link_secrets::{SignerClient, SignerEvent};
use bulkhead_mqtt::{Notice, Packet, Reason, Version};
use bulkhead_outbound::{Backoff, Outbound, State};
use bulkhead_settings::{Bridge, Endpoint};

use crate::failure::Failure;
use crate::fingerprint::Fingerprints;
use crate::ids::IdSet;
use crate::incoming::Incoming;
use crate::local::{self, Local};
use crate::negotiation::{self, Negotiation, Peer, Protocol};
use crate::outgoing::{History, Sides};
use crate::peer_sessions::PeerSessions;
use crate::relay::Relay;
use crate::shard::{Answer, Shard};
use crate::subscriber::Subscriber;
use crate::topics::Topics;
use crate::turn::Turn;
use crate::writer::Writer;

/// For the peer's CONNACK, and then again for the local session.
const OPENING_TIME: Duration = Duration::from_secs(30);
/// Before a connection that follows at once, so that the last bytes of the former one get out.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// How long the end of a connection waits for what is in flight.
const DRAINING_TIME: Duration = Duration::from_secs(10);
/// A connection that has lasted so long was a success, even if it had nothing to carry.
const STEADY_TIME: Duration = Duration::from_secs(30);
/// After so many connections that ended on the bridge's status, it goes on without one.
const MAX_STATUS_STRIKES: u8 = 3;

/// What is known of one address.
struct Address {
    /// Of the bridge's session there.
    session_name: String,
    negotiation: Negotiation,
    /// It has had no session, and the store has yet to hear of that.
    has_lost_session: bool,
    status_strikes: u8,
}

enum Phase {
    Waiting,
    Dialing,
    AwaitingPeer,
    AwaitingShard(Peer),
    ReadingState(Peer, Local),
    KeepingState(Box<Session>),
    Relaying(Box<Session>),
}

struct Session {
    relay: Relay,
    peer_sessions: PeerSessions,
    /// The state in the store still has filters that are being removed.
    is_removing: bool,
    since: Instant,
    /// When to connect again, so that what was refused for now is sent again.
    retry_at: Option<Instant>,
}

/// Why a connection ends.
enum End {
    Failed(Failure),
    /// The next one follows at once, at the same address.
    Again,
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        match failure {
            // The store has changed the queue, as when what was set aside is to be sent again.
            Failure::Local(Reason::Unspecified) => Self::Again,
            failure => Self::Failed(failure),
        }
    }
}

pub struct Link {
    bridge: Bridge,
    topics: Topics,
    addresses: Vec<Address>,
    /// An index into those.
    current: usize,
    outbound: Outbound,
    to_peer: Writer,
    shard: Shard,
    signer: SignerClient,
    phase: Phase,
    /// When the phase may begin, if it is `Waiting`, or else when it must be over.
    deadline: Instant,
    backoff: Backoff,
    /// For messages that either side has refused for now.
    retry_backoff: Backoff,
    history: History,
    /// The address of the last session, when that ended, and the filters that it has.
    last_session: Option<(usize, Instant, BTreeSet<String>)>,
    /// The local status topic is known to say so.
    is_shown_down: bool,
    /// See [`Local::stores_status`].
    stores_status: bool,
    /// Some input waits for room.
    is_blocked: bool,
    turn: Turn,
}

impl Link {
    pub fn new(
        name: &str,
        endpoints: &[Endpoint],
        bridge: Bridge,
        wiring: &mut Wiring,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let addresses = endpoints.iter().map(|endpoint| Address {
            session_name: format!("{} {}", endpoint.destination, bridge.client_id),
            negotiation: Negotiation::new(&bridge),
            has_lost_session: false,
            status_strikes: 0,
        });
        Ok(Self {
            topics: Topics::new(&bridge),
            addresses: addresses.collect(),
            current: 0,
            outbound: Outbound::new(wiring)?,
            to_peer: Writer::default(),
            shard: Shard::new(wiring.link("bridges")?),
            signer: SignerClient::new(wiring)?,
            phase: Phase::Waiting,
            deadline: context.now,
            backoff: Backoff::default(),
            retry_backoff: Backoff::default(),
            history: History::new(Fingerprints::new(context.random.bytes())),
            last_session: None,
            is_shown_down: false,
            stores_status: true,
            is_blocked: false,
            turn: Turn::new(name),
            bridge,
        })
    }

    pub fn report(&self, report: &mut Report) {
        self.turn.add_to(report);
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        self.turn.begin(context);
        let wake = self.outbound.poll(context).min(self.shard.poll(&mut context.inbox));
        while let Some(event) = self.signer.poll(&mut context.inbox) {
            if event == SignerEvent::LoginChanged {
                self.backoff.succeeded();
                self.end(End::Again, context);
            }
        }
        self.is_blocked = false;
        let next = self.step(context).unwrap_or_else(|end| {
            self.end(end, context);
            Wake::Now
        });
        let has_made_room = self.flush_to_peer() | self.shard.flush();
        let again = if has_made_room && self.is_blocked { Wake::Now } else { Wake::OnEvent };
        wake.min(next).min(again).min(self.outbound.flush())
    }

    fn flush_to_peer(&mut self) -> bool {
        let sent_bytes = self.outbound.write(self.to_peer.unsent());
        self.to_peer.advance(sent_bytes);
        if let (Phase::Relaying(session), 1..) = (&mut self.phase, sent_bytes) {
            session.relay.note_sent(&self.to_peer, self.turn.now);
        }
        sent_bytes > 0
    }

    fn step(&mut self, context: &mut Context) -> Result<Wake, End> {
        let next = match &self.phase {
            Phase::Waiting => return Ok(self.wait()),
            Phase::Relaying(_) => return self.relay(context),
            Phase::Dialing => self.dial(),
            Phase::AwaitingPeer => self.await_peer()?,
            &Phase::AwaitingShard(peer) => self.await_shard(peer)?,
            &Phase::ReadingState(peer, local) => self.read_state(peer, local),
            Phase::KeepingState(_) => self.await_kept_state(),
        };
        if let Some(next) = next {
            if matches!(next, Phase::Relaying(_)) {
                self.shard.output.start();
            }
            (self.phase, self.deadline) = (next, self.turn.now + OPENING_TIME);
            return Ok(Wake::Now);
        }
        self.check_connections()?;
        if matches!(self.phase, Phase::Dialing) {
            // The connector limits how long that takes.
            Ok(Wake::OnEvent)
        } else if self.turn.now < self.deadline {
            Ok(Wake::At(self.deadline))
        } else if matches!(self.phase, Phase::AwaitingPeer) {
            Err(Failure::NoConnAck.into())
        } else {
            Err(Failure::Local(Reason::ServerBusy).into())
        }
    }

    fn check_connections(&self) -> Result<(), Failure> {
        if let State::Ended(failure) = self.outbound.state() {
            return Err(Failure::Network(failure.clone()));
        }
        if self.shard.has_ended() {
            return Err(Failure::Local(Reason::ServerUnavailable));
        }
        Ok(())
    }

    fn wait(&mut self) -> Wake {
        if !self.shard.is_idle() {
            return Wake::OnEvent;
        }
        if let Some(topic) = &self.bridge.local_status_topic
            && self.backoff.failures() > 0
            && !core::mem::replace(&mut self.is_shown_down, true)
        {
            local::publish_down(&mut self.shard, topic);
            return Wake::OnEvent;
        }
        if self.turn.now < self.deadline {
            return Wake::At(self.deadline);
        }
        if self.signer.login().is_some() {
            self.turn.report.endpoint = self.current as u8;
            self.outbound.open(self.current as u8);
            self.phase = Phase::Dialing;
        }
        Wake::OnEvent
    }

    fn remote_status_topic(&self) -> Option<&str> {
        let is_tolerated = self.addresses[self.current].status_strikes < MAX_STATUS_STRIKES;
        self.bridge.remote_status_topic.as_deref().filter(|_| is_tolerated)
    }

    fn dial(&mut self) -> Option<Phase> {
        let login = self.signer.login().filter(|_| self.outbound.is_open())?;
        let negotiation = &self.addresses[self.current].negotiation;
        let mut to_peer = Writer::new(negotiation.protocol().version());
        negotiation.connect(&self.bridge, self.remote_status_topic(), login, &mut to_peer);
        self.to_peer = to_peer;
        Some(Phase::AwaitingPeer)
    }

    fn await_peer(&mut self) -> Result<Option<Phase>, End> {
        let has_status = self.remote_status_topic().is_some();
        let address = &mut self.addresses[self.current];
        let (negotiation, bytes) = (&mut address.negotiation, self.outbound.received());
        let protocol = negotiation.protocol();
        let Some((answer, length)) = negotiation::read_connack(bytes, protocol.version())? else {
            return Ok(None);
        };
        if answer.reason.is_failure() {
            let may_do_otherwise = negotiation.on_refused(answer.reason);
            let failure = || Failure::refused(answer.reason, answer.properties).into();
            return Err(if may_do_otherwise { End::Again } else { failure() });
        }
        let peer = Peer::new(&answer, protocol, &self.bridge);
        self.outbound.consume(length);
        address.has_lost_session |= !peer.has_session;
        if !negotiation.on_accepted() {
            self.to_peer.packet(&Packet::Disconnect(Notice::default()));
            return Err(End::Again);
        }
        self.turn.counters.connections_made += 1;
        let will_topic = self.bridge.local_status_topic.as_deref().filter(|_| self.stores_status);
        local::open(&mut self.shard, peer.share_window(has_status).0, will_topic);
        Ok(Some(Phase::AwaitingShard(peer)))
    }

    fn await_shard(&mut self, peer: Peer) -> Result<Option<Phase>, End> {
        let answer = local::read_connack(&mut self.shard);
        let stores_status = self.stores_status;
        if !matches!(answer, Ok(None)) {
            let is_full = matches!(answer, Err(Failure::Local(Reason::QuotaExceeded)));
            self.stores_status = !(is_full && stores_status);
        }
        let Some(max_packet_bytes) = answer? else { return Ok(None) };
        self.is_shown_down = stores_status;
        self.shard.output.read_state();
        Ok(Some(Phase::ReadingState(peer, Local { max_packet_bytes, stores_status })))
    }

    /// The store must know of a filter before the peer does, and must have dropped the receipts of
    /// another session before a message comes.
    fn read_state(&mut self, peer: Peer, local: Local) -> Option<Phase> {
        let Some(Answer::State(stored)) = self.shard.take_answer() else { return None };
        let (now, address) = (self.turn.now, &self.addresses[self.current]);
        let (name, is_present) = (&address.session_name, !address.has_lost_session);
        let mut peer_sessions = PeerSessions::decode(&stored);
        let is_new_session = !is_present || peer_sessions.is_change(name);
        let removed = peer_sessions.enter(name, is_present, self.topics.wanted());
        let state = peer_sessions.encode();
        let must_keep = is_new_session || state != stored;
        if must_keep {
            self.shard.output.keep_state(state, is_new_session);
        }

        let granted = self.resume_history(is_present, peer.protocol);
        let topic = self.remote_status_topic();
        let status = topic.map(|topic| (topic.into(), peer.share_window(true).1));
        let subscriber = Subscriber::new(peer, (self.topics.wanted(), granted), &removed, status);
        let refused_for = self.history.incoming_refused_since.map(|since| now.since(since));
        let incoming = Incoming::new(local, is_new_session, refused_for);
        let local_status_topic = self.bridge.local_status_topic.clone();
        let relay = Relay::new(peer, incoming, subscriber, local_status_topic, now);
        let is_removing = !removed.is_empty();
        let session = Session { relay, peer_sessions, is_removing, since: now, retry_at: None };
        Some(if must_keep { Phase::KeepingState } else { Phase::Relaying }(Box::new(session)))
    }

    /// Keeps what still holds of the last session, and gives the filters that need not be asked for.
    /// In MQTT 3.1.1, asking again would bring the retained messages again.
    fn resume_history(&mut self, is_present: bool, protocol: Protocol) -> BTreeSet<String> {
        self.history.refusals.on_connected();
        let last = self.last_session.take().filter(|(at, ..)| is_present && *at == self.current);
        let Some((_, ended_at, granted)) = last else {
            (self.history.echoes, self.history.free_ids) = (Default::default(), IdSet::default());
            if !is_present {
                self.history.free_ids.insert_all();
            }
            return BTreeSet::new();
        };
        self.history.echoes.on_resumed(ended_at, self.turn.now);
        if protocol == Protocol::V5 { BTreeSet::new() } else { granted }
    }

    fn await_kept_state(&mut self) -> Option<Phase> {
        let Some(Answer::StateKept) = self.shard.take_answer() else { return None };
        let was_lost = core::mem::take(&mut self.addresses[self.current].has_lost_session);
        self.turn.counters.new_sessions += u64::from(was_lost);
        match core::mem::replace(&mut self.phase, Phase::Waiting) {
            Phase::KeepingState(session) => Some(Phase::Relaying(session)),
            other => Some(other),
        }
    }

    fn relay(&mut self, context: &mut Context) -> Result<Wake, End> {
        let Self { phase: Phase::Relaying(session), outbound, shard, topics, .. } = self else {
            return Ok(Wake::Now);
        };
        let (relay, now) = (&mut session.relay, self.turn.now);
        let (from_local, local) = shard.received_and_output();
        let (peer, history, turn) = (&mut self.to_peer, &mut self.history, &mut self.turn);
        let sides = &mut Sides { peer, local, topics, history, turn };

        let of_peer = relay.read_peer(outbound.received(), sides)?;
        outbound.consume(of_peer.bytes);
        if let State::Ended(failure) = outbound.state() {
            return Err(Failure::Network(failure.clone()).into());
        }
        // The first subscriptions go ahead of any message, which may be a request.
        let mut due = relay.poll(sides)?;
        let of_local = relay.read_local(from_local, sides)?;
        if of_local.bytes > 0 {
            due = relay.poll(sides)?;
        }
        if session.is_removing && relay.is_up {
            session.is_removing = false;
            session.peer_sessions.forget_removed(topics.wanted());
            sides.local.keep_state(session.peer_sessions.encode(), false);
        }

        if relay.is_paused() && session.retry_at.is_none() {
            if relay.has_moved_where_paused() {
                self.retry_backoff.succeeded();
            }
            self.retry_backoff.failed(context);
            session.retry_at = Some(self.retry_backoff.due());
        }
        if let Some(retry_at) = session.retry_at {
            let last_moment = retry_at + DRAINING_TIME;
            if now >= last_moment || (now >= retry_at && relay.drain(sides)) {
                return Err(End::Again);
            }
            due = due.min(if now < retry_at { retry_at } else { last_moment });
        }

        shard.consume(of_local.bytes);
        self.check_connections()?;
        self.is_blocked = of_peer.is_blocked || of_local.is_blocked;
        // The shard's acknowledgements may have made room for the peer's messages.
        Ok(if of_peer.is_blocked && of_local.bytes > 0 { Wake::Now } else { Wake::At(due) })
    }

    fn end(&mut self, end: End, context: &mut Context) {
        let phase = core::mem::replace(&mut self.phase, Phase::Waiting);
        let is_connected = !matches!(phase, Phase::Waiting | Phase::Dialing | Phase::AwaitingPeer);
        self.close_connections(&end, is_connected);
        self.deadline = self.turn.now + SHORT_WAIT;

        let (mut was_useful, mut unanswered) = (false, None);
        let may_be_a_refusal = matches!(&end, End::Failed(failure) if failure.may_be_a_refusal());
        match phase {
            Phase::AwaitingPeer if may_be_a_refusal => {
                self.addresses[self.current].negotiation.on_closed();
            }
            Phase::Relaying(session) => {
                unanswered = session.relay.subscriber.unanswered();
                was_useful = self.end_session(*session, may_be_a_refusal);
            }
            Phase::Waiting
            | Phase::Dialing
            | Phase::AwaitingPeer
            | Phase::AwaitingShard(_)
            | Phase::ReadingState(..)
            | Phase::KeepingState(_) => {}
        }
        if was_useful {
            self.backoff.succeeded();
        }

        let End::Failed(failure) = end else { return };
        match unanswered.filter(|_| may_be_a_refusal) {
            Some(request) => {
                self.turn.note_down(format_args!("{failure}, and has not answered {request}"));
            }
            None => self.turn.note_down(&failure),
        }
        let is_local = matches!(failure, Failure::Local(_));
        if !is_local {
            self.current = if was_useful { 0 } else { (self.current + 1) % self.addresses.len() };
        }
        // Every address has its try before the bridge waits.
        if is_local || self.current == 0 {
            self.backoff.failed(context);
            self.deadline = self.deadline.max(self.backoff.due());
        }
    }

    /// Both sides publish the bridge's will, since the next connection may fail.
    fn close_connections(&mut self, end: &End, is_connected: bool) {
        let is_orderly = matches!(end, End::Again | End::Failed(Failure::Local(_)));
        let has_will = self.remote_status_topic().is_some();
        if is_orderly && is_connected && (!has_will || self.to_peer.version() == Version::V5) {
            let reason = if has_will { Reason::WithWill } else { Reason::Success };
            self.to_peer.packet(&Packet::Disconnect(Notice { reason, ..Notice::default() }));
        }
        if is_orderly {
            self.flush_to_peer();
            self.outbound.close();
        } else {
            self.outbound.abort();
        }
        self.to_peer = Writer::default();
        self.shard.close();
    }

    /// Keeps what the next session can use, and says whether this one has done any good.
    fn end_session(
        &mut self,
        Session { relay, since, .. }: Session,
        may_be_a_refusal: bool,
    ) -> bool {
        let strikes = &mut self.addresses[self.current].status_strikes;
        if may_be_a_refusal {
            relay.note_closed(&mut self.history.refusals);
        }
        self.history.blocklist.on_connection_ended(may_be_a_refusal, self.turn.now);
        if relay.is_up && *strikes < MAX_STATUS_STRIKES {
            *strikes = 0;
        } else if may_be_a_refusal && relay.subscriber.awaits_status() {
            *strikes += 1;
        }
        self.stores_status &= !relay.incoming.was_status_refused;
        let has_moved = relay.outgoing.finished + relay.incoming.finished > 0;
        self.last_session = Some((self.current, self.turn.now, relay.subscriber.granted));
        has_moved || self.turn.now.since(since) >= STEADY_TIME
    }
}
