//! A bridge from the booted image to Mosquitto and to a second Bulkhead, over mutual TLS.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Client, Guest, Hardware, OUTSIDE, Process, ReservedPort, Site, eventually};

const STATUS: &str = "$SYS/broker/connection/up/state";
const QUIET: Duration = Duration::from_secs(1);

/// A site whose bridge logs in with a certificate from the hub's authority.
fn edge_under(hub: &Site) -> Site {
    let edge = Site::new(&format!(
        "storage.mode = 'disk'
         role.backend.subscribe = ['#', '{STATUS}']
         [[bridge]]
         name = 'up'
         to = 'mqtts://{OUTSIDE}'
         server_name = 'localhost'
         authority = 'hub.crt'
         certificate = 'up.crt'
         key = 'up.key'
         remote_prefix = 'sites/plant/'
         out = ['both/#']
         in = ['both/#']"
    ));
    let (certificate, key) = hub.credentials("plant");
    for (from, to) in
        [(hub.path.join("ca.crt"), "hub.crt"), (certificate, "up.crt"), (key, "up.key")]
    {
        fs::copy(from, edge.path.join(to)).unwrap();
    }
    edge
}

fn boot(edge: &Site, hub: SocketAddr) -> Guest<'_> {
    let hardware = Hardware::default().with_disk(&edge.blank_disk("disk", 128));
    Guest::boot(edge, hardware.reaching(8883, hub.port()))
}

fn await_status(edge: &Guest<'_>, expected: &[u8]) {
    let mut watcher = edge.client();
    watcher.subscribe(STATUS, QoS::AtLeastOnce).unwrap();
    while watcher.receive().unwrap().payload != expected {}
}

/// `far` is a client of the hub, which has subscribed to the site's topics.
fn assert_carries_both_ways_once(edge: &Guest<'_>, far: &mut Client) {
    await_status(edge, b"1");
    let (mut near, large) = (edge.client(), "x".repeat(200_000));
    near.subscribe("both/#", QoS::AtLeastOnce).unwrap();
    near.publish("both/up", large.as_bytes()).unwrap();
    assert_eq!(far.receive().unwrap().topic, "sites/plant/both/up");
    far.publish("sites/plant/both/down", b"down").unwrap();
    assert!(near.texts(2) == [&large, "down"]);
    assert_eq!(far.texts(1), ["down"]);
    assert_eq!((near.drain(QUIET), far.drain(QUIET)), (Vec::new(), Vec::new()));
}

#[test]
fn a_bridge_to_mosquitto_keeps_its_queue_through_an_outage_and_a_power_cut() {
    let (keys, port) = (Site::new(""), ReservedPort::any());
    let site = edge_under(&keys);
    let mut edge = boot(&site, port.address());
    await_status(&edge, b"0");
    let texts = Vec::from_iter((0..300).map(|number| number.to_string()));
    edge.client().publish_all("both/up", &texts).unwrap();
    edge.kill();

    let conf = format!(
        "user root\nlistener {} 127.0.0.1\ncafile ca.crt\ncertfile server.crt\nkeyfile server.key\n\
         require_certificate true\nuse_identity_as_username true\nmax_queued_messages 0\n",
        port.address().port()
    );
    fs::write(keys.path.join("mosquitto.conf"), conf).unwrap();
    let mut command = Command::new("/usr/sbin/mosquitto");
    command.args(["-c", "mosquitto.conf"]).current_dir(&keys.path).stderr(Stdio::null());
    let _mosquitto = Process(command.spawn().unwrap());
    eventually("Mosquitto listens", || TcpStream::connect(port.address()).is_ok());
    let connect = Connect { clean_session: true, ..Connect::default() };
    let mut far = Client::connect(port.address(), keys.tls("backend"), connect).unwrap();
    far.subscribe("sites/#", QoS::AtLeastOnce).unwrap();

    edge.cut_power();
    assert_eq!(far.texts(texts.len()), texts);
    assert_carries_both_ways_once(&edge, &mut far);
}

#[test]
fn a_bridge_to_a_second_bulkhead_gets_the_role_of_its_certificate() {
    let rules = "['sites/{id}/#']";
    let central = Site::new(&format!(
        "[role.site]\nmembers = ['plant']\npublish = {rules}\nsubscribe = {rules}\n"
    ));
    let (site, hub) = (edge_under(&central), Guest::boot(&central, Hardware::default()));
    let mut far = hub.client();
    far.subscribe("sites/#", QoS::AtLeastOnce).unwrap();
    let edge = boot(&site, hub.address);
    assert_carries_both_ways_once(&edge, &mut far);

    assert!(edge.order(&["clients", "up"]).to_string().contains("bridge:up"));
    edge.order(&["restart", "bridge.0"]);
    eventually("the bridge is back", || edge.console().matches("up is connected").count() == 2);
    assert_carries_both_ways_once(&edge, &mut far);
}
