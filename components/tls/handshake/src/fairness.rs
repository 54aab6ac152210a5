//! Shares places and turns among addresses: whose ClientHello is next, and who gives way.

use alloc::collections::{BTreeMap, BTreeSet};
use core::cmp::Reverse;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::messages::stream::Endpoint;

/// A peer that has been waited for less than this is taken to be answering.
const PATIENCE: Duration = Duration::from_secs(1);

/// The most that one address adds to the backlog, so that it cannot close the door on all others.
const MAX_BACKLOG_PER_SOURCE: usize = 64;

/// See [`Endpoint::source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(u128);

impl From<Endpoint> for Source {
    fn from(peer: Endpoint) -> Self {
        Self(peer.source())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaits {
    Peer,
    /// A ClientHello is there, and no work has been done on it.
    Turn,
}

/// Where a handshake stands among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    pub awaits: Awaits,
    pub source: Source,
    pub since: Instant,
    pub place: u32,
}

#[derive(Clone, Copy, Default)]
struct Share {
    places: usize,
    queued: usize,
}

/// The greatest has the most places, and among equals has been waited for the longest.
type Rank = (usize, Option<Reverse<Instant>>, Source);

#[derive(Default)]
pub struct Fairness {
    standings: BTreeSet<Standing>,
    shares: BTreeMap<Source, Share>,
    ranking: BTreeSet<Rank>,
    /// Turns go round the addresses, and the next is at or after this one.
    next_source: u128,
    backlog: usize,
}

impl Fairness {
    pub fn insert(&mut self, standing: Standing) {
        self.change(standing, |standings| standings.insert(standing).into());
    }

    pub fn remove(&mut self, standing: Standing) {
        self.change(standing, |standings| -isize::from(standings.remove(&standing)));
    }

    /// The ClientHellos that await their turn, with a cap for each address.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// The place whose ClientHello is next.
    pub fn next_turn(&mut self) -> Option<u32> {
        let from = |source| self.standings.range(bound(Awaits::Turn, Source(source), 0)..).next();
        let next = *from(self.next_source).or_else(|| from(0))?;
        self.next_source = next.source.0.wrapping_add(1);
        Some(next.place)
    }

    /// The place that gives way: of the address that holds the most, the one that has waited
    /// longest for its peer. If that peer may well be answering, a ClientHello on which nothing has
    /// been spent goes first, or else a storm would undo every handshake halfway.
    pub fn victim(&self, now: Instant) -> Option<u32> {
        let &(_, _, source) = self.ranking.last()?;
        let oldest = self.of(Awaits::Peer, source).next();
        let stalled = oldest.filter(|oldest| now.since(oldest.since) >= PATIENCE);
        let victim = stalled.or_else(|| self.of(Awaits::Turn, source).next_back()).or(oldest);
        victim.map(|standing| standing.place)
    }

    /// The standings of one kind and address, oldest first.
    fn of(&self, awaits: Awaits, source: Source) -> impl DoubleEndedIterator<Item = &Standing> {
        self.standings.range(bound(awaits, source, 0)..bound(awaits, source, u64::MAX))
    }

    fn rank(&self, source: Source, share: Share) -> Rank {
        let oldest = self.of(Awaits::Peer, source).next();
        (share.places, oldest.map(|oldest| Reverse(oldest.since)), source)
    }

    /// `edit` returns by how many it changed the number of standings.
    fn change(&mut self, standing: Standing, edit: impl FnOnce(&mut BTreeSet<Standing>) -> isize) {
        let source = standing.source;
        let mut share = self.shares.remove(&source).unwrap_or_default();
        self.ranking.remove(&self.rank(source, share));
        self.backlog -= share.queued.min(MAX_BACKLOG_PER_SOURCE);

        let step = edit(&mut self.standings);
        share.places = share.places.saturating_add_signed(step);
        if standing.awaits == Awaits::Turn {
            share.queued = share.queued.saturating_add_signed(step);
        }

        self.backlog += share.queued.min(MAX_BACKLOG_PER_SOURCE);
        if share.places > 0 {
            self.shares.insert(source, share);
            self.ranking.insert(self.rank(source, share));
        }
    }
}

fn bound(awaits: Awaits, source: Source, nanos: u64) -> Standing {
    Standing { awaits, source, since: Instant::from_nanos(nanos), place: 0 }
}

#[cfg(test)]
mod tests {
    use core::net::SocketAddr;

    use super::*;

    /// Each entry is an address and a time in milliseconds, and its index is its place.
    fn fairness(entries: &[(Awaits, u128, u64)]) -> (Fairness, Vec<Standing>) {
        let standing = |(place, &(awaits, source, millis))| Standing {
            awaits,
            source: Source(source),
            since: Instant::from_millis(millis),
            place,
        };
        let standings: Vec<_> = (0..).zip(entries).map(standing).collect();
        let mut fairness = Fairness::default();
        standings.iter().for_each(|&standing| fairness.insert(standing));
        (fairness, standings)
    }

    #[test]
    fn turns_go_round_the_addresses() {
        let entries = [(1, 0), (1, 1), (1, 2), (2, 3), (3, 4), (3, 5)];
        let (mut fairness, standings) =
            fairness(&entries.map(|(source, millis)| (Awaits::Turn, source, millis)));
        let order: Vec<_> = core::iter::from_fn(|| {
            fairness.next_turn().inspect(|&place| fairness.remove(standings[place as usize]))
        })
        .collect();
        assert_eq!(order, [0, 3, 4, 1, 5, 2]);
        assert!(fairness.shares.is_empty() && fairness.ranking.is_empty());
    }

    #[test]
    fn the_address_with_most_places_gives_way_and_then_the_longest_wait() {
        let (mut fairness, standings) =
            fairness(&[(Awaits::Peer, 1, 0), (Awaits::Peer, 2, 5), (Awaits::Peer, 2, 6)]);
        assert_eq!(fairness.victim(Instant::from_millis(10)), Some(1));
        fairness.remove(standings[1]);
        assert_eq!(fairness.victim(Instant::from_millis(10)), Some(0));
    }

    #[test]
    fn a_storm_sheds_new_hellos_before_peers_that_are_answering() {
        let (fairness, _) =
            fairness(&[(Awaits::Peer, 1, 0), (Awaits::Turn, 1, 5), (Awaits::Turn, 1, 6)]);
        assert_eq!(fairness.victim(Instant::from_millis(10)), Some(2));
        assert_eq!(fairness.victim(Instant::ZERO + PATIENCE), Some(0));
    }

    #[test]
    fn one_address_adds_only_so_much_to_the_backlog() {
        let (fairness, _) = fairness(&[(Awaits::Turn, 1, 0); 1000]);
        assert_eq!(fairness.backlog(), MAX_BACKLOG_PER_SOURCE);
    }

    #[test]
    fn an_ipv6_network_counts_as_one_address() {
        let source = |text: &str| Source::from(Endpoint::from(text.parse::<SocketAddr>().unwrap()));
        assert_eq!(source("[2001:db8::1]:1"), source("[2001:db8::2:2]:2"));
        assert_ne!(source("192.0.2.1:1"), source("192.0.2.2:1"));
    }
}
