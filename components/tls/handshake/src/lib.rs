//! TLS handshakes for one core: admission, PROXY headers, rustls, client certificates and tickets.
//!
//! It owns a connection from the netstack's `Open` until its secrets and identity are with the
//! record layer, and keeps nothing of it afterwards. It trusts its settings and the clock. It never
//! holds the server's key: the signer signs for it.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod admission;
mod cause;
pub mod certificate;
mod config;
mod counters;
mod fairness;
mod flight;
mod framing;
mod handover;
mod handshakes;
pub mod hello;
mod hybrid;
mod notes;
pub mod offer;
mod outbox;
mod places;
mod provider;
pub mod proxy;
pub mod record_limit;
mod session;
mod signer;
mod tickets;
mod transcript;
mod verifier;

use core::time::Duration;

use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{AdminProgress, Component, Context, Delivery, Refusal, Report, Wake, Wiring};
use bulkhead_settings::HandshakePart;

use handshakes::Handshakes;

pub struct HandshakeLayer {
    handshakes: Handshakes,
    /// Only one core warns of a revocation list that is out of date.
    is_first: bool,
    /// The Unix time from which one is, and whether that has been said.
    crl_due: Option<Duration>,
    has_stale_crl: bool,
}

fn crl_due(settings: &HandshakePart, is_first: bool) -> Option<Duration> {
    settings.tls.revocations.due_unix_s.filter(|_| is_first).map(Duration::from_secs)
}

impl Component for HandshakeLayer {
    type Settings = HandshakePart;

    fn start(
        wiring: &mut Wiring,
        settings: HandshakePart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let is_first = wiring.core == 0;
        Ok(Self {
            is_first,
            crl_due: crl_due(&settings, is_first),
            has_stale_crl: false,
            handshakes: Handshakes::new(wiring, settings, context)?,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if self.crl_due.take_if(|due| *due < context.unix_time()).is_some() {
            self.has_stale_crl = true;
            log::warn!("a list in tls.crl has expired; it still applies, but may lack revocations");
        }
        self.handshakes.poll(context)
    }

    fn reconfigure(
        &mut self,
        settings: HandshakePart,
        delivery: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        let due = crl_due(&settings, self.is_first);
        self.handshakes.reconfigure(settings, delivery.stamp)?;
        (self.crl_due, self.has_stale_crl) = (due, false);
        Ok(())
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, _: &mut Context) -> AdminProgress {
        let AdminRequest::Why(pattern) = request else {
            return AdminProgress::failed("a handshake has no such admin request");
        };
        AdminProgress::Done(self.handshakes.rejections().find(pattern))
    }

    fn is_ready(&self) -> bool {
        self.handshakes.has_ticket_key()
    }

    fn has_retired_a_key(&mut self) -> bool {
        self.handshakes.has_handled_a_key()
    }

    fn report(&self, report: &mut Report) {
        self.handshakes.report(self.has_stale_crl, report);
    }
}
