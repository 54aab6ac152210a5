//! The supervisor: says when the machine serves or why it does not, restarts what has faulted, and
//! gathers the status.
//!
//! It can stop and restart every other instance, and read the memory of none. It believes the kernel
//! about faults, and an instance only about that instance's own readiness and figures.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod ward;

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::abi::Notifications;
use bulkhead_ipc::messages::control::{InstanceStatus, Order, Outcome, State};
use bulkhead_ipc::{Component, Context, Instant, Mail, Mailbox, Refusal, Report, Wake, Wiring};

use ward::Ward;

/// After this, the console says what the start is waiting for.
const START_PATIENCE: Duration = Duration::from_secs(20);
/// After this, an instance that has not reported is shown with its previous figures.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);
const MAX_ORDER_BYTES: usize = 256;

enum Boot {
    Starting { complain_at: Option<Instant> },
    Announced,
}

pub struct Supervisor {
    wards: Vec<Ward>,
    config: Option<Mailbox<Outcome, Order>>,
    boot: Boot,
    /// While reports are being gathered: when the status is sent at the latest.
    status_due: Option<Instant>,
    core: usize,
    cores: usize,
    private_bytes: u64,
}

impl Component for Supervisor {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let mut links = wiring.links("supervision");
        let wards = core::mem::take(&mut wiring.hardware.supervised).into_iter().map(|task| {
            let link = links.extract_if(.., |(peer, _)| *peer == task.instance).next();
            Ward::new(task, link.map(|(_, link)| link))
        });
        Ok(Self {
            wards: wards.collect(),
            config: wiring.link_to("oversight", "config").map(|l| Mailbox::new(l, MAX_ORDER_BYTES)),
            boot: Boot::Starting { complain_at: Some(context.now + START_PATIENCE) },
            status_due: None,
            core: wiring.core,
            cores: wiring.cores,
            private_bytes: wiring.private_bytes,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let look_for_faults = context.notifications.contains(Notifications::FAULT);
        let wakes = self.wards.iter_mut().map(|ward| ward.poll(context, look_for_faults));
        let wake = wakes.min().unwrap_or(Wake::OnEvent);
        wake.min(self.announce(context.now)).min(self.serve_config(context))
    }
}

impl Supervisor {
    fn announce(&mut self, now: Instant) -> Wake {
        let Boot::Starting { complain_at } = &mut self.boot else { return Wake::OnEvent };
        let mut laggards =
            self.wards.iter().filter(|ward| ward.state() != State::Running).peekable();
        if laggards.peek().is_none() {
            log::info!("bulkhead ready on {} core(s) after {} ms", self.cores, now.as_millis());
            self.boot = Boot::Announced;
            return Wake::OnEvent;
        }
        let is_explained = self.wards.iter().any(|ward| ward.state() == State::Refusing);
        if complain_at.take_if(|at| *at <= now).is_some() && !is_explained {
            let names: Vec<_> = laggards.map(Ward::name).collect();
            log::info!("refusing to serve until these are ready: {}", names.join(", "));
        }
        (*complain_at).into()
    }

    fn serve_config(&mut self, context: &mut Context) -> Wake {
        let Some(due) = self.status_due else { return self.take_order(context) };
        if context.now < due && self.wards.iter().any(Ward::owes_report) {
            return Wake::At(due);
        }
        self.status_due = None;
        let statuses = self.wards.iter().map(Ward::status).chain([self.own_status(context)]);
        let outcome = Outcome::Status(statuses.collect());
        if let Some(config) = &mut self.config {
            // If `config` does not read its answers, it loses them.
            config.send(&outcome).ok();
        }
        Wake::Now
    }

    /// The next order is taken only when the last answer has left, which bounds the memory.
    fn take_order(&mut self, context: &mut Context) -> Wake {
        let Some(config) = &mut self.config else { return Wake::OnEvent };
        match config.receive_when_flushed(&mut context.inbox) {
            Some(Mail::Document(Order::Status)) => {
                self.wards.iter_mut().for_each(Ward::ask_for_report);
                self.status_due = Some(context.now + REPORT_PATIENCE);
                Wake::Now
            }
            Some(Mail::PeerRestarted) => Wake::Now,
            None => Wake::OnEvent,
        }
    }

    fn own_status(&self, context: &Context) -> InstanceStatus {
        let heap_used_bytes = context.heap.usage().used_bytes as u64;
        InstanceStatus {
            name: "supervisor".into(),
            program: "supervisor".into(),
            core: self.core as u32,
            state: State::Running,
            restarts: 0,
            memory_bytes: self.private_bytes,
            last_fault: None,
            report: Report { heap_used_bytes, ..Report::default() },
        }
    }
}
