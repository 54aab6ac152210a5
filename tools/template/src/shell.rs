//! Running other programs, and writing files.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

static JOBS: OnceLock<u64> = OnceLock::new();
static CLIPPY: OnceLock<PathBuf> = OnceLock::new();

/// Bounds the compilers of each later run of cargo, unless the user has set that number.
pub fn limit_jobs(jobs: u64) {
    if env::var_os("CARGO_BUILD_JOBS").is_none() {
        JOBS.get_or_init(|| jobs);
    }
}

/// Makes each later run of cargo compile the workspace's crates with clippy, which then lints them
/// as it builds them, and fails at a warning.
pub fn compile_with_clippy(driver: PathBuf) {
    CLIPPY.get_or_init(|| driver);
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this lies in tools/")
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

pub fn cargo() -> Command {
    like_cargo(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// For a program that runs cargo.
pub fn like_cargo(program: impl AsRef<OsStr>) -> Command {
    let mut cargo = command(program);
    cargo.envs(JOBS.get().map(|jobs| ("CARGO_BUILD_JOBS", jobs.to_string())));
    if let Some(driver) = CLIPPY.get() {
        cargo.env("RUSTC_WORKSPACE_WRAPPER", driver).env("CLIPPY_ARGS", "--deny=warnings");
    }
    // Cargo describes the package that it runs in these. Build scripts watch some of them, and would
    // run again whenever this is started from somewhere else.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_CFG_", "CARGO_FEATURE_", "OUT_DIR"];
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(&name);
        }
    }
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {}", describe(command)))?;
    ensure!(status.success(), "{} failed", describe(command));
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {}", describe(command)))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed: {errors}", describe(command));
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Runs two jobs at once, each to its end.
pub fn side_by_side<T>(
    aside: impl FnOnce() -> Result<()> + Send,
    main: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let (aside, outcome) = (scope.spawn(aside), main());
        aside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(outcome)
    })
}

/// Becomes the command, so that signals reach it.
pub fn replace_with(command: &mut Command) -> Result<()> {
    Err(command.exec()).with_context(|| format!("cannot start {}", describe(command)))
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" "))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Leaves a file that is already right untouched, so that nothing is rebuilt for it. Otherwise it
/// replaces the file in one step, so that a running program or a reader is not disturbed.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    replace(path, content, |temporary| fs::write(temporary, content))
}

/// Like [`write`], for a copy of a program.
pub fn install(from: &Path, to: &Path) -> Result<()> {
    replace(to, &read(from)?, |temporary| fs::copy(from, temporary).map(drop))
}

fn replace(path: &Path, content: &[u8], make: impl Fn(&Path) -> std::io::Result<()>) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    let temporary = path.with_extension(format!("{}.part", std::process::id()));
    (fs::create_dir_all(path.with_file_name("")))
        .and_then(|()| make(&temporary))
        .and_then(|()| fs::rename(&temporary, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
