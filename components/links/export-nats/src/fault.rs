//! Why a connection is given up, in the operator's words.

use alloc::string::String;

use bulkhead_nats::server::Violation;
use bulkhead_outbound::Failure;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Connection(Failure),
    #[error("the server does not speak NATS as it should: {0}")]
    Protocol(#[from] Violation),
    #[error("the server did not begin with the INFO of NATS. Check its address and port")]
    NoGreeting,
    #[error("the server requires TLS. Write its address with tls://")]
    TlsRequired,
    #[error("the server does not offer TLS, so the login was not sent")]
    TlsNotOffered,
    #[error("the server is too old, or takes no headers. JetStream needs them")]
    NoHeaders,
    #[error("the server sent no usable nonce to sign, so it does not take a credentials file")]
    NoNonce,
    #[error("the password is not UTF-8, which NATS requires")]
    PasswordNotText,
    #[error("the server refused the login: {0}")]
    Login(String),
    #[error("the server reported an error: {0}")]
    Server(String),
    #[error("the server does not answer")]
    Silent,
    #[error("no stream has acknowledged a message in time. Check that one has the link's subjects")]
    Unacknowledged,
    #[error(
        "the server does not confirm the max_payload of {0} in its plain greeting, which may be \
         forged. Set handshake_first in the server, and tls_first here"
    )]
    UnconfirmedLimit(u64),
    #[error("the server is shutting down")]
    LameDuck,
}
