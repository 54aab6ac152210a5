//! Chooses the data disk, formats a blank one, takes new room into use, and tells the block driver
//! who owns which part. It parses what disks hold, so that the driver need not, and writes upgrades.
//!
//! It can read and write every disk, and has no way to the network.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod choice;
mod counters;
mod upgrading;

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_disk_client::drives::{Drive, Driver, Error};
use bulkhead_disk_format::{Content, MIB, Recipe, Table, format, memory_extents};
use bulkhead_ipc::abi::BootMode;
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::services::Headline;
use bulkhead_ipc::{
    AdminProgress, Component, Context, Delivery, Instant, Kept, Refusal, Report, Wake, Wiring,
};
use bulkhead_protocol_storage::drives::DriveId;
use bulkhead_settings::{StorageMode, StorageSettings};
use serde::{Deserialize, Serialize};

use choice::{Choice, choose};
use counters::Readings;
use upgrading::Upgrading;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// So that a lost copy of a table is mended before the other goes too.
const BETWEEN_CHECKS: Duration = Duration::from_secs(24 * 60 * 60);
/// Well within the time after which a system on trial resets the machine.
const BETWEEN_CHECKS_IN_DOUBT: Duration = Duration::from_secs(20);
const NOT_INSTALLED: &str = "it is not installed on its disk, so boot a new image instead";

/// What was chosen at boot. It outlives a restart, so that no later choice can differ.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Decision {
    is_memory: bool,
    salt: [u8; 16],
}

enum Failure {
    Driver(Error),
    Refusal(Refusal),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Driver(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(refusal)
    }
}

pub struct Volumes {
    driver: Driver,
    settings: StorageSettings,
    is_live: bool,
    kept: Kept,
    /// The size of the disk that the driver has been told to serve.
    served_bytes: Option<u64>,
    disk: Option<(Drive, Table)>,
    upgrading: Upgrading,
    /// Why the last try failed, and when the next is due, if another could do better.
    trouble: Option<(Refusal, Option<Instant>)>,
    /// The last try has met a disk that it could not read.
    is_in_doubt: bool,
    next_check: Instant,
    mended_tables: u64,
}

impl Component for Volumes {
    type Settings = StorageSettings;

    fn start(
        wiring: &mut Wiring,
        settings: StorageSettings,
        _: &mut Context,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            driver: Driver::new(wiring.channel("drives")?, wiring.waiter.clone()),
            settings,
            is_live: wiring.hardware.board.mode == BootMode::Live,
            kept: wiring.hardware.kept.take().ok_or_else(|| Refusal::new("no kept memory"))?,
            served_bytes: None,
            disk: None,
            upgrading: Upgrading::new(wiring),
            trouble: None,
            is_in_doubt: false,
            next_check: Instant::ZERO,
            mended_tables: 0,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if self.driver.listen() {
            return Wake::Now;
        }
        match self.trouble {
            Some((_, None)) => return Wake::OnEvent,
            Some((_, Some(retry_at))) if context.now < retry_at && !self.driver.has_news => {
                return Wake::At(retry_at);
            }
            None if !self.driver.has_news && context.now < self.next_check => {
                return Wake::At(self.next_check);
            }
            _ => {}
        }
        self.next_check = context.now + BETWEEN_CHECKS;
        let (reason, may_pass) = match self.set_up(context) {
            Ok(()) | Err(Failure::Driver(Error::Restarted)) => (None, true),
            Err(Failure::Driver(error)) => (Some(Refusal::new(error)), true),
            Err(Failure::Refusal(it)) => (Some(it), self.is_in_doubt || self.decision().is_some()),
        };
        if self.upgrading.is_in_doubt() {
            self.next_check = context.now + BETWEEN_CHECKS_IN_DOUBT;
        }
        if reason.is_some() && self.settings.mode == StorageMode::Auto {
            // A disk that has failed may go out of sight, and memory must not then take its place.
            self.settings.mode = StorageMode::Disk;
        }
        if let (Some(Refusal(reason)), None, Some(_)) = (&reason, &self.trouble, self.decision()) {
            log::error!("{reason}");
        }
        self.trouble =
            reason.map(|reason| (reason, may_pass.then(|| context.now + RETRY_INTERVAL)));
        Wake::Now
    }

    /// The disk's own settings may send topics to the log, where the image's do not.
    fn reconfigure(
        &mut self,
        settings: StorageSettings,
        _: Delivery,
        _: &mut Context,
    ) -> Result<(), Refusal> {
        self.driver.has_news |=
            self.disk.is_some() && settings.has_telemetry != self.settings.has_telemetry;
        self.settings.has_telemetry = settings.has_telemetry;
        Ok(())
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, context: &mut Context) -> AdminProgress {
        let Some((drive, table)) = &self.disk else { return AdminProgress::failed(NOT_INSTALLED) };
        let was_on_trial = self.upgrading.is_on_trial;
        let outcome =
            self.upgrading.handle_admin(request, &mut self.driver.medium(*drive), table, context);
        // The disk's users wait for this before they change a format.
        self.driver.has_news |= was_on_trial != self.upgrading.is_on_trial;
        outcome.map_or_else(AdminProgress::failed, AdminProgress::Done)
    }

    fn is_ready(&self) -> bool {
        self.served_bytes.is_some()
    }

    fn refusal(&self) -> Option<Refusal> {
        self.trouble.clone().filter(|_| self.decision().is_none()).map(|(reason, _)| reason)
    }

    fn report(&self, report: &mut Report) {
        let readings = Readings {
            disk_bytes: self.served_bytes.unwrap_or(0),
            on_trial: self.is_ready().then(|| self.upgrading.is_on_trial.into()),
            mended_tables: self.mended_tables,
        };
        readings.report(report);
    }
}

impl Volumes {
    fn decision(&self) -> Option<Decision> {
        postcard::from_bytes(&self.kept).ok().flatten()
    }

    fn decide(&mut self, decision: Decision) {
        postcard::to_slice(&Some(decision), &mut self.kept).expect("a page holds it");
    }

    fn set_up(&mut self, context: &mut Context) -> Result<(), Failure> {
        let decision = self.decision();
        let wants_disks = self.settings.mode != StorageMode::Memory
            && !self.is_live
            && decision.is_none_or(|decision| !decision.is_memory);
        let (memory, disks): (Vec<_>, Vec<_>) =
            self.driver.survey(wants_disks)?.into_iter().partition(|it| it.id == DriveId::MEMORY);
        let mut disks = self.examine(if wants_disks { &disks } else { &[] })?;
        self.is_in_doubt = disks.iter().any(|(_, content)| content.is_none());

        let choice = match decision {
            None if wants_disks => choose(self.settings.mode, &disks)?,
            Some(Decision { is_memory: false, salt }) => {
                let is_same = |(_, content): &(_, Option<Content>)| matches!(content, Some(Content::Ours(disk)) if disk.table.salt == salt);
                let found = disks.iter().position(is_same);
                Choice::Disk(
                    found
                        .ok_or_else(|| Refusal::new("the data disk is gone, or cannot be read"))?,
                )
            }
            _ if self.is_live => Choice::Memory("this is a live boot".into()),
            _ => Choice::Memory("the settings ask for it".into()),
        };
        match choice {
            Choice::Disk(index) => self.serve_disk(disks.swap_remove(index), context),
            Choice::Memory(why) => {
                if decision.is_none() {
                    log::warn!(target: Headline::Storage.target(), "running from memory, so no message outlives a reboot: {why}");
                }
                let salt = decision.map_or_else(|| context.random.bytes(), |it| it.salt);
                self.serve_memory(memory.first().map_or(0, |drive| drive.geometry.bytes), salt)
            }
        }
    }

    fn examine(&mut self, disks: &[Drive]) -> Result<Vec<(Drive, Option<Content>)>, Error> {
        disks.iter().map(|&drive| Ok((drive, self.driver.examine(drive)?))).collect()
    }

    fn serve_disk(
        &mut self,
        (drive, content): (Drive, Option<Content>),
        context: &mut Context,
    ) -> Result<(), Failure> {
        let (has_telemetry, id) = (self.settings.has_telemetry, drive.id);
        let table = {
            let medium = &mut self.driver.medium(drive);
            let disk = match content {
                Some(Content::Ours(disk)) => disk,
                Some(Content::Unfinished(recipe)) => format(medium, &recipe, has_telemetry)?,
                _ => {
                    log::info!("formatting {id}, which is blank");
                    let random = &mut context.random;
                    let recipe = Recipe::new(drive.geometry, random.bytes(), random.bytes());
                    format(medium, &recipe.map_err(Refusal::new)?, has_telemetry)?
                }
            };
            if !disk.is_whole() {
                log::warn!("a copy of the table of {id} is damaged or out of date, and is mended");
                self.mended_tables += 1;
            }
            disk.tend(medium, has_telemetry)?.salted(medium, context.random.bytes())?.table
        };
        if self.served_bytes != Some(drive.geometry.bytes) {
            log::info!(target: Headline::Storage.target(), "messages are kept on {id}, of {} MiB", drive.geometry.bytes / MIB);
        }
        self.decide(Decision { is_memory: false, salt: table.salt });
        self.upgrading.look(&mut self.driver.medium(drive), &table)?;
        self.driver.serve(id, table.salt, &table.extents, self.upgrading.is_on_trial)?;
        (self.served_bytes, self.disk) = (Some(drive.geometry.bytes), Some((drive, table)));
        Ok(())
    }

    fn serve_memory(&mut self, bytes: u64, salt: [u8; 16]) -> Result<(), Failure> {
        let extents = memory_extents(bytes, self.settings.has_telemetry);
        let extents =
            extents.ok_or_else(|| Refusal(format!("a RAM disk of {bytes} bytes is too small")))?;
        self.decide(Decision { is_memory: true, salt });
        self.driver.serve(DriveId::MEMORY, salt, &extents, false)?;
        self.served_bytes = Some(bytes);
        Ok(())
    }
}
