//! What the store decides for shared groups, because it alone knows the members that are away.

use alloc::collections::BTreeSet;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_protocol_mqtt::store::SessionId;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::SessionRow;
use crate::store::sessions::Sessions;

/// Whether the group has a member beside those whose [`SessionId`]s are in `connected`.
pub fn has_other_member(
    sql: &Connection,
    sessions: &Sessions,
    group: SessionRow,
    connected: &[u8],
) -> Result<bool, Error> {
    let ids =
        connected.as_chunks().0.iter().filter_map(|id| SessionId::new(u64::from_ne_bytes(*id)));
    let connected: BTreeSet<_> = ids.filter_map(|id| sessions.locate(id).ok()).collect();
    let select = "SELECT session FROM subscription WHERE group_session > 0 AND group_session = ?";
    let mut has_other = false;
    sql.query(select, values![group], |row| {
        has_other = !connected.contains(&SessionRow(row.integer(0)));
        Ok::<_, Error>(if has_other { Break(()) } else { Continue(()) })
    })?;
    Ok(has_other)
}
