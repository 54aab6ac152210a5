//! Restarts of random components, one or two at a time, under durable traffic and handshakes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use bulkhead_mqtt::{Connect, QoS, Will};
use bulkhead_tests::{Client, Guest, Hardware, Message, Site, eventually};
use rustls::ClientConfig;

const CORES: usize = 2;
/// A restart of one of these ends the connections of its core.
const PIPELINE: [&str; 3] = ["netstack", "tls-record", "broker"];
const QUIET: Duration = Duration::from_secs(3);
/// A new netstack resets a connection at its next packet. A client that only waits sends none, so
/// like a real device it needs a time limit.
const DEVICE_PATIENCE: Duration = Duration::from_secs(3);
/// Hash tables and queues keep a little of the room that they have had.
const SLACK_BYTES: u64 = 256 << 10;

/// `cargo xtask test --long` asks for the larger number.
fn wanted_restarts() -> usize {
    if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 1000 } else { 250 }
}

#[derive(Clone)]
struct Endpoint {
    address: SocketAddr,
    tls: Arc<ClientConfig>,
}

impl Endpoint {
    /// Between restarts, the first try must work.
    fn connect(&self, connect: Connect<'_>) -> Client {
        Client::connect(self.address, self.tls.clone(), connect).unwrap()
    }

    /// Tries again if a restart spoils the handshake.
    fn connect_amid_restarts(&self, connect: Connect<'_>) -> Client {
        let mut client = None;
        eventually("a client gets in", || {
            let tls = self.tls.clone();
            client = Client::connect_within(DEVICE_PATIENCE, self.address, tls, connect).ok();
            client.is_some()
        });
        client.unwrap()
    }

    fn clean_client(&self) -> Client {
        self.connect(Connect { clean_session: true, ..Connect::default() })
    }

    /// Publishes numbers, with a new connection now and then, and gives those that were acknowledged.
    fn write(&self, is_over: &AtomicBool) -> BTreeSet<u64> {
        let (mut acknowledged, mut numbers) = (BTreeSet::new(), 0u64..);
        while !is_over.load(Ordering::Relaxed) {
            let mut writer =
                self.connect_amid_restarts(Connect { clean_session: true, ..Connect::default() });
            let sent = numbers.by_ref().take(20).take_while(|number| {
                thread::sleep(Duration::from_millis(10));
                writer.publish("soak/number", number.to_string().as_bytes()).is_ok()
            });
            acknowledged.extend(sent);
        }
        acknowledged
    }

    /// Gives the first copy of each number, until the last.
    fn read(&self) -> Vec<u64> {
        let (mut numbers, mut seen) = (Vec::new(), BTreeSet::new());
        loop {
            let mut keeper =
                self.connect_amid_restarts(Connect { client_id: "keeper", ..Connect::default() });
            assert!(keeper.session_present);
            keeper.patience = Duration::from_secs(1);
            while let Ok(message) = keeper.receive() {
                let Ok(number) = str::from_utf8(&message.payload).unwrap().parse::<u64>() else {
                    keeper.disconnect();
                    return numbers;
                };
                numbers.extend(seen.insert(number).then_some(number));
            }
        }
    }
}

/// An idle client with a will, whose core is known once it has outlived another's restart.
struct Bystander {
    number: usize,
    client: Client,
    core: Option<usize>,
}

fn bystander(endpoint: &Endpoint, number: usize) -> Bystander {
    let payload = &number.to_string().into_bytes();
    let will = Some(Will { topic: "wills", payload, qos: QoS::AtLeastOnce, ..Will::default() });
    Bystander {
        number,
        client: endpoint.connect(Connect { clean_session: true, will, ..Connect::default() }),
        core: None,
    }
}

fn number_in(will: &Message) -> usize {
    str::from_utf8(&will.payload).unwrap().parse().unwrap()
}

fn heaps(guest: &Guest<'_>) -> BTreeMap<String, u64> {
    let status = guest.status();
    let components = status["components"].as_array().unwrap().iter();
    components.map(|it| (it["name"].to_string(), it["heap_used_bytes"].as_u64().unwrap())).collect()
}

/// Gives the number of restarts, and the bystanders whose connections they have ended.
fn restart_at_random(guest: &Guest<'_>, endpoint: &Endpoint) -> (usize, BTreeSet<usize>) {
    let (names, mut dice, mut restarts) = (guest.restartable(), 7u64, 0);
    let mut roll = |sides: usize| {
        dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (dice >> 33) as usize % sides
    };
    let (mut bystanders, mut made, mut spared) = (Vec::new(), 0, 0);
    let mut cut_off = BTreeSet::new();
    while restarts < wanted_restarts() {
        while bystanders.len() < 4 {
            bystanders.push(bystander(endpoint, made));
            made += 1;
        }
        let chosen: BTreeSet<_> = (0..1 + roll(2)).map(|_| &names[roll(names.len())]).collect();
        let orders = Vec::from_iter(chosen.iter().map(|name| {
            let order: &[&str] =
                if roll(2) == 0 { &["restart", name] } else { &["drill", name, "--fault=panic"] };
            guest.operate(order).stdout(Stdio::null()).spawn().unwrap()
        }));
        orders
            .into_iter()
            .for_each(|mut order| assert!(order.wait().unwrap().success(), "{chosen:?}"));
        restarts += chosen.len();

        let is_hit =
            |core: &usize| PIPELINE.iter().any(|it| chosen.contains(&format!("{it}.{core}")));
        let (hit, whole): (Vec<_>, Vec<_>) = (0..CORES).partition(is_hit);
        bystanders.retain_mut(|Bystander { number, client, core }| {
            let stays = client.ping().is_ok();
            let possible = if stays { &whole } else { &hit };
            assert!(
                core.map_or(!possible.is_empty(), |core| possible.contains(&core)),
                "{chosen:?}, {core:?}, {stays}"
            );
            if !stays {
                cut_off.insert(*number);
            }
            *core = core.or((whole.len() == 1).then(|| whole[0]));
            spared += usize::from(stays && !hit.is_empty());
            stays
        });
    }
    assert!(spared > 20);
    bystanders.into_iter().for_each(|bystander| bystander.client.disconnect());
    (restarts, cut_off)
}

#[test]
fn random_restarts_lose_nothing_spare_the_others_and_leak_nothing() {
    let site = Site::new("drills.enabled = true\nstorage.telemetry_topics = ['soak/#']");
    let hardware = Hardware { cpus: CORES, memory_mib: 192, ..Hardware::default() };
    let guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", 256)));
    let (endpoint, is_over) =
        (Endpoint { address: guest.address, tls: site.tls("backend") }, AtomicBool::new(false));
    guest.subscribe_and_leave("keeper", "soak/#");
    guest.subscribe_and_leave("executor", "wills");
    // The first clients of a core make its tables.
    (0..16).for_each(|_| guest.assert_serves());
    let before = heaps(&guest);

    let ((restarts, cut_off), acknowledged, received) = thread::scope(|scope| {
        let (writer, reader) =
            (scope.spawn(|| endpoint.write(&is_over)), scope.spawn(|| endpoint.read()));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            restart_at_random(&guest, &endpoint)
        }));
        is_over.store(true, Ordering::Relaxed);
        let acknowledged = writer.join().unwrap();
        endpoint.clean_client().publish("soak/end", b"end").unwrap();
        (outcome.unwrap(), acknowledged, reader.join().unwrap())
    });
    assert!(acknowledged.len() > wanted_restarts() && received.is_sorted());
    assert_eq!(acknowledged.difference(&received.iter().copied().collect()).next(), None);

    let mut replay = endpoint.clean_client();
    replay.subscribe("$replay/0/soak/number", QoS::AtLeastOnce).unwrap();
    assert!(replay.texts(received.len()).iter().map(|it| it.parse::<u64>().unwrap()).eq(received));
    replay.disconnect();

    let mut executor = guest.persistent_client("executor");
    let mut wills = Vec::from_iter(cut_off.iter().map(|_| executor.receive().unwrap()));
    wills.extend(executor.drain(QUIET));
    executor.disconnect();
    let published = BTreeSet::from_iter(wills.iter().map(number_in));
    assert!(cut_off.len() > wanted_restarts() / 50, "too few wills were due");
    assert_eq!(published.len(), wills.len(), "a will was published twice");
    assert_eq!(cut_off.difference(&published).next(), None, "a will was lost");
    assert_eq!(published.difference(&cut_off).next(), None, "its client was never cut off");

    let status = guest.status();
    let counted =
        status["components"].as_array().unwrap().iter().map(|it| it["restarts"].as_u64().unwrap());
    assert_eq!(counted.sum::<u64>(), restarts as u64, "something restarted unasked");
    let gauges =
        [("netstack", "tcp_connections"), ("tls-record", "tls_connections"), ("broker", "names")];
    eventually("only the operator is left", || {
        gauges.map(|(program, name)| guest.counter(program, name)) == [1, 1, 0]
    });
    for (name, bytes) in heaps(&guest) {
        assert!(
            bytes <= before[&name] + SLACK_BYTES,
            "{name}: {} bytes, then {bytes}",
            before[&name]
        );
    }
}
