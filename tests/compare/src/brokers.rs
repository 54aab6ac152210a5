//! The brokers. Each has one thread or one virtual core unless it is given more, and the site's keys.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use bulkhead_tests::{Guest, Hardware, Process, eventually, succeed};
use serde_json::Value;

use crate::{Bench, linux, mosquitto};

pub const ON_TAP: &str = "192.0.2.2:8883";

enum Body<'a> {
    Native(Process),
    Guest(Box<Guest<'a>>),
}

pub struct Broker<'a> {
    pub bench: &'a Bench,
    pub name: &'static str,
    pub address: SocketAddr,
    body: Body<'a>,
}

pub fn on_cpu(cpu: u8, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &cpu.to_string()]).arg(program);
    command
}

/// The id by which `taskset` and `chrt` know the calling thread.
fn thread_id() -> std::ffi::OsString {
    fs::read_link("/proc/thread-self").unwrap().file_name().unwrap().into()
}

/// Keeps the calling thread, and those that it starts, off the broker's CPU.
pub fn move_to_clients_cpu() {
    succeed(Command::new("taskset").args(["--cpu-list", "--pid", "1"]).arg(thread_id()));
}

/// From now on the calling thread runs only when no other wants to, so it delays no measurement.
pub fn yield_cpu_to_other_threads() {
    succeed(Command::new("chrt").args(["--idle", "--pid", "0"]).arg(thread_id()));
}

impl Bench {
    pub fn rig(&self, cores: u8, memory_mib: u32) -> Broker<'_> {
        self.rig_from(&self.options.rig, cores, memory_mib)
    }

    pub fn rig_from(&self, program: &Path, cores: u8, memory_mib: u32) -> Broker<'_> {
        self.start_rig(on_cpu(0, program), cores, memory_mib)
    }

    pub fn rig_with_disk(&self, memory_mib: u32, disk_mib: u64) -> Broker<'_> {
        let mut rig = on_cpu(0, &self.options.rig);
        rig.arg(format!("--disk={disk_mib}"));
        self.start_rig(rig, 1, memory_mib)
    }

    fn start_rig(&self, mut rig: Command, cores: u8, memory_mib: u32) -> Broker<'_> {
        rig.args(["--tap=tap0", &format!("--cores={cores}"), &format!("--memory={memory_mib}")]);
        let console = self.site.scratch().join("rig.log");
        rig.arg("--site").arg(&self.site.path).stderr(File::create(&console).unwrap());
        let broker = self.native("Bulkhead", ON_TAP, &mut rig);
        eventually("the rig serves", || fs::read_to_string(&console).unwrap().contains("ready"));
        broker
    }

    pub fn mosquitto(&self) -> Broker<'_> {
        let mut command = on_cpu(0, &self.options.mosquitto);
        self.native("Mosquitto", "127.0.0.1:8884", self.for_mosquitto(&mut command)).listening()
    }

    pub fn for_mosquitto<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let settings = self.site.scratch().join("mosquitto.conf");
        fs::write(&settings, mosquitto::settings(&self.site.path, 8884)).unwrap();
        command.arg("-c").arg(settings)
    }

    pub fn flashmq(&self, program: &Path) -> Broker<'_> {
        let (keys, settings) = (self.site.path.display(), self.site.scratch().join("flashmq.conf"));
        let text = format!(
            "thread_count 1\nallow_anonymous true\nlog_level none\nrlimit_nofile 16384\n\
             max_qos_msg_pending_per_client 65535\nmax_qos_bytes_pending_per_client 100000000\n\
             client_max_write_buffer_size 100000000\n\
             listen {{\nprotocol mqtt\ninet_protocol ip4\nport 8885\ntcp_nodelay true\n\
             fullchain {keys}/server.crt\nprivkey {keys}/server.key\n\
             client_verification_ca_file {keys}/ca.crt\n}}\n"
        );
        fs::write(&settings, text).unwrap();
        let mut command = on_cpu(0, program);
        self.native("FlashMQ", "127.0.0.1:8885", command.arg("-c").arg(settings)).listening()
    }

    pub fn native(&self, name: &'static str, address: &str, command: &mut Command) -> Broker<'_> {
        let body = Body::Native(Process(command.stdout(Stdio::null()).spawn().unwrap()));
        Broker { bench: self, name, address: address.parse().unwrap(), body }
    }

    pub fn image(&self, cpus: usize, memory_mib: usize) -> Broker<'_> {
        self.guest("Bulkhead", Guest::boot(&self.site, Hardware { cpus, ..hardware(memory_mib) }))
    }

    pub fn linux_guest(&self, cpus: usize, memory_mib: usize) -> Broker<'_> {
        let guest = linux::boot(self, Hardware { cpus, ..hardware(memory_mib) });
        self.guest("Mosquitto on Linux", guest).listening()
    }

    fn guest<'a>(&'a self, name: &'static str, guest: Guest<'a>) -> Broker<'a> {
        let process = guest.process.id().to_string();
        succeed(Command::new("taskset").args([
            "--all-tasks",
            "--cpu-list",
            "--pid",
            "0",
            &process,
        ]));
        Broker { bench: self, name, address: guest.address, body: Body::Guest(guest.into()) }
    }
}

/// The card has the rig's address, so that the host need not ask again when brokers take turns.
fn hardware(memory_mib: usize) -> Hardware {
    let tap = Some(("tap0", [192, 0, 2, 2].into()));
    Hardware { memory_mib, tap, card: ",mac=02:00:00:00:00:02", ..Hardware::default() }
}

impl Broker<'_> {
    pub fn listening(self) -> Self {
        eventually("it listens", || TcpStream::connect(self.address).is_ok());
        self
    }

    pub fn process(&self) -> u32 {
        match &self.body {
            Body::Native(process) => process.0.id(),
            Body::Guest(guest) => guest.process.id(),
        }
    }

    /// About how many times longer everything takes it than it takes a native program.
    pub fn slowdown(&self) -> u32 {
        match self.body {
            Body::Native(_) => 1,
            Body::Guest(_) => 10,
        }
    }

    pub fn resident_bytes(&self) -> f64 {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.process())).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4096.0
    }

    /// Of a Bulkhead.
    pub fn status(&self) -> Value {
        let mut status = self.bench.site.command(&["status", "--format=json", "--broker", ON_TAP]);
        serde_json::from_str(&succeed(&mut status)).unwrap()
    }

    /// So far, in a guest: its context switches, and the interrupts that its cores have sent each other.
    pub fn switches_and_signals(&mut self) -> Option<[f64; 2]> {
        match &mut self.body {
            Body::Native(_) => None,
            Body::Guest(guest) if self.name != "Bulkhead" => {
                Some(linux::switches_and_signals(guest))
            }
            Body::Guest(_) => {
                let status = self.status();
                Some(["context_switches", "cross_core_signals"].map(|name| total(&status, name)))
            }
        }
    }
}

/// The sum of a counter over all components.
pub fn total(status: &Value, counter: &str) -> f64 {
    let components = status["components"].as_array().unwrap().iter();
    components.filter_map(|component| component["counters"][counter].as_f64()).sum()
}
