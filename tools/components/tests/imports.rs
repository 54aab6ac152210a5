//! No two modules with the same parent use each other, directly or by way of others. So each module
//! can be read, tested and changed knowing only those below it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// A module or an item, by its names from the crate's root.
type Name = Vec<String>;

/// The folder of each crate's root module.
fn find_crates(folder: &Path, crates: &mut Vec<PathBuf>) {
    if folder.join("Cargo.toml").is_file() && folder.join("src").is_dir() {
        crates.push(folder.join("src"));
    }
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.file_type().unwrap().is_dir() && name != "target" && !name.starts_with('.') {
            find_crates(&entry.path(), crates);
        }
    }
}

/// The code of each module in a build for one architecture, without comments and unit tests.
fn read_modules(
    path: &Path,
    architecture: &str,
    mut module: Name,
    modules: &mut BTreeMap<Name, String>,
) {
    match path.file_stem().unwrap().to_str().unwrap() {
        "tests" | "testing" | "bin" => return,
        "src" | "lib" | "main" | "mod" => {}
        // A `#[path]` attribute picks one of them.
        name if name == architecture => module.push("arch".into()),
        name if ARCHITECTURES.contains(&name) => return,
        name => module.push(name.into()),
    }
    if let Ok(entries) = fs::read_dir(path) {
        entries.for_each(|entry| {
            read_modules(&entry.unwrap().path(), architecture, module.clone(), modules)
        });
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path).unwrap();
        let lines = source.lines().take_while(|line| *line != "mod tests {");
        let code = lines.filter(|line| !line.trim_start().starts_with("//"));
        modules.entry(module).or_default().extend(code.flat_map(|line| [line, "\n"]));
    }
}

/// Every path of two or more names, with `a::{b, c}` as `a::b` and `a::c`.
fn paths_in(code: &str) -> Vec<Name> {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let (mut paths, mut prefixes) = (Vec::new(), vec![String::new()]);
    for piece in code.split_inclusive(|c| !is_in_path(c)) {
        let prefix = prefixes.last().unwrap();
        let path = format!("{prefix}{}", piece.trim_end_matches(|c| !is_in_path(c)));
        if piece.ends_with("::{") {
            prefixes.push(path);
            continue;
        }
        if path.contains("::") && path != *prefix {
            paths.push(path.split("::").map(String::from).collect());
        }
        if piece.ends_with('}') && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    paths
}

/// What `module` means by `path`.
fn absolute(module: &[String], path: &[String]) -> Name {
    let mut name = module.to_vec();
    for step in path {
        match step.as_str() {
            "crate" => name.clear(),
            "super" => _ = name.pop(),
            "self" => {}
            _ => name.push(step.clone()),
        }
    }
    name
}

/// Where a name comes from, if the module that it leads to has only imported it.
fn origin(modules: &BTreeMap<Name, String>, name: &[String]) -> Option<Name> {
    let depth = (0..name.len()).find(|&depth| !modules.contains_key(&name[..=depth]))?;
    let statements = modules.get(&name[..depth])?.split("use ").skip(1);
    let imports = statements.flat_map(|rest| paths_in(&rest[..=rest.find(';').unwrap_or(0)]));
    imports.map(|path| absolute(&name[..depth], &path)).find(|import| match import.split_last() {
        // `use module::*`
        Some((last, module)) if last.is_empty() => {
            modules.get(module).is_some_and(|code| defines(code, &name[depth]))
        }
        _ => import.last() == Some(&name[depth]),
    })
}

fn defines(code: &str, item: &str) -> bool {
    let heads = code.lines().filter_map(|line| line.strip_prefix("pub "));
    heads
        .flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_').take(3))
        .any(|it| it == item)
}

/// Each use of a module by its sibling that is part of a circle.
fn circles(modules: &BTreeMap<Name, String>) -> BTreeSet<(Name, Name)> {
    let mut uses = BTreeSet::new();
    for (module, code) in modules {
        for path in paths_in(code).iter().filter(|it| ["crate", "super"].contains(&&*it[0])) {
            let named = absolute(module, path);
            let used = origin(modules, &named).unwrap_or(named);
            if let Some(fork) = module.iter().zip(&used).position(|(a, b)| a != b) {
                uses.insert((module[..=fork].to_vec(), used[..=fork].to_vec()));
            }
        }
    }
    // A use is in no circle if nothing uses its user, or if what it uses needs nothing.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = uses.iter().cloned().unzip();
        if uses.extract_if(.., |(a, b)| !used.contains(a) || !users.contains(b)).count() == 0 {
            return uses;
        }
    }
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let (mut crates, mut found) = (Vec::new(), BTreeSet::new());
    find_crates(bulkhead_components::root(), &mut crates);
    assert!(crates.len() > bulkhead_components::all().len());
    for (folder, architecture) in crates.iter().flat_map(|it| ARCHITECTURES.map(|name| (it, name)))
    {
        let mut modules = BTreeMap::new();
        read_modules(folder, architecture, Name::new(), &mut modules);
        for (user, used) in circles(&modules) {
            let (user, used) = (user.join("::"), used.join("::"));
            found.insert(format!("{}: {user} uses {used}", folder.display()));
        }
    }
    assert!(found.is_empty(), "move what these modules share into one below them: {found:#?}");
}

#[test]
fn a_circle_is_found_through_lists_reexports_globs_and_submodules() {
    let with = |last: &str| {
        let sources = [
            ("", "pub use a::Item; pub use b::*; pub use d::*;"),
            ("a", "use crate::{b::{self, Other}, d};"),
            ("b", "pub struct Other;"),
            ("b inner", "fn f() { super::super::c::g() }"),
            ("c", last),
            ("d", "pub const LIMIT: u8 = 1;"),
        ];
        let name = |words: &str| words.split_whitespace().map(String::from).collect();
        circles(&sources.into_iter().map(|(words, code)| (name(words), code.into())).collect())
    };
    assert_eq!(with("use crate::Item;").len(), 3);
    assert_eq!(with("use crate::Other;").len(), 2);
    assert_eq!(with("use crate::{LIMIT, d::Item};").len(), 0);
}
