//! The one publish that is on its way into the stream, piece by piece if it is large.

use alloc::vec::Vec;
use core::ops::Range;

use bulkhead_export::{Queue, Queued, Read};
use bulkhead_nats::client::CRLF;
use bulkhead_outbound::Outbound;

#[derive(Default)]
pub struct Writer {
    /// What goes before the payload, or after it.
    framing: Vec<u8>,
    written_bytes: usize,
    /// With what is left of its payload.
    message: Option<(Queued, Range<usize>)>,
}

/// The store no longer has the message, so the publish cannot be finished.
pub struct Gone;

impl Writer {
    pub fn is_idle(&self) -> bool {
        self.framing.is_empty() && self.message.is_none()
    }

    /// Gives the buffer for the control line and the headers.
    pub fn begin(&mut self, message: Option<Queued>, header_bytes: usize) -> &mut Vec<u8> {
        const CONTROL_LINE_BYTES: usize = 4096;
        self.message = message.map(|message| {
            let payload = message.layout().payload_range;
            (message, payload)
        });
        self.framing.reserve_exact(CONTROL_LINE_BYTES + header_bytes);
        &mut self.framing
    }

    /// Says whether it has written anything.
    pub fn write(&mut self, queue: &mut Queue, outbound: &mut Outbound) -> Result<bool, Gone> {
        let room = outbound.room();
        loop {
            self.written_bytes += outbound.write(&self.framing[self.written_bytes..]);
            if self.written_bytes < self.framing.len() {
                break;
            }
            self.framing.clear();
            self.written_bytes = 0;
            let Some((message, rest)) = &mut self.message else { break };
            if Range::is_empty(rest) {
                self.framing.extend_from_slice(CRLF);
                self.message = None;
                continue;
            }
            match queue.read(message, rest.clone()) {
                Read::Bytes(bytes) if outbound.room() > 0 => rest.start += outbound.write(bytes),
                Read::Bytes(_) | Read::Waiting => break,
                Read::Gone => return Err(Gone),
            }
        }
        Ok(outbound.room() < room)
    }
}
