//! Chains, authorities and dates.

use bulkhead_site::Severity;
use time::Duration;

use crate::fixture::{AUTHORITY, CLIENT, Fixture, P256, SERVER, now};

fn with_intermediate() -> Fixture {
    let site = Fixture::new();
    site.sign("middle", "/CN=middle", "ca", P256, AUTHORITY);
    site.sign("server", "/CN=leaf", "middle", P256, SERVER);
    site.join("leaf.crt", &["server.crt"]);
    site
}

#[test]
fn a_chain_in_order_is_kept_without_its_repeats() {
    let site = with_intermediate();
    site.join("server.crt", &["leaf.crt", "leaf.crt", "middle.crt"]);
    let checked = site.valid();
    assert_eq!(checked.settings.tls.servers[0].certificate_chain.len(), 2);
    assert_eq!(checked.server_authority_file.as_deref(), Some("ca.crt"));
}

#[test]
fn a_chain_out_of_order_is_a_fault() {
    let site = with_intermediate();
    for order in [&["middle.crt", "leaf.crt"][..], &["leaf.crt", "ca.crt", "middle.crt"]] {
        site.join("server.crt", order);
        site.fails_with(&["server.crt:", "out of order"]);
    }
}

#[test]
fn an_issuer_is_never_believed_by_its_name_alone() {
    let site = with_intermediate();
    site.sign("twin", "/CN=middle", "ca", P256, AUTHORITY);
    site.openssl("req -new -key server.key -subj /CN=leaf -out leaf.csr");
    for (hash, cause) in [("sha224", "cannot be verified"), ("sha512", "did not issue")] {
        let signer = "-CA twin.crt -CAkey twin.key";
        site.openssl(&format!("x509 -req -in leaf.csr {signer} -{hash} -out forged.crt"));
        site.join("server.crt", &["forged.crt", "middle.crt"]);
        site.fails_with(&["server.crt:", cause]);
    }
}

#[test]
fn a_chain_with_sha_512_or_p_521_is_verified() {
    let site = with_intermediate();
    site.openssl("req -new -key server.key -subj /CN=leaf -out leaf.csr");
    for (curve, hash) in [("384", "sha512"), ("521", "sha256"), ("521", "sha512")] {
        for stem in ["middle", "twin"] {
            site.sign(stem, "/CN=middle", "ca", &P256.replace("256", curve), AUTHORITY);
        }
        let signer = "-CA middle.crt -CAkey middle.key";
        site.openssl(&format!("x509 -req -in leaf.csr {signer} -{hash} -out leaf.crt"));
        site.join("server.crt", &["leaf.crt", "middle.crt"]);
        site.valid();
        site.join("server.crt", &["leaf.crt", "twin.crt"]);
        site.fails_with(&["server.crt:", "did not issue"]);
    }
}

#[test]
fn dates_are_checked_and_expiry_is_announced() {
    let site = Fixture::new();
    let on_day = |severity, day| site.findings(severity, now() + Duration::days(day)).concat();
    assert!(on_day(Severity::Warning, 90).contains("expires on"));
    assert_eq!(on_day(Severity::Error, 99), "");
    assert!(on_day(Severity::Error, 101).starts_with("server.crt:1"));
    assert!(on_day(Severity::Error, 101).contains("has expired, so the operator has no way in"));
    assert!(on_day(Severity::Error, 20_000).contains("ca.crt:1"));
    assert!(on_day(Severity::Error, -2).contains("not valid before"));
}

#[test]
fn every_client_authority_must_be_one() {
    let site = Fixture::new();
    site.sign("other", "/CN=other", "other", "ed25519", AUTHORITY);
    site.sign("mute", "/CN=mute", "mute", P256, "basicConstraints=CA:TRUE\nkeyUsage=cRLSign");
    site.configure("tls.client_ca = 'all.crt'").join("all.crt", &["other.crt", "ca.crt"]);
    assert_eq!(site.valid().settings.tls.client_authorities.len(), 2);
    for impostor in ["clients/backend.crt", "mute.crt"] {
        site.join("all.crt", &["ca.crt", impostor]);
        site.fails_with(&["all.crt:", "no certificate authority"]);
    }
}

#[test]
fn the_operators_certificate_must_suit_the_client_authorities() {
    let site = Fixture::new();
    site.sign("other", "/CN=other", "other", P256, AUTHORITY);
    site.configure("tls.client_ca = 'other.crt'").fails_with(&["operator.crt", "no way in"]);
    site.sign("clients/operator", "/CN=operator", "other", P256, CLIENT);
    site.valid();
    site.sign("clients/operator", "/CN=operator", "other", P256, SERVER);
    site.fails_with(&["operator.crt", "clientAuth"]);
}

#[test]
fn an_operators_certificate_may_be_kept_elsewhere() {
    let site = Fixture::new();
    site.remove("clients/operator.crt");
    site.valid();
    assert!(site.findings(Severity::Warning, now()).concat().contains("operator.crt"));
}

#[test]
fn a_clients_certificate_cannot_be_the_servers() {
    let settings = "tls = { certificate = 'clients/backend.crt', key = 'clients/backend.key' }";
    Fixture::new().configure(settings).fails_with(&["backend.crt", "serverAuth"]);
}

#[test]
fn the_authoritys_key_stays_out_of_an_image_under_any_name() {
    let site = Fixture::new();
    site.join("server.crt", &["ca.crt"]);
    site.join("server.key", &["ca.key"]);
    site.fails_with(&["server.crt", "never enter an image"]);
}

#[test]
fn a_login_with_a_certificate_of_version_1_is_refused_by_name() {
    let site = Fixture::new();
    // Whether OpenSSL makes one depends on its release, so the version is patched.
    let mut der = site.openssl("x509 -in clients/backend.crt -outform der");
    let version = der.windows(5).position(|it| it == [0xa0, 3, 2, 1, 2]).unwrap();
    der[version + 4] = 0;
    site.write("old.crt", der);
    let fault = bulkhead_site::credentials(&site, "old.crt", "clients/backend.key").err().unwrap();
    assert!(fault.to_string().contains("X.509 version 1"), "{fault}");
}

#[test]
fn only_a_self_signed_client_can_be_listed_and_the_list_makes_no_operator() {
    let site = Fixture::new();
    assert_eq!(site.valid().settings.tls.exceptions, Default::default());
    site.configure("tls.self_signed_clients = 'listed.crt'");
    site.sign("listed", "/CN=pump", "ca", P256, CLIENT);
    site.fails_with(&["listed.crt", "is not self-signed"]);
    site.sign("listed", "/CN=pump", "listed", P256, SERVER);
    site.fails_with(&["listed.crt", "clientAuth"]);
    site.sign("listed", "/CN=operator", "listed", "ec -pkeyopt ec_paramgen_curve:P-521", CLIENT);
    let tls = site.valid().settings.tls;
    assert_eq!(tls.authority_marks().len(), 2 * bulkhead_settings::MARK_BYTES);
    site.join("clients/operator.crt", &["listed.crt"]);
    site.fails_with(&["clients/operator.crt", "no way in"]);
}

#[test]
fn an_authority_with_p_521_vouches_for_clients() {
    let site = Fixture::new();
    site.sign(
        "factory",
        "/CN=Factory",
        "factory",
        "ec -pkeyopt ec_paramgen_curve:P-521",
        AUTHORITY,
    );
    site.sign("pump", "/CN=pump", "factory", P256, CLIENT);
    site.join("both.crt", &["ca.crt", "factory.crt"]);
    let tls = site.configure("tls.client_ca = 'both.crt'").valid().settings.tls;
    let chain = bulkhead_site::certificates(&site, "pump.crt").unwrap();
    assert!(bulkhead_site::path_under(&chain, &tls.client_authorities, now()).is_some());
}
