//! A connection from its first byte until it has proved who it is, and the time that it has for that.

use alloc::collections::BTreeMap;
use core::net::{Ipv4Addr, SocketAddr};
use core::time::Duration;

use bulkhead_ipc::{Inbox, Instant, Link, LogThrottle};
use bulkhead_mqtt::{Connect, find};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_net::stream::Handle;

use crate::auth::{Auth, PasswordEvent, Passwords};
use crate::cause::Cause;
use crate::connections::{Carrier, Closed, Connections, Phase};
use crate::limits::CONNACK_DEADLINE;
use crate::stop::{Stop, Wait};
use crate::store::Store;
use crate::transport::{NewStream, Transport};
use crate::turn::Turn;

/// A client that has sent no CONNECT this long after its handshake keeps the rest of
/// `limits.login_seconds` only while there is room: memory is not tight, and no more than
/// [`MAX_SLOW_LOGINS`] connections are logging in.
const CONNECT_GRACE: Duration = Duration::from_secs(10);
const MAX_SLOW_LOGINS: u64 = 4096;
/// How often it is asked whether there is room for such a client.
const SLOW_LOGIN_REVIEW: Duration = Duration::from_secs(2);
/// Clients are let in again if a machine that was about to stop has not done so by then.
const SHUTDOWN_TIME: Duration = Duration::from_secs(90);

pub struct Logins {
    passwords: Passwords,
    /// By when each connection that has sent no CONNECT must have.
    deadlines: BTreeMap<Slot, Instant>,
    closed_until: Instant,
    refusal_log: LogThrottle<{ Cause::COUNT }>,
}

impl Logins {
    pub fn new(link: Link, turn: &Turn) -> Self {
        Self {
            passwords: Passwords::new(link, turn.memory.heap()),
            deadlines: BTreeMap::new(),
            closed_until: Instant::ZERO,
            refusal_log: LogThrottle::default(),
        }
    }

    /// Lets nobody in for a while, as the machine is about to stop.
    pub fn shut_down(&mut self, now: Instant) {
        self.closed_until = now + SHUTDOWN_TIME;
    }

    pub fn is_shutting_down(&self, now: Instant) -> bool {
        now < self.closed_until
    }

    /// The stream's slot must be vacant.
    pub fn open(
        &mut self,
        NewStream { handle, listener: index, peer, identity }: NewStream<'_>,
        connections: &mut Connections,
        auth: &Auth,
        transport: &mut Transport,
        turn: &mut Turn,
    ) {
        let address = SocketAddr::from(peer).ip();
        let Some((principal, listener)) = auth.identify(index, address, identity) else {
            turn.counters.refused_identities += 1;
            return transport.abort(handle);
        };
        let carrier = if listener.is_websocket { Carrier::Http } else { Carrier::Stream };
        let open = || connections.open(handle, peer, principal, carrier, &turn.memory);
        let Some(Ok(slot)) = turn.memory.can_spare(0).then(open) else {
            turn.counters.out_of_memory += 1;
            return transport.abort(handle);
        };
        self.start_clock(slot, 0, connections, auth, turn);
        if listener.is_websocket {
            transport.open_websocket(connections[slot].id(), index);
        }
        // Not a byte of a revoked client's is parsed.
        if self.is_shutting_down(turn.now) {
            connections.close_later(slot, Cause::ShuttingDown);
        } else if let Err(cause) = auth.check_newcomer(&connections[slot].principal, address) {
            connections.close_later(slot, cause);
        }
    }

    /// The slot must be vacant.
    pub fn open_bridge(
        &mut self,
        (slot, number): (Slot, u8),
        connections: &mut Connections,
        auth: &Auth,
        transport: &mut Transport,
        turn: &mut Turn,
    ) {
        let handle = Handle { slot: slot.0, ..Handle::default() };
        let nowhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into();
        let principal = auth.identify_bridge(number);
        let opened = principal.filter(|_| turn.memory.can_spare(0)).map(|principal| {
            connections.open(handle, nowhere, principal, Carrier::Stream, &turn.memory)
        });
        if !matches!(opened, Some(Ok(_))) {
            return transport.abort(handle);
        }
        self.start_clock(slot, 0, connections, auth, turn);
        if self.is_shutting_down(turn.now) {
            connections.close_later(slot, Cause::ShuttingDown);
        }
    }

    pub fn on_certified(
        &mut self,
        slot: Slot,
        handshake_s: u16,
        credential: &[u8],
        connections: &mut Connections,
        auth: &mut Auth,
        turn: &Turn,
    ) {
        if connections[slot].phase() != Phase::New {
            return;
        }
        if handshake_s > 0 {
            self.start_clock(slot, handshake_s, connections, auth, turn);
        }
        let principal = &mut connections[slot].principal;
        if !principal.login().needs_certificate() {
            return;
        }
        let mut outcome = auth.take_certificate(slot, principal, credential);
        // Or any authority could use up the share of the backend, or the operator's reserve.
        if outcome.is_ok() && !auth.is_proven(slot, principal) {
            outcome = connections.change_account(slot, false, &turn.memory);
        }
        if let Err(cause) = outcome {
            connections.close_later(slot, cause);
        }
    }

    /// Succeeds once the client is authenticated. Until then its CONNECT stays in the input.
    pub fn authenticate(
        &mut self,
        slot: Slot,
        connect: &Connect<'_>,
        connections: &mut Connections,
        auth: &Auth,
        store: &Store,
        turn: &mut Turn,
    ) -> Result<(), Stop> {
        if self.deadlines.remove(&slot).is_some() {
            turn.counters.connects_received += 1;
            connections.set_timer(slot, turn.now + CONNACK_DEADLINE);
        }
        let peer = connections.address(slot).into();
        let connection = &mut connections[slot];
        connection.terms.version = connect.version;
        if find!(connect.properties, AuthenticationMethod).is_some() {
            return Err(Stop::Refuse(Cause::AuthenticationMethod));
        }
        if find!(connect.properties, AuthenticationData).is_some() {
            return Err(Stop::Refuse(Cause::AuthenticationDataWithoutMethod));
        }
        if !connection.principal.needs_password() {
            return Ok(());
        }
        if connect.user_name.is_none_or(str::is_empty) {
            auth.take_anonymous(&mut connection.principal).map_err(Stop::Refuse)?;
            return connections.change_account(slot, true, &turn.memory).map_err(Stop::Refuse);
        }
        let client = store.name(&[connect.client_id.as_bytes()]).0;
        let user = self.passwords.check(connection.id(), peer, client, connect)?;
        connection.principal.claim_user(user);
        connection.set_phase(Phase::Verifying);
        Err(Wait::Event.into())
    }

    /// Takes one message from `login`, if there is any.
    pub fn receive(
        &mut self,
        inbox: &mut Inbox,
        connections: &mut Connections,
        auth: &mut Auth,
        turn: &mut Turn,
    ) -> Option<()> {
        if !auth.can_withdraw() {
            return None;
        }
        match self.passwords.receive(inbox)? {
            PasswordEvent::Piece => {}
            PasswordEvent::Withdrawn(users) => auth.withdraw(users),
            PasswordEvent::Restarted => connections.for_each(|connections, slot| {
                if connections[slot].phase() == Phase::Verifying {
                    connections[slot].set_phase(Phase::New);
                    connections.wake(slot);
                }
            }),
            PasswordEvent::Checked(id, outcome) => {
                let is_verifying = |&slot: &Slot| connections[slot].phase() == Phase::Verifying;
                let Some(slot) = connections.find(id).filter(is_verifying) else { return Some(()) };
                let principal = &mut connections[slot].principal;
                let outcome = outcome.and_then(|proof| auth.take_password(principal, proof));
                let is_proven = auth.is_proven(slot, principal);
                match outcome
                    .and_then(|()| connections.change_account(slot, is_proven, &turn.memory))
                {
                    Ok(()) => {
                        connections[slot].set_phase(Phase::Verified);
                        connections.wake(slot);
                    }
                    Err(cause) => connections.refuse(slot, cause, turn),
                }
            }
        }
        Some(())
    }

    /// The timer of a connection without a CONNACK has come due. An error is the reason to close it.
    pub fn on_timer(
        &self,
        slot: Slot,
        connections: &mut Connections,
        turn: &Turn,
    ) -> Result<(), Cause> {
        let &deadline = self.deadlines.get(&slot).ok_or(Cause::ConnectTimeout)?;
        let has_room = connections.logging_in() <= MAX_SLOW_LOGINS && !turn.memory.is_tight();
        if turn.now >= deadline || !has_room {
            return Err(Cause::NoConnect);
        }
        connections.set_timer(slot, deadline.min(turn.now + SLOW_LOGIN_REVIEW));
        Ok(())
    }

    /// Tells the log of a client that never got in.
    pub fn on_closed(&mut self, closed: &Closed, auth: &mut Auth, turn: &Turn) {
        let &Closed { ref connection, address, cause, .. } = closed;
        if connection.is_accepted() {
            return;
        }
        self.deadlines.remove(&connection.slot());
        auth.end_login(connection.slot());
        let is_of_note = !cause.is_ordinary() && cause != Cause::TakenOver;
        if is_of_note && self.refusal_log.allows(cause.kind(), turn.now) {
            let (identity, words) = (connection.principal.names().identity, cause.words());
            log::warn!("refused {address} as {identity:?} because {words}");
        }
    }

    /// `spent_s` is what the handshake has taken of the time for a login.
    fn start_clock(
        &mut self,
        slot: Slot,
        spent_s: u16,
        connections: &mut Connections,
        auth: &Auth,
        turn: &Turn,
    ) {
        let left_s = auth.settings().login_s.saturating_sub(spent_s).max(1);
        let deadline = turn.now + Duration::from_secs(left_s.into());
        self.deadlines.insert(slot, deadline);
        connections.set_timer(slot, deadline.min(turn.now + CONNECT_GRACE));
    }
}
