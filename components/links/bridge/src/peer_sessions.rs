//! What the store keeps for the bridge: which filters each of its sessions at a peer may have.
//!
//! MQTT has no way to list them, so without this a filter that has left the settings would stay.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_protocol_mqtt::bridge::MAX_STATE_BYTES;
use serde::{Deserialize, Serialize};

use crate::topics::Wanted;

/// The first byte of what is stored.
const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
struct PeerSession {
    /// The address and the client id.
    name: String,
    filters: Vec<String>,
}

/// The one that was used last comes first. The receipts of QoS 2 in the store belong to that one.
#[derive(Default)]
pub struct PeerSessions(Vec<PeerSession>);

impl PeerSessions {
    /// What cannot be read counts as nothing.
    pub fn decode(state: &[u8]) -> Self {
        let sessions = state.strip_prefix(&[VERSION]).and_then(|it| postcard::from_bytes(it).ok());
        Self(sessions.unwrap_or_default())
    }

    /// What does not fit is forgotten: first the oldest sessions, and then filters.
    pub fn encode(&mut self) -> Vec<u8> {
        loop {
            let state = postcard::to_extend(&self.0, Vec::from([VERSION])).unwrap_or_default();
            match &mut self.0[..] {
                _ if state.len() <= MAX_STATE_BYTES => return state,
                [only] if !only.filters.is_empty() => only.filters.truncate(only.filters.len() / 2),
                _ => self.0.truncate(self.0.len() - 1),
            }
        }
    }

    /// Whether the bridge has last been in another session.
    pub fn is_change(&self, name: &str) -> bool {
        self.0.first().is_some_and(|last| last.name != name)
    }

    /// Notes the filters that a session is about to be given. Gives those that it must lose.
    pub fn enter(&mut self, name: &str, is_present: bool, wanted: &[Wanted]) -> Vec<String> {
        let known = self.0.extract_if(.., |session| session.name == name).last();
        let mut removed = known.filter(|_| is_present).map_or(Vec::new(), |it| it.filters);
        removed.retain(|filter| wanted.iter().all(|it| it.filter != *filter));
        let filters = wanted.iter().map(|it| &it.filter).chain(&removed).cloned().collect();
        self.0.insert(0, PeerSession { name: name.into(), filters });
        removed
    }

    /// The present session has lost the filters that it had to.
    pub fn forget_removed(&mut self, wanted: &[Wanted]) {
        if let Some(session) = self.0.first_mut() {
            session.filters.retain(|filter| wanted.iter().any(|it| it.filter == *filter));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_fits_however_many_filters_there_were() {
        let mut sessions = PeerSessions::default();
        for number in 0..40 {
            let filter = format!("{number}/{}", "x".repeat(1000));
            let wanted = Wanted { filter, qos: Default::default(), overlaps: false };
            sessions.enter(["a", "b"][number % 2], true, &[wanted]);
        }
        let state = sessions.encode();
        assert!(state.len() <= MAX_STATE_BYTES);
        assert!(PeerSessions::decode(&state).is_change("a"));
    }
}
