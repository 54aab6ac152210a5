//! A publish as one record: it reaches all of its queues and logs, its retained topic and the
//! telemetry log, or none of them.

use alloc::vec::Vec;

use bulkhead_database::footprint;
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Notice, Options, Position, Publisher, RecordId};
use bulkhead_settings::BACKEND_SHARE_PERCENT;
use bulkhead_sqlite::Error;

use crate::store::columns::{Expiry, LogId, MessageId, Owner, SessionRow, Size};
use crate::store::delivery::Subscriber;
use crate::store::endings::Ending;
use crate::store::logs::{self, Posting};
use crate::store::policy::Policy;
use crate::store::queues::{self, Entry, Queue};
use crate::store::reply::Failure;
use crate::store::request::text;
use crate::store::retained::{self, Retained};
use crate::store::routes::Route;
use crate::store::sessions::{Destinations, Sessions};
use crate::store::shares::{self, Held, Load, Offer, Verdict};
use crate::store::space::DiskRoom;
use crate::store::telemetry::Backlog;
use crate::store::transaction::Transaction;
use crate::store::wills::{DueWill, UnroutedWill, Wills};
use crate::store::{key, members, messages, owners, receipts};

/// A laggard that had to drop more than this has been over its limit for a while. Then the others
/// in its log are looked at too, which is not worth doing for each message.
const FAR_OVER_LIMIT: u64 = 64;

#[derive(Clone, Copy)]
pub struct Sender {
    pub publisher: Publisher,
    /// Of its role, for a retained message.
    pub share_percent: u8,
    /// Nobody can send it again. So it may use the reserve, and ends no session.
    pub is_will: bool,
}

/// A session that gets a row, and what its queue does with the message.
struct Recipient {
    subscriber: Subscriber,
    queue: Queue,
    limit: Size,
    verdict: Verdict,
}

/// What is over its limit, now that the message is in.
#[derive(Default)]
struct Overflow {
    sessions: Vec<SessionRow>,
    logs: Vec<LogId>,
}

pub fn publish(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    wills: &mut Wills,
    sender: Sender,
    message: &Message<'_>,
) -> Result<(), Failure> {
    let overflow = write(txn, sessions, backlog, sender, message)?;
    for session in overflow.sessions {
        sessions.end(txn, wills, session, Ending::QueueFull)?;
    }
    overflow.logs.into_iter().try_for_each(|log| relieve_log(txn, sessions, wills, log))
}

fn write(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    backlog: &mut Backlog,
    sender: Sender,
    message: &Message<'_>,
) -> Result<Overflow, Failure> {
    let (Message { topic, payload, qos, retain, expires_ms, .. }, publisher) =
        (*message, sender.publisher);
    let author = publisher.session.get().and_then(|id| sessions.locate(id).ok());
    let Destinations { subscribers, logs } = match qos {
        0 => Destinations::default(),
        _ => sessions.destinations(topic, author)?,
    };
    let bytes = message.content_bytes() as u64;
    let offer = offer(sender, topic, bytes);

    // All that can refuse the message comes before the first write.
    let mut recipients = Vec::new();
    recipients.try_reserve_exact(subscribers.len()).map_err(|_| Error::NoMemory)?;
    for subscriber in subscribers {
        let judged = judge_queue(txn, sessions, subscriber, &offer);
        recipients.extend(unless_skipped(judged, sender)?.flatten());
    }
    for route in sessions.routes().iter() {
        match judge_link(txn, sessions, route, (message, author), &offer) {
            // Nobody would learn of the refusal, so the others had better get the message.
            Err(Failure::Full) if qos == 0 => {}
            judged => recipients.extend(unless_skipped(judged, sender)?.flatten()),
        }
    }
    let mut verdicts = Vec::new();
    for log in logs {
        let verdict = unless_skipped(judge_log(txn, sessions, log, &offer), sender)?;
        verdicts.extend(verdict.map(|verdict| (log, verdict)));
    }
    let logged = match backlog.wants(topic) {
        true => {
            Some(backlog.judge(txn, &offer)?).filter(|&it| !sender.is_will || it != Verdict::Refuse)
        }
        false => None,
    };
    let replaced = if retain { retained::find(txn.sql(), topic)? } else { None };
    let is_retained = retain && !payload.is_empty();
    let retained_charge = footprint::retained(topic.len() as u64, bytes);
    if logged == Some(Verdict::Refuse) {
        return Err(Failure::Full);
    }
    let retained_grows =
        is_retained && admit_retained(txn, sender, topic, replaced, retained_charge)?;
    let rows = recipients.len() + verdicts.len() + usize::from(logged.is_some());
    if rows == 0 && !is_retained && replaced.is_none() {
        return Ok(Overflow::default());
    }
    match (rows > 0 || retained_grows, sender.is_will) {
        (true, false) => txn.begin_adding(bytes as usize, rows)?,
        (true, true) => txn.begin_adding_reserved(bytes as usize, rows)?,
        (false, _) => txn.begin()?,
    }

    let position = txn.counters.next_position();
    let (id, expiry) = (MessageId(position.get()), Expiry(expires_ms));
    txn.schedule.add_expiry(expiry);
    let (mut references, mut overflow) = (u64::from(is_retained), Overflow::default());
    for Recipient { subscriber, queue, limit, verdict } in recipients {
        // Only a link queues QoS 0, and whatever is queued must be acknowledged.
        let (delivery, counted) = (subscriber.delivery(qos.max(1)), verdict.counted(&offer));
        let entry = Entry { position, message: id, bytes, expiry, delivery, counted };
        let max_charge = match verdict {
            Verdict::DropOldest { max_charge } => Some(max_charge),
            Verdict::Take | Verdict::TakeCounted | Verdict::Refuse => None,
            Verdict::EndSession => {
                overflow.sessions.push(subscriber.session);
                continue;
            }
        };
        let bounds = max_charge.map(|max_charge| (limit, max_charge));
        references += u64::from(queues::enqueue(txn, queue, entry, bounds)?);
    }
    for (log, verdict) in verdicts {
        let posting = Posting { message: id, bytes, qos, expiry, author };
        sessions.logs.append(txn, log, posting, verdict.counted(&offer))?;
        references += 1;
        if let Verdict::EndSession | Verdict::DropOldest { .. } = verdict {
            overflow.logs.push(log);
        }
    }
    if retain {
        let new = Retained { message: id, owner: publisher.owner, qos, expiry };
        retained::replace(txn, topic, replaced, is_retained.then_some((new, retained_charge)))?;
    }
    if let Some(verdict) = logged {
        backlog.push(txn, id, offer.charge, verdict.counted(&offer))?;
        references += 1;
    }
    messages::insert(txn, id, message, publisher.affinity, references)?;
    Ok(overflow)
}

/// A will goes past a queue that has no room even for wills, and still reaches the others.
fn unless_skipped<T>(judged: Result<T, Failure>, sender: Sender) -> Result<Option<T>, Failure> {
    match judged {
        Err(Failure::Full) if sender.is_will => Ok(None),
        judged => judged.map(Some),
    }
}

fn offer(sender: Sender, topic: &str, bytes: u64) -> Offer<'_> {
    // Presence events have no owner. An identity's wills count apart from its other messages, which
    // may be the very ones that have filled the queue.
    let owner = sender.publisher.owner.map_or(1, |owner| owner.get());
    let publisher = Owner(if sender.is_will { (!owner).max(1) } else { owner });
    Offer { topic, bytes, charge: footprint::queued(bytes), publisher, is_will: sender.is_will }
}

/// Gives nothing if the rules keep the message from the session.
fn judge_queue(
    txn: &Transaction,
    sessions: &Sessions,
    subscriber: Subscriber,
    offer: &Offer<'_>,
) -> Result<Option<Recipient>, Failure> {
    let queue = Queue::load(txn.sql(), subscriber.session)?;
    let policy = sessions.policy(&queue);
    if !policy.may_read_any(offer.topic) {
        return Ok(None);
    }
    let (charge, inherited) = (queue.held(), queue.inherited());
    let size = limited_size(txn, sessions, &queue, &policy)?;
    let load = Load {
        id: queue.session.0,
        session: queue.session,
        owner: queue.owner,
        size,
        charge,
        inherited,
    };
    let verdict = shares::judge(txn, &policy, &load, offer)?;
    if key::is_group(&queue.key)
        && policy.is_narrowed(offer.topic)
        && !members::has_reader(txn.sql(), sessions, queue.session, offer.topic)?
        // Members with clean sessions are not known here, and read from the queue too.
        && !(verdict == Verdict::Take && sessions.is_held(txn, queue.session)?)
    {
        return Ok(None);
    }
    match verdict {
        Verdict::Refuse => {
            shares::note_refusal(txn, &load, offer.topic);
            Err(Failure::Full)
        }
        verdict => Ok(Some(Recipient { subscriber, queue, limit: policy.limit(), verdict })),
    }
}

/// Gives nothing if the link does not queue the message. `author` is its publisher's session.
fn judge_link(
    txn: &Transaction,
    sessions: &Sessions,
    route: &Route,
    (message, author): (&Message<'_>, Option<SessionRow>),
    offer: &Offer<'_>,
) -> Result<Option<Recipient>, Failure> {
    let is_live_only = route.is_bridge() && message.qos == 0;
    if is_live_only && !message.retain {
        return Ok(None);
    }
    let Some(qos @ 1..) = route.qos_for(message.topic) else { return Ok(None) };
    // There was no room to make its queue.
    let session = sessions.find(txn.sql(), &route.key)?.ok_or(Failure::Full)?;
    // A retained message is a state, which a bridge's peer must not miss by being away.
    if author == Some(session)
        || (is_live_only && sessions.holders().is_in_use(txn.sql(), session)?)
    {
        return Ok(None);
    }
    judge_queue(txn, sessions, Subscriber::new(session, Options::new(qos, true, true, 0)), offer)
}

/// Only the session that is furthest behind is asked, so the others cost nothing.
fn judge_log(
    txn: &Transaction,
    sessions: &Sessions,
    log: LogId,
    offer: &Offer<'_>,
) -> Result<Verdict, Failure> {
    let (_, policy, load) = laggard(txn, sessions, log)?.ok_or(Error::Corrupt)?;
    let verdict = shares::judge(txn, &policy, &load, offer)?;
    // The log may go beyond its laggard's share for a while, but not beyond what the store has.
    let (verdict, held) = match verdict {
        Verdict::Take | Verdict::TakeCounted => return Ok(verdict),
        Verdict::Refuse if policy.may_read_any(offer.topic) => {
            shares::note_refusal(txn, &load, offer.topic);
            return Err(Failure::Full);
        }
        Verdict::Refuse => (Verdict::Take, load.charge),
        Verdict::EndSession | Verdict::DropOldest { .. } => (verdict, 0),
    };
    if txn.disk_pool().admits(100, held, offer.charge) { Ok(verdict) } else { Err(Failure::Full) }
}

fn laggard(
    txn: &Transaction,
    sessions: &Sessions,
    id: LogId,
) -> Result<Option<(SessionRow, Policy, Load)>, Error> {
    let log = sessions.logs.get(id)?;
    let Some(session) = log.laggard() else { return Ok(None) };
    let queue = Queue::load(txn.sql(), session)?;
    let policy = sessions.policy(&queue);
    let size = limited_size(txn, sessions, &queue, &policy)?;
    let load =
        Load { id: id.0, session, owner: queue.owner, size, charge: log.charge(), inherited: 0 };
    Ok(Some((session, policy, load)))
}

/// It reads the session's logs only if its role has a limit.
fn limited_size(
    txn: &Transaction,
    sessions: &Sessions,
    queue: &Queue,
    policy: &Policy,
) -> Result<Size, Error> {
    match policy.limit() {
        Size::UNLIMITED => Ok(Size::default()),
        _ => queues::backlog(txn.sql(), &sessions.logs, queue),
    }
}

/// Ends the laggard of a log or drops its oldest messages, if it is over its limit. The sweep then
/// goes on with the next.
pub fn relieve_log(
    txn: &mut Transaction,
    sessions: &mut Sessions,
    wills: &mut Wills,
    log: LogId,
) -> Result<(), Failure> {
    let Some((session, policy, load)) = laggard(txn, sessions, log)? else {
        return Ok(sessions.logs.set_over(txn, log, false)?);
    };
    let was_over = sessions.logs.get(log)?.is_over();
    let filter = logs::filter(txn.sql(), log)?;
    let are_others_over = match shares::judge_as_it_is(txn, &policy, &load, text(&filter))? {
        Verdict::Take | Verdict::TakeCounted | Verdict::Refuse => false,
        Verdict::EndSession => {
            sessions.end(txn, wills, session, Ending::QueueFull).map(|()| true)?
        }
        Verdict::DropOldest { max_charge } => {
            // With some room to spare, or every message would move every cursor.
            let max_charge =
                if load.charge > max_charge { max_charge / 16 * 15 } else { max_charge };
            let dropped = sessions.logs.drop_oldest(txn, log, policy.limit(), max_charge)?;
            dropped > 0 && (was_over || dropped > FAR_OVER_LIMIT || load.charge > max_charge)
        }
    };
    Ok(sessions.logs.set_over(txn, log, are_others_over)?)
}

/// Says whether the retained set grows. A full store still takes what frees as much as it adds.
fn admit_retained(
    txn: &Transaction,
    Sender { publisher, share_percent, is_will }: Sender,
    topic: &str,
    old: Option<Retained>,
    charge: u64,
) -> Result<bool, Failure> {
    if !is_will && !retained::is_within_limit(txn.sql(), publisher, old)? {
        return Err(Failure::Full);
    }
    let owner = Owner(publisher.owner.map_or(0, |owner| owner.get()));
    let name = || owners::name_in_topic(owner, topic);
    if txn.room.disk == DiskRoom::Enough
        && shares::has_ample_room(txn, owner, share_percent, charge)
    {
        // It may be halfway there all the same.
        if old.is_none() && !shares::has_ample_room(txn, owner, share_percent / 2, charge) {
            let held = (txn.disk_pool(), shares::disk_held(txn, owner)? + charge);
            shares::note_account(txn, (owner, share_percent), held, name, None);
        }
        return Ok(true);
    }
    let freed = old.map_or(Ok(0), |old| retained::charge(txn.sql(), topic, old))?;
    if charge <= freed {
        return Ok(false);
    }
    let wanted =
        if old.is_some_and(|old| old.owner == publisher.owner) { charge - freed } else { charge };
    let (pool, held) = (txn.disk_pool(), Held::find(txn, owner)?);
    let takes_will = is_will && pool.admits_reserved(wanted);
    let is_admitted =
        held.retained() + wanted <= held.retained_allowance(pool, share_percent) || takes_will;
    let refused = (!is_admitted).then_some(topic);
    shares::note_account(txn, (owner, share_percent), (pool, held.total()), name, refused);
    if is_admitted { Ok(true) } else { Err(Failure::Full) }
}

/// For QoS 2. If the publisher's session holds the packet id already, it only gives that record.
pub fn publish_once(
    txn: &mut Transaction,
    (sessions, backlog, wills): (&mut Sessions, &mut Backlog, &mut Wills),
    sender: Sender,
    message: &Message<'_>,
    packet_id: PacketId,
    record: RecordId,
) -> Result<Option<RecordId>, Failure> {
    let session = sender.publisher.session.get().and_then(|id| sessions.locate(id).ok());
    let session = session.ok_or(Failure::Full)?;
    if let Some(first) = receipts::find(txn.sql(), session, packet_id)? {
        return Ok(Some(first));
    }
    // Nothing may be refused once the message is in.
    sessions.receipts(txn).admit(session, sender.share_percent)?;
    publish(txn, sessions, backlog, wills, sender, message)?;
    // Its own message may have ended it.
    if sessions.contains(session) {
        sessions.receipts(txn).add(session, packet_id, record)?;
    }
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
    let (publisher, share_percent) = (will.publisher, BACKEND_SHARE_PERCENT);
    let sender = Sender { publisher, share_percent, is_will: true };
    match write(txn, sessions, backlog, sender, &message) {
        Ok(overflow) => {
            overflow.logs.into_iter().try_for_each(|log| sessions.logs.set_over(txn, log, true))?;
            Ok(txn.counters.last_position())
        }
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
