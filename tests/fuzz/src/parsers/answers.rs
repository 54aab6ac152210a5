//! What a NATS server or a web server may send to an export. The first byte says how the rest is
//! cut up, which must change nothing.

use bulkhead_export_http::response::Reader;
use bulkhead_nats::jetstream::Answer;
use bulkhead_nats::server::{self, Operation};

const MAX_OPERATION_BYTES: usize = 512;

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; _] = [
        b"\x09INFO {\"headers\":true,\"max_payload\":9,\"nonce\":\"a\",\"ldm\":true}\r\nPING\r\n+OK\r\n",
        b"\x03MSG a 1 22\r\n{\"stream\":\"S\",\"seq\":1}\r\nHMSG a 1 r 16 16\r\nNATS/1.0 503\r\n\r\n\r\n",
        b"\x01-ERR 'Permissions Violation for Publish to \"a.\\u200b\"'\r\n",
        b"\x05HTTP/1.1 100 \r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;a\r\nok\r\n0\r\nA: b\r\n\r\n",
        b"\x07HTTP/1.1 429 \r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT\r\nContent-Length: 2\r\n\r\nno",
    ];
    seeds.map(Vec::from).into()
}

pub fn run(input: &[u8]) {
    let Some((&cut, input)) = input.split_first() else { return };
    nats(input, cut.into());
    assert_eq!(http(input, usize::from(cut) + 1), http(input, usize::MAX));
}

fn nats(mut input: &[u8], cut: usize) {
    loop {
        let whole = server::decode(input, MAX_OPERATION_BYTES);
        let start = server::decode(&input[..input.len().min(cut)], MAX_OPERATION_BYTES);
        assert!(start == Ok(None) || start == whole);
        let Ok(Some((operation, length))) = whole else {
            return assert!(whole.is_err() || input.len() < MAX_OPERATION_BYTES);
        };
        if let Operation::Message(reply) = operation {
            assert!(!matches!(Answer::of(&reply), Answer::Stored { sequence: 0, .. }));
        } else if let Operation::Error(words) = operation {
            assert!(server::denied_subject(words).is_none_or(|it| it.len() < words.len()));
        }
        input = &input[length..];
    }
}

/// The status, and how long to stay away.
fn http(input: &[u8], piece_bytes: usize) -> Option<(u16, u64)> {
    let (mut reader, mut waiting) = (Reader::default(), Vec::new());
    for piece in input.chunks(piece_bytes) {
        waiting.extend_from_slice(piece);
        let used = reader.read(&waiting, 0).ok()?;
        waiting.drain(..used);
        assert!(reader.is_finished() || waiting.len() < 16 * 1024, "it waits for too much");
    }
    let response = reader.response()?;
    let seconds = response.retry_after.unwrap_or_default().as_secs();
    assert!(seconds <= 3600 && response.excerpt.len() <= 256);
    Some((response.status, seconds))
}
