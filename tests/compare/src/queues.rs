//! The store's queues: what a broadcast costs, and how a long backlog drains and is deleted.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_site::{Findings, Life, OffsetDateTime, layout};
use bulkhead_tests::{Client, Site, eventually};

use crate::Bench;
use crate::brokers::{Broker, move_to_clients_cpu};
use crate::bystanders::observe;
use crate::figures::Table;
use crate::greedy;

/// The site's settings need it.
pub const FLEET_ROLE: &str = "[role.fleet]\nmembers = ['fleet-*']\nsubscribe = ['fleet/all']\n";
const FEW_SESSIONS: u32 = 100;
/// How many devices leave their sessions at one time.
const LANES: u32 = 16;
const BROADCASTS: u32 = 1000;
const PAYLOAD_BYTES: usize = 100;
/// Of the RAM disk, for each message of a backlog: with its rows, and beyond its session's share.
const DISK_BYTES_EACH: u64 = 1024;
const LONGEST_DELETION: Duration = Duration::from_secs(300);

fn backend(rig: &Broker<'_>, client_id: &str, clean_session: bool) -> Client {
    let connect = Connect { client_id, clean_session, ..Connect::default() };
    Client::connect(rig.address, rig.bench.site.tls("backend"), connect).unwrap()
}

fn store_counter(rig: &Broker<'_>, counter: &str) -> f64 {
    let status = rig.status();
    let store = status["components"].as_array().unwrap().iter().find(|it| it["name"] == "dbworker");
    store.unwrap()["counters"][counter].as_f64().unwrap()
}

/// Each broadcast has a commit to itself, and what the store does afterwards is counted too.
pub fn broadcast(bench: &Bench, program: &Path) -> Table {
    move_to_clients_cpu();
    let mut table = Table::new("A broadcast to sessions that are away");
    let (rig, many) = (bench.rig_from(program, 1, 4096), bench.options.sessions);
    let longest = Duration::from_secs(bench.options.seconds.into());
    let (mut writer, mut sent) = (backend(&rig, "", true), 0);
    let first = bench.site.tls("fleet-first");
    let connect = Connect { client_id: "fleet-first", ..Connect::default() };
    let mut witness = Client::connect(rig.address, first.clone(), connect).unwrap();
    witness.subscribe("fleet/all", QoS::AtLeastOnce).unwrap();
    witness.disconnect();
    let [few_us, many_us] = [1..FEW_SESSIONS, FEW_SESSIONS..many].map(|devices| {
        let row = format!("{} sessions", devices.end);
        leave_sessions(&bench.site, rig.address, devices);
        for _ in 0..bench.options.rounds {
            let (before, started, mut count) =
                (store_counter(&rig, "cpu_time_us"), Instant::now(), 0);
            while count < BROADCASTS && started.elapsed() < longest {
                writer.publish("fleet/all", &[0; PAYLOAD_BYTES]).unwrap();
                count += 1;
            }
            thread::sleep(Duration::from_millis(500));
            let spent = store_counter(&rig, "cpu_time_us") - before;
            table.add(&row, "The store's CPU time, µs", spent / f64::from(count));
            sent += count;
        }
        table.median(&row, "The store's CPU time, µs")
    });
    table.add(&format!("{many} sessions"), "Ratio", many_us / few_us);
    let mut witness = Client::connect(rig.address, first, connect).unwrap();
    (0..sent).for_each(|_| _ = witness.receive().expect("a session gets every broadcast"));
    table
}

/// Each device has an identity of its own. Its certificate is only made in memory.
fn leave_sessions(site: &Site, address: SocketAddr, devices: Range<u32>) {
    let read = |path: &str| (path.to_owned(), fs::read(site.path.join(path)).unwrap());
    let files =
        &BTreeMap::from([layout::SETTINGS, layout::CA_CERTIFICATE, layout::CA_KEY].map(read));
    let life = Life { now: OffsetDateTime::now_utc(), days: 1 };
    let leave = |identity: &str, certificate: &str, key: &str| {
        let tls = site.tls_with(certificate.as_bytes(), key.as_bytes());
        let connect = Connect { client_id: identity, ..Connect::default() };
        // A broker that is busy turns handshakes away.
        eventually("a device has left its session", || {
            Client::connect(address, tls.clone(), connect).is_ok_and(|mut client| {
                let is_subscribed = client.subscribe("fleet/all", QoS::AtLeastOnce).is_ok();
                client.disconnect();
                is_subscribed
            })
        });
    };
    thread::scope(|scope| {
        for lane in 0..LANES {
            let own = devices.clone().filter(move |number| number % LANES == lane);
            scope.spawn(move || {
                let names = Vec::from_iter(own.map(|number| format!("fleet-{number}")));
                let issued =
                    bulkhead_site::issue(files, &names, life, &|_| {}, &mut Findings::default());
                let issued = issued.expect("the site issues certificates").into_iter();
                let issued = BTreeMap::from_iter(issued.map(|file| (file.path, file.contents)));
                for name in &names {
                    leave(
                        name,
                        &issued[&layout::client_certificate(name)],
                        &issued[&layout::client_key(name)],
                    );
                }
            });
        }
    });
}

/// A rig whose session `keeper` is away, with a backlog of numbered messages.
fn with_backlog(bench: &Bench) -> Broker<'_> {
    move_to_clients_cpu();
    let count = u64::from(bench.options.backlog);
    let rig = bench.rig_with_disk(1024, 64 + ((count * DISK_BYTES_EACH) >> 20));
    let mut keeper = backend(&rig, "keeper", false);
    keeper.subscribe("backlog", QoS::AtLeastOnce).unwrap();
    keeper.disconnect();
    backend(&rig, "", true).publish_all("backlog", (0..count).map(numbered)).unwrap();
    rig
}

fn numbered(number: u64) -> [u8; PAYLOAD_BYTES] {
    let mut payload = [0; PAYLOAD_BYTES];
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload
}

pub fn drain(bench: &Bench) -> Table {
    let mut table = Table::new("Draining a backlog");
    let (rig, count) = (with_backlog(bench), u64::from(bench.options.backlog));
    let mut keeper = backend(&rig, "keeper", false);
    for tenth in 0..10 {
        let (numbers, started) = (count * tenth / 10..count * (tenth + 1) / 10, Instant::now());
        for number in numbers.clone() {
            assert!(keeper.receive().unwrap().payload == numbered(number), "{number} is not next");
        }
        let rate = (numbers.end - numbers.start) as f64 / started.elapsed().as_secs_f64();
        table.add(&format!("Tenth {}", tenth + 1), "Messages/s", rate);
    }
    table
}

/// A clean session of the same name deletes it. That is over when the store has the room back.
pub fn delete(bench: &Bench) -> Table {
    const ROW: &str = "While it is deleted";
    let mut table = Table::new("Deleting a backlog");
    let rig = with_backlog(bench);
    let quiet = observe(&rig, || thread::sleep(Duration::from_secs(bench.options.seconds.into())));
    let (full, mut seconds) = (store_counter(&rig, "used_bytes"), 0.0);
    let loaded = observe(&rig, || {
        let started = Instant::now();
        backend(&rig, "keeper", true).disconnect();
        while store_counter(&rig, "used_bytes") > full / 10.0 {
            assert!(started.elapsed() < LONGEST_DELETION, "the store keeps the backlog's room");
            thread::sleep(Duration::from_millis(500));
        }
        seconds = started.elapsed().as_secs_f64();
    });
    greedy::compare(&mut table, ROW, &quiet, &loaded);
    table.add(ROW, "Seconds until nine tenths are gone", seconds);
    table
}
