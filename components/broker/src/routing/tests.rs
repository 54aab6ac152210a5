use bulkhead_protocol_mqtt::shard::ShardMessage;

use super::*;
use crate::testing::{Fixture, message};

#[test]
fn a_message_goes_to_the_shards_that_want_it_and_to_the_store_if_that_must_have_it() {
    let mut fixture = Fixture::new();
    let (subscriber, shards) = (Subscriber::Connection(Slot(0)), &mut fixture.peers.shards);
    fixture.routing.subscribe(subscriber, "a/+", Options::default(), shards).unwrap();
    let [ShardMessage::Interested { interest }] = fixture.sent_to_shard()[..] else { panic!() };
    let Fixture { routing, peers, turn, .. } = &mut fixture;
    routing.add_interest(Remote::Shard(1), interest, &turn.memory);
    routing.add_interest(Remote::Store, interest, &turn.memory);
    routing.set_stored(&["logged".into()], &[]);
    let retained = Message { retain: true, ..message("b", 0) };
    let messages =
        [message("a/b", 0), message("a/b", 1), message("b", 1), retained, message("logged", 0)];
    let found =
        messages.map(|it| routing.destinations(&it, &peers.store)).map(|to| (to.cores.0, to.store));
    assert_eq!(found, [(0b10, false), (0b10, true), (0, false), (0, true), (0, true)]);
}

#[test]
fn the_store_gets_what_the_settings_say_that_a_link_wants_before_it_has_announced_that() {
    let Fixture { routing, peers, .. } = &mut Fixture::new();
    routing.set_stored(&[], &[("exported/#".into(), 0), ("bridged/#".into(), 1)]);
    let messages = [("exported", 0), ("bridged", 0), ("bridged", 1), ("other", 1)];
    let stored =
        messages.map(|(topic, qos)| routing.destinations(&message(topic, qos), &peers.store).store);
    assert_eq!(stored, [true, false, true, false]);
    assert!(routing.is_wanted("bridged") && !routing.is_wanted("other"));
}

#[test]
fn no_local_spares_only_the_publisher_and_groups_are_told_apart() {
    let mut fixture = Fixture::new();
    let [lamp, oven] = ["lamp", "oven"].map(|name| fixture.connect(name));
    let Fixture { routing, peers, connections, .. } = &mut fixture;
    let group = Subscriber::Group(GroupId(0));
    for subscriber in [Subscriber::Connection(lamp), Subscriber::Connection(oven), group] {
        routing
            .subscribe(subscriber, "t", Options::new(0, true, false, 0), &mut peers.shards)
            .unwrap();
    }
    let (mut matches, groups) = routing.subscribers("t", Some(connections[lamp].id()), connections);
    let slots = core::iter::from_fn(|| Some(connections.pop_match(&mut matches)?.0));
    assert_eq!((Vec::from_iter(slots), groups), (vec![oven], vec![GroupId(0)]));
}
