//! The table `retained`: retained messages in the order of their topics.

use alloc::rc::Rc;
use alloc::string::String;
use core::num::NonZeroU64;
use core::ops::ControlFlow::{self, Break, Continue};

use bulkhead_database::footprint;
use bulkhead_protocol_mqtt::store::{Answer, Item, PAGE_MESSAGES, Publisher};
use bulkhead_sqlite::{Connection, Error, Row, values};
use bulkhead_topic::matches;

use crate::store::columns::{Expiry, MessageId, Owner};
use crate::store::reply::{Failure, Page, Reply};
use crate::store::transaction::Transaction;
use crate::store::{messages, owners};

/// The topics that one page may look at, whether they match or not.
pub const MAX_TOPICS_SCANNED: usize = 512;

/// A topic's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retained {
    pub message: MessageId,
    pub owner: Option<NonZeroU64>,
    pub qos: u8,
    pub expiry: Expiry,
}

impl Retained {
    fn read(row: &Row<'_>) -> Self {
        let [message, owner, qos, expires_ms] = row.integers();
        let (message, owner) = (MessageId(message), NonZeroU64::new(owner));
        Self { message, owner, qos: qos as u8, expiry: Expiry(expires_ms) }
    }
}

pub fn find(sql: &Connection, topic: &str) -> Result<Option<Retained>, Error> {
    let select = "SELECT message, owner, qos, expires_ms FROM retained WHERE topic = ?";
    sql.first(select, values![topic], |row| Ok(Retained::read(row)))
}

/// Whether the publisher's limit lets it put a message in the place of `old`.
pub fn is_within_limit(
    sql: &Connection,
    publisher: Publisher,
    old: Option<Retained>,
) -> Result<bool, Error> {
    let Some(owner) = publisher.owner else { return Ok(true) };
    let is_own = old.is_some_and(|old| old.owner == Some(owner));
    Ok(is_own || owners::find(sql, Owner(owner.get()))?.retained < publisher.max_retained.into())
}

/// What its owner is charged for it.
pub fn charge(sql: &Connection, topic: &str, retained: Retained) -> Result<u64, Error> {
    Ok(footprint::retained(topic.len() as u64, messages::content_bytes(sql, retained.message)?))
}

/// `old` is what [`find`] gives for the topic, and `new` comes with its [`charge`]. The caller
/// counts the reference to the new message.
pub fn replace(
    txn: &mut Transaction,
    topic: &str,
    old: Option<Retained>,
    new: Option<(Retained, u64)>,
) -> Result<(), Error> {
    let count = txn.counters.retained_messages + u64::from(new.is_some());
    txn.counters.retained_messages = count.saturating_sub(old.is_some().into());
    let (row_bytes, mut refund) = (footprint::keyed_row(topic.len() as u64), None);
    if let Some(old) = old {
        refund = old.owner.zip(Some(charge(txn.sql(), topic, old)?));
        txn.counters.free(row_bytes);
        messages::drop_reference(txn, old.message)?;
    }
    if new.is_some() {
        txn.counters.take(row_bytes);
    }
    let charge = new.and_then(|(new, charge)| new.owner.zip(Some(charge)));
    if refund != charge {
        if let Some((owner, bytes)) = refund {
            owners::remove_retained(txn.sql(), Owner(owner.get()), bytes)?;
        }
        if let Some((owner, bytes)) = charge {
            owners::add_retained(txn.sql(), Owner(owner.get()), bytes)?;
        }
    }
    match new {
        Some((Retained { message, owner, qos, expiry }, _)) => txn.sql().execute(
            "INSERT OR REPLACE INTO retained VALUES (?, ?, ?, ?, ?)",
            values![topic, message, qos, owner.map_or(0, NonZeroU64::get), expiry],
        ),
        None => txn.sql().execute("DELETE FROM retained WHERE topic = ?", values![topic]),
    }
}

/// The message that expires first, and its last Unix millisecond.
pub fn first_to_expire(sql: &Connection) -> Result<Option<(u64, MessageId)>, Error> {
    let select = "SELECT expires_ms, message FROM retained \
                  WHERE expires_ms > 0 ORDER BY expires_ms LIMIT 1";
    Ok(sql.integers(select, &[])?.map(|[last_ms, message]| (last_ms, MessageId(message))))
}

pub fn expire(txn: &mut Transaction, message: MessageId) -> Result<(), Failure> {
    let topic = messages::topic(txn.sql(), message)?;
    let old =
        find(txn.sql(), &topic)?.filter(|old| old.message == message).ok_or(Error::Corrupt)?;
    txn.begin()?;
    txn.counters.expired_messages += 1;
    Ok(replace(txn, &topic, Some(old), None)?)
}

/// A page of the messages that match `filter`, of the topics beyond `after`.
pub fn scan(txn: &Transaction, filter: &str, after: &str) -> Result<Reply, Error> {
    let mut page = Page::new(PAGE_MESSAGES);
    let (mut scanned, mut cursor) = (0, None);
    visit_candidates(txn.sql(), filter, after, |topic, retained| {
        if matches(filter, topic) {
            page.add(Item::Retained, messages::read(txn, retained.message, None)?.tail);
        }
        scanned += 1;
        if !page.is_full() && scanned < MAX_TOPICS_SCANNED {
            return Ok(Continue(()));
        }
        cursor = Some(Rc::new(String::from(topic).into_bytes()));
        Ok(Break(()))
    })?;
    Ok(page.finish(Answer::Scanned { has_more: cursor.is_some() }, cursor))
}

/// Whether any topic may match `filter`. It looks at one topic at most.
pub fn has_candidate(sql: &Connection, filter: &str) -> Result<bool, Error> {
    let mut is_found = false;
    visit_candidates(sql, filter, "", |_, _| {
        is_found = true;
        Ok(Break(()))
    })?;
    Ok(is_found)
}

/// Visits the topics from `first` on, in order.
pub fn visit_from(
    sql: &Connection,
    first: &str,
    mut visit: impl FnMut(&str, Retained) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let select = "SELECT message, owner, qos, expires_ms, topic FROM retained \
                  WHERE topic >= ? ORDER BY topic";
    sql.query(select, values![first], |row| visit(row.text(4)?, Retained::read(row)))
}

/// Visits the topics beyond `after` that agree with `filter` up to its first wildcard.
pub fn visit_candidates(
    sql: &Connection,
    filter: &str,
    after: &str,
    mut visit: impl FnMut(&str, Retained) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let prefix = filter.find(['+', '#']).map(|wildcard| &filter[..wildcard]);
    // The parent of a `#` matches too, and other topics may sort between it and its children.
    let exact = prefix.map_or(Some(filter), |prefix| prefix.strip_suffix('/'));
    if let Some(topic) = exact
        && topic > after
        && let Some(retained) = find(sql, topic)?
        && visit(topic, retained)?.is_break()
    {
        return Ok(());
    }
    let Some(prefix) = prefix else { return Ok(()) };
    visit_from(sql, prefix.max(after), |topic, retained| match topic.starts_with(prefix) {
        true if topic == after => Ok(Continue(())),
        true => visit(topic, retained),
        false => Ok(Break(())),
    })
}

#[cfg(test)]
mod tests {
    use bulkhead_protocol_mqtt::message::Message;

    use super::*;
    use crate::store::testing;

    fn retain(txn: &mut Transaction, topic: &str, owner: u64) -> Option<Retained> {
        let (message, owner) = (testing::message(txn, topic, 1), NonZeroU64::new(owner));
        let new = Some(Retained { message, owner, qos: 1, expiry: Expiry::NEVER });
        let old = find(txn.sql(), topic).unwrap();
        replace(txn, topic, old, new.zip(Some(256))).unwrap();
        new
    }

    #[test]
    fn a_scan_finds_the_parent_of_a_wildcard_and_goes_on_after_its_cursor() {
        let mut txn = testing::transaction();
        for topic in ["s", "t", "t-other", "t/a", "t/b", "u"] {
            retain(&mut txn, topic, 0);
        }
        let topics = |filter, after| -> Vec<String> {
            let items = scan(&txn, filter, after).unwrap().items;
            items.iter().map(|(_, tail)| Message::parse(tail).unwrap().topic.into()).collect()
        };
        assert_eq!(topics("t/#", ""), ["t", "t/a", "t/b"]);
        assert_eq!(topics("t/#", "t/a"), ["t/b"]);
        assert_eq!(topics("t/a", ""), ["t/a"]);
    }

    #[test]
    fn an_owner_at_its_limit_may_replace_its_own_and_gets_room_when_another_does() {
        let mut txn = testing::transaction();
        let owner = NonZeroU64::new(7);
        let publisher = Publisher { owner, max_retained: 1, ..Publisher::default() };
        let own = retain(&mut txn, "t", 7);
        assert_eq!(is_within_limit(txn.sql(), publisher, None), Ok(false));
        assert_eq!(is_within_limit(txn.sql(), publisher, own), Ok(true));
        retain(&mut txn, "t", 8);
        assert_eq!(is_within_limit(txn.sql(), publisher, None), Ok(true));
        assert_eq!(txn.counters.retained_messages, 1);
    }
}
