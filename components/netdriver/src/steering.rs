//! Which core gets a frame. The hash is keyed, so that nobody can aim connections at one core.

use siphasher::sip::SipHasher13;

const ETHER_TYPE: usize = 12;
const ETHERNET_BYTES: usize = 14;
const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMP_HEADER_BYTES: usize = 8;

/// In the kept region: a byte that is not zero once there is a key, and the key.
const KEPT_BYTES: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Core(usize),
    EveryCore,
    /// It is too short to be a frame.
    Nowhere,
}

pub struct Steering {
    hasher: SipHasher13,
    cores: usize,
}

impl Steering {
    /// Uses the key in `kept`, so that connections stay where they are when the driver restarts.
    pub fn new(kept: &mut [u8], mut key: [u8; 16], cores: usize) -> Self {
        if let Some([has_key, kept_key @ ..]) = kept.first_chunk_mut::<KEPT_BYTES>() {
            if *has_key == 0 {
                (*kept_key, *has_key) = (key, 1);
            }
            key = *kept_key;
        }
        Self { hasher: SipHasher13::new_with_key(&key), cores }
    }

    pub fn destination(&self, frame: &[u8]) -> Destination {
        let Some((ethernet, packet)) = frame.split_at_checked(ETHERNET_BYTES) else {
            return Destination::Nowhere;
        };
        match [ethernet[ETHER_TYPE], ethernet[ETHER_TYPE + 1]] {
            ARP => Destination::EveryCore,
            IPV4 if self.cores > 1 => Destination::Core(self.core_of(packet).unwrap_or(0)),
            _ => Destination::Core(0),
        }
    }

    /// An ICMP error goes where the connection is whose segment it quotes.
    fn core_of(&self, packet: &[u8]) -> Option<usize> {
        let flow = match split(packet)? {
            (ICMP, _, error) => {
                let (addresses, ports) = tcp_flow(error.get(ICMP_HEADER_BYTES..)?)?;
                (addresses.rotate_left(32), ports.rotate_left(16))
            }
            _ => tcp_flow(packet)?,
        };
        let flow = u128::from(flow.0) << 32 | u128::from(flow.1);
        Some((self.hasher.hash(&flow.to_le_bytes()[..12]) % self.cores as u64) as usize)
    }
}

/// The protocol, both addresses, and the payload.
fn split(packet: &[u8]) -> Option<(u8, u64, &[u8])> {
    let header = packet.first_chunk::<20>()?;
    let payload = packet.get(usize::from(header[0] & 0xf) * 4..)?;
    Some((header[9], u64::from_be_bytes(*header.last_chunk()?), payload))
}

/// Both addresses, and both ports.
fn tcp_flow(packet: &[u8]) -> Option<(u64, u32)> {
    let (TCP, addresses, segment) = split(packet)? else { return None };
    Some((addresses, u32::from_be_bytes(*segment.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn packet(protocol: u8, [from, to]: [u8; 2], payload: &[u8]) -> Vec<u8> {
        [&[0x45, 0, 0, 0, 0, 0, 0, 0, 0, protocol, 0, 0, 10, 0, 0, from, 10, 0, 0, to], payload]
            .concat()
    }

    #[test]
    fn an_error_reaches_the_core_of_the_connection_that_it_is_about() {
        let steering = Steering::new(&mut [], [1; 16], 8);
        let cores = (0..=u8::MAX).map(|port| {
            let answer = packet(TCP, [1, 2], &[0, 7, 0, port]);
            let error = packet(ICMP, [3, 1], &[&[0; ICMP_HEADER_BYTES], &answer[..]].concat());
            let core = steering.core_of(&packet(TCP, [2, 1], &[0, port, 0, 7]));
            assert_eq!(steering.core_of(&error), core);
            core.unwrap()
        });
        assert_eq!(BTreeSet::from_iter(cores).len(), 8);
    }
}
