//! Computes the hash of a password.

use alloc::vec::Vec;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use bulkhead_settings::{Scheme, User};
use ring::{digest, pbkdf2};
use subtle::ConstantTimeEq;

pub struct Hasher {
    /// For Argon2id, in blocks of 1 KiB. It is taken once, so nothing else can break it up.
    memory: Vec<Block>,
}

impl Hasher {
    pub fn new(memory_kib: u32) -> Option<Self> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(memory_kib as usize).ok()?;
        memory.resize(memory_kib as usize, Block::new());
        Some(Self { memory })
    }

    pub fn has_memory_for(&self, scheme: Scheme) -> bool {
        scheme.memory_kib() as usize <= self.memory.len()
    }

    /// No password is right for a hash that cannot be computed.
    pub fn is_right(
        &mut self,
        &User { scheme, salt, hash, .. }: &User<'_>,
        password: &[u8],
    ) -> bool {
        match scheme {
            Scheme::Sha512 => {
                let mut found = digest::Context::new(&digest::SHA512);
                found.update(password);
                found.update(salt);
                found.finish().as_ref().ct_eq(hash).into()
            }
            Scheme::Pbkdf2 { iterations } => {
                pbkdf2::verify(pbkdf2::PBKDF2_HMAC_SHA512, iterations, salt, password, hash).is_ok()
            }
            Scheme::Argon2id { memory_kib, passes, lanes } => {
                let mut room = [0; digest::SHA512_OUTPUT_LEN];
                let Some(found) = room.get_mut(..hash.len()) else { return false };
                let computed = Params::new(memory_kib, passes, lanes, None).and_then(|costs| {
                    Argon2::new(Algorithm::Argon2id, Version::V0x13, costs)
                        .hash_password_into_with_memory(password, salt, found, &mut self.memory)
                });
                computed.is_ok() && found.ct_eq(hash).into()
            }
        }
    }
}
