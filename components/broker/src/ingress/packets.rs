//! From a connection's bytes to its next packet, if it is that packet's turn.

use alloc::rc::Rc;

use bulkhead_mqtt::{Error, FixedHeader, Kind, Packet, Reason};
use bulkhead_protocol_mqtt::shard::Slot;

use crate::accounts::{Quota, RequestKind};
use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connection, Connections, Phase};
use crate::ids::CoreSet;
use crate::limits::LARGE_PACKET_BYTES;
use crate::memory::Memory;
use crate::message::MessageProperties;
use crate::peers::Peers;
use crate::stop::{Pace, Stop, Wait};
use crate::terms::MAX_CLIENT_ALIASES;
use crate::turn::Turn;

/// A client that leaves this much of its acknowledgements unread is no longer read either.
const MAX_UNREAD_BYTES: usize = 1 << 20;
/// The same while memory is tight.
const TIGHT_UNREAD_BYTES: usize = 64 * 1024;
/// A client's SUBSCRIBE waits while it has yet to read the retained messages of this many filters.
const MAX_RETAINED_SCANS: u32 = 1024;

/// Gives the first packet and its length. It refuses what it can from the fixed header alone, and
/// decodes nothing that `check_order` makes wait.
#[inline]
pub fn next_packet<'a>(
    bytes: &'a [u8],
    pace: Pace,
    max_packet_bytes: usize,
    connection: &Connection,
    auth: &Auth,
    check_order: impl FnOnce(Kind) -> Result<(), Wait>,
) -> Result<(Packet<'a>, usize), Stop> {
    let mut overtakes_suback = false;
    let needs_connect = match connection.phase() {
        Phase::New | Phase::Verified => true,
        Phase::Connected => false,
        Phase::Subscribing if pace == Pace::Final => false,
        Phase::Subscribing if connection.activity().is_some_and(|it| it.has_slow_filters) => {
            overtakes_suback = true;
            false
        }
        Phase::Verifying
        | Phase::Claiming
        | Phase::Opening
        | Phase::Subscribing
        | Phase::Closing { .. } => return Err(Wait::Event.into()),
    };
    let header = FixedHeader::parse(bytes, connection.terms.version);
    let header = header.or_else(|error| match connection.terms.dialect().is_3_1 {
        true => FixedHeader::parse_3_1(bytes),
        false => Err(error),
    });
    let header = header.map_err(|_| Cause::Malformed)?.ok_or(Wait::Bytes)?;
    if overtakes_suback && header.kind != Kind::PingReq && !is_acknowledgement(header.kind) {
        return Err(Wait::Event.into());
    }
    let (length, principal) = (header.packet_bytes(), &connection.principal);
    let is_oversized = if length > LARGE_PACKET_BYTES {
        // Memory for large packets is not for those who have yet to prove who they are.
        length > max_packet_bytes || principal.needs_password()
    } else {
        // No limit may keep an operator from mending it.
        length > max_packet_bytes && !auth.is_operator(principal)
    };
    if is_oversized {
        return Err(Cause::Oversized.into());
    }
    match (header.kind == Kind::Connect, needs_connect) {
        (false, true) => return Err(Cause::ConnectNotFirst.into()),
        (true, false) => return Err(Cause::SecondConnect.into()),
        (true, true) | (false, false) => {}
    }
    let body = bytes.get(header.header_bytes..length).ok_or(Wait::Bytes)?;
    check_order(header.kind)?;
    match Packet::decode(header, body) {
        Ok(packet) => Ok((packet, length)),
        Err(Error::UnsupportedVersion(_)) => Err(Stop::Refuse(Cause::UnsupportedVersion)),
        Err(error) if error.reason() == Reason::ProtocolError => Err(Cause::InvalidPacket.into()),
        Err(_) => Err(Cause::Malformed.into()),
    }
}

/// Keeps answers in the order of their packets, and bounds what a client can leave pending.
#[inline]
pub fn check_order(
    kind: Kind,
    slot: Slot,
    connections: &Connections,
    peers: &Peers,
    turn: &Turn,
) -> Result<(), Wait> {
    let (connection, memory) = (&connections[slot], &turn.memory);
    let store_admits = |kind| peers.store_admits(connections.account_and_quota(slot), kind, turn);
    let has_room = if kind == Kind::Connect {
        // The operator gets in even if the store or another shard has stopped.
        connections.quota(slot) == Quota::Reserve
            || (peers.shards.has_room(CoreSet::ALL) && store_admits(RequestKind::Write))
    } else {
        !is_acknowledgement(kind)
            || connection.session.is_none()
            || store_admits(RequestKind::Acknowledgement)
    };
    if !has_room {
        return Err(Wait::Room);
    }
    let Some(activity) = connection.activity() else { return Ok(()) };
    if matches!(kind, Kind::PubAck | Kind::PubComp) {
        return Ok(());
    }
    let unread = activity.outbox.unsent_bytes();
    if unread > MAX_UNREAD_BYTES
        || (unread > TIGHT_UNREAD_BYTES && memory.is_tight())
        || (kind == Kind::Subscribe && activity.outbox.retained_scans() >= MAX_RETAINED_SCANS)
    {
        return Err(Wait::Reader);
    }
    let must_wait = if is_rated(kind) && activity.input.throttled_until.is_some() {
        true
    } else if kind == Kind::Publish {
        activity.publishing.holds > 0
    } else {
        !matches!(kind, Kind::PubRec | Kind::PubRel) && activity.publishing.is_unacknowledged()
    };
    if must_wait { Err(Wait::Event) } else { Ok(()) }
}

/// Counts a packet that has been taken, also against the rates of the client's role.
#[inline]
pub fn count_packet(
    slot: Slot,
    kind: Kind,
    length: usize,
    connections: &mut Connections,
    auth: &Auth,
    turn: &mut Turn,
) {
    turn.counters.packets_received += 1;
    turn.counters.bytes_received += length as u64;
    if let Some(counts) = connections.meters.counts(slot, turn.now) {
        counts.messages_received += u64::from(kind == Kind::Publish);
        counts.bytes_received += length as u64;
    }
    if !is_rated(kind) {
        return;
    }
    let connection = &mut connections[slot];
    let limits = &auth.rights(&connection.principal).role.limits;
    if let Some(until) = connection.rate.charge(limits, length, turn.now) {
        turn.counters.throttled += 1;
        connections.touch(slot).input.throttled_until = Some(until);
        connections.restart_keep_alive(slot, turn.now);
    }
}

/// What the requests to the store that a packet causes at once are charged as. The filters of a
/// SUBSCRIBE or an UNSUBSCRIBE are charged one by one.
#[inline]
pub fn request_kind(kind: Kind) -> Option<RequestKind> {
    if is_acknowledgement(kind) {
        return Some(RequestKind::Acknowledgement);
    }
    matches!(kind, Kind::Publish | Kind::Connect).then_some(RequestKind::Write)
}

/// What a packet counts for in its account's share of a poll, without its deliveries.
#[inline]
pub fn work_of(kind: Kind, length: usize) -> usize {
    const CONNECT_WORK: usize = 16;
    length / 1024 + if kind == Kind::Connect { CONNECT_WORK } else { 1 }
}

fn is_acknowledgement(kind: Kind) -> bool {
    matches!(kind, Kind::PubAck | Kind::PubRec | Kind::PubRel | Kind::PubComp)
}

fn is_rated(kind: Kind) -> bool {
    matches!(kind, Kind::Publish | Kind::Subscribe | Kind::Unsubscribe)
}

/// Sets the alias of a PUBLISH that has one, or looks it up, and gives its topic.
#[inline]
pub fn resolve_alias(
    slot: Slot,
    topic: &str,
    properties: &MessageProperties<'_>,
    connections: &mut Connections,
    auth: &Auth,
    memory: &Memory,
) -> Result<Option<Rc<str>>, Cause> {
    let alias = match properties.alias {
        _ if properties.has_subscription_id => return Err(Cause::SubscriptionIdInPublish),
        None => return Ok(None),
        Some(alias @ 1..=MAX_CLIENT_ALIASES) => alias,
        Some(_) => return Err(Cause::InvalidAlias),
    };
    if !auth.rights(&connections[slot].principal).is_within_limits(topic) {
        return Err(Cause::TopicTooLong);
    }
    if !topic.is_empty() {
        let (more_bytes, less_bytes) = connections[slot].terms.client_alias_bytes(alias, topic);
        connections.charge(slot, more_bytes, memory)?;
        connections.release(slot, less_bytes);
        connections[slot].terms.set_client_alias(alias, topic);
    }
    connections[slot].terms.client_alias(alias).map(Some).ok_or(Cause::UnknownAlias)
}
