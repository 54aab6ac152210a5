//! One request and its answer.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

use bulkhead_export::Queue;
use bulkhead_ipc::{Context, Instant};
use bulkhead_link_secrets::Login;
use bulkhead_outbound::{Failure, Outbound, State};

use crate::batch::{Batch, Cursor, Gone};
use crate::response::{Reader, Response, Violation};

/// How long the body of an answer may take. Only the connection's reuse depends on it.
const BODY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Target {
    /// The value of `Host`.
    pub authority: String,
    pub path: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Connection(Failure),
    #[error("the server does not speak HTTP as it should: {0}")]
    Protocol(#[from] Violation),
    #[error("the server has not taken the request and answered it within {0} s")]
    Timeout(u64),
}

pub enum Outcome {
    Answered(Response),
    Failed(Fault),
    /// One of the messages has left the store, so the body cannot be finished.
    Abandoned,
}

pub struct Exchange {
    head: String,
    written_head_bytes: usize,
    cursor: Cursor,
    is_written: bool,
    reader: Reader,
    timeout: Duration,
    /// None while the connector is at work, which has its own limits.
    deadline: Option<Instant>,
    awaits_body: bool,
}

impl Exchange {
    pub fn new(target: &Target, login: &Login, batch: &Batch, timeout: Duration) -> Self {
        let mut head = format!(
            "POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/x-ndjson\r\n\
             Content-Length: {}\r\nIdempotency-Key: \"{}\"\r\n",
            target.path,
            target.authority,
            batch.body_bytes(),
            batch.idempotency_key(),
        );
        if !login.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("user-agent")) {
            head += "User-Agent: bulkhead\r\n";
        }
        for (name, value) in &login.headers {
            head.extend([name, ": ", value, "\r\n"]);
        }
        head += "\r\n";
        Self {
            head,
            written_head_bytes: 0,
            cursor: Cursor::default(),
            is_written: false,
            reader: Reader::default(),
            timeout,
            deadline: None,
            awaits_body: false,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn has_written(&self) -> bool {
        self.written_head_bytes > 0
    }

    pub fn poll(
        &mut self,
        batch: &Batch,
        queue: &mut Queue,
        outbound: &mut Outbound,
        context: &Context,
    ) -> Option<Outcome> {
        if matches!(outbound.state(), State::Idle | State::Opening | State::Greeting) {
            return None;
        }
        if self.write(batch, queue, outbound, context.now).is_err() {
            return Some(Outcome::Abandoned);
        }
        match self.reader.read(outbound.received(), context.unix_time().as_secs()) {
            Ok(length) => outbound.consume(length),
            Err(violation) => return Some(Outcome::Failed(violation.into())),
        }
        let is_overdue = context.now >= *self.deadline.get_or_insert(context.now + self.timeout);
        // A refusal may come early (RFC 9112, 9.5). But no server has taken what was not yet sent.
        let counts = |it: &&Response| self.is_written || !(200..300).contains(&it.status);
        if let Some(response) = self.reader.response().filter(counts) {
            if self.reader.is_finished() || is_overdue || !outbound.is_open() {
                let mut response = response.clone();
                response.leaves_connection_usable &= self.is_written;
                return Some(Outcome::Answered(response));
            }
            if !core::mem::replace(&mut self.awaits_body, true) {
                self.deadline = Some(context.now + BODY_PATIENCE);
            }
            return None;
        }
        if let State::Ended(failure) = outbound.state() {
            return Some(Outcome::Failed(Fault::Connection(failure.clone())));
        }
        is_overdue.then_some(Outcome::Failed(Fault::Timeout(self.timeout.as_secs())))
    }

    /// Only writing puts off the deadline, so an answer that trickles in does not.
    fn write(
        &mut self,
        batch: &Batch,
        queue: &mut Queue,
        outbound: &mut Outbound,
        now: Instant,
    ) -> Result<(), Gone> {
        if self.is_written || self.awaits_body {
            return Ok(());
        }
        let room = outbound.room();
        self.written_head_bytes += outbound.write(&self.head.as_bytes()[self.written_head_bytes..]);
        let has_written_all = self.written_head_bytes == self.head.len()
            && batch.write(&mut self.cursor, queue, outbound)?;
        if outbound.room() < room {
            self.deadline = Some(now + self.timeout);
        }
        if has_written_all && outbound.is_open() {
            outbound.flush();
            self.is_written = outbound.is_flushed();
        }
        Ok(())
    }
}
