//! A publish as one record: it reaches all of its queues, its retained topic and the telemetry log,
//! or none of them.

use alloc::vec::Vec;

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Notice, Position, Publisher, RecordId};
use bulkhead_sqlite::Error;

use crate::store::columns::{Expiry, MessageId};
use crate::store::queues::{self, Entry};
use crate::store::reply::Failure;
use crate::store::retained::{self, Retained};
use crate::store::sessions::Sessions;
use crate::store::telemetry::Backlog;
use crate::store::transaction::Transaction;
use crate::store::wills::{DueWill, UnroutedWill, Wills};
use crate::store::{messages, receipts};

pub fn publish(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    publisher: Publisher,
    message: &Message<'_>,
) -> Result<(), Failure> {
    write(txn, sessions, backlog, publisher, message, false)
}

/// A message that `is_will` took its room when it was stored, so no limit refuses it now.
fn write(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    publisher: Publisher,
    message: &Message<'_>,
    is_will: bool,
) -> Result<(), Failure> {
    let Message { topic, payload, qos, retain, expires_ms, properties } = *message;
    let subscribers = match qos {
        0 => Vec::new(),
        _ => sessions.subscribers(topic, publisher.session.get())?,
    };
    let is_logged = backlog.wants(topic);
    let replaced = if retain { retained::find(txn.sql(), topic)? } else { None };
    let is_retained = retain && !payload.is_empty();
    let is_passed_on = is_logged || !subscribers.is_empty();
    if !is_passed_on && !is_retained && replaced.is_none() {
        return Ok(());
    }

    // All that can refuse the message comes before the first write.
    let bytes = message.content_bytes() as u64;
    for subscriber in &subscribers {
        if !is_will && queues::refuses(txn.sql(), subscriber.session, bytes)? {
            return Err(Failure::Full);
        }
    }
    if !is_will
        && ((is_logged && !backlog.has_room(txn))
            || (is_retained && !retained::is_within_limit(txn.sql(), publisher, replaced)?))
    {
        return Err(Failure::Full);
    }
    // A full store still takes what frees as much as it adds.
    let freed_bytes =
        replaced.map_or(Ok(0), |old| messages::payload_bytes(txn.sql(), old.message))?;
    let grows = is_passed_on || (is_retained && freed_bytes < payload.len() + properties.len());
    if grows && !is_will {
        txn.begin_adding(message.content_bytes(), subscribers.len())?;
    } else {
        txn.begin()?;
    }

    let position = txn.counters.next_position();
    let (id, expiry) = (MessageId(position.get()), Expiry(expires_ms));
    txn.schedule.add_expiry(expiry);
    let mut references = u64::from(is_retained) + u64::from(is_logged);
    for subscriber in &subscribers {
        let entry =
            Entry { position, message: id, bytes, expiry, delivery: subscriber.delivery(qos) };
        references += u64::from(queues::enqueue(txn, subscriber.session, entry)?);
    }
    if retain {
        let new = Retained { message: id, owner: publisher.owner, qos, expiry };
        retained::replace(txn, topic, replaced, is_retained.then_some(new))?;
    }
    if is_logged {
        backlog.push(txn, id)?;
    }
    Ok(messages::insert(txn, id, message, publisher.affinity, references)?)
}

/// For QoS 2. If the publisher's session holds the packet id already, it only gives that record.
pub fn publish_once(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    publisher: Publisher,
    message: &Message<'_>,
    packet_id: PacketId,
    record: RecordId,
) -> Result<Option<RecordId>, Failure> {
    let session = publisher.session.get().and_then(|id| sessions.locate(id).ok());
    let session = session.ok_or(Failure::Full)?;
    if let Some(first) = receipts::find(txn.sql(), session, packet_id)? {
        return Ok(Some(first));
    }
    // Nothing may be refused once the message is in.
    txn.begin_adding(0, 1)?;
    publish(txn, sessions, backlog, publisher, message)?;
    receipts::insert(txn.sql(), session, packet_id, record)?;
    Ok(None)
}

/// Gives a position at or after the will's, unless it could not be stored.
pub fn publish_will(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    will: &DueWill,
) -> Result<Option<Position>, Error> {
    let message = Message::parse(&will.message).expect("it was parsed when it became due");
    match write(txn, sessions, backlog, will.publisher, &message, true) {
        Ok(()) => Ok(txn.counters.last_position()),
        Err(Failure::Full | Failure::NoSession) => Ok(None),
        Err(Failure::Sql(error)) => Err(error),
    }
}

pub fn publish_due_wills(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    wills: &mut Wills,
) -> Result<(), Error> {
    for will in wills.take_due() {
        let position = publish_will(txn, sessions, backlog, &will)?;
        let notice = Notice::Will { position: position.into(), affinity: will.publisher.affinity };
        wills.route_after_commit(UnroutedWill { notice, message: will.message });
    }
    Ok(())
}
