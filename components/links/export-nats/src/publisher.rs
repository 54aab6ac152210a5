//! Takes messages from the queue, publishes them, and acts on each answer.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

use bulkhead_export::{Attempts, Queue, quote};
use bulkhead_ipc::{Context, Instant};
use bulkhead_nats::client::{self, CRLF, HEADERS_START};
use bulkhead_nats::jetstream::{Answer, EXPECTED_STREAM, code};
use bulkhead_outbound::Outbound;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_settings::NatsExport;

use crate::connection::{Connection, Event};
use crate::counters::Counters;
use crate::coverage::Coverage;
use crate::mapping::{CHAIN_BYTES, Mapped};
use crate::pipeline::{Pipeline, Serial};
use crate::search::Search;
use crate::writer::{Gone, Writer};

/// For an acknowledgement. It grows with each failure, as a slow line may be the cause.
const PATIENCE: Duration = Duration::from_secs(10);
/// No stream can have a name with a dot.
const NO_STREAM: &str = "bulkhead.probe";

pub struct Publisher {
    pub queue: Queue,
    pub attempts: Attempts,
    prefix: String,
    pipeline: Pipeline,
    coverage: Coverage,
    search: Search,
    /// The queue must be read again after the pause, in which messages may expire or be deleted.
    is_stale: bool,
    /// A `max_payload` that a server has enforced through TLS.
    confirmed_limit: u64,
    mapped: Mapped,
    /// The message that `mapped` holds.
    mapped_position: Option<Position>,
    writer: Writer,
    /// The subject of the round's first message.
    first_subject: String,
    probe: Option<String>,
    /// The oldest publish without an answer, and when to give up on it.
    awaited: Option<(Serial, Instant)>,
    counters: Counters,
}

impl Publisher {
    pub fn new(
        settings: NatsExport,
        queue: Queue,
        attempts: Attempts,
        context: &mut Context,
    ) -> Self {
        Self {
            queue,
            attempts,
            prefix: settings.subject_prefix,
            pipeline: Pipeline::new(settings.batch, context.random.bytes()),
            coverage: Coverage::default(),
            search: Search::default(),
            is_stale: false,
            confirmed_limit: u64::MAX,
            mapped: Mapped::default(),
            mapped_position: None,
            writer: Writer::default(),
            first_subject: String::new(),
            probe: None,
            awaited: None,
            counters: Counters::default(),
        }
    }

    pub fn counters(&self) -> Counters {
        Counters { pipelines_within_topics: self.pipeline.may_chain().into(), ..self.counters }
    }

    pub fn is_idle(&self) -> bool {
        self.pipeline.is_idle() && self.writer.is_idle()
    }

    /// When an acknowledgement will be overdue.
    pub fn deadline(&self) -> Option<Instant> {
        self.awaited.map(|(_, deadline)| deadline)
    }

    /// What is unanswered will be sent again on the next connection.
    pub fn disconnected(&mut self) {
        self.commit();
        self.pipeline.begin_round();
        self.is_stale = true;
        self.search.stop();
        self.coverage.forget_probes();
        (self.writer, self.probe, self.awaited) = (Writer::default(), None, None);
    }

    pub fn store_restarted(&mut self) {
        self.pipeline.forget();
        self.mapped_position = None;
        self.disconnected();
    }

    pub fn hear(&mut self, event: Event, connection: &Connection, context: &mut Context) {
        match event {
            Event::Ready if connection.info.cluster.is_some() => self.pipeline.note_replicated(),
            Event::Ready => {}
            Event::Answer(Some(serial), answer) => self.answered(serial, answer, context),
            Event::Answer(None, Answer::NoResponders) => self.coverage.probe_failed(),
            Event::Answer(None, answer) => {
                let is_of_stream =
                    matches!(answer, Answer::Refused(it) if it.code == code::WRONG_STREAM);
                if is_of_stream && self.coverage.probe_answered(context.now) {
                    self.attempts.retry_now();
                }
            }
            Event::LimitConfirmed(limit) => self.confirmed_limit = limit,
            Event::Denied(subject) if self.coverage.is_probing(&subject) => {
                self.coverage.probe_failed();
            }
            Event::Denied(subject) => {
                if let Some(serial) = self.pipeline.first_unanswered_on(&subject) {
                    self.unserved(serial, "the login may not publish to", context);
                }
            }
        }
    }

    fn answered(&mut self, serial: Serial, answer: Answer, context: &mut Context) {
        if self.pipeline.unanswered(serial).is_none() {
            return;
        }
        match answer {
            Answer::Stored { sequence, is_duplicate } => {
                if self.pipeline.is_at_first() {
                    self.coverage.stored(&self.first_subject);
                }
                self.pipeline.stored(serial, sequence);
                self.counters.recognised_repeats += u64::from(is_duplicate);
                self.attempts.delivered(1, context);
            }
            Answer::Refused(error) => {
                let words = quote(error.description.as_bytes(), None);
                if error.is_too_large() {
                    return self.refused(
                        serial,
                        format_args!("the stream refused it: {words}"),
                        context,
                    );
                }
                if error.code == code::WRONG_LAST_ID {
                    self.pipeline.note_broken_chain();
                }
                self.failed(serial, format_args!("the stream refuses messages: {words}"), context);
            }
            Answer::InProcess => {
                self.pipeline.note_replicated();
                let why = "the stream knows the next message's id, but has not stored the message. \
                           It takes it once its duplicate window has passed";
                self.failed(serial, why, context);
            }
            Answer::NoResponders => self.unserved(serial, "no stream takes the subject", context),
            // The stream's own answer may still come.
            Answer::Foreign => {}
        }
    }

    /// Only a round's first message says something about the link. Any other is tried again at once.
    fn failed(&mut self, serial: Serial, why: impl Display, context: &mut Context) {
        if self.pipeline.is_at_first() {
            self.attempts.failed(why, context);
            self.is_stale = true;
        }
        self.pipeline.failed(serial);
    }

    fn refused(&mut self, serial: Serial, why: impl Display, context: &Context) {
        let position = self.pipeline.unanswered(serial).expect("it is being answered");
        self.set_aside(position, why, context);
        self.pipeline.set_aside(serial);
    }

    fn set_aside(&mut self, position: Position, why: impl Display, context: &Context) {
        self.queue.set_aside(position, &why);
        self.attempts.has_set_aside(why, context);
    }

    fn unserved(&mut self, serial: Serial, why: &str, context: &mut Context) {
        if !self.pipeline.is_at_first() {
            return self.pipeline.failed(serial);
        }
        let why = format!("{why} {}", quote(self.first_subject.as_bytes(), None));
        if self.coverage.is_fault_of_message(context.now) {
            self.attempts.retry_now();
            self.coverage.note_unserved(&self.first_subject, &why, context.now);
            return self.refused(serial, why, context);
        }
        self.probe = self.coverage.probe(&self.first_subject).map(String::from);
        self.search.resume();
        self.failed(serial, why, context);
    }

    fn commit(&mut self) {
        if let Some(through) = self.pipeline.take_settled() {
            self.queue.taken(through);
        }
    }

    /// Writes as much as the pipeline and the stream take.
    pub fn publish(
        &mut self,
        connection: &mut Connection,
        outbound: &mut Outbound,
        context: &Context,
    ) -> Result<(), Gone> {
        loop {
            self.commit();
            if self.pipeline.has_ended_round() {
                self.pipeline.begin_round();
                self.queue.rewind();
            }
            let has_written = self.writer.write(&mut self.queue, outbound)?;
            if !self.writer.is_idle() {
                if has_written {
                    connection.note_progress(context.now);
                    self.awaited.take_if(|_| self.pipeline.has_one_unanswered());
                }
                break;
            }
            if !connection.send(outbound)
                || !connection.is_ready()
                || !self.begin(connection, context)
            {
                break;
            }
        }
        self.watch(context.now);
        Ok(())
    }

    fn watch(&mut self, now: Instant) {
        let deadline = now + PATIENCE * (1 + self.attempts.failures().min(11));
        let unchanged =
            self.awaited.filter(|&(serial, _)| self.pipeline.unanswered(serial).is_some());
        self.awaited = unchanged.or_else(|| Some((self.pipeline.oldest()?, deadline)));
    }

    /// Deals with the next message, and says whether there was one that could go.
    fn begin(&mut self, connection: &mut Connection, context: &Context) -> bool {
        if let Some(subject) = self.probe.take() {
            self.begin_probe(&subject, connection);
            return true;
        }
        if self.attempts.pause(context.now).is_some() {
            return self.find_probe();
        }
        if core::mem::take(&mut self.is_stale) {
            self.search.stop();
            self.queue.rewind();
        }
        if connection.info.is_lame_duck || !self.pipeline.has_room() {
            return false;
        }
        let Some(message) = self.queue.peek() else {
            if self.queue.is_at_end() {
                self.coverage.forget_unserved();
                if self.pipeline.is_idle() {
                    self.attempts.is_up(context);
                }
            }
            return false;
        };
        let (position, payload_bytes) = (message.position, message.layout().payload_range.len());
        if self.pipeline.was_settled(position) {
            self.pipeline.pass(self.queue.pop().position);
            return true;
        }
        if self.mapped_position != Some(position) {
            self.mapped_position = None;
            if self.mapped.map(&self.prefix, message).is_err() {
                self.leave_out(
                    "its topic and properties exceed the 64 KiB that a stream takes as headers",
                    context,
                );
                return true;
            }
            self.mapped_position = Some(position);
        }
        if let Some(why) = self.coverage.why_unserved(&self.mapped.subject, context.now) {
            let why = String::from(why);
            self.leave_out(why, context);
            return true;
        }
        let (bytes, most) =
            (self.mapped.header_bytes() + payload_bytes, connection.info.max_payload);
        if bytes as u64 > most {
            if connection.doubts_limit && most < self.confirmed_limit {
                if !self.pipeline.is_idle() {
                    return false;
                }
                connection.test_limit(&self.mapped.subject, context.now);
                return true;
            }
            let why = format_args!(
                "it has {bytes} bytes with its headers, and the server's max_payload is {most}"
            );
            self.leave_out(why, context);
            return true;
        }
        // With nothing before it, it needs no header that names its predecessor.
        let must_go_alone = (bytes + CHAIN_BYTES) as u64 > most;
        if self.pipeline.must_wait(&self.mapped.subject)
            || (must_go_alone && !self.pipeline.is_idle())
        {
            return false;
        }
        self.begin_publish(payload_bytes, connection);
        true
    }

    /// Says whether there is one to send.
    fn find_probe(&mut self) -> bool {
        if self.coverage.lacks_subject()
            && let Some(subject) =
                self.search.next_subject(&mut self.queue, &self.prefix, &self.first_subject)
        {
            self.coverage.note_probe(subject);
            self.probe = Some(subject.into());
        }
        self.probe.is_some()
    }

    fn leave_out(&mut self, why: impl Display, context: &Context) {
        let position = self.queue.pop().position;
        self.set_aside(position, why, context);
        self.pipeline.pass(position);
    }

    fn begin_publish(&mut self, payload_bytes: usize, connection: &Connection) {
        let (message, subject) = (self.queue.pop(), &self.mapped.subject);
        if self.pipeline.is_at_first() {
            self.first_subject.clone_from(subject);
        }
        let id = message.id;
        let (serial, after) = self.pipeline.push(message.position, id, subject, message.bytes);
        let header_bytes = self.mapped.header_bytes() + after.map_or(0, |_| CHAIN_BYTES);
        let mut digits = itoa::Buffer::new();
        let reply = [&connection.inbox, digits.format(serial)];
        let out = self.writer.begin(Some(message), header_bytes);
        client::publish(subject, &reply, header_bytes, payload_bytes, out);
        self.mapped.write_headers(id, after, out);
        self.counters.publishes += 1;
    }

    fn begin_probe(&mut self, subject: &str, connection: &Connection) {
        let mut headers = Vec::from(HEADERS_START);
        client::header(EXPECTED_STREAM, &[NO_STREAM], &mut headers);
        headers.extend_from_slice(CRLF);
        let out = self.writer.begin(None, headers.len());
        client::publish(subject, &[&connection.inbox, "probe"], headers.len(), 0, out);
        out.extend_from_slice(&headers);
        out.extend_from_slice(CRLF);
    }
}
