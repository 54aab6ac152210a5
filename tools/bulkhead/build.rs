//! Embeds the image template that `BULKHEAD_TEMPLATE` names, or else an empty one.

use std::path::PathBuf;
use std::{env, fs};

const VARIABLE: &str = "BULKHEAD_TEMPLATE";

fn main() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let template = env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(|path| {
        let path = PathBuf::from(path);
        println!("cargo::rerun-if-changed={}", path.display());
        fs::read(&path).unwrap_or_else(|error| {
            panic!("cannot read {} (give {VARIABLE} an absolute path): {error}", path.display())
        })
    });
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out_dir.join("template"), template.unwrap_or_default()).expect("OUT_DIR is writable");
}
