//! What an operator sees of the store, and deletes from it.

use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Pattern, Rank, Rejection, RetainedMessage, Selection, SessionName,
    SessionQuery, StoredSession, TopicCursor, Totals, Usage,
};
use bulkhead_mqtt::{Connect, Reason};
use bulkhead_settings::{BrokerListener, Login, QueueFull};

use crate::rig::{Id, Rig, clean, lasting, modern, settings, up_to};

fn leave(rig: &mut Rig, identity: &str, client_id: &str, filter: &str) {
    let id = rig.connect(0, identity, lasting(client_id));
    assert_eq!(rig.subscribe(id, filter, 1), 1);
    rig.disconnect(id);
}

fn is_resumed(rig: &mut Rig, client_id: &str) -> bool {
    rig.try_connect(0, "backend", lasting(client_id)).1.session_present
}

/// For a client of MQTT 5.
fn is_taken(rig: &mut Rig, id: Id, topic: &str, bytes: usize, retain: bool) -> bool {
    rig[id].publish(topic, vec![b'x'; bytes], 1, retain);
    rig.run();
    rig[id].reasons()[0].1 != Reason::QuotaExceeded
}

/// Also the number of pages.
fn select(rig: &mut Rig, query: SessionQuery) -> (Vec<StoredSession>, Totals, usize) {
    let (mut all, mut totals, mut pages, mut from) = (Vec::new(), Totals::default(), 0, Some(0));
    while let Some(after) = from {
        let page = rig.ask_store(AdminRequest::StoredSessions { query: query.clone(), after });
        let AdminResponse::StoredSessions { sessions, selected, next } = page else {
            panic!("{page:?}")
        };
        all.extend(sessions);
        totals.add(selected);
        (pages, from) = (pages + 1, next);
    }
    (all, totals, pages)
}

fn everybody() -> SessionQuery {
    Selection::Matching(vec![Pattern::default()]).into()
}

fn session(rig: &mut Rig, client_id: &str) -> StoredSession {
    select(rig, Selection::ClientId(client_id.into()).into()).0.remove(0)
}

fn delete(rig: &mut Rig, ids: &[u64], away_for_s: Option<u64>) -> Totals {
    let done = Totals::default();
    match rig.ask_store(AdminRequest::DeleteSessions { ids: ids.into(), away_for_s, done }) {
        AdminResponse::DeletedSessions(totals) => totals,
        other => panic!("{other:?}"),
    }
}

/// Also the mark of this moment.
fn retained(rig: &mut Rig, filter: &str) -> (Vec<RetainedMessage>, u64) {
    let (mut all, mut from) = (Vec::new(), TopicCursor::default());
    loop {
        let page = rig.ask_store(AdminRequest::Retained { filter: filter.into(), from });
        let AdminResponse::Retained { messages, latest, next } = page else { panic!("{page:?}") };
        all.extend(messages);
        let Some(next) = next else { return (all, latest) };
        assert!(next.start.len() <= TopicCursor::MAX_START_BYTES);
        from = next;
    }
}

fn topics(rig: &mut Rig, filter: &str) -> Vec<String> {
    retained(rig, filter).0.into_iter().map(|message| message.topic).collect()
}

fn delete_retained(rig: &mut Rig, filter: &str, latest: u64) -> u64 {
    let (mut all, mut cursor) = (0, Some(TopicCursor::default()));
    while let Some(from) = cursor {
        let page =
            rig.ask_store(AdminRequest::DeleteRetained { filter: filter.into(), from, latest });
        let AdminResponse::DeletedRetained { messages, next, .. } = page else {
            panic!("{page:?}")
        };
        (all, cursor) = (all + messages, next);
    }
    all
}

fn warnings(rig: &mut Rig) -> String {
    let AdminResponse::Warnings(all) = rig.ask_store(AdminRequest::Warnings) else { panic!() };
    all.join("\n")
}

fn usage(rig: &mut Rig) -> Usage {
    let AdminResponse::Usage(usage) = rig.ask_store(AdminRequest::Usage) else { panic!() };
    usage
}

fn why(rig: &mut Rig, name: &str) -> Vec<Rejection> {
    match rig.ask_store(AdminRequest::StoreRejections(Pattern(name.into()))) {
        AdminResponse::Rejections(found) => found,
        other => panic!("{other:?}"),
    }
}

/// To the store, the first millisecond of 1970 means that the time is not known.
fn rig_with_a_clock() -> Rig {
    let mut rig = Rig::new(2);
    rig.pass_ms(1000);
    rig
}

#[test]
fn sessions_and_groups_are_listed_with_their_backlogs_whether_they_share_a_log_or_not() {
    let mut rig = rig_with_a_clock();
    for (client_id, filter) in [("a", "all"), ("b", "all"), ("c", "one"), ("w", "$share/g/all")] {
        leave(&mut rig, "backend", client_id, filter);
    }
    let writer = rig.backend(1);
    ["all", "all", "one"].iter().for_each(|topic| rig.publish(writer, topic, "1234567", 1, false));
    rig.pass_ms(3000);
    let (all, totals, _) = select(&mut rig, everybody());
    let mut rows =
        Vec::from_iter(all.iter().map(|it| (&*it.name.client_id, it.is_group, it.queued_bytes)));
    rows.sort_unstable();
    let group = ("$share/g/all", true, 20);
    assert_eq!(
        rows,
        [group, ("a", false, 20), ("b", false, 20), ("c", false, 10), ("w", false, 0)]
    );
    assert!(all.iter().all(|it| it.name.identity == "backend" && it.away_s == Some(3)), "{all:?}");
    assert_eq!((totals.messages, rig.store_counter("queued_messages")), (7, 7));

    let names =
        vec![SessionName::listed(1, "backend", "c"), SessionName::listed(2, "backend", "a")];
    let named = rig.ask_store(AdminRequest::NamedSessions(names));
    let AdminResponse::StoredSessions { sessions, .. } = named else { panic!("{named:?}") };
    assert!(matches!(&sessions[..], [only] if only.filters == ["one"]), "{sessions:?}");
}

#[test]
fn a_list_comes_in_pages_and_leaves_out_what_is_too_small() {
    let mut rig = Rig::new(1);
    (0..60).for_each(|number| leave(&mut rig, "backend", &format!("{number:01000}"), "t"));
    let (all, _, pages) = select(&mut rig, everybody());
    assert_eq!((all.len(), pages), (60, 2));
    let above = Some(Rank::new(0, all[3].id));
    let (larger, totals, _) = select(&mut rig, SessionQuery { above, ..everybody() });
    assert_eq!((&larger[..], totals.sessions), (&all[..3], 60));
}

#[test]
fn a_peek_shows_the_oldest_messages_and_takes_nothing() {
    let mut rig = Rig::new(1);
    ["a", "b"].iter().for_each(|client_id| leave(&mut rig, "backend", client_id, "t"));
    let writer = rig.backend(0);
    (0..5).for_each(|number| rig.publish(writer, "t", format!("{number}"), 1, false));
    let (session, commits) = (session(&mut rig, "a").id, rig.store_counter("commits"));
    let peeked = rig.ask_store(AdminRequest::Peek { session, messages: 2, payload_bytes: 9 });
    let AdminResponse::Messages(messages) = peeked else { panic!("{peeked:?}") };
    assert_eq!(Vec::from_iter(messages.iter().map(|it| &it.payload[..])), [b"0", b"1"]);
    assert_eq!(rig.store_counter("commits"), commits);
    let reader = rig.connect(0, "backend", lasting("a"));
    rig.run();
    assert!(rig[reader].messages.iter().all(|message| !message.delivery.is_duplicate()));
    assert_eq!(rig[reader].numbers(), up_to(5));
}

#[test]
fn a_deletion_closes_the_client_and_its_repeat_spares_the_next_session() {
    let mut rig = Rig::new(2);
    let client = rig.connect(1, "backend", lasting("a"));
    let listed = session(&mut rig, "a");
    assert_eq!(listed.away_s, None);
    assert_eq!(delete(&mut rig, &[listed.id], None).sessions, 1);
    assert!(rig[client].is_closed && !is_resumed(&mut rig, "a"));
    assert_eq!(delete(&mut rig, &[listed.id], None).sessions, 0);
    assert!(is_resumed(&mut rig, "a"));
}

#[test]
fn a_deleted_group_loses_its_backlog_and_can_be_founded_again() {
    let (mut rig, filter) = (Rig::new(2), "$share/g/t");
    leave(&mut rig, "backend", "w", filter);
    let writer = rig.backend(1);
    rig.publish(writer, "t", "old", 1, false);
    let group = session(&mut rig, filter).id;
    assert_eq!(delete(&mut rig, &[group], None).messages, 1);
    assert!(select(&mut rig, everybody()).0.is_empty());
    leave(&mut rig, "backend", "w", filter);
    rig.publish(writer, "t", "new", 1, false);
    let worker = rig.connect(0, "backend", lasting("w"));
    rig.run();
    assert_eq!(rig[worker].texts(), ["new"]);
}

#[test]
fn a_group_is_connected_through_any_member_and_its_deletion_leaves_a_clean_one_served() {
    let (mut rig, filter) = (Rig::new(2), "$share/g/t");
    leave(&mut rig, "backend", "w", filter);
    let (member, writer) = (rig.reader(1, filter, 1), rig.backend(0));
    let group = session(&mut rig, filter);
    assert_eq!(group.away_s, None);
    delete(&mut rig, &[group.id], None);
    let member = if rig[member].is_closed { rig.reader(1, filter, 1) } else { member };
    rig.publish(writer, "t", "new", 1, false);
    assert_eq!(rig[member].texts(), ["new"]);
}

#[test]
fn absence_counts_from_a_goodbye_or_a_crash_and_never_while_connected() {
    let mut rig = rig_with_a_clock();
    for (core, client_id) in [(0, "here"), (1, "crashed")] {
        rig.connect(core, "backend", lasting(client_id));
    }
    leave(&mut rig, "backend", "left", "t");
    rig.pass_ms(5000);
    rig.restart_shard(1);
    // The sweep notes the crash a moment later.
    rig.pass_ms(2200);
    let all = ["here", "crashed", "left"].map(|client_id| session(&mut rig, client_id));
    assert_eq!(all.each_ref().map(|it| it.away_s), [None, Some(2), Some(7)]);
    let ids = all.map(|it| it.id);
    assert_eq!([5, 0].map(|seconds| delete(&mut rig, &ids, Some(seconds)).sessions), [1, 1]);
    assert_eq!(session(&mut rig, "here").id, ids[0]);
}

#[test]
fn a_forgotten_session_is_named_in_time_and_its_deletion_frees_the_publisher() {
    let mut rig = Rig::new(1);
    leave(&mut rig, "backend", "debug-laptop", "devices/+/log");
    let chatty = rig.connect(0, "chatty", modern("chatty", &[]));
    let bytes = rig.store_counter("capacity_bytes") as usize / 100;
    while !warnings(&mut rig).contains("debug-laptop") {
        assert!(is_taken(&mut rig, chatty, "devices/chatty/log", bytes, false));
    }
    rig.pass_ms(2000);
    assert!(is_taken(&mut rig, chatty, "devices/chatty/log", bytes, false));
    let early = warnings(&mut rig);
    assert!(early.contains("of its limit, and full in "), "{early}");
    assert!(
        early.contains("`bulkhead sessions delete debug-laptop --identity backend`"),
        "{early}"
    );

    while is_taken(&mut rig, chatty, "devices/chatty/log", bytes, false) {}
    assert!(warnings(&mut rig).lines().next().unwrap().contains("refuses publishers"));
    assert_eq!(why(&mut rig, "debug-laptop")[0].detail, "devices/chatty/log");
    let of_publisher = rig.ask_shard(0, AdminRequest::Why(Pattern("chatty".into())));
    assert!(format!("{of_publisher:?}").contains("the store has refused"), "{of_publisher:?}");
    let disk = usage(&mut rig).resources.remove(0);
    assert_eq!((&*disk.holders[0].name, disk.holders[0].share_percent), ("backend", 80));
    assert!(disk.growth_per_hour > Some(0));
    rig.pass_ms(10_000);
    assert_eq!(rig.store_counter("queues_refusing"), 1);

    let forgotten = session(&mut rig, "debug-laptop").id;
    delete(&mut rig, &[forgotten], None);
    assert!(is_taken(&mut rig, chatty, "devices/chatty/log", bytes, false));
    assert_eq!((warnings(&mut rig).as_str(), rig.store_counter("queues_refusing")), ("", 0));
}

#[test]
fn a_session_that_was_ended_is_named_and_no_warning_offers_a_hostile_name_to_a_shell() {
    let (mut settings, hostile) = (settings(), "$(reboot)\u{202e}");
    let backend = &mut settings.roles[1];
    (backend.max_queued_messages, backend.when_queue_full) = (Some(4), QueueFull::EndSession);
    let mut rig = Rig::with(1, settings, 1);
    leave(&mut rig, "backend", hostile, "t");
    let (writer, id) = (rig.backend(0), session(&mut rig, hostile).id);
    (0..2).for_each(|_| rig.publish(writer, "t", "x", 1, false));
    let early = warnings(&mut rig);
    assert!(
        early.contains("at 50% of") && early.contains(&format!("delete --id {id}`")),
        "{early}"
    );
    (0..3).for_each(|_| rig.publish(writer, "t", "x", 1, false));
    let late = warnings(&mut rig);
    assert!(
        late.contains("was ended 0 s ago") && late.is_ascii() && !late.contains("50%"),
        "{late}"
    );
    assert!(why(&mut rig, hostile)[0].cause.contains("has ended its session"));
}

#[test]
fn an_identity_that_only_retains_is_named_before_and_when_it_is_refused() {
    let mut settings = settings();
    settings.roles[0].share_percent = 10;
    let mut rig = Rig::with(1, settings, 1);
    let hog = rig.connect(0, "hog", Connect { clean_session: true, ..modern("hog", &[]) });
    let (bytes, mut warned_at, mut count) =
        (rig.store_counter("capacity_bytes") as usize / 200, None, 0);
    while is_taken(&mut rig, hog, &format!("devices/hog/{count}"), bytes, true) {
        count += 1;
        warned_at = warned_at.or(warnings(&mut rig).starts_with("\"hog\" holds").then_some(count));
    }
    assert!(warned_at.is_some_and(|at| at <= count * 2 / 3), "{warned_at:?} of {count}");
    assert!(why(&mut rig, "hog")[0].cause.contains("share"));
    let holder = usage(&mut rig).resources.remove(0).holders.remove(0);
    assert_eq!((&*holder.name, holder.share_percent), ("hog", 10));
}

#[test]
fn a_retained_message_has_its_owners_name_whatever_its_topic() {
    let mut settings = settings();
    settings.roles[0].publish.push("open/#".into());
    settings
        .listeners
        .push(BrokerListener { login: Login::Anonymous, ..BrokerListener::default() });
    let mut rig = Rig::with(1, settings, 1);
    for (identity, topic) in [("pump", "devices/pump/x"), ("fan", "open/a"), ("backend", "open/b")]
    {
        let id = rig.connect(0, identity, clean(identity));
        rig.publish(id, topic, "x", 1, true);
    }
    let stranger = rig.open(0, "");
    (rig[stranger].listener, rig[stranger].peer) =
        (1, std::net::SocketAddr::from(([192, 0, 2, 9], 7)).into());
    rig.greet(stranger, clean(""));
    rig.publish(stranger, "open/c", "x", 1, true);
    rig.restart_store();
    rig.pass_ms(2000);
    let listed = retained(&mut rig, "#").0;
    let owners = Vec::from_iter(listed.iter().map(|it| it.owner.clone().unwrap().1));
    assert_eq!(owners, ["pump", "fan", "backend", "192.0.2.9"]);
    assert_eq!((listed[1].bytes, listed[1].age_s), (7, 2));
}

#[test]
fn retained_messages_are_listed_and_deleted_in_pages_whatever_the_length_of_their_topics() {
    let mut rig = Rig::new(1);
    let (writer, long) = (rig.backend(0), "x".repeat(2 * TopicCursor::MAX_START_BYTES));
    let mut all = Vec::from_iter((0..300).map(|number| format!("t/{number}/go")));
    all.extend((0..8).map(|number| format!("t/{long}{number}/{}", ["go", "stay"][number % 2])));
    all.extend(["t", "t-other/1/go", "u"].map(String::from));
    all.iter().for_each(|topic| rig[writer].publish(topic, "x", 0, true));
    all.sort_unstable();
    let (listed, latest) = retained(&mut rig, "#");
    assert!(listed.iter().map(|it| &it.topic).eq(&all));
    assert_eq!([topics(&mut rig, "t/#").len(), topics(&mut rig, "t").len()], [309, 1]);

    rig.publish(writer, "t/0/go", "newer", 0, true);
    assert_eq!(delete_retained(&mut rig, "t/+/go", latest), 303);
    all.retain(|it| !it.starts_with("t/") || !it.ends_with("/go") || it == "t/0/go");
    assert!(topics(&mut rig, "#") == all);
}

#[test]
fn a_full_store_still_lists_and_deletes() {
    let mut settings = settings();
    settings.roles[0].share_percent = 100;
    let mut rig = Rig::with(1, settings, 1);
    leave(&mut rig, "backend", "a", "t");
    let mut number = 0;
    while rig.store_counter("full") == 0 {
        number += 1;
        let name = format!("hog-{number}");
        let hog = rig.connect(0, &name, Connect { clean_session: true, ..modern(&name, &[]) });
        let mut count = 0;
        for bytes in [1_000_000, 30_000, 3000] {
            while is_taken(&mut rig, hog, &format!("devices/{name}/{count}"), bytes, true) {
                count += 1;
            }
        }
        assert!(number < 1000, "the store never fills");
    }
    let id = session(&mut rig, "a").id;
    assert_eq!(delete(&mut rig, &[id], None).sessions, 1);
    assert_eq!(usage(&mut rig).resources[0].holders[0].name, "hog-1");
    assert!(delete_retained(&mut rig, "devices/hog-1/#", u64::MAX) > 0);
    assert_eq!(rig.store_counter("full"), 0);
}
