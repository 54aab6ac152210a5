//! Answers in each form that HTTP allows, and some that it does not.

use super::*;
use crate::response::{Reader, Violation};

/// The status, the excerpt and whether the connection stays usable, however the bytes are cut.
fn read(answer: &str) -> Result<(u16, String, bool), Violation> {
    let in_pieces = |length: usize| {
        let (mut reader, mut waiting) = (Reader::default(), Vec::new());
        for piece in answer.as_bytes().chunks(length) {
            waiting.extend_from_slice(piece);
            let used = reader.read(&waiting, 0)?;
            waiting.drain(..used);
        }
        let response = reader.response().unwrap().clone();
        Ok((
            response.status,
            String::from_utf8(response.excerpt).unwrap(),
            response.leaves_connection_usable,
        ))
    };
    assert_eq!(in_pieces(1 + answer.len() / 200), in_pieces(answer.len()));
    in_pieces(answer.len())
}

#[test]
fn a_connection_is_reused_only_after_a_body_that_has_clearly_ended() {
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n";
    for (answer, excerpt, is_usable) in [
        ("HTTP/1.1 200 OK\r\ncontent-length: 2, 2\r\n\r\nok", "ok", true),
        (
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 \r\nA: b\r\n\r\nHTTP/1.1 200\r\nContent-Length: 0\r\n\r\n",
            "",
            true,
        ),
        (&format!("{chunked}\r\n1;x=y\r\no\r\n1\r\nk\r\n0\r\nSum: 1\r\n\r\n"), "ok", true),
        (&format!("{chunked}Content-Length: 1\r\n\r\n0\r\n\r\n"), "", false),
        (&format!("{chunked}\r\n1\r\nok\r\n0\r\n\r\n"), "o", false),
        (&format!("{chunked}\r\n\r\n\r\n"), "", false),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked,\r\n\r\n0\r\n\r\n", "", true),
        ("HTTP/1.1 200 OK\r\n\r\nok", "ok", false),
        ("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", false),
        ("HTTP/1.1 200 OK\r\nConnection: x, Close\r\nContent-Length: 0\r\n\r\n", "", false),
    ] {
        assert_eq!(read(answer), Ok((200, excerpt.into(), is_usable)), "{answer}");
    }
    assert_eq!(read("HTTP/1.1 204 No Content\r\n\r\n"), Ok((204, "".into(), true)));
}

#[test]
fn a_broken_rule_is_named() {
    for (answer, violation) in [
        ("INFO {}\r\n", Violation::Syntax),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", Violation::Length),
        ("HTTP/1.1 200 OK\r\nContent-Length: +1\r\n\r\n", Violation::Length),
        (&format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(20_000)), Violation::HeadTooLarge),
        (&"HTTP/1.1 102 Processing\r\n\r\n".repeat(9), Violation::EndlessInterim),
    ] {
        assert_eq!(read(answer), Err(violation));
    }
}

#[test]
fn an_endless_or_stalled_body_costs_only_the_connection() {
    for (body, seconds) in [("1\r\nx\r\n".repeat(20_000), 0), (String::new(), 2)] {
        let mut rig = Rig::new();
        rig.push("0");
        rig.post();
        rig.connector.send(
            format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}").as_bytes(),
        );
        rig.post();
        rig.post_after(seconds);
        assert!(rig.store.queue.is_empty() && !rig.connector.is_open());
    }
}

#[test]
fn a_head_that_trickles_in_does_not_put_off_the_timeout() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.post();
    for piece in ["HTTP/1.1 200 OK\r\n", "A: b\r\n", "C: d\r\n"] {
        rig.connector.send(piece.as_bytes());
        rig.post_after(10);
    }
    assert!(rig.error().ends_with("within 30 s") && rig.store.queue.len() == 1);
}

#[test]
fn an_answer_that_nobody_asked_for_takes_no_message() {
    let mut rig = Rig::new();
    rig.push("0");
    rig.post();
    rig.push("1");
    rig.answer(200, "");
    rig.answer(200, "");
    assert_eq!(payloads(&rig.post().unwrap()), ["1"]);
    assert_eq!((rig.store.queue.len(), rig.connector.requests.len()), (1, 2));
}

#[test]
fn an_early_answer_can_refuse_a_request_but_not_take_it() {
    for (status, words) in [(200, "within 30 s"), (401, "login")] {
        let mut rig = Rig::new();
        rig.push("x".repeat(500_000));
        while rig.step() | rig.connector.poll() {}
        rig.connector.accept();
        rig.answer(status, "");
        for seconds in [0, 30] {
            rig.now += Duration::from_secs(seconds);
            while rig.step() | rig.connector.poll() {}
        }
        assert!(rig.error().contains(words) && rig.store.queue.len() == 1, "{}", rig.error());
    }
}

#[test]
fn a_year_of_two_digits_is_at_most_fifty_years_ahead() {
    for (year, seconds) in [(50, 3600), (77, 3600), (78, 0), (94, 0)] {
        let answer =
            format!("HTTP/1.1 503 X\r\nRetry-After: Sunday, 06-Jan-{year} 08:49:37 GMT\r\n\r\n");
        let mut reader = Reader::default();
        // In January 2027.
        reader.read(answer.as_bytes(), 1_800_000_000).unwrap();
        assert_eq!(reader.response().unwrap().retry_after, Some(Duration::from_secs(seconds)));
    }
}
