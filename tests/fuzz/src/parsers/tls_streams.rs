//! The connector's TLS, with a server that has the key. A link reads what was sealed as data, in
//! order, up to the first forgery. Only a close_notify that was sealed closes a stream in good order.

use bulkhead_connector_tls::{State, Tls};
use bulkhead_ipc::{Channel, Context, Link, Wiring};
use bulkhead_protocol_net::tls_client::{Answer, ClientCertificate, Request};
use bulkhead_settings::{LinkInstance, LinkKind};

use super::records::{ALERT, DATA, HANDSHAKE, SUITES, Sealer};
use crate::script::{Script, Step, Verb};

const MAX_CONTENT_BYTES: usize = 1 << 14;

pub fn seeds() -> Vec<Script> {
    let split_ticket: &[&[u8]] = &[&[4, 0, 0, 3, 1], &[2, 3]];
    let (update, hello_request): (&[&[u8]], &[&[u8]]) = (&[&[24, 0, 0, 1, 1]], &[&[0; 4]]);
    let script = |(variant, messages): (u8, &[&[u8]])| {
        let messages = messages.iter().map(|it| (HANDSHAKE, *it));
        let records = [(DATA, &b"first"[..])].into_iter().chain(messages);
        let records = records.chain([(DATA, &[7; 300][..]), (ALERT, &[1, 0])]);
        let steps = records.map(|(kind, content)| Step::new(Verb::Send, 3, kind, content));
        Script { variant, steps: steps.collect() }
    };
    [(0, split_ticket), (0, update), (1, hello_request), (2, hello_request)].map(script).into()
}

fn established(sealer: &Sealer) -> Tls {
    let (mut wiring, (near, far)) = (Wiring::new(0, 1), Link::pair(40 << 10));
    wiring.add_link("handshakes", "tls-client", 0, near);
    let (mut tls, context) = (Tls::new(&mut wiring).expect("it is wired"), &mut Context::seeded(0));
    tls.begin(0, LinkInstance { kind: LinkKind::Bridge, number: 0 }, 0, context.now);
    tls.poll(context);
    let answer = Answer::Established {
        slot: 0,
        serial: 1,
        certificate: ClientCertificate::Shown,
        suite: sealer.suite,
        client_sequence: 0,
        server_sequence: 0,
    };
    Channel::<Answer, Request>::new(far)
        .send(answer, &sealer.secret.repeat(2))
        .expect("it has room");
    tls.poll(context);
    tls
}

pub fn run(script: &Script) {
    let mut sealer = Sealer::new(SUITES[usize::from(script.variant) % SUITES.len()]);
    let mut tls = established(&sealer);
    let stream = tls.stream(0).expect("it has begun");
    let (mut sealed, mut read) = (Vec::<u8>::new(), Vec::new());
    let (mut is_forged, mut is_plain, mut has_closed) = (false, true, false);
    for step in script.steps.iter().take(100) {
        // A type of zero would be padding, and the content's last byte the type.
        let kind = if step.verb == Verb::Send { step.kind.max(1) } else { DATA };
        let content = step.content();
        let content = &content[..content.len().min(2 * MAX_CONTENT_BYTES)];
        let padding = if step.verb == Verb::Repeat { step.kind.into() } else { 0 };
        let mut record = sealer.seal(kind, content, padding);
        if step.verb == Verb::Lie {
            let at = usize::from(step.kind) % record.len();
            record[at] ^= 1 << (step.place % 8);
            is_forged = true;
        }
        sealed.extend(content.iter().filter(|_| kind == DATA && !is_forged && !has_closed));
        has_closed |= kind == ALERT && matches!(content, [_, 0]) && !is_forged;
        is_plain &= kind == DATA && (1..MAX_CONTENT_BYTES - 256).contains(&content.len());
        let piece_bytes = (1 + usize::from(step.place).pow(2)).max(record.len() / 20);
        for piece in record.chunks(piece_bytes) {
            stream.receive(piece);
            // The link reads in part, and answers.
            let length = stream.plaintext().len().min(piece_bytes);
            read.extend(&stream.plaintext()[..length]);
            stream.consume(length);
            stream.send(b"answer");
            stream.sent(stream.ciphertext().len());
        }
        while !stream.plaintext().is_empty() {
            read.extend(stream.plaintext());
            stream.consume(stream.plaintext().len());
        }
    }
    stream.receive_end();
    assert!(sealed.starts_with(&read), "the link has read what was not sealed as data");
    assert!(!is_plain || read == sealed, "data has been lost");
    match stream.state() {
        State::Closed => assert!(has_closed && read == sealed, "it was cut short unnoticed"),
        State::Truncated | State::Failed(_) => {}
        State::Handshaking | State::Open => panic!("it has outlived TCP"),
    }
}
