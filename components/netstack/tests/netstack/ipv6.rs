//! What a test against Linux cannot bring about.

use std::net::Ipv6Addr;

use bulkhead_protocol_net::addressing::{Assignment6, FromDhcp, ToDhcp};
use bulkhead_protocol_net::connections::{FromTcp, Reason, StreamId};
use bulkhead_protocol_net::stream::{Down, Up};
use bulkhead_settings::Host;
use smoltcp::wire::{EthernetProtocol, Icmpv6Packet, TcpPacket};

use crate::connecting::{allowing, ask, permit};
use crate::peer::{ETHERNET_BYTES, PEER_MAC, Peer, ethernet_frame};
use crate::rig::{PORT, Rig};

const OWN: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
const NEAR: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 9);
const AFAR: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 9, 0, 0, 0, 0, 9);
const ROUTER: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);
const PAYLOAD: usize = ETHERNET_BYTES + 40;
const SYN: u8 = 2;
const ACK: u8 = 16;

fn assign(rig: &mut Rig, address: Ipv6Addr) {
    let assignment = Assignment6 {
        address: address.octets(),
        prefix_length: 64,
        gateway: [0; 16],
        mtu: 1500.into(),
        name_servers: Default::default(),
    };
    rig.dhcp.send(FromDhcp::Assign6 { assignment }, &[]);
    rig.frames();
}

fn started() -> Rig {
    let mut rig = Rig::new();
    assign(&mut rig, OWN);
    rig
}

fn frame(from: Ipv6Addr, protocol: u8, hop_limit: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = (payload.len() as u16).to_be_bytes();
    let head = [0x60, 0, 0, 0, high, low, protocol, hop_limit];
    ethernet_frame(
        EthernetProtocol::Ipv6,
        &[&head[..], &from.octets(), &OWN.octets(), payload].concat(),
    )
}

fn control(from: Ipv6Addr, hop_limit: u8, kind: u8, body: &[u8]) -> Vec<u8> {
    let mut message = [&[kind, 0, 0, 0], body].concat();
    Icmpv6Packet::new_unchecked(&mut message).fill_checksum(&from, &OWN);
    frame(from, 58, hop_limit, &message)
}

fn segment(from: Ipv6Addr, flags: u8, seq: u32, ack: u32) -> Vec<u8> {
    let rest = [6 << 4, flags, 0xff, 0xff, 0, 0, 0, 0, 2, 4, 5, 0xb4];
    let mut bytes =
        [&[0, 9][..], &PORT.to_be_bytes(), &seq.to_be_bytes(), &ack.to_be_bytes(), &rest].concat();
    TcpPacket::new_unchecked(&mut bytes).fill_checksum(&from.into(), &OWN.into());
    frame(from, 6, 64, &bytes)
}

fn open(rig: &mut Rig) -> bulkhead_protocol_net::stream::Handle {
    rig.receive(&segment(AFAR, SYN, 0, 0));
    let answer = rig.frames().pop().unwrap();
    let answer = TcpPacket::new_checked(&answer[PAYLOAD..]).unwrap();
    assert!(answer.verify_checksum(&OWN.into(), &AFAR.into()));
    rig.receive(&segment(AFAR, ACK, 1, (answer.seq_number().0 as u32).wrapping_add(1)));
    rig.settle();
    let Up::Open { connection, peer, .. } = rig.handshake.messages()[0] else { panic!() };
    assert_eq!(peer.address, AFAR.octets());
    connection
}

#[test]
fn a_source_that_poses_as_ipv4_or_as_this_machine_is_dropped() {
    let mut rig = started();
    for from in
        ["::ffff:198.51.100.1".parse().unwrap(), Ipv6Addr::LOCALHOST, Ipv6Addr::UNSPECIFIED, OWN]
    {
        rig.receive(&segment(from, SYN, 0, 0));
    }
    assert_eq!((rig.frames().len(), rig.counter("bad_sources")), (0, 4));
}

#[test]
fn discovery_is_believed_only_from_the_link() {
    let (mut rig, asking) = (started(), [&[0; 4][..], &OWN.octets()].concat());
    rig.receive(&control(ROUTER, 254, 134, &[0; 12]));
    rig.receive(&control(AFAR, 255, 134, &[0; 12]));
    rig.receive(&control(ROUTER, 254, 135, &asking));
    rig.receive(&control(ROUTER, 255, 135, &[&asking[..], &[1, 0]].concat()));
    assert!(rig.frames().is_empty() && rig.dhcp.take().is_empty());

    rig.receive(&control(ROUTER, 255, 134, &[0; 12]));
    rig.receive(&control(ROUTER, 255, 135, &asking));
    assert_eq!(rig.frames()[0][PAYLOAD], 136);
    assert_eq!(rig.dhcp.messages(), [ToDhcp::Advertisement { router: ROUTER.octets() }]);
}

#[test]
fn a_router_narrows_the_path_but_not_below_1280() {
    let mut rig = started();
    let connection = open(&mut rig);
    rig.handshake.send(Down::Data { connection, cost: 0 }, &[7; 3000]);
    let first = rig.frames().remove(0);
    assert_eq!(first.len(), ETHERNET_BYTES + 1500);
    rig.receive(&control(AFAR, 60, 2, &[&[0, 0, 0, 68], &first[ETHERNET_BYTES..][..100]].concat()));
    let longest = rig.frames().iter().map(|frame| frame.len() - ETHERNET_BYTES).max().unwrap();
    assert!((1200..=1280).contains(&longest), "{longest}");
}

/// Gives the stream and its SYN, to a neighbour whose address the netstack has had to ask for.
fn connect(rig: &mut Rig) -> (StreamId, Vec<u8>) {
    rig.apply(allowing(&[permit(Host::Address(NEAR.into()), true)]));
    let stream = ask(rig, 1, NEAR.into(), "", true);
    assert_eq!(rig.frames().pop().unwrap()[PAYLOAD], 135);
    let answer = [&[0x60, 0, 0, 0][..], &NEAR.octets(), &[2, 1], &PEER_MAC].concat();
    rig.receive(&control(NEAR, 255, 136, &answer));
    let syn = rig.frames().pop().unwrap();
    assert!(syn.starts_with(&PEER_MAC));
    (stream, syn)
}

#[test]
fn it_connects_once_the_neighbour_has_answered() {
    let mut rig = started();
    let (stream, syn) = connect(&mut rig);
    let syn = TcpPacket::new_checked(&syn[PAYLOAD..]).unwrap();
    assert!(syn.syn() && syn.verify_checksum(&OWN.into(), &NEAR.into()));
    let ack = syn.seq_number().0.cast_unsigned().wrapping_add(1);
    let mut answer = segment(NEAR, SYN | ACK, 0, ack);
    let mut packet = TcpPacket::new_unchecked(&mut answer[PAYLOAD..]);
    packet.set_src_port(syn.dst_port());
    packet.set_dst_port(syn.src_port());
    packet.fill_checksum(&NEAR.into(), &OWN.into());
    rig.receive(&answer);
    rig.settle();
    assert_eq!(rig.connector.messages(), [FromTcp::Connected { stream }]);
}

#[test]
fn a_routers_error_ends_an_attempt_to_connect() {
    let mut rig = started();
    let (stream, syn) = connect(&mut rig);
    let mut error = [&[1, 1, 0, 0, 0, 0, 0, 0], &syn[ETHERNET_BYTES..]].concat();
    Icmpv6Packet::new_unchecked(&mut error).fill_checksum(&ROUTER, &OWN);
    rig.receive(&frame(ROUTER, 58, 64, &error));
    rig.settle();
    assert_eq!(rig.connector.messages(), [FromTcp::Ended { stream, reason: Reason::Prohibited }]);
}

#[test]
fn another_ipv6_address_ends_only_ipv6_connections() {
    let mut rig = started();
    Peer::new(1).establish(&mut rig);
    let connection = open(&mut rig);
    assign(&mut rig, AFAR);
    assert_eq!(
        (rig.handshake.messages(), rig.record.messages()),
        (vec![Up::Closed { connection }], vec![])
    );
}
