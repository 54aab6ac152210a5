//! A disk that is full, fails, hangs or is damaged.

use std::fs;
use std::process::Command;

use bulkhead_mqtt::QoS;
use bulkhead_tests::{Guest, Hardware, Site, eventually, fails_with, succeed};
use serde_json::json;

use super::{disk_command, site, zero, zero_at};

fn boot(site: &Site) -> Guest<'_> {
    let guest = Guest::boot(site, Hardware::default().with_disk(&site.blank_disk("data.img", 128)));
    guest.subscribe_and_leave("keeper", "queue");
    guest.client().publish("queue", b"before").unwrap();
    guest
}

/// `trouble` must stop durable messages, and only those, until it is called with `false`.
fn rides_out(trouble: impl Fn(&Guest<'_>, bool)) {
    let site = site();
    let mut guest = boot(&site);
    trouble(&guest, true);
    assert!(guest.client().publish("queue", b"refused").is_err());
    let status = guest.status();
    assert_eq!((&status["storage"], &status["durable"]), (&json!("failing"), &json!(false)));
    guest.assert_serves();

    trouble(&guest, false);
    eventually("the disk is used again", || guest.status()["durable"] == true);
    guest.client().publish("queue", b"after").unwrap();
    guest.cut_power();
    assert_eq!(guest.persistent_client("keeper").texts(2), ["before", "after"]);
}

fn fail_writes(guest: &Guest<'_>, fails: bool) {
    let limit = if fails { "--fsize=1000000:" } else { "--fsize=unlimited:" };
    succeed(Command::new("prlimit").args([limit, &format!("--pid={}", guest.process.id())]));
}

#[test]
fn a_disk_whose_writes_fail() {
    rides_out(fail_writes);
}

#[test]
fn a_disk_that_hangs() {
    rides_out(|guest, hangs| {
        let limits = json!({
            "device": "data", "bps": 0, "bps_rd": 0, "bps_wr": u8::from(hangs),
            "iops": 0, "iops_rd": 0, "iops_wr": 0,
        });
        guest.qmp("block_set_io_throttle", limits);
        // QEMU lets the first write through.
        guest.client().publish_retained("first", b"x").ok();
    });
}

#[test]
fn a_disk_that_fails_during_the_boot_is_used_once_it_works() {
    let site = Site::new("storage.mode = 'auto'");
    let hardware = Hardware::default().with_disk(&site.blank_disk("data.img", 128)).with(&["-S"]);
    let mut guest = Guest::start(&site, &site.image(), hardware);
    fail_writes(&guest, true);
    guest.qmp("cont", json!({}));
    guest.wait_for("refusing to serve: volumes: disk 0:0:0 reports errors");
    fail_writes(&guest, false);
    guest.wait_for("bulkhead ready");
    assert_eq!(guest.status()["storage"], "disk");
}

#[test]
fn a_queue_that_has_used_up_its_share() {
    let site = site();
    let guest = boot(&site);
    let mut writer = guest.client();
    let stored =
        (0..1000).take_while(|_| writer.publish("queue", &[b'x'; 200_000]).is_ok()).count();
    assert!((15..1000).contains(&stored));
    assert_eq!(guest.status()["storage"], "disk");
    guest.client().publish_retained("other", b"x").unwrap();
    guest.assert_serves();

    let mut keeper = guest.persistent_client("keeper");
    keeper.texts(1 + stored);
    keeper.ping().unwrap();
    guest.client().publish("queue", b"after").unwrap();
    assert_eq!(keeper.texts(1), ["after"]);
}

#[test]
fn a_loss_in_any_volume_costs_nothing_and_is_mended() {
    let site = site();
    let (mut guest, disk) = (boot(&site), site.scratch().join("data.img"));
    assert_eq!(guest.status()["redundant"], true);
    guest.client().publish_all("readings/a", [[b'x'; 1000]; 100]).unwrap();
    eventually("the log has flushed", || guest.counter("telemetry", "flushed_offset") == 100);
    guest.kill();
    // The journal's first record, and the log's first segment.
    for (kind, within) in [("database", 0), ("journal", 38 * 4096), ("telemetry", 1 << 20)] {
        zero_at(&disk, kind, within, 65_536);
    }
    fails_with(&mut disk_command("verify", &disk), "the next boot mends them");

    guest.cut_power();
    assert_eq!(guest.persistent_client("keeper").texts(1), ["before"]);
    let mut reader = guest.client();
    reader.subscribe("$replay/0/readings/#", QoS::AtLeastOnce).unwrap();
    assert_eq!(reader.texts(100).len(), 100);
    eventually("all is checked", || guest.counter("dbworker", "scrubs") == 1);
    eventually("the log is mended", || guest.counter("telemetry", "mended_blocks") == 16);
    assert!(guest.counter("dbworker", "mended_pages") > 0);
    guest.kill();
    succeed(&mut disk_command("verify", &disk));
}

#[test]
fn a_database_that_is_damaged_twice_waits_for_the_operator_to_go_back_to_its_backup() {
    let site = site();
    let (mut guest, disk) = (boot(&site), site.scratch().join("data.img"));
    eventually("there is a backup", || guest.counter("dbworker", "backups") == 1);
    guest.client().publish("queue", &[b'x'; 100_000]).unwrap();
    guest.cut_power();
    guest.kill();
    ["database", "backup-b"].into_iter().for_each(|kind| zero(&disk, kind, 65_536));
    fails_with(&mut disk_command("verify", &disk), "no copy of the database has the pages");

    guest.cut_power();
    assert_eq!(guest.status()["storage"], "damaged");
    assert!(guest.client().publish("queue", b"refused").is_err());
    guest.kill();

    succeed(disk_command("restore", &disk).args(["--backup", "--force"]));
    guest.cut_power();
    assert_eq!(guest.counter("dbworker", "lost_messages"), 1);
    guest.client().publish("queue", b"after").unwrap();
    assert_eq!(guest.persistent_client("keeper").texts(2), ["before", "after"]);
}

#[test]
fn a_disk_whose_table_is_damaged_is_neither_formatted_nor_replaced_by_memory() {
    let site = Site::new("storage.mode = 'auto'");
    let disk = site.scratch().join("data.img");
    drop(boot(&site));
    let mut content = fs::read(&disk).unwrap();
    content[8 << 20..9 << 20].fill(0);
    fs::write(&disk, &content).unwrap();
    let mut guest = Guest::start(&site, &site.image(), Hardware::default().with_disk(&disk));
    guest.wait_for("refusing to serve: volumes: disk 0:0:0 is Bulkhead's, but");
    guest.kill();
    assert!(fs::read(&disk).unwrap() == content);
}

#[test]
fn a_backup_holds_no_deleted_message_and_lost_blocks_undo_no_revocation() {
    let site = site();
    let (mut guest, disk) = (boot(&site), site.scratch().join("data.img"));
    let payload = b"private reading ".repeat(32_000);
    guest.client().publish_retained("gone", &payload).unwrap();
    guest.client().publish_retained("gone", b"").unwrap();
    let folder = site.scratch().join("backup");
    guest.order(&["backup", "--output", folder.to_str().unwrap()]);
    let copy = fs::read(folder.join("database.sqlite")).unwrap();
    assert!(copy.len() < payload.len(), "the copy has {} bytes", copy.len());
    assert!(!copy.windows(7).any(|it| it == b"private"));

    guest.order(&["revoke", "password:stolen"]);
    guest.kill();
    zero(&disk, "revocations", 65_536);
    guest.cut_power();
    assert_eq!(guest.counter("config", "revocations"), 1);

    guest.kill();
    zero(&disk, "revocations", 2 << 20);
    let mut guest = Guest::start(&site, &site.image(), Hardware::default().with_disk(&disk));
    guest.wait_for("both copies are damaged; `bulkhead disk restore --site`");
}
