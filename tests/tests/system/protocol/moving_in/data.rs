//! What a real Mosquitto has saved, as the clients find it after `bulkhead import data`.

use std::fs;
use std::net::SocketAddr;

use bulkhead_mqtt::Version::{V3, V5};
use bulkhead_mqtt::{
    Delivery, PacketId, Property, Publish, QoS, Subscription, SubscriptionId, Version,
};
use bulkhead_tests::{Guest, Hardware, ReservedPort, Site, succeed};

use super::original::{Mosquitto, write_passwords};
use super::peer::{Peer, persistent};

const SECURITY: &str = "allow_anonymous true\npassword_file passwords\npersistence true\n";
const UNRELEASED: Delivery =
    Delivery::ExactlyOnce { packet_id: PacketId::new(900).unwrap(), duplicate: false };

fn connect(address: SocketAddr, version: Version, id: &str, user: Option<&str>) -> Peer {
    Peer::connect(address, None, persistent(version, id, user)).unwrap()
}

fn unreleased() -> Publish<'static> {
    Publish { topic: "t/1", payload: b"unreleased", delivery: UNRELEASED, ..Publish::default() }
}

/// Leaves sessions in every state, and gives how two of them were sent their first message.
fn fill(address: SocketAddr, large: &str) -> [Delivery; 2] {
    let mut away = connect(address, V5, "away", Some("ann"));
    let subscription = Subscription {
        filter: "t/#",
        qos: QoS::ExactlyOnce,
        retain_as_published: true,
        ..Default::default()
    };
    away.subscribe_with(subscription, &[Property::SubscriptionId(SubscriptionId(7))]);
    away.leave();
    let mut nameless = connect(address, V3, "nameless", None);
    nameless.subscribe("t/+", QoS::AtLeastOnce);
    nameless.leave();

    let mut sender = connect(address, V5, "sender", Some("bob"));
    let mut silent = connect(address, V3, "silent", Some("bob"));
    let mut halfway = connect(address, V3, "halfway", Some("bob"));
    for peer in [&mut silent, &mut halfway] {
        peer.subscribe("flight", QoS::ExactlyOnce);
        // So that no packet id is right by chance.
        (0..3).for_each(|_| sender.publish("flight", "done", QoS::ExactlyOnce, false));
        peer.receive(3);
        peer.ping();
    }
    silent.receive(6);
    silent.ping();
    (silent.acknowledges, halfway.completes) = (false, false);
    sender.publish("flight", "in flight", QoS::ExactlyOnce, false);
    silent.receive(7);
    halfway.receive(4);
    let sent = [silent.received[6].delivery, halfway.received[3].delivery];
    silent.fail();
    halfway.fail();
    sender.publish("flight", "later", QoS::ExactlyOnce, false);

    let properties = [Property::MessageExpiry(3000), Property::User(("unit", "bar"))];
    let delivery = Delivery::new(QoS::AtLeastOnce, PacketId::MAX, false);
    let properties = properties[..].into();
    sender.send(Publish { topic: "t/1", payload: b"first", delivery, retain: true, properties });
    sender.publish("t/2", large, QoS::ExactlyOnce, false);
    sender.completes = false;
    sender.send(unreleased());
    sender.fail();
    sent
}

#[test]
fn clients_that_were_away_find_their_sessions_and_each_message_once() {
    let (site, port, large) = (Site::new(""), ReservedPort::any(), "large".repeat(20_000));
    let old = site.scratch();
    write_passwords(&old.join("passwords"), &["ann", "bob"]);
    let local = format!("{SECURITY}listener {} 127.0.0.1\n", port.address().port());
    let original = Mosquitto::start(old, &local, port.address());
    let [to_silent, to_halfway] = fill(port.address(), &large);
    original.stop();

    fs::write(old.join("mosquitto.conf"), format!("{SECURITY}listener 1883\n")).unwrap();
    succeed(site.command(&["import", "mosquitto"]).arg(old.join("mosquitto.conf")));
    let hardware = Hardware { cpus: 1, ports: &[1883], ..Hardware::default() };
    let mut guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", 128)));
    let import = |guest: &Guest<'_>| {
        succeed(guest.operate(&["import", "data"]).arg(old.join("mosquitto.db")))
    };
    import(&guest);
    guest.cut_power();
    import(&guest);
    let address = guest.address_of(1883);

    assert!(!connect(address, V5, "silent", Some("ann")).session_present);
    let mut sender = connect(address, V5, "sender", Some("bob"));
    sender.send(unreleased());
    sender.publish("t/3", "new", QoS::AtLeastOnce, false);

    let mut away = connect(address, V5, "away", Some("ann"));
    let mut nameless = connect(address, V3, "nameless", None);
    for peer in [&mut away, &mut nameless] {
        peer.receive(4);
        assert!(peer.session_present && peer.payloads() == ["first", &large, "unreleased", "new"]);
    }
    let first = &away.received[0];
    assert!(first.retain && !nameless.received[0].retain);
    for property in
        ["User((\"unit\", \"bar\"))", "SubscriptionId(SubscriptionId(7))", "MessageExpiry("]
    {
        assert!(first.properties.iter().any(|it| it.starts_with(property)), "{first:?}");
    }
    let qos = |peer: &Peer| peer.received[1].delivery.qos();
    assert_eq!((qos(&away), qos(&nameless)), (QoS::ExactlyOnce, QoS::AtLeastOnce));

    let mut silent = connect(address, V3, "silent", Some("bob"));
    silent.receive(2);
    assert_eq!(silent.payloads(), ["in flight", "later"]);
    let again = Delivery::new(QoS::ExactlyOnce, to_silent.packet_id().unwrap(), true);
    assert_eq!(silent.received[0].delivery, again);
    let mut halfway = connect(address, V3, "halfway", Some("bob"));
    halfway.receive(1);
    assert_eq!(halfway.payloads(), ["later"]);
    assert_eq!(Some(halfway.released[0]), to_halfway.packet_id());

    import(&guest);
    let mut newcomer = connect(address, V5, "newcomer", None);
    newcomer.subscribe("t/#", QoS::AtLeastOnce);
    newcomer.receive(1);
    away.ping();
    assert_eq!((newcomer.payloads(), away.received.len()), (vec!["first"], 4));
}

#[test]
fn a_client_under_a_mount_point_finds_its_queue_and_nothing_from_outside() {
    let (site, inner, outer) = (Site::new(""), ReservedPort::any(), ReservedPort::any());
    let old = site.scratch();
    write_passwords(&old.join("passwords"), &["ann"]);
    let conf = |inner: &str, outer: &str| {
        format!("{SECURITY}listener {inner}\nmount_point m/\nlistener {outer}\n")
    };
    let local = |port: &ReservedPort| format!("{} 127.0.0.1", port.address().port());
    let original = Mosquitto::start(old, &conf(&local(&inner), &local(&outer)), outer.address());
    let mut tenant = connect(inner.address(), V3, "tenant", Some("ann"));
    tenant.subscribe("#", QoS::AtLeastOnce);
    tenant.leave();
    let publish = |address, payload| {
        let mut sender = connect(address, V3, "sender", None);
        sender.publish("t", "outside", QoS::AtLeastOnce, false);
        sender.publish("m/t", payload, QoS::AtLeastOnce, false);
        sender.leave();
    };
    publish(outer.address(), "old");
    original.stop();

    fs::write(old.join("mosquitto.conf"), conf("1883", "1884")).unwrap();
    succeed(site.command(&["import", "mosquitto"]).arg(old.join("mosquitto.conf")));
    let hardware = Hardware { cpus: 1, ports: &[1883, 1884], ..Hardware::default() };
    let guest = Guest::boot(&site, hardware);
    succeed(guest.operate(&["import", "data"]).arg(old.join("mosquitto.db")));
    publish(guest.address_of(1884), "new");

    let mut tenant = connect(guest.address_of(1883), V3, "tenant", Some("ann"));
    tenant.receive(2);
    assert_eq!(tenant.payloads(), ["old", "new"]);
    assert!(tenant.received.iter().all(|it| it.topic == "t"));
}
