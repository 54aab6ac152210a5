//! Reading the whole log, slowly, so that damage is mended before a second loss joins it.

use core::time::Duration;

use bulkhead_disk_client::Blocks;
use bulkhead_ipc::{Instant, Wake};
use bulkhead_telemetry_format::{Cursor, Error, Log, Progress, Verification};

use crate::counters::Counters;

/// The clients that come back after a boot go first.
const FIRST_PASS_AFTER: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(24 * 60 * 60);
/// Together, 640 KiB a second.
const STEP_INTERVAL: Duration = Duration::from_millis(100);
const STEP_BLOCKS: u64 = 16;
/// So many ranges of lost offsets go to the console. `bulkhead disk verify` lists the rest.
const MAX_LOGGED_RANGES: usize = 16;

struct Pass {
    cursor: Cursor,
    /// The log's end when the pass began. The pass could not catch up with a busy log.
    end_offset: u64,
    /// The first that has not been checked against its parity.
    next_segment: u64,
    verification: Verification,
}

pub struct Scrub {
    pass: Option<Pass>,
    next_step: Instant,
    found_by_last_pass: Verification,
}

impl Scrub {
    pub fn new(now: Instant) -> Self {
        Self {
            pass: None,
            next_step: now + FIRST_PASS_AFTER,
            found_by_last_pass: Verification::default(),
        }
    }

    /// The most that the last pass or this one has found.
    fn most(&self, count: impl Fn(&Verification) -> u64) -> u64 {
        let present = self.pass.as_ref().map_or(0, |pass| count(&pass.verification));
        present.max(count(&self.found_by_last_pass))
    }

    pub fn damaged_places(&self) -> u64 {
        self.most(|found| found.damaged_places)
    }

    pub fn damaged_records(&self) -> u64 {
        self.most(|found| found.lost.iter().map(|offsets| offsets.end - offsets.start).sum())
    }

    pub fn step(
        &mut self,
        log: &mut Log,
        disk: &mut impl Blocks,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<Wake, Error> {
        if let Some(segment) = log.take_suspect() {
            note_mended(log.mend(disk, segment)?, counters);
        }
        if now < self.next_step {
            return Ok(Wake::At(self.next_step));
        }
        self.next_step = now + STEP_INTERVAL;
        let pass = match &mut self.pass {
            Some(pass) => pass,
            none => none.insert(Pass::begin(log, disk, counters)?),
        };
        if pass.advance(log, disk, counters)? == Progress::AtEnd {
            self.found_by_last_pass = core::mem::take(&mut pass.verification);
            log_losses(&self.found_by_last_pass);
            counters.scrubs += 1;
            (self.pass, self.next_step) = (None, now + PAUSE_BETWEEN_PASSES);
        }
        Ok(Wake::At(self.next_step))
    }
}

impl Pass {
    fn begin(
        log: &mut Log,
        disk: &mut impl Blocks,
        counters: &mut Counters,
    ) -> Result<Self, Error> {
        // What cannot be read is as good as damaged, and writing it again mends either.
        let damaged_checkpoints = log.count_damaged_checkpoints(disk).unwrap_or(1);
        if damaged_checkpoints > 0 {
            log.renew_checkpoints(disk)?;
            note_mended(damaged_checkpoints, counters);
        }
        Ok(Self {
            cursor: log.oldest(),
            end_offset: log.next_offset(),
            next_segment: 0,
            verification: Verification::starting_at(log.summary().first_offset),
        })
    }

    fn advance(
        &mut self,
        log: &mut Log,
        disk: &mut impl Blocks,
        counters: &mut Counters,
    ) -> Result<Progress, Error> {
        let segment =
            (self.cursor.position / log.summary().segment_bytes).max(log.segments().start);
        if segment >= self.next_segment {
            note_mended(log.mend(disk, segment)?, counters);
            self.next_segment = segment + 1;
        }
        let progress = log.check(disk, &mut self.cursor, STEP_BLOCKS, &mut self.verification);
        Ok(if self.cursor.next_offset > self.end_offset { Progress::AtEnd } else { progress })
    }
}

pub fn note_mended(blocks: u64, counters: &mut Counters) {
    if blocks > 0 {
        counters.mended_blocks += blocks;
        log::warn!("{blocks} damaged part(s) of the telemetry log are mended, and nothing is lost");
    }
}

fn log_losses(found: &Verification) {
    if found.damaged_places > 0 {
        log::error!("the telemetry log has {} places that cannot be mended", found.damaged_places);
    }
    for offsets in found.lost.iter().take(MAX_LOGGED_RANGES) {
        log::error!(
            "the telemetry log has lost the offsets {} to {}",
            offsets.start,
            offsets.end - 1
        );
    }
}
