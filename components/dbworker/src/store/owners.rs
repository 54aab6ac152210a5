//! The table `owner`: what each identity holds apart from its sessions, which is its retained
//! messages and its larger wills.

use alloc::format;
use alloc::string::String;

use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::store::NAMING_LEVELS;
use bulkhead_routing::owner_of;
use bulkhead_settings::Login;
use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::Owner;
use crate::store::key;
use crate::store::reply::Failure;
use crate::store::transaction::Transaction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owned {
    pub retained: u64,
    /// Of a released disk's retained messages, it may lack as much as an ordinary device holds.
    pub bytes: u64,
}

pub fn find(sql: &Connection, owner: Owner) -> Result<Owned, Error> {
    let found = sql.integers("SELECT retained, bytes FROM owner WHERE id = ?", values![owner])?;
    Ok(found.map_or(Owned::default(), |[retained, bytes]| Owned { retained, bytes }))
}

pub fn add_retained(sql: &Connection, owner: Owner, bytes: u64) -> Result<(), Error> {
    add(sql, owner, Owned { retained: 1, bytes })
}

pub fn remove_retained(sql: &Connection, owner: Owner, bytes: u64) -> Result<(), Error> {
    remove(sql, owner, Owned { retained: 1, bytes })
}

pub fn add(sql: &Connection, owner: Owner, more: Owned) -> Result<(), Error> {
    let upsert = "INSERT INTO owner (id, retained, bytes) VALUES (?1, ?2, ?3) \
                  ON CONFLICT DO UPDATE SET retained = retained + ?2, bytes = bytes + ?3";
    sql.execute(upsert, values![owner, more.retained, more.bytes])
}

pub fn remove(sql: &Connection, owner: Owner, less: Owned) -> Result<(), Error> {
    let owned = find(sql, owner)?;
    match (owned.retained.saturating_sub(less.retained), owned.bytes.saturating_sub(less.bytes)) {
        (0, 0) => sql.execute("DELETE FROM owner WHERE id = ?", values![owner]),
        (retained, bytes) => {
            let update = "UPDATE owner SET retained = ?, bytes = ? WHERE id = ?";
            sql.execute(update, values![retained, bytes, owner])
        }
    }
}

/// `name` is a kind of login, and an identity or an address. The first name stays.
pub fn set_name(txn: &mut Transaction, owner: Owner, name: &[u8]) -> Result<(), Failure> {
    let select = "SELECT id FROM owner WHERE id = ? AND name IS NULL";
    if txn.sql().integers::<1>(select, values![owner])?.is_some() {
        txn.begin_adding_reserved(name.len(), 0)?;
        txn.sql().execute("UPDATE owner SET name = ? WHERE id = ?", values![name, owner])?;
    }
    Ok(())
}

/// A shard gives it only if [`name_in_topic`] would find none.
pub fn name(sql: &Connection, owner: Owner) -> Result<Option<(u8, String)>, Error> {
    let found = sql.first("SELECT name FROM owner WHERE id = ?", values![owner], |row| {
        let parts = row.bytes(0)?.split_first();
        Ok(parts.map(|(login, name)| (*login, String::from_utf8_lossy(name).into())))
    });
    Ok(found?.flatten())
}

/// A device's topics mostly have its identity as a level, which the hash then confirms.
pub fn name_in_topic(owner: Owner, topic: &str) -> Option<(u8, String)> {
    topic.split('/').take(NAMING_LEVELS).find_map(|level| {
        let mut logins = Login::NAMES.into_iter().map(|(_, login)| login as u8);
        let login =
            logins.find(|&it| level.len() <= u8::MAX.into() && owner_of(it, level) == owner.0)?;
        Some((login, level.into()))
    })
}

/// The key of an anonymous client's session, or of a group, does not say who is charged for it.
pub fn name_in_key(owner: Owner, key: &[u8]) -> (u8, String) {
    if let Some(role) = key::group_role(key).filter(|_| key::role_account(key) == Some(owner)) {
        return (0, format!("(the groups of the role {role})"));
    }
    let (login, session) = match key::client(key) {
        Some((login, names)) if !names.identity.is_empty() && key::owner(key) == owner => {
            return (login, names.identity.into());
        }
        Some((login, names)) => (login, names.client_id),
        None => (0, GroupKey::parse(key).map_or("", |group| group.filter)),
    };
    (login, format!("(the owner of {})", &session[..session.floor_char_boundary(128)]))
}
