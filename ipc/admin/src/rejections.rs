//! The last clients that a component has refused or cut off, for `bulkhead why`.

use alloc::borrow::Cow;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{AdminResponse, Pattern, SessionName};

/// For what has happened to a client that was away.
pub const NO_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

const MAX_KEPT: usize = 128;
/// For one address, identity and cause. A device may draw a new one for each attempt.
const MAX_CLIENT_IDS: usize = 8;
/// For one identity, whatever its addresses and causes, once the log is full.
const MAX_OF_IDENTITY: usize = 16;
const MAX_TOLD: usize = 20;
/// Longer names and details are cut short.
const MAX_TEXT_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// Of the last time, which the port and the detail are from too.
    pub uptime_ms: u64,
    pub count: u32,
    pub peer: SocketAddr,
    /// As the client gave them, so neither need be true. They may be empty.
    pub identity: String,
    pub client_id: String,
    pub cause: Cow<'static, str>,
    /// Such as a topic.
    pub detail: String,
}

impl Rejection {
    /// Whether it is about that client, as far as the names that were cut short can tell.
    pub fn is_about(&self, name: &SessionName) -> bool {
        self.identity == cut(&name.identity) && self.client_id == cut(&name.client_id)
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// One that repeats takes one place, so that a device in a loop hides no other.
#[derive(Default)]
pub struct RejectionLog(VecDeque<Rejection>);

impl RejectionLog {
    pub fn note(
        &mut self,
        peer: SocketAddr,
        names: [&str; 2],
        cause: &'static str,
        detail: &str,
        uptime_ms: u64,
    ) {
        let [identity, client_id, detail] = [names[0], names[1], detail].map(cut);
        let is_akin = |it: &Rejection| {
            it.peer.ip() == peer.ip() && it.identity == identity && it.cause == cause
        };
        let same = self.0.iter().rposition(|it| is_akin(it) && it.client_id == client_id);
        let earlier = same.and_then(|place| self.0.remove(place));
        if self.0.iter().filter(|it| is_akin(it)).count() == MAX_CLIENT_IDS {
            self.0.iter().position(is_akin).and_then(|oldest| self.0.remove(oldest));
        } else if self.0.len() == MAX_KEPT {
            let is_own = |it: &Rejection| !identity.is_empty() && it.identity == identity;
            let has_many = self.0.iter().filter(|it| is_own(it)).count() >= MAX_OF_IDENTITY;
            self.0.remove(self.0.iter().position(|it| !has_many || is_own(it)).unwrap_or(0));
        }
        self.0.push_back(Rejection {
            uptime_ms,
            count: earlier.map_or(1, |it| it.count.saturating_add(1)),
            peer,
            identity: identity.into(),
            client_id: client_id.into(),
            cause: cause.into(),
            detail: detail.into(),
        });
    }

    pub fn all(&self) -> AdminResponse {
        AdminResponse::Rejections(self.0.iter().cloned().collect())
    }

    /// The newest first.
    pub fn find(&self, pattern: &Pattern) -> AdminResponse {
        let fits = |it: &&Rejection| pattern.matches(&[&it.identity, &it.client_id], Some(it.peer));
        AdminResponse::Rejections(Vec::from_iter(
            self.0.iter().rev().filter(fits).take(MAX_TOLD).cloned(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_in_a_loop_hides_no_other() {
        let (mut rejections, peer) =
            (RejectionLog::default(), |port| ([192, 0, 2, 1], port).into());
        rejections.note(peer(1), ["quiet", ""], "expired", "", 1);
        (0..1000).for_each(|port| rejections.note(peer(port), ["loud", ""], "expired", "", 2));
        let AdminResponse::Rejections(found) = rejections.find(&Pattern::default()) else {
            panic!()
        };
        let found = Vec::from_iter(found.iter().map(|it| (&*it.identity, it.count)));
        assert_eq!(found, [("loud", 1000), ("quiet", 1)]);
    }

    #[test]
    fn an_identity_with_many_addresses_hides_no_other() {
        let mut rejections = RejectionLog::default();
        rejections.note(([192, 0, 2, 1], 1).into(), ["quiet", ""], "denied", "", 1);
        for host in 0..=255 {
            rejections.note(([198, 18, 0, host], 1).into(), ["loud", ""], "denied", "", 2);
        }
        assert_eq!((rejections.0.len(), &*rejections.0[0].identity), (MAX_KEPT, "quiet"));
    }

    #[test]
    fn the_clients_of_one_identity_are_told_apart_and_still_hide_no_other() {
        let (mut rejections, peer) = (RejectionLog::default(), ([192, 0, 2, 1], 1).into());
        rejections.note(peer, ["quiet", "q"], "denied", "", 1);
        for client in 0..1000 {
            rejections.note(peer, ["gateway", &alloc::format!("c{client}")], "denied", "", 2);
        }
        let counts = |name: &str| match rejections.find(&Pattern(name.into())) {
            AdminResponse::Rejections(found) => Vec::from_iter(found.iter().map(|it| it.count)),
            _ => panic!(),
        };
        assert_eq!([counts("c998"), counts("c999"), counts("quiet")], [[1]; 3]);
        assert_eq!(counts("gateway").len(), MAX_CLIENT_IDS);
    }
}
