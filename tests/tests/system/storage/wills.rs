//! The wills of connections that a crash has ended.

use bulkhead_mqtt::{Connect, QoS, Will};
use bulkhead_tests::{Client, Guest, Hardware};

use super::site;

/// A clean session that says that it is online, and has a will that says otherwise.
fn go_online(guest: &Guest<'_>, topic: &str, client_id: &str) -> Client {
    let (payload, qos) = (b"offline", QoS::AtLeastOnce);
    let will = Some(Will { topic, payload, qos, retain: true, ..Will::default() });
    let connect = Connect { client_id, clean_session: true, will, ..Connect::default() };
    let mut client = guest.connect("backend", connect);
    client.publish_retained(topic, b"online").unwrap();
    client
}

#[test]
fn a_shards_restart_and_a_power_cut_publish_the_wills_of_their_connections() {
    let site = site();
    let hardware = Hardware { cpus: 1, ..Hardware::default() };
    let mut guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", 128)));
    guest.subscribe_and_leave("keeper", "status/#");

    let _named = go_online(&guest, "status/named", "named");
    guest.order(&["restart", "broker.0"]);
    let _nameless = go_online(&guest, "status/nameless", "");
    guest.cut_power();

    let queued = guest.persistent_client("keeper").texts(4);
    assert_eq!(queued.iter().filter(|text| *text == "offline").count(), 2, "{queued:?}");
    let mut reader = guest.client();
    reader.subscribe("status/#", QoS::AtLeastOnce).unwrap();
    assert_eq!(reader.texts(2), ["offline", "offline"]);
}
