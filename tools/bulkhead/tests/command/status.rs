//! `status` and the other commands that ask, against a model appliance on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use bulkhead_control::{
    Action, Answer, Body, ComponentStatus, Fault, Nonce, Reason, Request, RequestDigest, RequestId,
    SignedAnswer, SigningKey, Situation, Status, digest,
};
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Backlog, Client, Condition, LinkStatus, PastError, SessionName,
};
use bulkhead_mqtt::{Ack, ConnAck, Packet, Publish, Reason as Code, Version};
use bulkhead_protocol_control::operator::{ANSWER_TOPIC, REQUEST_TOPIC};
use bulkhead_settings::{Lineage, Link};
use bulkhead_site::{Files, Findings, OffsetDateTime, Site};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::Desk;

const AWKWARD_NAME: &str = "x\x1b[2J\n\u{9b}";
/// Identities and client ids.
const CLIENTS: [(&str, &str); 4] =
    [("a", "password:z"), ("z", "password:z"), ("z", "b"), ("c", "d")];

/// What the appliance does with one connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    HangUp,
    StaySilent,
    RefuseLogin(Code),
    BeBusy,
    Answer,
    /// As a broker shard would, without the answer key.
    Forge,
    /// As for a login that is no operator's.
    Deny,
    /// As for a login that is revoked.
    CloseAtLogin,
    AnswerOnce,
}

fn status() -> Status {
    let broker = ComponentStatus {
        name: "broker.0".into(),
        program: "broker".into(),
        core: 0,
        state: "running".into(),
        restarts: 1,
        memory_bytes: 4 << 20,
        heap_used_bytes: 2048,
        faults: vec![Fault { kind: "panic".into(), uptime_ms: 5, witness: None, is_drill: false }],
        counters: vec![("malformed".into(), 3)],
    };
    let awkward =
        ComponentStatus { name: AWKWARD_NAME.into(), faults: Vec::new(), ..broker.clone() };
    let components = vec![broker, awkward];
    Status { components, connections: 12, storage: "memory".into(), settings_fingerprint: [0; 32] }
}

/// The most instances that it has of each link's program.
const POOL: u8 = 1;

fn down(link: &Link) -> LinkStatus {
    let backlog = Backlog { messages: 7, bytes: 70, oldest_age_s: Some(240), ..Backlog::default() };
    LinkStatus {
        kind: link.kind().table().into(),
        url: Some(link.url(&link.endpoints[0])),
        for_s: Some(300),
        last_error: Some(PastError { text: "it said \x1b[2J".into(), ago_s: 2 }),
        backlog: Some(backlog),
        ..LinkStatus::new(&link.name, Condition::Down)
    }
}

/// Starts an appliance with the certificate of `server`, for the clients of `clients`, and gives
/// the arguments that ask it.
fn appliance(server: &Desk, clients: &Desk, turns: &'static [Turn]) -> String {
    appliance_with(server, clients, turns, Box::new(|_| None))
}

/// Gives `None` for a request that the first release does not know.
pub type Admin = Box<dyn Fn(&AdminRequest) -> Option<AdminResponse> + Send + Sync>;

/// The same, with answers to further admin requests.
pub fn appliance_with(
    server: &Desk,
    clients: &Desk,
    turns: &'static [Turn],
    admin: Admin,
) -> String {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(clients.path("site/ca.crt")).unwrap()).unwrap();
    let chain = vec![CertificateDer::from_pem_file(server.path("site/server.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(server.path("site/server.key")).unwrap();
    #[allow(deprecated, reason = "the appliance uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_client_cert_verifier(verifier.build().unwrap());
    let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
    let files =
        BTreeMap::from([("key".to_owned(), fs::read(server.path("site/answer.key")).unwrap())]);
    let answer_key = SigningKey::from_seed(&bulkhead_site::signing_key(&files, "key").unwrap());
    let model = Arc::new(Model { answer_key, site: checked(server), admin });
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        // The last turn is repeated.
        for (&turn, socket) in
            turns.iter().chain(turns[turns.len() - 1..].iter().cycle()).zip(listener.incoming())
        {
            let mut stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket?);
            let model = Arc::clone(&model);
            thread::spawn(move || {
                // A handshake that fails is what some tests are about.
                if model.serve(&mut stream, turn).is_err() {
                    let _ = io::copy(&mut stream.sock, &mut io::sink());
                }
            });
        }
        io::Result::Ok(())
    });
    format!("status --site site --broker {address}")
}

fn checked(desk: &Desk) -> Site {
    struct Folder(PathBuf);
    impl Files for Folder {
        fn read(&self, path: &str) -> io::Result<Vec<u8>> {
            fs::read(self.0.join(path))
        }
    }
    let now = OffsetDateTime::now_utc();
    bulkhead_site::check(&Folder(desk.path("site")), now, &mut Findings::default()).unwrap()
}

struct Model {
    answer_key: SigningKey,
    site: Site,
    admin: Admin,
}

impl Model {
    fn serve(
        &self,
        stream: &mut StreamOwned<ServerConnection, TcpStream>,
        mut turn: Turn,
    ) -> io::Result<()> {
        let (mut version, mut arrived, mut chunk) = (Version::V3, Vec::new(), [0; 256]);
        loop {
            let Some((packet, length)) = Packet::parse(&arrived, version).unwrap() else {
                match stream.read(&mut chunk)? {
                    0 => return Ok(()),
                    length => arrived.extend(&chunk[..length]),
                }
                continue;
            };
            let reply = match (packet, turn) {
                (_, Turn::CloseAtLogin) | (Packet::Publish(_), Turn::HangUp) => return Ok(()),
                (Packet::Connect(connect), _) => {
                    version = connect.version;
                    let reason =
                        if let Turn::RefuseLogin(code) = turn { code } else { Code::Success };
                    Packet::ConnAck(ConnAck { reason, ..ConnAck::default() }).to_vec(version)
                }
                (Packet::Publish(request), Turn::Deny) => match request.delivery.packet_id() {
                    Some(packet_id) => {
                        Packet::PubAck(Ack { packet_id, reason: Code::NotAuthorized })
                            .to_vec(version)
                    }
                    None => Vec::new(),
                },
                (Packet::Publish(_), Turn::StaySilent) => Vec::new(),
                (Packet::Publish(request), _) => {
                    let reply = self.reply(&request, turn, version);
                    if turn == Turn::AnswerOnce {
                        turn = Turn::HangUp;
                    }
                    reply
                }
                _ => return Ok(()),
            };
            reply.chunks(50).try_for_each(|piece| stream.write_all(piece))?;
            arrived.drain(..length);
        }
    }

    /// An answer to another request comes first.
    fn reply(&self, request: &Publish<'_>, turn: Turn, version: Version) -> Vec<u8> {
        assert_eq!(request.topic, REQUEST_TOPIC);
        let (id, body) = Request::decode(request.payload);
        let answer = match turn {
            Turn::BeBusy => Answer::Refused(Reason::Busy),
            _ => self.answer(body.unwrap()),
        };
        let (digest, forged_key) =
            (RequestDigest::of(request.payload), SigningKey::from_seed(&[0; 32]));
        let key = if turn == Turn::Forge { &forged_key } else { &self.answer_key };
        let sign = |answer| SignedAnswer::new(answer, &digest, key);
        let for_another =
            sign(&Answer::Refused(Reason::NotUnderstood)).encode(RequestId::default());
        let packet = |payload: Vec<u8>| {
            let publish = Publish { topic: ANSWER_TOPIC, payload: &payload, ..Publish::default() };
            Packet::Publish(publish).to_vec(version)
        };
        [for_another, sign(&answer).encode(id)].map(packet).concat()
    }

    fn answer(&self, request: Request) -> Answer {
        let found = |finding| Answer::Findings(vec![postcard::to_allocvec(&finding).unwrap()]);
        let delegate =
            |request| (self.admin)(&request).map_or(Answer::Refused(Reason::NotUnderstood), found);
        match request {
            Request::Nonce => Answer::Nonce(Nonce { issuer: [0; 16], serial: 0 }),
            Request::Command(signed) => {
                let keys = Vec::from_iter(self.site.settings.control_keys.iter().map(|key| key.0));
                match signed.open(&keys).unwrap().action {
                    Action::AdminRequest(request) => delegate(request),
                    other => panic!("the model cannot obey {other:?}"),
                }
            }
            Request::Status => {
                let mut status = status();
                let links = self.site.settings.links.all.iter();
                let pooled = links.filter(|link| link.number < POOL).map(|link| ComponentStatus {
                    name: link.instance().to_string(),
                    program: link.kind().program().into(),
                    ..status.components[0].clone()
                });
                status.components.extend(Vec::from_iter(pooled));
                Answer::Status(status)
            }
            // Without links, it is of the first release.
            Request::Links => match &self.site.settings.links.all[..] {
                [] => Answer::Refused(Reason::NotUnderstood),
                all => Answer::Links(all.iter().map(down).collect()),
            },
            Request::Settings { .. } => Answer::Bytes(self.site.blob.clone()),
            Request::Situation => Answer::Situation(Box::new(Situation {
                release: String::new(),
                boot: [0; 16],
                uptime_ms: 0,
                cores: 1,
                lineage: Lineage { generation: 7, ..self.site.lineage }.to_bytes(),
                allowed: digest(&[]),
                revocations: 0,
                revoked: digest(&[]),
                has_disk: true,
            })),
            Request::Inquiry(AdminRequest::Clients { pattern, .. }) => {
                let mut clients = Vec::from(CLIENTS.map(connected));
                clients
                    .retain(|it| pattern.matches(&[&it.name.identity, &it.name.client_id], None));
                found(AdminResponse::Clients { clients, next: None })
            }
            Request::Inquiry(AdminRequest::Sessions { .. }) => {
                found(AdminResponse::Sessions { sessions: Vec::new(), next: None })
            }
            Request::Inquiry(request) => delegate(request),
            other => panic!("the model cannot answer {other:?}"),
        }
    }
}

pub fn connected((identity, client_id): (&str, &str)) -> Client {
    Client {
        name: SessionName::listed(0, identity, client_id),
        address: ([192, 0, 2, 1], 1).into(),
        listener: 0,
        role: "device".into(),
        protocol: 4,
        is_persistent: false,
        subscriptions: 0,
        certificate: None,
    }
}

#[test]
fn json_is_all_that_standard_output_holds() {
    let desk = Desk::new();
    let out = desk.succeeds(&(appliance(&desk, &desk, &[Turn::Answer]) + " --format json")).out;
    let status: Value = serde_json::from_str(&out).unwrap();
    let fault = json!({"kind": "panic", "uptime_ms": 5, "witness": null, "drill": false});
    let broker = json!({
        "name": "broker.0", "program": "broker", "core": 0, "state": "running", "restarts": 1,
        "memory_bytes": 4194304, "heap_used_bytes": 2048, "last_fault": fault, "faults": [fault],
        "counters": {"malformed": 3},
    });
    assert_eq!(status["components"][0], broker);
    assert_eq!(status["components"][1]["last_fault"], Value::Null);
    assert_eq!(status["components"][1]["name"], AWKWARD_NAME);
    let totals = ["connections", "memory_used_bytes", "durable"].map(|key| status[key].clone());
    assert_eq!(totals, [json!(12), json!(4096), json!(false)]);
    assert!(!out.trim_end().contains(char::is_control));
}

#[test]
fn the_table_is_aligned_and_shows_names_as_text() {
    let desk = Desk::new();
    let out = desk.succeeds(&appliance(&desk, &desk, &[Turn::Answer])).out;
    assert_eq!(
        Vec::from_iter(out.lines().take(3)),
        [
            r"COMPONENT               CORE  STATE    RESTARTS  HEAP USED   MEMORY  LAST FAULT",
            r"broker.0                   0  running         1      2 KiB  4.0 MiB  panic",
            r"x\u001b[2J\u000a\u009b     0  running         1      2 KiB  4.0 MiB  -",
        ]
    );
}

#[test]
fn a_broken_connection_and_a_busy_appliance_are_tried_again() {
    const UNAVAILABLE: Turn = Turn::RefuseLogin(Code::ServerUnavailable);
    let desk = Desk::new();
    let ask = appliance(&desk, &desk, &[Turn::HangUp, UNAVAILABLE, Turn::BeBusy, Turn::Answer]);
    assert!(desk.succeeds(&ask).out.contains("broker.0"));
}

#[test]
fn silence_times_out() {
    let desk = Desk::new();
    desk.fails_with(&(appliance(&desk, &desk, &[Turn::StaySilent]) + " --timeout 1"), "timed out");
}

#[test]
fn a_refusal_that_will_last_is_named_at_once() {
    let (desk, other) = (Desk::new(), Desk::new());
    desk.fails_with(&appliance(&other, &desk, &[Turn::Answer]), "does not belong to this site");
    desk.fails_with(&appliance(&desk, &other, &[Turn::Answer]), "refused the handshake");
    let ask = appliance(&desk, &desk, &[Turn::RefuseLogin(Code::NotAuthorized)]);
    desk.fails_with(&ask, "not authorized");
    desk.fails_with(&appliance(&desk, &desk, &[Turn::Forge]), "a broker shard is lying");
}

#[test]
fn the_sites_own_certificate_is_known_at_any_address_and_others_only_by_their_names() {
    let desk = Desk::new();
    fs::remove_dir_all(desk.path("site")).unwrap();
    desk.succeeds("init site --host mqtt.example.com");
    let ask = appliance(&desk, &desk, &[Turn::Answer, Turn::Answer]);
    desk.succeeds(&ask);
    fs::remove_file(desk.path("site/server.crt")).unwrap();
    desk.fails_with(&ask, "not valid for name");
}

#[test]
fn the_authority_and_the_operators_own_files_are_enough() {
    let desk = Desk::new();
    let ask = appliance(&desk, &desk, &[Turn::Answer]);
    for name in ["bulkhead.toml", "server.crt", "server.key", "ca.key", "control.key", "answer.key"]
    {
        fs::remove_file(desk.path("site").join(name)).unwrap();
    }
    desk.succeeds(&ask);
    fs::remove_file(desk.path("site/clients/operator.key")).unwrap();
    desk.fails_with(&ask, "operator.key: does not exist");
}

#[test]
fn a_pattern_that_no_request_could_hold_is_refused_at_once() {
    let (desk, pattern) = (Desk::new(), "x".repeat(65_535));
    for command in ["clients", "why", "kick"] {
        desk.fails_with(&format!("{command} {pattern} --site site --broker 127.0.0.1:1"), "16 KiB");
    }
}

#[test]
fn a_login_that_is_no_operators_is_told_so() {
    let desk = Desk::new();
    desk.fails_with(&appliance(&desk, &desk, &[Turn::Deny]), "the operator's role");
}

#[test]
fn a_login_that_is_shut_out_is_told_so_and_not_that_it_timed_out() {
    let desk = Desk::new();
    let ask = appliance(&desk, &desk, &[Turn::CloseAtLogin]);
    let done = desk.run(&format!("{ask} --timeout 2"));
    assert!(done.err.contains("allow-list") && !done.err.contains("timed out"), "{}", done.err);
    fs::write(desk.path("site/revoked"), "version 1\nname operator\n").unwrap();
    desk.fails_with(&ask, "`revoked` shuts out");
}

#[test]
fn a_pull_into_a_faulty_site_fails_and_does_not_clear_the_way_for_an_apply() {
    let desk = Desk::new();
    let pull = appliance(&desk, &desk, &[Turn::Answer]).replace("status", "config pull");
    fs::write(desk.path("site/bulkhead.toml"), "[netwrok]").unwrap();
    desk.fails_with(&pull, "cannot be compared");
    assert!(desk.path("site/in-force/bulkhead.toml").exists());
    assert!(!desk.path("site/generation").exists());
    fs::write(desk.path("site/bulkhead.toml"), "drills.enabled = true").unwrap();
    assert!(desk.succeeds(&pull).out.contains("drills"));
    assert_eq!(checked(&desk).lineage.generation, 7);
}

#[test]
fn top_draws_no_frame_from_one_sample_and_fails_if_it_cannot_draw_those_asked_for() {
    let desk = Desk::new();
    let top = |turns| appliance(&desk, &desk, turns).replace("status", "top --frames 1");
    let frames = desk.succeeds(&top(&[Turn::Answer])).out;
    let rates = Vec::from_iter(frames.lines().filter(|line| line.starts_with("received/s")));
    assert!(matches!(rates[..], [line] if line.contains('▁')), "{frames}");
    desk.fails_with(&top(&[Turn::AnswerOnce, Turn::RefuseLogin(Code::NotAuthorized)]), "no status");
}

#[test]
fn a_pattern_with_a_logins_prefix_also_finds_a_client_id_that_has_it() {
    let desk = Desk::new();
    let ask = appliance(&desk, &desk, &[Turn::Answer]).replace("status", "clients password:z");
    let list = |more: &str| -> Value {
        serde_json::from_str(&desk.succeeds(&format!("{ask} --format json {more}")).out).unwrap()
    };
    let first = list("--limit 2");
    let rest = list(&format!("--after {}", first["next"].as_str().unwrap()));
    let rows = [&first, &rest].into_iter().flat_map(|page| page["clients"].as_array().unwrap());
    let names =
        rows.map(|row| (row["identity"].as_str().unwrap(), row["client_id"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(names), CLIENTS[..3]);
}

#[test]
#[cfg(target_os = "linux")]
fn output_that_cannot_be_written_is_a_failure() {
    let desk = Desk::new();
    let top = appliance(&desk, &desk, &[Turn::Answer]).replace("status", "top --frames 1");
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_bulkhead"));
    command
        .args(top.split(' '))
        .current_dir(&desk.0)
        .stdout(fs::File::create("/dev/full").unwrap());
    assert_eq!(command.output().unwrap().status.code(), Some(1));
}
