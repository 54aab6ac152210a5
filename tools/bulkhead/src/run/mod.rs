//! `bulkhead run`.

mod console;
mod disk;
mod examples;
mod network;
mod options;
mod qemu;
pub mod relay;

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::TERM_SIGNALS;

use crate::{image, terminal};
use network::Network;
pub use options::Options;
use qemu::Qemu;

const READY: &str = "bulkhead ready";
const STOPPING: &str = "config: stopping on an operator's order";
const REFUSING: &str = "refusing to serve";

/// Generous, for UEFI with many cores under emulation on a busy host.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
/// How long a signal may go unnoticed.
const SIGNAL_LATENCY: Duration = Duration::from_millis(100);

pub fn run(options: &Options) -> Result<()> {
    let folder = options.site.open()?;
    let site = folder.check()?;
    let network = Network::plan(&site.settings, options.open_network)?;
    network.warnings(&site.settings.links).iter().for_each(terminal::warning);
    let advice = examples::advice(&folder, &site, network.listener, options.port)?;
    TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).with_context(|| {
        format!("cannot use port {} on 127.0.0.1; choose another with --port", options.port)
    })?;
    let iso = image::build(&site)?;
    let disk = disk::provide(options.disk.as_deref(), site.settings.storage, &folder)?;
    // From here on, a signal ends the run through the destructors of the image and of QEMU.
    let stop = catch_signals()?;
    let mut file = tempfile::Builder::new()
        .prefix("bulkhead-")
        .suffix(".iso")
        .tempfile()
        .context("cannot make a temporary image")?;
    file.write_all(&iso).context("cannot write the temporary image")?;
    let mut qemu = Qemu::start(qemu::command(options, &network, file.path(), disk.as_deref())?)?;
    follow(&mut qemu, &stop, &advice)
}

fn catch_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for &signal in TERM_SIGNALS {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::clone(&stop))?;
    Ok(stop)
}

/// Shows the console until a signal comes, or the appliance fails.
fn follow(qemu: &mut Qemu, stop: &AtomicBool, advice: &[String]) -> Result<()> {
    let mut boot_deadline = Some(Instant::now() + BOOT_TIMEOUT);
    let mut is_told_to_stop = false;
    loop {
        let event = qemu.console.recv_timeout(SIGNAL_LATENCY);
        // Ctrl-C reaches QEMU too, and its going is then no failure.
        if stop.load(Ordering::Relaxed) {
            return Ok(());
        }
        match event {
            Ok(line) => {
                // The boot menu counts down on one line.
                line.split('\r').try_for_each(terminal::say)?;
                is_told_to_stop |= line.trim_end() == STOPPING;
                // Later lines can quote clients, so a part of one means nothing.
                if boot_deadline.is_some() && line.starts_with(READY) {
                    boot_deadline = None;
                    advice.iter().try_for_each(terminal::say)?;
                } else if boot_deadline.is_some() && line.contains(REFUSING) {
                    bail!("the appliance did not start: {line}");
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) if is_told_to_stop && qemu.wait()?.success() => {
                return Ok(());
            }
            Err(RecvTimeoutError::Disconnected) => {
                let when = match boot_deadline {
                    Some(_) => "before it was ready",
                    None => "by itself",
                };
                bail!("the appliance stopped {when}: QEMU ended with {}", qemu.wait()?);
            }
        }
        ensure!(
            boot_deadline.is_none_or(|deadline| Instant::now() < deadline),
            "the appliance was not ready after {} s; see its console above",
            BOOT_TIMEOUT.as_secs()
        );
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::process::Command;

    use super::*;

    fn guest(script: &str) -> Qemu {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Qemu::start(command).unwrap()
    }

    fn failure_of(script: &str) -> String {
        follow(&mut guest(script), &AtomicBool::new(false), &[]).unwrap_err().to_string()
    }

    #[test]
    fn a_refusal_ends_the_run_with_its_reason() {
        let failure = failure_of("echo 'refusing to serve: no network card'; exec sleep 60");
        assert!(failure.contains("no network card"), "{failure}");
    }

    #[test]
    fn a_guest_that_ends_is_a_failure_before_or_after_it_is_ready() {
        assert!(failure_of("echo not bulkhead ready; exit 3").contains("before it was ready"));
        let failure = failure_of("echo bulkhead ready; echo client named refusing to serve");
        assert!(failure.contains("by itself"), "{failure}");
    }

    #[test]
    fn an_operators_order_ends_the_run_well_and_a_quotation_of_it_does_not() {
        let script = |before| format!("echo bulkhead ready; echo \"{before}{STOPPING}\"");
        follow(&mut guest(&script("")), &AtomicBool::new(false), &[]).unwrap();
        assert!(failure_of(&script("broker.0: ")).contains("by itself"));
    }

    #[test]
    fn a_signal_ends_the_run_well_and_the_guest_with_it() {
        let mut qemu = guest("echo $$; exec sleep 60");
        let id = qemu.console.recv().unwrap();
        follow(&mut qemu, &AtomicBool::new(true), &[]).unwrap();
        drop(qemu);
        let probe = Command::new("sh").args(["-c", &format!("kill -0 {id}")]).output().unwrap();
        assert!(!probe.status.success());
    }

    #[test]
    fn a_missing_emulator_is_named_with_its_package() {
        let failure = Qemu::start(Command::new("./no-such-qemu")).err().unwrap().to_string();
        assert!(failure.contains("no-such-qemu") && failure.contains("install"), "{failure}");
    }
}
