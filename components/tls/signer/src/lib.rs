//! The signer owns the servers' private keys. It signs TLS handshakes with them, and hands the
//! key of resumption tickets to every tls-handshake. It also owns the secrets of bridges and
//! exports. It hands each link its login, and signs with the link's keys, which it keeps.
//!
//! It trusts its secrets and no peer. Of what came from a network, it parses only keys that its site
//! has sealed.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod client;
mod counters;
mod key;
mod keyring;
mod links;
mod logins;

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{
    Channel, Component, Context, Delivery, Event, Instant, Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_net::tls::{FromSigner, SignRequest, TICKET_KEY_BYTES};
use bulkhead_settings::{LinkInstance, SignerPart};
use zeroize::Zeroizing;

use client::TlsClient;
use counters::Counters;
use keyring::Keyring;
use logins::Instance;

const TICKET_KEY_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// Signatures are slow, so a poll makes few.
const REQUESTS_PER_PASS: usize = 4;

/// For so long at most, the links' requests wait while the servers' keep coming.
const LINKS_PATIENCE: Duration = Duration::from_millis(250);

struct Client {
    channel: Channel<FromSigner, SignRequest>,
    has_ticket_key: bool,
}

pub struct Signer {
    keys: Keyring,
    clients: Vec<Client>,
    /// Whose turn is next. Each turn is one request, so no core can crowd out another.
    turn: usize,
    tls_client: Option<TlsClient>,
    instances: Vec<Instance>,
    /// When the links last had their turn.
    links_served: Instant,
    ticket_key: Zeroizing<[u8; TICKET_KEY_BYTES]>,
    ticket_key_expiry: Instant,
    has_handled_a_key: bool,
    counters: Counters,
}

impl Component for Signer {
    type Settings = SignerPart;

    fn start(
        wiring: &mut Wiring,
        settings: SignerPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        bulkhead_crypto_runtime::reseed(&mut context.random);
        let keys = Keyring::new(wiring, &settings, context.now)?;
        let clients = (wiring.channels("signing").into_iter())
            .map(|channel| Client { channel, has_ticket_key: false })
            .collect();
        let instances = wiring.links("secrets").into_iter().filter_map(|(peer, link)| {
            Some(Instance::new(LinkInstance::named(&peer.name)?, link, context))
        });
        Ok(Self {
            instances: instances.collect(),
            tls_client: wiring.link("client-signing").ok().map(|it| TlsClient::new(it, context)),
            links_served: context.now,
            keys,
            clients,
            turn: 0,
            ticket_key: Zeroizing::default(),
            // So that the first poll makes one.
            ticket_key_expiry: context.now,
            has_handled_a_key: true,
            counters: Counters::default(),
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut served = 0;
        for _ in 0..self.clients.len() {
            served += usize::from(self.take_turn(context));
            if served == REQUESTS_PER_PASS {
                break;
            }
        }
        self.has_handled_a_key |= served > 0;
        self.share_ticket_key(context);
        let due = Wake::from(self.keys.retire(context.now)).min(Wake::At(self.ticket_key_expiry));
        if served == 0 {
            return due.min(self.serve_links(context));
        }
        if context.now.since(self.links_served) >= LINKS_PATIENCE {
            self.serve_links(context);
        }
        Wake::Now
    }

    fn reconfigure(
        &mut self,
        settings: SignerPart,
        delivery: Delivery,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        bulkhead_crypto_runtime::reseed(&mut context.random);
        self.has_handled_a_key = true;
        self.keys.renew(&settings, delivery, context.now)
    }

    fn has_retired_a_key(&mut self) -> bool {
        core::mem::take(&mut self.has_handled_a_key)
    }

    fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}

impl Signer {
    /// Takes one request from each, so a server's handshake waits for one slow signature at most.
    fn serve_links(&mut self, context: &mut Context) -> Wake {
        self.links_served = context.now;
        let (links, counters) = (&self.keys.links, &mut self.counters);
        let before = counters.link_signatures;
        let signing = self.tls_client.as_mut().map(|it| it.poll(links, counters, context));
        let logins = self.instances.iter_mut().map(|it| it.poll(links, counters, context));
        let wake = logins.chain(signing).fold(Wake::OnEvent, Wake::min);
        self.has_handled_a_key |= counters.link_signatures > before;
        wake
    }

    /// Returns whether the client whose turn it was had anything to say.
    fn take_turn(&mut self, context: &mut Context) -> bool {
        let turn = self.turn;
        self.turn = (turn + 1) % self.clients.len();
        let channel = &mut self.clients[turn].channel;
        match channel.receive(&mut context.inbox) {
            None => return false,
            // It may have been restarted because it was taken over, with the ticket key in it.
            Some(Event::PeerRestarted) => self.ticket_key_expiry = context.now,
            Some(Event::Message(message, tail)) => {
                let (SignRequest::CertificateVerify { request, server, scheme }
                | SignRequest::KeyExchange { request, server, scheme }) = message;
                bulkhead_crypto_runtime::reseed(&mut context.random);
                let signature = self.keys.get(server).and_then(|key| match message {
                    SignRequest::CertificateVerify { .. } => key.sign_handshake(scheme, tail),
                    SignRequest::KeyExchange { .. } => key.sign_key_exchange(scheme, tail),
                });
                let sent = if let Some(signature) = signature {
                    self.counters.signatures += 1;
                    channel.send(FromSigner::Signed { request }, &signature)
                } else {
                    self.counters.refused_requests += 1;
                    channel.send(FromSigner::Refused { request }, &[])
                };
                // A correct client asks one thing at a time, so it always has room.
                self.counters.unread_answers += u64::from(sent.is_err());
            }
        }
        true
    }

    fn share_ticket_key(&mut self, context: &mut Context) {
        // A snapshot holds the key, and so does every other machine that was started from it.
        if context.now >= self.ticket_key_expiry || context.discontinuity.is_some() {
            context.random.fill(&mut *self.ticket_key);
            self.ticket_key_expiry = context.now + TICKET_KEY_LIFETIME;
            self.counters.ticket_keys += 1;
            self.clients.iter_mut().for_each(|client| client.has_ticket_key = false);
        }
        for client in self.clients.iter_mut().filter(|client| !client.has_ticket_key) {
            self.has_handled_a_key = true;
            client.has_ticket_key =
                client.channel.send(FromSigner::TicketKey, &*self.ticket_key).is_ok();
        }
    }
}
