//! SYN cookies, admission, and segments for no connection.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};

use bulkhead_ipc::Discontinuity;
use bulkhead_protocol_net::stream::{Down, EVERY_SOURCE, Up};
use smoltcp::wire::TcpControl;

use crate::peer::Peer;
use crate::rig::{GUARDED_PORT, HEAP_BYTES, Rig};

#[test]
fn a_syn_costs_no_state_and_gets_a_number_of_its_own() {
    let mut numbers = HashSet::new();
    for seed in [1, 2] {
        let mut rig = Rig::on_core(0, seed);
        numbers.extend((1..=100).map(|port| Peer::new(port).syn(&mut rig).unwrap().seq));
        rig.assert_empty();
    }
    assert_eq!(numbers.len(), 200);
}

#[test]
fn a_syn_ack_offers_only_what_the_syn_did() {
    let mut rig = Rig::new();
    assert_eq!(Peer::new(1).syn(&mut rig).unwrap().offers, (Some(1460), Some(3), true));
    assert_eq!(Peer::plain(2).syn(&mut rig).unwrap().offers, (Some(1460), None, false));
}

#[test]
fn a_cookie_keeps_the_mss_and_the_window_scale() {
    let mut rig = Rig::new();
    let peer = Peer { mss: Some(1210), window_scale: Some(7), window: 19, ..Peer::new(1) };
    let peer = peer.establish(&mut rig);
    peer.is_sent(&mut rig, &[0; 4000]);
    assert_eq!(peer.spans(&mut rig), [(0, 1200), (1200, 1200)]);
}

#[test]
fn a_cookie_expires_and_serves_only_its_own_peer_and_options() {
    let spoilers: [fn(&mut Rig, &mut Peer); 4] = [
        |rig, _| rig.wait_ms(128_000),
        |_, peer| peer.port += 1,
        |_, peer| peer.address = Ipv4Addr::new(192, 0, 2, 10),
        |_, peer| peer.their_first = (peer.their_first.wrapping_sub(1) ^ 8).wrapping_add(1),
    ];
    for spoil in spoilers {
        let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
        peer.syn(&mut rig);
        spoil(&mut rig, &mut peer);
        peer.acknowledge(&mut rig, 0, &[]);
        let reset = peer.sees_one(&mut rig);
        assert_eq!((reset.control, reset.seq), (TcpControl::Rst, 0));
        rig.assert_empty();
    }
}

#[test]
fn the_right_cookie_opens_nothing_for_a_peer_that_was_sent_none() {
    // A twin with the same key stands in for a lucky guess.
    let (mut rig, mut twin, mut peer) = (Rig::new(), Rig::new(), Peer::new(1));
    peer.syn(&mut twin);
    Peer::new(2).syn(&mut rig);
    peer.acknowledge(&mut rig, 0, &[]);
    assert_eq!(peer.sees_one(&mut rig).control, TcpControl::Rst);
    rig.assert_empty();
}

#[test]
fn a_sign_of_a_restored_snapshot_replaces_the_key_but_cookies_that_are_out_stay_good() {
    let (mut rig, mut twin, mut peer) = (Rig::new(), Rig::new(), Peer::new(1));
    peer.syn(&mut rig);
    rig.host.context.discontinuity = Some(Discontinuity::ClockJump);
    rig.settle();
    rig.host.context.discontinuity = None;
    let [ours, twins] = [&mut rig, &mut twin].map(|rig| {
        let mut peer = Peer::new(2);
        peer.syn(rig);
        peer.their_first
    });
    assert_ne!(ours, twins);
    peer.send(&mut rig, b"hello");
    rig.settle();
    assert_eq!(rig.handshake.bytes(), b"hello");
}

#[test]
fn losing_the_final_ack_and_the_first_segment_harms_nothing() {
    let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
    peer.syn(&mut rig);
    rig.wait_ms(64_000);
    peer.send_at(&mut rig, 5, b" world");
    assert!(peer.seen(&mut rig).is_empty());
    rig.assert_empty();
    peer.send(&mut rig, b"hello");
    peer.send(&mut rig, b" world");
    rig.settle();
    assert_eq!(rig.handshake.bytes(), b"hello world");
}

#[test]
fn a_late_copy_of_the_first_segment_opens_nothing_unless_its_syn_has_come_again() {
    let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
    for _ in 0..2 {
        peer.syn(&mut rig);
        peer.send_at(&mut rig, 0, b"hello");
        rig.settle();
        assert_eq!(rig.handshake.bytes(), b"hello");
        peer.send_control(&mut rig, TcpControl::Rst, 5);
        rig.settle();
        peer.send_at(&mut rig, 0, b"hello");
        rig.settle();
        assert!(rig.handshake.bytes().is_empty());
        assert_eq!(peer.seen(&mut rig).last().unwrap().control, TcpControl::Rst);
    }
}

#[test]
fn a_guarded_port_answers_only_its_networks() {
    let mut rig = Rig::new();
    let mut peer = Peer { listener_port: GUARDED_PORT, ..Peer::new(7) };
    assert!(peer.syn(&mut rig).is_none());
    assert_eq!(rig.counter("tcp_refused_address"), 1);
    peer.address = Ipv4Addr::new(198, 51, 100, 77);
    peer.syn(&mut rig);
    peer.acknowledge(&mut rig, 0, &[]);
    let [Up::Open { listener, peer: endpoint, .. }] = rig.handshake.messages()[..] else {
        panic!()
    };
    assert_eq!((listener, SocketAddr::from(endpoint)), (1, SocketAddr::from((peer.address, 7))));
}

#[test]
fn syns_and_cookies_are_dropped_while_a_layer_or_the_memory_says_so() {
    let gates: [fn(&mut Rig, bool); 3] = [
        |rig, open| rig.handshake.send(Down::Admission { open }, &[]),
        |rig, open| rig.record.send(Down::Admission { open }, &[]),
        |rig, open| rig.set_free_bytes(if open { HEAP_BYTES } else { HEAP_BYTES / 5 }),
    ];
    for gate in gates {
        let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
        peer.syn(&mut rig);
        gate(&mut rig, false);
        assert!(Peer::new(2).syn(&mut rig).is_none());
        peer.send_at(&mut rig, 0, b"hello");
        assert!(peer.seen(&mut rig).is_empty());
        assert_eq!(rig.counter("tcp_refused_busy") + rig.counter("tcp_refused_memory"), 2);
        gate(&mut rig, true);
        peer.send_at(&mut rig, 0, b"hello");
        rig.settle();
        assert_eq!(rig.handshake.bytes(), b"hello");
    }
}

#[test]
fn a_deferred_address_waits_alone_until_the_handshake_lets_it_in_or_restarts() {
    let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
    let source = peer.address.to_ipv6_mapped().to_bits();
    for restarts in [false, true] {
        rig.handshake.send(Down::Defer { source, is_deferred: true }, &[]);
        assert!(peer.syn(&mut rig).is_none());
        let mut other = Peer { address: Ipv4Addr::new(198, 51, 100, 77), ..Peer::new(2) };
        assert!(other.syn(&mut rig).is_some());
        if restarts {
            rig.handshake.restart();
        } else {
            rig.handshake.send(Down::Defer { source, is_deferred: false }, &[]);
        }
        assert!(peer.syn(&mut rig).is_some());
    }
}

#[test]
fn a_client_whose_syn_was_answered_gets_in_although_its_address_is_deferred() {
    for source in [Peer::new(1).address.to_ipv6_mapped().to_bits(), EVERY_SOURCE] {
        let (mut rig, mut peer) = (Rig::new(), Peer::new(1));
        peer.syn(&mut rig);
        rig.handshake.send(Down::Defer { source, is_deferred: true }, &[]);
        assert!(Peer::new(2).syn(&mut rig).is_none());
        peer.send_at(&mut rig, 0, b"hello");
        rig.settle();
        assert_eq!(rig.handshake.bytes(), b"hello");
    }
}

#[test]
fn after_a_deferral_ever_more_syns_are_answered() {
    for source in [Peer::new(1).address.to_ipv6_mapped().to_bits(), EVERY_SOURCE] {
        let mut rig = Rig::new();
        for is_deferred in [true, false] {
            rig.handshake.send(Down::Defer { source, is_deferred }, &[]);
        }
        for (expected, pause_ms) in [(128, 500), (128, 500), (256, 3000), (600, 0)] {
            let answered = (1..=600).filter_map(|port| Peer::new(port).syn(&mut rig)).count();
            assert_eq!(answered, expected);
            rig.wait_ms(pause_ms);
        }
    }
}

#[test]
fn a_closed_port_resets_at_a_limited_rate_and_never_answers_a_reset() {
    let mut rig = Rig::new();
    let mut peer = Peer { listener_port: 80, ..Peer::new(1) };
    peer.send_control(&mut rig, TcpControl::Rst, 0);
    assert!(peer.seen(&mut rig).is_empty());
    let resets: Vec<_> = (0..5010).filter_map(|_| peer.syn(&mut rig)).collect();
    assert_eq!((resets.len(), resets[0].control, resets[0].ack), (5000, TcpControl::Rst, 0));
}
