//! The table `will`, and the way of a delayed will from there to the shards.
//!
//! A will is *stored* until its delay has passed or its session ends, then *due* until the store has
//! published it in the same transaction, and then *unrouted* until the shards are told.

use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_database::footprint;
use bulkhead_ipc::{Shared, join};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Notice, Publisher};
use bulkhead_settings::{DEFAULT_SHARE_PERCENT, LinkProtocol, Login, Mark, StoreSettings};
use bulkhead_sqlite::{Connection, Error, values};
use zerocopy::{FromBytes, IntoBytes};

use crate::store::columns::{Owner, SessionRow};
use crate::store::key;
use crate::store::owners::{self, Owned};
use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

/// No more come due unasked in a commit whose wills take this much.
const PAGE_BYTES: usize = 256 << 10;

/// A delayed will up to this long is not charged. Its session is, and has only one.
const UNCHARGED_BYTES: u64 = 256;

/// One whose connection has ended.
#[derive(Clone, Copy)]
pub struct DelayedWill<'a> {
    pub publisher: Publisher,
    pub message: &'a [u8],
    pub delay_s: u32,
    /// See [`Wills::origin`].
    pub origin: &'a [u8],
}

pub struct DueWill {
    pub publisher: Publisher,
    pub message: Shared,
}

pub struct UnroutedWill {
    pub notice: Notice,
    pub message: Shared,
}

pub struct Wills {
    settings: Rc<StoreSettings>,
    due: Vec<DueWill>,
    uncommitted: Vec<UnroutedWill>,
    uncommitted_bytes: usize,
    unrouted: Vec<UnroutedWill>,
    /// A shard cannot take any more for now.
    is_paused: bool,
}

impl Wills {
    pub fn new(settings: Rc<StoreSettings>) -> Self {
        let (due, uncommitted, unrouted) = Default::default();
        Self { settings, due, uncommitted, uncommitted_bytes: 0, unrouted, is_paused: false }
    }

    pub fn set_settings(&mut self, settings: Rc<StoreSettings>) {
        self.settings = settings;
    }

    /// What decides a client's role beside its key: the port of its listener, in two bytes, and then
    /// the marks of its authorities. The listener's index would not outlast a reboot.
    pub fn origin(&self, listener: u8, authorities: &[u8]) -> Vec<u8> {
        let listener = self.settings.listeners.get(usize::from(listener));
        [&listener.map_or(0, |(port, _)| *port).to_le_bytes(), authorities].concat()
    }

    /// Of the client with that key and that origin.
    pub fn share_percent(&self, key: &[u8], origin: &[u8]) -> u8 {
        let port = origin.first_chunk().copied().map(u16::from_le_bytes);
        let largest = key::client(key).and_then(|(login, names)| {
            let roles = self.settings.roles_of(Login::from_number(login)?, port, names.identity);
            let roles = roles.filter_map(|index| self.settings.roles.get(usize::from(index)));
            roles.map(|role| role.share_percent).max()
        });
        largest.unwrap_or(DEFAULT_SHARE_PERCENT)
    }

    /// It takes the room that its connection's will has just left.
    pub fn store(
        &self,
        txn: &mut Transaction,
        session: SessionRow,
        will: DelayedWill<'_>,
    ) -> Result<(), Failure> {
        txn.begin()?;
        if let Some((owner, owned)) = charge(will.publisher, will.message.len() as u64) {
            txn.counters.take(owned.bytes);
            owners::add(txn.sql(), owner, owned)?;
        }
        let due_ms = txn.now_ms() + u64::from(will.delay_s) * 1000;
        txn.schedule.add_due_after(due_ms);
        txn.sql().execute(
            "INSERT OR REPLACE INTO will VALUES (?, ?, ?, ?)",
            values![session, due_ms, will.publisher.as_bytes(), will.message],
        )?;
        let update = "UPDATE session SET properties = ? WHERE id = ?";
        Ok(txn.sql().execute(update, values![will.origin, session])?)
    }

    /// The client is back, which is in time unless only the store has been slow.
    pub fn cancel(&mut self, txn: &mut Transaction, session: SessionRow) -> Result<(), Failure> {
        let select = "SELECT due_ms FROM will WHERE session = ?";
        match txn.sql().integers(select, values![session])? {
            None => Ok(()),
            Some([due_ms]) if due_ms < txn.now_ms() => self.make_due(txn, session),
            Some(_) => delete(txn, session),
        }
    }

    /// Takes the session's will out of the table, if it has one. Its row must still be there.
    pub fn make_due(&mut self, txn: &mut Transaction, session: SessionRow) -> Result<(), Failure> {
        let select = "SELECT author, message FROM will WHERE session = ?";
        let found = txn.sql().first(select, values![session], |row| {
            let publisher =
                Publisher::read_from_bytes(row.bytes(0)?).map_err(|_| Error::Corrupt)?;
            let will = Message::parse(row.bytes(1)?).ok_or(Error::Corrupt)?.dated(txn.now_ms());
            let message =
                join(&will.parts(&will.head()), txn.heap()).map_err(|_| Error::NoMemory)?;
            Ok(DueWill { publisher, message })
        })?;
        let Some(will) = found else { return Ok(()) };
        delete(txn, session)?;
        let topic = Message::parse(&will.message).expect("it was just made").topic;
        let select = "SELECT key, properties FROM session WHERE id = ?";
        let is_allowed = txn.sql().first(select, values![session], |row| {
            Ok(self.is_allowed(row.bytes(0)?, row.bytes(1)?, topic))
        })?;
        if is_allowed == Some(true) {
            self.due.push(will);
        } else {
            txn.counters.denied_wills += 1;
        }
        Ok(())
    }

    /// The rules may have changed since the will was stored.
    pub fn is_allowed(&self, key: &[u8], origin: &[u8], topic: &str) -> bool {
        let Some((login, names)) = key::client(key) else { return false };
        let Some(login) = Login::from_number(login) else { return false };
        if login == Login::Link {
            let protocol = self.settings.links.named(names.identity).map(|link| &link.protocol);
            return matches!(protocol, Some(LinkProtocol::Bridge(bridge))
                if bridge.local_status_topic.as_deref() == Some(topic));
        }
        let (port, marks) = origin.split_first_chunk().unzip();
        let authorities: Vec<_> = Mark::unpack(marks.unwrap_or_default()).collect();
        let port = port.copied().map(u16::from_le_bytes);
        self.settings.allows_will(login, port, &authorities, names, topic)
    }

    pub fn add_due(&mut self, will: DueWill) {
        self.due.push(will);
    }

    pub fn take_due(&mut self) -> Vec<DueWill> {
        core::mem::take(&mut self.due)
    }

    pub fn route_after_commit(&mut self, will: UnroutedWill) {
        self.uncommitted_bytes += will.message.len();
        self.uncommitted.push(will);
    }

    /// Those that have been committed.
    pub fn take_unrouted(&mut self) -> Vec<UnroutedWill> {
        core::mem::take(&mut self.unrouted)
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Whether another one may come due by itself.
    pub fn has_room(&self) -> bool {
        !self.is_paused && self.uncommitted_bytes < PAGE_BYTES
    }

    pub fn commit(&mut self) {
        self.unrouted.append(&mut self.uncommitted);
        self.uncommitted_bytes = 0;
    }

    pub fn roll_back(&mut self) {
        self.due.clear();
        self.uncommitted.clear();
        self.uncommitted_bytes = 0;
    }
}

/// The session whose will comes due first, and the last Unix millisecond of its delay.
pub fn first_due(sql: &Connection) -> Result<Option<(u64, SessionRow)>, Error> {
    let found = sql.integers("SELECT due_ms, session FROM will ORDER BY due_ms LIMIT 1", &[])?;
    Ok(found.map(|[last_ms, session]| (last_ms, SessionRow(session))))
}

/// Who pays for a delayed will, and how much, unless it is small.
fn charge(publisher: Publisher, message_bytes: u64) -> Option<(Owner, Owned)> {
    let owner = publisher.owner.filter(|_| message_bytes > UNCHARGED_BYTES)?;
    Some((Owner(owner.get()), Owned { retained: 0, bytes: footprint::message(message_bytes) }))
}

pub fn delete(txn: &mut Transaction, session: SessionRow) -> Result<(), Failure> {
    txn.begin()?;
    let select = "SELECT length(message), author FROM will WHERE session = ?";
    let charged = txn.sql().first(select, values![session], |row| {
        let publisher = Publisher::read_from_bytes(row.bytes(1)?).map_err(|_| Error::Corrupt)?;
        Ok(charge(publisher, row.integer(0)))
    })?;
    if let Some((owner, owned)) = charged.flatten() {
        txn.counters.free(owned.bytes);
        owners::remove(txn.sql(), owner, owned)?;
    }
    Ok(txn.sql().execute("DELETE FROM will WHERE session = ?", values![session])?)
}

#[cfg(test)]
mod tests {
    use bulkhead_settings::Role;

    use super::*;
    use crate::store::testing;

    /// With a will on `topic` that waits for five seconds. The rules allow only "gone".
    fn stored(topic: &str) -> (Transaction, Wills, SessionRow) {
        let (members, publish) = (vec!["pump".into()], vec!["gone".into()]);
        let roles = vec![Role { members, publish, ..Role::without_rights() }];
        let wills = Wills::new(Rc::new(StoreSettings { roles, ..StoreSettings::default() }));
        let mut txn = testing::transaction();
        let session = testing::session(&mut txn, b"\x01\x04pump");
        let message = &Message { topic, ..Message::default() }.to_vec();
        let will =
            DelayedWill { publisher: Publisher::default(), message, delay_s: 5, origin: &[] };
        wills.store(&mut txn, session, will).unwrap();
        (txn, wills, session)
    }

    #[test]
    fn a_client_that_is_back_cancels_its_will_only_in_time() {
        for (now_ms, due) in [(6000, 0), (6001, 1)] {
            let (mut txn, mut wills, session) = stored("gone");
            assert_eq!(first_due(txn.sql()), Ok(Some((6000, session))));
            txn.set_time(now_ms);
            wills.cancel(&mut txn, session).unwrap();
            assert_eq!((wills.take_due().len(), first_due(txn.sql())), (due, Ok(None)));
        }
    }

    #[test]
    fn a_will_that_the_rules_deny_is_counted_and_dropped() {
        let (mut txn, mut wills, session) = stored("other");
        wills.make_due(&mut txn, session).unwrap();
        assert_eq!((wills.take_due().len(), txn.counters.denied_wills), (0, 1));
    }

    #[test]
    fn a_will_is_routed_once_and_only_after_its_commit() {
        let mut wills = Wills::new(Rc::default());
        let will = |byte| UnroutedWill { notice: Notice::Announced, message: Rc::new(vec![byte]) };
        wills.route_after_commit(will(1));
        wills.roll_back();
        wills.route_after_commit(will(2));
        assert!(wills.take_unrouted().is_empty());
        wills.commit();
        let mut take = || Vec::from_iter(wills.take_unrouted().iter().map(|it| it.message[0]));
        assert_eq!([take(), take()], [vec![2], vec![]]);
    }
}
