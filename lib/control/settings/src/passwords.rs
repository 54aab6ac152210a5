//! The `passwords` secret of `login`: a version byte, and the postcard form of a list of users in
//! the order of their names.

use alloc::vec;
use alloc::vec::Vec;
use core::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Login, MARK_BYTES, Mark};

const FIRST_VERSION: u8 = 1;
const FORMAT_VERSION: u8 = 2;

pub const MAX_USERS: usize = 20_000;
pub const MAX_PASSWORD_BYTES: usize = 1024;
/// One check must be over before the supervisor takes it for a hang.
pub const MAX_ITERATIONS: u32 = 250_000;
/// The same for Argon2id: its memory, times its passes over that memory.
pub const MAX_ARGON2_WORK_KIB: u32 = 256 * 1024;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct User<'a> {
    pub name: &'a str,
    pub scheme: Scheme,
    pub salt: &'a [u8],
    pub hash: &'a [u8],
}

/// How a password is hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    /// Of the password and then the salt.
    Sha512,
    /// With HMAC-SHA-512.
    Pbkdf2 { iterations: NonZeroU32 },
    /// Of version 0x13 (RFC 9106).
    Argon2id { memory_kib: u32, passes: u32, lanes: u32 },
}

impl Scheme {
    /// Whether `login` computes it.
    pub fn is_within_limits(self) -> bool {
        match self {
            Self::Sha512 => true,
            Self::Pbkdf2 { iterations } => iterations.get() <= MAX_ITERATIONS,
            // A lane takes at least 8 KiB (RFC 9106, 3.1).
            Self::Argon2id { memory_kib, passes, lanes } => {
                (1..=memory_kib / 8).contains(&lanes)
                    && (1..=MAX_ARGON2_WORK_KIB).contains(&memory_kib.saturating_mul(passes))
            }
        }
    }

    /// What has to be set aside for it.
    pub fn memory_kib(self) -> u32 {
        match self {
            Self::Sha512 | Self::Pbkdf2 { .. } => 0,
            Self::Argon2id { memory_kib, .. } => memory_kib,
        }
    }
}

/// A user in version 1, which has no Argon2id.
#[derive(Serialize, Deserialize)]
struct FirstUser<'a> {
    name: &'a str,
    /// Zero stands for [`Scheme::Sha512`].
    iterations: u32,
    salt: &'a [u8],
    hash: &'a [u8],
}

/// A user's mark, and as much of a hash of their password's hash.
pub type Trace = [[u8; MARK_BYTES]; 2];

/// In version 1 wherever that will do, so that the same passwords stay the same secret.
pub fn encode_users(mut users: Vec<User<'_>>) -> Vec<u8> {
    users.sort_by_key(|user| user.name);
    let encoded = match users.iter().map(User::in_first_version).collect::<Option<Vec<_>>>() {
        Some(users) => postcard::to_extend(&users, vec![FIRST_VERSION]),
        None => postcard::to_extend(&users, vec![FORMAT_VERSION]),
    };
    encoded.expect("users are plain data")
}

/// Where in the secret each user starts, if it is sound.
pub fn places_of_users(secret: &[u8]) -> Option<Vec<u32>> {
    let (&version @ (FIRST_VERSION | FORMAT_VERSION), list) = secret.split_first()? else {
        return None;
    };
    let (count, mut rest) = postcard::take_from_bytes(list).ok()?;
    let mut places = Vec::with_capacity(Some(count).filter(|&count| count <= MAX_USERS)?);
    let mut previous = None;
    for _ in 0..count {
        places.push((secret.len() - rest.len()) as u32);
        let user;
        (user, rest) = User::take(version, rest)?;
        if previous.replace(user.name) >= Some(user.name) || !user.scheme.is_within_limits() {
            return None;
        }
    }
    rest.is_empty().then_some(places)
}

impl<'a> User<'a> {
    /// `place` is one of [`places_of_users`].
    pub fn at(secret: &'a [u8], place: u32) -> Self {
        Self::take(secret[0], &secret[place as usize..]).expect("the secret has been checked").0
    }

    fn take(version: u8, bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        if version == FORMAT_VERSION {
            return postcard::take_from_bytes(bytes).ok();
        }
        let (FirstUser { name, iterations, salt, hash }, rest) =
            postcard::take_from_bytes(bytes).ok()?;
        let scheme = match NonZeroU32::new(iterations) {
            Some(iterations) => Scheme::Pbkdf2 { iterations },
            None => Scheme::Sha512,
        };
        Some((Self { name, scheme, salt, hash }, rest))
    }

    fn in_first_version(&self) -> Option<FirstUser<'a>> {
        let iterations = match self.scheme {
            Scheme::Sha512 => 0,
            Scheme::Pbkdf2 { iterations } => iterations.get(),
            Scheme::Argon2id { .. } => return None,
        };
        Some(FirstUser { name: self.name, iterations, salt: self.salt, hash: self.hash })
    }

    /// It changes with the password.
    pub fn trace(&self) -> Trace {
        let hash = Sha256::digest(self.hash);
        [Mark::name(Login::Password, self.name).0, core::array::from_fn(|at| hash[at])]
    }
}

pub fn decode_users(secret: &[u8]) -> Option<Vec<User<'_>>> {
    Some(places_of_users(secret)?.into_iter().map(|place| User::at(secret, place)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_for_ever_and_is_still_written_without_argon2id() {
        let secret = b"\x01\x02\x01a\x00\x01s\x01h\x01b\xe8\x07\x01t\x01i";
        let mut users = decode_users(secret).unwrap();
        let pbkdf2 = Scheme::Pbkdf2 { iterations: NonZeroU32::new(1000).unwrap() };
        assert!(users[0] == User { name: "a", scheme: Scheme::Sha512, salt: b"s", hash: b"h" });
        assert!(users[1] == User { name: "b", scheme: pbkdf2, salt: b"t", hash: b"i" });
        assert_eq!(encode_users(users.clone()), secret);

        users[0].scheme = Scheme::Argon2id { memory_kib: 64, passes: 2, lanes: 1 };
        let secret = b"\x02\x02\x01a\x02\x40\x02\x01\x01s\x01h\x01b\x01\xe8\x07\x01t\x01i";
        assert_eq!(encode_users(users.clone()), secret);
        assert!(decode_users(secret) == Some(users));
    }
}
