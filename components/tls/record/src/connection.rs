//! One connection: its slot, and how a whole record is opened or sealed.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_protocol_net::stream::Handle;
use bulkhead_tls_records::Protection;
use bulkhead_tls_records::wire::{Alert, End, KEY_UPDATE_HEADER, content, read_alert};

use crate::key_cache::KeyCache;

/// The record layer's share of the memory of an idle connection.
const _: () = assert!(size_of::<Option<Connection>>() <= 120);

pub struct Connection {
    pub handle: Handle,
    pub protection: Protection,
    /// Set once the broker has been told that nothing more will arrive.
    pub end: Option<End>,
    /// Whether the netstack knows this layer as the owner. If not, nothing can be sent.
    pub claimed: bool,
    pub paused: bool,
    /// How much of a fragmented KeyUpdate has arrived. It is the only message that may, and its
    /// header is fixed, so a count is all the buffer that it needs.
    key_update_bytes: u8,
}

impl Connection {
    pub fn new(handle: Handle, protection: Protection) -> Self {
        Self { handle, protection, end: None, claimed: false, paused: false, key_update_bytes: 0 }
    }

    /// Decrypts a whole record in place, and returns where in it the application's data is.
    pub fn open(&mut self, record: &mut [u8], keys: &mut KeyCache) -> Result<Range<usize>, End> {
        let (kind, data) = self.protection.open(record, &mut keys.of(self.handle.slot))?;
        let body = &record[data.clone()];
        match kind {
            content::HANDSHAKE if !body.is_empty() => self.read_key_update(body, keys)?,
            // Nothing may come between the fragments of a handshake message (RFC 8446, 5.1).
            _ if self.key_update_bytes > 0 => return Err(End::UnexpectedRecord),
            content::APPLICATION_DATA if !body.is_empty() => return Ok(data),
            content::APPLICATION_DATA => {}
            content::ALERT => read_alert(body)?,
            _ => return Err(End::UnexpectedRecord),
        }
        self.protection.count_record_without_data()?;
        Ok(0..0)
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
        match *bytes.as_slice() {
            [] => Ok(()),
            [request] => {
                self.key_update_bytes = 0;
                self.protection.follow_key_update(request, &mut keys.of(self.handle.slot))
            }
            // A change of keys must end its record (RFC 8446, 5.1).
            _ => Err(End::UnexpectedRecord),
        }
    }

    /// Appends the records that carry `data`, and returns how many they are.
    pub fn seal_data(&mut self, data: &[u8], keys: &mut KeyCache, output: &mut Vec<u8>) -> usize {
        self.protection.seal_data(data, &mut keys.of(self.handle.slot), output)
    }

    pub fn seal_alert(&mut self, alert: Alert, keys: &mut KeyCache, output: &mut Vec<u8>) {
        self.protection.seal_alert(alert, &mut keys.of(self.handle.slot), output);
    }
}
