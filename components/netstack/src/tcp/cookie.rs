//! SYN cookies (RFC 4987, 3.6). Every connection begins with one, so a SYN never costs memory.
//!
//! A cookie is our initial sequence number. Its low byte holds the peer's options. The other 24
//! bits are the peer's initial number plus a keyed hash of the addresses, the options and the time.
//! A bitmap of fixed size notes who was sent one, so that other peers' guesses are not even checked.
//!
//! A cookie opens one connection. Otherwise a late copy of a connection's first segment would open it
//! again after its end, and a CONNECT in the clear would take the session from its client.

use alloc::vec;
use alloc::vec::Vec;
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
/// The bitmap of one period.
const RECIPIENT_BYTES: usize = 8192;
/// How many used cookies are remembered. A later one may take an earlier one's place.
const USED_COOKIES: usize = 512;

/// A peer's MSS is rounded down to one of these, or up to the first.
pub(super) const SEGMENT_SIZES: [u16; 8] =
    [216, 536, 1024, 1200, 1340, 1400, 1440, MAX_SEGMENT_BYTES];
/// RFC 9293, 3.7.1.
const DEFAULT_MSS: u16 = 536;
const DEFAULT_IPV6_MSS: u16 = 1220;
/// RFC 7323, 2.3.
const MAX_WINDOW_SCALE: u8 = 14;

pub(super) fn size_index(max_bytes: u16) -> u8 {
    SEGMENT_SIZES.iter().rposition(|&size| size <= max_bytes).unwrap_or(0) as u8
}

/// What a peer's SYN offered, in one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerOptions(u8);

impl PeerOptions {
    const MSS_MASK: u8 = 0b111;
    const SACK: u8 = 0b1000;
    const SCALE_SHIFT: u8 = 4;
    const NO_SCALE: u8 = MAX_WINDOW_SCALE + 1;

    pub fn new(options: &Options, is_ipv6: bool) -> Self {
        let default_mss = if is_ipv6 { DEFAULT_IPV6_MSS } else { DEFAULT_MSS };
        let scale = options.window_scale.map_or(Self::NO_SCALE, |by| by.min(MAX_WINDOW_SCALE));
        let sack = if options.sack_permitted { Self::SACK } else { 0 };
        Self(scale << Self::SCALE_SHIFT | sack).with_mss(options.mss.unwrap_or(default_mss))
    }

    pub fn with_mss(self, mss: u16) -> Self {
        Self(self.0 & !Self::MSS_MASK | size_index(mss))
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

pub enum CookieCheck {
    /// The segment completes a handshake, and is at the start of the peer's stream.
    Valid(PeerOptions),
    /// The cookie is ours, but what came before this segment was lost. The peer will repeat it.
    Premature,
    Invalid,
}

/// Who was sent a cookie in one period, by a hash. It may name others too, but misses nobody.
struct Recipients {
    period: u64,
    bits: Vec<u8>,
}

impl Recipients {
    fn insert(&mut self, period: u64, recipient: u32) {
        if self.period != period {
            self.period = period;
            self.bits.fill(0);
        }
        let (byte, bit) = Self::place(recipient);
        self.bits[byte] |= bit;
    }

    fn contains(&self, period: u64, recipient: u32) -> bool {
        let (byte, bit) = Self::place(recipient);
        self.period == period && self.bits[byte] & bit != 0
    }

    fn place(recipient: u32) -> (usize, u8) {
        ((recipient / 8) as usize % RECIPIENT_BYTES, 1 << (recipient % 8))
    }
}

/// Two halves of one keyed hash.
struct Hash {
    /// Goes into the cookie.
    offset: u32,
    /// Never leaves this machine.
    recipient: u32,
}

pub struct Cookies {
    hasher: SipHasher24,
    /// The key before this one, and the last period in which it made cookies.
    retired: Option<(SipHasher24, u64)>,
    /// Of the even and the odd periods.
    recipients: [Recipients; 2],
    /// Each has its place by its hashed bits.
    used: Vec<Option<Seq>>,
}

impl Cookies {
    pub fn new(key: [u8; 16]) -> Self {
        let recipients = [0, 1].map(|period| Recipients { period, bits: vec![0; RECIPIENT_BYTES] });
        let used = vec![None; USED_COOKIES];
        Self { hasher: SipHasher24::new_with_key(&key), retired: None, recipients, used }
    }

    /// Cookies that are out stay good, so that a pause resets nobody who is connecting.
    pub fn replace_key(&mut self, key: [u8; 16], now: Instant) {
        self.retired = Some((self.hasher, now.as_millis() / PERIOD_MS));
        self.hasher = SipHasher24::new_with_key(&key);
    }

    pub fn issue(
        &mut self,
        from: &Remote,
        syn: &Header,
        options: PeerOptions,
        now: Instant,
    ) -> Seq {
        let period = now.as_millis() / PERIOD_MS;
        let hash = Self::hash(self.hasher, from, syn, options, period);
        self.recipients[period as usize % 2].insert(period, hash.recipient);
        let cookie = Seq((syn.seq + hash.offset).0 << OPTION_BITS | u32::from(options.0));
        // A small device may use the same port and the same initial number after each reset.
        self.used[Self::place_of(cookie)].take_if(|used| *used == cookie);
        cookie
    }

    /// The segment has opened a connection.
    pub fn note_used(&mut self, header: &Header) {
        self.used[Self::place_of(header.ack - 1)] = Some(header.ack - 1);
    }

    fn place_of(cookie: Seq) -> usize {
        (cookie.0 >> OPTION_BITS) as usize % USED_COOKIES
    }

    pub fn check(&self, from: &Remote, header: &Header, now: Instant) -> CookieCheck {
        let cookie = header.ack - 1;
        if self.used[Self::place_of(cookie)] == Some(cookie) {
            return CookieCheck::Invalid;
        }
        let cookie = cookie.0;
        let options = PeerOptions(cookie as u8);
        let offset_in_stream = |(hasher, period): (SipHasher24, u64)| {
            let hash = Self::hash(hasher, from, header, options, period);
            let was_sent = self.recipients[period as usize % 2].contains(period, hash.recipient);
            let initial = Seq(cookie >> OPTION_BITS) - hash.offset;
            was_sent.then_some((header.seq - (initial + 1)) & u32::MAX >> OPTION_BITS)
        };
        let period = now.as_millis() / PERIOD_MS;
        let keys = [period, period.saturating_sub(1)].into_iter().flat_map(|period| {
            let retired = self.retired.filter(|&(_, last)| period <= last).map(|(key, _)| key);
            retired.into_iter().chain([self.hasher]).map(move |key| (key, period))
        });
        match keys.filter_map(offset_in_stream).min() {
            Some(0) => CookieCheck::Valid(options),
            Some(offset) if offset <= INITIAL_WINDOW_BYTES.into() => CookieCheck::Premature,
            Some(_) | None => CookieCheck::Invalid,
        }
    }

    fn hash(
        mut hasher: SipHasher24,
        from: &Remote,
        header: &Header,
        options: PeerOptions,
        period: u64,
    ) -> Hash {
        hasher.write(&from.address);
        hasher.write_u64(period);
        hasher.write_u16(header.remote_port);
        hasher.write_u16(header.local_port);
        hasher.write_u8(options.0);
        let hash = hasher.finish();
        Hash { offset: hash as u32, recipient: (hash >> u32::BITS) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_names_no_mss_gets_that_of_its_version_of_ip() {
        let mss = |is_ipv6| PeerOptions::new(&Options::default(), is_ipv6).mss();
        assert_eq!([mss(false), mss(true)], [536, 1200]);
    }
}
