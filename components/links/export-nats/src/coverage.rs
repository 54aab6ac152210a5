//! Tells a message whose subject is not served from a link on which none is.
//!
//! "No responders" and a denial look the same in both cases. In the first, the message must be set
//! aside, or one client's odd topic would block everybody. In the second, all must stay queued. So
//! the export sends a *probe* to another subject: a publish that any stream refuses, and thereby
//! shows that it is there.

use alloc::collections::VecDeque;
use alloc::string::String;
use core::time::Duration;

use bulkhead_ipc::Instant;

/// A second stream may be electing its leader, which takes some five seconds.
const PATIENCE: Duration = Duration::from_secs(15);
/// For so long after a message was set aside, the next gets no such patience.
const MEMORY: Duration = Duration::from_secs(600);
/// For so long, the backlog's further messages on its subject are set aside untried. Each would hold
/// up all others for several round trips.
const UNSERVED_TIME: Duration = Duration::from_secs(2);
const MAX_UNSERVED: usize = 16;

struct Unserved {
    subject: String,
    why: String,
    until: Instant,
}

#[derive(Default)]
pub struct Coverage {
    /// A subject that a stream has lately answered for.
    served: Option<String>,
    /// Of the probe that no stream has answered yet.
    probed: Option<String>,
    /// Since when each probe for the present message has been answered.
    confirmed_since: Option<Instant>,
    impatient_until: Instant,
    unserved: VecDeque<Unserved>,
}

impl Coverage {
    pub fn stored(&mut self, subject: &str) {
        (self.served, self.probed, self.confirmed_since) = (Some(subject.into()), None, None);
    }

    /// Notes that the first message of a round was not served, and says whether to set it aside.
    pub fn is_fault_of_message(&mut self, now: Instant) -> bool {
        self.probe_failed();
        let is_certain = self.is_certain(now);
        if is_certain {
            (self.confirmed_since, self.impatient_until) = (None, now + MEMORY);
        }
        is_certain
    }

    /// For a message that was set aside.
    pub fn note_unserved(&mut self, subject: &str, why: &str, now: Instant) {
        if self.unserved.len() == MAX_UNSERVED {
            self.unserved.pop_front();
        }
        let until = now + UNSERVED_TIME;
        self.unserved.push_back(Unserved { subject: subject.into(), why: why.into(), until });
    }

    pub fn why_unserved(&self, subject: &str, now: Instant) -> Option<&str> {
        let found = self.unserved.iter().find(|it| now < it.until && it.subject == subject);
        found.map(|it| &*it.why)
    }

    /// No backlog is left, so there is time to try each message.
    pub fn forget_unserved(&mut self) {
        self.unserved.clear();
    }

    /// The subject to probe, if another than `refused` was served lately.
    pub fn probe(&mut self, refused: &str) -> Option<&str> {
        self.probed = self.served.take().filter(|served| served != refused);
        if self.probed.is_none() {
            self.confirmed_since = None;
        }
        self.probed.as_deref()
    }

    pub fn lacks_subject(&self) -> bool {
        self.served.is_none() && self.probed.is_none()
    }

    pub fn note_probe(&mut self, subject: &str) {
        self.probed = Some(subject.into());
    }

    pub fn is_probing(&self, subject: &str) -> bool {
        self.probed.as_deref() == Some(subject)
    }

    pub fn probe_failed(&mut self) {
        if self.probed.take().is_some() {
            (self.served, self.confirmed_since) = (None, None);
        }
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
        self.forget_unserved();
    }

    fn is_certain(&self, now: Instant) -> bool {
        self.confirmed_since
            .is_some_and(|since| now >= since + PATIENCE || now < self.impatient_until)
    }
}
