//! What operators ask of the store: its sessions, a purge, and a copy of the database.

use bulkhead_database::{Database, Error, has_room_for_backups, read_backup};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse};
use bulkhead_ipc::{AdminProgress, Instant, Wake};

use crate::commit::commit;
use crate::maintenance::Maintenance;
use crate::shards::Shards;
use crate::store::Store;

pub fn handle(
    request: &mut AdminRequest,
    store: &mut Store,
    maintenance: &mut Maintenance,
    shards: &mut Shards,
    now: Instant,
) -> Result<AdminProgress, Error> {
    Ok(AdminProgress::Done(match request {
        AdminRequest::Sessions { pattern, after } => store.list_sessions(pattern, *after)?,
        _ if !store.is_writable() => return Ok(AdminProgress::failed("the disk takes no writes")),
        AdminRequest::Purge { login, identity, done } => {
            // Zeroing what it deletes may take most of the log.
            store.database().checkpoint()?;
            let is_last = (store.purge(*login, identity, done))
                .and_then(|is_last| commit(store, shards).map(|()| is_last))
                .inspect_err(|_| store.roll_back())?;
            if !is_last {
                return Ok(AdminProgress::Later(Wake::Now));
            }
            maintenance.begin_erasure(store.database(), now)?;
            AdminResponse::Purged(done.clone())
        }
        AdminRequest::Snapshot { has_begun } => {
            return snapshot(store.database(), maintenance, has_begun, now);
        }
        &mut AdminRequest::SnapshotPages { commits, first } => {
            let database = store.database();
            maintenance.postpone_backups(database, now);
            match read_backup(database, commits, first) {
                Ok(Some(pages)) => AdminResponse::Pages(pages.into_flattened()),
                Ok(None)
                    if database.state().commits == commits
                        && (1..=database.root().pages).contains(&first) =>
                {
                    AdminResponse::Pages(database.read_page(first)?.into())
                }
                Ok(None) => return Ok(AdminProgress::failed("the copy is gone; try again")),
                // It is no fault of the live copy.
                Err(error) => {
                    return Ok(AdminProgress::failed(format_args!("in the copy, {error}")));
                }
            }
        }
        _ => return Ok(AdminProgress::failed("the store has no such request")),
    }))
}

fn snapshot(
    database: &mut Database,
    maintenance: &mut Maintenance,
    has_begun: &mut bool,
    now: Instant,
) -> Result<AdminProgress, Error> {
    if !has_room_for_backups(database) {
        return Ok(AdminProgress::failed(
            "the machine runs from memory, which has no room for a copy",
        ));
    }
    if !core::mem::replace(has_begun, true) {
        maintenance.request_backup(database, now);
    }
    if let Some(due) = maintenance.requested_backup_due() {
        return Ok(AdminProgress::Later(Wake::At(due)));
    }
    let (pages, state) = match database.root().backup {
        Some(backup) => (backup.pages, backup.state),
        // It has never held anything, and is read as it stands.
        None => database.checkpoint().map(|()| (database.root().pages, database.state()))?,
    };
    Ok(AdminProgress::Done(AdminResponse::Snapshot {
        commits: state.commits,
        pages,
        next_offset: state.next_offset,
    }))
}
