//! Floods from the test's own network, at the smallest machine. Established clients are served
//! throughout, no component runs out of memory, and afterwards all is as it was.

mod clients;
mod shares;
mod strangers;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Guest, Hardware, Site, eventually, in_own_network};

const SETTINGS: &str = "network = { mode = 'static', address = '192.0.2.2/24' }";
const LINK: &str = "
    ip tuntap add tap0 mode tap
    ip address add 192.0.2.1/24 dev tap0
    ip address add 192.0.2.3/24 dev tap0
    ip link set tap0 up
";

/// Boots a machine for the floods, which follow each other.
fn survives(floods: &[fn(&Guest<'_>, &Witness)]) {
    in_own_network(LINK, || {
        let (site, tap) = (Site::new(SETTINGS), Some(("tap0", [192, 0, 2, 2].into())));
        let hardware = Hardware { tap, cpus: 1, memory_mib: 128, ..Hardware::default() };
        let guest = Guest::boot(&site, hardware);
        for flood in floods {
            witness(&guest, |witness| flood(&guest, witness));
            assert_recovers(&guest);
        }
    });
}

/// Counts the messages that two clients from before the flood get through.
#[derive(Default)]
struct Witness {
    messages: AtomicUsize,
    has_ended: AtomicBool,
}

impl Witness {
    /// Returns when messages of every size have gone through since the call.
    #[track_caller]
    fn is_served(&self) {
        let goal = self.messages.load(Ordering::Relaxed) + 2 * SIZES.len();
        eventually("established clients are served", || {
            assert!(!self.has_ended.load(Ordering::Relaxed), "an established client has failed");
            self.messages.load(Ordering::Relaxed) >= goal
        });
    }
}

const TOPIC: &str = "devices/witness/x";
const SIZES: [usize; 3] = [10, 1000, 20_000];

/// Ends the other thread, even by a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn witness(guest: &Guest<'_>, flood: impl FnOnce(&Witness)) {
    // The floods use up the share of `backend`, so these have an identity of their own.
    let client = || guest.connect("witness", Connect { clean_session: true, ..Connect::default() });
    let (mut reader, mut writer, witness) = (client(), client(), Witness::default());
    reader.subscribe(TOPIC, QoS::AtLeastOnce).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ending = Ending(&witness.has_ended);
            while !witness.has_ended.load(Ordering::Relaxed) {
                let number = witness.messages.load(Ordering::Relaxed);
                let payload = vec![number as u8; SIZES[number % SIZES.len()]];
                writer.publish(TOPIC, &payload).unwrap();
                assert!(reader.receive().unwrap().payload == payload);
                witness.messages.fetch_add(1, Ordering::Relaxed);
                thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let _ending = Ending(&witness.has_ended);
        flood(&witness);
    });
}

fn assert_recovers(guest: &Guest<'_>) {
    eventually("only the operator is left", || {
        let is_admitted = guest.operate(&["status"]).output().unwrap().status.success();
        is_admitted && guest.counter("netstack", "tcp_connections") == 1
    });
    guest.assert_serves();
    for component in guest.status()["components"].as_array().unwrap() {
        assert_eq!(component["restarts"], 0, "{component}");
    }
}

#[test]
fn floods_from_strangers() {
    survives(&[strangers::syns, strangers::hellos, strangers::slow_hellos]);
}

#[test]
fn floods_from_clients() {
    survives(&[clients::slow_packets, clients::deaf_readers]);
}

#[test]
fn floods_of_state() {
    survives(&[clients::subscriptions, clients::retained_messages]);
}

#[test]
fn floods_from_one_device() {
    survives(&[shares::deep_filters, shares::wills_and_aliases, shares::group_names]);
}
