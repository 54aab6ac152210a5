//! The audit as one page. It has no script: picking a component is following a link to its section.

use std::fmt::Write;

use crate::Report;
use crate::graph::{Drawing, badge, classes, drawing};
use crate::markup::escape;
use crate::text::{DMA_WARNING, describe, exposure, hardening, outbound, size, unsafe_counts};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"#;
const STYLE: &str = include_str!("page.css");
/// In a narrower window the graph scrolls, because its labels would get too small.
const MIN_GRAPH_PERCENT: usize = 92;

fn row(heading: &str, value: &str) -> String {
    format!("<tr><th>{}<td>{}\n", escape(heading), escape(value))
}

fn items(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items = lines.into_iter().map(|line| format!("<li>{}", escape(line.as_ref())));
    format!("<ul>{}</ul>", String::from_iter(items))
}

/// Each program's colour, and what stands out while it is picked.
fn program_styles(report: &Report) -> String {
    let rules = report.programs().map(|component| {
        let (name, (_, colour)) = (&component.program, badge(component));
        let picked = format!("main:has([id=\"{name}\"]:target)");
        format!(
            ".is-{name} {{ --colour: {colour}; }}\n\
             {picked} #graph :is(path.to-{name}, .to-{name} rect, .is-{name} rect) {{ stroke: var(--fails); stroke-opacity: 1; }}\n\
             {picked} #graph :is(.to-{name}, .is-{name}) text {{ fill: var(--ink); }}\n\
             {picked} #graph .is-{name} rect {{ stroke-width: 4; }}\n\
             {picked} #list :is(.to-{name}, .is-{name}) {{ box-shadow: 0 0 0 2px var(--fails); }}\n"
        )
    });
    rules.collect()
}

/// The graph's boxes, for a narrow screen.
fn program_list(report: &Report) -> String {
    let links = report.programs().map(|component| {
        let (name, classes, badge) = (&component.program, classes(component), badge(component).0);
        format!(
            "<a href=\"#{name}\" class=\"{classes}\">{name}<small>{}</small></a>\n",
            escape(&badge)
        )
    });
    links.collect()
}

pub fn html(report: &Report) -> String {
    let (class, verdict) = if report.is_sound() {
        ("holds", "Every invariant holds.")
    } else {
        ("fails", "An invariant FAILS.")
    };
    let Drawing { svg, width, .. } = drawing(report);
    let mut out = format!(
        "{HEAD}<title>Bulkhead audit of {image}</title>\n<style>\n{STYLE}{styles}\
         svg {{ min-width: {min_width}px; max-width: {width}px; }}\n</style>\n\
         <main>\n<h1>Bulkhead audit</h1>\n<p class=\"{class}\">{verdict}</p>\n<table>\n{subject}</table>\n\
         <div id=\"graph\">{svg}</div>\n<nav id=\"list\" aria-label=\"Components\">\n{list}</nav>\n\
         <p id=\"hint\">Pick a component to see what its takeover would expose, and all that it can reach.</p>\n",
        image = escape(&report.image),
        styles = program_styles(report),
        min_width = width * MIN_GRAPH_PERCENT / 100,
        subject = String::from_iter(report.subject().map(|(heading, value)| row(heading, &value))),
        list = program_list(report),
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
             <details><summary>Every mapping of {3}</summary><table>\n{4}</table></details>\
             <a class=\"back\" href=\"#list\">All components</a></section>",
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
    out += "</table></section>\n<section><h2>Connecting outwards</h2><table>\n";
    out.extend(outbound(report).map(|(heading, value)| row(heading, &value)));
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
