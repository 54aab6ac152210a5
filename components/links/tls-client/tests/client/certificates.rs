//! Which servers a link accepts, and what it says of the others.

use std::time::Duration;

use bulkhead_connector_tls::State;
use bulkhead_settings::{Host, KeyKind::EcdsaP256};
use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    NameConstraints, date_time_ymd,
};

use crate::pki::{Authority, Credentials, key, named};
use crate::rig::{Rig, Server, Site, VERSIONS, root};

fn for_names(names: &[&str]) -> CertificateParams {
    let names = CertificateParams::new(Vec::from_iter(names.iter().map(|&it| it.into()))).unwrap();
    let mut params = named("localhost");
    params.subject_alt_names = names.subject_alt_names;
    params
}

fn self_signed(mut params: CertificateParams) -> Credentials {
    let key = key(EcdsaP256);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Credentials { chain: vec![params.self_signed(&key).unwrap().into()], key }
}

#[test]
fn a_link_trusts_only_its_own_authorities() {
    let (own, other) = (root(), Authority::new("Other Root", EcdsaP256, None));
    let mut site = Site::trusting(&own);
    site.add("localhost", &other.chain[0]);
    let mut rig = Rig::new(&site);
    for version in VERSIONS {
        rig.connect(
            0,
            Server::of(&Authority::new("line", EcdsaP256, Some(&other)), version).accept(),
        );
        rig.assert_fails(0, "unknown authority, \"Other Root\"; name");
        let alert = rustls::Error::AlertReceived(rustls::AlertDescription::UnknownCA);
        assert_eq!(rig.server_error, Some(alert));
        rig.connect(1, Server::of(&other, version).accept());
        assert_eq!(rig.stream(1).state(), State::Open);
        rig.connect(0, Server::of(&root(), version).accept());
        rig.assert_fails(0, "not its signature");
    }
}

#[test]
fn the_certificate_must_have_the_name_or_the_address() {
    let authority = root();
    let mut site = Site::default();
    for host in ["hub.example.com", "192.0.2.7", "2001:db8::7", "192.0.2.8"] {
        site.add(host, &authority.chain[0]);
    }
    site.tls(3).server_name = Some(Host::Name("hub.example.com".into()));
    let mut rig = Rig::new(&site);
    let server = |names| Server::new(authority.issue(for_names(names), EcdsaP256)).accept();
    let right = [&["*.example.com"], &["192.0.2.7"], &["2001:db8::7"], &["hub.example.com"]];
    for (link, names) in (0..).zip(right) {
        let server = rig.connect(link, server(names));
        assert_eq!(rig.stream(link).state(), State::Open);
        assert_eq!(server.server_name().is_some(), link == 0 || link == 3);
    }
    rig.connect(0, server(&["example.com", "192.0.2.7"]));
    rig.assert_fails(0, "not for the name hub.example.com, but for example.com, 192.0.2.7; use");
    rig.connect(3, server(&["192.0.2.8", "a", "b", "c", "d"]));
    rig.assert_fails(3, "192.0.2.8, a, b and 2 more");
    rig.connect(1, server(&[]));
    rig.assert_fails(1, "no subjectAltName");
}

#[test]
fn dates_are_checked_and_shown_and_a_clock_that_is_not_set_is_named() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    let server = |start, end| {
        let mut params = named("hub");
        (params.not_before, params.not_after) =
            (date_time_ymd(start, 1, 2), date_time_ymd(end, 3, 4));
        Server::new(authority.issue(params, EcdsaP256)).accept()
    };
    rig.connect(0, server(2028, 2029));
    rig.assert_fails(0, "expired at 2029-03-04T00:00:00Z, and it is now 2030-01-01");
    rig.connect(0, server(2031, 2032));
    rig.assert_fails(0, "not valid before 2031-01-02");
    rig.client.context.unix_time_at_zero = Duration::ZERO;
    rig.connect(0, server(2029, 2031));
    rig.assert_fails(0, "clock is not set yet (it says 1970-01-01");
}

#[test]
fn a_self_signed_server_is_trusted_only_as_itself_with_its_name_and_its_dates() {
    let mut expired = named("hub");
    expired.not_after = date_time_ymd(2029, 1, 1);
    let mut constrained = named("hub");
    constrained.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("example.com".into())],
        excluded_subtrees: Vec::new(),
    });
    let cases = [
        (named("hub"), None),
        (for_names(&["other"]), Some("not for the name")),
        (expired, Some("expired")),
        (constrained, Some("self-signed")),
    ];
    for (params, words) in cases {
        let (listed, mut site) = (self_signed(params), Site::default());
        site.add("localhost", &listed.chain[0]);
        let mut rig = Rig::new(&site);
        let thief = Credentials { chain: listed.chain.clone(), key: key(EcdsaP256) };
        rig.connect(0, Server::new(listed).accept());
        if let Some(words) = words {
            rig.assert_fails(0, words);
            continue;
        }
        assert_eq!(rig.stream(0).state(), State::Open);
        rig.connect(0, Server::new(thief).accept());
        rig.assert_fails(0, "did not prove");
        rig.connect(0, Server::new(self_signed(named("hub"))).accept());
        rig.assert_fails(0, "self-signed");
    }
}

#[test]
fn a_devices_certificate_does_not_make_a_server() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    let mut params = named("device");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    rig.connect(0, Server::new(authority.issue(params, EcdsaP256)).accept());
    rig.assert_fails(0, "not for servers");

    let device = authority.issue(named("device"), EcdsaP256);
    let key = key(EcdsaP256);
    let forged = named("hub").signed_by(&key, &rcgen::Issuer::new(named("device"), device.key));
    let chain = vec![forged.unwrap().into(), device.chain[0].clone()];
    rig.connect(0, Server::new(Credentials { chain, key }).accept());
    rig.assert_fails(0, "is not valid");
}

#[test]
fn a_servers_text_stays_text_and_leaves_room_for_the_advice() {
    let mut rig = Rig::new(&Site::trusting(&root()));
    let name = format!("\x1b[2J\n\u{202e}{}", "x".repeat(1000));
    rig.connect(0, Server::of(&Authority::new(&name, EcdsaP256, None), VERSIONS[0]).accept());
    rig.assert_fails(0, "\"?[2J??xxx");
    assert!(rig.failure(0).ends_with("its intermediates"));
}
