//! Negotiation, handover and resumption.

use std::io::Write;
use std::time::Duration;

use bulkhead_protocol_net::stream::Ending;
use bulkhead_settings::KeyKind;
use rustls::crypto::ring::{ALL_KX_GROUPS, kx_group};
use rustls::crypto::{ActiveKeyExchange, SupportedKxGroup};
use rustls::{AlertDescription, Error, HandshakeKind, NamedGroup, version};

use crate::pki::{ClientOptions, KEY_KINDS, named, suites};
use crate::rig::Rig;

const HOUR: u64 = 60 * 60;

#[test]
fn every_suite_and_group_carries_data_and_key_updates() {
    let mut rig = Rig::new();
    for suite in suites() {
        for &group in ALL_KX_GROUPS {
            let mut options = rig.options("oven");
            options.provider.cipher_suites = vec![suite];
            options.provider.kx_groups = vec![group];
            let mut client = rig.connect(&options.trusting(&rig.authority)).unwrap();
            assert_eq!(rig.stream(&client).identity.as_deref(), Some("oven"));
            rig.assert_echoes(&mut client);
            client.tls.refresh_traffic_keys().unwrap();
            rig.assert_echoes(&mut client);
            client.tls.send_close_notify();
            rig.converse(&mut client).unwrap();
            assert!(client.tls.process_new_packets().unwrap().peer_has_closed());
        }
    }
    assert_eq!((rig.counter("handshakes_full"), rig.counter("handshake_bytes")), (9, 0));
}

#[test]
fn every_kind_of_server_key_signs() {
    for kind in KEY_KINDS {
        let mut rig = Rig::with(kind, &[]);
        let mut client = rig.connect_to(&rig.device("oven"), 1).unwrap();
        rig.assert_echoes(&mut client);
    }
}

/// Offers a share for a group that the server lacks.
#[derive(Debug)]
struct X448;

impl SupportedKxGroup for X448 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        Ok(Box::new(Self))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X448
    }
}

impl ActiveKeyExchange for X448 {
    fn complete(self: Box<Self>, _: &[u8]) -> Result<rustls::crypto::SharedSecret, Error> {
        panic!("the server chose a group that it lacks");
    }

    fn pub_key(&self) -> &[u8] {
        &[9; 56]
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X448
    }
}

#[test]
fn a_share_for_an_unknown_group_is_asked_for_again() {
    let mut rig = Rig::new();
    let mut options = rig.options("oven");
    options.provider.kx_groups = vec![&X448, kx_group::X25519];
    let mut client = rig.connect(&options.trusting(&rig.authority)).unwrap();
    assert_eq!(client.tls.handshake_kind(), Some(HandshakeKind::FullWithHelloRetryRequest));
    rig.assert_echoes(&mut client);
}

#[test]
fn a_client_with_nothing_in_common_is_told_so() {
    let mut rig = Rig::new();
    let (mut old, mut odd) = (rig.options("old"), rig.options("odd"));
    old.version = &version::TLS12;
    odd.provider.kx_groups = vec![&X448];
    for (options, alert, counter) in [
        (old, AlertDescription::ProtocolVersion, "refused_old_version"),
        (odd, AlertDescription::HandshakeFailure, "refused_incompatible"),
    ] {
        let refused = rig.connect(&options.trusting(&rig.authority)).err();
        assert_eq!((refused, rig.counter(counter)), (Some(Error::AlertReceived(alert)), 1));
    }
}

#[test]
fn alpn_selects_mqtt_and_ignores_a_list_without_it() {
    let mut rig = Rig::new();
    let mut config = rig.device("oven");
    config.alpn_protocols = vec![b"h2".to_vec(), b"mqtt".to_vec()];
    assert_eq!(rig.connect(&config).unwrap().tls.alpn_protocol(), Some(&b"mqtt"[..]));
    config.alpn_protocols.pop();
    let mut client = rig.connect(&config).unwrap();
    assert_eq!(client.tls.alpn_protocol(), None);
    rig.assert_echoes(&mut client);
}

#[test]
fn a_handshake_may_come_in_tiny_records_and_a_byte_at_a_time() {
    let mut rig = Rig::new();
    let mut config = rig.device("oven");
    config.max_fragment_size = Some(32);
    let mut client = rig.dial(&config, 0);
    for _ in 0..2 {
        for byte in client.output() {
            rig.cores[0].arrive(client.connection, &[byte]);
            rig.cores[0].feed_handshake(rig.now);
        }
        rig.exchange(&mut client).unwrap();
    }
    rig.assert_echoes(&mut client);
}

#[test]
fn data_that_comes_with_the_finished_arrives_even_if_the_client_leaves_at_once() {
    let mut rig = Rig::new();
    for (length, leaves) in [(10, false), (10, true), (200_000, false), (200_000, true)] {
        let data: Vec<u8> = (0..length).map(|at| (at / 999) as u8).collect();
        let mut client = rig.dial(&rig.device("oven"), 0);
        client.tls.writer().write_all(&data).unwrap();
        rig.exchange(&mut client).unwrap();
        rig.cores[0].arrive(client.connection, &client.output());
        if leaves {
            rig.cores[0].hang_up(client.connection);
        }
        rig.settle();
        let stream = rig.stream(&client);
        assert!(stream.at_broker == data, "{length} bytes, leaving: {leaves}");
        assert_eq!(stream.closed_at_broker, leaves);
        assert_eq!(stream.ending, leaves.then_some(Ending::Graceful));
        assert_eq!(rig.counter("handshakes_under_way"), 0);
    }
}

#[test]
fn interleaved_handshakes_keep_their_own_identities_and_secrets() {
    let mut rig = Rig::new();
    let mut clients = ["a", "b", "c"].map(|name| (name, rig.dial(&rig.device(name), 0)));
    for (_, client) in &mut clients {
        rig.exchange(client).unwrap();
    }
    for (name, client) in &mut clients {
        rig.assert_echoes(client);
        assert_eq!(rig.stream(client).identity.as_deref(), Some(*name));
    }
}

#[test]
fn a_ticket_carries_its_identity_to_another_core_without_the_signer() {
    let mut rig = Rig::new();
    let config = rig.device("oven");
    rig.connect_to(&config, 0).unwrap();
    rig.connect_to(&rig.device("fridge"), 1).unwrap();
    *rig.signer.lock().unwrap() = None;
    let mut client = rig.connect_to(&config, 1).unwrap();
    assert_eq!(client.tls.handshake_kind(), Some(HandshakeKind::Resumed));
    assert_eq!(rig.stream(&client).identity.as_deref(), Some("oven"));
    rig.assert_echoes(&mut client);
}

#[test]
fn resuming_does_not_prolong_a_login_past_a_day() {
    let mut rig = Rig::new();
    let config = rig.device("oven");
    assert!(!rig.resumes(&config, 0));
    // The signer's clock stands still, so that the ticket key is not what runs out.
    for (hours, resumes) in [(23, true), (1, false), (1, true)] {
        rig.cores[0].handshake.context.unix_time_at_zero += Duration::from_secs(hours * HOUR);
        assert_eq!(rig.resumes(&config, 0), resumes);
    }
}

#[test]
fn the_daily_change_of_the_ticket_key_voids_tickets() {
    let mut rig = Rig::new();
    let config = rig.device("oven");
    rig.wait(23 * HOUR);
    assert!(!rig.resumes(&config, 0));
    rig.wait(HOUR);
    assert!(!rig.resumes(&config, 0));
    assert!(rig.resumes(&config, 1));
}

#[test]
fn a_ticket_ends_with_its_certificate() {
    let mut rig = Rig::new();
    let mut params = named("oven");
    params.not_after = rcgen::date_time_ymd(2030, 1, 1) + Duration::from_secs(HOUR);
    let credentials = rig.authority.issue(params, KeyKind::EcdsaP256);
    let config = ClientOptions::new(Some(credentials)).trusting(&rig.authority);
    assert!(!rig.resumes(&config, 0));
    rig.wait(HOUR - 1);
    assert!(rig.resumes(&config, 0));
    rig.wait(2);
    let expired = Error::AlertReceived(AlertDescription::CertificateExpired);
    assert_eq!(rig.connect(&config).err(), Some(expired));
}
