//! The same clients against a real Mosquitto and against a booted import of its setup: who gets in,
//! who finds a session, and who gets which message.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use bulkhead_mqtt::{Connect, Will};
use bulkhead_tests::{Guest, Hardware, PATIENCE, ReservedPort, Site, succeed};
use rustls::ClientConfig;

use super::original::{Mosquitto, keeps_mount_point, write_passwords};
use super::peer::{Peer, persistent};
use super::setups::{Absence, Client, Message, NAMES, PORTS, Setup, has_tls};

/// How long nothing must arrive for a stage to be over.
const QUIET: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Admitted { session_present: bool },
    Received { topic: String, payload: String, qos: u8, retain: bool },
}

/// By client id. MQTT lets a broker send a copy for each filter that matches, so copies count once.
type Events = BTreeSet<(String, Event)>;

/// The settings for each certificate's name, and with `None` for a stranger's.
type Certificates = BTreeMap<Option<&'static str>, Arc<ClientConfig>>;

struct Play<'a> {
    clients: &'a [Client],
    certificates: &'a Certificates,
    address_of: &'a dyn Fn(u16) -> SocketAddr,
    /// All that is to have happened by the end of each stage, if that is known.
    expected: &'a [Events],
    peers: BTreeMap<usize, Peer>,
    events: Events,
    stages: Vec<Events>,
}

impl Play<'_> {
    /// Gives all that has happened by the end of each stage.
    fn run(mut self) -> Vec<Events> {
        let clients = self.clients;
        (0..clients.len()).for_each(|index| self.connect(index));
        self.publish(0);
        for (&index, peer) in &mut self.peers {
            clients[index].filters.iter().for_each(|it| peer.subscribe(it, clients[index].qos));
        }
        self.settle();
        self.publish(1);

        let admitted = Vec::from_iter(self.peers.keys().copied());
        for &index in &admitted {
            match clients[index].absence {
                Absence::None => continue,
                Absence::Leaves => self.peers.get_mut(&index).unwrap().leave(),
                Absence::Fails => self.peers.get_mut(&index).unwrap().fail(),
            }
            self.collect();
            self.peers.remove(&index);
            self.settle();
        }
        self.publish(2);
        let absent = admitted.iter().filter(|&&index| clients[index].absence != Absence::None);
        absent.for_each(|&index| self.connect(index));
        self.settle();

        // The next seed must find no sessions.
        self.peers.values_mut().for_each(Peer::leave);
        for &index in &admitted {
            let clean = Connect {
                clean_session: true,
                properties: Default::default(),
                ..login(&clients[index])
            };
            self.dial(&clients[index], clean).expect("it was let in before").leave();
        }
        self.stages
    }

    fn dial(&self, client: &Client, connect: Connect<'_>) -> Option<Peer> {
        let tls = has_tls(client.port).then(|| self.certificates[&client.certificate].clone());
        Peer::connect((self.address_of)(client.port), tls, connect)
    }

    fn connect(&mut self, index: usize) {
        let client = &self.clients[index];
        let (Message { topic, qos, retain }, payload) =
            (&client.will, format!("{} will", client.id));
        let will = Will {
            topic,
            payload: payload.as_bytes(),
            qos: *qos,
            retain: *retain,
            ..Will::default()
        };
        if let Some(peer) = self.dial(client, Connect { will: Some(will), ..login(client) }) {
            let session_present = peer.session_present;
            self.events.insert((client.id.clone(), Event::Admitted { session_present }));
            self.peers.insert(index, peer);
        }
    }

    fn publish(&mut self, round: usize) {
        for (&index, peer) in &mut self.peers {
            let client = &self.clients[index];
            for (number, it) in client.messages[round].iter().enumerate() {
                peer.publish(
                    it.topic,
                    &format!("{} {round}.{number}", client.id),
                    it.qos,
                    it.retain,
                );
            }
        }
        self.settle();
    }

    /// Ends a stage.
    fn settle(&mut self) {
        let deadline = Instant::now() + PATIENCE / 8;
        loop {
            thread::sleep(QUIET);
            self.peers.values_mut().for_each(Peer::ping);
            let is_quiet = self.collect() == 0;
            let expected = self.expected.get(self.stages.len());
            let is_whole = expected.is_none_or(|it| it.is_subset(&self.events));
            if is_quiet && (is_whole || Instant::now() > deadline) {
                if !is_whole {
                    self.expected = &[];
                }
                return self.stages.push(self.events.clone());
            }
        }
    }

    /// Gives the number of packets that have come.
    fn collect(&mut self) -> usize {
        let mut count = 0;
        for (&index, peer) in &mut self.peers {
            count += peer.received.len() + peer.released.drain(..).count();
            for it in peer.received.drain(..) {
                let (topic, payload, qos) = (it.topic, it.payload, it.delivery.qos() as u8);
                // It was away by then. Mosquitto 2.1 may send it all the same, which MQTT allows.
                if qos == 0 && payload == format!("{} will", self.clients[index].id) {
                    continue;
                }
                let event = Event::Received { topic, payload, qos, retain: it.retain };
                self.events.insert((self.clients[index].id.clone(), event));
            }
        }
        count
    }
}

fn login(client: &Client) -> Connect<'_> {
    let connect = persistent(client.version, &client.id, client.user);
    let password = connect.password.map(|it| if client.knows_password { it } else { b"wrong" });
    Connect { password, ..connect }
}

/// Who has got anything on which topic. A denied message may leave an older retained one in place.
fn topics_reached(events: &Events) -> BTreeSet<(&str, &str)> {
    let reached = events.iter().filter_map(|(client, event)| match event {
        Event::Received { topic, .. } => Some((&**client, &**topic)),
        Event::Admitted { .. } => None,
    });
    reached.collect()
}

fn admissions(events: &Events) -> Vec<&(String, Event)> {
    events.iter().filter(|(_, event)| matches!(event, Event::Admitted { .. })).collect()
}

fn compare(seeds: Range<u64>, is_per_listener: bool) {
    let (old, site) = (Site::new(""), Site::new(""));
    let mut certificates = Certificates::from_iter(NAMES.map(|it| (Some(it), old.tls(it))));
    let stranger = Site::new("");
    let (certificate, key) = stranger.credentials("ann");
    certificates
        .insert(None, old.tls_with(&fs::read(certificate).unwrap(), &fs::read(key).unwrap()));
    write_passwords(&old.path.join("passwords"), &NAMES[..4]);
    let passwords = fs::read_to_string(old.path.join("passwords")).unwrap();
    let fewer = String::from_iter(passwords.split_inclusive('\n').skip(1));
    fs::write(old.path.join("fewer-passwords"), fewer).unwrap();

    let (mut guest, mut exact, mut messages) = (None, 0, 0);
    for seed in seeds.clone() {
        let setup = Setup::new(seed, is_per_listener);
        let conf = setup.conf(|port| port.to_string());
        fs::write(old.path.join("mosquitto.conf"), &conf).unwrap();
        setup.acl_files.iter().for_each(|(name, it)| fs::write(old.path.join(name), it).unwrap());
        let play = |address_of: &dyn Fn(u16) -> SocketAddr, expected: &[Events]| {
            let (peers, events, stages) = Default::default();
            let (clients, certificates) = (&setup.clients, &certificates);
            Play { clients, certificates, address_of, expected, peers, events, stages }.run()
        };

        let ports = BTreeMap::from(PORTS.map(|port| (port, ReservedPort::any())));
        let local = setup.conf(|port| format!("{} 127.0.0.1", ports[&port].address().port()));
        let original = Mosquitto::start(&old.path, &local, ports[&PORTS[5]].address());
        let before = play(&|port| ports[&port].address(), &[]);
        drop(original);

        let mut import = site.command(&["import", "mosquitto"]);
        let import = import.arg(old.path.join("mosquitto.conf")).output().unwrap();
        let report = String::from_utf8_lossy(&import.stderr);
        let context =
            format!("seed {seed}\n{conf}\n{:#?}\n{:?}\n{report}", setup.acl_files, setup.clients);
        assert!(import.status.success(), "{context}");
        if keeps_mount_point() {
            let path = site.path.join("bulkhead.toml");
            let settings = fs::read_to_string(&path).unwrap();
            let kept = settings.replace("\nmount_point", "\nkeep_mount_point = true\nmount_point");
            fs::write(path, kept).unwrap();
        }
        let hardware = Hardware { cpus: 1, ports: &PORTS, ..Hardware::default() };
        let guest = guest.get_or_insert_with(|| Guest::boot(&site, hardware));
        succeed(&mut guest.operate(&["apply"]));
        let takes_rights = report.contains("now also wins");
        let after = play(&|port| guest.address_of(port), if takes_rights { &[] } else { &before });
        succeed(&mut guest.operate(&["retained", "delete", "#"]));

        let (before, after) = (before.last().unwrap(), after.last().unwrap());
        assert_eq!(admissions(after), admissions(before), "{context}");
        if takes_rights {
            let gains = &topics_reached(after) - &topics_reached(before);
            assert!(gains.is_empty(), "gains {gains:?} with {context}");
        } else {
            let (gains, losses) = (after - before, before - after);
            assert!(after == before, "gains {gains:?} and loses {losses:?} with {context}");
            (exact, messages) = (exact + 1, messages + before.len() - admissions(before).len());
        }
    }
    println!("{exact} of the seeds {seeds:?} were compared in full, with {messages} messages");
    assert!(exact * 4 >= seeds.count() && messages > 0);
}

fn is_long() -> bool {
    env::var_os("BULKHEAD_LONG_TESTS").is_some()
}

#[test]
fn with_settings_for_each_listener_clients_get_what_mosquitto_gives_them() {
    compare(if is_long() { 0..100 } else { 0..3 }, true);
}

#[test]
fn with_settings_for_all_listeners_clients_get_what_mosquitto_gives_them() {
    if is_long() {
        compare(100..200, false);
    }
}
