//! What a server may send after the handshake, and how a stream ends.

use std::io::Write;

use bulkhead_connector_tls::{MAX_INPUT_BYTES, State, sealed_bytes};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustls::ConnectionTrafficSecrets;
use rustls::crypto::ring::cipher_suite::{
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, TLS13_AES_128_GCM_SHA256,
};

use crate::rig::{Rig, Server, Site, VERSIONS, output_of, root};

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

/// A server that has the right keys, and seals whatever it likes.
struct Hostile {
    rig: Rig,
    is_tls_1_2: bool,
    key: LessSafeKey,
    iv: [u8; 12],
    sequence: u64,
}

impl Hostile {
    fn new(is_tls_1_2: bool) -> Self {
        let authority = root();
        let mut rig = Rig::new(&Site::trusting(&authority));
        let suites = [TLS13_AES_128_GCM_SHA256, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256];
        let server = Server::with_suite(&authority, suites[usize::from(is_tls_1_2)]);
        let secrets = rig.connect(0, server.accept()).dangerous_extract_secrets().unwrap();
        let (sequence, ConnectionTrafficSecrets::Aes128Gcm { key, iv }) = secrets.tx else {
            panic!()
        };
        let key = LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key.as_ref()).unwrap());
        Self { rig, is_tls_1_2, key, iv: iv.as_ref().try_into().unwrap(), sequence }
    }

    fn send(&mut self, kind: u8, content: &[u8]) -> &mut Rig {
        let (mut nonce, sequence) = (self.iv, self.sequence.to_be_bytes());
        nonce[4..].iter_mut().zip(sequence).for_each(|(byte, other)| *byte ^= other);
        let header = |kind, length: usize| [kind, 3, 3, (length >> 8) as u8, length as u8];
        let (head, covered, mut body) = if self.is_tls_1_2 {
            let head = [&header(kind, content.len() + 24)[..], &nonce[4..]].concat();
            (head, [&sequence[..], &header(kind, content.len())].concat(), content.to_vec())
        } else {
            let head = header(DATA, content.len() + 17).to_vec();
            (head.clone(), head, [content, &[kind]].concat())
        };
        let nonce = Nonce::assume_unique_for_key(nonce);
        self.key.seal_in_place_append_tag(nonce, Aad::from(covered), &mut body).unwrap();
        self.sequence += 1;
        self.rig.deliver(0, &[head, body].concat());
        &mut self.rig
    }
}

#[test]
fn tickets_are_skipped_however_they_are_cut() {
    let mut server = Hostile::new(false);
    let ticket = [&[4, 0, 0, 9][..], &[24; 9]].concat();
    for size in [1, 3, 13, 17, 26] {
        ticket.repeat(2).chunks(size).for_each(|piece| _ = server.send(HANDSHAKE, piece));
        server.send(DATA, b"x");
    }
    assert_eq!(server.rig.received, b"xxxxx");
    server.send(HANDSHAKE, &ticket[..6]);
    server.send(DATA, b"y").assert_fails(0, "does not allow");
}

#[test]
fn keys_are_updated_both_ways() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    let mut server = rig.connect(0, Server::of(&authority, VERSIONS[0]).accept());
    for _ in 0..3 {
        server.refresh_traffic_keys().unwrap();
        rig.tls.has_retired_a_key();
        rig.exchange(0, &mut server);
        assert!(rig.tls.has_retired_a_key());
        rig.stream(0).send(b"x");
        // The KeyUpdate that was asked for, and then the data.
        assert_eq!(rig.stream(0).ciphertext().len(), (22 + 5) + (22 + 1));
        assert!(rig.stream(0).ciphertext().len() <= sealed_bytes(1));
        rig.exchange(0, &mut server);
        rig.assert_carries_data(0, &mut server);
    }
}

#[test]
fn what_tls_does_not_allow_ends_the_stream_with_an_alert() {
    let cases: [(bool, u8, &[u8]); 9] = [
        (false, HANDSHAKE, &[13, 0, 0, 3, 0, 0, 0]),
        (false, HANDSHAKE, &[0, 0, 0, 0]),
        (false, HANDSHAKE, &[24, 0, 0, 1, 2]),
        (false, HANDSHAKE, &[24, 0, 0, 1, 0, 4]),
        (false, HANDSHAKE, &[]),
        (false, 20, &[1]),
        (false, ALERT, &[1, 0, 0]),
        (true, HANDSHAKE, &[24, 0, 0, 1, 0]),
        (true, HANDSHAKE, &[4, 0, 0, 1, 0]),
    ];
    for (is_tls_1_2, kind, content) in cases {
        let mut server = Hostile::new(is_tls_1_2);
        let rig = server.send(kind, content);
        rig.assert_fails(0, "does not allow");
        assert!(!rig.take_ciphertext(0).is_empty());
        rig.stream(0).send(b"more");
        assert!(rig.take_ciphertext(0).is_empty());
    }
}

#[test]
fn records_without_data_cannot_go_on_for_ever() {
    for (is_tls_1_2, kind, content) in
        [(false, DATA, &[][..]), (false, HANDSHAKE, &[4, 0, 0, 1, 0]), (true, ALERT, &[1, 112])]
    {
        let mut server = Hostile::new(is_tls_1_2);
        server.send(DATA, b"x");
        (0..32).for_each(|_| assert_eq!(server.send(kind, content).stream(0).state(), State::Open));
        server.send(kind, content).assert_fails(0, "without data");
    }
}

#[test]
fn renegotiation_is_declined_once_and_the_stream_goes_on() {
    let mut server = Hostile::new(true);
    assert_eq!(server.send(HANDSHAKE, &[0; 4]).take_ciphertext(0)[0], ALERT);
    assert!(server.send(HANDSHAKE, &[0; 4]).take_ciphertext(0).is_empty());
    assert_eq!(server.send(DATA, b"x").received, b"x");
    server.send(ALERT, &[2, 40]).assert_fails(0, "renegotiating");
}

#[test]
fn only_close_notify_ends_a_stream_in_good_order_and_after_its_data() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    for version in VERSIONS {
        for (cut_bytes, state) in [(0, State::Closed), (1, State::Truncated)] {
            let mut server = rig.connect(0, Server::of(&authority, version).accept());
            server.writer().write_all(b"the end").unwrap();
            server.send_close_notify();
            let last = output_of(&mut server);
            let stream = rig.stream(0);
            stream.receive(&last[..last.len() - cut_bytes]);
            stream.receive_end();
            stream.consume(4);
            assert_eq!((stream.state(), stream.plaintext()), (State::Open, &b"end"[..]));
            assert!(!stream.wants_input());
            stream.consume(3);
            assert_eq!(stream.state(), state);
        }
        let mut server = rig.connect(0, Server::of(&authority, version).accept());
        rig.stream(0).close();
        rig.exchange(0, &mut server);
        assert!(server.process_new_packets().unwrap().peer_has_closed());
    }
}

#[test]
fn nobody_without_the_key_can_close_a_stream_in_good_order_or_add_to_it() {
    for is_tls_1_2 in [false, true] {
        let mut rig = Hostile::new(is_tls_1_2).rig;
        rig.deliver(0, &[ALERT, 3, 3, 0, 2, 1, 0]);
        rig.failure(0);
        let mut server = Hostile::new(is_tls_1_2);
        server.send(DATA, b"once");
        server.sequence -= 1;
        server.send(DATA, b"once").assert_fails(0, "forged");
        assert_eq!(server.rig.received, b"once");
        let mut rig = Hostile::new(is_tls_1_2).rig;
        rig.deliver(0, &[DATA, 3, 3, 0x41, 1]);
        rig.assert_fails(0, "too long");
    }
}

#[test]
fn unread_plaintext_survives_more_input_up_to_a_limit() {
    let authority = root();
    let mut rig = Rig::new(&Site::trusting(&authority));
    let mut server = rig.connect(0, Server::of(&authority, VERSIONS[0]).accept());
    let stream = rig.stream(0);
    for text in ["first", "second"] {
        server.writer().write_all(text.as_bytes()).unwrap();
        stream.receive(&output_of(&mut server));
        stream.consume(1);
    }
    assert_eq!(stream.plaintext(), b"rst");
    stream.consume(3);
    stream.receive(&vec![0; MAX_INPUT_BYTES]);
    assert_eq!(stream.plaintext(), b"second");
    stream.consume(6);
    rig.assert_fails(0, "no memory");
}
