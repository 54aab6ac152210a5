//! How NATS writes a user's Ed25519 key: a prefix, the key and a CRC-16, in base32 without padding.

use alloc::string::String;
use alloc::vec::Vec;

/// RFC 4648, 6.
const ALPHABET: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

/// These come out as `SU` and `U`.
const USER_SEED: [u8; 2] = [0x95, 0];
const USER: [u8; 1] = [0xa0];

pub fn parse_user_seed(text: &str) -> Option<[u8; 32]> {
    let digit = |letter| ALPHABET.iter().position(|&it| it == letter).map(|it| it as u8);
    let digits = text.bytes().map(digit).collect::<Option<Vec<_>>>()?;
    let bytes = regroup(&digits, 5, 8);
    let (content, checksum) = bytes.split_last_chunk()?;
    if crc16(content).to_le_bytes() != *checksum {
        return None;
    }
    content.strip_prefix(&USER_SEED)?.try_into().ok()
}

pub fn user_public_key(key: &[u8; 32]) -> String {
    let mut bytes = [&USER[..], key].concat();
    bytes.extend(crc16(&bytes).to_le_bytes());
    regroup(&bytes, 8, 5).into_iter().map(|it| char::from(ALPHABET[usize::from(it)])).collect()
}

/// Bits that fill no whole group at the end are dropped.
fn regroup(groups: &[u8], from_bits: u32, to_bits: u32) -> Vec<u8> {
    let (mut output, mut pending, mut pending_bits) = (Vec::new(), 0u32, 0);
    for &group in groups {
        pending = pending << from_bits | u32::from(group);
        pending_bits += from_bits;
        while pending_bits >= to_bits {
            pending_bits -= to_bits;
            output.push((pending >> pending_bits) as u8);
            pending &= (1 << pending_bits) - 1;
        }
    }
    output
}

/// That of XMODEM.
fn crc16(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { crc << 1 ^ 0x1021 };
    bytes.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ u16::from(byte) << 8, shift))
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};

    use super::*;

    /// The example in the manual of NATS.
    const SEED: &str = "SUACSSL3UAHUDXKFSNVUZRF5UHPMWZ6BFDTJ7M6USDXIEDNPPQYYYCU3VY";
    const PUBLIC: &str = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4";

    #[test]
    fn a_seed_gives_the_public_key_that_nats_gives() {
        let pair = Ed25519KeyPair::from_seed_unchecked(&parse_user_seed(SEED).unwrap()).unwrap();
        assert_eq!(user_public_key(pair.public_key().as_ref().try_into().unwrap()), PUBLIC);
    }

    #[test]
    fn a_mistyped_seed_or_a_public_key_is_no_seed() {
        for text in [&SEED.replace('3', "4"), &SEED[1..], PUBLIC, ""] {
            assert_eq!(parse_user_seed(text), None);
        }
    }
}
