//! tls-client between the connector's TLS and the signer, against servers of rustls and OpenSSL.

mod certificates;
mod handshakes;
mod memory;
mod openssl;
#[allow(dead_code, reason = "the servers' tests use the rest")]
#[path = "../../../../tls/handshake/tests/pipeline/pki.rs"]
mod pki;
mod records;
mod rig;
mod signer;
