//! Connections that the netstack opens for the connector.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::connections::{FromTcp, Reason, StreamId, ToTcp, WINDOW_BYTES};
use bulkhead_protocol_net::frames::{FromDriver, ToDriver};
use bulkhead_protocol_net::names::Vouched;
use bulkhead_protocol_net::stream::{Down, Ending, INITIAL_CREDIT_BYTES, Up};
use bulkhead_settings::{Destination, Host, NetstackPart, Permit};
use smoltcp::wire::{EthernetProtocol, Icmpv4Packet, IpProtocol, TcpControl, TcpPacket};

use crate::peer::{ETHERNET_BYTES, PEER_MAC, Peer, ethernet_frame, ip_frame, ip_packet};
use crate::rig::{ADDRESS, GATEWAY, HEAP_BYTES, MAC, METRICS_PORT, Rig, pattern, settings};

/// It lies behind the gateway.
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const SERVER_PORT: u16 = 4222;
const NAME: &str = "hub.example";

pub fn permit(host: Host, has_tls: bool) -> Permit {
    Permit { destination: Destination { host, port: SERVER_PORT }, has_tls }
}

pub fn allowing(permits: &[Permit]) -> NetstackPart {
    NetstackPart { outbound: permits.into(), ..settings() }
}

pub fn ask(rig: &mut Rig, number: u32, address: IpAddr, name: &str, has_tls: bool) -> StreamId {
    let (stream, to) = (StreamId { slot: 0, number }, SocketAddr::new(address, SERVER_PORT).into());
    rig.connector.send(ToTcp::Connect { stream, to, has_tls }, name.as_bytes());
    stream
}

fn hear_gateway(rig: &mut Rig) {
    let head = [0, 1, 8, 0, 6, 4, 0, 2];
    let reply = [&head[..], &PEER_MAC, &GATEWAY.octets(), &MAC, &ADDRESS.octets()].concat();
    rig.receive(&ethernet_frame(EthernetProtocol::Arp, &reply));
}

fn permits() -> NetstackPart {
    let named = |has_tls| permit(Host::Name(NAME.into()), has_tls);
    allowing(&[permit(Host::Address(SERVER.into()), false), named(false), named(true)])
}

fn started_with(seed: u64) -> Rig {
    let mut rig = Rig::on_core(0, seed);
    hear_gateway(&mut rig);
    rig.apply(permits());
    rig
}

fn started() -> Rig {
    started_with(1)
}

/// The frames that hold TCP.
fn segments(rig: &mut Rig) -> Vec<Vec<u8>> {
    let mut frames = rig.frames();
    frames.retain(|frame| !frame.is_empty() && ip_packet(frame).is_some());
    frames
}

fn tcp(frame: &[u8]) -> TcpPacket<&[u8]> {
    TcpPacket::new_checked(ip_packet(frame).unwrap().1).unwrap()
}

/// A server that has got the SYN, which is given too.
fn call(rig: &mut Rig, number: u32) -> (StreamId, Peer, Vec<u8>) {
    let stream = ask(rig, number, SERVER.into(), "", false);
    let frame = segments(rig).pop().unwrap();
    let server = Peer {
        address: SERVER,
        listener_port: tcp(&frame).src_port(),
        is_server: true,
        their_first: tcp(&frame).seq_number().0.cast_unsigned().wrapping_add(1),
        ..Peer::new(SERVER_PORT)
    };
    (stream, server, frame)
}

fn establish(rig: &mut Rig) -> (StreamId, Peer) {
    let (stream, server, _) = call(rig, 1);
    server.send_control(rig, TcpControl::Syn, u32::MAX);
    assert_eq!(server.sees_one(rig).ack, 0);
    assert_eq!(rig.connector.messages(), [FromTcp::Connected { stream }]);
    (stream, server)
}

fn reason(rig: &mut Rig) -> Option<Reason> {
    rig.settle();
    match rig.connector.messages().pop() {
        Some(FromTcp::Ended { reason, .. }) => Some(reason),
        _ => None,
    }
}

fn assert_gone(rig: &mut Rig) {
    assert_eq!(rig.counter("tcp_outgoing_connections"), 0);
    rig.assert_empty();
}

#[test]
fn bytes_pass_both_ways_and_a_close_delivers_them_first() {
    let mut rig = started();
    let (stream, mut server) = establish(&mut rig);
    server.send(&mut rig, b"INFO");
    rig.settle();
    assert_eq!(rig.connector.take(), [(FromTcp::Data { stream }, b"INFO".into())]);
    rig.connector.send(ToTcp::Data { stream }, b"bye");
    rig.connector.send(ToTcp::Close { stream, ending: Ending::Graceful }, &[]);
    let last = server.seen(&mut rig).pop().unwrap();
    assert_eq!((last.control, &last.payload[..], last.ack), (TcpControl::Fin, &b"bye"[..], 4));
    server.ack = 4;
    server.send_control(&mut rig, TcpControl::Fin, 4);
    assert_eq!(server.sees_one(&mut rig).ack, 5);
    assert_gone(&mut rig);
}

#[test]
fn the_syn_offers_what_a_listener_does_and_is_repeated_for_half_a_minute() {
    let mut rig = started();
    let (_, server, _) = call(&mut rig, 1);
    for pause_ms in [1000, 2000, 4000, 8000] {
        rig.wait_ms(pause_ms - 1);
        assert!(server.seen(&mut rig).is_empty());
        rig.wait_ms(1);
        let syn = server.sees_one(&mut rig);
        assert_eq!((syn.seq, syn.offers), (u32::MAX, (Some(1460), Some(3), true)));
    }
    rig.wait_ms(15_999);
    assert_eq!(reason(&mut rig), None);
    rig.wait_ms(1);
    assert_eq!(reason(&mut rig), Some(Reason::Unanswered));
    assert_gone(&mut rig);
}

#[test]
fn the_servers_mss_and_its_unscaled_first_window_are_kept_to() {
    let mut rig = started();
    let (stream, server, _) = call(&mut rig, 1);
    let server = Peer { mss: Some(536), window: 1072, window_scale: Some(4), ..server };
    server.send_control(&mut rig, TcpControl::Syn, u32::MAX);
    rig.frames();
    rig.connector.send(ToTcp::Data { stream }, &pattern(4000));
    assert_eq!(server.spans(&mut rig), [(0, 536), (536, 536)]);
}

#[test]
fn the_syn_waits_for_the_next_hop_but_not_for_ever() {
    let mut rig = Rig::new();
    rig.apply(permits());
    ask(&mut rig, 1, SERVER.into(), "", false);
    rig.wait_ms(3000);
    assert!(segments(&mut rig).is_empty());
    assert_eq!(reason(&mut rig), Some(Reason::NoNeighbour));
    ask(&mut rig, 2, SERVER.into(), "", false);
    rig.settle();
    hear_gateway(&mut rig);
    assert!(segments(&mut rig)[0].starts_with(&PEER_MAC));
}

#[test]
fn only_who_has_seen_the_syn_can_answer_or_refuse_it() {
    let mut rig = started();
    let (_, server, _) = call(&mut rig, 1);
    let guesser = Peer { ack: 1, ..server };
    guesser.send_control(&mut rig, TcpControl::Rst, 0);
    Peer { is_server: false, ..guesser }.send_control(&mut rig, TcpControl::Syn, 0);
    assert!(guesser.seen(&mut rig).is_empty());
    guesser.send_control(&mut rig, TcpControl::Syn, u32::MAX);
    let reset = guesser.sees_one(&mut rig);
    assert_eq!((reset.control, reset.seq), (TcpControl::Rst, 1));
    assert!(rig.connector.messages().is_empty());

    server.send_control(&mut rig, TcpControl::Rst, 0);
    assert_eq!(reason(&mut rig), Some(Reason::Refused));
    assert_gone(&mut rig);
}

#[test]
fn a_repeated_syn_ack_is_acknowledged_again() {
    let mut rig = started();
    let (_, server) = establish(&mut rig);
    server.send_control(&mut rig, TcpControl::Syn, u32::MAX);
    assert_eq!(server.sees_one(&mut rig).control, TcpControl::None);
    assert_eq!(reason(&mut rig), None);
}

fn unreachable(rig: &mut Rig, code: u8, quoted: &[u8]) {
    let mut error = [&[3, code, 0, 0, 0, 0, 0, 0], &quoted[ETHERNET_BYTES..][..28]].concat();
    Icmpv4Packet::new_unchecked(&mut error).fill_checksum();
    rig.receive(&ip_frame(GATEWAY, IpProtocol::Icmp, &error));
}

#[test]
fn an_icmp_error_ends_an_attempt_only_if_it_quotes_the_syn_and_no_connection() {
    let mut rig = started();
    for (code, expected) in
        [(1, Reason::Unreachable), (3, Reason::Refused), (13, Reason::Prohibited)]
    {
        let (_, _, syn) = call(&mut rig, code.into());
        let mut guess = syn.clone();
        guess[ETHERNET_BYTES + 27] ^= 1;
        unreachable(&mut rig, code, &guess);
        assert_eq!(reason(&mut rig), None);
        unreachable(&mut rig, code, &syn);
        assert_eq!(reason(&mut rig), Some(expected));
    }
    let (stream, _) = establish(&mut rig);
    rig.connector.send(ToTcp::Data { stream }, b"data");
    let data = segments(&mut rig).remove(0);
    unreachable(&mut rig, 3, &data);
    assert_eq!(reason(&mut rig), None);
}

#[test]
fn a_reset_must_be_exact_and_a_fin_follows_the_data() {
    let mut rig = started();
    let (_, server) = establish(&mut rig);
    server.send_control(&mut rig, TcpControl::Rst, 1);
    assert_eq!(reason(&mut rig), None);
    server.send_control(&mut rig, TcpControl::Rst, 0);
    assert_eq!(reason(&mut rig), Some(Reason::Reset));
    assert_gone(&mut rig);

    rig.frames();
    let (stream, server) = establish(&mut rig);
    rig.receive(&server.frame(TcpControl::Fin, 0, &[], b"end"));
    assert_eq!(server.seen(&mut rig).pop().unwrap().control, TcpControl::Fin);
    let ended = FromTcp::Ended { stream, reason: Reason::Finished };
    assert_eq!(rig.connector.messages(), [FromTcp::Data { stream }, ended]);
}

#[test]
fn a_silent_server_is_probed_and_a_dead_one_is_noticed_in_two_minutes() {
    let mut rig = started();
    let (_, mut server) = establish(&mut rig);
    for _ in 0..3 {
        rig.wait_ms(60_000);
        assert_eq!(server.spans(&mut rig), [(u32::MAX, 0)]);
        server.acknowledge(&mut rig, 0, &[]);
    }
    rig.wait_ms(119_999);
    assert_eq!((server.seen(&mut rig).len(), reason(&mut rig)), (6, None));
    rig.wait_ms(1);
    assert_eq!(reason(&mut rig), Some(Reason::Unresponsive));
    assert_gone(&mut rig);
}

fn verdict(rig: &mut Rig, address: IpAddr, name: &str, has_tls: bool) -> Option<Reason> {
    ask(rig, 1, address, name, has_tls);
    let has_syn = segments(rig).iter().any(|frame| tcp(frame).syn());
    let reason = reason(rig);
    assert_eq!(has_syn, reason.is_none());
    reason
}

fn vouch(rig: &mut Rig, name: &str, address: IpAddr) {
    rig.dns
        .send(Vouched::Addresses { addresses: [address].into_iter().collect() }, name.as_bytes());
}

#[test]
fn it_connects_only_to_what_the_settings_name_or_dns_has_told_it() {
    let (mut rig, other) = (started(), IpAddr::from([10, 0, 0, 2]));
    let refused = Some(Reason::NotInSettings);
    assert_eq!(verdict(&mut rig, other, "", false), refused);
    assert_eq!(verdict(&mut rig, other, NAME, false), refused);
    assert_eq!(verdict(&mut rig, SERVER.into(), "", true), refused);
    let (stream, to) = (StreamId { slot: 0, number: 1 }, SocketAddr::from((SERVER, 22)).into());
    rig.connector.send(ToTcp::Connect { stream, to, has_tls: false }, &[]);
    assert_eq!(reason(&mut rig), refused);
    vouch(&mut rig, "other.example", other);
    assert_eq!(verdict(&mut rig, other, "other.example", false), refused);

    vouch(&mut rig, NAME, other);
    assert_eq!(verdict(&mut rig, other, NAME, false), None);
    vouch(&mut rig, NAME, SERVER.into());
    assert_eq!(verdict(&mut rig, other, NAME, false), refused);
    rig.dns.restart();
    assert_eq!(verdict(&mut rig, SERVER.into(), NAME, false), refused);
}

#[test]
fn a_name_cannot_lead_to_a_public_address_without_tls_nor_ever_to_a_special_one() {
    let mut rig = started();
    for (address, has_tls, expected) in [
        ("203.0.113.9", true, None),
        ("203.0.113.9", false, Some(Reason::NotPrivate)),
        ("2001:db8::9", false, Some(Reason::NotPrivate)),
        ("127.0.0.1", false, Some(Reason::NotAnotherHost)),
        ("::1", false, Some(Reason::NotAnotherHost)),
        ("224.0.0.1", true, Some(Reason::NotAnotherHost)),
        ("ff02::1", true, Some(Reason::NotAnotherHost)),
        ("192.0.2.2", true, Some(Reason::NotAnotherHost)),
        ("192.0.2.255", true, Some(Reason::NotAnotherHost)),
        ("169.254.7.7", true, Some(Reason::LinkLocal)),
        ("fe80::7", false, Some(Reason::LinkLocal)),
        ("fd00::7", false, Some(Reason::NoOwnAddress)),
    ] {
        let address = address.parse().unwrap();
        vouch(&mut rig, NAME, address);
        assert_eq!(verdict(&mut rig, address, NAME, has_tls), expected, "{address}");
    }
}

#[test]
fn apply_resets_a_connection_only_if_its_destination_is_gone() {
    let mut rig = started();
    let (_, server) = establish(&mut rig);
    rig.apply(allowing(&permits().outbound[..1]));
    assert_eq!(reason(&mut rig), None);
    rig.apply(settings());
    assert_eq!(server.sees_one(&mut rig).control, TcpControl::Rst);
    assert_eq!(reason(&mut rig), Some(Reason::NotInSettings));
    assert_gone(&mut rig);
}

#[test]
fn it_ends_with_its_connector_and_with_the_machines_address() {
    let mut rig = started();
    let (_, server) = establish(&mut rig);
    rig.connector.restart();
    assert_eq!(server.sees_one(&mut rig).control, TcpControl::Rst);
    assert_gone(&mut rig);
    establish(&mut rig);
    rig.assign(Ipv4Addr::new(192, 0, 2, 3), Instant::ZERO);
    assert_eq!(reason(&mut rig), Some(Reason::OwnAddressChanged));
    assert_gone(&mut rig);
}

#[test]
fn ports_differ_with_the_key_avoid_listeners_and_are_not_soon_used_again() {
    let ports = |seed, count| {
        let mut rig = started_with(seed);
        Vec::from_iter((0..count).map(|number| call(&mut rig, number).1.listener_port))
    };
    let many = BTreeSet::from_iter(ports(1, 2000));
    assert!(many.len() == 2000 && many.iter().all(|&port| port > METRICS_PORT));
    assert!(BTreeSet::from_iter((1..=8).flat_map(|seed| ports(seed, 1))).len() == 8);
}

#[test]
fn the_driver_learns_of_the_ports_before_the_first_syn_and_after_its_restart() {
    let mut rig = started();
    let claim = ToDriver::EphemeralPorts { first: METRICS_PORT + 1, last: u16::MAX };
    ask(&mut rig, 1, SERVER.into(), "", false);
    rig.settle();
    assert_eq!(rig.driver.messages(), [claim, ToDriver::Frame]);
    rig.driver.restart();
    rig.settle();
    rig.driver.send(FromDriver::Up { mac: MAC }, &[]);
    rig.settle();
    assert!(rig.driver.messages().contains(&claim));

    // Meanwhile another core may get the server's segments.
    let mut other = Rig::on_core(1, 1);
    other.apply(permits());
    let server = Peer { address: SERVER, listener_port: 50_000, ..Peer::new(SERVER_PORT) };
    server.send_at(&mut other, 0, b"data");
    assert!(server.seen(&mut other).is_empty());
}

#[test]
fn the_connector_gets_no_more_than_its_window_and_may_send_no_more_than_its_credit() {
    let mut rig = started();
    let ((stream, mut server), bytes) = (establish(&mut rig), pattern(100_000));
    for piece in bytes.chunks(1000) {
        server.send(&mut rig, piece);
        rig.frames();
    }
    let mut arrived = rig.connector.bytes();
    assert!(arrived.len() <= WINDOW_BYTES as usize);
    rig.connector.send(ToTcp::Credit { stream, bytes: 60_000 }, &[]);
    rig.settle();
    arrived.extend(rig.connector.bytes());
    assert!(arrived == bytes);

    rig.frames();
    rig.connector.send(ToTcp::Data { stream }, &bytes[..4097]);
    assert_eq!(server.sees_one(&mut rig).control, TcpControl::Rst);
    assert_gone(&mut rig);
}

#[test]
fn the_credit_of_connections_that_have_ended_is_there_for_clients_again() {
    let mut rig = started();
    for _ in 0..40 {
        let (stream, _) = establish(&mut rig);
        rig.connector.send(ToTcp::Data { stream }, &pattern(4000));
        rig.settle();
        assert!(matches!(rig.connector.messages()[..], [FromTcp::Credit { .. }]));
        rig.connector.send(ToTcp::Close { stream, ending: Ending::Abort }, &[]);
        rig.frames();
    }
    let connection = Peer::plain(1).establish(&mut rig).connection;
    rig.set_free_bytes(2 << 20);
    rig.record.send(Down::Data { connection, cost: INITIAL_CREDIT_BYTES }, &[]);
    rig.settle();
    assert_eq!(rig.record.messages(), [Up::Credit { connection, bytes: 58_400 }]);
}

#[test]
fn it_connects_and_sends_while_clients_have_all_the_memory_that_they_can_get() {
    let mut rig = started();
    rig.set_free_bytes(HEAP_BYTES / 33);
    assert!(Peer::new(1).syn(&mut rig).is_none());
    let (stream, server) = establish(&mut rig);
    rig.connector.send(ToTcp::Data { stream }, &pattern(4096));
    assert_eq!(server.seen(&mut rig).len(), 3);
    let [FromTcp::Credit { bytes, .. }] = rig.connector.messages()[..] else { panic!() };
    assert!(bytes > 32 << 10);
}

#[test]
fn a_connector_that_keeps_opening_and_closing_holds_two_connections_for_each_slot() {
    let mut rig = started();
    for number in 0..200 {
        let (stream, server, _) = call(&mut rig, number);
        server.send_control(&mut rig, TcpControl::Syn, u32::MAX);
        rig.settle();
        rig.connector.send(ToTcp::Close { stream, ending: Ending::Graceful }, &[]);
        rig.frames();
        rig.connector.take();
        assert!(rig.counter("tcp_outgoing_connections") <= 2);
    }
    rig.wait_ms(30_000);
    assert_gone(&mut rig);
}
