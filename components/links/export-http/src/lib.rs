//! Posts a link's queue to a web server, as batches of JSON lines.
//!
//! One request is under way at a time, so the messages keep their order. A batch leaves the queue
//! only when the server has answered with 2xx. Until then it is repeated, with the same body and the
//! same `Idempotency-Key`.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod batch;
mod batcher;
mod counters;
mod date;
mod exchange;
pub mod response;
mod status;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

use bulkhead_export::{Attempts, Queue, quote};
use bulkhead_ipc::{Component, Context, Instant, Refusal, Report, Wake, Wiring};
use bulkhead_link_secrets::{SignerClient, SignerEvent};
use bulkhead_outbound::{Outbound, State};
use bulkhead_settings::{Endpoint, LinkKind, LinkPart, LinkProtocol};

use batcher::{Batcher, Collected, News};
use counters::Counters;
use exchange::{Exchange, Fault, Outcome, Target};
use response::Response;
use status::Meaning;

/// A connection is not kept longer without a request, since a firewall may forget it unnoticed.
const IDLE_TIME: Duration = Duration::from_secs(50);

/// An instance without a link does nothing.
pub struct ExportHttp(Option<Box<Export>>);

struct Export {
    targets: Vec<Target>,
    timeout: Duration,
    outbound: Outbound,
    signer: SignerClient,
    batcher: Batcher,
    attempts: Attempts,
    exchange: Option<Exchange>,
    /// The connection has carried an answer, and is kept until then.
    kept_until: Option<Instant>,
    counters: Counters,
}

impl Component for ExportHttp {
    type Settings = Option<LinkPart>;

    fn start(
        wiring: &mut Wiring,
        part: Self::Settings,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let Some(LinkPart { link, .. }) = part else { return Ok(Self(None)) };
        let (LinkProtocol::Http(settings), [_, ..]) = (&link.protocol, &link.endpoints[..]) else {
            return Err(Refusal::new("its link is no export to HTTP"));
        };
        Ok(Self(Some(Box::new(Export {
            targets: link.endpoints.iter().map(|it| target(it, link.tls.is_some())).collect(),
            timeout: Duration::from_secs(settings.timeout_s.into()),
            outbound: Outbound::new(wiring)?,
            signer: SignerClient::new(wiring)?,
            batcher: Batcher::new(Queue::new(wiring)?, settings.batch),
            attempts: Attempts::new(&link.name, link.endpoints.len(), context),
            exchange: None,
            kept_until: None,
            counters: Counters::default(),
        }))))
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.0.as_mut().map_or(Wake::OnEvent, |export| export.poll(context))
    }

    fn report(&self, report: &mut Report) {
        if let Some(export) = &self.0 {
            report.link = Some(export.attempts.report().clone());
            export.counters.report(report);
        }
    }
}

fn target(endpoint: &Endpoint, has_tls: bool) -> Target {
    let authority = endpoint.destination.to_string();
    let default_port = format!(":{}", LinkKind::Http.default_port(has_tls));
    let authority = authority.strip_suffix(&default_port).unwrap_or(&authority).into();
    Target { authority, path: endpoint.path.clone() }
}

impl Export {
    fn poll(&mut self, context: &mut Context) -> Wake {
        let wake = self.outbound.poll(context);
        if self.batcher.queue.poll(&mut context.inbox) {
            self.batcher.start_over();
            self.disconnect();
        }
        while let Some(event) = self.signer.poll(&mut context.inbox) {
            if event == SignerEvent::LoginChanged {
                self.attempts.retry_now();
                self.disconnect();
            }
        }
        while self.step(context) {}
        self.batcher.queue.flush();
        let deadline = match &self.exchange {
            Some(exchange) => exchange.deadline(),
            None => [self.attempts.pause(context.now), self.kept_until].into_iter().flatten().min(),
        };
        wake.min(self.outbound.flush()).min(deadline.into())
    }

    /// Says whether another step may follow at once.
    fn step(&mut self, context: &mut Context) -> bool {
        let Some(exchange) = &mut self.exchange else { return self.begin(context) };
        let Batcher { batch, queue, .. } = &mut self.batcher;
        let outcome = exchange.poll(batch, queue, &mut self.outbound, context);
        if exchange.has_written() {
            self.batcher.note_written();
        }
        let Some(outcome) = outcome else { return false };
        self.exchange = None;
        match outcome {
            Outcome::Answered(response) => self.answered(&response, context),
            // A server may close a kept connection just as the next request leaves (RFC 9112, 9.5).
            Outcome::Failed(Fault::Connection(_)) if self.kept_until.is_some() => self.disconnect(),
            Outcome::Failed(fault) => self.failed(fault, context),
            Outcome::Abandoned => {
                self.batcher.start_over();
                self.disconnect();
            }
        }
        true
    }

    fn begin(&mut self, context: &mut Context) -> bool {
        // What comes unasked must not pass for the answer to the next request.
        let is_spoiled = !self.outbound.is_open() || !self.outbound.received().is_empty();
        if self.kept_until.is_some_and(|until| is_spoiled || context.now >= until) {
            self.kept_until = None;
            self.outbound.close();
        }
        if self.attempts.pause(context.now).is_some() {
            return false;
        }
        match self.batcher.collect() {
            Collected::Waiting => return false,
            Collected::Empty => {
                self.attempts.is_up(context);
                return false;
            }
            Collected::News(news) => {
                self.tell(news, context);
                return true;
            }
            Collected::Ready => {}
        }
        let Some(login) = self.signer.login() else { return false };
        if self.kept_until.is_none() {
            self.outbound.open(self.attempts.endpoint());
        }
        let target = &self.targets[usize::from(self.attempts.endpoint())];
        self.exchange = Some(Exchange::new(target, login, &self.batcher.batch, self.timeout));
        self.counters.requests += 1;
        true
    }

    fn answered(&mut self, response: &Response, context: &mut Context) {
        self.kept_until = response.leaves_connection_usable.then_some(context.now + IDLE_TIME);
        if self.kept_until.is_none() {
            self.outbound.close();
        }
        let status = response.status;
        match status::meaning(status) {
            Meaning::Taken => {
                self.attempts.delivered(self.batcher.batch.len(), context);
                self.batcher.taken();
            }
            // With a time to come back, the refusal is temporary (RFC 9110, 15.5.14).
            Meaning::Refused if status == status::TOO_LARGE && response.retry_after.is_some() => {
                if self.batcher.batch.len() > 1 {
                    self.batcher.halve(true);
                }
                self.postponed(response, "it takes no request of that size for now", context);
            }
            Meaning::Refused => {
                self.counters.refused_requests += 1;
                let mut why = format!("the server answered {status}");
                if !response.excerpt.is_empty() {
                    why = format!("{why} {}", quote(&response.excerpt, self.signer.login()));
                }
                if let Some(news) = self.batcher.refused(why, status == status::TOO_LARGE) {
                    self.tell(news, context);
                }
            }
            Meaning::Failed(words) => self.postponed(response, words, context),
        }
    }

    fn postponed(&mut self, response: &Response, words: &str, context: &mut Context) {
        self.failed(format_args!("the server answered {}: {words}", response.status), context);
        self.attempts.pause_at_least(response.retry_after.unwrap_or_default(), context.now);
    }

    fn tell(&mut self, news: News, context: &mut Context) {
        match news {
            News::SetAside(why) => self.attempts.has_set_aside(why, context),
            News::AllRefused(why) => {
                self.failed(
                    format_args!("every message is refused, and all are kept: {why}"),
                    context,
                );
            }
        }
    }

    fn failed(&mut self, why: impl Display, context: &mut Context) {
        self.attempts.failed(why, context);
        self.attempts.use_next_endpoint();
        self.batcher.note_pause();
        self.disconnect();
    }

    fn disconnect(&mut self) {
        (self.exchange, self.kept_until) = (None, None);
        if *self.outbound.state() != State::Idle {
            self.outbound.abort();
        }
    }
}
