//! The modern PCI interface (virtio 1.2, 4.1).

use alloc::vec::Vec;

use bulkhead_ipc::abi::start::WindowRole;
use bulkhead_ipc::{Device, DeviceMemory};

use crate::{
    ACKNOWLEDGE_AND_DRIVER, DRIVER_OK, Error, QueueAddresses, Transport, VECTOR, VERSION_1,
};

// `virtio_pci_common_cfg` (4.1.4.3).
const DEVICE_FEATURE_SELECT: usize = 0;
const DEVICE_FEATURE: usize = 4;
const DRIVER_FEATURE_SELECT: usize = 8;
const DRIVER_FEATURE: usize = 12;
const CONFIG_VECTOR: usize = 16;
const STATUS: usize = 20;
const CONFIG_GENERATION: usize = 21;
const QUEUE_SELECT: usize = 22;
const QUEUE_SIZE: usize = 24;
const QUEUE_VECTOR: usize = 26;
const QUEUE_ENABLE: usize = 28;
const QUEUE_NOTIFY_OFFSET: usize = 30;
const QUEUE_ADDRESSES: usize = 32;
const COMMON_BYTES: usize = 56;

const FEATURES_OK: u8 = 8;

/// No IOMMU is ever turned on, so the platform's addresses are the physical ones.
const ACCESS_PLATFORM: u64 = 1 << 33;
const MAX_RESET_POLLS: u32 = 1_000_000;
const MAX_READS: usize = 16;

pub(crate) struct Modern {
    common: DeviceMemory,
    notify: DeviceMemory,
    notify_stride: u32,
    device: Option<DeviceMemory>,
    /// Only for a device on an interrupt line.
    interrupt_status: Option<DeviceMemory>,
    /// For each enabled queue, its index and its register in `notify`.
    doorbells: Vec<(u16, usize)>,
}

impl Modern {
    pub fn new(device: &Device, has_line: bool) -> Result<Self, Error> {
        let notify = device.windows.iter().find_map(|(role, window)| match role {
            WindowRole::VirtioNotify { stride } => Some((window.clone(), *stride)),
            WindowRole::VirtioCommon
            | WindowRole::VirtioDevice
            | WindowRole::VirtioInterruptStatus
            | WindowRole::Registers
            | WindowRole::Pixels { .. }
            | WindowRole::EventSelector { .. }
            | WindowRole::GpioPin { .. } => None,
        });
        let (common, (notify, notify_stride)) =
            device.window(WindowRole::VirtioCommon).zip(notify).ok_or(Error::BadRegisters)?;
        let interrupt_status =
            device.window(WindowRole::VirtioInterruptStatus).filter(|_| has_line);
        if common.bytes() < COMMON_BYTES || interrupt_status.is_some() != has_line {
            return Err(Error::BadRegisters);
        }
        let device = device.window(WindowRole::VirtioDevice);
        Ok(Self { common, notify, notify_stride, device, interrupt_status, doorbells: Vec::new() })
    }

    fn add_status(&self, bits: u8) {
        self.common.write(STATUS, self.common.read::<u8>(STATUS) | bits);
    }
}

impl Transport for Modern {
    fn negotiate(&mut self, wanted: u64) -> Result<u64, Error> {
        let common = &self.common;
        common.write(STATUS, 0u8);
        if !(0..MAX_RESET_POLLS).any(|_| common.read::<u8>(STATUS) == 0) {
            return Err(Error::NoReset);
        }
        self.doorbells.clear();
        self.add_status(ACKNOWLEDGE_AND_DRIVER);

        let mut agreed = 0;
        for half in 0..2u32 {
            common.write(DEVICE_FEATURE_SELECT, half);
            let wanted = ((wanted | VERSION_1 | ACCESS_PLATFORM) >> (32 * half)) as u32;
            let features = common.read::<u32>(DEVICE_FEATURE) & wanted;
            common.write(DRIVER_FEATURE_SELECT, half);
            common.write(DRIVER_FEATURE, features);
            agreed |= u64::from(features) << (32 * half);
        }
        self.add_status(FEATURES_OK);
        if self.interrupt_status.is_none() {
            common.write(CONFIG_VECTOR, VECTOR);
            if common.read::<u16>(CONFIG_VECTOR) != VECTOR {
                return Err(Error::NoInterrupt);
            }
        }
        let accepted = agreed & VERSION_1 != 0 && common.read::<u8>(STATUS) & FEATURES_OK != 0;
        accepted.then_some(agreed).ok_or(Error::FeaturesRefused)
    }

    fn max_queue_size(&mut self, index: u16) -> u16 {
        self.common.write(QUEUE_SELECT, index);
        self.common.read(QUEUE_SIZE)
    }

    fn enable_queue(&mut self, index: u16, size: u16, at: QueueAddresses) -> Result<(), Error> {
        let common = &self.common;
        common.write(QUEUE_SELECT, index);
        common.write(QUEUE_SIZE, size);
        for (field, address) in [at.descriptors, at.available, at.used].into_iter().enumerate() {
            common.write(QUEUE_ADDRESSES + 8 * field, address as u32);
            common.write(QUEUE_ADDRESSES + 8 * field + 4, (address >> 32) as u32);
        }
        let doorbell = usize::from(common.read::<u16>(QUEUE_NOTIFY_OFFSET));
        let doorbell = doorbell * self.notify_stride as usize;
        if !doorbell.is_multiple_of(2) || doorbell + 2 > self.notify.bytes() {
            return Err(Error::BadRegisters);
        }
        if self.interrupt_status.is_none() {
            common.write(QUEUE_VECTOR, VECTOR);
            if common.read::<u16>(QUEUE_VECTOR) != VECTOR {
                return Err(Error::NoInterrupt);
            }
        }
        common.write(QUEUE_ENABLE, 1u16);
        self.doorbells.push((index, doorbell));
        Ok(())
    }

    fn start(&mut self) {
        self.add_status(DRIVER_OK);
    }

    fn notify(&mut self, index: u16) {
        if let Some((_, doorbell)) = self.doorbells.iter().find(|(queue, _)| *queue == index) {
            self.notify.write(*doorbell, index);
        }
    }

    fn acknowledge_interrupt(&mut self) {
        if let Some(status) = &self.interrupt_status {
            status.read::<u8>(0);
        }
    }

    /// Each field takes accesses of its own width (4.1.3.1), within one generation (2.5.1).
    fn read_config(&mut self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let device = self.device.as_ref().filter(|window| offset + into.len() <= window.bytes());
        let device = device.ok_or(Error::BadRegisters)?;
        let width = match into.len() {
            2 if offset.is_multiple_of(2) => 2,
            4 | 8 if offset.is_multiple_of(4) => 4,
            _ => 1,
        };
        for _ in 0..MAX_READS {
            let generation = self.common.read::<u8>(CONFIG_GENERATION);
            for (offset, part) in (offset..).step_by(width).zip(into.chunks_mut(width)) {
                let value: u32 = match width {
                    4 => device.read(offset),
                    2 => device.read::<u16>(offset).into(),
                    _ => device.read::<u8>(offset).into(),
                };
                part.copy_from_slice(&value.to_le_bytes()[..width]);
            }
            if generation == self.common.read::<u8>(CONFIG_GENERATION) {
                return Ok(());
            }
        }
        Err(Error::BadRegisters)
    }
}
