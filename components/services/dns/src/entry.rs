//! What is known of one name, and for how long.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::names::{Addresses, FromDns};

use crate::counters::Counters;
use crate::lookup::{Lookup, Outcome};

/// A server can make this machine neither ask all the time, nor keep an answer for good.
const FOUND_SECONDS: RangeInclusive<u32> = 30..=86_400;
const ABSENT_SECONDS: RangeInclusive<u32> = 5..=300;
/// After a lookup that has found nothing. It doubles with each in a row (RFC 9520, 3.2).
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_DOUBLINGS: u32 = 5;
/// How long addresses outlive their time while no server answers (RFC 8767).
const MAX_STALE: Duration = Duration::from_secs(86_400);

pub struct Entry {
    pub name: String,
    pub answer: Option<FromDns>,
    /// Until then, `answer` is given without asking.
    expires: Instant,
    /// The last that were found, and until when they may stand in for newer ones.
    stale: Option<(Addresses, Instant)>,
    failures_in_a_row: u32,
    /// A client has asked, and `answer` is too old for it.
    pub needs_lookup: bool,
    pub lookup: Option<Lookup>,
    /// The indices of the clients that await an answer.
    pub waiting: Vec<usize>,
}

impl Entry {
    pub fn new(name: String) -> Self {
        Self {
            name,
            answer: None,
            expires: Instant::ZERO,
            stale: None,
            failures_in_a_row: 0,
            needs_lookup: false,
            lookup: None,
            waiting: Vec::new(),
        }
    }

    pub fn request(&mut self, client: usize, now: Instant) {
        self.needs_lookup |= now >= self.expires;
        if !self.waiting.contains(&client) {
            self.waiting.push(client);
        }
    }

    /// For when the servers or the machine's versions of IP have changed.
    pub fn expire(&mut self) {
        (self.expires, self.lookup) = (Instant::ZERO, None);
    }

    pub fn conclude(&mut self, outcome: Outcome, now: Instant, counters: &mut Counters) {
        let after = |seconds: u32, bounds: RangeInclusive<u32>| {
            now + Duration::from_secs(seconds.clamp(*bounds.start(), *bounds.end()).into())
        };
        (self.needs_lookup, self.lookup) = (false, None);
        let paused = now + FIRST_PAUSE * (1 << self.failures_in_a_row.min(MAX_DOUBLINGS));
        let error = match outcome {
            Outcome::Found { addresses, seconds } => {
                self.expires = after(seconds, FOUND_SECONDS);
                self.stale = Some((addresses, self.expires + MAX_STALE));
                self.answer = Some(FromDns::Found { addresses, expires: self.expires });
                self.failures_in_a_row = 0;
                return;
            }
            Outcome::Absent { error, seconds } => {
                (self.expires, self.stale) = (paused.max(after(seconds, ABSENT_SECONDS)), None);
                error
            }
            Outcome::Failed(error) => {
                self.expires = paused;
                error
            }
        };
        counters.failed_lookups += 1;
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.failures_in_a_row.is_power_of_two() {
            log::warn!("cannot find {}: {error}", self.name);
        }
        let expires = self.expires;
        self.answer = Some(match self.stale {
            Some((addresses, until)) if now < until => {
                counters.stale_answers += 1;
                FromDns::Found { addresses, expires }
            }
            Some(_) | None => FromDns::Failed { error, expires },
        });
    }
}
