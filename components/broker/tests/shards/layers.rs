//! No circle of imports: each module of the broker uses only those that come before it here.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: &str = "counters limits ids violation memory watch cause accounts turn stop message \
    step terms auth input outbox connections transport store shards peers routing \
    bridges egress groups replay publishers subscriptions sessions ingress admin broker";

/// The files of a module, without its tests.
fn files_of(module: &Path) -> Vec<PathBuf> {
    match module.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_of(&entry.unwrap().path())).collect(),
        Err(_) if module.ends_with("tests.rs") => Vec::new(),
        Err(_) => vec![module.into()],
    }
}

/// The modules that a source names after `crate::`, also in a list.
fn imports_of(source: &str) -> Vec<&str> {
    let first_word =
        |path| str::split(str::trim(path), |it: char| !it.is_alphanumeric() && it != '_').next();
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list[..list.find("};").unwrap()].split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(first_word).filter(|word| !word.is_empty()).collect()
}

#[test]
fn a_part_uses_only_the_parts_below_it() {
    let layers = Vec::from_iter(LAYERS.split_whitespace());
    let mut imports = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let module = entry.unwrap().path();
        let name = module.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main", "testing"].contains(&name) {
            continue;
        }
        let layer = layers.iter().position(|it| *it == name);
        let below = &layers[..layer.unwrap_or_else(|| panic!("give `{name}` a place in LAYERS"))];
        for file in files_of(&module) {
            let source = fs::read_to_string(&file).unwrap();
            let leaves_folder =
                if file == module || file.ends_with("mod.rs") { "super::" } else { "super::super" };
            let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            assert!(
                !product.contains(leaves_folder),
                "{file:?} must name other parts by `crate::`"
            );
            for used in imports_of(product) {
                assert!(
                    below.contains(&used),
                    "{file:?} uses `{used}`, which is not below `{name}`"
                );
                imports += 1;
            }
        }
    }
    assert!(imports > layers.len());
}
