//! The rights other than channels: blobs, secrets, devices, kept memory and supervision.

use alloc::format;
use alloc::string::String;
use alloc::vec;

use bulkhead_abi::start::Span;
use bulkhead_bundle::names;
use bulkhead_plan::{Access, Capability, DEVICE_INTERRUPTS, Space, TaskId};
use bulkhead_platform::{Attachment, Device, Ranges, Window};

use crate::draft::{Draft, Right, Slot, kib};
use crate::{Content, Error, encode};

impl Draft<'_> {
    pub fn grant_rights(&mut self) -> Result<(), Error> {
        let mut interrupts = DEVICE_INTERRUPTS;
        for id in self.task_ids() {
            let manifest = self.task(id).manifest;
            for name in &manifest.blobs {
                self.grant_blob(id, name, names::blob(name))?;
            }
            for name in &manifest.secrets {
                self.grant_blob(id, name, names::secret(name))?;
            }
            let mut devices = self.platform.devices.iter();
            if let Some(device) = devices.find(|device| Some(device.kind) == manifest.device) {
                self.grant_device(id, device, &mut interrupts)?;
            }
            if manifest.memory.kept_kib > 0 {
                let kept =
                    self.private(id, "kept", kib(manifest.memory.kept_kib), Content::Zeros)?;
                self.task(id).rights.push(Right::Kept(kept));
            }
            for task in self.task_ids().filter(|&other| manifest.supervises && other != id) {
                let control = self.capability(id, Capability::Supervise(task));
                self.task(id).rights.push(Right::Supervision { task, control });
            }

            let bytes = encode::max_start_bytes(self.task(id).rights.len());
            let name = format!("{}.start", self.task(id).instance.name);
            let region = self.allocate(name, bytes, Content::Zeros)?;
            let address = self.map(region, Space::Task(id), Access::Read).address;
            self.task(id).start = Slot { region, address };
        }
        Ok(())
    }

    /// A blob that the image lacks is left out, for its owner to say what that means.
    fn grant_blob(&mut self, id: TaskId, name: &str, entry: String) -> Result<(), Error> {
        let Some(bytes) = self.bundle.get(&entry).map(|content| content.len() as u64) else {
            return Ok(());
        };
        let region = match self.regions.iter().position(|region| region.name == entry) {
            Some(region) => region,
            None => self.allocate(entry.clone(), bytes, Content::Entry(entry))?,
        };
        let content = Span { bytes, ..self.map(region, Space::Task(id), Access::Read) };
        self.task(id).rights.push(Right::Blob { name: name.into(), content });
        Ok(())
    }

    fn grant_device(
        &mut self,
        id: TaskId,
        device: &Device,
        interrupts: &mut impl Iterator<Item = u32>,
    ) -> Result<(), Error> {
        self.task(id).instance.device = Some(device.clone());
        match &device.attachment {
            &Attachment::Ports { first, count } => {
                let ports = self.capability(id, Capability::Ports { first, count });
                self.task(id).rights.push(Right::Ports(ports));
            }
            Attachment::Pci { windows, msix, .. } => {
                self.grant_windows(id, windows);
                self.task(id).instance.interrupt = msix.and_then(|_| interrupts.next());
            }
        }
        let dma_kib = self.task(id).manifest.memory.dma_kib;
        if dma_kib > 0 {
            let memory = self.private(id, "dma", kib(dma_kib), Content::Zeros)?;
            let physical = self.regions[self.regions.len() - 1].physical[0].start;
            self.task(id).rights.push(Right::Dma { memory, physical });
        }
        Ok(())
    }

    /// Windows may share a page, so it is their pages that are mapped.
    fn grant_windows(&mut self, id: TaskId, windows: &[Window]) {
        let mut pages = Ranges::default();
        for window in windows {
            pages.add_touched(window.physical..window.physical.saturating_add(window.bytes));
        }
        for (index, physical) in pages.iter().enumerate() {
            let name = format!("{}.registers.{index}", self.task(id).instance.name);
            let region = self.add_region(name, vec![physical.clone()], Content::Registers);
            let start = self.map(region, Space::Task(id), Access::ReadWrite).address;
            for window in windows.iter().filter(|window| physical.contains(&window.physical)) {
                let address = start + (window.physical - physical.start);
                let registers = Span { address, bytes: window.bytes };
                self.task(id).rights.push(Right::Window { role: window.role, registers });
            }
        }
    }
}
