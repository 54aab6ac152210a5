//! The channel to an export.

use std::collections::BTreeMap;

use bulkhead_disk_client::model::{ModelDisk, Operation};
use bulkhead_harness::restart_peer;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, NumberRange};
use bulkhead_protocol_mqtt::export::{FromExport, MessageId, PIECE_BYTES, ToExport};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{Answer, FromStore, Optional, Position};
use bulkhead_settings::{
    Endpoint, Host, HttpExport, Link, LinkProtocol, NatsExport, StoreSettings,
};

use crate::bench::{self, Bench, PUBLISH, disk_of, payload_of, record};

const LAKE: usize = 0;
const HOOK: usize = 1;
const HEAP_BYTES: usize = 1 << 20;
const HELLO: (FromExport, &[u8]) = (FromExport::Hello, b"");

/// `nats` has the topics `n` and `both`, and the export to HTTP `h` and `both`.
fn settings_with(nats: &str) -> StoreSettings {
    let link =
        |name, protocol| Link::new(name, Endpoint::new(Host::Name("a".into()), 1, ""), protocol);
    let mut settings = bench::settings();
    settings.links.all = vec![
        link(nats, LinkProtocol::Nats(NatsExport::new(vec!["n/#".into(), "both".into()]))),
        link("hook", LinkProtocol::Http(HttpExport::new(vec!["h".into(), "both".into()]))),
    ];
    settings
}

fn boot(disk: ModelDisk, seed: u64) -> Bench {
    Bench::start(disk, HEAP_BYTES, settings_with("lake"), seed)
}

fn greeted() -> Bench {
    let mut bench = boot(disk_of(4096, 1024), 1);
    [LAKE, HOOK].into_iter().for_each(|export| assert_eq!(hello(&mut bench, export), None));
    bench
}

/// Gives the end of the batch that was under way.
fn hello(bench: &mut Bench, export: usize) -> Option<Position> {
    match bench.ask_as_export(export, &[HELLO])[..] {
        [(ToExport::Welcome { batch_end }, _)] => batch_end.get(),
        ref other => panic!("{other:?}"),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Shown {
    position: Position,
    id: MessageId,
    payload: Vec<u8>,
}

fn fetch_request(after: Option<Position>, max_messages: u16) -> (FromExport, &'static [u8]) {
    (FromExport::Fetch { after: after.into(), max_messages, max_bytes: u32::MAX }, b"")
}

fn shown(answers: Vec<(ToExport, Vec<u8>)>) -> Vec<Shown> {
    let message = |(head, tail): (ToExport, Vec<u8>)| match head {
        ToExport::Message { position, id, .. } => {
            Some(Shown { position, id, payload: payload_of(&tail) })
        }
        _ => None,
    };
    answers.into_iter().filter_map(message).collect()
}

fn fetch(bench: &mut Bench, export: usize) -> Vec<Shown> {
    shown(bench.ask_as_export(export, &[fetch_request(None, u16::MAX)]))
}

fn heads(answers: Vec<(ToExport, Vec<u8>)>) -> Vec<ToExport> {
    answers.into_iter().map(|(head, _)| head).collect()
}

fn publish_numbers(bench: &mut Bench, topic: &str, count: u32) {
    bench.ask_all((0..count).map(|number| record(topic, &number.to_le_bytes(), false)));
}

#[test]
fn pages_come_in_order_within_their_bounds_and_write_nothing() {
    let mut bench = greeted();
    publish_numbers(&mut bench, "n", 5000);
    bench.pass_seconds(1);
    let commits = bench.counter("commits");
    let all = fetch(&mut bench, LAKE);
    assert!(
        all.iter().map(|it| &it.payload[..]).eq((0..5000u32)
            .map(u32::to_le_bytes)
            .collect::<Vec<_>>()
            .iter()
            .map(|it| &it[..]))
    );

    let page = bench.ask_as_export(LAKE, &[fetch_request(Some(all[9].position), 3)]);
    assert_eq!(page[3].0, ToExport::PageEnd { has_more: true });
    assert_eq!(shown(page), all[10..13]);
    let by_bytes = FromExport::Fetch { after: Optional::NONE, max_messages: 99, max_bytes: 10 };
    assert_eq!(shown(bench.ask_as_export(LAKE, &[(by_bytes, b"")])), all[..2]);
    assert_eq!(bench.counter("commits"), commits);
}

#[test]
fn an_export_that_has_caught_up_is_told_once_of_its_own_new_messages() {
    let mut bench = greeted();
    let page = bench.ask_as_export(LAKE, &[fetch_request(None, 9)]);
    assert_eq!(heads(page), [ToExport::PageEnd { has_more: false }]);
    for (topic, told) in [("h", &[][..]), ("n", &[ToExport::Available]), ("n", &[])] {
        assert!(bench.publish(topic, false));
        assert_eq!(heads(bench.ask_as_export(LAKE, &[])), told);
    }
}

#[test]
fn what_is_taken_is_not_shown_again_and_goes_with_the_next_commit() {
    let mut bench = greeted();
    publish_numbers(&mut bench, "n", 400);
    let (all, commits) = (fetch(&mut bench, LAKE), bench.counter("commits"));
    for message in &all[..399] {
        bench.ask_as_export(LAKE, &[(FromExport::Taken { through: message.position }, b"")]);
    }
    assert_eq!((&fetch(&mut bench, LAKE)[..], bench.counter("commits")), (&all[399..], commits));
    assert!(bench.publish("h", false));
    assert_eq!((bench.counter("queued_messages"), bench.counter("commits")), (2, commits + 1));

    bench.ask_as_export(LAKE, &[(FromExport::Taken { through: all[399].position }, b"")]);
    bench.pass_seconds(1);
    let queues = bench.report().link_queues;
    let figures = queues.iter().map(|it| (&*it.name, it.messages, it.bytes, it.oldest_unix_s));
    assert!(figures.eq([("lake", 0, 0, None), ("hook", 1, 2, Some(0))]), "{queues:?}");
}

#[test]
fn a_large_message_is_read_in_pieces_from_any_offset() {
    let mut bench = greeted();
    let (topic, properties) = (format!("n/{}", "t".repeat(20_000)), vec![3; 30_000]);
    let payload = Vec::from_iter((0..300_000u32).map(|at| (at % 251) as u8));
    let message = Message {
        topic: &topic,
        payload: &payload,
        properties: &properties,
        qos: 1,
        ..Message::default()
    };
    let whole = message.to_vec();
    bench.ask_all([(PUBLISH, whole.clone())]);
    let page = bench.ask_as_export(LAKE, &[fetch_request(None, 1)]);
    let ToExport::Message { position, bytes, .. } = page[0].0 else { panic!() };
    assert!(bytes as usize == whole.len() && page[0].1 == whole[..PIECE_BYTES]);
    for (offset, bytes) in
        [(0, u32::MAX), (3, 5), (20_010, 40_000), (350_000, 99), (u32::MAX, u32::MAX)]
    {
        let mut pieces =
            bench.ask_as_export(LAKE, &[(FromExport::Read { position, offset, bytes }, b"")]);
        assert_eq!(pieces.pop().unwrap().0, ToExport::ReadEnd { is_gone: false });
        let expected = whole.iter().skip(offset as usize).take(bytes as usize);
        assert!(pieces.iter().flat_map(|(_, piece)| piece).eq(expected), "{offset}");
    }
}

#[test]
fn an_export_can_neither_read_nor_take_the_messages_of_another() {
    let mut bench = greeted();
    assert!(bench.publish("h", false) && bench.publish("both", false));
    let (others, own) = (fetch(&mut bench, HOOK), fetch(&mut bench, LAKE));
    assert_eq!((own.len(), own[0].position), (1, others[1].position));
    assert_ne!(own[0].id, others[1].id);
    let position = others[0].position;
    let requests: [(_, &[u8]); 3] = [
        (FromExport::Read { position, offset: 0, bytes: 99 }, b""),
        (FromExport::SetAside { position }, b"mine"),
        (FromExport::Taken { through: own[0].position }, b""),
    ];
    assert_eq!(heads(bench.ask_as_export(LAKE, &requests)), [ToExport::ReadEnd { is_gone: true }]);
    bench.pass_seconds(1);
    assert_eq!(fetch(&mut bench, HOOK), others);
}

#[test]
fn an_export_that_breaks_the_protocol_is_cut_off_until_it_restarts() {
    let mut bench = greeted();
    assert!(bench.publish("n", false));
    let position = fetch(&mut bench, LAKE)[0].position;
    let fetch_all = fetch_request(None, 9);
    let cases: [&[(FromExport, &[u8])]; 5] = [
        &[fetch_all],
        &[HELLO, (FromExport::Taken { through: position }, b"")],
        &[HELLO, fetch_all, (FromExport::EndBatch { through: Position::MAX }, b"")],
        &[HELLO, fetch_all, (FromExport::SetAside { position }, b"\xff")],
        &[HELLO, fetch_all, (FromExport::SetAside { position }, &[b'x'; 201])],
    ];
    for (count, requests) in (1..).zip(cases) {
        restart_peer(&mut bench.exports[LAKE]);
        bench.ask_as_export(LAKE, requests);
        assert_eq!(bench.counter("peer_violations"), count);
        assert_eq!(bench.ask_as_export(LAKE, &[HELLO]), []);
    }
    restart_peer(&mut bench.exports[LAKE]);
    hello(&mut bench, LAKE);
    assert_eq!(fetch(&mut bench, LAKE).len(), 1);
}

#[test]
fn an_export_that_does_not_read_holds_nobody_up() {
    let mut bench = greeted();
    publish_numbers(&mut bench, "both", 4000);
    while bench.exports[LAKE].send(fetch_request(None, u16::MAX).0, b"").is_ok() {}
    assert!(bench.publish("both", false));
    assert_eq!(fetch(&mut bench, HOOK).len(), 4001);
}

#[test]
fn one_life_of_an_export_never_gets_the_queue_of_a_second_link() {
    let mut bench = greeted();
    bench.apply(settings_with("other"));
    assert!(bench.publish("n", false));
    assert_eq!(bench.ask_as_export(LAKE, &[HELLO, fetch_request(None, 9)]), []);
    restart_peer(&mut bench.exports[LAKE]);
    hello(&mut bench, LAKE);
    assert_eq!(fetch(&mut bench, LAKE).len(), 1);
}

#[test]
fn a_message_whose_commit_has_failed_is_never_shown() {
    let mut bench = greeted();
    bench.disk.lock().fail(Operation::Flush, 0, 1);
    assert!(!bench.publish("n", false));
    bench.pass_seconds(5);
    assert_eq!((fetch(&mut bench, LAKE), bench.counter("disk_failing")), (vec![], 0));
}

#[test]
fn an_id_outlasts_a_power_cut_and_no_copy_of_the_disk_gives_it_to_another_message() {
    let mut bench = greeted();
    assert!(bench.publish("n", false));
    let (before, disk) = (fetch(&mut bench, LAKE), bench.disk.lock().rebooted(0));
    // The last two are copies of one running machine.
    let mut later = Vec::from([(2, false), (3, false), (3, true)].map(|(seed, is_copy)| {
        let mut bench = boot(disk.clone(), seed);
        bench.greet(2, 0);
        if is_copy {
            bench.tell_of_new_generation();
        }
        assert!(bench.publish("n", false));
        hello(&mut bench, LAKE);
        let mut all = fetch(&mut bench, LAKE);
        assert_eq!(all[..1], before);
        all.remove(1)
    }));
    assert!(later.iter().all(|it| it.position == later[0].position));
    later.dedup_by_key(|it| it.id);
    assert_eq!(later.len(), 3);
}

#[test]
fn an_operator_lists_what_is_set_aside_and_has_it_sent_again_with_new_ids() {
    let mut bench = greeted();
    publish_numbers(&mut bench, "n", 150);
    let refused = fetch(&mut bench, LAKE);
    let requests =
        refused.iter().map(|it| (FromExport::SetAside { position: it.position }, &b"400"[..]));
    bench.ask_as_export(LAKE, &Vec::from_iter(requests));
    assert_eq!(fetch(&mut bench, LAKE), []);
    bench.pass_seconds(1);
    assert_eq!(bench.report().link_queues[0].set_aside_messages, 150);

    let list = |link: &str| AdminRequest::SetAside {
        link: link.into(),
        range: NumberRange::ALL,
        payload_bytes: 4,
    };
    assert!(matches!(bench.handle_admin(list("none")), AdminResponse::Failed(_)));
    let AdminResponse::SetAside { messages, next: Some(next) } = bench.handle_admin(list("lake"))
    else {
        panic!()
    };
    assert_eq!(
        (messages.len(), &*messages[7].reason, &messages[7].message.payload),
        (100, "400", &refused[7].payload)
    );
    let range = NumberRange { first: next, last: u64::MAX };
    let delete = AdminRequest::DeleteSetAside { link: "lake".into(), range, done: 0 };
    assert_eq!(bench.handle_admin(delete), AdminResponse::Count(50));
    let again = AdminRequest::SendAgain { link: "lake".into(), range: NumberRange::ALL, done: 0 };
    assert_eq!(
        [again.clone(), again].map(|it| bench.handle_admin(it)),
        [100, 0].map(AdminResponse::Count)
    );

    assert_eq!(heads(bench.ask_as_export(LAKE, &[])), [ToExport::Available]);
    let again = fetch(&mut bench, LAKE);
    assert_eq!(again.len(), 100);
    assert!(
        again.iter().zip(&refused).all(|(new, old)| new.payload == old.payload && new.id != old.id)
    );
}

/// What the other side of an export has, and what the publishers have been promised.
#[derive(Default)]
struct FarEnd {
    acknowledged: Vec<Vec<u8>>,
    /// Each batch by its first id.
    batches: BTreeMap<MessageId, Vec<Shown>>,
}

impl FarEnd {
    /// Sends one batch as an export to HTTP does, and refuses every fifth message. Says whether
    /// there was one.
    fn take_batch(&mut self, bench: &mut Bench, end: Option<Position>, most: u16) -> bool {
        let mut batch = shown(bench.ask_as_export(HOOK, &[fetch_request(None, most)]));
        batch.retain(|it| end.is_none_or(|end| it.position <= end));
        let Some(through) = batch.last().map(|it| it.position) else { return false };
        let answers = heads(bench.ask_as_export(HOOK, &[(FromExport::EndBatch { through }, b"")]));
        if !answers.contains(&ToExport::BatchEnded) {
            return false;
        }
        assert_eq!(*self.batches.entry(batch[0].id).or_insert(batch.clone()), batch);
        let refused = batch.iter().filter(|it| it.payload[0] % 5 == 0);
        let mut requests = Vec::from_iter(
            refused.map(|it| (FromExport::SetAside { position: it.position }, &b"no"[..])),
        );
        requests.push((FromExport::Taken { through }, b""));
        bench.ask_as_export(HOOK, &requests);
        true
    }

    fn work(&mut self, bench: &mut Bench) {
        bench.ask_as_export(HOOK, &[HELLO]);
        for number in 0..12 {
            let payload = vec![number; 1 + 500 * usize::from(number)];
            let answers = bench.ask_all([record("h", &payload, false)]);
            if let Some((FromStore::Answer { answer: Answer::Published { .. }, .. }, _)) =
                answers.last()
            {
                self.acknowledged.push(payload);
            }
            if number % 3 == 2 {
                self.take_batch(bench, None, 2);
            }
        }
    }
}

#[test]
fn a_power_cut_at_any_point_loses_no_message_and_repeats_only_whole_batches() {
    let is_long = std::env::var_os("BULKHEAD_LONG_TESTS").is_some();
    for operations in (0..).step_by(if is_long { 1 } else { 3 }) {
        let (mut disk, mut far) = (disk_of(512, 256), FarEnd::default());
        disk.cut_power_at(operations);
        let mut bench = boot(disk, 1);
        far.work(&mut bench);
        let disk = bench.disk.lock().clone();

        let mut bench = boot(disk.rebooted(operations), 2);
        let mut end = hello(&mut bench, HOOK);
        while far.take_batch(&mut bench, end.take(), 5) {}
        bench.pass_seconds(1);
        let mut taken = Vec::from_iter(far.batches.into_values().flatten());
        taken.sort_by_key(|it| it.position);
        let payloads = Vec::from_iter(taken.into_iter().map(|it| it.payload));
        assert!(payloads.starts_with(&far.acknowledged), "{operations}");
        assert!(payloads.is_sorted_by(|one, next| one < next), "{operations}");
        let refused = payloads.iter().filter(|it| it[0] % 5 == 0).count() as u64;
        let queue = &bench.report().link_queues[HOOK];
        assert_eq!((queue.messages, queue.set_aside_messages), (0, refused), "{operations}");
        if !disk.is_cut() {
            return assert_eq!(far.acknowledged.len(), 12);
        }
    }
}
