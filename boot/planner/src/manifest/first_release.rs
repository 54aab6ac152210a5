//! The manifests in an image of the first release, which the audit still reads. Never change these.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_bundle::BootMode;
use bulkhead_platform::DeviceKind;
use serde::Deserialize;

use super::{ChannelEnd, Replicas};

#[derive(Deserialize)]
pub(crate) struct Manifest {
    name: String,
    description: String,
    takeover: String,
    replicas: Replicas,
    modes: Vec<BootMode>,
    priority: u8,
    budget_us: u32,
    blobs: Vec<String>,
    secrets: Vec<String>,
    devices: Vec<DeviceKind>,
    max_devices: u8,
    supervises: bool,
    holds_keys: bool,
    memory: Memory,
    channels: BTreeMap<String, ChannelEnd>,
}

#[derive(Deserialize)]
struct Memory {
    stack_kib: u32,
    heap_min_kib: u32,
    heap_share: u16,
    dma_kib: u32,
    kept_kib: u32,
    kept_share: u16,
}

impl From<Manifest> for super::Manifest {
    fn from(old: Manifest) -> Self {
        let Memory { stack_kib, heap_min_kib, heap_share, dma_kib, kept_kib, kept_share } =
            old.memory;
        let memory = super::Memory {
            stack_kib,
            heap_min_kib,
            heap_per_link_kib: 0,
            heap_per_instance_kib: 0,
            heap_share,
            dma_kib,
            kept_kib,
            kept_share,
        };
        Self {
            name: old.name,
            description: old.description,
            takeover: old.takeover,
            replicas: old.replicas,
            modes: old.modes,
            priority: old.priority,
            budget_us: old.budget_us,
            blobs: old.blobs,
            secrets: old.secrets,
            devices: old.devices,
            max_devices: old.max_devices,
            supervises: old.supervises,
            holds_keys: old.holds_keys,
            memory,
            channels: old.channels,
            settings: None,
        }
    }
}
