//! Home Assistant and Node-RED on an imported site. These long tests install them from PyPI and npm.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bulkhead_mqtt::{Connect, QoS, Version, Will};
use bulkhead_tests::{Guest, Hardware, Process, Site, eventually, succeed};
use serde_json::json;

use super::original::write_passwords;
use super::peer::{Peer, persistent};

/// The last that runs on Python 3.11, and what its MQTT integration imports.
const HOME_ASSISTANT: &str = "homeassistant==2024.3.3 paho-mqtt==1.6.1 janus==1.0.0";
const NODE_RED: &str = "node-red@4.1.18";

const ACL: &str = "user home\ntopic homeassistant/#\ntopic plant/#\n\
                   user flows\ntopic write flows/#\ntopic plant/#\n\
                   user pump\ntopic homeassistant/#\ntopic plant/pump/#\ntopic read flows/#\n";

fn boot(site: &Site) -> Guest<'_> {
    let old = site.scratch();
    write_passwords(&old.join("passwords"), &["home", "flows", "pump"]);
    fs::write(old.join("acl"), ACL).unwrap();
    let conf = "listener 1883\npersistence true\npassword_file passwords\nacl_file acl\n";
    fs::write(old.join("mosquitto.conf"), conf).unwrap();
    succeed(site.command(&["import", "mosquitto"]).arg(old.join("mosquitto.conf")));
    Guest::boot(site, Hardware { cpus: 1, ports: &[1883], ..Hardware::default() })
}

/// A device with a retained state, which hears all that it may.
fn pump(guest: &Guest<'_>) -> Peer {
    let will =
        Will { topic: "plant/pump/link", payload: b"offline", retain: true, ..Will::default() };
    let connect = Connect { will: Some(will), ..persistent(Version::V3, "pump", Some("pump")) };
    let mut pump = Peer::connect(guest.address_of(1883), None, connect).unwrap();
    pump.publish("plant/pump/link", "online", QoS::AtLeastOnce, true);
    pump.publish("plant/pump/state", "OFF", QoS::AtLeastOnce, true);
    pump.subscribe("#", QoS::AtLeastOnce);
    pump
}

fn hear(peer: &mut Peer, topic: &str, payload: &str) {
    eventually(&format!("{topic} says {payload}"), || {
        peer.ping();
        peer.received.iter().any(|it| it.topic == topic && it.payload == payload)
    });
}

/// It outlasts the test, so that the next run has little to install.
fn installation(name: &str) -> Option<PathBuf> {
    std::env::var_os("BULKHEAD_LONG_TESTS")
        .map(|_| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name))
}

#[test]
fn home_assistant_discovers_a_device_commands_it_and_has_its_birth_and_will_told() {
    let Some(python) = installation("home-assistant") else { return };
    succeed(Command::new("python3").args(["-m", "venv"]).arg(&python));
    succeed(Command::new(python.join("bin/pip")).arg("install").args(HOME_ASSISTANT.split(' ')));
    let site = Site::new("");
    let guest = boot(&site);
    let mut pump = pump(&guest);
    let switch = json!({
        "name": "pump", "state_topic": "plant/pump/state", "command_topic": "plant/pump/set",
        "availability_topic": "plant/pump/link", "qos": 1,
    });
    pump.publish("homeassistant/switch/pump/config", &switch.to_string(), QoS::AtLeastOnce, true);

    let states = site.scratch().join("states");
    let mut command = Command::new(python.join("bin/python"));
    command.args(["-c", include_str!("home_assistant.py")]).arg(site.scratch());
    command.arg(guest.address_of(1883).port().to_string());
    command.stdin(Stdio::piped()).stdout(File::create(&states).unwrap());
    let mut home = Process(command.spawn().unwrap());
    let shows = |state: &str| {
        eventually(state, || fs::read_to_string(&states).unwrap().lines().last() == Some(state));
    };
    hear(&mut pump, "homeassistant/status", "online");
    shows("switch.pump=off");
    writeln!(home.0.stdin.as_mut().unwrap(), "switch.pump").unwrap();
    hear(&mut pump, "plant/pump/set", "ON");
    pump.publish("plant/pump/state", "ON", QoS::AtLeastOnce, true);
    shows("switch.pump=on");

    let sensor = json!({ "name": "flow", "state_topic": "plant/pump/flow" }).to_string();
    pump.publish("plant/pump/flow", "21", QoS::AtMostOnce, true);
    pump.publish("homeassistant/sensor/flow/config", &sensor, QoS::AtMostOnce, false);
    shows("sensor.flow=21");
    pump.fail();
    shows("switch.pump=unavailable");
    let mut pump = self::pump(&guest);
    drop(home);
    hear(&mut pump, "homeassistant/status", "offline");
}

#[test]
fn node_red_reads_retained_state_sends_commands_and_has_its_birth_and_will_told() {
    let Some(modules) = installation("node-red") else { return };
    let install = ["install", "--no-audit", "--no-fund", NODE_RED, "--prefix"];
    succeed(Command::new("npm").args(install).arg(&modules));
    let site = Site::new("");
    let guest = boot(&site);
    for protocol in ["3", "4", "5"] {
        let mut pump = pump(&guest);
        let broker = json!({
            "id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1",
            "port": guest.address_of(1883).port(), "protocolVersion": protocol,
            "birthTopic": "flows/link", "birthPayload": format!("online {protocol}"),
            "willTopic": "flows/link", "willPayload": format!("offline {protocol}"), "willQos": "1",
        });
        let answer = format!(
            "return {{ topic: 'plant/pump/set', payload: `{protocol} ${{msg.payload}} ${{msg.retain}}` }}"
        );
        let flows = json!([
            broker,
            { "id": "tab", "type": "tab" },
            { "id": "in", "z": "tab", "type": "mqtt in", "broker": "broker",
              "topic": "plant/+/state", "qos": "2", "datatype": "utf8", "rap": false, "wires": [["answer"]] },
            { "id": "answer", "z": "tab", "type": "function", "func": answer, "outputs": 1, "wires": [["out"]] },
            { "id": "out", "z": "tab", "type": "mqtt out", "broker": "broker", "qos": "2", "wires": [] },
        ]);
        // Without an editor and HTTP nodes, it opens no port and asks for no catalogue.
        let settings = json!({
            "flowFile": "flows.json", "credentialSecret": false, "uiHost": "127.0.0.1",
            "httpAdminRoot": false, "httpNodeRoot": false,
            "telemetry": { "enabled": false, "updateNotification": false },
            "externalModules": { "autoInstall": false, "palette": { "allowInstall": false } },
        });
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("flows.json", flows.to_string()),
            (
                "flows_cred.json",
                json!({ "broker": { "user": "flows", "password": "flows" } }).to_string(),
            ),
            ("settings.js", format!("module.exports = {settings}")),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut command = Command::new("node");
        command
            .arg(modules.join("node_modules/node-red/red.js"))
            .arg("--userDir")
            .arg(folder.path());
        let node_red = Process(command.spawn().unwrap());

        hear(&mut pump, "flows/link", &format!("online {protocol}"));
        hear(&mut pump, "plant/pump/set", &format!("{protocol} OFF true"));
        pump.publish("plant/pump/state", "ON", QoS::ExactlyOnce, false);
        hear(&mut pump, "plant/pump/set", &format!("{protocol} ON false"));
        drop(node_red);
        hear(&mut pump, "flows/link", &format!("offline {protocol}"));
        pump.leave();
    }
}
