//! `bulkhead disk verify`.

use std::ops::Range;

use anyhow::{Result, ensure};
use bulkhead_database::{COPIES, Damage, Error, Findings, Loss, Root};
use bulkhead_telemetry_format::{Log, Verification};
use serde_json::json;

use super::file::DataDisk;
use super::inspect::copy_name;
use super::options::ReadOptions;
use super::{records, sqlite_file};
use crate::options::Format;
use crate::terminal;

/// A line names at most so many ranges. The JSON has all.
const MAX_NAMED_RANGES: usize = 20;

#[derive(Default)]
struct Verdict {
    faults: Vec<String>,
    /// What no copy and no parity can bring back.
    lost_pages: Vec<Range<u64>>,
    lost_commits: Vec<Range<u64>>,
    lost_offsets: Vec<Range<u64>>,
}

pub fn run(options: &ReadOptions) -> Result<()> {
    let (disk, mut verdict) = (DataDisk::read_only(&options.disk)?, Verdict::default());
    if disk.found.whole_superblocks != [true; 2] {
        verdict.add("a superblock is damaged or out of date; the next boot mends it");
    }
    if disk.found.whole_gpts != [true; 2] {
        verdict.add("a partition table is damaged or out of date; the next boot mends it");
    }
    verdict.check_database(&disk);
    let volumes = &mut *disk.volumes.borrow_mut();
    verdict
        .faults
        .extend(records::VOLUMES.into_iter().filter_map(|it| records::fault(volumes, it)));
    match Log::open(volumes).and_then(|log| log.verify(volumes)) {
        Ok(verification) => verdict.note_log(verification),
        Err(error) => verdict.add(error),
    }

    let Verdict { faults, lost_pages, lost_commits, lost_offsets } = verdict;
    let listed = |ranges: Vec<Range<u64>>| {
        Vec::from_iter(ranges.iter().map(|it| json!({ "first": it.start, "last": it.end - 1 })))
    };
    match options.format {
        Format::Json => terminal::say(json!({
            "sound": faults.is_empty(),
            "faults": faults,
            "lost": {
                "pages": listed(lost_pages),
                "commits": listed(lost_commits),
                "offsets": listed(lost_offsets),
            },
        }))?,
        Format::Text if faults.is_empty() => terminal::say("The disk is sound.")?,
        Format::Text => faults.iter().for_each(terminal::error),
    }
    ensure!(faults.is_empty(), "it has {} fault(s)", faults.len());
    Ok(())
}

impl Verdict {
    fn add(&mut self, fault: impl ToString) {
        self.faults.push(fault.to_string());
    }

    fn check_database(&mut self, disk: &DataDisk) {
        let root = disk.root().ok().flatten();
        let Err(error) = self.check_parts(disk) else { return };
        if let Error::Damaged(Damage::Commits { first, last, .. }) = error {
            self.lost_commits.push(first..last + 1);
            return self.add(format!(
                "{error}; `bulkhead disk restore DISK --backup --force` goes on without them"
            ));
        }
        self.add(error);
        if let (Error::Damaged(_) | Error::Unreadable(_), Some(root)) = (error, root) {
            self.add(match root.backup {
                Some(backup) => format!(
                    "`bulkhead disk restore DISK --backup --force` goes back to the disk's backup, \
                     and loses {}",
                    Loss { kept: backup.state, reached: root.sealed }
                ),
                None => "the disk has no backup; restore one of your own with --from".into(),
            });
        }
    }

    fn check_parts(&mut self, disk: &DataDisk) -> Result<(), Error> {
        let (before, damaged_sectors) = Root::read(&mut *disk.volumes.borrow_mut())?;
        let before = before.unwrap_or_default();
        if before.is_restoring {
            self.add(format!("{}; run it again, with --force", Error::PartlyRestored));
        }
        if damaged_sectors > 0 {
            self.add(format!(
                "{damaged_sectors} copies of the database's root are damaged; the next boot mends them"
            ));
        }
        let in_backup = Findings::of_backup(&mut *disk.volumes.borrow_mut(), &before)?.lost;
        if !in_backup.is_empty() {
            let (pages, name) = (named(&ranges(in_backup)), copy_name(before.backup_copy()));
            self.add(format!(
                "the backup in {name} is damaged, in the pages {pages}; it is made again"
            ));
        }

        // Recovery writes over some of these, in memory.
        let Findings { damaged, lost } =
            Findings::of_database(&mut *disk.volumes.borrow_mut(), &before)?;
        // A checkpoint that was cut short has left the copies unlike, which is no damage.
        if !before.is_checkpointing {
            self.note_damaged(&damaged);
        }
        let (opened, mut lost) = (disk.database(), ranges(lost));
        if let Ok(database) = &opened {
            let after = Findings::of_database(&mut *disk.volumes.borrow_mut(), &database.root())?;
            if before.is_checkpointing {
                self.note_damaged(&after.damaged);
            } else if after.lost.is_empty() && !lost.is_empty() {
                self.add(format!(
                    "the pages {} of the database are damaged or torn; the journal replaces them",
                    named(&lost)
                ));
            }
            if database.mended_journal_blocks() > 0 {
                self.add(format!(
                    "{} block(s) of the database's journal are damaged; the next boot mends them",
                    database.mended_journal_blocks()
                ));
            }
            lost = ranges(after.lost);
        } else if !matches!(
            opened,
            Err(Error::Damaged(Damage::Page(_)) | Error::Unreadable(Damage::Page(_)))
        ) {
            return opened.map(drop);
        }
        if let Some(first) = lost.first().map(|pages| pages.start as u32) {
            self.add(format!("no copy of the database has the pages {}", named(&lost)));
            self.lost_pages = lost;
            return Err(Error::Damaged(Damage::Page(first)));
        }
        let database = opened?;
        let flaws = sqlite_file::flaws(database.sql()).map_err(|error| database.explain(error))?;
        self.faults.extend(flaws);
        Ok(())
    }

    fn note_damaged(&mut self, damaged: &[(u32, usize)]) {
        for copy in 0..COPIES.len() {
            let pages = ranges(damaged.iter().filter(|it| it.1 == copy).map(|it| it.0));
            if !pages.is_empty() {
                self.add(format!(
                    "the pages {} in {} are damaged or out of date; the next boot mends them from \
                     the other copy",
                    named(&pages),
                    copy_name(copy)
                ));
            }
        }
    }

    fn note_log(&mut self, found: Verification) {
        let mendable = found.mendable_blocks + found.damaged_checkpoints;
        if mendable > 0 {
            self.add(format!(
                "{mendable} part(s) of the telemetry log are damaged; the next boot mends them"
            ));
        }
        if found.damaged_places > 0 {
            self.add(format!(
                "the telemetry log has {} damaged places that cannot be mended; {} records are \
                 sound, and the offsets that are lost are {}",
                found.damaged_places,
                found.records,
                named(&found.lost)
            ));
        }
        self.lost_offsets = found.lost;
    }
}

/// Of numbers in order.
fn ranges(numbers: impl IntoIterator<Item = u32>) -> Vec<Range<u64>> {
    let numbers = Vec::from_iter(numbers.into_iter().map(u64::from));
    let runs = numbers.chunk_by(|one, next| one + 1 == *next);
    runs.map(|run| run[0]..run[0] + run.len() as u64).collect()
}

fn named(ranges: &[Range<u64>]) -> String {
    let name = |range: &Range<u64>| match range.end - range.start {
        1 => range.start.to_string(),
        _ => format!("{} to {}", range.start, range.end - 1),
    };
    let names = Vec::from_iter(ranges.iter().take(MAX_NAMED_RANGES).map(name)).join(", ");
    match ranges.len() {
        0 => "none".into(),
        1..=MAX_NAMED_RANGES => names,
        _ => names + " and more",
    }
}
