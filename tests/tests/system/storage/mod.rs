//! The data disk in the booted image, and `bulkhead disk` on what the image has written.

mod devices;
mod tool;
mod trouble;
mod wills;

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use bulkhead_mqtt::QoS;
use bulkhead_tests::{Guest, Site, bulkhead, eventually, succeed};
use serde_json::Value;

const SETTINGS: &str = "storage = { mode = 'disk', telemetry_topics = ['readings/#'] }";

fn site() -> Site {
    Site::new(SETTINGS)
}

/// Stores one of everything: a queue with a message in flight, a retained message, and a log.
fn store_samples(guest: &Guest<'_>) {
    let (mut keeper, mut writer) = (guest.persistent_client("keeper"), guest.client());
    keeper.subscribe("queue", QoS::AtLeastOnce).unwrap();
    keeper.acknowledges = false;
    writer.publish("queue", b"in flight").unwrap();
    assert_eq!(keeper.texts(1), ["in flight"]);
    keeper.disconnect();
    writer.publish_all("queue", ["waiting", &"long ".repeat(4000)]).unwrap();
    writer.publish_retained("state/é", b"retained").unwrap();
    writer.publish_all("readings/a", [&b"first"[..], b"\xff\x00"]).unwrap();
    eventually("the log has flushed", || guest.counter("telemetry", "flushed_offset") == 2);
    writer.publish("readings/a", b"last").unwrap();
}

#[track_caller]
fn assert_samples(guest: &Guest<'_>) {
    let (mut keeper, mut reader) = (guest.persistent_client("keeper"), guest.client());
    assert!(keeper.session_present);
    guest.client().publish("queue", b"new").unwrap();
    assert_eq!(keeper.texts(4), ["in flight", "waiting", &"long ".repeat(4000), "new"]);
    reader.subscribe("state/#", QoS::AtLeastOnce).unwrap();
    assert_eq!(reader.texts(1), ["retained"]);
    reader.subscribe("$replay/1/readings/#", QoS::AtLeastOnce).unwrap();
    guest.client().publish("readings/b", b"new").unwrap();
    let replayed = [(); 3].map(|()| reader.receive().unwrap().payload);
    assert_eq!(replayed, [&b"\xff\x00"[..], b"last", b"new"]);
}

fn disk_command(verb: &str, disk: &Path) -> Command {
    let mut command = Command::new(bulkhead());
    command.args(["disk", verb]).arg(disk);
    command
}

fn inspect(disk: &Path) -> Value {
    serde_json::from_str(&succeed(disk_command("inspect", disk).arg("--format=json"))).unwrap()
}

fn extent_offset(disk: &Path, kind: &str) -> u64 {
    let report = inspect(disk);
    let extent = report["extents"].as_array().unwrap().iter().find(|it| it["kind"] == kind);
    extent.unwrap()["offset"].as_u64().unwrap()
}

/// Zeroes the start of the first extent of that kind.
fn zero(disk: &Path, kind: &str, bytes: usize) {
    zero_at(disk, kind, 0, bytes);
}

fn zero_at(disk: &Path, kind: &str, within: u64, bytes: usize) {
    let file = std::fs::File::options().write(true).open(disk).unwrap();
    file.write_all_at(&vec![0; bytes], extent_offset(disk, kind) + within).unwrap();
}

/// Flips a bit so far into the first extent of that kind.
fn flip_bit(disk: &Path, kind: &str, within: u64) {
    let at = extent_offset(disk, kind) + within;
    let (file, mut byte) =
        (std::fs::File::options().read(true).write(true).open(disk).unwrap(), [0]);
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 4], at).unwrap();
}
