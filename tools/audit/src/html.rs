//! The audit as one page. It has no script: picking a component is following a link to its section.

use std::fmt::Write;

use crate::text::{DMA_WARNING, describe, exposure, hardening, size, unsafe_counts};
use crate::{Report, svg};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Bulkhead audit</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #112; background: #f4f5f7; }
main { max-width: 1120px; margin: 0 auto; padding: 0 1rem 2rem; }
h1 { margin-bottom: 0; }
h2 { margin: 0 0 .4rem; font-size: 1.15rem; }
section, #hint { background: white; border-radius: 8px; padding: 1rem 1.2rem; margin-top: 1rem; }
th { text-align: left; vertical-align: top; padding-right: 1.2rem; white-space: nowrap; }
td { overflow-wrap: anywhere; padding-right: 1.2rem; }
ul { margin: 0; padding-left: 1.2rem; }
.holds { color: #17672f; }
.fails { color: #b3261e; font-weight: bold; }
.component { scroll-margin-top: 100vh; }
.component:not(:target), main:has(.component:target) #hint { display: none; }
main:has(.component:target) svg a text { fill: #99a; }
main:has(.component:target) svg :is(a rect, path) { stroke-opacity: .2; }
"#;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn row(heading: &str, value: &str) -> String {
    format!("<tr><th>{}<td>{}\n", escape(heading), escape(value))
}

fn items(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items = lines.into_iter().map(|line| format!("<li>{}", escape(line.as_ref())));
    format!("<ul>{}</ul>", String::from_iter(items))
}

pub fn html(report: &Report) -> String {
    let mut out = String::from(HEAD);
    for name in report.programs().map(|component| &component.program) {
        let picked = format!("main:has([id=\"{name}\"]:target) svg");
        let _ = writeln!(
            out,
            "{picked} :is(path.to-{name}, .to-{name} rect, .is-{name} rect) {{ stroke: #b3261e; stroke-opacity: 1; }}\n\
             {picked} :is(.to-{name}, .is-{name}) text {{ fill: #112; }}\n\
             {picked} .is-{name} rect {{ stroke-width: 4; }}"
        );
    }
    let (class, verdict) = if report.is_sound() {
        ("holds", "Every invariant holds.")
    } else {
        ("fails", "An invariant FAILS.")
    };
    let _ = write!(
        out,
        "</style>\n<main>\n<h1>Bulkhead audit</h1>\n\
         <p>Planned for {} {} core(s), with one device of each kind. <span class=\"{class}\">{verdict}</span>\n{}\
         <p id=\"hint\">Pick a component to see what its takeover would expose, and all that it can reach.</p>\n",
        report.cpus,
        report.architecture,
        svg(report)
    );
    for component in report.programs() {
        let rows =
            exposure(report, component).into_iter().map(|(heading, value)| row(heading, &value));
        let mappings = component
            .memory
            .iter()
            .map(|it| row(it.access, &format!("{}, {}", it.region, size(it.bytes))));
        let _ = writeln!(
            out,
            "<section class=\"component\" id=\"{0}\"><h2>If {0} is taken over</h2><p>{1}.<table>\n{2}</table>\
             <details><summary>Every mapping of {3}</summary><table>\n{4}</table></details></section>",
            component.program,
            escape(&component.description),
            String::from_iter(rows),
            component.name,
            String::from_iter(mappings)
        );
    }
    out + &summary(report) + "</main>\n</html>\n"
}

fn summary(report: &Report) -> String {
    let mut out = String::from("<section><h2>Invariants</h2><table>\n");
    for invariant in &report.invariants {
        let class = if invariant.holds { "holds" } else { "fails" };
        let _ = writeln!(
            out,
            "<tr><th class=\"{class}\">{class}<td>{}{}",
            invariant.name,
            items(&invariant.breaches)
        );
    }
    out += "</table></section>\n<section><h2>Trusted with all memory</h2><table>\n";
    out.extend(
        report.trusted_code.iter().map(|it| row(&it.name, &format!("sha256:{}", it.code_sha256))),
    );
    out += &row("DMA", &format!("{}. {DMA_WARNING}.", report.dma_holders.join(", ")));
    out += "</table></section>\n<section><h2>Hardening</h2><table>\n";
    out.extend(hardening(report).map(|(name, holders)| row(name, &holders)));
    out +=
        "</table><details><summary>Uses of unsafe in the source of each crate</summary><table>\n";
    out.extend(unsafe_counts(report).map(|(name, count)| row(&name, &count)));
    out += "</table></details></section>\n";
    if let Some(changes) = &report.changes {
        let lines =
            changes.iter().flat_map(describe).chain(changes.is_empty().then(|| "none".into()));
        let _ = writeln!(out, "<section><h2>Changes</h2>{}</section>", items(lines));
    }
    out
}
