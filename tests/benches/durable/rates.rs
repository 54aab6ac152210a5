//! Acknowledged messages a second, into the queue of a persistent session that is away.

use std::net::SocketAddr;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Client, Guest, Hardware, Site};

use crate::mosquitto::Mosquitto;
use crate::{DISK_MIB, DISK_SETTINGS, KEEPER, PAYLOAD, TOPIC};

/// After this much silence, a queue is taken to be empty.
const QUIET: Duration = Duration::from_secs(5);

struct Load {
    acknowledged: usize,
    took: Duration,
}

pub fn compare(publishers: usize, in_flight: usize, span: Duration) {
    let site = Site::new(DISK_SETTINGS);
    let hardware = Hardware { memory_mib: 512, ..Hardware::default() };
    let mut guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", DISK_MIB)));
    let clients = prepare(&site, guest.address, publishers);
    let before = guest.disk_operations("flush_operations");
    let load = publish(clients, in_flight, span);
    let for_each_flush =
        load.acknowledged as f64 / (guest.disk_operations("flush_operations") - before) as f64;
    guest.cut_power();
    let kept = queued(&site, guest.address);
    let shape = format!("{publishers} x {in_flight}");
    print_row("Bulkhead", &shape, &load, &format!("{for_each_flush:.1}"), kept);
    assert_eq!(kept, load.acknowledged, "acknowledged messages were lost or invented");
    drop(guest);

    let mut peer = Mosquitto::start(&site);
    let load = publish(prepare(&site, peer.address, publishers), in_flight, span);
    peer.kill_and_restart();
    print_row("Mosquitto", &shape, &load, "no flush", queued(&site, peer.address));
}

pub fn print_heading() {
    println!(
        "QoS 1 over TLS, {} bytes.\n\
         Bulkhead is emulated, and flushes before it acknowledges. Mosquitto runs natively with\n\
         persistence on, which saves from time to time and does not flush for a message.\n\n\
         | Broker | Publishers x in flight | Messages/s | Messages for each flush | Left after kill -9 |\n\
         |---|---|---|---|---|",
        PAYLOAD.len()
    );
}

fn print_row(broker: &str, publishers: &str, load: &Load, for_each_flush: &str, kept: usize) {
    let Load { acknowledged, took } = *load;
    let rate = acknowledged as f64 / took.as_secs_f64();
    println!(
        "| {broker} | {publishers} | {rate:.0} | {for_each_flush} | {kept} of {acknowledged} |"
    );
}

fn keeper(site: &Site, address: SocketAddr) -> Client {
    let connect = Connect { client_id: KEEPER, ..Connect::default() };
    Client::connect(address, site.tls("backend"), connect).unwrap()
}

/// Leaves a subscription behind, and connects the publishers.
fn prepare(site: &Site, address: SocketAddr, publishers: usize) -> Vec<Client> {
    let mut keeper = keeper(site, address);
    keeper.subscribe(TOPIC, QoS::AtLeastOnce).unwrap();
    keeper.disconnect();
    let tls = site.tls("backend");
    let clean = || Connect { clean_session: true, ..Connect::default() };
    (0..publishers).map(|_| Client::connect(address, tls.clone(), clean()).unwrap()).collect()
}

fn publish(clients: Vec<Client>, in_flight: usize, span: Duration) -> Load {
    let start_line = &Barrier::new(clients.len() + 1);
    thread::scope(|scope| {
        let spawn = |mut client: Client| {
            scope.spawn(move || {
                start_line.wait();
                let (start, mut acknowledged) = (Instant::now(), 0);
                while start.elapsed() < span {
                    client.publish_all(TOPIC, vec![PAYLOAD; in_flight]).unwrap();
                    acknowledged += in_flight;
                }
                acknowledged
            })
        };
        let publishers: Vec<_> = clients.into_iter().map(spawn).collect();
        let start = Instant::now();
        start_line.wait();
        let acknowledged = publishers.into_iter().map(|thread| thread.join().unwrap()).sum();
        Load { acknowledged, took: start.elapsed() }
    })
}

fn queued(site: &Site, address: SocketAddr) -> usize {
    keeper(site, address).drain(QUIET).len()
}
