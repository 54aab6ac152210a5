//! One supervised instance.

use core::time::Duration;

use bulkhead_ipc::abi::FaultKind;
use bulkhead_ipc::messages::control::{InstanceStatus, State};
use bulkhead_ipc::messages::services::{MAX_NOTICE_BYTES, Notice, Query};
use bulkhead_ipc::{Context, Instant, Link, Mail, Mailbox, Report, Supervised, Wake};

/// The first fault is followed by a restart at once. The second waits this long, and each further
/// one twice as long as the last.
const FIRST_BACK_OFF: Duration = Duration::from_millis(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(10);
/// An instance that has run for this long has its earlier faults forgiven.
const PROBATION: Duration = Duration::from_secs(30);

/// Bounds what a hostile instance can make the supervisor keep, or the status hold.
const MAX_COUNTERS: usize = 96;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Running,
    Refusing,
    Faulted { restart_at: Instant },
}

pub struct Ward {
    task: Supervised,
    mailbox: Option<Mailbox<Query, Notice>>,
    phase: Phase,
    started_at: Instant,
    back_off: Duration,
    restarts: u32,
    last_fault: Option<FaultKind>,
    report: Report,
    owes_report: bool,
}

impl Ward {
    pub fn new(task: Supervised, link: Option<Link>) -> Self {
        Self {
            task,
            phase: if link.is_some() { Phase::Starting } else { Phase::Running },
            mailbox: link.map(|link| Mailbox::new(link, MAX_NOTICE_BYTES)),
            started_at: Instant::ZERO,
            back_off: Duration::ZERO,
            restarts: 0,
            last_fault: None,
            report: Report::default(),
            owes_report: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.task.instance.name
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Starting => State::Starting,
            Phase::Running => State::Running,
            Phase::Refusing => State::Refusing,
            Phase::Faulted { .. } => State::Faulted,
        }
    }

    pub fn status(&self) -> InstanceStatus {
        let instance = &self.task.instance;
        InstanceStatus {
            name: instance.name.clone(),
            program: instance.program.clone(),
            core: instance.core as u32,
            state: self.state(),
            restarts: self.restarts,
            memory_bytes: self.task.private_bytes,
            last_fault: self.last_fault.map(|kind| kind.name().into()),
            report: self.report.clone(),
        }
    }

    pub fn ask_for_report(&mut self) {
        if let Some(mailbox) = self.mailbox.as_mut().filter(|_| !self.owes_report) {
            self.owes_report = mailbox.send(&Query::Report).is_ok();
        }
    }

    pub fn owes_report(&self) -> bool {
        self.owes_report && self.state() != State::Faulted
    }

    pub fn poll(&mut self, context: &mut Context, look_for_fault: bool) -> Wake {
        let mail = self.mailbox.as_mut().and_then(|mailbox| mailbox.receive(&mut context.inbox));
        let wake = if mail.is_some() { Wake::Now } else { Wake::OnEvent };
        if let Some(mail) = mail {
            self.read(mail);
        }
        if look_for_fault
            && self.state() != State::Faulted
            && let Some(kind) = self.task.control.inspect().fault
        {
            self.note_fault(kind, context.now);
        }
        match self.phase {
            Phase::Faulted { restart_at } if context.now < restart_at => {
                wake.min(Wake::At(restart_at))
            }
            Phase::Faulted { .. } => {
                self.restart(context.now);
                wake
            }
            _ => wake,
        }
    }

    fn read(&mut self, mail: Mail<Notice>) {
        match (mail, self.phase) {
            (Mail::Document(Notice::Ready), Phase::Starting) => self.phase = Phase::Running,
            (Mail::Document(Notice::Refusing(reason)), Phase::Starting) => {
                log::info!("refusing to serve: {}: {reason}", self.name());
                self.phase = Phase::Refusing;
            }
            (Mail::Document(Notice::Report(mut report)), _) => {
                report.counters.truncate(MAX_COUNTERS);
                report.counters.shrink_to_fit();
                (self.report, self.owes_report) = (report, false);
            }
            (Mail::PeerRestarted, phase) => {
                self.owes_report = false;
                // A `Ready` that was read since the restart was the old instance's.
                if phase == Phase::Running {
                    self.phase = Phase::Starting;
                }
            }
            (Mail::Document(_), _) => {}
        }
    }

    fn note_fault(&mut self, kind: FaultKind, now: Instant) {
        if now.since(self.started_at) >= PROBATION {
            self.back_off = Duration::ZERO;
        }
        let delay_ms = self.back_off.as_millis();
        log::info!("{} has faulted: {}; restarting it in {delay_ms} ms", self.name(), kind.name());
        self.phase = Phase::Faulted { restart_at: now + self.back_off };
        self.back_off = (self.back_off * 2).clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
        self.last_fault = Some(kind);
        self.report = Report::default();
    }

    fn restart(&mut self, now: Instant) {
        self.task.control.restart();
        self.restarts = self.restarts.saturating_add(1);
        self.started_at = now;
        self.phase = if self.mailbox.is_some() { Phase::Starting } else { Phase::Running };
    }
}
