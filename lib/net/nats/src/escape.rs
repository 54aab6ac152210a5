//! Makes any text fit into a subject or a header, by percent-encoding (RFC 3986, 2.1).
//!
//! The text comes in pieces, so a caller can stop at a limit of its own.

/// Stands for an empty token, which a subject cannot have.
pub const EMPTY_TOKEN: &str = "%";

/// Gives `text` as one token of a subject, which is never a wildcard.
pub fn token(text: &str, sink: &mut impl FnMut(&str)) {
    if text.is_empty() {
        return sink(EMPTY_TOKEN);
    }
    // The server takes U+FFFD for a sign of broken UTF-8.
    let is_special = |_, character: char| {
        matches!(character, '.' | '*' | '>' | '\u{fffd}') || character.is_whitespace()
    };
    encode(text, is_special, sink);
}

/// Gives `text` in a form that cannot end its line, and that no reader trims. `separator` is
/// escaped too, for a value that has parts.
pub fn header_value(text: &str, separator: Option<char>, sink: &mut impl FnMut(&str)) {
    let is_special = |at: usize, character: char| {
        let is_at_an_end = at == 0 || at + character.len_utf8() == text.len();
        // The server looks only where a header's name first occurs, even inside another's value.
        let follows_nats = || text[..at].ends_with("Nats");
        Some(character) == separator
            || (character.is_whitespace() && (is_at_an_end || character != ' '))
            || (character == '-' && follows_nats())
    };
    encode(text, is_special, sink);
}

fn encode(text: &str, is_special: impl Fn(usize, char) -> bool, sink: &mut impl FnMut(&str)) {
    const DIGITS: &str = "0123456789ABCDEF";
    let mut plain_from = 0;
    for (at, character) in text.char_indices() {
        let is_plain = character.is_ascii_alphanumeric()
            || !(character == '%' || character.is_control() || is_special(at, character));
        if is_plain {
            continue;
        }
        sink(&text[plain_from..at]);
        plain_from = at + character.len_utf8();
        for byte in text[at..plain_from].bytes().map(usize::from) {
            sink("%");
            sink(&DIGITS[byte >> 4..][..1]);
            sink(&DIGITS[byte & 15..][..1]);
        }
    }
    sink(&text[plain_from..]);
}
