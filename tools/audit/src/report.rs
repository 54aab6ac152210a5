//! What an audit finds. Its fields are those of the JSON.

use bulkhead_bundle::{BootMode, Bundle, names};
use bulkhead_plan::TaskId;
use bulkhead_planner::{Error, Layout, Manifest, plan_with_pool};
use bulkhead_platform::Platform;
use bulkhead_settings::Settings;
use serde::Serialize;

use crate::component::{Component, describe, sha256};
use crate::hardening::{self, Measure, UnsafeCount};
use crate::{Destination, Invariant, Machine, destinations, invariants, machine};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The name of its file.
    pub image: String,
    /// Absent if the image's settings cannot be read.
    pub settings_fingerprint: Option<String>,
    /// The entry of the boot menu that the image starts by itself.
    pub boot_default: &'static str,
    pub architecture: &'static str,
    pub cpus: u16,
    /// The entry whose plan this is.
    pub boot: &'static str,
    pub components: Vec<Component>,
    /// What runs with all rights.
    pub trusted_code: Vec<Code>,
    /// The components that can reach all memory through a device.
    pub dma_holders: Vec<String>,
    /// The programs that have the right to open a TCP connection.
    pub may_connect: Vec<String>,
    /// Beside them, it speaks only to servers of DHCP and DNS, and to its clients.
    pub destinations: Vec<Destination>,
    pub invariants: Vec<Invariant>,
    pub hardening: Vec<Measure>,
    pub unsafe_counts: Vec<UnsafeCount>,
    /// Since another image, if there is one to compare with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    #[serde(skip)]
    pub(crate) layout: Layout,
    #[serde(skip)]
    pub(crate) manifests: Vec<Manifest>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Code {
    pub name: String,
    pub code_sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub program: String,
    pub added: Vec<String>,
    pub dropped: Vec<String>,
    pub code_changed: bool,
}

impl Report {
    /// Shows the plan for `mode`, with the breaches in those of all modes. Fails if one of them
    /// cannot be planned, and so would not boot.
    pub fn of(
        image: &str,
        bundle: &Bundle<'_>,
        loaders: &[(&str, Vec<u8>)],
        machine: Machine,
        mode: BootMode,
    ) -> Result<Self, Error> {
        let mut report = Self::of_mode(image, bundle, loaders, machine, mode)?;
        for other in BootMode::ALL.into_iter().filter(|&other| other != mode) {
            let found = Self::of_mode(image, bundle, &[], machine, other)?.invariants;
            for (own, found) in report.invariants.iter_mut().zip(found).filter(|(it, _)| it.holds) {
                let placed = found.breaches.iter().map(|it| format!("{it}, in {}", other.name()));
                *own = Invariant::new(own.name, placed);
            }
        }
        Ok(report)
    }

    fn of_mode(
        image: &str,
        bundle: &Bundle<'_>,
        loaders: &[(&str, Vec<u8>)],
        machine: Machine,
        mode: BootMode,
    ) -> Result<Self, Error> {
        let Machine { architecture, cpus, pool } = machine;
        let manifests = Manifest::all_in(bundle, mode)?;
        // These stand for what the loader adds.
        let (system, inventory) = (names::secret(names::SYSTEM), names::blob(names::INVENTORY));
        let mut loaded = bundle.clone();
        loaded.entries.extend(match mode {
            BootMode::Serve | BootMode::Live => None,
            BootMode::Install => Some((&*system, &[][..])),
            BootMode::Diagnostics => Some((&*inventory, &[][..])),
        });
        let platform = machine::platform(architecture, cpus, mode);
        let (layout, has_tags) =
            (plan_with_pool(&loaded, &platform, pool)?, platform.board.has_memory_tags);
        let next_boot = plan_with_pool(&loaded, &Platform { seed: [1; 16], ..platform }, pool)?;
        let code_of =
            |program: &str| bundle.get(&names::program(architecture, program)).unwrap_or_default();
        let ids = (0..layout.instances.len() as u16).map(TaskId);
        let components: Vec<_> =
            ids.map(|id| describe(&code_of, &manifests, &layout, id)).collect();
        let kernel = (names::KERNEL, code_of(names::KERNEL));
        let code = loaders.iter().map(|(name, bytes)| (*name, &bytes[..])).chain([kernel]);
        let settings = bundle.get(&names::blob("settings")).map(Settings::from_blob);
        let settings = settings.and_then(Result::ok);
        let mut destinations = settings.as_ref().map_or(Vec::new(), |(it, _)| destinations::of(it));
        destinations.retain(|it| components.iter().any(|running| running.name == it.component));
        let connecting = manifests.iter().filter(|manifest| manifest.may_connect());
        Ok(Self {
            may_connect: connecting.map(|manifest| manifest.name.clone()).collect(),
            destinations,
            image: image.into(),
            settings_fingerprint: settings.map(|(_, it)| it.to_string()),
            boot_default: bundle.boot_default().name(),
            architecture: architecture.name(),
            cpus,
            boot: mode.name(),
            trusted_code: code
                .map(|(name, it)| Code { name: name.into(), code_sha256: sha256(it) })
                .collect(),
            dma_holders: components.iter().filter(|it| it.dma).map(|it| it.name.clone()).collect(),
            invariants: invariants::check(&layout, &manifests, &components),
            hardening: hardening::measures([&layout, &next_boot], &manifests, has_tags, code_of),
            unsafe_counts: hardening::unsafe_counts(bundle),
            changes: None,
            components,
            layout,
            manifests,
        })
    }

    pub fn is_sound(&self) -> bool {
        self.invariants.iter().all(|invariant| invariant.holds)
    }

    /// What was audited, under headings. Every format for people begins with this.
    pub(crate) fn subject(&self) -> [(&'static str, String); 4] {
        let Self { boot, boot_default, cpus, architecture, .. } = self;
        let fingerprint = self.settings_fingerprint.as_deref();
        let entry = if boot == boot_default {
            format!("{boot}, the image's default")
        } else {
            format!("{boot}; the image's default is {boot_default}")
        };
        [
            ("Image", self.image.clone()),
            ("Settings fingerprint", fingerprint.unwrap_or("none: they cannot be read").into()),
            ("Boot entry", entry),
            ("Planned for", format!("{cpus} {architecture} core(s), with one device of each kind")),
        ]
    }

    /// The first instance of each program.
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Component> {
        self.components.chunk_by(|a, b| a.program == b.program).map(|instances| &instances[0])
    }

    pub(crate) fn manifest(&self, program: &str) -> &Manifest {
        self.manifests.iter().find(|it| it.name == program).expect("it was planned from them")
    }
}
