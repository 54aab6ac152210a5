use super::*;
use crate::testing::Fixture;

#[test]
fn a_connection_is_closed_once_for_its_first_cause_and_its_id_then_names_nothing() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("lamp");
    let Fixture { connections, turn, .. } = &mut fixture;
    let id = connections[slot].id();
    connections.close_later(slot, Cause::Kicked);
    connections.close_later(slot, Cause::Left);
    connections[slot].set_phase(Phase::Connected);
    assert!(connections[slot].is_closing() && connections[slot].is_accepted());
    assert_eq!([(); 2].map(|()| connections.pop_closing()), [Some((id, Cause::Kicked)), None]);

    let Closed { connection, address, .. } = connections.remove(slot, Cause::Kicked, turn);
    assert_eq!((connections.accepted(), turn.counters.kicked), (0, 1));
    connections
        .open(
            connection.handle,
            address.into(),
            connection.principal,
            Carrier::Stream,
            &turn.memory,
        )
        .unwrap();
    assert_eq!(connections.find(id), None);
}

#[test]
fn a_connection_is_flushed_once_and_then_holds_no_heap() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("lamp");
    (0..2).for_each(|_| fixture.connections.reply(slot, &Packet::PingResp, &mut fixture.turn));
    assert_eq!([(); 2].map(|()| fixture.connections.pop_dirty()), [Some(slot), None]);
    assert!(!fixture.connections.settle_activity(slot, &fixture.turn));
    assert_eq!(fixture.wire(slot), b"\xd0\0\xd0\0");
    assert!(fixture.connections.settle_activity(slot, &fixture.turn));
}

#[test]
fn each_connection_matches_once_with_all_that_its_filters_ask_for() {
    let mut fixture = Fixture::new();
    let [lamp, oven] = ["lamp", "oven"].map(|name| fixture.connect(name));
    let (connections, mut matches) = (&mut fixture.connections, Matches::default());
    connections.add_match(&mut matches, lamp, Options::new(2, false, false, 9));
    connections.add_match(&mut matches, oven, Options::new(0, false, false, 0));
    connections.add_match(&mut matches, lamp, Options::new(1, false, true, 4));
    matches.sort_ids();
    assert!(matches.ids_of(lamp).eq([4, 9]) && matches.ids_of(oven).eq([]));
    let all = core::iter::from_fn(|| connections.pop_match(&mut matches));
    let all = all.map(|(slot, it)| (slot, it.qos(), it.retains_as_published()));
    assert_eq!(Vec::from_iter(all), [(oven, 0, false), (lamp, 2, true)]);
    assert!(connections[lamp].matched == MatchLink::default());
}
