//! Tells the store whose retained messages it keeps, so that an operator can be shown a name.
//!
//! The store knows an owner by a hash. It finds the name by itself if that is a level of the topic,
//! as a device's is, so a fleet causes no further requests.

use alloc::rc::Rc;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::NAMING_LEVELS;

use crate::accounts::{AccountKey, AccountName};
use crate::connections::Connections;
use crate::store::Store;

const REMEMBERED: usize = 256;
/// The store forgets a name with the owner's last message.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

/// Those that were told lately, each at the place that its key picks.
pub struct OwnerNames([Option<(AccountKey, Instant)>; REMEMBERED]);

impl Default for OwnerNames {
    fn default() -> Self {
        Self([None; REMEMBERED])
    }
}

impl OwnerNames {
    /// After a message with the retain flag has been sent to the store.
    pub fn on_retained(
        &mut self,
        slot: Slot,
        message: &Message<'_>,
        connections: &Connections,
        store: &mut Store,
        now: Instant,
    ) {
        let key = connections.account(slot);
        let told = &mut self.0[key.0 as usize % REMEMBERED];
        if message.payload.is_empty() {
            *told = None;
            return;
        }
        if told.is_some_and(|(known, at)| known == key && now.since(at) < REPEAT_AFTER) {
            return;
        }
        let name = connections.account_name(slot);
        if let AccountName::Identity(_, identity) = name
            && message.topic.split('/').take(NAMING_LEVELS).any(|level| level == identity)
        {
            return;
        }
        *told = Some((key, now));
        let (login, name) = name.to_owned();
        store.name_owner(key.0, Rc::new([&[login as u8], name.as_bytes()].concat()));
    }
}
