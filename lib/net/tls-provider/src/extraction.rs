//! Takes records and traffic secrets out of rustls.

use alloc::vec::Vec;

use bulkhead_protocol_net::tls::Suite;
use rustls::unbuffered::{EncodeError, EncodeTlsData};
use rustls::{CipherSuite, ConnectionTrafficSecrets};
use zeroize::Zeroizing;

/// The secrets of TLS 1.3 come through the key log, with these labels.
pub const CLIENT_SECRET: &str = "CLIENT_TRAFFIC_SECRET_0";
pub const SERVER_SECRET: &str = "SERVER_TRAFFIC_SECRET_0";

pub fn tls_1_3_suite(suite: CipherSuite) -> Option<Suite> {
    match suite {
        CipherSuite::TLS13_AES_128_GCM_SHA256 => Some(Suite::Aes128GcmSha256),
        CipherSuite::TLS13_AES_256_GCM_SHA384 => Some(Suite::Aes256GcmSha384),
        CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => Some(Suite::ChaCha20Poly1305Sha256),
        _ => None,
    }
}

/// The key, and then the IV.
pub fn tls_1_2_secret(keys: &ConnectionTrafficSecrets) -> Option<(Suite, Zeroizing<Vec<u8>>)> {
    let (suite, key, iv) = match keys {
        ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (Suite::Tls12Aes128Gcm, key, iv),
        ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (Suite::Tls12Aes256Gcm, key, iv),
        ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
            (Suite::Tls12ChaCha20Poly1305, key, iv)
        }
        _ => return None,
    };
    Some((suite, [key.as_ref(), iv.as_ref()].concat().into()))
}

pub fn append<Side>(mut record: EncodeTlsData<'_, Side>, output: &mut Vec<u8>) {
    if let Err(EncodeError::InsufficientSize(needed)) = record.encode(&mut []) {
        let start = output.len();
        output.resize(start + needed.required_size, 0);
        record.encode(&mut output[start..]).expect("it has the room that it asked for");
    }
}
