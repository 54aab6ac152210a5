//! What the kernel and the hardware do to a component that misbehaves. See `probe/`.

use std::fs;

use bulkhead_tests::{Guest, Hardware, Site, template};
use serde_json::json;

fn boot_probe<'a>(site: &'a Site, script: &str, hardware: Hardware) -> Guest<'a> {
    let image = site.scratch().join("probe.iso");
    let iso = bulkhead_image::iso(
        &template("kernel-probe"),
        bulkhead_image::Contents { settings: script.as_bytes(), ..Default::default() },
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
        let dump = site.scratch().join("memory");
        guest.qmp("pmemsave", json!({ "val": 0, "size": 64 << 20, "filename": dump }));
        let memory = fs::read(dump).unwrap();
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
    guest.kill();
}
