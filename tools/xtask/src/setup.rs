//! Installs what is missing on this machine, and says so.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::shell::{command, output, run, target_dir};

/// A program or a file, and the Debian package that has it.
pub type Need = (&'static str, &'static str);

pub const TO_BUILD: &[Need] = &[("clang", "clang"), ("llvm-ar", "llvm")];
pub const TO_RUN: &[Need] =
    &[("qemu-system-x86_64", "qemu-system-x86"), ("mosquitto_pub", "mosquitto-clients")];
pub const TO_RUN_ARM: &[Need] = &[
    ("qemu-system-aarch64", "qemu-system-arm"),
    ("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd", "qemu-efi-aarch64"),
];
pub const TO_TEST: &[Need] = &[
    ("/usr/share/ovmf/OVMF.fd", "ovmf"),
    ("openssl", "openssl"),
    ("xorriso", "xorriso"),
    ("sgdisk", "gdisk"),
    ("sqlite3", "sqlite3"),
    ("chromium", "chromium"),
    ("dot", "graphviz"),
    ("ip", "iproute2"),
    ("dnsmasq", "dnsmasq-base"),
    ("nft", "nftables"),
];

pub const FOR_SCRIPTS: &[Need] = &[("python3", "python3"), ("node", "nodejs"), ("npm", "npm")];
/// Debian keeps this part of Python in a package of its own.
pub const PYTHON_ENVIRONMENTS: Need = ("/usr/share/doc/python3-venv/copyright", "python3-venv");

fn is_present(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.any(|folder| folder.join(name).is_file())
}

pub fn install(needs: &[Need]) -> Result<()> {
    let (missing, packages): (Vec<_>, Vec<_>) =
        needs.iter().copied().filter(|(name, _)| !is_present(name)).unzip();
    if missing.is_empty() {
        return Ok(());
    }
    if !is_present("apt-get") {
        bail!("install {} (on Debian: {}), and try again", missing.join(", "), packages.join(" "));
    }
    eprintln!("installing with apt-get: {}", packages.join(" "));
    let is_root = output(command("id").arg("-u"))? == "0";
    let apt_get = || {
        let mut apt_get = command(if is_root { "env" } else { "sudo" });
        apt_get.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        apt_get
    };
    run(apt_get().arg("update"))?;
    run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}

/// The source of `core` and `alloc`, which are compiled for the image's targets.
pub fn rust_source() -> Result<PathBuf> {
    let library = |prefix: &Path| prefix.join("lib/rustlib/src/rust/library");
    let version = output(command("rustc").arg("--version"))?;
    let version = version.split(' ').nth(1).context("rustc gives no version")?;
    let sysroot = PathBuf::from(output(command("rustc").args(["--print", "sysroot"]))?);
    let private = target_dir().join(format!("rust-src-{version}"));
    let find =
        || [&sysroot, &private].map(|p| library(p)).into_iter().find(|l| l.join("core").is_dir());

    if find().is_none() && is_present("rustup") {
        eprintln!("installing with rustup: rust-src");
        if output(command("rustup").args(["component", "add", "rust-src"])).is_err() {
            eprintln!("rustup cannot fetch it");
        }
    }
    if find().is_none() && is_present("micromamba") {
        eprintln!("installing with micromamba into {}: rust-src", private.display());
        let mut create = command("micromamba");
        create.args([
            "create",
            "--quiet",
            "--yes",
            "--no-deps",
            "--channel=conda-forge",
            "--prefix",
        ]);
        run(create.arg(&private).arg(format!("rust-src={version}")))?;
    }
    find().context(
        "Rust's source is missing: run `rustup component add rust-src`, or install micromamba",
    )
}
