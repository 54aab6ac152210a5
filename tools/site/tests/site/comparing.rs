//! Random setups, each run by a real Mosquitto and imported: who gets in, and who gets which message.
//!
//! It needs `mosquitto` and its plugin for dynamic security, and runs only with BULKHEAD_LONG_TESTS.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bulkhead_mqtt::{Connect, Packet, PacketId, Publish, Reason, Subscribe, Subscription, Version};
use bulkhead_settings::Settings;
use bulkhead_topic::{Names, matches};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::importing::{import, role_of};

const SEEDS: u8 = 40;
/// The last gives no user name.
const CLIENTS: [&str; 4] = ["ann", "bob", "eve", ""];
const TOPICS: [&str; 7] = ["a", "a/a", "a/ann", "a/bob/a", "a/id-eve", "b", "b/a"];
const FILTERS: [&str; 10] = ["#", "#", "+", "a/#", "a/+", "a/a", "a/ann", "+/a", "b/#", "b"];
const PATTERNS: [&str; 3] = ["a/%u", "a/%u/#", "a/%c"];

/// Who got in, and each receiver with a message's publisher and topic.
type Outcome = (BTreeSet<&'static str>, BTreeSet<(&'static str, String, String)>);

struct Dice(TestRng);

impl Dice {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.0.next_u32() as usize % all.len()]
    }

    fn several<T>(&mut self, most: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.next_u32() % (most + 1)).map(|_| make(self)).collect()
    }

    fn acl(&mut self) -> String {
        let lines = |dice: &mut Self, key: &str, filters: &[&str]| {
            let line = |dice: &mut Self| {
                let access = dice.pick(&["read", "write", "readwrite", "readwrite", "deny"]);
                format!("{key} {access} {}\n", dice.pick(filters))
            };
            dice.several(4, line).concat()
        };
        let [nameless, ann, bob] = [(); 3].map(|()| lines(self, "topic", &FILTERS));
        let patterns = lines(self, "pattern", &[&FILTERS[..], &PATTERNS, &PATTERNS].concat());
        format!("{nameless}user ann\n{ann}{patterns}user bob\n{bob}pattern read unused\n")
    }

    fn links(&mut self, key: &str, names: &[&str]) -> Vec<Value> {
        let link = |name| {
            let priority = self.pick(&[None, None, Some(-1), Some(-1), Some(1)])?;
            Some(json!({ key: name, "priority": priority }))
        };
        names.iter().filter_map(link).collect()
    }

    fn dynamic_security(&mut self) -> String {
        const KINDS: [&str; 3] = ["publishClientSend", "publishClientReceive", "subscribePattern"];
        const ROLES: [&str; 3] = ["r2", "r1", "r3"];
        let roles = ROLES.map(|name| {
            let acl = |dice: &mut Self| {
                let (kind, topic) = (dice.pick(&KINDS), dice.pick(&FILTERS));
                let (allow, priority) = (dice.pick(&[true, true, false]), dice.pick(&[0, 1]));
                json!({"acltype": kind, "topic": topic, "allow": allow, "priority": priority})
            };
            let (mut acls, mut seen) = (self.several(7, acl), BTreeSet::new());
            acls.retain(|it| seen.insert(format!("{}{}", it["acltype"], it["topic"])));
            json!({"rolename": name, "acls": acls})
        });
        let groups = ["g2", "g1"].map(|name| {
            let (roles, clients) =
                (self.links("rolename", &ROLES), self.links("username", &CLIENTS[..3]));
            json!({"groupname": name, "roles": roles, "clients": clients})
        });
        let clients = Vec::from_iter(CLIENTS[..3].iter().map(|name| {
            let (salt, hash) = salted(name);
            json!({
                "username": name, "password": hash, "salt": salt, "iterations": 101,
                "disabled": self.pick(&[false, false, false, true]),
                "roles": self.links("rolename", &ROLES),
            })
        }));
        let [send, receive, subscribe] = [(); 3].map(|()| self.pick(&[true, false]));
        let defaults = json!({"publishClientSend": send, "publishClientReceive": receive, "subscribe": subscribe});
        let all = json!({"defaultACLAccess": defaults, "anonymousGroup": "g1", "clients": clients, "groups": groups, "roles": roles});
        all.to_string()
    }
}

/// Each user's password is its name.
fn salted(name: &str) -> (String, String) {
    let (salt, mut hash, count) = ([7; 12], [0; 64], 101.try_into().unwrap());
    ring::pbkdf2::derive(
        ring::pbkdf2::PBKDF2_HMAC_SHA512,
        count,
        &salt,
        name.as_bytes(),
        &mut hash,
    );
    (STANDARD.encode(salt), STANDARD.encode(hash))
}

struct Mosquitto(Child);

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

struct Client {
    name: &'static str,
    stream: TcpStream,
    unread: Vec<u8>,
}

impl Client {
    fn connect(port: u16, name: &'static str) -> Option<Self> {
        let dial = |_| {
            let stream = TcpStream::connect(("127.0.0.1", port));
            stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok()
        };
        let stream = (0..1000).find_map(dial).expect("Mosquitto has not started");
        let (mut client, user_name) =
            (Self { name, stream, unread: Vec::new() }, Some(name).filter(|it| !it.is_empty()));
        let (client_id, password) = (&*format!("id-{name}"), user_name.map(str::as_bytes));
        client.send(Packet::Connect(Connect {
            client_id,
            user_name,
            password,
            clean_session: true,
            ..Connect::default()
        }));
        client
            .receive(|it| matches!(it, Packet::ConnAck(it) if it.reason == Reason::Success))
            .then_some(client)
    }

    fn send(&mut self, packet: Packet<'_>) {
        self.stream.write_all(&packet.to_vec(Version::V3)).unwrap();
    }

    fn receive<T>(&mut self, take: impl FnOnce(Packet<'_>) -> T) -> T {
        loop {
            if let Some((packet, length)) = Packet::parse(&self.unread, Version::V3).unwrap() {
                let taken = take(packet);
                self.unread.drain(..length);
                return taken;
            }
            let mut bytes = [0; 4096];
            let count = self.stream.read(&mut bytes).unwrap();
            assert!(count > 0, "{} is cut off", self.name);
            self.unread.extend(&bytes[..count]);
        }
    }

    /// Waits until Mosquitto has acted on all that this client has sent.
    fn settle(&mut self, outcome: &mut Outcome) {
        self.send(Packet::PingReq);
        let name = self.name;
        while !self.receive(|packet| {
            if let Packet::Publish(Publish { topic, payload, .. }) = packet {
                outcome.1.insert((name, String::from_utf8_lossy(payload).into(), topic.into()));
            }
            packet == Packet::PingResp
        }) {}
    }
}

fn on_mosquitto(port: u16) -> Outcome {
    let mut clients = Vec::from_iter(CLIENTS.iter().filter_map(|name| Client::connect(port, name)));
    let mut outcome = (clients.iter().map(|it| it.name).collect(), BTreeSet::new());
    let wishes = FILTERS
        .iter()
        .chain(&TOPICS)
        .map(|filter| Subscription { filter, ..Subscription::default() });
    let wishes = Vec::from_iter(wishes);
    for client in &mut clients {
        let (subscriptions, properties) = (wishes[..].into(), Default::default());
        client.send(Packet::Subscribe(Subscribe {
            packet_id: PacketId::MIN,
            subscriptions,
            properties,
        }));
        client.settle(&mut outcome);
    }
    for client in &mut clients {
        for topic in TOPICS {
            client.send(Packet::Publish(Publish {
                topic,
                payload: client.name.as_bytes(),
                ..Publish::default()
            }));
        }
        client.settle(&mut outcome);
    }
    clients.iter_mut().for_each(|client| client.settle(&mut outcome));
    outcome
}

fn after_import(settings: &Settings, passwords: &str, port: u16) -> Outcome {
    let known = CLIENTS
        .into_iter()
        .filter(|name| name.is_empty() || passwords.contains(&format!("{name}:")));
    let clients = Vec::from_iter(
        known.filter_map(|name| Some((name, role_of(settings, port, name)?, format!("id-{name}")))),
    );
    let mut outcome = (clients.iter().map(|it| it.0).collect(), BTreeSet::new());
    for ((reader, role, client_id), topic) in
        clients.iter().flat_map(|it| TOPICS.map(|topic| (it, topic)))
    {
        let names = Names { identity: reader, client_id };
        let mut filters = FILTERS.iter().chain(&TOPICS).filter(|filter| matches(filter, topic));
        let gets_it =
            filters.any(|it| role.may_subscribe(names, it)) && role.may_read(names, topic);
        for (identity, role, client_id) in &clients {
            if gets_it && role.may_publish(Names { identity, client_id }, topic) {
                outcome.1.insert((*reader, identity.to_string(), topic.to_owned()));
            }
        }
    }
    outcome
}

#[test]
fn no_client_gets_more_than_from_mosquitto_and_none_less_unless_the_report_says_so() {
    if std::env::var_os("BULKHEAD_LONG_TESTS").is_none() {
        return;
    }
    let plugin =
        format!("/usr/lib/{}-linux-gnu/mosquitto_dynamic_security.so", std::env::consts::ARCH);
    let (site, old, mut exact) = (Fixture::new(), tempfile::tempdir().unwrap(), 0);
    for seed in 0..SEEDS {
        let mut dice = Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
        let (security, rules) = match seed % 2 {
            0 => ("password_file passwords\nacl_file rules".into(), dice.acl()),
            _ => {
                (format!("plugin {plugin}\nplugin_opt_config_file rules"), dice.dynamic_security())
            }
        };
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let anonymous = dice.pick(&[true, true, false]);
        let conf = format!(
            "user root\nlistener {port} 127.0.0.1\nset_tcp_nodelay true\nallow_anonymous {anonymous}\n{security}\n"
        );
        let users = CLIENTS[..3].iter().map(|name| (name, salted(name)));
        let passwords = String::from_iter(
            users.map(|(name, (salt, hash))| format!("{name}:$7$101${salt}${hash}\n")),
        );
        for (name, text) in
            [("mosquitto.conf", &conf), ("rules", &rules), ("passwords", &passwords)]
        {
            std::fs::write(old.path().join(name), text).unwrap();
            site.write(&format!("old/{name}"), text);
        }
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.args(["-c", "mosquitto.conf"]).current_dir(&old).stderr(Stdio::null());
        let _running = Mosquitto(command.spawn().expect("this test needs Mosquitto"));
        let before = on_mosquitto(port);

        let said = import(&site, &conf).unwrap();
        let after = after_import(&site.valid().settings, &site.text("mosquitto/passwords"), port);
        assert_eq!(after.0, before.0, "seed {seed}: {rules}");
        assert_eq!(&after.1 - &before.1, BTreeSet::new(), "seed {seed} gains: {rules}");
        if !said.contains("now also") {
            assert_eq!(&before.1 - &after.1, BTreeSet::new(), "seed {seed} loses: {rules}");
            exact += u8::from(!before.1.is_empty());
        }
    }
    assert!(exact >= SEEDS / 4, "only {exact} setups were compared in full");
}
