//! The secrets of bridges and exports. The site seals them to the signer, which hands each link its
//! own [`Login`] and keeps the private keys.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod client;
#[cfg(feature = "fake")]
mod fake;
mod login;
pub mod nkey;
mod sealed;

pub use client::{SignerClient, SignerEvent};
#[cfg(feature = "fake")]
pub use fake::FakeSigner;
pub use login::{Login, MAX_LOGIN_BYTES};
pub use sealed::{LinkSecrets, MAX_SECRETS_BYTES, join, split};
