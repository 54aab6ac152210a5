//! The header with which a load balancer names its client: versions 1 and 2 of the PROXY protocol.

use core::net::{IpAddr, SocketAddr};

use crate::cause::Cause;

const TEXT_START: &[u8] = b"PROXY ";
const MAX_TEXT_BYTES: usize = 107;
const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const BINARY_HEAD_BYTES: usize = 16;
const MAX_BINARY_BYTES: usize = 4096;

const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
const UNSPECIFIED: u8 = 0x00;
const TCP_OVER_IPV4: u8 = 0x11;
const TCP_OVER_IPV6: u8 = 0x21;

#[derive(Debug, PartialEq, Eq)]
pub struct Header {
    pub bytes: usize,
    /// Without one, the balancer speaks for itself.
    pub client: Option<SocketAddr>,
}

/// The header at the start of `input`, or `None` if more must arrive first.
pub fn parse(input: &[u8]) -> Result<Option<Header>, Cause> {
    let may_be = |start: &[u8]| input.iter().zip(start).all(|(found, expected)| found == expected);
    if may_be(TEXT_START) {
        let start = &input[..input.len().min(MAX_TEXT_BYTES)];
        match start.windows(2).position(|pair| pair == b"\r\n") {
            Some(end) => text(&input[TEXT_START.len()..end], end + 2).map(Some),
            None => (input.len() < MAX_TEXT_BYTES).then_some(None),
        }
    } else if may_be(BINARY_START) {
        let Some(&[.., command, family, high, low]) = input.first_chunk::<BINARY_HEAD_BYTES>()
        else {
            return Ok(None);
        };
        let bytes = BINARY_HEAD_BYTES + usize::from(u16::from_be_bytes([high, low]));
        match input.get(BINARY_HEAD_BYTES..bytes) {
            _ if bytes > MAX_BINARY_BYTES => None,
            Some(body) => {
                binary(command, family, body).map(|client| Some(Header { bytes, client }))
            }
            None => Some(None),
        }
    } else {
        None
    }
    .ok_or(Cause::BadProxyHeader)
}

fn text(line: &[u8], bytes: usize) -> Option<Header> {
    if line.starts_with(b"UNKNOWN") {
        return Some(Header { bytes, client: None });
    }
    let mut words = str::from_utf8(line).ok()?.split(' ');
    let [family, source, target, port, target_port] = [(); 5].map(|()| words.next());
    let is_ipv4 = ["TCP6", "TCP4"].iter().position(|&known| Some(known) == family)? == 1;
    let address = |word: &str| word.parse().ok().filter(|it: &IpAddr| it.is_ipv4() == is_ipv4);
    let number = |word: &str| word.parse::<u16>().ok().filter(|_| !word.starts_with('+'));
    address(target?).and(number(target_port?)).filter(|_| words.next().is_none())?;
    Some(Header { bytes, client: Some(SocketAddr::new(address(source?)?, number(port?)?)) })
}

/// Whatever follows the addresses is ignored.
fn binary(command: u8, family: u8, body: &[u8]) -> Option<Option<SocketAddr>> {
    let (address, address_bytes): (IpAddr, _) = match (command, family) {
        (LOCAL, _) | (PROXY, UNSPECIFIED) => return Some(None),
        (PROXY, TCP_OVER_IPV4) => ((*body.first_chunk::<4>()?).into(), 4),
        (PROXY, TCP_OVER_IPV6) => ((*body.first_chunk::<16>()?).into(), 16),
        _ => return None,
    };
    let &[high, low, _, _] = body.get(2 * address_bytes..)?.first_chunk()?;
    Some(Some(SocketAddr::new(address, u16::from_be_bytes([high, low]))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(rest: &[u8]) -> Vec<u8> {
        [BINARY_START, rest].concat()
    }

    #[test]
    fn a_header_counts_only_when_it_is_whole() {
        let ipv6 = [&[0x21, 0x21, 0, 36, 0x20, 1][..], &[0; 13], &[9], &[0; 16], &[0, 7, 0, 8]];
        let cases = [
            (b"PROXY TCP4 192.0.2.9 192.0.2.1 7 8883\r\n".to_vec(), Some("192.0.2.9:7")),
            (b"PROXY TCP6 2001::9 ::1 65535 1\r\n".to_vec(), Some("[2001::9]:65535")),
            (b"PROXY UNKNOWN anything\r\n".to_vec(), None),
            (
                binary(b"\x21\x11\0\x0f\xc0\0\x02\x09\0\0\0\0\0\x07\0\0\x04\0\0"),
                Some("192.0.2.9:7"),
            ),
            (binary(&ipv6.concat()), Some("[2001::9]:7")),
            (binary(b"\x20\0\0\0"), None),
        ];
        for (header, client) in cases {
            (0..header.len()).for_each(|end| assert_eq!(parse(&header[..end]), Ok(None)));
            let (bytes, client) = (header.len(), client.map(|text| text.parse().unwrap()));
            assert_eq!(parse(&[&header[..], b"\r\n"].concat()), Ok(Some(Header { bytes, client })));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let lines = [
            "PROXY \r\n",
            "PROXY TCP4 ::1 ::1 1 1\r\n",
            "PROXY TCP4 192.0.2.9 192.0.2.1 65536 1\r\n",
            "PROXY TCP4 192.0.2.9 192.0.2.1 +1 1\r\n",
            "PROXY TCP4 192.0.2.9 192.0.2.1 1\r\n",
            "PROXY TCP4 192.0.2.9 192.0.2.1 1 1 1\r\n",
            "PROXY UDP4 192.0.2.9 192.0.2.1 1 1\r\n",
            &format!("PROXY UNKNOWN {:93}", ""),
            "\x16\x03",
        ];
        let others =
            [&b"\x11\x11\0\0"[..], b"\x21\x11\0\x01\0", b"\x21\x12\0\0", b"\x21\x11\x10\0"];
        for input in lines.map(Vec::from).into_iter().chain(others.map(binary)) {
            assert_eq!(parse(&input), Err(Cause::BadProxyHeader), "{input:x?}");
        }
    }
}
