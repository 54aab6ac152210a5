//! Whether an account has had a resource to itself of late.

use core::time::Duration;

use bulkhead_ipc::Instant;

use super::AccountKey;

/// An account counts as active for this long after its last use.
const ACTIVE_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Users {
    last: AccountKey,
    /// Until when that one counts as active, and until when any other does.
    last_until: Instant,
    others_until: Instant,
}

impl Users {
    #[inline]
    pub fn note(&mut self, key: AccountKey, now: Instant) {
        if key != self.last {
            (self.last, self.others_until) = (key, self.last_until);
        }
        self.last_until = now + ACTIVE_FOR;
    }

    /// More than one account is active.
    pub fn note_several(&mut self, now: Instant) {
        self.last_until = now + ACTIVE_FOR;
        self.others_until = self.last_until;
    }

    #[inline]
    pub fn are_several(&self, now: Instant) -> bool {
        now < self.others_until
    }

    #[inline]
    pub fn has_others_than(&self, key: AccountKey, now: Instant) -> bool {
        now < if key == self.last { self.others_until } else { self.last_until }
    }
}
