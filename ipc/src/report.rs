//! The figures that a component gives the supervisor.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_admin::{LinkQueue, LinkReport};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Filled in by the runtime.
    pub heap_used_bytes: u64,
    /// MQTT connections, which only a broker counts.
    pub connections: u64,
    pub counters: Vec<(String, u64)>,
    /// From an instance that has a link.
    pub link: Option<LinkReport>,
    /// From the store, for each link.
    pub link_queues: Vec<LinkQueue>,
}

impl Report {
    /// Adds a counter or a gauge. Its name is `snake_case`, and part of the released interface.
    pub fn count(&mut self, name: &str, value: u64) {
        self.counters.push((name.into(), value));
    }

    pub fn count_if_any(&mut self, name: &str, value: Option<u64>) {
        if let Some(value) = value {
            self.count(name, value);
        }
    }

    pub fn counter(&self, name: &str) -> Option<u64> {
        self.counters.iter().find(|(found, _)| found == name).map(|(_, value)| *value)
    }
}
