//! How far a database has come, as the root remembers it.

use core::fmt;

use serde::{Deserialize, Serialize};

/// The one row of the table `state`, as of some commit. Every version of the root holds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub commits: u64,
    pub unix_ms: u64,
    /// The last number that a session, a message or a place in a queue was given.
    pub position: u64,
    /// In the telemetry log.
    pub next_offset: u64,
    /// The messages that have ever been stored.
    pub published: u64,
    pub queued: u64,
    pub retained: u64,
}

/// The database goes back from `reached` to `kept`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub kept: State,
    pub reached: State,
}

impl Loss {
    pub fn messages(&self) -> u64 {
        self.reached.published.saturating_sub(self.kept.published)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let commits = self.reached.commits.saturating_sub(self.kept.commits);
        let (from, to) = (self.kept.unix_ms / 1000, self.reached.unix_ms / 1000);
        write!(f, "{commits} commits with {} messages, ", self.messages())?;
        write!(f, "made between the Unix times {from} and {to}")
    }
}
