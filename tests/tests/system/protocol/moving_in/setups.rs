//! Random setups of Mosquitto, each with its clients and what they do.

use std::collections::BTreeMap;

use bulkhead_mqtt::{QoS, Version};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// The last has a certificate, but no password.
pub const NAMES: [&str; 5] = ["ann", "bob", "eve", "joe", "dan"];
const TOPICS: [&str; 9] =
    ["a", "a/a", "a/ann", "a/bob/a", "a/eve", "a/id-joe", "b", "b/a", "m/a/a"];
const FILTERS: [&str; 13] =
    ["#", "#", "#", "+", "a/#", "a/#", "a/+", "a/a", "a/ann", "+/a", "b/#", "b", "m/#"];
const PATTERNS: [&str; 4] = ["a/%u", "a/%u/#", "a/%c", "m/a/%u"];
const ALL_QOS: [QoS; 3] = [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce];

const TLS: &str = "cafile ca.crt\ncertfile server.crt\nkeyfile server.key\n";
/// A running appliance keeps each port's transport and kind of login, so every seed has these.
/// Without `per_listener_settings`, the last needs passwords too.
pub const PORTS: [u16; 6] = [1883, 1884, CERTIFICATE, 8884, BOTH, ANONYMOUS];
const CERTIFICATE: u16 = 8883;
const BOTH: u16 = 8885;
const ANONYMOUS: u16 = 1885;

pub fn has_tls(port: u16) -> bool {
    port >= CERTIFICATE
}

#[derive(Debug)]
pub struct Message {
    pub topic: &'static str,
    pub qos: QoS,
    pub retain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    None,
    Leaves,
    Fails,
}

#[derive(Debug)]
pub struct Client {
    pub id: String,
    pub port: u16,
    pub version: Version,
    pub user: Option<&'static str>,
    pub knows_password: bool,
    /// `None` stands for one from an unknown authority.
    pub certificate: Option<&'static str>,
    pub will: Message,
    pub filters: Vec<&'static str>,
    /// One for all its filters: where they overlap, MQTT lets a broker choose among theirs.
    pub qos: QoS,
    /// Before anybody has subscribed, while all are there, and while some are away.
    pub messages: [Vec<Message>; 3],
    pub absence: Absence,
}

#[derive(Debug)]
pub struct Setup {
    general: String,
    listeners: Vec<(u16, String)>,
    pub acl_files: BTreeMap<&'static str, String>,
    pub clients: Vec<Client>,
}

impl Setup {
    pub fn new(seed: u64, is_per_listener: bool) -> Self {
        let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
        let mut general = format!("per_listener_settings {is_per_listener}\n");
        if !is_per_listener {
            general += &dice.security(true);
        }
        let listener = |port| {
            let mut lines = String::from(if has_tls(port) { TLS } else { "" });
            if port == CERTIFICATE || port == BOTH {
                lines += "require_certificate true\n";
            }
            if port == CERTIFICATE {
                lines += "use_identity_as_username true\n";
            }
            if is_per_listener {
                lines += &dice.security(port != ANONYMOUS);
            }
            if !(is_per_listener && port == ANONYMOUS) && dice.one_in(5) {
                lines += "use_username_as_clientid true\n";
            }
            (port, lines)
        };
        let mut listeners = Vec::from(PORTS.map(listener));
        let acl_files = ["acl", "other-acl"].map(|name| (name, dice.acl())).into();
        let names = NAMES.map(Some).into_iter().chain([None; 2]);
        let clients = names.enumerate().map(|it| dice.client(it, is_per_listener)).collect();
        // The operator needs its port without a mount point.
        for (_, lines) in listeners.iter_mut().filter(|(port, _)| *port != CERTIFICATE) {
            if dice.one_in(5) {
                *lines += "mount_point m/\n";
            }
        }
        Self { general, listeners, acl_files, clients }
    }

    /// `place` gives what follows the word `listener`.
    pub fn conf(&self, place: impl Fn(u16) -> String) -> String {
        let listener =
            |(port, lines): &(u16, String)| format!("listener {}\n{lines}", place(*port));
        self.general.clone() + &String::from_iter(self.listeners.iter().map(listener))
    }
}

struct Dice(ChaCha8Rng);

impl Dice {
    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.0.next_u32() as usize % all.len()]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.0.next_u32().is_multiple_of(count)
    }

    fn several<T>(&mut self, most: u32, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.0.next_u32() % most).map(|_| make(self)).collect()
    }

    fn security(&mut self, has_passwords: bool) -> String {
        let acl = self.pick(&["", "acl_file acl\n", "acl_file acl\n", "acl_file other-acl\n"]);
        if !has_passwords {
            return format!("allow_anonymous true\n{acl}");
        }
        let file = self.pick(&["passwords", "passwords", "fewer-passwords"]);
        format!("allow_anonymous {}\npassword_file {file}\n{acl}", !self.one_in(3))
    }

    fn acl(&mut self) -> String {
        let lines = |dice: &mut Self, key: &str, filters: &[&str]| {
            let line = |dice: &mut Self| {
                let grant = dice.pick(&["read", "write", "readwrite", "readwrite"]);
                let access = if dice.one_in(8) { "deny" } else { grant };
                format!("{key} {access} {}\n", dice.pick(filters))
            };
            dice.several(3, line).concat()
        };
        let [nameless, ann, bob, dan] = [(); 4].map(|()| lines(self, "topic", &FILTERS));
        let patterns = lines(self, "pattern", &[&FILTERS[2..], &PATTERNS, &PATTERNS].concat());
        format!("{nameless}user ann\n{ann}{patterns}user bob\n{bob}user dan\n{dan}")
    }

    fn message(&mut self) -> Message {
        Message { topic: self.pick(&TOPICS), qos: self.pick(&ALL_QOS), retain: self.one_in(2) }
    }

    /// It avoids what the manual lists as differences: a claimed name on a port without passwords,
    /// and no name on one that needs both a certificate and a password.
    fn client(
        &mut self,
        (index, name): (usize, Option<&'static str>),
        is_per_listener: bool,
    ) -> Client {
        let port = match name {
            Some(_) => self.pick(&PORTS[..PORTS.len() - usize::from(is_per_listener)]),
            None => self.pick(&[1883, 1884, 8884, ANONYMOUS]),
        };
        let certificate = if port == CERTIFICATE { name } else { Some(self.pick(&NAMES)) };
        Client {
            id: name.map_or(format!("nameless-{index}"), |name| format!("id-{name}")),
            port,
            version: self.pick(&[Version::V3, Version::V5]),
            // A certificate's name wins over the one that is claimed.
            user: if port == CERTIFICATE { self.pick(&[None, Some("ann")]) } else { name },
            knows_password: !self.one_in(10),
            certificate: certificate.filter(|_| !self.one_in(10)),
            will: self.message(),
            filters: self.several(3, |dice| dice.pick(&FILTERS)),
            qos: self.pick(&ALL_QOS),
            messages: [(); 3].map(|()| self.several(3, Self::message)),
            absence: self.pick(&[Absence::None, Absence::None, Absence::Leaves, Absence::Fails]),
        }
    }
}
