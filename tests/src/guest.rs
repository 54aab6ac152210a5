//! An image that runs in QEMU.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, QoS};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, PATIENCE, ReservedPort, Site, eventually, monitor, succeed};

const MQTT_PORT: u16 = 8883;
/// The only host that a guest can connect to. It exists only inside QEMU's own network.
pub const OUTSIDE: &str = "10.0.2.100";

#[derive(Clone)]
pub struct Hardware {
    pub is_arm: bool,
    pub cpus: usize,
    pub memory_mib: usize,
    pub uefi: bool,
    pub board: &'static str,
    pub cpu: &'static str,
    pub has_card: bool,
    pub has_rng: bool,
    /// A tap device and the guest's address on it, in place of QEMU's own network.
    pub tap: Option<(&'static str, IpAddr)>,
    /// The ports beside 8883 that QEMU's own network leads to.
    pub ports: &'static [u16],
    /// Ports of [`OUTSIDE`], each with the port on loopback that it leads to. QEMU accepts the
    /// connection itself, and closes it if nothing listens there.
    pub reaches: Vec<(u16, u16)>,
    /// Further options of the card.
    pub card: &'static str,
    /// Further arguments for QEMU.
    pub extra: Vec<String>,
}

impl Default for Hardware {
    fn default() -> Self {
        Self {
            is_arm: false,
            cpus: 2,
            memory_mib: 256,
            uefi: false,
            board: "q35",
            cpu: "max",
            has_card: true,
            has_rng: true,
            tap: None,
            ports: &[],
            reaches: Vec::new(),
            card: "",
            extra: Vec::new(),
        }
    }
}

impl Hardware {
    pub fn arm() -> Self {
        Self {
            is_arm: true,
            uefi: true,
            board: "virt,gic-version=3",
            cpu: "max,pauth-impdef=on",
            ..Self::default()
        }
    }

    pub fn with(mut self, arguments: &[&str]) -> Self {
        self.extra.extend(arguments.iter().map(|argument| argument.to_string()));
        self
    }

    /// Lets the guest reach a server on loopback, as `port` of [`OUTSIDE`].
    pub fn reaching(mut self, port: u16, server_port: u16) -> Self {
        self.reaches.push((port, server_port));
        self
    }

    /// Adds a virtio-blk disk, whose drive is called `data`.
    pub fn with_disk(self, file: &Path) -> Self {
        self.with_disk_on(file, "virtio-blk-pci")
    }

    /// `device` is one of QEMU's, with its options.
    pub fn with_disk_on(self, file: &Path, device: &str) -> Self {
        let options = "format=raw,discard=unmap,werror=report";
        let drive = format!("if=none,id=data,{options},file={}", file.display());
        self.with(&["-drive", &drive, "-device", &format!("{device},drive=data")])
    }
}

pub struct Guest<'a> {
    pub site: &'a Site,
    /// Where its MQTT port is.
    pub address: SocketAddr,
    pub process: Child,
    forwarded: BTreeMap<u16, ReservedPort>,
    qemu: Command,
    folder: TempDir,
}

impl<'a> Guest<'a> {
    /// Boots the site's image, and waits until it serves.
    #[track_caller]
    pub fn boot(site: &'a Site, hardware: Hardware) -> Self {
        let mut guest = Self::start(site, &site.image(), hardware);
        guest.wait_for("bulkhead ready");
        guest
    }

    /// Starts QEMU on `image`, and waits for nothing. It is an ISO, Linux's `.cpio`, or else the
    /// disk called `data`.
    pub fn start(site: &'a Site, image: &Path, hardware: Hardware) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = [MQTT_PORT].iter().chain(hardware.ports);
        let forwarded = BTreeMap::from_iter(ports.map(|&port| (port, ReservedPort::any())));
        let (address, network) = match hardware.tap {
            Some((tap, guest)) => {
                ((guest, MQTT_PORT).into(), format!("tap,ifname={tap},script=no,downscript=no"))
            }
            None => {
                let rules = forwarded
                    .iter()
                    .map(|(port, host)| format!(",hostfwd=tcp:{}-:{port}", host.address()));
                let rules = rules.chain(hardware.reaches.iter().map(|(port, server)| {
                    format!(",guestfwd=tcp:{OUTSIDE}:{port}-cmd:socat - TCP:127.0.0.1:{server}")
                }));
                (
                    forwarded[&MQTT_PORT].address(),
                    format!("user,restrict=on{}", String::from_iter(rules)),
                )
            }
        };
        let (program, firmware, reader) = match hardware.is_arm {
            true => ("qemu-system-aarch64", "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd", "scsi-cd"),
            false => ("qemu-system-x86_64", "/usr/share/ovmf/OVMF.fd", "ide-cd"),
        };
        let mut qemu = Command::new(program);
        if hardware.is_arm {
            qemu.args(["-device", "virtio-scsi-pci"]);
        }
        qemu.args(["-accel", "tcg", "-M", hardware.board, "-cpu", hardware.cpu]);
        qemu.args(["-smp", &hardware.cpus.to_string(), "-m", &hardware.memory_mib.to_string()]);
        qemu.args(["-display", "none", "-monitor", "none", "-serial", "stdio", "-no-reboot"]);
        qemu.arg("-qmp").arg(format!("unix:{}/qmp,server=on,wait=off", folder.path().display()));
        let drive = |id: &str, device: &str, options: &str| {
            let drive = format!("if=none,id={id},format=raw,file={}{options}", image.display());
            ["-drive", &drive, "-device", &format!("{device},drive={id},bootindex=0")]
                .map(String::from)
        };
        match image.extension().and_then(|ending| ending.to_str()) {
            Some("iso") => qemu.args(drive("cd", reader, ",media=cdrom,readonly=on")),
            Some("cpio") => qemu.arg("-initrd").arg(image),
            _ => qemu.args(drive("data", "virtio-blk-pci", "")),
        };
        qemu.args(["-nic", "none"]);
        if hardware.has_card {
            qemu.args(["-netdev", &format!("{network},id=net")]);
            qemu.args(["-device", &format!("virtio-net-pci,netdev=net,romfile={}", hardware.card)]);
        }
        if hardware.has_rng {
            qemu.args(["-device", "virtio-rng-pci"]);
        }
        if hardware.uefi {
            qemu.args(["-bios", firmware, "-boot", "menu=on,splash-time=0"]);
        }
        qemu.args(&hardware.extra);
        let process = spawn(&mut qemu, folder.path());
        Self { site, address, process, forwarded, qemu, folder }
    }

    /// Where one of [`Hardware::ports`] is.
    pub fn address_of(&self, port: u16) -> SocketAddr {
        self.forwarded[&port].address()
    }

    /// Kills QEMU, starts it again, and waits until it serves.
    #[track_caller]
    pub fn cut_power(&mut self) {
        self.kill();
        self.process = spawn(&mut self.qemu, self.folder.path());
        self.wait_for("bulkhead ready");
    }

    /// Moves the running guest to a new QEMU, which every later one also restores.
    #[track_caller]
    pub fn migrate(&mut self) {
        let state = self.folder.path().join("state");
        self.qmp("migrate-set-parameters", json!({ "max-bandwidth": 1u64 << 32 }));
        self.qmp("migrate", json!({ "uri": format!("exec:cat > {}", state.display()) }));
        eventually("it is saved", || self.qmp("query-migrate", json!({}))["status"] == "completed");
        self.restore(&["-incoming", &format!("exec:cat {}", state.display())]);
    }

    /// Goes back to the state that [`Self::migrate`] has saved, in a QEMU with further arguments.
    #[track_caller]
    pub fn restore(&mut self, arguments: &[&str]) {
        self.kill();
        fs::remove_file(self.folder.path().join("qmp")).unwrap();
        self.qemu.args(arguments);
        self.process = spawn(&mut self.qemu, self.folder.path());
        eventually("it runs again", || self.qmp("query-status", json!({}))["status"] == "running");
    }

    /// Shows that the clock makes up for a pause, and that a connection outlives it.
    #[track_caller]
    pub fn assert_survives_a_pause(&self) {
        const SECONDS: u64 = 4;
        // The counter stands still in a pause, so the boot seems to move by as much.
        let booted = || self.counter("clock", "unix_seconds_at_boot");
        let (mut client, before, start) = (self.client(), booted(), Instant::now());
        self.qmp("stop", json!({}));
        std::thread::sleep(Duration::from_secs(SECONDS));
        self.qmp("cont", json!({}));
        let at_most = start.elapsed().as_secs() + 2;
        eventually("the time is right", || {
            (before + SECONDS - 1..=before + at_most).contains(&booted())
        });
        eventually("entropy is told", || self.counter("entropy", "clock_jumps") > 0);
        client.ping().unwrap();
    }

    /// Presses the power button, and waits until the machine is off. A reset does not count.
    #[track_caller]
    pub fn shut_down_by_button(&self) {
        self.qmp("set-action", json!({ "reboot": "reset", "shutdown": "pause" }));
        self.qmp("system_powerdown", json!({}));
        eventually("it is off", || self.qmp("query-status", json!({}))["status"] == "shutdown");
        assert!(self.console().contains("stopping, as the power button was pressed"));
    }

    pub fn kill(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(console_file(self.folder.path())).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_running = self.process.try_wait().unwrap().is_none();
            if self.console().contains(text) {
                return;
            }
            assert!(is_running && Instant::now() < deadline, "the console never shows {text:?}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn type_on_serial(&mut self, text: &str) {
        self.process.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Each is the name of a key in QEMU, or several joined by `+`.
    pub fn press(&self, strokes: &[&str]) {
        for stroke in strokes {
            let keys = stroke.split('+').map(|key| json!({ "type": "qcode", "data": key }));
            self.qmp("send-key", json!({ "keys": Vec::from_iter(keys), "hold-time": 10 }));
        }
    }

    /// Runs a QMP command, and returns its result.
    pub fn qmp(&self, command: &str, arguments: Value) -> Value {
        monitor::execute(&self.folder.path().join("qmp"), command, arguments)
    }

    /// `bulkhead ARGUMENTS --site SITE --broker ADDRESS --format json`
    pub fn operate(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.command(arguments);
        command.args(["--broker", &self.address.to_string(), "--format", "json"]);
        command
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.order(&["status"])
    }

    /// Runs a command that must succeed, and gives its JSON.
    #[track_caller]
    pub fn order(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&succeed(&mut self.operate(arguments))).unwrap()
    }

    /// Every component's name but the supervisor's.
    pub fn restartable(&self) -> Vec<String> {
        let status = self.status();
        let names = status["components"].as_array().unwrap().iter().map(|it| it["name"].as_str());
        names.flatten().filter(|&name| name != "supervisor").map(String::from).collect()
    }

    /// The sum of a counter over all instances of a program.
    #[track_caller]
    pub fn counter(&self, program: &str, name: &str) -> u64 {
        let status = self.status();
        let instances = status["components"].as_array().unwrap().iter();
        let of_program = instances.filter(|instance| instance["program"] == program);
        of_program.map(|instance| instance["counters"][name].as_u64().expect(name)).sum()
    }

    /// A clean session of the `backend` identity, with a name of its own.
    #[track_caller]
    pub fn client(&self) -> Client {
        self.connect("backend", Connect { clean_session: true, ..Connect::default() })
    }

    /// A persistent session of the `backend` identity.
    #[track_caller]
    pub fn persistent_client(&self, client_id: &str) -> Client {
        self.connect("backend", Connect { client_id, ..Connect::default() })
    }

    #[track_caller]
    pub fn connect(&self, identity: &str, connect: Connect<'_>) -> Client {
        Client::connect(self.address, self.site.tls(identity), connect).unwrap()
    }

    /// Leaves a persistent session behind that queues the filter's messages.
    #[track_caller]
    pub fn subscribe_and_leave(&self, client_id: &str, filter: &str) {
        let mut client = self.persistent_client(client_id);
        client.subscribe(filter, QoS::AtLeastOnce).unwrap();
        client.disconnect();
    }

    /// One of QEMU's counters for the drive called `data`.
    pub fn disk_operations(&self, counter: &str) -> u64 {
        let drives = self.qmp("query-blockstats", json!({}));
        let data = drives.as_array().unwrap().iter().find(|drive| drive["device"] == "data");
        data.unwrap()["stats"][counter].as_u64().unwrap()
    }

    /// Shows that a message gets from one new client to another.
    #[track_caller]
    pub fn assert_serves(&self) {
        let (mut reader, mut writer) = (self.client(), self.client());
        reader.subscribe("probe", QoS::AtLeastOnce).unwrap();
        writer.publish("probe", b"alive").unwrap();
        assert_eq!(reader.receive().unwrap().payload, b"alive");
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the guest's console:\n{}", self.console());
        }
    }
}

fn console_file(folder: &Path) -> PathBuf {
    folder.join("console")
}

fn spawn(qemu: &mut Command, folder: &Path) -> Child {
    let console = File::create(console_file(folder)).unwrap();
    qemu.stdin(Stdio::piped()).stderr(console.try_clone().unwrap()).stdout(console);
    qemu.spawn().expect("QEMU starts")
}
