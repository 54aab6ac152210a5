//! The `passwords` secret of `login`: a version byte, and the postcard form of a list of users in
//! the order of their names.

use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u8 = 1;

pub const MAX_USERS: usize = 20_000;
pub const MAX_PASSWORD_BYTES: usize = 1024;
/// One check must be over before the supervisor takes it for a hang.
pub const MAX_ITERATIONS: u32 = 250_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct User<'a> {
    pub name: &'a str,
    /// Of PBKDF2 with HMAC-SHA-512. At zero, the hash is the SHA-512 of the password and the salt.
    pub iterations: u32,
    pub salt: &'a [u8],
    pub hash: &'a [u8],
}

pub fn encode_users(mut users: Vec<User<'_>>) -> Vec<u8> {
    users.sort_by_key(|user| user.name);
    postcard::to_extend(&users, vec![FORMAT_VERSION]).expect("users are plain data")
}

pub fn decode_users(secret: &[u8]) -> Option<Vec<User<'_>>> {
    let (count, mut rest) =
        postcard::take_from_bytes(secret.strip_prefix(&[FORMAT_VERSION])?).ok()?;
    let mut users = Vec::with_capacity(Some(count).filter(|&count| count <= MAX_USERS)?);
    for _ in 0..count {
        let user: User<'_>;
        (user, rest) = postcard::take_from_bytes(rest).ok()?;
        users.push(user);
    }
    let is_sound = users.is_sorted_by(|one, next| one.name < next.name)
        && users.iter().all(|user| user.iterations <= MAX_ITERATIONS);
    (is_sound && rest.is_empty()).then_some(users)
}
