//! dbworker and the shards: correct, restarting and hostile.

use bulkhead_ipc::{BufferedChannel, Channel, Frame};
use bulkhead_protocol_mqtt::replay::{Cursor, FromReplay, MAX_FILTER_BYTES, ToReplay};
use bulkhead_protocol_mqtt::telemetry::{FromLog, ToLog};
use bulkhead_settings::TelemetrySettings;

use crate::rig::{Rig, blank, tail};

#[test]
fn records_share_a_flush_and_what_is_called_durable_outlives_a_cut() {
    let mut rig = Rig::new();
    let at_boot = rig.disk.lock().counts().flushes;
    rig.append(0..1000, 20);
    assert_eq!(rig.durable, [0, 1000]);
    assert!(rig.disk.lock().counts().flushes - at_boot <= 2);
    let disk = rig.disk.lock().rebooted(5);
    let mut rig = Rig::with(disk, TelemetrySettings::default());
    assert_eq!(rig.durable, [1000]);
    assert_eq!(rig.offsets(), Vec::from_iter(0..1000));
}

#[test]
fn a_reader_gets_what_matches_and_hears_when_there_is_more() {
    let mut rig = Rig::new();
    let (long, mut cursor) = (tail("a/long", 1 << 20), Cursor::at_offset(0));
    for (offset, tail) in (0..).zip([tail("a/1", 0), tail("b", 70_000), long.clone(), tail("b", 1)])
    {
        rig.send(offset, tail);
    }
    assert!(rig.read(0, &mut cursor, "a/+") == [(0, tail("a/1", 0)), (2, long)]);
    rig.send(4, tail("a/2", 9));
    assert_eq!(rig.heard(0), [(FromReplay::Changed, vec![])]);
    assert_eq!(rig.heard(1), []);
    assert_eq!(rig.read(0, &mut cursor, "a/+"), [(4, tail("a/2", 9))]);
}

#[test]
fn repeats_are_ignored_and_gaps_and_oversized_messages_are_counted() {
    let mut rig = Rig::with(blank(64), TelemetrySettings::default());
    for (offset, bytes) in [(0, 1), (1, 40_000), (0, 1), (1, 40_000), (4, 1), (5, 400_000), (6, 1)]
    {
        rig.send(offset, tail("t", bytes));
    }
    assert_eq!(rig.offsets(), [0, 1, 4, 6]);
    assert_eq!((rig.counter("lost"), rig.counter("oversized")), (3, 1));
}

#[test]
fn a_restart_of_any_party_in_the_middle_of_a_message_leaves_each_record_once() {
    let restarts: [fn(&mut Rig); 4] =
        [Rig::restart, Rig::restart_store, |rig| rig.driver.restart(), |rig| rig.restart_shard(1)];
    for (restart, steps) in restarts.iter().flat_map(|it| [1, 4, 13].map(|steps| (it, steps))) {
        let mut rig = Rig::new();
        let tails = [10, 700_000, 10].map(|bytes| tail("t", bytes));
        (0..).zip(&tails).for_each(|(offset, tail)| rig.send(offset, tail.clone()));
        (0..steps).for_each(|_| _ = rig.step());
        restart(&mut rig);
        for offset in *rig.durable.last().unwrap()..3 {
            rig.send(offset, tails[offset as usize].clone());
        }
        rig.pass_ms(50);
        assert_eq!(rig.durable.last(), Some(&3));
        assert!(rig.read(1, &mut Cursor::at_offset(0), "t") == Vec::from_iter((0..).zip(tails)));
    }
}

#[test]
fn a_restarted_store_first_hears_of_all_that_the_log_has() {
    let mut rig = Rig::new();
    rig.send(0, tail("t", 1));
    rig.run();
    assert_eq!(std::mem::take(&mut rig.durable), [0]);
    rig.restart_store();
    assert_eq!(rig.durable, [1]);
}

#[test]
fn a_store_that_breaks_the_protocol_is_cut_off_until_it_restarts() {
    let append = |offset| Frame::Last(ToLog::Append { offset, unix_ms: 0 });
    let piece = |tail_bytes| Frame::Piece { tail_bytes };
    let cases = [
        vec![(append(1), 0)],
        vec![(append(u64::MAX), 9)],
        vec![(piece(5), 9)],
        vec![(piece(9), 9)],
        vec![(piece(9), 0)],
        vec![(piece(20), 9), (append(1), 9)],
        vec![(piece(u32::MAX), 9), (append(1), 9)],
    ];
    for frames in cases {
        let mut rig = Rig::new();
        rig.append(0..1, 5);
        let mut store = Channel::<_, Frame<FromLog>>::new(rig.take_store_link());
        rig.run();
        frames.into_iter().for_each(|(frame, bytes)| store.send(frame, &vec![1; bytes]).unwrap());
        store.send(append(2), &tail("t", 1)).unwrap();
        assert_eq!((rig.offsets(), rig.counter("peer_violations")), (vec![0], 1));
        rig.store = BufferedChannel::new(store.into_link().restarted(), &rig.host.context.heap);
        rig.append(1..2, 5);
        assert_eq!(rig.offsets(), [0, 1]);
    }
}

#[test]
fn a_bad_filter_cuts_only_its_shard_off() {
    for filter in [&b""[..], b"a/#/b", b"\xff", &[b'a'; MAX_FILTER_BYTES + 1]] {
        let mut rig = Rig::new();
        rig.append(0..2, 5);
        rig.shards[0].send(ToReplay::Read { cursor: Cursor::at_offset(0) }, filter).unwrap();
        assert_eq!((rig.heard(0), rig.counter("peer_violations")), (vec![], 1));
        assert_eq!(rig.offsets(), [0, 1]);
        rig.restart_shard(0);
        assert_eq!(rig.read(0, &mut Cursor::at_offset(1), "#").len(), 1);
    }
}

#[test]
fn a_made_up_cursor_gets_only_real_records() {
    let mut rig = Rig::new();
    rig.append(0..60, 200);
    let end = rig.counter("used_bytes");
    for position in (1..end).step_by(97).chain([4095, 4096, 4097, end, end + 1, u64::MAX]) {
        let mut cursor = Cursor { position, message_at: u64::MAX, ..Cursor::at_offset(0) };
        assert!(rig.read(0, &mut cursor, "#").iter().all(|(_, it)| *it == tail("t", 200)));
        assert_eq!(cursor.position, end);
    }
}

#[test]
fn a_shard_that_asks_and_never_reads_holds_up_nobody() {
    let mut rig = Rig::new();
    rig.append(0..100, 1000);
    while rig.shards[0].send(ToReplay::Read { cursor: Cursor::at_offset(0) }, b"#").is_ok() {}
    rig.append(100..200, 1000);
    assert!(rig.counter("pages") <= 2);
    assert_eq!((rig.offsets().len(), rig.durable.last()), (200, Some(&200)));
    rig.restart_shard(0);
    assert_eq!(rig.read(0, &mut Cursor::at_offset(150), "#").len(), 50);
}
