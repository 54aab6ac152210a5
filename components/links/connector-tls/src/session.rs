//! An established connection: its keys, and what a server may send beside data.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_net::tls::Suite;
use bulkhead_protocol_net::tls_client::ClientCertificate;
use bulkhead_tls_records::wire::{self, Alert, End, KEY_UPDATE_HEADER, content};
use bulkhead_tls_records::{Direction, Key, Keys, Protection, Traffic};

use crate::failure::Failure;

/// Types of handshake messages (RFC 5246, 7.4.1.1, and RFC 8446, 4).
const HELLO_REQUEST: [u8; 4] = [0; 4];
const NEW_SESSION_TICKET: u8 = 4;

struct OwnKeys {
    /// For each direction, with whether it is derived from the present secret.
    keys: [(Key, bool); 2],
    has_retired_a_key: bool,
}

impl Keys for OwnKeys {
    fn key(&mut self, way: Direction, suite: Suite, traffic: &Traffic) -> &Key {
        let (key, is_derived) = &mut self.keys[way as usize];
        if !*is_derived {
            (*key, *is_derived) = (Key::derive(suite, traffic), true);
        }
        key
    }

    fn forget(&mut self, way: Direction) {
        self.keys[way as usize] = (Key::blank(), false);
        self.has_retired_a_key = true;
    }
}

/// How far a handshake message has come. None is ever held, as no ticket is used.
#[derive(Clone, Copy)]
enum Message {
    Header { header: [u8; 4], length: usize },
    Ticket { missing_bytes: usize },
    KeyUpdate,
}

impl Message {
    const NONE: Self = Self::Header { header: [0; 4], length: 0 };
}

pub enum Opened {
    /// Where in the record the data is. There may be none.
    Data(Range<usize>),
    CloseNotify,
}

pub struct Session {
    protection: Protection,
    keys: OwnKeys,
    message: Message,
    /// Until the server sends data, an alert may be about the link's certificate.
    certificate: ClientCertificate,
    has_refused_renegotiation: bool,
    /// False once an alert has ended this direction.
    is_sending: bool,
}

impl Session {
    pub fn new(protection: Protection, certificate: ClientCertificate) -> Self {
        let keys = [(); 2].map(|()| (Key::blank(), false));
        Self {
            protection,
            keys: OwnKeys { keys, has_retired_a_key: false },
            message: Message::NONE,
            certificate,
            has_refused_renegotiation: false,
            is_sending: true,
        }
    }

    pub fn has_retired_a_key(&mut self) -> bool {
        core::mem::take(&mut self.keys.has_retired_a_key)
    }

    /// Decrypts a whole record in place. `output` gets any answer.
    pub fn open(&mut self, record: &mut [u8], output: &mut Vec<u8>) -> Result<Opened, Failure> {
        let is_tls_1_2 = self.protection.suite().is_tls_1_2();
        if !is_tls_1_2 && record[0] != content::APPLICATION_DATA {
            return Err(End::UnexpectedRecord.into());
        }
        let (kind, data) = self.protection.open(record, &mut self.keys)?;
        let is_between_messages = matches!(self.message, Message::Header { length: 0, .. });
        match (kind, &record[data.clone()]) {
            (content::HANDSHAKE, fragment @ [_, ..]) => self.read_messages(fragment, output)?,
            // Nothing may come between the fragments of a handshake message (RFC 8446, 5.1).
            _ if !is_between_messages => return Err(End::UnexpectedRecord.into()),
            (content::APPLICATION_DATA, []) => {}
            (content::APPLICATION_DATA, _) => {
                self.certificate = ClientCertificate::NotRequested;
                return Ok(Opened::Data(data));
            }
            (content::ALERT, body) => match (wire::read_alert(body), body) {
                (Ok(()), _) => {}
                (Err(End::CloseNotify), _) => return Ok(Opened::CloseNotify),
                // Only TLS 1.2 goes on after a warning (RFC 5246, 7.2.2).
                (Err(End::PeerAlert), [Alert::WARNING, _]) if is_tls_1_2 => {}
                (Err(End::PeerAlert), &[_, alert]) => return Err(self.explain(alert)),
                (Err(end), _) => return Err(end.into()),
            },
            _ => return Err(End::UnexpectedRecord.into()),
        }
        self.protection.count_record_without_data()?;
        Ok(Opened::Data(0..0))
    }

    fn explain(&self, alert: u8) -> Failure {
        match self.has_refused_renegotiation {
            true => Failure::Renegotiation,
            false => Failure::Alert(alert, self.certificate),
        }
    }

    fn read_messages(&mut self, mut fragment: &[u8], output: &mut Vec<u8>) -> Result<(), End> {
        while let [first, rest @ ..] = fragment {
            (self.message, fragment) = match self.message {
                Message::Header { mut header, length } => {
                    header[length] = *first;
                    match length + 1 {
                        4 => (self.begin_message(header, output)?, rest),
                        length => (Message::Header { header, length }, rest),
                    }
                }
                Message::Ticket { missing_bytes } => match fragment.get(missing_bytes..) {
                    Some(rest) => (Message::NONE, rest),
                    None => {
                        (Message::Ticket { missing_bytes: missing_bytes - fragment.len() }, &[][..])
                    }
                },
                // A change of keys must end its record (RFC 8446, 5.1).
                Message::KeyUpdate if !rest.is_empty() => return Err(End::UnexpectedRecord),
                Message::KeyUpdate => {
                    self.protection.follow_key_update(*first, &mut self.keys)?;
                    (Message::NONE, rest)
                }
            };
        }
        Ok(())
    }

    fn begin_message(&mut self, header: [u8; 4], output: &mut Vec<u8>) -> Result<Message, End> {
        match (self.protection.suite().is_tls_1_2(), header) {
            (true, HELLO_REQUEST) => {
                // Only once, or a server that does not read could make answers pile up.
                if !self.has_refused_renegotiation && self.is_sending {
                    self.protection.seal_alert(Alert::NoRenegotiation, &mut self.keys, output);
                }
                self.has_refused_renegotiation = true;
                Ok(Message::NONE)
            }
            (false, KEY_UPDATE_HEADER) => Ok(Message::KeyUpdate),
            (false, [NEW_SESSION_TICKET, high, middle, low]) => {
                match u32::from_be_bytes([0, high, middle, low]) as usize {
                    0 => Err(End::MalformedMessage),
                    missing_bytes => Ok(Message::Ticket { missing_bytes }),
                }
            }
            _ => Err(End::UnexpectedRecord),
        }
    }

    pub fn seal(&mut self, data: &[u8], output: &mut Vec<u8>) -> Result<(), End> {
        if self.protection.is_worn_out() {
            return Err(End::KeyWornOut);
        }
        if self.is_sending {
            self.protection.seal_data(data, &mut self.keys, output);
        }
        Ok(())
    }

    /// Nothing is sealed after this.
    pub fn end_with(&mut self, alert: Alert, output: &mut Vec<u8>) {
        if core::mem::take(&mut self.is_sending) {
            self.protection.seal_alert(alert, &mut self.keys, output);
        }
    }
}
