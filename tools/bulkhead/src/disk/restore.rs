//! `bulkhead disk restore`. It first runs without writing, so one that fails leaves the disk as it was.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bulkhead_database::{
    COPIES, Damage, Error, Findings, PAGE_BYTES, Root, State, adopt, build_mirror, fall_back,
    give_up_commits, replace, set_restoring,
};
use bulkhead_disk_client::{Blocks, Volume};
use bulkhead_disk_format::{Content, MIB, Medium, Recipe, examine, format};
use bulkhead_site::Site;
use bulkhead_telemetry_format::{self as telemetry, Log};
use clap::{ArgGroup, Args};

use super::backup::{BACKUP_DATABASE, BACKUP_LOG};
use super::file::{Access, DataDisk, RawDisk};
use super::inspect::copy_name;
use super::report::Report;
use super::sqlite_file::Source;
use super::{log_lines, records, salvage};
use crate::folder::Folder;
use crate::random::random;
use crate::terminal;

#[derive(Args, Clone)]
#[command(group = ArgGroup::new("sources").required(true).multiple(true))]
pub struct Options {
    /// A raw disk image, or a device. A blank one is formatted
    pub disk: PathBuf,
    /// A folder that `bulkhead backup` has made
    #[arg(long, value_name = "FOLDER", group = "sources", conflicts_with_all = ["database", "log", "backup"])]
    from: Option<PathBuf>,
    /// Also add this site's revocations, and write its settings unless the disk has later ones
    #[arg(long, value_name = "SITE", group = "sources")]
    site: Option<PathBuf>,
    /// A SQLite file from `export`, which becomes the disk's database
    #[arg(long, value_name = "FILE", group = "sources")]
    database: Option<PathBuf>,
    /// JSON lines from `export`. Those beyond the end of the disk's log are appended to it
    #[arg(long, value_name = "FILE", group = "sources")]
    log: Option<PathBuf>,
    /// Go back to an earlier state that the disk itself holds: the last commit before a damaged journal, or else its backup
    #[arg(long, group = "sources", conflicts_with = "database")]
    backup: bool,
    /// Replace a database that holds data, another site's settings, or a log that cannot be opened
    #[arg(long)]
    force: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut options = options.clone();
    if let Some(folder) = &options.from {
        options.database = Some(folder.join(BACKUP_DATABASE));
        options.log = Some(folder.join(BACKUP_LOG)).filter(|path| path.exists());
    }
    let site = options.site.as_ref().map(|root| Folder::open(root)?.check()).transpose()?;
    let options = &options;
    let open = |path: &PathBuf| {
        let source = Source::open(path).and_then(Source::compacted);
        source.with_context(|| format!("cannot use {}", path.display()))
    };
    let mut source = options.database.as_ref().map(open).transpose()?;
    if let Some(path) = &options.log {
        log_lines::read(path, |_| Ok(()))?;
    }
    let salvaged = if options.backup { salvage::best_copy(&options.disk)? } else { None };
    let keeps_journal = options.backup && salvaged.is_none() && lacks_only_commits(&options.disk)?;
    let mut pass = |raw| {
        let disk = take_or_format(raw, options)?;
        restore(options, &disk, site.as_ref(), source.as_mut(), salvaged, keeps_journal)
            .map_err(|error| disk.explain(error))
    };
    ensure!(options.disk.exists(), "it does not exist; `truncate -s 4G FILE` makes a blank disk");
    pass(RawDisk::open(&options.disk, Access::Read)?)?;
    let report = pass(RawDisk::open(&options.disk, Access::Write)?).map_err(|error| {
        anyhow!("{error:#}; the disk is partly written, so run this command again, with --force")
    })?;
    report.warnings.iter().for_each(terminal::warning);
    report.results.iter().try_for_each(terminal::say)
}

fn restore(
    options: &Options,
    disk: &DataDisk,
    site: Option<&Site>,
    source: Option<&mut Source>,
    salvaged: Option<usize>,
    keeps_journal: bool,
) -> Result<Report> {
    let mut report = Report::default();
    let root = match Root::read(&mut *disk.volumes.borrow_mut()) {
        Err(Error::Damaged(_)) => None,
        outcome => Some(outcome?.0.unwrap_or_default()),
    };
    let is_empty = root.is_some_and(|root| root.sealed.position == 0);
    ensure!(
        root.is_some() || options.force || !(options.backup || source.is_some()),
        "its database has lost its root; --backup --force goes on from its newest sound copy, \
         and --from or --database with --force replaces it"
    );
    ensure!(
        is_empty || options.force || !(options.backup || source.is_some()),
        "its database holds data, which this replaces; export that first, and then add --force"
    );

    // The settings and the revocations are each written whole, and need no such mark.
    let has_messages = options.backup || source.is_some() || options.log.is_some();
    let mark = |is_restoring| match has_messages {
        true => set_restoring(&mut *disk.volumes.borrow_mut(), is_restoring),
        false => Ok(()),
    };
    mark(true)?;
    records::mend(&mut *disk.volumes.borrow_mut())?;
    if let Some(site) = site {
        super::site::write(&mut *disk.volumes.borrow_mut(), site, options.force, &mut report)
            .context("cannot write the site's settings and revocations")?;
    } else if source.is_some()
        && records::is_empty(&mut *disk.volumes.borrow_mut(), Volume::Revocations)
    {
        report.warnings.push(
            "the disk has no revocations, so an older image lets in everybody who was revoked \
             since it was made; before you boot it, run `bulkhead disk restore DISK --site SITE`"
                .into(),
        );
    }
    if let Some(source) = source {
        let room = disk.volumes.borrow().blocks(COPIES[0]);
        let mib = |pages: u64| (pages * PAGE_BYTES as u64).div_ceil(MIB);
        ensure!(
            room >= source.pages.into(),
            "it has room for a database of {} MiB, and this one takes {}; use a larger disk",
            mib(room),
            mib(source.pages.into())
        );
        let outcome = replace(&mut *disk.volumes.borrow_mut(), source.pages, |n| source.page(n));
        outcome.context("cannot restore the database")?;
    }
    if let Some(copy) = salvaged {
        adopt(&mut *disk.volumes.borrow_mut(), copy)?;
        report.warnings.push(format!(
            "the database had lost its root, and goes on from the copy in the volume {}; the \
             commits after that copy are lost, and cannot be counted",
            copy_name(copy)
        ));
    } else if options.backup && !root.is_some_and(|root| root.has_gone_back) {
        go_back(disk, keeps_journal)?;
    }
    if root.is_none() {
        // Only now is there a root to hold the mark.
        mark(true)?;
    }
    let log_end = match &options.log {
        Some(path) => append_log(disk, path, options.force, &mut report)?,
        None => {
            Log::open(&mut *disk.volumes.borrow_mut()).map_or(0, |log| log.summary().next_offset)
        }
    };

    // The store must give out no offset that the log has.
    let mut database = match disk.database() {
        // The settings can be written beside a database that is still to be restored.
        Err(Error::Damaged(_)) if !has_messages => return Ok(report),
        database => database?,
    };
    let state =
        State { next_offset: database.state().next_offset.max(log_end), ..database.state() };
    database.begin().map_err(|error| database.explain(error))?;
    database.commit(state)?;
    database.checkpoint()?;
    while !build_mirror(&mut database)? {}
    let now = database.root();
    drop(database);
    mark(false)?;
    if let Some(loss) = now.last_loss.filter(|_| now.losses > root.map_or(0, |root| root.losses)) {
        report.warnings.push(format!("this has undone {loss}"));
    }
    report.results.push(format!(
        "The disk holds {} queued and {} retained messages, and its log ends before offset {log_end}.",
        state.queued, state.retained
    ));
    Ok(report)
}

/// Whether the database is sound up to some commit, after which its journal is damaged. That is
/// nearer than any backup. It writes nothing.
fn lacks_only_commits(path: &Path) -> Result<bool> {
    let disk = DataDisk::read_only(path)?;
    if !matches!(disk.database(), Err(Error::Damaged(Damage::Commits { .. }))) {
        return Ok(false);
    }
    give_up_commits(&mut *disk.volumes.borrow_mut())?;
    let Ok(database) = disk.database() else { return Ok(false) };
    let findings = Findings::of_database(&mut *disk.volumes.borrow_mut(), &database.root())?;
    Ok(findings.lost.is_empty())
}

fn go_back(disk: &DataDisk, keeps_journal: bool) -> Result<()> {
    let root = disk.root()?.unwrap_or_default();
    let volumes = &mut *disk.volumes.borrow_mut();
    if keeps_journal {
        return Ok(give_up_commits(volumes)?);
    }
    ensure!(Findings::of_backup(volumes, &root)?.lost.is_empty(), "its backup is damaged");
    fall_back(volumes)?.context("it has no backup; restore one of your own with --from")?;
    Ok(())
}

fn take_or_format(mut raw: RawDisk, options: &Options) -> Result<DataDisk> {
    let recipe = match examine(&mut raw)? {
        Content::Blank if !options.backup => Recipe::new(raw.geometry(), random()?, random()?)?,
        Content::Unfinished(recipe) if !options.backup => recipe,
        content => return raw.expect_ours(content),
    };
    let formatted = format(&mut raw, &recipe, options.log.is_some())?;
    raw.expect_ours(Content::Ours(formatted))
}

/// Gives the offset at which the log then ends.
fn append_log(disk: &DataDisk, path: &Path, force: bool, report: &mut Report) -> Result<u64> {
    let volumes = &mut *disk.volumes.borrow_mut();
    if let Err(error @ telemetry::Error::Damaged) = Log::open(volumes) {
        ensure!(force, "{error}; --force starts a new log");
        Log::erase(volumes)?;
        report.warnings.push("the disk's own log was damaged, and is given up".into());
    }
    let mut log = Log::open(volumes)?;
    let before = log.summary();
    log_lines::read(path, |record| {
        if record.stamp.offset >= before.next_offset {
            log.append(volumes, record.stamp, &record.message)?;
        }
        Ok(())
    })?;
    log.commit(volumes)?;
    while log.can_add_parity(volumes) {
        log.add_parity(volumes)?;
    }
    let dropped = log.summary().dropped_by_size - before.dropped_by_size;
    if dropped > 0 {
        report.warnings.push(format!("the log had no room for its oldest {dropped} records"));
    }
    Ok(log.summary().next_offset)
}

#[cfg(test)]
mod tests {
    use bulkhead_database::{Database, Erasure, back_up};
    use tempfile::NamedTempFile;

    use super::*;

    fn publish_one(database: &mut Database) {
        let published = database.state().published + 1;
        database.begin().unwrap();
        database.commit(State { position: published, published, ..database.state() }).unwrap();
    }

    /// Runs `--backup --force` after a try that has stopped once `progress` was made. The backup
    /// has one message and the database two. Gives the number that were lost.
    fn lost_by_repeating(progress: impl Fn(&mut dyn Blocks)) -> u64 {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(128 * MIB).unwrap();
        let mut options = Options {
            disk: file.path().into(),
            from: None,
            site: None,
            database: None,
            log: None,
            backup: false,
            force: true,
        };
        let raw = RawDisk::open(file.path(), Access::Write).unwrap();
        let disk = take_or_format(raw, &options).unwrap();
        let mut database = disk.database().unwrap();
        publish_one(&mut database);
        while !back_up(&mut database, &mut Erasure::default()).unwrap() {}
        publish_one(&mut database);
        drop(database);
        set_restoring(&mut *disk.volumes.borrow_mut(), true).unwrap();
        progress(&mut *disk.volumes.borrow_mut());
        drop(disk);

        options.backup = true;
        run(&options).unwrap();
        let root = DataDisk::read_only(file.path()).unwrap().root().unwrap().unwrap();
        assert!(!root.is_restoring && root.is_mirrored());
        root.last_loss.map_or(0, |loss| loss.messages())
    }

    #[test]
    fn going_back_that_was_cut_short_is_finished_and_goes_no_further_back() {
        assert_eq!(lost_by_repeating(|_| ()), 1);
        assert_eq!(lost_by_repeating(|disk| give_up_commits(disk).unwrap()), 0);
        assert_eq!(lost_by_repeating(|disk| _ = fall_back(disk).unwrap()), 1);
    }
}
