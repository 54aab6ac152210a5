//! The audit, for a terminal. A program's instances are alike, so each program is shown once.

use crate::{Change, Component, Report};

pub(crate) const DMA_WARNING: &str = "A VPS has no IOMMU, so whoever takes over a holder of DMA can \
                                      read and change all memory";

/// In the unit that suits it.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1024)),
        _ => format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)),
    }
}

fn list<'a>(items: impl IntoIterator<Item = impl AsRef<str> + 'a>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// What a takeover of the component's program would give, under headings.
pub(crate) fn exposure(report: &Report, component: &Component) -> Vec<(&'static str, String)> {
    let is_own =
        |name: &str| name.strip_prefix(&component.name).is_some_and(|it| it.starts_with('.'));
    let own =
        component.memory.iter().filter(|it| is_own(&it.region) && !it.region.contains(".to."));
    let own = own.filter(|it| it.access == "rw");
    let own =
        own.map(|it| format!("{} {}", &it.region[component.name.len() + 1..], size(it.bytes)));
    let manifest = report.manifest(&component.program);
    let channels = manifest.channels.keys().map(|name| {
        let peers =
            report.manifests.iter().filter(|other| manifest.end_towards(name, other).is_some());
        let peers = Vec::from_iter(peers.map(|other| &other.name));
        (!peers.is_empty()).then(|| format!("{name} ({})", list(peers)))
    });
    let mut rows = vec![
        ("Takeover", component.takeover.clone()),
        ("Secrets", list(&component.secrets)),
        ("Blobs", list(&component.blobs)),
        ("Devices", list(&component.devices)),
        ("Interrupts", list(&component.interrupts)),
        ("DMA", if component.dma { "YES: all memory" } else { "no" }.into()),
        ("Channels", channels.flatten().collect::<Vec<_>>().join("; ")),
        ("Own memory", list(own)),
        (
            "Code",
            format!("{}, sha256:{}", size(component.code_bytes as u64), component.code_sha256),
        ),
    ];
    rows.extend(manifest.supervises.then(|| ("Restarts", "every other component".into())));
    rows
}

/// Who may connect, and then each destination with who sends there.
pub(crate) fn outbound(report: &Report) -> impl Iterator<Item = (&str, String)> {
    let rows = report.destinations.iter().map(|it| {
        let safety = if it.encrypted { "over TLS" } else { "NOT encrypted" };
        (&*it.to, format!("{}, by {}, {safety}", it.purpose, it.component))
    });
    let none = report.destinations.is_empty().then(|| ("Destinations", "none".into()));
    [("May connect", list(&report.may_connect))].into_iter().chain(none).chain(rows)
}

/// Each measure, and who has it.
pub(crate) fn hardening(report: &Report) -> impl Iterator<Item = (&'static str, String)> {
    report.hardening.iter().map(|measure| {
        let has_it = |it: &Component| measure.programs.contains(&it.program);
        let mut holders = Vec::from_iter(measure.programs.iter().map(String::as_str));
        if report.programs().all(has_it) {
            holders.splice(..report.programs().count(), ["every component"]);
        }
        (measure.name, list(holders))
    })
}

/// The crates that say `unsafe` and how often, and then how many do not.
pub(crate) fn unsafe_counts(report: &Report) -> impl Iterator<Item = (String, String)> {
    let (clean, others): (Vec<_>, Vec<_>) =
        report.unsafe_counts.iter().partition(|it| it.count == 0);
    let rows =
        others.into_iter().map(|it| (format!("{} {}", it.name, it.version), it.count.to_string()));
    rows.chain([(format!("{} other crates", clean.len()), "0".into())])
}

pub(crate) fn describe(change: &Change) -> Vec<String> {
    let Change { program, added, dropped, code_changed } = change;
    let added = added.iter().map(|right| format!("+ {program}: {right}"));
    let dropped = dropped.iter().map(|right| format!("- {program}: {right}"));
    added.chain(dropped).chain(code_changed.then(|| format!("~ {program}: other code"))).collect()
}

/// Each column is as wide as its longest cell, and two spaces from the next.
fn aligned<const N: usize>(rows: &[[String; N]], is_number: [bool; N]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(is_number).map(|((cell, width), is_number)| {
            let padding = " ".repeat(width - cell.chars().count());
            if is_number { padding + cell } else { format!("{cell}{padding}") }
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn under_headings<'a>(
    indent: &str,
    rows: impl IntoIterator<Item = (&'a str, String)>,
) -> Vec<String> {
    let rows = rows.into_iter().map(|(heading, value)| [format!("{indent}{heading}"), value]);
    aligned(&Vec::from_iter(rows), [false; 2])
}

fn overview(report: &Report) -> Vec<String> {
    let mut rows =
        vec![["PROGRAM", "INSTANCES", "CODE", "DMA", "SECRETS", "DEVICES"].map(String::from)];
    rows.extend(report.programs().map(|it| {
        let count = report.components.iter().filter(|other| other.program == it.program).count();
        [
            it.program.clone(),
            count.to_string(),
            size(it.code_bytes as u64),
            if it.dma { "YES" } else { "no" }.into(),
            list(&it.secrets),
            list(&it.devices),
        ]
    }));
    aligned(&rows, [false, true, true, false, false, false])
}

pub fn text(report: &Report) -> Vec<String> {
    let mut lines = under_headings("", report.subject());
    lines.push(String::new());
    lines.extend(overview(report));
    for component in report.programs() {
        lines.extend([String::new(), format!("{}: {}", component.program, component.description)]);
        let rows = exposure(report, component)
            .into_iter()
            .filter(|(_, value)| value != "none" && value != "no");
        lines.extend(rows.map(|(heading, value)| format!("  {heading:<10}  {value}")));
    }

    lines.extend([String::new(), "Connecting outwards:".into()]);
    lines.extend(under_headings("  ", outbound(report)));
    lines.extend([String::new(), "Trusted with all memory:".into()]);
    let code =
        report.trusted_code.iter().map(|it| (&*it.name, format!("sha256:{}", it.code_sha256)));
    lines.extend(under_headings("  ", code.chain([("DMA", list(&report.dma_holders))])));
    lines.push(format!("  {DMA_WARNING}."));
    lines.extend([String::new(), "Hardening:".into()]);
    lines.extend(hardening(report).map(|(name, holders)| format!("  {name}: {holders}")));
    lines.extend([String::new(), "Uses of `unsafe` in the source of each crate:".into()]);
    lines.extend(unsafe_counts(report).map(|(name, count)| format!("  {count:>5}  {name}")));
    if let Some(changes) = &report.changes {
        lines.extend([
            String::new(),
            format!("Changes:{}", if changes.is_empty() { " none" } else { "" }),
        ]);
        lines.extend(changes.iter().flat_map(describe).map(|line| format!("  {line}")));
    }
    lines.push(String::new());
    for invariant in &report.invariants {
        lines.push(format!(
            "{:<7}{}",
            if invariant.holds { "holds" } else { "FAILS" },
            invariant.name
        ));
        lines.extend(invariant.breaches.iter().map(|breach| format!("         {breach}")));
    }
    lines
}
