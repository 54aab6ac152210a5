//! `cargo xtask bench`: builds the rig, fetches the peers, and runs the comparison.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bulkhead_template::shell::{self, cargo, command, output, run, target_dir};

use crate::setup;

const KERNEL_PACKAGE: &str = "linux-image-cloud-amd64";
/// A peer that no other build has.
pub const NATS_PUBLISHER: [&str; 2] = ["--package=bulkhead-nats-publisher", "--features=peer"];

pub fn bench(options: &[String]) -> Result<()> {
    setup::install(&[setup::TO_RUN, setup::TO_BENCH].concat())?;
    let (mosquitto, linux) = (setup::mosquitto()?, linux()?);
    let bulkhead = crate::dist::local_command()?;
    run(cargo().args(["build", "--profile=rig", "--package=bulkhead-rig"]))?;
    // The rig's profile aborts on a panic, which would leave a failed run's brokers and loads behind.
    run(cargo().args(["build", "--release", "--package=bulkhead-compare"]))?;
    run(cargo().args(["build", "--release"]).args(NATS_PUBLISHER))?;
    let built = target_dir().join("rig");
    let mut compare = command(target_dir().join("release/compare"));
    compare.env("BULKHEAD", bulkhead).args(options);
    compare.env("NATS_SERVER", setup::nats_server()?);
    compare.arg("--nats-publisher").arg(target_dir().join("release/nats-publisher"));
    compare.arg("--rig").arg(built.join("rig")).arg("--mosquitto").arg(mosquitto);
    shell::replace_with(
        compare.arg("--linux").arg(linux).arg("--output").arg(target_dir().join("bench")),
    )
}

/// Debian's kernel for clouds, unpacked and not installed.
fn linux() -> Result<PathBuf> {
    let folder = target_dir().join("linux");
    if folder.join("boot").exists() {
        return Ok(folder);
    }
    let needs = output(command("apt-cache").args(["depends", KERNEL_PACKAGE]))?;
    let package = needs.split_whitespace().skip_while(|&word| word != "Depends:").nth(1);
    let package = package.with_context(|| format!("apt does not know {KERNEL_PACKAGE}"))?;
    eprintln!("unpacking into {}: {package}", folder.display());
    fs::create_dir_all(&folder)?;
    let script = format!("apt-get -qq download {package}; dpkg-deb --extract *.deb .; rm *.deb");
    run(command("sh").args(["-ec", &script]).current_dir(&folder))?;
    Ok(folder)
}
