//! Hands each kind of request from a shard to the part that serves it.

use bulkhead_ipc::join;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Answer, RecordId, ToStore};
use bulkhead_sqlite as sqlite;

use crate::store::columns::Owner;
use crate::store::connection_wills::{self, ConnectionWill};
use crate::store::delivery::Subscriber;
use crate::store::departures::Departures;
use crate::store::imports::Imports;
use crate::store::links::{bridges, refused};
use crate::store::publish::{Sender, publish, publish_once};
use crate::store::queues::{self, Fetched, Wanted};
use crate::store::reply::{Failure, Page, Reply};
use crate::store::request::{Request, WillTail, text};
use crate::store::sessions::{Close, Holder, Open, Subscription};
use crate::store::transaction::Transaction;
use crate::store::{key, members, owners, retained};

/// `may_have_unclaimed` says whether an imported session may still wait for its client.
pub fn dispatch(
    parts: Departures<'_>,
    request: &Request,
    may_have_unclaimed: bool,
) -> Result<Reply, Failure> {
    let Departures { txn, sessions, backlog, wills, shards } = parts;
    let tail = request.tail().ok_or(Failure::Full)?;
    if let ToStore::Open { .. } | ToStore::Discard = request.head() {
        Departures { txn, sessions, backlog, wills, shards }.end_predecessor(tail)?;
        if may_have_unclaimed {
            Imports { txn, sessions, backlog, wills }
                .claim(tail, request.head() != ToStore::Discard)?;
        }
    }
    let holder = Holder::new(request.core, request.id.incarnation);
    let answer = match request.head() {
        ToStore::Hello { .. } | ToStore::Ping => Answer::Done,
        ToStore::Open { .. } if key::is_link(tail) => {
            return bridges::open(txn, sessions, wills, tail, holder);
        }
        ToStore::Open { owner, listener, creates, is_held, expiry_s } => {
            let opener = Some(holder);
            let (owner, holder) = (creates.then_some(Owner(owner)), is_held.then_some(holder));
            return sessions.open(
                txn,
                wills,
                tail,
                Open { owner, listener, holder, opener, expiry_s },
            );
        }
        ToStore::Subscriptions { session } => {
            return sessions.list_subscriptions(txn, session, text(tail));
        }
        ToStore::Close { session, new_expiry_s } => {
            let close = Close { holder, new_expiry_s: new_expiry_s.get() };
            sessions.close(txn, wills, sessions.locate(session)?, close)?;
            Answer::Done
        }
        ToStore::KeepWill {
            will: id,
            publisher,
            delay_s,
            key_bytes,
            authorities,
            listener,
            address,
            has_assigned_id,
        } => {
            let WillTail { key, client_id_bytes, authorities, message } =
                WillTail::split(tail, key_bytes, authorities).expect("it was checked");
            let id_bytes = if has_assigned_id && delay_s == 0 { client_id_bytes } else { 0 };
            let (name, assigned_id) = key.split_at(key.len() - id_bytes);
            let will = ConnectionWill {
                holder: Holder::to_column(Some(holder)),
                name: name.into(),
                assigned_id: assigned_id.into(),
                delay_s,
                address,
                origin: wills.origin(listener, authorities),
                publisher,
                message: join(&[message], txn.heap())?,
            };
            connection_wills::insert(txn, id, &will, wills.share_percent(key, &will.origin))?;
            Answer::Done
        }
        ToStore::EndWill { will, end } => {
            Departures { txn, sessions, backlog, wills, shards }.end_will(holder, will, end)?
        }
        ToStore::PublishLostWills => {
            Departures { txn, sessions, backlog, wills, shards }.publish_lost_of(tail)?
        }
        ToStore::NameOwner { owner } => {
            owners::set_name(txn, Owner(owner), tail)?;
            Answer::Done
        }
        ToStore::ResetBridge { session } => {
            bridges::reset(txn, sessions, session)?;
            Answer::Done
        }
        ToStore::SetAside { session, position } => {
            let bridge = bridges::locate(txn, sessions, session)?;
            refused::set_aside(txn, sessions, bridge, position, text(tail))?;
            Answer::Done
        }
        ToStore::KeepBridgeState { session } => {
            bridges::keep_state(txn, sessions, session, tail)?;
            Answer::Done
        }
        ToStore::BridgeState { session } => return bridges::state(txn, sessions, session),
        ToStore::Discard => {
            sessions.discard(txn, wills, tail)?;
            Answer::Done
        }
        ToStore::Subscribe { session, options, with_retained, group } => {
            let session = sessions.locate(session)?;
            let group = group.get().map(|group| sessions.locate(group)).transpose()?;
            let subscription = Subscription { options, group };
            sessions.subscribe(txn, wills, (session, tail), subscription, with_retained)?;
            Answer::Done
        }
        ToStore::Unsubscribe { session } => {
            sessions.unsubscribe(txn, wills, sessions.locate(session)?, tail)?;
            Answer::Done
        }
        ToStore::Publish { publisher, share_percent, receipt, .. } => {
            let message = &Message::parse(tail).expect("it was checked on arrival");
            let sender = Sender { publisher, share_percent, is_will: false };
            let first = match receipt {
                Some(id) => {
                    publish_once(txn, (sessions, backlog, wills), sender, message, id, request.id)?
                }
                None => publish(txn, sessions, backlog, wills, sender, message).map(|()| None)?,
            };
            published(txn, first)
        }
        ToStore::Release { session, receipt } => {
            let had_receipt = match sessions.locate(session) {
                Ok(session) => sessions.receipts(txn).release(session, receipt)?,
                Err(_) => false,
            };
            Answer::Released { had_receipt }
        }
        ToStore::Fetch { session, after, after_retained, through, max_messages } => {
            let (session, mut page) = (sessions.locate(session)?, Page::new(max_messages.into()));
            let wanted =
                Wanted { after: after.get(), after_retained: after_retained.get(), through };
            let Fetched { remainder, is_crowded } =
                sessions.fetch(txn, session, wanted, &mut page)?;
            // The session itself has had a position.
            let latest = txn.counters.last_position().ok_or(sqlite::Error::Corrupt)?;
            return Ok(page.finish(Answer::Fetched { latest, remainder, is_crowded }, None));
        }
        ToStore::Received { session, position } => {
            queues::mark_received(txn, sessions.locate(session)?, position)?;
            Answer::Done
        }
        ToStore::Acknowledge { session, position } => {
            queues::acknowledge(txn, sessions.locate(session)?, position)?;
            Answer::Done
        }
        ToStore::Decline { group, position } => {
            let group = sessions.locate(group)?;
            if !members::is_awaited(txn.sql(), sessions, group, position, tail)? {
                queues::acknowledge(txn, group, position)?;
            }
            Answer::Done
        }
        ToStore::Move { group, position, member, options } => {
            let member = Subscriber::new(sessions.locate(member)?, options);
            let to = queues::move_to_member(txn, sessions.locate(group)?, position, &member)?;
            Answer::Moved { to: to.into() }
        }
        ToStore::Scan { filter_bytes } => {
            let (filter, after) = tail.split_at(filter_bytes.into());
            return Ok(retained::scan(txn, text(filter), text(after))?);
        }
    };
    Ok(answer.into())
}

/// `first` is the record that held the publish's receipt already, if one did.
pub fn published(txn: &Transaction, first: Option<RecordId>) -> Answer {
    let at = txn.counters.last_position().into();
    first.map_or(Answer::Published { at }, |first| Answer::AlreadyPublished { at, first })
}
