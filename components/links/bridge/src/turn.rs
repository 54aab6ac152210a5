//! What every part is given in a poll: the time, and where to note what happens.

use alloc::string::String;
use core::fmt::Display;

use bulkhead_ipc::admin::{LinkReport, LinkState};
use bulkhead_ipc::{Context, Instant, LogThrottle, Report};

use crate::counters::Counters;

pub struct Turn {
    pub now: Instant,
    pub counters: Counters,
    pub report: LinkReport,
    name: String,
    unix_s: u64,
    log: LogThrottle<2>,
}

impl Turn {
    const CHANGES: usize = 0;
    const ERRORS: usize = 1;

    pub fn new(name: &str) -> Self {
        Self {
            now: Instant::ZERO,
            counters: Counters::default(),
            report: LinkReport::default(),
            name: name.into(),
            unix_s: 0,
            log: LogThrottle::default(),
        }
    }

    pub fn begin(&mut self, context: &Context) {
        (self.now, self.unix_s) = (context.now, context.unix_time().as_secs());
    }

    pub fn note_up(&mut self) {
        if self.report.state != LinkState::Up && self.log.allows(Self::CHANGES, self.now) {
            log::info!("bridge {} is connected", self.name);
        }
        self.report.note_up(self.unix_s);
    }

    pub fn note_down(&mut self, why: impl Display) {
        let before = self.report.last_error.take().filter(|_| self.report.state == LinkState::Down);
        self.report.note_down(why, self.unix_s);
        if before.map(|it| it.text).as_ref() != self.report.last_error.as_ref().map(|it| &it.text) {
            self.log_last_error();
        }
    }

    /// For a failure after which the bridge goes on.
    pub fn note_error(&mut self, why: impl Display) {
        self.report.note_error(why, self.unix_s);
        self.log_last_error();
    }

    pub fn add_to(&self, report: &mut Report) {
        self.counters.report(report);
        report.link = Some(self.report.clone());
    }

    /// Whatever a peer or a client has written is quoted with `{:?}` in the text already.
    fn log_last_error(&mut self) {
        if let Some(error) = &self.report.last_error
            && self.log.allows(Self::ERRORS, self.now)
        {
            log::warn!("bridge {}: {}", self.name, error.text);
        }
    }
}

/// The start of a topic or another text from outside, short enough to be quoted in an error.
pub fn excerpt(text: &str) -> &str {
    const BYTES: usize = 100;
    &text[..text.floor_char_boundary(BYTES)]
}
