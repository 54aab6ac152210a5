//! The bridge: the CPU time that it adds to a message beside Mosquitto's bridge, and its memory under
//! a long backlog.
//!
//! The broker with the bridge has the first CPU. The hub, a Mosquitto, shares the second with the clients.

use std::fs;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, Packet, Publish, QoS};
use bulkhead_tests::{Client, configure_network};

use crate::brokers::{Broker, move_to_clients_cpu, on_cpu};
use crate::figures::Table;
use crate::{Bench, SETTINGS, mosquitto};

/// A link without TLS reaches only a private address.
const HUB: Ipv4Addr = Ipv4Addr::new(10, 21, 0, 2);
const TOPIC: &str = "readings/meter";
const PAYLOAD: [u8; 100] = [0; 100];
const BATCH: usize = 1000;
const MESSAGES: usize = 200_000;
const BACKLOG: usize = 1_000_000;

pub fn measure(bench: &Bench) -> Table {
    move_to_clients_cpu();
    configure_network(&format!("ip address add {HUB}/32 dev lo"));
    let mut table = Table::new("A bridge: CPU time in µs, or as named");
    let hub = start_hub(bench);
    for _ in 0..bench.options.rounds {
        for qos in [QoS::AtMostOnce, QoS::AtLeastOnce] {
            for start in [start_rig, start_mosquitto] {
                let alone = cpu_us_each(&start(bench, false), None, qos);
                let edge = start(bench, true);
                let bridged = cpu_us_each(&edge, Some(&hub), qos);
                let row = |what| format!("QoS {}: {what}", qos as u8);
                table.add(&row("a message that nobody wants"), edge.name, alone);
                table.add(&row("what the bridge adds"), edge.name, bridged - alone);
                if edge.name == "Bulkhead" {
                    let store_us = of_instance(&edge, "dbworker", "/counters/cpu_time_us");
                    table.add(&row("of that, in the store"), edge.name, store_us / MESSAGES as f64);
                }
            }
        }
    }
    drop(hub);
    drain(bench, &mut table);
    table
}

fn start_hub(bench: &Bench) -> Broker<'_> {
    let settings = bench.site.scratch().join("hub.conf");
    let for_bridges = format!("listener 1883 {HUB}\nallow_anonymous true\n");
    fs::write(&settings, mosquitto::settings(&bench.site.path, 8886) + &for_bridges).unwrap();
    let mut command = on_cpu(1, &bench.options.mosquitto);
    bench.native("The hub", "127.0.0.1:8886", command.arg("-c").arg(settings)).listening()
}

fn start_rig(bench: &Bench, has_bridge: bool) -> Broker<'_> {
    let bridge = format!(
        "[[bridge]]\nname = 'up'\nto = 'mqtt://{HUB}'\nout = ['readings/#']\nmax_in_flight = 1024\n"
    );
    let bridge = if has_bridge { &bridge } else { "" };
    bench.site.configure(&format!("{SETTINGS}gateway = '192.0.2.1'\n{bridge}"));
    bench.rig_with_disk(1024, 64 + 2 * (BACKLOG as u64 >> 10))
}

/// It keeps its queue in memory only.
fn start_mosquitto(bench: &Bench, has_bridge: bool) -> Broker<'_> {
    // Without a limit on the messages in flight, its bridge sends none in MQTT 5.
    let bridge = format!(
        "max_inflight_messages 1024\nconnection up\naddress {HUB}:1883\ntopic readings/# out 2\n\
         bridge_protocol_version mqttv50\n"
    );
    let (settings, bridge) =
        (bench.site.scratch().join("edge.conf"), if has_bridge { &bridge } else { "" });
    fs::write(&settings, mosquitto::settings(&bench.site.path, 8884) + bridge).unwrap();
    let mut command = on_cpu(0, &bench.options.mosquitto);
    bench.native("Mosquitto", "127.0.0.1:8884", command.arg("-c").arg(settings)).listening()
}

fn client(broker: &Broker<'_>) -> Client {
    let connect = Connect { clean_session: true, ..Connect::default() };
    Client::connect(broker.address, broker.bench.site.tls("backend"), connect).unwrap()
}

fn reader(hub: &Broker<'_>) -> Client {
    let mut reader = client(hub);
    reader.subscribe(TOPIC, QoS::AtMostOnce).unwrap();
    reader
}

/// Each batch has reached the hub, if there is one, before the next is sent. So none is dropped.
fn cpu_us_each(edge: &Broker<'_>, hub: Option<&Broker<'_>>, qos: QoS) -> f64 {
    let (mut writer, mut reader) = (client(edge), hub.map(reader));
    if let Some(reader) = &mut reader {
        writer.publish(TOPIC, b"the bridge is up").unwrap();
        reader.receive().unwrap();
    }
    let before = cpu_time(edge);
    for _ in 0..MESSAGES / BATCH {
        if qos == QoS::AtMostOnce {
            let message =
                Packet::Publish(Publish { topic: TOPIC, payload: &PAYLOAD, ..Publish::default() });
            (0..BATCH).for_each(|_| writer.link().queue(&message));
            writer.ping().unwrap();
        } else {
            writer.publish_all(TOPIC, [PAYLOAD; BATCH]).unwrap();
        }
        if let Some(reader) = &mut reader {
            (0..BATCH).for_each(|_| _ = reader.receive().expect("the bridge loses nothing"));
        }
    }
    (cpu_time(edge) - before).as_secs_f64() * 1e6 / MESSAGES as f64
}

/// Of all its threads, in the kernel too.
fn cpu_time(broker: &Broker<'_>) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.process())).unwrap();
    let figures =
        threads.map(|it| fs::read_to_string(it.unwrap().path().join("schedstat")).unwrap());
    figures.map(|it| Duration::from_nanos(it.split(' ').next().unwrap().parse().unwrap())).sum()
}

/// `path` is a JSON pointer.
fn of_instance(rig: &Broker<'_>, instance: &str, path: &str) -> f64 {
    let status = rig.status();
    let found = status["components"].as_array().unwrap().iter().find(|it| it["name"] == instance);
    crate::loads::figure(found.unwrap(), path)
}

/// The hub's address exists only once its reader has subscribed.
fn drain(bench: &Bench, table: &mut Table) {
    let hub = start_hub(bench);
    let mut reader = reader(&hub);
    configure_network(&format!("ip address del {HUB}/32 dev lo"));
    let rig = start_rig(bench, true);
    client(&rig).publish_all(TOPIC, (0..BACKLOG).map(|_| PAYLOAD)).unwrap();
    configure_network(&format!("ip address add {HUB}/32 dev lo"));
    reader.receive().unwrap();
    for fifth in 1..=5 {
        let (began, count) = (Instant::now(), BACKLOG / 5 - usize::from(fifth == 1));
        (0..count).for_each(|_| _ = reader.receive().expect("the bridge loses nothing"));
        let row = |what| format!("A backlog of a million, fifth {fifth}: {what}");
        table.add(&row("messages/s"), rig.name, count as f64 / began.elapsed().as_secs_f64());
        for (instance, what) in [
            ("bridge.0", "the bridge's heap, KiB"),
            ("broker.0", "the shard's"),
            ("dbworker", "the store's"),
        ] {
            table.add(
                &row(what),
                rig.name,
                of_instance(&rig, instance, "/heap_used_bytes") / 1024.0,
            );
        }
    }
}
