//! Moves each handshake through its stages as the netstack's messages arrive.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddr;
use core::time::Duration;

use bulkhead_ipc::admin::RejectionLog;
use bulkhead_ipc::services::settings::Stamp;
use bulkhead_ipc::{
    Context, Discontinuity, Event, HeapGauge, Instant, Refusal, Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_protocol_net::stream::{Down, Endpoint, Handle, Up};
use bulkhead_protocol_net::tls::MAX_LEFTOVER_BYTES;
use bulkhead_settings::{HandshakePart, Prefix};

use crate::admission::{Deferrals, RESERVE_BYTES};
use crate::cause::{Cause, Particulars, Refusals};
use crate::config::{self, Listener};
use crate::counters::Readings;
use crate::framing;
use crate::handover::{KeysLink, close_lent};
use crate::hello::MAX_HANDSHAKE_BYTES;
use crate::notes::SharedNotes;
use crate::outbox::Outbox;
use crate::places::{Place, Places, Stage};
use crate::proxy;
use crate::session::{self, Established, Session};
use crate::signer::SharedSigner;

/// How many turns one poll gives to new handshakes.
const HELLOS_PER_PASS: usize = 2;
/// How often one poll lets rustls work on handshakes that are running.
const FLIGHTS_PER_PASS: usize = 8;

/// What may wait in the outbox: a few messages for each place, and the refusals of as many
/// connections as the netstack's ring can announce at once.
const OUTBOX_MESSAGES_PER_PLACE: usize = 4;
const OUTBOX_SPARE_MESSAGES: usize = 8192;

pub struct Handshakes {
    netstack: Outbox,
    keys: KeysLink,
    signer: SharedSigner,
    listeners: Vec<Listener>,
    /// What a client has for its handshake, unless its place is needed.
    login_time: Duration,
    shared: SharedNotes,
    places: Places,
    deferrals: Deferrals,
    has_handled_a_key: bool,
    refusals: Refusals,
    full_handshakes: u64,
    resumed_handshakes: u64,
}

impl Handshakes {
    pub fn new(
        wiring: &mut Wiring,
        settings: HandshakePart,
        context: &Context,
    ) -> Result<Self, Refusal> {
        let signer = SharedSigner::new(wiring.channel("signing")?, wiring.waiter.clone());
        let shared = SharedNotes::default();
        let login_time = Duration::from_secs(settings.login_s.into());
        let listeners = config::build(settings, wiring.delivery.stamp, &signer, &shared)?;
        let places = Places::new(context.heap.usage().free_bytes, context.now);
        let outbox_messages = places.capacity() * OUTBOX_MESSAGES_PER_PLACE + OUTBOX_SPARE_MESSAGES;
        Ok(Self {
            netstack: Outbox::new(wiring.channel("handshakes")?, outbox_messages),
            keys: KeysLink::new(wiring.channel("keys")?),
            signer,
            listeners,
            login_time,
            shared,
            places,
            deferrals: Deferrals::default(),
            has_handled_a_key: false,
            refusals: Refusals::default(),
            full_handshakes: 0,
            resumed_handshakes: 0,
        })
    }

    /// Handshakes that have begun keep the configuration that they began with.
    pub fn reconfigure(&mut self, settings: HandshakePart, stamp: Stamp) -> Result<(), Refusal> {
        if settings.listeners.len() != self.listeners.len() {
            return Err(Refusal::new("the listeners have changed"));
        }
        self.login_time = Duration::from_secs(settings.login_s.into());
        self.listeners = config::build(settings, stamp, &self.signer, &self.shared)?;
        Ok(())
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        self.netstack.flush();
        if context.discontinuity == Some(Discontinuity::NewGeneration) {
            self.end_those_with_keys(context.now);
        }
        let mut busy = self.signer.link().poll();
        busy |= self.read_netstack(context);
        busy |= self.expire(context.now);
        busy |= self.answer_hellos(context);
        let Self { keys, deferrals, places, netstack, .. } = self;
        busy |= keys.hand_over(places, netstack, context);
        deferrals.announce(places, netstack, context);
        if busy {
            Wake::Now
        } else {
            Wake::from(places.next_wake()).min(deferrals.next_review(places, context.now))
        }
    }

    pub fn has_ticket_key(&self) -> bool {
        self.signer.link().ticket_key.is_some()
    }

    /// Since this was last asked.
    pub fn has_handled_a_key(&mut self) -> bool {
        mem::take(&mut self.has_handled_a_key)
            | self.keys.has_handled_a_key()
            | mem::take(&mut self.signer.link().has_new_key)
    }

    pub fn rejections(&self) -> &RejectionLog {
        &self.refusals.rejections
    }

    pub fn report(&self, has_stale_crl: bool, report: &mut Report) {
        let readings = Readings {
            handshakes_full: self.full_handshakes,
            handshakes_resumed: self.resumed_handshakes,
            handshakes_under_way: self.places.count().into(),
            handshake_bytes: self.places.held_bytes() as u64,
            stale_crl: has_stale_crl.into(),
            abandoned: self.refusals.abandoned,
        };
        readings.report(report);
        self.refusals.report(report);
    }

    /// Returns whether work is left. A handshake that has begun goes on at once, ahead of new ones.
    fn read_netstack(&mut self, context: &mut Context) -> bool {
        let mut flights = 0;
        for _ in 0..WORK_PER_PASS {
            let Some(event) = self.netstack.receive(&mut context.inbox) else { return false };
            match event {
                Event::PeerRestarted => {
                    self.places.clear(context.now);
                    self.deferrals = Deferrals::default();
                }
                Event::Message(Up::Open { connection, listener, peer }, _) => {
                    self.on_open(connection, listener, peer, context);
                }
                Event::Message(Up::Data { connection }, bytes) => {
                    let Some(index) = self.places.find(connection) else { continue };
                    let stored = (self.store(index, bytes, &context.heap))
                        .and_then(|()| self.read_start(index, context.now));
                    match stored {
                        Ok(()) if matches!(self.places.get(index).stage, Stage::Running(_)) => {
                            self.advance(index, context);
                            flights += 1;
                        }
                        Ok(()) => {}
                        Err(cause) => self.refuse(index, cause, context.now),
                    }
                }
                Event::Message(Up::Released { connection }, _) => {
                    self.on_last_message(connection, false, context.now);
                }
                Event::Message(Up::Closed { connection }, _) => {
                    self.on_last_message(connection, true, context.now);
                }
                Event::Message(Up::Credit { .. }, _) => {}
                Event::Message(Up::AllClosed | Up::Certified { .. }, _) => {
                    self.netstack.reject_peer()
                }
            }
            self.make_room(context.now);
            if flights == FLIGHTS_PER_PASS {
                break;
            }
        }
        true
    }

    fn on_open(&mut self, connection: Handle, listener: u8, peer: Endpoint, context: &Context) {
        let known = self.listeners.get(usize::from(listener));
        let Some(known) = known.filter(|_| self.places.find(connection).is_none()) else {
            return self.netstack.reject_peer();
        };
        let stage =
            if is_among(peer, &known.settings.proxy_from) { Stage::Proxy } else { Stage::Hello };
        let (opened, since, input) = (context.now, context.now, Vec::new());
        let place = Place { connection, listener, peer, stage, input, opened, since };
        let has_room = context.heap.usage().free_bytes >= RESERVE_BYTES;
        let Some(Ok(index)) = has_room.then(|| self.places.insert(place, opened + self.login_time))
        else {
            self.refusals.record(Cause::Overloaded, peer, context.now);
            return self.close_unseen(connection, listener, Cause::Overloaded);
        };
        if let Err(cause) = self.read_start(index, context.now) {
            self.refuse(index, cause, context.now);
        }
    }

    /// Takes a place through its PROXY header and up to its ClientHello, as far as they have come.
    /// Without TLS, it is then handed over.
    fn read_start(&mut self, index: u32, now: Instant) -> Result<(), Cause> {
        self.places.update(index, |place| {
            let listener = &self.listeners[usize::from(place.listener)];
            if matches!(place.stage, Stage::Proxy) {
                let Some(header) = proxy::parse(&place.input)? else { return Ok(()) };
                place.input.drain(..header.bytes);
                place.peer = header.client.map_or(place.peer, Endpoint::from);
                let allowed = &listener.settings.allow_from;
                if !allowed.is_empty() && !is_among(place.peer, allowed) {
                    // A balancer's health check names no client, and is no news.
                    return Err(header.client.map_or(Cause::PeerLeft, |_| Cause::NotAllowed));
                }
                place.stage = Stage::Hello;
            }
            if matches!(place.stage, Stage::Hello) {
                if listener.tls.is_none() {
                    place.stage = Stage::Releasing(Box::new(Established::plain()));
                    self.netstack.send(Down::Release { connection: place.connection });
                } else if session::has_hello(&place.input)? {
                    (place.stage, place.since) = (Stage::Queued, now);
                }
            }
            Ok(())
        })
    }

    fn store(&mut self, index: u32, bytes: &[u8], heap: &HeapGauge) -> Result<(), Cause> {
        self.places.update(index, |place| {
            let limit = match place.stage {
                Stage::Proxy | Stage::Hello | Stage::Queued => MAX_HANDSHAKE_BYTES,
                // The session bounds its own part, and data may follow that.
                Stage::Running(_) | Stage::Releasing(_) => MAX_LEFTOVER_BYTES,
                Stage::HandingOver { .. } | Stage::Lent => return Ok(()),
            };
            if place.input.len() + bytes.len() > limit {
                return Err(Cause::TooLarge);
            }
            if heap.usage().free_bytes < RESERVE_BYTES + place.input.len() {
                return Err(Cause::Overloaded);
            }
            place.input.try_reserve(bytes.len()).map_err(|_| Cause::Overloaded)?;
            place.input.extend_from_slice(bytes);
            Ok(())
        })
    }

    /// `Closed` if `ended`, and otherwise `Released`.
    fn on_last_message(&mut self, connection: Handle, ended: bool, now: Instant) {
        let Some(index) = self.places.find(connection) else { return };
        match self.places.get(index).stage {
            Stage::Releasing(_) => self.places.update(index, |place| {
                if let Stage::Releasing(established) = mem::replace(&mut place.stage, Stage::Lent) {
                    place.stage = Stage::HandingOver { established, ended };
                    place.since = now;
                }
            }),
            Stage::HandingOver { .. } | Stage::Lent => {}
            Stage::Proxy | Stage::Hello | Stage::Queued | Stage::Running(_) => match ended {
                true => self.refuse(index, Cause::PeerLeft, now),
                false => self.netstack.reject_peer(),
            },
        }
    }

    /// Begins handshakes, unless their work would be wasted. Returns whether work is left.
    fn answer_hellos(&mut self, context: &mut Context) -> bool {
        let mut has_begun = false;
        for _ in 0..HELLOS_PER_PASS {
            if !self.netstack.is_empty() || !self.signer.link().responsive {
                return false;
            }
            let Some(index) = self.places.fairness.next_turn() else { return false };
            if !self.places.can_start_another() {
                let source = self.places.get(index).peer.into();
                let Some(victim) = self.places.fairness.displaced_by(source, context.now) else {
                    continue;
                };
                self.refuse(victim, Cause::GaveWay, context.now);
            }
            self.advance(index, context);
            self.make_room(context.now);
            has_begun = true;
        }
        has_begun
    }

    /// Lets rustls work on a place that is queued or running.
    fn advance(&mut self, index: u32, context: &mut Context) {
        if self.netstack.is_congested() || context.heap.usage().free_bytes < RESERVE_BYTES {
            return self.refuse(index, Cause::Overloaded, context.now);
        }
        self.has_handled_a_key = true;
        bulkhead_crypto_runtime::reseed(&mut context.random);
        let (mut output, mut particulars) = (Vec::new(), Particulars::default());
        let outcome = self.places.update(index, |place| {
            let listener = &self.listeners[usize::from(place.listener)];
            let mut session = match mem::replace(&mut place.stage, Stage::Hello) {
                Stage::Running(session) => session,
                Stage::Proxy
                | Stage::Hello
                | Stage::Queued
                | Stage::Releasing(_)
                | Stage::HandingOver { .. }
                | Stage::Lent => {
                    let tls = listener.tls.as_ref().ok_or(Cause::Internal)?;
                    Box::new(Session::new(tls, &place.input)?)
                }
            };
            let time = context.unix_time();
            let outcome = session.advance(&self.shared, time, &mut place.input, &mut output);
            particulars = session.particulars(outcome.err());
            if outcome? {
                let established = session.finish()?;
                self.resumed_handshakes += u64::from(established.resumed);
                self.full_handshakes += u64::from(!established.resumed);
                place.stage = Stage::Releasing(Box::new(established));
            } else {
                place.stage = Stage::Running(session);
            }
            if !output.is_empty() {
                place.since = context.now;
                place.input.shrink_to_fit();
            }
            Ok(matches!(place.stage, Stage::Releasing(_)))
        });

        let Place { connection, peer, .. } = *self.places.get(index);
        match outcome {
            Ok(finished) => {
                self.netstack.send_data(connection, &output);
                if finished {
                    self.netstack.send(Down::Release { connection });
                    self.places.start_handover_clock(index, context.now);
                }
            }
            Err(cause) => {
                self.places.remove(index);
                self.refusals.record_with(cause, peer, &particulars, context.now);
                self.netstack.close(connection, &output);
            }
        }
    }

    /// Another copy of the machine has the same keys, and would use the same nonces.
    fn end_those_with_keys(&mut self, now: Instant) {
        let keyed = self.places.iter().filter(|(_, place)| {
            matches!(
                place.stage,
                Stage::Running(_) | Stage::Releasing(_) | Stage::HandingOver { .. }
            )
        });
        for index in keyed.map(|(index, _)| index).collect::<Vec<_>>() {
            self.has_handled_a_key = true;
            self.refuse(index, Cause::Restored, now);
        }
    }

    /// Returns whether work is left.
    fn expire(&mut self, now: Instant) -> bool {
        for _ in 0..WORK_PER_PASS {
            let Some(index) = self.places.pop_overdue(now) else { return false };
            match self.places.get(index).stage {
                Stage::Lent => close_lent(index, &mut self.places, &mut self.netstack),
                Stage::Proxy
                | Stage::Hello
                | Stage::Queued
                | Stage::Running(_)
                | Stage::Releasing(_)
                | Stage::HandingOver { .. } => self.refuse(index, Cause::Timeout, now),
            }
        }
        true
    }

    fn make_room(&mut self, now: Instant) {
        while self.places.over_budget()
            && let Some(victim) = self.places.fairness.victim(now)
        {
            self.refuse(victim, Cause::GaveWay, now);
        }
    }

    /// Ends a handshake for a reason that is not rustls's.
    fn refuse(&mut self, index: u32, cause: Cause, now: Instant) {
        let place = self.places.remove(index);
        self.refusals.record(cause, place.peer, now);
        match place.stage {
            Stage::Hello | Stage::Queued => {
                self.close_unseen(place.connection, place.listener, cause)
            }
            // If it has been released, the netstack resets it when nobody claims it.
            Stage::Proxy
            | Stage::Running(_)
            | Stage::Releasing(_)
            | Stage::HandingOver { .. }
            | Stage::Lent => self.netstack.close(place.connection, &[]),
        }
    }

    /// Closes a connection that has no keys yet, with an alert in the clear (RFC 8446, 5.1).
    fn close_unseen(&mut self, connection: Handle, listener: u8, cause: Cause) {
        let has_tls = self.listeners[usize::from(listener)].tls.is_some();
        let record = cause.early_alert().filter(|_| has_tls).map(framing::fatal_alert);
        self.netstack.close(connection, record.as_slice().as_flattened());
    }
}

fn is_among(peer: Endpoint, networks: &[Prefix]) -> bool {
    networks.iter().any(|network| network.contains(SocketAddr::from(peer).ip()))
}
