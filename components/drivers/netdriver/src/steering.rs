//! Which core gets a frame. The hash is keyed, so that nobody can aim connections at one core.

use core::hash::Hasher;
use core::ops::RangeInclusive;

use siphasher::sip::SipHasher13;

use crate::lanes::ETHERNET_BYTES;

const ETHER_TYPE: usize = 12;
const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
/// A neighbour's solicitation and advertisement.
const NEIGHBOUR_DISCOVERY: [u8; 2] = [135, 136];
const PACKET_TOO_BIG: u8 = 2;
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
    /// Core 0 opens its connections from these. It does not know the key, so it cannot choose ports
    /// that hash to itself.
    pub ephemeral_ports: Option<RangeInclusive<u16>>,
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
        Self { hasher: SipHasher13::new_with_key(&key), cores, ephemeral_ports: None }
    }

    pub fn destination(&self, frame: &[u8]) -> Destination {
        let Some((ethernet, packet)) = frame.split_at_checked(ETHERNET_BYTES) else {
            return Destination::Nowhere;
        };
        match [ethernet[ETHER_TYPE], ethernet[ETHER_TYPE + 1]] {
            ARP => Destination::EveryCore,
            IPV6 if matches!(split(packet), Some((ICMPV6, _, [kind, ..])) if NEIGHBOUR_DISCOVERY.contains(kind)) => {
                Destination::EveryCore
            }
            IPV4 | IPV6 if self.cores > 1 => Destination::Core(self.core_of(packet).unwrap_or(0)),
            _ => Destination::Core(0),
        }
    }

    /// An ICMP error goes where the connection is whose segment it quotes.
    fn core_of(&self, packet: &[u8]) -> Option<usize> {
        let [remote, local] = match split(packet)? {
            (ICMP, _, error) | (ICMPV6, _, error @ [PACKET_TOO_BIG, ..]) => {
                let [from, to] = tcp_ends(error.get(ICMP_HEADER_BYTES..)?)?;
                [to, from]
            }
            _ => tcp_ends(packet)?,
        };
        let local_port = u16::from_be_bytes(*local[1].first_chunk()?);
        if self.ephemeral_ports.as_ref().is_some_and(|ports| ports.contains(&local_port)) {
            return Some(0);
        }
        let mut hasher = self.hasher;
        [remote, local].as_flattened().iter().for_each(|part| hasher.write(part));
        Some((hasher.finish() % self.cores as u64) as usize)
    }
}

/// The protocol, both addresses, and the payload.
fn split(packet: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    if packet.first()? >> 4 == 6 {
        let (header, payload) = packet.split_first_chunk::<40>()?;
        return Some((header[6], &header[8..], payload));
    }
    let header = packet.first_chunk::<20>()?;
    Some((header[9], &header[12..], packet.get(usize::from(header[0] & 0xf) * 4..)?))
}

/// The address and the port of the sender, and of the receiver.
fn tcp_ends(packet: &[u8]) -> Option<[[&[u8]; 2]; 2]> {
    let (TCP, addresses, segment) = split(packet)? else { return None };
    let (from, to) = addresses.split_at(addresses.len() / 2);
    Some([[from, segment.get(..2)?], [to, segment.get(2..4)?]])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn packet(protocol: u8, [from, to]: [u8; 2], payload: &[u8]) -> Vec<u8> {
        [&[0x45, 0, 0, 0, 0, 0, 0, 0, 0, protocol, 0, 0, 10, 0, 0, from, 10, 0, 0, to], payload]
            .concat()
    }

    fn packet6(protocol: u8, [from, to]: [u8; 2], payload: &[u8]) -> Vec<u8> {
        let protocol = if protocol == ICMP { ICMPV6 } else { protocol };
        [&[0x60, 0, 0, 0, 0, 0, protocol, 0][..], &[from; 16], &[to; 16], payload].concat()
    }

    #[test]
    fn an_error_reaches_the_core_of_the_connection_that_it_is_about() {
        assert_errors_follow(packet);
        assert_errors_follow(packet6);
    }

    #[test]
    fn what_comes_for_an_ephemeral_port_reaches_core_0_and_the_rest_is_still_spread() {
        let mut steering = Steering::new(&mut [], [1; 16], 8);
        steering.ephemeral_ports = Some(7..=9);
        for packet in [packet, packet6] {
            let cores = |local_port| {
                let segments = (0..=u8::MAX).map(|it| packet(TCP, [2, 1], &[0, it, 0, local_port]));
                BTreeSet::from_iter(segments.map(|it| steering.core_of(&it).unwrap()))
            };
            assert_eq!([7, 9].map(cores), [[0].into(), [0].into()]);
            assert_eq!([6, 10].map(|port| cores(port).len()), [8, 8]);
        }
    }

    fn assert_errors_follow(packet: fn(u8, [u8; 2], &[u8]) -> Vec<u8>) {
        let steering = Steering::new(&mut [], [1; 16], 8);
        let cores = (0..=u8::MAX).map(|port| {
            let answer = packet(TCP, [1, 2], &[0, 7, 0, port]);
            let error =
                packet(ICMP, [3, 1], &[&[PACKET_TOO_BIG; ICMP_HEADER_BYTES], &answer[..]].concat());
            let core = steering.core_of(&packet(TCP, [2, 1], &[0, port, 0, 7]));
            assert_eq!(steering.core_of(&error), core);
            core.unwrap()
        });
        assert_eq!(BTreeSet::from_iter(cores).len(), 8);
    }
}
