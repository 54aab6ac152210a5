//! The other side's words, made fit for the log and the status.

use alloc::format;
use alloc::string::String;

use bulkhead_link_secrets::Login;

const MAX_BYTES: usize = 120;
/// So many bytes in a row of a secret give it away.
const TELLING_BYTES: usize = 8;

/// The start of `words` in quotes, as printable ASCII on one line. Some servers repeat a request in
/// their error, so words that hold any of the login are withheld.
pub fn quote(words: &[u8], login: Option<&Login>) -> String {
    if login.is_some_and(|login| reveals(&words[..words.len().min(2 * MAX_BYTES)], login)) {
        return "(words that repeat the login)".into();
    }
    let printable = |&byte: &u8| match byte {
        b' '..=b'~' => char::from(byte),
        _ if byte.is_ascii_whitespace() => ' ',
        _ => '?',
    };
    let text = String::from_iter(words.iter().take(MAX_BYTES).map(printable));
    format!("'{}'", text.trim_ascii())
}

fn reveals(words: &[u8], login: &Login) -> bool {
    // The last word of a header leaves out a scheme such as `Bearer`.
    let headers =
        login.headers.iter().flat_map(|(_, value)| [Some(&**value), value.rsplit(' ').next()]);
    let texts = headers.chain([login.token.as_deref(), login.nats_jwt.as_deref()]);
    let secrets = texts.flatten().map(str::as_bytes).chain(login.password.as_deref());
    secrets.filter(|secret| !secret.is_empty()).any(|secret| {
        let length = secret.len().min(TELLING_BYTES);
        secret.windows(length).any(|part| words.windows(length).any(|seen| seen == part))
    })
}
