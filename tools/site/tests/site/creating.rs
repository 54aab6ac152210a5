//! New sites and new clients.

use bulkhead_site::{Findings, init, issue};

use crate::fixture::{AUTHORITY, Fixture, P256, now};

/// Gives the errors.
fn try_issue(site: &Fixture, names: &[&str]) -> Result<(), String> {
    let (names, mut findings) =
        (Vec::from_iter(names.iter().map(|&n| n.into())), Findings::default());
    let files = issue(site, &names, 10, now(), &mut findings);
    files
        .map(|files| site.add(files))
        .ok_or_else(|| findings.iter().map(|f| f.to_string()).collect())
}

#[test]
fn new_certificates_pass_strict_verification_even_on_a_slow_clock() {
    let site = Fixture::new();
    try_issue(&site, &["k\u{fc}che"]).unwrap();
    let earlier = now().unix_timestamp() - 23 * 3600;
    let verify = format!("verify -x509_strict -check_ss_sig -attime {earlier} -CAfile ca.crt");
    site.openssl(&format!(
        "{verify} -purpose sslclient clients/k\u{fc}che.crt clients/operator.crt"
    ));
    site.openssl(&format!("{verify} -purpose sslserver -verify_hostname localhost server.crt"));
    site.openssl(&format!("{verify} -verify_ip 127.0.0.1 server.crt"));
    assert_eq!(site.openssl("pkey -in control.key -pubout"), site.bytes("control.pub"));
}

#[test]
fn days_set_a_certificates_life() {
    let site = Fixture::new();
    try_issue(&site, &["brief"]).unwrap();
    let end = site.openssl("x509 -in clients/brief.crt -noout -enddate -dateopt iso_8601");
    let expected = (now() + time::Duration::days(10)).date();
    assert!(String::from_utf8(end).unwrap().contains(&expected.to_string()));
}

#[test]
fn exactly_the_keys_are_secret() {
    let files = init(&[], 1, now()).unwrap();
    assert_eq!(files.len(), 13);
    assert!(files.iter().all(|file| file.is_secret == file.contents.contains("PRIVATE KEY")));
}

#[test]
fn hosts_become_the_servers_names() {
    let site = Fixture::new();
    assert!(site.valid().names_only_this_host());
    let hosts = ["MQTT.Example.com.", "*.example.org", "203.0.113.7", "::1"].map(String::from);
    site.add(init(&hosts, 100, now()).unwrap());
    let checked = site.valid();
    let names = ["mqtt.example.com", "*.example.org", "203.0.113.7", "::1"];
    assert_eq!(checked.server_certificate.hosts(), names);
    assert!(!checked.names_only_this_host());
    for wrong in ["", "a b", "example.com:8883", "mqtts://a", "10.0.0.256", "b\u{fc}ro.example"] {
        assert!(init(&[wrong.into()], 1, now()).is_err(), "{wrong}");
    }
}

#[test]
fn an_authority_made_by_openssl_issues_too() {
    let site = Fixture::new();
    let subject = "/DC=com/DC=example/O=Plant+OU=North/CN=Root";
    for (number, key) in [P256, "ed25519", "rsa:2048"].into_iter().enumerate() {
        site.sign("ca", subject, "ca", key, AUTHORITY);
        site.write("ca.key", site.openssl("pkey -in ca.key -outform der"));
        try_issue(&site, &[&number.to_string()]).unwrap();
        site.openssl(&format!("verify -x509_strict -CAfile ca.crt clients/{number}.crt"));
    }
}

#[test]
fn one_bad_name_issues_nothing() {
    let (site, long) = (Fixture::new(), "x".repeat(65));
    for name in ["", "../x", "/x", "a\\b", "..", "a+", "$a", "#", "a*", "a\n", " a", &long, "good"]
    {
        assert!(try_issue(&site, &["good", name]).unwrap_err().contains("cannot issue"), "{name}");
    }
    assert!(try_issue(&site, &["good", "backend"]).unwrap_err().contains("already exists"));
    try_issue(&site, &["good", "sensor.7 east", &long[1..]]).unwrap();
}

#[test]
fn issuing_needs_the_authoritys_own_key() {
    let site = Fixture::new();
    site.join("ca.key", &["server.key"]);
    assert!(try_issue(&site, &["a"]).unwrap_err().contains("ca.key: the key does not match"));
    site.remove("ca.key");
    assert!(try_issue(&site, &["a"]).unwrap_err().contains("ca.key: does not exist"));
}
