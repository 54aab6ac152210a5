//! Reading a page of a queue, which puts its messages in flight.
//!
//! A session's messages lie in three places: its own rows, its logs, and the retained set that its
//! scans have yet to read. Whatever goes out gets a row, which stays until it is acknowledged.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::store::{Item, PAGE_MESSAGES, Position, Remainder};
use bulkhead_settings::QueueFull;
use bulkhead_sqlite::{Connection, Error, Row, values};

use crate::store::columns::{self, Expiry, MAX_INTEGER, MessageId, SessionRow, Size};
use crate::store::delivery::{Delivery, Subscriber};
use crate::store::logs::Logs;
use crate::store::messages;
use crate::store::policy::Policy;
use crate::store::queues::merge::Merge;
use crate::store::queues::queue::{Entry, Queue, packet_id};
use crate::store::queues::scans::{Found, Scan};
use crate::store::reply::{Failure, Page};
use crate::store::retained::MAX_TOPICS_SCANNED;
use crate::store::shares::Held;
use crate::store::space::DiskRoom;
use crate::store::transaction::{MINIMUM_DISK_SHARE, Transaction};

/// Which part of a queue a shard asks for.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub after: Option<Position>,
    pub after_retained: Option<Position>,
    pub through: Position,
}

pub struct Fetched {
    pub remainder: Remainder,
    /// It refuses when it is full, and is half full.
    pub is_crowded: bool,
}

/// Adds the identifiers of a session's subscriptions at QoS 0 that match a topic. The flag says
/// whether the session has published the message itself.
pub type Identifiers<'a> = &'a mut dyn FnMut(&str, bool, &mut Subscriber);

struct Queued {
    position: Position,
    message: MessageId,
    /// Zero until it is in flight.
    sent: u64,
    is_received: bool,
    expiry: Expiry,
    /// Without its properties, which follow.
    delivery: Delivery<'static>,
    properties: Vec<u8>,
}

impl Queued {
    /// Up to `count` rows, beyond one position and up to another.
    fn list(
        sql: &Connection,
        session: SessionRow,
        (after, through): (u64, u64),
        count: usize,
    ) -> Result<VecDeque<Self>, Error> {
        let select = "SELECT position, message, sent, is_released, expires_ms, qos, is_retained, \
                      keeps_retain, properties FROM queue \
                      WHERE session = ? AND position > ? AND position <= ? ORDER BY position";
        let mut rows = VecDeque::new();
        sql.query(select, values![session, after.min(MAX_INTEGER), through], |row| {
            rows.push_back(Self::read(row)?);
            Ok::<_, Error>(if rows.len() >= count { Break(()) } else { Continue(()) })
        })?;
        Ok(rows)
    }

    fn read(row: &Row<'_>) -> Result<Self, Error> {
        let [position, message, sent, is_released, expires_ms, qos, is_retained, keeps_retain] =
            row.integers();
        let (is_retained, keeps_retain) = (is_retained != 0, keeps_retain != 0);
        Ok(Self {
            position: columns::position(position)?,
            message: MessageId(message),
            sent,
            is_received: is_released != 0,
            expiry: Expiry(expires_ms),
            delivery: Delivery { qos: qos as u8, is_retained, keeps_retain, properties: &[] },
            properties: row.bytes(8)?.to_vec(),
        })
    }

    fn delivery(&self) -> Delivery<'_> {
        Delivery { properties: &self.properties, ..self.delivery }
    }
}

/// Where the next message comes from.
enum Source {
    Row,
    /// A row in flight that a scan has made.
    RetainedRow,
    Log(MessageId),
    Scan,
}

struct Reader<'a, 'b> {
    txn: &'a mut Transaction,
    logs: &'a mut Logs,
    queue: Queue,
    identifiers: Option<Identifiers<'b>>,
    page: &'a mut Page,
    through: u64,
    rows: VecDeque<Queued>,
    retained_rows: VecDeque<Queued>,
    merge: Merge,
    scan: Option<Scan>,
    /// The topics that scans may still look at.
    may_visit: usize,
    /// What a role's `drop-oldest` has yet to take from the logs.
    excess: Size,
    ids_in_use: BTreeSet<PacketId>,
    has_changed: bool,
}

pub fn fetch(
    txn: &mut Transaction,
    logs: &mut Logs,
    (queue, policy): (Queue, &Policy),
    identifiers: Option<Identifiers<'_>>,
    wanted: Wanted,
    page: &mut Page,
) -> Result<Fetched, Failure> {
    let (sql, session, count) = (txn.sql(), queue.session, page.max_messages() + 1);
    let last_in_order = Position::FIRST_RETAINED.get() - 1;
    let through = wanted.through.get().min(last_in_order);
    let rows = Queued::list(sql, session, (wanted.after.map_or(0, Position::get), through), count)?;
    let mut retained_rows = VecDeque::new();
    if queue.retained() > 0 {
        let after = wanted.after_retained.map_or(0, Position::get).max(last_in_order);
        retained_rows = Queued::list(sql, session, (after, MAX_INTEGER), count)?;
    }
    let merge = Merge::new(sql, logs, &queue)?;
    let scan = if queue.scans > 0 { Scan::first(sql, session)? } else { None };
    let max_held = match merge.peek().is_some() || scan.is_some() {
        true => max_held(txn, &queue, policy)?,
        false => 0,
    };
    let backlog = queue.held().max(merge.largest_charge(logs)?);
    let is_crowded = policy.when_full() == QueueFull::Refuse
        && backlog > MINIMUM_DISK_SHARE
        && backlog > allowance(txn, &queue, policy, backlog)? / 2;
    let excess = match policy.when_full() {
        QueueFull::DropOldest => queue.size().plus(merge.size(logs)?).minus(policy.limit()),
        QueueFull::Refuse | QueueFull::EndSession => Size::default(),
    };
    let mut reader = Reader {
        ids_in_use: queue.ids_in_use(sql, count)?,
        txn,
        logs,
        queue,
        identifiers,
        page,
        through,
        rows,
        retained_rows,
        merge,
        scan,
        may_visit: MAX_TOPICS_SCANNED,
        excess,
        has_changed: false,
    };
    let remainder = reader.fill(max_held)?;
    reader.finish()?;
    Ok(Fetched { remainder, is_crowded })
}

/// The most that the queue, or a log in which it is furthest behind, may be charged, if that is
/// `part` now.
pub fn allowance(
    txn: &Transaction,
    queue: &Queue,
    policy: &Policy,
    part: u64,
) -> Result<u64, Error> {
    Ok(Held::find(txn, queue.owner)?.queue_allowance(txn, policy.share_percent(), part, 0))
}

/// Beyond this, a client gets more from its logs and scans only as it acknowledges. Otherwise one
/// that never does could keep every message that it is sent on the disk.
fn max_held(txn: &Transaction, queue: &Queue, policy: &Policy) -> Result<u64, Error> {
    let pool = txn.disk_pool();
    if txn.room.disk == DiskRoom::None || !pool.admits_reserved(pool.capacity / 32) {
        return Ok(0);
    }
    Ok(allowance(txn, queue, policy, queue.held())?.max(MINIMUM_DISK_SHARE))
}

impl Reader<'_, '_> {
    fn fill(&mut self, max_held: u64) -> Result<Remainder, Failure> {
        let has_unlisted_rows = self.rows.len() > self.page.max_messages();
        // A step may pass over a message, so the page's own limit is not enough.
        for _ in 0..=PAGE_MESSAGES {
            if has_unlisted_rows && self.rows.is_empty() {
                break;
            }
            let Some(source) = self.next_source() else { return Ok(Remainder::None) };
            let is_duplicate = match source {
                Source::Row => self.rows[0].sent != 0,
                Source::RetainedRow => true,
                Source::Log(_) | Source::Scan => false,
            };
            if self.page.is_full() || (!is_duplicate && !self.queue.may_send_more()) {
                break;
            }
            let needs_row = matches!(source, Source::Log(_) | Source::Scan);
            if needs_row && self.queue.has_in_flight() && self.queue.held() >= max_held {
                return Ok(if self.page.is_empty() { Remainder::Later } else { Remainder::More });
            }
            if !is_duplicate {
                self.txn.begin()?;
                self.has_changed = true;
            }
            match source {
                Source::Row => {
                    let row = self.rows.pop_front().expect("it is the source");
                    self.send_row(row)?;
                }
                Source::RetainedRow => {
                    let row = self.retained_rows.pop_front().expect("it is the source");
                    self.send_row(row)?;
                }
                Source::Log(message) => self.send_from_logs(message)?,
                Source::Scan => self.send_from_scan()?,
            }
            if self.may_visit == 0 {
                break;
            }
        }
        Ok(Remainder::More)
    }

    /// What is in flight goes again in its first order, and then the rest by position.
    fn next_source(&self) -> Option<Source> {
        let row = self.rows.front();
        let resent = row.map(|row| row.sent).filter(|&sent| sent != 0);
        if let Some(retained) = self.retained_rows.front()
            && resent.is_none_or(|sent| retained.sent < sent)
        {
            return Some(Source::RetainedRow);
        }
        // The first of equals wins, so a row does over the logs that have its message too.
        let sources = [
            row.map(|row| (row.position.get(), Source::Row)),
            self.merge.peek().map(|message| (message.0, Source::Log(message))),
            self.scan.as_ref().map(|scan| (scan.position, Source::Scan)),
        ];
        let first = sources.into_iter().flatten().min_by_key(|&(position, _)| position);
        first.filter(|&(position, _)| position <= self.through).map(|(_, source)| source)
    }

    fn send_row(&mut self, row: Queued) -> Result<(), Error> {
        let Queued { position, message, is_received, .. } = row;
        if row.sent != 0 {
            return self.add_item(position, message, row.delivery(), row.sent, Some(is_received));
        }
        let mut subscriber = Subscriber::empty(self.queue.session);
        subscriber.merge(row.delivery());
        let in_logs = match self.merge.peek() {
            Some(next) if next.0 == position.get() => {
                self.merge.take(self.txn.sql(), self.logs, next, &mut subscriber)?
            }
            Some(_) | None => None,
        };
        if row.expiry.has_passed(self.txn.now_ms()) {
            self.txn.counters.expired_messages += 1;
            return self.queue.remove(self.txn, position);
        }
        let mut delivery = row.delivery();
        if let Some(posting) = in_logs {
            self.excess = self.excess.minus(Size::of_one(posting.bytes));
            delivery = subscriber.delivery(posting.qos);
        }
        let sent = self.queue.next_sent(&self.ids_in_use);
        self.queue.mark_sent(self.txn, (position, row.properties.len()), delivery, sent)?;
        self.add_item(position, message, delivery, sent, None)
    }

    fn send_from_logs(&mut self, message: MessageId) -> Result<(), Error> {
        let (sql, session) = (self.txn.sql(), self.queue.session);
        let mut subscriber = Subscriber::empty(session);
        let Some(posting) = self.merge.take(sql, self.logs, message, &mut subscriber)? else {
            return Ok(());
        };
        let (has_expired, is_excess) =
            (posting.expiry.has_passed(self.txn.now_ms()), self.excess != Size::default());
        if has_expired || is_excess {
            self.excess = self.excess.minus(Size::of_one(posting.bytes));
            self.txn.counters.expired_messages += u64::from(has_expired);
            self.txn.counters.dropped_oldest += u64::from(!has_expired);
            return Ok(());
        }
        if let Some(add_identifiers) = &mut self.identifiers {
            let is_own = posting.author == Some(session);
            add_identifiers(&messages::topic(sql, message)?, is_own, &mut subscriber);
        }
        let sent = self.queue.next_sent(&self.ids_in_use);
        let position = columns::position(message.0)?;
        self.send_new(position, message, posting.bytes, subscriber.delivery(posting.qos), sent)
    }

    fn send_from_scan(&mut self) -> Result<(), Error> {
        let (session, scan) = (self.queue.session, self.scan.as_mut().expect("it is the source"));
        let retained = match scan.next(self.txn, self.queue.owner, &mut self.may_visit)? {
            Found::Message(retained) => retained,
            Found::NotYet => return Ok(()),
            Found::End => {
                let scan = self.scan.take().expect("it is the source");
                self.queue.remove_scan(scan.delete(self.txn, session)?);
                self.scan = Scan::first(self.txn.sql(), session)?;
                return Ok(());
            }
        };
        let subscriber = Subscriber::new(session, scan.options);
        let delivery = subscriber.delivery(retained.qos);
        // Whatever is queued must be acknowledged, and a bridge's scan finds QoS 0 too.
        let qos = delivery.qos.max(1);
        let delivery = Delivery { qos, is_retained: true, keeps_retain: true, ..delivery };
        let sent = self.queue.next_sent(&self.ids_in_use);
        let position = columns::position(Position::FIRST_RETAINED.get() + sent)?;
        let bytes = messages::content_bytes(self.txn.sql(), retained.message)?;
        self.send_new(position, retained.message, bytes, delivery, sent)
    }

    /// For a message that has no row yet.
    fn send_new(
        &mut self,
        position: Position,
        message: MessageId,
        bytes: u64,
        delivery: Delivery<'_>,
        sent: u64,
    ) -> Result<(), Error> {
        let entry =
            Entry { position, message, bytes, expiry: Expiry::NEVER, delivery, counted: None };
        self.queue.insert(self.txn, entry, sent)?;
        messages::add_reference(self.txn.sql(), message)?;
        self.add_item(position, message, delivery, sent, None)
    }

    /// `resent` is set for one that was in flight already, and says whether it has been received.
    fn add_item(
        &mut self,
        position: Position,
        message: MessageId,
        delivery: Delivery<'_>,
        sent: u64,
        resent: Option<bool>,
    ) -> Result<(), Error> {
        let stored = messages::read(self.txn, message, Some(delivery))?;
        let item = Item::Queued {
            position,
            packet_id: packet_id(sent),
            duplicate: resent.is_some(),
            is_received: resent == Some(true),
            affinity: stored.affinity,
        };
        self.page.add(item, stored.tail);
        Ok(())
    }

    fn finish(mut self) -> Result<(), Failure> {
        if let Some(scan) = self.scan.filter(|_| self.may_visit < MAX_TOPICS_SCANNED) {
            scan.save(self.txn, &mut self.queue)?;
        }
        if self.merge.finish(self.txn, self.logs, &mut self.queue)? || self.has_changed {
            self.queue.save(self.txn)?;
        }
        Ok(())
    }
}
