//! Operators' requests, from a broker shard to `config` (the `control` mailboxes) and on to the
//! supervisor (the `oversight` mailbox).
//!
//! An operator publishes a request to [`REQUEST_TOPIC`]. The broker reads none of it, and sends the
//! answer on [`ANSWER_TOPIC`], at QoS 0, to that connection alone. It needs no subscription.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::stream::Handle;
use crate::Report;

pub const REQUEST_TOPIC: &str = "$CONTROL/bulkhead/request";
pub const ANSWER_TOPIC: &str = "$CONTROL/bulkhead/answer";

/// The longest payloads. An [`Exchange`] takes up to [`EXCHANGE_OVERHEAD_BYTES`] more.
pub const MAX_REQUEST_BYTES: usize = 4096;
pub const MAX_ANSWER_BYTES: usize = 512 * 1024;
pub const EXCHANGE_OVERHEAD_BYTES: usize = 32;

/// A request or its answer, between a broker and `config`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub connection: Handle,
    pub payload: Vec<u8>,
}

/// From `config` to the supervisor, which answers each in turn, within about a second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Status(Vec<InstanceStatus>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceStatus {
    /// `PROGRAM`, or `PROGRAM.CORE` for a per-core program.
    pub name: String,
    pub program: String,
    pub core: u32,
    pub state: State,
    pub restarts: u32,
    /// All the private memory that the plan gave it.
    pub memory_bytes: u64,
    /// The kind of its last fault, such as `panic`.
    pub last_fault: Option<String>,
    /// Its latest report.
    pub report: Report,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Starting,
    Running,
    /// It cannot start, and has said why on the console.
    Refusing,
    /// It has faulted, and waits to be restarted.
    Faulted,
}
