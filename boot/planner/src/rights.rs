//! The rights other than channels: blobs, secrets, devices, kept memory and supervision.

use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use bulkhead_abi::start::{InterruptKind, Span};
use bulkhead_bundle::{BootMode, Bundle, names};
use bulkhead_plan::{Access, Capability, DEVICE_INTERRUPTS, Space, TaskId};
use bulkhead_platform::{Device, DeviceKind, Interrupt, Platform, PortRange, Ranges};

use crate::regions::{Regions, Slot, kib};
use crate::tasks::{Right, Task, Tasks};
use crate::{Content, Error, bounds};

/// Gives the place of each task's start-up description.
pub(crate) fn grant_all(
    bundle: &Bundle<'_>,
    platform: &Platform,
    tasks: &mut Tasks<'_>,
    regions: &mut Regions<'_>,
) -> Result<Vec<Slot>, Error> {
    let (mut interrupts, mut starts) = (DEVICE_INTERRUPTS, Vec::new());
    for id in tasks.ids() {
        let manifest = tasks[id].manifest();
        let blobs = manifest.blobs.iter().map(|name| (name, names::blob(name)));
        let secrets = manifest.secrets.iter().map(|name| (name, names::secret(name)));
        for (name, entry) in blobs.chain(secrets) {
            grant_blob(bundle, name, entry, id, &mut tasks[id], regions)?;
        }
        grant_devices(platform, &mut interrupts, id, &mut tasks[id], regions)?;
        if manifest.memory.kept_kib > 0 && manifest.memory.kept_share == 0 {
            let (name, bytes) = (tasks[id].region_name("kept"), kib(manifest.memory.kept_kib));
            let kept = regions.private(id, name, bytes, Content::Zeros)?;
            tasks[id].grant(Right::Kept(kept));
        }
        for task in tasks.ids().filter(|&other| manifest.supervises && other != id) {
            let control = tasks[id].capability(Capability::Supervise(task));
            tasks[id].grant(Right::Supervision { task, control });
        }
        if manifest.supervises {
            let survey = tasks[id].capability(Capability::Survey);
            tasks[id].grant(Right::Survey(survey));
        }

        // A share of kept memory is granted later.
        let bytes = bounds::max_start_bytes(tasks[id].rights().len() + 1);
        starts.push(regions.reserve(tasks[id].region_name("start"), bytes, Space::Task(id))?);
    }
    Ok(starts)
}

/// A blob that the image lacks is left out, for its owner to say what that means.
fn grant_blob(
    bundle: &Bundle<'_>,
    name: &str,
    entry: String,
    id: TaskId,
    task: &mut Task<'_>,
    regions: &mut Regions<'_>,
) -> Result<(), Error> {
    let Some(bytes) = bundle.get(&entry).map(|content| content.len() as u64) else {
        return Ok(());
    };
    let region = match regions.all().iter().position(|region| region.name == entry) {
        Some(region) => region,
        None => regions.allocate(entry.clone(), bytes, Content::Entry(entry))?,
    };
    let content = Span { bytes, ..regions.map(region, Space::Task(id), Access::Read) };
    task.grant(Right::Blob { name: name.into(), content });
    Ok(())
}

fn grant_devices(
    platform: &Platform,
    interrupts: &mut impl Iterator<Item = u32>,
    id: TaskId,
    task: &mut Task<'_>,
    regions: &mut Regions<'_>,
) -> Result<(), Error> {
    let manifest = task.manifest();
    let of_kind = |&kind| platform.devices.iter().filter(move |device| device.kind == kind);
    let is_withheld = |kind| {
        platform.board.mode == BootMode::Live
            && matches!(kind, DeviceKind::VirtioBlk | DeviceKind::VirtioScsi)
    };
    let kinds = manifest.devices.iter().filter(|&&kind| !is_withheld(kind));
    let devices = kinds.flat_map(of_kind).take(manifest.max_devices.into());
    let devices: Vec<_> = devices.cloned().collect();

    let pages = map_registers(&devices, id, task, regions);
    for device in &devices {
        let interrupt = match device.interrupt {
            None => InterruptKind::None,
            Some(Interrupt::Message(_)) => InterruptKind::Message,
            Some(Interrupt::Level(_) | Interrupt::Edge(_)) => InterruptKind::Line,
        };
        task.grant(Right::Device { kind: device.kind, interrupt });
        for window in &device.windows {
            let around = pages.iter().rfind(|(physical, _)| *physical <= window.physical);
            let (physical, address) = around.expect("every window is mapped");
            let address = address + (window.physical - physical);
            let registers = Span { address, bytes: window.bytes };
            task.grant(Right::Window { role: window.role, registers });
        }
        if let Some(PortRange { first, count }) = device.ports {
            let ports = task.capability(Capability::Ports { first, count });
            task.grant(Right::Ports(ports));
        }
    }

    let is_private = |device: &Device| {
        matches!(device.interrupt, Some(Interrupt::Message(_) | Interrupt::Edge(_)))
    };
    let interrupt = if devices.iter().any(is_private) { interrupts.next() } else { None };
    if manifest.memory.dma_kib > 0 && devices.iter().any(|device| device.function.is_some()) {
        let (name, bytes) = (task.region_name("dma"), kib(manifest.memory.dma_kib));
        let region = regions.allocate(name, bytes, Content::Zeros)?;
        let memory = regions.map(region, Space::Task(id), Access::ReadWrite);
        task.grant(Right::Dma { memory, physical: regions.physical_start(region) });
    }
    task.attach(devices, interrupt);
    Ok(())
}

/// Windows may share a page, so it is their pages that are mapped. Returns where each run of
/// pages begins, physically and for the task, in ascending order.
fn map_registers(
    devices: &[Device],
    id: TaskId,
    task: &Task<'_>,
    regions: &mut Regions<'_>,
) -> Vec<(u64, u64)> {
    let mut pages = Ranges::default();
    for window in devices.iter().flat_map(|device| &device.windows) {
        pages.add_touched(window.physical..window.physical.saturating_add(window.bytes));
    }
    let map = |(index, physical): (usize, core::ops::Range<u64>)| {
        let name = task.region_name(&format!("registers.{index}"));
        let region = regions.add(name, vec![physical.clone()], Content::Registers);
        (physical.start, regions.map(region, Space::Task(id), Access::ReadWrite).address)
    };
    pages.iter().enumerate().map(map).collect()
}
