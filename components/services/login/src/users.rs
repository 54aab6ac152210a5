//! The users, and whether a password is theirs.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;

use bulkhead_settings::{Trace, User, places_of_users};
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::hasher::Hasher;

pub struct Users {
    secret: Cow<'static, [u8]>,
    places: Vec<u32>,
    /// For each, a quick keyed hash of the password that was last right. It spares a fleet that
    /// reconnects the slow one, which every wrong guess still costs.
    remembered: Vec<Option<[u8; 16]>>,
    key: hmac::Key,
    hasher: Hasher,
}

impl Users {
    pub fn none(key: [u8; 32], hasher: Hasher) -> Self {
        let (secret, places, remembered) = Default::default();
        Self { secret, places, remembered, key: hmac::Key::new(hmac::HMAC_SHA256, &key), hasher }
    }

    /// The heap has no room for both secrets, so `read` is called when the old one has been dropped.
    pub fn replace(&mut self, read: impl FnOnce() -> Option<Cow<'static, [u8]>>) -> Option<()> {
        (self.secret, self.places, self.remembered) = Default::default();
        let secret = read()?;
        self.places = if secret.is_empty() { Vec::new() } else { places_of_users(&secret)? };
        (self.secret, self.remembered) = (secret, vec![None; self.places.len()]);
        Some(())
    }

    /// In order.
    pub fn traces(&self) -> Vec<Trace> {
        let mut traces = Vec::from_iter((0..self.count()).map(|index| self.get(index).trace()));
        traces.sort_unstable();
        traces
    }

    fn get(&self, index: usize) -> User<'_> {
        User::at(&self.secret, self.places[index])
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        let name_at = |&place: &u32| User::at(&self.secret, place).name.as_bytes();
        self.places.binary_search_by_key(&name, name_at).ok()
    }

    /// How many cannot log in, as the image has set too little memory aside for their hashes.
    pub fn count_too_large(&self) -> usize {
        (0..self.count()).filter(|&it| !self.hasher.has_memory_for(self.get(it).scheme)).count()
    }

    /// Whose hash is computed. For a name that is nobody's, that is the user whom `decoy` picks.
    fn hashed(&self, user: Option<usize>, decoy: u64) -> Option<usize> {
        user.or((decoy as usize).checked_rem(self.count()))
    }

    pub fn needs_argon2(&self, user: Option<usize>, decoy: u64) -> bool {
        self.hashed(user, decoy).is_some_and(|index| self.get(index).scheme.memory_kib() > 0)
    }

    fn quick_hash(&self, password: &[u8]) -> [u8; 16] {
        *hmac::sign(&self.key, password).as_ref().first_chunk().expect("a tag has 32 bytes")
    }

    pub fn remembers(&self, user: Option<usize>, password: &[u8]) -> bool {
        let (known, quick) = (user.and_then(|it| self.remembered[it]), self.quick_hash(password));
        known.is_some_and(|known| known.ct_eq(&quick).into())
    }

    /// A name that is nobody's takes as long as a wrong password.
    pub fn verify(&mut self, user: Option<usize>, decoy: u64, password: &[u8]) -> bool {
        if self.remembers(user, password) {
            return true;
        }
        let Some(hashed) = self.hashed(user, decoy) else { return false };
        let is_right = self.hasher.is_right(&User::at(&self.secret, self.places[hashed]), password);
        if !core::hint::black_box(is_right) || user.is_none() {
            return false;
        }
        self.remembered[hashed] = Some(self.quick_hash(password));
        true
    }
}
