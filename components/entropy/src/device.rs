//! The virtio entropy device (virtio 1.2, 5.4).

use bulkhead_ipc::{Dma, Hardware, start_over};
use bulkhead_virtio::{Buffer, Error, PciTransport, Queue, Transport};

use crate::{SAMPLE_BYTES, Sample};

pub struct Device {
    transport: PciTransport,
    queue: Queue,
    buffer: Dma,
    /// The device may answer with less than it was asked for.
    filled_bytes: usize,
}

impl Device {
    pub fn start(hardware: &mut Hardware) -> Result<Self, Error> {
        let mut transport = PciTransport::new(hardware.devices.pop().ok_or(Error::Absent)?)?;
        let mut dma = hardware.dma.take().ok_or(Error::TooLittleDma)?;
        transport.negotiate(0)?;
        dma.memory.clear();
        let queue = Queue::new(&mut transport, 0, 1, &mut dma)?;
        let buffer = dma.carve(SAMPLE_BYTES).ok_or(Error::TooLittleDma)?;
        transport.start();
        Ok(Self { transport, queue, buffer, filled_bytes: 0 })
    }

    pub fn acknowledge_interrupt(&mut self) {
        self.transport.acknowledge_interrupt();
    }

    /// A whole sample, or else an interrupt will come when there is more.
    pub fn poll(&mut self) -> Option<Sample> {
        let done = self.queue.complete();
        if let Some(done) = done.unwrap_or_else(|_| start_over!("the entropy device has failed")) {
            self.filled_bytes += done.written_bytes as usize;
        }
        if self.filled_bytes == SAMPLE_BYTES {
            let mut sample = [0; SAMPLE_BYTES];
            self.buffer.memory.copy_out(0, &mut sample);
            self.buffer.memory.clear();
            self.filled_bytes = 0;
            return Some(sample);
        }
        if self.queue.free_descriptors() > 0 {
            let physical = self.buffer.physical + self.filled_bytes as u64;
            let bytes = (SAMPLE_BYTES - self.filled_bytes) as u32;
            self.queue.submit(0, &[Buffer { physical, bytes, device_writes: true }]);
            self.queue.publish(&mut self.transport);
        }
        None
    }
}
