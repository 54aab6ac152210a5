//! Whether the database has room, and whether its write-ahead log has room for the transaction.

use bulkhead_database::{Database, PAGE_BYTES, footprint};
use bulkhead_sqlite::Error;

/// This fraction of the database is kept for the requests that take messages out of it.
const RESERVE_DIVISOR: u64 = 16;
const MIN_RESERVE_PAGES: u64 = 32;
/// A transaction ends once it has zeroed this fraction of the log.
const ZEROING_DIVISOR: u64 = 8;
/// Or so many pages more than it has added, since every client waits for them.
const MAX_ZEROING_PAGES: u64 = 256;

/// How much of this machine's database file is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DiskRoom {
    None,
    /// For wills and the operator.
    Reserve,
    Enough,
}

#[derive(Default)]
pub struct Space {
    /// It errs on the high side between measurements.
    used_pages: u64,
    /// What the last request that found no room needed.
    wanted_pages: u64,
    /// A guess at what the open transaction has changed.
    changed_pages: u64,
    /// The pages that it has zeroed, which the log must hold too.
    zeroed_pages: u64,
    added_rows: u32,
}

impl Space {
    pub fn measure(&mut self, database: &Database) -> Result<(), Error> {
        self.used_pages = database.used_pages()?;
        Ok(())
    }

    pub fn used_pages(&self) -> u64 {
        self.used_pages
    }

    /// What a record may count on that adds about so many bytes.
    pub fn room(&mut self, database: &Database, bytes: usize) -> Result<DiskRoom, Error> {
        let pages = pages_for(bytes, 0);
        if !self.fits(database, pages) {
            self.measure(database)?;
        }
        // Half of the reserve stays for what takes messages out of the database.
        let halfway = usable_pages(database).midpoint(database.capacity_pages());
        Ok(if self.fits(database, pages) {
            DiskRoom::Enough
        } else if self.used_pages + pages <= halfway {
            DiskRoom::Reserve
        } else {
            DiskRoom::None
        })
    }

    /// Counts so many bytes, and so many rows in queues.
    pub fn add(&mut self, bytes: usize, rows: usize) {
        let pages = pages_for(bytes, rows);
        self.wanted_pages = 0;
        self.used_pages += pages;
        self.added_rows = self.added_rows.saturating_add(rows as u32);
        self.changed_pages += 2 * (pages - 1) + rows as u64;
    }

    pub fn added_rows(&self) -> u32 {
        self.added_rows
    }

    pub fn note_refused(&mut self, database: &Database, bytes: usize) {
        // One large message does not make the store full for all others.
        self.wanted_pages = pages_for(bytes, 0).min(usable_pages(database) / RESERVE_DIVISOR);
    }

    /// Says whether the log has room to zero a message of so many bytes, and if so takes it.
    pub fn reserve_zeroing(&mut self, database: &Database, bytes: usize) -> bool {
        let pages = (bytes / PAGE_BYTES) as u64;
        let wanted = self.changed_pages / 2 + self.zeroed_pages + pages;
        let fits = pages == 0 || wanted <= database.max_changed_pages() / 8 * 7;
        if fits {
            self.zeroed_pages += pages;
        }
        fits
    }

    pub fn count_change(&mut self) {
        self.changed_pages += 1;
    }

    pub fn end_transaction(&mut self) {
        (self.changed_pages, self.zeroed_pages, self.added_rows) = (0, 0, 0);
    }

    pub fn is_full(&self, database: &Database) -> bool {
        !self.fits(database, self.wanted_pages.max(2))
    }

    pub fn is_transaction_large(&self, database: &Database) -> bool {
        let most = database.max_changed_pages();
        let most_zeroed = (most / ZEROING_DIVISOR).min(MAX_ZEROING_PAGES + self.changed_pages / 2);
        self.changed_pages + self.zeroed_pages > most || self.zeroed_pages > most_zeroed
    }

    fn fits(&self, database: &Database, pages: u64) -> bool {
        self.used_pages + pages <= usable_pages(database)
    }
}

fn pages_for(bytes: usize, rows: usize) -> u64 {
    (bytes as u64 + rows as u64 * footprint::ROW).div_ceil(PAGE_BYTES as u64) + 1
}

pub fn usable_pages(database: &Database) -> u64 {
    let capacity = database.capacity_pages();
    capacity.saturating_sub((capacity / RESERVE_DIVISOR).max(MIN_RESERVE_PAGES))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing;

    #[test]
    fn many_small_reservations_are_checked_against_what_is_really_used() {
        let (txn, mut space) = (testing::transaction(), Space::default());
        let database = txn.database();
        for _ in 0..1000 {
            assert_eq!(space.room(database, 100), Ok(DiskRoom::Enough));
            space.add(100, 1);
        }
        assert!(space.is_transaction_large(database));
        space.end_transaction();
        assert!(!space.is_transaction_large(database));
    }

    #[test]
    fn one_message_that_is_too_large_does_not_make_the_store_full() {
        let (txn, mut space) = (testing::transaction(), Space::default());
        assert_eq!(space.room(txn.database(), 1 << 20), Ok(DiskRoom::None));
        space.note_refused(txn.database(), 1 << 20);
        assert!(!space.is_full(txn.database()));
    }
}
