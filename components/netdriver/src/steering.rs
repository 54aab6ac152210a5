//! Which core gets a frame. The hash is keyed, so that nobody can aim connections at one core.

use siphasher::sip::SipHasher13;

const ETHER_TYPE: usize = 12;
const ETHERNET_BYTES: usize = 14;
const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const TCP: u8 = 6;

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

    fn core_of(&self, packet: &[u8]) -> Option<usize> {
        let header = packet.first_chunk::<20>().filter(|header| header[9] == TCP)?;
        let ports = packet.get(usize::from(header[0] & 0xf) * 4..)?.first_chunk::<4>()?;
        let mut flow = [0; 12];
        flow[..8].copy_from_slice(&header[12..]);
        flow[8..].copy_from_slice(ports);
        Some((self.hasher.hash(&flow) % self.cores as u64) as usize)
    }
}
