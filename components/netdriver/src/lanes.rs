//! Queues in which every request is one buffer with one frame, whose number is the token.

use alloc::vec::Vec;

use bulkhead_ipc::Dma;
use bulkhead_ipc::messages::frames::{MAX_FRAME_BYTES, TCP_CHECKSUM_AT, ToDriver};
use bulkhead_virtio::{Buffer, Error, Queue};

use crate::Header;

pub const ETHERNET_BYTES: usize = 14;
const BUFFER_STRIDE: usize = 2048;

struct Lane {
    queue: Queue,
    buffers: Dma,
    header_bytes: usize,
    offloads_checksums: bool,
}

impl Lane {
    fn new(
        queue: Queue,
        dma: &mut Dma,
        header_bytes: usize,
        offloads_checksums: bool,
    ) -> Result<Self, Error> {
        let buffers =
            dma.carve(usize::from(queue.size()) * BUFFER_STRIDE).ok_or(Error::TooLittleDma)?;
        Ok(Self { queue, buffers, header_bytes, offloads_checksums })
    }

    fn submit(&mut self, buffer: u16, frame_bytes: usize, device_writes: bool) {
        let physical = self.buffers.physical + u64::from(buffer) * BUFFER_STRIDE as u64;
        let bytes = (self.header_bytes + frame_bytes) as u32;
        self.queue.submit(buffer, &[Buffer { physical, bytes, device_writes }]);
    }
}

pub struct Receiver(Lane);

impl Receiver {
    pub fn new(
        queue: Queue,
        dma: &mut Dma,
        header_bytes: usize,
        verifies: bool,
    ) -> Result<Self, Error> {
        let mut lane = Lane::new(queue, dma, header_bytes, verifies)?;
        (0..lane.queue.size()).for_each(|buffer| lane.submit(buffer, MAX_FRAME_BYTES, true));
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
        let length = (done.written_bytes as usize).saturating_sub(lane.header_bytes);
        let mut header = Header([0; _]);
        lane.buffers.memory.copy_out(at, &mut header.0);
        lane.buffers.memory.copy_out(at + lane.header_bytes, &mut into[..length]);
        lane.submit(done.token, MAX_FRAME_BYTES, true);
        Ok(Some((length, lane.offloads_checksums && header.is_verified())))
    }
}

pub struct Sender {
    lane: Lane,
    free: Vec<u16>,
}

impl Sender {
    pub fn new(
        queue: Queue,
        dma: &mut Dma,
        header_bytes: usize,
        fills: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            free: (0..queue.size()).collect(),
            lane: Lane::new(queue, dma, header_bytes, fills)?,
        })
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
        };
        let Some(buffer) = self.free.pop_if(|_| is_possible) else { return false };
        let (memory, at) = (&self.lane.buffers.memory, usize::from(buffer) * BUFFER_STRIDE);
        memory.copy_in(at, &Header::for_sending(message).0);
        memory.copy_in(at + self.lane.header_bytes, frame);
        self.lane.submit(buffer, frame.len(), false);
        true
    }
}
