//! A record layer on real rings, with the test as all three of its peers.

use std::time::Duration;

use bulkhead_harness::{Host, connect};
use bulkhead_ipc::{Channel, Context, Event, Inbox, Protocol, Wake, Wiring};
use bulkhead_protocol_net::stream::{Down, Ending, Endpoint, Handle, MAX_DATA_BYTES, Up};
use bulkhead_protocol_net::tls::{Handover, Receipt, RecordLimit, Suite};
use bulkhead_tls_record::RecordLayer;
use ring::{aead, hmac};

pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const DATA: u8 = 23;
pub const SUITES: [Suite; 3] =
    [Suite::Aes128GcmSha256, Suite::Aes256GcmSha384, Suite::ChaCha20Poly1305Sha256];

/// One direction as the client keeps it. It shares no code with the layer.
pub struct Cipher {
    suite: Suite,
    pub secret: Vec<u8>,
    pub sequence: u32,
}

impl Cipher {
    fn expand(&self, label: &str, length: usize) -> Vec<u8> {
        let hash = if self.secret.len() == 48 { hmac::HMAC_SHA384 } else { hmac::HMAC_SHA256 };
        let label = format!("tls13 {label}");
        let info = [&[0, length as u8, label.len() as u8], label.as_bytes(), &[0, 1]].concat();
        hmac::sign(&hmac::Key::new(hash, &self.secret), &info).as_ref()[..length].to_vec()
    }

    fn next(&mut self) -> (aead::LessSafeKey, aead::Nonce) {
        let algorithm = match self.suite {
            Suite::Aes128GcmSha256 => &aead::AES_128_GCM,
            Suite::Aes256GcmSha384 => &aead::AES_256_GCM,
            Suite::ChaCha20Poly1305Sha256 => &aead::CHACHA20_POLY1305,
            _ => panic!("this peer speaks TLS 1.3"),
        };
        let key = aead::UnboundKey::new(algorithm, &self.expand("key", algorithm.key_len()));
        let iv = self.expand("iv", 12).iter().fold(0, |iv, &byte| iv << 8 | u128::from(byte));
        let nonce = (iv ^ u128::from(self.sequence)).to_be_bytes();
        self.sequence = self.sequence.wrapping_add(1);
        let nonce = aead::Nonce::try_assume_unique_for_key(&nonce[4..]).unwrap();
        (aead::LessSafeKey::new(key.unwrap()), nonce)
    }

    pub fn update(&mut self) {
        self.secret = self.expand("traffic upd", self.secret.len());
        self.sequence = 0;
    }

    pub fn seal(&mut self, kind: u8, body: &[u8]) -> Vec<u8> {
        self.seal_padded(kind, body, 0)
    }

    pub fn seal_padded(&mut self, kind: u8, body: &[u8], padding: usize) -> Vec<u8> {
        let mut inner = [body, &[kind], &vec![0; padding]].concat();
        let [high, low] = (inner.len() as u16 + 16).to_be_bytes();
        let (header, (key, nonce)) = ([DATA, 3, 3, high, low], self.next());
        key.seal_in_place_append_tag(nonce, aead::Aad::from(header), &mut inner).unwrap();
        [&header[..], &inner].concat()
    }

    /// The type and content of each record, following KeyUpdates.
    pub fn open_all(&mut self, mut stream: &[u8]) -> Vec<(u8, Vec<u8>)> {
        let mut records = Vec::new();
        while let Some((header, rest)) = stream.split_first_chunk::<5>() {
            let sealed;
            (sealed, stream) = rest.split_at(u16::from_be_bytes([header[3], header[4]]).into());
            let (mut sealed, (key, nonce)) = (sealed.to_vec(), self.next());
            let inner = key.open_in_place(nonce, aead::Aad::from(header), &mut sealed).unwrap();
            let (&kind, body) = inner.split_last().unwrap();
            if kind == HANDSHAKE {
                self.update();
            }
            records.push((kind, body.to_vec()));
        }
        records
    }
}

pub struct Client {
    pub connection: Handle,
    pub sending: Cipher,
    pub receiving: Cipher,
    pub record_limit: RecordLimit,
}

impl Client {
    pub fn new(slot: u32, suite: Suite) -> Self {
        let cipher = |side: u8| {
            let secret = [side, slot as u8, (slot >> 8) as u8].into_iter().cycle();
            Cipher { suite, secret: secret.take(suite.secret_bytes()).collect(), sequence: 0 }
        };
        let connection = Handle { slot, generation: 1, epoch: 0 };
        Self {
            connection,
            sending: cipher(1),
            receiving: cipher(2),
            record_limit: RecordLimit::NONE,
        }
    }
}

pub struct Rig {
    pub host: Host<RecordLayer>,
    pub netstack: Channel<Up, Down>,
    pub broker: Channel<Down, Up>,
    pub handshake: Channel<Handover, Receipt>,
}

impl Rig {
    pub fn new() -> Self {
        let mut wiring = Wiring::new(0, 1);
        let netstack = Channel::new(connect(&mut wiring, "ciphertext", 128));
        let broker = Channel::new(connect(&mut wiring, "plaintext", 128));
        let handshake = Channel::new(connect(&mut wiring, "keys", 4));
        let host = Host::start(wiring, (), Context::seeded(1), 2 << 20);
        Self { host, netstack, broker, handshake }
    }

    pub fn settle(&mut self) -> Wake {
        (0..10_000)
            .map(|_| self.host.poll())
            .find(|&wake| wake != Wake::Now)
            .expect("the layer comes to rest")
    }

    pub fn wait(&mut self, seconds: u64) {
        self.host.context.now += Duration::from_secs(seconds);
        self.settle();
    }

    /// Leftover bytes are taken to begin with the client's first record.
    pub fn hand_over(&mut self, client: &Client, leftover: &[u8], ended: bool) {
        let connection = client.connection;
        for piece in leftover.chunks(self.handshake.max_tail_bytes()) {
            self.handshake.send(Handover::Leftover { connection }, piece).unwrap();
            self.settle();
        }
        self.send_keys(client, leftover, ended);
        self.settle();
    }

    pub fn send_keys(&mut self, client: &Client, leftover: &[u8], ended: bool) {
        let adopt = Handover::Adopt {
            connection: client.connection,
            listener: 0,
            peer: Endpoint::default(),
            suite: client.sending.suite,
            record_limit: client.record_limit,
            client_sequence: if leftover.is_empty() { client.sending.sequence } else { 0 },
            server_sequence: client.receiving.sequence,
            credential_bytes: 0,
            handshake_s: 0,
            ended,
        };
        let tail: [&[u8]; 3] = [&client.sending.secret, &client.receiving.secret, b"oven"];
        self.handshake.send_parts(adopt, &tail).unwrap();
    }

    /// Adopts a client, and checks that both neighbours are told.
    pub fn adopt(&mut self, client: Client) -> Client {
        let connection = client.connection;
        self.hand_over(&client, &[], false);
        let open = Up::Open { connection, listener: 0, peer: Endpoint::default() };
        assert_eq!(self.upwards(), [(open, b"oven".to_vec())]);
        assert_eq!(self.downwards(), [(Down::Claim { connection }, vec![])]);
        client
    }

    pub fn connect(&mut self, slot: u32) -> Client {
        self.adopt(Client::new(slot, SUITES[slot as usize % 3]))
    }

    pub fn arrive(&mut self, connection: Handle, bytes: &[u8]) {
        for piece in bytes.chunks(MAX_DATA_BYTES) {
            self.netstack.send(Up::Data { connection }, piece).unwrap();
            self.settle();
        }
    }

    pub fn upwards(&mut self) -> Vec<(Up, Vec<u8>)> {
        self.settle();
        drain(&mut self.broker)
    }

    pub fn downwards(&mut self) -> Vec<(Down, Vec<u8>)> {
        self.settle();
        drain(&mut self.netstack)
    }

    /// The plaintext that reached the broker, and whether `Closed` followed.
    pub fn delivered(&mut self) -> (Vec<u8>, bool) {
        let messages = self.upwards();
        let closed = matches!(messages.last(), Some((Up::Closed { .. }, _)));
        let data = messages.into_iter().filter(|(message, _)| matches!(message, Up::Data { .. }));
        (data.flat_map(|(_, tail)| tail).collect(), closed)
    }

    /// The bytes that the netstack is given when the broker says `message`.
    pub fn wire(&mut self, message: Down, tail: &[u8]) -> Vec<u8> {
        self.broker.send(message, tail).unwrap();
        self.downwards().into_iter().flat_map(|(_, tail)| tail).collect()
    }

    pub fn reply(&mut self, client: &mut Client, data: &[u8]) -> Vec<(u8, Vec<u8>)> {
        let message = Down::Data { connection: client.connection, cost: data.len() as u32 };
        client.receiving.open_all(&self.wire(message, data))
    }

    pub fn close(&mut self, client: &mut Client, ending: Ending) -> Vec<(u8, Vec<u8>)> {
        let message = Down::Close { connection: client.connection, ending };
        client.receiving.open_all(&self.wire(message, &[]))
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.host.counter(name)
    }
}

pub fn drain<Tx: Protocol, Rx: Protocol>(channel: &mut Channel<Tx, Rx>) -> Vec<(Rx, Vec<u8>)> {
    let (mut inbox, mut messages) = (Inbox::default(), Vec::new());
    while let Some(Event::Message(message, tail)) = channel.receive(&mut inbox) {
        messages.push((message, tail.to_vec()));
    }
    messages
}
