//! `bulkhead.toml`.

use bulkhead_settings::{Addressing, Addressing6, ClientIdRule, Login, QueueFull, StorageMode};
use bulkhead_site::Severity;

use crate::fixture::{Fixture, now, resaved};

#[test]
fn the_documented_defaults_equal_an_empty_file_and_the_starter_and_demand_a_disk() {
    let site = Fixture::new();
    let starter = site.valid().blob;
    assert_eq!(site.configure("storage.mode = 'disk'").valid().blob, starter);
    let empty = site.configure("").valid().blob;
    assert_eq!(empty, starter);
    let manual = include_str!("../../../../docs/reference/configuration.md");
    let defaults = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(site.configure(defaults).valid().blob, empty);
    assert_eq!(site.findings(Severity::Warning, now()), [""; 0]);
}

#[test]
fn a_table_changes_only_its_own_keys_and_new_roles_have_no_rights() {
    let settings = "[role.backend]\ndeny = ['x']\n[role.meter]\nmembers = ['m-*', 'm-*']";
    let broker = Fixture::new().configure(settings).valid().settings.broker;
    let role = |identity| {
        &broker.roles[usize::from(broker.role_naming(Login::Certificate, identity).unwrap())]
    };
    let (backend, meter) = (role("backend"), role("m-1"));
    assert_eq!((&*backend.publish[0], &*backend.deny[0]), ("#", "x"));
    assert_eq!((backend.when_queue_full, backend.max_queued_bytes), (QueueFull::Refuse, None));
    assert!(meter.publish.is_empty() && meter.subscribe.is_empty());
    assert_eq!(
        (meter.client_id, meter.max_queued_messages, meter.when_queue_full),
        (ClientIdRule::Identity, None, QueueFull::EndSession)
    );
    assert_eq!((backend.share_percent, meter.share_percent), (80, 25));
    assert_eq!(broker.role_naming(Login::Certificate, "operator"), Some(broker.operator_role));
}

#[test]
fn a_chain_of_groups_with_leads_to_one_roles_groups() {
    let settings = "role.a.groups_with = ['b', 'backend']\nrole.b.groups_with = ['backend']";
    let roles = Fixture::new().configure(settings).valid().settings.broker.roles;
    let owners = roles.iter().map(|role| &*bulkhead_settings::group_owner(&roles, role).name);
    assert_eq!(Vec::from_iter(owners), ["device", "backend", "operator", "backend", "backend"]);
}

#[test]
fn a_member_can_move_out_of_a_built_in_role() {
    let settings = "role.audit.members = ['backend']\nrole.backend.members = []";
    let broker = Fixture::new().configure(settings).valid().settings.broker;
    assert_eq!(
        broker.roles[usize::from(broker.role_naming(Login::Certificate, "backend").unwrap())].name,
        "audit"
    );
}

#[test]
fn given_values_reach_the_settings() {
    let text = r#"
        network = { mode = "static", address = "10.0.2.77/24", gateway = "10.0.2.2" }
        limits.max_packet_bytes = 0x1_000
        storage.mode = "memory"
        [[listener]]
        port = 443
        [[listener]]
        port = 8884
        allow_from = ["192.0.2.0/24", "198.51.100.9", "0.0.0.0/0"]
        role = "backend""#;
    let settings = Fixture::new().configure(text).valid().settings;
    assert!(matches!(settings.network.ipv4, Addressing::Static(fixed) if fixed.gateway.is_some()));
    let [first, second] = &settings.listeners[..] else { panic!() };
    assert_eq!((first.port, second.port), (443, 8884));
    assert_eq!(second.allow_from[1].to_string(), "198.51.100.9/32");
    assert_eq!(Vec::from_iter(settings.listeners.iter().map(|it| it.role)), [0, 1]);
    assert_eq!((settings.broker.max_packet_bytes, settings.storage), (4096, StorageMode::Memory));
}

#[test]
fn storage_and_drills_reach_their_parts() {
    let text = r#"
        drills.enabled = true
        [storage]
        mode = "disk"
        telemetry_topics = ["devices/+/telemetry/#"]
        telemetry_max_bytes = 5_000_000
        telemetry_max_age_days = 2"#;
    let settings = Fixture::new().configure(text).valid().settings;
    let (storage, limits) = (settings.storage_part(), settings.telemetry);
    assert_eq!((storage.mode, storage.has_telemetry), (StorageMode::Disk, true));
    assert_eq!(settings.store_part().telemetry_topics, ["devices/+/telemetry/#"]);
    assert_eq!((limits.max_bytes, limits.max_age_s), (Some(5_000_000), Some(172_800)));
    assert!(settings.drills_enabled);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let site = Fixture::new();
    for (text, words) in [
        ("[netwrok]", &[":1: netwrok", "did you mean \"network\""][..]),
        ("\n[tls]\nport = 1", &[":3: tls.port", "unknown key"]),
        ("[role.x]\npubish = []", &[":2: role.x.pubish", "\"publish\""]),
        ("[listener]\nport = 1", &[":1:", "[[listener]]"]),
        ("[[network]]", &[":1: network: must be a table"]),
        ("[[listener]]\nport = 70000", &[":2: listener.port = 70000", "65535"]),
        ("[[listener]]\nport = '8883'", &[":2:", "unquoted"]),
        ("[[listener]]\n[[listener]]", &[":2:", "line 1 has port 8883"]),
        ("[[listener]]\nrole = 'nobody'", &[":2:", "nobody"]),
        ("[[listener]]\nallow_from = []", &[":2:", "nobody in"]),
        ("[[listener]]\nallow_from = ['192.0.2.9/24']", &["\"192.0.2.0/24\"", "\"192.0.2.9\""]),
        ("[[listener]]\nallow_from = ['127.0.0.1']", &["no client can connect"]),
        ("[[listener]]\ntransport = 'tcp'", &[":2:", "allow_from"]),
        ("[tls]\nkey = 'gone.key'", &[":2: tls.key", "gone.key does not exist"]),
        ("[tls]\nkey = './ca.key'", &[":2:", "never enters an image"]),
        ("[role.x]\npublish = [\n'a',\n'a/#/b']", &[":4:", "a/#/b"]),
        ("[role.x]\ndeny = ['{user}']", &["{user}", "{id}"]),
        ("[role.x]\npublish = 'a'", &["must be a list"]),
        ("[role.x]\nmembers = ['backend']", &[":2:", "role.backend"]),
        ("role.x.members = ['a']\nrole.y.members = ['a']", &[":2:", "role.x"]),
        ("[role.x]\nmembers = ['*a']", &["only at the end"]),
        ("[role.x]\nmax_queued_messages = -1", &["from 1 to"]),
        ("[role.x]\nmax_share_percent = 0", &[":2:", "from 1 to 100"]),
        ("[role.x]\ngroups_with = ['backnd']", &[":2:", "no role named"]),
        ("[role.x]\ngroups_with = ['x']", &[":2:", "circle"]),
        ("[role.x]\ngroups_with = ['backend', 'device']", &[":2:", "separate groups"]),
        ("[limits]\nmax_packet_bytes = 99999999999999999999", &[":2:"]),
        ("[storage]\ntelemetry_topics = ['a/#/b']", &[":2:", "a/#/b"]),
        ("[storage]\ntelemetry_topics = ['a/{id}']", &[":2:", "write +"]),
        ("[storage]\ntelemetry_max_bytes = 5", &[":2:", "from 1048576"]),
        ("[storage]\ntelemetry_max_age_days = 0", &[":2:", "from 1 to"]),
        ("[network]\nmode = 'static'", &[":2:", "address"]),
        ("[network]\nmode = 'DHCP'", &["did you mean \"dhcp\""]),
        ("[network]\nmode = 'dhcp'\naddress = '10.0.0.2/8'", &[":3:", "never uses"]),
        ("[network]\ngateway = '10.0.0.1'", &["needs an address"]),
        ("[network]\naddress = '10.0.0.2'", &["prefix length"]),
        ("[network]\naddress = '10.0.0.0/24'", &["no host has"]),
        ("[network]\naddress = '10.0.0.2/24'\ngateway = '10.0.1.1'", &[":3:", "outside"]),
        ("```toml\n[tls]\n```", &[":3:", "Markdown fence"]),
        ("[tls]\n[tls]", &[":2:", "[tls]", "duplicate"]),
        ("[network]\nmode = \u{201c}auto\u{201d}", &[":2:", "typographic"]),
    ] {
        site.configure(text).fails_with(&[&["bulkhead.toml"], words].concat());
    }
}

#[test]
fn a_service_that_could_not_work_is_refused() {
    let site = Fixture::new();
    for (text, cause) in [
        ("metrics.port = 8883", "a listener has that port"),
        ("log.syslog = 'udp://192.0.2.9'", "a name or an address"),
        ("log.syslog = '192.0.2.9:0'", "a name or an address"),
        ("metrics.statsd = '127.0.0.1'", "cannot reach"),
        ("time.servers = ['a.example', 'A.example.:123']", "twice"),
        ("time.servers = ['192.0.2']", "a name or an address"),
        ("network.dns = ['dns.example']", "must be an address"),
        ("auth.allow_list = 'absent'", "does not exist"),
    ] {
        site.configure(text).fails_with(&[":1:", cause]);
    }
}

#[test]
fn settings_that_are_written_out_read_back_the_same() {
    let site = Fixture::new();
    site.write("passwords", "");
    let settings = site.configure(format!(
        "{}\n[role.'odd \"name\"']\nmembers = ['a\\b']\nmax_session_expiry_seconds = 9\n\
         [log]\nsyslog = '2001:db8::9'\n[time]\nservers = ['a.example:124']\nkeep_floor = false\n\
         [network]\naddress = '192.0.2.7/24'\naddress6 = '2001:db8::7/64'\ndns = ['192.0.2.53']",
        include_str!("../../../../tests/simulator/src/site.toml")
    ));
    let settings = settings.valid().settings;
    for file in bulkhead_site::files_of(&settings, "pulled") {
        site.write(file.path.trim_start_matches("pulled/"), file.contents);
    }
    assert_eq!(site.valid().settings, settings);
}

#[test]
fn lists_are_read_however_an_editor_has_saved_them() {
    let site = Fixture::new();
    site.configure("auth.allow_list = 'allowed'");
    let (allowed, revoked) = ("operator\ncafé\nspiffe://a/b\n", "version 1\nname café\n");
    let read = |allowed: &[u8], revoked: &[u8]| {
        site.write("allowed", allowed);
        site.write("revoked", revoked);
        let is_list = |name: &str| ["blob/allowed", "blob/revoked"].contains(&name);
        Vec::from_iter(site.valid().entries().into_iter().filter(|(name, _)| is_list(name)))
    };
    let plain = read(allowed.as_bytes(), revoked.as_bytes());
    assert_eq!(plain.len(), 2);
    for (allowed, revoked) in resaved(allowed).iter().zip(resaved(revoked)) {
        assert_eq!(read(allowed, &revoked), plain);
    }
    site.write("revoked", "version 1\nname operator\n");
    site.fails_with(&["no way in"]);
}

#[test]
fn settings_that_shut_the_operator_out_are_a_fault() {
    let site = Fixture::new();
    for text in [
        "listener = []",
        "[[listener]]\nlogin = 'anonymous'",
        "role.operator.members = []",
        "role.operator.members = ['alice']",
        "role.operator.members = ['op*']\nrole.x.members = ['operator']",
    ] {
        site.configure(text).fails_with(&["operator has no way in"]);
    }
    site.configure("control.keys = []").fails_with(&["never sign"]);
    site.configure("role.operator.members = ['backend']\nrole.backend.members = []").valid();
}

#[test]
fn one_pass_lists_every_fault() {
    let site = Fixture::new();
    site.configure("[netwrok]\n[[listener]]\nport = 0\n[role.x]\ndeny = ['#/a', 'b+']\n");
    ["server.key", "ca.crt", "control.pub"].into_iter().for_each(|path| site.remove(path));
    let errors = site.findings(Severity::Error, now());
    let places: Vec<_> = errors.iter().map(|error| error.split(": ").next().unwrap()).collect();
    let lines = ["bulkhead.toml:1", "bulkhead.toml:3", "bulkhead.toml:5", "bulkhead.toml:5"];
    assert_eq!(places, [&lines[..], &["server.key", "ca.crt", "control.pub"]].concat());
}

#[test]
fn the_file_means_the_same_however_it_is_saved() {
    let (site, text) = (Fixture::new(), "[role.x]\nmembers = ['k\u{fc}che']\n");
    let blob = site.configure(text).valid().blob;
    for saved in resaved(text) {
        assert_eq!(site.configure(saved).valid().blob, blob);
    }
}

#[test]
fn a_value_in_an_unknown_encoding_is_not_guessed() {
    Fixture::new().configure(b"[role.x]\nmembers = ['k\xfcche']").fails_with(&[":2:", "UTF-8"]);
}

#[test]
fn settings_too_large_for_an_image_are_a_fault() {
    let members: Vec<_> = (0..2000).map(|number| format!("'{number:0200}'")).collect();
    let text = format!("role.x.members = [{}]", members.join(","));
    Fixture::new().configure(text).fails_with(&["bulkhead.toml", "at most"]);
}

#[test]
fn ipv6_and_the_mtu_are_read_and_their_faults_named() {
    let site = Fixture::new();
    let text = "listener = [{ allow_from = ['2001:db8::/32', '::/0'] }]\n\
        network = { mode = 'off', address6 = '2001:DB8::7/64', gateway6 = 'fe80::1', mtu = 1460 }";
    let settings = site.configure(text).valid().settings;
    let Addressing6::Static { address, gateway } = settings.network.ipv6 else { panic!() };
    assert_eq!((address.to_string(), gateway), ("2001:db8::7/64".into(), "fe80::1".parse().ok()));
    assert_eq!((settings.network.ipv4, settings.network.mtu), (Addressing::Off, 1460));
    let everybody = settings.listeners[0].allow_from[1];
    assert!(everybody.contains(address.address) && !everybody.contains([192, 0, 2, 1].into()));

    for (text, cause) in [
        ("network.address = '2001:db8::7/64'", "goes under address6"),
        ("network.address6 = '192.0.2.7/24'", "is IPv4"),
        ("network.address6 = '2001:db8::7'", "prefix length"),
        ("network.address6 = '2001:db8::7/129'", "up to 128"),
        ("network.address6 = '[2001:db8::7]/64'", "without brackets"),
        ("network.address6 = 'fe80::7/64'", "link-local"),
        ("network.address6 = '::ffff:192.0.2.7/96'", "reserved"),
        ("network.gateway6 = 'fe80::1'", "needs an address"),
        ("network = { mode = 'off', mode6 = 'off' }", "nobody could connect"),
        ("network.mtu = 1279", "IPv6 needs 1280"),
        ("listener = [{ allow_from = ['2001:db8::1/32'] }]", "ambiguous"),
    ] {
        site.configure(text).fails_with(&["bulkhead.toml:1:", cause]);
    }
}
