//! One TLS connection, between the bytes of TCP and those of a link.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_ipc::{Channel, Instant, MAX_TAIL_BYTES};
use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use bulkhead_protocol_net::tls_client::{Answer, MAX_FAILURE_BYTES, Request};
use bulkhead_tls_records::wire::{self, Alert, End, HEADER_BYTES, MAX_CIPHERTEXT_BYTES, content};
use bulkhead_tls_records::{Protection, Traffic};

use crate::failure::Failure;
use crate::handshake::{Handshake, Turn};
use crate::session::{Opened, Session};

/// What a stream holds of the server's bytes, however many it is given.
pub const MAX_INPUT_BYTES: usize = 256 * 1024;

/// A client's two hellos and its last flight.
const MAX_HANDSHAKE_OUTPUT_BYTES: usize = 2 * MAX_TAIL_BYTES;

const _: () = assert!(HEADER_BYTES + MAX_CIPHERTEXT_BYTES <= MAX_TAIL_BYTES);

/// The last three show only once all plaintext before them has been consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State<'a> {
    Handshaking,
    Open,
    /// The server has sent close_notify, so all that it meant to send has arrived.
    Closed,
    /// TCP has ended without that. Anyone on the way could have cut the data short.
    Truncated,
    Failed(&'a str),
}

enum Phase {
    Handshaking(Handshake),
    Open(Box<Session>),
    /// The session stays, to answer with its own close_notify.
    Closed(Box<Session>),
    Truncated,
    Failed(String),
}

/// tls-client has broken its protocol.
pub(crate) struct BadAnswer;

pub struct Stream {
    phase: Phase,
    input: Vec<u8>,
    /// Where in `input` the plaintext is, and where the next record begins.
    plaintext: Range<usize>,
    next_record: usize,
    has_input_ended: bool,
    output: Vec<u8>,
    has_retired_a_key: bool,
}

impl Stream {
    pub(crate) fn new(handshake: Handshake) -> Self {
        Self {
            phase: Phase::Handshaking(handshake),
            input: Vec::new(),
            plaintext: 0..0,
            next_record: 0,
            has_input_ended: false,
            output: Vec::new(),
            has_retired_a_key: false,
        }
    }

    pub fn state(&self) -> State<'_> {
        match &self.phase {
            _ if !self.plaintext.is_empty() => State::Open,
            Phase::Handshaking(_) => State::Handshaking,
            Phase::Open(_) => State::Open,
            Phase::Closed(_) => State::Closed,
            Phase::Truncated => State::Truncated,
            Phase::Failed(sentence) => State::Failed(sentence),
        }
    }

    /// Whether it can get no further without more bytes from the server.
    pub fn wants_input(&self) -> bool {
        self.is_reading() && self.plaintext.is_empty() && matches!(self.whole_record(), Ok(None))
    }

    /// Takes the next bytes of TCP.
    pub fn receive(&mut self, bytes: &[u8]) {
        if !self.is_reading() {
            return;
        }
        let done = if self.plaintext.is_empty() { self.next_record } else { self.plaintext.start };
        self.input.drain(..done);
        self.plaintext = 0..self.plaintext.len();
        self.next_record -= done;
        if self.input.len() + bytes.len() > MAX_INPUT_BYTES
            || self.input.try_reserve(bytes.len()).is_err()
        {
            return self.fail(End::OutOfMemory.into());
        }
        self.input.extend_from_slice(bytes);
        self.open_records();
    }

    /// The server has closed its side of TCP.
    pub fn receive_end(&mut self) {
        self.has_input_ended = true;
        self.open_records();
    }

    /// That of one record at most.
    pub fn plaintext(&self) -> &[u8] {
        &self.input[self.plaintext.clone()]
    }

    pub fn consume(&mut self, bytes: usize) {
        assert!(bytes <= self.plaintext.len(), "that much has not arrived");
        self.plaintext.start += bytes;
        self.open_records();
    }

    /// Seals all of it, unless the stream is not open.
    pub fn send(&mut self, plaintext: &[u8]) {
        let Phase::Open(session) = &mut self.phase else { return };
        let most_bytes = wire::sealed_bytes(plaintext.len(), wire::MAX_CONTENT_BYTES);
        let room = self.output.try_reserve(most_bytes).map_err(|_| End::OutOfMemory);
        if let Err(end) = room.and_then(|()| session.seal(plaintext, &mut self.output)) {
            self.fail(end.into());
        }
    }

    /// Tells the server that it has been sent all there is.
    pub fn close(&mut self) {
        if let Phase::Open(session) | Phase::Closed(session) = &mut self.phase {
            session.end_with(Alert::CloseNotify, &mut self.output);
        }
    }

    /// The next bytes for TCP. After a failure, they end with the alert.
    pub fn ciphertext(&self) -> &[u8] {
        &self.output
    }

    pub fn sent(&mut self, bytes: usize) {
        self.output.drain(..bytes);
    }

    pub(crate) fn has_retired_a_key(&mut self) -> bool {
        let own = core::mem::take(&mut self.has_retired_a_key);
        match &mut self.phase {
            Phase::Open(session) | Phase::Closed(session) => session.has_retired_a_key() | own,
            Phase::Handshaking(_) | Phase::Truncated | Phase::Failed(_) => own,
        }
    }

    /// Fails it, and sends nothing more, not even what has been sealed.
    pub(crate) fn abandon(&mut self, failure: Failure) {
        self.fail(failure);
        self.output = Vec::new();
    }

    /// tls-client has restarted.
    pub(crate) fn lose_handshake(&mut self) {
        if matches!(&self.phase, Phase::Handshaking(it) if it.turn != Turn::Unbegun) {
            self.fail(Failure::Restart);
        }
    }

    /// Gives the deadline of its handshake, if that goes on.
    pub(crate) fn advance_handshake(
        &mut self,
        slot: u8,
        serial: u32,
        channel: &mut Channel<Request, Answer>,
        now: Instant,
    ) -> Option<Instant> {
        if !matches!(self.phase, Phase::Handshaking(_)) {
            return None;
        }
        let record = self.whole_record();
        let Phase::Handshaking(handshake) = &mut self.phase else { return None };
        let waits_for_server = handshake.turn == Turn::Server;
        let failure = match record {
            Err(failure) if waits_for_server => failure,
            Ok(None) if waits_for_server && self.has_input_ended => match handshake.has_answered {
                true => Failure::ClosedInHandshake(handshake.certificate),
                false => Failure::ClosedAtOnce,
            },
            _ if now >= handshake.deadline => match (waits_for_server, handshake.has_answered) {
                (false, _) => Failure::NoAnswer,
                (true, true) => Failure::SlowHandshake,
                (true, false) => Failure::Silent,
            },
            record => {
                let record = record.ok().flatten().map(|it| &self.input[it]);
                if handshake.ask(slot, serial, record, channel) {
                    self.next_record += record.map_or(0, <[u8]>::len);
                }
                return Some(handshake.deadline);
            }
        };
        self.fail(failure);
        None
    }

    pub(crate) fn take_answer(&mut self, answer: Answer, tail: &[u8]) -> Result<(), BadAnswer> {
        let handshake = match &mut self.phase {
            Phase::Handshaking(handshake) if handshake.turn == Turn::Client => handshake,
            // It has failed while the answer was on its way.
            Phase::Failed(_) => return Ok(()),
            Phase::Handshaking(_) | Phase::Open(_) | Phase::Closed(_) | Phase::Truncated => {
                return Err(BadAnswer);
            }
        };
        if self.output.len() + tail.len() > MAX_HANDSHAKE_OUTPUT_BYTES {
            return Err(BadAnswer);
        }
        match answer {
            Answer::Continue { certificate, .. } => {
                (handshake.turn, handshake.certificate) = (Turn::Server, certificate);
                self.output.extend_from_slice(tail);
            }
            Answer::Established { suite: Suite::Plain, .. } => return Err(BadAnswer),
            Answer::Established {
                certificate, suite, client_sequence, server_sequence, ..
            } => {
                let (client, rest) =
                    tail.split_at_checked(suite.secret_bytes()).ok_or(BadAnswer)?;
                let (server, rest) =
                    rest.split_at_checked(suite.secret_bytes()).ok_or(BadAnswer)?;
                let receiving = Traffic::new(server, server_sequence);
                let sending = Traffic::new(client, client_sequence);
                let protection = Protection::new(suite, RecordLimit::NONE, receiving, sending);
                self.phase = Phase::Open(Box::new(Session::new(protection, certificate)));
                self.output.extend_from_slice(rest);
                self.open_records();
            }
            Answer::Failed { sentence_bytes, .. } => {
                let (sentence, alert) =
                    tail.split_at_checked(sentence_bytes.into()).ok_or(BadAnswer)?;
                let is_text = sentence.iter().all(|byte| (b' '..=b'~').contains(byte));
                if !is_text || sentence.len() > MAX_FAILURE_BYTES {
                    return Err(BadAnswer);
                }
                self.output.extend_from_slice(alert);
                self.fail(Failure::Handshake(String::from_utf8_lossy(sentence).into()));
            }
            Answer::Alerted { certificate, alert, .. } => {
                self.fail(Failure::Alert(alert, certificate));
            }
        }
        Ok(())
    }

    fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Handshaking(_) | Phase::Open(_))
    }

    /// Where in `input` the next record is, once it is whole.
    fn whole_record(&self) -> Result<Option<Range<usize>>, Failure> {
        let rest = &self.input[self.next_record..];
        let is_first = matches!(&self.phase, Phase::Handshaking(it) if !it.has_answered);
        // MQTT's refusal is shorter than a header.
        if is_first
            && !matches!(
                rest,
                [] | [content::HANDSHAKE | content::ALERT]
                    | [content::HANDSHAKE | content::ALERT, 3, ..]
            )
        {
            return Err(Failure::NotTls(rest.first_chunk().copied().unwrap_or_default()));
        }
        let Some(&[_, _, _, high, low]) = rest.first_chunk() else { return Ok(None) };
        let length = HEADER_BYTES + usize::from(u16::from_be_bytes([high, low]));
        if length > HEADER_BYTES + MAX_CIPHERTEXT_BYTES {
            return Err(End::Overflow.into());
        }
        Ok((length <= rest.len()).then_some(self.next_record..self.next_record + length))
    }

    /// Up to the next that has data.
    fn open_records(&mut self) {
        while self.plaintext.is_empty() && matches!(self.phase, Phase::Open(_)) {
            match self.open_record() {
                Ok(true) => {}
                Ok(false) if self.has_input_ended => self.end(Phase::Truncated),
                Ok(false) => return,
                Err(failure) => self.fail(failure),
            }
        }
    }

    /// Says whether there was a whole one.
    fn open_record(&mut self) -> Result<bool, Failure> {
        let (Some(record), Phase::Open(session)) = (self.whole_record()?, &mut self.phase) else {
            return Ok(false);
        };
        self.next_record = record.end;
        match session.open(&mut self.input[record.clone()], &mut self.output)? {
            Opened::Data(data) => {
                self.plaintext = record.start + data.start..record.start + data.end
            }
            Opened::CloseNotify => {
                if let Phase::Open(session) = core::mem::replace(&mut self.phase, Phase::Truncated)
                {
                    self.phase = Phase::Closed(session);
                }
            }
        }
        Ok(true)
    }

    fn fail(&mut self, failure: Failure) {
        if let (Phase::Open(session), Failure::Record(end)) = (&mut self.phase, &failure)
            && let Some(alert) = end.alert()
        {
            session.end_with(alert, &mut self.output);
        }
        self.end(Phase::Failed(failure.to_string()));
    }

    fn end(&mut self, phase: Phase) {
        self.phase = phase;
        self.has_retired_a_key = true;
    }
}
