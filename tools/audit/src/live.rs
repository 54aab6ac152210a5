//! Compares what a running kernel has found in its own tables with an image's plan.
//!
//! Only what depends on the machine may differ: the sizes of what is shared out or sized to fit,
//! and the registers, ports, interrupts and DMA memory of a program that lists devices. So may
//! the presence and size of a site's blobs and secrets, since a site changes after its image boots.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_abi::survey::{Label, PageRights, Run, SurveyEntry};
use bulkhead_abi::{Architecture, PAGE_BYTES};
use bulkhead_bundle::names;
use bulkhead_plan::{Access, Capability, Space, TaskId};
use bulkhead_planner::{Content, Region};

use crate::{Invariant, Report};

/// For each device. The planner numbers a driver's runs of registers.
const MAX_REGISTER_RUNS: usize = 4;

/// From the kernel's own sights.
pub fn machine_in(sights: &[SurveyEntry]) -> Option<(Architecture, u16)> {
    let SurveyEntry::Kernel { cores, is_aarch64 } = *sights.first()? else { return None };
    Some((Architecture::ALL[usize::from(is_aarch64)], cores))
}

/// `subjects` holds the kernel's sights, and then each task's.
pub fn compare(report: &Report, subjects: &[Vec<SurveyEntry>]) -> Invariant {
    let instances = &report.layout.instances;
    let known = report
        .layout
        .regions
        .iter()
        .map(|it| &*it.name)
        .chain(instances.iter().map(|it| &*it.name));
    let names = known.map(|name| (Label::of(name), name)).collect();
    let mut comparison = Comparison { report, names, breaches: Vec::new() };
    if subjects.len() != 1 + instances.len() {
        let (running, planned) = (subjects.len().saturating_sub(1), instances.len());
        comparison.breaches.push(format!("{running} components run, and the image has {planned}"));
    }
    let spaces = [Space::Kernel]
        .into_iter()
        .chain((0..instances.len() as u16).map(|n| Space::Task(TaskId(n))));
    spaces.zip(subjects).for_each(|(space, sights)| comparison.check(space, sights));
    Invariant::new(
        "the running kernel's page tables and capabilities are the image's",
        comparison.breaches,
    )
}

struct Comparison<'a> {
    report: &'a Report,
    names: BTreeMap<Label, &'a str>,
    breaches: Vec<String>,
}

/// A mapping that a space may have.
struct Allowed {
    rights: PageRights,
    pages: Option<u32>,
    is_required: bool,
    may_adjoin: bool,
}

impl Comparison<'_> {
    fn name(&self, label: Label) -> &str {
        self.names.get(&label).unwrap_or(&"something that the image does not name")
    }

    fn check(&mut self, space: Space, sights: &[SurveyEntry]) {
        let instances = &self.report.layout.instances;
        let instance = match space {
            Space::Kernel => None,
            Space::Task(id) => Some(&instances[usize::from(id.0)]),
        };
        let own_name = instance.map_or("kernel", |it| &it.name);
        let manifest = instance.map(|it| self.report.manifest(&it.program));
        let max_devices =
            manifest.filter(|it| !it.devices.is_empty()).map_or(0, |it| it.max_devices.into());
        let label = |id: TaskId| Label::of(&instances[usize::from(id.0)].name);
        let planned =
            instance.iter().flat_map(|it| &it.capabilities).filter_map(|held| match *held {
                Capability::Signal(peer) => Some(SurveyEntry::Signal(label(peer))),
                Capability::Supervise(ward) => Some(SurveyEntry::Supervise(label(ward))),
                Capability::Survey => Some(SurveyEntry::Survey),
                Capability::Ports { .. } => None,
            });
        let mut owed: Vec<_> = planned.chain([SurveyEntry::End]).collect();
        let (mut allowed, mut ports_left) =
            (self.allowed(space, own_name, max_devices), max_devices);

        let mut faults = Vec::new();
        let is_expected = match (sights.first(), instance) {
            (Some(SurveyEntry::Kernel { .. }), None) => true,
            (Some(&SurveyEntry::Task { name, core, interrupt, lines }), Some(instance)) => {
                faults.extend(
                    (max_devices == 0 && (interrupt.is_some() || lines != 0))
                        .then(|| "has an interrupt".into()),
                );
                (name, core) == (Label::of(own_name), instance.core)
            }
            _ => false,
        };
        if !is_expected {
            return self.breaches.push(format!("something else runs in the place of {own_name}"));
        }
        for &sight in &sights[1..] {
            match (sight, owed.iter().position(|it| *it == sight)) {
                (_, Some(index)) => _ = owed.swap_remove(index),
                (SurveyEntry::Mapping(run), _) => {
                    faults.extend(self.judge(run, allowed.remove(&run.first.region)))
                }
                (SurveyEntry::Ports { .. }, _) if ports_left > 0 => ports_left -= 1,
                _ => faults.push(format!("has {}", self.describe(sight))),
            }
        }
        faults.extend(owed.into_iter().map(|sight| format!("lacks {}", self.describe(sight))));
        let missing = allowed.iter().filter(|(_, it)| it.is_required);
        faults.extend(
            missing.map(|(region, _)| format!("lacks a mapping of {}", self.name(*region))),
        );
        self.breaches.extend(faults.into_iter().map(|fault| format!("{own_name} {fault}")));
    }

    fn allowed(
        &self,
        space: Space,
        own_name: &str,
        max_devices: usize,
    ) -> BTreeMap<Label, Allowed> {
        let mode = if space == Space::Kernel { PageRights::GLOBAL } else { PageRights::USER };
        let registers = || Allowed {
            rights: mode | PageRights::WRITE | PageRights::UNCACHED,
            pages: None,
            is_required: false,
            may_adjoin: false,
        };
        let mut optional: BTreeSet<_> = (0..max_devices * MAX_REGISTER_RUNS)
            .map(|n| format!("{own_name}.registers.{n}"))
            .collect();
        if space == Space::Kernel {
            optional.extend(
                ["kernel.interrupt-controller", "kernel.line-controller"].map(String::from),
            );
        }
        let mut allowed: BTreeMap<_, _> =
            optional.iter().map(|it| (Label::of(it), registers())).collect();

        if space != Space::Kernel {
            let manifest = self.report.manifest(own_name.split('.').next().unwrap_or_default());
            let blobs = manifest.blobs.iter().map(|name| names::blob(name));
            for name in blobs.chain(manifest.secrets.iter().map(|name| names::secret(name))) {
                allowed.insert(Label::of(&name), Allowed { rights: mode, ..registers() });
            }
        }

        for region in &self.report.layout.regions {
            let Some(holder) = region.holders.iter().find(|holder| holder.space == space) else {
                continue;
            };
            let part = region.name.rsplit('.').next().unwrap_or_default();
            let rights = match holder.access {
                _ if region.content == Content::Registers => registers().rights,
                Access::Read => mode,
                Access::ReadWrite => mode | PageRights::WRITE,
                Access::ReadExecute => mode | PageRights::EXECUTE,
            };
            allowed.entry(Label::of(&region.name)).or_insert(Allowed {
                rights,
                pages: (!self.fits_the_machine(region, part))
                    .then(|| (region.bytes() / PAGE_BYTES) as u32),
                is_required: true,
                // All else follows a guard page.
                may_adjoin: matches!(part, "constants" | "data"),
            });
        }
        if max_devices > 0 && self.dma_pages(own_name) > 0 {
            let pages = Some(self.dma_pages(own_name));
            let dma = Allowed { rights: mode | PageRights::WRITE, pages, ..registers() };
            allowed.insert(Label::of(&format!("{own_name}.dma")), dma);
        }
        allowed
    }

    fn dma_pages(&self, driver: &str) -> u32 {
        self.report.manifest(driver).memory.dma_kib.div_ceil(PAGE_BYTES as u32 / 1024)
    }

    fn fits_the_machine(&self, region: &Region, part: &str) -> bool {
        let memory =
            || self.report.manifest(region.name.split('.').next().unwrap_or_default()).memory;
        match part {
            _ if region.holders.len() > 1 => false,
            "heap" => memory().heap_share > 0,
            "kept" => memory().kept_share > 0,
            _ => matches!(part, "start" | "plan" | "arena" | "page-tables"),
        }
    }

    fn judge(&self, run: Run, allowed: Option<Allowed>) -> Option<String> {
        let (name, Run { first, pages, rights, adjoins }) = (self.name(run.first.region), run);
        let Some(allowed) = allowed else {
            return Some(format!("has an extra mapping: {pages} page(s) of {name}"));
        };
        if rights != allowed.rights {
            let names = Vec::from_iter(rights.iter_names().map(|(name, _)| name.to_lowercase()));
            Some(format!("maps {name} with other rights: read, {}", names.join(", ")))
        } else if (first.page, pages) != (0, allowed.pages.unwrap_or(first.region_pages)) {
            Some(format!("maps {name} in another size: {pages} page(s)"))
        } else {
            (adjoins && !allowed.may_adjoin).then(|| format!("lacks the guard page before {name}"))
        }
    }

    fn describe(&self, sight: SurveyEntry) -> String {
        match sight {
            SurveyEntry::Signal(peer) => format!("the right to signal {}", self.name(peer)),
            SurveyEntry::Supervise(ward) => format!("the right to restart {}", self.name(ward)),
            SurveyEntry::Survey => "the right to survey".into(),
            SurveyEntry::Ports { first, count } => format!("{count} I/O ports from {first:#x}"),
            SurveyEntry::ForeignTable => "a page table that the kernel did not make".into(),
            SurveyEntry::End => "the end of its survey".into(),
            other => format!("{other:?}"),
        }
    }
}
