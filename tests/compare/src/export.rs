//! The export to JetStream: its rate beside a plain publisher's, and its memory under a long backlog.
//!
//! The rig or the publisher has the first CPU, and nats-server the second.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use bulkhead_mqtt::Connect;
use bulkhead_tests::{Client, NatsServer, PATIENCE, Process, configure_network};
use serde_json::json;

use crate::brokers::{Broker, move_to_clients_cpu, on_cpu};
use crate::figures::Table;
use crate::{Bench, SETTINGS};

/// A link without TLS reaches only a private address.
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 21, 0, 1);
const PAYLOAD_BYTES: usize = 100;
const MESSAGES: u64 = 300_000;
const BACKLOG: u64 = 1_000_000;
const RATE: &str = "Messages/s";
const EXPORT: &str = "Bulkhead's export";
const PUBLISHERS: [(&str, &[&str]); 2] = [("async-nats", &[]), ("async-nats with ids", &["ids"])];

pub fn jetstream(bench: &Bench) -> Table {
    move_to_clients_cpu();
    configure_network(&format!("ip address add {SERVER}/32 dev lo"));
    let server = NatsServer::start_on(SERVER.into(), "");
    let link = format!(
        "[[export]]\nname = 'lake'\nto = 'nats://{}'\ntopics = ['lake']\n",
        server.address()
    );
    bench.site.configure(&format!("{SETTINGS}gateway = '192.0.2.1'\n{link}"));

    let mut table = Table::new("Publishing to JetStream");
    for _ in 0..bench.options.rounds {
        for (name, options) in PUBLISHERS {
            create_stream(&server);
            let mut publisher = on_cpu(0, &bench.options.nats_publisher);
            publisher.arg(server.address().to_string()).arg("mqtt.lake");
            publisher.args([MESSAGES.to_string(), PAYLOAD_BYTES.to_string()]).args(options);
            let _publisher = Process(publisher.spawn().unwrap());
            table.add(name, RATE, rate_until(&server, MESSAGES));
            delete_stream(&server);
        }
        let _rig = with_backlog(bench, MESSAGES);
        create_stream(&server);
        table.add(EXPORT, RATE, rate_until(&server, MESSAGES));
        delete_stream(&server);
    }
    for (name, _) in PUBLISHERS {
        let share = 100.0 * table.median(EXPORT, RATE) / table.median(name, RATE);
        table.add(name, "The export's share of that, %", share);
    }

    let rig = with_backlog(bench, BACKLOG);
    create_stream(&server);
    for fifth in 1..=5 {
        let row = format!("A backlog of a million, fifth {fifth}");
        table.add(&row, RATE, rate_until(&server, BACKLOG * fifth / 5));
        let status = rig.status();
        for (instance, column) in
            [("export-nats.0", "The export's heap, KiB"), ("dbworker", "The store's heap, KiB")]
        {
            let mut components = status["components"].as_array().unwrap().iter();
            let component = components.find(|it| it["name"] == instance).unwrap();
            table.add(&row, column, component["heap_used_bytes"].as_f64().unwrap() / 1024.0);
        }
    }
    assert_eq!(server.count("LAKE"), BACKLOG, "each message is stored once");
    table
}

fn create_stream(server: &NatsServer) {
    server.create_stream(&json!({ "name": "LAKE", "subjects": ["mqtt.>"] }));
}

fn delete_stream(server: &NatsServer) {
    server.ask("$JS.API.STREAM.DELETE.LAKE", &json!(null)).unwrap();
}

/// The messages stay queued, since there is no stream yet.
fn with_backlog(bench: &Bench, messages: u64) -> Broker<'_> {
    let rig = bench.rig_with_disk(1024, 64 + (messages >> 10));
    let connect = Connect { clean_session: true, ..Connect::default() };
    let mut writer = Client::connect(rig.address, bench.site.tls("backend"), connect).unwrap();
    writer.publish_all("lake", (0..messages).map(|_| [0; PAYLOAD_BYTES])).unwrap();
    rig
}

/// From when the stream is first seen to have anything, until it has that many messages.
fn rate_until(server: &NatsServer, messages: u64) -> f64 {
    let (began, mut first) = (Instant::now(), None);
    loop {
        let count = server.count("LAKE");
        if count > 0 {
            let (since, before) = *first.get_or_insert((Instant::now(), count));
            if count >= messages {
                return (count - before) as f64 / since.elapsed().as_secs_f64();
            }
        }
        assert!(began.elapsed() < PATIENCE, "the stream has only {count} messages");
        thread::sleep(Duration::from_millis(25));
    }
}
