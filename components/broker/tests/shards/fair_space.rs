//! An identity that takes all the memory that it can get, over all of its connections.

use bulkhead_ipc::AdminProgress;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Pattern};
use bulkhead_mqtt::{Connect, Property, Reason};
use bulkhead_settings::{ClientIdRule, QueueFull};

use crate::rig::{HEAP_BYTES, Id, Rig, clean, lasting, modern, settings, with_will};

/// A device has about 240 KB, may use any client id, and may also read `news`.
pub fn small_shares(cores: usize) -> Rig {
    let mut settings = settings();
    let device = &mut settings.roles[0];
    (device.share_percent, device.client_id) = (1, ClientIdRule::Any);
    device.when_queue_full = QueueFull::EndSession;
    device.subscribe.push("news".into());
    Rig::with(cores, settings, 1)
}

fn assert_is_told_why(rig: &mut Rig, identity: &str) {
    let answer = rig.shards[0].handle_admin(&mut AdminRequest::Why(Pattern(identity.into())));
    let AdminProgress::Done(AdminResponse::Rejections(found)) = answer else { panic!() };
    assert!(found[0].cause.contains("max_share_percent"), "{found:?}");
}

fn assert_serves_newcomer(rig: &mut Rig) {
    let lamp = rig.connect(0, "lamp", lasting("lamp"));
    assert_eq!(rig.subscribe(lamp, "devices/lamp/#", 1), 1);
    rig.publish(lamp, "devices/lamp/x", "on", 1, false);
    assert_eq!(rig[lamp].texts(), ["on"]);
}

fn deep(number: usize) -> String {
    format!("devices/hog/{number}{}", "/+".repeat(200))
}

#[test]
fn deep_filters_are_charged_by_their_levels_until_they_are_given_up() {
    let mut rig = small_shares(1);
    let [first, second] = ["a", "b"].map(|id| rig.connect(0, "hog", clean(id)));
    let granted = (0..99).take_while(|&number| rig.subscribe(first, &deep(number), 0) == 0).count();
    assert!((20..35).contains(&granted), "{granted}");
    assert_eq!(rig.subscribe(second, &deep(100), 0), 0x80);
    assert_is_told_why(&mut rig, "hog");
    assert_serves_newcomer(&mut rig);

    rig.unsubscribe(first, &deep(0));
    assert_eq!(rig.subscribe(second, &deep(100), 0), 0);
    [first, second].into_iter().for_each(|client| rig.disconnect(client));
    assert_eq!(rig.counter("largest_account_bytes"), 0);
}

#[test]
fn a_stored_session_comes_back_only_within_its_share() {
    let mut rig = small_shares(1);
    let stored = rig.connect(0, "hog", lasting("stored"));
    (0..20).for_each(|number| assert_eq!(rig.subscribe(stored, &deep(number), 1), 1));
    rig.disconnect(stored);
    let other = rig.connect(0, "hog", clean("other"));
    (0..20).for_each(|number| assert_eq!(rig.subscribe(other, &deep(number), 1), 1));
    assert_ne!(rig.try_connect(0, "hog", lasting("stored")).1.reason, Reason::Success);
    rig.disconnect(other);
    assert!(rig.try_connect(0, "hog", lasting("stored")).1.session_present);
}

#[test]
fn wills_and_long_client_ids_are_refused_beyond_the_share() {
    let text = "x".repeat(30_000);
    for has_will in [true, false] {
        let mut rig = small_shares(1);
        let refusal = (0..20).find_map(|number| {
            let client_id = format!("{number}{}", if has_will { "" } else { &text });
            let connect = Connect { clean_session: true, ..modern(&client_id, &[]) };
            let connect =
                if has_will { with_will(connect, "devices/hog/x", &text) } else { connect };
            let reason = rig.try_connect(0, "hog", connect).1.reason;
            (reason != Reason::Success).then_some(reason)
        });
        assert_eq!(refusal, Some(Reason::QuotaExceeded));
        assert_is_told_why(&mut rig, "hog");
        assert_serves_newcomer(&mut rig);
    }
}

#[test]
fn an_alias_is_charged_once_however_often_it_is_set() {
    let mut rig = small_shares(1);
    let (hog, topic) = (rig.connect(0, "hog", modern("", &[])), format!("devices/hog/{:8000}", ""));
    let set = |rig: &mut Rig, alias| {
        rig[hog].publish_with(&topic, "", (0, false), &[Property::TopicAlias(alias)])
    };
    (0..64).for_each(|_| set(&mut rig, 1));
    rig.ping(hog);
    (1..=64).for_each(|alias| set(&mut rig, alias));
    rig.run();
    assert_eq!(rig[hog].reasons(), [(0xe0, Reason::QuotaExceeded)]);
    assert_eq!(rig.counter("refused_over_share"), 1);
}

#[test]
fn one_identitys_large_packets_leave_room_for_anothers() {
    let mut rig = small_shares(1);
    for _ in 0..12 {
        let hog = rig.connect(0, "hog", clean(""));
        rig[hog].publish("devices/hog/x", vec![0; 1_000_000], 0, false);
        rig[hog].unsent.truncate(100);
    }
    rig.run();
    // It is four times the whole share of its role.
    let lamp = rig.connect(0, "lamp", clean(""));
    rig.publish(lamp, "devices/lamp/x", vec![0; 1_000_000], 1, false);
}

/// Each has sent most of a packet.
fn unfinished(rig: &mut Rig, identity: &str, count: usize) -> Vec<Id> {
    let begin = |_| {
        let client = rig.connect(0, identity, clean(""));
        rig[client].publish(&format!("devices/{identity}/x"), [0; 30_000], 0, false);
        rig[client].unsent.pop_back();
        client
    };
    (0..count).map(begin).collect()
}

#[test]
fn buffers_beyond_a_share_give_way_when_the_heap_is_tight_and_those_within_one_stay() {
    let mut rig = small_shares(1);
    let (hogs, backends) = (unfinished(&mut rig, "hog", 40), unfinished(&mut rig, "backend", 10));
    let open = |rig: &Rig, all: &[Id]| all.iter().filter(|&&it| !rig[it].is_closed).count();
    rig.shards[0].set_free_percent(50);
    rig.pass_ms(2500);
    assert_eq!(open(&rig, &hogs), 40);
    rig.shards[0].set_free_percent(22);
    rig.pass_ms(200);
    assert_eq!((open(&rig, &hogs), open(&rig, &backends)), (0, 10));
    assert_serves_newcomer(&mut rig);
}

#[test]
fn the_operator_is_heard_in_a_shard_that_refuses_everybody_else() {
    let mut rig = Rig::new(1);
    rig.shards[0].set_free_bytes(HEAP_BYTES / 8 - 1);
    let backend = rig.open(0, "backend");
    let operator = rig.connect(0, "operator", clean(""));
    rig.publish(operator, bulkhead_protocol_control::operator::REQUEST_TOPIC, "status", 1, false);
    assert!(rig.cores[0].config.receive(&mut rig.inbox).is_some());
    assert!(rig[backend].is_closed && rig.counter("refused_shard_full") == 1);
}

#[test]
fn the_layers_below_have_a_slot_for_each_connection_that_a_shard_admits() {
    let number = |manifest: &str, key: &str| -> usize {
        let value = manifest.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(" = "));
        value.unwrap().parse().unwrap()
    };
    let own = include_str!("../../manifest.toml");
    assert_eq!(number(own, "heap_min_kib"), 4096);
    // With the budget of a slot there, and the sixteenths of its heap that slots may fill.
    for (manifest, slot_bytes, sixteenths) in [
        (include_str!("../../../netstack/manifest.toml"), 104, 12),
        (include_str!("../../../tls/record/manifest.toml"), 120, 15),
    ] {
        let bytes = 272 * number(manifest, "heap_share") / number(own, "heap_share");
        assert!(bytes * sixteenths / 16 >= slot_bytes);
        assert!(number(manifest, "heap_min_kib") * 1024 / 2 >= 7680 * slot_bytes);
    }
}

#[test]
fn an_identity_founds_only_its_share_of_the_groups_and_fills_only_its_share_of_one() {
    let mut rig = small_shares(1);
    let hog = rig.connect(0, "hog", clean(""));
    let is_granted = |number: &usize| rig.subscribe(hog, &format!("$share/{number}/news"), 0) == 0;
    assert_eq!((0..200).take_while(is_granted).count(), 16_384 / 16 * 13 / 100);
    assert_is_told_why(&mut rig, "hog");
    rig.disconnect(hog);

    let mut joins = |identity| {
        let member = rig.connect(0, identity, clean(""));
        rig.subscribe(member, "$share/new/news", 0) == 0
    };
    assert_eq!((0..99).take_while(|_| joins("hog")).count(), 2048 / 16 * 13 / 100);
    assert!(joins("lamp"));
}

#[test]
fn what_an_identity_leaves_unsettled_in_all_of_its_groups_gives_way_when_the_heap_is_tight() {
    let mut rig = small_shares(1);
    let (hog, worker, writer) = (rig.connect(0, "hog", clean("")), rig.backend(0), rig.backend(0));
    (0..20).for_each(|number| _ = rig.subscribe(hog, &format!("$share/{number}/news"), 1));
    rig.subscribe(worker, "$share/ingest/news", 1);
    (rig[hog].acknowledges, rig[worker].acknowledges) = (false, false);
    rig.publish(writer, "news", [0; 20_000], 1, false);
    rig.pass_ms(2500);
    assert!(!rig[hog].is_closed);
    rig.shards[0].set_free_percent(22);
    rig.pass_ms(100);
    assert!(rig[hog].is_closed && !rig[worker].is_closed);
}

#[test]
fn a_stored_sessions_filters_are_charged_while_their_pages_arrive() {
    let mut rig = Rig::new(1);
    let stored = rig.connect(0, "backend", lasting("stored"));
    (0..300).for_each(|number| _ = rig.subscribe(stored, &format!("{number:0>400}"), 1));
    rig.disconnect(stored);
    rig.shards[0].set_free_percent(90);
    let back = rig.open(0, "backend");
    rig[back].send(bulkhead_mqtt::Packet::Connect(lasting("stored")));
    while rig.counter("largest_account_bytes") < 10_000 {
        assert!(rig.step());
    }
    assert_eq!(rig.counter("subscriptions"), 0);
}
