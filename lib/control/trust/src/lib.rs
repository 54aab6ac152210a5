//! Whether a client's certificate is trusted. `tls-handshake` judges clients with this, and the
//! command uses it to foretell that judgement. Paths are built and checked by webpki. `tls-client`
//! reads servers' certificates with the same parts.

#![no_std]

extern crate alloc;

mod ecdsa;
mod fault;
pub mod fields;
mod issuers;
pub mod names;
mod signatures;
mod trust;
mod version_1;

pub use ecdsa::{Curve, Ecdsa, Hash};
pub use fault::Fault;
pub use issuers::{MAX_INTERMEDIATES, possible_issuers};
pub use signatures::ALGORITHMS;
pub use trust::{Trust, Verified};
