//! What operators ask of the store: what it holds, deletions, a purge, and a copy of the database.

use alloc::vec::Vec;

use bulkhead_database::{Database, Error, has_room_for_backups, read_backup};
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, MAX_DELETED_SESSIONS, NumberRange, TopicCursor, Totals,
};
use bulkhead_ipc::{AdminProgress, Context, Instant, Wake};
use bulkhead_topic::validate_filter;

use crate::commit::commit;
use crate::maintenance::Maintenance;
use crate::monitor::Monitor;
use crate::shards::Shards;
use crate::store::{Decision, Deletion, Store};
use crate::upload::Upload;

/// In one commit, for which every client waits.
const SESSIONS_PER_STEP: usize = 64;
const SET_ASIDE_PER_STEP: u32 = 512;
const NO_LINK: &str = "the store has no queue for a link with that name";

pub fn handle(
    request: &mut AdminRequest,
    store: &mut Store,
    maintenance: &mut Maintenance,
    monitor: &mut Monitor,
    upload: &mut Upload,
    shards: &mut Shards,
    context: &Context,
) -> Result<AdminProgress, Error> {
    let (now, unix_ms) = (context.now, context.unix_time().as_millis() as u64);
    store.set_time(unix_ms);
    Ok(AdminProgress::Done(match request {
        AdminRequest::Sessions { pattern, after } => store.list_sessions(pattern, *after)?,
        AdminRequest::StoredSessions { query, after } => {
            store.inspect(|it| it.sessions(query, *after))?
        }
        AdminRequest::NamedSessions(names) => store.inspect(|it| it.named_sessions(names))?,
        &mut AdminRequest::Peek { session, messages, payload_bytes } => {
            store.inspect(|it| it.peek(session, messages, payload_bytes))?
        }
        AdminRequest::Retained { filter, .. } | AdminRequest::DeleteRetained { filter, .. }
            if validate_filter(filter).is_err() =>
        {
            return Ok(AdminProgress::failed("the filter is not valid"));
        }
        AdminRequest::Retained { filter, from } => store.inspect(|it| it.retained(filter, from))?,
        AdminRequest::Usage => match monitor.usage(store, unix_ms)? {
            Some(usage) => AdminResponse::Usage(usage),
            None => return Ok(AdminProgress::Later(Wake::Now)),
        },
        AdminRequest::Warnings => AdminResponse::Warnings(Monitor::warnings(store)?),
        AdminRequest::StoreRejections(pattern) => {
            store.inspect(|it| it.rejections(pattern, now.as_millis()))?
        }
        AdminRequest::SetAside { link, range, payload_bytes } => {
            let Some(link) = store.inspect(|it| it.link_named(link))? else {
                return Ok(AdminProgress::failed(NO_LINK));
            };
            store.inspect(|it| it.set_aside(link, *range, *payload_bytes))?
        }
        _ if !store.is_writable() => return Ok(AdminProgress::failed("the disk takes no writes")),
        AdminRequest::Import(piece) => return upload.take(piece, store, shards, context),
        AdminRequest::Purge { login, identity, done } => {
            if !delete(store, shards, |store| store.purge(*login, identity, done))? {
                return Ok(AdminProgress::Later(Wake::Now));
            }
            maintenance.begin_erasure(store.database(), now)?;
            AdminResponse::Purged(done.clone())
        }
        AdminRequest::DeleteSessions { ids, .. } if ids.len() > MAX_DELETED_SESSIONS => {
            return Ok(AdminProgress::failed("too many sessions for one request"));
        }
        AdminRequest::DeleteSessions { ids, away_for_s, done } => {
            done.add(delete(store, shards, |store| delete_sessions(store, ids, *away_for_s))?);
            if !ids.is_empty() {
                return Ok(AdminProgress::Later(Wake::Now));
            }
            AdminResponse::DeletedSessions(*done)
        }
        AdminRequest::DeleteRetained { filter, from, latest } => {
            delete(store, shards, |store| delete_retained(store, filter, from, *latest))?
        }
        AdminRequest::SendAgain { link, range, done } => {
            return decide(store, shards, (link, range), Decision::SendAgain, done);
        }
        AdminRequest::DeleteSetAside { link, range, done } => {
            return decide(store, shards, (link, range), Decision::Delete, done);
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

/// Runs one step of a deletion in a transaction of its own.
fn delete<T>(
    store: &mut Store,
    shards: &mut Shards,
    step: impl FnOnce(&mut Store) -> Result<T, Error>,
) -> Result<T, Error> {
    // Zeroing what it deletes may take most of the log.
    store.database().checkpoint()?;
    (step(store).and_then(|outcome| commit(store, shards).map(|()| outcome)))
        .inspect_err(|_| store.roll_back())
}

/// Takes those that it has dealt with out of `ids`.
fn delete_sessions(
    store: &mut Store,
    ids: &mut Vec<u64>,
    away_for_s: Option<u64>,
) -> Result<Totals, Error> {
    let mut deleted = Totals::default();
    for _ in 0..SESSIONS_PER_STEP {
        let Some(id) = ids.pop() else { break };
        if let Some((session, totals)) = store.inspect(|it| it.deletable(id, away_for_s))? {
            store.delete(Deletion::Session(session))?;
            deleted.add(totals);
        }
        if store.is_transaction_large() {
            break;
        }
    }
    Ok(deleted)
}

fn delete_retained(
    store: &mut Store,
    filter: &str,
    from: &TopicCursor,
    latest: u64,
) -> Result<AdminResponse, Error> {
    let (page, mut next) = store.inspect(|it| it.deletable_retained(filter, from, latest))?;
    let (mut messages, mut bytes) = (0, 0);
    for found in page {
        if messages > 0 && store.is_transaction_large() {
            next = Some(found.place);
            break;
        }
        store.delete(Deletion::Retained(found.topic))?;
        (messages, bytes) = (messages + 1, bytes + found.bytes);
    }
    Ok(AdminResponse::DeletedRetained { messages, bytes, next })
}

/// Does one step for the messages that a link has set aside, and counts them in `done`.
fn decide(
    store: &mut Store,
    shards: &mut Shards,
    (link, range): (&str, &mut NumberRange),
    decision: Decision,
    done: &mut u64,
) -> Result<AdminProgress, Error> {
    let Some(link) = store.inspect(|it| it.link_named(link))? else {
        return Ok(AdminProgress::failed(NO_LINK));
    };
    // Otherwise one that is refused again would be sent again and again.
    range.last = range.last.min(store.last_position().map_or(0, |last| last.get()));
    let count = delete(store, shards, |store| {
        let mut count = 0;
        while count < SET_ASIDE_PER_STEP && !store.is_transaction_large() {
            match store.decide(link, *range, decision)? {
                0 => break,
                more => count += more,
            }
        }
        Ok(count)
    })?;
    *done += u64::from(count);
    Ok(match count {
        0 => AdminProgress::Done(AdminResponse::Count(*done)),
        _ => AdminProgress::Later(Wake::Now),
    })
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
