//! MQTT 3.1, bridges, and packets as large as other brokers take.

use bulkhead_mqtt::{Connect, Dialect, find};
use bulkhead_settings::BrokerSettings;

use crate::rig::{Rig, clean, lasting, modern, settings};

const OLD: Dialect = Dialect { is_3_1: true, is_bridge: false };

#[test]
fn a_client_of_3_1_resumes_its_session_without_the_flag_that_it_does_not_know() {
    let mut rig = Rig::new(2);
    let connect = Connect { dialect: OLD, ..lasting("logger") };
    let (writer, logger) = (rig.backend(0), rig.connect(1, "backend", connect));
    rig.subscribe(logger, "t", 1);
    rig.disconnect(logger);
    rig.publish(writer, "t", "queued", 1, false);
    let (logger, answer) = rig.try_connect(0, "backend", connect);
    rig.run();
    assert_eq!((answer.session_present, rig[logger].texts()), (false, vec!["queued".into()]));
}

#[test]
fn only_a_client_of_3_1_may_mark_a_subscribe_as_a_duplicate() {
    let mut rig = Rig::new(1);
    for dialect in [OLD, Dialect::default()] {
        let client = rig.connect(0, "backend", Connect { dialect, ..clean("a") });
        rig[client].unsent.extend(b"\x8a\x06\0\x01\0\x01t\x01");
        rig.run();
        assert_eq!(rig[client].replies == [[0x90, 3, 0, 1, 1]], dialect.is_3_1);
        assert_eq!(rig[client].is_closed, !dialect.is_3_1);
    }
}

#[test]
fn a_connect_of_3_1_may_have_flags_that_nothing_follows() {
    let mut rig = Rig::new(1);
    let client = rig.open(0, "backend");
    rig[client].unsent.extend(b"\x10\x0f\0\x06MQIsdp\x03\xcb\0\0\0\x01a");
    rig.run();
    assert_eq!(rig[client].replies, [[0x20, 2, 0, 0]]);
}

#[test]
fn a_bridge_hears_no_echo_and_gets_the_retain_flag_as_it_was_published() {
    for (is_3_1, connect) in [(true, clean("up")), (false, clean("up")), (false, lasting("up"))] {
        let mut rig = Rig::new(2);
        let connect = Connect { dialect: Dialect { is_3_1, is_bridge: true }, ..connect };
        let (near, mut bridge) = (rig.reader(0, "t/#", 1), rig.connect(1, "backend", connect));
        rig.subscribe(bridge, "t/#", 1);
        if !connect.clean_session {
            rig.disconnect(bridge);
            rig.publish(near, "t/state", "retained", 1, true);
            bridge = rig.connect(0, "backend", connect);
        } else {
            rig.publish(near, "t/state", "retained", 1, true);
        }
        for qos in [0, 1] {
            rig.publish(bridge, "t/door", "far", qos, false);
        }
        assert!(rig[bridge].messages[0].retain && !rig[near].messages[0].retain);
        assert_eq!(rig[bridge].texts(), ["retained"]);
        assert_eq!(rig[near].texts(), ["retained", "far", "far"]);
    }
}

#[test]
fn without_a_limit_a_picture_gets_through_and_the_connack_says_what_memory_allows() {
    let mut rig = Rig::with(2, BrokerSettings { max_packet_bytes: 268_435_460, ..settings() }, 1);
    let (viewer, answer) = rig.try_connect(0, "backend", modern("viewer", &[]));
    let most = find!(answer.properties, MaximumPacketSize).unwrap().get();
    assert_eq!(most as usize, crate::rig::HEAP_BYTES / 3);
    rig.subscribe(viewer, "#", 0);
    let camera = rig.connect(1, "camera", clean("camera"));
    rig.publish(camera, "devices/camera/picture", vec![7; 3_000_000], 1, false);
    assert_eq!(rig[viewer].messages[0].payload.len(), 3_000_000);
}
