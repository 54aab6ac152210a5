//! What is deleted leaves no trace on the disk.

use std::num::NonZeroU64;

use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Purged};
use bulkhead_protocol_mqtt::store::{Publisher, ToStore};
use bulkhead_routing::owner_of;

use crate::bench::{Bench, is_stored, key_of, open_key, publish_as, record, subscribe};

const SECRET: &[u8] = b"private reading ";

fn volumes_with_the_secret(bench: &Bench) -> Vec<Volume> {
    let (mut disk, mut volumes) = (bench.disk.lock().clone(), Vec::new());
    disk.flush().unwrap();
    for (volume, block) in disk.written_blocks() {
        let mut bytes = [0; BLOCK_BYTES];
        disk.read(volume, block, &mut bytes).unwrap();
        volumes.extend(bytes.windows(SECRET.len()).any(|it| it == SECRET).then_some(volume));
    }
    volumes.dedup();
    volumes
}

#[test]
fn a_purge_reaches_free_pages_the_log_the_mirror_and_the_backup_even_across_a_restart() {
    let mut bench = Bench::new();
    let (session, _) = bench.open_as(open_key(b"\x01\x06tenantclient"));
    bench.answer(subscribe(session, 1), b"t/#");
    let owner = NonZeroU64::new(owner_of(1, "tenant"));
    let publish = publish_as(Publisher { owner, max_retained: 9, ..Publisher::default() });
    for (topic, repeats) in [("t/small", 1), ("t/large", 2000), ("t/large", 9000)] {
        bench.pass_seconds(700);
        let (_, message) = record(topic, &SECRET.repeat(repeats), true);
        assert!(is_stored(bench.answer(publish, &message)));
    }
    bench.pass_seconds(700);
    assert_eq!(volumes_with_the_secret(&bench).len(), 4);

    let purge =
        AdminRequest::Purge { login: 1, identity: "tenant".into(), done: Purged::default() };
    let AdminResponse::Purged(purged) = bench.handle_admin(purge) else {
        panic!("the purge has failed")
    };
    assert_eq!((purged.sessions, purged.retained_messages), (1, 2));
    assert_eq!(bench.counter("queued_messages"), 0);
    bench.restart();
    bench.greet(2, 0);
    bench.pass_seconds(10);
    assert_eq!(volumes_with_the_secret(&bench), []);
    let backups = bench.counter("backups");
    bench.pass_seconds(2000);
    assert_eq!((backups, bench.counter("backups")), (1, 1));
}

#[test]
fn messages_too_large_to_zero_at_once_are_still_replaced_and_collected() {
    // The log holds 2 MiB.
    let mut bench = Bench::on(crate::bench::disk_of(4096, 512));
    bench.subscriber(b"a", 9, false);
    for topic in ["retained", "retained", "t/1", "t/2", "t/3"] {
        let (publish, message) = record(topic, &vec![1; 1_500_000], topic == "retained");
        assert!(is_stored(bench.answer(publish, &message)));
    }
    bench.ask_all([record("other", &vec![1; 600_000], true)]);
    bench.answer(ToStore::Discard, &key_of(b"a", 9, false));
    bench.pass_seconds(1);
    assert_eq!(["queued_messages", "disk_errors"].map(|name| bench.counter(name)), [0, 0]);
}

#[test]
fn a_large_log_does_not_make_one_commit_zero_a_whole_queue() {
    let mut bench = Bench::on(crate::bench::disk_of(4096, 32_768));
    bench.subscriber(b"a", 99, false);
    bench.ask_all((0..24).map(|_| record("t/1", &vec![1; 300_000], false)));
    let commits = bench.counter("commits");
    bench.answer(ToStore::Discard, &key_of(b"a", 99, false));
    bench.pass_seconds(1);
    assert_eq!(bench.counter("queued_messages"), 0);
    assert!(bench.counter("commits") - commits >= 6);
}

#[test]
fn a_request_that_fits_an_empty_log_is_not_refused_for_the_one_before_it() {
    // The log holds 2 MiB, and keeps up to 750 KiB between commits.
    let mut bench = Bench::on(crate::bench::disk_of(4096, 512));
    let retain = |topic, bytes| record(topic, &vec![1; bytes], true);
    bench.ask_all([retain("large", 1_600_000)]);
    bench.ask_all([retain("medium", 680_000)]);
    // The first does not fit, so all three are committed one by one.
    bench.ask_all([retain("new", 1_600_000), retain("medium", 0), retain("large", 0)]);
    assert_eq!(["refused_full", "retained_messages"].map(|name| bench.counter(name)), [0, 1]);
}
