//! Keeps the settings and the revocations, hands each component its part, and answers operators.
//!
//! It holds the key that answers are signed with. It trusts a broker shard to pass on requests from
//! operators only, and the supervisor for what a status says. No shard, and no recipient of a part,
//! can make it panic or fill its heap.
//!
//! Requests come in at the `dispatcher`, and commands pass the `authenticator`. `running` is what
//! is in force, and `memory` keeps that across a restart. `distributor` speaks to the components,
//! and `jobs` follows their admin requests.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod authenticator;
mod counters;
mod dispatcher;
mod distributor;
mod history;
mod jobs;
mod limits;
mod load;
mod memory;
mod nonces;
mod reassignment;
mod requests;
mod running;
mod shutdown;
mod status;

use alloc::format;
use core::time::Duration;

use bulkhead_control::SigningKey;
use bulkhead_crypto_runtime as _;
use bulkhead_disk_client::{ChannelDisk, mirrored};
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{Component, Context, Instant, Refusal, Report, Wake, Wiring};
use bulkhead_protocol_control::supervisor::Order;

use authenticator::Authenticator;
use counters::Readings;
use dispatcher::Dispatcher;
pub use dispatcher::MAX_WAITING_PER_SHARD;
use distributor::Distributor;
use history::History;
use jobs::{ANNOUNCING, Jobs};
pub use memory::KEPT_BYTES;
pub use running::{Image, RunningConfig};
use shutdown::Shutdown;

const REMEDY: &str = "make the image again with `bulkhead image`";
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How soon after the start, and then how often, `$SYS/broker/...` is brought up to date.
const FIRST_ANNOUNCEMENT: Duration = Duration::from_secs(1);
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Config {
    running: RunningConfig,
    /// Only a machine that serves has a data disk.
    disk: Option<ChannelDisk>,
    /// Why the disk's settings could not be read, and when to try again.
    trouble: Option<(mirrored::Error, Instant)>,
    distributor: Distributor,
    dispatcher: Dispatcher,
    authenticator: Authenticator,
    jobs: Jobs,
    shutdown: Shutdown,
    announce_at: Instant,
    history: History,
    counters: status::SystemCounters,
    cores: u8,
}

impl Component for Config {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let lacks = |what| Refusal(format!("the image holds no {what}; {REMEDY}"));
        let image = Image {
            settings: wiring.blob("settings").ok_or_else(|| lacks("settings"))?,
            lineage: wiring.blob("lineage").unwrap_or_default(),
            allowed: wiring.blob("allowed").unwrap_or_default(),
            revoked: wiring.blob("revoked").unwrap_or_default(),
            is_upgrade: wiring.blob("trial").is_some(),
        };
        let kept = wiring.hardware.kept.take().ok_or_else(|| Refusal::new("no kept memory"))?;
        let running = RunningConfig::new(image, kept, context.random.bytes())
            .map_err(|error| Refusal(format!("{error}; {REMEDY}")))?;
        let seed = wiring.blob("answer-key").and_then(|seed| seed.try_into().ok());
        let key = SigningKey::from_seed(seed.ok_or_else(|| lacks("answer key"))?);
        let disk = wiring.link("disk").ok().filter(|_| wiring.hardware.board.mode.serves());
        Ok(Self {
            disk: disk.map(|link| ChannelDisk::new(link, wiring.waiter.clone())).transpose()?,
            trouble: None,
            distributor: Distributor::new(&running, wiring.links("settings"))?,
            dispatcher: Dispatcher::new(wiring, key)?,
            authenticator: Authenticator::new(&mut context.random),
            jobs: Jobs::default(),
            shutdown: Shutdown::default(),
            announce_at: context.now + FIRST_ANNOUNCEMENT,
            history: History::new(wiring.channels("history").pop()),
            counters: status::SystemCounters::default(),
            cores: wiring.cores as u8,
            running,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if context.discontinuity.is_some() {
            // Another copy of the machine may have spent the nonces that this one would take.
            self.authenticator = Authenticator::new(&mut context.random);
        }
        let mut wake = self.disk.as_mut().map_or(Wake::OnEvent, ChannelDisk::poll);
        wake = wake.min(self.history.poll(&mut context.inbox)).min(self.load(context.now));
        // Operators go first, because the memory that this frees may be what a part waits for.
        if self.running.is_loaded() {
            wake = wake.min(self.serve_operators(context));
        }
        wake = wake.min(self.distributor.poll(&self.running, &mut self.jobs, context));
        wake = wake.min(self.jobs.conclude(&mut self.dispatcher, context));
        if self.jobs.awaits_settling() && self.distributor.is_settled(&self.running) {
            self.jobs.settle(&mut self.dispatcher, &context.heap);
        }
        wake = wake.min(self.ask_for_figures(context.now));
        let Self { shutdown, distributor, jobs, dispatcher, .. } = self;
        wake.min(shutdown.poll(distributor, jobs, dispatcher, context.now))
    }

    fn is_ready(&self) -> bool {
        self.running.is_loaded()
    }

    fn refusal(&self) -> Option<Refusal> {
        let (error, _) = self.trouble.filter(|_| !self.running.is_loaded())?;
        let remedy = match error {
            mirrored::Error::Damaged => "; `bulkhead disk restore --site` writes the site's",
            mirrored::Error::Disk(_) | mirrored::Error::Newer => "",
        };
        Some(Refusal(format!("the disk's settings or revocations cannot be read: {error}{remedy}")))
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            settings_generation: self.running.edition().lineage.generation,
            revocations: self.running.revocations().into(),
            parts_sent: self.distributor.parts_sent(),
        };
        readings.report(report);
        self.dispatcher.report(report);
    }
}

impl Config {
    /// Nobody is served before it is known whom the disk has revoked.
    fn load(&mut self, now: Instant) -> Wake {
        if self.running.is_loaded() || self.disk.as_ref().is_some_and(|it| !it.is_attached()) {
            return Wake::OnEvent;
        }
        if let Some((_, retry_at)) = self.trouble.filter(|&(_, at)| now < at) {
            return Wake::At(retry_at);
        }
        let outcome = self.running.load(self.disk.as_mut());
        self.trouble = outcome.err().map(|error| (error, now + RETRY_INTERVAL));
        Wake::Now
    }

    fn ask_for_figures(&mut self, now: Instant) -> Wake {
        if !self.running.is_loaded() || self.distributor.shards().is_empty() {
            return Wake::OnEvent;
        }
        if now < self.announce_at {
            return Wake::At(self.announce_at);
        }
        self.dispatcher.order_if_free(Order::Status);
        Wake::OnEvent
    }

    fn announce(&mut self, topics: AdminRequest, now: Instant) {
        self.announce_at = now + ANNOUNCE_INTERVAL;
        self.jobs.begin((ANNOUNCING, None), topics, self.distributor.shards(), now);
    }
}
