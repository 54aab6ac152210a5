//! One stream's side of the channel to its link.

use alloc::vec::Vec;

use bulkhead_ipc::Channel;
use bulkhead_protocol_net::outbound::{FromConnector, ToConnector, WINDOW_BYTES};
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;

/// What a link may have written that has not gone on.
const BUFFER_BYTES: usize = 48 * 1024;
/// Credit is given in steps of this size.
const CREDIT_STEP_BYTES: usize = 16 * 1024;

pub type Link = Channel<FromConnector, ToConnector>;

/// The link has sent data that it had no credit for.
pub struct Overdrawn;

pub struct LinkSide {
    /// The link's own number for the stream.
    pub stream: u32,
    /// What the link still has room for.
    window_bytes: usize,
    /// What it may still write, counting what is on its way here.
    credit_bytes: usize,
    written: Vec<u8>,
}

impl LinkSide {
    pub fn new(stream: u32) -> Self {
        Self { stream, window_bytes: WINDOW_BYTES as usize, credit_bytes: 0, written: Vec::new() }
    }

    pub fn hear_data(&mut self, bytes: &[u8]) -> Result<(), Overdrawn> {
        self.credit_bytes = self.credit_bytes.checked_sub(bytes.len()).ok_or(Overdrawn)?;
        self.written.reserve_exact(BUFFER_BYTES - self.written.len());
        self.written.extend_from_slice(bytes);
        Ok(())
    }

    pub fn hear_credit(&mut self, bytes: u32) {
        self.window_bytes = self.window_bytes.saturating_add(bytes as usize);
    }

    pub fn written(&self) -> &[u8] {
        &self.written
    }

    pub fn consume(&mut self, bytes: usize) {
        self.written.drain(..bytes);
    }

    /// Gives the link as much as it and the ring have room for, and says how much that was.
    pub fn deliver(&mut self, bytes: &[u8], link: &mut Link) -> usize {
        let allowed = &bytes[..bytes.len().min(self.window_bytes)];
        let mut sent_bytes = 0;
        for piece in allowed.chunks(link.max_tail_bytes().min(MAX_DATA_BYTES)) {
            if link.send(FromConnector::Data { stream: self.stream }, piece).is_err() {
                break;
            }
            sent_bytes += piece.len();
        }
        self.window_bytes -= sent_bytes;
        sent_bytes
    }

    pub fn top_up_credit(&mut self, link: &mut Link) {
        let free_bytes = BUFFER_BYTES - self.credit_bytes - self.written.len();
        let credit = FromConnector::Credit { stream: self.stream, bytes: free_bytes as u32 };
        if free_bytes >= CREDIT_STEP_BYTES && link.send(credit, &[]).is_ok() {
            self.credit_bytes += free_bytes;
        }
    }
}
