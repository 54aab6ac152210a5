//! Failing disks, damage, retention and growth.

use bulkhead_disk_client::model::{Harm, Operation};
use bulkhead_protocol_mqtt::replay::{Cursor, FromReplay};
use bulkhead_settings::TelemetrySettings;

use crate::rig::{Rig, VOLUME, blank};

#[test]
fn a_failing_disk_stops_acknowledgements_and_service_resumes_by_itself() {
    for operation in [Operation::Write, Operation::Flush] {
        let mut rig = Rig::new();
        rig.append(0..10, 100);
        rig.disk.lock().fail(operation, 0, u64::MAX);
        rig.append(10..1000, 1000);
        rig.pass_ms(5000);
        assert_eq!((rig.durable.last(), rig.counter("disk_failing")), (Some(&10), 1));
        assert!(rig.counter("next_offset") < 300, "what waits is bounded");
        assert_eq!(rig.offsets()[..10], Vec::from_iter(0..10));
        rig.disk.lock().heal();
        rig.pass_ms(2000);
        assert_eq!((rig.durable.last(), rig.counter("disk_failing")), (Some(&1000), 0));
        let disk = rig.disk.lock().rebooted(1);
        assert_eq!(Rig::with(disk, TelemetrySettings::default()).offsets().len(), 1000);
    }
}

#[test]
fn a_silent_driver_counts_as_a_failing_disk_until_it_answers() {
    let mut rig = Rig::new();
    rig.driver.set_paused(true);
    rig.append(0..10, 100);
    assert_eq!((rig.durable.last(), rig.counter("disk_failing")), (Some(&0), 1));
    rig.driver.set_paused(false);
    rig.pass_ms(3000);
    assert_eq!((rig.durable.last(), rig.counter("disk_failing")), (Some(&10), 0));
}

#[test]
fn a_reader_that_meets_a_read_error_waits_and_misses_nothing() {
    let mut rig = Rig::new();
    rig.append(0..100, 1000);
    rig.disk.lock().fail(Operation::Read, 3, u64::MAX);
    let mut cursor = Cursor::at_offset(0);
    let mut records = rig.read(0, &mut cursor, "#");
    assert!((1..100).contains(&records.len()) && rig.counter("disk_errors") > 0);
    rig.disk.lock().heal();
    rig.pass_ms(1000);
    assert_eq!(rig.heard(0), [(FromReplay::Changed, vec![])]);
    cursor.forget_position();
    records.extend(rig.read(0, &mut cursor, "#"));
    assert!(records.iter().map(|(offset, _)| *offset).eq(0..100));
}

#[test]
fn a_log_without_a_sound_checkpoint_is_left_as_it_is_and_nobody_is_served() {
    let mut rig = Rig::new();
    rig.append(0..10, 100);
    let mut disk = rig.disk.lock().rebooted(0);
    (0..16).for_each(|sector| disk.flip_bit(VOLUME, sector / 8, sector as usize % 8 * 4096));
    disk.lose(VOLUME, 16..32);
    let mut rig = Rig::with(disk, TelemetrySettings::default());
    rig.append(0..1, 100);
    rig.pass_ms(20_000);
    assert!(!rig.is_ready() && rig.durable.is_empty() && rig.counter("disk_failing") == 1);
    assert_eq!(rig.disk.lock().counts().writes, 0);
}

#[test]
fn a_lost_log_that_no_topic_goes_into_keeps_nobody_from_being_served() {
    let mut disk = blank(1024);
    disk.lose(VOLUME, 0..32);
    let mut rig = Rig::with(disk, TelemetrySettings::default());
    assert!(!rig.is_ready());
    rig.settings.has_topics = false;
    rig.restart();
    rig.pass_ms(5000);
    assert!(rig.is_ready());
    assert_eq!(rig.disk.lock().counts().writes, 0);
}

#[test]
fn the_scrub_mends_damage_that_no_reader_has_met_and_counts_what_it_cannot() {
    let mut rig = Rig::new();
    rig.append(0..1000, 1000);
    // One in the checkpoint, one by itself, and two in the same column.
    [0, 70, 100, 117].into_iter().for_each(|block| rig.disk.lock().flip_bit(VOLUME, block, 9000));
    rig.pass_ms(20_000);
    let counters = |rig: &Rig| {
        ["scrubs", "mended_blocks", "damaged_places", "damaged_records"].map(|it| rig.counter(it))
    };
    assert_eq!(counters(&rig), [1, 2, 2, 2]);
    assert_eq!((rig.offsets().len(), rig.counter("damage_met")), (998, 2));
    rig.pass_ms(25 * 60 * 60 * 1000);
    assert_eq!(counters(&rig), [2, 2, 2, 2]);
}

#[test]
fn a_reader_gets_every_record_through_a_loss_which_is_then_mended() {
    for harm in Harm::ALL {
        let mut rig = Rig::new();
        rig.append(0..300, 1000);
        rig.disk.lock().harm(VOLUME, 40..57, harm);
        assert_eq!(rig.offsets(), Vec::from_iter(0..300));
        assert_eq!(["mended_blocks", "damage_met"].map(|it| rig.counter(it)), [17, 0]);
    }
}

#[test]
fn a_log_gets_its_parity_once_the_upgrade_is_confirmed() {
    let mut disk = blank(1024);
    disk.set_on_trial(true);
    let mut rig = Rig::with(disk, TelemetrySettings::default());
    rig.append(0..1000, 1000);
    rig.pass_ms(2000);
    assert_eq!(rig.counter("lacks_redundancy"), 1);
    rig.disk.lock().set_on_trial(false);
    rig.pass_ms(2000);
    rig.disk.lock().lose(VOLUME, 100..117);
    assert_eq!((rig.counter("lacks_redundancy"), rig.offsets().len()), (0, 1000));
}

#[test]
fn records_expire_in_an_idle_log() {
    let mut rig = Rig::with(blank(64), TelemetrySettings { max_bytes: None, max_age_s: Some(600) });
    rig.append(0..5, 100);
    rig.pass_ms(300_000);
    rig.append(5..8, 100);
    rig.pass_ms(370_000);
    assert_eq!((rig.offsets(), rig.counter("dropped_by_age")), (vec![5, 6, 7], 5));
}

#[test]
fn a_reader_that_retention_overtakes_goes_on_from_the_oldest_record() {
    let limits = TelemetrySettings { max_bytes: Some(1 << 20), max_age_s: None };
    let (mut rig, mut cursor) = (Rig::with(blank(1024), limits), Cursor::at_offset(0));
    rig.append(0..10, 4000);
    assert_eq!(rig.read(0, &mut cursor, "#").len(), 10);
    rig.append(10..500, 4000);
    let (records, first_offset) = (rig.read(0, &mut cursor, "#"), rig.counter("dropped_by_size"));
    assert!(records.iter().map(|(offset, _)| *offset).eq(first_offset..500));
    assert!(rig.counter("used_bytes") <= 1 << 20 && rig.counter("readers_overtaken") == 1);
}

#[test]
fn a_volume_that_grows_is_taken_into_use() {
    let mut rig = Rig::with(blank(64), TelemetrySettings::default());
    rig.disk.lock().grow(VOLUME, 512);
    rig.append(0..1000, 1000);
    assert_eq!(rig.offsets().len(), 1000);
}
