//! The TLS handshakes of bridges and exports: rustls, and the checks of a server's certificate.
//!
//! The connector shows it a server's records one at a time, and gets the traffic secrets at the end.
//! Nothing of a connection stays here after that. It trusts its settings and the clock: the
//! connector names a link and one of its destinations, but never a name or an authority. It holds
//! no private key: the signer signs for it.

#![no_std]

extern crate alloc;

mod config;
mod counters;
mod failure;
mod notes;
mod session;
mod signer;
mod verifier;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Discontinuity, Event, HeapGauge, MAX_TAIL_BYTES,
    Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_net::tls_client::{Answer, MAX_STREAMS, Request};
use bulkhead_settings::Links;

use counters::{Counters, Readings};
use failure::Failure;
use session::{Progress, Session, WORKING_BYTES};
use signer::SharedSigner;

enum Place {
    Vacant,
    /// With the connector's serial number.
    Taken(u32, Box<Session>),
    /// The connector hears of it with the handshake's next record.
    Dropped(Failure),
}

pub struct TlsClient {
    /// There is none in a system without a connector.
    connector: Option<Channel<Answer, Request>>,
    signer: SharedSigner,
    links: Arc<Links>,
    places: [Place; MAX_STREAMS],
    /// The ring to the connector holds traffic secrets.
    must_wipe: bool,
    has_handled_a_key: bool,
    counters: Counters,
}

impl Component for TlsClient {
    type Settings = Links;

    fn start(wiring: &mut Wiring, links: Links, context: &mut Context) -> Result<Self, Refusal> {
        let signer = SharedSigner::new(wiring.link("client-signing")?, wiring.waiter.clone());
        bulkhead_crypto_runtime::reseed(&mut context.random);
        Ok(Self {
            connector: wiring.channels("handshakes").pop(),
            signer,
            links: Arc::new(links),
            places: [const { Place::Vacant }; MAX_STREAMS],
            must_wipe: false,
            has_handled_a_key: false,
            counters: Counters::default(),
        })
    }

    /// A request may cost a signature or a chain of them, so a poll takes one.
    fn poll(&mut self, context: &mut Context) -> Wake {
        if context.discontinuity == Some(Discontinuity::NewGeneration) {
            self.drop_all(Failure::Snapshot);
        }
        let is_busy = self.signer.poll() | self.serve(context);
        if self.must_wipe && self.connector.as_mut().is_some_and(Channel::wipe_if_drained) {
            self.must_wipe = false;
        }
        if is_busy { Wake::Now } else { Wake::OnEvent }
    }

    fn reconfigure(&mut self, links: Links, _: Delivery, _: &mut Context) -> Result<(), Refusal> {
        if links != *self.links {
            self.drop_all(Failure::SettingsChanged);
            self.links = Arc::new(links);
        }
        Ok(())
    }

    fn has_retired_a_key(&mut self) -> bool {
        core::mem::take(&mut self.has_handled_a_key)
    }

    fn report(&self, report: &mut Report) {
        let taken = self.places.iter().filter(|place| matches!(place, Place::Taken(..)));
        Readings { handshakes_under_way: taken.count() as u64 }.report(report);
        self.counters.report(report);
    }
}

impl TlsClient {
    /// Returns whether the connector had anything to say.
    fn serve(&mut self, context: &mut Context) -> bool {
        let Some(connector) = &mut self.connector else { return false };
        if !connector.has_room(1, MAX_TAIL_BYTES) && !connector.peer_has_restarted() {
            return false;
        }
        bulkhead_crypto_runtime::reseed(&mut context.random);
        let unix_time = context.unix_time();
        match connector.receive(&mut context.inbox) {
            None => return false,
            Some(Event::PeerRestarted) => self.places = [const { Place::Vacant }; MAX_STREAMS],
            Some(Event::Message(request, tail)) => self.on_request(request, tail, unix_time),
        }
        self.has_handled_a_key = true;
        true
    }

    fn on_request(&mut self, request: Request, tail: &[u8], unix_time: Duration) {
        let (Request::Begin { slot, .. } | Request::Record { slot, .. } | Request::Cancel { slot }) =
            request;
        let Some(place) = self.places.get_mut(usize::from(slot)) else {
            return self.connector.iter_mut().for_each(Channel::reject_peer);
        };
        let (serial, session, record) = match (request, core::mem::replace(place, Place::Vacant)) {
            (Request::Cancel { .. }, _) => return,
            (Request::Begin { serial, link, destination, .. }, _) => {
                let begun = self.make_room(WORKING_BYTES, 0).and_then(|()| {
                    Session::new(&self.links, link, destination, &self.signer).map(Box::new)
                });
                (serial, begun, &[][..])
            }
            (Request::Record { serial, .. }, Place::Taken(own, session)) if own == serial => {
                let room = session.admit(tail).and_then(|working_bytes| {
                    self.make_room(working_bytes, session.received_bytes() + tail.len())
                });
                (serial, room.map(|()| session), tail)
            }
            (Request::Record { serial, .. }, Place::Dropped(failure)) => {
                (serial, Err(failure), tail)
            }
            (Request::Record { serial, .. }, Place::Vacant | Place::Taken(..)) => {
                (serial, Err(Failure::Internal), tail)
            }
        };
        let mut flight = Vec::new();
        let progress = session.and_then(|it| it.advance(record, unix_time, &mut flight));
        self.answer(slot, serial, progress, &flight);
    }

    fn answer(
        &mut self,
        slot: u8,
        serial: u32,
        progress: Result<Progress, Failure>,
        flight: &[u8],
    ) {
        let Some(connector) = &mut self.connector else { return };
        // The room was there when the request was taken. If it is not now, the connector is rejected.
        let mut send = |answer, parts: &[&[u8]]| connector.send_parts(answer, parts).ok();
        match progress {
            Ok(Progress::Continue(session)) => {
                let certificate = session.certificate();
                send(Answer::Continue { slot, serial, certificate }, &[flight]);
                self.places[usize::from(slot)] = Place::Taken(serial, session);
            }
            Ok(Progress::Established(secrets, certificate)) => {
                let answer = Answer::Established {
                    slot,
                    serial,
                    certificate,
                    suite: secrets.suite,
                    client_sequence: secrets.client_sequence,
                    server_sequence: secrets.server_sequence,
                };
                send(answer, &[&secrets.client, &secrets.server, flight]);
                self.must_wipe = true;
                self.counters.established += 1;
            }
            Ok(Progress::Alerted(alert, certificate)) => {
                send(Answer::Alerted { slot, serial, certificate, alert }, &[]);
                self.counters.failed += 1;
            }
            Err(failure) => {
                let sentence = failure.sentence();
                let answer = Answer::Failed { slot, serial, sentence_bytes: sentence.len() as u16 };
                send(answer, &[sentence.as_bytes(), flight]);
                self.counters.failed += 1;
            }
        }
    }

    /// When memory is short, the handshake whose server has sent the most gives way. So no server
    /// can keep the memory from one that asks for less.
    fn make_room(&mut self, working_bytes: usize, own_bytes: usize) -> Result<(), Failure> {
        let received = |place: &Place| match place {
            Place::Taken(_, session) => session.received_bytes(),
            Place::Vacant | Place::Dropped(_) => 0,
        };
        while !HeapGauge::can_allocate(working_bytes) {
            let largest = self.places.iter_mut().max_by_key(|place| received(place));
            let largest = largest.filter(|place| received(place) > own_bytes);
            *largest.ok_or(Failure::OutOfMemory)? = Place::Dropped(Failure::OutOfMemory);
            self.counters.evicted += 1;
        }
        Ok(())
    }

    fn drop_all(&mut self, failure: Failure) {
        for place in self.places.iter_mut().filter(|place| matches!(place, Place::Taken(..))) {
            *place = Place::Dropped(failure.clone());
        }
        self.has_handled_a_key = true;
    }
}
