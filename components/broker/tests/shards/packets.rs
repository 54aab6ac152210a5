//! Packets that are large, split, early or wrong.

use bulkhead_mqtt::{Packet, Version};

use crate::rig::{Rig, clean, lasting, settings, with_will};

#[test]
fn the_largest_packet_crosses_cores_and_the_store() {
    let mut rig = Rig::new(3);
    let (reader, writer) = (rig.reader(1, "t", 1), rig.backend(0));
    let keeper = rig.connect(2, "backend", lasting("keeper"));
    rig.subscribe(keeper, "t", 1);
    let payload: Vec<u8> = (0..(1 << 20) - 9).map(|at: u32| (at % 251) as u8).collect();
    rig.publish(writer, "t", &payload, 1, true);
    let late = rig.reader(2, "t", 0);
    rig.run();
    for client in [reader, keeper, late] {
        assert!(rig[client].messages.len() == 1 && rig[client].messages[0].payload == payload);
    }
}

#[test]
fn many_large_packets_at_once_take_turns() {
    let mut rig = Rig::new(1);
    let reader = rig.reader(0, "t", 1);
    let writers: Vec<_> = (0..12).map(|_| rig.backend(0)).collect();
    writers.iter().for_each(|&writer| rig[writer].publish("t", vec![0; 900_000], 1, false));
    rig.pass_ms(200);
    assert_eq!(rig[reader].messages.len(), 12);
}

#[test]
fn a_large_packet_that_stops_half_way_gives_its_memory_back() {
    let mut rig = Rig::new(1);
    let client = rig.backend(0);
    rig[client].unsent.extend(b"\x30\x80\x80\x20\0\x01t");
    rig.pass_ms(29_000);
    assert!(!rig[client].is_closed);
    rig.pass_ms(1_100);
    assert!(rig[client].is_closed);
}

#[test]
fn large_packets_that_trickle_keep_their_memory_only_until_another_needs_it() {
    let mut rig = Rig::new(1);
    // They are all that their identity may have under way.
    let tricklers = [(); 5].map(|()| rig.backend(0));
    tricklers.iter().for_each(|&it| rig[it].unsent.extend(b"\x30\xf0\xff\x3f\0\x01t"));
    for _ in 0..10 {
        tricklers.iter().for_each(|&it| rig[it].unsent.push_back(0));
        rig.pass_ms(5_000);
    }
    assert_eq!(rig.counter("stalled_senders"), 0);
    let writer = rig.backend(0);
    rig[writer].publish("t", vec![0; 1_000_000], 1, false);
    rig.pass_ms(200);
    assert_eq!((rig[writer].acknowledged(), rig.counter("stalled_senders")), (vec![1], 5));
}

#[test]
fn the_slowest_sender_gives_way_when_memory_runs_out() {
    let mut rig = Rig::new(1);
    let [slow, prompt] = [(); 2].map(|()| rig.backend(0));
    rig[slow].publish("t", [0; 20_000], 1, false);
    rig[slow].unsent.pop_back();
    rig.pass_ms(100);
    rig.shards[0].set_free_percent(10);
    rig[prompt].publish("t", [0; 20_000], 1, false);
    // This heap stays as full as it is, so a buffer that outlasted a poll would have to give way too.
    rig.send_at_once(0);
    rig.run();
    assert_eq!((rig[slow].is_closed, rig[prompt].acknowledged()), (true, vec![1]));
}

#[test]
fn packets_may_come_byte_by_byte() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.reader(0, "t", 0), rig.open(1, "backend"));
    rig[writer].send(Packet::Connect(clean("dribbler")));
    rig[writer].publish("t", "x".repeat(200), 0, false);
    for byte in std::mem::take(&mut rig[writer].unsent) {
        rig[writer].unsent.push_back(byte);
        rig.run();
    }
    assert_eq!(rig[reader].texts(), ["x".repeat(200)]);
}

#[test]
fn packets_right_behind_connect_are_answered_in_order() {
    for connect in [clean("eager"), lasting("eager"), clean("")] {
        let mut rig = Rig::new(3);
        let client = rig.open(0, "backend");
        rig[client].send(Packet::Connect(connect));
        rig[client].unsent.extend(b"\x82\x06\0\x07\0\x01t\x01");
        rig[client].publish("t", "own", 1, true);
        rig[client].send(Packet::PingReq);
        rig.run();
        let kinds: Vec<_> = rig[client].replies.iter().map(|reply| reply[0]).collect();
        assert_eq!(kinds, [0x20, 0x90, 0x40, 0xd0]);
        assert_eq!(rig[client].texts(), ["own"]);
    }
}

#[test]
fn what_arrives_just_before_the_stream_ends_counts() {
    let mut rig = Rig::new(3);
    let reader = rig.reader(0, "t", 1);
    for (core, says_goodbye, expected) in [(1, false, &["last", "will"][..]), (2, true, &["last"])]
    {
        let client = rig.open(core, "backend");
        rig.run();
        rig[client].send(Packet::Connect(with_will(clean("brief"), "t", "will")));
        rig[client].publish("t", "last", 1, true);
        if says_goodbye {
            rig[client].send(Packet::Disconnect(Default::default()));
        }
        rig[client].hang_up();
        rig.run();
        assert!(rig[client].is_closed);
        assert_eq!(rig[reader].texts(), expected);
    }
}

#[test]
fn bad_input_ends_only_its_own_connection_and_is_counted() {
    let second_connect = Packet::Connect(clean("twice")).to_vec(Version::V3);
    let cases: [(&[u8], &str); 10] = [
        (b"\x30\xff\xff\xff\xff\xff", "malformed_packets"),
        (b"\x30\xff\xff\xff\x7f", "oversized_packets"),
        (b"\x30\x04\x00\x09ab", "malformed_packets"),
        (b"\x36\x05\0\x01a\0\x01", "malformed_packets"),
        (b"\x30\x03\0\x01#", "malformed_packets"),
        (b"\x30\x04\0\x02\xc0\x80", "malformed_packets"),
        (b"\0\0", "malformed_packets"),
        (&second_connect, "unexpected_packets"),
        (b"\xd0\0", "unexpected_packets"),
        (b"\xf0\0", "malformed_packets"),
    ];
    let mut rig = Rig::new(1);
    let bystander = rig.backend(0);
    for (bytes, counter) in cases {
        let (client, before) = (rig.backend(0), rig.counter(counter));
        rig[client].unsent.extend(bytes);
        rig.run();
        assert!(rig[client].is_closed, "{bytes:x?}");
        assert_eq!(rig.counter(counter), before + 1, "{bytes:x?}");
    }
    rig.ping(bystander);
    assert_eq!(rig.connections(), 1);
}

#[test]
fn the_packet_limit_is_exact_and_needs_only_the_header() {
    let mut rig =
        Rig::with(1, bulkhead_settings::BrokerSettings { max_packet_bytes: 100, ..settings() }, 1);
    let client = rig.backend(0);
    rig.publish(client, "t", [0; 93], 1, false);
    rig[client].unsent.extend([0x30, 99]);
    rig.run();
    assert!(rig[client].is_closed);
}

#[test]
fn only_a_connect_of_a_known_version_may_come_first() {
    let mut rig = Rig::new(1);
    let refusal = [0x20, 2, 0, 1];
    let cases: [(&[u8], &[[u8; 4]]); 3] = [
        (b"\x10\x0d\0\x04MQTT\x06\x02\0\0\0\0\0", &[refusal]),
        (b"\x10\x0f\0\x06MQIsdp\x02\x02\0\0\0\x01a", &[refusal]),
        (b"\xc0\0", &[]),
    ];
    for (bytes, replies) in cases {
        let client = rig.open(0, "backend");
        rig[client].unsent.extend(bytes);
        rig.run();
        assert!(rig[client].is_closed);
        assert_eq!(rig[client].replies, replies);
    }
}
