//! The rights that only drivers and the supervisor hold.

use alloc::boxed::Box;
use alloc::vec::Vec;

use bulkhead_abi::TaskStatus;
use bulkhead_abi::start::WindowRole;

use crate::{DeviceMemory, Peer};

#[derive(Default)]
pub struct Hardware {
    pub windows: Vec<(WindowRole, DeviceMemory)>,
    pub dma: Option<Dma>,
    /// Memory that outlives a restart. It is zero at boot, and untrusted input after a restart.
    pub kept: Option<&'static mut [u8]>,
    pub ports: Option<Box<dyn Ports>>,
    pub supervised: Vec<Supervised>,
}

/// Physically contiguous memory that a device may read and write.
#[derive(Clone)]
pub struct Dma {
    pub memory: DeviceMemory,
    pub physical: u64,
}

impl Dma {
    /// Takes `bytes` off the front, in whole pages, if there are that many.
    pub fn carve(&mut self, bytes: usize) -> Option<Self> {
        let bytes = bytes.next_multiple_of(bulkhead_abi::PAGE_BYTES as usize);
        let (front, rest) = self.memory.split_at(bytes)?;
        let carved = Self { memory: front, physical: self.physical };
        *self = Self { memory: rest, physical: self.physical + bytes as u64 };
        Some(carved)
    }
}

/// One device's range of I/O ports.
pub trait Ports {
    fn read(&mut self, offset: u8) -> u8;
    fn write(&mut self, offset: u8, value: u8);
}

pub struct Supervised {
    pub instance: Peer,
    pub private_bytes: u64,
    pub control: Box<dyn TaskControl>,
}

pub trait TaskControl {
    fn inspect(&self) -> TaskStatus;
    fn restart(&mut self);
}
