//! Installs what is missing on this machine, and says so.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use bulkhead_template::cross::Cross;
use bulkhead_template::prerequisites::{self, LIBRARY, Need, is_present};
use bulkhead_template::shell::{cargo, command, output, run, target_dir, write};

pub const TO_RUN: &[Need] =
    &[("qemu-system-x86_64", "qemu-system-x86"), ("mosquitto_pub", "mosquitto-clients")];
pub const TO_RUN_ARM: &[Need] = &[
    ("qemu-system-aarch64", "qemu-system-arm"),
    ("/usr/share/qemu-efi-aarch64/QEMU_EFI.fd", "qemu-efi-aarch64"),
];
pub const TO_TEST: &[Need] = &[
    ("/usr/share/ovmf/OVMF.fd", "ovmf"),
    ("openssl", "openssl"),
    ("gnutls-cli", "gnutls-bin"),
    ("xorriso", "xorriso"),
    ("sgdisk", "gdisk"),
    ("sqlite3", "sqlite3"),
    ("/usr/sbin/mosquitto", "mosquitto"),
    ("chromium", "chromium"),
    ("firefox-esr", "firefox-esr"),
    ("unzip", "unzip"),
    ("dot", "graphviz"),
    ("ip", "iproute2"),
    ("dnsmasq", "dnsmasq-base"),
    ("nft", "nftables"),
    ("socat", "socat"),
    ("chronyd", "chrony"),
    ("rsyslogd", "rsyslog"),
    ("promtool", "prometheus"),
];

pub const TO_BENCH: &[Need] = &[
    ("ip", "iproute2"),
    ("nft", "nftables"),
    ("cpio", "cpio"),
    ("/usr/share/doc/busybox-static/copyright", "busybox-static"),
];
pub const TO_FUZZ: &[Need] = &[("c++", "g++")];

pub const FOR_SCRIPTS: &[Need] = &[("python3", "python3"), ("node", "nodejs"), ("npm", "npm")];
/// Debian keeps this part of Python in a package of its own.
pub const PYTHON_ENVIRONMENTS: Need = ("/usr/share/doc/python3-venv/copyright", "python3-venv");

pub fn cross() -> Result<Cross> {
    install(prerequisites::PROGRAMS)?;
    Ok(Cross { rust_source: rust_source()?, target_dir: target_dir() })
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

/// A program that conda-forge has built too, which spares the compiling where that can be used.
pub fn prebuilt_cargo_tool(tool @ (name, version): (&str, &str)) -> Result<PathBuf> {
    if !prefix_of(tool).exists() && is_present("micromamba") {
        conda_install(&prefix_of(tool), &[&format!("{name}={version}")])?;
    }
    cargo_tool(tool)
}

/// The one on the path, whatever its version, or else as [`prebuilt_cargo_tool`].
pub fn installed_or_prebuilt_cargo_tool(tool @ (name, _): (&str, &str)) -> Result<PathBuf> {
    if is_present(name) { Ok(name.into()) } else { prebuilt_cargo_tool(tool) }
}

/// From conda-forge, which has a later release, or else from Debian.
pub fn mosquitto() -> Result<PathBuf> {
    let prefix = prefix_of(("mosquitto", "2.0.20"));
    if !prefix.exists() && is_present("micromamba") {
        conda_install(&prefix, &["mosquitto=2.0.20"])?;
    }
    if prefix.exists() {
        return Ok(prefix.join("sbin/mosquitto"));
    }
    install(&[("mosquitto", "mosquitto")]).map(|()| "/usr/sbin/mosquitto".into())
}

/// Debian 12's is too old and conda-forge has none, so it is Debian 13's, unpacked and not
/// installed. `NATS_SERVER` names another, of 2.10 or later.
pub fn nats_server() -> Result<PathBuf> {
    const SUITE: &str = "trixie";
    const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
    if let Some(program) = env::var_os("NATS_SERVER") {
        return Ok(program.into());
    }
    let folder = prefix_of(("nats-server", SUITE));
    let program = folder.join("nats-server");
    if program.is_file() {
        return Ok(program);
    }
    let mirror = debian_mirror().context(
        "apt knows no mirror of Debian: install nats-server 2.10 or later, and name it in NATS_SERVER",
    )?;
    eprintln!("unpacking into {}: nats-server", folder.display());
    // With sources and lists of its own, so that the machine's apt learns nothing of that suite.
    let apt = folder.join("apt");
    write(
        &apt.join("sources.list"),
        format!("deb [signed-by={KEYRING}] {mirror} {SUITE} main\n").as_bytes(),
    )?;
    fs::create_dir_all(apt.join("lists/partial"))?;
    let places = [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "none"),
        ("State::Lists", "lists"),
        ("Cache", ""),
    ];
    let apt_get = || {
        let mut apt_get = command("apt-get");
        for (key, place) in places {
            apt_get.arg(format!("-oDir::{key}={}", apt.join(place).display()));
        }
        apt_get.args(["-qq", "-oAcquire::Languages=none"]).current_dir(&apt);
        apt_get
    };
    run(apt_get().arg("update"))?;
    run(apt_get().args(["download", "nats-server"]))?;
    run(command("sh").args(["-ec", "dpkg-deb --extract *.deb files"]).current_dir(&apt))?;
    fs::rename(apt.join("files/usr/sbin/nats-server"), &program)?;
    fs::remove_dir_all(apt)?;
    Ok(program)
}

/// The first in the machine's own sources, whether or not its lists were ever fetched.
fn debian_mirror() -> Option<String> {
    let mut sources = command("apt-get");
    sources.args(["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]);
    output(&mut sources).ok()?.lines().find_map(|line| {
        let (suite, mirror) = line.split_once(' ')?;
        ["bookworm", "trixie", "forky", "stable", "sid"].contains(&suite).then(|| mirror.into())
    })
}

fn prefix_of((name, version): (&str, &str)) -> PathBuf {
    target_dir().join(format!("{name}-{version}"))
}

/// A program from crates.io, by its name and version.
pub fn cargo_tool(tool @ (name, version): (&str, &str)) -> Result<PathBuf> {
    let prefix = prefix_of(tool);
    let program = prefix.join("bin").join(name);
    if !program.is_file() {
        eprintln!("installing with cargo into {}: {name}", prefix.display());
        run(cargo()
            .args([
                "install",
                "--quiet",
                "--debug",
                "--locked",
                name,
                "--version",
                version,
                "--root",
            ])
            .arg(&prefix))?;
    }
    Ok(program)
}

/// The source of `core` and `alloc`, which are compiled for the image's targets.
pub fn rust_source() -> Result<PathBuf> {
    let package = ["--no-deps", &format!("rust-src={}", about_rustc("release")?)];
    part_of_toolchain("rust-src", &package, [LIBRARY; 2], "core")
}

/// The folder of `llvm-cov` and `llvm-profdata`, which read only what their own LLVM has written.
pub fn llvm_tools() -> Result<PathBuf> {
    let version = about_rustc("LLVM version")?;
    let package = format!("llvm-tools={}", version.split('.').next().unwrap_or_default());
    let folders = [&*format!("lib/rustlib/{}/bin", about_rustc("host")?), "bin"];
    part_of_toolchain("llvm-tools", &[&package], folders, "llvm-cov")
}

pub fn about_rustc(key: &str) -> Result<String> {
    let facts = output(command("rustc").args(["--version", "--verbose"]))?;
    let value = facts.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
    value.map(String::from).with_context(|| format!("rustc does not give its {key}"))
}

/// From rustup, or else from conda-forge. Each has its own folder in which `sign` then lies.
fn part_of_toolchain(
    component: &str,
    package: &[&str],
    folders: [&str; 2],
    sign: &str,
) -> Result<PathBuf> {
    let sysroot = prerequisites::sysroot()?;
    let private = target_dir().join(format!("{component}-{}", about_rustc("release")?));
    let find = || {
        [sysroot.join(folders[0]), private.join(folders[1])]
            .into_iter()
            .find(|it| it.join(sign).exists())
    };

    if find().is_none() && is_present("rustup") {
        eprintln!("installing with rustup: {component}");
        if output(command("rustup").args(["component", "add", component])).is_err() {
            eprintln!("rustup cannot fetch it");
        }
    }
    if find().is_none() && is_present("micromamba") {
        conda_install(&private, package)?;
    }
    find().with_context(|| format!("run `rustup component add {component}`, or install micromamba"))
}

fn conda_install(prefix: &Path, package: &[&str]) -> Result<()> {
    eprintln!("installing with micromamba into {}", prefix.display());
    let mut create = command("micromamba");
    run(create
        .args(["create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"])
        .arg(prefix)
        .args(package))
}
