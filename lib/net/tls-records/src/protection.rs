//! One connection's secrets, and how a whole record is opened or sealed with them.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use ring::aead::Aad;

use crate::keys::{Direction, Keys, Traffic};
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

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct KeyUpdates: u8 {
        /// The peer has asked for one.
        const OWED = 1;
        /// The peer has been asked for one.
        const AWAITED = 2;
    }
}

pub struct Protection {
    suite: Suite,
    record_limit: RecordLimit,
    receiving: Traffic,
    sending: Traffic,
    records_without_data: u8,
    key_updates: KeyUpdates,
}

impl Protection {
    pub fn new(
        suite: Suite,
        record_limit: RecordLimit,
        receiving: Traffic,
        sending: Traffic,
    ) -> Self {
        let key_updates = KeyUpdates::empty();
        Self { suite, record_limit, receiving, sending, records_without_data: 0, key_updates }
    }

    #[inline]
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// Decrypts a whole record in place. Gives its content type, and where its content is.
    #[inline]
    pub fn open(
        &mut self,
        record: &mut [u8],
        keys: &mut impl Keys,
    ) -> Result<(u8, Range<usize>), End> {
        let (kind, content) = self.decrypt(record, keys)?;
        if kind == content::APPLICATION_DATA && !content.is_empty() {
            self.records_without_data = 0;
        }
        Ok((kind, content))
    }

    /// For each record that has neither brought data nor ended the connection.
    pub fn count_record_without_data(&mut self) -> Result<(), End> {
        if self.records_without_data == MAX_RECORDS_WITHOUT_DATA {
            return Err(End::NoProgress);
        }
        self.records_without_data += 1;
        Ok(())
    }

    /// `request` is the body of the peer's KeyUpdate (RFC 8446, 4.6.3).
    pub fn follow_key_update(&mut self, request: u8, keys: &mut impl Keys) -> Result<(), End> {
        if self.suite.is_tls_1_2() {
            return Err(End::UnexpectedRecord);
        }
        match request {
            0 => {}
            1 => self.key_updates.insert(KeyUpdates::OWED),
            _ => return Err(End::IllegalKeyUpdate),
        }
        self.key_updates.remove(KeyUpdates::AWAITED);
        self.receiving.update(Direction::Receive, self.suite, keys);
        Ok(())
    }

    fn decrypt(
        &mut self,
        record: &mut [u8],
        keys: &mut impl Keys,
    ) -> Result<(u8, Range<usize>), End> {
        let key = keys.key(Direction::Receive, self.suite, &self.receiving);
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

    /// Appends `data` in as few records as the peer's limit allows, after a KeyUpdate if one is due.
    /// Returns how many they are.
    ///
    /// An update that the peer asked for waits until now, as RFC 8446, 4.6.3 allows. So a peer
    /// that does not read cannot make answers pile up.
    pub fn seal_data(&mut self, data: &[u8], keys: &mut impl Keys, output: &mut Vec<u8>) -> usize {
        let ask = self.receiving.records() >= RECORDS_PER_KEY
            && !self.key_updates.contains(KeyUpdates::AWAITED);
        let is_due = ask
            || self.key_updates.contains(KeyUpdates::OWED)
            || self.sending.records() >= RECORDS_PER_KEY;
        if is_due && !self.suite.is_tls_1_2() {
            let [kind, high, middle, low] = KEY_UPDATE_HEADER;
            self.seal(content::HANDSHAKE, &[kind, high, middle, low, ask.into()], keys, output);
            self.sending.update(Direction::Send, self.suite, keys);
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

    /// Whether it must end. The records that are sealed until its user knows are still safe.
    #[inline]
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

    pub fn seal_alert(&mut self, alert: Alert, keys: &mut impl Keys, output: &mut Vec<u8>) {
        self.seal(content::ALERT, &alert.encode(), keys, output);
    }

    fn seal(&mut self, kind: u8, body: &[u8], keys: &mut impl Keys, output: &mut Vec<u8>) {
        let key = keys.key(Direction::Send, self.suite, &self.sending);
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
