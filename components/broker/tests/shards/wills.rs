//! Wills on disk: what a crash, a full store or a failing disk does to them.

use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::{ModelDisk, Operation};
use bulkhead_ipc::AdminProgress;
use bulkhead_ipc::admin::{AdminRequest, Purged};
use bulkhead_mqtt::Property::{SessionExpiry, WillDelay};
use bulkhead_mqtt::{Connect, Packet, QoS, Reason, Will};
use bulkhead_settings::Login;

use crate::rig::{Id, Rig, clean, lasting, modern, settings, up_to, with_will};

const STATUS: &str = "devices/pump/status";

fn with_status(connect: Connect<'_>) -> Connect<'_> {
    let (payload, qos) = (b"offline", QoS::AtLeastOnce);
    let will = Will { topic: STATUS, payload, qos, retain: true, ..Will::default() };
    Connect { will: Some(will), ..connect }
}

fn retained(rig: &mut Rig, filter: &str) -> Vec<String> {
    rig.run();
    let reader = rig.reader(0, filter, 1);
    rig.run();
    rig[reader].texts()
}

/// A persistent session that is away, and queues all.
fn leave_keeper(rig: &mut Rig) {
    let keeper = rig.connect(0, "backend", lasting("keeper"));
    rig.subscribe(keeper, "#", 1);
    rig.disconnect(keeper);
}

fn queued(rig: &mut Rig) -> Vec<String> {
    let keeper = rig.connect(0, "backend", lasting("keeper"));
    rig.run();
    rig[keeper].texts()
}

/// So many clients of shard 1, each with its number as its will.
fn crowd(rig: &mut Rig, count: usize, has_ids: bool) {
    for number in (0..count).map(|number| number.to_string()) {
        let (id, client_id) = (rig.open(1, "backend"), if has_ids { &number } else { "" });
        rig[id].send(Packet::Connect(with_will(clean(client_id), "crowd", &number)));
    }
    rig.run();
}

#[test]
fn a_will_outlasts_a_power_cut_from_its_connack_on_whatever_the_session_and_the_cores() {
    let connects = [clean("pump"), lasting("pump"), clean(""), modern("", &[])];
    for (connect, cores) in connects.into_iter().zip([2, 1, 1, 3]) {
        let mut rig = Rig::new(2);
        leave_keeper(&mut rig);
        rig.connect(1, "pump", with_status(connect));
        let mut rig = rig.after_power_cut(cores);
        assert_eq!(retained(&mut rig, STATUS), ["offline"]);
        let mut rig = rig.after_power_cut(cores);
        assert_eq!(queued(&mut rig), ["offline"]);
    }
}

#[test]
fn a_shards_restart_publishes_its_wills_to_all_and_the_stores_restart_publishes_none() {
    let mut rig = Rig::new(3);
    let readers = [0, 2].map(|core| rig.reader(core, "#", 1));
    let keeper = rig.connect(2, "backend", lasting("keeper"));
    rig.subscribe(keeper, "#", 1);
    rig.connect(1, "pump", with_status(clean("pump")));
    rig.connect(0, "backend", with_will(clean("bystander"), "t", "wrong"));
    rig.restart_store();
    rig.run();
    assert_eq!(rig[keeper].messages, []);
    rig.restart_store();
    rig.restart_shard(1);
    rig.run();
    for reader in [readers[0], readers[1], keeper] {
        assert_eq!(rig[reader].texts(), ["offline"]);
    }
    assert_eq!(rig.store_counter("recovered_wills"), 1);
}

#[test]
fn a_will_that_was_taken_back_or_published_does_not_come_again_after_a_power_cut() {
    let mut rig = Rig::new(2);
    leave_keeper(&mut rig);
    let [polite, broken, _] = ["polite", "broken", "replaced"]
        .map(|name| rig.connect(1, "backend", with_will(clean(name), "t", name)));
    let unqueued = rig.connect(1, "backend", with_will(clean(""), "$live", "live"));
    rig.disconnect(polite);
    [broken, unqueued].into_iter().for_each(|id| rig[id].hang_up());
    rig.run();
    rig.connect(0, "backend", clean("replaced"));
    let mut rig = rig.after_power_cut(2);
    assert_eq!(queued(&mut rig), ["broken", "replaced"]);
    assert_eq!(rig.store_counter("recovered_wills"), 0);
}

#[test]
fn wills_share_their_commits_and_a_client_without_one_needs_none() {
    let mut rig = Rig::new(2);
    let before = rig.store_counter("commits");
    for connect in [clean("a"), clean(""), modern("", &[])] {
        let id = rig.connect(1, "backend", connect);
        rig.disconnect(id);
    }
    assert_eq!(rig.store_counter("commits"), before);
    rig.connect(0, "pump", with_status(lasting("pump")));
    assert_eq!(rig.store_counter("commits"), before + 1);

    // Beside another identity, the crowd would get only its share of each commit.
    let mut rig = Rig::new(2);
    let before = rig.store_counter("commits");
    crowd(&mut rig, 200, true);
    assert!(rig.connections() == 200 && rig.store_counter("commits") < before + 20);
}

#[test]
fn a_lost_will_goes_before_its_clients_next_connack_though_a_thousand_others_wait() {
    let connects = [clean("pump"), lasting("pump"), clean(""), modern("", &[])];
    for (seed, connect) in (0..).zip(connects) {
        let mut rig = Rig::with(3, settings(), seed);
        let reader = rig.reader(2, STATUS, 1);
        crowd(&mut rig, 1200, true);
        rig.connect(1, "pump", with_status(connect));
        rig.shards[2].is_frozen = true;
        rig.restart_shard(1);
        let back = rig.open(0, "pump");
        rig[back].send(Packet::Connect(connect));
        rig[back].publish(STATUS, "online", 1, true);
        rig.run();
        rig.shards[2].is_frozen = false;
        rig.run();
        assert_eq!(rig[reader].texts(), ["offline", "online"]);
        assert_eq!(retained(&mut rig, STATUS), ["online"]);
    }
}

#[test]
fn many_lost_wills_go_out_in_pages_between_which_others_are_served() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.reader(0, "crowd", 1), rig.backend(0));
    crowd(&mut rig, 1500, false);
    rig.restart_shard(1);
    while rig[reader].messages.is_empty() {
        rig.step();
    }
    rig[writer].publish("t", "between", 1, true);
    while rig[writer].replies.is_empty() {
        rig.step();
    }
    assert!(rig[reader].messages.len() < 1500);
    rig.run();
    let mut numbers = rig[reader].numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, up_to(1500));
}

#[test]
fn a_delayed_will_waits_from_the_restart_unless_its_client_is_back() {
    let mut rig = Rig::new(2);
    let (delay, expiry) = ([WillDelay(5)], [SessionExpiry(u32::MAX)]);
    for name in ["gone", "back"] {
        let (payload, properties) = (name.as_bytes(), delay[..].into());
        let will = Will { topic: "w", payload, properties, ..Will::default() };
        rig.connect(1, "backend", Connect { will: Some(will), ..modern(name, &expiry) });
    }
    let reader = rig.reader(0, "w", 1);
    rig.pass_ms(10_000);
    rig.restart_shard(1);
    rig.modern(0, "back", &expiry);
    rig.pass_ms(4900);
    assert_eq!(rig[reader].messages, []);
    rig.pass_ms(300);
    assert_eq!(rig[reader].texts(), ["gone"]);
}

#[test]
fn neither_a_full_store_nor_its_owners_limit_refuses_a_will() {
    for crashes in [false, true] {
        let mut limited = settings();
        limited.roles[0].limits.retained_messages = Some(1);
        let mut rig = Rig::with(1, limited, 1);
        let keeper = rig.connect(0, "backend", lasting("keeper"));
        rig.subscribe(keeper, STATUS, 1);
        rig.disconnect(keeper);
        let pump = rig.connect(0, "pump", with_status(clean("pump")));
        rig.publish(pump, "devices/pump/other", "x", 1, true);
        rig.fill_store(100);
        if crashes {
            rig.restart_shard(0)
        } else {
            rig[pump].hang_up()
        }
        assert_eq!(retained(&mut rig, STATUS), ["offline"]);
        assert_eq!(queued(&mut rig), ["offline"]);
    }
}

/// Retains messages of ever smaller sizes, until each is refused.
fn use_up_share(rig: &mut Rig, id: Id) {
    let mut number = 0;
    for size in [500_000, 20_000, 1000, 10] {
        loop {
            number += 1;
            rig[id].publish(&format!("devices/pump/{number}"), vec![0; size], 1, true);
            rig.run();
            if rig[id].reasons()[0].1 == Reason::QuotaExceeded {
                break;
            }
        }
    }
}

#[test]
fn an_identity_beyond_its_share_keeps_one_small_will_which_is_then_published() {
    let mut rig = Rig::new(1);
    let hog = rig.connect(0, "pump", modern("", &[]));
    use_up_share(&mut rig, hog);
    let pump = rig.connect(0, "pump", with_status(modern("pump", &[])));
    let (_, second) = rig.try_connect(0, "pump", with_status(modern("", &[])));
    assert_eq!(second.reason, Reason::QuotaExceeded);
    // Its share shrinks as others take theirs.
    rig.fill_store(100);
    rig.connect(0, "fan", with_will(clean("fan"), "devices/fan/status", "offline"));
    rig[pump].hang_up();
    assert_eq!(retained(&mut rig, STATUS), ["offline"]);
}

#[test]
fn wills_count_towards_their_identitys_share_until_they_are_gone() {
    let mut limited = settings();
    limited.roles[0].share_percent = 10;
    let mut rig = Rig::on(
        ModelDisk::new(&[(Volume::Database, 1024), (Volume::Journal, 2048)]),
        1,
        limited,
        1,
    );
    let text = "x".repeat(30_000);
    let connect = with_will(modern("", &[]), STATUS, &text);
    let counts = [(); 2].map(|()| {
        let attempts = std::iter::repeat_with(|| rig.try_connect(0, "pump", connect));
        let admitted = Vec::from_iter(attempts.take_while(|(_, it)| it.reason == Reason::Success));
        admitted.iter().for_each(|&(id, _)| rig.disconnect(id));
        admitted.len()
    });
    assert!((5..15).contains(&counts[0]) && counts[1] == counts[0], "{counts:?}");
    assert_eq!(rig.counter("refused_wills"), 2);
}

#[test]
fn a_queue_that_takes_no_more_wills_does_not_keep_one_from_its_retained_topic() {
    let mut limited = settings();
    limited.roles[1].max_queued_messages = Some(1);
    let mut rig = Rig::with(1, limited, 1);
    leave_keeper(&mut rig);
    let text = "x".repeat(40_000);
    for connect in
        [with_will(clean(""), STATUS, &text); 4].into_iter().chain([with_status(clean(""))])
    {
        let pump = rig.connect(0, "pump", connect);
        rig[pump].hang_up();
        rig.run();
    }
    assert_eq!(retained(&mut rig, STATUS), ["offline"]);
    assert_eq!(queued(&mut rig).len(), 3);
}

fn fail_disk(rig: &mut Rig) {
    rig.run();
    rig.disk.lock().fail(Operation::Flush, 0, u64::MAX);
}

#[test]
fn a_failing_disk_refuses_a_client_with_a_will_and_no_other() {
    let mut rig = Rig::new(1);
    fail_disk(&mut rig);
    let (_, answer) = rig.try_connect(0, "pump", with_status(modern("pump", &[])));
    assert_eq!(answer.reason, Reason::QuotaExceeded);
    for (identity, client_id) in [("pump", "pump"), ("pump", ""), ("operator", "")] {
        rig.connect(0, identity, clean(client_id));
    }
    assert_eq!(rig.counter("refused_wills"), 1);
}

#[test]
fn a_connection_that_ends_while_the_disk_fails_has_its_will_settled_afterwards() {
    let mut rig = Rig::new(2);
    leave_keeper(&mut rig);
    let reader = rig.reader(0, "#", 1);
    let pump = rig.connect(1, "pump", with_status(clean("pump")));
    let polite: [Id; 2] =
        ["away", "back"].map(|name| rig.connect(1, "backend", with_will(clean(name), "t", name)));
    fail_disk(&mut rig);
    rig[pump].hang_up();
    polite.into_iter().for_each(|id| rig.disconnect(id));
    rig.pass_ms(2500);
    assert_eq!(rig[reader].texts(), ["offline"]);
    rig.disk.lock().heal();
    rig.shards[1].is_frozen = true;
    rig.pass_ms(2000);
    let back = rig.open(0, "backend");
    rig[back].send(Packet::Connect(clean("back")));
    rig.run();
    rig.shards[1].is_frozen = false;
    rig.pass_ms(2000);
    let mut rig = rig.after_power_cut(2);
    assert_eq!(retained(&mut rig, STATUS), ["offline"]);
    assert_eq!(queued(&mut rig), ["offline"]);
}

#[test]
fn the_operator_gets_in_while_the_store_has_wills_to_publish_and_does_not_answer() {
    let mut rig = Rig::new(2);
    rig.connect(1, "pump", with_status(clean("")));
    rig.store().is_frozen = true;
    rig.restart_shard(1);
    rig.run();
    rig.connect(0, "operator", clean(""));
}

#[test]
fn a_will_that_new_rules_have_dropped_stays_dropped_when_they_are_undone() {
    let mut rig = Rig::new(1);
    rig.connect(0, "pump", with_status(clean("pump")));
    let mut narrowed = settings();
    narrowed.roles[0].publish.clear();
    rig.apply(narrowed);
    rig.apply(settings());
    assert!(retained(&mut rig.after_power_cut(1), STATUS).is_empty());
}

#[test]
fn a_purge_takes_the_wills_of_that_identity_alone() {
    let mut rig = Rig::new(1);
    leave_keeper(&mut rig);
    for (name, client_id) in [("pump", "pump"), ("pump", ""), ("pump2", "")] {
        let topic = format!("devices/{name}/status");
        rig.connect(0, name, with_will(clean(client_id), &topic, name));
    }
    let (login, identity) = (Login::Certificate as u8, "pump".into());
    let mut purge = AdminRequest::Purge { login, identity, done: Purged::default() };
    while !matches!(rig.store().handle_admin(&mut purge), AdminProgress::Done(_)) {}
    assert_eq!(queued(&mut rig.after_power_cut(1)), ["pump2"]);
}
