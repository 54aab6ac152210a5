//! What MQTT 5 adds, and how its clients get along with those of 3.1.1.

use std::num::{NonZeroU16, NonZeroU32};

use bulkhead_mqtt::Property::*;
use bulkhead_mqtt::{
    Ack, Connect, List, Notice, Packet, Reason, RetainHandling, Subscribe, Subscription,
    SubscriptionId as Id, Unsubscribe, Will, find,
};
use bulkhead_settings::BrokerSettings;

use crate::rig::{Rig, clean, modern, settings, up_to, wish, with_will};

const DISCONNECT: u8 = 0xe0;

#[test]
fn properties_arrive_unchanged_live_queued_and_retained_and_3_1_1_gets_the_rest() {
    let sent = [
        User(("a", "2")),
        PayloadIsText(true),
        ContentType("text/plain"),
        User(("a", "1")),
        ResponseTopic("reply"),
        CorrelationData(b"\0\x01"),
    ];
    let mut rig = Rig::new(3);
    let (live, away) = (rig.modern(0, "live", &[]), rig.modern(1, "away", &[SessionExpiry(60)]));
    let (old, writer) = (rig.reader(1, "t", 1), rig.modern(2, "writer", &[]));
    [live, away].iter().for_each(|&reader| _ = rig.subscribe(reader, "t", 1));
    rig.disconnect(away);
    let mut with_alias = sent.to_vec();
    with_alias.insert(2, TopicAlias(1));
    rig[writer].publish_with("t", "x", (1, true), &with_alias);
    rig.run();
    let (back, late) = (rig.modern(2, "away", &[]), rig.modern(0, "late", &[]));
    rig.subscribe(late, "t", 0);
    rig.run();
    for reader in [live, back, late] {
        assert_eq!(rig[reader].messages[0].properties(), sent);
    }
    assert_eq!(rig[old].texts(), ["x"]);
    rig.publish(old, "t", "from the old", 1, false);
    assert_eq!(rig[live].texts(), ["x", "from the old"]);
}

#[test]
fn a_connack_says_what_the_server_has_chosen_and_nothing_else() {
    let mut rig = Rig::with(2, BrokerSettings { max_keep_alive_s: Some(60), ..settings() }, 1);
    let asking = [RequestResponseInformation(true), RequestProblemInformation(false)];
    let fixed = [
        ReceiveMaximum(NonZeroU16::new(1024).unwrap()),
        MaximumPacketSize(NonZeroU32::new(1 << 20).unwrap()),
        TopicAliasMaximum(64),
    ];
    for (keep_alive_s, is_cut) in [(60, false), (61, true), (0, true)] {
        let (client, answer) =
            rig.try_connect(0, "backend", Connect { keep_alive_s, ..modern("a", &asking) });
        let expected = fixed.into_iter().chain(is_cut.then_some(ServerKeepAlive(60)));
        assert!(answer.properties.iter().eq(expected), "{answer:?}");
        rig.pass_ms(89_900);
        assert!(!rig[client].is_closed);
        rig.pass_ms(200);
        assert_eq!(rig[client].reasons(), [(DISCONNECT, Reason::KeepAliveTimeout)]);
    }
    let old = rig.connect(0, "backend", clean("old"));
    rig.pass_ms(100_000);
    rig.ping(old);
}

#[test]
fn an_assigned_id_is_new_and_names_a_session_if_the_role_lets_it_return() {
    let mut rig = Rig::new(2);
    let lasting = [SessionExpiry(60)];
    let mut assign =
        |core, identity| rig.try_connect(core, identity, modern("", &lasting)).1.properties;
    let [one, other, device] = [assign(0, "backend"), assign(1, "backend"), assign(1, "oven")];
    let id = find!(one, AssignedClientId).unwrap();
    assert!(Some(id) != find!(other, AssignedClientId) && id.len() <= 23);
    assert_eq!((find!(one, SessionExpiry), find!(device, SessionExpiry)), (None, Some(0)));
    assert!(rig.try_connect(1, "backend", modern(id, &[])).1.session_present);
}

#[test]
fn a_refused_connect_is_told_why_and_nothing_behind_it_counts() {
    let mut rig = Rig::new(1);
    let reader = rig.reader(0, "#", 0);
    let (method, tiny) =
        ([AuthenticationMethod("SCRAM")], [MaximumPacketSize(NonZeroU32::new(8).unwrap())]);
    for (connect, reason) in [
        (modern("fridge", &[]), Reason::IdentifierRejected),
        (modern("oven", &method), Reason::BadAuthenticationMethod),
        (modern("oven", &tiny), Reason::PacketTooLarge),
    ] {
        let client = rig.open(0, "oven");
        rig[client].send(Packet::Connect(with_will(connect, "devices/oven/x", "will")));
        rig[client].publish("devices/oven/x", "early", 0, false);
        rig.run();
        assert_eq!((rig[client].reasons(), rig[client].is_closed), (vec![(0x20, reason)], true));
    }
    assert_eq!(rig[reader].messages, []);
}

#[test]
fn a_refusal_or_a_close_carries_its_reason() {
    let mut rig = Rig::new(2);
    let device = rig.connect(0, "oven", modern("oven", &[]));
    (1..=2).for_each(|qos| rig[device].publish("elsewhere", "x", qos, false));
    rig.run();
    assert_eq!(
        rig[device].reasons(),
        [(0x40, Reason::NotAuthorized), (0x50, Reason::NotAuthorized)]
    );
    assert_eq!(rig.subscribe(device, "elsewhere", 0), 0x87);
    rig.connect(1, "oven", modern("oven", &[]));
    assert_eq!(rig[device].reasons(), [(DISCONNECT, Reason::TakenOver)]);

    let cases: [(&[u8], Reason); 11] = [
        (b"\x36\x06\0\x01a\0\x01\0", Reason::MalformedPacket),
        (b"\xe1\0", Reason::MalformedPacket),
        (b"\x30\xff\xff\x7f", Reason::PacketTooLarge),
        (b"\x10\x0d\0\x04MQTT\x05\x02\0\0\0\0\0", Reason::ProtocolError),
        (b"\xf0\0", Reason::ProtocolError),
        (b"\x30\x06\0\x01a\x02\x0b\x01", Reason::ProtocolError),
        (b"\x30\x06\0\0\x03\x23\0\x01", Reason::ProtocolError),
        (b"\x30\x07\0\x01a\x03\x23\0\0", Reason::InvalidAlias),
        (b"\x30\x07\0\x01a\x03\x23\0\x41", Reason::InvalidAlias),
        (b"\x82\x10\0\x01\0\0\x0a$share/g/a\x04", Reason::ProtocolError),
        (b"\xe0\x07\0\x05\x11\0\0\0\x01", Reason::ProtocolError),
    ];
    for (bytes, reason) in cases {
        let client = rig.modern(0, "rude", &[]);
        rig[client].unsent.extend(bytes);
        rig.run();
        assert_eq!(rig[client].replies, [[DISCONNECT, 2, reason as u8, 0]], "{bytes:x?}");
        assert!(rig[client].is_closed);
    }
}

#[test]
fn several_filters_are_answered_in_order_and_unsubscribing_needs_the_same_filter() {
    let mut rig = Rig::new(2);
    let (client, writer) = (rig.modern(0, "a", &[]), rig.backend(1));
    let wishes = [wish("a/+", 2), wish("$secret", 1), wish("$share/+/a", 1), wish("\u{feff}b", 0)];
    let (packet_id, subscriptions) = (NonZeroU16::new(7).unwrap(), List::from(&wishes[..]));
    rig[client].send(Packet::Subscribe(Subscribe {
        packet_id,
        subscriptions,
        properties: Default::default(),
    }));
    let filters = List::from(&["a/x", "b", "a/+"][..]);
    rig[client].send(Packet::Unsubscribe(Unsubscribe { packet_id, filters }));
    rig.run();
    assert_eq!(
        rig[client].replies,
        [&b"\x90\x07\0\x07\0\x02\x87\x8f\0"[..], b"\xb0\x06\0\x07\0\x11\x11\0"]
    );
    ["a/x", "b", "\u{feff}B", "\u{feff}b"]
        .iter()
        .for_each(|topic| rig.publish(writer, topic, topic, 1, false));
    assert_eq!(rig[client].texts(), ["\u{feff}b"]);
}

#[test]
fn subscription_options_and_identifiers_hold_in_memory_and_in_the_store() {
    for expiry_s in [0, 60] {
        let mut rig = Rig::new(2);
        let (client, other) = (rig.modern(0, "a", &[SessionExpiry(expiry_s)]), rig.backend(1));
        let keeping = Subscription { retain_as_published: true, ..wish("t/#", 1) };
        rig.subscribe_with(
            client,
            Subscription { no_local: true, ..keeping },
            &[SubscriptionId(Id(300))],
        );
        rig.subscribe_with(client, wish("t/both", 0), &[SubscriptionId(Id(268_435_455))]);
        rig.subscribe(client, "plain", 1);
        rig.publish(client, "t/own", "unheard", 1, false);
        ["t/both", "plain"].iter().for_each(|topic| rig.publish(other, topic, "x", 1, true));
        let [both, plain] = &rig[client].messages[..] else { panic!("{:?}", rig[client].messages) };
        let ids = [Id(300), Id(268_435_455)].map(SubscriptionId);
        assert!(
            both.properties().len() == 2 && ids.iter().all(|id| both.properties().contains(id))
        );
        assert_eq!((both.retain, plain.retain, plain.properties()), (true, false, vec![]));

        rig[client].messages.clear();
        for (filter, retain_handling, count) in [
            ("plain", RetainHandling::Always, 1),
            ("plain", RetainHandling::IfNew, 0),
            ("+", RetainHandling::IfNew, 1),
            ("plain/#", RetainHandling::Never, 0),
        ] {
            rig.subscribe_with(
                client,
                Subscription { retain_handling, ..wish(filter, 1) },
                &[SubscriptionId(Id(5))],
            );
            rig.run();
            let found = std::mem::take(&mut rig[client].messages);
            assert_eq!(found.len(), count, "{filter} {retain_handling:?}");
            assert!(found.iter().all(|it| it.retain && it.properties() == [SubscriptionId(Id(5))]));
        }
    }
}

#[test]
fn aliases_work_both_ways_within_their_maximum_and_end_with_the_connection() {
    let mut rig = Rig::new(2);
    let (reader, plain) =
        (rig.modern(0, "reader", &[TopicAliasMaximum(1)]), rig.modern(0, "plain", &[]));
    [reader, plain].iter().for_each(|&it| _ = rig.subscribe(it, "#", 0));
    let writer = rig.modern(1, "writer", &[SessionExpiry(60)]);
    for topic in ["a", "", "b", ""] {
        rig[writer].publish_with(topic, "", (0, false), &[TopicAlias(64)]);
    }
    rig.run();
    let seen = |id| Vec::from_iter(rig[id].messages.iter().map(|it| (&*it.topic, it.properties())));
    assert_eq!(seen(plain), ["a", "a", "b", "b"].map(|topic| (topic, vec![])));
    let alias = vec![TopicAlias(1)];
    assert_eq!(seen(reader), [("a", alias.clone()), ("", alias), ("b", vec![]), ("b", vec![])]);
    let again = rig.modern(1, "writer", &[]);
    rig[again].publish_with("", "", (0, false), &[TopicAlias(64)]);
    rig.run();
    assert!(rig[again].is_closed);
}

#[test]
fn a_clients_receive_maximum_holds_back_messages_and_nothing_else() {
    for (expiry_s, qos) in [(0, 1), (0, 2), (60, 1), (60, 2)] {
        let mut rig = Rig::new(2);
        let reader = rig.modern(
            0,
            "a",
            &[ReceiveMaximum(NonZeroU16::new(2).unwrap()), SessionExpiry(expiry_s)],
        );
        rig.subscribe(reader, "t", qos);
        rig[reader].acknowledges = false;
        let writer = rig.backend(1);
        (0..9).for_each(|number| rig[writer].publish("t", number.to_string(), qos, false));
        rig.run();
        rig.ping(reader);
        let ids = rig[reader].messages.iter().map(|it| it.delivery.packet_id().unwrap());
        let ids: [_; 2] = Vec::from_iter(ids).try_into().unwrap();
        // A refusal ends an exchange as well as a success does.
        let refusals = ids.map(|packet_id| Ack { packet_id, reason: Reason::Unspecified });
        let [first, second] = refusals.map(if qos == 1 { Packet::PubAck } else { Packet::PubRec });
        rig[reader].send(first);
        rig.run();
        assert!(rig[reader].messages.len() == 3 && rig[reader].replies.is_empty());
        rig[reader].acknowledges = true;
        rig[reader].send(second);
        rig.run();
        assert_eq!(rig[reader].numbers(), up_to(9));
    }
}

#[test]
fn the_servers_receive_maximum_is_exact() {
    let mut rig = Rig::with(1, BrokerSettings { receive_maximum: 3, ..settings() }, 1);
    let client = rig.modern(0, "a", &[]);
    for is_too_many in [false, false, false, true] {
        rig[client].publish("t", "x", 2, false);
        rig.run();
        let expected = if is_too_many {
            (DISCONNECT, Reason::ReceiveMaximumExceeded)
        } else {
            (0x50, Reason::Success)
        };
        assert_eq!(rig[client].reasons(), [expected]);
    }
}

#[test]
fn a_message_one_byte_beyond_a_clients_packet_size_counts_as_delivered() {
    for expiry_s in [0, 60] {
        let mut rig = Rig::new(2);
        let terms = [
            MaximumPacketSize(NonZeroU32::new(100).unwrap()),
            TopicAliasMaximum(9),
            SessionExpiry(expiry_s),
        ];
        let (reader, writer) = (rig.modern(0, "a", &terms), rig.backend(1));
        rig.publish(writer, "t", [0; 93], 1, true);
        rig.subscribe(reader, "t", 1);
        // The header, the topic, the packet id and the length of the properties take eight.
        [93, 92].iter().for_each(|&length| rig.publish(writer, "t", vec![0; length], 1, false));
        let [message] = &rig[reader].messages[..] else { panic!() };
        assert_eq!((message.payload.len(), message.properties()), (92, vec![]));
        assert_eq!(
            (rig.counter("too_large_for_client"), rig.store_counter("queued_messages")),
            (2, 0)
        );
    }
}

#[test]
fn a_will_keeps_its_qos_retain_flag_and_properties_and_a_disconnect_can_ask_for_it() {
    let mut rig = Rig::new(2);
    let reader = rig.modern(0, "reader", &[]);
    rig.subscribe(reader, "w", 2);
    let given = [User(("b", "")), MessageExpiry(30), WillDelay(0), User(("a", ""))];
    for retain in [false, true] {
        let will = Will {
            topic: "w",
            payload: b"gone",
            qos: wish("w", 2).qos,
            retain,
            properties: given[..].into(),
        };
        let client = rig.connect(1, "backend", Connect { will: Some(will), ..modern("a", &[]) });
        rig.pass_ms(5000);
        rig[client]
            .send(Packet::Disconnect(Notice { reason: Reason::WithWill, ..Notice::default() }));
        rig.run();
        let message = rig[reader].messages.pop().unwrap();
        assert_eq!(
            (message.delivery.qos(), message.properties()),
            (will.qos, vec![MessageExpiry(30), given[0], given[3]])
        );
        assert_eq!(rig.store_counter("retained_messages"), retain.into());
    }
}

#[test]
fn a_full_store_refuses_a_message_and_keeps_the_connection() {
    let mut rig = Rig::new(2);
    let client = rig.modern(1, "a", &[]);
    rig.fill_store(100);
    [(2, true), (1, true), (1, false)]
        .iter()
        .for_each(|&(qos, retain)| rig[client].publish("t", [0; 9000], qos, retain));
    rig.run();
    let refused = Reason::QuotaExceeded;
    assert_eq!(rig[client].reasons(), [(0x50, refused), (0x40, refused), (0x40, Reason::Success)]);
}
