//! The text of clean sessions' filters, for `bulkhead clients`. Routing keeps only their hashes.
//!
//! Nothing is kept for a connection. The shard remembers the last different filters, each with its
//! subscriber's names taken out, so that one entry serves a fleet. A connection's filters are found
//! by putting its names into each entry, and asking whether it has that subscription.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_topic::Names;

const MAX_ENTRIES: usize = 1024;
const MAX_ENTRY_BYTES: usize = 128;
/// Of one connection, so that one SUBSCRIBE does not push out everybody's.
pub const MAX_REMEMBERED: u32 = 32;

/// Levels that stand for the names. No filter has a NUL (MQTT 3.1.1, 4.7.3).
const IDENTITY: &str = "\0i";
const CLIENT_ID: &str = "\0c";

#[derive(Default)]
pub struct FilterTexts {
    entries: BTreeSet<Rc<str>>,
    oldest_first: VecDeque<Rc<str>>,
}

impl FilterTexts {
    pub fn remember(&mut self, filter: &str, names: Names) {
        let entry = replace(filter, [(names.identity, IDENTITY), (names.client_id, CLIENT_ID)]);
        if entry.len() > MAX_ENTRY_BYTES || self.entries.contains(&*entry) {
            return;
        }
        if self.entries.len() == MAX_ENTRIES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.entries.remove(&oldest);
        }
        let entry = Rc::<str>::from(entry);
        self.oldest_first.push_back(entry.clone());
        self.entries.insert(entry);
    }

    /// The filters that a client with these names may have.
    pub fn candidates<'a>(&'a self, names: Names<'a>) -> impl Iterator<Item = String> {
        let swaps = [(IDENTITY, names.identity), (CLIENT_ID, names.client_id)];
        let is_usable = move |entry: &&Rc<str>| {
            swaps.iter().all(|(level, name)| is_level(name) || !entry.contains(level))
        };
        self.oldest_first.iter().filter(is_usable).map(move |entry| replace(entry, swaps))
    }
}

/// Whether a name is one level of a filter, and no wildcard.
fn is_level(name: &str) -> bool {
    (1..=usize::from(u8::MAX)).contains(&name.len()) && !name.contains(['/', '+', '#'])
}

fn replace(filter: &str, swaps: [(&str, &str); 2]) -> String {
    let levels = filter.split('/').map(|level| {
        let swap = swaps.iter().find(|(old, _)| *old == level && is_level(old));
        swap.map_or(level, |(_, new)| new)
    });
    Vec::from_iter(levels).join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(identity: &str) -> Names<'_> {
        Names { identity, client_id: "" }
    }

    #[test]
    fn a_fleets_filters_take_one_entry_and_no_number_of_others_takes_more_than_the_limit() {
        let mut texts = FilterTexts::default();
        for name in (0..2 * MAX_ENTRIES).map(|number| number.to_string()) {
            texts.remember(&format!("devices/{name}//#"), names(&name));
        }
        assert_eq!(Vec::from_iter(texts.candidates(names("pump"))), ["devices/pump//#"]);
        assert_eq!(texts.candidates(names("#")).count(), 0);
        (0..2 * MAX_ENTRIES).for_each(|number| texts.remember(&number.to_string(), names("hog")));
        assert_eq!([texts.entries.len(), texts.oldest_first.len()], [MAX_ENTRIES; 2]);
    }
}
