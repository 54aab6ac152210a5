//! What one instance holds, as the plan has it.

use std::collections::BTreeSet;

use bulkhead_bundle::{Section, StoredProgram, names};
use bulkhead_plan::{Access, Capability, Space, TaskId};
use bulkhead_planner::{Content, Layout, Manifest};
use bulkhead_platform::DeviceKind;
use serde::Serialize;
use sha2::{Digest, Sha256};

#[derive(Clone, Debug, Serialize)]
pub struct Component {
    pub name: String,
    pub program: String,
    pub core: u16,
    pub description: String,
    pub takeover: String,
    pub code_sha256: String,
    pub code_bytes: usize,
    pub memory: Vec<Mapping>,
    /// The instances with which it shares a ring, or that it can signal.
    pub channels: Vec<String>,
    pub devices: Vec<String>,
    /// The devices whose interrupts it is told of.
    pub interrupts: Vec<String>,
    pub dma: bool,
    pub secrets: Vec<String>,
    pub blobs: Vec<String>,
    /// The instances that it may restart.
    pub supervises: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Mapping {
    pub region: String,
    pub access: &'static str,
    pub bytes: u64,
}

fn access_name(access: Access) -> &'static str {
    match access {
        Access::Read => "r",
        Access::ReadWrite => "rw",
        Access::ReadExecute => "rx",
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Component {
    pub(crate) fn peer_programs(&self) -> BTreeSet<&str> {
        self.channels.iter().filter_map(|peer| peer.split('.').next()).collect()
    }
}

pub(crate) fn describe<'a>(
    code_of: &impl Fn(&str) -> &'a [u8],
    manifests: &[Manifest],
    layout: &Layout,
    id: TaskId,
) -> Component {
    let name_of = |id: TaskId| layout.instances[usize::from(id.0)].name.clone();
    let instance = &layout.instances[usize::from(id.0)];
    let manifest = manifests.iter().find(|it| it.name == instance.program).expect("it has one");
    let held = || {
        layout.regions.iter().flat_map(|region| {
            let own = region.holders.iter().filter(|holder| holder.space == Space::Task(id));
            own.map(move |holder| (region, holder.access))
        })
    };
    let entries = |prefix: String| {
        let names = held().filter_map(|(region, _)| match &region.content {
            Content::Entry(entry) => entry.strip_prefix(&prefix).map(String::from),
            Content::Section { .. }
            | Content::Bytes(_)
            | Content::Zeros
            | Content::WipedByHolder
            | Content::Heap
            | Content::PageTables
            | Content::Registers => None,
        });
        names.collect()
    };

    let (mut channels, mut supervises) = (BTreeSet::new(), Vec::new());
    for capability in &instance.capabilities {
        match *capability {
            Capability::Signal(peer) => _ = channels.insert(peer),
            Capability::Supervise(ward) => supervises.push(name_of(ward)),
            Capability::Ports { .. } | Capability::Survey => {}
        }
    }
    for (region, _) in held() {
        if region.holders.iter().any(|holder| holder.access == Access::ReadWrite) {
            channels.extend(region.holders.iter().filter_map(|holder| match holder.space {
                Space::Task(other) if other != id => Some(other),
                Space::Kernel | Space::Task(_) => None,
            }));
        }
    }

    let code = code_of(&instance.program);
    // The plan gives the first few of its kinds, and another machine may have the others.
    let kinds = |has: fn(DeviceKind) -> bool| {
        manifest.devices.iter().filter(|&&kind| has(kind)).map(|kind| kind.name().into()).collect()
    };
    Component {
        name: instance.name.clone(),
        program: instance.program.clone(),
        core: instance.core,
        description: manifest.description.clone(),
        takeover: manifest.takeover.clone(),
        code_sha256: sha256(code),
        code_bytes: StoredProgram::parse(code)
            .map_or(0, |it| it.bytes(Section::Code) + it.bytes(Section::Constants)),
        memory: held()
            .map(|(region, access)| Mapping {
                region: region.name.clone(),
                access: access_name(access),
                bytes: region.bytes(),
            })
            .collect(),
        channels: channels.into_iter().map(name_of).collect(),
        devices: kinds(|_| true),
        interrupts: kinds(|kind| kind.is_virtio() || kind == DeviceKind::Ps2Keyboard),
        dma: manifest.devices.iter().any(|kind| kind.is_virtio()),
        secrets: entries(names::secret("")),
        blobs: entries(names::blob("")),
        supervises,
    }
}
