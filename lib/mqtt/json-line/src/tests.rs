use proptest::prelude::*;

use super::*;

fn line_of(offset: u64, unix_ms: u64, message: Message<'_>) -> String {
    let mut line = Vec::new();
    write(offset, unix_ms, &message, &mut |bytes| line.extend_from_slice(bytes));
    String::from_utf8(line).unwrap()
}

#[test]
fn a_line_has_the_released_form() {
    let text = Message { topic: "a/b", payload: b"first", qos: 1, ..Message::default() };
    let expected =
        r#"{"offset":0,"unix_ms":17,"topic":"a/b","qos":1,"retain":false,"payload":"first"}"#;
    assert_eq!(line_of(0, 17, text), format!("{expected}\n"));

    let all =
        Message { payload: &[0xff], retain: true, expires_ms: 9, properties: &[1, 1], ..text };
    let expected = concat!(
        r#"{"offset":3,"unix_ms":4,"topic":"a/b","qos":1,"retain":true,"payload_base64":"/w==","#,
        r#""expires_unix_ms":9,"properties_base64":"AQE="}"#,
    );
    assert_eq!(line_of(3, 4, all), format!("{expected}\n"));
}

#[test]
fn what_stands_between_the_fields_keeps_to_its_bound() {
    let (most, payload) = (u64::MAX, Encoding::Base64);
    let line = Line {
        offset: most,
        unix_ms: most,
        qos: 2,
        retain: false,
        expires_ms: most,
        has_properties: true,
        payload,
    };
    for &field in line.fields() {
        let mut length = 0;
        line.write_before(field, &mut |bytes| length += bytes.len());
        assert!(length <= MAX_GLUE_BYTES, "{field:?}");
    }
}

proptest! {
    #[test]
    fn text_is_escaped_as_serde_json_does(text in "[\\x00-\\x7fé€😀]{0,40}") {
        let line = line_of(0, 0, Message { topic: &text, payload: text.as_bytes(), ..Message::default() });
        prop_assert_eq!(line.matches(&serde_json::to_string(&text).unwrap()).count() >= 2, true);
        let parsed: serde_json::Value = serde_json::from_str(&line).unwrap();
        prop_assert_eq!(&parsed["payload"], &text);
    }

    #[test]
    fn a_survey_of_pieces_agrees_with_the_whole(
        text in "[a\"\\n\\x01é€😀]{0,300}",
        damage: Option<(prop::sample::Index, u8)>,
        missing in 0..3_usize,
        piece_bytes in 1..9_usize,
    ) {
        let mut payload = text.into_bytes();
        payload.truncate(payload.len().saturating_sub(missing));
        if let Some((at, byte)) = damage {
            payload.insert(at.index(payload.len() + 1), byte);
        }
        let mut survey = Survey::default();
        payload.chunks(piece_bytes).for_each(|piece| survey.add(piece));
        let (encoding, mut length) = (Encoding::of(&payload), 0);
        encoding.write(&payload, &mut |bytes| length += bytes.len() as u64);
        prop_assert_eq!((survey.encoding(), survey.encoded_bytes(encoding)), (encoding, length));
    }
}
