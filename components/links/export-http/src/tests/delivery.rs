//! What a server gets, and when.

use bulkhead_harness::restart_peer;
use bulkhead_ipc::admin::LinkState;
use bulkhead_outbound::Cause;
use bulkhead_outbound::fake::SocketConnector;
use bulkhead_protocol_mqtt::export::model::UNIX_MS;
use bulkhead_tests::{Webhook, eventually};

use super::*;

#[test]
fn a_request_has_the_login_a_key_and_lines_as_the_log_has_them() {
    let mut rig = Rig::new();
    rig.push("x");
    let post = rig.post().unwrap();
    let id = "0000000000005eed0000000000000003";
    let head = format!(
        "POST /in?a=b HTTP/1.1\r\nHost: db.example\r\nContent-Type: application/x-ndjson\r\n\
         Content-Length: 86\r\nIdempotency-Key: \"{id}-{id}-1\"\r\nUser-Agent: bulkhead\r\n\
         Authorization: Bearer the-secret-token\r\n\r\n"
    );
    assert_eq!(post.head, head);
    let line =
        r#"{"offset":3,"unix_ms":1800000000000,"topic":"a","qos":1,"retain":false,"payload":"x"}"#;
    assert_eq!(post.body, format!("{line}\n").as_bytes());
}

#[test]
fn a_backlog_goes_in_order_in_batches_on_one_connection() {
    let mut rig = Rig::new();
    rig.push_numbers(0..1800);
    assert_eq!(rig.serve(|_| 200), numbers(0..1800));
    assert_eq!((rig.host.counter("requests"), rig.connector.requests.len()), (4, 1));
    assert!(rig.store.queue.is_empty() && rig.report().state == LinkState::Up);
}

#[test]
fn large_messages_give_the_same_lines_as_if_they_were_held_whole() {
    let (text, topic) = ("é\"\u{1}€".repeat(60_000), "\u{1}t".repeat(32_000));
    let binary = Vec::from_iter((0..400_001).map(|at| (at % 251) as u8));
    let spoiled = [text.as_bytes(), &[0xe2]].concat();
    let mut rig = Rig::new();
    for message in [
        Message { topic: "a", payload: text.as_bytes(), ..Message::default() },
        Message { topic: &topic, payload: &binary, expires_ms: 7, ..Message::default() },
        Message {
            topic: "ab",
            payload: &spoiled,
            properties: &binary[..100_000],
            ..Message::default()
        },
        Message { topic: "a", properties: &binary[..100_001], ..Message::default() },
    ] {
        let (position, mut line) = (rig.store.push(&message), Vec::new());
        bulkhead_json_line::write(position.get(), UNIX_MS, &message, &mut |it| {
            line.extend_from_slice(it)
        });
        assert!(rig.post().unwrap().body == line);
        rig.answer(204, "");
    }
}

#[test]
fn a_batch_keeps_its_body_and_key_through_failures_and_restarts() {
    let mut rig = Rig::new();
    rig.push_numbers(0..3);
    let first = rig.post().unwrap();
    rig.push_numbers(3..6);
    let troubles: [fn(&mut Rig); 4] = [
        |rig| rig.answer(503, ""),
        |rig| rig.connector.end(Cause::Reset),
        |rig| rig.host.restart(rig.part.clone()),
        |rig| restart_peer(rig.store.restart()),
    ];
    for trouble in troubles {
        trouble(&mut rig);
        let again = rig.post().or_else(|| rig.post_after(5)).unwrap();
        assert_eq!((&again.head, &again.body), (&first.head, &first.body));
    }
    rig.answer(200, "");
    assert_eq!(rig.serve(|_| 200), numbers(3..6));
}

#[test]
fn a_fault_of_the_link_keeps_the_messages_and_is_put_into_words() {
    for (status, words) in
        [(401, "login"), (403, "not allow"), (404, "path"), (405, "POST"), (307, "redirect")]
            .into_iter()
            .chain([
                (408, "too long"),
                (429, "fewer"),
                (500, "fault"),
                (101, "not take"),
                (418, "not take"),
            ])
    {
        let mut rig = Rig::new();
        rig.push_numbers(0..2);
        rig.post();
        rig.answer(status, "Location: http://elsewhere.example/\r\n");
        assert!(rig.post().is_none() && rig.report().state == LinkState::Down);
        assert!(rig.error().contains(&format!("{status}: ")) && rig.error().contains(words));
        let again = rig.post_after(1).unwrap();
        assert!(again.head.starts_with("POST /in") && payloads(&again) == numbers(0..2));
    }
}

#[test]
fn retry_after_is_honoured_in_both_forms_up_to_an_hour() {
    let date = "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:51:37 GMT";
    for (header, seconds) in [
        ("Retry-After: 90", 90),
        (date, 120),
        ("retry-after: Thu Jan  1 00:02:00 1970", 120),
        ("Retry-After: Saturday, 01-Jan-00 00:00:00 GMT", 3600),
        ("Retry-After: 99999999999999999999999", 3600),
        ("Retry-After: -5", 1),
    ] {
        let mut rig = Rig::new();
        rig.push("x");
        rig.post();
        rig.answer(429, &format!("{header}\r\n"));
        assert!(rig.post().is_none() && rig.post_after(seconds - 1).is_none(), "{header}");
        assert!(rig.post_after(1).is_some(), "{header}");
    }
}

#[test]
fn a_kept_connection_that_the_server_closes_is_no_failure() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.serve(|_| 200);
    rig.push("1");
    rig.post();
    rig.connector.end(Cause::Closed);
    assert_eq!((rig.serve(|_| 200), rig.report().failures), (numbers(1..2), 0));
}

#[test]
fn a_message_that_expires_while_it_is_sent_takes_no_other_with_it() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.push("x".repeat(250_000));
    rig.push("1");
    while rig.step() | rig.connector.poll() {}
    rig.connector.accept();
    while rig.step() | rig.connector.poll() {}
    rig.store.queue.retain(|_, message| message.len() < 100);
    while rig.connector.request().is_none() {
        rig.connector.take();
        assert!(rig.connector.poll() | rig.step());
    }
    rig.connector.accept();
    assert_eq!(rig.serve(|_| 200), numbers(0..2));
}

#[test]
fn a_real_server_on_loopback_gets_all_but_what_it_refuses() {
    let webhook =
        Webhook::start(None, |post| if payloads(post).contains(&"bad".into()) { 422 } else { 200 });
    let mut rig = Rig::start(|wiring| SocketConnector::attach(wiring, &[webhook.address().port()]));
    rig.push_numbers(0..700);
    rig.push("bad");
    rig.push_numbers(700..1200);
    eventually("the queue is empty", || {
        while rig.step() | rig.connector.poll() {}
        rig.store.queue.is_empty()
    });
    assert_eq!(Vec::from_iter(webhook.taken().iter().flat_map(payloads)), numbers(0..1200));
    assert_eq!(rig.store.set_aside.len(), 1);
}

#[test]
fn a_batch_that_was_deleted_from_the_store_is_not_sent_again() {
    let mut rig = Rig::new();
    rig.push_numbers(0..600);
    rig.post();
    rig.answer(500, "");
    rig.post();
    rig.store.queue.clear();
    rig.push("new");
    rig.now += Duration::from_secs(1);
    assert_eq!(rig.serve(|_| 200), ["new"]);
}

#[test]
fn a_message_that_expires_in_a_pause_stays_only_in_a_batch_that_the_server_may_have() {
    for (is_in_doubt, expected) in [(false, 1..3), (true, 0..3)] {
        let mut rig = Rig::new();
        rig.push_numbers(0..3);
        if is_in_doubt {
            rig.post().unwrap();
        }
        while rig.step() | rig.connector.poll() {}
        rig.connector.end(Cause::Reset);
        rig.post();
        rig.store.queue.pop_first();
        rig.push("later");
        assert_eq!(payloads(&rig.post_after(1).unwrap()), numbers(expected));
        rig.answer(200, "");
        assert_eq!(rig.serve(|_| 200), ["later"]);
    }
}
