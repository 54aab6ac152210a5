//! The queues of bridges and exports, as the settings, their shares and an operator affect them.

use std::num::NonZeroU16;
use std::ops::ControlFlow::Continue;

use bulkhead_ipc::admin::{AdminResponse, LinkQueue, NumberRange, Selection, SetAsideMessage};
use bulkhead_protocol_mqtt::store::{
    BRIDGE_CLIENT_ID, EXPORT_CLIENT_ID, LINK_LOGIN, RESERVED_PACKET_ID, link_key,
};
use bulkhead_settings::{Bridge, BridgeTopic, Endpoint, Host, Link, LinkProtocol, NatsExport};
use bulkhead_sqlite::values;

use super::*;
use crate::store::record::{Action, Record};
use crate::store::space::DiskRoom;
use crate::store::transaction::Room;
use crate::store::{Decision, Deletion, ExportChange, WarningKind};

fn link(name: &str, protocol: LinkProtocol) -> Link {
    Link::new(name, Endpoint::new(Host::Name("hub".into()), 1, ""), protocol)
}

pub fn export(name: &str, filters: &[&str]) -> Link {
    link(name, LinkProtocol::Nats(NatsExport::new(filters.iter().map(|&it| it.into()).collect())))
}

pub fn bridge(name: &str, filters: &[&str]) -> Link {
    let outgoing = filters.iter().map(|filter| BridgeTopic::new(filter, 2)).collect();
    link(name, LinkProtocol::Bridge(Bridge { outgoing, ..Bridge::new(name, name) }))
}

fn message(topic: &str, qos: u8, retain: bool) -> Message<'_> {
    Message { topic, payload: b"x", qos, retain, ..Message::default() }
}

fn topics(tails: Vec<Rc<Vec<u8>>>) -> Vec<String> {
    tails.iter().map(|tail| Message::parse(tail).unwrap().topic.into()).collect()
}

impl Fixture {
    fn with_links(pages: u64, links: impl Into<Vec<Link>>) -> Self {
        let mut fixture = Self::new(pages);
        fixture.set_links(links);
        fixture
    }

    fn set_links(&mut self, links: impl Into<Vec<Link>>) {
        let mut settings = settings();
        settings.links.all = links.into();
        self.commit();
        self.store.set_settings(Rc::new(settings));
    }

    fn open_bridge(&mut self, name: &str) -> Option<SessionId> {
        self.store.welcome(0, 1);
        match self.ask(open_request(name), &link_key(name, BRIDGE_CLIENT_ID)).answer {
            Answer::Opened { session, .. } => Some(session),
            _ => None,
        }
    }

    fn send_as_bridge(&mut self, session: SessionId, message: Message<'_>, id: u16) -> Answer {
        let mut request = publish_request("up", Some(session));
        if let ToStore::Publish { publisher, receipt, .. } = &mut request {
            publisher.owner = NonZeroU64::new(owner_of(LINK_LOGIN, "up"));
            *receipt = NonZeroU16::new(id);
        }
        self.ask(request, &message.to_vec()).answer
    }

    /// The position and the topic of all that an export would be shown.
    fn exported(&mut self, name: &str) -> Vec<(Position, String)> {
        self.commit();
        let mut found = Vec::new();
        let visited = self.store.read_export(&link_key(name, EXPORT_CLIENT_ID), |queue| {
            queue.visit(None, |position, shown| {
                let topic = |start: Vec<u8>| Message::parse_start(&start).unwrap().0.topic.into();
                found.extend(shown.map(|shown| (position, topic(shown.start.concat()))));
                Continue(())
            })
        });
        visited.map(|()| found).unwrap()
    }

    fn exported_topics(&mut self, name: &str) -> Vec<String> {
        self.exported(name).into_iter().map(|(_, topic)| topic).collect()
    }

    fn change_export(&mut self, name: &str, change: ExportChange) {
        let key = link_key(name, EXPORT_CLIENT_ID).into();
        while !self.store.change_export(&key, &change).unwrap().1 {}
    }

    fn take_all(&mut self, name: &str) {
        self.change_export(name, ExportChange::Taken { through: Position::MAX });
    }

    fn set_all_aside(&mut self, name: &str) {
        for (position, _) in self.exported(name) {
            self.change_export(name, ExportChange::SetAside { position, reason: "r".repeat(200) });
        }
    }

    fn set_aside(&mut self, name: &str) -> Vec<SetAsideMessage> {
        let listed = self
            .store
            .inspect(|it| it.set_aside(it.link_named(name)?.unwrap(), NumberRange::ALL, 9));
        let Ok(AdminResponse::SetAside { messages, .. }) = listed else { panic!("{listed:?}") };
        messages
    }

    fn decide(&mut self, name: &str, decision: Decision) {
        let link = self.store.inspect(|it| it.link_named(name)).unwrap().unwrap();
        while self.store.decide(link, NumberRange::ALL, decision).unwrap() > 0 {}
    }

    fn link_queues(&self) -> Vec<LinkQueue> {
        self.store.inspect(|it| it.link_queues()).unwrap()
    }

    fn count(&self, select: &'static str) -> u64 {
        self.store.txn.sql().integers::<1>(select, &[]).unwrap().unwrap()[0]
    }
}

#[test]
fn the_first_publish_under_new_settings_is_queued_at_any_qos_and_stored_once() {
    let links = [export("a", &["t/#", "t/0"]), export("b", &["t/#"]), bridge("up", &["t/#"])];
    let mut fixture = Fixture::with_links(1024, links);
    for (topic, qos) in [("t/0", 0), ("t/1", 1), ("other", 1), ("t/2", 2)] {
        assert!(fixture.send("pump", message(topic, qos, false)));
    }
    assert_eq!(fixture.exported_topics("a"), ["t/0", "t/1", "t/2"]);
    assert_eq!(fixture.count("SELECT count(*) FROM message"), 3);
    fixture.take_all("a");
    assert_eq!(fixture.exported_topics("b"), ["t/0", "t/1", "t/2"]);
    fixture.take_all("b");
    let bridge = fixture.open_bridge("up").unwrap();
    assert_eq!(topics(fixture.drain(bridge)), ["t/1", "t/2"]);
    assert_eq!(fixture.count("SELECT count(*) FROM message"), 0);
}

#[test]
fn a_publish_is_refused_while_there_is_no_room_to_make_the_queue_that_wants_it() {
    let mut fixture = Fixture::with_links(1024, [export("lake", &["t"])]);
    let room = Room { disk: DiskRoom::None, has_heap: true };
    fixture.store.apply(Record { unix_ms: 1000, room, action: Action::FollowLinks }).unwrap();
    let answers = ["t", "other"].map(|topic| {
        let tail = message(topic, 1, false).to_vec();
        let request = fixture.request(publish_request("pump", None), &tail);
        fixture.store.apply_request(&request).unwrap().answer.is_refusal()
    });
    assert_eq!(answers, [true, false]);
    assert!(fixture.publish("pump", "t", 1));
}

#[test]
fn dollar_topics_leave_only_where_they_are_named_and_the_control_channel_never() {
    let named = ["$SYS/#", "$CONTROL/#"];
    let mut fixture = Fixture::with_links(1024, [export("all", &["#"]), export("named", &named)]);
    for topic in ["$SYS/a", "$CONTROL/bulkhead/request", "$CONTROL/other", "plain"] {
        assert!(fixture.retain("operator", topic, 1));
    }
    assert_eq!(fixture.exported_topics("all"), ["plain"]);
    assert_eq!(fixture.exported_topics("named"), ["$SYS/a", "$CONTROL/other"]);
    fixture.set_links([bridge("up", &named)]);
    let bridge = fixture.open_bridge("up").unwrap();
    assert_eq!(topics(fixture.drain(bridge)), ["$CONTROL/other", "$SYS/a"]);
}

#[test]
fn a_link_that_the_settings_lack_keeps_its_backlog_until_it_returns() {
    let links = [export("lake", &["t/#"]), bridge("up", &["t/#"]), export("idle", &["none"])];
    let mut fixture = Fixture::with_links(1024, links.clone());
    assert!(fixture.publish("pump", "t/before", 1));
    // As if an older image had been booted.
    let mut fixture = fixture.restarted();
    assert!(fixture.publish("pump", "t/meanwhile", 1));
    fixture.store.set_time(u64::from(u32::MAX) * 2000);
    fixture.sweep();
    let kept = Vec::from_iter(fixture.link_queues().into_iter().map(|it| (it.name, it.messages)));
    assert_eq!(kept, [("lake".into(), 1), ("up".into(), 1)]);
    assert_eq!(fixture.count("SELECT count(*) FROM session"), 2);
    assert_eq!(fixture.store.inspect(|it| it.warnings_of_links()).unwrap().len(), 2);
    assert_eq!(fixture.open_bridge("up"), None);
    let away =
        fixture.store.inspect(|it| it.sessions(&Selection::AwayFor { seconds: 0 }.into(), 0));
    assert!(
        matches!(away, Ok(AdminResponse::StoredSessions { sessions, .. }) if sessions.is_empty())
    );

    fixture.set_links(links);
    assert!(fixture.publish("pump", "t/after", 1));
    assert_eq!(fixture.exported_topics("lake"), ["t/before", "t/after"]);
    let bridge = fixture.open_bridge("up").unwrap();
    assert_eq!(topics(fixture.drain(bridge)), ["t/before", "t/after"]);
}

#[test]
fn a_link_whose_queue_an_operator_deletes_gets_an_empty_one() {
    let mut fixture = Fixture::with_links(1024, [export("lake", &["t/#"])]);
    fixture.sweep();
    let empty_bytes = fixture.used_bytes();
    assert!(fixture.publish("pump", "t/aside", 1));
    fixture.set_all_aside("lake");
    assert!(fixture.publish("pump", "t/old", 1));
    let session = fixture.store.inspect(|it| it.link_named("lake")).unwrap().unwrap();
    fixture.store.delete(Deletion::Session(session)).unwrap();
    assert!(fixture.publish("pump", "t/new", 1));
    assert_eq!(fixture.exported_topics("lake"), ["t/new"]);
    fixture.take_all("lake");
    fixture.sweep();
    assert_eq!(fixture.used_bytes(), empty_bytes);
}

#[test]
fn a_link_that_is_down_takes_its_share_warns_and_then_refuses_only_its_own_topics() {
    let mut fixture =
        Fixture::with_links(1024, [export("down", &["t/#"]), export("up", &["u", "t/0"])]);
    let kinds = |fixture: &Fixture| {
        let warnings = fixture.store.inspect(|it| it.warnings()).unwrap();
        assert!(warnings.iter().all(|it| it.text.starts_with("the export \"down\" has")));
        Vec::from_iter(warnings.iter().map(|it| it.kind))
    };
    while kinds(&fixture).is_empty() {
        assert!(fixture.publish("pump", "t/1", 2000));
    }
    assert_eq!(
        (kinds(&fixture), fixture.link_queues()[0].is_full),
        (vec![WarningKind::QueueFilling], false)
    );
    (0..30).for_each(|device| _ = fixture.fill(&format!("device-{device}"), "t/1", 2000));
    assert_eq!(
        (kinds(&fixture), fixture.link_queues()[0].is_full),
        (vec![WarningKind::QueueRefusing], true)
    );
    assert!(fixture.used_bytes() <= fixture.store.txn.capacity.disk / 2);

    assert!(fixture.publish("pump", "u", 2000) && fixture.retain("pump", "state", 2000));
    assert!(fixture.send("pump", Message { payload: &[0; 2000], ..message("t/0", 0, false) }));
    assert_eq!(fixture.exported_topics("up"), ["u", "t/0"]);
    fixture.take_all("down");
    assert!(!fixture.link_queues()[0].is_full && fixture.publish("pump", "t/1", 2000));
    assert_eq!(fixture.count("SELECT count(*) FROM contribution"), 0);
}

#[test]
fn what_is_set_aside_stays_within_the_share_and_stops_its_own_publisher_first() {
    let mut fixture = Fixture::with_links(1024, [export("lake", &["t"])]);
    let mut refused = 0;
    while let added @ 1.. = fixture.fill("faulty", "t", 300) {
        fixture.set_all_aside("lake");
        refused += added as u64;
    }
    assert!(fixture.used_bytes() <= fixture.store.txn.capacity.disk / 2);
    let LinkQueue { messages, set_aside_messages, .. } = fixture.link_queues()[0];
    assert_eq!((messages, set_aside_messages), (0, refused));
    assert_eq!(fixture.set_aside("lake")[0].reason.len(), 200);
    fixture.decide("lake", Decision::Delete);

    // Short reasons leave the others their part of the queue.
    fixture.fill("faulty", "t", 2000);
    for (position, _) in fixture.exported("lake") {
        fixture.change_export("lake", ExportChange::SetAside { position, reason: "no".into() });
    }
    assert!(!fixture.publish("faulty", "t", 2000));
    for _ in 0..1000 {
        assert!(fixture.publish("pump", "t", 2000));
        fixture.take_all("lake");
    }
    fixture.decide("lake", Decision::Delete);
    assert!(fixture.publish("faulty", "t", 2000));
}

#[test]
fn a_message_that_is_set_aside_outlasts_its_expiry_and_can_be_sent_again() {
    let mut fixture = Fixture::with_links(1024, [export("lake", &["#"])]);
    assert!(fixture.send("pump", Message { expires_ms: 2000, ..message("refused", 1, false) }));
    fixture.set_all_aside("lake");
    assert!(fixture.send("pump", Message { expires_ms: 2000, ..message("expires", 1, false) }));
    assert!(fixture.publish("pump", "later", 1));
    fixture.store.set_time(3000);
    assert_eq!(fixture.exported_topics("lake"), ["later"]);
    fixture.sweep();
    let [found] = &fixture.set_aside("lake")[..] else { panic!() };
    assert_eq!((&*found.message.topic, found.unix_ms), ("refused", 1000));
    fixture.decide("lake", Decision::SendAgain);
    assert_eq!(fixture.exported_topics("lake"), ["later", "refused"]);
    fixture.take_all("lake");
    assert_eq!(
        (fixture.set_aside("lake"), fixture.count("SELECT count(*) FROM message")),
        (vec![], 0)
    );
}

#[test]
fn an_export_reads_and_takes_thousands_of_messages_with_a_few_statements() {
    let mut fixture = Fixture::with_links(4096, [export("lake", &["t"])]);
    (0..5000).for_each(|_| assert!(fixture.publish("pump", "t", 50)));
    fixture.commit();
    let before = fixture.store.txn.sql().work();
    assert_eq!(fixture.exported("lake").len(), 5000);
    assert!(!fixture.store.has_changes());
    fixture.take_all("lake");
    let statements = fixture.store.txn.sql().work().statements - before.statements;
    assert!(statements < 200, "{statements}");
    assert_eq!(fixture.count("SELECT count(*) FROM message"), 0);
}

#[test]
fn a_bridge_gets_the_retained_messages_of_a_new_filter_and_never_its_own() {
    let mut fixture = Fixture::new(1024);
    for (topic, qos) in [("a/0", 0), ("a/1", 1), ("b/2", 2)] {
        assert!(fixture.send("pump", message(topic, qos, true)));
    }
    fixture.set_links([bridge("up", &["a/#"])]);
    let session = fixture.open_bridge("up").unwrap();
    fixture.send_as_bridge(session, message("a/own", 1, true), 0);
    fixture.send_as_bridge(session, message("b/own", 1, true), 0);
    let drained = fixture.drain(session);
    assert!(drained.iter().all(|it| Message::parse(it).is_some_and(|it| it.retain && it.qos == 1)));
    assert_eq!(topics(drained), ["a/0", "a/1"]);

    fixture.set_links([bridge("up", &["a/#", "b/#"])]);
    assert_eq!(topics(fixture.drain(session)), ["b/2"]);
    assert_eq!(fixture.store.commit().unwrap().evictions[0].session, session);
}

#[test]
fn a_filter_that_a_bridge_has_lost_brings_no_more_retained_messages() {
    let mut fixture = Fixture::new(1024);
    assert!(fixture.retain("pump", "secret", 1));
    fixture.set_links([bridge("up", &["secret"])]);
    fixture.sweep();
    fixture.set_links([bridge("up", &["other"])]);
    let session = fixture.open_bridge("up").unwrap();
    assert!(fixture.drain(session).is_empty());
}

#[test]
fn a_peer_that_has_lost_its_session_gets_each_retained_message_once_and_may_reuse_packet_ids() {
    let mut fixture = Fixture::with_links(1024, [bridge("up", &["t/#"])]);
    let session = fixture.open_bridge("up").unwrap();
    assert!(fixture.retain("pump", "t/sent", 1));
    fixture.drain(session);
    let inbound =
        |fixture: &mut Fixture| fixture.send_as_bridge(session, message("in", 2, false), 7);
    inbound(&mut fixture);
    assert!(matches!(inbound(&mut fixture), Answer::AlreadyPublished { .. }));
    assert!(fixture.send("pump", message("t/live", 0, true)));
    fixture.ask(ToStore::Close { session, new_expiry_s: Some(0).into() }, &[]);
    assert!(fixture.retain("pump", "t/queued", 1));
    assert!(fixture.send("pump", message("t/queued-0", 0, true)));

    assert_eq!(fixture.open_bridge("up"), Some(session));
    (0..3).for_each(|_| _ = fixture.ask(ToStore::ResetBridge { session }, &[]));
    assert_eq!(topics(fixture.drain(session)), ["t/queued", "t/queued-0", "t/live", "t/sent"]);
    assert!(matches!(inbound(&mut fixture), Answer::Published { .. }));
}

#[test]
fn a_shard_can_neither_change_nor_discard_a_links_session_nor_open_an_exports() {
    let mut fixture = Fixture::with_links(1024, [bridge("up", &["t"]), export("lake", &["t"])]);
    let session = fixture.open_bridge("up").unwrap();
    fixture.subscribe(session, "other");
    fixture.ask(ToStore::Unsubscribe { session }, b"t");
    fixture.ask(ToStore::Discard, &link_key("up", BRIDGE_CLIENT_ID));
    let opened = fixture.ask(open_request("up"), &link_key("up", BRIDGE_CLIENT_ID));
    let subscription = Item::Subscription { options: Options::new(2, true, true, 0) };
    assert_eq!(opened.items, [(subscription, Rc::new(b"t".into()))]);
    assert!(fixture.exists(session));
    for key in [link_key("lake", EXPORT_CLIENT_ID), link_key("lake", BRIDGE_CLIENT_ID)] {
        assert_eq!(fixture.ask(open_request("lake"), &key).answer, Answer::NoSession);
    }
    let client = fixture.subscriber("backend", "b", "t");
    assert_eq!(
        fixture.ask(ToStore::ResetBridge { session: client }, &[]).answer,
        Answer::NoSession
    );
}

#[test]
fn a_bridge_keeps_its_state_sets_a_message_aside_and_has_one_packet_id_to_itself() {
    let links = [bridge("up", &["t"])];
    let mut fixture = Fixture::with_links(1024, links.clone());
    let session = fixture.open_bridge("up").unwrap();
    fixture.ask(ToStore::KeepBridgeState { session }, b"state");
    let sent = RESERVED_PACKET_ID - 2;
    fixture.store.txn.sql().execute("UPDATE session SET sent = ?", values![sent]).unwrap();
    (0..2).for_each(|_| assert!(fixture.publish("pump", "t", 1)));
    let page = fixture.ask(fetch_request(session, 9), &[]);
    let id = |(item, _): &(Item, _)| match item {
        Item::Queued { packet_id, .. } => packet_id.get(),
        other => panic!("{other:?}"),
    };
    assert_eq!(Vec::from_iter(page.items.iter().map(id)), [RESERVED_PACKET_ID - 1, 1]);
    fixture.ask(ToStore::SetAside { session, position: positions(&page)[0] }, b"too large");

    let mut fixture = fixture.restarted();
    fixture.set_links(links);
    assert_eq!(
        fixture.ask(ToStore::BridgeState { session }, &[]).tail,
        Some(Rc::new(b"state".into()))
    );
    assert_eq!(
        (fixture.drain(session).len(), &*fixture.set_aside("up")[0].reason),
        (1, "too large")
    );
    fixture.decide("up", Decision::SendAgain);
    assert_eq!(fixture.store.commit().unwrap().evictions.len(), 1);
    assert_eq!(topics(fixture.drain(session)), ["t"]);
}
