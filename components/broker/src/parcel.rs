//! A message on its way through a shard, which is copied at most once, and only if it must wait.

use bulkhead_ipc::messages::store::Message;
use bulkhead_routing::{Shared, Tail, join};
use bulkhead_tables::OutOfMemory;
use bulkhead_topic::validate_name;

use crate::limits::Memory;

pub struct Parcel<'a> {
    pub message: Message<'a>,
    shared: Option<Shared>,
    /// Otherwise there was no memory for the payload, and only the topic is of use.
    pub is_whole: bool,
}

impl<'a> Parcel<'a> {
    pub fn borrowed(message: Message<'a>) -> Self {
        Self { message, shared: None, is_whole: true }
    }

    pub fn shared(tail: &'a Shared) -> Self {
        Self { message: view(tail), shared: Some(tail.clone()), is_whole: true }
    }

    /// Checks what a peer sent.
    pub fn arrived(tail: &'a Tail<'_>) -> Option<Self> {
        let message = Message::parse(tail.bytes()).filter(|it| validate_name(it.topic).is_ok())?;
        let shared = if let Tail::Long(shared) = tail { Some(shared.clone()) } else { None };
        Some(Self { message, shared, is_whole: !matches!(tail, Tail::Stump(_)) })
    }

    pub fn share(&mut self, memory: &Memory) -> Result<Shared, OutOfMemory> {
        if self.shared.is_none() && self.is_whole {
            let Message { topic, payload, .. } = self.message;
            self.shared = join(&[&self.message.head(), topic.as_bytes(), payload], &memory.0).ok();
        }
        self.shared.clone().ok_or(OutOfMemory)
    }
}

/// The message in a tail that this shard has made or checked.
pub fn view(tail: &Shared) -> Message<'_> {
    Message::parse(tail).expect("the tail was checked when it arrived")
}
