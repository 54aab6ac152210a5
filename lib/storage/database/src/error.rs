//! Why the database could not be opened, read or written.

use bulkhead_disk_client::DiskError;
use bulkhead_sqlite as sqlite;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing is lost, and the call may be repeated.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The transaction does not fit in the database, the log or the heap.
    #[error("there is too little room on the disk or in memory")]
    NoRoom,
    /// No copy of that part is sound.
    #[error(transparent)]
    Damaged(Damage),
    /// As `Damaged`, but the disk gives errors for a copy, so trying again may work.
    #[error("{0}, or cannot be read")]
    Unreadable(Damage),
    #[error("the database was written by a newer release")]
    Newer,
    #[error("the database keeps the earlier release's format until the upgrade is confirmed")]
    OnTrial,
    #[error("a restore has written only part of the disk")]
    PartlyRestored,
    /// Nothing says that the database is damaged.
    #[error("a statement has failed: {0}")]
    Sql(sqlite::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("every copy of the database's root is damaged")]
    Root,
    /// Pages count from 1, as SQLite's do.
    #[error("every copy of page {0} of the database is damaged")]
    Page(u32),
    /// The database is sound as it was before the first of them.
    #[error(
        "the database's journal is damaged, and lacks the commits {first} to {last}, with \
         {messages} messages"
    )]
    Commits { first: u64, last: u64, messages: u64 },
    /// The database cannot do without it, as a checkpoint has begun to copy it.
    #[error("the database's journal is damaged")]
    Log,
    /// Every checksum is right, but SQLite cannot make sense of the content.
    #[error("the database is malformed")]
    Structure,
}

impl Damage {
    pub(crate) fn into_error(self, is_unreadable: bool) -> Error {
        if is_unreadable { Error::Unreadable(self) } else { Error::Damaged(self) }
    }
}
