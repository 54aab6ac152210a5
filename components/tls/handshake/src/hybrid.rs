//! The server's side of X25519MLKEM768 (draft-ietf-tls-ecdhe-mlkem). Both shares and the secret
//! hold the part of ML-KEM first, and then that of X25519.

use alloc::boxed::Box;

use ml_kem::{B32, EncapsulationKey768};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::crypto::ring::kx_group::X25519;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};
use zeroize::Zeroize;

/// FIPS 203, table 3.
const ENCAPSULATION_KEY_BYTES: usize = 1184;

#[derive(Debug)]
pub struct X25519MlKem768;

impl SupportedKxGroup for X25519MlKem768 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Err(Error::General("only a client starts this exchange".into()))
    }

    fn start_and_complete(&self, client_share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let invalid = || Error::from(PeerMisbehaved::InvalidKeyShare);
        let (key, point) =
            client_share.split_first_chunk::<ENCAPSULATION_KEY_BYTES>().ok_or_else(invalid)?;
        let key = EncapsulationKey768::new(key.into()).map_err(|_| invalid())?;
        let classical = X25519.start_and_complete(point)?;

        let mut randomness = B32::default();
        SystemRandom::new().fill(&mut randomness).map_err(|_| Error::FailedToGetRandomBytes)?;
        let (ciphertext, mut shared) = key.encapsulate_deterministic(&randomness);
        let secret = [&shared[..], classical.secret.secret_bytes()].concat().into();
        randomness.zeroize();
        shared.zeroize();
        let pub_key = [&ciphertext[..], &classical.pub_key].concat();
        Ok(CompletedKeyExchange { group: self.name(), pub_key, secret })
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}
