//! The broker's figures under `$SYS/broker/`. Every shard is told them, and serves its own
//! subscribers.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_mqtt::store::Options;
use bulkhead_topic::{matches, validate_name};

use crate::auth::Auth;
use crate::connections::Connections;
use crate::message::OwnedMessage;
use crate::outbox::{Item, SendOptions};
use crate::turn::Turn;

const MAX_FIGURES: usize = 64;
const MAX_FIGURE_BYTES: usize = 128;

#[derive(Clone, PartialEq, Eq)]
pub struct Figure {
    topic: String,
    value: String,
}

impl Figure {
    pub fn message(&self) -> Message<'_> {
        Message { topic: &self.topic, payload: self.value.as_bytes(), ..Message::default() }
    }
}

#[derive(Default)]
pub struct Figures(Vec<Figure>);

impl Figures {
    /// Takes the ends of the topics with their values, and gives the figures that have changed.
    pub fn update(&mut self, values: Vec<(String, String)>) -> Vec<Figure> {
        let figure = |(name, value)| Figure { topic: alloc::format!("$SYS/broker/{name}"), value };
        let is_valid = |it: &Figure| {
            it.topic.len() + it.value.len() <= MAX_FIGURE_BYTES && validate_name(&it.topic).is_ok()
        };
        let figures = values.into_iter().take(MAX_FIGURES).map(figure).filter(is_valid).collect();
        let before = core::mem::replace(&mut self.0, figures);
        self.0.iter().filter(|figure| !before.contains(figure)).cloned().collect()
    }

    /// To a new subscription, as if they were retained.
    pub(super) fn send(
        &self,
        slot: Slot,
        filter: &str,
        subscription: Options,
        connections: &mut Connections,
        auth: &Auth,
        turn: &mut Turn,
    ) {
        if !filter.starts_with("$SYS/") {
            return;
        }
        for message in self.0.iter().map(Figure::message).filter(|it| matches(filter, it.topic)) {
            let options = SendOptions::new(0, true, subscription.id());
            if auth.rights(&connections[slot].principal).may_receive(message.topic)
                && connections[slot].takes(&message, &options, turn)
                && let Ok(owned) = OwnedMessage::copy(&message, &turn.memory)
            {
                connections.enqueue(slot, Item::Message(owned, options), turn);
            }
        }
    }
}
