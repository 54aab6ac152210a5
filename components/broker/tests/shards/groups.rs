//! Shared subscriptions.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_mqtt::Property::{MaximumPacketSize, SessionExpiry, SubscriptionId};
use bulkhead_mqtt::{Ack, Connect, Packet, Reason, Subscription};
use rand_chacha::rand_core::RngCore;

use crate::rig::{Id, Rig, clean, lasting, settings, up_to, wish};

const GROUP: &str = "$share/ingest/t/+";
const WRITERS: usize = 24;

fn member(rig: &mut Rig, core: usize, connect: Connect<'_>, qos: u8) -> Id {
    let id = rig.connect(core, "backend", connect);
    assert_eq!(rig.subscribe(id, GROUP, qos), qos);
    id
}

fn writers(rig: &mut Rig) -> Vec<Id> {
    (0..WRITERS).map(|core| rig.backend(core)).collect()
}

/// Each writer sends these numbers to its own topic.
fn send(rig: &mut Rig, writers: &[Id], numbers: std::ops::Range<usize>, qos: u8) {
    for (index, &writer) in writers.iter().enumerate() {
        numbers
            .clone()
            .for_each(|it| rig[writer].publish(&format!("t/{index}"), it.to_string(), qos, false));
    }
}

fn by_topic(rig: &mut Rig, id: Id) -> BTreeMap<String, Vec<usize>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for message in rig[id].messages.drain(..) {
        found
            .entry(message.topic)
            .or_default()
            .push(str::from_utf8(&message.payload).unwrap().trim().parse().unwrap());
    }
    found
}

#[track_caller]
fn assert_all_in_order(rig: &mut Rig, id: Id, count: usize) {
    assert_eq!(Vec::from_iter(by_topic(rig, id).into_values()), vec![up_to(count); WRITERS]);
}

#[test]
fn each_publisher_stays_with_one_member_in_order_and_all_get_a_share() {
    for (connect, qos) in [
        (clean as fn(&str) -> bulkhead_mqtt::Connect<'_>, 0),
        (clean, 1),
        (clean, 2),
        (lasting, 0),
        (lasting, 1),
        (lasting, 2),
    ] {
        let mut rig = Rig::new(3);
        let members = [
            member(&mut rig, 0, connect("a"), qos),
            member(&mut rig, 1, connect("b"), qos),
            member(&mut rig, 2, clean("c"), qos),
        ];
        let (plain, other, writers) =
            (rig.reader(0, "t/+", 1), rig.reader(1, "$share/other/t/+", 1), writers(&mut rig));
        send(&mut rig, &writers, 0..20, 2);
        rig.run();
        assert!(
            members
                .iter()
                .flat_map(|&it| &rig[it].messages)
                .all(|it| it.delivery.qos() as u8 == qos)
        );
        let shares = members.map(|member| by_topic(&mut rig, member));
        assert!(shares.iter().all(|share| !share.is_empty()));
        assert_eq!(
            Vec::from_iter(shares.into_iter().flat_map(BTreeMap::into_values)),
            vec![up_to(20); WRITERS]
        );
        [plain, other].iter().for_each(|&reader| assert_all_in_order(&mut rig, reader, 20));
        assert_eq!(rig.store_counter("queued_messages"), 0);
    }
}

#[test]
fn a_group_of_clean_sessions_waits_for_no_disk_and_gets_nothing_retained() {
    let mut rig = Rig::new(2);
    let writer = rig.backend(1);
    rig.publish(writer, "t/0", "retained", 1, true);
    let reader = rig.modern(0, "a", &[]);
    let id = [SubscriptionId(bulkhead_mqtt::SubscriptionId(4))];
    rig.subscribe_with(reader, Subscription { retain_as_published: true, ..wish(GROUP, 1) }, &id);
    rig.publish(writer, "t/0", "flagged", 1, true);
    assert!(rig[reader].messages[0].retain && rig[reader].messages[0].properties() == id);
    rig.store().is_frozen = true;
    rig.publish(writer, "t/0", "live", 1, false);
    assert_eq!(rig[reader].texts(), ["flagged", "live"]);
    assert_eq!(
        (rig.unsubscribe(reader, GROUP), rig.unsubscribe(reader, GROUP)),
        (Some(0), Some(0x11))
    );
    rig.run();
    assert_eq!((rig.counter("groups"), rig.counter("subscriptions")), (0, 0));
}

#[test]
fn what_a_dead_member_had_not_acknowledged_goes_to_another_ahead_of_what_follows() {
    for connect in [clean as fn(&str) -> bulkhead_mqtt::Connect<'_>, lasting] {
        let mut rig = Rig::new(3);
        let (dying, healthy) =
            (member(&mut rig, 0, connect("a"), 1), member(&mut rig, 1, connect("b"), 1));
        rig[dying].acknowledges = false;
        let writers = writers(&mut rig);
        send(&mut rig, &writers, 0..10, 1);
        rig.run();
        assert!(!rig[dying].messages.is_empty());
        rig[dying].hang_up();
        send(&mut rig, &writers, 10..20, 1);
        rig.run();
        assert_all_in_order(&mut rig, healthy, 20);
    }
}

#[test]
fn a_newcomer_takes_over_no_publisher_whose_messages_are_still_under_way() {
    let mut rig = Rig::new(2);
    let (first, writers) = (member(&mut rig, 0, clean("a"), 1), writers(&mut rig));
    rig[first].acknowledges = false;
    send(&mut rig, &writers, 0..1, 1);
    rig.run();
    member(&mut rig, 1, clean("b"), 1);
    send(&mut rig, &writers, 1..2, 1);
    rig.run();
    assert_all_in_order(&mut rig, first, 2);
}

#[test]
fn a_group_queues_while_its_persistent_members_are_away_and_ends_with_the_last() {
    let mut rig = Rig::new(3);
    let brief = rig.modern(0, "brief", &[SessionExpiry(5)]);
    rig.subscribe(brief, GROUP, 1);
    let keeper = member(&mut rig, 1, lasting("keeper"), 1);
    [brief, keeper].iter().for_each(|&it| rig.disconnect(it));
    (0..3).for_each(|core| rig.restart_shard(core));
    let writers = writers(&mut rig);
    send(&mut rig, &writers, 0..30, 1);
    rig.run();
    rig.restart_store();
    send(&mut rig, &writers, 30..40, 1);
    let visitor = member(&mut rig, 2, clean("visitor"), 1);
    rig.run();
    assert_all_in_order(&mut rig, visitor, 40);

    rig.disconnect(visitor);
    send(&mut rig, &writers, 0..3, 1);
    let keeper = rig.connect(0, "backend", lasting("keeper"));
    rig.run();
    assert_all_in_order(&mut rig, keeper, 3);
    rig.unsubscribe(keeper, GROUP);
    send(&mut rig, &writers, 0..1, 1);
    rig.run();
    assert_eq!(
        ["sessions", "queued_messages"].map(|it| rig.store_counter(it)),
        [3, WRITERS as u64]
    );
    rig.pass_ms(6000);
    assert_eq!(["sessions", "queued_messages"].map(|it| rig.store_counter(it)), [1, 0]);
}

#[test]
fn a_qos_2_message_stays_with_the_member_that_was_sent_it() {
    for (connect, expected) in
        [(clean as fn(&str) -> bulkhead_mqtt::Connect<'_>, &[][..]), (lasting, &["0"])]
    {
        let mut rig = Rig::new(2);
        let (first, writer) = (member(&mut rig, 0, connect("a"), 2), rig.backend(1));
        rig[first].acknowledges = false;
        send(&mut rig, &[writer], 0..1, 2);
        rig.run();
        let other = member(&mut rig, 1, connect("b"), 2);
        rig[first].hang_up();
        rig.run();
        let back = rig.connect(1, "backend", connect("a"));
        rig.run();
        assert_eq!((rig[first].texts().len(), rig[other].texts().len()), (1, 0));
        assert_eq!(rig[back].texts(), expected);
    }
}

#[test]
fn a_message_goes_past_a_member_that_cannot_take_it_but_not_past_one_that_refuses_it() {
    let mut rig = Rig::new(2);
    let small = rig.modern(0, "small", &[MaximumPacketSize(30.try_into().unwrap())]);
    rig.subscribe(small, GROUP, 1);
    let (large, writers) = (member(&mut rig, 1, clean("large"), 1), writers(&mut rig));
    writers.iter().for_each(|&writer| rig.publish(writer, "t/0", [0; 99], 1, false));
    assert_eq!(rig[large].texts().len(), WRITERS);

    rig[small].acknowledges = false;
    send(&mut rig, &writers, 0..1, 1);
    rig.run();
    let refused = std::mem::take(&mut rig[small].messages);
    for packet_id in refused.iter().flat_map(|it| it.delivery.packet_id()) {
        rig[small].send(Packet::PubAck(Ack { packet_id, reason: Reason::Unspecified }));
    }
    rig.disconnect(small);
    assert!(!refused.is_empty() && rig[large].messages.len() + refused.len() == WRITERS);
}

#[test]
fn a_member_that_never_acknowledges_holds_up_its_publishers_only_until_it_is_expelled() {
    for connect in [clean as fn(&str) -> bulkhead_mqtt::Connect<'_>, lasting] {
        let mut rig = Rig::new(2);
        let (mute, writer) = (member(&mut rig, 0, connect("a"), 1), rig.backend(1));
        rig[mute].acknowledges = false;
        (0..400)
            .for_each(|number| rig[writer].publish("t/0", format!("{number:<10000}"), 1, false));
        rig.run();
        let healthy = member(&mut rig, 1, connect("b"), 1);
        rig.pass_ms(7000);
        assert!(!rig[mute].is_closed && rig[mute].messages.len() < 200);
        rig.pass_ms(2000);
        assert!(rig[mute].is_closed && rig[writer].acknowledged().len() == 400);
        assert_eq!(rig[healthy].numbers(), up_to(400));
    }
}

#[test]
fn a_persistent_group_loses_nothing_acknowledged_whatever_restarts_or_reconnects() {
    for (seed, qos) in (0..40).zip([1, 2].into_iter().cycle()) {
        let mut rig = Rig::with(3, settings(), seed);
        let names = ["a", "b", "c"];
        let mut members = [0, 1, 2].map(|core| member(&mut rig, core, lasting(names[core]), qos));
        let mut writers = [0, 1, 2].map(|core| rig.backend(core));
        let (mut sent, mut arrived, mut acknowledged) = (0, Vec::new(), BTreeSet::new());
        let mut unanswered = [(); 3].map(|()| std::collections::VecDeque::new());
        for turn in 0..2500 {
            let [roll, one] = [80, 3].map(|sides| rig.chance.next_u32() as usize % sides);
            match roll {
                _ if turn > 1000 => rig.pass_ms(50 * u64::from(turn % 100 == 0)),
                0 => rig.restart_shard(one),
                1 => rig.restart_store(),
                2..5 => rig[members[one]].hang_up(),
                5..25 => {
                    rig[writers[one]].publish("t/0", sent.to_string(), 2, false);
                    unanswered[one].push_back(sent);
                    sent += 1;
                }
                _ => {}
            }
            rig.step();
            for index in 0..3 {
                arrived.extend(rig[members[index]].numbers());
                let answers =
                    rig[writers[index]].reasons().iter().filter(|it| it.0 == 0x50).count();
                acknowledged.extend(unanswered[index].drain(..answers));
                if rig[members[index]].is_closed {
                    rig[members[index]].appetite_bytes = 0;
                    let (unreleased, back) =
                        (rig[members[index]].unreleased.clone(), rig.open(one, "backend"));
                    (rig[back].unreleased, members[index]) = (unreleased, back);
                    rig[back].send(Packet::Connect(lasting(names[index])));
                }
                if rig[writers[index]].is_closed {
                    (writers[index], unanswered[index]) =
                        (rig.open(one, "backend"), Default::default());
                    rig[writers[index]].send(Packet::Connect(clean("")));
                }
            }
        }
        let distinct = BTreeSet::from_iter(arrived.iter().copied());
        assert!(acknowledged.len() > 50 && acknowledged.is_subset(&distinct), "seed {seed}");
        assert!(qos == 1 || distinct.len() == arrived.len(), "seed {seed}");
        assert_eq!(
            (rig.store_counter("queued_messages"), rig.counter("groups")),
            (0, 1),
            "seed {seed}"
        );
    }
}

#[test]
fn clean_members_are_closed_when_their_groups_home_restarts_and_otherwise_miss_nothing() {
    let outcomes = [0, 1].map(|restarted| {
        let mut rig = Rig::new(2);
        let members = [0, 1].map(|core| member(&mut rig, core, clean(["a", "b"][core]), 1));
        rig[members[restarted]].acknowledges = false;
        let (writers, survivor) = (writers(&mut rig), members[1 - restarted]);
        send(&mut rig, &writers, 0..5, 1);
        rig.run();
        rig.restart_shard(restarted);
        rig.run();
        if !rig[survivor].is_closed {
            assert_all_in_order(&mut rig, survivor, 5);
        }
        rig[survivor].is_closed
    });
    assert_ne!(outcomes[0], outcomes[1]);
}
