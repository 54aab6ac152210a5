//! Mosquitto's setups, and what a client may do after their import.

use bulkhead_settings::{
    Authorities, BrokerListener, Login, Role, Settings, StorageMode, WideFilters,
};
use bulkhead_site::{Origin, change_password, import_mosquitto};
use serde_json::json;

use crate::fixture::{AUTHORITY, CLIENT, Fixture, P256, SERVER, life, resaved};

/// With the site's own authority.
pub const MUTUAL: &str = "listener 8883\ncafile ../ca.crt\ncertfile ../server.crt\nkeyfile ../server.key\n\
                      require_certificate true\nuse_identity_as_username true\n";

pub fn import(site: &Fixture, conf: impl AsRef<[u8]>) -> Result<String, String> {
    import_for(site, conf, &[], &[])
}

fn import_for(
    site: &Fixture,
    conf: impl AsRef<[u8]>,
    local_clients: &[String],
    authorities: &[String],
) -> Result<String, String> {
    site.write("old/mosquitto.conf", conf);
    let origin = Origin {
        files: site,
        conf: "old/mosquitto.conf",
        root: "old",
        working_folder: None,
        current_folder: "here",
        local_clients,
        authorities,
    };
    site.attempt(|findings| Some(import_mosquitto(site, &origin, life(50), findings)?.files))
}

fn with_acl(acl: impl AsRef<[u8]>) -> (Fixture, Result<String, String>) {
    let site = Fixture::new();
    site.write("old/acl", acl);
    let outcome = import(&site, format!("{MUTUAL}acl_file /acl"));
    (site, outcome)
}

fn with_passwords() -> Fixture {
    let site = Fixture::new();
    site.write(
        "old/passwd",
        change_password(&site, "lamp", Some(b"secret")).unwrap().file.contents,
    );
    site
}

/// An empty identity stands for a client without a user name.
pub fn role_of<'a>(settings: &'a Settings, port: u16, identity: &str) -> Option<&'a Role> {
    let listener = BrokerListener::from(settings.listeners.iter().find(|it| it.port == port)?);
    let login = if identity.is_empty() { Login::Anonymous } else { listener.login };
    let roles = &settings.broker.roles;
    listener.role_of(roles, login, identity).map(|index| &roles[usize::from(index)])
}

fn role<'a>(settings: &'a Settings, port: u16, identity: &str) -> &'a Role {
    role_of(settings, port, identity).unwrap()
}

/// What the client `c` of that identity may do with a topic: `r`, `w`, both or neither.
fn access(settings: &Settings, port: u16, identity: &str, topic: &str) -> String {
    let (role, names) =
        (role(settings, port, identity), bulkhead_topic::Names { identity, client_id: "c" });
    "r".repeat(role.may_read(names, topic).into())
        + &"w".repeat(role.may_publish(names, topic).into())
}

fn ports(site: &Fixture) -> Vec<u16> {
    site.valid().settings.listeners.iter().map(|listener| listener.port).collect()
}

#[test]
fn every_kind_of_rule_keeps_its_meaning_however_the_file_was_saved() {
    let acl = "topic read public/#\n# people\nuser Ann Lee\ntopic plant/#\ntopic deny plant/secret\n\
               topic read %u/a b\ntopic $SYS/#\npattern write out/%u/c-%c\nuser bob\n\
               topic write bob/x\npattern read news\nuser Ann Lee\ntopic write late\n";
    for saved in resaved(acl) {
        let (site, outcome) = with_acl(saved);
        outcome.unwrap();
        let settings = site.valid().settings;
        for (identity, topic, expected) in [
            ("Ann Lee", "plant/a", "rw"),
            ("Ann Lee", "plant/secret", ""),
            ("Ann Lee", "%u/a b", "r"),
            ("Ann Lee", "Ann Lee/a b", ""),
            ("Ann Lee", "$SYS/broker/uptime", "r"),
            ("Ann Lee", "$SYS/other", ""),
            ("Ann Lee", "late", "w"),
            ("Ann Lee", "public/a", ""),
            ("bob", "bob/x", "w"),
            ("bob", "news", "r"),
            ("eve", "eve/x", ""),
            ("eve", "out/eve/c-c", "w"),
            ("eve", "out/bob/c-c", ""),
            ("eve", "devices/eve/a", ""),
            ("backend", "plant/a", ""),
        ] {
            assert_eq!(access(&settings, 8883, identity, topic), expected, "{identity} at {topic}");
        }
        assert!(settings.tls.allows_tls_1_2 && settings.storage == StorageMode::Disk);
    }
}

#[test]
fn what_would_mean_more_here_is_left_out_or_refused() {
    let (site, said) =
        with_acl("user m*\ntopic #\nuser password:a\ntopic #\nuser a\ntopic x/{id}\n");
    assert_eq!(said.unwrap().matches("is not carried over").count(), 3);
    let settings = site.valid().settings;
    assert_eq!(access(&settings, 8883, "meter", "x") + &access(&settings, 8883, "a", "x/a"), "");
    for (acl, place) in [
        (&b"pattern #\nuser m*\ntopic deny x"[..], "old/acl:2"),
        (b"pattern #\npattern deny {x}", "old/acl:2"),
        (b"user a\ntopic deny caf\xe9", "old/acl:2"),
        (b"topic Deny x", "old/acl:1"),
        (b"topic read a/#/b", "old/acl:1"),
        (b"user", "old/acl:1"),
    ] {
        assert!(with_acl(acl).1.unwrap_err().contains(place), "{place}");
    }
}

#[test]
fn users_share_a_role_where_their_rules_differ_only_by_their_names() {
    let users = |other: usize| {
        String::from_iter((0..1000).map(|n| format!("user d{n}\ntopic d/d{}/#\n", n + other)))
    };
    let (site, outcome) = with_acl(users(0));
    outcome.unwrap();
    let settings = site.valid().settings;
    assert_eq!(["d/d7/a", "d/d8/a"].map(|topic| access(&settings, 8883, "d7", topic)), ["rw", ""]);
    assert!(with_acl(users(1)).1.unwrap_err().contains("needs more than 252 roles"));
}

#[test]
fn another_authoritys_clients_get_in_and_none_of_them_is_an_operator() {
    let site = Fixture::new();
    site.write("old/trusted/README", "");
    site.sign("old/root", "/CN=Root", "old/root", P256, AUTHORITY);
    site.sign("old/middle", "/CN=Middle", "old/root", P256, AUTHORITY);
    site.sign("old/unhashed", "/CN=Unhashed", "old/unhashed", P256, AUTHORITY);
    site.sign("old/server", "/CN=Server", "old/middle", "rsa:2048", SERVER);
    site.sign("old/device", "/CN=operator", "old/root", P256, CLIENT);
    site.join("old/trusted/1a2b3c4d.0", &["old/root.crt"]);
    site.join("old/trusted/unhashed.pem", &["old/unhashed.crt"]);
    site.write("old/acl", "");
    let conf =
        MUTUAL.replace("../ca", "middle").replace("../", "") + "capath trusted/\nacl_file acl";
    import(&site, &conf).unwrap();
    let settings = site.valid().settings;
    site.openssl("verify -CAfile mosquitto/authorities.crt old/device.crt clients/operator.crt");
    assert_eq!(
        (settings.tls.client_authorities.len(), settings.tls.servers[0].certificate_chain.len()),
        (3, 2)
    );
    assert_eq!(role(&settings, 8883, "operator").name, "port-8883");
    import(&site, &conf).unwrap();
    assert_eq!(site.valid().settings, settings);
}

#[test]
fn each_listener_keeps_its_login_and_its_rules() {
    let site = with_passwords();
    site.write(
        "old/acl",
        "topic read open\npattern read c/%c\npattern deny %u\nuser lamp\ntopic write lamp/on",
    );
    site.write(
        "old/conf.d/B.conf",
        "listener 9001 192.168.1.5\nprotocol websockets\nallow_anonymous true\nacl_file acl",
    );
    site.write(
        "old/conf.d/a.conf",
        "listener 1883\npassword_file passwd\nacl_file acl\nmax_queued_messages 7 # few",
    );
    site.write("old/conf.d/c.conf.off", "listener 1884\nallow_anonymous true");
    let conf = "per_listener_settings true\nlistener 8883 0.0.0.0\ncertfile ../server.crt\ninclude_dir /conf.d\n\
                keyfile ../server.key\npassword_file passwd\nacl_file acl\ntls_version tlsv1.3\nmax_packet_size 4096\n\
                persistent_client_expiration 2w\n";
    for saved in resaved(conf) {
        assert!(import(&site, saved).unwrap().contains("port 8884 is added for the operator"));
        assert_eq!(ports(&site), [8883, 1883, 9001, 8884]);
    }
    let settings = site.valid().settings;
    let kinds = Vec::from_iter(settings.listeners.iter().map(|it| (it.login, it.is_websocket)));
    let (password, certificate) = ((Login::Password, false), (Login::Certificate, false));
    assert_eq!(kinds, [password, password, (Login::Anonymous, true), certificate]);
    let networks = Vec::from_iter(settings.listeners.iter().map(|it| it.allow_from.len()));
    assert_eq!(networks, [1, 5, 4, 0]);
    for (port, identity, expected) in
        [(1883, "lamp", ["", "r", "w"]), (9001, "", ["r", "r", ""]), (8884, "lamp", ["", "", ""])]
    {
        assert_eq!(
            ["open", "c/c", "lamp/on"].map(|it| access(&settings, port, identity, it)),
            expected
        );
    }
    let lamp = role(&settings, 1883, "lamp");
    assert_eq!(
        (lamp.max_queued_messages, lamp.limits.session_expiry_s),
        (Some(7), Some(14 * 86_400))
    );
    assert_eq!((lamp.when_queue_full.name(), lamp.share_percent), ("drop-oldest", 80));
    let owner = |role| &bulkhead_settings::group_owner(&settings.broker.roles, role).name;
    assert_ne!(lamp.name, role(&settings, 9001, "").name);
    assert_eq!(owner(lamp), owner(role(&settings, 9001, "")));
    assert_eq!((settings.broker.max_packet_bytes, settings.tls.allows_tls_1_2), (4096, false));
}

#[test]
fn a_listener_that_would_let_more_in_is_left_out_by_name() {
    let site = with_passwords();
    site.write("old/acl", "");
    let open = "allow_anonymous true\n";
    for (listener, cause) in [
        (format!("listener 0 /run/socket\n{open}"), "own machine"),
        (format!("listener 1 intranet\n{open}"), "bound to a name"),
        (format!("listener 1\n{open}mount_point $SYS/"), "mount point"),
        (format!("listener 1\n{open}plugin /dynamic.so"), "plugin"),
        (format!("listener 1\n{open}require_certificate true"), "without TLS"),
        ("listener 1".into(), "neither password_file nor allow_anonymous"),
        (format!("listener 1\n{open}auth_plugin /go-auth.so"), "Home Assistant"),
        (format!("listener 8883 10.0.0.1\n{open}"), "has that port"),
        (MUTUAL.replace("8883", "1").replace("identity", "subject") + "acl_file acl", "subject"),
    ] {
        let said =
            import(&site, format!("per_listener_settings true\n{MUTUAL}{listener}")).unwrap();
        assert!(
            said.contains("mosquitto.conf:8: listener: port") && said.contains(cause),
            "{said}"
        );
        assert_eq!(ports(&site), [8883]);
    }
    let refusal = import(&site, format!("plugin /dynamic.so\n{MUTUAL}")).unwrap_err();
    assert!(refusal.contains("no listener that can be carried over"), "{refusal}");
}

#[test]
fn what_is_lost_is_listed_without_its_values_and_faults_point_at_the_original() {
    let site = Fixture::new();
    let bridge = "connection cloud\naddress 203.0.113.9\nremote_password hunter2\ntopic # out\n";
    let said =
        import(&site, format!("log_dest stdout\n{MUTUAL}max_connections 5\n{bridge}")).unwrap();
    assert_eq!(said.lines().count(), 3, "{said}");
    let keys = [" connection:", " max_connections:", " log_dest:"];
    assert!(said.lines().zip(keys).all(|(line, key)| line.contains(key)), "{said}");
    assert!(!said.contains("hunter2"));

    site.write("old/passwd", "\nlamp:hunter2\n");
    let refusal = import(&site, "port 1883\npassword_file passwd").unwrap_err();
    assert!(refusal.contains("old/passwd:2") && !refusal.contains("hunter2"), "{refusal}");
    let refusal = import(&site, format!("{MUTUAL}acl_file gone")).unwrap_err();
    assert!(refusal.contains("mosquitto.conf:7: acl_file: old/gone does not exist"), "{refusal}");
}

#[test]
fn the_operators_added_port_is_no_way_round_a_bound_address() {
    let site = Fixture::new();
    site.write("old/acl", "user panel\ntopic #");
    let conf = MUTUAL.replace("8883", "443 10.0.0.5") + "protocol websockets\nacl_file acl";
    import(&site, conf).unwrap();
    let settings = site.valid().settings;
    let [imported, added] = &settings.listeners[..] else { panic!("{settings:?}") };
    assert_eq!(access(&settings, added.port, "panel", "a"), "rw");
    assert!(!added.allow_from.is_empty() && added.allow_from == imported.allow_from);
}

/// As `openssl req -x509` makes one: with CA:TRUE.
fn self_signed(site: &Fixture, name: &str, options: &str) {
    site.openssl(&format!(
        "req -x509 -nodes -newkey {P256} -subj /CN={name} -keyout old/{name}.key \
         -out old/{name}.crt {options}"
    ));
}

#[test]
fn a_self_signed_device_logs_in_and_is_no_authority_where_the_setup_shows_what_it_is() {
    let site = Fixture::new();
    site.write("old/acl", "user pump\ntopic pump/#\nuser root\ntopic #\n");
    ["root", "pump", "unknown"].iter().for_each(|name| self_signed(&site, name, ""));
    site.sign("old/operator", "/CN=operator", "old/operator", P256, CLIENT);
    site.sign("old/server", "/CN=Server", "old/root", P256, SERVER);
    let all = ["root", "pump", "unknown", "operator", "server"].map(|it| format!("old/{it}.crt"));
    site.join("old/ca.crt", &all.each_ref().map(String::as_str));
    let said = import(&site, MUTUAL.replace("../", "") + "acl_file acl").unwrap();

    let names = |path| {
        let all = bulkhead_site::certificates(&site, path).unwrap();
        Vec::from_iter(all.iter().map(|it| it.identity().unwrap()))
    };
    assert_eq!(names("mosquitto/self-signed.crt"), ["root", "pump", "unknown", "operator"]);
    assert_eq!(names("mosquitto/authorities.crt")[..1], ["root"]);
    for words in [
        "pump\" is taken for a device's",
        "unknown\" is taken for a device's, so no",
        "Server\" is left out",
    ] {
        assert!(said.contains(words), "{said}");
    }
    assert!(!said.contains("CN=root"), "{said}");
    let settings = site.valid().settings;
    assert_eq!(settings.tls.client_authorities.len(), 2);
    assert!(settings.tls.exceptions.allows_x509_v1);
    assert_eq!(role(&settings, 8883, "operator").name, "port-8883");
}

#[test]
fn a_lone_self_signed_certificate_signs_others_only_if_it_is_named_or_is_seen_to_have() {
    let (site, conf) = (Fixture::new(), MUTUAL.replace("../ca", "factory"));
    site.write("old/mosquitto.conf", &conf);
    self_signed(&site, "factory", "");
    let authorities = || site.valid().settings.tls.client_authorities.len();
    let said = import(&site, &conf).unwrap();
    assert!(authorities() == 1 && said.lines().next().unwrap().contains("--authority"), "{said}");
    import_for(&site, &conf, &[], &["old/factory.crt".into()]).unwrap();
    assert_eq!(authorities(), 2);
    site.sign("old/pump", "/CN=pump", "old/factory", P256, CLIENT);
    let said = import(&site, &conf).unwrap();
    assert!(authorities() == 2 && said.contains("signed a certificate in its folder"), "{said}");
}

#[test]
fn the_options_of_mosquitto_2_1_open_no_port_that_was_not_for_mqtt() {
    let site = Fixture::new();
    let conf = "persistent_client_expiration 90s\nmax_queued_messages -1\nallow_anonymous true\n\
                listener 1883\nenable_proxy_protocol 2\nlistener 9883\nprotocol http_api\n\
                plugin /usr/lib/mosquitto_persist_sqlite.so\nplugin_opt_db_file saved\n";
    let said = import(&site, conf).unwrap();
    for words in ["port 9883 is left out", "proxy_from", "bulkhead import data"] {
        assert!(said.contains(words), "{said}");
    }
    assert_eq!(ports(&site), [1883, 8883]);
    assert_eq!(role(&site.valid().settings, 1883, "").limits.session_expiry_s, Some(90));
}

#[test]
fn a_literal_subscription_of_dynamic_security_has_no_placeholders_and_obeys_its_role() {
    let site = Fixture::new();
    let acl = |topic| json!({"acltype": "subscribeLiteral", "topic": topic, "allow": true});
    let acls = ["own/%c", "all/#", "one"].map(acl);
    let rules = json!({
        "defaultACLAccess": {"publishClientReceive": true}, "anonymousGroup": "g",
        "groups": [{"groupname": "g", "roles": [{"rolename": "r"}]}],
        "roles": [{"rolename": "r", "allowwildcardsubs": false, "acls": acls}],
    });
    site.write("old/rules", rules.to_string());
    let plugin = "plugin mosquitto_dynamic_security.so\nplugin_opt_config_file rules";
    import(&site, format!("listener 1883\nallow_anonymous true\n{plugin}")).unwrap();
    let settings = site.valid().settings;
    assert_eq!(["own/c", "all/1", "one"].map(|it| access(&settings, 1883, "", it)), ["", "", "r"]);
}

#[test]
fn more_self_signed_certificates_than_a_site_has_authorities_are_devices() {
    let site = Fixture::new();
    let device = |number| {
        let mut params = rcgen::CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, format!("pump-{number}"));
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let made = params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
        let digits = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, made.der());
        format!("-----BEGIN CERTIFICATE-----\n{digits}\n-----END CERTIFICATE-----\n")
    };
    site.write("old/ca.crt", String::from_iter((0..64).map(device)));
    import(&site, MUTUAL.replace("../ca", "ca")).unwrap();
    let tls = site.valid().settings.tls;
    assert_eq!((tls.client_authorities.len(), tls.exceptions.self_signed_clients.len()), (1, 64));
}

#[test]
fn a_server_may_be_self_signed_with_its_key_in_the_same_file_or_of_version_1() {
    let site = Fixture::new();
    site.write("old/README", "");
    for options in ["", "-config /dev/null"] {
        self_signed(&site, "localhost", options);
        site.join("old/all.pem", &["old/localhost.key", "old/localhost.crt"]);
        let files = "cafile all.pem\ncertfile all.pem\nkeyfile all.pem\n";
        import(&site, format!("allow_anonymous true\nlistener 8883\n{files}")).unwrap();
        let checked = site.valid();
        assert_eq!(checked.settings.tls.exceptions, Default::default());
        let known = bulkhead_site::operator_login(&site).unwrap().server.unwrap();
        assert_eq!(known.der(), checked.server_certificate.der());
    }
}

#[test]
fn anonymous_clients_keep_their_own_lines_and_a_bridge_may_tell_its_state() {
    let site = with_passwords();
    site.write("old/acl", "topic read weather/#\ntopic read $SYS/+/uptime\nuser lamp\ntopic weather/#\ntopic write $SYS/x\npattern write $SYS/broker/connection/%c/state");
    let conf = "listener 1883\npassword_file passwd\nacl_file acl\n";
    let said = import(&site, conf).unwrap();
    assert!(
        said.contains("acl:1: topic: is for clients without") && said.contains("acl:5"),
        "{said}"
    );
    assert!(role_of(&site.valid().settings, 1883, "").is_none());

    import(&site, format!("{conf}allow_anonymous true")).unwrap();
    let settings = site.valid().settings;
    let topics = [
        "weather/wind",
        "$SYS/broker/uptime",
        "$SYS/presence/uptime",
        "$SYS/broker/connection/c/state",
    ];
    assert_eq!(topics.map(|it| access(&settings, 1883, "", it)), ["r", "r", "", "w"]);
    assert_eq!(topics.map(|it| access(&settings, 1883, "lamp", it)), ["rw", "", "", "w"]);
    assert_eq!(role(&settings, 1883, "lamp").wide_filters, WideFilters::Narrow);
    assert!(settings.broker.max_packet_bytes > 268_000_000);

    import(&site, format!("{conf}allow_anonymous true\nuse_username_as_clientid true")).unwrap();
    let listener = site.valid().settings.listeners.remove(0);
    assert!(listener.identity_as_client_id && listener.anonymous_role.is_none());
}

#[test]
fn a_users_grant_wins_over_a_patterns_denial_or_the_report_starts_with_the_loss() {
    let (site, said) =
        with_acl("pattern #\npattern deny s/#\nuser ann\ntopic read s/#\nuser bob\ntopic s/a");
    assert!(said.unwrap().lines().next().unwrap().contains("over the grant of \"s/a\""));
    let settings = site.valid().settings;
    assert_eq!(["ann", "bob", "eve"].map(|it| access(&settings, 8883, it, "s/a")), ["r", "", ""]);
}

#[test]
fn listeners_keep_their_own_passwords_rules_and_authorities() {
    let site = with_passwords();
    let fan = change_password(&site, "fan", Some(b"secret")).unwrap().file.contents;
    let other_lamp = change_password(&site, "lamp", Some(b"other")).unwrap().file.contents;
    site.write("old/guests", fan + &other_lamp);
    site.write(
        "old/acl",
        "user pump\ntopic read a\nuser lamp\ntopic read a\nuser fan\ntopic read a",
    );
    site.sign("old/maker", "/CN=Maker", "old/maker", P256, AUTHORITY);
    let maker = MUTUAL.replace("8883", "8884").replace("../ca", "maker");
    let conf = format!(
        "per_listener_settings true\n{MUTUAL}{maker}acl_file acl\nlistener 1\npassword_file passwd\n\
         listener 2\npassword_file guests\nacl_file acl"
    );
    assert!(import(&site, conf).unwrap().contains("\"lamp\" cannot log in"));
    let settings = site.valid().settings;
    let clients = [(8883, "pump"), (8884, "pump"), (1, "lamp"), (2, "fan")];
    assert_eq!(
        clients.map(|(port, name)| access(&settings, port, name, "a")),
        ["rw", "r", "rw", "r"]
    );
    assert_eq!([role_of(&settings, 1, "fan"), role_of(&settings, 2, "lamp")], [None; 2]);
    let authorities = |port, name| &role(&settings, port, name).authorities;
    assert_eq!(authorities(8884, "pump"), authorities(8884, "other"));
    assert_ne!(authorities(8883, "pump"), authorities(8884, "pump"));
    assert!([8883, 8884].iter().all(|&port| *authorities(port, "pump") != Authorities::Any));
}

#[test]
fn a_port_on_loopback_is_open_only_to_those_who_are_named_for_it() {
    let site = Fixture::new();
    let networks = || {
        Vec::from_iter(
            site.valid().settings.listeners[0].allow_from.iter().map(|it| it.address.to_string()),
        )
    };
    let said = import(&site, "pid_file /run/pid\npersistence true").unwrap();
    assert!(said.lines().next().unwrap().contains("Debian's default"), "{said}");
    assert!(said.contains("--local-clients") && said.lines().last().unwrap().contains("pid_file"));
    assert_eq!(networks(), ["192.0.2.1"]);
    let conf = "allow_anonymous true\nlistener 1883 127.0.0.1\nlistener 1883 ::1";
    import_for(&site, conf, &["10.0.0.7".into()], &[]).unwrap();
    assert_eq!((networks(), ports(&site)), (vec!["10.0.0.7".into()], vec![1883, 8883]));

    site.write("old/acl", "user pump\ntopic #");
    import(&site, MUTUAL.replace("8883", "8883 localhost") + "acl_file acl").unwrap();
    let settings = site.valid().settings;
    assert_eq!([8883, 8884].map(|port| access(&settings, port, "pump", "a")), ["rw", ""]);
    assert!(settings.listeners[1].allow_from.is_empty());
}

#[test]
fn the_plugins_for_files_are_read_and_relative_paths_are_found() {
    let site = with_passwords();
    site.write("old/acl", "user lamp\ntopic read a");
    let conf = "plugin_load users /mosquitto_password_file.so\nplugin_opt_password_file old/passwd\n\
                global_plugin /mosquitto_acl_file.so\nplugin_opt_acl_file old/acl\n\
                listener 1\nplugin_use users\nlistener 2\nlistener_allow_anonymous true";
    import(&site, conf).unwrap();
    let settings = site.valid().settings;
    assert_eq!([access(&settings, 1, "lamp", "a"), access(&settings, 2, "", "a")], ["r", ""]);
    assert!(site.text("mosquitto/passwords").starts_with("lamp:"));
}

#[test]
fn what_certbot_renews_is_referred_to() {
    let site = Fixture::new();
    for (name, original) in [("cert", "crt"), ("fullchain", "crt"), ("privkey", "key")] {
        site.write(&format!("old/live/a/{name}.pem"), site.bytes(&format!("server.{original}")));
    }
    let files = "certfile /live/a/cert.pem\nkeyfile /live/a/privkey.pem";
    import(&site, format!("allow_anonymous true\nlistener 8883\n{files}")).unwrap();
    let settings = site.text("bulkhead.toml");
    assert!(
        ["fullchain", "privkey"]
            .iter()
            .all(|it| settings.contains(&format!("old/live/a/{it}.pem")))
    );
    site.valid();
}

#[test]
fn dynamic_security_asks_own_roles_then_groups_each_by_priority() {
    let site = with_passwords();
    let hash = site.text("old/passwd").trim().replace("lamp:", "");
    let acl = |kind, topic, allow, priority| json!({"acltype": kind, "topic": topic, "allow": allow, "priority": priority});
    let file = json!({
        "defaultACLAccess": {"publishClientReceive": true},
        "anonymousGroup": "public",
        "clients": [
            {"username": "lamp", "encoded_password": hash, "roles": [{"rolename": "careful"}]},
            {"username": "fan", "encoded_password": hash},
            {"username": "gone", "encoded_password": hash, "disabled": true},
        ],
        "groups": [
            {"groupname": "hall", "roles": [{"rolename": "all"}], "clients": [{"username": "lamp"}, {"username": "fan"}]},
            {"groupname": "public", "roles": [{"rolename": "all"}, {"rolename": "mute", "priority": 1}]},
        ],
        "roles": [
            {"rolename": "all", "acls": [acl("publishClientSend", "hall/#", true, 0), acl("subscribePattern", "hall/#", true, 0), acl("publishClientReceive", "hall/key", false, 0)]},
            {"rolename": "careful", "acls": [acl("publishClientSend", "hall/door", true, 0), acl("publishClientSend", "hall/door", false, 1)]},
            {"rolename": "mute", "acls": [acl("publishClientSend", "#", false, 0)]},
        ],
    });
    let conf = "listener 1\nallow_anonymous true\nplugin /mosquitto_dynamic_security.so\nplugin_opt_config_file users.json";
    for saved in resaved(&format!("{file:#}\n")).into_iter().filter(|it| !it.starts_with(b"#")) {
        site.write("old/users.json", saved);
        import(&site, conf).unwrap();
    }
    let settings = site.valid().settings;
    for (name, expected) in
        [("lamp", ["r", "w", ""]), ("fan", ["rw", "w", ""]), ("", ["r", "", ""])]
    {
        assert_eq!(
            ["hall/door", "hall/key", "yard"].map(|it| access(&settings, 1, name, it)),
            expected
        );
    }
    assert!(!site.text("mosquitto/passwords").contains("gone"));
}

#[test]
fn a_mount_point_is_carried_over_and_the_operator_gets_a_listener_without_one() {
    let site = with_passwords();
    let said = import(&site, format!("{MUTUAL}mount_point guests/")).unwrap();
    assert!(said.contains("keep_mount_point"), "{said}");
    let listeners = site.valid().settings.listeners;
    let found = listeners.iter().map(|it| {
        (it.mount_point.as_ref().map(|it| (&*it.prefix, it.is_kept)), it.admits_operator())
    });
    assert!(found.eq([(Some(("guests/", false)), false), (None, true)]));
}
