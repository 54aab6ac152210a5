//! The component: opens the database, serves the shards, and rides out a disk that fails.

use alloc::rc::Rc;
use core::cell::RefCell;
use core::time::Duration;

use bulkhead_database::{Damage, Database, Disk, Error};
use bulkhead_disk_client::{Blocks, ChannelDisk};
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{
    AdminProgress, Component, Context, Delivery, Instant, Refusal, Report, Waiter, Wake, Wiring,
    start_over,
};
use bulkhead_settings::StoreSettings;

use crate::admin;
use crate::closed::ClosedStore;
use crate::commit::GroupCommit;
use crate::counters::WorkerReadings;
use crate::exports::Exports;
use crate::feed::Feed;
use crate::maintenance::Maintenance;
use crate::monitor::Monitor;
use crate::pace::Pace;
use crate::shards::Shards;
use crate::store::{Store, memory};
use crate::upload::Upload;

/// How soon a disk that has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The sweep rides on the commits of requests, and has one of its own only after this long.
const SWEEP_AFTER: Duration = Duration::from_millis(20);
/// While no request comes, its own commits follow one another more closely.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(2);

pub struct DbWorker {
    disk: Rc<RefCell<ChannelDisk>>,
    waiter: Waiter,
    settings: Rc<StoreSettings>,
    shards: Shards,
    exports: Exports,
    feed: Feed,
    group_commit: GroupCommit,
    pace: Pace,
    monitor: Monitor,
    upload: Upload,
    open: Option<(Store, Maintenance)>,
    /// Stands in for a store that cannot be opened, for the rest of this life.
    closed: Option<ClosedStore>,
    fault: Option<Fault>,
    /// When the sweep may have a commit of its own.
    sweep_at: Instant,
    was_full: bool,
    disk_errors: u64,
}

/// Why nothing can be written.
#[derive(Clone, Copy)]
struct Fault {
    error: Error,
    /// `None` for what does not pass by itself.
    retry_at: Option<Instant>,
}

impl Component for DbWorker {
    type Settings = StoreSettings;

    fn start(
        wiring: &mut Wiring,
        settings: StoreSettings,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        bulkhead_sqlite::seed(context.random.bytes());
        // A host's tests run many stores, and SQLite has one heap for all.
        if cfg!(target_os = "none") {
            bulkhead_sqlite::limit_heap(context.heap.usage().capacity_bytes / 2);
        }
        let links = wiring.links("store").into_iter().map(|(_, link)| link);
        Ok(Self {
            disk: Rc::new(RefCell::new(ChannelDisk::from_wiring(wiring)?)),
            waiter: wiring.waiter.clone(),
            settings: Rc::new(settings),
            shards: Shards::new(links, &context.heap),
            exports: Exports::new(wiring.links("queue")),
            feed: Feed::new(wiring.link("journal")?, &context.heap),
            group_commit: GroupCommit::default(),
            pace: Pace::default(),
            monitor: Monitor::default(),
            upload: Upload::default(),
            open: None,
            closed: None,
            fault: None,
            sweep_at: context.now + SWEEP_AFTER,
            was_full: false,
            disk_errors: 0,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = self.disk.borrow_mut().poll().min(self.upload.expire(context.now));
        if self.shards.receive(context) {
            wake = Wake::Now;
        }
        let worked = self.work(context).unwrap_or_else(|error| self.fail(error, context.now));
        let retry_at = self.fault.and_then(|fault| fault.retry_at);
        wake.min(worked).min(self.notify_shards()).min(retry_at.into())
    }

    fn reconfigure(
        &mut self,
        settings: StoreSettings,
        _: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        self.settings = Rc::new(settings);
        if let Some((store, _)) = &mut self.open {
            store.set_settings(self.settings.clone());
            self.monitor.restart_search();
        }
        Ok(())
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, context: &mut Context) -> AdminProgress {
        let Some((store, maintenance)) = &mut self.open else {
            return match self.fault {
                Some(Fault { error, .. }) => {
                    AdminProgress::failed(format_args!("the store is not open: {error}"))
                }
                None => AdminProgress::failed("the store is not open"),
            };
        };
        admin::handle(
            request,
            store,
            maintenance,
            &mut self.monitor,
            &mut self.upload,
            &mut self.shards,
            context,
        )
        .unwrap_or_else(|error| {
            if error != Error::NoRoom {
                self.fail(error, context.now);
            }
            AdminProgress::failed(error)
        })
    }

    fn is_ready(&self) -> bool {
        self.open.is_some() || self.closed.is_some()
    }

    fn refusal(&self) -> Option<Refusal> {
        if self.is_ready() {
            return None;
        }
        let error = self.fault?.error;
        Some(Refusal::new(format_args!("{error}; {}", remedy(error)?)))
    }

    fn report(&self, report: &mut Report) {
        let is_damaged = matches!(self.fault, Some(Fault { error: Error::Damaged(_), .. }));
        let is_waiting = self.awaits_confirmation();
        if let Some((store, maintenance)) = &self.open {
            store.report(report);
            maintenance.report(report);
            self.monitor.report(report);
        }
        let readings = WorkerReadings {
            on_disk: (!is_waiting).then(|| self.disk.borrow().is_durable().into()),
            disk_failing: (self.fault.is_some() && !is_damaged && !is_waiting).into(),
            damaged: is_damaged.into(),
            disk_errors: self.disk_errors,
            refused_full: self.group_commit.refused(),
            peer_violations: self.shards.violations() + self.exports.violations(),
        };
        readings.report(report);
    }
}

impl DbWorker {
    fn work(&mut self, context: &mut Context) -> Result<Wake, Error> {
        let (now, unix_ms) = (context.now, context.unix_time().as_millis() as u64);
        let may_retry = self.fault.is_none_or(|fault| fault.retry_at.is_some_and(|at| now >= at));
        if self.awaits_confirmation() && !self.disk.borrow().is_on_trial() {
            start_over!("the upgrade is confirmed, so the database can be migrated");
        }
        if self.open.is_none() && may_retry {
            self.try_to_open(context)?;
        }
        let Some((store, maintenance)) = &mut self.open else { return Ok(Wake::OnEvent) };
        store.set_time(unix_ms);
        if context.discontinuity.is_some() {
            store.set_nonce(u64::from_le_bytes(context.random.bytes()));
        }
        store.update_capacity();
        (0..).zip(self.shards.incarnations()).for_each(|(core, it)| store.set_shard(core, it));
        store.pause_wills(!self.shards.take_wills());
        if !store.is_writable() && may_retry {
            store.resume_writes()?;
            log::info!("the disk takes writes again");
            self.fault = None;
        }

        let mut wake =
            self.feed.receive(&mut context.inbox, |offset| store.set_log_flushed(offset));
        let may_wait = |store: &Store, exports: &Exports| {
            store.needs_sweep() || (exports.has_changes() && store.is_writable())
        };
        if self.shards.has_requests()
            || store.has_lost_wills()
            || (self.exports.await_commit() && store.is_writable())
            || (may_wait(store, &self.exports) && now >= self.sweep_at)
        {
            let pause = if self.shards.has_requests() { SWEEP_AFTER } else { BETWEEN_SWEEPS };
            let work =
                self.group_commit.run(store, &mut self.shards, &mut self.exports, &context.heap)?;
            // The last wait for the disk was the commit's flush, if that needed one.
            let flushed_at = self.disk.borrow().last_woken();
            if let Some(work) = work.filter(|_| flushed_at > now) {
                self.pace.note_commit(work, flushed_at.since(now));
            }
            self.shards.notify_of_pace(self.pace.flush_work());
            self.sweep_at = now + pause;
            wake = Wake::Now;
        }
        if !store.is_writable() {
            return Ok(wake);
        }
        if store.is_full() != self.was_full {
            self.was_full = store.is_full();
            log::warn!("the store {}", if self.was_full { "is full" } else { "has room again" });
        }
        wake = wake.min(self.monitor.step(store, now, unix_ms)?);
        if store.database().needs_checkpoint() {
            store.database().checkpoint()?;
        }
        wake = wake.min(self.exports.serve(store, &mut context.inbox)?);
        if self.exports.await_commit() {
            wake = Wake::Now;
        } else if may_wait(store, &self.exports) {
            wake = wake.min(Wake::At(self.sweep_at));
        }
        if let Some(due_ms) = store.next_due_ms().filter(|&due_ms| due_ms > unix_ms) {
            wake = wake.min(Wake::At(now + Duration::from_millis(due_ms - unix_ms)));
        }
        let fed = self.feed.send(store.next_log_offset(), |offset| store.read_unlogged(offset))?;
        Ok(wake.min(fed).min(maintenance.step(store.database(), now)?))
    }

    fn try_to_open(&mut self, context: &mut Context) -> Result<(), Error> {
        let Some(key) = self.shards.settle_key() else { return Ok(()) };
        if !self.disk.borrow().is_attached() {
            return Ok(());
        }
        let disk: Disk = self.disk.clone();
        let (mut store, maintenance) =
            memory::open_with_cache_that_fits(&context.heap, |budget| {
                let mut database = Database::open_to_serve(&disk, budget)?;
                // A long query over cached pages would otherwise look like a hang.
                let waiter = self.waiter.clone();
                database.on_progress(move || _ = waiter.wait(Instant::ZERO));
                let maintenance = Maintenance::new(&database, context);
                let (cores, settings) = (self.shards.count(), self.settings.clone());
                Ok((
                    Store::load(database, &key, cores, settings, context.heap.clone())?,
                    maintenance,
                ))
            })?;
        // The disk may have been restored or copied since the last life.
        store.set_nonce(u64::from_le_bytes(context.random.bytes()));
        if self.closed.is_some() {
            // The shards must forget what they have been told, which a restart makes them.
            start_over!("the database can be read again");
        }
        self.open = Some((store, maintenance));
        self.fault = None;
        Ok(())
    }

    fn awaits_confirmation(&self) -> bool {
        matches!(self.fault, Some(Fault { error: Error::OnTrial, .. }))
    }

    fn fail(&mut self, error: Error, now: Instant) -> Wake {
        if self.fault.is_none_or(|earlier| earlier.error != error) {
            match remedy(error).filter(|_| error != Error::NoRoom) {
                Some(remedy) => log::error!("durable messages are refused: {error}; {remedy}"),
                None => log::error!("durable messages are refused: {error}"),
            }
        }
        self.disk_errors += u64::from(error != Error::OnTrial);
        let may_pass = !matches!(error, Error::Damaged(_) | Error::OnTrial);
        self.fault = Some(Fault { error, retry_at: may_pass.then(|| now + RETRY_INTERVAL) });
        if let Some((store, _)) = &mut self.open {
            store.suspend_writes();
            if let Error::Damaged(damage) = error {
                store.database().note_damage(damage);
            }
        } else if self.closed.is_none()
            && matches!(error, Error::Damaged(_) | Error::Unreadable(_) | Error::OnTrial)
        {
            self.closed = ClosedStore::new().ok();
        }
        Wake::Now
    }

    fn notify_shards(&mut self) -> Wake {
        if let (Some(closed), Some(fault)) = (&self.closed, self.fault)
            && closed.serve(&mut self.shards, fault.error, &self.settings)
        {
            return Wake::Now;
        }
        let Some((store, _)) = &mut self.open else { return Wake::OnEvent };
        let mut has_more = false;
        while let Some((core, incarnation)) = self.shards.welcome_next() {
            store.welcome(core, incarnation);
            has_more = true;
        }
        has_more |= self.shards.flush(store.interests());
        if has_more { Wake::Now } else { Wake::OnEvent }
    }
}

/// What an operator can do about it.
fn remedy(error: Error) -> Option<&'static str> {
    Some(match error {
        Error::Disk(_) => return None,
        Error::NoRoom => "give the machine more memory",
        Error::Damaged(Damage::Root) => {
            "`bulkhead disk restore DISK --backup --force` finds the newest sound copy"
        }
        Error::Damaged(_) | Error::Unreadable(_) => {
            "`bulkhead disk verify DISK` says what is lost, and `bulkhead disk restore DISK \
             --backup --force` goes on without it"
        }
        Error::Sql(_) => "the disk is left as it is, so see `bulkhead disk verify`",
        Error::Newer => "boot that release",
        Error::OnTrial => "`bulkhead upgrade` confirms it",
        Error::PartlyRestored => "run that `bulkhead disk restore` again, with --force",
    })
}
