//! What a link may know of its own secrets.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Debug};

use serde::{Deserialize, Serialize};

pub const MAX_LOGIN_BYTES: usize = 8 * 1024;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
    pub token: Option<String>,
    /// Names and values, for HTTP.
    pub headers: Vec<(String, String)>,
    /// From a NATS credentials file.
    pub nats_jwt: Option<String>,
    /// For a NATS server that knows its users by their nkeys.
    pub nats_public_key: Option<String>,
}

impl Login {
    /// Its size as it is sent, which may be [`MAX_LOGIN_BYTES`] at most.
    pub fn bytes(&self) -> usize {
        postcard::serialize_with_flavor(self, postcard::ser_flavors::Size::default())
            .expect("it is plain data")
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("it is plain data")
    }
}

impl Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Login").finish_non_exhaustive()
    }
}
