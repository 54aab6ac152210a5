//! Counts `unsafe` in the source of each crate that goes into the image, for the audit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use proc_macro2::{TokenStream, TokenTree};
use serde_json::Value;

use crate::shell::{self, cargo, output};

/// For those of the workspace's packages and all that they link, on any of the image's targets.
pub fn count(packages: &[String]) -> Result<String> {
    let mut tree = cargo();
    tree.args(["tree", "--edges=normal,no-proc-macro", "--prefix=none", "--all-features"]);
    for target in ["x86_64-unknown-none", "aarch64-unknown-none", "aarch64-unknown-uefi"] {
        tree.args(["--target", target]);
    }
    let tree = output(tree.args(packages.iter().map(|name| format!("--package={name}"))))?;
    let linked: BTreeSet<_> = tree.lines().filter_map(name_and_version).collect();

    let metadata = output(cargo().args(["metadata", "--format-version=1", "--all-features"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut counts = BTreeMap::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let [name, version, manifest] =
            ["name", "version", "manifest_path"].map(|key| package[key].as_str().unwrap_or(""));
        if linked.contains(&(name, version)) {
            counts.insert((name, version), in_folder(&Path::new(manifest).with_file_name("src"))?);
        }
    }
    Ok(counts
        .iter()
        .map(|((name, version), count)| format!("{name} {version} {count}\n"))
        .collect())
}

fn name_and_version(line: &str) -> Option<(&str, &str)> {
    let mut words = line.split(' ');
    Some((words.next()?, words.next()?.strip_prefix('v')?))
}

fn in_folder(folder: &Path) -> Result<usize> {
    let mut count = 0;
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir() {
            count += in_folder(&path)?;
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let tokens = String::from_utf8(shell::read(&path)?)?.parse();
            count += in_tokens(tokens.map_err(|_| anyhow!("{} is no Rust", path.display()))?);
        }
    }
    Ok(count)
}

fn in_tokens(tokens: TokenStream) -> usize {
    let count = |token| match token {
        TokenTree::Group(group) => in_tokens(group.stream()),
        TokenTree::Ident(word) => usize::from(word == "unsafe"),
        _ => 0,
    };
    tokens.into_iter().map(count).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_keyword_counts() {
        let source =
            "// unsafe\n#![deny(unsafe_code)] unsafe fn f() { g(\"unsafe\", unsafe { 1 }) }";
        assert_eq!(super::in_tokens(source.parse().unwrap()), 2);
    }
}
