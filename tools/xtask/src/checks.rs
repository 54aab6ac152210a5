//! `cargo xtask test` and `cargo xtask lint`.
//!
//! Compiling `core` for a target keeps only one CPU busy. So the work for the host runs beside that
//! for the image, if the machine has the memory for both.

use std::process::Command;

use anyhow::Result;
use bulkhead_bundle::Architecture;
use bulkhead_template::cross::{self, Cross};
use bulkhead_template::shell::{self, cargo, run, side_by_side, target_dir};
use bulkhead_template::{self as template, Contents, prerequisites};

use crate::capacity::Capacity;
use crate::dist;
use crate::signer::Signer;
use crate::template::{Signed, write_template};
use crate::{bench, builder, scripts, setup};

const STRICT: [&str; 2] = ["--", "--deny=warnings"];
const NEXTEST: (&str, &str) = ("cargo-nextest", "0.9.132");
/// With this variable, the soak tests run their full length.
const LONG: &str = "BULKHEAD_LONG_TESTS";

fn set_up_tests() -> Result<()> {
    setup::install(&[setup::TO_RUN, setup::TO_RUN_ARM, setup::TO_TEST].concat())?;
    setup::nats_server()?;
    scripts::install()
}

/// Both templates and the builder's page.
fn build_for_tests(cross: &Cross) -> Result<Signed> {
    write_template(cross, Contents::KernelProbe)?;
    let signed = Signed::build(cross, &Signer::open(None)?)?;
    builder::write(cross, &signed).map(|_| signed)
}

pub fn prepare_test_images() -> Result<()> {
    set_up_tests()?;
    dist::command(&build_for_tests(&setup::cross()?)?).map(drop)
}

#[derive(clap::Args)]
pub struct TestOptions {
    /// Run the soak tests at their full length
    #[arg(long)]
    long: bool,
    /// Also make every check of `lint`. Clippy does the building, so nothing is compiled twice
    #[arg(long)]
    lint: bool,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn test(TestOptions { long, lint, filters }: &TestOptions) -> Result<()> {
    let (cross, capacity) = (setup::cross()?, Capacity::of_this_machine()?);
    shell::limit_jobs(capacity.build_jobs());
    let nextest = setup::installed_or_prebuilt_cargo_tool(NEXTEST)?;
    if *lint {
        lint_without_compiling()?;
        shell::compile_with_clippy(prerequisites::sysroot()?.join("bin/clippy-driver"));
    }
    let product = run_both(
        &capacity,
        || {
            set_up_tests()?;
            // `--all-targets` would also link an empty benchmark for each library.
            run(cargo().args(["build", "--workspace", "--lib", "--bins", "--tests", "--bench=*"]))?;
            if *lint {
                lint_peers()?;
            }
            run(&mut loom("test"))
        },
        || build_for_tests(&cross),
    )?;
    let mut tests = shell::like_cargo(nextest);
    tests.args(["nextest", "run", "--workspace"]).args(filters).envs(product.variables());
    tests.arg(format!("--test-threads={}", capacity.test_threads()));
    // Cargo builds the command for its own tests anyway, so the others use that build too.
    tests.env("BULKHEAD", target_dir().join("debug/bulkhead"));
    tests.env("NATS_SERVER", setup::nats_server()?);
    run(tests.envs(long.then_some((LONG, "1"))))?;
    if !filters.is_empty() {
        return Ok(());
    }
    // Nextest leaves out the examples in documentation.
    run(cargo().args(["test", "--quiet", "--workspace", "--doc"]).envs(product.variables()))
}

fn run_both<T>(
    capacity: &Capacity,
    for_host: impl FnOnce() -> Result<()> + Send,
    for_image: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if capacity.fits_two_builds() {
        return side_by_side(for_host, for_image);
    }
    for_host()?;
    for_image()
}

fn loom(verb: &str) -> Command {
    let mut command = cargo();
    command.args([verb, "--package=bulkhead-ipc", "--test=wakeups"]).env("RUSTFLAGS", "--cfg loom");
    command.arg("--target-dir").arg(target_dir().join("loom"));
    command
}

pub fn deny(checks: &[&str]) -> Result<()> {
    let program = setup::prebuilt_cargo_tool(("cargo-deny", "0.19.0"))?;
    run(shell::like_cargo(program).arg("check").args(checks))
}

pub fn lint() -> Result<()> {
    let (cross, capacity) = (setup::cross()?, Capacity::of_this_machine()?);
    shell::limit_jobs(capacity.build_jobs());
    lint_without_compiling()?;
    run_both(&capacity, lint_host, || lint_image(&cross))
}

fn lint_without_compiling() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    scripts::lint()?;
    deny(&["bans", "licenses", "sources"])
}

fn lint_host() -> Result<()> {
    run(cargo().args(["clippy", "--workspace", "--all-targets"]).args(STRICT))?;
    lint_peers()?;
    run(loom("clippy").args(STRICT))
}

fn lint_peers() -> Result<()> {
    run(cargo().arg("clippy").args(bench::NATS_PUBLISHER).args(STRICT))
}

fn lint_image(cross: &Cross) -> Result<()> {
    let manifests =
        [template::manifests(Contents::Product)?, template::manifests(Contents::KernelProbe)?];
    for architecture in Architecture::ALL {
        run(cross.components("clippy", architecture, &manifests.concat())?.args(STRICT))?;
        for program in [
            cross::kernel(architecture),
            cross::uefi_loader(architecture),
            cross::uefi_selector(architecture),
        ] {
            run(cross.standalone("clippy", &program).args(STRICT))?;
        }
    }
    run(cross.standalone("clippy", &cross::BIOS_LOADER).args(STRICT))?;
    run(cross.web_assembly("clippy", builder::PACKAGE).args(STRICT))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use serde_json::Value;

    use super::*;

    fn has_tests(path: &Path) -> bool {
        match fs::read_dir(path) {
            Ok(mut entries) => entries.any(|entry| has_tests(&entry.unwrap().path())),
            Err(_) => fs::read_to_string(path).is_ok_and(|text| text.contains("#[test]")),
        }
    }

    /// `test = false` saves building an empty binary, and would pass over a later test in silence.
    #[test]
    fn no_library_with_unit_tests_has_them_switched_off() {
        let metadata = shell::output(cargo().args(["metadata", "--no-deps", "--format-version=1"]));
        let metadata: Value = serde_json::from_str(&metadata.unwrap()).unwrap();
        let packages = metadata["packages"].as_array().unwrap();
        for target in packages.iter().flat_map(|it| it["targets"].as_array().unwrap()) {
            if target["kind"][0] == "lib" && target["test"] == false {
                let source = Path::new(target["src_path"].as_str().unwrap()).parent().unwrap();
                assert!(!has_tests(source), "remove `test = false` for {}", source.display());
            }
        }
    }
}
