//! Serves metrics and health, sends syslog and statsd, and warns of what runs out.
//!
//! It trusts no client of its port. All that it can ask of anybody is a status.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod counters;
mod declared;
mod exports;
mod figures;
pub mod http;
mod links;
mod prometheus;
mod warnings;

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{
    Component, Context, Delivery, Instant, Mail, Mailbox, Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_control::links::link_statuses;
use bulkhead_protocol_control::operator::MAX_ANSWER_BYTES;
use bulkhead_protocol_control::supervisor::{InstanceStatus, Order, Outcome, Totals};
use bulkhead_settings::{Links, MonitorPart, Services};

use counters::Readings;
use exports::Exports;
use http::{Response, Route, Server};
use warnings::Warnings;

const STATSD_INTERVAL: Duration = Duration::from_secs(10);
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);
/// A new page is made only while so much of the heap is free: slow readers hold the old ones.
const RESERVE_BYTES: usize = 1536 * 1024;
const UNAVAILABLE: &str = "503 Service Unavailable";

pub struct Monitor {
    settings: Services,
    links: Links,
    supervisor: Mailbox<Order, Outcome>,
    asked_at: Option<Instant>,
    next_review: Instant,
    servers: Vec<Server>,
    exports: Exports,
    warnings: Warnings,
    requests: u64,
}

impl Component for Monitor {
    type Settings = MonitorPart;

    fn start(
        wiring: &mut Wiring,
        MonitorPart { services: settings, links }: MonitorPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let mut exports = Exports::new(wiring, context)?;
        exports.configure(&settings);
        Ok(Self {
            settings,
            links,
            supervisor: Mailbox::new(wiring.link("figures")?, MAX_ANSWER_BYTES),
            asked_at: None,
            next_review: context.now + STATSD_INTERVAL,
            servers: wiring.channels("scrapes").into_iter().map(Server::new).collect(),
            exports,
            warnings: Warnings::default(),
            requests: 0,
        })
    }

    fn reconfigure(
        &mut self,
        MonitorPart { services: settings, links }: MonitorPart,
        _: Delivery,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.exports.configure(&settings);
        (self.settings, self.links) = (settings, links);
        (self.warnings, self.next_review) = (Warnings::default(), context.now);
        Ok(())
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = self.exports.poll(&self.settings, context);
        if let Some(mail) = self.supervisor.receive(&mut context.inbox) {
            if let (Mail::Document(Outcome::Status(instances)), Some(at)) =
                (mail, self.asked_at.take())
            {
                self.use_status(&instances, at, context);
            }
            wake = Wake::Now;
        }
        wake = self.servers.iter_mut().map(|it| it.poll(context)).fold(wake, Wake::min);
        let is_wanted =
            context.now >= self.next_review || self.servers.iter().any(Server::is_waiting);
        if is_wanted && self.asked_at.is_none() && self.supervisor.send(&Order::Status).is_ok() {
            self.asked_at = Some(context.now);
        }
        wake.min((!is_wanted).then_some(self.next_review).into())
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            requests: self.requests,
            server_certificate_ends_unix_s: self.settings.server_validity.map(|it| it.until_unix_s),
            authority_certificate_ends_unix_s: self.settings.authority_ends_unix_s,
        };
        readings.report(report);
    }
}

impl Monitor {
    fn use_status(&mut self, instances: &[InstanceStatus], asked_at: Instant, context: &Context) {
        let (totals, settings, mut metrics) = (Totals(instances), &self.settings, None);
        let links = link_statuses(&self.links, instances, context.unix_time().as_secs());
        if context.now >= self.next_review {
            self.next_review = context.now
                + if settings.statsd.is_some() { STATSD_INTERVAL } else { REVIEW_INTERVAL };
            self.warnings.review(totals, settings, context);
            self.warnings.review_links(&links, context.now);
            self.exports.send_figures(totals, &links, settings);
        }
        let page = || {
            let has_room = context.heap.usage().free_bytes >= RESERVE_BYTES;
            match has_room
                .then(|| prometheus::page(instances, &links, settings, context.unix_time()))
            {
                Some(Ok(page)) => Response::new("200 OK", page),
                _ => Response::new(UNAVAILABLE, "too many are reading\n"),
            }
        };
        for server in &mut self.servers {
            server.respond(asked_at, |route| {
                self.requests += 1;
                match (route, figures::ailment(totals)) {
                    (Route::Metrics, _) => metrics.get_or_insert_with(page).clone(),
                    (Route::Health, None) => Response::new("200 OK", "ok\n"),
                    (Route::Health, Some((what, state))) => {
                        Response::new(UNAVAILABLE, format!("{what} is {state}\n"))
                    }
                }
            });
        }
    }
}
