use super::*;
use crate::cause::Cause;
use crate::testing::Fixture;

fn transport(fixture: &Fixture) -> (Transport, Channel<Up, Down>) {
    let (near, far) = Link::pair(128 << 10);
    let heap = fixture.turn.memory.heap();
    (Transport::new(near, Link::pair(4096).0, Vec::new(), heap), Channel::new(far))
}

fn sent(below: &mut Channel<Up, Down>, inbox: &mut Inbox) -> Option<(Down, Vec<u8>)> {
    let Event::Message(message, tail) = below.receive(inbox)? else { panic!("nothing restarts") };
    Some((message, tail.to_vec()))
}

#[test]
fn the_last_bytes_stay_within_the_credit_and_precede_the_close() {
    let mut fixture = Fixture::new();
    let (slot, (mut transport, mut below)) = (fixture.connect("lamp"), transport(&fixture));
    let Fixture { connections, turn, inbox, .. } = &mut fixture;
    let connection = connections[slot].handle;
    (0..3).for_each(|_| connections.reply(slot, &bulkhead_mqtt::Packet::PingResp, turn));
    connections[slot].credit = 4;
    transport.close(connections.remove(slot, Cause::Left, turn));
    assert!(transport.flush(connections));
    let data = Down::Data { connection, cost: 4 };
    assert_eq!(sent(&mut below, inbox), Some((data, b"\xd0\0\xd0\0".into())));
    let close = Down::Close { connection, ending: Ending::Graceful };
    assert_eq!(sent(&mut below, inbox), Some((close, Vec::new())));
}

#[test]
fn nothing_is_received_until_every_lost_stream_has_been_closed() {
    let mut fixture = Fixture::new();
    let (slot, (mut transport, mut below)) = (fixture.connect("lamp"), transport(&fixture));
    let Fixture { connections, turn, inbox, .. } = &mut fixture;
    let open =
        Up::Open { connection: connections[slot].handle, listener: 0, peer: Default::default() };
    [Up::AllClosed, open].into_iter().for_each(|message| below.send(message, &[]).unwrap());
    assert!(matches!(transport.receive(inbox, connections, turn), Some(StreamEvent::Handled)));
    assert!(transport.receive(inbox, connections, turn).is_none() && !transport.flush(connections));
    assert_eq!(transport.pop_lost(connections), Some(slot));
    while transport.pop_lost(connections).is_some() {}
    assert!(matches!(transport.receive(inbox, connections, turn), Some(StreamEvent::Opened(_))));
}

#[test]
fn the_loss_of_every_stream_leaves_work_for_the_next_poll() {
    let mut fixture = Fixture::new();
    let (mut transport, mut below) = transport(&fixture);
    let Fixture { connections, turn, inbox, .. } = &mut fixture;
    below.send(Up::AllClosed, &[]).unwrap();
    assert!(!turn.has_more);
    transport.receive(inbox, connections, turn);
    assert!(turn.has_more);
}

#[test]
fn a_frame_has_the_shortest_header_for_its_length() {
    assert_eq!(frame_header(125, &mut Default::default()), [0x82, 125]);
    assert_eq!(frame_header(126, &mut Default::default()), [0x82, 126, 0, 126]);
}
