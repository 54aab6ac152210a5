//! Reads the answer to one request (RFC 9112), within bounds.

use alloc::vec::Vec;
use core::time::Duration;

use httparse::{EMPTY_HEADER, Header, Status};

use crate::date;

const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 128;
const MAX_INTERIM_ANSWERS: u8 = 8;
/// Rather than read more, the export gives up the connection.
const MAX_BODY_BYTES: usize = 64 * 1024;
const EXCERPT_BYTES: usize = 256;
/// A server cannot keep the export away for longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// The rule that a server has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("its answer is not HTTP/1.1. Check the port, and whether it needs https://")]
    Syntax,
    #[error("the head of its answer is too large")]
    HeadTooLarge,
    #[error("it sends one interim answer after another")]
    EndlessInterim,
    #[error("its answer has no valid Content-Length")]
    Length,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// The start of the body.
    pub excerpt: Vec<u8>,
    /// Whether the connection can carry another request. It can only once the body has ended.
    pub leaves_connection_usable: bool,
}

/// What comes next in the body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Body {
    Bytes(usize),
    UntilClosed,
    ChunkSize,
    Chunk(usize),
    ChunkEnd,
    Trailer,
    Ended,
}

pub struct Reader {
    interim_answers: u8,
    response: Option<Response>,
    keeps_alive: bool,
    body: Body,
    body_bytes: usize,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            interim_answers: 0,
            response: None,
            keeps_alive: false,
            body: Body::Ended,
            body_bytes: 0,
        }
    }
}

impl Reader {
    /// There is one once its head has come. The status counts, whatever becomes of the body.
    pub fn response(&self) -> Option<&Response> {
        self.response.as_ref()
    }

    /// Whether there is nothing more to wait for.
    pub fn is_finished(&self) -> bool {
        self.response.is_some() && self.body == Body::Ended
    }

    /// Says how much of `bytes` it has used.
    pub fn read(&mut self, bytes: &[u8], unix_s: u64) -> Result<usize, Violation> {
        let mut used = 0;
        while !self.is_finished() {
            let rest = &bytes[used..];
            let step =
                if self.response.is_none() { self.head(rest, unix_s)? } else { self.body(rest) };
            let Some(length) = step else { break };
            used += length;
        }
        Ok(used)
    }

    fn head(&mut self, bytes: &[u8], unix_s: u64) -> Result<Option<usize>, Violation> {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let mut parser = httparse::ParserConfig::default();
        // RFC 9112, 5.2.
        parser.allow_obsolete_multiline_headers_in_responses(true);
        let length =
            match parser.parse_response(&mut head, &bytes[..bytes.len().min(MAX_HEAD_BYTES)]) {
                Ok(Status::Complete(length)) => length,
                Ok(Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
                Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                    return Err(Violation::HeadTooLarge);
                }
                Err(_) => return Err(Violation::Syntax),
            };
        let status = head.code.ok_or(Violation::Syntax)?;
        // After 101, what follows is no longer HTTP.
        if matches!(status, 100 | 102..=199) {
            self.interim_answers += 1;
            let is_endless = self.interim_answers > MAX_INTERIM_ANSWERS;
            return if is_endless { Err(Violation::EndlessInterim) } else { Ok(Some(length)) };
        }
        let headers = &*head.headers;
        let has_two_framings = field(headers, "transfer-encoding").is_some()
            && field(headers, "content-length").is_some();
        self.body = framing(status, headers)?;
        self.keeps_alive = head.version == Some(1)
            && status != 101
            && !has_two_framings
            && !list(headers, "connection").any(|option| option.eq_ignore_ascii_case(b"close"));
        let retry_after = retry_after(headers, unix_s);
        self.response = Some(Response {
            status,
            retry_after,
            excerpt: Vec::new(),
            leaves_connection_usable: false,
        });
        if self.body == Body::Bytes(0) {
            self.end(true);
        }
        Ok(Some(length))
    }

    /// Gives `None` while it needs more.
    fn body(&mut self, bytes: &[u8]) -> Option<usize> {
        let line = bytes.iter().position(|&byte| byte == b'\n').map(|end| &bytes[..=end]);
        let length = match self.body {
            Body::Bytes(left) | Body::Chunk(left) => self.keep(&bytes[..bytes.len().min(left)])?,
            Body::UntilClosed => self.keep(bytes)?,
            Body::ChunkSize | Body::ChunkEnd | Body::Trailer | Body::Ended => match line {
                Some(line) => line.len(),
                None if bytes.len() < MAX_HEAD_BYTES => return None,
                None => {
                    self.end(false);
                    return Some(0);
                }
            },
        };
        let piece = &bytes[..length];
        match self.body {
            Body::Bytes(left) if left == length => self.end(true),
            Body::Bytes(left) => self.body = Body::Bytes(left - length),
            Body::Chunk(left) if left == length => self.body = Body::ChunkEnd,
            Body::Chunk(left) => self.body = Body::Chunk(left - length),
            Body::ChunkSize => match httparse::parse_chunk_size(piece) {
                Ok(Status::Complete((_, 0))) if piece[0] == b'0' => self.body = Body::Trailer,
                Ok(Status::Complete((_, size @ 1..))) => self.body = Body::Chunk(size as usize),
                Ok(_) | Err(_) => self.end(false),
            },
            Body::ChunkEnd if piece == b"\r\n" => self.body = Body::ChunkSize,
            Body::ChunkEnd => self.end(false),
            Body::Trailer if piece == b"\r\n" => self.end(true),
            Body::Trailer | Body::UntilClosed | Body::Ended => {}
        }
        self.body_bytes += length;
        if self.body_bytes > MAX_BODY_BYTES {
            self.end(false);
        }
        Some(length)
    }

    fn keep(&mut self, data: &[u8]) -> Option<usize> {
        let excerpt = &mut self.response.as_mut()?.excerpt;
        excerpt.extend(data.iter().take(EXCERPT_BYTES - excerpt.len()));
        (!data.is_empty()).then_some(data.len())
    }

    fn end(&mut self, is_in_order: bool) {
        self.body = Body::Ended;
        if let Some(response) = &mut self.response {
            response.leaves_connection_usable = is_in_order && self.keeps_alive;
        }
    }
}

/// RFC 9112, 6.3.
fn framing(status: u16, headers: &[Header<'_>]) -> Result<Body, Violation> {
    if matches!(status, 101 | 204 | 304) {
        return Ok(Body::Bytes(0));
    }
    if let Some(coding) = list(headers, "transfer-encoding").filter(|it| !it.is_empty()).last() {
        return Ok(if coding.eq_ignore_ascii_case(b"chunked") {
            Body::ChunkSize
        } else {
            Body::UntilClosed
        });
    }
    let mut lengths = list(headers, "content-length").map(digits);
    match lengths.next() {
        None => Ok(Body::UntilClosed),
        Some(Some(length)) if lengths.all(|other| other == Some(length)) => {
            Ok(Body::Bytes(length as usize))
        }
        Some(_) => Err(Violation::Length),
    }
}

/// RFC 9110, 10.2.3.
fn retry_after(headers: &[Header<'_>], unix_s: u64) -> Option<Duration> {
    let date = |value| date::parse(str::from_utf8(value).ok()?, unix_s);
    let value = field(headers, "retry-after")?;
    let seconds = digits(value).or_else(|| {
        // By the server's own clock, if it says what that shows.
        let now = field(headers, "date").and_then(date).unwrap_or(unix_s);
        Some(date(value)?.saturating_sub(now))
    })?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

/// A number that is too large counts as the largest.
fn digits(text: &[u8]) -> Option<u64> {
    let is_number = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
    let add = |sum: u64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    is_number.then(|| text.iter().fold(0, add))
}

fn field<'a>(headers: &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
    Some(header.value.trim_ascii())
}

/// The members of all fields of that name.
fn list<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    let named = headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
    named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
