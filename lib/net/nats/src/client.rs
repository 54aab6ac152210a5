//! What a client sends. Each function appends to `out`.

use alloc::vec::Vec;

use serde::Serialize;

pub const PING: &[u8] = b"PING\r\n";
pub const PONG: &[u8] = b"PONG\r\n";
/// Ends each line, a message's headers, and its payload.
pub const CRLF: &[u8] = b"\r\n";
/// The first line of a message's headers.
pub const HEADERS_START: &[u8] = b"NATS/1.0\r\n";

/// The options of CONNECT that differ between clients.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Connect<'a> {
    /// The server shows it in its monitoring and its log.
    pub name: &'a str,
    pub tls_required: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_token: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwt: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nkey: Option<&'a str>,
    /// The signature of the server's nonce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sig: Option<&'a str>,
}

#[derive(Serialize)]
struct Options<'a> {
    #[serde(flatten)]
    own: Connect<'a>,
    verbose: bool,
    pedantic: bool,
    lang: &'a str,
    version: &'a str,
    /// With 1, the server says when it is about to shut down.
    protocol: u8,
    headers: bool,
    /// A request that nobody hears is answered at once, with status 503.
    no_responders: bool,
}

pub fn connect(own: Connect<'_>, out: &mut Vec<u8>) {
    let options = Options {
        own,
        verbose: false,
        pedantic: false,
        lang: "rust",
        version: env!("CARGO_PKG_VERSION"),
        protocol: 1,
        headers: true,
        no_responders: true,
    };
    out.extend_from_slice(b"CONNECT ");
    out.extend(serde_json::to_vec(&options).expect("it has only strings for keys"));
    out.extend_from_slice(CRLF);
}

pub fn subscribe(subject: &str, subscription: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(b"SUB ");
    out.extend_from_slice(subject.as_bytes());
    end_line(&[subscription], out);
}

/// The line of HPUB, with the reply subject in parts. The headers, the payload and [`CRLF`] must follow.
pub fn publish(
    subject: &str,
    reply: &[&str],
    header_bytes: usize,
    payload_bytes: usize,
    out: &mut Vec<u8>,
) {
    for part in ["HPUB ", subject, " "].iter().chain(reply) {
        out.extend_from_slice(part.as_bytes());
    }
    end_line(&[header_bytes as u64, (header_bytes + payload_bytes) as u64], out);
}

/// One line of a message's headers. No part of `value` may hold a line break: see
/// [`crate::escape::header_value`].
pub fn header(name: &str, value: &[&str], out: &mut Vec<u8>) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    value.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    out.extend_from_slice(CRLF);
}

fn end_line(numbers: &[u64], out: &mut Vec<u8>) {
    for &number in numbers {
        out.push(b' ');
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    out.extend_from_slice(CRLF);
}
