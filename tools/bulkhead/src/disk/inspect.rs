//! `bulkhead disk inspect` and `migrate`.

use std::ops::ControlFlow;

use anyhow::Result;
use bulkhead_database::{
    COPIES, Database, PAGE_BYTES, ROOT_VERSION, Root, SCHEMA_VERSION, build_mirror,
};
use bulkhead_disk_client::mirrored::Condition;
use bulkhead_disk_format::{Extent, FORMAT_VERSION, Kind};
use bulkhead_sqlite::{self as sqlite, Connection};
use bulkhead_telemetry_format::Log;
use serde_json::{Value, json};

use super::file::{Access, DataDisk};
use super::options::{Migrate, ReadOptions};
use super::records;
use crate::options::Format;
use crate::terminal;

pub fn copy_name(copy: usize) -> &'static str {
    Kind::of(COPIES[copy]).name().expect("a volume has a name")
}

pub fn show(options: &ReadOptions) -> Result<()> {
    let disk = DataDisk::read_only(&options.disk)?;
    let (table, failure) = (&disk.found.table, |error: String| json!({ "error": error }));
    let extent = |extent: &Extent| {
        let kind = extent.kind.name().map_or(format!("kind-{}", extent.kind.0), String::from);
        let Extent { owner, offset, bytes, .. } = extent;
        json!({ "kind": kind, "owner": owner.to_string(), "offset": offset, "bytes": bytes })
    };
    // Opening the database changes the root, in memory.
    let root = disk.root().ok().flatten();
    let database = disk.database().and_then(|database| describe_database(&database, root));
    let log = Log::open(&mut *disk.volumes.borrow_mut()).map(|log| describe_log(&log));
    let record = |volume| {
        let condition = match records::condition(&mut *disk.volumes.borrow_mut(), volume) {
            Ok(Condition::NeverWritten) => "never written".into(),
            Ok(Condition::Whole | Condition::Released) => "sound".into(),
            Ok(Condition::LacksCopy) => "one copy is damaged".into(),
            Err(error) => error.to_string(),
        };
        (records::name(volume).replace('-', "_"), condition)
    };
    let report = json!({
        "format_version": FORMAT_VERSION,
        "bytes": table.geometry.bytes,
        "sector_bytes": table.geometry.sector_bytes,
        "extents": Vec::from_iter(table.extents.iter().map(extent)),
        "records": Value::from_iter(records::VOLUMES.map(record)),
        "database": database.unwrap_or_else(|error| failure(error.to_string())),
        "telemetry": log.unwrap_or_else(|error| failure(error.to_string())),
    });
    match options.format {
        Format::Json => terminal::say(report),
        Format::Text => outline(&report, "").iter().try_for_each(terminal::say),
    }
}

/// `found` is the root that the disk has.
fn describe_database(
    database: &Database,
    found: Option<Root>,
) -> Result<Value, bulkhead_database::Error> {
    let (root, state, explain) = (database.root(), database.state(), |e| database.explain(e));
    let sessions = database.sql().integers("SELECT count(*) FROM session", &[]).map_err(explain)?;
    let backups = root.backup.map(|backup| {
        let (copy, state) = (copy_name(root.backup_copy()), backup.state);
        json!({ "copy": copy, "commits": state.commits, "unix_ms": state.unix_ms })
    });
    Ok(json!({
        "live_copy": copy_name(root.live),
        "mirror_copy": root.is_mirrored().then(|| copy_name(root.mirror)),
        "redundant": found.is_none_or(|root| root.is_mirrored()),
        "damaged_blocks": database.mended_pages(),
        "used_bytes": database.used_pages().map_err(explain)? * PAGE_BYTES as u64,
        "capacity_bytes": database.capacity_pages() * PAGE_BYTES as u64,
        "commits": state.commits,
        "unix_ms": state.unix_ms,
        "sessions": sessions.map(|[count]| count),
        "queued_messages": state.queued,
        "retained_messages": state.retained,
        "links": describe_links(database.sql()).map_err(explain)?,
        "backups": Vec::from_iter(backups),
        "fall_backs": root.fall_backs,
        "last_loss": root.last_loss.map(|loss| json!({
            "messages": loss.messages(),
            "from_unix_ms": loss.kept.unix_ms,
            "to_unix_ms": loss.reached.unix_ms,
        })),
    }))
}

fn describe_links(sql: &Connection) -> Result<Vec<Value>, sqlite::Error> {
    let mut links = Vec::new();
    let select = "SELECT messages + retained, set_aside, is_removed, key \
                  FROM link CROSS JOIN session ON id = link.session";
    sql.query(select, &[], |row| {
        let [queued, set_aside, is_removed] = row.integers();
        let [_login, name_bytes, names @ ..] = row.bytes(3)? else {
            return Err(sqlite::Error::Corrupt);
        };
        let (name, kind) =
            names.split_at_checked((*name_bytes).into()).ok_or(sqlite::Error::Corrupt)?;
        links.push(json!({
            "name": name.escape_ascii().to_string(),
            "kind": kind.escape_ascii().to_string(),
            "queued_messages": queued,
            "set_aside_messages": set_aside,
            "removed": is_removed != 0,
        }));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(links)
}

fn describe_log(open: &Log) -> Value {
    let log = open.summary();
    json!({
        "redundant": open.is_redundant() || log.used_bytes == 0,
        "first_offset": log.first_offset,
        "next_offset": log.next_offset,
        "unix_ms": log.latest_unix_ms,
        "used_bytes": log.used_bytes,
        "capacity_bytes": log.capacity_bytes,
        "dropped_by_size": log.dropped_by_size,
        "dropped_by_age": log.dropped_by_age,
        "lost": log.lost,
    })
}

/// A line for each field, and for each item of a list.
fn outline(object: &Value, indent: &str) -> Vec<String> {
    let plain = |value: &Value| match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let mut lines = Vec::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        let name = format!("{indent}{}", name.replace('_', " "));
        match value {
            Value::Object(_) => {
                lines.extend([vec![name], outline(value, &format!("{indent}  "))].concat())
            }
            Value::Array(items) if !items.is_empty() => {
                lines.push(name);
                lines.extend(items.iter().map(|item| {
                    let fields = item.as_object().into_iter().flatten();
                    let cells = fields.map(|(name, value)| format!("{name} {:<15}", plain(value)));
                    format!("{indent}  {}", Vec::from_iter(cells).join(" ").trim_end())
                }));
            }
            Value::Array(_) => lines.push(format!("{name:<22}none")),
            _ => lines.push(format!("{name:<22}{}", plain(value))),
        }
    }
    lines
}

/// Does what a boot would, and all that it would leave to the background.
pub fn migrate(options: &Migrate) -> Result<()> {
    let disk = DataDisk::read_only(&options.disk)?;
    let root = disk.root()?;
    let schema = disk.database()?.found_schema();
    let (log_version, lacks_parity, has_old_record) = {
        let volumes = &mut *disk.volumes.borrow_mut();
        let log = Log::open(volumes)?;
        let is_old = |volume| records::condition(volumes, volume) == Ok(Condition::Released);
        let has_old_record = records::VOLUMES.into_iter().any(is_old);
        (log.version(), log.can_add_parity(volumes), has_old_record)
    };
    let is_current = disk.was_guarded()
        && root.is_none_or(|root| root.is_mirrored() && schema == SCHEMA_VERSION)
        && !lacks_parity
        && !has_old_record;
    drop(disk);
    let root_version = if root.is_some_and(|root| root.is_released) { 1 } else { ROOT_VERSION };
    terminal::say(format_args!(
        "The table has version {FORMAT_VERSION}, the database's root {root_version}, its schema \
         {schema}, and the telemetry log {log_version}."
    ))?;
    let verb = if options.dry_run { "would be" } else { "was" };
    if is_current {
        return terminal::say(format_args!("None can be migrated, so nothing {verb} changed."));
    }
    if !options.dry_run {
        let disk = DataDisk::open(&options.disk, Access::Write)?;
        add_redundancy(&disk).map_err(|error| disk.explain(error))?;
    }
    terminal::say(format_args!("The disk {verb} migrated, and given its mirror and its parity."))
}

fn add_redundancy(disk: &DataDisk) -> Result<()> {
    let mut database = disk.database()?;
    while !build_mirror(&mut database)? {}
    let volumes = &mut *disk.volumes.borrow_mut();
    records::mend(volumes)?;
    let mut log = Log::open(volumes)?;
    log.commit(volumes)?;
    while log.can_add_parity(volumes) {
        log.add_parity(volumes)?;
    }
    if !log.is_redundant() {
        terminal::warning(
            "the telemetry log is too full for its parity, and gets it when it next drops old \
             records, or when the disk is enlarged",
        );
    }
    Ok(())
}
