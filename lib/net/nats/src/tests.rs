use crate::client::{self, Connect};
use crate::escape;
use crate::jetstream::{Answer, ApiError};
use crate::server::{Info, Message, Operation, Violation, decode, denied_subject};

fn whole(bytes: &[u8]) -> Operation<'_> {
    for cut in 0..bytes.len() {
        assert_eq!(decode(&bytes[..cut], 200), Ok(None), "cut at {cut}");
    }
    let (operation, length) = decode(bytes, 200).unwrap().unwrap();
    assert_eq!(length, bytes.len());
    operation
}

#[test]
fn each_operation_is_decoded_once_it_is_whole() {
    assert_eq!(whole(b"PING\r\n"), Operation::Ping);
    assert_eq!(whole(b"pong\r\n"), Operation::Pong);
    assert_eq!(whole(b"+OK\r\n"), Operation::Ok);
    assert_eq!(whole(b"-ERR 'Stale Connection'\r\n"), Operation::Error("Stale Connection"));
    let info = Info { max_payload: 9, is_lame_duck: true, ..Info::default() };
    let line = b"INFO {\"max_payload\":9,\"ldm\":true,\"connect_urls\":[\"192.0.2.1:1\"]} \r\n";
    assert_eq!(whole(line), Operation::Info(info));

    let plain =
        Message { subject: "a", subscription: "1", reply: None, headers: b"", payload: b"x\r\n" };
    assert_eq!(whole(b"MSG a 1 3\r\nx\r\n\r\n"), Operation::Message(plain));
    let full = Message { reply: Some("r"), headers: b"NATS/1.0\r\n\r\n", payload: b"x", ..plain };
    assert_eq!(whole(b"HMSG\ta  1 r 12 13\r\nNATS/1.0\r\n\r\nx\r\n"), Operation::Message(full));
}

#[test]
fn a_broken_rule_is_named() {
    let cases: [(&[u8], _); 9] = [
        (b"HTTP/1.1 400 Bad Request\r\n", Violation::UnknownOperation),
        (b"INFO [1,\r\n", Violation::Info),
        (b"MSG a 3\r\n", Violation::Arguments),
        (b"MSG a 1 r r 3\r\n", Violation::Arguments),
        (b"MSG a 1 +3\r\n", Violation::Arguments),
        (b"HMSG a 1 4 3\r\n", Violation::Arguments),
        (b"MSG a 1 18446744073709551615\r\n", Violation::TooLong),
        (&[b'x'; 200], Violation::TooLong),
        (b"MSG a 1 1\r\nxyz", Violation::Length),
    ];
    for (bytes, violation) in cases {
        assert_eq!(decode(bytes, 200), Err(violation), "{}", bytes.escape_ascii());
    }
}

#[test]
fn only_a_sequence_number_means_stored() {
    let answer = |headers: &str, payload: &str| {
        let (headers, payload) = (headers.as_bytes(), payload.as_bytes());
        Answer::of(&Message { subject: "", subscription: "", reply: None, headers, payload })
    };
    let stored = Answer::Stored { sequence: 7, is_duplicate: true };
    assert_eq!(answer("", r#"{"stream":"S", "seq":7,"duplicate": true}"#), stored);
    assert_eq!(answer("", r#"{"stream":"S","seq":0,"duplicate":true}"#), Answer::InProcess);
    assert_eq!(answer("", r#"{"error":{"err_code":10158}}"#), Answer::InProcess);
    let refusal = r#"{"error":{"code":503,"err_code":1,"description":"no"},"stream":"S","seq":4}"#;
    assert_eq!(
        answer("", refusal),
        Answer::Refused(ApiError { code: 1, description: "no".into() })
    );
    assert_eq!(answer("NATS/1.0 503\r\n\r\n", ""), Answer::NoResponders);
    for foreign in ["", "ok", "{}", r#"{"seq":1}"#, r#"{"stream":"S","seq":0}"#] {
        assert_eq!(answer("", foreign), Answer::Foreign, "{foreign}");
    }
}

#[test]
fn a_denied_subject_is_unquoted() {
    let error = r#"Permissions Violation for Publish to "a.\"\\\u200b\U000e0001é""#;
    assert_eq!(denied_subject(error).unwrap(), "a.\"\\\u{200b}\u{e0001}é");
    assert_eq!(denied_subject("Permissions Violation for Subscription to \"a\""), None);
}

#[test]
fn a_token_is_never_empty_a_wildcard_or_two() {
    let cases = [("", "%"), ("%", "%25"), ("*", "%2A"), (">", "%3E"), ("a.b c", "a%2Eb%20c")];
    for (text, expected) in cases.into_iter().chain([("é\r\n\u{85}$", "é%0D%0A%C2%85$")]) {
        let mut token = String::new();
        escape::token(text, &mut |piece| token += piece);
        assert_eq!(token, expected);
    }
}

#[test]
fn a_header_value_can_neither_add_a_header_nor_hide_one() {
    let mut value = String::new();
    escape::header_value(" a=b\r\nNats-Rollup: all ", Some('='), &mut |piece| value += piece);
    assert_eq!(value, "%20a%3Db%0D%0ANats%2DRollup: all%20");
}

#[test]
fn a_login_stays_inside_its_line() {
    let mut line = Vec::new();
    client::connect(Connect { pass: Some("\"}\r\nPUB"), ..Connect::default() }, &mut line);
    let json = line.strip_prefix(b"CONNECT ").unwrap().strip_suffix(b"\r\n").unwrap();
    let options: serde_json::Value = serde_json::from_slice(json).unwrap();
    assert!(
        !json.contains(&b'\n') && options["pass"] == "\"}\r\nPUB" && options.get("jwt").is_none()
    );
}
