//! What the kernel and the hardware do to a component that misbehaves. See `probe/`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use bulkhead_mqtt::Connect;
use bulkhead_tests::{
    Client, Guest, Hardware, Site, bulkhead, eventually, root, succeed, template,
};
use rustls::ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm};
use serde_json::json;

fn boot_probe<'a>(site: &'a Site, script: &str, hardware: Hardware) -> Guest<'a> {
    let image = site.scratch().join("probe.iso");
    let iso = bulkhead_image::iso(
        &template("kernel-probe"),
        bulkhead_image::Contents {
            entries: &[("blob/settings".into(), script.into())],
            ..Default::default()
        },
    );
    fs::write(&image, iso.unwrap()).unwrap();
    Guest::start(site, &image, Hardware { cpus: script.lines().count(), ..hardware })
}

fn monitor(guest: &Guest<'_>, command: &str) -> String {
    let answer = guest.qmp("human-monitor-command", json!({ "command-line": command }));
    answer.as_str().unwrap().into()
}

#[test]
fn each_fault_is_caught_and_named() {
    const FAULTS: [(&str, &str); 7] = [
        ("panic", "panic"),
        ("read-kernel", "forbidden-read"),
        ("write-code", "forbidden-write"),
        ("execute-data", "forbidden-execute"),
        ("overflow-stack", "stack-overflow"),
        ("privileged-instruction", "protection"),
        ("bad-capability", "bad-capability"),
    ];
    let (site, script) = (Site::new(""), FAULTS.map(|(deed, _)| deed).join("\n"));
    let mut guest = boot_probe(&site, &script, Hardware::default());
    for (core, (_, kind)) in FAULTS.into_iter().enumerate() {
        guest.wait_for(&format!("probe.{core}: life 1 with variable 7: rest"));
        guest.wait_for(&format!("probe.{core} has faulted: {kind};"));
    }
    assert!(!guest.console().contains("nothing stopped it"));
}

#[test]
fn arm_stops_a_stray_jump_and_a_forged_return_where_the_cpu_can() {
    let (site, script) = (Site::new(""), "jump-astray\nforge-return");
    let cases = [
        (Hardware::arm().cpu, " has faulted: forbidden-execute"),
        ("cortex-a72", ": nothing stopped it"),
    ];
    for (cpu, outcome) in cases {
        let mut guest = boot_probe(&site, script, Hardware { cpu, ..Hardware::arm() });
        (0..2).for_each(|core| guest.wait_for(&format!("probe.{core}{outcome}")));
    }
}

#[test]
fn an_overrun_an_overflow_and_a_second_free_are_caught_on_both_architectures() {
    const BUGS: [(&str, &str); 3] = [
        ("overrun-stack", "a buffer on the stack has been overrun"),
        ("overflow-number", "attempt to add with overflow"),
        ("free-twice", "a block is freed twice"),
    ];
    let (site, script) = (Site::new(""), BUGS.map(|(bug, _)| bug).join(" "));
    for hardware in [Hardware::default(), Hardware::arm()] {
        let mut guest = boot_probe(&site, &script, hardware);
        BUGS.into_iter().for_each(|(_, complaint)| guest.wait_for(complaint));
    }
}

#[test]
fn the_c_code_has_stack_protectors_too() {
    bulkhead();
    for architecture in ["x86_64", "aarch64"] {
        for (program, function) in
            [("dbworker", "sqlite3VdbeExec"), ("signer", "ring_core_0_17_14__p256_point_mul")]
        {
            let file = root().join(format!("target/{architecture}-bulkhead/image/{program}"));
            let only = format!("--disassemble-symbols={function}");
            let code = succeed(Command::new("llvm-objdump").arg(only).arg(file));
            assert!(code.contains("<__stack_chk_fail>"), "{function} on {architecture}");
        }
    }
}

#[test]
fn memory_tags_stop_a_stray_read_on_the_heap_where_the_cpu_has_them() {
    let (site, script) = (Site::new(""), "overrun-heap\nread-freed");
    let cases = [
        ("virt,gic-version=3,mte=on,virtualization=on", " has faulted: forbidden-read"),
        (Hardware::arm().board, ": nothing stopped it"),
    ];
    // QEMU 7.2 keeps the tags of a whole page in one place, so nothing that uses them runs there.
    let version = succeed(Command::new("qemu-system-aarch64").arg("--version"));
    for (board, outcome) in cases.into_iter().skip(version.contains("version 7.2.").into()) {
        let mut guest = boot_probe(&site, script, Hardware { board, ..Hardware::arm() });
        (0..2).for_each(|core| guest.wait_for(&format!("probe.{core}{outcome}")));
    }
}

/// The value of a register of the first core.
fn register(guest: &Guest<'_>, name: &str) -> u64 {
    let registers = monitor(guest, "info registers");
    let value = registers.split_whitespace().find_map(|word| word.strip_prefix(name));
    u64::from_str_radix(value.unwrap(), 16).unwrap()
}

#[test]
fn two_boots_of_one_image_share_no_address_but_the_decoys() {
    // Without RDRAND, and with a task that spins, so that its space is the one in use.
    let (site, hardware) = (Site::new(""), Hardware { cpu: "kvm64", ..Hardware::default() });
    let [one, other] = [(); 2].map(|()| {
        let mut guest = boot_probe(&site, "hang", hardware.clone());
        guest.wait_for("life 0");
        let pages = monitor(&guest, "info tlb");
        BTreeSet::from_iter(pages.lines().map(|page| page[..16].to_owned()))
    });
    assert!(one.iter().any(|page| page.starts_with("0000")));
    assert_eq!(Vec::from_iter(one.intersection(&other)), ["ffff900000000000"]);
}

#[test]
fn no_secret_of_a_closed_connection_stays_in_memory() {
    #[derive(Debug, Default)]
    struct Secrets(Mutex<Vec<Vec<u8>>>);
    impl rustls::KeyLog for Secrets {
        fn log(&self, _: &str, _: &[u8], secret: &[u8]) {
            self.0.lock().unwrap().push(secret.into());
        }
    }
    let site = Site::new("");
    let guest = Guest::boot(&site, Hardware { memory_mib: 128, ..Hardware::default() });
    let (secrets, mut tls) = (Arc::new(Secrets::default()), (*site.tls("backend")).clone());
    (tls.key_log, tls.enable_secret_extraction) = (secrets.clone(), true);
    let connect = Connect { clean_session: true, ..Connect::default() };
    let mut client = Client::connect(guest.address, tls.into(), connect).unwrap();
    client.ping().unwrap();

    // An expanded AES key begins with the key itself.
    let connection = client.link().tls().take().unwrap();
    let keys = connection.dangerous_extract_secrets().unwrap();
    let keys = [keys.tx.1, keys.rx.1].map(|key| match key {
        Aes128Gcm { key, .. } | Aes256Gcm { key, .. } => key.as_ref().to_vec(),
        _ => panic!("the suite is not AES"),
    });
    let secrets = secrets.0.lock().unwrap();
    let starts = Vec::from_iter(secrets.iter().chain(&keys).map(|secret| &secret[..16]));
    let found = || {
        let memory = dump(&guest, 128);
        starts.iter().filter(|start| memchr::memmem::find(&memory, start).is_some()).count()
    };
    assert_eq!(found(), 4, "two secrets and two keys are in use");
    drop(client);
    eventually("they are gone", || found() == 0);
}

fn dump(guest: &Guest<'_>, mib: u64) -> Vec<u8> {
    let file = guest.site.scratch().join("memory");
    guest.qmp("pmemsave", json!({ "val": 0, "size": mib << 20, "filename": file }));
    fs::read(file).unwrap()
}

#[test]
fn a_spinning_task_of_the_highest_priority_starves_nobody() {
    // The supervisor and the console each share a core with a spinner, and core 2 needs both.
    let site = Site::new("");
    let mut guest = boot_probe(&site, "hang\nhang\npanic panic panic", Hardware::default());
    guest.wait_for("probe.2: life 3");
    assert!(!guest.console().contains("nothing stopped it"));
}

#[test]
fn nothing_stays_in_memory_of_a_past_life_or_of_what_was_freed() {
    let marks_after = |script: &str, last_words: &str| {
        let site = Site::new("");
        let mut guest =
            boot_probe(&site, script, Hardware { memory_mib: 64, ..Hardware::default() });
        guest.wait_for(last_words);
        let memory = dump(&guest, 64);
        memory.as_chunks::<16>().0.iter().filter(|pair| *pair == b"scribblescribble").count()
    };
    assert!(marks_after("scribble-and-stay", "nothing stopped it") > 50_000);
    assert_eq!(marks_after("scribble", "life 1 with variable 7"), 0);
    assert_eq!(marks_after("scribble-and-drop", "nothing stopped it"), 0);
}

#[test]
fn the_cpus_protections_are_on_and_no_page_is_writable_and_executable() {
    const UMIP_SMEP_SMAP: u64 = 1 << 11 | 1 << 20 | 1 << 21;
    const WRITE_PROTECT: u64 = 1 << 16;
    let site = Site::new("");
    let mut guest = Guest::boot(&site, Hardware { cpus: 4, ..Hardware::default() });
    guest.qmp("stop", json!({}));
    let registers = monitor(&guest, "info registers -a");
    for (name, bits) in [("CR4=", UMIP_SMEP_SMAP), ("CR0=", WRITE_PROTECT)] {
        let values = registers.split_whitespace().filter_map(|word| word.strip_prefix(name));
        let are_set = values.map(|value| u64::from_str_radix(value, 16).unwrap() & bits == bits);
        assert_eq!(are_set.collect::<Vec<_>>(), [true; 4], "{name}");
    }

    // Each line ends in flags, where X means "not executable", U "user" and W "writable".
    let pages = monitor(&guest, "info tlb");
    assert!(pages.lines().count() > 100);
    for page in pages.lines() {
        let flags = page.split_whitespace().last().unwrap();
        assert!(flags.contains('X') || !flags.contains('W'), "{page}");
        assert_eq!(flags.contains('U'), !page.starts_with("ffff"), "{page}");
    }
    let root_table = format!(": {:016x} ", register(&guest, "CR3=") & !0xfff);
    let mapping = pages.lines().find(|page| page.contains(&root_table)).unwrap();
    assert!(!mapping.contains('W'), "the page tables can be written: {mapping}");
    guest.kill();
}
