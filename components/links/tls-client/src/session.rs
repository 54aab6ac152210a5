//! One run of rustls, from the ClientHello to the traffic secrets.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use bulkhead_ipc::MAX_TAIL_BYTES;
use bulkhead_protocol_net::tls::{MAX_SECRET_BYTES, Suite};
use bulkhead_protocol_net::tls_client::{
    ClientCertificate, LinkNumber, MAX_FAILURE_BYTES, MAX_HANDSHAKE_BYTES,
};
use bulkhead_settings::Links;
use bulkhead_tls_provider::extraction::{append, tls_1_2_secret, tls_1_3_suite};
use rustls::client::UnbufferedClientConnection;
use rustls::unbuffered::{ConnectionState, UnbufferedStatus};
use rustls::{AlertDescription, Error};
use zeroize::Zeroizing;

use crate::config;
use crate::failure::Failure;
use crate::notes::SharedNotes;
use crate::signer::SharedSigner;

const MAX_HANDSHAKE_RECORDS: usize = 256;

/// What is left of a message beside the secrets, or the sentence.
const MAX_FLIGHT_BYTES: usize = MAX_TAIL_BYTES - 2 * MAX_SECRET_BYTES - MAX_FAILURE_BYTES;

/// An upper estimate of what rustls allocates while it works on a message: a fixed part, and a part
/// for each byte, because a list of tiny certificates or names becomes a vector of vectors.
pub const WORKING_BYTES: usize = 96 * 1024;
const WORKING_BYTES_PER_BYTE: usize = 40;

pub struct Secrets {
    pub suite: Suite,
    pub client: Zeroizing<Vec<u8>>,
    pub server: Zeroizing<Vec<u8>>,
    pub client_sequence: u32,
    pub server_sequence: u32,
}

pub enum Progress {
    Continue(Box<Session>),
    Established(Secrets, ClientCertificate),
    /// The server has ended the handshake with that alert.
    Alerted(u8, ClientCertificate),
}

pub struct Session {
    tls: UnbufferedClientConnection,
    notes: Arc<SharedNotes>,
    /// The records that rustls still needs, for a message that is not whole yet.
    input: Vec<u8>,
    received_bytes: usize,
    received_records: usize,
}

impl Session {
    pub fn new(
        links: &Arc<Links>,
        link: LinkNumber,
        destination: u8,
        signer: &SharedSigner,
    ) -> Result<Self, Failure> {
        let notes = Arc::new(SharedNotes::new());
        let (config, name) = config::build(links, link, destination, signer, &notes)?;
        let tls = UnbufferedClientConnection::new(Arc::new(config), name).map_err(Failure::Tls)?;
        Ok(Self { tls, notes, input: Vec::new(), received_bytes: 0, received_records: 0 })
    }

    pub fn received_bytes(&self) -> usize {
        self.received_bytes
    }

    pub fn certificate(&self) -> ClientCertificate {
        self.notes.lock().certificate
    }

    /// Gives the memory that must be free for the record, unless the server has sent too much.
    pub fn admit(&self, record: &[u8]) -> Result<usize, Failure> {
        let received_bytes = self.received_bytes + record.len();
        if received_bytes > MAX_HANDSHAKE_BYTES || self.received_records == MAX_HANDSHAKE_RECORDS {
            return Err(Failure::TooLarge);
        }
        // The transcript grows by doubling, and TLS 1.2 copies it to sign it.
        let message_bytes = self.input.len() + record.len();
        Ok(WORKING_BYTES + 4 * received_bytes + message_bytes * WORKING_BYTES_PER_BYTE)
    }

    /// `record` is empty at first. `flight` gets what is to be sent: after a failure, the alert.
    pub fn advance(
        mut self: Box<Self>,
        record: &[u8],
        unix_time: Duration,
        flight: &mut Vec<u8>,
    ) -> Result<Progress, Failure> {
        self.notes.lock().unix_time = unix_time;
        self.received_bytes += record.len();
        self.received_records += usize::from(!record.is_empty());
        self.input.extend_from_slice(record);
        let outcome = self.process(flight);
        if outcome.is_err() {
            self.take_alert(flight);
        }
        // A server can have its cookie sent back.
        if flight.len() > MAX_FLIGHT_BYTES {
            flight.clear();
            return Err(Failure::TooLarge);
        }
        let certificate = self.certificate();
        match outcome {
            Err(Error::AlertReceived(alert)) => Ok(Progress::Alerted(alert.into(), certificate)),
            Err(error) => Err(self.notes.lock().failure.take().unwrap_or(Failure::Tls(error))),
            Ok(()) if self.tls.is_handshaking() => Ok(Progress::Continue(self)),
            Ok(()) => Ok(Progress::Established(self.finish()?, certificate)),
        }
    }

    fn process(&mut self, flight: &mut Vec<u8>) -> Result<(), Error> {
        loop {
            let UnbufferedStatus { discard, state } = self.tls.process_tls_records(&mut self.input);
            let is_settled = match state? {
                ConnectionState::EncodeTlsData(record) => {
                    append(record, flight);
                    false
                }
                ConnectionState::TransmitTlsData(sent) => {
                    sent.done();
                    false
                }
                ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_) => true,
                ConnectionState::PeerClosed | ConnectionState::Closed => {
                    return Err(Error::AlertReceived(AlertDescription::CloseNotify));
                }
                _ => return Err(Error::HandshakeNotComplete),
            };
            self.input.drain(..discard);
            if is_settled {
                return Ok(());
            }
        }
    }

    fn take_alert(&mut self, flight: &mut Vec<u8>) {
        while self.tls.wants_write() {
            match self.tls.process_tls_records(&mut []).state {
                Ok(ConnectionState::EncodeTlsData(record)) => append(record, flight),
                _ => return,
            }
        }
    }

    fn finish(self) -> Result<Secrets, Failure> {
        let newer_suite =
            self.tls.negotiated_cipher_suite().and_then(|it| tls_1_3_suite(it.suite()));
        let (keys, _) = self.tls.dangerous_into_kernel_connection().map_err(Failure::Tls)?;
        let mut notes = self.notes.lock();
        let secrets = match newer_suite {
            Some(suite) => Some((
                (suite, mem::take(&mut notes.client_secret)),
                (suite, mem::take(&mut notes.server_secret)),
            )),
            None => tls_1_2_secret(&keys.tx.1).zip(tls_1_2_secret(&keys.rx.1)),
        };
        let ((suite, client), (_, server)) = secrets.ok_or(Failure::Internal)?;
        let sequence = |count: u64| u32::try_from(count).map_err(|_| Failure::Internal);
        let (client_sequence, server_sequence) = (sequence(keys.tx.0)?, sequence(keys.rx.0)?);
        Ok(Secrets { suite, client, server, client_sequence, server_sequence })
    }
}
