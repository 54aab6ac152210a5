//! What small devices put into a ClientHello: limits on records, odd names and old ciphers.

use bulkhead_settings::KeyKind;
use bulkhead_tls_handshake::hello::ClientHello;
use rustls::HandshakeKind;

use crate::peers::{Folder, P256};
use crate::rig::Rig;

const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;
const TAG_BYTES: usize = 16;
const EXPLICIT_NONCE_BYTES: usize = 8;
/// A share for the first makes the server ask for the second.
const RETRY: &str = "-groups X448:X25519";

/// The server's RSA certificate is longer than 512 bytes.
fn with_pump(allows_tls_1_2: bool) -> (Folder, Rig) {
    let folder = Folder::new();
    folder.certify("ca", P256, "");
    folder.issue("pump", P256, "ca", "");
    let rig = Rig::adjusted(KeyKind::Rsa, &[], |settings, _| {
        settings.tls.client_authorities.push(folder.der("ca"));
        settings.tls.allows_tls_1_2 = allows_tls_1_2;
    });
    (folder, rig)
}

#[test]
fn max_fragment_length_is_echoed_and_kept() {
    let (folder, mut rig) = with_pump(true);
    for (bytes, code, options, overhead) in [
        (512, 1, "-tls1_2", EXPLICIT_NONCE_BYTES),
        (1024, 2, "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", EXPLICIT_NONCE_BYTES),
        (4096, 4, "-tls1_2 -cipher ECDHE-RSA-CHACHA20-POLY1305", 0),
        (512, 1, "-tls1_3", 0),
        (1024, 2, "-ciphersuites TLS_AES_128_GCM_SHA256", 0),
        (2048, 3, "-ciphersuites TLS_CHACHA20_POLY1305_SHA256", 0),
        (512, 1, RETRY, 0),
    ] {
        let options = format!("-maxfraglen {bytes} -tlsextdebug {options}");
        let visit = folder.s_client(&mut rig, "pump", &options);
        visit.assert_in_as("pump");
        visit.assert_said(&format!("\"max fragment length\" (id=1), len=1\n0000 - 0{code}"));
        assert_eq!(visit.longest_record(DATA), bytes + overhead + TAG_BYTES, "{options}");
        assert!(visit.longest_record(HANDSHAKE) <= bytes, "{options}");
    }
}

#[test]
fn a_message_that_fits_a_record_gets_one_of_its_own() {
    let (folder, mut rig) = with_pump(true);
    let visit = folder.s_client(&mut rig, "pump", "-tls1_2 -maxfraglen 1024");
    // ServerHello, Certificate, ServerKeyExchange, CertificateRequest and ServerHelloDone.
    assert_eq!(visit.records[4], (HANDSHAKE, 4), "{:?}", visit.records);
}

#[test]
fn record_size_limit_is_answered_and_kept() {
    let (folder, mut rig) = with_pump(true);
    for (version, own_limit, overhead) in [("1.2", 16384, EXPLICIT_NONCE_BYTES), ("1.3", 16385, 0)]
    {
        let priority = format!("NORMAL:-VERS-ALL:+VERS-TLS{version}:-CIPHER-ALL:+AES-128-GCM");
        let options = format!("--recordsize 700 --priority {priority} --debug 4");
        let visit = folder.gnutls_cli(&mut rig, "pump", &options);
        visit.assert_in_as("pump");
        visit.assert_said(&format!("record_size_limit {own_limit} negotiated"));
        let longest = visit.longest_record(DATA) - overhead - TAG_BYTES;
        assert!((640..=701).contains(&longest), "{longest}");
    }
}

#[test]
fn a_session_is_resumed_only_under_its_own_limit() {
    let (folder, mut rig) = with_pump(true);
    for version in ["-tls1_2", "-tls1_3", RETRY] {
        let options = format!("{version} -maxfraglen 2048 -alpn x-amzn-mqtt-ca");
        folder.s_client(&mut rig, "pump", &format!("{options} -sess_out session"));
        let resumed = folder.s_client(&mut rig, "pump", &format!("{options} -sess_in session"));
        resumed.assert_in_as("pump");
        resumed.assert_said("Reused, TLS");
        assert!(resumed.longest_record(DATA) <= 2048 + EXPLICIT_NONCE_BYTES + TAG_BYTES);

        let before = rig.counter("handshakes_resumed");
        folder.s_client(&mut rig, "pump", &format!("{version} -sess_in session"));
        assert_eq!(rig.counter("handshakes_resumed"), before, "{version}");
    }
}

/// One record with a ClientHello of TLS 1.2, whose extensions are these alone.
fn hello_with(extensions: &[u8]) -> Vec<u8> {
    let length = |bytes: &[u8]| (bytes.len() as u16).to_be_bytes();
    let fields = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0xc0, 0x2f, 1, 0]].concat();
    let body = [&fields, &length(extensions)[..], extensions].concat();
    let message = [&[1, 0], &length(&body)[..], &body].concat();
    [&[HANDSHAKE, 3, 3], &length(&message)[..], &message].concat()
}

#[test]
fn a_limit_that_the_standards_forbid_is_an_illegal_parameter() {
    const ILLEGAL_PARAMETER: [u8; 7] = [21, 3, 3, 0, 2, 2, 47];
    let mut rig = Rig::new();
    let requests: [&[u8]; _] = [
        &[0, 1, 0, 1, 0],
        &[0, 1, 0, 1, 5],
        &[0, 1, 0, 0],
        &[0, 28, 0, 2, 0, 63],
        &[0, 28, 0, 1, 99],
    ];
    for request in requests {
        let connection = rig.cores[0].open([192, 0, 2, 1]);
        rig.cores[0].arrive(connection, &hello_with(request));
        rig.settle();
        assert_eq!(rig.cores[0].streams[&connection].to_client, ILLEGAL_PARAMETER, "{request:?}");
        assert!(rig.why().contains("record_size_limit is not valid"));
    }
}

#[test]
fn a_server_name_is_ignored_however_odd() {
    let (folder, mut rig) = with_pump(true);
    let long = "x".repeat(200);
    let names =
        ["192.0.2.7", "[::1]", "my_host.", "a..b", "h\u{e4}uschen", "host:8883", "1.2.3", &long];
    for (name, version) in names.into_iter().zip(["-tls1_2", "-tls1_3", RETRY].into_iter().cycle())
    {
        let options = format!("-servername {name} {version}");
        folder.s_client(&mut rig, "pump", &options).assert_in_as("pump");
    }
}

#[test]
fn lists_of_names_that_are_empty_or_malformed_are_ignored() {
    const SERVER_HELLO: u8 = 2;
    let (_, mut rig) = with_pump(true);
    // X25519, and RSA with SHA-256.
    let needed = [0, 10, 0, 4, 0, 2, 0, 29, 0, 13, 0, 4, 0, 2, 4, 1];
    let lists: [&[u8]; _] = [
        &[0, 0, 0, 0],
        &[0, 0, 0, 2, 0, 0],
        &[0, 0, 0, 5, 0, 3, 0, 0, 0],
        &[0, 0, 0, 6, 0, 4, 9, 0, 1, b'a'],
        &[0, 0, 0, 10, 0, 8, 0, 0, 1, b'a', 0, 0, 1, b'b'],
        &[0, 16, 0, 2, 0, 0],
        &[0, 16, 0, 8, 0, 6, 0, 4, b'm', b'q', b't', b't'],
    ];
    for list in lists {
        let connection = rig.cores[0].open([192, 0, 2, 1]);
        rig.cores[0].arrive(connection, &hello_with(&[list, &needed].concat()));
        rig.settle();
        let answer = &rig.cores[0].streams[&connection].to_client;
        assert_eq!([answer[0], answer[5]], [HANDSHAKE, SERVER_HELLO], "{list:?}");
    }
}

#[test]
fn a_name_is_ignored_in_a_hello_that_comes_in_tiny_records_and_resumes() {
    let mut rig = Rig::new();
    let mut config = rig.device("oven");
    (config.alpn_protocols, config.max_fragment_size) = (vec![b"h2".to_vec()], Some(32));
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let mut client = rig.connect(&config).unwrap();
        assert_eq!(client.tls.handshake_kind(), Some(kind));
        rig.assert_echoes(&mut client);
    }
}

#[test]
fn a_name_that_is_changed_on_the_way_fails_the_handshake_although_it_is_ignored() {
    let mut rig = Rig::new();
    let mut config = rig.device("oven");
    config.alpn_protocols = vec![b"x-amzn-mqtt-ca".to_vec()];
    let mut client = rig.dial(&config, 0);
    let mut hello = client.output();
    let at = hello.windows(6).position(|it| it == b"x-amzn").unwrap();
    hello[at] = b'y';
    rig.cores[0].arrive(client.connection, &hello);
    assert_eq!(rig.converse(&mut client), Err(rustls::Error::DecryptError));
}

#[test]
fn a_hello_that_would_have_the_transcript_of_another_is_refused() {
    let shown =
        ClientHello::parse(&hello_with(&[0, 0, 0, 0])[5..]).unwrap().hide_useless_names(&[]);
    assert_eq!(ClientHello::parse(&shown.unwrap()).unwrap().hide_useless_names(&[]), None);
}

#[test]
fn why_says_what_a_refused_device_offered_and_what_would_let_it_in() {
    let cbc = "-tls1_2 -cipher ECDHE-RSA-AES128-SHA256";
    let with_tls_1_2: &[_] = &[
        (cbc, "in common: it offered TLS 1.2 with CBC ciphers (C027); it needs a TLS proxy"),
        ("-tls1_2 -cipher AES128-GCM-SHA256", "TLS 1.2 with static RSA ciphers (009C); it needs a"),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256", "(C02B); it needs an ECDSA tls.key"),
        ("-tls1 -cipher AES128-SHA@SECLEVEL=0", "min_version: it offered TLS 1.0 with CBC, static"),
        ("-groups X448", "it offered TLS 1.3 and a cipher that fits, but no group"),
    ];
    let strict: &[_] = &[
        ("-tls1_2", "it offered TLS 1.2; tls.min_version = \"1.2\" lets it in"),
        (cbc, "it offered TLS 1.2 with CBC ciphers (C027); it needs a TLS proxy"),
    ];
    for (allows_tls_1_2, cases) in [(true, with_tls_1_2), (false, strict)] {
        let (folder, mut rig) = with_pump(allows_tls_1_2);
        for (options, words) in cases {
            assert_eq!(folder.s_client(&mut rig, "pump", options).identity, None);
            assert!(rig.why().contains(words), "{options}: {}", rig.why());
        }
    }
}
