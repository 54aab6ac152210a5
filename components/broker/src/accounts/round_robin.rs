//! A queue for each account, and turns among the accounts.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::AccountKey;

/// Connections that wait. An account with ten thousand of them gets as many turns as one with one.
pub struct RoundRobin<T> {
    /// By account, and then in the order in which they came.
    waiting: BTreeMap<(AccountKey, u64), T>,
    pushed: u64,
    last_turn: AccountKey,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { waiting: BTreeMap::new(), pushed: 0, last_turn: AccountKey::default() }
    }
}

impl<T: Copy> RoundRobin<T> {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn push(&mut self, key: AccountKey, value: T) {
        self.pushed += 1;
        self.waiting.insert((key, self.pushed), value);
    }

    pub fn first(&self, key: AccountKey) -> Option<T> {
        self.waiting.range((key, 0)..=(key, u64::MAX)).next().map(|(_, &value)| value)
    }

    pub fn pop(&mut self, key: AccountKey) -> Option<T> {
        let (&place, _) = self.waiting.range((key, 0)..=(key, u64::MAX)).next()?;
        self.waiting.remove(&place)
    }

    pub fn remove(&mut self, key: AccountKey, value: T)
    where
        T: PartialEq,
    {
        let mut own = self.waiting.range((key, 0)..=(key, u64::MAX));
        if let Some((&place, _)) = own.find(|(_, other)| **other == value) {
            self.waiting.remove(&place);
        }
    }

    /// Up to `most` accounts that wait, each once, from the one after the last to be served.
    pub fn next_turns(&self, most: usize) -> Vec<AccountKey> {
        let mut keys = Vec::new();
        while keys.len() < most && !self.is_empty() {
            let after = *keys.last().unwrap_or(&self.last_turn);
            let mut later = self.waiting.range((after, u64::MAX)..).chain(&self.waiting);
            match later.next() {
                Some((&(key, _), _)) if keys.first() != Some(&key) => keys.push(key),
                Some(_) | None => break,
            }
        }
        keys
    }

    /// That account has had its turn, and so comes last in the next.
    pub fn note_served(&mut self, key: AccountKey) {
        self.last_turn = key;
    }
}
