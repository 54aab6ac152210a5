//! The site's blob, in which each step replaces the section at its place, in the version that is its
//! kind. Settings that open are encoded back, give each component a part that agrees with them, and
//! can be applied to a running machine without opening a port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bulkhead_settings::*;
use bulkhead_simulator::site::SITE;
use bulkhead_topic::{Names, matches};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::script::{Script, Step, Verb};

/// A name, a version and a body.
type Section<'a> = (&'a str, u8, &'a [u8]);

fn sections_of_site() -> Vec<Section<'static>> {
    postcard::from_bytes(&SITE.blob("settings")[1..]).expect("a blob is a list of sections")
}

const NETWORK: Prefix = Prefix { address: IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), length: 8 };
const HOST: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);

/// What the site's own settings do not use, and then some flaws.
const CHANGES: &[fn(&mut Settings)] = &[
    |_| {},
    |it| it.network = Addressing::Dhcp.into(),
    |it| {
        let address = Prefix { address: HOST.into(), length: 64 };
        it.network.ipv6 = Addressing6::Static { address, gateway: Some(HOST) };
    },
    |it| it.listeners = vec![Listener::mutual_tls(9000, 0)],
    |it| (it.listeners[0].allow_from, it.listeners[0].proxy_from) = (vec![NETWORK], vec![NETWORK]),
    |it| it.services = Services::default(),
    |it| {
        it.services.metrics = Some(Port { number: 9999, allow_from: Vec::new() });
        it.services.syslog =
            Some(Destination { host: Host::Name("log.example".into()), port: 514 });
        it.services.statsd = Some(Destination { host: Host::Address(HOST.into()), port: 8125 });
    },
    |it| it.tls.revocations.certificates = vec![CertificateId::new(b"an issuer", &[1])],
    |it| {
        it.broker.telemetry_topics.clear();
        it.broker.roles.push(Role {
            name: "guests".into(),
            members: vec!["guest-*".into(), "password:guest".into(), "address:10.0.0.1".into()],
            publish: vec!["guests/{id}/#".into(), "lobby".into()],
            subscribe: vec!["guests/#".into(), "lobby".into()],
            deny: vec!["lobby".into()],
            authorities: Authorities::Under(vec![Mark::authority(b"")]),
            ..Role::without_rights()
        });
    },
    |it| it.listeners.clear(),
    |it| it.listeners[0].allow_from = vec![Prefix { length: 4, ..NETWORK }],
    |it| it.broker.roles[0].members = vec!["a*b".into()],
    |it| it.services.syslog = Some(Destination { host: Host::Name("a b".into()), port: 514 }),
];

pub fn seeds() -> Vec<Script> {
    let script = |change: &fn(&mut Settings)| {
        let mut settings = SITE.settings.clone();
        change(&mut settings);
        let steps = sections_of_site().into_iter().enumerate().filter_map(|(place, section)| {
            let (name, version, before) = section;
            let body = settings.part(name).expect("a section is a part");
            (body != before).then(|| Step::new(Verb::Send, place, version, &body))
        });
        Script { variant: 0, steps: steps.collect() }
    };
    let of_later_release = Script { variant: 0, steps: vec![Step::new(Verb::Send, 0, 200, &[])] };
    CHANGES.iter().map(script).chain([of_later_release]).collect()
}

pub fn run(script: &Script) {
    let (mut sections, bodies) =
        (sections_of_site(), Vec::from_iter(script.steps.iter().map(Step::content)));
    for (step, body) in script.steps.iter().zip(&bodies) {
        let place = usize::from(step.place) % sections.len();
        sections[place] = (sections[place].0, step.kind, body);
    }
    let mut blob = postcard::to_extend(&sections, vec![FORMAT_VERSION]).expect("it is plain data");
    let checksum = Sha256::digest(&blob);
    blob.extend(checksum);
    let is_current = sections.iter().zip(sections_of_site()).all(|(it, site)| it.1 >= site.1);
    assert_eq!(has_current_format(&blob), is_current);

    let settings = match Settings::from_blob(&blob) {
        Ok((settings, fingerprint)) => {
            assert_eq!(fingerprint.to_string(), format!("sha256:{checksum:x}"));
            settings
        }
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let (blob, fingerprint) = settings.to_blob().expect("they are valid");
    assert_eq!(Settings::from_blob(&blob), Ok((settings.clone(), fingerprint)));
    check_parts(&settings);
    check_roles(&settings);
    assert_eq!(settings.clone().on_top_of(&settings), settings);
    assert!(settings.awaiting_reboot(&settings).is_empty());
    apply(&settings, &SITE.settings);
    apply(&SITE.settings, &settings);
}

fn part<T: DeserializeOwned>(settings: &Settings, name: &str) -> T {
    postcard::from_bytes(&settings.part(name).expect("it is a part")).expect("it is read back")
}

/// Each component knows a listener by its index, and they must agree on what it is.
fn check_parts(settings: &Settings) {
    let netstack: NetstackPart = part(settings, "netstack");
    let handshake: HandshakePart = part(settings, "handshake");
    let websocket: WebSocketPart = part(settings, "websocket");
    let shard: BrokerPart = part(settings, "shard");
    let store: StoreSettings = part(settings, "store");
    for (index, listener) in settings.listeners.iter().enumerate() {
        let (port, start) = (&netstack.listeners[index], &handshake.listeners[index]);
        assert_eq!(store.listeners[index], (port.number, shard.broker.listeners[index]));
        assert_eq!(websocket.listeners[index].has_tls, start.tls.is_some());
        let asks_for_certificate = start.tls.is_some_and(|tls| tls.needs_certificate);
        assert_eq!(asks_for_certificate, listener.login.needs_certificate());
        assert!(!listener.admits_operator() || asks_for_certificate);
        assert!(start.tls.is_none_or(|it| usize::from(it.server) < handshake.tls.servers.len()));
        assert!(usize::from(listener.role) < shard.broker.roles.len());

        let networks = listener.allow_from.iter().chain(&listener.proxy_from);
        for address in networks.map(|it| it.address).chain([HOST.into(), NETWORK.address]) {
            let gets_in = is_allowed_by(&port.allow_from, address)
                && is_allowed_by(&start.allow_from, address);
            assert_eq!(gets_in, is_allowed_by(&listener.allow_from, address), "{address}");
        }
    }
    assert!(netstack.metrics.is_none_or(|port| !port.allow_from.is_empty()), "metrics are public");

    let is_logging = !store.telemetry_topics.is_empty();
    assert_eq!(part::<StorageSettings>(settings, "volumes").has_telemetry, is_logging);
    assert_eq!(part::<TelemetryPart>(settings, "telemetry-log").has_topics, is_logging);

    let tls = &handshake.tls;
    let (listed, authorities) = (tls.listed_marks(), tls.authority_marks());
    assert!(tls.revocations.certificates.iter().all(|&id| Mark::from(id).is_in(&listed)));
    assert!(tls.client_authorities.iter().all(|der| Mark::authority(der).is_in(&authorities)));
}

/// A member that is named in full has its own role, whose denials bind the shard and the store.
fn check_roles(settings: &Settings) {
    let (shard, store) = (settings.broker_part().broker, settings.store_part());
    let has_realms = shard.roles.iter().any(|role| role.realm.is_some());
    for (index, role) in (0..=u8::MAX).zip(&settings.broker.roles).filter(|_| !has_realms) {
        let rules = [&role.publish, &role.subscribe, &role.deny].into_iter().flatten();
        let topics = Vec::from_iter(rules.map(|rule| rule.replace(['+', '#'], "x")).take(8));
        for member in role.members.iter().take(4) {
            let (login, identity) = Login::of_member(member);
            let found = settings.broker.role_naming(login, identity);
            for listener in shard.listeners.iter().filter(|it| it.login == login) {
                assert_eq!(listener.role_of(&shard.roles, login, identity), found);
            }
            if identity.ends_with('*') {
                assert!(found.is_some());
                continue;
            }
            assert_eq!(found, Some(index));
            let names = Names { identity, client_id: identity };
            assert!(role.allows_client_id(login, names));
            for topic in &topics {
                let may_publish = role.may_publish(names, topic);
                assert_eq!(store.allows_will(login, None, &[], names, topic), may_publish);
                if role.deny.iter().any(|rule| !rule.contains('{') && matches(rule, topic)) {
                    assert!(!may_publish && !role.may_read(names, topic), "{topic} is denied");
                }
            }
        }
    }
    // Somebody whom no role names has that of the listener.
    let (names, topic) = (Names { identity: "", client_id: "a" }, "lobby");
    for (listener, own) in settings.listeners.iter().zip(&shard.listeners) {
        let role = own.role_of(&shard.roles, listener.login, names.identity);
        let may_publish =
            role.is_some_and(|it| shard.roles[usize::from(it)].may_publish(names, topic));
        assert_eq!(
            store.allows_will(listener.login, Some(listener.port), &[], names, topic),
            may_publish
        );
    }
}

fn apply(new: &Settings, booted: &Settings) {
    let (live, closed) = (new.clone().on_top_of(booted), new.closed_ports(booted));
    let shape = |it: &Listener| (it.port, it.tls_server.is_some(), it.is_websocket, it.login);
    assert!(live.listeners.iter().map(shape).eq(booted.listeners.iter().map(shape)));
    let metrics = |it: &Settings| it.services.metrics.as_ref().map(|port| port.number);
    assert_eq!((live.network, metrics(&live)), (booted.network, metrics(booted)));
    if new.services.metrics.is_none() {
        assert!(live.services.metrics.iter().all(Port::is_closed));
    }
    for listener in &live.listeners {
        let role = &live.broker.roles[usize::from(listener.role)];
        if closed.contains(&listener.port) {
            assert!(listener.tcp_port().is_closed() && *role == Role::without_rights());
        } else {
            assert!(
                new.listeners
                    .iter()
                    .any(|it| Listener { port: listener.port, ..it.clone() } == *listener)
            );
        }
    }
    if new.awaiting_reboot(booted).is_empty() {
        assert_eq!(
            (live.network, &live.broker.telemetry_topics),
            (new.network, &new.broker.telemetry_topics)
        );
        assert!(new.listeners.iter().all(|listener| live.listeners.contains(listener)));
    }
    check_parts(&live);
}
