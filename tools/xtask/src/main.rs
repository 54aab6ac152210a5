//! `cargo xtask`: everything that takes more than plain `cargo`, with the set-up that it needs.

mod bench;
mod census;
mod cross;
mod elf;
mod fuzz;
mod scripts;
mod setup;
mod shell;
mod template;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bulkhead_bundle::Architecture;
use clap::Parser;

use cross::Cross;
use shell::{cargo, root, run, target_dir};
use template::Contents;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, runs and tests Bulkhead")]
enum Task {
    /// Builds, makes a demo site, boots it in QEMU and prints client commands
    Run {
        /// Passed on to `bulkhead run`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Runs every test: on the host, under loom, and in booted images
    Test,
    /// Fuzzes components and parsers, and shows executions, coverage and findings
    Fuzz(fuzz::Options),
    /// Runs the whole system on virtual time through seeded faults. See `simulate --help`
    #[command(disable_help_flag = true)]
    Simulate {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Measures the native rig and the image beside other brokers. See `bench --help`
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Builds target/dist/bulkhead, which carries the image template
    Dist,
    /// Runs rustfmt, clippy for every target, cargo-deny, and the linters of the tests' scripts
    Lint,
    /// Fetches RustSec's advisories, and looks for them among the dependencies
    Advisories,
    /// Builds what the tests of booted images need. They call this themselves
    TestImages,
}

fn main() -> ExitCode {
    let is_wrapper = std::env::var_os(fuzz::AS_WRAPPER).is_some();
    let outcome = if is_wrapper { fuzz::wrap_rustc() } else { perform(Task::parse()) };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Run { options } => run_demo(&options),
        Task::Test => test(),
        Task::Dist => dist().map(|binary| println!("{}", binary.display())),
        Task::Fuzz(options) => fuzz::fuzz(&options),
        Task::Simulate { options } => simulate(&options),
        Task::Bench { options } => bench::bench(&options),
        Task::Lint => lint(),
        Task::Advisories => deny(&["advisories"]),
        Task::TestImages => prepare_tests().and_then(|()| dist().map(drop)),
    }
}

fn dist() -> Result<PathBuf> {
    let template = template::build(&Cross::set_up()?, Contents::Product)?;
    let mut build = cargo();
    run(build
        .args(["build", "--release", "--package=bulkhead"])
        .env("BULKHEAD_TEMPLATE", template))?;
    let binary = root().join("target/dist/bulkhead");
    shell::install(&target_dir().join("release/bulkhead"), &binary)?;
    Ok(binary)
}

fn run_demo(options: &[String]) -> Result<()> {
    setup::install(setup::TO_RUN)?;
    if options.iter().any(|option| option.ends_with("aarch64")) {
        setup::install(setup::TO_RUN_ARM)?;
    }
    let (bulkhead, site) = (dist()?, root().join("target/demo-site"));
    if !site.exists() {
        run(shell::command(&bulkhead).arg("init").arg(&site))?;
    }
    shell::replace_with(shell::command(&bulkhead).arg("run").arg("--site").arg(&site).args(options))
}

fn simulate(options: &[String]) -> Result<()> {
    let mut simulator = cargo();
    simulator.args(["run", "--profile=simulation", "--package=bulkhead-simulator", "--"]);
    shell::replace_with(simulator.args(options))
}

fn prepare_tests() -> Result<()> {
    setup::install(&[setup::TO_RUN, setup::TO_RUN_ARM, setup::TO_TEST].concat())?;
    scripts::install()?;
    template::build(&Cross::set_up()?, Contents::KernelProbe).map(drop)
}

fn test() -> Result<()> {
    prepare_tests()?;
    // Cargo builds the command for its own tests anyway, so the others use that build too.
    run(cargo()
        .args(["test", "--workspace", "--no-fail-fast"])
        .env("BULKHEAD_TEMPLATE", template::build(&Cross::set_up()?, Contents::Product)?)
        .env("BULKHEAD", target_dir().join("debug/bulkhead")))?;
    run(loom("test").arg("--release"))
}

fn loom(verb: &str) -> std::process::Command {
    let mut command = cargo();
    command.args([verb, "--package=bulkhead-ipc", "--test=wakeups"]).env("RUSTFLAGS", "--cfg loom");
    command.arg("--target-dir").arg(target_dir().join("loom"));
    command
}

fn deny(checks: &[&str]) -> Result<()> {
    let program = setup::prebuilt_cargo_tool(("cargo-deny", "0.19.0"))?;
    run(shell::like_cargo(program).arg("check").args(checks))
}

fn lint() -> Result<()> {
    const STRICT: [&str; 2] = ["--", "--deny=warnings"];
    let cross = Cross::set_up()?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    scripts::lint()?;
    deny(&["bans", "licenses", "sources"])?;
    run(cargo().args(["clippy", "--workspace", "--all-targets"]).args(STRICT))?;
    run(loom("clippy").args(STRICT))?;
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
    run(cross.standalone("clippy", &cross::BIOS_LOADER).args(STRICT))
}
