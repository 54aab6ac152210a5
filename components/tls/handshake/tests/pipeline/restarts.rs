//! Neighbours that hang or restart, and the signer on its own.

use std::cell::RefCell;

use bulkhead_harness::{Host, connect, local_waiter, restart_peer};
use bulkhead_ipc::{Channel, Component, Context, Inbox, Instant, Link, Wiring};
use bulkhead_protocol_net::stream::{Down, Ending, Up};
use bulkhead_protocol_net::tls::{FromSigner, Handover, Receipt, Scheme, SignRequest};
use bulkhead_settings::{KeyKind, SignerPart};
use bulkhead_signer::Signer;
use ring::signature::{ED25519, UnparsedPublicKey};

use crate::pki::{key, named};
use crate::rig::{Rig, drain, settings, start};

type SigningChannel = Channel<SignRequest, FromSigner>;

fn signer(der: Vec<u8>, epoch: u16, links: Vec<Link>) -> Host<Signer> {
    let mut wiring = Wiring::new(0, links.len());
    wiring.epoch = epoch;
    wiring.add_blob("server-key", der.leak());
    links.into_iter().for_each(|link| wiring.add_link("signing", "tls-handshake", 0, link));
    start(wiring, SignerPart::default())
}

/// A signer whose clients the test plays. They have not read the first ticket key yet.
fn lone_signer(der: Vec<u8>, clients: usize) -> (Host<Signer>, Vec<SigningChannel>) {
    let (ours, theirs): (Vec<_>, _) = (0..clients).map(|_| Link::pair(4096)).unzip();
    let mut signer = signer(der, 0, theirs);
    signer.poll_at(Instant::ZERO);
    (signer, ours.into_iter().map(Channel::new).collect())
}

fn heard(channel: &mut SigningChannel) -> Vec<(FromSigner, Vec<u8>)> {
    drain(channel, &mut Inbox::default())
}

#[test]
fn the_signer_refuses_to_start_without_a_usable_key() {
    for blob in [None, Some(&b"\x30\x03\x02\x01\x00"[..])] {
        let mut wiring = Wiring::new(0, 1);
        blob.into_iter().for_each(|blob| wiring.add_blob("server-key", blob));
        let refusal = Signer::start(&mut wiring, SignerPart::default(), &mut Context::seeded(0))
            .err()
            .unwrap();
        assert!(refusal.0.contains("server key"));
    }
}

#[test]
fn the_signer_signs_a_servers_certificate_verify_and_nothing_else() {
    let key = key(KeyKind::Ed25519);
    let (mut signer, mut clients) = lone_signer(key.serialize_der(), 1);
    heard(&mut clients[0]);
    let mut ask = |scheme, hash: &[u8]| {
        clients[0]
            .send(SignRequest::CertificateVerify { request: 1, server: 0, scheme }, hash)
            .unwrap();
        signer.poll_at(Instant::ZERO);
        heard(&mut clients[0]).remove(0)
    };
    let content = [&[32; 64][..], b"TLS 1.3, server CertificateVerify\0", &[5; 32]].concat();
    let public = UnparsedPublicKey::new(&ED25519, key.public_key_raw());
    assert_eq!(public.verify(&content, &ask(Scheme::Ed25519, &[5; 32]).1), Ok(()));
    let refused = (FromSigner::Refused { request: 1 }, vec![]);
    assert_eq!(ask(Scheme::Ed25519, &content), refused);
    assert_eq!(ask(Scheme::Ed25519, &[]), refused);
    assert_eq!(ask(Scheme::RsaPssSha256, &[5; 32]), refused);
}

#[test]
fn busy_cores_cannot_keep_the_signer_from_another() {
    let (mut signer, mut clients) = lone_signer(key(KeyKind::Ed25519).serialize_der(), 6);
    let request = SignRequest::CertificateVerify { request: 1, server: 0, scheme: Scheme::Ed25519 };
    for client in &mut clients {
        heard(client);
        (0..20).for_each(|_| client.send(request, &[0; 32]).unwrap());
    }
    (0..3).for_each(|_| assert!(signer.poll_at(Instant::ZERO)));
    assert_eq!(clients.iter_mut().map(|it| heard(it).len()).collect::<Vec<_>>(), [2; 6]);
}

#[test]
fn a_restarted_handshake_makes_the_signer_replace_everybodys_ticket_key() {
    let (mut signer, mut clients) = lone_signer(key(KeyKind::Ed25519).serialize_der(), 2);
    let old = heard(&mut clients[0]);
    assert_eq!(heard(&mut clients[1]), old);
    restart_peer(&mut clients[1]);
    signer.poll_at(Instant::ZERO);
    let new = heard(&mut clients[0]);
    assert_eq!((new[0].0, heard(&mut clients[1])), (FromSigner::TicketKey, new.clone()));
    assert_ne!(new, old);
}

#[test]
fn a_sign_of_a_restored_snapshot_makes_the_signer_replace_the_ticket_key() {
    use bulkhead_ipc::Discontinuity::{ClockJump, NewGeneration};

    let (mut signer, mut clients) = lone_signer(key(KeyKind::Ed25519).serialize_der(), 1);
    let [first, after_jump, after_restore, later] =
        [None, Some(ClockJump), Some(NewGeneration), None].map(|discontinuity| {
            signer.context.discontinuity = discontinuity;
            signer.poll_at(Instant::ZERO);
            heard(&mut clients[0]).pop()
        });
    assert!(after_jump.is_some() && after_restore.is_some() && later.is_none());
    assert!(first != after_jump && after_jump != after_restore);
}

#[test]
fn a_restored_snapshot_ends_the_handshakes_that_have_keys_but_a_pause_does_not() {
    use bulkhead_ipc::Discontinuity::{ClockJump, NewGeneration};

    for (discontinuity, ending) in [(ClockJump, None), (NewGeneration, Some(Ending::Abort))] {
        let mut rig = Rig::new();
        let [mut silent, mut halfway, mut finished] =
            ["a", "b", "c"].map(|name| rig.dial(&rig.device(name), 0));
        rig.exchange(&mut halfway).unwrap();
        rig.exchange(&mut finished).unwrap();
        let core = &mut rig.cores[0];
        core.arrive(finished.connection, &finished.output());
        while core.feed_handshake(rig.now) {}
        core.handshake.context.discontinuity = Some(discontinuity);
        core.handshake.poll_at(rig.now);
        core.handshake.context.discontinuity = None;
        rig.settle();
        assert_eq!([&halfway, &finished].map(|it| rig.stream(it).ending), [ending; 2]);
        assert_eq!(rig.stream(&finished).identity.is_none(), ending.is_some());
        rig.assert_echoes(&mut silent);
    }
}

#[test]
fn a_signer_that_hangs_fails_one_handshake_and_the_next_waits_for_it() {
    let mut rig = Rig::new();
    let mut established = rig.connect(&rig.device("oven")).unwrap();
    let hanging = rig.signer.lock().unwrap().take();
    let [failed, mut patient] = ["a", "b"].map(|name| rig.connect(&rig.device(name)).unwrap());
    assert!(rig.stream(&failed).ending.is_some());
    assert_eq!(rig.counter("refused_signer_failed"), 1);
    rig.assert_echoes(&mut established);
    *rig.signer.lock().unwrap() = hanging;
    rig.assert_echoes(&mut patient);
}

#[test]
fn a_restarted_netstack_takes_its_handshakes_and_unsent_closes_with_it() {
    let mut rig = Rig::new();
    let mut halfway = rig.dial(&rig.device("oven"), 0);
    rig.exchange(&mut halfway).unwrap();
    for _ in 0..5000 {
        let connection = rig.cores[0].open([192, 0, 2, 1]);
        rig.cores[0].arrive(connection, b"G");
    }
    while rig.cores[0].feed_handshake(rig.now) {}
    restart_peer(&mut rig.cores[0].handshakes);
    rig.wait(10);
    assert_eq!(rig.counter("handshake_bytes"), 0);
    assert!(rig.cores[0].streams.values().all(|stream| stream.ending.is_none()));
    let mut client = rig.connect(&rig.device("oven")).unwrap();
    rig.assert_echoes(&mut client);
}

/// Replaces core 0's handshake with one whose record layer the test plays. Its first signer faults
/// on being asked for a signature, and a second takes its place.
fn rewire(rig: &mut Rig) -> Channel<Receipt, Handover> {
    let server = rig.authority.issue(named("server"), KeyKind::EcdsaP256);
    let settings = settings(&server, KeyKind::EcdsaP256, &[&rig.authority]);
    let mut wiring = Wiring::new(0, 1);
    let mut first = Channel::<FromSigner, SignRequest>::new(connect(&mut wiring, "signing", 4));
    first.send(FromSigner::TicketKey, &[1; 32]).unwrap();
    let signers = RefCell::new((Some(first), None));
    wiring.waiter = local_waiter(move |_| {
        let (first, second) = &mut *signers.borrow_mut();
        let restart = || {
            let link = first.take().unwrap().into_link().restarted();
            signer(server.key.serialize_der(), 1, vec![link])
        };
        second.get_or_insert_with(restart).poll_at(Instant::ZERO);
        Instant::ZERO
    });
    let keys = Channel::new(connect(&mut wiring, "keys", 4));
    rig.cores[0].handshakes = Channel::<Up, Down>::new(connect(&mut wiring, "handshakes", 128));
    rig.cores[0].handshake = start(wiring, settings);
    keys
}

#[test]
fn a_request_is_put_again_to_a_restarted_signer_and_the_secrets_are_then_overwritten() {
    let mut rig = Rig::new();
    let mut keys = rewire(&mut rig);
    rig.connect(&rig.device("oven")).unwrap();
    let mut messages = Vec::new();
    for _ in 0..4 {
        messages.extend(drain(&mut keys, &mut Inbox::default()));
        rig.settle();
    }
    assert!(matches!(messages.remove(0).0, Handover::Adopt { .. }));
    let after: Vec<u8> = messages.into_iter().flat_map(|(_, tail)| tail).collect();
    assert!(after.len() >= 4096 && after.iter().all(|&byte| byte == 0));
}

#[test]
fn an_ended_stream_keeps_its_slot_until_the_record_layer_restarts_or_time_is_up() {
    for restarts in [true, false] {
        let mut rig = Rig::new();
        let mut keys = rewire(&mut rig);
        let mut client = rig.dial(&rig.device("oven"), 0);
        rig.exchange(&mut client).unwrap();
        rig.cores[0].arrive(client.connection, &client.output());
        rig.cores[0].hang_up(client.connection);
        rig.settle();
        assert_eq!(rig.stream(&client).ending, None);
        if restarts {
            restart_peer(&mut keys);
        }
        rig.wait(if restarts { 0 } else { 10 });
        assert_eq!(rig.stream(&client).ending, Some(Ending::Graceful));
    }
}

#[test]
fn for_tls_1_2_the_signer_signs_only_a_key_exchange_with_the_key_that_is_named() {
    let keys = [KeyKind::Rsa, KeyKind::EcdsaP256, KeyKind::Ed25519].map(key);
    let (mut signer, mut clients) =
        lone_signer(keys.iter().flat_map(|it| it.serialize_der()).collect(), 1);
    heard(&mut clients[0]);
    let mut ask = |request, content: &[u8]| {
        clients[0].send(request, content).unwrap();
        signer.poll_at(Instant::ZERO);
        heard(&mut clients[0]).remove(0).1
    };
    let exchange =
        |server| SignRequest::KeyExchange { request: 1, server, scheme: Scheme::Ed25519 };
    let content = [&[1; 64][..], &[3, 0, 29, 32], &[2; 32]].concat();
    let public = UnparsedPublicKey::new(&ED25519, keys[2].public_key_raw());
    assert_eq!(public.verify(&content, &ask(exchange(2), &content)), Ok(()));
    let clients_proof = [&[32; 64][..], b"TLS 1.3, client CertificateVerify\0", &[5; 32]].concat();
    let old_padding =
        SignRequest::CertificateVerify { request: 1, server: 0, scheme: Scheme::RsaPkcs1Sha256 };
    for (request, content) in [
        (exchange(3), &content[..]),
        (exchange(2), &content[..99]),
        (exchange(2), &clients_proof),
        (old_padding, &[5; 32]),
    ] {
        assert_eq!(ask(request, content), []);
    }
}
