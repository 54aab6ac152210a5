//! The one program that holds every target.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::setup;
use crate::shell::{self, output, run, target_dir};

const CARGO_FUZZ: (&str, &str) = ("cargo-fuzz", "0.13.1");

pub fn folder() -> PathBuf {
    target_dir().join("fuzz")
}

pub struct Engine {
    pub program: PathBuf,
}

impl Engine {
    pub fn for_fuzzing() -> Result<Self> {
        // SQLite and ring are watched too, but their branches do not guide the search.
        Self::build("address", |build| build.env("CFLAGS", "-fsanitize=address"))
    }

    pub fn for_counting_lines() -> Result<Self> {
        Self::build("none", |build| build.env("RUSTFLAGS", "-Cinstrument-coverage"))
    }

    fn build(sanitizer: &str, adjust: fn(&mut Command) -> &mut Command) -> Result<Self> {
        setup::install(&[setup::TO_BUILD, setup::TO_FUZZ].concat())?;
        let builds = folder().join(format!("sanitizer-{sanitizer}"));
        let mut build = shell::like_cargo(setup::cargo_tool(CARGO_FUZZ)?);
        build.args(["build", "--fuzz-dir=tests/fuzz", "--features=engine", "--debug-assertions"]);
        build
            .args(["--release", "--codegen-units=16", "--sanitizer", sanitizer, "--target-dir"])
            .arg(&builds);
        run(adjust(build.env("RUSTC_BOOTSTRAP", "1").env("CC", "clang")))?;
        Ok(Self { program: builds.join(setup::about_rustc("host")?).join("release/fuzz") })
    }

    pub fn command(&self, target: &str) -> Command {
        let mut command = shell::command(&self.program);
        // The targets count what components hold, and a life that is cut short frees nothing.
        command.env(
            "ASAN_OPTIONS",
            "detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=64",
        );
        command.env("BULKHEAD_FUZZ_TARGET", target).args(["-timeout=30", "-rss_limit_mb=4096"]);
        command
    }

    /// The folder of a target's seeds, and of all that earlier runs have kept.
    pub fn corpus(&self, target: &str) -> Result<PathBuf> {
        let corpus = folder().join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut write_seeds = self.command(target);
        write_seeds.env("LLVM_PROFILE_FILE", "/dev/null");
        output(write_seeds.env("BULKHEAD_FUZZ_SEEDS", &corpus))?;
        Ok(corpus)
    }
}
