//! What an operator sees of connected clients: `watch`, and the details in `clients`.

use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, ClientDetails, EventKind, Events, Pattern, Watch,
};
use bulkhead_mqtt::{Connect, Packet};
use bulkhead_protocol_control::operator::REQUEST_TOPIC;

use crate::fair_space::small_shares;
use crate::rig::{Rig, clean, lasting, up_to};

fn watch(filter: Option<&str>, client: Option<&str>) -> Watch {
    Watch {
        id: [1; 16],
        filter: filter.map(String::from),
        clients: Vec::from_iter(client.map(|name| Pattern(name.into()))),
        payload_bytes: 4,
        buffer_bytes: u32::MAX,
    }
}

fn take(rig: &mut Rig, core: usize, watch: &Watch) -> Events {
    match rig.ask_shard(core, AdminRequest::Watch(watch.clone())) {
        AdminResponse::Events(events) => events,
        other => panic!("{other:?}"),
    }
}

fn details(rig: &mut Rig, name: &str) -> ClientDetails {
    let request = AdminRequest::DetailedClients { core: 0, pattern: Pattern(name.into()), from: 0 };
    match rig.ask_shard(0, request) {
        AdminResponse::DetailedClients { mut clients, .. } => clients.remove(0).1,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_watch_shows_each_accepted_message_that_matches_once_with_its_publisher() {
    let (mut rig, watch) = (Rig::new(2), watch(Some("devices/+/alarm"), None));
    let pump = rig.connect(0, "pump", clean("pump"));
    rig.reader(1, "#", 1);
    assert!((0..2).all(|core| take(&mut rig, core, &watch).is_new));
    rig.publish(pump, "devices/pump/alarm", "too hot", 1, true);
    rig.publish(pump, "devices/pump/other", "x", 1, false);
    rig.publish(pump, "devices/denied/alarm", "x", 0, false);
    let [here, there] = [0, 1].map(|core| take(&mut rig, core, &watch));
    assert_eq!((here.total, here.is_new, there.total), (1, false, 0));
    let (client, message) = (here.events[0].client.as_ref(), here.events[0].message.as_ref());
    assert_eq!(client.unwrap().0.identity, "pump");
    assert_eq!((&message.unwrap().payload[..], message.unwrap().payload_bytes), (&b"too "[..], 7));
}

#[test]
fn a_watch_of_one_client_shows_its_packets_in_order_and_no_secret() {
    use EventKind::{Closed, Received, Sent};
    let (mut rig, watch) = (Rig::new(1), watch(None, Some("pump")));
    take(&mut rig, 0, &watch);
    let login = Connect { user_name: Some("token"), password: Some(b"secret"), ..lasting("pump") };
    let (pump, backend) = (rig.connect(0, "pump", login), rig.backend(0));
    rig.subscribe(pump, "devices/pump/command", 1);
    rig.publish(backend, "devices/pump/command", "go", 1, false);
    rig.ping(pump);
    rig.disconnect(pump);
    let events = take(&mut rig, 0, &watch).events;
    let expected = [
        (Received, "CONNECT"),
        (Sent, "CONNACK"),
        (Received, "SUBSCRIBE"),
        (Sent, "SUBACK"),
        (Sent, "PUBLISH"),
        (Received, "PUBACK"),
        (Received, "PINGREQ"),
        (Sent, "PINGRESP"),
        (Received, "DISCONNECT"),
        (Closed, ""),
    ];
    assert_eq!(Vec::from_iter(events.iter().map(|it| (it.kind, &*it.packet))), expected);
    assert_eq!(events[2].detail, "id 1, devices/pump/command at QoS 1");
    assert_eq!(events[4].message.as_ref().unwrap().payload, b"go");
    let all = format!("{events:?}");
    assert!(!all.contains("secret") && !all.contains("token"), "{all}");
}

#[test]
fn a_watch_does_not_show_the_control_channel() {
    let (mut rig, watch) = (Rig::new(1), watch(None, Some("*")));
    let operator = rig.connect(0, "operator", clean(""));
    take(&mut rig, 0, &watch);
    rig.publish(operator, REQUEST_TOPIC, "command", 0, false);
    assert_eq!(take(&mut rig, 0, &watch).total, 0);
}

#[test]
fn a_watch_that_falls_behind_counts_what_it_drops_and_holds_up_nobody() {
    let (mut rig, watch) = (Rig::new(1), watch(None, None));
    let (reader, writer) = (rig.reader(0, "t", 0), rig.backend(0));
    take(&mut rig, 0, &watch);
    (0..3000).for_each(|number| rig[writer].publish("t", number.to_string(), 0, false));
    let seen = take(&mut rig, 0, &watch);
    assert_eq!(rig[reader].numbers(), up_to(3000));
    assert!(seen.total == 3000 && (100..1000).contains(&seen.events.len()));
}

#[test]
fn watches_are_few_and_end_when_nobody_asks_for_them() {
    let mut rig = Rig::new(1);
    let numbered = |number| Watch { id: [number; 16], ..watch(None, None) };
    (0..4).for_each(|number| _ = take(&mut rig, 0, &numbered(number)));
    let refusal = rig.ask_shard(0, AdminRequest::Watch(numbered(4)));
    assert!(matches!(refusal, AdminResponse::Failed(_)), "{refusal:?}");
    rig.pass_ms(3000);
    assert!(!take(&mut rig, 0, &numbered(0)).is_new);
    rig.pass_ms(3000);
    assert_eq!(rig.counter("watches"), 1);
    rig.pass_ms(3000);
    assert_eq!(rig.counter("watches"), 0);
}

#[test]
fn a_client_is_listed_with_its_own_traffic_filters_and_unacknowledged_messages() {
    let mut rig = Rig::new(1);
    let [pump, fan] = ["pump", "fan"].map(|name| rig.connect(0, name, clean(name)));
    for filter in ["devices/pump/#", "$share/g/devices/pump/job", "devices/pump/gone"] {
        rig.subscribe(pump, filter, 1);
    }
    rig.unsubscribe(pump, "devices/pump/gone");
    rig.subscribe(fan, "devices/fan/speed", 0);
    let before = details(&mut rig, "pump").traffic.unwrap().total;
    rig[pump].acknowledges = false;
    (0..3).for_each(|_| rig.publish(pump, "devices/pump/x", [0; 100], 1, false));
    rig[fan].send(Packet::PingReq);

    let shown = details(&mut rig, "pump");
    assert_eq!(shown.filters, ["devices/pump/#", "$share/g/devices/pump/job"]);
    let counts = shown.traffic.unwrap().total.since(before);
    assert_eq!((counts.messages_received, counts.messages_sent, shown.in_flight), (3, 3, 3));
    assert_eq!((counts.bytes_received, counts.bytes_sent), (3 * 120, 3 * 124));
    assert_eq!(details(&mut rig, "fan").filters, ["devices/fan/speed"]);
}

#[test]
fn an_identity_near_its_share_of_a_shard_is_named_and_counted_until_it_has_gone() {
    let mut rig = small_shares(1);
    let hog = rig.connect(0, "hog", clean("hog"));
    rig.connect(0, "lamp", clean("lamp"));
    assert_eq!(rig.ask_shard(0, AdminRequest::Warnings), AdminResponse::Warnings(Vec::new()));
    let deep = |number| format!("devices/hog/{number}{}", "/+".repeat(100));
    assert!((0..10_000).any(|number| rig.subscribe(hog, &deep(number), 0) != 0));

    let AdminResponse::Usage(usage) = rig.ask_shard(0, AdminRequest::Usage) else { panic!() };
    let largest = &usage.resources[0].holders[0];
    assert!(largest.name == "hog" && largest.held * 10 > largest.limit * 8, "{usage:?}");
    let AdminResponse::Warnings(all) = rig.ask_shard(0, AdminRequest::Warnings) else { panic!() };
    assert!(matches!(&all[..], [one] if one.starts_with("\"hog\" holds")), "{all:?}");
    rig.pass_ms(11_000);
    rig.ask_shard(0, AdminRequest::Usage);
    assert_eq!(rig.counter("shares_filling"), 1);
    rig.disconnect(hog);
    rig.pass_ms(11_000);
    assert_eq!(rig.counter("shares_filling"), 0);
}
