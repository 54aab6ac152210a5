//! PCI configuration space through the ports that every PC chipset has.

use bulkhead_platform::pci::{ConfigSpace, Function};
use x86_64::instructions::port::Port;

const ADDRESS: u16 = 0xcf8;
const DATA: u16 = 0xcfc;

pub struct ConfigPorts(());

impl ConfigPorts {
    /// # Safety
    /// The firmware must no longer drive any device.
    pub unsafe fn new() -> Self {
        Self(())
    }

    fn select<T>(&self, at: Function, offset: u8) -> Port<T> {
        let address = [0x80, at.bus, at.device << 3 | at.function, offset & !3];
        // SAFETY: choosing a register has no effect of its own.
        unsafe { Port::new(ADDRESS).write(u32::from_be_bytes(address)) };
        Port::new(DATA + u16::from(offset & 3))
    }
}

impl ConfigSpace for ConfigPorts {
    fn read(&self, function: Function, offset: u8) -> u32 {
        // SAFETY: the devices are the loader's, as `new` was promised.
        unsafe { self.select(function, offset).read() }
    }

    fn write(&self, function: Function, offset: u8, value: u32) {
        // SAFETY: as for `read`.
        unsafe { self.select(function, offset).write(value) }
    }

    fn write_u16(&self, function: Function, offset: u8, value: u16) {
        // SAFETY: as for `read`.
        unsafe { self.select(function, offset).write(value) }
    }

    fn write_u8(&self, function: Function, offset: u8, value: u8) {
        // SAFETY: as for `read`.
        unsafe { self.select(function, offset).write(value) }
    }
}
