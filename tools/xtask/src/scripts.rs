//! The tests' clients, the examples and the builder's page, in Python and JavaScript. They are
//! copied to `target/scripts`, where their libraries and linters are installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bulkhead_template::shell::{command, output, read, root, run, write};

use crate::{builder, setup};

const PYTHON: &[&str] = &["paho_client.py", "device.py", "webhook_to_sqlite.py"];

fn folder() -> PathBuf {
    root().join("target/scripts")
}

fn tool(program: impl AsRef<Path>) -> Command {
    let mut tool = command(program.as_ref());
    tool.current_dir(folder());
    tool
}

pub fn install() -> Result<()> {
    setup::install(setup::FOR_SCRIPTS)?;
    for source in ["tests/scripts", "examples", builder::SOURCE] {
        for entry in fs::read_dir(root().join(source))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                write(&folder().join(entry.file_name()), &read(&entry.path())?)?;
            }
        }
    }
    once_for("requirements.txt", || {
        if output(command("python3").args(["-c", "import ensurepip"])).is_err() {
            setup::install(&[setup::PYTHON_ENVIRONMENTS])?;
        }
        run(tool("python3").args(["-m", "venv", "--clear", "venv"]))?;
        run(tool(folder().join("venv/bin/pip")).args(["install", "-qr", "requirements.txt"]))
    })?;
    once_for("package-lock.json", || {
        run(tool("npm").args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))
    })
}

/// Does the work, unless it has been done for this content of the file.
fn once_for(file: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let (content, stamp) =
        (read(&folder().join(file))?, folder().join(format!("{file}.installed")));
    if read(&stamp).ok().as_ref() != Some(&content) {
        eprintln!("installing into {}: {file}", folder().display());
        work()?;
    }
    write(&stamp, &content)
}

pub fn lint() -> Result<()> {
    install()?;
    let checks: [(&str, &[&str], &[&str]); 5] = [
        ("venv/bin/ruff", &["format", "--check"], PYTHON),
        ("venv/bin/ruff", &["check"], PYTHON),
        ("venv/bin/mypy", &["--strict", "--untyped-calls-exclude=paho"], PYTHON),
        ("node_modules/.bin/eslint", &["--max-warnings=0", "--ignore-pattern=venv"], &[]),
        ("node_modules/.bin/tsc", &[], &[]),
    ];
    checks.iter().try_for_each(|(program, options, files)| {
        run(tool(folder().join(program)).args(*options).args(*files))
    })
}
