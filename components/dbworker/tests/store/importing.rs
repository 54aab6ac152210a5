//! The sessions and messages of another broker, as a shard finds them after an import.

use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, ImportPiece, ImportStep, ImportTotals, ImportedDelivery,
    ImportedExpiry, ImportedOwner,
};
use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{
    Answer, BRIDGE_CLIENT_ID, FromStore, Item, LINK_LOGIN, SessionId, ToStore, link_key,
};
use bulkhead_settings::{Bridge, BridgeTopic, Endpoint, Host, Link, LinkProtocol};

use crate::bench::{Bench, disk_of, fetch_after, open_key, settings};

const PIECE_BYTES: usize = 1000;

fn owner(identity: &str) -> ImportedOwner<'_> {
    ImportedOwner { login: 1, identity, port: 8883 }
}

fn session<'a>(client: u32, client_id: &'a str, identities: &[&'a str]) -> ImportStep<'a> {
    let owners = identities.iter().map(|it| owner(it)).collect();
    ImportStep::Session {
        client,
        client_id,
        owners,
        expiry: ImportedExpiry::Never,
        replaces: false,
    }
}

fn message(payload: &[u8]) -> Vec<u8> {
    Message { topic: "t/1", payload, qos: 2, ..Message::default() }.to_vec()
}

fn delivery(client: u32) -> ImportedDelivery {
    ImportedDelivery {
        client,
        qos: 2,
        retain: false,
        subscription_id: 0,
        packet_id: 0,
        is_received: false,
    }
}

fn queued<'a>(message: &'a [u8], clients: &[u32]) -> ImportStep<'a> {
    ImportStep::Queued { message, recipients: clients.iter().map(|&it| delivery(it)).collect() }
}

fn stream(steps: &[ImportStep<'_>]) -> Vec<u8> {
    let encode = |step| {
        let bytes = postcard::to_allocvec(step).unwrap();
        [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
    };
    steps.iter().flat_map(encode).collect()
}

/// Sends the stream up to `end`, from wherever the store is.
fn send(bench: &mut Bench, stream: &[u8], end: usize) -> Result<ImportTotals, String> {
    let (digest, length, mut at) = ([stream.len() as u8; 32], stream.len() as u64, 0);
    loop {
        let bytes = stream[at..end.min(at + PIECE_BYTES)].into();
        match bench.handle_admin(AdminRequest::Import(ImportPiece {
            digest,
            length,
            at: at as u64,
            bytes,
        })) {
            AdminResponse::Imported { next, totals } if next as usize >= end => return Ok(totals),
            AdminResponse::Imported { next, .. } => at = next as usize,
            AdminResponse::Failed(cause) => return Err(cause),
            other => panic!("{other:?}"),
        }
    }
}

fn import(bench: &mut Bench, steps: &[ImportStep<'_>]) -> Result<ImportTotals, String> {
    let stream = stream(steps);
    send(bench, &stream, stream.len())
}

fn key(identity: &str, client_id: &str) -> Vec<u8> {
    [&[1, identity.len() as u8], identity.as_bytes(), client_id.as_bytes()].concat()
}

fn resume(bench: &mut Bench, identity: &str, client_id: &str) -> Option<SessionId> {
    let (session, is_resumed) = bench.open_as(open_key(&key(identity, client_id)));
    is_resumed.then_some(session)
}

fn payloads(bench: &mut Bench, session: SessionId) -> Vec<Vec<u8>> {
    bench.fetch(session).into_iter().map(|(_, payload)| payload).collect()
}

#[test]
fn an_import_that_is_cut_anywhere_and_sent_again_brings_everything_once() {
    let (small, large) = (message(b"small"), message(&[7; 5000]));
    let stream = stream(&[
        session(0, "a", &["ann"]),
        session(1, "b", &["bob"]),
        queued(&large, &[0, 1]),
        queued(&small, &[0]),
        ImportStep::Subscription { client: 0, filter: "t/#", options: 1 },
        ImportStep::Retained { message: &small, owner: owner("ann"), replaces: false },
    ]);
    for cut in [10, 30, 3000, stream.len() - 50, stream.len() - 1, stream.len()] {
        let mut bench = Bench::new();
        send(&mut bench, &stream, cut).unwrap();
        bench.restart();
        bench.greet(2, 0);
        let totals = send(&mut bench, &stream, stream.len()).unwrap();
        let whole = ImportTotals {
            sessions: 2,
            subscriptions: 1,
            queued_messages: 3,
            retained_messages: 1,
            ..Default::default()
        };
        assert_eq!((totals, bench.counter("stored_messages")), (whole, 3), "cut at {cut}");

        assert!(bench.publish("t/new", false));
        let ann = resume(&mut bench, "ann", "a").unwrap();
        assert_eq!(payloads(&mut bench, ann), [&[7; 5000][..], b"small", b"x"]);
        assert_eq!(resume(&mut bench, "ann", "b"), None);
        bench.answer(ToStore::Discard, &key("bob", "b"));
        send(&mut bench, &stream, stream.len()).unwrap();
        assert_eq!(resume(&mut bench, "bob", "b"), None);
    }
}

#[test]
fn messages_in_flight_keep_their_packet_ids_and_an_unreleased_one_is_passed_on_once() {
    let (mut bench, bytes) = (Bench::new(), message(b"m"));
    let sent = |packet_id, is_received| ImportStep::Queued {
        message: &bytes,
        recipients: vec![ImportedDelivery { packet_id, is_received, ..delivery(0) }],
    };
    let steps = [
        session(0, "a", &["ann"]),
        sent(65_535, true),
        sent(9, false),
        sent(8, false),
        sent(0, false),
        ImportStep::Subscription { client: 0, filter: "t/#", options: 2 },
        ImportStep::Unreleased { client: 0, packet_id: 5, message: &bytes },
    ];
    import(&mut bench, &steps).unwrap();
    let session = resume(&mut bench, "ann", "a").unwrap();
    let items =
        bench.ask(fetch_after(session, None, 9), &[]).into_iter().filter_map(|it| match it {
            FromStore::Item(Item::Queued { packet_id, duplicate, is_received, .. }) => {
                Some((packet_id.get(), duplicate, is_received))
            }
            _ => None,
        });
    let expected = [
        (65_535, true, true),
        (9, true, false),
        (8, true, false),
        (10, false, false),
        (11, false, false),
    ];
    assert_eq!(Vec::from_iter(items), expected);
    let release = ToStore::Release { session, receipt: PacketId::new(5).unwrap() };
    assert_eq!(bench.answer(release, &[]), Answer::Released { had_receipt: true });
}

#[test]
fn of_several_possible_owners_only_the_first_to_come_has_the_session() {
    let (mut bench, bytes) = (Bench::new(), message(b"m"));
    import(&mut bench, &[session(0, "a", &["ann", "bob"]), queued(&bytes, &[0])]).unwrap();
    bench.restart();
    bench.greet(2, 0);
    let bob = resume(&mut bench, "bob", "a").unwrap();
    assert_eq!((bench.counter("sessions"), bench.counter("queued_messages")), (1, 1));
    assert_eq!(resume(&mut bench, "ann", "a"), None);
    assert_eq!(payloads(&mut bench, bob), [b"m"]);
}

#[test]
fn a_client_waits_for_an_import_under_way_and_is_counted_if_that_stands_still() {
    let (mut bench, bytes) = (Bench::new(), message(b"m"));
    let stream = stream(&[session(0, "a", &["ann"]), queued(&bytes, &[0])]);
    send(&mut bench, &stream, stream.len() - 1).unwrap();
    let (open, key) = open_key(&key("ann", "a"));
    assert_eq!(bench.answer(open, &key), Answer::Full);
    bench.pass_seconds(61);
    assert!(bench.open(open, &key).1);
    let totals = send(&mut bench, &stream, stream.len()).unwrap();
    assert_eq!((totals.incomplete_sessions, totals.queued_messages), (1, 0));
}

#[test]
fn what_the_store_has_stays_unless_it_is_to_be_replaced_and_what_has_expired_is_counted() {
    let (mut bench, bytes) = (Bench::new(), message(b"m"));
    let old = Message { expires_ms: 1, ..Message::parse(&bytes).unwrap() }.to_vec();
    assert!(resume(&mut bench, "ann", "a").is_none() && bench.publish("t/1", true));
    bench.pass_seconds(2);
    let steps = |replaces| {
        let with = |client, client_id, expiry| ImportStep::Session {
            client,
            client_id,
            owners: vec![owner("ann")],
            expiry,
            replaces,
        };
        vec![
            with(0, "a", ImportedExpiry::AfterSeconds(100)),
            with(1, "b", ImportedExpiry::AtUnixSecond(1)),
            queued(&old, &[0, 1]),
            queued(&bytes, &[0, 1]),
            ImportStep::Retained { message: &bytes, owner: owner("ann"), replaces },
        ]
    };
    let kept = ImportTotals {
        present_sessions: 1,
        present_retained_messages: 1,
        expired_sessions: 1,
        ..Default::default()
    };
    assert_eq!(import(&mut bench, &steps(false)), Ok(kept));
    let replaced = ImportTotals {
        sessions: 1,
        queued_messages: 1,
        retained_messages: 1,
        expired_sessions: 1,
        expired_messages: 1,
        ..Default::default()
    };
    assert_eq!(
        import(&mut bench, &[steps(true), vec![queued(&bytes, &[])]].concat()),
        Ok(replaced)
    );
    bench.pass_seconds(102);
    assert_eq!((bench.counter("sessions"), bench.counter("queued_messages")), (0, 0));
}

#[test]
fn the_members_of_a_shared_subscription_have_one_queue() {
    let (mut bench, filter) = (Bench::new(), "$share/g/t/#");
    let subscribe = |client| ImportStep::Subscription { client, filter, options: 1 };
    import(
        &mut bench,
        &[session(0, "a", &["ann"]), session(1, "b", &["bob"]), subscribe(0), subscribe(1)],
    )
    .unwrap();
    assert!(bench.publish("t/1", false));
    let open = ToStore::Open { owner: 1, listener: 0, creates: false, is_held: true, expiry_s: 0 };
    let (group, _) = bench.open(open, &GroupKey { login: 1, filter, role: "" }.to_vec());
    assert_eq!((payloads(&mut bench, group).len(), bench.counter("queued_messages")), (1, 1));
}

#[test]
fn an_import_that_is_malformed_or_too_large_stops_with_its_cause_and_the_store_goes_on() {
    let (mut bench, large) = (Bench::on(disk_of(256, 512)), message(&[0; 50_000]));
    let invalid = ImportStep::Subscription { client: 0, filter: "a/#/b", options: 1 };
    assert!(import(&mut bench, &[invalid]).unwrap_err().contains("malformed"));
    let steps = [vec![session(0, "a", &["ann"])], vec![queued(&large, &[0]); 30]].concat();
    assert!(import(&mut bench, &steps).unwrap_err().contains("no room"));
    assert!(bench.counter("queued_messages") > 0 && bench.publish("t/1", true));
}

#[test]
fn a_bridges_backlog_joins_the_queue_that_the_settings_have_made() {
    let (mut bench, mut settings, old) = (Bench::new(), settings(), message(b"old"));
    let bridge = Bridge { outgoing: vec![BridgeTopic::new("t/#", 2)], ..Bridge::new("up", "edge") };
    let endpoint = Endpoint::new(Host::Name("hub".into()), 1883, "");
    settings.links.all.push(Link::new("up", endpoint, LinkProtocol::Bridge(bridge)));
    bench.apply(settings);
    assert!(bench.publish("t/new", false));

    let owners = vec![ImportedOwner { login: LINK_LOGIN, identity: "up", port: 0 }];
    let (client_id, expiry) = (BRIDGE_CLIENT_ID, ImportedExpiry::Never);
    let bridge = ImportStep::Session { client: 0, client_id, owners, expiry, replaces: false };
    assert_eq!(import(&mut bench, &[bridge, queued(&old, &[0])]).unwrap().queued_messages, 1);
    let (session, _) = bench.open_as(open_key(&link_key("up", BRIDGE_CLIENT_ID)));
    assert_eq!(payloads(&mut bench, session), [&b"x"[..], b"old"]);
}
