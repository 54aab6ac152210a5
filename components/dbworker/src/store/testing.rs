//! What the parts' tests share: an empty database, and rows that stand in for the parts above.

use std::cell::RefCell;
use std::rc::Rc;

use bulkhead_database::{COPIES, Database, Disk};
use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_ipc::Context;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_sqlite::values;

use crate::store::columns::{MessageId, SessionRow};
use crate::store::transaction::{Capacity, Transaction};
use crate::store::{memory, messages};

/// It has begun, at the Unix time of one second, on a disk with room for 1 MiB.
pub fn transaction() -> Transaction {
    let mut volumes = Vec::from(COPIES.map(|copy| (copy, 256)));
    volumes.push((Volume::Journal, 256));
    let disk: Disk = Rc::new(RefCell::new(ModelDisk::new(&volumes)));
    let heap = Context::seeded(0).heap;
    let database = Database::open(&disk, memory::budget(&heap)).unwrap();
    let mut txn = Transaction::new(database, heap).unwrap();
    txn.set_time(1000);
    txn.capacity = Capacity { disk: 1 << 20, heap: 1 << 20 };
    txn.begin().unwrap();
    txn
}

pub fn session(txn: &mut Transaction, key: &[u8]) -> SessionRow {
    let session = SessionRow(txn.counters.next_position().get());
    let insert = "INSERT INTO session (id, key, max_messages, max_bytes, refuses) \
                  VALUES (?, ?, 0, 0, 0)";
    txn.sql().execute(insert, values![session, key]).unwrap();
    session
}

pub fn message(txn: &mut Transaction, topic: &str, references: u64) -> MessageId {
    let id = MessageId(txn.counters.next_position().get());
    let message = Message { topic, payload: b"x", qos: 1, retain: true, ..Message::default() };
    messages::insert(txn, id, &message, 0, references).unwrap();
    id
}

pub fn is_stored(txn: &Transaction, message: MessageId) -> bool {
    messages::content_bytes(txn.sql(), message).unwrap() > 0
}
