//! A message that is refused for good, and a server that refuses all.

use bulkhead_ipc::admin::LinkState;

use super::*;

fn refusing_bad(status: u16) -> impl Fn(&[String]) -> u16 {
    move |payloads| if payloads.contains(&"bad".into()) { status } else { 200 }
}

fn set_aside(rig: &Rig) -> Vec<&[u8]> {
    rig.store
        .set_aside
        .iter()
        .map(|(encoded, _)| Message::parse(encoded).unwrap().payload)
        .collect()
}

impl Rig {
    fn serve_for_pauses(&mut self, pauses: usize, judge: impl Fn(&[String]) -> u16) -> Vec<String> {
        let mut taken = Vec::new();
        for _ in 0..pauses {
            self.now += Duration::from_secs(30);
            taken.extend(self.serve(&judge));
        }
        taken
    }
}

#[test]
fn only_the_refused_messages_are_set_aside_wherever_they_stand() {
    for status in [400, 413, 415, 422, 471] {
        let mut rig = Rig::new();
        for numbers in [0..0, 0..37, 37..38, 38..100] {
            rig.push("bad");
            rig.push_numbers(numbers);
        }
        assert_eq!(rig.serve(refusing_bad(status)), numbers(0..100));
        assert!(set_aside(&rig) == [b"bad"; 4] && rig.store.queue.is_empty());
        assert_eq!(rig.error(), format!("a message was set aside: the server answered {status}"));
        assert_eq!(rig.report().state, LinkState::Up);
    }
}

#[test]
fn a_long_run_of_bad_messages_does_not_block_those_behind_it() {
    let mut rig = Rig::new();
    (0..200).for_each(|_| rig.push("bad"));
    rig.push_numbers(0..5);
    assert_eq!(rig.serve_for_pauses(2, refusing_bad(400)), numbers(0..5));
    assert_eq!(set_aside(&rig).len(), 200);
}

#[test]
fn a_bad_message_with_nothing_behind_it_is_set_aside_after_three_tries() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.push("bad");
    assert_eq!(rig.serve_for_pauses(3, refusing_bad(400)), ["0"]);
    assert!(set_aside(&rig) == [b"bad"] && rig.report().state == LinkState::Up);

    rig.push("bad");
    rig.serve_for_pauses(9, refusing_bad(400));
    assert_eq!(rig.store.queue.len(), 1, "by now the server may be refusing all");
}

#[test]
fn when_every_message_is_refused_all_are_kept_and_later_go_in_order() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.serve(|_| 200);
    rig.push_numbers(1..200);
    rig.serve_for_pauses(5, |_| 415);
    assert_eq!(rig.error(), "every message is refused, and all are kept: the server answered 415");
    assert!(rig.report().state == LinkState::Down && rig.host.counter("requests") < 220);
    assert_eq!(rig.serve_for_pauses(1, |_| 200), numbers(1..200));
    assert!(rig.store.set_aside.is_empty());
}

#[test]
fn batches_shrink_to_what_the_server_takes_and_stay_so() {
    let mut rig = Rig::new();
    rig.push_numbers(0..2000);
    assert_eq!(rig.serve(|batch| if batch.len() > 100 { 413 } else { 200 }), numbers(0..2000));
    assert!(rig.store.set_aside.is_empty() && rig.host.counter("refused_requests") <= 4);
}

#[test]
fn the_reason_quotes_the_server_but_not_the_login() {
    let cases = [
        ("no\x1b column\n", "'no? column'"),
        ("got the-secret-token", "(words that repeat the login)"),
    ];
    for (body, quoted) in cases {
        let mut rig = Rig::new();
        rig.push("bad");
        rig.post();
        let answer = format!("HTTP/1.1 400 X\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        rig.connector.send(answer.as_bytes());
        rig.post();
        assert!(rig.error().ends_with(&format!("400 {quoted}")), "{}", rig.error());
    }
}

#[test]
fn a_size_that_is_refused_for_now_is_waited_for_and_sets_nothing_aside() {
    let mut rig = Rig::new();
    rig.push_numbers(0..4);
    for length in [4, 2, 1, 1] {
        assert_eq!(payloads(&rig.post_after(1).unwrap()), numbers(0..length));
        rig.answer(413, "Retry-After: 60\r\n");
        assert!(rig.post().is_none() && rig.post_after(59).is_none());
    }
    assert_eq!(rig.serve_for_pauses(1, |_| 200), numbers(0..4));
}
