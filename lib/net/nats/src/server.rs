//! What a server sends.

use alloc::string::String;

use serde::Deserialize;

use crate::client::CRLF;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Info(Info),
    Message(Message<'a>),
    Ping,
    Pong,
    Ok,
    /// The server's words, without their quotes.
    Error(&'a str),
}

/// The addresses that a server advertises are left out, so nobody can be led to connect to them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Info {
    pub headers: bool,
    /// The most that the headers and the payload of one message may take together.
    pub max_payload: u64,
    pub tls_required: bool,
    pub tls_available: bool,
    pub nonce: Option<String>,
    /// The name of the server's cluster.
    pub cluster: Option<String>,
    /// The server is about to shut down.
    #[serde(rename = "ldm")]
    pub is_lame_duck: bool,
}

/// MSG or HMSG.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub subject: &'a str,
    pub subscription: &'a str,
    pub reply: Option<&'a str>,
    /// With their first line and the empty one, or else empty.
    pub headers: &'a [u8],
    pub payload: &'a [u8],
}

/// The rule that a server has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("it sent something that is no operation of NATS")]
    UnknownOperation,
    #[error("it sent an operation with the wrong arguments")]
    Arguments,
    #[error("its INFO is not the JSON that it should be")]
    Info,
    #[error("it sent a line or a message that is too long")]
    TooLong,
    #[error("it sent a message that does not end where it should")]
    Length,
}

impl Message<'_> {
    /// The code in the first line of the headers, which the server's own notices have.
    pub fn status(&self) -> Option<u16> {
        let digits = self.headers.strip_prefix(b"NATS/1.0 ")?.get(..3)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}

/// The operation at the start of `bytes` with its length, or `None` until all of it is there.
pub fn decode(bytes: &[u8], max_bytes: usize) -> Result<Option<(Operation<'_>, usize)>, Violation> {
    let bytes = &bytes[..bytes.len().min(max_bytes)];
    let Some(end) = memchr::memchr(b'\n', bytes) else {
        return if bytes.len() == max_bytes { Err(Violation::TooLong) } else { Ok(None) };
    };
    let line = str::from_utf8(&bytes[..end]).map_err(|_| Violation::UnknownOperation)?.trim_ascii();
    let (name, arguments) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    let (line_bytes, is) = (end + 1, |known: &str| name.eq_ignore_ascii_case(known));
    if is("MSG") || is("HMSG") {
        let found = message(arguments, is("HMSG"), &bytes[line_bytes..], max_bytes - line_bytes)?;
        return Ok(found.map(|(it, length)| (Operation::Message(it), line_bytes + length)));
    }
    let operation = if is("PING") {
        Operation::Ping
    } else if is("PONG") {
        Operation::Pong
    } else if is("+OK") {
        Operation::Ok
    } else if is("-ERR") {
        Operation::Error(arguments.trim_ascii().trim_matches('\''))
    } else if is("INFO") {
        Operation::Info(serde_json::from_str(arguments).map_err(|_| Violation::Info)?)
    } else {
        return Err(Violation::UnknownOperation);
    };
    Ok(Some((operation, line_bytes)))
}

/// `arguments` are `subject sid [reply] [header-bytes] total-bytes`.
fn message<'a>(
    arguments: &'a str,
    has_headers: bool,
    rest: &'a [u8],
    max_bytes: usize,
) -> Result<Option<(Message<'a>, usize)>, Violation> {
    let mut words = arguments.split_ascii_whitespace();
    let total_bytes = number(words.next_back())?;
    let header_bytes = if has_headers { number(words.next_back())? } else { 0 };
    let (Some(subject), Some(subscription), reply, None) =
        (words.next(), words.next(), words.next(), words.next())
    else {
        return Err(Violation::Arguments);
    };
    if header_bytes > total_bytes {
        return Err(Violation::Arguments);
    }
    let length = total_bytes.saturating_add(CRLF.len());
    if length > max_bytes {
        return Err(Violation::TooLong);
    }
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let (headers, payload) =
        body.strip_suffix(CRLF).ok_or(Violation::Length)?.split_at(header_bytes);
    Ok(Some((Message { subject, subscription, reply, headers, payload }, length)))
}

fn number(word: Option<&str>) -> Result<usize, Violation> {
    let digits = word.filter(|word| word.bytes().all(|byte| byte.is_ascii_digit()));
    digits.and_then(|digits| digits.parse().ok()).ok_or(Violation::Arguments)
}

/// The subject that an [`Operation::Error`] says the client may not publish to. The connection
/// goes on after such an error, and the message gets no other answer.
///
/// The server quotes it as Go does, which changes `"`, `\` and characters that do not print.
pub fn denied_subject(error: &str) -> Option<String> {
    let quoted = error.strip_prefix("Permissions Violation for Publish to \"")?;
    let (mut characters, mut subject) = (quoted.chars(), String::new());
    loop {
        let character = match characters.next()? {
            '"' => return Some(subject),
            '\\' => match characters.next()? {
                kind @ ('u' | 'U') => {
                    let digits = characters.by_ref().take(if kind == 'u' { 4 } else { 8 });
                    char::from_u32(u32::from_str_radix(&String::from_iter(digits), 16).ok()?)?
                }
                escaped => escaped,
            },
            plain => plain,
        };
        subject.push(character);
    }
}
