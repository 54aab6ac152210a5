//! The users, and whether a password is theirs.

use alloc::vec;
use alloc::vec::Vec;
use core::num::NonZeroU32;

use bulkhead_settings::User;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

pub struct Users {
    all: Vec<User<'static>>,
    /// For each, a quick keyed hash of the password that was last right. It spares a fleet that
    /// reconnects the slow one, which every wrong guess still costs.
    remembered: Vec<Option<[u8; 16]>>,
    key: hmac::Key,
}

impl Users {
    pub fn new(all: Vec<User<'static>>, key: [u8; 32]) -> Self {
        Self {
            remembered: vec![None; all.len()],
            all,
            key: hmac::Key::new(hmac::HMAC_SHA256, &key),
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.all.binary_search_by_key(&name, |user| user.name.as_bytes()).ok()
    }

    /// A name that is nobody's takes as long as that of the user whom `decoy` picks.
    pub fn verify(&mut self, user: Option<usize>, decoy: u64, password: &[u8]) -> bool {
        let Some(index) = user else {
            let decoy = (decoy as usize).checked_rem(self.all.len());
            core::hint::black_box(decoy.map(|index| is_right(&self.all[index], password)));
            return false;
        };
        let tag = hmac::sign(&self.key, password);
        let quick = *tag.as_ref().first_chunk().expect("a tag has 32 bytes");
        let is_right = self.remembered[index].is_some_and(|known| known.ct_eq(&quick).into())
            || is_right(&self.all[index], password);
        if is_right {
            self.remembered[index] = Some(quick);
        }
        is_right
    }
}

fn is_right(user: &User<'_>, password: &[u8]) -> bool {
    match NonZeroU32::new(user.iterations) {
        Some(rounds) => {
            pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, rounds, user.salt, password, user.hash)
                .is_ok()
        }
        None => {
            let mut hash = digest::Context::new(&digest::SHA512);
            hash.update(password);
            hash.update(user.salt);
            hash.finish().as_ref().ct_eq(user.hash).into()
        }
    }
}
