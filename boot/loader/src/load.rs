//! Plans, and puts into each region what the planner says.

use core::ptr;

use bulkhead_bundle::{BootMode, Bundle, StoredProgram, names};
use bulkhead_planner::{Content, Layout};
use bulkhead_platform::{Inventory, Platform};

use crate::{System, refuse};

/// # Safety
/// The platform's memory must really be free.
pub unsafe fn plan_and_fill(
    system: &System<'_>,
    platform: &Platform,
    inventory: impl FnOnce() -> Inventory,
) -> Layout {
    let (name, content);
    let mut bundle = system.bundle.clone();
    if system.mode == BootMode::Install {
        name = names::secret(names::SYSTEM);
        bundle.entries.insert(&name, system.bytes);
    } else if system.mode == BootMode::Diagnostics {
        (name, content) = (names::blob(names::INVENTORY), inventory().to_bytes());
        bundle.entries.insert(&name, &content);
    }
    let layout = bulkhead_planner::plan(&bundle, platform).unwrap_or_else(|error| refuse(error));
    // SAFETY: the caller's promise.
    unsafe { fill_regions(&layout, &bundle) };
    layout
}

/// # Safety
/// The layout must have been planned from this bundle, and from memory that is really free.
unsafe fn fill_regions(layout: &Layout, bundle: &Bundle<'_>) {
    let entry = |name: &str| bundle.get(name).expect("the planner found it");
    for region in &layout.regions {
        if matches!(region.content, Content::WipedByHolder | Content::Heap | Content::Registers) {
            continue;
        }
        let start = ptr::with_exposed_provenance_mut(region.physical[0].start as usize);
        // SAFETY: such a region is one piece of free memory, and overlaps no other.
        let memory = unsafe { core::slice::from_raw_parts_mut(start, region.bytes() as usize) };
        memory.fill(0);
        let mut copy = |bytes: &[u8]| memory[..bytes.len()].copy_from_slice(bytes);
        match &region.content {
            Content::Entry(name) => copy(entry(name)),
            Content::Bytes(bytes) => copy(bytes),
            Content::Section { entry: name, section, base } => {
                let program = StoredProgram::parse(entry(name)).expect("the planner parsed it");
                program.load(*section, *base, memory).unwrap_or_else(|error| refuse(error));
            }
            Content::Zeros
            | Content::PageTables
            | Content::WipedByHolder
            | Content::Heap
            | Content::Registers => {}
        }
    }
}
