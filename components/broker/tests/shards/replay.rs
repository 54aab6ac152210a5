//! `$replay`, against the real telemetry component. The tests play its writer.

use std::rc::Rc;

use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::{ModelDisk, ModelDriver, SharedDisk};
use bulkhead_harness::{Host, connect};
use bulkhead_ipc::{BufferedChannel, Channel, Context, Wake, Wiring};
use bulkhead_mqtt::{Delivery, Packet};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::replay::{Cursor, FromReplay, Then, ToReplay};
use bulkhead_protocol_mqtt::telemetry::{FromLog, ToLog};
use bulkhead_settings::{BrokerSettings, TelemetryPart, TelemetrySettings};
use bulkhead_telemetry::Telemetry;

use crate::rig::{Rig, clean, lasting, settings, up_to};

const REFUSED: u8 = 0x80;
const UNLIMITED: TelemetryPart = TelemetryPart {
    limits: TelemetrySettings { max_bytes: None, max_age_s: None },
    has_topics: true,
};

fn logging() -> BrokerSettings {
    BrokerSettings { telemetry_topics: vec!["logged/#".into()], ..settings() }
}

struct Log {
    host: Host<Telemetry>,
    driver: ModelDriver,
    journal: BufferedChannel<ToLog, FromLog>,
    /// Every record, by its offset. Its time in seconds is the same number.
    records: Vec<Rc<Vec<u8>>>,
}

impl Log {
    fn beside(settings: BrokerSettings, blocks: u64) -> (Self, Rig) {
        let mut rig = Rig::with(2, settings, 1);
        let disk = SharedDisk::new(ModelDisk::new(&[(Volume::Telemetry, blocks)]));
        let (driver, disk) = ModelDriver::with_link(disk);
        let mut wiring = Wiring::new(0, 2);
        wiring.waiter = driver.waiter();
        wiring.add_link("disk", "blockdriver", 0, disk);
        let journal = connect(&mut wiring, "journal", 64);
        for (core, link) in std::mem::take(&mut rig.replay_links).into_iter().enumerate() {
            wiring.add_link("replay", "broker", core, link);
        }
        let host = Host::start(wiring, UNLIMITED, Context::seeded(0), 64 << 20);
        let journal = BufferedChannel::new(journal, &host.context.heap);
        (Self { host, driver, journal, records: Vec::new() }, rig)
    }

    fn new() -> (Self, Rig) {
        Self::beside(logging(), 4096)
    }

    fn restart(&mut self) {
        self.host.restart(UNLIMITED);
        while self.journal.receive(&mut self.host.context.inbox).is_some() {}
        (0..self.records.len()).for_each(|offset| self.send(offset));
    }

    fn send(&mut self, offset: usize) {
        let append = ToLog::Append { offset: offset as u64, unix_ms: 1000 * offset as u64 };
        self.journal.send(append, Some(&self.records[offset]));
    }

    fn append_tail(&mut self, tail: Vec<u8>) {
        self.records.push(Rc::new(tail));
        self.send(self.records.len() - 1);
    }

    /// Each payload is its offset, and spaces up to `bytes`.
    fn append(&mut self, topic: &str, count: usize, bytes: usize) {
        for _ in 0..count {
            let mut payload = self.records.len().to_string().into_bytes();
            payload.resize(bytes.max(payload.len()), b' ');
            self.append_tail(
                Message { topic, payload: &payload, qos: 1, retain: false, ..Message::default() }
                    .to_vec(),
            );
        }
    }

    fn step(&mut self, rig: &mut Rig) -> bool {
        let is_busy = self.driver.poll() | self.journal.flush();
        while self.journal.receive(&mut self.host.context.inbox).is_some() {}
        let wake = self.host.poll();
        rig.step() || is_busy || wake == Wake::Now || self.journal.backlog_bytes() > 0
    }

    fn run(&mut self, rig: &mut Rig) {
        assert!((0..1_000_000).any(|_| !(self.step(rig) | self.step(rig))), "something spins");
    }
}

#[test]
fn a_replay_goes_on_into_what_is_appended_with_no_gap_and_no_duplicate() {
    let (mut log, mut rig) = Log::new();
    log.append("logged/a", 2000, 10);
    let readers = [(0, 0), (1, 1)].map(|(core, qos)| rig.reader(core, "$replay/150/logged/#", qos));
    for _ in 0..100 {
        log.append("logged/b", 7, 300);
        log.step(&mut rig);
    }
    log.run(&mut rig);
    for (reader, qos) in readers.into_iter().zip(0..) {
        let messages = &rig[reader].messages;
        assert!(messages.iter().all(|it| it.delivery.qos() as u8 == qos));
        assert_eq!([&messages[0].topic, &messages[1850].topic], ["logged/a", "logged/b"]);
        assert_eq!(rig[reader].numbers(), Vec::from_iter(150..2700));
    }
}

#[test]
fn a_replay_starts_at_a_time_or_waits_for_a_start_in_the_future() {
    let (mut log, mut rig) = Log::new();
    log.append("logged", 100, 0);
    let starts = [("@90", 90), ("@1970-01-01T00:01:00.5Z", 61), ("@110", 110), ("105", 105)];
    let readers = starts.map(|(start, _)| rig.reader(0, &format!("$replay/{start}/#"), 1));
    log.run(&mut rig);
    log.append("logged", 20, 0);
    log.run(&mut rig);
    for (reader, (_, first)) in readers.into_iter().zip(starts) {
        assert_eq!(rig[reader].numbers(), Vec::from_iter(first..120));
    }
}

#[test]
fn an_offset_that_retention_has_removed_gives_the_oldest_that_is_left() {
    let (mut log, mut rig) = Log::beside(logging(), 64);
    log.append("logged", 1000, 1000);
    log.run(&mut rig);
    let reader = rig.reader(0, "$replay/3/#", 1);
    log.run(&mut rig);
    let numbers = rig[reader].numbers();
    assert!(numbers[0] > 600 && numbers == Vec::from_iter(numbers[0]..1000));
}

#[test]
fn a_message_keeps_a_lower_qos_and_is_never_marked_retained() {
    let (mut log, mut rig) = Log::new();
    log.append_tail(
        Message { topic: "logged", payload: b"", qos: 0, retain: true, ..Message::default() }
            .to_vec(),
    );
    let reader = rig.reader(0, "$replay/0/#", 1);
    log.run(&mut rig);
    let [message] = &rig[reader].messages[..] else { panic!("not one message") };
    assert_eq!((message.delivery, message.retain), (Delivery::AtMostOnce, false));
}

#[test]
fn the_readers_rules_apply_to_the_filter_and_to_each_message() {
    let mut settings = logging();
    settings.roles[0].deny = vec!["devices/+/secret".into()];
    settings.roles[1].deny = vec!["$replay/#".into()];
    let (mut log, mut rig) = Log::beside(settings, 64);
    let long = format!("devices/oven/{}", "x".repeat(9000));
    let topics = ["devices/oven/a", "devices/oven/secret", "devices/fridge/a", &long[1..], &long];
    topics.iter().for_each(|topic| log.append(topic, 1, 0));
    let (oven, backend) = (rig.connect(0, "oven", clean("oven")), rig.backend(0));
    for filter in ["#", "devices/#", "devices/+/a", "devices/oven/secret"] {
        assert_eq!(rig.subscribe(oven, &format!("$replay/0/{filter}"), 1), REFUSED);
    }
    assert_eq!(rig.subscribe(backend, "$replay/0/#", 1), REFUSED);
    assert_eq!(rig.subscribe(oven, "$replay/0/devices/oven/#", 1), 1);
    log.run(&mut rig);
    assert_eq!((rig[oven].numbers(), rig.counter("denied_deliveries")), (vec![0, 4], 1));
}

#[test]
fn a_wide_replay_brings_only_what_the_role_may_read() {
    let mut settings = logging();
    settings.roles[0].wide_filters = bulkhead_settings::WideFilters::Narrow;
    let (mut log, mut rig) = Log::beside(settings, 64);
    ["devices/fridge/a", "devices/oven/a"].iter().for_each(|topic| log.append(topic, 1, 0));
    let oven = rig.connect(0, "oven", clean("oven"));
    assert_eq!(rig.subscribe(oven, "$replay/0/#", 1), 1);
    log.run(&mut rig);
    assert_eq!(rig[oven].numbers(), [1]);
}

#[test]
fn malformed_forms_are_refused_and_so_is_any_replay_without_a_log() {
    let mut settings = logging();
    settings.roles[1].subscribe.push("$replay/#".into());
    let mut rig = Rig::with(1, settings, 1);
    let (client, long) = (rig.backend(0), format!("$replay/0/{}", "a".repeat(1025)));
    let forms = ["$replay", "$replay/#", "$replay/0", "$replay/0/", "$replay/+/a", "$replay/x/a"];
    for filter in forms.into_iter().chain(["$replay/0/$replay/0/a", &long]) {
        assert_eq!(rig.subscribe(client, filter, 1), REFUSED, "{filter}");
    }
    let mut rig = Rig::new(1);
    let client = rig.backend(0);
    assert_eq!(rig.subscribe(client, "$replay/0/#", 1), REFUSED);
}

#[test]
fn no_rule_lets_anybody_publish_to_a_replay() {
    let mut settings = logging();
    settings.roles[1].publish.push("$replay/#".into());
    let mut rig = Rig::with(1, settings, 1);
    let client = rig.backend(0);
    rig[client].publish("$replay/0/logged", "forged", 1, true);
    rig.run();
    assert!(rig[client].is_closed && rig[client].acknowledged().is_empty());
    assert_eq!(rig.counter("denied_publishes"), 1);
}

#[test]
fn unsubscribing_or_leaving_ends_a_replay_and_subscribing_again_starts_over() {
    let (mut log, mut rig) = Log::new();
    log.append("logged", 3, 0);
    let (reader, other) = (rig.reader(0, "$replay/1/#", 1), rig.reader(0, "$replay/0/#", 1));
    log.run(&mut rig);
    assert_eq!(rig.subscribe(reader, "$replay/1/#", 2), 1);
    log.run(&mut rig);
    assert_eq!(rig[reader].numbers(), [1, 2, 1, 2]);
    // This one ends while its page is on the way.
    rig.subscribe(reader, "$replay/0/#", 1);
    ["$replay/0/#", "$replay/1/#"].iter().for_each(|filter| _ = rig.unsubscribe(reader, filter));
    rig.disconnect(other);
    log.append("logged", 3, 0);
    log.run(&mut rig);
    assert_eq!((rig[reader].numbers(), rig.counter("replays")), (vec![], 0));
}

#[test]
fn a_persistent_session_replays_at_qos_0_for_as_long_as_it_is_connected() {
    let (mut log, mut rig) = Log::new();
    log.append("logged", 3, 0);
    let reader = rig.connect(0, "backend", lasting("lasting"));
    assert_eq!(rig.subscribe(reader, "$replay/0/#", 1), 0);
    log.run(&mut rig);
    assert_eq!(rig[reader].numbers(), up_to(3));
    rig.disconnect(reader);
    let reader = rig.connect(1, "backend", lasting("lasting"));
    log.append("logged", 3, 0);
    log.run(&mut rig);
    assert_eq!(rig[reader].messages, []);
}

#[test]
fn a_reader_that_stalls_costs_a_few_pages_holds_up_nobody_and_loses_nothing() {
    let (mut log, mut rig) = Log::new();
    let [deaf, mute, eager] = [0, 1, 1].map(|qos| rig.reader(0, "$replay/0/#", qos));
    (rig[deaf].appetite_bytes, rig[mute].acknowledges) = (0, false);
    log.append("logged", 3000, 300);
    log.run(&mut rig);
    rig.pass_ms(10_000);
    assert_eq!(rig[eager].numbers(), up_to(3000));
    assert!(rig.counter("messages_replayed") < 3000 + 1300 + 500);

    (rig[deaf].appetite_bytes, rig[mute].acknowledges) = (usize::MAX, true);
    for message in rig[mute].messages.clone() {
        rig[mute].send(Packet::PubAck(message.delivery.packet_id().unwrap().into()));
    }
    log.run(&mut rig);
    assert_eq!([rig[deaf].numbers(), rig[mute].numbers()], [up_to(3000), up_to(3000)]);
}

#[test]
fn readers_carry_on_when_the_log_restarts_even_within_a_long_message() {
    let (mut log, mut rig) = Log::new();
    let readers = [0, 1].map(|core| rig.reader(core, "$replay/0/#", 1));
    for steps in [1, 3, 6, 10, 25, 60] {
        log.append("logged", 100, 50);
        log.append("logged", 1, 200_000);
        (0..steps).for_each(|_| _ = log.step(&mut rig));
        log.restart();
    }
    log.run(&mut rig);
    assert_eq!(readers.map(|reader| rig[reader].numbers()), [up_to(606), up_to(606)]);
    assert_eq!(rig.counter("peer_violations"), 0);
}

#[test]
fn a_message_that_finds_no_memory_is_read_again_later() {
    let (mut log, mut rig) = Log::new();
    let reader = rig.reader(0, "$replay/0/#", 1);
    rig.shards[0].set_free_percent(14);
    [10, 1 << 20, 10].into_iter().for_each(|bytes| log.append("logged", 1, bytes));
    log.run(&mut rig);
    assert_eq!(rig[reader].numbers(), [0]);
    rig.shards[0].set_free_percent(100);
    rig.pass_ms(100);
    log.run(&mut rig);
    assert_eq!(rig[reader].numbers(), [1, 2]);
}

#[test]
fn replays_beyond_the_limits_are_refused_and_all_others_are_served() {
    const SHARE: usize = 2048 / 16 * 13 * 80 / 100;
    let (mut log, mut rig) = Log::new();
    log.append("logged", 16, 0);
    let readers: Vec<_> = (0..84).map(|_| rig.backend(0)).collect();
    for (index, &reader) in readers.iter().enumerate() {
        for offset in 0..17 {
            let code = rig.subscribe(reader, &format!("$replay/{offset}/#"), 0);
            assert_eq!(code == REFUSED, 16 * index + offset >= SHARE || offset == 16);
        }
    }
    log.run(&mut rig);
    assert!(readers[..83].iter().all(|&reader| rig[reader].messages.len() == (1..=16).sum()));
}

#[test]
fn an_identity_with_many_replays_gets_no_more_pages_than_one_with_one() {
    let (mut log, mut rig) = Log::new();
    log.append("devices/lamp/x", 1, 0);
    log.run(&mut rig);
    let hog = rig.backend(0);
    (0..16).for_each(|number| {
        _ = rig.subscribe(hog, &format!("$replay/{}/#", "0".repeat(number + 1)), 0)
    });
    let lamp = rig.connect(0, "lamp", clean("lamp"));
    rig.subscribe(lamp, "$replay/0/devices/lamp/#", 0);
    while rig[lamp].messages.is_empty() {
        log.step(&mut rig);
    }
    assert!(rig.counter("messages_replayed") < 12);
}

#[test]
fn a_record_that_is_no_message_is_passed_over() {
    let (mut log, mut rig) = Log::new();
    log.append_tail(b"junk".to_vec());
    log.append("logged/#", 1, 0);
    log.append("logged/a", 1, 0);
    let reader = rig.reader(0, "$replay/0/#", 1);
    log.run(&mut rig);
    assert_eq!((rig[reader].numbers(), rig.counter("unreadable_records")), (vec![2], 2));
}

#[test]
fn a_log_that_breaks_the_protocol_is_cut_off() {
    let bytes =
        Message { topic: "t", payload: b"x", qos: 0, retain: false, ..Message::default() }.to_vec();
    let piece = |at, total_bytes, offset| FromReplay::Piece { at, total_bytes, offset };
    let (whole, end) = (bytes.len() as u32, |next_offset| FromReplay::End {
        cursor: Cursor::at_offset(next_offset),
        then: Then::Wait,
    });
    let cases = [
        vec![piece(0, whole, 4)],
        vec![piece(0, whole, u64::MAX)],
        vec![piece(0, whole - 1, 5)],
        vec![piece(3, whole + 3, 5)],
        vec![piece(0, 99, 5), piece(whole, 2 * whole, 5)],
        vec![piece(0, u32::MAX, 5); 257],
        vec![end(4)],
        vec![end(5), end(5)],
    ];
    for messages in cases {
        let mut rig = Rig::with(1, logging(), 1);
        let mut log = Channel::<_, ToReplay>::new(rig.replay_links.remove(0));
        let reader = rig.reader(0, "$replay/5/#", 1);
        rig.run();
        messages.iter().for_each(|&message| log.send(message, &bytes).unwrap());
        rig.run();
        assert_eq!(rig.counter("peer_violations"), 1, "{messages:?}");
        rig.ping(reader);
        assert_eq!(rig[reader].messages, []);
    }
}

#[test]
fn a_client_of_version_5_is_told_each_offset() {
    let (mut log, mut rig) = Log::new();
    log.append("logged", 2, 0);
    let reader = rig.modern(1, "a", &[]);
    rig.subscribe(reader, "$replay/1/#", 1);
    log.run(&mut rig);
    assert_eq!(
        rig[reader].messages[0].properties(),
        [bulkhead_mqtt::Property::User(("offset", "1"))]
    );
}
