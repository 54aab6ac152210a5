//! An export's way through its queue. Reading writes nothing, and what is taken goes by the range.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::ControlFlow::{self, Break, Continue};

use bulkhead_protocol_mqtt::export::{self, PIECE_BYTES};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::{self, Expiry, MAX_INTEGER, MessageId, Owner, SessionRow, Size};
use crate::store::queues::queue::Queue;
use crate::store::transaction::Transaction;
use crate::store::{contributions, messages};

/// What one step removes at most. What is deleted is zeroed, which takes room in the write-ahead log.
const STEP: Size = Size { messages: 512, bytes: 64 << 10 };

/// A message as an export is shown it.
pub struct Shown<'a> {
    pub id: export::MessageId,
    pub unix_ms: u64,
    /// Of its whole encoding.
    pub bytes: usize,
    /// The first [`PIECE_BYTES`] of that, in parts.
    pub start: &'a [&'a [u8]],
}

/// Visits the entries beyond `after`, in order. One that has expired comes without its message.
pub fn visit(
    txn: &Transaction,
    (session, owner): (SessionRow, Owner),
    after: Option<Position>,
    mut visit: impl FnMut(Position, Option<Shown<'_>>) -> ControlFlow<()>,
) -> Result<(), Error> {
    // SQLite would load a large message whole.
    let select = "SELECT position, nonce, queue.expires_ms, message, unix_ms, message.qos, retain, \
                  message.expires_ms, CASE WHEN bytes <= ?3 THEN topic END, \
                  CASE WHEN bytes <= ?3 THEN message.properties END, \
                  CASE WHEN bytes <= ?3 THEN payload END \
                  FROM queue CROSS JOIN message ON id = message \
                  WHERE session = ?1 AND position > ?2 ORDER BY position";
    let max_small_bytes = PIECE_BYTES - Message::MAX_HEAD_BYTES;
    txn.sql().query(select, values![session, bound(after), max_small_bytes as u64], |row| {
        let [position, nonce, last_ms, stored, unix_ms, qos, retain, expires_ms] = row.integers();
        let position = columns::position(position)?;
        if Expiry(last_ms).has_passed(txn.now_ms()) {
            return Ok(visit(position, None));
        }
        // Two links that store into one stream must not have their messages taken for repeats.
        let id = export::MessageId::new(nonce ^ owner.0, position);
        let (topic, properties, payload) = (row.text(8)?, row.bytes(9)?, row.bytes(10)?);
        let message =
            Message { topic, payload, qos: qos as u8, retain: retain != 0, expires_ms, properties };
        if topic.is_empty() || message.content_bytes() > max_small_bytes {
            let (piece, bytes) = messages::read_part(txn.sql(), MessageId(stored), 0, PIECE_BYTES)?;
            return Ok(visit(position, Some(Shown { id, unix_ms, bytes, start: &[&piece] })));
        }
        let head = message.head();
        let (bytes, start) = (head.len() + message.content_bytes(), &message.parts(&head));
        Ok(visit(position, Some(Shown { id, unix_ms, bytes, start })))
    })
}

/// The message of an entry, unless that has expired or is gone.
pub fn find(
    txn: &Transaction,
    session: SessionRow,
    at: Position,
) -> Result<Option<MessageId>, Error> {
    let select = "SELECT message, expires_ms FROM queue WHERE session = ? AND position = ?";
    let found = txn.sql().integers(select, values![session, at.get()])?;
    let live = found.filter(|&[_, last_ms]| !Expiry(last_ms).has_passed(txn.now_ms()));
    Ok(live.map(|[message, _]| MessageId(message)))
}

pub fn next_position(
    sql: &Connection,
    session: SessionRow,
    after: Option<Position>,
) -> Result<Option<Position>, Error> {
    let select =
        "SELECT position FROM queue WHERE session = ? AND position > ? ORDER BY position LIMIT 1";
    Ok(sql.integers(select, values![session, bound(after)])?.and_then(|[at]| Position::new(at)))
}

/// Removes one step's worth of the entries up to `through`, and gives their number.
pub fn remove_through(
    txn: &mut Transaction,
    queue: &mut Queue,
    through: Position,
) -> Result<u32, Error> {
    let (mut plain, mut others) = (Vec::new(), Vec::new());
    let (mut size, mut plain_size, mut plain_charge) = (Size::default(), Size::default(), 0);
    // For each publisher, its rows and their charge.
    let mut counted = BTreeMap::<u64, (u64, u64)>::new();
    let select = "SELECT position, bytes, charge, publisher, \
                  message = position AND sent = 0 AND NOT is_retained \
                  AND ifnull(length(properties), 0) = 0 \
                  FROM queue WHERE session = ? AND position <= ? ORDER BY position";
    txn.sql().query(select, values![queue.session, bound(Some(through))], |row| {
        let [position, bytes, charge, publisher, is_plain] = row.integers();
        if is_plain == 0 {
            others.push(columns::position(position)?);
        } else {
            plain.push((MessageId(position), bytes));
            (plain_size, plain_charge) =
                (plain_size.plus(Size::of_one(bytes)), plain_charge + charge);
            let (rows, sum) = counted.entry(publisher).or_default();
            (*rows, *sum) = (*rows + 1, *sum + charge);
        }
        size = size.plus(Size::of_one(bytes));
        let has_room = size.messages < STEP.messages && size.bytes < STEP.bytes;
        Ok::<_, Error>(if has_room { Continue(()) } else { Break(()) })
    })?;
    others.into_iter().try_for_each(|at| queue.remove(txn, at))?;
    if let Some(&(MessageId(last), _)) = plain.last() {
        queue.remove_plain(txn, last, plain_size, plain_charge)?;
        for (publisher, (rows, charge)) in counted {
            contributions::remove_rows(txn, queue.session.0, publisher, rows, charge)?;
        }
        messages::drop_references(txn, &plain)?;
    }
    Ok(size.messages as u32)
}

fn bound(position: Option<Position>) -> u64 {
    position.map_or(0, Position::get).min(MAX_INTEGER)
}
