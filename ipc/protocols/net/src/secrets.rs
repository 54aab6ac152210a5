//! On `secrets`, a buffered channel between each link and the signer.

use core::ops::RangeInclusive;

use bulkhead_ipc::protocol;

/// A NATS server's own nonces have 15 characters.
pub const NONCE_BYTES: RangeInclusive<usize> = 8..=64;

/// Whether the signer signs this. Base64 has neither the dot of a JWT nor the brace of JSON, which
/// are the other things that NATS signs with such a key.
pub fn is_nonce(text: &[u8]) -> bool {
    NONCE_BYTES.contains(&text.len())
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=".contains(byte))
}

protocol! {
    pub enum FromLink {
        /// The tail is the nonce in a NATS server's INFO.
        1 => SignNonce { request: u32 },
        /// At the link's start, and after the signer has restarted. An instance that gets another
        /// link is restarted before the signer knows of that, so nothing may be sent to it unasked.
        2 => Subscribe,
    }
}

protocol! {
    pub enum ToLink {
        /// The tail is the postcard form of the link's login. It answers [`FromLink::Subscribe`], and comes
        /// again whenever it has changed.
        /// `digest` changes with any of the link's secrets, also those that stay in the signer.
        1 => Login { digest: u64 },
        /// The tail is the Ed25519 signature.
        2 => NonceSigned { request: u32 },
        /// The link has no seed, or the nonce has another form.
        3 => NonceRefused { request: u32 },
    }
}
