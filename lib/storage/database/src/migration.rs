//! The part of the way from schema 2 to 3 that depends on the content: adding up what is stored.
//!
//! `schema-3.sql` leaves a topic in `state.unsummed_topic`. Each commit here moves it on, so a power
//! cut only repeats a page, and the last one clears it.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_sqlite::{self as sqlite, Connection, values};

use crate::footprint;

/// An owner with no more messages than this, each within a page, holds what any device may. Its
/// row is left as it is, so that the table grows by little even on a disk that is full of them.
const FEW_MESSAGES: u64 = 8;
const MAX_OWNERS_PER_COMMIT: u64 = 1024;

/// The topic at which the next page begins, while there is one.
pub(crate) fn next_topic(sql: &Connection) -> Result<Option<String>, sqlite::Error> {
    let select = "SELECT unsummed_topic FROM state WHERE unsummed_topic IS NOT NULL";
    sql.first(select, &[], |row| row.text(0).map(String::from))
}

/// Charges retained messages to their owners, from a topic on, in at most so many changed pages.
pub(crate) fn sum_page(sql: &Connection, from: &str, max_pages: u64) -> Result<(), sqlite::Error> {
    // Each owner may lie in a page of its own, and split it.
    let max_owners = (max_pages / 4).clamp(1, MAX_OWNERS_PER_COMMIT) as usize;
    let (mut sums, mut next) = (BTreeMap::<u64, u64>::new(), None);
    let select = "SELECT retained.owner, owner.retained, octet_length(message.topic), \
                  length(message.properties), length(message.payload), retained.topic \
                  FROM retained CROSS JOIN owner ON owner.id = retained.owner \
                  CROSS JOIN message ON message.id = retained.message \
                  WHERE retained.topic >= ? ORDER BY retained.topic";
    sql.query(select, values![from], |row| {
        if sums.len() >= max_owners {
            next = Some(String::from(row.text(5)?));
            return Ok::<_, sqlite::Error>(Break(()));
        }
        let [owner, messages, topic, properties, payload] = row.integers();
        let bytes = footprint::retained(topic, topic + properties + payload);
        if messages > FEW_MESSAGES || bytes > crate::pages::PAGE_BYTES as u64 {
            *sums.entry(owner).or_default() += bytes;
        }
        Ok(Continue(()))
    })?;
    for (owner, bytes) in sums {
        sql.execute("UPDATE owner SET bytes = bytes + ? WHERE id = ?", values![bytes, owner])?;
    }
    match next {
        Some(topic) => sql.execute("UPDATE state SET unsummed_topic = ?", values![topic.as_str()]),
        None => {
            let update = "UPDATE state SET unsummed_topic = NULL, used_bytes = ?";
            sql.execute(update, values![used_bytes(sql)?])
        }
    }
}

/// It only reads, so it needs no pages.
fn used_bytes(sql: &Connection) -> Result<u64, sqlite::Error> {
    let mut used = 0;
    let select = "SELECT octet_length(topic), length(properties), length(payload) FROM message";
    sql.query(select, &[], |row| {
        used += footprint::message(row.integers::<3>().iter().sum());
        Ok::<_, sqlite::Error>(Continue(()))
    })?;
    sql.query("SELECT octet_length(topic) FROM retained", &[], |row| {
        used += footprint::keyed_row(row.integer(0));
        Ok::<_, sqlite::Error>(Continue(()))
    })?;
    let select = "SELECT (SELECT count(*) FROM queue) + (SELECT count(*) FROM unlogged)";
    Ok(used + sql.integers(select, &[])?.map_or(0, |[rows]| rows * footprint::ROW))
}
