//! A real NATS server on loopback, and just enough of a client to look into its streams.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, ReservedPort, eventually, root};

pub struct NatsServer {
    /// What the test's own client adds to its CONNECT.
    pub login: Value,
    process: Option<Process>,
    address: SocketAddr,
    _port: ReservedPort,
    folder: TempDir,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMessage {
    pub subject: String,
    pub headers: String,
    pub payload: Vec<u8>,
}

impl NatsServer {
    /// With JetStream, and with `settings` added to its file. One with TLS must `allow_non_tls`.
    pub fn start(settings: &str) -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into(), settings)
    }

    /// For an address in a network namespace of the caller's own.
    pub fn start_on(host: IpAddr, settings: &str) -> Self {
        let (port, folder) = (ReservedPort::any(), TempDir::new().unwrap());
        let (address, store) =
            (SocketAddr::new(host, port.address().port()), folder.path().display());
        let name = format!("n{}", address.port());
        let own = format!(
            "server_name: {name}\nlisten: {address}\njetstream {{ store_dir: \"{store}\" }}"
        );
        fs::write(folder.path().join("nats.conf"), format!("{own}\n{settings}\n")).unwrap();
        let mut server = Self { login: json!({}), process: None, address, _port: port, folder };
        server.restart();
        server
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let unpacked = || root().join("target/nats-server-trixie/nats-server");
        let mut command =
            Command::new(env::var_os("NATS_SERVER").map_or_else(unpacked, PathBuf::from));
        command.arg("--config").arg(self.folder.path().join("nats.conf")).stderr(Stdio::null());
        let child =
            command.spawn().expect("run `cargo xtask test`, or name a nats-server in NATS_SERVER");
        let process = self.process.insert(Process(child));
        eventually("nats-server listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "nats-server has ended");
            TcpStream::connect(self.address).is_ok()
        });
    }

    /// The answer to a request, if one comes soon. Null stands for an empty request.
    pub fn ask(&self, subject: &str, request: &Value) -> Option<Value> {
        let mut socket = TcpStream::connect(self.address()).ok()?;
        socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let mut login = self.login.clone();
        login["verbose"] = false.into();
        let publish = format!("PUB {subject} answer {}\r\n{body}\r\n", body.len());
        socket
            .write_all(format!("CONNECT {login}\r\nSUB answer 1\r\n{publish}").as_bytes())
            .ok()?;
        let mut reader = BufReader::new(socket);
        let line = (&mut reader).lines().map_while(Result::ok).find(|it| it.starts_with("MSG"))?;
        let mut answer = vec![0; line.rsplit(' ').next()?.parse().ok()?];
        reader.read_exact(&mut answer).ok()?;
        serde_json::from_slice(&answer).ok()
    }

    fn api(&self, subject: &str, request: &Value) -> Value {
        let mut answer = None;
        eventually(&format!("JetStream grants {subject}"), || {
            answer = self.ask(&format!("$JS.API.{subject}"), request);
            answer.as_ref().is_some_and(|it| it.get("error").is_none())
        });
        answer.unwrap()
    }

    /// `config` has at least its `name` and `subjects`.
    pub fn create_stream(&self, config: &Value) {
        self.api(&format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config);
    }

    pub fn update_stream(&self, config: &Value) {
        self.api(&format!("STREAM.UPDATE.{}", config["name"].as_str().unwrap()), config);
    }

    pub fn stream_info(&self, stream: &str) -> Value {
        self.api(&format!("STREAM.INFO.{stream}"), &json!({}))
    }

    pub fn count(&self, stream: &str) -> u64 {
        self.stream_info(stream)["state"]["last_seq"].as_u64().unwrap()
    }

    pub fn stored(&self, stream: &str) -> Vec<StoredMessage> {
        let message = |sequence| {
            let answer = self.api(&format!("STREAM.MSG.GET.{stream}"), &json!({ "seq": sequence }));
            let text = |key| answer["message"][key].as_str().unwrap_or_default();
            let bytes = |key| BASE64_STANDARD.decode(text(key)).unwrap();
            let headers = String::from_utf8(bytes("hdrs")).unwrap();
            StoredMessage { subject: text("subject").into(), headers, payload: bytes("data") }
        };
        (1..=self.count(stream)).map(message).collect()
    }
}
