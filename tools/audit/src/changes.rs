//! The rights that one image adds to another's, or drops.

use std::collections::BTreeSet;

use crate::{Change, Component, Report};

/// Both must be planned for the same cores.
pub fn changes(old: &Report, new: &Report) -> Vec<Change> {
    let programs: BTreeSet<_> =
        old.programs().chain(new.programs()).map(|it| &it.program).collect();
    let of_program = |program: &String| {
        let [before, after] = [old, new].map(|report| {
            let found = report.programs().find(|it| it.program == *program);
            found.map(|it| (rights(report, it), &it.code_sha256)).unzip()
        });
        let (had, has) = (before.0.unwrap_or_default(), after.0.unwrap_or_default());
        Change {
            program: program.clone(),
            added: has.difference(&had).cloned().collect(),
            dropped: had.difference(&has).cloned().collect(),
            code_changed: before.1 != after.1,
        }
    };
    let trusted = new.trusted_code.iter().map(|code| Change {
        program: code.name.clone(),
        added: Vec::new(),
        dropped: Vec::new(),
        code_changed: old.trusted_code.iter().all(|it| it.code_sha256 != code.code_sha256),
    });
    let is_news = |it: &Change| it.code_changed || !it.added.is_empty() || !it.dropped.is_empty();
    trusted.chain(programs.into_iter().map(of_program)).filter(is_news).collect()
}

fn rights(report: &Report, component: &Component) -> BTreeSet<String> {
    let manifest = report.manifest(&component.program);
    let listed =
        [("device", &component.devices), ("secret", &manifest.secrets), ("blob", &manifest.blobs)];
    let mut rights: BTreeSet<_> = (listed.into_iter())
        .flat_map(|(kind, names)| names.iter().map(move |name| format!("{kind} {name}")))
        .collect();
    for (name, other) in
        manifest.channels.keys().flat_map(|name| report.manifests.iter().map(move |it| (name, it)))
    {
        rights.extend(
            manifest
                .end_towards(name, other)
                .map(|_| format!("channel {name} with {}", other.name)),
        );
    }
    let destinations = report.destinations.iter().filter(|it| it.program() == component.program);
    rights.extend(destinations.map(|it| format!("sends to {}, for {}", it.to, it.purpose)));
    let flags = [
        (true, format!("runs at priority {}", manifest.priority)),
        (component.dma, "DMA".into()),
        (manifest.supervises, "restarts others".into()),
        (
            manifest.memory.kept_kib > 0 || manifest.memory.kept_share > 0,
            "memory that outlives a restart".into(),
        ),
    ];
    rights.extend(flags.into_iter().filter_map(|(has, right)| has.then_some(right)));
    rights
}
