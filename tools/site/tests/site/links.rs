//! `[[bridge]]` and `[[export]]`, and their secrets.

use bulkhead_control::Holder;
use bulkhead_link_secrets::{LinkSecrets, split};
use bulkhead_settings::{
    Bridge, BridgeTopic, Edition, LinkProtocol, LoginSecret, MAX_BLOB_BYTES, Settings,
};
use bulkhead_site::{Severity, Site, files_of, lines_of};

use crate::fixture::{CLIENT, Fixture, P256, SERVER, now};

/// The example in the manual of NATS, and its public key.
const SEED: &str = "SUACSSL3UAHUDXKFSNVUZRF5UHPMWZ6BFDTJ7M6USDXIEDNPPQYYYCU3VY";
const NKEY: &str = "UDXU4RCSJNZOIQHZNWXHXORDPRTGNJAHAHFRGZNEEJCPQTT2M7NLCNF4";
const SECRET: &str = "hunter2";

fn bridge(to: &str, more: &str) -> String {
    format!("[[bridge]]\nname = \"up\"\nto = {to:?}\nout = [\"devices/#\"]\n{more}\n")
}

fn export(to: &str, more: &str) -> String {
    format!("[[export]]\nname = \"lake\"\nto = {to:?}\ntopics = [\"devices/#\"]\n{more}\n")
}

fn bridge_of(site: &Site) -> &Bridge {
    let LinkProtocol::Bridge(bridge) = &site.settings.links.all[0].protocol else { panic!() };
    bridge
}

/// As the signer finds them in an image.
fn secrets(site: &Site) -> Vec<LinkSecrets> {
    let (_, secret) = site.entries().into_iter().find(|it| it.0 == "secret/server-key").unwrap();
    split(&secret).unwrap().1
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_url_gives_its_protocol_its_host_and_the_usual_port() {
    let site = Fixture::new();
    for (settings, url) in [
        (bridge("mqtt://10.0.2.100", ""), "mqtt://10.0.2.100:1883"),
        (bridge("MQTTS://Hub.Example.com./", ""), "mqtts://hub.example.com:8883"),
        (bridge("mqtt://[fd00::1]:99", ""), "mqtt://[fd00::1]:99"),
        (bridge("mqtt://hub.lan", ""), "mqtt://hub.lan:1883"),
        (bridge("mqtt://hub.example.com", "private_host = true"), "mqtt://hub.example.com:1883"),
        (export("nats://192.168.1.9", ""), "nats://192.168.1.9:4222"),
        (export("tls://n1.example.com", ""), "tls://n1.example.com:4222"),
        (export("http://db:8123?query=INSERT%20x", ""), "http://db:8123/?query=INSERT%20x"),
        (export("https://192.0.2.9/In", ""), "https://192.0.2.9:443/In"),
    ] {
        let link = &site.configure(settings).valid().settings.links.all[0];
        assert_eq!(link.url(&link.endpoints[0]), url);
    }
}

#[test]
fn each_fault_names_its_key_and_its_remedy() {
    let site = Fixture::new();
    let plain = |more| bridge("mqtt://10.0.0.1", more);
    let http = |more| export("https://db.example.com", more);
    let nine = String::from_iter((0..9).map(|n| plain("").replace("up", &format!("b{n}"))));
    let cases: &[(String, &[&str])] = &[
        (bridge("mqtt://192.0.2.9", ""), &["bridge.to", "no private address", "mqtts://"]),
        (bridge("mqtt://192.0.2.9", "private_host = true"), &["no private address"]),
        (bridge("mqtt://[::ffff:192.0.2.9]", ""), &["no private address"]),
        (bridge("mqtt://hub.example.com", ""), &["mqtts://", "private_host"]),
        (bridge("mqtt://hub.notlan", ""), &["private_host"]),
        (export("http://[2001:db8::1]/", ""), &["export.to", "https://"]),
        (export("nats://192.0.2.9", ""), &["tls://"]),
        (bridge("mqtt://localhost", ""), &["machine of its own"]),
        (bridge("mqtts://127.0.0.1", ""), &["machine of its own"]),
        (bridge("hub.example.com:8883", ""), &["must start with", "mqtts://"]),
        (bridge("https://hub.example.com", ""), &["must start with"]),
        (bridge("mqtt://10.0.0.1:0", ""), &["a port is"]),
        (bridge("mqtt://10.0.0.1:65536", ""), &["a port is"]),
        (bridge("mqtt://fd00::1", ""), &["in [ ]"]),
        (bridge("mqtt://10.0.0.256", ""), &["needs a host"]),
        (bridge("mqtt://10.0.0.1/mqtt", ""), &["only a URL of HTTP"]),
        (export("http://db/a b", ""), &["%20"]),
        (export("http://db/a\r\nX: y", ""), &["visible ASCII"]),
        (export("http://db/#top", ""), &["%23"]),
        (plain("").replace("\"mqtt://10.0.0.1\"", "[]"), &["at least one URL"]),
        (plain("").replace("\"mqtt://10.0.0.1\"", "['mqtts://a', 'mqtt://b']"), &["start alike"]),
        (plain("").replace("name = \"up\"\n", ""), &["lacks `name`"]),
        (plain("").replace("up", "a/b"), &["bridge.name", "up to 32"]),
        (plain("") + &http("").replace("lake", "UP"), &["is taken on line 2"]),
        (nine, &["one too many"]),
        (plain("").replace("[\"devices/#\"]", "[]"), &["nothing would cross"]),
        (plain("in = ['a/#/b']"), &["bridge.in"]),
        (plain("in = ['$SYS/#']"), &["local_prefix"]),
        (plain("in = ['$CONTROL/#']"), &["no link carries"]),
        (plain("in = ['d/{id}']"), &["write +"]),
        (plain("in = ['a', { topic = 'a', local_prefix = 'x/' }]"), &["listed twice"]),
        (plain("in = [{ topic = 'a', qos = 3 }]"), &["0 to 2"]),
        (plain("in = [{ qos = 1 }]"), &["lacks `topic`"]),
        (plain("remote_prefix = '+/'"), &["cannot hold + or #"]),
        (plain("status_topic = 'a/#'"), &["bridge.status_topic"]),
        (plain("keepalive_seconds = 9"), &["did you mean \"keep_alive_seconds\""]),
        (plain("authority = 'ca.crt'"), &["bridge.authority", "needs TLS"]),
        (plain("password_file = 'p'"), &["add user"]),
        (
            plain("client_id = 'x'") + &plain("client_id = 'x'").replace("up", "b"),
            &["cut each other off"],
        ),
        (http("").replace("[\"devices/#\"]", "[]"), &["nothing would be exported"]),
        (http("subject_prefix = 'a'"), &["only for an export to nats://"]),
        (http("certificate = 'ca.crt'"), &["both `certificate` and `key`"]),
        (http("authority = 'server.crt'"), &["server.crt", "no certificate authority"]),
        (http("authority = 'absent.crt'"), &["absent.crt does not exist"]),
        (http("user = 'a'\ntoken_file = 't'"), &["one login"]),
        (http("token_file = 'answer.key'"), &["several lines"]),
        (http("batch_messages = 0"), &["1 to 1024"]),
        (http("batch_bytes = 300000"), &["1024 to 262144"]),
        (export("nats://db", "subject_prefix = 'a.*'"), &["no space, * or >"]),
        (export("nats://db", "subject_prefix = '$JS.API'"), &["for itself"]),
    ];
    for (settings, words) in cases {
        site.configure(settings).fails_with(words);
    }
}

#[test]
fn a_secret_in_the_settings_is_refused_without_being_repeated() {
    let site = Fixture::new();
    for (settings, remedy) in [
        (bridge("mqtts://me:hunter2@hub.example.com", ""), "password_file"),
        (bridge("mqtts://me:hunter2/x@hub.example.com", ""), "a port is"),
        (bridge("mqtts://hub.example.com", "password = 'hunter2'"), "password_file"),
        (export("tls://hunter2@n.example.com", ""), "token_file"),
        (export("https://db.example.com/?db=a&Access_Token=hunter2", ""), "token_file"),
        (export("https://db.example.com", "token = 'hunter2'"), "token_file"),
        (export("https://db.example.com", "headers = { Key = 'hunter2' }"), "headers_file"),
        (bridge("mqtts://hub", "password = hunter2"), ":5: not valid TOML"),
        (bridge("mqtts://hub", "to = mqtts://me:hunter2@hub"), ":5: not valid TOML"),
        (export("https://db", "headers = { Key: 'hunter2' }"), ":5: not valid TOML"),
    ] {
        let errors = site.configure(settings).findings(Severity::Error, now()).concat();
        assert!(errors.contains(remedy) && !errors.contains(SECRET), "{errors}");
    }
}

#[test]
fn a_topic_takes_the_bridges_prefixes_and_qos_unless_it_has_its_own() {
    let more = "qos = 1\nremote_prefix = 'edge/'\n\
                in = [{ topic = '', qos = 0, local_prefix = 'here', remote_prefix = 'there' }]";
    let site = Fixture::new().configure(bridge("mqtt://hub", more)).valid();
    let mapped = |it: &BridgeTopic| (it.local_filter(), it.remote_filter(), it.qos);
    let Bridge { outgoing, incoming, .. } = bridge_of(&site);
    assert_eq!(mapped(&outgoing[0]), ("devices/#".into(), "edge/devices/#".into(), 1));
    assert_eq!(mapped(&incoming[0]), ("here".into(), "there".into(), 0));
}

#[test]
fn a_bridges_client_id_is_its_certificates_identity_or_else_the_sites_own() {
    let [one, other] = [Fixture::new(), Fixture::new()];
    let id = |site: &Fixture, more| {
        bridge_of(&site.configure(bridge("mqtts://hub", more)).valid()).client_id.clone()
    };
    assert_eq!(id(&one, ""), id(&one, "qos = 1"));
    assert_ne!(id(&one, ""), id(&other, ""));
    one.sign("edge", "/CN=edge-7", "ca", P256, CLIENT);
    assert_eq!(id(&one, "certificate = 'edge.crt'\nkey = 'edge.key'"), "edge-7");
}

#[test]
fn links_share_the_public_authorities_and_one_that_names_its_own_trusts_no_other() {
    let site = Fixture::new();
    site.sign("pinned", "/CN=hub", "pinned", P256, SERVER);
    let own = export("tls://n", "authority = ['ca.crt', 'pinned.crt']").replace("lake", "own");
    let site = site.configure(bridge("mqtts://a", "") + &export("https://b", "") + &own).valid();
    let links = &site.settings.links;
    let counts = Vec::from_iter(links.all.iter().map(|it| links.authorities_of(it).len()));
    assert!(counts[0] > 100 && counts[1..] == [counts[0], 2], "{counts:?}");
    assert!(links.authorities.len() == 2 && site.blob.len() < MAX_BLOB_BYTES / 3);
    let lines = lines_of(&site.settings);
    assert!(
        lines.iter().any(|it| it.starts_with("export.own.authority has \"CN=hub")),
        "{lines:?}"
    );
}

#[test]
fn a_secret_reaches_the_signer_alone_and_is_bound_to_where_its_link_leads() {
    let site = Fixture::new();
    site.write("p", SECRET);
    site.sign("edge", "/CN=edge", "ca", P256, CLIENT);
    let login = "user = 'me'\npassword_file = 'p'\ncertificate = 'edge.crt'\nkey = 'edge.key'\n";
    let made = |to, more: &str| site.configure(bridge(to, &format!("{login}{more}"))).valid();
    let first = made("mqtts://a", "");
    let [LinkSecrets { login, client_key: Some(key), binding, .. }] = &secrets(&first)[..] else {
        panic!("it has no key")
    };
    assert_eq!(login.password.as_deref(), Some(SECRET.as_bytes()));

    let mut public = vec![first.edition(1).unwrap(), lines_of(&first.settings).concat().into()];
    public.extend(files_of(&first.settings, "x").into_iter().map(|it| it.contents.into()));
    public.extend(
        first.entries().into_iter().filter(|it| it.0 != "secret/server-key").map(|it| it.1),
    );
    assert!(!public.iter().any(|it| contains(it, SECRET.as_bytes()) || contains(it, key)));
    let mut sealed = Edition::parse(&public[0]).unwrap().server_keys.to_vec();
    let opened = first.seal.unwrap().of(Holder::Signer).open(&mut sealed, &[]).unwrap();
    assert!(split(opened).unwrap().1 == secrets(&first));

    let fits = |site: Site| site.settings.links.binding(&site.settings.links.all[0]) == *binding;
    assert!(fits(made("mqtts://a", "qos = 0")));
    for (to, more) in
        [("b", ""), ("a:1", ""), ("a", "server_name = 'b'"), ("a", "authority = 'ca.crt'")]
    {
        assert!(!fits(made(format!("mqtts://{to}").leak(), more)), "{to} {more}");
    }
    site.write("p", "another");
    let second = made("mqtts://a", "");
    assert!(second.blob == first.blob && second.lineage.secrets != first.lineage.secrets);
}

#[test]
fn the_sites_authority_lends_its_key_to_no_link() {
    let site = Fixture::new();
    site.join("copy.key", &["ca.key"]);
    site.configure(bridge("mqtts://a", "certificate = 'ca.crt'\nkey = 'copy.key'"));
    site.fails_with(&["must never enter an image"]);
}

#[test]
fn a_secret_is_the_same_however_an_editor_has_saved_it() {
    let site = Fixture::new();
    site.configure(export("tls://n", "user = 'me'\npassword_file = 'p'"));
    let utf_16 = Vec::from_iter("\u{feff}a b\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    for saved in [&b"a b"[..], b"a b\n", b"\xef\xbb\xbfa b\r\n\r\n", &utf_16] {
        site.write("p", saved);
        assert_eq!(secrets(&site.valid())[0].login.password.as_deref(), Some(&b"a b"[..]));
    }
    for (saved, fault) in [(&b"\n"[..], "is empty"), (b"a\nb", "several"), (b"caf\xe9", "UTF-8")] {
        site.write("p", saved);
        site.fails_with(&[fault]);
    }
}

#[test]
fn spaces_and_quotes_around_a_secret_are_warned_of() {
    let site = Fixture::new();
    site.configure(export("tls://n", "user = 'me'\npassword_file = 'p'"));
    for (saved, is_warned_of) in [("hunter2 \r\n", true), ("\"hunter2\"", true), ("a 'b'", false)] {
        site.write("p", saved);
        let warnings = site.findings(Severity::Warning, now()).concat();
        assert_eq!(warnings.contains("sent as part of the secret"), is_warned_of, "{saved}");
        assert!(!warnings.contains(SECRET));
    }
}

#[test]
fn every_login_to_http_becomes_headers_of_which_none_can_change_the_request() {
    let site = Fixture::new();
    let headers = |more| {
        let all =
            secrets(&site.configure(export("https://db", more)).valid()).remove(0).login.headers;
        Vec::from_iter(all.iter().map(|(name, value)| format!("{name}={value}")))
    };
    site.write("p", "open sesame\n");
    site.write("t", " abc \r\n");
    site.write("h", "# ours\r\nX-Key:  a: b \r\n\r\n");
    // RFC 7617, 2.
    let basic = "Authorization=Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==";
    assert_eq!(headers("user = 'Aladdin'\npassword_file = 'p'"), [basic]);
    let both = "token_file = 't'\nheaders_file = 'h'";
    assert_eq!(headers(both), ["Authorization=Bearer abc", "X-Key=a: b"]);
    for (text, fault) in [
        ("A: b\rGET / HTTP/1.1", "h:2: is no header"),
        ("A: b\x0bc", "printable"),
        ("A : b", "is no header"),
        ("content-LENGTH: 0", "writes"),
        ("Host: other", "writes"),
        ("authorization: x", "given already"),
        ("", "has no header"),
        (&String::from_iter((0..32).map(|n| format!("A{n}: b\n"))), "up to 32"),
        (&format!("A: {}", "b".repeat(9000)), "more than 8192 bytes"),
    ] {
        site.write("h", text);
        site.fails_with(&[fault]);
    }
}

#[test]
fn more_secrets_than_the_signer_has_room_for_are_refused() {
    let site = Fixture::new();
    site.write("t", "t".repeat(8000));
    let link = |n: usize| export(["tls://n", "https://db"][n % 2], "token_file = 't'");
    let all = (0..13).map(|n| link(n).replace("lake", &format!("e{n}")));
    site.configure(String::from_iter(all)).fails_with(&["logins and keys take more"]);
}

#[test]
fn nats_credentials_give_a_jwt_or_a_public_key_and_keep_the_seed_from_the_link() {
    let site = Fixture::new();
    site.configure(export("tls://n", "credentials_file = 'c'"));
    let file = format!(
        "-----BEGIN NATS USER JWT-----\r\neyJ0.eyJq.c2ln\r\n------END NATS USER JWT------\r\n\r\n\
         NKEYs are sensitive. Keep them so.\r\n\r\n\
         -----BEGIN USER NKEY SEED-----\r\n{SEED}\r\n------END USER NKEY SEED------\r\n"
    );
    for (text, jwt, key) in [(&*file, Some("eyJ0.eyJq.c2ln"), None), (SEED, None, Some(NKEY))] {
        site.write("c", text);
        let LinkSecrets { login, nats_seed, .. } = secrets(&site.valid()).remove(0);
        assert_eq!((login.nats_jwt.as_deref(), login.nats_public_key.as_deref()), (jwt, key));
        assert!(!contains(&login.encode(), &nats_seed.unwrap()));
    }
    site.write("c", file.replace("SUAC", "SUAD"));
    site.fails_with(&["no user's seed"]);
    site.write("c", file.replace("eyJq.", "eyJq\n."));
    site.fails_with(&["JWT is damaged"]);
}

#[test]
fn what_config_pull_writes_gives_the_same_links() {
    let site = Fixture::new();
    site.write("secret", SECRET);
    let all = [
        bridge(
            "mqtt://hub.example.com",
            "private_host = true\nuser = 'me'\npassword_file = 'secret'\nstatus_topic = false\n\
             remote_status_topic = 's'\nmqtt_version = '3.1.1'\nclean_session = true\n\
             in = ['a', { topic = 'b/#', qos = 0, local_prefix = 'l/', remote_prefix = 'r/' }]",
        ),
        export("tls://n", "token_file = 'secret'\nserver_name = 'x'\ntls_first = true"),
        export("https://db/in?a=b", "batch_bytes = 2000\nalpn = 'http/1.1'")
            .replace("lake", "hook"),
    ];
    let before = site.configure(all.concat()).valid().settings;
    site.add(files_of(&before, "."));
    ["links/up.password", "links/lake.token"].iter().for_each(|path| site.write(path, SECRET));
    assert_eq!(site.valid().settings.links, before.links);
}

#[test]
fn what_config_pull_writes_names_every_secret_of_a_link_and_no_other() {
    let site = Fixture::new();
    site.write("links/lake.password", SECRET);
    site.write("links/lake.token", SECRET);
    site.write("links/lake.headers", "X-Key: 1");
    let headers = "headers_file = 'links/lake.headers'";
    for login in [
        format!("token_file = 'links/lake.token'\n{headers}"),
        format!("user = 'me'\npassword_file = 'links/lake.password'\n{headers}"),
        "user = 'me'".into(),
    ] {
        let before = site.configure(export("https://db", &login)).valid();
        site.add(files_of(&before.settings, "."));
        assert!(secrets(&site.valid()) == secrets(&before), "{login}");
    }
}

#[test]
fn an_image_asks_for_as_many_instances_as_its_links_need() {
    let exports = (0..3).map(|n| export("http://db", "").replace("lake", &format!("e{n}")));
    let settings = String::from_iter(exports) + &bridge("mqtt://hub", "");
    let entries = Fixture::new().configure(settings).valid().entries();
    let asked = entries.iter().filter(|(name, _)| name.ends_with("-instances"));
    assert!(asked.eq([&("blob/export-http-instances".into(), vec![3])]));
}

#[test]
fn links_on_a_store_in_memory_are_warned_of() {
    let settings = bridge("mqtt://hub", "[storage]\nmode = 'memory'");
    let warnings = Fixture::new().configure(settings).findings(Severity::Warning, now());
    assert!(warnings.iter().any(|it| it.contains("lost at a reboot")), "{warnings:?}");
}

#[test]
fn a_blob_with_a_link_that_the_settings_file_could_not_give_is_refused() {
    let good = Fixture::new().configure(export("http://10.0.0.1/in", "")).valid().settings;
    let changes: [fn(&mut Settings); 6] = [
        |it| it.links.all[0].endpoints[0].path += "\r\nX: y",
        |it| it.links.all[0].endpoints.clear(),
        |it| {
            let public = bulkhead_settings::Host::Address([192, 0, 2, 9].into());
            it.links.all[0].endpoints[0].destination.host = public;
        },
        |it| it.links.all[0].number = 8,
        |it| it.links.all[0].login.secrets = vec![LoginSecret::NatsCredentials],
        |it| {
            it.links
                .all
                .push(bulkhead_settings::Link { name: "b".into(), ..it.links.all[0].clone() })
        },
    ];
    for change in changes {
        let mut settings = good.clone();
        change(&mut settings);
        assert!(settings.to_blob().is_err());
    }
}
