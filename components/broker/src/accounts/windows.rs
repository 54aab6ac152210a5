//! Paces the accounts whose messages fan out so widely in another shard that it has complained.
//!
//! Such an account forwards a *window* of messages, and then waits until they have been delivered.
//! The next window is half as large if there was a complaint meanwhile, and else twice as large.

use alloc::collections::BTreeMap;

use super::AccountKey;

/// An account whose window grows beyond this needs none.
const MAX_MESSAGES: u32 = 256;
/// An account that stops publishing keeps its window, until so many others have one.
const MAX_ACCOUNTS: usize = 256;

struct Window {
    messages: u32,
    used: u32,
    is_too_large: bool,
}

#[derive(Default)]
pub struct Windows(BTreeMap<AccountKey, Window>);

impl Windows {
    pub fn narrow(&mut self, key: AccountKey) {
        if self.0.len() == MAX_ACCOUNTS && !self.0.contains_key(&key) {
            self.0.pop_first();
        }
        let smallest = Window { messages: 1, used: 0, is_too_large: true };
        self.0.entry(key).or_insert(smallest).is_too_large = true;
    }

    #[inline]
    pub fn has_room(&self, key: AccountKey) -> bool {
        self.0.get(&key).is_none_or(|window| window.used < window.messages)
    }

    /// Counts a message, and says whether it has filled the window. [`Self::reopen`] must then follow.
    #[inline]
    pub fn take(&mut self, key: AccountKey) -> bool {
        let Some(window) = self.0.get_mut(&key) else { return false };
        window.used += 1;
        window.used == window.messages
    }

    pub fn reopen(&mut self, key: AccountKey) {
        let Some(Window { messages, is_too_large, .. }) = self.0.remove(&key) else { return };
        let messages = if is_too_large { messages.div_ceil(2) } else { messages * 2 };
        if messages <= MAX_MESSAGES {
            self.0.insert(key, Window { messages, used: 0, is_too_large: false });
        }
    }
}
