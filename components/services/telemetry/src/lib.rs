//! The telemetry log's compartment: it owns the telemetry volume, and nothing else.
//!
//! It trusts dbworker for what a record holds, and the clock for what has expired. It trusts no
//! shard's request and nothing that it reads from the disk. Its memory depends on neither the
//! log's length, a message's length nor the number of readers.
//!
//! Records come in through `journal`, pages go out through `readers`, and `scrub` mends damage.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod copying;
mod counters;
mod journal;
mod readers;
mod scrub;

use core::time::Duration;

use bulkhead_disk_client::{Blocks, ChannelDisk};
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{
    AdminProgress, Component, Context, Delivery, Instant, Refusal, Report, Wake, Wiring,
};
use bulkhead_settings::{TelemetryPart, TelemetrySettings};
use bulkhead_telemetry_format::{Error, Log};

use counters::{Counters, Readings};
use journal::Journal;
use readers::Readers;
use scrub::Scrub;

/// dbworker holds each record until the log has flushed it, so no client waits for a commit here.
/// Keeping them apart leaves the disk to the flushes that clients do wait for.
const COMMIT_INTERVAL: Duration = Duration::from_millis(25);
/// How soon what the disk has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);
/// A step takes a segment, so a log that was written without parity gets it at up to 25 MiB/s.
const PARITY_INTERVAL: Duration = Duration::from_millis(40);

pub struct Telemetry {
    disk: ChannelDisk,
    limits: TelemetrySettings,
    has_topics: bool,
    /// Once it has been opened.
    log: Option<Log>,
    journal: Journal,
    readers: Readers,
    scrub: Scrub,
    /// Why the log could not be opened or written at the last try, and when the next is due.
    trouble: Option<(Error, Instant)>,
    next_commit: Instant,
    next_expiry: Instant,
    next_parity_step: Instant,
    counters: Counters,
}

impl Component for Telemetry {
    type Settings = TelemetryPart;

    fn start(
        wiring: &mut Wiring,
        TelemetryPart { limits, has_topics }: TelemetryPart,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            disk: ChannelDisk::from_wiring(wiring)?,
            limits,
            has_topics,
            log: None,
            journal: Journal::new(wiring.channel("journal")?),
            readers: Readers::new(wiring.channels("replay")),
            scrub: Scrub::new(context.now),
            trouble: None,
            next_commit: context.now,
            next_expiry: context.now,
            next_parity_step: context.now,
            counters: Counters::default(),
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = self.disk.poll();
        if !self.disk.is_attached() {
            return wake;
        }
        if let Some(log) = &mut self.log {
            log.notice_growth(&self.disk);
            let next_offset = log.next_offset();
            wake = wake.min(self.journal.take(log, &mut context.inbox, &mut self.counters));
            if log.next_offset() != next_offset {
                self.readers.note_change();
            }
        }
        wake = wake.min(self.tend_disk(context));
        self.journal.announce();
        let Some(log) = &self.log else { return wake };
        wake.min(self.readers.serve(log, &mut self.disk, context, &mut self.counters))
    }

    fn reconfigure(
        &mut self,
        TelemetryPart { limits, .. }: TelemetryPart,
        _: Delivery,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        (self.limits, self.next_expiry) = (limits, context.now);
        self.log.iter_mut().for_each(|log| log.limit_bytes(limits.max_bytes.unwrap_or(u64::MAX)));
        Ok(())
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, _: &mut Context) -> AdminProgress {
        match (request, &self.log) {
            (&mut AdminRequest::Log { cursor }, Some(log)) => {
                AdminProgress::Done(copying::stretch(log, &mut self.disk, cursor))
            }
            (AdminRequest::Log { .. }, None) => {
                AdminProgress::failed("the telemetry log is not open")
            }
            _ => AdminProgress::failed("the log has no such admin request"),
        }
    }

    /// A disk that fails does not keep the rest of the machine from serving.
    fn is_ready(&self) -> bool {
        self.log.is_some() || (self.trouble.is_some() && self.refusal().is_none())
    }

    /// A log that no topic goes into is no reason to turn clients away.
    fn refusal(&self) -> Option<Refusal> {
        const REMEDY: &str = "`bulkhead disk restore DISK --log FILE --force` starts a new log, \
                              from an export or an empty file";
        let is_lost = self.log.is_none() && matches!(self.trouble, Some((Error::Damaged, _)));
        (is_lost && self.has_topics)
            .then(|| Refusal::new(format_args!("{}; {REMEDY}", Error::Damaged)))
    }

    fn report(&self, report: &mut Report) {
        let summary = self.log.as_ref().map(Log::summary).unwrap_or_default();
        let readings = Readings {
            first_offset: summary.first_offset,
            next_offset: summary.next_offset,
            flushed_offset: self.journal.durable_offset().unwrap_or(0),
            used_bytes: summary.used_bytes,
            capacity_bytes: summary.capacity_bytes,
            dropped_by_size: summary.dropped_by_size,
            dropped_by_age: summary.dropped_by_age,
            lost: summary.lost,
            disk_failing: self.trouble.is_some().into(),
            damaged_places: self.scrub.damaged_places(),
            damaged_records: self.scrub.damaged_records(),
            lacks_redundancy: (self.disk.is_durable()
                && self.log.as_ref().is_some_and(|log| !log.is_redundant()))
            .into(),
        };
        readings.report(report);
        self.counters.report(report);
    }
}

impl Telemetry {
    /// Does what is due, unless the disk has just failed. The console hears of each change once.
    fn tend_disk(&mut self, context: &Context) -> Wake {
        if let Some((_, retry_at)) = self.trouble.filter(|&(_, at)| context.now < at) {
            return Wake::At(retry_at);
        }
        let (outcome, before) = (self.do_due_work(context), self.trouble.take());
        match outcome {
            Ok(wake) => {
                if before.is_some() {
                    log::info!("the telemetry log is being written again");
                }
                wake
            }
            Err(error) => {
                if before.is_none_or(|(earlier, _)| earlier != error) {
                    log::error!("the telemetry log cannot be written: {error}");
                }
                self.counters.disk_errors += 1;
                let retry_at = context.now + RETRY_INTERVAL;
                self.trouble = Some((error, retry_at));
                Wake::At(retry_at)
            }
        }
    }

    fn do_due_work(&mut self, context: &Context) -> Result<Wake, Error> {
        let (disk, now) = (&mut self.disk, context.now);
        let Some(log) = &mut self.log else {
            let log = self.log.insert(Log::open(disk)?);
            log.limit_bytes(self.limits.max_bytes.unwrap_or(u64::MAX));
            scrub::note_mended(log.damaged_at_opening(), &mut self.counters);
            return Ok(Wake::Now);
        };
        let mut wake = Wake::OnEvent;
        if !log.is_committed() {
            if now >= self.next_commit || log.needs_commit() || self.journal.owes_greeting() {
                // The journal has stopped for want of memory, and goes on after this.
                wake = if log.needs_commit() { Wake::Now } else { wake };
                log.commit(disk)?;
                self.counters.commits += 1;
                self.next_commit = now + COMMIT_INTERVAL;
            } else {
                return Ok(Wake::At(self.next_commit));
            }
        }
        self.journal.note_durable(log.next_offset());

        if log.can_add_parity(disk) {
            if now >= self.next_parity_step {
                self.next_parity_step = now + PARITY_INTERVAL;
                log.add_parity(disk)?;
            }
            wake = wake.min(Wake::At(self.next_parity_step));
        }
        if let Some(max_age_s) = self.limits.max_age_s {
            if now >= self.next_expiry {
                self.next_expiry = now + EXPIRY_INTERVAL;
                let oldest = context.unix_time().saturating_sub(Duration::from_secs(max_age_s));
                log.expire(disk, oldest.as_millis() as u64)?;
            }
            wake = wake.min(Wake::At(self.next_expiry));
        }
        Ok(wake.min(self.scrub.step(log, disk, now, &mut self.counters)?))
    }
}
