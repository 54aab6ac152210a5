//! How a session is to get a message, as its subscriptions ask.

use alloc::vec::Vec;

use bulkhead_mqtt::{Property, SubscriptionId};
use bulkhead_protocol_mqtt::store::Options;

use crate::store::columns::SessionRow;

/// What one queue's copy of a message has of its own.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub qos: u8,
    /// It is a retained message that a new subscription has brought.
    pub is_retained: bool,
    /// Retain As Published.
    pub keeps_retain: bool,
    /// Subscription identifiers, in their wire form.
    pub properties: &'a [u8],
}

/// A session, with what all of its filters that match a topic ask for together.
pub struct Subscriber {
    pub session: SessionRow,
    qos: u8,
    keeps_retain: bool,
    properties: Vec<u8>,
}

impl Subscriber {
    pub fn new(session: SessionRow, options: Options) -> Self {
        let mut subscriber = Self::empty(session);
        subscriber.add(options);
        subscriber
    }

    /// Before any filter has matched.
    pub fn empty(session: SessionRow) -> Self {
        Self { session, qos: 0, keeps_retain: false, properties: Vec::new() }
    }

    pub fn add(&mut self, options: Options) {
        self.qos = self.qos.max(options.qos());
        self.keeps_retain |= options.keeps_retain();
        if let Some(id) = options.id() {
            Property::SubscriptionId(SubscriptionId(id)).append_to(&mut self.properties);
        }
    }

    /// Takes in what the same session's other filters ask for.
    pub fn merge(&mut self, other: Delivery<'_>) {
        self.qos = self.qos.max(other.qos);
        self.keeps_retain |= other.keeps_retain;
        self.properties.extend_from_slice(other.properties);
    }

    pub fn qos(&self) -> u8 {
        self.qos
    }

    /// For a message that was published with `qos`.
    pub fn delivery(&self, qos: u8) -> Delivery<'_> {
        Delivery {
            qos: qos.min(self.qos),
            is_retained: false,
            keeps_retain: self.keeps_retain,
            properties: &self.properties,
        }
    }
}
