//! Algorithms, client certificates, and servers that are not what a link expects.

use std::time::Duration;

use bulkhead_connector_tls::{HANDSHAKE_TIMEOUT, State};
use bulkhead_ipc::{Delivery, Discontinuity};
use bulkhead_settings::KeyKind;
use rustls::crypto::ring::kx_group;
use rustls::{HandshakeKind, version};

use crate::pki::{Authority, KEY_KINDS, named};
use crate::rig::{Rig, Server, Site, VERSIONS, accept, instance, output_of, root};

#[test]
fn every_suite_carries_data_and_nothing_stays_in_tls_client() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    for suite in Server::of(&authority, &version::TLS13).provider.cipher_suites {
        let mut server = Server::with_suite(&authority, suite);
        if format!("{suite:?}").contains("RSA") {
            server.credentials = authority.issue(named("hub"), KeyKind::Rsa);
        }
        let mut server = rig.connect(0, server.accept());
        rig.assert_carries_data(0, &mut server);
        assert_eq!(rig.client.counter("handshakes_under_way"), 0);
    }
    assert_eq!(rig.client.counter("established"), 9);
}

#[test]
fn every_kind_of_key_serves_on_both_sides_in_both_versions() {
    for kind in KEY_KINDS {
        let authority = Authority::new("root", kind, None);
        let mut site = Site::trusting(&authority);
        site.certify(0, &Authority::new("line", KeyKind::EcdsaP256, Some(&authority)), kind);
        let mut rig = Rig::new(&site);
        for version in VERSIONS {
            let mut server = Server { version, ..Server::new(authority.issue(named("hub"), kind)) };
            server.client_authority = Some(authority.chain[0].clone());
            let mut server = rig.connect(0, server.accept());
            rig.assert_carries_data(0, &mut server);
            assert_eq!(server.peer_certificates().unwrap().len(), 2);
        }
    }
}

#[test]
fn a_transcript_longer_than_the_ring_is_signed_and_links_are_paced_but_not_refused() {
    let authority = root();
    let mut site = Site::trusting(&authority);
    site.certify(0, &authority, KeyKind::EcdsaP256);
    let mut rig = Rig::new(&site);
    let mut server = Server::of(&authority, &version::TLS12);
    server.credentials.chain.push(vec![0; 20_000].into());
    server.client_authority = Some(authority.chain[0].clone());
    let config = server.config();
    for _ in 0..12 {
        rig.connect(0, accept(config.clone()));
        assert_eq!(rig.stream(0).state(), State::Open);
    }
    assert!(rig.signer.borrow().as_ref().unwrap().context.now > rig.now());
}

#[test]
fn a_server_may_ask_for_another_group_and_send_single_bytes() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    let mut server = Server::of(&authority, &version::TLS13);
    server.provider.kx_groups = vec![kx_group::SECP384R1];
    let mut config = server.config();
    (config.max_fragment_size, rig.segment_bytes) = (Some(64), 1);
    let mut server = rig.connect(0, accept(config));
    assert_eq!(server.handshake_kind(), Some(HandshakeKind::FullWithHelloRetryRequest));
    rig.assert_carries_data(0, &mut server);
}

#[test]
fn the_server_is_told_its_name_and_the_protocol() {
    let authority = root();
    let mut site = Site::trusting(&authority);
    site.tls(0).alpn = Some("mqtt".into());
    let mut config = Server::of(&authority, &version::TLS13).config();
    config.alpn_protocols = vec![b"mqtt".into()];
    let mut rig = Rig::new(&site);
    let server = rig.connect(0, accept(config.clone()));
    assert_eq!(
        (server.server_name(), server.alpn_protocol()),
        (Some("localhost"), Some(&b"mqtt"[..]))
    );
    config.alpn_protocols = vec![b"h2".into()];
    rig.connect(0, accept(config));
    rig.assert_fails(0, "check `alpn`");
}

#[test]
fn a_server_that_wants_a_certificate_or_refuses_the_links_is_explained() {
    let (authority, stranger) = (root(), Authority::new("other", KeyKind::EcdsaP256, None));
    let mut site = Site::trusting(&authority);
    site.add("localhost", &authority.chain[0]);
    site.certify(1, &stranger, KeyKind::EcdsaP256);
    let mut rig = Rig::new(&site);
    for version in VERSIONS {
        for (link, words) in
            [(0, "wants a client certificate"), (1, "does not trust its authority")]
        {
            let mut server = Server::of(&authority, version);
            server.client_authority = Some(authority.chain[0].clone());
            rig.connect(link, server.accept());
            rig.assert_fails(link, words);
        }
    }
}

#[test]
fn a_server_without_tls_is_explained() {
    let mut rig = Rig::new(&Site::trusting(&root()));
    let answers: [(&[u8], _); 4] = [
        (b"HTTP/1.1 400 Bad Request\r\n", "plain HTTP"),
        (b"INFO {}\r\n", "`tls_first`"),
        (&[0x20, 2, 0, 1], "does not speak TLS"),
        (&[21, 3, 1, 0, 2, 2, 70], "neither TLS 1.3 nor TLS 1.2"),
    ];
    for (answer, words) in answers {
        rig.begin(0);
        rig.deliver(0, answer);
        rig.assert_fails(0, words);
    }
    rig.begin(0);
    rig.stream(0).receive_end();
    rig.settle();
    rig.assert_fails(0, "may not speak TLS");
    assert_eq!(rig.client.counter("handshakes_under_way"), 0);
}

#[test]
fn servers_that_stall_or_never_stop_hold_up_no_other_link() {
    let authority = root();
    let mut site = Site::trusting(&authority);
    (1..4).for_each(|_| site.add("localhost", &authority.chain[0]));
    let mut rig = Rig::new(&site);
    (0..3).for_each(|link| rig.begin(link));
    // Each begins a ServerHello of 65,000 bytes.
    let record = |body: &[u8]| [&[22, 3, 3], &(body.len() as u16).to_be_bytes()[..], body].concat();
    rig.deliver(1, &record(&[2, 0, 0xfd, 0xe8]));
    rig.deliver(2, &record(&[2, 0, 0xfd, 0xe8]));
    rig.deliver(2, &record(&[0; 16_000]).repeat(4));
    rig.assert_fails(2, "longer than 48 KiB");
    rig.begin(2);
    rig.deliver(2, &record(&[2, 0, 0xfd, 0xe8]));
    rig.deliver(2, &record(&[0]).repeat(300));
    rig.assert_fails(2, "longer than");

    let mut server = rig.connect(3, Server::of(&authority, &version::TLS13).accept());
    rig.wait(HANDSHAKE_TIMEOUT - Duration::from_millis(1));
    assert_eq!(rig.client.counter("handshakes_under_way"), 2);
    rig.wait(Duration::from_millis(1));
    rig.assert_fails(0, "did not answer the TLS handshake in 30 s");
    rig.assert_fails(1, "did not finish");
    assert_eq!(rig.client.counter("handshakes_under_way"), 0);
    rig.assert_carries_data(3, &mut server);
}

#[test]
fn no_changed_byte_of_a_servers_handshake_is_taken() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    for version in VERSIONS {
        let config = Server::of(&authority, version).config();
        // The version in the first record's header is not protected, and means nothing.
        for at in (3..600).step_by(13) {
            let mut server = accept(config.clone());
            rig.begin(0);
            server.read_tls(&mut &rig.take_ciphertext(0)[..]).unwrap();
            server.process_new_packets().unwrap();
            let mut flight = output_of(&mut server);
            let is_version = |at: usize| {
                (1..3).any(|it| {
                    flight[at - it..].starts_with(&[flight[at - it], 3, 3])
                        && (20..24).contains(&flight[at - it])
                })
            };
            if at >= flight.len() || is_version(at) {
                continue;
            }
            flight[at] ^= 0x10;
            rig.deliver(0, &flight);
            rig.server_error = None;
            rig.exchange(0, &mut server);
            assert_ne!(rig.stream(0).state(), State::Open, "byte {at}");
        }
    }
}

#[test]
fn the_connector_can_name_only_a_links_own_destinations() {
    let mut rig = Rig::new(&Site::trusting(&root()));
    for (link, destination) in [(1, 0), (0, 1)] {
        rig.tls.begin(0, instance(link), destination, rig.now());
        rig.settle();
        rig.assert_fails(0, "settings");
        assert!(rig.stream(0).ciphertext().is_empty());
    }
}

#[test]
fn a_restart_or_new_settings_end_handshakes_and_no_established_stream() {
    let authority = root();
    let mut site = Site::trusting(&authority);
    site.add("localhost", &authority.chain[0]);
    let mut rig = Rig::new(&site);
    let server = || Server::of(&authority, &version::TLS13).accept();
    let mut established = rig.connect(0, server());
    rig.begin(1);
    rig.client.restart(site.links.clone());
    rig.settle();
    rig.assert_fails(1, "restarted");

    rig.begin(1);
    rig.client.reconfigure(site.links.clone(), Delivery::default());
    rig.exchange(1, &mut server());
    assert_eq!(rig.stream(1).state(), State::Open);
    rig.begin(1);
    site.links.authorities[1].clear();
    rig.client.reconfigure(site.links.clone(), Delivery::default());
    rig.exchange(1, &mut server());
    rig.assert_fails(1, "settings changed");
    rig.assert_carries_data(0, &mut established);
    rig.connect(1, server());
    rig.assert_fails(1, "unknown authority");
}

#[test]
fn a_signer_that_hangs_fails_the_handshake_and_serves_the_next_when_it_is_back() {
    let authority = root();
    let mut site = Site::trusting(&authority);
    site.certify(0, &authority, KeyKind::EcdsaP256);
    let mut rig = Rig::new(&site);
    let mut server = Server::of(&authority, &version::TLS12);
    server.credentials.chain.push(vec![0; 20_000].into());
    server.client_authority = Some(authority.chain[0].clone());
    let config = server.config();
    let signer = rig.signer.take();
    rig.connect(0, accept(config.clone()));
    rig.assert_fails(0, "signer did not sign");
    rig.signer.replace(signer);
    let mut server = rig.connect(0, accept(config));
    rig.assert_carries_data(0, &mut server);
}

#[test]
fn nothing_is_sent_under_the_keys_of_a_snapshot() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    rig.connect(0, Server::of(&authority, &version::TLS13).accept());
    rig.stream(0).send(b"a reading");
    rig.context.discontinuity = Some(Discontinuity::NewGeneration);
    rig.tls.poll(&mut rig.context);
    rig.stream(0).send(b"another");
    rig.stream(0).close();
    rig.assert_fails(0, "snapshot");
    assert!(rig.stream(0).ciphertext().is_empty() && rig.tls.has_retired_a_key());
}
