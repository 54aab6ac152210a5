//! The signer's secret: the servers' keys, each a DER sequence, and then the links' secrets. Those
//! are a version byte and the postcard form of a list, and are left out if no link has any.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::login::Login;

/// What [`join`] may add to the servers' keys, so that the signer's heap holds it.
pub const MAX_SECRETS_BYTES: usize = 96 * 1024;

const SEQUENCE: u8 = 0x30;
/// It is never [`SEQUENCE`].
const FORMAT_VERSION: u8 = 1;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkSecrets {
    /// The link's name.
    pub link: String,
    /// A hash of where the link leads and whom it trusts. Under other settings, it gets none of this.
    pub binding: [u8; 32],
    pub login: Login,
    /// The key of its TLS certificate, in PKCS#8 DER.
    pub client_key: Option<Vec<u8>>,
    /// The Ed25519 seed of its NATS nkey.
    pub nats_seed: Option<[u8; 32]>,
}

pub fn join(server_keys: &[u8], links: &[LinkSecrets]) -> Vec<u8> {
    if links.is_empty() {
        return server_keys.into();
    }
    postcard::to_extend(links, [server_keys, &[FORMAT_VERSION]].concat()).expect("it is plain data")
}

/// Each server's key, and the links' secrets.
pub fn split(mut secret: &[u8]) -> Option<(Vec<&[u8]>, Vec<LinkSecrets>)> {
    let mut keys = Vec::new();
    loop {
        // X.690, 8.1.3.
        let length = match *secret {
            [] => return Some((keys, Vec::new())),
            [FORMAT_VERSION, ref links @ ..] => {
                let (links, rest) = postcard::take_from_bytes(links).ok()?;
                return rest.is_empty().then_some((keys, links));
            }
            [SEQUENCE, length @ ..=0x7f, ..] => 2 + usize::from(length),
            [SEQUENCE, 0x81, length, ..] => 3 + usize::from(length),
            [SEQUENCE, 0x82, high, low, ..] => 4 + usize::from(u16::from_be_bytes([high, low])),
            _ => return None,
        };
        keys.push(secret.split_off(..length)?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [&[u8]; 2] = [&[0x30, 1, 1], &[0x30, 0x81, 2, 1, 0]];

    #[test]
    fn without_links_the_secret_is_the_servers_keys_alone() {
        assert_eq!(join(&KEYS.concat(), &[]), KEYS.concat());
        assert!(split(&KEYS.concat()) == Some((KEYS.into(), Vec::new())));
    }

    #[test]
    fn the_stored_form_stays_the_same_and_is_read_only_whole() {
        let login = Login { password: Some(b"pw".into()), ..Login::default() };
        let links = [LinkSecrets { link: "up".into(), login, ..LinkSecrets::default() }];
        let secret = join(&KEYS.concat(), &links);
        assert_eq!(
            &secret[8..],
            [&b"\x01\x01\x02up"[..], &[0; 32], b"\0\x01\x02pw\0\0\0\0\0\0"].concat()
        );
        assert!(split(&secret) == Some((KEYS.into(), links.into())));
        assert!((9..secret.len()).all(|length| split(&secret[..length]).is_none()));
        assert!(split(&[&secret[..], &[0]].concat()).is_none());
    }
}
