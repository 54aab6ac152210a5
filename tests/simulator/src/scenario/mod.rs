//! One run: clients work while faults strike, the faults end, and then every promise must be kept.

mod cast;
mod client;
mod conversations;
mod crossings;
mod exports;
mod faults;
mod hog;
mod hub;
mod leaks;
mod ledger;
pub mod name_server;
pub mod network;
mod operator;
mod phases;
mod plan;
pub mod router;
mod server;
mod stream;
mod tls_front;

use std::cell::RefCell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use bulkhead_bundle::BootMode;
use bulkhead_ipc::{Instant, Wake};
use client::{Client, Goal, Surroundings};
use conversations::Conversations;
use crossings::Crossings;
use exports::Exports;
use hog::Hog;
use hub::Hub;
use ledger::{Fate, Ledger, Post};
use network::Network;
use phases::Phase;
pub use plan::Plan;

use crate::chance::{Dice, stand_in_for_the_system};
use crate::devices::{Devices, Disk};
use crate::machine::{self, Blueprint, Happening, Machine, World};
use crate::site::{BRIDGING_SITE, EXPORTING_SITE, UNIX_START};

pub const DISK_BYTES: u64 = 128 << 20;
/// How often the progress of a phase is looked at.
const GLANCE: Duration = Duration::from_millis(250);
/// A machine that has nothing else to do, and no fault, answers a packet well within this.
const LONGEST_ANSWER: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub acknowledged: usize,
    pub refused: usize,
    pub delivered: usize,
    pub connections: usize,
    pub faults: usize,
    /// Those of the faults that have destroyed data on the disk.
    pub damages: usize,
    pub boots: usize,
    /// Each has made a client repeat a QoS 2 message that the broker had taken.
    pub lost_pubrecs: usize,
    /// Messages that were seen to go from one shard to another.
    pub crossings: usize,
    /// Acknowledgements that were overheard as they left a shard.
    pub overheard: usize,
    /// Wills that had to go out.
    pub wills: usize,
    /// Sessions that the broker has ended because they lagged.
    pub ended_sessions: usize,
    /// Messages and batches that a link has sent again, and its server has recognised.
    pub repeats: usize,
    /// The answers that a greedy identity has had, and the longest that a bystander has waited for one.
    pub granted_to_hog: usize,
    pub refused_to_hog: usize,
    pub longest_wait: Duration,
    /// Of every poll, every message on every ring, and what the heaps hold between them.
    pub digest: u64,
}

struct Scenario {
    plan: Plan,
    phase: Phase,
    phase_began: Instant,
    /// Times here count from the first boot.
    booted: Instant,
    clock_error: Duration,
    /// When the network or a client next has something to do.
    due: Instant,
    glance_at: Instant,
    /// When each ends, and whose heap it is.
    shortages: Vec<(Instant, usize)>,
    /// Until then, a fault may keep a shard from answering.
    disturbed_until: Instant,
    network: Network,
    clients: Vec<Client>,
    hog: Option<Hog>,
    exports: Option<Exports>,
    hub: Option<Hub>,
    ledger: Ledger,
    conversations: Conversations,
    crossings: Crossings,
    dice: Dice,
    /// For the clients' TLS.
    system_dice: Option<Dice>,
    summary: Summary,
    digest: DefaultHasher,
    record: Vec<Happening>,
}

pub struct Outcome {
    pub summary: Summary,
    /// Empty unless it was a tour.
    pub record: Vec<Happening>,
    pub disk: Disk,
}

/// # Panics
/// When a promise is broken.
pub fn play(plan: Plan) -> Outcome {
    let (mut dice, blueprint) = (Dice::new(plan.seed), Blueprint::of(BootMode::Serve, plan.cores));
    let scenario = Rc::new(RefCell::new(Scenario::new(plan.clone(), dice.fork())));
    let mut disk = Disk::blank(DISK_BYTES);
    loop {
        let mut devices = Devices::new(plan.equipment, Some(disk), dice.fork());
        devices.wall_time_at_zero = scenario.borrow().wall_time_at_boot();
        devices.storage.as_mut().expect("it has a disk").latency_us = plan.disk_latency_us;
        // On a tour each component gets the seed and the time that it gets in a fuzzer.
        let mut machine = Machine::new(
            blueprint,
            devices,
            |_| true,
            |end| plan.is_tour && blueprint.is_service(end),
        );
        if plan.has_exports {
            machine.site = &EXPORTING_SITE;
        } else if plan.has_bridge {
            machine.site = &BRIDGING_SITE;
        }
        machine.dice = (!plan.is_tour).then(|| dice.fork());
        machine.checks_sleep = !plan.is_tour;
        let mut machine = machine::run(machine, scenario.clone());

        let scenario = &mut *scenario.borrow_mut();
        scenario.summary.boots += 1;
        disk = machine.devices.storage.take().expect("it has a disk").disk;
        if scenario.phase == Phase::Over {
            return Outcome {
                summary: scenario.summarise(),
                record: std::mem::take(&mut scenario.record),
                disk,
            };
        }
        scenario.booted = scenario.now(&machine) + dice.micros(1000..2_000_000);
        (scenario.conversations, scenario.crossings) = Default::default();
        disk.cut_power(&mut dice);
    }
}

impl Scenario {
    fn new(plan: Plan, mut dice: Dice) -> Self {
        let (phase, goal) = if plan.greed.is_some() {
            (Phase::Gather, Goal::Settle)
        } else {
            (Phase::Storm, Goal::Work)
        };
        let mut ledger = Ledger::default();
        let mut exports = plan.has_exports.then(|| Exports::new(&mut ledger, dice.fork()));
        exports.iter_mut().filter(|_| plan.is_tour).for_each(Exports::calm_down);
        let mut hub = plan.has_bridge.then(|| Hub::new(&mut ledger, dice.fork()));
        hub.iter_mut().filter(|_| plan.is_tour).for_each(Hub::calm_down);
        Self {
            phase,
            phase_began: Instant::ZERO,
            booted: Instant::ZERO,
            clock_error: Duration::ZERO,
            due: Instant::ZERO,
            glance_at: Instant::ZERO,
            shortages: Vec::new(),
            disturbed_until: Instant::ZERO,
            network: Network::new(plan.mishap_in, dice.fork()),
            clients: plan
                .parts
                .iter()
                .map(|part| Client::new(part.clone(), goal, dice.fork()))
                .collect(),
            hog: None,
            exports,
            hub,
            ledger,
            conversations: Conversations::default(),
            crossings: Crossings::default(),
            system_dice: Some(dice.fork()),
            summary: Summary::default(),
            digest: DefaultHasher::new(),
            record: Vec::new(),
            plan,
            dice,
        }
    }

    fn now(&self, machine: &Machine) -> Instant {
        self.booted + machine.now.since(Instant::ZERO)
    }

    fn wall_time_at_boot(&self) -> Duration {
        UNIX_START + self.booted.since(Instant::ZERO) + self.clock_error
    }

    /// The first boot takes many polls, and would use up the faults before there is work to harm.
    fn polls_between_faults(&self) -> usize {
        self.plan.polls_between_faults
            * if self.ledger.posts.iter().all(|it| it.fate.is_will()) { 20 } else { 1 }
    }

    fn tell(&self, now: Instant, what: fmt::Arguments<'_>) {
        if self.plan.is_told {
            println!("{:11.6}  {what}", now.since(Instant::ZERO).as_secs_f64());
        }
    }

    fn summarise(&self) -> Summary {
        let count = |fate| self.ledger.posts.iter().filter(|post| post.fate == fate).count();
        Summary {
            acknowledged: count(Fate::Acknowledged),
            refused: count(Fate::Refused),
            delivered: self.ledger.deliveries,
            connections: self.clients.iter().map(|client| client.connections).sum(),
            lost_pubrecs: self.clients.iter().map(|client| client.lost_pubrecs).sum(),
            wills: self
                .ledger
                .posts
                .iter()
                .filter(|it| matches!(it.fate, Fate::DueWill { .. }))
                .count(),
            ended_sessions: self.clients.iter().map(|client| client.ended_sessions).sum(),
            repeats: self.exports.as_ref().map_or(0, Exports::repeats)
                + self.hub.as_ref().map_or(0, Hub::repeats),
            granted_to_hog: self.hog.as_ref().map_or(0, |hog| hog.granted),
            refused_to_hog: self.hog.as_ref().map_or(0, |hog| hog.refused),
            digest: self.digest.finish(),
            ..self.summary
        }
    }

    fn observe(&mut self, machine: &mut Machine) {
        let now = self.now(machine);
        machine.heap_bytes().hash(&mut self.digest);
        let mut acknowledged = Vec::new();
        for happening in machine.happenings.drain(..) {
            happening.hash(&mut self.digest);
            acknowledged.extend(self.conversations.observe(&happening, machine.blueprint, now));
            self.summary.crossings +=
                usize::from(self.crossings.observe(&happening, machine.blueprint));
            if let Happening::Restarted { task } = happening {
                if machine.blueprint.tasks[task].instance.program == "broker" {
                    self.ledger.repeatable_wills = self.ledger.posts.len();
                }
                self.disturbed_until = self.disturbed_until.max(now);
            }
            if let Happening::Accused { end } = happening {
                let channel = &machine.blueprint.ends[end].channel;
                panic!(
                    "{} has broken the rules of `{channel}`",
                    machine.blueprint.holder(end).name
                );
            }
            if self.plan.is_traced {
                happening
                    .describe(machine.blueprint)
                    .inspect(|it| self.tell(now, format_args!("{it}")));
            }
            self.record.extend(self.plan.is_tour.then_some(happening));
        }
        self.summary.overheard += acknowledged.len();
        acknowledged.iter().for_each(|message| self.crossings.check(message));
        for line in String::from_utf8_lossy(&machine.devices.take_console()).lines() {
            self.tell(now, format_args!("| {line}"));
        }
        for frame in machine.devices.frames.drain(..) {
            self.due = self.due.min(self.network.carry(frame, false, now));
        }
    }

    /// For a machine in which nothing can run.
    fn check_answers(&self, machine: &Machine) {
        let now = self.now(machine);
        // A store that is filling up pauses publishers until their subscribers have caught up.
        // A greedy identity may be paused too.
        let may_pause = self.hog.is_some() || self.plan.parts.iter().any(|part| part.hoards);
        if may_pause || now < self.disturbed_until + LONGEST_ANSWER || !machine.is_between_polls() {
            return;
        }
        let before = Instant::ZERO + (now.since(Instant::ZERO) - LONGEST_ANSWER);
        if let Some(debt) = self.conversations.unanswered_before(before) {
            panic!("every component sleeps, but {debt}");
        }
    }

    /// It comes before the clients read, so that an answer which has come too late is seen.
    fn check_waits(&mut self, now: Instant) {
        let longest = self.plan.longest_wait();
        for client in &self.clients {
            let Some((since, what)) = client.oldest_wait() else { continue };
            let (wait, name) = (now.since(since), &client.part.client_id);
            assert!(wait <= longest, "{name} has waited {wait:?} for {what}");
            self.summary.longest_wait = self.summary.longest_wait.max(wait);
        }
        let is_overdue = |post: &Post| now.since(post.sent_at) > longest;
        if now >= self.glance_at
            && let Some(debt) = self.ledger.debt(is_overdue)
        {
            panic!("after {longest:?}, {debt}");
        }
    }

    fn run_clients(&mut self, machine: &mut Machine) {
        let (now, outer_dice) =
            (self.now(machine), stand_in_for_the_system(self.system_dice.take()));
        if self.hog.is_some() {
            self.check_waits(now);
        }
        let mut frames = self.network.work(now);
        // Those who fill the disk wait for the one who makes it keep all.
        let waits = self
            .clients
            .iter()
            .any(|it| it.goal == Goal::Work && it.part.hoards && !it.is_subscribed());
        let around =
            &mut Surroundings { network: &mut self.network, ledger: &mut self.ledger, now };
        let clients = self.clients.iter_mut().filter(|it| !waits || it.part.hoards);
        let due = clients.filter_map(|client| client.step(around)).min();
        let hog_due = self.hog.as_mut().and_then(|hog| hog.step(&mut self.network, now));
        if let Some(exports) = &mut self.exports {
            exports.step(&mut self.network, &mut self.ledger, now);
        }
        if let Some(hub) = &mut self.hub {
            hub.step(&mut self.network, &mut self.ledger, now);
        }
        frames.extend(self.network.work(now));
        self.system_dice = stand_in_for_the_system(outer_dice);
        if now >= self.glance_at {
            self.glance_at = now + GLANCE;
            let ended = self.shortages.extract_if(.., |(end, _)| *end <= now);
            ended.for_each(|(_, task)| machine.squeeze(task, 100));
            self.advance(machine);
        }
        self.due = [due, hog_due, self.network.next_event(now)]
            .into_iter()
            .flatten()
            .fold(self.glance_at, Instant::min);
        frames.into_iter().for_each(|frame| machine.input(frame));
    }
}

impl World for Scenario {
    fn act(&mut self, machine: &mut Machine, idle_until: Option<Wake>) {
        self.observe(machine);
        if self.now(machine) >= self.due {
            self.run_clients(machine);
        } else if let Some(wake) = idle_until {
            self.check_answers(machine);
            let due = Instant::ZERO + self.due.since(self.booted);
            machine.now = machine.now.max(if let Wake::At(at) = wake { at.min(due) } else { due });
        } else if self.phase == Phase::Storm && self.dice.one_in(self.polls_between_faults()) {
            self.plan.faults.pop().into_iter().for_each(|fault| self.strike(fault, machine));
        }
    }
}
