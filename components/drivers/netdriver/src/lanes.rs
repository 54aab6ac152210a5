//! Queues in which every request is one buffer with one frame, whose number is the token.

use alloc::vec::Vec;

use bulkhead_ipc::Dma;
use bulkhead_ipc::abi::PAGE_BYTES;
use bulkhead_protocol_net::frames::{MAX_FRAME_BYTES, TCP_CHECKSUM_AT, ToDriver};
use bulkhead_virtio::{ANY_LAYOUT, Buffer, Error, Queue, VERSION_1};

use crate::Header;

pub const ETHERNET_BYTES: usize = 14;
const BUFFER_STRIDE: usize = 2048;

/// `virtio_net_hdr`. A legacy device has no `num_buffers` in it (5.1.6.1).
const HEADER_BYTES: usize = 12;
const LEGACY_HEADER_BYTES: usize = 10;

/// How the card wants a frame and its header.
#[derive(Clone, Copy)]
pub struct Framing {
    header_bytes: usize,
    /// Without `ANY_LAYOUT`, a legacy card needs the header in a descriptor of its own (5.1.6.6).
    splits_header: bool,
}

impl Framing {
    pub fn new(features: u64) -> Self {
        Self {
            header_bytes: if features & VERSION_1 == 0 {
                LEGACY_HEADER_BYTES
            } else {
                HEADER_BYTES
            },
            splits_header: features & (VERSION_1 | ANY_LAYOUT) == 0,
        }
    }

    pub fn descriptors_per_frame(self) -> u16 {
        if self.splits_header { 2 } else { 1 }
    }

    /// The DMA memory for the buffers of a queue with so many descriptors.
    pub fn buffer_bytes(self, descriptors: u16) -> usize {
        let frames = usize::from(descriptors / self.descriptors_per_frame());
        (frames * BUFFER_STRIDE).next_multiple_of(PAGE_BYTES as usize)
    }
}

struct Lane {
    queue: Queue,
    buffers: Dma,
    buffer_count: u16,
    framing: Framing,
    offloads_checksums: bool,
}

impl Lane {
    fn new(
        queue: Queue,
        dma: &mut Dma,
        framing: Framing,
        offloads_checksums: bool,
    ) -> Result<Self, Error> {
        let buffer_count = queue.size() / framing.descriptors_per_frame();
        if buffer_count == 0 {
            return Err(Error::NoQueue);
        }
        let buffers = dma.carve(framing.buffer_bytes(queue.size())).ok_or(Error::TooLittleDma)?;
        Ok(Self { queue, buffers, buffer_count, framing, offloads_checksums })
    }

    fn submit(&mut self, buffer: u16, frame_bytes: usize, device_writes: bool) {
        let physical = self.buffers.physical + u64::from(buffer) * BUFFER_STRIDE as u64;
        let part = |at: usize, bytes: usize| Buffer {
            physical: physical + at as u64,
            bytes: bytes as u32,
            device_writes,
        };
        let Framing { header_bytes, splits_header } = self.framing;
        if splits_header {
            self.queue.submit(buffer, &[part(0, header_bytes), part(header_bytes, frame_bytes)]);
        } else {
            self.queue.submit(buffer, &[part(0, header_bytes + frame_bytes)]);
        }
    }
}

pub struct Receiver(Lane);

impl Receiver {
    pub fn new(
        queue: Queue,
        dma: &mut Dma,
        framing: Framing,
        verifies: bool,
    ) -> Result<Self, Error> {
        let mut lane = Lane::new(queue, dma, framing, verifies)?;
        (0..lane.buffer_count).for_each(|buffer| lane.submit(buffer, MAX_FRAME_BYTES, true));
        Ok(Self(lane))
    }

    pub fn queue(&mut self) -> &mut Queue {
        &mut self.0.queue
    }

    pub fn receive(
        &mut self,
        into: &mut [u8; MAX_FRAME_BYTES],
    ) -> Result<Option<(usize, bool)>, Error> {
        let lane = &mut self.0;
        let Some(done) = lane.queue.complete()? else { return Ok(None) };
        let at = usize::from(done.token) * BUFFER_STRIDE;
        let length = (done.written_bytes as usize).saturating_sub(lane.framing.header_bytes);
        let mut header = Header([0; _]);
        lane.buffers.memory.copy_out(at, &mut header.0);
        lane.buffers.memory.copy_out(at + lane.framing.header_bytes, &mut into[..length]);
        lane.submit(done.token, MAX_FRAME_BYTES, true);
        Ok(Some((length, lane.offloads_checksums && header.is_verified())))
    }
}

pub struct Sender {
    lane: Lane,
    free: Vec<u16>,
}

impl Sender {
    pub fn new(queue: Queue, dma: &mut Dma, framing: Framing, fills: bool) -> Result<Self, Error> {
        let lane = Lane::new(queue, dma, framing, fills)?;
        Ok(Self { free: (0..lane.buffer_count).collect(), lane })
    }

    pub fn queue(&mut self) -> &mut Queue {
        &mut self.lane.queue
    }

    pub fn free_buffers(&self) -> usize {
        self.free.len()
    }

    pub fn reclaim(&mut self) -> Result<(), Error> {
        while let Some(done) = self.lane.queue.complete()? {
            self.free.push(done.token);
        }
        Ok(())
    }

    /// Says whether the card can do what `message` asks.
    pub fn send(&mut self, message: ToDriver, frame: &[u8]) -> bool {
        let is_possible = match message {
            ToDriver::Frame => (ETHERNET_BYTES..=MAX_FRAME_BYTES).contains(&frame.len()),
            ToDriver::UnsummedFrame { tcp_at } => {
                let least_bytes = usize::from(tcp_at) + TCP_CHECKSUM_AT + 2;
                self.lane.offloads_checksums
                    && (least_bytes..=MAX_FRAME_BYTES).contains(&frame.len())
            }
            ToDriver::EphemeralPorts { .. } => false,
        };
        let Some(buffer) = self.free.pop_if(|_| is_possible) else { return false };
        let (memory, at) = (&self.lane.buffers.memory, usize::from(buffer) * BUFFER_STRIDE);
        memory.copy_in(at, &Header::for_sending(message).0);
        memory.copy_in(at + self.lane.framing.header_bytes, frame);
        self.lane.submit(buffer, frame.len(), false);
        true
    }
}
