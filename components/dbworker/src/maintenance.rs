//! When the database is mirrored, backed up and scrubbed, and when the traces of a purge are erased.

use core::time::Duration;

use bulkhead_database::{
    Database, Erasure, Error, PAGE_BYTES, Scrub, back_up, build_mirror, has_room_for_backups,
};
use bulkhead_ipc::{Context, Instant, Report, Wake};

use crate::counters::MaintenanceReadings;

/// The clients that come back after a boot go first.
const FIRST_AFTER: Duration = Duration::from_secs(5);
/// A step takes 128 KiB, so these are 25 MiB and 1.25 MiB a second.
const QUICK_STEP: Duration = Duration::from_millis(5);
const SLOW_STEP: Duration = Duration::from_millis(100);
const BETWEEN_SCRUBS: Duration = Duration::from_secs(24 * 60 * 60);
/// Backups are this far apart, or a second for each MiB if that is longer.
const BETWEEN_BACKUPS: Duration = Duration::from_secs(10 * 60);
/// The store serves between the tries.
const AFTER_FAILED_MIRROR: Duration = Duration::from_secs(10);

pub struct Maintenance {
    scrub: Scrub,
    erasure: Erasure,
    /// While a database on a disk lacks its mirror.
    next_mirror_step: Option<Instant>,
    next_scrub_step: Instant,
    next_backup_step: Instant,
    next_wipe_step: Instant,
    is_backing_up: bool,
    /// An operator waits for the next backup.
    is_requested: bool,
    scrubs: u64,
    backups: u64,
    damaged_backups: u64,
}

impl Maintenance {
    pub fn new(database: &Database, context: &Context) -> Self {
        let age = database.root().backup.map_or(Duration::MAX, |backup| {
            context.unix_time().saturating_sub(Duration::from_millis(backup.state.unix_ms))
        });
        let first = context.now + FIRST_AFTER;
        let lacks_mirror = has_room_for_backups(database) && !database.root().is_mirrored();
        Self {
            scrub: Scrub::default(),
            erasure: Erasure::default(),
            next_mirror_step: lacks_mirror.then_some(context.now),
            next_scrub_step: first,
            next_backup_step: first + pause_after_backup(database).saturating_sub(age),
            next_wipe_step: first,
            is_backing_up: false,
            is_requested: false,
            scrubs: 0,
            backups: 0,
            damaged_backups: 0,
        }
    }

    /// Not within a transaction.
    pub fn step(&mut self, database: &mut Database, now: Instant) -> Result<Wake, Error> {
        if !has_room_for_backups(database) {
            return Ok(Wake::OnEvent);
        }
        // Nothing else matters as much as having two copies.
        if let Some(due) = self.next_mirror_step {
            if now >= due {
                self.mirror_some(database, now)?;
            }
            return Ok(self.next_mirror_step.map_or(Wake::Now, Wake::At));
        }
        if now >= self.next_backup_step && self.wants_backup(database) {
            // After an error it waits its full time, so a bad spot in a backup stops nothing else.
            (self.next_backup_step, self.is_backing_up) = (now + backup_interval(database), false);
            if back_up(database, &mut self.erasure)? {
                (self.backups, self.is_requested) = (self.backups + 1, false);
                self.next_backup_step = now + pause_after_backup(database);
            } else {
                (self.next_backup_step, self.is_backing_up) = (now + QUICK_STEP, true);
            }
        } else if now >= self.next_wipe_step && database.root().must_wipe_log {
            self.next_wipe_step = now + BETWEEN_BACKUPS;
            self.erasure.step(database)?;
            self.next_wipe_step = now + QUICK_STEP;
        } else if now >= self.next_scrub_step {
            self.scrub_some(database, now)?;
        }
        let backup = self.wants_backup(database).then_some(self.next_backup_step);
        let wipe = database.root().must_wipe_log.then_some(self.next_wipe_step);
        Ok(Wake::At(self.next_scrub_step).min(backup.into()).min(wipe.into()))
    }

    fn mirror_some(&mut self, database: &mut Database, now: Instant) -> Result<(), Error> {
        self.next_mirror_step = Some(now + AFTER_FAILED_MIRROR);
        let is_whole = build_mirror(database)?;
        self.next_mirror_step = (!is_whole).then(|| now + QUICK_STEP);
        if is_whole {
            log::info!("the database has its mirror");
        }
        Ok(())
    }

    /// Going back to an older backup would bring back what was purged.
    pub fn begin_erasure(&mut self, database: &mut Database, now: Instant) -> Result<(), Error> {
        self.erasure.begin(database)?;
        (self.next_backup_step, self.next_wipe_step) = (now, now);
        Ok(())
    }

    /// A backup holds the state at its end, so one that is under way will do.
    pub fn request_backup(&mut self, database: &Database, now: Instant) {
        self.is_requested = self.wants_backup(database);
        if self.is_requested {
            self.next_backup_step = now;
        }
    }

    pub fn requested_backup_due(&self) -> Option<Instant> {
        self.is_requested.then(|| self.next_mirror_step.unwrap_or(self.next_backup_step))
    }

    /// One is being read, and none is begun that would take its place, unless a purge asks for it.
    pub fn postpone_backups(&mut self, database: &Database, now: Instant) {
        if !self.is_backing_up && !self.is_requested && !database.root().is_backup_stale {
            self.next_backup_step = self.next_backup_step.max(now + BETWEEN_BACKUPS);
        }
    }

    /// A database that has never held anything gets none: going back to it would lose all.
    fn wants_backup(&self, database: &Database) -> bool {
        let (state, backup) = (database.state(), database.root().backup);
        let has_changed = backup.is_none_or(|it| it.state.commits < state.commits);
        self.is_backing_up
            || (state.position > 0 && (has_changed || database.root().is_backup_stale))
    }

    /// The first pass is the check after a boot, and is quick.
    fn scrub_some(&mut self, database: &mut Database, now: Instant) -> Result<(), Error> {
        self.next_scrub_step = now + BETWEEN_BACKUPS;
        let is_complete = self.scrub.step(database)?;
        self.next_scrub_step = now + if self.scrubs == 0 { QUICK_STEP } else { SLOW_STEP };
        if core::mem::take(&mut self.scrub.damaged_backups) > 0 {
            self.damaged_backups += 1;
            self.next_backup_step = now;
        }
        if is_complete {
            (self.scrub, self.next_scrub_step) = (Scrub::default(), now + BETWEEN_SCRUBS);
            self.scrubs += 1;
        }
        Ok(())
    }

    pub fn report(&self, report: &mut Report) {
        let readings = MaintenanceReadings {
            lacks_redundancy: self.next_mirror_step.is_some().into(),
            scrubs: self.scrubs,
            backups: self.backups,
            damaged_backups: self.damaged_backups,
        };
        readings.report(report);
    }
}

fn pause_after_backup(database: &Database) -> Duration {
    if database.root().is_backup_stale { QUICK_STEP } else { backup_interval(database) }
}

fn backup_interval(database: &Database) -> Duration {
    let mib = (u64::from(database.root().pages) * PAGE_BYTES as u64) >> 20;
    BETWEEN_BACKUPS.max(Duration::from_secs(mib))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use bulkhead_database::{Budget, COPIES, Disk, State};
    use bulkhead_disk_client::Volume;
    use bulkhead_disk_client::model::ModelDisk;

    use super::*;

    #[test]
    fn a_database_is_backed_up_once_it_has_held_something_and_again_only_after_a_change() {
        let mut volumes = Vec::from(COPIES.map(|copy| (copy, 256)));
        volumes.push((Volume::Journal, 256));
        let disk: Disk = Rc::new(RefCell::new(ModelDisk::new(&volumes)));
        let budget = Budget { cache_bytes: 1 << 20, log_bytes: 1 << 20 };
        let mut database = Database::open(&disk, budget).unwrap();
        let mut maintenance = Maintenance::new(&database, &Context::seeded(0));
        let mut now = Instant::ZERO;
        let backups = [None, Some(1), None, Some(2)].map(|position| {
            if let Some(position) = position {
                database.begin().unwrap();
                database.commit(State { position, ..database.state() }).unwrap();
            }
            let end = now + 2 * BETWEEN_BACKUPS;
            while now < end {
                let Ok(Wake::At(at)) = maintenance.step(&mut database, now) else { panic!() };
                now = at.clamp(now, end);
            }
            maintenance.backups
        });
        assert_eq!(backups, [0, 1, 1, 2]);
    }
}
