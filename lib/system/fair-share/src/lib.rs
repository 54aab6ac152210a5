//! The one rule for how much of a shared resource an identity may hold: a dynamic threshold, as in
//! the shared buffer of a switch.
//!
//! An identity may hold a percentage of what the others have left. So the only user of a resource
//! gets much of it, and each further one gets less. The end of every resource is kept from them all:
//!
//! | Part of the capacity | Open to |
//! |---|---|
//! | The first 13 sixteenths | Every identity, up to its share |
//! | The next 2 | Identities that hold no more than an ordinary device does |
//! | The last | The operator, wills, acknowledgements and deletions |

#![cfg_attr(not(test), no_std)]

/// A resource, in any unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub capacity: u64,
    /// By everybody.
    pub used: u64,
    /// What an ordinary device holds at most.
    pub minimum_share: u64,
}

impl Pool {
    /// The most that an identity may hold now, of which it has `held` already. That is less than
    /// `held` if others have grown since it took that much.
    pub fn limit(&self, share_percent: u8, held: u64) -> u64 {
        let held_by_others = self.used.saturating_sub(held);
        let left_of =
            |sixteenths: u64| (self.capacity / 16 * sixteenths).saturating_sub(held_by_others);
        let share = u128::from(left_of(13)) * u128::from(share_percent.min(100)) / 100;
        (share as u64).max(self.minimum_share.min(left_of(15)))
    }

    /// Whether an identity that has `held` may take `wanted` more.
    pub fn admits(&self, share_percent: u8, held: u64, wanted: u64) -> bool {
        held.saturating_add(wanted) <= self.limit(share_percent, held)
    }

    /// All that identities can get together.
    pub fn unreserved(&self) -> u64 {
        self.capacity / 16 * 15
    }

    /// Whether there is room for what may use the reserve.
    pub fn admits_reserved(&self, wanted: u64) -> bool {
        self.used.saturating_add(wanted) <= self.capacity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: Pool = Pool { capacity: 160_000, used: 0, minimum_share: 10 };

    /// Takes all that one more identity can get.
    fn fill(pool: &mut Pool, share_percent: u8) -> u64 {
        let mut held = 0;
        while pool.admits(share_percent, held, 1) {
            held += 1;
            pool.used += 1;
        }
        held
    }

    #[test]
    fn each_greedy_identity_gets_its_share_of_what_the_others_have_left() {
        let mut pool = EMPTY;
        assert_eq!([80, 25, 25].map(|share| fill(&mut pool, share)), [104_000, 6500, 4875]);
    }

    #[test]
    fn a_newcomer_gets_the_minimum_share_after_a_thousand_greedy_identities() {
        let mut pool = EMPTY;
        (0..1000).for_each(|_| _ = fill(&mut pool, 100));
        assert_eq!(fill(&mut pool, 25), pool.minimum_share);
    }

    #[test]
    fn no_number_of_identities_gets_the_reserve() {
        let mut pool = EMPTY;
        while fill(&mut pool, 100) > 0 {}
        assert_eq!(pool.used, pool.unreserved());
        assert!(pool.admits_reserved(10_000));
        assert!(!pool.admits_reserved(10_001));
    }
}
