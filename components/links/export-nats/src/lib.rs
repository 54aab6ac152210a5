//! Publishes a link's queue to NATS JetStream.
//!
//! A message leaves the queue only when a stream has acknowledged it. Whatever is in doubt is sent
//! again, with the same `Nats-Msg-Id`.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod connection;
mod counters;
mod coverage;
mod fault;
mod mapping;
mod pipeline;
mod publisher;
mod search;
#[cfg(test)]
mod tests;
mod writer;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use bulkhead_export::{Attempts, Queue};
use bulkhead_ipc::{Component, Context, Refusal, Report, Wake, Wiring};
use bulkhead_link_secrets::{SignerClient, SignerEvent};
use bulkhead_outbound::Outbound;
use bulkhead_settings::{LinkPart, LinkProtocol};

use connection::{Connection, Event, Tls};
use fault::Fault;
use publisher::Publisher;

/// An instance without a link does nothing.
pub struct ExportNats(Option<Box<Export>>);

struct Export {
    name: String,
    /// For each endpoint.
    tls: Vec<Tls>,
    /// The settings ask for TLS first, so no other way is tried.
    insists_on_tls_first: bool,
    outbound: Outbound,
    signer: SignerClient,
    connection: Option<Connection>,
    publisher: Publisher,
}

impl Component for ExportNats {
    type Settings = Option<LinkPart>;

    fn start(
        wiring: &mut Wiring,
        part: Self::Settings,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let Some(LinkPart { link, .. }) = part else { return Ok(Self(None)) };
        let LinkProtocol::Nats(settings) = link.protocol else {
            return Err(Refusal::new("its link is no export to NATS"));
        };
        let tls = match link.tls {
            None => Tls::None,
            Some(_) if settings.tls_first => Tls::First,
            Some(_) => Tls::AfterGreeting,
        };
        let attempts = Attempts::new(&link.name, link.endpoints.len(), context);
        Ok(Self(Some(Box::new(Export {
            name: link.name,
            tls: vec![tls; link.endpoints.len().max(1)],
            insists_on_tls_first: tls == Tls::First,
            outbound: Outbound::new(wiring)?,
            signer: SignerClient::new(wiring)?,
            connection: None,
            publisher: Publisher::new(settings, Queue::new(wiring)?, attempts, context),
        }))))
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.0.as_mut().map_or(Wake::OnEvent, |export| export.poll(context))
    }

    fn report(&self, report: &mut Report) {
        if let Some(export) = &self.0 {
            report.link = Some(export.publisher.attempts.report().clone());
            export.publisher.counters().report(report);
        }
    }
}

impl Export {
    fn poll(&mut self, context: &mut Context) -> Wake {
        let wake = self.outbound.poll(context);
        if self.publisher.queue.poll(&mut context.inbox) {
            self.publisher.store_restarted();
            self.disconnect();
        }
        if let Err(fault) = self.hear_signer(context).and_then(|()| self.converse(context)) {
            self.give_up(&fault, context);
        }
        let pause = self.publisher.attempts.pause(context.now);
        if self.connection.is_none() && pause.is_none() && self.signer.login().is_some() {
            let endpoint = self.publisher.attempts.endpoint();
            let tls = self.tls[usize::from(endpoint)];
            self.connection =
                Some(Connection::open(&self.name, endpoint, tls, &mut self.outbound, context));
        }
        self.publisher.queue.flush();
        let deadlines = [
            pause,
            self.publisher.deadline(),
            self.connection.as_ref().and_then(Connection::deadline),
        ];
        wake.min(self.outbound.flush()).min(deadlines.into_iter().flatten().min().into())
    }

    fn hear_signer(&mut self, context: &mut Context) -> Result<(), Fault> {
        let mut outcome = Ok(());
        while let Some(event) = self.signer.poll(&mut context.inbox) {
            let signature = match event {
                SignerEvent::LoginChanged => {
                    self.disconnect();
                    self.publisher.attempts.retry_now();
                    continue;
                }
                SignerEvent::NonceSigned(signature) => Some(signature),
                SignerEvent::NonceRefused => None,
            };
            if let Some(connection) = &mut self.connection {
                outcome = connection.signed(&self.signer, signature.as_deref());
            }
        }
        outcome
    }

    fn converse(&mut self, context: &mut Context) -> Result<(), Fault> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        while let Some(event) =
            connection.receive(&mut self.outbound, &mut self.signer, context.now)?
        {
            let is_last = matches!(event, Event::LimitConfirmed(_));
            self.publisher.hear(event, connection, context);
            if is_last {
                self.disconnect();
                return Ok(());
            }
        }
        if self.publisher.publish(connection, &mut self.outbound, context).is_err() {
            // Half a message cannot be taken back in any other way.
            self.disconnect();
            return Ok(());
        }
        if self.publisher.deadline().is_some_and(|deadline| context.now >= deadline) {
            return Err(Fault::Unacknowledged);
        }
        if connection.info.is_lame_duck && self.publisher.is_idle() {
            return Err(Fault::LameDuck);
        }
        Ok(())
    }

    fn give_up(&mut self, fault: &Fault, context: &mut Context) {
        if let Some(connection) = self.connection.as_ref().filter(|_| !self.insists_on_tls_first) {
            self.tls[usize::from(self.publisher.attempts.endpoint())] = connection.tls_after(fault);
        }
        self.disconnect();
        self.publisher.attempts.failed(fault, context);
        self.publisher.attempts.use_next_endpoint();
    }

    fn disconnect(&mut self) {
        if self.connection.take().is_some() {
            self.outbound.abort();
            self.publisher.disconnected();
        }
    }
}
