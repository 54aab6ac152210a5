//! Listeners of every kind, the password file, and revocation lists.

use bulkhead_settings::{Login, Scheme, decode_users};
use bulkhead_site::{Severity, change_password};

use crate::fixture::{AUTHORITY, Fixture, P256, SERVER, now, resaved};

const PASSWORD_LISTENER: &str = "listener = [{}, { port = 8884, login = 'password' }]";

fn line(name: &str, scheme: &str) -> String {
    format!("{name}:{scheme}$c2FsdHNhbHRzYWx0${}==\n", "A".repeat(86))
}

#[test]
fn a_listener_that_is_unsafe_or_makes_no_sense_is_named() {
    let site = Fixture::new();
    let plain = "transport = 'tcp', login = 'anonymous'";
    for (keys, words) in [
        (format!("{plain}, allow_from = ['0.0.0.0/0']"), "allow_everyone"),
        (format!("{plain}, allow_from = ['0.0.0.0/1', '128.0.0.0/1']"), "allow_everyone"),
        (format!("{plain}, allow_from = ['2000::/3']"), "allow_everyone"),
        (format!("{plain}, allow_from = ['10.0.0.0/8'], key = 'a'"), "has no TLS"),
        ("transport = 'ws', allow_from = ['10.0.0.0/8']".into(), "only TLS has certificates"),
        ("login = 'anonymous', role = 'operator'".into(), "only a certificate"),
        ("login = 'password'".into(), "bulkhead user add"),
        ("proxy_from = ['::/0']".into(), "claim any address"),
        ("certificate = 'server.crt'".into(), "both certificate and key"),
        ("allow_origins = ['https://a']".into(), "only WebSockets"),
        ("transport = 'wss', allow_origins = ['https://a/']".into(), "no path"),
        ("transport = 'wss', allow_origins = ['https://*.a']".into(), "no path or *"),
        ("transport = 'wss', allow_origins = ['null']".into(), "any page can take"),
    ] {
        site.configure(format!("listener = [{{}}, {{ port = 1, {keys} }}]")).fails_with(&[words]);
    }
    site.configure("role.operator.members = ['operator', 'password:a']")
        .fails_with(&["only a cert"]);
    site.configure("role.a.members = ['address:2001:DB8::0:1']")
        .fails_with(&["address:2001:db8::1"]);
    site.configure("listener = [{ transport = 'wss' }]").fails_with(&["no way in"]);
    let open = format!("{plain}, allow_from = ['0.0.0.0/0'], allow_everyone = true");
    site.configure(format!("listener = [{{}}, {{ port = 1, {open} }}]")).valid();
    let any_page = "listener = [{}, { port = 1, transport = 'wss', allow_origins = ['*'] }]";
    assert_eq!(site.configure(any_page).valid().settings.listeners[1].allow_origins, ["*"]);
}

#[test]
fn a_listener_has_its_own_certificate_and_its_proxies_pass_the_syn() {
    let site = Fixture::new();
    site.sign("other", "/CN=other", "ca", "rsa:2048", SERVER);
    let text = "[[listener]]\n[[listener]]\nport = 443\ncertificate = 'other.crt'\nkey = 'other.key'\n\
        allow_from = ['192.0.2.0/24']\nproxy_from = ['10.0.0.1']";
    let settings = site.configure(text).valid().settings;
    let listener = &settings.listeners[1];
    assert_eq!((listener.tls_server, settings.tls.servers.len()), (Some(1), 2));
    assert_eq!(
        settings.netstack_part().listeners[1].allow_from,
        [listener.allow_from[0], listener.proxy_from[0]]
    );
}

#[test]
fn a_member_is_one_kind_of_login_only() {
    let text = "role.a.members = ['*']\nrole.b.members = ['password:x', 'address:10.*']";
    let broker = Fixture::new().configure(text).valid().settings.broker;
    let role = |login, name| {
        broker.role_naming(login, name).map(|it| &*broker.roles[usize::from(it)].name)
    };
    assert_eq!(role(Login::Certificate, "password:x"), Some("a"));
    assert_eq!([role(Login::Password, "x"), role(Login::Address, "10.0.0.1")], [Some("b"); 2]);
    assert_eq!([role(Login::Password, "backend"), role(Login::Anonymous, "")], [None; 2]);
}

#[test]
fn a_password_file_is_read_however_it_was_saved() {
    let site = Fixture::new();
    site.configure(PASSWORD_LISTENER);
    let text = format!("# users\n\n{}{}", line("zoë b", "$7$101"), line("al", "$6"));
    for saved in resaved(&text) {
        site.write("passwords", saved);
        let secret = site.valid().passwords;
        let users = decode_users(&secret).unwrap().into_iter().map(|it| (it.name, it.scheme));
        let pbkdf2 = Scheme::Pbkdf2 { iterations: 101.try_into().unwrap() };
        assert_eq!(Vec::from_iter(users), [("al", Scheme::Sha512), ("zoë b", pbkdf2)]);
    }
}

#[test]
fn a_bad_line_is_named_and_never_quoted() {
    let site = Fixture::new();
    site.configure(PASSWORD_LISTENER);
    for (second, words) in [
        ("b:hunter2".into(), "mosquitto_passwd -U"),
        ("hunter2".into(), "a colon"),
        ("b:$argon2id$v=19$hunter2".into(), "argon2id"),
        ("b:$6$hunter2$AAAA".into(), "damaged"),
        (line("b", "$7$250001"), "iterations"),
        (line("b", "$argon2id$v=16$m=64,t=1,p=1"), "version 19"),
        (line("b", "$argon2id$v=19$m=131073,t=2,p=1"), "m times t at most 262144"),
        (line("b", "$argon2id$v=19$m=64,t=0,p=1"), "valid costs"),
        (line("b", "$argon2id$v=19$m=64,t=1,p=9"), "valid costs"),
        ("b:$argon2id$v=19$m=64,t=1,p=1$c2FsdHNhbHQ$AAAAAAAA".into(), "damaged"),
        (line("a", "$6"), "line 1 too"),
    ] {
        site.write("passwords", line("a", "$6") + &second);
        site.fails_with(&["passwords:2", words]);
        assert!(!site.findings(Severity::Error, now()).concat().contains("hunter2"));
    }
}

#[test]
fn a_change_of_one_user_keeps_every_other_line() {
    let site = Fixture::new();
    let others = format!("# ours\n{}", line("a", "$6"));
    site.configure(PASSWORD_LISTENER).write("passwords", &others);
    for (password, was_known) in [(Some(&b"one"[..]), false), (Some(b"two"), true), (None, true)] {
        let change = change_password(&site, "b", password).unwrap();
        assert!(change.was_known == was_known && change.file.contents.starts_with(&others));
        site.add(vec![change.file]);
        assert_eq!(decode_users(&site.valid().passwords).unwrap().len(), 1 + password.iter().len());
    }
    for (name, password) in
        [("b", None), ("a:b", Some(&b"x"[..])), ("a\nb", Some(b"x")), ("c", Some(b""))]
    {
        assert!(change_password(&site, name, password).is_err(), "{name}");
    }
}

/// A list of version 1, which is what OpenSSL makes unless it is told to number its lists.
fn revoke(site: &Fixture, authority: &str, stem: &str) {
    site.write("index", "");
    site.write("ca.cnf", "[ca]\ndefault_ca = a\n[a]\ndatabase = index\ndefault_md = sha256\n");
    let ca = format!("ca -config ca.cnf -cert {authority}.crt -keyfile {authority}.key");
    site.openssl(&format!("{ca} -revoke {stem}.crt"));
    site.openssl(&format!("{ca} -gencrl -crldays 1 -out revoked.crl"));
}

#[test]
fn a_revocation_list_is_checked_and_only_warns_when_it_has_expired() {
    let site = Fixture::new();
    site.configure("tls.crl = 'revoked.crl'");
    revoke(&site, "ca", "clients/backend");
    let pem = site.text("revoked.crl");
    for saved in resaved(&pem).into_iter().chain([site.openssl("crl -in revoked.crl -outform der")])
    {
        site.write("revoked.crl", saved);
        assert_eq!(site.valid().settings.tls.revocations.certificates.len(), 1);
    }
    let later = now() + std::time::Duration::from_secs(3 * 86_400);
    assert_eq!(site.findings(Severity::Error, later), [""; 0]);
    assert!(site.findings(Severity::Warning, later).concat().contains("it still applies"));

    revoke(&site, "ca", "clients/operator");
    site.fails_with(&["operator.crt", "no way in"]);
    site.sign("real", "/CN=twin", "real", P256, AUTHORITY);
    site.sign("fake", "/CN=twin", "fake", P256, AUTHORITY);
    site.join("both.crt", &["ca.crt", "real.crt"]);
    revoke(&site, "fake", "fake");
    site.configure("tls = { crl = 'revoked.crl', client_ca = 'both.crt' }")
        .fails_with(&["not signed"]);
}

#[test]
fn only_a_site_with_argon2id_hashes_sets_memory_aside() {
    let site = Fixture::new();
    let extra_heap = || {
        let mut entries = site.valid().entries().into_iter();
        entries.find(|(name, _)| name == "blob/login-heap").map(|(_, kib)| kib)
    };
    let long_salt = format!("lamp:$7$1000${0}==${0}==\n", "A".repeat(86));
    site.configure(PASSWORD_LISTENER).write("passwords", &long_salt);
    assert_eq!(extra_heap(), None);

    let small = line("bell", "$argon2id$v=19$m=64,t=3,p=4");
    site.write("passwords", long_salt + &line("fan", "$argon2id$v=19$m=47104,t=1,p=1") + &small);
    assert_eq!(extra_heap(), Some(47_104_u32.to_le_bytes().into()));
    let bell = Scheme::Argon2id { memory_kib: 64, passes: 3, lanes: 4 };
    assert_eq!(decode_users(&site.valid().passwords).unwrap()[0].scheme, bell);
    let warnings = site.findings(Severity::Warning, now()).concat();
    assert!(warnings.contains("passwords:2") && warnings.contains("46 MiB"), "{warnings}");
}
