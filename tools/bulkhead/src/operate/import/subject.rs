//! The user names that `use_subject_as_username` makes, such as `CN=lamp,O=Acme\, Inc.`.

/// Gives `None` unless there is exactly one, as a login needs.
pub fn common_name(subject: &str) -> Option<String> {
    let (mut attributes, mut rest) = (vec![Vec::new()], subject.as_bytes());
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b',' | b'+' => attributes.push(Vec::new()),
            b'\\' => attributes.last_mut()?.push(unescape(&mut rest)?),
            plain => attributes.last_mut()?.push(plain),
        }
    }
    match Vec::from_iter(attributes.iter().filter_map(|it| it.strip_prefix(b"CN=")))[..] {
        [only] => String::from_utf8(only.into()).ok(),
        _ => None,
    }
}

/// After a backslash come two hex digits, or one special character.
fn unescape(rest: &mut &[u8]) -> Option<u8> {
    if rest.first()?.is_ascii_hexdigit() {
        u8::from_str_radix(str::from_utf8(rest.split_off(..2)?).ok()?, 16).ok()
    } else {
        rest.split_off_first().copied()
    }
}
