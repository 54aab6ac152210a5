//! The modern PCI transport (virtio 1.2, 4.1).

use alloc::vec::Vec;

use bulkhead_ipc::DeviceMemory;
use bulkhead_ipc::abi::start::WindowRole;

use crate::{Error, QueueAddresses, Transport};

// `virtio_pci_common_cfg` (4.1.4.3).
const DEVICE_FEATURE_SELECT: usize = 0;
const DEVICE_FEATURE: usize = 4;
const DRIVER_FEATURE_SELECT: usize = 8;
const DRIVER_FEATURE: usize = 12;
const STATUS: usize = 20;
const QUEUE_SELECT: usize = 22;
const QUEUE_SIZE: usize = 24;
const QUEUE_VECTOR: usize = 26;
const QUEUE_ENABLE: usize = 28;
const QUEUE_NOTIFY_OFFSET: usize = 30;
const QUEUE_ADDRESSES: usize = 32;
const COMMON_BYTES: usize = 56;

// Device status (2.1).
const ACKNOWLEDGE_AND_DRIVER: u8 = 1 | 2;
const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;

const VERSION_1: u64 = 1 << 32;
/// No IOMMU is ever turned on, so the platform's addresses are the physical ones.
const ACCESS_PLATFORM: u64 = 1 << 33;
/// The one entry of the MSI-X table that the loader has filled in.
const VECTOR: u16 = 0;
const MAX_RESET_POLLS: u32 = 1_000_000;

pub struct PciTransport {
    common: DeviceMemory,
    notify: DeviceMemory,
    notify_stride: u32,
    device: Option<DeviceMemory>,
    /// For each enabled queue, its index and its register in `notify`.
    doorbells: Vec<(u16, usize)>,
}

impl PciTransport {
    pub fn new(windows: &[(WindowRole, DeviceMemory)]) -> Result<Self, Error> {
        let window =
            |role| windows.iter().find(|(found, _)| *found == role).map(|(_, w)| w.clone());
        let notify = windows.iter().find_map(|(role, window)| match role {
            WindowRole::VirtioNotify { stride } => Some((window.clone(), *stride)),
            _ => None,
        });
        let (common, (notify, notify_stride)) =
            window(WindowRole::VirtioCommon).zip(notify).ok_or(Error::Absent)?;
        if common.bytes() < COMMON_BYTES {
            return Err(Error::BadRegisters);
        }
        let device = window(WindowRole::VirtioDevice);
        Ok(Self { common, notify, notify_stride, device, doorbells: Vec::new() })
    }

    fn add_status(&self, bits: u8) {
        self.common.write(STATUS, self.common.read::<u8>(STATUS) | bits);
    }
}

impl Transport for PciTransport {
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
        common.write(QUEUE_VECTOR, VECTOR);
        if common.read::<u16>(QUEUE_VECTOR) != VECTOR {
            return Err(Error::NoInterrupt);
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

    fn read_config(&mut self, offset: usize, into: &mut [u8]) -> Result<(), Error> {
        let device = self.device.as_ref().filter(|window| offset + into.len() <= window.bytes());
        let device = device.ok_or(Error::BadRegisters)?;
        (offset..).zip(into).for_each(|(offset, byte)| *byte = device.read(offset));
        Ok(())
    }
}
