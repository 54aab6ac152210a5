//! Looks through the queue for a subject to probe, while the export pauses and knows of none that is
//! served.
//!
//! One client may have put any number of messages at the head of the queue that no stream takes. So
//! each pause goes on where the last one has stopped.

use alloc::string::String;

use bulkhead_export::Queue;
use bulkhead_protocol_mqtt::store::Position;

use crate::mapping;

/// What one pause may cost the store, and the server.
const MAX_MESSAGES: u32 = 65_536;
const MAX_PROBES: u32 = 128;

#[derive(Default)]
pub struct Search {
    /// The last message that was looked at, unless that was the last in the queue.
    reached: Option<Position>,
    has_moved_queue: bool,
    messages_left: u32,
    probes_left: u32,
    last_subject: String,
}

impl Search {
    pub fn resume(&mut self) {
        *self = Self {
            reached: self.reached,
            messages_left: MAX_MESSAGES,
            probes_left: MAX_PROBES,
            ..Self::default()
        };
    }

    /// The queue must be rewound before anything is published.
    pub fn stop(&mut self) {
        self.messages_left = 0;
    }

    /// The next subject other than `refused`, if one is at hand.
    pub fn next_subject(&mut self, queue: &mut Queue, prefix: &str, refused: &str) -> Option<&str> {
        let mut subject = String::new();
        while self.messages_left > 0 && self.probes_left > 0 {
            if !core::mem::replace(&mut self.has_moved_queue, true)
                && let Some(reached) = self.reached
            {
                queue.continue_after(reached);
            }
            let Some(message) = queue.peek() else {
                if queue.is_at_end() {
                    *self = Self::default();
                }
                return None;
            };
            mapping::subject_of(prefix, message.layout().topic, &mut subject);
            self.reached = Some(queue.pop().position);
            self.messages_left -= 1;
            if subject != refused && subject != self.last_subject {
                self.probes_left -= 1;
                self.last_subject = subject;
                return Some(&self.last_subject);
            }
        }
        None
    }
}
