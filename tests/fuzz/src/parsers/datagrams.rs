//! What a name server or a time server may send. Only an answer to the very question counts.

use std::net::IpAddr;

use bulkhead_dns::message::{Answer, Kind, Question};
use bulkhead_ipc::Instant;
use bulkhead_simulator::scenario::name_server;
use bulkhead_simulator::scenario::router::{BROKER, SERVER};
use bulkhead_sntp::packet;

const NONCE: [u8; 8] = *b"a number";

/// Each draws another kind of answer from the simulator's name server.
const NAMES: [&str; 6] =
    ["time.test", "alias.test", "circular.test", "pointing.test", "truncated.test", "missing.test"];

fn question(name: &str) -> Question<'_> {
    Question { id: 0x0709, name, kind: Kind::A }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let answer = |name| name_server::answer(&question(name).encode(false), SERVER, BROKER);
    let kiss = [&[0xe4, 0][..], &[0; 10], b"RATE", &[0; 8], &NONCE, &[0; 16]].concat();
    let time = [&[0x24, 2][..], &[0; 22], &NONCE, &[0xee; 16]].concat();
    NAMES.into_iter().filter_map(answer).chain([kiss, time]).collect()
}

pub fn run(input: &[u8]) {
    for name in NAMES {
        let Some(answer) = question(name).answer(input) else { continue };
        assert!(
            input.starts_with(&[7, 9]) && input[13..17].eq_ignore_ascii_case(&name.as_bytes()[..4])
        );
        if let Answer::Found { addresses, .. } = answer {
            let is_sent = |address: &IpAddr| {
                input.windows(4).any(|it| *address == IpAddr::from([it[0], it[1], it[2], it[3]]))
            };
            assert!(!addresses.is_empty() && addresses.iter().all(is_sent));
        }
    }
    let origin = packet::origin(input, NONCE, Instant::ZERO, Instant::from_millis(9));
    let kiss = packet::kiss(input, NONCE);
    assert!(origin.is_none() || kiss.is_none());
    if origin.is_some() || kiss.is_some() {
        assert_eq!(input[24..32], NONCE);
    }
}
