//! The local ports and initial sequence numbers of outgoing connections. Nobody who is off the path
//! can guess either.

use alloc::vec::Vec;
use core::hash::Hasher;
use core::ops::RangeInclusive;

use bulkhead_ipc::{Instant, Random};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::NetstackPart;
use siphasher::sip::SipHasher24;

use crate::tcp::Seq;

/// RFC 6056, 3.2.
const FIRST_PORT: u32 = 1024;
/// Small steps leave a port unused for thousands of connections, which outlasts a peer's TIME-WAIT.
const MAX_STEP: u64 = 8;
/// RFC 9293, 3.4.1.
const NANOS_PER_SEQ: u64 = 4000;

/// What a hash is for.
#[derive(Clone, Copy)]
enum Use {
    Offset,
    Step,
    Sequence,
}

pub struct Ports {
    /// The longest stretch without a listener. The driver gives all of it to core 0, and listeners'
    /// connections must stay spread over the cores. It holds more ports than there are connections.
    pub range: RangeInclusive<u16>,
    hasher: SipHasher24,
    next: u64,
}

impl Ports {
    pub fn new(settings: &NetstackPart, random: &mut Random) -> Self {
        let listeners = settings.listeners.iter().chain(&settings.metrics);
        let taken = listeners.map(|port| u32::from(port.number)).filter(|&it| it >= FIRST_PORT);
        let mut fences = Vec::from_iter(taken.chain([FIRST_PORT - 1, 1 << u16::BITS]));
        fences.sort_unstable();
        let widest = fences.windows(2).max_by_key(|pair| pair[1] - pair[0]);
        let widest = widest.expect("there are two fences");
        Self {
            range: (widest[0] + 1) as u16..=(widest[1] - 1) as u16,
            hasher: SipHasher24::new_with_key(&random.bytes()),
            next: 0,
        }
    }

    pub fn replace_key(&mut self, random: &mut Random) {
        self.hasher = SipHasher24::new_with_key(&random.bytes());
    }

    /// RFC 6056, 3.3.3, with random steps.
    pub fn choose(&mut self, to: Endpoint, taken: &[u16]) -> u16 {
        let offset = self.hash(Use::Offset, to, 0) >> u32::BITS;
        self.next += self.hash(Use::Step, to, self.next) % MAX_STEP;
        loop {
            self.next += 1;
            let port = self.range.start() + ((offset + self.next) % self.range.len() as u64) as u16;
            if !taken.contains(&port) {
                return port;
            }
        }
    }

    /// RFC 6528, 3.
    pub fn initial_sequence(&self, local_port: u16, to: Endpoint, now: Instant) -> Seq {
        Seq(self.hash(Use::Sequence, to, local_port.into()) as u32)
            + (now.as_nanos() / NANOS_PER_SEQ) as u32
    }

    fn hash(&self, purpose: Use, to: Endpoint, number: u64) -> u64 {
        let mut hasher = self.hasher;
        hasher.write_u8(purpose as u8);
        hasher.write(&to.address);
        hasher.write_u16(to.port);
        hasher.write_u64(number);
        hasher.finish()
    }
}
