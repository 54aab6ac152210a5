//! One model disk with several owners.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::disk::ModelDisk;
use bulkhead_protocol_storage::block::Volume;

use crate::blocks::{Blocks, DiskError};

/// A clone is the same disk, so a test can keep a hand on one that it has given away.
#[derive(Clone)]
pub struct SharedDisk(Arc<Mutex<ModelDisk>>);

impl SharedDisk {
    pub fn new(disk: ModelDisk) -> Self {
        Self(Arc::new(Mutex::new(disk)))
    }

    pub fn lock(&self) -> MutexGuard<'_, ModelDisk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Blocks for SharedDisk {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        self.lock().read(volume, block, into)
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        self.lock().write(volume, block, from)
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.lock().flush()
    }

    fn discard(&mut self, volume: Volume, block: u64, blocks: u64) -> Result<(), DiskError> {
        self.lock().discard(volume, block, blocks)
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.lock().blocks(volume)
    }

    fn salt(&self) -> [u8; 16] {
        self.lock().salt()
    }

    fn is_durable(&self) -> bool {
        self.lock().is_durable()
    }

    fn is_on_trial(&self) -> bool {
        self.lock().is_on_trial()
    }
}
