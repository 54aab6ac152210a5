//! QEMU's command line and its process.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail};
use bulkhead_bundle::Architecture;

use super::console;
use super::network::Network;
use super::options::Options;
use crate::folder::outside;

/// Where distributions and QEMU's own packages put OVMF.
const UEFI_FIRMWARE: [&str; 8] = [
    "/usr/share/ovmf/OVMF.fd",
    "/usr/share/qemu/OVMF.fd",
    "/usr/share/OVMF/OVMF_CODE.fd",
    "/usr/share/edk2/ovmf/OVMF_CODE.fd",
    "/usr/share/edk2/x64/OVMF.4m.fd",
    "/usr/share/qemu/edk2-x86_64-code.fd",
    "/usr/local/share/qemu/edk2-x86_64-code.fd",
    "/opt/homebrew/share/qemu/edk2-x86_64-code.fd",
];

const ARM_FIRMWARE: [&str; 5] = [
    "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd",
    "/usr/share/edk2/aarch64/QEMU_EFI.fd",
    "/usr/share/qemu/edk2-aarch64-code.fd",
    "/usr/local/share/qemu/edk2-aarch64-code.fd",
    "/opt/homebrew/share/qemu/edk2-aarch64-code.fd",
];

/// The guest's flushes reach the host's disk, and the host's errors reach the guest, which QEMU
/// would otherwise pause in silence.
const DATA_DRIVE: &str =
    "if=none,id=data,cache=writeback,discard=unmap,werror=report,rerror=report";

pub fn command(
    options: &Options,
    network: &Network,
    image: &Path,
    disk: Option<&Path>,
) -> Result<Command> {
    let (is_arm, has_kvm) = (options.arch == Architecture::Aarch64, can_use_kvm(options.arch));
    let (board, cpu, cd): (_, _, &[_]) = if is_arm {
        // Emulating the architecture's own cipher for pointer authentication is 20 times slower.
        let cpu = if has_kvm { "host" } else { "max,pauth-impdef=on" };
        ("virt,gic-version=max", cpu, &["virtio-scsi-pci", "scsi-cd,drive=cd,bootindex=0"])
    } else {
        ("q35", "max", &["ide-cd,drive=cd,bootindex=0"])
    };
    let mut command = Command::new(format!("qemu-system-{}", options.arch.name()));
    command
        .args(["-accel", if has_kvm { "kvm" } else { "tcg" }, "-M", board, "-cpu", cpu])
        .args(["-smp", &options.cpus.to_string(), "-m", &options.memory.to_string()])
        .args(["-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"])
        .args([
            "-netdev",
            &format!("user,id=net,{}", network.qemu_options(options.port, &own_program()?)),
        ])
        .args(["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"])
        .args(cd.iter().chain(&["i6300esb"]).flat_map(|device| ["-device", device]))
        .arg("-drive")
        .arg(drive("if=none,id=cd,media=cdrom,readonly=on", image)?);
    if let Some(disk) = disk {
        command.arg("-drive").arg(drive(DATA_DRIVE, disk)?);
        command.args(["-device", "virtio-blk-pci,drive=data"]);
    }
    let find = |places: &[&'static str]| {
        places.iter().map(|&it| Path::new(it)).find(|path| path.is_file())
    };
    if is_arm {
        let firmware =
            find(&ARM_FIRMWARE).context("Arm needs UEFI; install the package qemu-efi-aarch64")?;
        command.arg("-bios").arg(firmware);
    } else if options.uefi {
        let firmware =
            find(&UEFI_FIRMWARE).context("--uefi needs OVMF; install the package ovmf")?;
        command.arg("-drive").arg(drive("if=pflash,readonly=on", firmware)?);
    }
    if is_arm || options.uefi {
        command.args(["-boot", "menu=on,splash-time=0"]);
    }
    Ok(command)
}

fn drive(options: &str, file: &Path) -> Result<OsString> {
    // A relative name with a colon in it would be taken for a protocol.
    let file = std::path::absolute(file)?;
    let file = file.to_str().with_context(|| format!("{} is not UTF-8", file.display()))?;
    Ok(format!("{options},format=raw,file={}", file.replace(',', ",,")).into())
}

/// Some virtual hosts offer the device although guests hang on it, so the CPU must agree.
fn can_use_kvm(guest: Architecture) -> bool {
    let cpu_agrees = guest == Architecture::Aarch64
        || fs::read_to_string("/proc/cpuinfo").is_ok_and(|info| has_virtualisation(&info));
    guest.name() == std::env::consts::ARCH
        && cpu_agrees
        && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

fn has_virtualisation(cpu_info: &str) -> bool {
    let flags = cpu_info.lines().filter(|line| line.starts_with("flags"));
    flags.flat_map(str::split_whitespace).any(|flag| flag == "vmx" || flag == "svm")
}

/// A running QEMU, which ends when this is dropped.
pub struct Qemu {
    process: Child,
    pub console: Receiver<String>,
}

impl Qemu {
    pub fn start(mut command: Command) -> Result<Self> {
        let program = command.get_program().display().to_string();
        let mut process = match command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "{program} is not on the PATH; install QEMU (on Debian: qemu-system-x86 or qemu-system-arm)"
                )
            }
            started => started.with_context(|| format!("cannot start {program}"))?,
        };
        let console = console::lines(process.stdout.take().expect("its output is piped"));
        Ok(Self { process, console })
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.process.wait().context("cannot wait for QEMU")
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // What the guest acknowledged is flushed. These fail only if the process has gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// QEMU starts it again, as the relay.
fn own_program() -> Result<String> {
    outside(&std::env::current_exe().context("cannot find this command's own file")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cpus_own_flags_allow_kvm() {
        assert!(has_virtualisation("model name\t: x\nflags\t\t: fpu vmx sse2\n"));
        assert!(has_virtualisation("flags\t\t: svm\n"));
        assert!(!has_virtualisation("model name\t: vmx\nflags\t\t: fpu hypervisor svm_lock\n"));
    }

    #[test]
    #[cfg(unix)]
    fn a_comma_in_a_path_adds_no_option() {
        let drive = drive("if=none", Path::new("/a,b=c")).unwrap();
        assert_eq!(drive, "if=none,format=raw,file=/a,,b=c");
    }
}
