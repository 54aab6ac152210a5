//! The servers that the two exports of `exports.toml` deliver to.
//!
//! While there are faults, they fail, go down and talk nonsense, the webhook also in TLS.
//! They never acknowledge what they have
//! not stored, since no export could survive that. Each must get every acknowledged message, in the
//! queue's order, and once: they know a repeat only by its `Nats-Msg-Id` or its `Idempotency-Key`.

mod jetstream;
mod webhook;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::QoS;
use jetstream::JetStream;
use webhook::Webhook;

use super::ledger::{Arrival, Ledger, Source};
use super::network::Network;
use super::server::Server;
use super::tls_front::TlsFront;
use crate::chance::Dice;
use crate::reference::Rights;

const NATS_PORT: u16 = 4222;
const HTTP_PORT: u16 = 8080;

/// A message that a server has stored.
struct Stored {
    position: u64,
    topic: String,
    payload: Vec<u8>,
    qos: u64,
}

/// Says when a server misbehaves.
struct Temper {
    dice: Dice,
    is_calm: bool,
}

impl Temper {
    fn one_in(&mut self, count: usize) -> bool {
        !self.is_calm && self.dice.one_in(count)
    }
}

struct Destination {
    name: &'static str,
    server: Server,
    reader: usize,
    last_position: u64,
}

pub struct Exports {
    jetstream: (Destination, JetStream),
    webhook: (Destination, Webhook),
    temper: Temper,
}

impl Exports {
    pub fn new(ledger: &mut Ledger, dice: Dice) -> Self {
        let mut destination = |name, port| {
            let filters = [("devices/#".into(), QoS::ExactlyOnce)];
            let reader =
                ledger.reader(name, Source::Subscription, true, &Rights::of("backend"), &filters);
            ledger.confirm(reader);
            Destination { name, server: Server::new(port), reader, last_position: 0 }
        };
        Self {
            jetstream: (destination("the stream", NATS_PORT), JetStream::default()),
            webhook: (destination("the webhook", HTTP_PORT), Webhook::default()),
            temper: Temper { dice, is_calm: false },
        }
    }

    /// From now on the servers are honest, and stay up.
    pub fn calm_down(&mut self) {
        self.temper.is_calm = true;
    }

    /// One of the servers goes down for a while.
    pub fn fail(&mut self, network: &mut Network, now: Instant) {
        let dice = &mut self.temper.dice;
        let destination = if dice.one_in(2) { &mut self.jetstream.0 } else { &mut self.webhook.0 };
        destination.server.go_down(dice.micros(1000..4_000_000), network, now);
    }

    /// How often a server has recognised a repeat.
    pub fn repeats(&self) -> usize {
        self.jetstream.1.repeats + self.webhook.1.repeats
    }

    pub fn step(&mut self, network: &mut Network, ledger: &mut Ledger, now: Instant) {
        let ((to_stream, stream), (to_webhook, webhook)) = (&mut self.jetstream, &mut self.webhook);
        let Temper { dice, is_calm } = &mut self.temper;
        to_stream.server.receive(network, now, || None);
        to_webhook.server.receive(network, now, || Some(TlsFront::new(*is_calm, dice)));
        to_stream.step(network, ledger, now, |it| stream.serve(it, &mut self.temper, now));
        to_webhook.step(network, ledger, now, |it| webhook.serve(it, &mut self.temper));
    }
}

impl Destination {
    fn step(
        &mut self,
        network: &mut Network,
        ledger: &mut Ledger,
        now: Instant,
        serve: impl FnMut(&mut super::server::Connection) -> Vec<Stored>,
    ) {
        for Stored { position, topic, payload, qos } in
            self.server.connections.iter_mut().flat_map(serve)
        {
            let before = std::mem::replace(&mut self.last_position, position);
            assert!(
                before < position,
                "{} has stored position {position} after {before}",
                self.name
            );
            let qos = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][qos as usize];
            ledger.deliver(
                self.reader,
                Arrival { topic: &topic, payload: &payload, qos, retain: false, connection: 0 },
            );
        }
        self.server.send(network, now);
    }
}

/// Where the first `needle` ends.
fn end_of(needle: &[u8], bytes: &[u8]) -> Option<usize> {
    bytes.windows(needle.len()).position(|it| it == needle).map(|at| at + needle.len())
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
