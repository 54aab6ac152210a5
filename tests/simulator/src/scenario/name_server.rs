//! A name server (RFC 1035). The first label of a name says how it answers, and most ways are hostile.

use std::net::Ipv4Addr;

const HEADER_BYTES: usize = 12;
const A: u16 = 1;
const CNAME: u16 = 5;
/// A pointer to the question's name, and a name below that one.
const ASKED: &[u8] = b"\xc0\x0c";
const OTHER: &[u8] = b"\x05other\xc0\x0c";

/// Any name that is not listed here has the address `server`. None has one of IPv6.
pub fn answer(query: &[u8], server: Ipv4Addr, asker: Ipv4Addr) -> Option<Vec<u8>> {
    let name = query.get(HEADER_BYTES..)?;
    let name_bytes = name.iter().position(|&byte| byte == 0)? + 1;
    let question = name.get(..name_bytes + 4)?;
    let label = name.get(1..=name[0].into())?;
    let address = |owner, address: Ipv4Addr| record(owner, A, &address.octets());
    let (mut id, mut flags) = ([query[0], query[1]], [0x81, 0x80]);
    let records = match label {
        b"silent" => return None,
        b"missing" => {
            flags[1] |= 3;
            vec![]
        }
        b"failing" => {
            flags[1] |= 2;
            vec![]
        }
        _ if question[name_bytes..][..2] != A.to_be_bytes() => vec![],
        b"alias" => vec![record(ASKED, CNAME, OTHER), address(OTHER, server)],
        b"circular" => vec![record(ASKED, CNAME, OTHER), record(OTHER, CNAME, ASKED)],
        b"unrelated" => vec![address(OTHER, server)],
        b"pointing" => vec![address(&[0xc0, (HEADER_BYTES + question.len()) as u8], server)],
        b"forged" => {
            id[0] ^= 1;
            vec![address(ASKED, server)]
        }
        b"truncated" => {
            flags[0] |= 2;
            vec![]
        }
        b"public" => vec![address(ASKED, Ipv4Addr::new(203, 0, 113, 9))],
        b"loopback" => vec![address(ASKED, Ipv4Addr::LOCALHOST)],
        b"link-local" => vec![address(ASKED, Ipv4Addr::new(169, 254, 7, 7))],
        b"multicast" => vec![address(ASKED, Ipv4Addr::new(224, 0, 0, 1))],
        b"mirror" => vec![address(ASKED, asker)],
        b"second" => vec![address(ASKED, Ipv4Addr::LOCALHOST), address(ASKED, server)],
        _ => vec![address(ASKED, server)],
    };
    let counts = [0, 1, 0, records.len() as u8, 0, 0, 0, 0];
    Some([&id[..], &flags, &counts, question, &records.concat()].concat())
}

fn record(owner: &[u8], kind: u16, data: &[u8]) -> Vec<u8> {
    let [kind, class, length] = [kind, 1, data.len() as u16].map(u16::to_be_bytes);
    [owner, &kind, &class, &60u32.to_be_bytes(), &length, data].concat()
}
