//! The blob's format, and what it refuses.

use std::net::Ipv4Addr;

use bulkhead_settings::*;
use sha2::{Digest, Sha256};

/// Images in the field hold blobs like these. Never change them.
const VERSION_3: &[u8] = include_bytes!("version-3.blob");
const VERSION_4: &[u8] = include_bytes!("version-4.blob");

fn cidr(address: [u8; 4], prefix_length: u8) -> Cidr {
    Cidr { address: address.into(), prefix_length }
}

fn small() -> Settings {
    let device = Role {
        name: "device".into(),
        members: vec![],
        client_id: ClientIdRule::Identity,
        publish: vec!["d/{id}/#".into()],
        subscribe: vec!["s/+".into()],
        deny: vec!["s/x".into()],
        max_queued_messages: Some(300),
        max_queued_bytes: Some(70_000),
        when_queue_full: QueueFull::DropOldest,
        limits: Limits::default(),
        authorities: Authorities::Any,
        when_denied: WhenDenied::Drop,
        share_percent: 25,
        groups_with: vec![],
        deny_publish: Vec::new(),
        deny_subscribe: Vec::new(),
        wide_filters: WideFilters::Refuse,
        realm: None,
    };
    let operator = Role {
        name: "operator".into(),
        members: vec!["op*".into()],
        client_id: ClientIdRule::Any,
        max_queued_messages: None,
        when_queue_full: QueueFull::Refuse,
        ..device.clone()
    };
    Settings {
        network: Addressing::Auto(Some(StaticAddress {
            address: cidr([203, 0, 113, 7], 24),
            gateway: Some(Ipv4Addr::new(203, 0, 113, 1)),
        }))
        .into(),
        listeners: vec![Listener {
            allow_from: vec![cidr([192, 0, 2, 0], 24).into()],
            ..Listener::mutual_tls(8883, 0)
        }],
        tls: TlsSettings {
            servers: vec![Server { certificate_chain: vec![vec![1, 2]], key_kind: KeyKind::Rsa }],
            client_authorities: vec![vec![3]],
            allows_tls_1_2: false,
            revocations: Revocations::default(),
            exceptions: Exceptions::default(),
        },
        broker: BrokerSection {
            roles: vec![device, operator],
            max_keep_alive_s: None,
            receive_maximum: 1024,
            operator_role: 1,
            max_packet_bytes: 2048,
            telemetry_topics: vec!["t/#".into()],
            login_s: 60,
        },
        storage: StorageMode::Disk,
        telemetry: TelemetrySettings { max_bytes: Some(1 << 30), max_age_s: None },
        drills_enabled: true,
        control_keys: vec![ControlKey([9; 32])],
        services: Services::default(),
        password_memory_kib: 0,
        links: Default::default(),
    }
}

fn rich() -> Settings {
    let mut settings = small();
    let address = Prefix { address: "2001:db8::7".parse().unwrap(), length: 64 };
    settings.network.ipv6 = Addressing6::Static { address, gateway: "fe80::1".parse().ok() };
    settings.tls.allows_tls_1_2 = true;
    settings.tls.revocations =
        Revocations { certificates: vec![CertificateId::new(b"a", &[1])], due_unix_s: Some(9) };
    settings.listeners[0].proxy_from = vec![cidr([10, 0, 0, 1], 32).into()];
    settings.listeners[0].allow_origins.push("https://example.com".into());
    (settings.listeners[0].login, settings.listeners[0].is_websocket) = (Login::Both, true);
    settings.broker.max_keep_alive_s = Some(60);
    settings.broker.roles[0].limits = Limits {
        messages_per_second: Some(1),
        bytes_per_second: Some(2),
        subscriptions: Some(3),
        retained_messages: Some(4),
        session_expiry_s: Some(5),
        topic_bytes: Some(6),
        topic_levels: Some(7),
    };
    settings
}

/// All that the blob of version 3 holds.
fn served() -> Settings {
    let contact = |host, port| Some(Destination { host, port });
    let services = Services {
        metrics: Some(Port { number: 9100, allow_from: vec![cidr([10, 0, 0, 1], 32).into()] }),
        syslog: contact(Host::Name("log.example".into()), 514),
        statsd: contact(Host::Address([192, 0, 2, 9].into()), 8125),
        time_servers: Vec::from_iter(contact(Host::Name("time.example".into()), 123)),
        name_servers: vec![[192, 0, 2, 53].into()],
        ignores_time_floor: true,
        server_validity: Some(Validity { from_unix_s: 1, until_unix_s: 2 }),
        authority_ends_unix_s: Some(3),
    };
    Settings { services, ..rich() }
}

fn with_checksum(content: &[u8]) -> Vec<u8> {
    [content, &Sha256::digest(content)].concat()
}

/// A name, a version and a body.
type Section = (String, u8, Vec<u8>);

/// Without any check.
fn sections_of(settings: &Settings) -> Vec<Section> {
    let pinned: Vec<Section> = postcard::from_bytes(&VERSION_4[1..]).unwrap();
    let section = |(name, version, _): Section| {
        let body = settings.part(&name).unwrap();
        (name, version, body)
    };
    pinned.into_iter().map(section).collect()
}

fn blob_of(sections: &[Section]) -> Vec<u8> {
    with_checksum(&postcard::to_extend(sections, vec![FORMAT_VERSION]).unwrap())
}

#[test]
fn a_section_that_is_newer_unknown_missing_or_twice_there_is_refused() {
    let open = |change: fn(&mut Vec<Section>)| {
        let mut sections = sections_of(&small());
        change(&mut sections);
        Settings::from_blob(&blob_of(&sections)).map(|(settings, _)| settings)
    };
    let unknown =
        |name: &str, version| Err(BlobError::UnknownSection { name: name.into(), version });
    assert_eq!(open(|_| {}), Ok(small()));
    assert_eq!(open(|all| all[2].1 = 99), unknown("tls", 99));
    assert_eq!(open(|all| all.push(("later".into(), 1, vec![]))), unknown("later", 1));
    assert_eq!(open(|all| all.extend_from_within(..1)), unknown("network", 1));
    assert_eq!(open(|all| _ = all.remove(1)), Err(BlobError::Malformed));
    assert_eq!(open(|all| all[0].2.push(0)), Err(BlobError::Malformed));
}

#[test]
fn a_release_with_an_earlier_version_of_any_section_lacks_the_current_format() {
    assert!(has_current_format(VERSION_4) && !has_current_format(VERSION_3));
    let mut sections = sections_of(&small());
    sections[3].1 -= 1;
    assert!(!has_current_format(&blob_of(&sections)));
    sections.remove(3);
    assert!(!has_current_format(&blob_of(&sections)));
}

#[test]
fn a_balancer_passes_the_netstack_and_its_clients_are_checked_after_it() {
    let mut settings = rich();
    let (clients, balancer) =
        (settings.listeners[0].allow_from[0], settings.listeners[0].proxy_from[0]);
    assert_eq!(settings.netstack_part().listeners[0].allow_from, [clients, balancer]);
    assert_eq!(settings.handshake_part().listeners[0].allow_from, [clients]);
    assert_eq!(settings.broker_part().allow_from, [[clients]]);
    settings.listeners[0].allow_from.clear();
    assert!(settings.netstack_part().listeners[0].allow_from.is_empty());
}

#[test]
fn a_version_3_blob_opens_for_ever() {
    let (settings, fingerprint) = Settings::from_blob(VERSION_3).unwrap();
    assert_eq!(settings, served());
    assert_eq!(fingerprint.0, VERSION_3[VERSION_3.len() - 32..]);
}

#[test]
fn equal_settings_give_the_pinned_bytes() {
    let mut settings = small();
    settings.broker.roles[0].authorities = Authorities::Under(vec![Mark([1; 10]), Mark([2; 10])]);
    settings.broker.roles[1].authorities = Authorities::Directly(vec![Mark([3; 10])]);
    settings.broker.roles[1].when_denied = WhenDenied::Close;
    settings.broker.login_s = 300;
    assert_eq!(settings.to_blob().unwrap().0, VERSION_4);
    assert_eq!(Settings::from_blob(VERSION_4).unwrap().0, settings);
}

#[test]
fn a_will_is_held_to_the_role_of_the_listener_that_it_came_by() {
    let mut store = small().store_part();
    store.roles[1].publish = vec!["lan/#".into()];
    let listener =
        |role| BrokerListener { role, login: Login::Anonymous, ..BrokerListener::default() };
    store.listeners = vec![(8883, listener(0)), (1883, listener(1))];
    let names = bulkhead_topic::Names { identity: "", client_id: "a" };
    let allows = |port| store.allows_will(Login::Anonymous, port, &[], names, "lan/a");
    assert_eq!([Some(8883), Some(1883), Some(1), None].map(allows), [false, true, true, true]);
    assert!(!store.allows_will(Login::Password, None, &[], names, "lan/a"));
}

#[test]
fn a_message_is_meant_for_a_client_if_a_rule_with_its_name_grants_it() {
    let subscribe = ["d/{id}/#", "c/{client_id}", "all/#"].map(String::from).into();
    let role = Role { subscribe, ..Role::without_rights() };
    let names = bulkhead_topic::Names { identity: "a", client_id: "b" };
    let topics = ["d/a/x", "c/b", "d/b/x", "all/a"];
    assert_eq!(topics.map(|topic| role.is_meant_for(names, topic)), [true, true, false, false]);
}

#[test]
fn what_was_booted_keeps_its_ports_and_addresses_and_takes_all_else() {
    let (booted, mut applied) = (small(), served());
    (applied.listeners[0].login, applied.listeners[0].is_websocket) = (Login::Certificate, false);
    applied.listeners[0].allow_from.clear();
    assert_eq!(applied.awaiting_reboot(&booted), ["network", "metrics"]);
    let live = applied.clone().on_top_of(&booted);
    assert_eq!((live.network, &live.services.metrics), (booted.network, &None));
    assert_eq!(
        (&live.listeners, &live.broker, &live.tls),
        (&applied.listeners, &applied.broker, &applied.tls)
    );
}

#[test]
fn a_listener_that_moves_keeps_its_old_port_under_its_new_rules() {
    let (booted, mut applied) = (served(), served());
    let narrow = vec![cidr([192, 0, 2, 7], 32).into()];
    applied.listeners[0] = Listener {
        port: 8884,
        allow_from: narrow.clone(),
        proxy_from: Vec::new(),
        ..applied.listeners[0].clone()
    };
    applied.services.metrics = Some(Port { number: 9101, allow_from: narrow.clone() });
    assert_eq!(applied.awaiting_reboot(&booted), ["listener", "metrics"]);
    assert!(applied.closed_ports(&booted).is_empty());
    let live = applied.on_top_of(&booted).netstack_part();
    let number = booted.listeners[0].port;
    assert_eq!(live.listeners, [Port { number, allow_from: narrow.clone() }]);
    assert_eq!(live.metrics, Some(Port { number: 9100, allow_from: narrow }));
}

#[test]
fn a_port_that_is_removed_or_gets_another_login_is_closed_at_once() {
    let (booted, mut applied) = (served(), served());
    applied.listeners[0].login = Login::Certificate;
    applied.services.metrics = None;
    let number = booted.listeners[0].port;
    assert_eq!(applied.awaiting_reboot(&booted), ["listener"]);
    assert_eq!(applied.closed_ports(&booted), [number]);
    let live = applied.on_top_of(&booted);
    let part = live.netstack_part();
    assert_eq!(
        (part.listeners, part.metrics),
        (vec![Port::closed(number)], Some(Port::closed(9100)))
    );
    assert_eq!(live.broker_part().allow_from, [[Prefix::NOBODY]]);
    assert_eq!(live.broker.roles[usize::from(live.listeners[0].role)], Role::without_rights());
}

#[test]
fn metrics_without_allow_from_are_for_private_networks() {
    let mut settings = served();
    assert_eq!(settings.netstack_part().metrics, settings.services.metrics);
    settings.services.metrics = Some(Port { number: 9100, allow_from: Vec::new() });
    let networks = settings.netstack_part().metrics.unwrap().allow_from;
    let is_allowed = |address: &str| is_allowed_by(&networks, address.parse().unwrap());
    assert!(
        ["10.0.2.2", "172.31.0.1", "192.168.1.1", "127.0.0.1", "fd00::1"]
            .into_iter()
            .all(is_allowed)
    );
    assert!(!["192.0.2.1", "172.32.0.1", "2001:db8::1"].into_iter().any(is_allowed));
}

#[test]
fn without_allow_origins_only_a_login_by_password_alone_lets_every_page_in() {
    for (_, login) in Login::NAMES {
        let mut settings = rich();
        settings.listeners[0].login = login;
        assert_eq!(settings.websocket_part().listeners[0].allowed, ["https://example.com"]);
        settings.listeners[0].allow_origins.clear();
        let expected: &[_] = if login.name() == "password" { &[ANY_ORIGIN] } else { &[] };
        assert_eq!(settings.websocket_part().listeners[0].allowed, expected);
    }
}

#[test]
fn any_flipped_bit_or_lost_end_is_found() {
    for bit in 0..VERSION_4.len() * 8 {
        let mut blob = VERSION_4.to_vec();
        blob[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Settings::from_blob(&blob), Err(BlobError::Damaged));
    }
    for length in 1..VERSION_4.len() {
        assert_eq!(Settings::from_blob(&VERSION_4[..length]), Err(BlobError::Damaged));
    }
    assert_eq!(Settings::from_blob(&[]), Err(BlobError::Empty));
}

#[test]
fn a_right_checksum_excuses_no_other_version_and_no_extra_byte() {
    let content = &VERSION_4[..VERSION_4.len() - 32];
    let open = |parts: &[&[u8]]| Settings::from_blob(&with_checksum(&parts.concat()));
    assert_eq!(open(&[&[5], &content[1..]]), Err(BlobError::UnknownVersion(5)));
    assert_eq!(open(&[content, &[0]]), Err(BlobError::Malformed));
    assert_eq!(open(&[]), Err(BlobError::Malformed));
}

#[test]
fn the_size_limit_binds_both_ways() {
    let mut settings = small();
    settings.tls.servers[0].certificate_chain[0] = vec![1; MAX_BLOB_BYTES];
    assert!(matches!(settings.to_blob(), Err(BlobError::TooLarge { .. })));
    let blob = vec![0; MAX_BLOB_BYTES + 1];
    assert!(matches!(Settings::from_blob(&blob), Err(BlobError::TooLarge { .. })));
}

#[test]
fn invalid_settings_are_neither_written_nor_opened() {
    type Spoil = fn(&mut Settings);
    let cases: [(Spoil, &str); 30] = [
        (|s| s.broker.roles[0].share_percent = 0, "max_share_percent"),
        (|s| s.broker.roles[0].share_percent = 101, "max_share_percent"),
        (|s| s.broker.roles[0].groups_with.push("nobody".into()), "no role named"),
        (|s| s.broker.roles[0].groups_with.push("device".into()), "circle"),
        (|s| s.broker.login_s = 0, "login_seconds"),
        (|s| s.broker.roles[1].authorities = Authorities::Under(vec![]), "0 authorities"),
        (|s| s.listeners.clear(), "0 listeners"),
        (|s| s.listeners[0].port = 0, "port 0"),
        (|s| s.listeners.extend_from_within(..), "port 8883"),
        (|s| s.listeners[0].allow_from[0].length = 33, "/33"),
        (|s| s.tls.servers[0].certificate_chain.clear(), "server certificates"),
        (|s| s.tls.client_authorities.clear(), "authorities"),
        (|s| s.listeners[0].role = 2, "role number 2"),
        (|s| s.listeners[0].tls_server = Some(1), "server number 1"),
        (|s| s.listeners[0].tls_server = None, "needs TLS for its login"),
        (|s| s.broker.roles[1].members.push("password:a".into()), "no certificate"),
        (|s| s.broker.roles[0].limits.bytes_per_second = Some(0), "rate of 0"),
        (|s| s.listeners[0].anonymous_role = Some(0), "no passwords"),
        (|s| s.listeners[0].anonymous_role = Some(1), "makes operators"),
        (|s| s.listeners[0].anonymous_role = Some(2), "role number 2"),
        (|s| s.broker.roles[1].realm = Some("a".into()), "has a realm"),
        (|s| s.broker.operator_role = 9, "role number 9"),
        (|s| s.broker.roles[1].members.clear(), "no members"),
        (|s| s.broker.roles[0].members.push("op*".into()), "member twice"),
        (|s| s.broker.roles[0].deny.push("a/#/b".into()), "a/#/b"),
        (|s| s.broker.max_packet_bytes = 0, "max_packet_bytes"),
        (|s| s.broker.telemetry_topics.push("t+".into()), "t+"),
        (|s| s.telemetry.max_bytes = Some(1), "holds nothing"),
        (|s| s.telemetry.max_age_s = Some(0), "holds nothing"),
        (|s| s.control_keys.clear(), "control keys"),
    ];
    for (spoil, cause) in cases {
        let mut settings = small();
        spoil(&mut settings);
        let forged = blob_of(&sections_of(&settings));
        for error in [settings.to_blob().unwrap_err(), Settings::from_blob(&forged).unwrap_err()] {
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[test]
fn only_addresses_that_can_work_are_valid() {
    use AddressError::*;
    for (address, length, gateway, verdict) in [
        ([10, 0, 0, 2], 24, None, Ok(())),
        ([10, 0, 0, 0], 31, Some([10, 0, 0, 1]), Ok(())),
        ([10, 0, 0, 2], 32, Some([172, 31, 1, 1]), Ok(())),
        ([10, 0, 0, 2], 32, None, Err(NoNeighbour)),
        ([10, 0, 0, 2], 0, None, Err(PrefixLength)),
        ([10, 0, 0, 255], 24, None, Err(NotAHost)),
        ([127, 0, 0, 1], 8, None, Err(NotUnicast)),
        ([10, 0, 0, 2], 24, Some([10, 0, 0, 2]), Err(GatewayIsSelf)),
        ([10, 0, 0, 2], 24, Some([10, 0, 1, 1]), Err(GatewayOutside)),
        ([10, 0, 0, 2], 24, Some([10, 0, 0, 0]), Err(NotAHost)),
    ] {
        let fixed =
            StaticAddress { address: cidr(address, length), gateway: gateway.map(From::from) };
        assert_eq!(fixed.validate(), verdict, "{fixed:?}");
    }
}
