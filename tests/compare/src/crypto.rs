//! The floor under a server's handshake: X25519, one signature and two verifications with P-256.

use std::thread;
use std::time::Instant;

use ring::agreement::{self, EphemeralPrivateKey, X25519};
use ring::rand::SystemRandom;
use ring::signature::{self, ECDSA_P256_SHA256_ASN1_SIGNING as SIGNING, EcdsaKeyPair, KeyPair};

const REPEATS: u32 = 2000;

/// The other CPU does the same meanwhile, as it does the clients' part when a broker is measured.
pub fn bare_handshake_us() -> f64 {
    thread::scope(|scope| {
        scope.spawn(time_us);
        time_us()
    })
}

fn time_us() -> f64 {
    let (random, content) = (&SystemRandom::new(), [7; 130]);
    let pkcs8 = EcdsaKeyPair::generate_pkcs8(&SIGNING, random).unwrap();
    let key = EcdsaKeyPair::from_pkcs8(&SIGNING, pkcs8.as_ref(), random).unwrap();
    let public =
        signature::UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_ASN1, key.public_key());
    let share = EphemeralPrivateKey::generate(&X25519, random).unwrap().compute_public_key();
    let share = agreement::UnparsedPublicKey::new(&X25519, share.unwrap());
    let started = Instant::now();
    for _ in 0..REPEATS {
        let own = EphemeralPrivateKey::generate(&X25519, random).unwrap();
        own.compute_public_key().unwrap();
        agreement::agree_ephemeral(own, &share, |_| ()).unwrap();
        let signature = key.sign(random, &content).unwrap();
        (0..2).for_each(|_| public.verify(&content, signature.as_ref()).unwrap());
    }
    started.elapsed().as_secs_f64() * 1e6 / f64::from(REPEATS)
}
