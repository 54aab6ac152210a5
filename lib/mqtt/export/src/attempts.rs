//! When and where an export tries next, and what it tells the operator of its attempts.

use alloc::string::String;
use core::fmt::Display;
use core::time::Duration;

use bulkhead_ipc::admin::{LinkReport, LinkState};
use bulkhead_ipc::{Context, Instant, LogThrottle};
use bulkhead_outbound::Backoff;

/// The kinds of line in the log.
const DOWN: usize = 0;
const UP: usize = 1;
const SET_ASIDE: usize = 2;

pub struct Attempts {
    name: String,
    endpoints: usize,
    backoff: Backoff,
    report: LinkReport,
    log: LogThrottle<3>,
}

impl Attempts {
    pub fn new(name: &str, endpoints: usize, context: &Context) -> Self {
        let since_unix_s = context.unix_time().as_secs();
        Self {
            name: name.into(),
            endpoints,
            backoff: Backoff::default(),
            report: LinkReport { since_unix_s, ..LinkReport::default() },
            log: LogThrottle::default(),
        }
    }

    pub fn report(&self) -> &LinkReport {
        &self.report
    }

    pub fn endpoint(&self) -> u8 {
        self.report.endpoint
    }

    /// Until when the export must hold back, if it must.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        (!self.backoff.is_due(now)).then(|| self.backoff.due())
    }

    /// How many have failed in a row.
    pub fn failures(&self) -> u32 {
        self.backoff.failures()
    }

    /// The other side has taken that many messages.
    pub fn delivered(&mut self, messages: usize, context: &Context) {
        self.report.sent_messages += messages as u64;
        self.backoff.succeeded();
        self.is_up(context);
    }

    /// Nothing stands in the way of the next message, as far as the export knows.
    pub fn is_up(&mut self, context: &Context) {
        if self.report.state == LinkState::Down && self.log.allows(UP, context.now) {
            log::info!("the export {} is up again", self.name);
        }
        self.report.note_up(context.unix_time().as_secs());
    }

    /// The messages stay queued, and the export pauses.
    pub fn failed(&mut self, why: impl Display, context: &mut Context) {
        let before = self.report.last_error.take().filter(|_| self.report.state == LinkState::Down);
        self.report.note_down(why, context.unix_time().as_secs());
        self.backoff.failed(context);
        if let Some(error) = &self.report.last_error
            && before.is_none_or(|before| before.text != error.text)
            && self.log.allows(DOWN, context.now)
        {
            log::warn!("the export {} is down: {}", self.name, error.text);
        }
    }

    /// After [`Self::failed`], for a peer that has said how long to stay away.
    pub fn pause_at_least(&mut self, duration: Duration, now: Instant) {
        self.backoff.postpone_to(now + duration);
    }

    /// Ends the pause, because what has caused it may have changed.
    pub fn retry_now(&mut self) {
        self.backoff.succeeded();
    }

    pub fn use_next_endpoint(&mut self) {
        self.report.endpoint = ((usize::from(self.endpoint()) + 1) % self.endpoints.max(1)) as u8;
    }

    pub fn has_set_aside(&mut self, why: impl Display, context: &Context) {
        let unix_s = context.unix_time().as_secs();
        self.report.note_error(format_args!("a message was set aside: {why}"), unix_s);
        if self.log.allows(SET_ASIDE, context.now) {
            log::warn!("the export {} has set a message aside: {why}", self.name);
        }
    }
}
