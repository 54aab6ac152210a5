//! The store as it is read for an operator, and what all of the questions need.

use alloc::string::String;

use bulkhead_database::footprint;
use bulkhead_ipc::admin::{MAX_SHOWN_PAYLOAD_BYTES, ShownMessage};
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_routing::owner_of;
use bulkhead_settings::Login;
use bulkhead_sqlite::{Error, values};
use bulkhead_topic::Names;

use crate::store::columns::{MessageId, Owner};
use crate::store::sessions::Sessions;
use crate::store::transaction::Transaction;
use crate::store::{key, owners};

/// The rows that one page may look at. What costs more than a row counts as several.
pub const PAGE_WORK: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Inspector<'a> {
    pub txn: &'a Transaction,
    pub sessions: &'a Sessions,
    /// When a shard last said hello. It stands in for the time at which a crash has ended a
    /// connection, until the sweep has noted that.
    pub last_welcome_ms: u64,
}

impl Inspector<'_> {
    pub(super) fn message(self, id: MessageId, payload_bytes: u16) -> Result<ShownMessage, Error> {
        let select = "SELECT unix_ms, qos, retain, length(payload), topic, substr(payload, 1, ?) \
                      FROM message WHERE id = ?";
        let shown_bytes = payload_bytes.min(MAX_SHOWN_PAYLOAD_BYTES);
        let found = self.txn.sql().first(select, values![shown_bytes, id], |row| {
            let [unix_ms, qos, retain, payload_bytes] = row.integers();
            let (topic, payload) = (row.text(4)?.into(), row.bytes(5)?.into());
            Ok(ShownMessage {
                unix_ms,
                topic,
                qos: qos as u8,
                retain: retain != 0,
                payload_bytes,
                payload,
            })
        });
        found?.ok_or(Error::Corrupt)
    }

    pub(super) fn seconds_since(self, unix_ms: u64) -> u64 {
        self.txn.now_ms().saturating_sub(unix_ms) / 1000
    }

    /// An owner is a hash. This is the name that a shard has given for it, or else one from the
    /// settings that has this hash.
    pub(super) fn known_name(self, owner: Owner) -> Result<Option<(u8, String)>, Error> {
        const MAX_MEMBERS_TRIED: usize = 256;
        let members = self.sessions.settings().roles.iter().flat_map(|role| &role.members);
        let mut members = members.take(MAX_MEMBERS_TRIED).map(|member| Login::of_member(member));
        let member = || {
            let (login, name) = members.find(|&(it, name)| owner_of(it as u8, name) == owner.0)?;
            Some((login as u8, name.into()))
        };
        Ok(owners::name(self.txn.sql(), owner)?.or_else(member))
    }
}

/// Whether it is a group's, its kind of login, and its names as an operator is shown them.
pub fn names_of(key: &[u8]) -> (bool, u8, Names<'_>) {
    if let Some(GroupKey { login, filter, role }) = GroupKey::parse(key) {
        return (true, login, Names { identity: role, client_id: filter });
    }
    let (login, names) = key::client(key).unwrap_or((0, Names { identity: "", client_id: "" }));
    (key::is_group(key), login, names)
}

/// Of reading a row with that text.
pub fn work_of(text: &[u8]) -> u64 {
    1 + text.len() as u64 / footprint::ROW
}
