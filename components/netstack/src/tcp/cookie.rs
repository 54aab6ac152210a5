//! SYN cookies (RFC 4987, 3.6). Every connection begins with one, so a SYN never costs memory.
//!
//! A cookie is our initial sequence number. Its low byte holds the peer's options. The other 24
//! bits are the peer's initial number plus a keyed hash of the addresses, the options and the time.

use core::hash::Hasher;

use bulkhead_ipc::Instant;
use siphasher::sip::SipHasher24;

use super::segment::{Header, Options};
use super::seq::Seq;
use crate::net::{MAX_SEGMENT_BYTES, Remote};

/// The window of a SYN-ACK: room for any ClientHello.
pub const INITIAL_WINDOW_BYTES: u16 = 8192;

/// A cookie is good in the period in which it was made, and in the next.
const PERIOD_MS: u64 = 64_000;
const OPTION_BITS: u32 = u8::BITS;

/// A peer's MSS is rounded down to one of these, or up to the first.
const SEGMENT_SIZES: [u16; 8] = [216, 536, 1024, 1200, 1340, 1400, 1440, MAX_SEGMENT_BYTES];
/// RFC 9293, 3.7.1.
const DEFAULT_MSS: u16 = 536;
/// RFC 7323, 2.3.
const MAX_WINDOW_SCALE: u8 = 14;

/// What a peer's SYN offered, in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerOptions(u8);

impl PeerOptions {
    const MSS_MASK: u8 = 0b111;
    const SACK: u8 = 0b1000;
    const SCALE_SHIFT: u8 = 4;
    const NO_SCALE: u8 = MAX_WINDOW_SCALE + 1;

    pub fn new(options: &Options) -> Self {
        let scale = options.window_scale.map_or(Self::NO_SCALE, |by| by.min(MAX_WINDOW_SCALE));
        let sack = if options.sack_permitted { Self::SACK } else { 0 };
        Self(scale << Self::SCALE_SHIFT | sack).with_mss(options.mss.unwrap_or(DEFAULT_MSS))
    }

    pub fn with_mss(self, mss: u16) -> Self {
        let index = SEGMENT_SIZES.iter().rposition(|&size| size <= mss).unwrap_or(0);
        Self(self.0 & !Self::MSS_MASK | index as u8)
    }

    pub fn mss(self) -> u32 {
        SEGMENT_SIZES[usize::from(self.0 & Self::MSS_MASK)].into()
    }

    pub fn sack(self) -> bool {
        self.0 & Self::SACK != 0
    }

    pub fn window_scale(self) -> Option<u8> {
        Some(self.0 >> Self::SCALE_SHIFT).filter(|&scale| scale != Self::NO_SCALE)
    }
}

pub enum Verdict {
    /// The segment completes a handshake, and is at the start of the peer's stream.
    Valid(PeerOptions),
    /// The cookie is ours, but what came before this segment was lost. The peer will repeat it.
    Premature,
    Invalid,
}

pub struct Cookies {
    hasher: SipHasher24,
}

impl Cookies {
    pub fn new(key: [u8; 16]) -> Self {
        Self { hasher: SipHasher24::new_with_key(&key) }
    }

    pub fn issue(&self, from: &Remote, syn: &Header, options: PeerOptions, now: Instant) -> Seq {
        let hash = self.hash(from, syn, options, now.as_millis() / PERIOD_MS);
        Seq((syn.seq + hash).0 << OPTION_BITS | u32::from(options.0))
    }

    pub fn check(&self, from: &Remote, header: &Header, now: Instant) -> Verdict {
        let cookie = (header.ack - 1).0;
        let options = PeerOptions(cookie as u8);
        let offset_in_stream = |period| {
            let initial = Seq(cookie >> OPTION_BITS) - self.hash(from, header, options, period);
            (header.seq - (initial + 1)) & u32::MAX >> OPTION_BITS
        };
        let period = now.as_millis() / PERIOD_MS;
        match offset_in_stream(period).min(offset_in_stream(period.saturating_sub(1))) {
            0 => Verdict::Valid(options),
            offset if offset <= INITIAL_WINDOW_BYTES.into() => Verdict::Premature,
            _ => Verdict::Invalid,
        }
    }

    fn hash(&self, from: &Remote, header: &Header, options: PeerOptions, period: u64) -> u32 {
        let mut hasher = self.hasher;
        hasher.write(&from.address);
        hasher.write_u64(period);
        hasher.write_u16(header.remote_port);
        hasher.write_u16(header.local_port);
        hasher.write_u8(options.0);
        hasher.finish() as u32
    }
}
