//! Which instances there are, where they run, and what each has been granted so far.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::{Index, IndexMut};

use bulkhead_abi::CapabilityIndex;
use bulkhead_abi::start::{DeviceKind, InterruptKind, Span, WindowRole};
use bulkhead_plan::{Capability, TaskId};
use bulkhead_platform::Device;

use crate::{Error, Instance, Manifest, Replicas};

/// A [`bulkhead_abi::start::Grant`] that owns its names.
pub(crate) enum Right {
    Channel { name: String, peer: TaskId, own_ring: Span, peer_ring: Span, signal: CapabilityIndex },
    Blob { name: String, content: Span },
    Kept(Span),
    Dma { memory: Span, physical: u64 },
    Device { kind: DeviceKind, interrupt: InterruptKind },
    Window { role: WindowRole, registers: Span },
    Ports(CapabilityIndex),
    Supervision { task: TaskId, control: CapabilityIndex },
    Survey(CapabilityIndex),
}

pub(crate) struct Task<'a> {
    /// The index of its manifest.
    program: usize,
    manifest: &'a Manifest,
    instance: Instance,
    rights: Vec<Right>,
}

impl<'a> Task<'a> {
    pub fn program(&self) -> usize {
        self.program
    }

    pub fn manifest(&self) -> &'a Manifest {
        self.manifest
    }

    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    pub fn rights(&self) -> &[Right] {
        &self.rights
    }

    /// For a region that only this task holds.
    pub fn region_name(&self, part: &str) -> String {
        format!("{}.{part}", self.instance.name)
    }

    pub fn grant(&mut self, right: Right) {
        self.rights.push(right);
    }

    /// The index of a capability in its table, where it is added if it is new.
    pub fn capability(&mut self, capability: Capability) -> CapabilityIndex {
        let table = &mut self.instance.capabilities;
        let index = table.iter().position(|held| *held == capability).unwrap_or_else(|| {
            table.push(capability);
            table.len() - 1
        });
        CapabilityIndex(index as u16)
    }

    pub fn attach(&mut self, devices: Vec<Device>, interrupt: Option<u32>) {
        (self.instance.devices, self.instance.interrupt) = (devices, interrupt);
    }
}

/// In the order of their manifests.
pub(crate) struct Tasks<'a>(Vec<Task<'a>>);

impl<'a> Tasks<'a> {
    /// Single programs are dealt out to the cores in the order of their budgets, which stand for how
    /// busy they are, so that the busiest get a core each. The instances of the pools are dealt out too.
    pub fn new(
        manifests: &'a [Manifest],
        cores: usize,
        pool_size: impl Fn(&Manifest) -> Result<u8, Error>,
    ) -> Result<Self, Error> {
        let mut singles: Vec<_> =
            manifests.iter().filter(|m| m.replicas == Replicas::One).collect();
        singles.sort_by_key(|manifest| Reverse((manifest.budget_us, manifest.priority)));

        let (mut tasks, mut pools) = (Vec::new(), 0);
        for (program, manifest) in manifests.iter().enumerate() {
            let task = |name, core: usize| {
                let instance = Instance {
                    name,
                    program: manifest.name.clone(),
                    core: core as u16,
                    capabilities: Vec::new(),
                    devices: Vec::new(),
                    interrupt: None,
                };
                Task { program, manifest, instance, rights: Vec::new() }
            };
            let numbered = |number: usize| format!("{}.{number}", manifest.name);
            match manifest.replicas {
                Replicas::One => {
                    let rank = singles.iter().position(|single| single.name == manifest.name);
                    tasks.push(task(manifest.name.clone(), rank.unwrap_or(0) % cores));
                }
                Replicas::PerCore => tasks.extend((0..cores).map(|it| task(numbered(it), it))),
                Replicas::PerLink => {
                    // Links take the lowest numbers, so each pool starts on another core.
                    pools += 1;
                    let numbers = 0..usize::from(pool_size(manifest)?);
                    tasks.extend(numbers.map(|it| task(numbered(it), (pools + it) % cores)));
                }
            }
        }
        Ok(Self(tasks))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = TaskId> + use<> {
        (0..self.0.len() as u16).map(TaskId)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task<'a>> {
        self.0.iter()
    }

    /// The least heap of a program's instance on this machine.
    pub fn heap_min_kib(&self, manifest: &Manifest) -> u32 {
        let links = self.iter().filter(|task| task.manifest.replicas == Replicas::PerLink).count();
        let for_links = manifest.memory.heap_per_link_kib.saturating_mul(links as u32);
        let for_all = manifest.memory.heap_per_instance_kib.saturating_mul(self.count() as u32);
        manifest.memory.heap_min_kib.saturating_add(for_links).saturating_add(for_all)
    }

    pub fn capabilities(&self) -> usize {
        self.iter().map(|task| task.instance.capabilities.len()).sum()
    }

    pub fn into_instances(self) -> Vec<Instance> {
        self.0.into_iter().map(|task| task.instance).collect()
    }
}

impl<'a> Index<TaskId> for Tasks<'a> {
    type Output = Task<'a>;

    fn index(&self, id: TaskId) -> &Task<'a> {
        &self.0[usize::from(id.0)]
    }
}

impl IndexMut<TaskId> for Tasks<'_> {
    fn index_mut(&mut self, id: TaskId) -> &mut Self::Output {
        &mut self.0[usize::from(id.0)]
    }
}
