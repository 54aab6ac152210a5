//! The link's DHCP server (RFC 2131) and IPv6 router (RFC 4861), and the way to its name server.

use std::net::Ipv4Addr;

use super::name_server;
use crate::checksums::mend_frame;
use crate::devices::MAC;

pub const HOST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const BROKER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 7);
/// Where the servers are. It is private, so links may reach it without TLS.
pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub const PREFIX: [u8; 8] = [0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, 0];

const ETHERNET_BYTES: usize = 14;
const UDP_PAYLOAD_AT: usize = ETHERNET_BYTES + 20 + 8;
/// Of a DHCP message before its options, with the magic cookie.
const FIXED_BYTES: usize = 240;
const LEASE_SECONDS: u32 = 240;

/// `None` for a frame that is for none of them.
pub fn answer(frame: &[u8]) -> Option<Vec<u8>> {
    let packet = match frame.get(12..)? {
        [0x08, 0x00, ip @ ..] if ip[9] == 17 && ip[22..24] == [0, 67] => {
            lease(&frame[UDP_PAYLOAD_AT..])
        }
        [0x08, 0x00, ip @ ..] if ip[9] == 17 && ip[22..24] == [0, 53] => {
            let message = name_server::answer(&frame[UDP_PAYLOAD_AT..], SERVER, BROKER)?;
            datagram(BROKER, [0, 53, ip[20], ip[21]], &message)
        }
        [0x86, 0xdd, ip @ ..] if ip[6] == 58 && ip[40] == 133 => advertisement(),
        _ => return None,
    };
    let mut answer = [&MAC, &HOST_MAC, &frame[12..ETHERNET_BYTES], &packet].concat();
    mend_frame(&mut answer);
    Some(answer)
}

/// smoltcp would answer such an ARP request too, once it takes packets for any address.
pub fn asks_for_a_stranger(frame: &[u8]) -> bool {
    frame[12..ETHERNET_BYTES] == [0x08, 0x06] && frame[38..42] != HOST.octets()
}

fn lease(request: &[u8]) -> Vec<u8> {
    let is_discovery = request[FIXED_BYTES..].starts_with(&[53, 1, 1]);
    let mut message = request[..FIXED_BYTES].to_vec();
    message[0] = 2;
    message[16..20].copy_from_slice(&BROKER.octets());
    let routes = [&[0][..], &HOST.octets(), &[24, 198, 51, 100], &HOST.octets()].concat();
    let options: [(u8, &[u8]); _] = [
        (53, &[if is_discovery { 2 } else { 5 }]),
        (54, &HOST.octets()),
        (51, &LEASE_SECONDS.to_be_bytes()),
        (1, &[255, 255, 255, 0]),
        (3, &HOST.octets()),
        (6, &HOST.octets()),
        (26, &1500u16.to_be_bytes()),
        (121, &routes),
    ];
    for (code, value) in options {
        message.extend([code, value.len() as u8].iter().chain(value));
    }
    message.push(255);
    datagram(Ipv4Addr::BROADCAST, [0, 67, 0, 68], &message)
}

fn datagram(to: Ipv4Addr, ports: [u8; 4], message: &[u8]) -> Vec<u8> {
    let length = |headers: usize| ((headers + message.len()) as u16).to_be_bytes();
    let ip = [&[0x45, 0][..], &length(28), &[0, 0, 0, 0, 64, 17, 0, 0], &HOST.octets()].concat();
    [&ip[..], &to.octets(), &ports, &length(8), &[0, 0], message].concat()
}

fn advertisement() -> Vec<u8> {
    let head = [134, 0, 0, 0, 64, 0, 0x23, 0x28, 0, 0, 0, 0, 0, 0, 0, 0];
    let (day, mtu) = (86_400u32.to_be_bytes(), [5, 1, 0, 0, 0, 0, 0x05, 0xdc]);
    let prefix = [&[3, 4, 64, 0xc0][..], &day, &day, &[0; 4], &PREFIX, &[0; 8]].concat();
    let message = [&head[..], &[1, 1], &HOST_MAC, &mtu, &prefix].concat();
    let [router, all_nodes] = [0xfe80, 0xff02].map(|scope: u128| (scope << 112 | 1).to_be_bytes());
    [&[0x60, 0, 0, 0, 0, message.len() as u8, 58, 255][..], &router, &all_nodes, &message].concat()
}
