//! What a shard may ask of a bridge's session, beyond what it asks of a client's.

use bulkhead_protocol_mqtt::store::{Answer, NEVER, Options, SessionId};
use bulkhead_sqlite::values;

use crate::store::key;
use crate::store::links::upkeep;
use crate::store::queues::{LinkRow, Queue, scans};
use crate::store::reply::{Failure, Reply};
use crate::store::sessions::{Holder, Open, Sessions};
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;

/// `key` is a link's, of any kind.
pub fn open(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
    key: &[u8],
    opener: Holder,
) -> Result<Reply, Failure> {
    let routes = sessions.routes().clone();
    let route = routes.iter().find(|route| route.is_bridge() && *route.key == *key);
    upkeep::follow(txn, sessions, wills, route.ok_or(Failure::NoSession)?)?;
    let opener = Some(opener);
    let open = Open { owner: None, listener: u8::MAX, holder: None, opener, expiry_s: NEVER };
    sessions.open(txn, wills, key, open)
}

/// Refuses any other session than a bridge's.
pub fn locate(
    txn: &Transaction,
    sessions: &Sessions,
    id: SessionId,
) -> Result<(Queue, LinkRow), Failure> {
    let queue = Queue::load(txn.sql(), sessions.locate(id)?)?;
    let link = LinkRow::find(txn.sql(), queue.session)?.filter(|_| !key::is_export(&queue.key));
    Ok((queue, link.ok_or(Failure::NoSession)?))
}

/// The peer has lost its session.
pub fn reset(txn: &mut Transaction, sessions: &mut Sessions, id: SessionId) -> Result<(), Failure> {
    let (mut queue, _) = locate(txn, sessions, id)?;
    let routes = sessions.routes().clone();
    let route = routes.iter().find(|route| route.key == queue.key).ok_or(Failure::NoSession)?;
    txn.begin()?;
    // Whatever has been published since this one is on its way anyway.
    let select = "SELECT position FROM queue WHERE session = ? AND NOT is_released \
                  AND NOT is_retained ORDER BY position LIMIT 1";
    let first_queued = txn.sql().integers(select, values![queue.session])?.map(|[at]| at);
    for (filter, qos) in &route.filters {
        let (options, below) =
            (Options::new(*qos, true, true, 0), first_queued.filter(|_| *qos > 0));
        scans::restart_for_bridge(txn, &mut queue, filter, options, below)?;
    }
    let session = queue.session;
    queue.save(txn)?;
    Ok(sessions.receipts(txn).release_all(session)?)
}

pub fn keep_state(
    txn: &mut Transaction,
    sessions: &Sessions,
    id: SessionId,
    state: &[u8],
) -> Result<(), Failure> {
    let (_, link) = locate(txn, sessions, id)?;
    txn.begin()?;
    Ok(link.set_state(txn.sql(), state)?)
}

pub fn state(txn: &Transaction, sessions: &Sessions, id: SessionId) -> Result<Reply, Failure> {
    let (_, link) = locate(txn, sessions, id)?;
    Ok(Reply { tail: Some(link.state(txn.sql())?), ..Answer::BridgeState.into() })
}
