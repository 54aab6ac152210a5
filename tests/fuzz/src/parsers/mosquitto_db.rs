//! The input follows the magic bytes. What is read from it must be fit for the steps of an import.

use bulkhead_mosquitto_data::{Saved, chunks};
use bulkhead_mqtt::Properties;

pub fn seeds() -> Vec<Vec<u8>> {
    let (id, never) = (&7_u64.to_le_bytes()[..], &[0; 8][..]);
    let file = |version: u8, session: &[u8]| {
        let chunks: [(u8, &[&[u8]]); _] = [
            (1, &[id, &[1, 8, 0, 0, 0, 0, 0, 0]]),
            (
                2,
                &[id, never, b"\0\0\0\x01\0\x01\0\x01\0\x01\0\x01\x07\x5b\x01\x01putm\x02\x01\x01"],
            ),
            (6, &[never, b"\xff\xff\xff\xff\0\x01\0\x01", session]),
            (3, &[id, b"\0\x01\0\x01\x01\x0b\0\x01c\x02\x0b\x07"]),
            (5, &[b"\0\0\0\x07\0\x01\0\x03\x01\x08\0\0ct/#"]),
            (4, &[id]),
        ];
        let mut bytes = vec![0, 0, 0, 0, 0, 0, 0, version];
        for (kind, body) in chunks.map(|(kind, parts)| (kind, parts.concat())) {
            bytes.extend([0, 0, 0, kind, 0, 0, 0, body.len() as u8].into_iter().chain(body));
        }
        let saved = read(&bytes).expect("the seed is well-formed");
        assert_eq!((saved.sessions[0].outgoing.len(), saved.retained.len()), (1, 1));
        bytes
    };
    vec![file(5, b"c"), file(6, b"\x07\x5b\0\x03\0\0\0\0cann")]
}

fn read(input: &[u8]) -> Option<Saved> {
    chunks::read(&[chunks::MAGIC, input].concat()).ok()
}

pub fn run(input: &[u8]) {
    let Some(saved) = read(input) else { return };
    assert!(read(&input[..input.len() - 1]).is_none(), "a file that is cut short is taken");
    for message in saved.messages.values() {
        assert!(message.qos <= 2 && Properties::of_message(&message.properties).is_ok());
    }
    for session in &saved.sessions {
        assert!(!session.client.id.is_empty() && saved.has_session(&session.client.id));
        assert!(session.outgoing.iter().chain(&session.incoming).all(|entry| entry.qos <= 2));
        assert!(session.subscriptions.iter().all(|(_, options)| options.0 & 0b11 != 3));
    }
}
