//! One connection: its slot, and how a whole record is opened or sealed.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_net::stream::Handle;
use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use ring::aead::Aad;

use crate::keys::{Direction, KeyCache, Traffic};
use crate::tls12;
use crate::wire::{
    self, Alert, End, HEADER_BYTES, KEY_UPDATE_HEADER, MAX_CONTENT_BYTES, TAG_BYTES, content,
};

/// A key is replaced after this many records. AES-GCM allows 2^24.5 (RFC 8446, 5.5).
const RECORDS_PER_KEY: u32 = 1 << 23;

/// TLS 1.2 cannot replace a key, so its connection ends after this many under AES-GCM.
const TLS_1_2_GCM_RECORDS: u32 = 1 << 24;

/// Empty records, KeyUpdates and warnings that may follow one another with no data between.
const MAX_RECORDS_WITHOUT_DATA: u8 = 32;

/// The record layer's share of the memory of an idle connection.
const _: () = assert!(size_of::<Option<Connection>>() <= 120);

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct KeyUpdates: u8 {
        /// The peer has asked for one.
        const OWED = 1;
        /// The peer has been asked for one.
        const AWAITED = 2;
    }
}

pub struct Connection {
    pub handle: Handle,
    pub suite: Suite,
    record_limit: RecordLimit,
    receiving: Traffic,
    sending: Traffic,
    /// Set once the broker has been told that nothing more will arrive.
    pub end: Option<End>,
    /// Whether the netstack knows this layer as the owner. If not, nothing can be sent.
    pub claimed: bool,
    pub paused: bool,
    records_without_data: u8,
    /// How much of a fragmented KeyUpdate has arrived. It is the only message that may, and its
    /// header is fixed, so a count is all the buffer that it needs.
    key_update_bytes: u8,
    key_updates: KeyUpdates,
}

impl Connection {
    pub fn new(
        handle: Handle,
        suite: Suite,
        record_limit: RecordLimit,
        receiving: Traffic,
        sending: Traffic,
    ) -> Self {
        Self {
            handle,
            suite,
            record_limit,
            receiving,
            sending,
            end: None,
            claimed: false,
            paused: false,
            records_without_data: 0,
            key_update_bytes: 0,
            key_updates: KeyUpdates::empty(),
        }
    }

    /// Decrypts a whole record in place, and returns where in it the application's data is.
    pub fn open(&mut self, record: &mut [u8], keys: &mut KeyCache) -> Result<Range<usize>, End> {
        let (kind, data) = self.decrypt(record, keys)?;
        let body = &record[data.clone()];
        match kind {
            content::HANDSHAKE if !body.is_empty() => self.read_key_update(body, keys)?,
            // Nothing may come between the fragments of a handshake message (RFC 8446, 5.1).
            _ if self.key_update_bytes > 0 => return Err(End::UnexpectedRecord),
            content::APPLICATION_DATA if !body.is_empty() => {
                self.records_without_data = 0;
                return Ok(data);
            }
            content::APPLICATION_DATA => {}
            content::ALERT => read_alert(body)?,
            _ => return Err(End::UnexpectedRecord),
        }
        if self.records_without_data == MAX_RECORDS_WITHOUT_DATA {
            return Err(End::NoProgress);
        }
        self.records_without_data += 1;
        Ok(0..0)
    }

    /// Gives the record's content type, and where its content is.
    fn decrypt(
        &mut self,
        record: &mut [u8],
        keys: &mut KeyCache,
    ) -> Result<(u8, Range<usize>), End> {
        let key = keys.key(self.handle.slot, Direction::Receive, self.suite, &self.receiving);
        if self.suite.is_tls_1_2() {
            return tls12::open(record, self.suite, key, &mut self.receiving);
        }
        let (header, ciphertext) = record.split_at_mut(HEADER_BYTES);
        let nonce = self.receiving.next_nonce(key).ok_or(End::KeyWornOut)?;
        let opened = key.aead.open_in_place(nonce, Aad::from(header), ciphertext);
        let padded = opened.map_err(|_| End::BadMac)?;
        if padded.len() > MAX_CONTENT_BYTES + 1 {
            return Err(End::Overflow);
        }
        // The content type is the last byte that is not padding (RFC 8446, 5.4).
        let length = padded.iter().rposition(|&byte| byte != 0).ok_or(End::UnexpectedRecord)?;
        Ok((padded[length], HEADER_BYTES..HEADER_BYTES + length))
    }

    fn read_key_update(&mut self, fragment: &[u8], keys: &mut KeyCache) -> Result<(), End> {
        let mut bytes = fragment.iter();
        while let Some(expected) = KEY_UPDATE_HEADER.get(usize::from(self.key_update_bytes)) {
            match bytes.next() {
                None => return Ok(()),
                Some(byte) if byte == expected => self.key_update_bytes += 1,
                Some(_) if self.key_update_bytes == 0 => return Err(End::UnexpectedRecord),
                Some(_) => return Err(End::MalformedMessage),
            }
        }
        match bytes.as_slice() {
            [] => return Ok(()),
            [0] => {}
            [1] => self.key_updates.insert(KeyUpdates::OWED),
            [_] => return Err(End::IllegalKeyUpdate),
            // A change of keys must end its record (RFC 8446, 5.1).
            _ => return Err(End::UnexpectedRecord),
        }
        self.key_update_bytes = 0;
        self.key_updates.remove(KeyUpdates::AWAITED);
        keys.update(self.handle.slot, Direction::Receive, self.suite, &mut self.receiving);
        Ok(())
    }

    /// Appends `data` in as few records as the peer's limit allows, after a KeyUpdate if one is due.
    /// Returns how many they are.
    ///
    /// An update that the peer asked for waits until now, as RFC 8446, 4.6.3 allows. So a peer
    /// that does not read cannot make answers pile up.
    pub fn seal_data(&mut self, data: &[u8], keys: &mut KeyCache, output: &mut Vec<u8>) -> usize {
        let ask = self.receiving.records() >= RECORDS_PER_KEY
            && !self.key_updates.contains(KeyUpdates::AWAITED);
        let is_due = ask
            || self.key_updates.contains(KeyUpdates::OWED)
            || self.sending.records() >= RECORDS_PER_KEY;
        if is_due && !self.suite.is_tls_1_2() {
            let [kind, high, middle, low] = KEY_UPDATE_HEADER;
            self.seal(content::HANDSHAKE, &[kind, high, middle, low, ask.into()], keys, output);
            keys.update(self.handle.slot, Direction::Send, self.suite, &mut self.sending);
            self.key_updates.remove(KeyUpdates::OWED);
            if ask {
                self.key_updates.insert(KeyUpdates::AWAITED);
            }
        }
        let (most_bytes, mut rest, mut count) = (self.record_limit.data_bytes(self.suite), data, 0);
        while !rest.is_empty() {
            let body;
            (body, rest) = rest.split_at(rest.len().min(most_bytes));
            self.seal(content::APPLICATION_DATA, body, keys, output);
            count += 1;
        }
        count
    }

    /// Must come before it is moved out of its slot, since a drop wipes only the moved copy.
    pub fn wipe_secrets(&mut self) {
        self.receiving.wipe();
        self.sending.wipe();
    }

    /// Whether it must end. The records that the broker sends until it knows are still safe.
    pub fn is_worn_out(&self) -> bool {
        match self.suite {
            Suite::Tls12Aes128Gcm | Suite::Tls12Aes256Gcm => {
                self.sending.records() >= TLS_1_2_GCM_RECORDS
            }
            Suite::Aes128GcmSha256
            | Suite::Aes256GcmSha384
            | Suite::ChaCha20Poly1305Sha256
            | Suite::Tls12ChaCha20Poly1305
            | Suite::Plain => self.sending.records() >= u32::MAX - RECORDS_PER_KEY,
        }
    }

    pub fn seal_alert(&mut self, alert: Alert, keys: &mut KeyCache, output: &mut Vec<u8>) {
        self.seal(content::ALERT, &alert.encode(), keys, output);
    }

    fn seal(&mut self, kind: u8, body: &[u8], keys: &mut KeyCache, output: &mut Vec<u8>) {
        let key = keys.key(self.handle.slot, Direction::Send, self.suite, &self.sending);
        if self.suite.is_tls_1_2() {
            return tls12::seal(kind, body, self.suite, key, &mut self.sending, output);
        }
        // Only a secret that was already used up when it was adopted can have no nonce left.
        let Some(nonce) = self.sending.next_nonce(key) else { return };
        let header = wire::header((body.len() + 1 + TAG_BYTES) as u16);
        output.extend_from_slice(&header);
        let start = output.len();
        output.extend_from_slice(body);
        output.push(kind);
        let tag = (key.aead)
            .seal_in_place_separate_tag(nonce, Aad::from(header), &mut output[start..])
            .expect("a record is far below the cipher's limit");
        output.extend_from_slice(tag.as_ref());
    }
}

/// Every alert but `user_canceled` ends the stream, whatever its level (RFC 8446, 6).
fn read_alert(body: &[u8]) -> Result<(), End> {
    match *body {
        [] => Err(End::UnexpectedRecord),
        [_, description] if description == Alert::UserCanceled as u8 => Ok(()),
        [_, description] if description == Alert::CloseNotify as u8 => Err(End::CloseNotify),
        [_, _] => Err(End::PeerAlert),
        _ => Err(End::MalformedMessage),
    }
}
