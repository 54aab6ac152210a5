//! The table `owner`: what each identity holds apart from its sessions, which is its retained
//! messages and its larger wills.

use bulkhead_sqlite::{Connection, Error, values};

use crate::store::columns::Owner;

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
