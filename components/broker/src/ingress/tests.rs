use bulkhead_mqtt::{Connect, Kind, Packet, Version};

use super::*;
use crate::stop::{Pace, Stop};
use crate::testing::Fixture;

#[test]
fn a_packet_is_refused_by_the_rule_that_it_breaks() {
    let mut fixture = Fixture::new();
    let (new, lamp, operator) =
        (fixture.open("new"), fixture.connect("lamp"), fixture.connect("operator"));
    let connect = Packet::Connect(Connect::default()).to_vec(Version::V3);
    let cases: [(Slot, &[u8], Stop); 6] = [
        (new, b"\xc0\0", Cause::ConnectNotFirst.into()),
        (lamp, &connect, Cause::SecondConnect.into()),
        (lamp, b"\0\0", Cause::Malformed.into()),
        (lamp, b"\x30\x62", Wait::Bytes.into()),
        (lamp, b"\x30\x63", Cause::Oversized.into()),
        (operator, b"\x30\x63", Wait::Bytes.into()),
    ];
    for (slot, bytes, stop) in cases {
        let next = next_packet(
            bytes,
            Pace::MayWait,
            100,
            &fixture.connections[slot],
            &fixture.auth,
            |_| Ok(()),
        );
        assert_eq!(next.err(), Some(stop), "{bytes:x?}");
    }
}

#[test]
fn a_packet_waits_if_its_answer_would_overtake_a_puback() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("lamp");
    fixture.connections.touch(slot).publishing.awaiting_store = 1;
    let check = |kind| check_order(kind, slot, &fixture.connections, &fixture.peers, &fixture.turn);
    assert_eq!([Kind::Publish, Kind::PubAck, Kind::PubRel].map(check), [Ok(()); 3]);
    assert_eq!([Kind::Subscribe, Kind::PingReq].map(check), [Err(Wait::Event); 2]);
}

#[test]
fn those_that_got_nothing_are_tried_first_next_time() {
    let (mut fixture, mut ingress) = (Fixture::new(), Ingress::default());
    let [served, starved] = ["lamp"; 2].map(|name| fixture.connect(name));
    let Fixture { connections, turn, .. } = &mut fixture;
    for slot in [served, starved] {
        ingress.append(slot, b"\xc0\0", connections, turn);
        ingress.set_wait(slot, Wait::Room, slot == served, connections, turn);
    }
    let [lamp] = ingress.begin_retries(Lack::Capacity)[..] else { panic!() };
    assert!(
        core::iter::from_fn(|| ingress.pop_waiting(Lack::Capacity, lamp))
            .map(|id| id.slot)
            .eq([starved, served])
    );
}
