//! The record layer, with a client that has the key. What goes up is what was sealed as data, in
//! order, and it ends at the first forgery.

use std::time::Duration;

use bulkhead_ipc::{MAX_HEAD_BYTES, Protocol};
use bulkhead_protocol_net::stream::{Endpoint, Handle, MAX_DATA_BYTES, Up};
use bulkhead_protocol_net::tls::{Handover, RecordLimit, Suite};
use ring::aead::{AES_128_GCM, Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, KeyType, Prk};

use crate::components::{Setting, perform};
use crate::script::{Script, Step, Verb};

pub const SUITES: [Suite; 3] =
    [Suite::Aes128GcmSha256, Suite::Tls12Aes128Gcm, Suite::Tls12ChaCha20Poly1305];
pub const DATA: u8 = 23;
pub const HANDSHAKE: u8 = 22;
pub const ALERT: u8 = 21;
const TAG_BYTES: usize = 16;

pub fn seeds() -> Vec<Script> {
    let records: [(u8, &[u8]); _] = [
        (DATA, b"first"),
        (HANDSHAKE, &[24, 0, 0, 1, 1]),
        (DATA, b""),
        (DATA, &[7; 300]),
        (ALERT, &[1, 0]),
    ];
    let steps = Vec::from(records.map(|(kind, content)| Step::new(Verb::Send, 9, kind, content)));
    (0..3).map(|variant| Script { variant, steps: steps.clone() }).collect()
}

struct Length(usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

pub struct Sealer {
    pub suite: Suite,
    pub secret: Vec<u8>,
    sequence: u64,
}

impl Sealer {
    pub fn new(suite: Suite) -> Self {
        Self { suite, secret: vec![5; suite.secret_bytes()], sequence: 0 }
    }

    /// RFC 8446, 7.1.
    fn expand(&self, label: &str, bytes: usize) -> Vec<u8> {
        let info =
            [&[0, bytes as u8, 6 + label.len() as u8][..], b"tls13 ", label.as_bytes(), &[0]];
        let (mut output, secret) = (vec![0; bytes], Prk::new_less_safe(HKDF_SHA256, &self.secret));
        secret
            .expand(&info, Length(bytes))
            .and_then(|it| it.fill(&mut output))
            .expect("it is short");
        output
    }

    /// RFC 8446, 5.2; RFC 5288, 3; and RFC 7905, 2.
    pub fn seal(&mut self, kind: u8, content: &[u8], padding: usize) -> Vec<u8> {
        let (is_old, sequence) = (self.suite.is_tls_1_2(), self.sequence.to_be_bytes());
        let material = if is_old {
            self.secret.clone()
        } else {
            [self.expand("key", 16), self.expand("iv", 12)].concat()
        };
        let (key, &(mut nonce)) = material.split_last_chunk::<12>().expect("it ends in an IV");
        nonce[4..].iter_mut().zip(sequence).for_each(|(byte, other)| *byte ^= other);
        let explicit = if self.suite == Suite::Tls12Aes128Gcm { &nonce[4..] } else { &[] };
        let mut body =
            if is_old { content.to_vec() } else { [content, &[kind], &vec![0; padding]].concat() };
        let header = |bytes: usize| {
            [if is_old { kind } else { DATA }, 3, 3, (bytes >> 8) as u8, bytes as u8]
        };
        let outer = header(explicit.len() + body.len() + TAG_BYTES);
        let covered =
            if is_old { [&sequence[..], &header(body.len())].concat() } else { outer.into() };
        let key =
            UnboundKey::new(if key.len() == 16 { &AES_128_GCM } else { &CHACHA20_POLY1305 }, key);
        let key = LessSafeKey::new(key.expect("it has the length"));
        key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(covered),
            &mut body,
        )
        .expect("it is short");
        self.sequence += 1;
        if !is_old && kind == HANDSHAKE && matches!(content, [24, 0, 0, 1, 0 | 1]) {
            (self.secret, self.sequence) = (self.expand("traffic upd", 32), 0);
        }
        [&outer, explicit, &body].concat()
    }
}

pub fn run(script: &Script) {
    let (setting, connection) = (Setting::new("tls-record", 0), Handle::default());
    let suite = SUITES[usize::from(script.variant) % SUITES.len()];
    let mut sealer = Sealer::new(suite);
    let adopt = Handover::Adopt {
        connection,
        listener: 0,
        peer: Endpoint::default(),
        suite,
        record_limit: RecordLimit::NONE,
        client_sequence: 0,
        server_sequence: 0,
        credential_bytes: 0,
        handshake_s: 0,
        ended: false,
    };
    let rest = Step::wait(Duration::ZERO);
    let mut steps =
        vec![message(setting.place("keys"), adopt, &sealer.secret.repeat(2)), rest.clone()];
    let (mut sealed, mut is_forged, mut is_plain) = (Vec::new(), false, true);
    for step in script.steps.iter().take(40) {
        // A type of zero would be padding, and the content's last byte the type.
        let (kind, content) =
            (if step.verb == Verb::Send { step.kind.max(1) } else { DATA }, step.content());
        let content = &content[..content.len().min(2 * MAX_DATA_BYTES)];
        let mut record = sealer.seal(
            kind,
            content,
            if step.verb == Verb::Repeat { step.kind.into() } else { 0 },
        );
        if step.verb == Verb::Lie {
            // The version in a record's header means nothing.
            let at = Some(usize::from(step.kind) % record.len()).filter(|at| !(1..3).contains(at));
            record[at.unwrap_or(0)] ^= 1 << (step.place % 8);
            is_forged = true;
        }
        sealed.extend(content.iter().filter(|_| kind == DATA && !is_forged));
        is_plain &= kind == DATA && (1..MAX_DATA_BYTES - 256).contains(&content.len());
        let pieces = record.chunks(
            (1 + usize::from(step.place).pow(2)).clamp(record.len() / 20 + 1, MAX_DATA_BYTES),
        );
        steps.extend(
            pieces
                .map(|piece| message(setting.place("ciphertext"), Up::Data { connection }, piece)),
        );
        steps.push(rest.clone());
    }
    let performance = perform("tls-record", &Script { variant: 0, steps });
    let data = performance
        .messages("plaintext", false)
        .filter(|(_, message, _)| matches!(message, Up::Data { .. }));
    let opened = Vec::from_iter(data.flat_map(|(.., tail)| tail).copied());
    assert!(sealed.starts_with(&opened), "something has gone up that was not sealed as data");
    assert!(!is_plain || opened == sealed, "data has been lost");
}

fn message(place: usize, message: impl Protocol, tail: &[u8]) -> Step {
    let mut head = [0; MAX_HEAD_BYTES];
    let (kind, length) = message.encode(&mut head);
    Step::new(Verb::Send, place, kind, &[&head[..length], tail].concat())
}
