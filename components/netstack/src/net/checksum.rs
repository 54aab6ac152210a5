//! The Internet checksum (RFC 1071).

/// The checksum of `parts`, joined. It is zero if they hold a correct one.
pub fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let mut total = 0;
    let mut odd = false;
    for part in parts {
        // The sum has no byte order, and a part that starts at an odd place has it swapped.
        let sum = sum(part);
        total += u64::from(if odd { sum.swap_bytes() } else { sum });
        odd ^= part.len() % 2 == 1;
    }
    (!fold(total)).to_le_bytes()
}

pub fn is_intact(parts: &[&[u8]]) -> bool {
    checksum(parts) == [0; 2]
}

fn sum(bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks();
    let wide: u128 = words.iter().map(|word| u128::from(u64::from_le_bytes(*word))).sum();
    let last = rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
    let halves = |word: u64| (word >> 32) + (word & 0xffff_ffff);
    fold(halves(wide as u64) + (wide >> 64) as u64 + halves(last))
}

fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    sum as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_the_rfc_has_its_checksum_however_it_is_split() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        for first in 0..=bytes.len() {
            for second in first..=bytes.len() {
                let parts = [&bytes[..first], &bytes[first..second], &bytes[second..]];
                assert_eq!(checksum(&parts), (!0xddf2_u16).to_be_bytes());
            }
        }
    }
}
