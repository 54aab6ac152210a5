//! A Linux guest that runs Mosquitto and nothing else, from an initial RAM disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bulkhead_tests::{Guest, Hardware, eventually, succeed};

use crate::{Bench, mosquitto};

/// One that is built in has no file.
const MODULES: [&str; 8] = [
    "virtio",
    "virtio_ring",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
];

/// It answers each line on its console with its counts.
const INIT: &str = r#"#!/busybox sh
/busybox mkdir -p /bin /proc /dev /etc
/busybox --install -s /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
echo root:x:0:0::/:/bin/sh > /etc/passwd
# Which needs which differs between releases, so those that fail get further tries.
for module in /modules/* /modules/* /modules/*; do insmod $module 2>/dev/null; done
ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
ulimit -n 16384
$(cat /program) -c /mosquitto.conf &
echo linux is up
while read line; do
    awk '/^ctxt/ { s = $2 } /^ *(RES|CAL):/ { for (i = 2; i <= NF; i++) k += $i }
        END { print "counts", s, k + 0, "end" }' /proc/stat /proc/interrupts
done
"#;

fn find(folder: &Path, name: &str) -> Option<PathBuf> {
    let found = succeed(Command::new("find").arg(folder).args(["-type", "f", "-name", name]));
    found.lines().next().map(PathBuf::from)
}

pub fn boot(bench: &Bench, hardware: Hardware) -> Guest<'_> {
    let (root, options) = (bench.site.scratch().join("linux"), &bench.options);
    let copy = |from: &Path, to: &Path| {
        let to = root.join(to.strip_prefix("/").unwrap_or(to));
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap();
    };
    let program = fs::canonicalize(&options.mosquitto).unwrap();
    let libraries = succeed(Command::new("ldd").arg(&program));
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    libraries.map(Path::new).chain([&*program]).for_each(|file| copy(file, file));
    copy("/bin/busybox".as_ref(), "busybox".as_ref());
    for name in MODULES {
        let module = find(&options.linux, &format!("{name}.ko*"));
        module.inspect(|module| copy(module, format!("modules/{name}.ko").as_ref()));
    }
    for file in ["ca.crt", "server.crt", "server.key"] {
        copy(&bench.site.path.join(file), file.as_ref());
    }
    fs::write(root.join("mosquitto.conf"), mosquitto::settings("".as_ref(), 8883)).unwrap();
    fs::write(root.join("program"), program.to_str().unwrap()).unwrap();
    fs::write(root.join("init"), INIT).unwrap();
    let pack = "chmod +x init; find . | cpio --quiet --create --format=newc > ../linux.cpio";
    succeed(Command::new("sh").args(["-ec", pack]).current_dir(&root));

    let kernel = find(&options.linux, "vmlinuz*").expect("the package has a kernel");
    // Its defences against speculation would slow it for nothing under emulation.
    let line = "console=ttyS0 quiet mitigations=off";
    let hardware = hardware.with(&["-kernel", kernel.to_str().unwrap(), "-append", line]);
    let mut guest = Guest::start(&bench.site, &root.with_extension("cpio"), hardware);
    guest.wait_for("linux is up");
    guest
}

pub fn switches_and_signals(guest: &mut Guest<'_>) -> [f64; 2] {
    let answers = guest.console().matches(" end").count();
    guest.type_on_serial("\n");
    eventually("Linux answers", || guest.console().matches(" end").count() > answers);
    let console = guest.console();
    let mut words = console.rsplit_once("counts ").unwrap().1.split(' ');
    [(); 2].map(|()| words.next().unwrap().parse().unwrap())
}
