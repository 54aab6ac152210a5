//! `bulkhead audit`, of images and of running kernels.

use std::fs;
use std::path::Path;
use std::process::Command;

use bulkhead_tests::{Guest, Hardware, Site, fails_with, root, succeed};
use serde_json::{Value, json};

use super::{audit, tampered};

fn live(guest: &Guest<'_>, image: &Path) -> Command {
    let mut command = guest.operate(&["audit"]);
    command.arg(image);
    command
}

#[test]
fn a_running_kernel_matches_its_image_on_any_machine() {
    let site = Site::new("");
    let disk = site.blank_disk("data.img", 128);
    let machines = [
        Hardware { cpus: 1, memory_mib: 128, has_rng: false, ..Hardware::default() },
        Hardware { cpus: 5, memory_mib: 5000, uefi: true, ..Hardware::default() }
            .with(&["-device", "i6300esb", "-device", "virtio-scsi-pci"])
            .with_disk_on(&disk, "virtio-blk-pci,disable-modern=on,vectors=0"),
    ];
    for hardware in machines {
        let (cpus, guest) = (hardware.cpus, Guest::boot(&site, hardware));
        let report = guest.order(&["audit"]);
        assert_eq!(report["cpus"], cpus);
        let last = report["invariants"].as_array().unwrap().iter().rev().take(2);
        assert!(last.map(|it| it["name"].as_str().unwrap()).all(|name| name.contains("running")));
    }
}

#[test]
fn one_extra_mapping_in_a_running_kernel_is_caught() {
    let site = Site::new("");
    let image =
        tampered(&site, |it| it.blobs.extend((it.name == "dhcp").then(|| "settings".into())));
    let mut guest = Guest::start(&site, &image, Hardware::default());
    guest.wait_for("bulkhead ready");
    succeed(&mut live(&guest, &image));

    let output = live(&guest, &site.image()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let breaches = report["invariants"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["breaches"].as_array().unwrap());
    assert_eq!(
        Vec::from_iter(breaches),
        [&json!("dhcp has an extra mapping: 1 page(s) of blob/settings")]
    );
    assert_eq!(output.status.code(), Some(1));
    fails_with(&mut live(&guest, &Site::new("").image()), "does not hold");
}

#[test]
fn an_image_that_breaks_an_invariant_fails_and_its_new_rights_are_shown() {
    let site = Site::new("");
    let image = tampered(&site, |manifest| match &*manifest.name {
        "signer" => manifest.secrets.retain(|name| name != "server-key"),
        "dbworker" => manifest.secrets.push("server-key".into()),
        _ => {}
    });
    fails_with(&mut audit(&image, &[]), "dbworker holds secret/server-key");
    let output = audit(&image, &["--against"]).arg(site.image()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        text.contains(
            "Changes:\n  + dbworker: secret server-key\n  - signer: secret server-key\n\n"
        ),
        "{text}"
    );

    let mut devices = Vec::new();
    let image = tampered(&site, |manifest| match &*manifest.name {
        "clock" => devices = std::mem::take(&mut manifest.devices),
        "dhcp" => manifest.devices = devices.clone(),
        _ => {}
    });
    fails_with(&mut audit(&image, &["--format=json"]), "dhcp holds rtc");
}

#[test]
fn the_audit_shows_who_is_hardened_and_where_unsafe_is() {
    let site = Site::new("");
    let image = tampered(&site, |it| it.holds_keys &= it.name != "login");
    let text = succeed(&mut audit(&image, &["--arch=aarch64"]));
    let (_, rest) = text.split_once("Hardening:\n").unwrap();
    let holders = rest.lines().take(8).map(|line| line.split_once(": ").unwrap().1);
    let holders = Vec::from_iter(holders);
    let with_keys =
        "config, connector, entropy, signer, tls-client, tls-handshake, tls-record, volumes";
    assert_eq!(holders[..3], ["every component, kernel", "kernel", with_keys]);
    assert!(holders[3..].iter().all(|it| it.starts_with("every component")), "{text}");

    let report: Value =
        serde_json::from_str(&succeed(&mut audit(&image, &["--format=json"]))).unwrap();
    let counts = report["unsafe_counts"].as_array().unwrap();
    let count = |name| counts.iter().find(|it| it["crate"] == name).unwrap()["count"].as_u64();
    assert_eq!(count("bulkhead-broker"), Some(0));
    assert!(
        ["bulkhead-microkernel", "ring", "uefi"].into_iter().all(|name| count(name) > Some(20))
    );
}

#[test]
fn a_file_that_is_damaged_or_no_image_is_named_as_such() {
    let site = Site::new("");
    let (mut image, path) = (fs::read(site.image()).unwrap(), site.scratch().join("bad.iso"));
    fs::write(&path, &image[..image.len() / 2]).unwrap();
    fails_with(&mut audit(&path, &[]), "cut short");
    fails_with(&mut audit(&site.path.join("ca.crt"), &[]), "no image");
    let middle = image.len() / 2;
    image[middle] ^= 1;
    fs::write(&path, image).unwrap();
    fails_with(&mut audit(&path, &[]), "damaged");
}

#[test]
fn graphviz_reads_the_dot_and_the_readme_shows_the_present_graph() {
    let site = Site::new("");
    let (image, graph) = (site.image(), site.scratch().join("graph.dot"));
    fs::write(&graph, succeed(&mut audit(&image, &["--format=dot", "--cpus=3"]))).unwrap();
    let drawn = succeed(Command::new("dot").arg("-Tplain").arg(graph));
    assert!(
        drawn.contains("edge signer \"tls-handshake.2\"")
            && !drawn.contains("edge netstack.0 signer")
    );
    let shown = fs::read_to_string(root().join("docs/internals/components.svg")).unwrap();
    let present = succeed(&mut audit(&image, &["--format=svg"]));
    let without_caption = present.lines().skip(1).take(present.lines().count() - 2);
    assert!(
        shown.lines().eq(without_caption),
        "write it again, as docs/internals/contributing.md says"
    );
}

#[test]
fn every_format_names_the_image_and_shows_the_plan_of_the_entry_that_it_starts() {
    let site = Site::new("");
    let image = site.image_with("a\"<b>&.iso", &["--boot=install"]);
    let checked = succeed(&mut site.command(&["check"]));
    let fingerprint = checked.split_whitespace().last().unwrap();
    let escaped = "a&quot;&lt;b&gt;&amp;.iso";
    for (format, name, entry) in [
        ("text", "a\"<b>&.iso", "install, the image's default"),
        ("json", "a\\\"<b>&.iso", "\"boot\":\"install\""),
        ("dot", escaped, "Boot entry: install"),
        ("svg", escaped, "Boot entry: install"),
        ("html", escaped, "install, the image's default"),
    ] {
        let shown = succeed(&mut audit(&image, &["--format", format]));
        for expected in [name, fingerprint, entry, "installer"] {
            assert!(shown.contains(expected), "{format} lacks {expected}:\n{shown}");
        }
        // The crates of all programs are listed under any entry.
        let programs = shown.replace("bulkhead-tls-record", "");
        assert!(!programs.contains("tls-record"), "{format} has the plan for serving");
    }

    let text = succeed(&mut audit(&image, &["--boot=serve"]));
    assert!(text.contains("serve; the image's default is install"), "{text}");
    let table = text.split("\n\n").nth(1).unwrap();
    assert!(table.contains("tls-record") && table.contains("server-key, signer-seal"), "{table}");
    let last_column = table.find("DEVICES").unwrap();
    for row in table.lines() {
        assert_eq!(row.split("  ").filter(|cell| !cell.is_empty()).count(), 6, "{row}");
        assert_eq!(row.rfind("  "), Some(last_column - 2), "{row}");
    }
    assert!(text.contains("disk selectors  sha256:"), "{text}");
}
