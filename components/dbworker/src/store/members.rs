//! The persistent members of a shared group, and whether one of them may want a message.

use alloc::collections::BTreeSet;
use core::ops::ControlFlow::{self, Break, Continue};

use bulkhead_protocol_mqtt::store::{Position, SessionId};
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::{MessageId, SessionRow};
use crate::store::messages;
use crate::store::queues::Queue;
use crate::store::sessions::Sessions;

/// Whether a message that no connected member has taken is to wait for another. `connected` holds
/// the [`SessionId`]s of those members.
pub fn is_awaited(
    sql: &Connection,
    sessions: &Sessions,
    group: SessionRow,
    position: Position,
    connected: &[u8],
) -> Result<bool, Error> {
    let ids =
        connected.as_chunks().0.iter().filter_map(|id| SessionId::new(u64::from_ne_bytes(*id)));
    let connected: BTreeSet<_> = ids.filter_map(|id| sessions.locate(id).ok()).collect();
    let select = "SELECT message FROM queue WHERE session = ? AND position = ?";
    let Some([message]) = sql.integers(select, values![group, position.get()])? else {
        return Ok(false);
    };
    let topic = messages::topic(sql, MessageId(message))?;
    let is_narrowed = sessions.policy(&Queue::load(sql, group)?).is_narrowed(&topic);
    has_member(sql, group, |member| {
        Ok(!connected.contains(&member)
            && (!is_narrowed || may_read(sql, sessions, member, &topic)?))
    })
}

/// Whether the group has a persistent member that may read the topic.
pub fn has_reader(
    sql: &Connection,
    sessions: &Sessions,
    group: SessionRow,
    topic: &str,
) -> Result<bool, Error> {
    has_member(sql, group, |member| may_read(sql, sessions, member, topic))
}

fn may_read(
    sql: &Connection,
    sessions: &Sessions,
    member: SessionRow,
    topic: &str,
) -> Result<bool, Error> {
    Ok(sessions.contains(member) && sessions.policy(&Queue::load(sql, member)?).may_read_any(topic))
}

fn has_member(
    sql: &Connection,
    group: SessionRow,
    is_it: impl Fn(SessionRow) -> Result<bool, Error>,
) -> Result<bool, Error> {
    let mut is_found = false;
    visit_members(sql, group, |member| {
        is_found = is_it(member)?;
        Ok(if is_found { Break(()) } else { Continue(()) })
    })?;
    Ok(is_found)
}

/// From the oldest session on.
pub fn visit_members(
    sql: &Connection,
    group: SessionRow,
    mut visit: impl FnMut(SessionRow) -> Result<ControlFlow<()>, Error>,
) -> Result<(), Error> {
    let select = "SELECT session FROM subscription \
                  WHERE group_session > 0 AND group_session = ? ORDER BY session";
    sql.query(select, values![group], |row| visit(SessionRow(row.integer(0))))
}
