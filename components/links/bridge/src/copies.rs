//! Recognises the further copies of a message that matches several subscriptions.
//!
//! A peer that sends one for each sends them in a row, and each names other subscriptions.

use alloc::vec::Vec;

use bulkhead_mqtt::QoS;

/// More than a bridge has filters.
const MAX_SUBSCRIPTIONS: usize = 256;

/// Of the last message that named any subscription.
#[derive(Default)]
pub struct Copies {
    fingerprint: u64,
    qos: QoS,
    subscriptions: Vec<u32>,
}

impl Copies {
    /// One with a higher QoS counts as a message of its own, as it must get to the disk.
    pub fn is_copy(&mut self, fingerprint: u64, qos: QoS, subscriptions: &[u32]) -> bool {
        let is_copy = fingerprint == self.fingerprint
            && qos <= self.qos
            && self.subscriptions.len() + subscriptions.len() <= MAX_SUBSCRIPTIONS
            && !subscriptions.iter().any(|id| self.subscriptions.contains(id));
        if !is_copy {
            (self.fingerprint, self.qos) = (fingerprint, qos);
            self.subscriptions.clear();
        }
        self.subscriptions.extend(subscriptions.iter().take(MAX_SUBSCRIPTIONS));
        is_copy
    }
}
