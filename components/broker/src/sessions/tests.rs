use bulkhead_protocol_mqtt::store::{Answer, SessionId, ToStore};

use super::*;
use crate::store::Completion;
use crate::testing::{Fixture, remote};

/// Takes a connection that asks for a persistent session as far as its claim.
fn claim(sessions: &mut Sessions, fixture: &mut Fixture) -> ConnectionId {
    let slot = fixture.open("lamp");
    let connect = Connect { client_id: "lamp", clean_session: false, ..Connect::default() };
    let Fixture { connections, auth, peers, turn, .. } = fixture;
    sessions.connect(slot, &connect, connections, auth, peers, turn).unwrap();
    connections[slot].id()
}

#[test]
fn a_session_is_opened_only_with_its_name_and_the_connack_says_that_it_was_there() {
    let (mut fixture, mut sessions) = (Fixture::new(), Sessions::default());
    let id = claim(&mut sessions, &mut fixture);
    assert!(matches!(fixture.sent_to_shards()[..], [ShardMessage::Claim { .. }]));
    assert_eq!(fixture.sent_to_store(), []);
    let Fixture { connections, auth, peers, turn, .. } = &mut fixture;
    sessions.on_granted(id, connections, auth, &mut peers.store, turn);
    assert!(matches!(fixture.sent_to_store()[..], [ToStore::Open { creates: true, .. }]));

    let resumed =
        Answer::Opened { session: SessionId::new(1).unwrap(), is_resumed: true, has_more: false };
    let Some(Completion::Opened(_, opened)) = fixture.answer(resumed) else { panic!() };
    let Fixture { connections, auth, peers, turn, .. } = &mut fixture;
    assert!(matches!(
        sessions.on_opened(id, opened, connections, &mut peers.store, turn),
        Next::Restore(_)
    ));
    assert!(sessions.accept(id.slot, 1000, connections, auth, turn));
    assert_eq!(fixture.wire(id.slot), b"\x20\x02\x01\0");
}

#[test]
fn a_holder_that_is_still_connecting_passes_its_name_on_only_when_it_has_ended() {
    let (mut fixture, mut sessions) = (Fixture::new(), Sessions::default());
    let id = claim(&mut sessions, &mut fixture);
    let Fixture { connections, peers, turn, .. } = &mut fixture;
    assert!(!sessions.on_evict(id, Some(remote(3)), connections, peers));
    assert!(peers.store.is_idle() && sessions.reason_to_end(id.slot) == Some(Cause::TakenOver));
    sessions.on_closed(&mut connections.remove(id.slot, Cause::TakenOver, turn), peers);
    let Some(Completion::Defer(_, Step::Tell(1, told))) = peers.store.pop_unasked() else {
        panic!()
    };
    assert_eq!(told, ShardMessage::Granted { claimant: remote(3).connection });
    assert!(sessions.connecting.is_empty() && sessions.evicted.is_empty());
}

#[test]
fn a_claim_evicts_the_holder_whose_release_then_counts_for_nothing() {
    let (mut fixture, mut claims, name) = (Fixture::new(), Claims::default(), Name(1));
    for slot in 0..2 {
        claims.on_claim(name, remote(slot), &mut fixture.peers.shards, &mut fixture.turn);
    }
    let [first, second] = [0, 1].map(|slot| remote(slot).connection);
    let evict =
        ShardMessage::Evict { holder: first, successor_core: 1, successor: Some(second).into() };
    assert_eq!(fixture.sent_to_shard(), [ShardMessage::Granted { claimant: first }, evict]);
    claims.on_release(name, remote(0));
    assert_eq!(claims.holder(name), Some(remote(1)));
    claims.forget(1);
    assert_eq!(claims.count(), 0);
}
