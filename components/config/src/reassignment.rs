//! The instances whose links an `apply` has changed.
//!
//! Peers know a link by its instance's channel. So such an instance is restarted before any peer
//! hears of the new settings, and nothing that it knew or had become meets another link's rights.

use bulkhead_settings::{LinkInstance, LinkKind, MAX_LINKS_OF_A_KIND, Settings};
use serde::{Deserialize, Serialize};

/// A bit for each that has yet to be restarted.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reassigned(u32);

fn instances() -> impl Iterator<Item = LinkInstance> {
    let pool =
        |kind| (0..MAX_LINKS_OF_A_KIND as u8).map(move |number| LinkInstance { kind, number });
    LinkKind::ALL.into_iter().flat_map(pool)
}

fn bit(instance: LinkInstance) -> u32 {
    instances().position(|it| it == instance).map_or(0, |at| 1 << at)
}

impl Reassigned {
    pub fn add_changes(&mut self, old: &Settings, new: &Settings) {
        // The part leaves the certificates out, and a connection must not outlive the trust in it.
        let terms = |settings: &Settings, instance| {
            let link = settings.links.of(instance)?;
            let client = link.tls.as_ref().and_then(|tls| tls.client.clone());
            Some((settings.link_part(instance), settings.links.binding(link), client))
        };
        for instance in instances().filter(|&it| terms(old, it) != terms(new, it)) {
            self.0 |= bit(instance);
        }
    }

    pub fn first(self) -> Option<LinkInstance> {
        instances().nth(self.0.trailing_zeros() as usize)
    }

    pub fn remove(&mut self, instance: LinkInstance) {
        self.0 &= !bit(instance);
    }
}
