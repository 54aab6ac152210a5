//! Makes the links' sessions and their subscriptions what the settings say.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::ControlFlow::Continue;

use bulkhead_protocol_mqtt::store::Options;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::SessionRow;
use crate::store::queues::{LinkRow, Queue, scans};
use crate::store::reply::Failure;
use crate::store::routes::Route;
use crate::store::sessions::{Sessions, note_left_now};
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;
use crate::store::{key, receipts};

/// It writes only what differs, and says whether there was room for all.
pub fn follow_settings(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
) -> Result<bool, Failure> {
    let (routes, mut has_room) = (sessions.routes().clone(), true);
    for link in LinkRow::all(txn.sql())? {
        let queue = Queue::load(txn.sql(), link.session)?;
        if routes.iter().all(|route| route.key != queue.key) {
            retire(txn, sessions, wills, link, &queue)?;
        }
    }
    for route in routes.iter() {
        match follow(txn, sessions, wills, route) {
            Err(Failure::Full) => has_room = false,
            other => _ = other?,
        }
    }
    Ok(has_room)
}

/// For a link that the settings lack. That may be a mistake, such as an old image, so whatever was
/// acknowledged stays.
fn retire(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
    link: LinkRow,
    queue: &Queue,
) -> Result<(), Failure> {
    let kept = queue.size().messages + queue.retained() + link.set_aside;
    if !link.is_removed {
        txn.begin()?;
        sessions.evict(txn, queue)?;
        note_left_now(txn, link.session)?;
        LinkRow { is_removed: true, ..link }.save(txn.sql())?;
        if kept > 0 {
            let name = key::link_name(&queue.key).unwrap_or_default();
            log::warn!("the settings lack the link {name:?}, whose {kept} messages are kept");
        }
    }
    // A bridge that returns needs to know what its peer's session holds.
    if kept == 0
        && !receipts::has_any(txn.sql(), link.session)?
        && link.state(txn.sql())?.is_empty()
    {
        sessions.remove(txn, wills, link.session)?;
    }
    Ok(())
}

/// Gives the link's session.
pub fn follow(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
    route: &Route,
) -> Result<SessionRow, Failure> {
    let session = match sessions.find(txn.sql(), &route.key)? {
        Some(session) => session,
        None => sessions.create_link(txn, wills, &route.key)?,
    };
    let (link, stored) = (LinkRow::find(txn.sql(), session)?, stored_filters(txn.sql(), session)?);
    let is_back = link.is_none_or(|link| link.is_removed);
    if !is_back && stored == route.filters {
        return Ok(session);
    }
    txn.begin_adding_reserved(route.filters.iter().map(|(filter, _)| filter.len()).sum(), 0)?;
    LinkRow { is_removed: false, ..link.unwrap_or(LinkRow::new(session)) }.save(txn.sql())?;
    let mut queue = Queue::load(txn.sql(), session)?;
    for (filter, _) in stored.iter().filter(|(old, _)| route.filters.iter().all(|it| it.0 != *old))
    {
        sessions.set_link_filter(txn, &mut queue, &Rc::new(filter.clone().into()), None)?;
        scans::cancel(txn, &mut queue, filter)?;
    }
    for wanted @ (filter, qos) in &route.filters {
        if !is_back && stored.contains(wanted) {
            continue;
        }
        let options = Options::new(*qos, route.is_bridge(), true, 0);
        sessions.set_link_filter(
            txn,
            &mut queue,
            &Rc::new(filter.clone().into()),
            Some(options),
        )?;
        if route.is_bridge() {
            scans::restart_for_bridge(txn, &mut queue, filter, options, None)?;
        }
    }
    // Its shard has the former subscriptions.
    sessions.evict(txn, &queue)?;
    queue.save(txn)?;
    Ok(session)
}

fn stored_filters(sql: &Connection, session: SessionRow) -> Result<Vec<(String, u8)>, Error> {
    let mut filters = Vec::new();
    let select = "SELECT filter, qos FROM subscription WHERE session = ? ORDER BY filter";
    sql.query(select, values![session], |row| {
        filters.push((row.text(0)?.into(), row.integer(1) as u8));
        Ok::<_, Error>(Continue(()))
    })?;
    Ok(filters)
}
