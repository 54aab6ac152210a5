//! Two cores of TLS components around one signer. The test is the netstack, and an echoing broker.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bulkhead_harness::{Host, connect, local_waiter};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Pattern};
use bulkhead_ipc::{
    AdminProgress, Channel, Component, Context, Event, Inbox, Instant, Protocol, Wiring,
};
use bulkhead_protocol_net::stream::{Down, EVERY_SOURCE, Ending, Handle, MAX_DATA_BYTES, Up};
use bulkhead_settings::{
    Credential, DEFAULT_LOGIN_SECONDS, HandshakePart, KeyKind, Server, TlsListener, TlsSettings,
};
use bulkhead_signer::Signer;
use bulkhead_tls_handshake::HandshakeLayer;
use bulkhead_tls_record::RecordLayer;
use rustls::{ClientConfig, ClientConnection, HandshakeKind};

use crate::pki::{Authority, ClientOptions, Credentials, named};

/// 2030-01-01, 00:00 UTC.
const START: Duration = Duration::from_secs(1_893_456_000);
/// Nothing tells the rig that the `keys` ring has moved, so both of its ends are polled often
/// enough for the longest handover.
const HANDOVER_ROUNDS: usize = 100;
pub const HEAP_BYTES: usize = 2 << 20;

pub fn start<C: Component>(wiring: Wiring, settings: C::Settings) -> Host<C> {
    let mut context = Context::seeded(u64::from(wiring.epoch));
    context.unix_time_at_zero = START;
    Host::start(wiring, settings, context, HEAP_BYTES)
}

/// What the netstack and the broker know of one connection.
#[derive(Default)]
pub struct Stream {
    pub to_client: Vec<u8>,
    pub ending: Option<Ending>,
    pub identity: Option<String>,
    pub credential: Option<Credential>,
    pub handshake_s: u16,
    pub peer: Option<SocketAddr>,
    pub at_broker: Vec<u8>,
    pub closed_at_broker: bool,
    claimed: bool,
    ended: bool,
}

pub struct Core {
    pub handshake: Host<HandshakeLayer>,
    pub record: Host<RecordLayer>,
    pub handshakes: Channel<Up, Down>,
    ciphertext: Channel<Up, Down>,
    pub plaintext: Channel<Down, Up>,
    pub streams: HashMap<Handle, Stream>,
    pub admits: bool,
    pub is_deferring: bool,
    /// Where new connections arrive.
    pub listener: u8,
    /// What waits for room in the `handshakes` ring.
    unsent: VecDeque<(Up, Vec<u8>)>,
    inbox: Inbox,
}

pub struct Rig {
    pub authority: Authority,
    pub cores: Vec<Core>,
    /// None while it hangs.
    pub signer: Rc<Mutex<Option<Host<Signer>>>>,
    pub now: Instant,
}

pub struct Client {
    pub tls: ClientConnection,
    pub core: usize,
    pub connection: Handle,
}

pub fn settings(server: &Credentials, kind: KeyKind, authorities: &[&Authority]) -> HandshakePart {
    let tls = TlsSettings {
        servers: vec![Server {
            certificate_chain: server.chain.iter().map(|der| der.to_vec()).collect(),
            key_kind: kind,
        }],
        allows_tls_1_2: false,
        revocations: Default::default(),
        exceptions: Default::default(),
        client_authorities: authorities.iter().map(|it| it.chain[0].to_vec()).collect(),
    };
    HandshakePart {
        tls,
        listeners: vec![TlsListener::mutual_tls()],
        login_s: DEFAULT_LOGIN_SECONDS,
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(KeyKind::EcdsaP256, &[])
    }

    pub fn with(kind: KeyKind, more_authorities: &[&Authority]) -> Self {
        Self::adjusted(kind, more_authorities, |_, _| {})
    }

    pub fn adjusted(
        kind: KeyKind,
        more_authorities: &[&Authority],
        adjust: impl FnOnce(&mut HandshakePart, &Authority),
    ) -> Self {
        let authority = Authority::new("root", KeyKind::EcdsaP256, None);
        let server = authority.issue(named("server"), kind);
        let mut settings = settings(&server, kind, &[&[&authority], more_authorities].concat());
        adjust(&mut settings, &authority);
        let signer = Rc::new(Mutex::new(None::<Host<Signer>>));
        let mut signer_wiring = Wiring::new(0, 2);
        signer_wiring.add_blob("server-key", server.key.serialize_der().leak());

        let mut start_core = |core| {
            let (mut wiring, mut record) = (Wiring::new(core, 2), Wiring::new(core, 2));
            wiring.add_link("signing", "signer", 0, connect(&mut signer_wiring, "signing", 4));
            wiring.add_link("keys", "tls-record", core, connect(&mut record, "keys", 4));
            let signer = signer.clone();
            wiring.waiter = local_waiter(move |deadline| {
                let Some(signer) = &mut *signer.lock().unwrap() else { return deadline };
                signer.poll_at(signer.context.now);
                signer.context.now
            });
            Core {
                handshakes: Channel::new(connect(&mut wiring, "handshakes", 128)),
                ciphertext: Channel::new(connect(&mut record, "ciphertext", 128)),
                plaintext: Channel::new(connect(&mut record, "plaintext", 128)),
                handshake: start(wiring, settings.clone()),
                record: start(record, ()),
                streams: HashMap::new(),
                admits: true,
                is_deferring: false,
                listener: 0,
                unsent: VecDeque::new(),
                inbox: Inbox::default(),
            }
        };
        let cores = vec![start_core(0), start_core(1)];
        *signer.lock().unwrap() = Some(start(signer_wiring, Default::default()));
        let mut rig = Self { authority, cores, signer, now: Instant::ZERO };
        rig.settle();
        rig
    }

    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let signing =
                self.signer.lock().unwrap().as_mut().is_some_and(|it| it.poll_at(self.now));
            if !self.cores.iter_mut().fold(signing, |busy, core| core.step(self.now) | busy) {
                return;
            }
        }
        panic!("the components never come to rest");
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.settle();
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.cores.iter().map(|core| core.handshake.counter(name)).sum()
    }

    /// The cause and the detail of the first core's latest refusal.
    pub fn why(&mut self) -> String {
        let answer =
            self.cores[0].handshake.handle_admin(&mut AdminRequest::Why(Pattern::default()));
        let AdminProgress::Done(AdminResponse::Rejections(all)) = answer else { panic!() };
        format!("{}: {}", all[0].cause, all[0].detail)
    }

    pub fn options(&self, name: &str) -> ClientOptions {
        ClientOptions::new(Some(self.authority.issue(named(name), KeyKind::EcdsaP256)))
    }

    pub fn device(&self, name: &str) -> ClientConfig {
        self.options(name).trusting(&self.authority)
    }

    /// Opens a connection and sends nothing yet.
    pub fn dial(&mut self, config: &ClientConfig, core: usize) -> Client {
        let name = "localhost".try_into().unwrap();
        let mut tls = ClientConnection::new(Arc::new(config.clone()), name).unwrap();
        tls.set_buffer_limit(None);
        Client { tls, core, connection: self.cores[core].open([192, 0, 2, 1]) }
    }

    pub fn connect(&mut self, config: &ClientConfig) -> Result<Client, rustls::Error> {
        self.connect_to(config, 0)
    }

    pub fn connect_to(
        &mut self,
        config: &ClientConfig,
        core: usize,
    ) -> Result<Client, rustls::Error> {
        let mut client = self.dial(config, core);
        self.converse(&mut client).map(|()| client)
    }

    pub fn resumes(&mut self, config: &ClientConfig, core: usize) -> bool {
        let client = self.connect_to(config, core).unwrap();
        client.tls.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// Lets one flight go each way, and returns whether anything was said.
    pub fn exchange(&mut self, client: &mut Client) -> Result<bool, rustls::Error> {
        let sent = client.output();
        self.cores[client.core].arrive(client.connection, &sent);
        self.settle();
        let received = std::mem::take(&mut self.stream(client).to_client);
        let mut rest = &received[..];
        while !rest.is_empty() && client.tls.read_tls(&mut rest).unwrap() > 0 {
            client.tls.process_new_packets()?;
        }
        Ok(!sent.is_empty() || !received.is_empty())
    }

    pub fn converse(&mut self, client: &mut Client) -> Result<(), rustls::Error> {
        while self.exchange(client)? {}
        Ok(())
    }

    #[track_caller]
    pub fn assert_echoes(&mut self, client: &mut Client) {
        client.tls.writer().write_all(b"ping").unwrap();
        self.converse(client).unwrap();
        let mut echo = [0; 4];
        client.tls.reader().read_exact(&mut echo).unwrap();
        assert_eq!(&echo, b"ping");
    }

    pub fn stream(&mut self, client: &Client) -> &mut Stream {
        self.cores[client.core].streams.get_mut(&client.connection).unwrap()
    }
}

impl Client {
    pub fn output(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut bytes).unwrap();
        }
        bytes
    }
}

impl Core {
    pub fn open(&mut self, address: [u8; 4]) -> Handle {
        let connection = Handle { slot: self.streams.len() as u32, generation: 0, epoch: 0 };
        self.streams.insert(connection, Stream::default());
        let peer = SocketAddr::from((address, 50_000)).into();
        self.unsent.push_back((Up::Open { connection, listener: self.listener, peer }, Vec::new()));
        connection
    }

    pub fn arrive(&mut self, connection: Handle, bytes: &[u8]) {
        for piece in bytes.chunks(MAX_DATA_BYTES) {
            self.tell_owner(connection, Up::Data { connection }, piece);
        }
    }

    pub fn hang_up(&mut self, connection: Handle) {
        self.streams.get_mut(&connection).unwrap().ended = true;
        self.tell_owner(connection, Up::Closed { connection }, &[]);
    }

    fn tell_owner(&mut self, connection: Handle, message: Up, tail: &[u8]) {
        if self.streams[&connection].claimed {
            self.ciphertext.send(message, tail).unwrap();
        } else {
            self.unsent.push_back((message, tail.to_vec()));
        }
    }

    /// Polls the handshake without reading what it sends, and returns whether work is left.
    pub fn feed_handshake(&mut self, now: Instant) -> bool {
        while let Some((message, tail)) = self.unsent.front()
            && self.handshakes.send(*message, tail).is_ok()
        {
            self.unsent.pop_front();
        }
        self.handshake.poll_at(now) || !self.unsent.is_empty()
    }

    fn step(&mut self, now: Instant) -> bool {
        let mut busy = self.feed_handshake(now);
        for _ in 0..HANDOVER_ROUNDS {
            busy |= self.record.poll_at(now) | self.handshake.poll_at(now);
        }
        busy | self.play_netstack() | self.play_broker()
    }

    fn play_netstack(&mut self) -> bool {
        let mut messages = drain(&mut self.handshakes, &mut self.inbox);
        messages.extend(drain(&mut self.ciphertext, &mut self.inbox));
        for (message, tail) in &messages {
            let streams = &mut self.streams;
            match *message {
                Down::Data { connection, .. } => stream(streams, connection).to_client.extend(tail),
                Down::Close { connection, ending } => {
                    assert_eq!(
                        stream(streams, connection).ending.replace(ending),
                        None,
                        "closed twice"
                    );
                }
                Down::Release { connection } if stream(streams, connection).ended => {}
                Down::Release { connection } => {
                    self.unsent.push_back((Up::Released { connection }, Vec::new()));
                }
                Down::Claim { connection } => stream(streams, connection).claimed = true,
                Down::Admission { open } => self.admits = open,
                Down::Defer { source: EVERY_SOURCE, is_deferred } => self.admits = !is_deferred,
                Down::Defer { is_deferred, .. } => self.is_deferring = is_deferred,
                Down::Pause { .. } | Down::Resume { .. } => panic!("the broker never pauses"),
                Down::Probe { .. } => panic!("the broker never probes"),
            }
        }
        !messages.is_empty()
    }

    fn play_broker(&mut self) -> bool {
        let messages = drain(&mut self.plaintext, &mut self.inbox);
        for (message, tail) in &messages {
            let streams = &mut self.streams;
            match *message {
                Up::Open { connection, peer, .. } => {
                    stream(streams, connection).peer = Some(peer.into());
                    stream(streams, connection).identity =
                        Some(String::from_utf8(tail.clone()).unwrap());
                }
                Up::Data { connection } => {
                    stream(streams, connection).at_broker.extend(tail);
                    if tail == b"ping" {
                        self.plaintext.send(Down::Data { connection, cost: 4 }, tail).unwrap();
                    }
                }
                Up::Closed { connection } => {
                    stream(streams, connection).closed_at_broker = true;
                    let close = Down::Close { connection, ending: Ending::Graceful };
                    self.plaintext.send(close, &[]).unwrap();
                }
                Up::Certified { connection, handshake_s } => {
                    let stream = stream(streams, connection);
                    assert!(stream.identity.is_some() && (!tail.is_empty() || handshake_s > 0));
                    stream.credential = postcard::from_bytes(tail).ok();
                    stream.handshake_s = handshake_s;
                }
                _ => panic!("unexpected {message:?}"),
            }
        }
        !messages.is_empty()
    }
}

fn stream(streams: &mut HashMap<Handle, Stream>, connection: Handle) -> &mut Stream {
    streams.get_mut(&connection).expect("the connection was opened")
}

pub fn drain<Tx: Protocol, Rx: Protocol>(
    channel: &mut Channel<Tx, Rx>,
    inbox: &mut Inbox,
) -> Vec<(Rx, Vec<u8>)> {
    let mut messages = Vec::new();
    while let Some(Event::Message(message, tail)) = channel.receive(inbox) {
        messages.push((message, tail.to_vec()));
    }
    messages
}
