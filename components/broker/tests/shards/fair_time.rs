//! An identity that takes all the time that it can get, in the shard and in the store, or that
//! reads slowly on purpose. What the others wait for is counted in its requests and in polls.

use std::time::Duration;

use bulkhead_mqtt::{Connect, List, Packet, Subscribe, Unsubscribe};

use crate::fair_space::small_shares;
use crate::rig::{Id, Rig, clean, lasting, up_to, wish, with_will};

/// A device that has just used the store.
fn lamp(rig: &mut Rig, core: usize) -> Id {
    let lamp = rig.connect(core, "lamp", clean(""));
    rig.publish(lamp, "devices/lamp/state", "on", 1, true);
    lamp
}

fn backends(rig: &mut Rig, count: usize) -> Vec<Id> {
    (0..count).map(|_| rig.connect(0, "backend", clean(""))).collect()
}

/// What the shards take from their clients, or do, while the store does not answer.
fn while_store_stands(rig: &mut Rig, counter: &str, act: impl FnOnce(&mut Rig)) -> u64 {
    rig.run();
    let before = rig.counter(counter);
    rig.store().is_frozen = true;
    act(rig);
    rig.run();
    rig.store().is_frozen = false;
    rig.counter(counter) - before
}

#[test]
fn a_flood_has_the_whole_pipeline_alone_and_little_beside_a_device_on_any_core() {
    for (lamp_core, depths) in [(None, 1024..1100), (Some(0), 1..20), (Some(1), 1..20)] {
        let mut rig = Rig::new(2);
        let hogs = backends(&mut rig, 20);
        _ = lamp_core.map(|core| lamp(&mut rig, core));
        let depth = while_store_stands(&mut rig, "messages_received", |rig| {
            hogs.iter().for_each(|&hog| (0..60).for_each(|_| rig[hog].publish("t", "x", 1, true)));
        });
        assert!(depths.contains(&depth), "{depth}");
        rig.run();
        assert!(hogs.iter().all(|&hog| rig[hog].acknowledged().len() == 60));
    }
}

#[test]
fn a_flood_beside_a_device_gets_as_much_into_a_commit_as_a_slow_flush_is_worth() {
    for (flush_us, depths) in [(100, 16..20), (5000, 300..700)] {
        let mut rig = Rig::new(2);
        *rig.disk_clock.lock().unwrap() = rig.now + Duration::from_micros(flush_us);
        let (hog, lamp) = (rig.backend(0), lamp(&mut rig, 1));
        (0..10).for_each(|_| rig.publish(lamp, "devices/lamp/state", "on", 1, true));
        let depth = while_store_stands(&mut rig, "messages_received", |rig| {
            (0..1000).for_each(|_| rig[hog].publish("t", "x", 1, true));
        });
        assert!(depths.contains(&depth), "{depth}");
    }
}

/// Sessions that are away, each with another filter that matches the topic, which this gives.
fn leave_filters(rig: &mut Rig, same_levels: usize) -> String {
    let start = "/x".repeat(same_levels);
    for number in 0..64 {
        let level = |bit| if number >> bit & 1 == 1 { "/+" } else { "/x" };
        let id = rig.connect(0, "backend", lasting(&number.to_string()));
        rig.subscribe(id, &format!("t{start}{}", String::from_iter((0..6).map(level))), 1);
        rig.disconnect(id);
    }
    format!("t{}", "/x".repeat(same_levels + 6))
}

#[test]
fn messages_that_write_many_rows_go_to_the_store_few_at_a_time() {
    // The shard can tell how many filters match only by their first levels.
    for (same_levels, is_foreseen) in [(0, true), (8, false)] {
        let mut rig = Rig::new(1);
        let (topic, hog) = (leave_filters(&mut rig, same_levels), rig.backend(0));
        let depth = |rig: &mut Rig, topic: &str, count| {
            let depth = while_store_stands(rig, "messages_received", |rig| {
                (0..count).for_each(|_| rig[hog].publish(topic, "x", 1, true));
            });
            rig.run();
            assert_eq!(rig[hog].acknowledged().len(), count);
            depth
        };
        _ = (!is_foreseen).then(|| depth(&mut rig, &topic, 1));
        assert!(depth(&mut rig, &topic, 90) < 70);
        lamp(&mut rig, 0);
        assert_eq!(depth(&mut rig, &topic, 5), 1);
        depth(&mut rig, "other", 50);
        assert_eq!(depth(&mut rig, "other", 50), 16);
    }
}

#[test]
fn being_taken_over_is_no_way_to_jump_the_queue_and_loses_nothing() {
    let mut rig = Rig::new(2);
    let (hog, reader) = (rig.connect(0, "backend", clean("hog")), rig.reader(0, "t", 0));
    lamp(&mut rig, 0);
    let successor = rig.open(1, "backend");
    let depth = while_store_stands(&mut rig, "messages_received", |rig| {
        (0..500).for_each(|number| rig[hog].publish("t", number.to_string(), 0, true));
        rig.run();
        rig[successor].send(Packet::Connect(clean("hog")));
        rig[successor].publish("t", "500", 0, true);
        rig.run();
        // What it sends from now on must not keep its successor waiting.
        rig[hog].publish("t", "999", 0, true);
    });
    assert!(depth < 20, "{depth}");
    rig.run();
    assert!(rig[hog].is_closed && rig[reader].numbers() == up_to(501));
    assert_eq!(rig.counter("takeovers"), 1);
}

/// How many of the hogs' requests a device's message finds ahead of it, by their `effect`.
fn ahead_of_lamp(rig: &mut Rig, lamp: Id, effect: impl Fn(&mut Rig) -> u64) -> u64 {
    rig[lamp].publish("devices/lamp/state", "off", 1, true);
    rig.run();
    rig.store().is_frozen = false;
    while rig[lamp].replies.is_empty() {
        assert!(rig.step());
    }
    effect(rig)
}

#[test]
fn connections_that_get_their_names_at_once_open_their_sessions_in_turn() {
    let mut rig = Rig::new(2);
    let lamp = lamp(&mut rig, 0);
    let hogs = Vec::from_iter((0..200).map(|_| rig.open(0, "backend")));
    // The home of half of the names is slow, and then grants them all.
    (rig.store().is_frozen, rig.shards[1].is_frozen) = (false, true);
    for (number, &hog) in hogs.iter().enumerate() {
        rig[hog].send(Packet::Connect(lasting(&number.to_string())));
    }
    rig.run();
    let before = rig.store_counter("sessions");
    (rig.store().is_frozen, rig.shards[1].is_frozen) = (true, false);
    rig.run();
    let ahead = ahead_of_lamp(&mut rig, lamp, |rig| rig.store_counter("sessions") - before);
    assert!(ahead < 50, "{ahead}");
    rig.run();
    assert!(hogs.iter().all(|&hog| rig[hog].replies.len() == 1));
}

#[test]
fn the_wills_of_connections_that_end_at_once_wait_for_their_turn() {
    for falls_silent in [false, true] {
        let mut rig = Rig::new(1);
        let keeper = rig.connect(0, "backend", lasting("keeper"));
        rig.subscribe(keeper, "gone", 1);
        rig.disconnect(keeper);
        let connect = with_will(Connect { keep_alive_s: 1, ..clean("") }, "gone", "x");
        let hogs = Vec::from_iter((0..200).map(|_| rig.connect(0, "backend", connect)));
        rig.pass_ms(1000);
        let lamp = lamp(&mut rig, 0);
        rig.store().is_frozen = true;
        if falls_silent {
            rig.pass_ms(1000);
        } else {
            hogs.iter().for_each(|&hog| rig[hog].send(Packet::PingResp));
            rig.run();
        }
        let ahead = ahead_of_lamp(&mut rig, lamp, |rig| rig.store_counter("queued_messages"));
        assert!(ahead < 60, "{ahead}");
        rig.run();
        assert!(hogs.iter().all(|&hog| rig[hog].is_closed));
        assert_eq!(rig.store_counter("queued_messages"), 200);
    }
}

#[test]
fn acknowledgements_that_a_member_has_hoarded_wait_for_their_turn() {
    let mut rig = Rig::new(2);
    let keeper = rig.connect(0, "backend", lasting("keeper"));
    rig.subscribe(keeper, "$share/g/t", 1);
    rig.disconnect(keeper);
    let (hog, writer) = (rig.reader(0, "$share/g/t", 1), rig.backend(0));
    rig[hog].acknowledges = false;
    (0..2000).for_each(|_| rig[writer].publish("t", "", 1, false));
    rig.pass_ms(200);
    (0..2).for_each(|core| _ = lamp(&mut rig, core));
    rig.store().is_frozen = true;
    let messages = std::mem::take(&mut rig[hog].messages);
    assert_eq!(messages.len(), 2000);
    for message in messages {
        rig[hog].send(Packet::PubAck(message.delivery.packet_id().unwrap().into()));
    }
    rig.disconnect(hog);
    // The store does all that it has been sent so far.
    rig.shards.iter_mut().for_each(|shard| shard.is_frozen = true);
    rig.store().is_frozen = false;
    rig.run();
    let acknowledged = 2000 - rig.store_counter("queued_messages");
    assert!(acknowledged < 300, "{acknowledged}");
    rig.shards.iter_mut().for_each(|shard| shard.is_frozen = false);
    let keeper = rig.connect(0, "backend", lasting("keeper"));
    rig.pass_ms(200);
    assert_eq!((rig[keeper].messages.len(), rig.store_counter("queued_messages")), (0, 0));
}

#[test]
fn a_subscribe_that_takes_longer_than_the_keep_alive_costs_no_connection() {
    for pings in [0, 3] {
        let mut rig = Rig::new(1);
        let client = rig.connect(0, "backend", Connect { keep_alive_s: 1, ..lasting("slow") });
        let texts = Vec::from_iter((0..100).map(|number| format!("t/{number}")));
        let wishes = Vec::from_iter(texts.iter().map(|filter| wish(filter, 1)));
        let (packet_id, subscriptions) = (rig[client].next_packet_id(), List::from(&wishes[..]));
        rig.store().is_frozen = true;
        let properties = Default::default();
        rig[client].send(Packet::Subscribe(Subscribe { packet_id, subscriptions, properties }));
        for second in 0..3 {
            _ = (second < pings).then(|| rig[client].send(Packet::PingReq));
            rig.pass_ms(950);
            assert_eq!(rig[client].replies.drain(..).count(), usize::from(second < pings));
        }
        rig.store().is_frozen = false;
        rig.pass_ms(1000);
        assert!(!rig[client].is_closed && rig[client].replies[0].ends_with(&[1; 100]));
        rig.pass_ms(1000);
        assert!(rig[client].is_closed);
    }
}

#[test]
fn hanging_up_is_no_way_to_jump_the_queue_and_loses_nothing() {
    for lamp_core in [0, 1] {
        let mut rig = Rig::new(2);
        let (hog, reader) = (rig.backend(0), rig.reader(0, "t", 0));
        lamp(&mut rig, lamp_core);
        let depth = while_store_stands(&mut rig, "messages_received", |rig| {
            (0..500).for_each(|number| rig[hog].publish("t", number.to_string(), 0, true));
            rig[hog].hang_up();
        });
        assert!(depth < 20, "{depth}");
        rig.run();
        assert!(rig[hog].is_closed && rig[reader].numbers() == up_to(500));
    }
}

#[test]
fn hanging_up_before_the_connack_is_no_way_to_jump_the_queue_either() {
    let mut rig = Rig::new(1);
    let (reader, hog) = (rig.reader(0, "t", 0), rig.open(0, "backend"));
    lamp(&mut rig, 0);
    rig[hog].send(Packet::Connect(clean("hog")));
    (0..500).for_each(|number| rig[hog].publish("t", number.to_string(), 0, true));
    rig[hog].hang_up();
    while rig.counter("messages_received") == 1 {
        assert!(rig.step());
    }
    assert!(rig.counter("messages_received") < 20);
    rig.run();
    assert!(rig[hog].is_closed && rig[reader].numbers() == up_to(500));
}

#[test]
fn a_client_that_hangs_up_while_its_connect_waits_for_its_turn_loses_nothing() {
    let mut rig = Rig::new(1);
    let reader = rig.reader(0, "devices/meter/x", 0);
    lamp(&mut rig, 0);
    let meters = Vec::from_iter((0..20).map(|_| rig.open(0, "meter")));
    for &meter in &meters {
        rig[meter].send(Packet::Connect(clean("")));
        rig[meter].publish("devices/meter/x", "1", 0, false);
        rig[meter].hang_up();
    }
    rig.run();
    assert_eq!(rig[reader].messages.len(), 20);
    assert!(meters.iter().all(|&meter| rig[meter].is_closed));
}

#[test]
fn a_crowd_that_waits_for_room_for_large_packets_keeps_nobody_else_waiting() {
    let mut rig = Rig::new(1);
    let backend = rig.backend(0);
    for number in 0..300 {
        let camera = rig.connect(0, &format!("camera{number}"), clean(""));
        // The start of a PUBLISH of 1,000,000 bytes.
        rig[camera].unsent.extend([0x30, 0xc0, 0x84, 0x3d]);
    }
    rig.run();
    (0..1000).for_each(|_| rig[backend].send(Packet::PingReq));
    rig.run();
    assert_eq!(rig[backend].replies.drain(..).count(), 1000);
    (0..1000).for_each(|_| rig[backend].publish("t", "x", 1, true));
    rig.run();
    assert_eq!(rig[backend].acknowledged().len(), 1000);
}

#[test]
fn many_filters_go_to_the_store_a_few_at_a_time_and_are_answered_as_one() {
    let mut rig = Rig::new(2);
    let hog = rig.connect(0, "backend", lasting("hog"));
    let texts = Vec::from_iter((0..600).map(|number| format!("t/{number}")));
    let filters = Vec::from_iter(texts.iter().map(String::as_str));
    let wishes = Vec::from_iter(filters.iter().map(|filter| wish(filter, 1)));
    let (packet_id, subscriptions) = (rig[hog].next_packet_id(), List::from(&wishes[..]));
    let subscribe = Subscribe { packet_id, subscriptions, properties: Default::default() };
    let send = |rig: &mut Rig| rig[hog].send(Packet::Subscribe(subscribe));
    assert_eq!(while_store_stands(&mut rig, "subscriptions", send), 16);
    rig.run();
    assert!(rig[hog].replies.pop_front().unwrap().ends_with(&[1; 600]));

    rig.disconnect(hog);
    let hog = rig.open(0, "backend");
    rig[hog].send(Packet::Connect(lasting("hog")));
    while rig.counter("subscriptions") == 0 {
        rig.step();
    }
    assert!(rig.counter("subscriptions") < 600 && rig[hog].replies.is_empty());
    rig.run();
    assert_eq!((rig.counter("subscriptions"), rig[hog].replies.drain(..).count()), (600, 1));

    rig.store().is_frozen = true;
    rig[hog]
        .send(Packet::Unsubscribe(Unsubscribe { packet_id, filters: List::from(&filters[..]) }));
    rig.run();
    assert_eq!(rig.counter("subscriptions"), 600 - 16);
    rig.store().is_frozen = false;
    rig.run();
    assert_eq!((rig.counter("subscriptions"), rig[hog].replies.len()), (0, 1));
}

#[test]
fn a_flood_of_pings_from_many_connections_gets_a_quantum_of_each_poll() {
    let mut rig = Rig::new(1);
    let hogs = backends(&mut rig, 30);
    lamp(&mut rig, 0);
    hogs.iter().for_each(|&hog| (0..200).for_each(|_| rig[hog].send(Packet::PingReq)));
    let mut before = rig.counter("packets_received");
    while rig.step() {
        let taken = rig.counter("packets_received") - before;
        assert!(taken <= 64, "{taken}");
        before += taken;
    }
    assert!(hogs.iter().all(|&hog| rig[hog].replies.len() == 200));
}

#[test]
fn a_wide_fan_out_is_sent_behind_the_answers_to_others() {
    let mut rig = Rig::new(1);
    let hogs = backends(&mut rig, 300);
    hogs.iter().for_each(|&hog| _ = rig.subscribe(hog, "t", 0));
    let lamp = lamp(&mut rig, 0);
    rig[hogs[0]].publish("t", "x", 0, false);
    while rig.counter("messages_sent") == 0 {
        rig.step();
    }
    rig.ping(lamp);
    let served = |rig: &Rig| hogs.iter().filter(|&&hog| !rig[hog].messages.is_empty()).count();
    assert!(served(&rig) < 200);
    rig.run();
    assert_eq!(served(&rig), 300);
}

#[test]
fn a_flood_that_fans_out_in_another_shard_gets_little_of_each_poll_there() {
    for (has_lamp, is_stored) in [(false, false), (true, false), (true, true)] {
        let mut rig = Rig::new(2);
        let (hogs, writer) = (backends(&mut rig, 200), rig.backend(1));
        hogs.iter().for_each(|&hog| _ = rig.subscribe(hog, "t", 0));
        _ = has_lamp.then(|| rig.connect(0, "lamp", clean("")));
        let mut busiest_poll = |numbers: std::ops::Range<usize>| {
            numbers.for_each(|number| rig[writer].publish("t", number.to_string(), 0, is_stored));
            let (mut before, mut most) = (rig.counter("messages_sent"), 0);
            while rig.step() {
                let sent = rig.counter("messages_sent") - before;
                (before, most) = (before + sent, most.max(sent));
            }
            most
        };
        // The publisher's shard cannot know how wide the first ones are.
        busiest_poll(0..10);
        let most = busiest_poll(10..80);
        assert_eq!(most <= 3200, has_lamp, "{most}");
        assert!(hogs.iter().all(|&hog| rig[hog].numbers() == up_to(80)));
    }
}

#[test]
fn retained_scans_take_turns_by_identity() {
    let mut rig = Rig::new(1);
    let (hogs, lamp) = (backends(&mut rig, 100), lamp(&mut rig, 0));
    rig.publish(hogs[0], "t", "x", 1, true);
    rig.store().is_frozen = true;
    hogs.iter().for_each(|&hog| _ = rig.subscribe(hog, "t", 0));
    rig.subscribe(lamp, "devices/lamp/state", 0);
    rig.store().is_frozen = false;
    while rig[lamp].messages.is_empty() {
        rig.step();
    }
    assert!(hogs.iter().filter(|&&hog| !rig[hog].messages.is_empty()).count() <= 4);
}

/// Publishes 2 MB beside a device that reads 400 KB in a second, and gives the milliseconds until
/// a healthy reader has it all.
fn beside_slow_reader(rig: &mut Rig, publisher: &str, topic: &str, qos: u8) -> (Id, u64) {
    let (slow, healthy) = (rig.connect(0, "hog", clean("")), rig.reader(1, topic, qos));
    let writer = rig.connect(1, publisher, clean(""));
    rig.subscribe(slow, topic, qos);
    (0..200).for_each(|number| rig[writer].publish(topic, format!("{number:<10000}"), qos, false));
    let mut millis = 0;
    while rig[healthy].messages.len() < 200 {
        rig[slow].appetite_bytes = 20_000;
        rig.pass_ms(50);
        millis += 50;
    }
    rig[slow].appetite_bytes = usize::MAX;
    rig.run();
    (slow, millis)
}

#[test]
fn a_slow_reader_holds_another_identity_only_for_a_moment_even_on_a_topic_of_its_own() {
    for (topic, qos) in [("news", 0), ("news", 1), ("devices/hog/x", 0), ("devices/hog/x", 1)] {
        let mut rig = small_shares(2);
        let (slow, millis) = beside_slow_reader(&mut rig, "backend", topic, qos);
        assert!(millis <= 600, "{millis}");
        assert_eq!((rig.counter("dropped_qos0") > 0, rig[slow].is_closed), (qos == 0, qos == 1));
    }
}

#[test]
fn a_slow_reader_loses_nothing_that_its_own_identity_publishes() {
    let mut rig = small_shares(2);
    let (slow, millis) = beside_slow_reader(&mut rig, "hog", "devices/hog/firmware", 0);
    assert!(millis > 2000 && rig[slow].numbers() == up_to(200), "{millis}");
}

#[test]
fn a_slow_reader_cannot_hold_a_publisher_longer_by_publishing_to_itself() {
    let mut rig = small_shares(2);
    let (hog, writer) = (rig.connect(0, "hog", clean("")), rig.backend(1));
    ["news", "devices/hog/x"].into_iter().for_each(|filter| _ = rig.subscribe(hog, filter, 0));
    rig[hog].appetite_bytes = 0;
    (0..200).for_each(|_| rig[writer].publish("news", [0; 10_000], 0, false));
    rig.run();
    assert!(rig[writer].is_paused);
    rig[hog].publish("devices/hog/x", "", 0, false);
    rig.pass_ms(400);
    assert!(rig[writer].unsent.is_empty());
}

#[test]
fn a_reader_that_is_only_a_moment_behind_loses_nothing() {
    let mut rig = small_shares(2);
    let (reader, writer) = (rig.connect(0, "lamp", clean("")), rig.backend(1));
    rig.subscribe(reader, "news", 0);
    rig[reader].appetite_bytes = 0;
    (0..200).for_each(|number| rig[writer].publish("news", format!("{number:<10000}"), 0, false));
    rig.pass_ms(150);
    assert!(rig[writer].is_paused);
    rig[reader].appetite_bytes = usize::MAX;
    rig.run();
    assert_eq!(rig[reader].numbers(), up_to(200));
}

#[test]
fn a_member_that_does_not_acknowledge_is_closed_and_holds_no_publisher_up() {
    let mut rig = small_shares(2);
    let (member, writer) = (rig.connect(0, "hog", clean("")), rig.backend(1));
    rig.subscribe(member, "$share/g/news", 1);
    rig[member].acknowledges = false;
    (0..200).for_each(|_| rig[writer].publish("news", [0; 10_000], 1, false));
    rig.run();
    assert!(rig[member].is_closed && rig[writer].acknowledged().len() == 200);
}
