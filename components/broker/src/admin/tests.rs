use bulkhead_ipc::admin::{AdminResponse, PAGE_ROWS, Pattern};
use bulkhead_protocol_mqtt::presence::{Disconnection, Ending, WillOutcome};
use bulkhead_protocol_mqtt::shard::Slot;

use super::*;
use crate::cause::Cause;
use crate::routing::Subscriber;
use crate::testing::Fixture;

#[test]
fn a_list_has_only_accepted_clients_and_goes_on_where_its_page_ended() {
    let mut fixture = Fixture::new();
    fixture.open("stranger");
    (0..PAGE_ROWS + 2).for_each(|_| _ = fixture.connect("lamp"));
    let Fixture { connections, auth, turn, .. } = &fixture;
    let page = |from| {
        let row = |slot| describe(slot, 0, connections, auth);
        let page = list_clients(&Pattern::default(), from, row, connections, &turn.memory);
        let AdminResponse::Clients { clients, next } = page else { panic!("{page:?}") };
        (clients.len(), next)
    };
    let next = PAGE_ROWS as u32 + 1;
    assert_eq!([page(0), page(next)], [(PAGE_ROWS, Some(next)), (2, None)]);
}

#[test]
fn a_kick_spares_the_operators_tool_and_a_shutdown_does_not() {
    let mut fixture = Fixture::new();
    let slots = ["lamp", "operator"].map(|name| fixture.connect(name));
    let Fixture { connections, auth, peers, .. } = &mut fixture;
    for (cause, closing) in [(Cause::Kicked, [true, false]), (Cause::ShuttingDown, [true, true])] {
        close_clients(&Pattern::default(), &mut 0, cause, connections, auth, peers);
        assert_eq!(slots.map(|slot| connections[slot].is_closing()), closing);
    }
}

#[test]
fn a_presence_event_is_made_only_if_wanted_and_no_identity_can_forge_a_level_or_a_field() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("a/\"b");
    let Fixture { connections, routing, peers, turn, .. } = &mut fixture;
    let (principal, address) = (&connections[slot].principal, connections.address(slot));
    assert!(presence_event(principal, address, None, routing, peers, turn).is_none());
    let (subscriber, filter) = (Subscriber::Connection(Slot(0)), "$SYS/presence/+/+");
    routing.subscribe(subscriber, filter, Default::default(), &mut peers.shards).unwrap();
    let left = Disconnection { cause: "it left", ending: Ending::Lost, will: WillOutcome::None };
    let event = presence_event(principal, address, Some(left), routing, peers, turn).unwrap();
    assert_eq!(event.get().topic, "$SYS/presence/a%2F\"b/disconnected");
    assert_eq!(
        str::from_utf8(event.get().payload).unwrap(),
        r#"{"identity":"a/\"b","client_id":"","login":"certificate","address":"192.0.2.1:50000","unix_ms":0,"cause":"it left","ending":"lost","will":"none","shard":0,"instance":"000000000007"}"#
    );
}
