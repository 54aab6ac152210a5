//! One supervised instance.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::time::Duration;

use bulkhead_ipc::abi::TaskStatus;
use bulkhead_ipc::admin::MAX_LINK_ERROR_BYTES;
use bulkhead_ipc::services::{Drill, Headline, MAX_NOTICE_BYTES, Notice, Query};
use bulkhead_ipc::{Context, Instant, Link, Mail, Mailbox, Report, Supervised, Wake};
use bulkhead_protocol_control::supervisor::{Fault, InstanceStatus, State};

use crate::heartbeat::Heartbeat;

/// The first fault is followed by a restart at once. The second waits this long, and each further
/// one twice as long as the last.
const FIRST_BACK_OFF: Duration = Duration::from_millis(10);
const MAX_BACK_OFF: Duration = Duration::from_secs(10);
/// An instance that has run for this long has its earlier faults forgiven.
const PROBATION: Duration = Duration::from_secs(30);

/// Bounds what a hostile instance can make the supervisor keep, or the status hold.
const MAX_COUNTERS: usize = 96;
const MAX_LINK_QUEUES: usize = 64;
const MAX_FAULTS: usize = 8;

pub const BROKEN_RING: &str = "broken-ring";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The kernel has been told to restart it, so what it says is still from its last life.
    Restarting,
    Starting,
    Running,
    Refusing,
    Faulted {
        restart_at: Instant,
    },
}

pub struct Accusation {
    pub instance: String,
    pub epoch: u16,
}

pub struct Child {
    task: Supervised,
    mailbox: Option<Mailbox<Query, Notice>>,
    phase: Phase,
    heartbeat: Heartbeat,
    started_at: Instant,
    stopped_at: Instant,
    back_off: Duration,
    faults: VecDeque<Fault>,
    report: Report,
    owes_report: bool,
    /// It has been told to commit a fault in this life.
    is_drilling: bool,
    last_accused_at: Option<Instant>,
    /// For the supervisor to take and judge.
    pub accusation: Option<Accusation>,
    pub restarts: u32,
    /// From when it last stopped until it ran again.
    pub recovery: Duration,
}

impl Child {
    pub fn new(task: Supervised, link: Option<Link>) -> Self {
        Self {
            task,
            phase: if link.is_some() { Phase::Starting } else { Phase::Running },
            mailbox: link.map(|link| Mailbox::new(link, MAX_NOTICE_BYTES)),
            heartbeat: Heartbeat::default(),
            started_at: Instant::ZERO,
            stopped_at: Instant::ZERO,
            back_off: Duration::ZERO,
            faults: VecDeque::new(),
            report: Report::default(),
            owes_report: false,
            is_drilling: false,
            last_accused_at: None,
            accusation: None,
            restarts: 0,
            recovery: Duration::ZERO,
        }
    }

    pub fn name(&self) -> &str {
        &self.task.instance.name
    }

    pub fn program(&self) -> &str {
        &self.task.instance.program
    }

    pub fn core(&self) -> usize {
        self.task.instance.core
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Restarting | Phase::Starting => State::Starting,
            Phase::Running => State::Running,
            Phase::Refusing => State::Refusing,
            Phase::Faulted { .. } => State::Faulted,
        }
    }

    pub fn status(&self) -> InstanceStatus {
        let (instance, mut report) = (&self.task.instance, self.report.clone());
        self.heartbeat.report(self.task.control.inspect(), &mut report);
        InstanceStatus {
            name: instance.name.clone(),
            program: instance.program.clone(),
            core: instance.core as u32,
            state: self.state(),
            restarts: self.restarts,
            memory_bytes: self.task.private_bytes,
            faults: self.faults.iter().cloned().collect(),
            report,
        }
    }

    pub fn last_fault(&self) -> Option<&Fault> {
        self.faults.back()
    }

    /// Two programs with several instances are joined on each core, and any other pair in full.
    pub fn is_joined_to(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.task.instance, &other.task.instance);
        let is_pipeline = own.program != theirs.program
            && [own, theirs].iter().all(|instance| instance.name != instance.program);
        self.task.joined.peers & other.task.joined.own != 0
            && (!is_pipeline || own.core == theirs.core)
    }

    /// Whether that life is not over. One that has not begun counts, because an instance that breaks
    /// a ring can claim any epoch on it.
    pub fn is_in_life(&self, epoch: u16) -> bool {
        !self.is_stopped() && epoch >= TaskStatus::epoch_after(self.task.control.inspect().restarts)
    }

    /// Notes that it accuses now.
    pub fn has_accused_lately(&mut self, now: Instant) -> bool {
        self.last_accused_at.replace(now).is_some_and(|at| now.since(at) < PROBATION)
    }

    pub fn ask_for_report(&mut self) {
        if let Some(mailbox) = self.mailbox.as_mut().filter(|_| !self.owes_report) {
            self.owes_report = mailbox.send(&Query::Report).is_ok();
        }
    }

    pub fn owes_report(&self) -> bool {
        self.owes_report && self.state() != State::Faulted
    }

    /// Says whether it could be told.
    pub fn order_drill(&mut self, drill: Drill) -> bool {
        // Only a drill of that kind gives an address away.
        let own_address = core::ptr::from_ref(self).addr() as u64;
        let foreign_address = if drill == Drill::ReadPeer { own_address } else { 0 };
        let is_free = self.phase == Phase::Running && !self.is_drilling;
        let mailbox = self.mailbox.as_mut().filter(|_| is_free);
        let is_told =
            mailbox.is_some_and(|it| it.send(&Query::Drill { drill, foreign_address }).is_ok());
        self.is_drilling |= is_told;
        is_told
    }

    pub fn is_drilling(&self) -> bool {
        self.is_drilling
    }

    /// Says whether it has run since the last round.
    pub fn check_heartbeat(&mut self) -> bool {
        self.heartbeat.take(self.task.control.inspect())
    }

    pub fn hangs(&mut self, does_core_run: bool) -> bool {
        if does_core_run && self.owes_report && self.phase == Phase::Running {
            self.heartbeat.note_silence();
        }
        self.heartbeat.has_stopped()
    }

    /// Once the machine serves, an instance that refuses to start is tried again like any fault.
    pub fn listen(
        &mut self,
        context: &mut Context,
        look_for_fault: bool,
        is_serving: bool,
    ) -> Wake {
        let now = context.now;
        let mail = self.mailbox.as_mut().and_then(|mailbox| mailbox.receive(&mut context.inbox));
        let wake = if mail.is_some() { Wake::Now } else { Wake::OnEvent };
        if let Some(mail) = mail {
            self.read(mail, now);
        }
        if look_for_fault && let Some(kind) = self.task.control.inspect().fault {
            self.note_fault(kind.name(), None, now);
        } else if self.phase == Phase::Refusing && is_serving {
            self.note_fault("refused-to-start", None, now);
        } else if !self.is_stopped() && self.mailbox.as_ref().and_then(Mailbox::violation).is_some()
        {
            self.note_fault(BROKEN_RING, None, now);
        }
        wake
    }

    fn read(&mut self, mail: Mail<Notice>, now: Instant) {
        match (mail, self.phase) {
            (Mail::PeerRestarted, phase) => {
                self.owes_report = false;
                if !matches!(phase, Phase::Faulted { .. }) {
                    self.phase = Phase::Starting;
                }
            }
            (_, Phase::Restarting | Phase::Faulted { .. }) => {}
            (Mail::Document(Notice::Ready), Phase::Starting | Phase::Refusing) => {
                (self.phase, self.recovery) = (Phase::Running, now.since(self.stopped_at));
            }
            (Mail::Document(Notice::Refusing(reason)), Phase::Starting) => {
                let target = Headline::Health.target();
                log::info!(target: target, "refusing to serve: {}: {reason}", self.name());
                self.phase = Phase::Refusing;
            }
            (Mail::Document(Notice::Report(mut report)), _) => {
                report.counters.truncate(MAX_COUNTERS);
                report.counters.shrink_to_fit();
                if let Some(error) = report.link.as_mut().and_then(|it| it.last_error.as_mut()) {
                    error.text.truncate(error.text.floor_char_boundary(MAX_LINK_ERROR_BYTES));
                }
                // One byte of a notice can stand for many in memory.
                report.link_queues.truncate(MAX_LINK_QUEUES);
                report.link_queues.shrink_to_fit();
                (self.report, self.owes_report) = (report, false);
                self.heartbeat.note_answer();
            }
            (Mail::Document(Notice::Accuses { instance, epoch }), _) => {
                self.accusation = Some(Accusation { instance, epoch });
            }
            (Mail::Document(Notice::Unharmed), _) => self.is_drilling = false,
            (Mail::Document(Notice::Ready | Notice::Refusing(_)), _) => {}
        }
    }

    /// Whether its rings are still those of its last life.
    pub fn is_restarting(&self) -> bool {
        self.phase == Phase::Restarting
    }

    fn is_stopped(&self) -> bool {
        matches!(self.phase, Phase::Restarting | Phase::Faulted { .. })
    }

    /// Only the first fault of a life counts. One that was ordered is no sign of a storm.
    pub fn note_fault(&mut self, kind: &str, witness: Option<String>, now: Instant) {
        if self.state() == State::Faulted {
            return;
        }
        // One that has only been accused, or hangs, would run on through the whole delay.
        self.task.control.stop();
        if now.since(self.started_at) >= PROBATION {
            self.back_off = Duration::ZERO;
        }
        let (is_drill, mut delay) = (self.is_drilling, Duration::ZERO);
        if !is_drill {
            delay = self.back_off;
            self.back_off = (delay * 2).clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
        }
        log::info!(
            "{} has faulted: {kind}; restarting it in {} ms",
            self.name(),
            delay.as_millis()
        );
        (self.phase, self.stopped_at) = (Phase::Faulted { restart_at: now + delay }, now);
        self.faults.drain(..self.faults.len().saturating_sub(MAX_FAULTS - 1));
        self.faults.push_back(Fault {
            kind: kind.into(),
            uptime_ms: now.as_millis(),
            witness,
            is_drill,
        });
        self.report = Report::default();
    }

    pub fn restart_if_due(&mut self, now: Instant) -> Wake {
        match self.phase {
            Phase::Faulted { restart_at } if now < restart_at => Wake::At(restart_at),
            Phase::Faulted { .. } => {
                self.restart(now);
                Wake::OnEvent
            }
            Phase::Restarting | Phase::Starting | Phase::Running | Phase::Refusing => Wake::OnEvent,
        }
    }

    pub fn order_restart(&mut self, why: &str, now: Instant) {
        log::info!("restarting {}, as {why}", self.name());
        (self.stopped_at, self.back_off, self.report) = (now, Duration::ZERO, Report::default());
        self.restart(now);
    }

    fn restart(&mut self, now: Instant) {
        self.task.control.restart();
        self.restarts = self.restarts.saturating_add(1);
        (self.started_at, self.is_drilling, self.last_accused_at) = (now, false, None);
        self.heartbeat.start_over();
        self.phase = if self.mailbox.is_some() { Phase::Restarting } else { Phase::Running };
    }
}
