use bulkhead_mqtt::Subscription;
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::shard::ShardMessage;
use bulkhead_protocol_mqtt::store::Answer;

use super::*;
use crate::store::Completion;
use crate::testing::Fixture;

fn subscribe(fixture: &mut Fixture, slot: Slot, filters: &[&str]) -> Subscriptions {
    let retain_handling = RetainHandling::Never;
    let wish = |&filter| Subscription { filter, retain_handling, ..Subscription::default() };
    let wishes = Vec::from_iter(filters.iter().map(wish));
    let (packet_id, properties) = (PacketId::MIN, Default::default());
    let packet = Subscribe { packet_id, subscriptions: List::from(&wishes[..]), properties };
    let Fixture { connections, auth, routing, peers, turn, .. } = fixture;
    let mut subscriptions = Subscriptions::new(Replays::default());
    subscriptions.subscribe((slot, &packet), connections, auth, routing, peers, turn).unwrap();
    subscriptions
}

#[test]
fn a_filter_that_the_store_refuses_is_taken_back_and_named_in_the_suback() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("lamp");
    fixture.connections[slot].session = SessionId::new(1);
    let mut subscriptions = subscribe(&mut fixture, slot, &["oven", "lamp/a", "lamp/b"]);
    let Some(Completion::FilterRefused(filter)) = fixture.answer(Answer::Full) else { panic!() };
    let Fixture { connections, routing, peers, turn, .. } = &mut fixture;
    subscriptions.on_refused(&filter, connections, routing, peers, turn);
    subscriptions.answer(connections[slot].id(), connections, turn);
    assert!(!routing.is_subscribed(slot, "lamp/a") && routing.is_subscribed(slot, "lamp/b"));
    assert_eq!(fixture.wire(slot), b"\x90\x05\0\x01\x80\x80\0");
}

#[test]
fn a_suback_waits_for_the_home_of_each_group() {
    let mut fixture = Fixture::new();
    let slot = fixture.connect("lamp");
    let filters = ["$share/a/open", "$share/b/open"];
    let mut subscriptions = subscribe(&mut fixture, slot, &filters);
    assert!(matches!(
        fixture.sent_to_shards()[..],
        [ShardMessage::Join { .. }, ShardMessage::Join { .. }]
    ));
    for filter in filters {
        let Fixture { connections, routing, peers, turn, .. } = &mut fixture;
        assert!(peers.shards.pop_due().is_none());
        let group = peers.store.name(&[&GroupKey { login: 1, filter, role: "" }.to_vec()]);
        subscriptions.on_joined(
            (connections[slot].id(), group),
            Ok(None),
            connections,
            routing,
            peers,
            turn,
        );
    }
    assert!(matches!(fixture.peers.shards.pop_due(), Some(Step::SubAck(_))));
}

#[test]
fn only_valid_figures_that_have_changed_are_published() {
    let mut figures = Figures::default();
    let mut update = |values: &[(&str, &str)]| {
        let changed = figures.update(values.iter().map(|&(a, b)| (a.into(), b.into())).collect());
        Vec::from_iter(changed.iter().map(|figure| figure.message().topic.to_string()))
    };
    assert_eq!(update(&[("a", "1"), ("b", "1"), ("#", "1")]), ["$SYS/broker/a", "$SYS/broker/b"]);
    assert_eq!(update(&[("a", "1"), ("b", "2")]), ["$SYS/broker/b"]);
}
