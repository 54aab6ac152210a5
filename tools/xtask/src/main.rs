//! `cargo xtask`: everything that takes more than plain `cargo`, with the set-up that it needs.

mod bench;
mod builder;
mod capacity;
mod checks;
mod dist;
mod fuzz;
mod programs;
mod reproduce;
mod sbom;
mod scripts;
mod setup;
mod signer;
mod template;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bulkhead_template::shell::{self, cargo, root, run};
use clap::Parser;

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
    Test(checks::TestOptions),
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
    /// Builds target/dist/bulkhead, which carries the image template, the browser builder and a signed release
    Dist {
        /// A secret key from `minisign -G` [default: one that is made in target/]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Installs the last commit with `cargo install` in another folder, and compares the templates
    Reproduce,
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
    programs::refresh()?;
    match task {
        Task::Run { options } => run_demo(&options),
        Task::Test(options) => checks::test(&options),
        Task::Dist { key } => dist::release(key.as_deref()),
        Task::Reproduce => reproduce::reproduce(),
        Task::Fuzz(options) => fuzz::fuzz(&options),
        Task::Simulate { options } => simulate(&options),
        Task::Bench { options } => bench::bench(&options),
        Task::Lint => checks::lint(),
        Task::Advisories => checks::deny(&["advisories"]),
        Task::TestImages => checks::prepare_test_images(),
    }
}

fn run_demo(options: &[String]) -> Result<()> {
    setup::install(setup::TO_RUN)?;
    if options.iter().any(|option| option.ends_with("aarch64")) {
        setup::install(setup::TO_RUN_ARM)?;
    }
    let (bulkhead, site) = (dist::local_command()?, root().join("target/demo-site"));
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
