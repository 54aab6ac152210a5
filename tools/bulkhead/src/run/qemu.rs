//! QEMU's command line and its process.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, bail};

use super::network::Network;
use super::{Arch, Options, console};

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
    let mut command = Command::new(match options.arch {
        Arch::X86_64 => "qemu-system-x86_64",
    });
    command
        .args(["-accel", if can_use_kvm() { "kvm" } else { "tcg" }, "-M", "q35", "-cpu", "max"])
        .args(["-smp", &options.cpus.to_string(), "-m", &options.memory.to_string()])
        .args(["-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"])
        .args(["-netdev", &format!("user,id=net,{}", network.qemu_options(options.port))])
        .args(["-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"])
        .args(["-device", "ide-cd,drive=cd,bootindex=0", "-device", "i6300esb"])
        .arg("-drive")
        .arg(drive("if=none,id=cd,media=cdrom,readonly=on", image)?);
    if let Some(disk) = disk {
        command.arg("-drive").arg(drive(DATA_DRIVE, disk)?);
        command.args(["-device", "virtio-blk-pci,drive=data"]);
    }
    if options.uefi {
        let firmware = UEFI_FIRMWARE.iter().map(Path::new).find(|path| path.is_file());
        let firmware = firmware.context("--uefi needs OVMF; install the package ovmf")?;
        command.arg("-drive").arg(drive("if=pflash,readonly=on", firmware)?);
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
fn can_use_kvm() -> bool {
    cfg!(target_arch = "x86_64")
        && fs::read_to_string("/proc/cpuinfo").is_ok_and(|info| has_virtualisation(&info))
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
                bail!("{program} is not on the PATH; install QEMU (on Debian: qemu-system-x86)")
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
