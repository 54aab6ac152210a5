//! Against `openssl s_server`, on a socket in a temporary folder.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bulkhead_connector_tls::State;
use bulkhead_settings::KeyKind;

use crate::pki::{Authority, named};
use crate::rig::{Rig, Site, root};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Asks a server that demands a certificate for its page, until the stream ends.
fn fetch(site: &Site, authority: &Authority, version: &str) -> Rig {
    let folder = tempfile::tempdir().unwrap();
    let server = authority.issue(named("hub"), KeyKind::Rsa);
    fs::write(folder.path().join("server"), &server.chain[0]).unwrap();
    fs::write(folder.path().join("key"), server.key.serialize_der()).unwrap();
    fs::write(folder.path().join("authority"), &authority.chain[0]).unwrap();
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).current_dir(&folder).stderr(Stdio::null());
        command
    };
    assert!(openssl("x509 -inform DER -in authority -out ca").status().unwrap().success());
    let arguments = format!(
        "s_server -unix socket -naccept 1 -www {version} -cert server -certform DER -key key -keyform DER -CAfile ca -Verify 1 -verify_return_error"
    );
    let mut running = Running(openssl(&arguments).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(running.0.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("ACCEPT")));
    let mut socket = UnixStream::connect(folder.path().join("socket")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();

    let (mut rig, mut request) = (Rig::new(site), Some(b"GET / HTTP/1.0\r\n\r\n"));
    rig.begin(0);
    while let state @ (State::Handshaking | State::Open) = rig.stream(0).state() {
        if let Some(request) = request.take_if(|_| state == State::Open) {
            rig.stream(0).send(request);
        }
        socket.write_all(&rig.take_ciphertext(0)).ok();
        let mut bytes = [0; 4096];
        match socket.read(&mut bytes) {
            Ok(0) | Err(_) => rig.stream(0).receive_end(),
            Ok(length) => rig.deliver(0, &bytes[..length]),
        }
        rig.settle();
    }
    rig
}

#[test]
fn openssl_takes_the_links_certificate_and_its_refusals_are_explained() {
    let authority = root();
    for version in ["-tls1_3", "-tls1_2"] {
        let mut site = Site::trusting(&authority);
        fetch(&site, &authority, version).assert_fails(0, "wants a client certificate");
        site.certify(0, &Authority::new("other", KeyKind::EcdsaP256, None), KeyKind::EcdsaP256);
        fetch(&site, &authority, version).assert_fails(0, "refused the link's certificate");
        for kind in [KeyKind::EcdsaP256, KeyKind::Rsa] {
            site.certify(0, &authority, kind);
            let mut rig = fetch(&site, &authority, version);
            assert_eq!(rig.stream(0).state(), State::Closed);
            assert!(String::from_utf8_lossy(&rig.received).contains("edge"));
        }
    }
}
