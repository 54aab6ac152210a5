//! The network card's two queues and their buffers (virtio 1.2, 5.1).

use alloc::vec::Vec;

use bulkhead_ipc::Dma;
use bulkhead_ipc::messages::frames::MAX_FRAME_BYTES;
use bulkhead_virtio::{Buffer, Error, Queue, Transport, VERSION_1};

const HAS_MAC: u64 = 1 << 5;
const RECEIVE_QUEUE: u16 = 0;
const SEND_QUEUE: u16 = 1;
const MAX_QUEUE_SIZE: u16 = 256;

/// `virtio_net_hdr`. No offload is agreed, so it is all zeros on the way out and ignored on the way in.
const HEADER_BYTES: usize = 12;
/// A legacy device has no `num_buffers` in it (5.1.6.1).
const LEGACY_HEADER_BYTES: usize = 10;
const BUFFER_STRIDE: usize = 2048;
const MIN_FRAME_BYTES: usize = 14;

/// A queue in which every request is one buffer, whose number is the token.
struct Lane {
    queue: Queue,
    buffers: Dma,
    header_bytes: usize,
}

impl Lane {
    fn new(
        transport: &mut impl Transport,
        index: u16,
        features: u64,
        dma: &mut Dma,
    ) -> Result<Self, Error> {
        let queue = Queue::new(transport, index, MAX_QUEUE_SIZE, dma)?;
        let buffers = dma.carve(usize::from(queue.size()) * BUFFER_STRIDE);
        let header_bytes =
            if features & VERSION_1 == 0 { LEGACY_HEADER_BYTES } else { HEADER_BYTES };
        Ok(Self { queue, buffers: buffers.ok_or(Error::TooLittleDma)?, header_bytes })
    }

    fn frame_offset(&self, buffer: u16) -> usize {
        usize::from(buffer) * BUFFER_STRIDE + self.header_bytes
    }

    fn submit(&mut self, buffer: u16, frame_bytes: usize, device_writes: bool) {
        let physical = self.buffers.physical + u64::from(buffer) * BUFFER_STRIDE as u64;
        let bytes = (self.header_bytes + frame_bytes) as u32;
        self.queue.submit(buffer, &[Buffer { physical, bytes, device_writes }]);
    }
}

pub struct Card<T> {
    transport: T,
    mac: [u8; 6],
    receiving: Lane,
    sending: Lane,
    free_send_buffers: Vec<u16>,
}

impl<T: Transport> Card<T> {
    /// `spare_mac` is random, for a card that has no address of its own.
    pub fn start(mut transport: T, mut dma: Dma, spare_mac: [u8; 6]) -> Result<Self, Error> {
        let features = transport.negotiate(HAS_MAC)?;
        // Only now has the card let go of the buffers that it had before a restart.
        dma.memory.clear();
        let mut mac = spare_mac;
        mac[0] = mac[0] & !1 | 2; // unicast, and locally administered
        if features & HAS_MAC != 0 {
            transport.read_config(0, &mut mac)?;
        }
        let mut receiving = Lane::new(&mut transport, RECEIVE_QUEUE, features, &mut dma)?;
        let sending = Lane::new(&mut transport, SEND_QUEUE, features, &mut dma)?;
        for buffer in 0..receiving.queue.size() {
            receiving.submit(buffer, MAX_FRAME_BYTES, true);
        }
        transport.start();
        let free_send_buffers = (0..sending.queue.size()).collect();
        Ok(Self { transport, mac, receiving, sending, free_send_buffers })
    }

    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Copies out the next frame, and returns its length.
    pub fn receive(&mut self, into: &mut [u8; MAX_FRAME_BYTES]) -> Result<Option<usize>, Error> {
        let Some(done) = self.receiving.queue.complete()? else { return Ok(None) };
        let length = (done.written_bytes as usize).saturating_sub(self.receiving.header_bytes);
        self.receiving
            .buffers
            .memory
            .copy_out(self.receiving.frame_offset(done.token), &mut into[..length]);
        self.receiving.submit(done.token, MAX_FRAME_BYTES, true);
        Ok(Some(length))
    }

    pub fn reclaim_sent(&mut self) -> Result<(), Error> {
        while let Some(done) = self.sending.queue.complete()? {
            self.free_send_buffers.push(done.token);
        }
        Ok(())
    }

    pub fn free_send_buffers(&self) -> usize {
        self.free_send_buffers.len()
    }

    /// Whether the frame has a possible length, and a buffer was free.
    pub fn send(&mut self, frame: &[u8]) -> bool {
        let is_possible = (MIN_FRAME_BYTES..=MAX_FRAME_BYTES).contains(&frame.len());
        let Some(buffer) = self.free_send_buffers.pop_if(|_| is_possible) else { return false };
        self.sending.buffers.memory.copy_in(self.sending.frame_offset(buffer), frame);
        self.sending.submit(buffer, frame.len(), false);
        true
    }

    pub fn publish(&mut self) {
        self.sending.queue.publish(&mut self.transport);
        self.receiving.queue.publish(&mut self.transport);
    }

    pub fn disable_interrupts(&mut self) {
        self.transport.acknowledge_interrupt();
        self.receiving.queue.disable_interrupt();
        self.sending.queue.disable_interrupt();
    }

    /// Whether it is safe to sleep. A frame that has been sent is news only if no buffer is free.
    pub fn enable_interrupts(&mut self) -> bool {
        self.receiving.queue.enable_interrupt()
            && (!self.free_send_buffers.is_empty() || self.sending.queue.enable_interrupt())
    }
}
