//! Tells a message whose subject is not served from a link on which none is.
//!
//! "No responders" and a denial look the same in both cases. In the first, the message must be set
//! aside, or one client's odd topic would block everybody. In the second, all must stay queued. So
//! the export sends a *probe* to another subject: a publish that any stream refuses, and thereby
//! shows that it is there.

use alloc::string::String;
use core::time::Duration;

use bulkhead_ipc::Instant;

/// A second stream may be electing its leader, which takes some five seconds.
const PATIENCE: Duration = Duration::from_secs(15);
/// For so long after a message was set aside, the next gets no such patience.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Coverage {
    /// A subject that a stream has lately answered for.
    served: Option<String>,
    /// Of the probe that no stream has answered yet.
    probed: Option<String>,
    /// Since when each probe for the present message has been answered.
    confirmed_since: Option<Instant>,
    impatient_until: Instant,
}

impl Coverage {
    pub fn stored(&mut self, subject: &str) {
        (self.served, self.probed, self.confirmed_since) = (Some(subject.into()), None, None);
    }

    /// Notes that the first message of a round was not served, and says whether to set it aside.
    pub fn is_fault_of_message(&mut self, now: Instant) -> bool {
        if self.probed.take().is_some() {
            (self.served, self.confirmed_since) = (None, None);
        }
        let is_certain = self.is_certain(now);
        if is_certain {
            (self.confirmed_since, self.impatient_until) = (None, now + MEMORY);
        }
        is_certain
    }

    /// The subject to probe, if there is another than `refused`.
    pub fn probe(
        &mut self,
        refused: &str,
        queued: impl FnOnce() -> Option<String>,
    ) -> Option<&str> {
        self.probed = self.served.take().filter(|served| served != refused).or_else(queued);
        if self.probed.is_none() {
            self.confirmed_since = None;
        }
        self.probed.as_deref()
    }

    /// Says whether one more refusal of the message will settle it.
    pub fn probe_answered(&mut self, now: Instant) -> bool {
        let Some(subject) = self.probed.take() else { return false };
        self.served = Some(subject);
        self.confirmed_since.get_or_insert(now);
        self.is_certain(now)
    }

    /// The server may be another now.
    pub fn forget_probes(&mut self) {
        (self.probed, self.confirmed_since) = (None, None);
    }

    fn is_certain(&self, now: Instant) -> bool {
        self.confirmed_since
            .is_some_and(|since| now >= since + PATIENCE || now < self.impatient_until)
    }
}
