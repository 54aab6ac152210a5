//! Queues in which every request is one buffer with one frame, whose number is the token.

use alloc::vec::Vec;

use bulkhead_ipc::Dma;
use bulkhead_ipc::messages::frames::{MAX_FRAME_BYTES, TCP_CHECKSUM_AT};
use bulkhead_virtio::{Buffer, Error, Queue};

pub const ETHERNET_BYTES: usize = 14;
const BUFFER_STRIDE: usize = 2048;
// The flags of `virtio_net_hdr`. A frame that still needs its checksum has never left the host.
const NEEDS_CHECKSUM: u8 = 1;
const CHECKSUM_IS_VALID: u8 = 2;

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
        let flags: u8 = lane.buffers.memory.read(at);
        lane.buffers.memory.copy_out(at + lane.header_bytes, &mut into[..length]);
        lane.submit(done.token, MAX_FRAME_BYTES, true);
        Ok(Some((
            length,
            lane.offloads_checksums && flags & (NEEDS_CHECKSUM | CHECKSUM_IS_VALID) != 0,
        )))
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

    /// With `tcp_at`, the card finishes that header's checksum. Says whether all that was possible.
    pub fn send(&mut self, frame: &[u8], tcp_at: Option<u8>) -> bool {
        let can_sum = |at: u8| {
            self.lane.offloads_checksums && usize::from(at) + TCP_CHECKSUM_AT + 2 <= frame.len()
        };
        let is_possible =
            (ETHERNET_BYTES..=MAX_FRAME_BYTES).contains(&frame.len()) && tcp_at.is_none_or(can_sum);
        let Some(buffer) = self.free.pop_if(|_| is_possible) else { return false };
        let header = tcp_at
            .map_or([0; 10], |at| [NEEDS_CHECKSUM, 0, 0, 0, 0, 0, at, 0, TCP_CHECKSUM_AT as u8, 0]);
        let (memory, at) = (&self.lane.buffers.memory, usize::from(buffer) * BUFFER_STRIDE);
        memory.copy_in(at, &header);
        memory.copy_in(at + self.lane.header_bytes, frame);
        self.lane.submit(buffer, frame.len(), false);
        true
    }
}
