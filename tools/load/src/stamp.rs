//! A payload that says whose it is, and shows whether it has arrived whole.

use std::time::Duration;

pub const MIN_PAYLOAD_BYTES: usize = 20;
/// The filler starts at one of so many places in its pattern.
const SHIFTS: usize = 251;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub publisher: u32,
    pub number: u64,
    /// Since the start of the run.
    pub sent_at: Duration,
}

pub struct Payloads {
    pattern: Vec<u8>,
    payload: Vec<u8>,
}

impl Payloads {
    pub fn new(bytes: usize) -> Self {
        let pattern = (0..bytes + SHIFTS).map(|at| (at % SHIFTS + at / SHIFTS) as u8).collect();
        Self { pattern, payload: vec![0; bytes.max(MIN_PAYLOAD_BYTES)] }
    }

    pub fn write(&mut self, stamp: Stamp) -> &[u8] {
        let (head, filler) = self.payload.split_at_mut(MIN_PAYLOAD_BYTES);
        head[..4].copy_from_slice(&stamp.publisher.to_le_bytes());
        head[4..12].copy_from_slice(&stamp.number.to_le_bytes());
        head[12..].copy_from_slice(&(stamp.sent_at.as_nanos() as u64).to_le_bytes());
        filler.copy_from_slice(&self.pattern[shift(stamp)..][..filler.len()]);
        &self.payload
    }

    pub fn read(&self, payload: &[u8]) -> Option<Stamp> {
        let (publisher, rest) = payload.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (sent_at, filler) = rest.split_first_chunk()?;
        let stamp = Stamp {
            publisher: u32::from_le_bytes(*publisher),
            number: u64::from_le_bytes(*number),
            sent_at: Duration::from_nanos(u64::from_le_bytes(*sent_at)),
        };
        let expected = &self.pattern[shift(stamp)..][..self.payload.len() - MIN_PAYLOAD_BYTES];
        (filler == expected).then_some(stamp)
    }
}

/// The modulus is a prime, so each bit of the stamp moves the result.
fn shift(stamp: Stamp) -> usize {
    let sum = u128::from(stamp.number) + u128::from(stamp.publisher) + stamp.sent_at.as_nanos();
    (sum % SHIFTS as u128) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_bit_or_length_is_noticed() {
        let stamp = Stamp { publisher: 3, number: 77, sent_at: Duration::from_micros(5) };
        let mut payloads = Payloads::new(100);
        let whole = payloads.write(stamp).to_vec();
        assert_eq!(payloads.read(&whole), Some(stamp));
        for bit in 0..800 {
            let mut changed = whole.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(payloads.read(&changed), None, "bit {bit}");
        }
        assert_eq!(payloads.read(&whole[..99]), None);
    }
}
