//! The two rules of the source that visibility cannot express: who may call whom, and who may write
//! which table.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A module may name only those after it.
const ORDER: &[&str] = &[
    "worker",
    "admin",
    "upload",
    "commit",
    "pace",
    "closed",
    "shards",
    "shards::shard",
    "exports",
    "exports::export",
    "feed",
    "maintenance",
    "monitor",
    "store",
    "store::record",
    "store::inspect",
    "store::inspect::links",
    "store::inspect::search",
    "store::inspect::warnings",
    "store::inspect::usage",
    "store::inspect::retained",
    "store::inspect::sessions",
    "store::inspect::inspector",
    "store::dispatch",
    "store::imports",
    "store::identities",
    "store::sweep",
    "store::ledger",
    "store::departures",
    "store::groups",
    "store::links",
    "store::links::bridges",
    "store::links::exports",
    "store::links::refused",
    "store::links::upkeep",
    "store::publish",
    "store::members",
    "store::sessions",
    "store::sessions::groups",
    "store::sessions::charges",
    "store::sessions::review",
    "store::sessions::subscriptions",
    "store::sessions::shapes",
    "store::sessions::index",
    "store::sessions::leases",
    "store::endings",
    "store::wills",
    "store::connection_wills",
    "store::queues",
    "store::queues::export",
    "store::queues::set_aside",
    "store::queues::link",
    "store::queues::fetch",
    "store::queues::merge",
    "store::queues::scans",
    "store::queues::queue",
    "store::logs",
    "store::logs::cursor",
    "store::logs::entry",
    "store::retained",
    "store::telemetry",
    "store::receipts",
    "store::mergers",
    "store::shares",
    "store::policy",
    "store::routes",
    "store::messages",
    "store::owners",
    "store::contributions",
    "store::transaction",
    "store::accounts",
    "store::pressure",
    "store::space",
    "store::schedule",
    "store::memory",
    "store::request",
    "store::reply",
    "store::delivery",
    "store::key",
    "store::columns",
    "counters",
];

/// Each part of the store, and a table that it writes.
const WRITERS: &[(&str, &str)] = &[
    ("connection_wills", "connection_will"),
    ("contributions", "contribution"),
    ("endings", "ending"),
    ("imports", "import"),
    // Only the column that marks an unclaimed session.
    ("imports", "session"),
    ("ledger", "ledger"),
    ("logs", "cursor"),
    ("logs", "entry"),
    ("logs", "log"),
    ("mergers", "merger"),
    ("messages", "message"),
    ("messages", "shared"),
    ("owners", "owner"),
    ("queues", "abandoned"),
    ("queues", "link"),
    ("queues", "queue"),
    ("queues", "scan"),
    // Only the columns with the queue's totals.
    ("queues", "session"),
    ("queues", "set_aside"),
    ("receipts", "receipt"),
    ("retained", "retained"),
    ("sessions", "review"),
    ("sessions", "session"),
    ("sessions", "shape"),
    // Only the column with the digest of the settings.
    ("sessions", "state"),
    ("sessions", "subscription"),
    ("telemetry", "unlogged"),
    ("transaction", "state"),
    // Only the column with the will's origin.
    ("wills", "session"),
    ("wills", "will"),
];

/// The source of each module, without its tests.
fn modules() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut paths, mut modules) = (vec![root.clone()], BTreeMap::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let name = file.trim_end_matches(".rs").trim_end_matches("/mod").replace('/', "::");
        let source = fs::read_to_string(&path).unwrap();
        modules.insert(name, source.split("#[cfg(test)]\nmod tests").next().unwrap().into());
    }
    modules.retain(|name, _| {
        !["lib", "main", "store::testing"].contains(&name.as_str())
            && !name.starts_with("store::tests")
    });
    modules
}

/// The place in `ORDER` of the innermost module on a path.
fn rank(path: &str) -> usize {
    match (ORDER.iter().position(|&module| module == path), path.rsplit_once("::")) {
        (Some(rank), _) => rank,
        (None, Some((parent, _))) => rank(parent),
        (None, None) => panic!("`{path}` is in no module of ORDER"),
    }
}

/// Those that follow `crate::`, with `a::{b, c}` as `a::b` and `a::c`.
fn paths_in(source: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let end = rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap();
        match (&rest[..end], rest[end..].strip_prefix('{')) {
            (path, None) => paths.push(path.into()),
            (prefix, Some(list)) => {
                let names = list[..list.find('}').unwrap()].split(',').map(str::trim);
                paths.extend(names.filter(|it| !it.is_empty()).map(|it| format!("{prefix}{it}")));
            }
        }
    }
    paths
}

#[test]
fn a_module_names_only_those_after_it() {
    for (module, source) in modules() {
        assert!(ORDER.contains(&module.as_str()), "give `{module}` a place in ORDER");
        assert!(!source.contains("super::"), "in `{module}`, start paths with `crate::`");
        for path in paths_in(&source) {
            assert!(rank(&path) > rank(&module), "`{module}` may not use `{path}`");
        }
    }
}

#[test]
fn a_part_writes_only_its_own_tables() {
    let modules = modules();
    let mut writers = Vec::new();
    for (module, source) in &modules {
        let part = module.split("::").nth(1).unwrap_or(module);
        for verb in [" INTO ", "\"UPDATE ", "DELETE FROM "] {
            let tables = source.split(verb).skip(1).map(|rest| rest.split(' ').next().unwrap());
            writers.extend(tables.map(|table| (part, table)));
        }
    }
    writers.sort_unstable();
    writers.dedup();
    assert_eq!(writers, WRITERS);
}
