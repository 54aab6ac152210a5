//! Credit, the receive window, and a heap that fills.

use bulkhead_protocol_net::stream::{Down, Ending, INITIAL_CREDIT_BYTES, Up};
use smoltcp::wire::TcpControl;

use crate::peer::Peer;
use crate::rig::{HEAP_BYTES, Rig, pattern};

fn grants(rig: &mut Rig) -> Vec<u32> {
    let granted = |message| if let Up::Credit { bytes, .. } = message { Some(bytes) } else { None };
    rig.record.messages().into_iter().filter_map(granted).collect()
}

/// Sends as much of `stream` as the window lets through.
fn fill_window(rig: &mut Rig, peer: &mut Peer, stream: &[u8]) {
    let mut window = 1000;
    while window > 0 {
        peer.send(rig, &stream[peer.seq as usize..][..window.min(1000)]);
        rig.wait_ms(2);
        let seen = peer.sees_one(rig);
        assert_eq!(seen.ack, peer.seq);
        window = seen.window.into();
    }
}

#[test]
fn small_sends_share_a_rare_credit() {
    let mut rig = Rig::new();
    let mut peer = Peer::new(1).establish(&mut rig);
    let mut messages = Vec::new();
    for count in 1..=250 {
        peer.is_sent(&mut rig, &[0; 100]);
        peer.acknowledge(&mut rig, count * 100, &[]);
        messages.extend(grants(&mut rig).into_iter().map(|_| count));
    }
    assert_eq!(messages, [21]);
}

#[test]
fn credit_follows_the_peers_window_and_the_free_memory() {
    let credit = |window, free_bytes| {
        let mut rig = Rig::new();
        let peer = Peer { window, ..Peer::plain(1) }.establish(&mut rig);
        rig.set_free_bytes(free_bytes);
        let others: Vec<_> = (2..200).map(|port| Peer::new(port).establish(&mut rig)).collect();
        others.iter().for_each(|other| other.is_sent(&mut rig, b"x"));
        rig.record
            .send(Down::Data { connection: peer.connection, cost: INITIAL_CREDIT_BYTES }, &[]);
        rig.settle();
        grants(&mut rig)
    };
    assert_eq!(credit(u16::MAX, HEAP_BYTES), [58_400]);
    assert_eq!(credit(2000, HEAP_BYTES), [8000]);
    assert_eq!(credit(u16::MAX, HEAP_BYTES / 4), [32_768]);
}

#[test]
fn the_heap_holds_all_credit_at_once_and_idle_connections_are_asked_to_give_theirs_back() {
    const FREE_BYTES: u32 = 2 << 20;
    let mut rig = Rig::new();
    let peers = Vec::from_iter((1..=101).map(|port| Peer::plain(port).establish(&mut rig)));
    rig.set_free_bytes(FREE_BYTES as usize);
    let spend = |rig: &mut Rig, peer: &Peer, cost| {
        rig.record.send(Down::Data { connection: peer.connection, cost }, &[]);
        rig.settle();
        grants(rig).into_iter().sum::<u32>()
    };
    let (idle, busy) = (&peers[..100], &peers[100]);
    let granted = Vec::from_iter(idle.iter().map(|it| spend(&mut rig, it, INITIAL_CREDIT_BYTES)));
    assert!(granted.iter().sum::<u32>() <= FREE_BYTES / 2 + 100 * INITIAL_CREDIT_BYTES);

    rig.wait_ms(1000);
    let asked = rig.record.messages();
    for (peer, bytes) in idle.iter().zip(granted).take(30) {
        assert!(asked.contains(&Up::Credit { connection: peer.connection, bytes: 0 }));
        assert_eq!(spend(&mut rig, peer, bytes - INITIAL_CREDIT_BYTES), 0);
    }
    assert_eq!(spend(&mut rig, busy, INITIAL_CREDIT_BYTES), 58_400);
}

#[test]
fn a_peer_that_leaves_a_byte_unacknowledged_does_not_keep_its_credit() {
    let mut rig = Rig::new();
    let peers = Vec::from_iter((1..=20).map(|port| Peer::plain(port).establish(&mut rig)));
    for &Peer { connection, .. } in &peers {
        rig.record.send(Down::Data { connection, cost: INITIAL_CREDIT_BYTES }, b"x");
    }
    rig.settle();
    rig.set_free_bytes(2 << 20);
    rig.settle();
    let recall = Up::Credit { connection: peers[0].connection, bytes: 0 };
    assert!(rig.record.messages().contains(&recall));
}

#[test]
fn a_stalled_peer_earns_no_credit_and_an_overfull_queue_resets_it() {
    let mut rig = Rig::new();
    let peer = Peer { window: 0, ..Peer::new(1) }.establish(&mut rig);
    (0..128).for_each(|_| peer.is_sent(&mut rig, &[0; 16_384]));
    assert_eq!(rig.record.messages(), []);
    peer.is_sent(&mut rig, b"x");
    assert_eq!(peer.sees_one(&mut rig).control, TcpControl::Rst);
    assert_eq!(rig.record.messages(), [Up::Closed { connection: peer.connection }]);
    rig.assert_idle();
}

#[test]
fn a_pause_closes_the_window_and_a_resume_opens_it() {
    let (mut rig, stream) = (Rig::new(), pattern(20_000));
    let mut peer = Peer::plain(1).establish(&mut rig);
    rig.record.send(Down::Pause { connection: peer.connection }, &[]);
    fill_window(&mut rig, &mut peer, &stream);
    peer.send_at(&mut rig, peer.seq, b"probe");
    assert_eq!((peer.sees_one(&mut rig).ack, rig.record.messages()), (8192, vec![]));
    rig.record.send(Down::Resume { connection: peer.connection }, &[]);
    assert_eq!(peer.sees_one(&mut rig).window, u16::MAX);
    assert_eq!(rig.record.bytes(), stream[..8192]);
    rig.assert_idle();
}

#[test]
fn a_full_ring_closes_the_window_and_loses_nothing() {
    let (mut rig, stream) = (Rig::new(), pattern(300_000));
    let mut peer = Peer::plain(1).establish(&mut rig);
    fill_window(&mut rig, &mut peer, &stream);
    let mut received = rig.record.bytes();
    assert!(peer.sees_one(&mut rig).window > 0);
    received.extend(rig.record.bytes());
    assert_eq!(received, stream[..peer.seq as usize]);
    rig.assert_idle();
}

#[test]
fn without_memory_the_ring_waits_and_only_the_stalled_are_reset() {
    let mut rig = Rig::new();
    let healthy = Peer::new(1).establish(&mut rig);
    let stalled = Peer { window: 0, ..Peer::new(2) }.establish(&mut rig);
    stalled.is_sent(&mut rig, &[0; 4000]);
    rig.set_free_bytes(HEAP_BYTES / 20);
    healthy.is_sent(&mut rig, b"first ");
    healthy.is_sent(&mut rig, b"second");
    rig.wait_ms(1900);
    assert!(healthy.seen(&mut rig).is_empty() && rig.record.messages().is_empty());
    rig.wait_ms(5000);
    assert_eq!(rig.record.messages(), [Up::Closed { connection: stalled.connection }]);
    rig.set_free_bytes(HEAP_BYTES / 2);
    assert_eq!(healthy.sees_one(&mut rig).payload, b"first second");
}

#[test]
fn what_clients_leave_unread_shuts_no_newcomer_out() {
    let mut rig = Rig::new();
    let hogs =
        [1, 2, 3, 4, 5, 6, 7].map(|port| Peer { window: 0, ..Peer::new(port) }.establish(&mut rig));
    hogs.iter().for_each(|hog| (0..127).for_each(|_| hog.is_sent(&mut rig, &[0; 16_384])));
    for (free_bytes, is_admitted) in [(HEAP_BYTES / 33, false), (HEAP_BYTES / 17, true)] {
        rig.set_free_bytes(free_bytes);
        assert_eq!(Peer::new(8).syn(&mut rig).is_some(), is_admitted);
    }
    hogs.iter().for_each(|hog| hog.is_closed(&mut rig, Ending::Abort));
    rig.frames();
    assert!(Peer::new(9).syn(&mut rig).is_none(), "something else has filled the heap");
}

#[test]
fn many_connections_that_each_hold_a_little_make_room_for_a_newcomer_too() {
    let mut rig = Rig::new();
    for port in 1..=300 {
        Peer { window: 0, ..Peer::new(port) }.establish(&mut rig).is_sent(&mut rig, &[0; 4000]);
    }
    rig.set_free_bytes(1 << 20);
    rig.wait_ms(10_000);
    Peer::new(301).syn(&mut rig);
    assert!(rig.counter("tcp_reset_stalled") > 0);
}

#[test]
fn only_the_closed_and_those_that_hoard_make_room_for_a_newcomer() {
    let mut rig = Rig::new();
    let [modest, hoarding, closed] =
        [1, 2, 3].map(|port| Peer { window: 0, ..Peer::new(port) }.establish(&mut rig));
    modest.is_sent(&mut rig, &[0; 4000]);
    hoarding.is_sent(&mut rig, &[0; 16_384]);
    closed.is_closed(&mut rig, Ending::Graceful);
    rig.set_free_bytes(HEAP_BYTES / 5);
    for resets in [0, 1] {
        rig.wait_ms(5000);
        assert_eq!(rig.counter("tcp_reset_stalled"), resets);
        Peer::new(4).syn(&mut rig);
        assert_eq!(rig.counter("tcp_reset_stalled"), resets + 1);
    }
    assert_eq!(rig.record.messages(), [Up::Closed { connection: hoarding.connection }]);
}
