//! Who can reach whom. Names are only letters, digits and dashes, which the planner has checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bulkhead_settings::LinkKind;

use crate::markup::escape;
use crate::route::Route;
use crate::{Component, Report};

const NODE: (usize, usize) = (136, 46);
const CELL: (usize, usize) = (164, 84);
const MARGIN: usize = 16;
/// The height of a line of the caption, and the width that holds a fingerprint.
const CAPTION: (usize, usize) = (760, 20);
/// Any program may list these channels, so their lines are left out until an end is picked.
const SERVICES: [&str; 5] = ["log", "supervision", "settings", "entropy", "clock"];
const COLUMNS: usize = 7;
/// Where the programs stand, so that a message goes along one row and few lines cross.
const GRID: [&[&str]; 7] = [
    &["", "", "", "bridge", "export-nats", "export-http"],
    &["connector", "tls-client"],
    &["dns", "signer", "tls-handshake", "websocket", "telemetry", "entropy"],
    &["netdriver", "netstack", "tls-record", "broker", "dbworker", "blockdriver", "volumes"],
    &["dhcp", "", "login", "supervisor", "config"],
    &["", "", "monitor", "console", "screen"],
    &["", "sntp", "", "", "", "clock"],
];

pub fn dot(report: &Report) -> String {
    let mut out =
        String::from("graph bulkhead {\n  rankdir=LR;\n  node [shape=box, style=filled];\n");
    // Graphviz reads entities and backslashes in a label, and `\l` ends a line.
    let line = |(heading, value): (&str, String)| {
        format!("{heading}: {}\\l", escape(&value).replace('\\', "\\\\"))
    };
    let caption = String::from_iter(report.subject().map(line));
    let _ = writeln!(out, "  label=\"{caption}\";\n  labelloc=t;\n  labeljust=l;");
    let program_of = |name: &str| name.split('.').next().map(String::from).unwrap_or_default();
    let main = main_edges(report);
    for component in &report.components {
        let (name, (badge, colour)) = (&component.name, badge(component));
        let _ = writeln!(out, "  \"{name}\" [label=\"{name}\\n{badge}\", fillcolor=\"{colour}\"];");
        for peer in component.channels.iter().filter(|peer| *peer > name) {
            let is_main = main.contains(&(&*component.program, &*program_of(peer)));
            let style = if is_main { "" } else { " [color=gray80, constraint=false]" };
            let _ = writeln!(out, "  \"{name}\" -- \"{peer}\"{style};");
        }
    }
    out + "}\n"
}

pub(crate) fn badge(component: &Component) -> (String, &'static str) {
    match component {
        Component { dma: true, .. } => ("holds DMA".into(), "#fbd5d0"),
        Component { secrets, .. } if !secrets.is_empty() => (secrets.join(", "), "#fcebb6"),
        Component { supervises, .. } if !supervises.is_empty() => {
            ("restarts others".into(), "#e4dcf7")
        }
        Component { devices, .. } if !devices.is_empty() => (devices.join(", "), "#e3e6ea"),
        Component { program, .. } if LinkKind::of_program(program).is_some() => {
            ("one for each link".into(), "#d6e8fa")
        }
        Component { name, program, .. } if name != program => {
            ("one on each core".into(), "#d6e8fa")
        }
        _ => (String::new(), "#d6e8fa"),
    }
}

/// Both ways round.
fn main_edges(report: &Report) -> BTreeSet<(&str, &str)> {
    let pairs = report.manifests.iter().flat_map(|a| report.manifests.iter().map(move |b| (a, b)));
    let joined = pairs.filter(|(a, b)| {
        a.channels
            .keys()
            .any(|name| !SERVICES.contains(&&**name) && a.end_towards(name, b).is_some())
    });
    joined.map(|(a, b)| (&*a.name, &*b.name)).collect()
}

/// Each program's column and row. Those that the grid lacks go into further rows. Columns and rows
/// that this entry of the boot menu leaves empty are closed up.
fn places(report: &Report) -> BTreeMap<&str, (usize, usize)> {
    let in_grid = |name: &str| {
        let mut rows = GRID.iter().zip(0..);
        rows.find_map(|(row, y)| Some((row.iter().position(|it| *it == name)?, y)))
    };
    let mut spare = (GRID.len()..).flat_map(|y| (0..COLUMNS).map(move |x| (x, y)));
    let names = report.programs().map(|it| &*it.program);
    let places = names.filter_map(|name| Some((name, in_grid(name).or_else(|| spare.next())?)));
    let places = Vec::from_iter(places);
    let (columns, rows): (BTreeSet<usize>, BTreeSet<usize>) = places.iter().map(|it| it.1).unzip();
    let closed_up = |(x, y)| (columns.range(..x).count(), rows.range(..y).count());
    places.into_iter().map(|(name, place)| (name, closed_up(place))).collect()
}

/// The drawing under a caption. Without its first and last lines, it is the drawing alone.
pub fn svg(report: &Report) -> String {
    let (Drawing { svg, width, height }, subject) = (drawing(report), report.subject());
    let top = MARGIN + subject.len() * CAPTION.1;
    let (page_width, page_height) = (width.max(CAPTION.0), top + height);
    let caption = String::from_iter(subject.iter().zip(1..).map(|((heading, value), line)| {
        let (y, value) = (MARGIN / 2 + line * CAPTION.1, escape(value));
        format!("<text x=\"{MARGIN}\" y=\"{y}\" font-size=\"13\" fill=\"#112\">{heading}: {value}</text>")
    }));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {page_width} {page_height}\" font-family=\"sans-serif\">\
         <rect width=\"{page_width}\" height=\"{page_height}\" rx=\"8\" fill=\"white\"/>{caption}\
         <svg y=\"{top}\" width=\"{width}\" height=\"{height}\">\n{svg}</svg></svg>\n"
    )
}

pub(crate) struct Drawing {
    pub svg: String,
    pub width: usize,
    pub height: usize,
}

/// For the element that stands for a program: its own name, and those of its peers.
pub(crate) fn classes(component: &Component) -> String {
    let peers = component.peer_programs().into_iter().map(|peer| format!(" to-{peer}"));
    format!("is-{}{}", component.program, String::from_iter(peers))
}

/// Each line has its ends as classes, and each box is a link to its program's name.
pub(crate) fn drawing(report: &Report) -> Drawing {
    let (places, main) = (places(report), main_edges(report));
    let corner = |name: &str| (MARGIN + places[name].0 * CELL.0, MARGIN + places[name].1 * CELL.1);
    let centre = |name: &str| (corner(name).0 + NODE.0 / 2, corner(name).1 + NODE.1 / 2);
    let (width, height) = places.keys().map(|name| corner(name)).fold((0, 0), |most, (x, y)| {
        (most.0.max(x + NODE.0 + MARGIN), most.1.max(y + NODE.1 + MARGIN))
    });
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"sans-serif\" text-anchor=\"middle\">\n\
         <title>The components, and the channels between them</title>\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"white\"/>\n"
    );
    for component in report.programs() {
        let from = &*component.program;
        for to in component.peer_programs().into_iter().filter(|to| *to > from) {
            let others = places.keys().filter(|name| ![from, to].contains(name));
            let boxes = Vec::from_iter(others.map(|name| centre(name)));
            let path = Route::between(centre(from), centre(to), &boxes, NODE, (width, height));
            let stroke = if main.contains(&(from, to)) { "#667" } else { "none" };
            let _ = writeln!(
                out,
                "<path class=\"to-{from} to-{to}\" d=\"{path}\" fill=\"none\" stroke=\"{stroke}\" stroke-width=\"1.5\"/>"
            );
        }
    }
    for component in report.programs() {
        let (name, (badge, colour)) = (&component.program, badge(component));
        let ((x, y), (middle, _), (node_width, node_height)) = (corner(name), centre(name), NODE);
        let (classes, badge) = (classes(component), escape(&badge));
        let _ = writeln!(
            out,
            "<a href=\"#{name}\" class=\"{classes}\">\
             <rect x=\"{x}\" y=\"{y}\" width=\"{node_width}\" height=\"{node_height}\" rx=\"6\" fill=\"{colour}\" stroke=\"#667\"/>\
             <text x=\"{middle}\" y=\"{}\" font-size=\"14\" fill=\"#112\">{name}</text>\
             <text x=\"{middle}\" y=\"{}\" font-size=\"11\" fill=\"#445\">{badge}</text></a>",
            y + if badge.is_empty() { 28 } else { 20 },
            y + 37
        );
    }
    Drawing { svg: out + "</svg>\n", width, height }
}
