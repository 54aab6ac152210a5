//! The tables `message` and `shared`. A payload is stored once, and goes with its last reference:
//! from a queue, from a retained topic, or from the backlog of the telemetry log.

use alloc::borrow::Cow;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_database::{PAGE_BYTES, footprint};
use bulkhead_ipc::{Shared, join};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::MessageId;
use crate::store::delivery::Delivery;
use crate::store::transaction::Transaction;

pub struct Stored {
    /// A [`Message`].
    pub tail: Shared,
    pub unix_ms: u64,
    pub affinity: u32,
}

/// A message without references is not stored.
pub fn insert(
    txn: &mut Transaction,
    id: MessageId,
    message: &Message<'_>,
    affinity: u32,
    references: u64,
) -> Result<(), Error> {
    if references == 0 {
        return Ok(());
    }
    let Message { topic, payload, qos, retain, expires_ms, properties } = *message;
    txn.counters.stored_messages += 1;
    txn.counters.take(footprint::message(message.content_bytes() as u64));
    txn.sql().execute(
        "INSERT INTO message VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        values![id, txn.now_ms(), qos, retain, topic, expires_ms, properties, payload, affinity],
    )?;
    if references > 1 {
        txn.sql().execute("INSERT INTO shared VALUES (?, ?)", values![id, references])?;
    }
    Ok(())
}

/// As it was published, or else as one session is to get it.
pub fn read(
    txn: &Transaction,
    id: MessageId,
    delivery: Option<Delivery<'_>>,
) -> Result<Stored, Error> {
    let copy = |parts: &[&[u8]]| join(parts, txn.heap()).map_err(|_| Error::NoMemory);
    let select = "SELECT unix_ms, qos, retain, expires_ms, origin, topic, properties, payload \
                  FROM message WHERE id = ?";
    let found = txn.sql().first(select, values![id], |row| {
        let [unix_ms, qos, retain, expires_ms, affinity] = row.integers();
        let (topic, payload) = (row.text(5)?, row.bytes(7)?);
        let (mut qos, mut retain) = (qos as u8, retain != 0);
        let mut properties = Cow::from(row.bytes(6)?);
        if let Some(delivery) = delivery {
            qos = delivery.qos;
            retain = delivery.is_retained || (retain && delivery.keeps_retain);
            if !delivery.properties.is_empty() {
                properties = Rc::unwrap_or_clone(copy(&[&properties, delivery.properties])?).into();
            }
        }
        let message = Message { topic, payload, qos, retain, expires_ms, properties: &properties };
        let tail = copy(&message.parts(&message.head()))?;
        Ok(Stored { tail, unix_ms, affinity: affinity as u32 })
    });
    found?.ok_or(Error::Corrupt)
}

/// Up to so many bytes of the message's encoding, from `offset` on, and the length of the whole. It
/// needs no memory for the rest.
pub fn read_part(
    sql: &Connection,
    id: MessageId,
    offset: usize,
    max_bytes: usize,
) -> Result<(Vec<u8>, usize), Error> {
    let select = "SELECT qos, retain, expires_ms, octet_length(topic), length(properties), \
                  length(payload) FROM message WHERE id = ?";
    let [qos, retain, expires_ms, lengths @ ..] =
        sql.integers::<6>(select, values![id])?.ok_or(Error::Corrupt)?;
    let lengths = lengths.map(|bytes| bytes as usize);
    let message = Message { qos: qos as u8, retain: retain != 0, expires_ms, ..Message::default() };
    let head = message.head_for(lengths[0], lengths[1]);
    let whole_bytes = head.len() + lengths.iter().sum::<usize>();
    let (start, end) = (offset.min(whole_bytes), (offset + max_bytes).min(whole_bytes));
    let mut part = Vec::new();
    part.try_reserve_exact(end - start).map_err(|_| Error::NoMemory)?;
    part.extend_from_slice(&head[start.min(head.len())..end.min(head.len())]);
    part.resize(end - start, 0);
    let mut column_start = head.len();
    for (column, bytes) in [c"topic", c"properties", c"payload"].into_iter().zip(lengths) {
        let (from, to) = (start.max(column_start), end.min(column_start + bytes));
        if from < to {
            let into = &mut part[from - start..to - start];
            sql.read_part((c"message", column, id.0), from - column_start, into)?;
        }
        column_start += bytes;
    }
    Ok((part, whole_bytes))
}

pub fn topic(sql: &Connection, id: MessageId) -> Result<String, Error> {
    let select = "SELECT topic FROM message WHERE id = ?";
    sql.first(select, values![id], |row| row.text(0).map(String::from))?.ok_or(Error::Corrupt)
}

/// Of its topic, properties and payload. It is zero for a message that is gone.
pub fn content_bytes(sql: &Connection, id: MessageId) -> Result<u64, Error> {
    let select =
        "SELECT octet_length(topic), length(properties), length(payload) FROM message WHERE id = ?";
    Ok(sql.integers::<3>(select, values![id])?.map_or(0, |lengths| lengths.iter().sum()))
}

/// A message without a row in `shared` has one reference.
pub fn add_reference(sql: &Connection, id: MessageId) -> Result<(), Error> {
    let upsert = "INSERT INTO shared VALUES (?, 2) ON CONFLICT DO UPDATE SET holders = holders + 1";
    sql.execute(upsert, values![id])
}

pub fn drop_reference(txn: &mut Transaction, id: MessageId) -> Result<(), Error> {
    let select = "SELECT holders FROM shared WHERE message = ?";
    let statement = match txn.sql().integers(select, values![id])? {
        None => return delete(txn, id),
        Some([..=2]) => "DELETE FROM shared WHERE message = ?",
        Some(_) => "UPDATE shared SET holders = holders - 1 WHERE message = ?",
    };
    txn.sql().execute(statement, values![id])
}

/// Like [`drop_reference`], for messages in the order of their ids, each with its [`content_bytes`].
/// Small ones that follow one another, and have no other reference, go with one statement.
pub fn drop_references(txn: &mut Transaction, messages: &[(MessageId, u64)]) -> Result<(), Error> {
    let is_small = |bytes: u64| bytes < PAGE_BYTES as u64;
    let runs = messages
        .chunk_by(|one, next| one.0.0 + 1 == next.0.0 && is_small(one.1) && is_small(next.1));
    for run in runs {
        let range = values![run[0].0, run[run.len() - 1].0];
        let select = "SELECT message FROM shared WHERE message BETWEEN ? AND ? LIMIT 1";
        if !is_small(run[0].1) || txn.sql().integers::<1>(select, range)?.is_some() {
            run.iter().try_for_each(|&(id, _)| drop_reference(txn, id))?;
            continue;
        }
        txn.counters.free(run.iter().map(|&(_, bytes)| footprint::message(bytes)).sum());
        txn.sql().execute("DELETE FROM message WHERE id BETWEEN ? AND ?", range)?;
    }
    let small = messages.iter().filter(|&&(_, bytes)| is_small(bytes));
    txn.reserve_zeroing(small.map(|&(_, bytes)| footprint::queued(bytes) as usize).sum());
    Ok(())
}

/// Its pages are zeroed, unless that would keep the transaction from ever fitting in the log.
fn delete(txn: &mut Transaction, id: MessageId) -> Result<(), Error> {
    let delete = "DELETE FROM message WHERE id = ?";
    let bytes = content_bytes(txn.sql(), id)?;
    txn.counters.free(footprint::message(bytes));
    if txn.reserve_zeroing(bytes as usize) {
        return txn.sql().execute(delete, values![id]);
    }
    txn.sql().run_script(c"PRAGMA secure_delete = FAST")?;
    let outcome = txn.sql().execute(delete, values![id]);
    txn.sql().run_script(c"PRAGMA secure_delete = ON").and(outcome)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn a_message_goes_with_its_last_reference() {
        for references in 1..=3 {
            let mut txn = testing::transaction();
            let id = testing::message(&mut txn, "t", references);
            add_reference(txn.sql(), id).unwrap();
            for _ in 0..=references {
                assert!(testing::is_stored(&txn, id));
                drop_reference(&mut txn, id).unwrap();
            }
            assert!(!testing::is_stored(&txn, id));
        }
    }

    #[test]
    fn a_delivery_has_its_own_qos_retain_flag_and_identifiers() {
        let mut txn = testing::transaction();
        let id = testing::message(&mut txn, "t", 1);
        let delivery =
            Delivery { qos: 2, is_retained: false, keeps_retain: false, properties: b"\x0b\x07" };
        let stored = read(&txn, id, Some(delivery)).unwrap();
        let message = Message::parse(&stored.tail).unwrap();
        assert_eq!((message.qos, message.retain, message.properties), (2, false, &b"\x0b\x07"[..]));
    }
}
