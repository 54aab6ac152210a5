//! `clients`, `sessions`, `retained`, `usage`, `watch`, `why`, `kick`, `logs`, `top`, and the topics under `$SYS`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Client, Guest, Hardware, Site, eventually, fails_with, succeed};
use serde_json::{Value, json};

use super::{assert_closed, copy_of, device, enter, operate};

const ODD: &str = "a\"b\\c\u{202e}<script>";

#[test]
fn an_operator_sees_who_is_there_and_why_others_are_not() {
    let site = Site::new("");
    succeed(&mut site.command(&["cert", "server", "--days", "9"]));
    let mut guest = Guest::boot(&site, Hardware::default());
    let mut operator = guest.connect(
        "operator",
        Connect { client_id: "watch", clean_session: true, ..Connect::default() },
    );
    operator.subscribe("$SYS/presence/pump/+", QoS::AtLeastOnce).unwrap();
    let (pump, _odd) = (device(&guest, "pump"), guest.persistent_client(ODD));
    assert_eq!(operator.receive().unwrap().topic, "$SYS/presence/pump/connected");
    (0..7).for_each(|it| guest.subscribe_and_leave(&format!("away-{it}"), "orders"));
    guest.client().publish("orders", b"one").unwrap();

    let (mut listed, mut after) = (Vec::new(), Some("0.0.0".to_owned()));
    while let Some(place) = after {
        let page = guest.order(&["clients", "backend", "--limit", "3", "--after", &place]);
        listed.extend(page["clients"].as_array().unwrap().clone());
        after = page["next"].as_str().map(String::from);
    }
    listed.retain(|it| it["persistent"] == true);
    let ids = BTreeSet::from_iter(listed.iter().map(|it| it["client_id"].as_str().unwrap()));
    assert_eq!((ids.len(), listed.len()), (8, 8));
    assert_eq!((&listed[0]["client_id"], &listed[0]["connected"]), (&json!(ODD), &json!(true)));
    assert_eq!((&listed[7]["queued_messages"], &listed[7]["address"]), (&json!(1), &Value::Null));
    let shown = &guest.order(&["clients", "pu*"])["clients"][0];
    let issued = succeed(&mut site.command(&["cert", "list"]));
    assert!(
        ["issuer", "expires"]
            .iter()
            .all(|key| issued.contains(shown["certificate"][key].as_str().unwrap()))
    );
    assert!(succeed(&mut operate(&site, &guest, &["clients"])).contains("a\"b\\c\\u202e<script>"));

    let long = guest.persistent_client(&"z".repeat(3000));
    let listed = || guest.order(&["clients", "zz*"])["clients"].clone();
    assert_eq!((&listed()[0]["connected"], &listed()[1]), (&json!(true), &Value::Null));
    long.disconnect();
    eventually("it is away", || listed()[0]["connected"] == false);

    let prefixed = guest.persistent_client("password:y");
    assert_eq!(guest.order(&["clients", "password:y"])["clients"][0]["client_id"], "password:y");
    assert_eq!(guest.order(&["kick", "password:y"])["closed"], 1);
    assert_closed(prefixed);

    let impostor = copy_of(&site);
    for ending in ["crt", "key"] {
        let path = |name| impostor.path.join(format!("clients/{name}.{ending}"));
        std::fs::copy(path("backend"), path("operator")).unwrap();
    }
    fails_with(&mut operate(&impostor, &guest, &["status"]), "the operator's role");

    let stranger = Site::new("");
    stranger.credentials("intruder");
    std::fs::copy(site.path.join("ca.crt"), stranger.path.join("ca.crt")).unwrap();
    assert!(enter(&guest, &stranger.tls("intruder")).is_err());
    assert!(
        Client::connect(
            guest.address,
            site.tls("pump"),
            Connect { client_id: "lamp", ..Connect::default() }
        )
        .is_err()
    );
    let cause =
        |whom| guest.order(&["why", whom])["refusals"][0]["cause"].as_str().unwrap().to_owned();
    assert!(
        cause("intruder").contains("unknown authority") && cause("10.0.2.2").contains("client id")
    );

    assert_eq!(guest.order(&["kick", "pump"])["closed"], 1);
    assert_closed(pump);
    assert_eq!(operator.receive().unwrap().topic, "$SYS/presence/pump/disconnected");
    operator.subscribe("$SYS/broker/clients/connected", QoS::AtMostOnce).unwrap();
    eventually("both are counted", || operator.texts(1) == ["2"]);

    assert!(
        guest.status()["warnings"][0]
            .as_str()
            .unwrap()
            .contains("server's certificate is valid only until")
    );
    guest.wait_for("server's certificate is valid only until");
    let frames = succeed(&mut operate(&site, &guest, &["top", "--frames", "2"]));
    assert!(frames.contains("broker.1") && frames.contains('█'), "{frames}");
    let mut follower =
        operate(&site, &guest, &["logs", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("supervisor: bulkhead ready")));
    guest.order(&["revoke", "pump"]);
    assert!(lines.any(|line| line.contains("config: an operator has changed the revocations")));
    follower.kill().and_then(|()| follower.wait()).unwrap();
}

#[test]
fn an_operator_finds_what_fills_the_store_and_deletes_it() {
    let site = Site::new("[role.backend]\nmax_queued_messages = 3");
    let mut guest = Guest::boot(&site, Hardware::default());
    guest.subscribe_and_leave("laptop", "devices/+/log");
    guest.subscribe_and_leave("worker", "$share/ingest/devices/+/reading");
    let mut pump = device(&guest, "pump");
    pump.publish_retained("devices/pump/state", b"on").unwrap();
    pump.publish("devices/pump/reading", b"1").unwrap();
    (0..3).for_each(|_| pump.publish("devices/pump/log", b"\xff\x1b").unwrap());
    assert!(pump.publish("devices/pump/log", b"refused").is_err());

    assert!(guest.status()["warnings"].to_string().contains("sessions delete laptop"));
    guest.wait_for("sessions delete laptop");
    assert_eq!(guest.order(&["why", "laptop"])["refusals"][0]["address"], Value::Null);
    let listed = guest.order(&["sessions"])["sessions"].clone();
    assert_eq!(
        (&listed[0]["client_id"], &listed[0]["queued_messages"]),
        (&json!("laptop"), &json!(3))
    );
    assert_eq!((&listed[1]["kind"], &listed[1]["queued_messages"]), (&json!("group"), &json!(1)));
    assert_eq!(
        guest.order(&["sessions", "peek", "laptop"])["messages"][0]["payload_base64"],
        "/xs="
    );
    assert_eq!(guest.order(&["retained", "list", "#"])["retained"][0]["owner"], "pump");
    let disk = &guest.order(&["usage"])["resources"][0];
    assert_eq!(
        (&disk["resource"], &disk["holders"][0]["identity"]),
        (&json!("disk"), &json!("backend"))
    );

    assert_eq!(
        guest.order(&["sessions", "delete", "laptop", "--identity", "backend"])["deleted"],
        1
    );
    device(&guest, "pump").publish("devices/pump/log", b"taken").unwrap();
    let connected = guest.persistent_client("here");
    assert_eq!(guest.order(&["sessions", "delete", "--away-for", "90d"])["deleted"], 0);
    assert_eq!(guest.order(&["sessions", "delete", "here"])["deleted"], 1);
    assert_closed(connected);
    assert_eq!(guest.order(&["retained", "delete", "devices/+/state"])["deleted"], 1);
    assert_eq!(guest.order(&["retained", "list", "#"])["retained"], json!([]));
}

#[test]
fn an_operator_watches_messages_and_packets_and_sees_a_clients_traffic() {
    let site = Site::new("");
    let guest = Guest::boot(&site, Hardware::default());
    let mut pump = device(&guest, "pump");
    pump.subscribe("devices/pump/command", QoS::AtLeastOnce).unwrap();
    let watches = [&["devices/+/alarm", "--count", "1"][..], &["--client", "pump", "--count", "2"]];
    let watches = watches.map(|arguments| {
        let mut command = operate(&site, &guest, &[&["watch"], arguments].concat());
        let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut notes = BufReader::new(watch.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        assert!(notes.any(|line| line.contains("Watching")));
        watch
    });
    pump.publish("devices/pump/alarm", b"too hot").unwrap();
    let [messages, packets] =
        watches.map(|it| String::from_utf8(it.wait_with_output().unwrap().stdout).unwrap());
    assert!(messages.contains("pump  devices/pump/alarm  (QoS 1, 7 B)  too hot"), "{messages}");
    assert!(packets.contains("-> PUBLISH") && packets.contains("<- PUBACK"), "{packets}");
    eventually("both watches have ended", || guest.counter("broker", "watches") == 0);

    let shown = &guest.order(&["clients", "pump"])["clients"][0];
    assert_eq!(shown["filters"], json!(["devices/pump/command"]));
    assert_eq!(shown["messages_received"], 1);
}
