//! One run of rustls, from a ClientHello to the traffic secrets.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bulkhead_ipc::HeapGauge;
use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use bulkhead_tls_provider::extraction::{append, tls_1_2_secret, tls_1_3_suite};
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use rustls::{AlertDescription, HandshakeKind, ServerConfig, SupportedCipherSuite};
use zeroize::Zeroizing;

use crate::cause::{Cause, Particulars};
use crate::config::Tls;
use crate::framing::{self, HANDSHAKE, HEADER_BYTES, MAX_PLAINTEXT_BYTES, body_bytes};
use crate::hello::{self, Arrival, ClientHello, MAX_HANDSHAKE_BYTES, MAX_HANDSHAKE_RECORDS};
use crate::notes::{Notes, SharedNotes};
use crate::offer::Offer;
use crate::record_limit::Request;
use crate::{certificate, flight, tickets};

/// RFC 8446, 5.2.
const MAX_CIPHERTEXT_BYTES: usize = MAX_PLAINTEXT_BYTES + 256;

/// An upper estimate of rustls's state, without the transcript.
const STATE_BYTES: usize = 8 * 1024;

/// An upper estimate of what rustls allocates while it works on a message: a fixed part, and a part
/// for each byte, because a list of one-byte names becomes a vector of vectors.
const WORKING_BYTES: usize = 64 * 1024;
const WORKING_BYTES_PER_BYTE: usize = 64;
/// The same for the copies that are made here of a ClientHello, or of the answer to it.
const EDITING_BYTES_PER_BYTE: usize = 8;

/// Whether `input` begins with a whole message that may be a ClientHello, or never will.
pub fn has_hello(input: &[u8]) -> Result<bool, Cause> {
    let start = [HANDSHAKE, 3];
    if input.iter().zip(start).any(|(&found, expected)| found != expected) {
        return Err(Cause::NotTls);
    }
    match body_bytes(input) {
        None => Ok(false),
        Some(0) => Err(Cause::NotTls),
        Some(length) if length > MAX_PLAINTEXT_BYTES => Err(Cause::TooLarge),
        Some(_) => Ok(hello::arrival(input) != Arrival::Incomplete),
    }
}

fn gather(input: &[u8], records: usize) -> Result<Vec<u8>, Cause> {
    ensure_room_to_edit(input)?;
    Ok(hello::gather(input, records))
}

fn ensure_room_to_edit(records: &[u8]) -> Result<(), Cause> {
    match HeapGauge::can_allocate(WORKING_BYTES + records.len() * EDITING_BYTES_PER_BYTE) {
        true => Ok(()),
        false => Err(Cause::Overloaded),
    }
}

/// All that outlives a handshake.
pub struct Established {
    pub suite: Suite,
    pub record_limit: RecordLimit,
    pub client_secret: Zeroizing<Vec<u8>>,
    pub server_secret: Zeroizing<Vec<u8>>,
    pub client_sequence: u32,
    pub server_sequence: u32,
    pub identity: String,
    pub credential: Vec<u8>,
    pub resumed: bool,
}

impl Established {
    pub fn plain() -> Self {
        Self {
            suite: Suite::Plain,
            record_limit: RecordLimit::NONE,
            client_secret: Zeroizing::default(),
            server_secret: Zeroizing::default(),
            client_sequence: 0,
            server_sequence: 0,
            identity: String::new(),
            credential: Vec::new(),
            resumed: false,
        }
    }
}

pub struct Session {
    tls: UnbufferedServerConnection,
    config: Arc<ServerConfig>,
    needs_certificate: bool,
    allows_tls_1_2: bool,
    offer: Option<Offer>,
    notes: Notes,
    /// There is a second one after a HelloRetryRequest.
    translated_hellos: u8,
    /// Whether the flight that grants a record limit has been made.
    has_answered: bool,
    /// How much of the input rustls has seen, and still needs for a fragmented message.
    shown_bytes: usize,
    total_bytes: usize,
    total_records: usize,
    sent_bytes: usize,
}

impl Session {
    /// `input` is one of which [`has_hello`] holds.
    pub fn new(listener: &Tls, input: &[u8]) -> Result<Self, Cause> {
        // What cannot be read here is left to rustls, which knows the alert for it.
        let message = match hello::arrival(input) {
            Arrival::Whole(records) => gather(input, records)?,
            Arrival::Incomplete | Arrival::Broken => Vec::new(),
        };
        let hello = ClientHello::parse(&message);
        let request = hello.as_ref().map_or(Ok(None), Request::of);
        let protocols = &listener.config.alpn_protocols;
        let is_translated =
            request != Ok(None) || hello.as_ref().is_some_and(|it| it.has_useless_names(protocols));
        let config = if is_translated { &listener.translating_config } else { &listener.config };
        Ok(Self {
            tls: UnbufferedServerConnection::new(config.clone()).map_err(|_| Cause::Internal)?,
            config: config.clone(),
            needs_certificate: listener.needs_certificate,
            allows_tls_1_2: listener.allows_tls_1_2,
            offer: hello.map(|hello| Offer::of(&hello, listener.has_rsa_key)),
            notes: Notes {
                is_translated,
                record_limit: request.unwrap_or(None),
                ..Notes::default()
            },
            translated_hellos: 0,
            has_answered: false,
            shown_bytes: 0,
            total_bytes: 0,
            total_records: 0,
            sent_bytes: 0,
        })
    }

    /// `failure` is that of [`Self::advance`].
    pub fn particulars(&self, failure: Option<Cause>) -> Particulars {
        let detail = match (failure, self.offer) {
            (Some(Cause::OldVersion | Cause::Incompatible), Some(offer)) => {
                offer.explain(self.allows_tls_1_2)
            }
            _ => self.notes.detail.into(),
        };
        Particulars { identity: self.notes.claimed_identity.clone(), detail }
    }

    pub fn held_bytes(&self) -> usize {
        // rustls keeps the whole transcript, in a vector that grows by doubling.
        STATE_BYTES + 2 * (self.total_bytes + self.sent_bytes)
    }

    /// Consumes the whole records of `input` up to the client's Finished, and returns whether that
    /// has come. The empty `output` gets what is to be sent: after a failure, the alert.
    pub fn advance(
        &mut self,
        shared: &SharedNotes,
        unix_time: Duration,
        input: &mut Vec<u8>,
        output: &mut Vec<u8>,
    ) -> Result<bool, Cause> {
        let mut notes = mem::take(&mut self.notes);
        notes.unix_time = unix_time;
        if self.total_records == 0 {
            notes.resumable_until = unix_time.as_secs() + tickets::MAX_LIFETIME_SECONDS;
        }
        let outcome = shared.lend(&mut notes, || self.show_records(shared, input, output));
        self.notes = notes;
        self.sent_bytes += output.len();
        outcome.map_err(|cause| match self.notes.cause.unwrap_or(cause) {
            // rustls misses the signature schemes, which came with TLS 1.2, before it sees the version.
            Cause::Incompatible if self.offer.is_some_and(|it| it.is_below_tls_1_2()) => {
                Cause::OldVersion
            }
            cause => cause,
        })
    }

    /// rustls sees one record at a time, so that it never opens one that is the record layer's.
    fn show_records(
        &mut self,
        shared: &SharedNotes,
        input: &mut Vec<u8>,
        output: &mut Vec<u8>,
    ) -> Result<bool, Cause> {
        while self.tls.is_handshaking() {
            if !self.translate_hello(&mut shared.notes(), &mut input[self.shown_bytes..], output)? {
                return Ok(false);
            }
            let Some(length) = body_bytes(&input[self.shown_bytes..]) else { return Ok(false) };
            // The header of a record that is too long is enough for rustls to send its alert.
            let length = HEADER_BYTES + if length > MAX_CIPHERTEXT_BYTES { 0 } else { length };
            if self.shown_bytes + length > input.len() {
                return Ok(false);
            }
            self.shown_bytes += length;
            self.total_bytes += length;
            self.total_records += 1;
            if self.total_bytes > MAX_HANDSHAKE_BYTES || self.total_records > MAX_HANDSHAKE_RECORDS
            {
                return Err(Cause::TooLarge);
            }
            if !HeapGauge::can_allocate(WORKING_BYTES + self.shown_bytes * WORKING_BYTES_PER_BYTE) {
                return Err(Cause::Overloaded);
            }
            let mut flight = Vec::new();
            if let Err(cause) = self.process(input, &mut flight) {
                self.take_alert(&mut flight);
                output.append(&mut flight);
                return Err(cause);
            }
            let flight = self.grant_record_limit(&mut shared.notes(), flight)?;
            if output.is_empty() { *output = flight } else { output.extend(flight) }
        }
        Ok(true)
    }

    /// Hides the useless names of a ClientHello that is next in `unseen`. Returns false while it
    /// has not arrived whole.
    fn translate_hello(
        &mut self,
        notes: &mut Notes,
        unseen: &mut [u8],
        output: &mut Vec<u8>,
    ) -> Result<bool, Cause> {
        let has_retried =
            self.tls.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
        let is_expected = self.translated_hellos <= u8::from(has_retried);
        if !notes.is_translated || !is_expected || unseen.first() != Some(&HANDSHAKE) {
            return Ok(true);
        }
        let message = match hello::arrival(unseen) {
            Arrival::Incomplete => return Ok(false),
            Arrival::Broken => Vec::new(),
            Arrival::Whole(records) => gather(unseen, records)?,
        };
        let hello = ClientHello::parse(&message);
        if hello.as_ref().is_some_and(|it| Request::of(it) != Ok(notes.record_limit)) {
            notes.detail = "its max_fragment_length or record_size_limit is not valid";
        } else if let Some(shown) =
            hello.and_then(|it| it.hide_useless_names(&self.config.alpn_protocols))
        {
            hello::scatter(&shown, unseen);
            self.translated_hellos += 1;
            return Ok(true);
        }
        output.extend(framing::fatal_alert(AlertDescription::IllegalParameter));
        Err(Cause::Malformed)
    }

    /// Gives `flight` as it is, unless it is the one that has to answer a request for small records.
    fn grant_record_limit(&mut self, notes: &mut Notes, flight: Vec<u8>) -> Result<Vec<u8>, Cause> {
        let Some(request) = notes.record_limit.filter(|_| !self.has_answered) else {
            return Ok(flight);
        };
        ensure_room_to_edit(&flight)?;
        let rewritten = match (self.tls.negotiated_cipher_suite(), notes.handshake_secret.take()) {
            (Some(SupportedCipherSuite::Tls12(_)), _) => flight::in_the_clear(&flight, request),
            (Some(suite), Some(secret)) => {
                flight::protected(flight, request, suite.suite(), &secret)
            }
            // The ClientHello is not whole yet, or has been asked for again.
            _ => return Ok(flight),
        };
        self.has_answered = true;
        rewritten.ok_or(Cause::Internal)
    }

    fn process(&mut self, input: &mut Vec<u8>, output: &mut Vec<u8>) -> Result<(), Cause> {
        loop {
            let UnbufferedStatus { discard, state } =
                self.tls.process_tls_records(&mut input[..self.shown_bytes]);
            let settled = match state.map_err(|error| Cause::from(&error))? {
                ConnectionState::EncodeTlsData(record) => {
                    append(record, output);
                    false
                }
                ConnectionState::TransmitTlsData(flight) => {
                    flight.done();
                    false
                }
                ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => true,
                ConnectionState::PeerClosed | ConnectionState::Closed => {
                    return Err(Cause::PeerLeft);
                }
                _ => return Err(Cause::Malformed),
            };
            input.drain(..discard);
            self.shown_bytes -= discard;
            if settled {
                return Ok(());
            }
        }
    }

    fn take_alert(&mut self, output: &mut Vec<u8>) {
        while self.tls.wants_write() {
            match self.tls.process_tls_records(&mut []).state {
                Ok(ConnectionState::EncodeTlsData(record)) => append(record, output),
                _ => return,
            }
        }
    }

    /// Drops rustls's state, once [`Self::advance`] has returned true.
    pub fn finish(self) -> Result<Established, Cause> {
        let Self { tls, needs_certificate, notes, .. } = self;
        let newer_suite = tls.negotiated_cipher_suite().and_then(|it| tls_1_3_suite(it.suite()));
        // Whether from this handshake or from a ticket, these are the ones that were proved.
        let (identity, credential) = match (tls.peer_certificates(), notes.chain) {
            _ if !needs_certificate => Default::default(),
            (Some([own, ..]), Some(chain)) => {
                (certificate::identity(own)?, certificate::credential(own, chain)?)
            }
            _ => return Err(Cause::NoCertificate),
        };
        let resumed = tls.handshake_kind() == Some(HandshakeKind::Resumed);
        let (keys, _) = tls.dangerous_into_kernel_connection().map_err(|_| Cause::Internal)?;
        let sequence = |count: u64| u32::try_from(count).map_err(|_| Cause::Internal);
        let ((suite, client_secret), (_, server_secret)) = match newer_suite {
            Some(suite) => ((suite, notes.client_secret), (suite, notes.server_secret)),
            None => {
                tls_1_2_secret(&keys.rx.1).zip(tls_1_2_secret(&keys.tx.1)).ok_or(Cause::Internal)?
            }
        };
        Ok(Established {
            suite,
            record_limit: notes
                .record_limit
                .map_or(RecordLimit::NONE, |it| RecordLimit::new(it.bytes())),
            client_secret,
            server_secret,
            client_sequence: sequence(keys.rx.0)?,
            server_sequence: sequence(keys.tx.0)?,
            identity,
            credential,
            resumed,
        })
    }
}
