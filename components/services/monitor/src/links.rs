//! The figures that Prometheus and statsd get for each link.

use bulkhead_ipc::admin::{Condition, LinkStatus};

pub struct Figure {
    /// That of a counter ends in `_total`.
    pub name: &'static str,
    pub help: &'static str,
    /// `None` while the store cannot tell.
    pub value: fn(&LinkStatus) -> Option<u64>,
}

pub const FIGURES: [Figure; 9] = [
    Figure {
        name: "up",
        help: "Whether the other side takes the link's messages.",
        value: |link| Some((link.condition == Condition::Up).into()),
    },
    Figure {
        name: "backlog_messages",
        help: "Messages that the other side has yet to take.",
        value: |link| Some(link.backlog?.messages),
    },
    Figure {
        name: "backlog_bytes",
        help: "The size of those messages.",
        value: |link| Some(link.backlog?.bytes),
    },
    Figure {
        name: "oldest_message_age_seconds",
        help: "How long the first of them has waited.",
        value: |link| Some(link.backlog?.oldest_age_s.unwrap_or(0)),
    },
    Figure {
        name: "full",
        help: "Whether its queue is full, so that publishes on its topics are refused.",
        value: |link| Some(link.backlog?.is_full.into()),
    },
    Figure {
        name: "set_aside_messages",
        help: "Messages that the other side has refused for good, and that are kept.",
        value: |link| Some(link.backlog?.set_aside_messages),
    },
    Figure {
        name: "sent_messages_total",
        help: "Messages that the other side has taken.",
        value: |link| Some(link.sent_messages),
    },
    Figure {
        name: "received_messages_total",
        help: "Messages that have come in over a bridge.",
        value: |link| Some(link.received_messages),
    },
    Figure {
        name: "failures_total",
        help: "Failed attempts, lost connections and refused messages.",
        value: |link| Some(link.failures),
    },
];

impl Figure {
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}
