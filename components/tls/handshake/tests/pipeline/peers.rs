//! The clients of OpenSSL and GnuTLS, joined to the rig by a socket on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use bulkhead_protocol_net::stream::{Down, MAX_DATA_BYTES};
use bulkhead_settings::Credential;
use tempfile::TempDir;

use crate::rig::Rig;

/// Only a test that fails waits so long.
const PATIENCE: Duration = Duration::from_secs(120);

pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
/// They reach past the rig's clock.
const DAYS: &str = "-days 36500";

/// Keys and certificates, made by the `openssl` command.
pub struct Folder(TempDir);

/// What a client has got of the rig.
#[derive(Default)]
pub struct Visit {
    /// If it got in, and read all that the broker then sent.
    pub identity: Option<String>,
    pub credential: Option<Credential>,
    /// The content type and the length of each record from the server.
    pub records: Vec<(u8, usize)>,
    /// What it has printed.
    pub said: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn openssl(&self, arguments: &str) -> Vec<u8> {
        let output = self.command(&format!("openssl {arguments}")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0);
        command
    }

    /// Writes NAME.key and NAME.crt, which has CA:TRUE unless the options say otherwise.
    pub fn certify(&self, name: &str, key: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 -nodes -newkey {key} -subj /CN={name} {DAYS} -keyout {name}.key \
             -out {name}.crt {options}"
        ));
    }

    pub fn issue(&self, name: &str, key: &str, issuer: &str, options: &str) {
        let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key");
        self.certify(name, key, &format!("{signer} -addext basicConstraints=CA:FALSE {options}"));
    }

    /// It is self-signed if it is its own issuer.
    pub fn issue_version_1(&self, name: &str, issuer: &str) {
        let signer = match issuer == name {
            true => String::new(),
            false => format!("-CA {issuer}.crt -CAkey {issuer}.key"),
        };
        // From 3.2 on, OpenSSL makes version 1 only when it is told to.
        let help = self.command("openssl req -help").output().unwrap().stderr;
        let version =
            if String::from_utf8_lossy(&help).contains("-x509v1") { "-x509v1" } else { "" };
        self.certify(name, P256, &format!("-config /dev/null {version} {signer}"));
        assert!(bulkhead_trust::fields::is_version_1(&self.der(name)));
    }

    pub fn der(&self, name: &str) -> Vec<u8> {
        self.openssl(&format!("x509 -in {name}.crt -outform der"))
    }

    pub fn write(&self, path: &str, contents: &[u8]) {
        fs::write(self.0.path().join(path), contents).unwrap();
    }

    pub fn s_client(&self, rig: &mut Rig, name: &str, options: &str) -> Visit {
        let login = format!("-cert {name}.crt -key {name}.key");
        self.visit(rig, &format!("openssl s_client -connect 127.0.0.1:PORT {login} {options}"))
    }

    pub fn gnutls_cli(&self, rig: &mut Rig, name: &str, options: &str) -> Visit {
        let login = format!("--x509certfile {name}.crt --x509keyfile {name}.key");
        self.visit(rig, &format!("gnutls-cli --insecure --port PORT {login} {options} 127.0.0.1"))
    }

    /// The client sends a line, and the broker answers with as much as one message holds.
    fn visit(&self, rig: &mut Rig, line: &str) -> Visit {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let (mut output, writer) = std::io::pipe().unwrap();
        let mut client = (self.command(&line.replace("PORT", &port)).stdin(Stdio::piped()))
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap_or_else(|why| panic!("these tests need `{line}`: {why}"));
        client.stdin.as_mut().unwrap().write_all(b"hello\n").unwrap();
        let (printed, prints) = mpsc::channel();
        let reader = thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut piece) {
                printed.send(piece[..length].to_vec()).unwrap();
            }
        });

        let (connection, start) = (rig.cores[0].open([192, 0, 2, 1]), Instant::now());
        let (mut socket, mut sent, mut said) = (None, Vec::new(), Vec::new());
        let has_answer = |said: &[u8]| said.iter().filter(|&&it| it == 0).count() >= MAX_DATA_BYTES;
        listener.set_nonblocking(true).unwrap();
        while client.try_wait().unwrap().is_none() {
            if start.elapsed() > PATIENCE {
                client.kill().unwrap();
            }
            thread::sleep(Duration::from_millis(2));
            said.extend(prints.try_iter().flatten());
            if has_answer(&said) {
                client.stdin = None;
            }
            socket = socket.or_else(|| Some(listener.accept().ok()?.0));
            let Some(open) = &mut socket else { continue };
            open.set_read_timeout(Some(Duration::from_millis(2))).unwrap();
            let mut piece = [0; 4096];
            match open.read(&mut piece) {
                Ok(length @ 1..) => rig.cores[0].arrive(connection, &piece[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(0) | Err(_) => {
                    socket = None;
                    continue;
                }
            }
            rig.settle();
            let core = &mut rig.cores[0];
            if !mem::take(&mut core.streams.get_mut(&connection).unwrap().at_broker).is_empty() {
                let answer = Down::Data { connection, cost: 0 };
                core.plaintext.send(answer, &[0; MAX_DATA_BYTES]).unwrap();
                rig.settle();
            }
            let stream = rig.cores[0].streams.get_mut(&connection).unwrap();
            // A client that has refused the server may be gone.
            let _ = open.write_all(&stream.to_client);
            sent.append(&mut stream.to_client);
            if stream.ending.is_some() {
                socket = None;
            }
        }
        reader.join().unwrap();
        said.extend(prints.try_iter().flatten());

        let stream = &rig.cores[0].streams[&connection];
        Visit {
            identity: stream.identity.clone().filter(|_| has_answer(&said)),
            credential: stream.credential.clone(),
            records: records_in(&sent),
            said: String::from_utf8_lossy(&said).replace('\0', ""),
        }
    }
}

fn records_in(mut bytes: &[u8]) -> Vec<(u8, usize)> {
    let mut records = Vec::new();
    while let &[kind, _, _, high, low, ref rest @ ..] = bytes {
        let length = u16::from_be_bytes([high, low]).into();
        records.push((kind, length));
        bytes = &rest[length..];
    }
    records
}

impl Visit {
    #[track_caller]
    pub fn assert_in_as(&self, name: &str) {
        assert_eq!(self.identity.as_deref(), Some(name), "{}", self.said);
    }

    #[track_caller]
    pub fn assert_said(&self, words: &str) {
        assert!(self.said.contains(words), "no {words:?} in {}", self.said);
    }

    pub fn longest_record(&self, kind: u8) -> usize {
        self.records.iter().filter(|it| it.0 == kind).map(|it| it.1).max().unwrap_or(0)
    }
}
