//! One connection to a NATS server: its greeting, TLS, the login and the pings.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_export::quote;
use bulkhead_ipc::{Context, Instant};
use bulkhead_link_secrets::SignerClient;
use bulkhead_nats::client::{self, Connect, PING, PONG};
use bulkhead_nats::jetstream::Answer;
use bulkhead_nats::server::{self, Info, Operation};
use bulkhead_outbound::{Cause, MAX_UNCONSUMED_BYTES, Outbound, State};

use crate::fault::Fault;

/// For each step of the login, and for a PONG.
const PATIENCE: Duration = Duration::from_secs(10);
/// After so long a silence, the server is pinged.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// The server's error for a publish beyond its `max_payload`.
const TOO_LARGE: &str = "Maximum Payload Violation";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tls {
    None,
    AfterGreeting,
    First,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingInfo,
    StartingTls,
    Signing,
    LoggingIn,
    Ready,
    /// A message beyond this `max_payload` was announced. Nothing can follow it.
    TestingLimit(u64),
}

pub enum Event {
    Ready,
    /// With the last token of the reply subject, if that is a number.
    Answer(Option<u64>, Answer),
    /// The login may not publish to this subject.
    Denied(String),
    /// The server takes no more than this `max_payload`, and closes the connection.
    LimitConfirmed(u64),
}

pub struct Connection {
    name: String,
    tls: Tls,
    phase: Phase,
    pub info: Info,
    /// Its `max_payload` has come before TLS, so anybody on the path may have written it.
    pub doubts_limit: bool,
    /// What each reply subject starts with.
    pub inbox: String,
    /// Whole operations, which wait until no message is half written.
    unsent: Vec<u8>,
    owes_pong: bool,
    awaits_pong: bool,
    /// None while the connector is at work, which has its own limits.
    deadline: Option<Instant>,
}

impl Connection {
    pub fn open(
        name: &str,
        endpoint: u8,
        tls: Tls,
        outbound: &mut Outbound,
        context: &mut Context,
    ) -> Self {
        match tls {
            Tls::None | Tls::First => outbound.open(endpoint),
            Tls::AfterGreeting => outbound.open_after_greeting(endpoint),
        }
        Self {
            name: format!("bulkhead export {name}"),
            tls,
            phase: Phase::AwaitingInfo,
            info: Info::default(),
            doubts_limit: tls == Tls::AfterGreeting,
            // Whoever guessed it could acknowledge messages that no stream has.
            inbox: format!("_INBOX.{:024x}.", u128::from_le_bytes(context.random.bytes()) >> 32),
            unsent: Vec::new(),
            owes_pong: false,
            awaits_pong: false,
            deadline: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Ready
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// How to begin the next connection to this server. One that wants TLS first sends no greeting.
    pub fn tls_after(&self, fault: &Fault) -> Tls {
        let cause = if let Fault::Connection(failure) = fault { Some(failure.cause) } else { None };
        let was_silent = matches!(fault, Fault::NoGreeting)
            || matches!(cause, Some(Cause::Closed | Cause::Reset));
        match self.tls {
            _ if self.phase != Phase::AwaitingInfo => self.tls,
            Tls::AfterGreeting if was_silent => Tls::First,
            Tls::First if cause == Some(Cause::Tls) => Tls::AfterGreeting,
            unchanged => unchanged,
        }
    }

    /// The next thing that the server has said of concern to the publisher.
    pub fn receive(
        &mut self,
        outbound: &mut Outbound,
        signer: &mut SignerClient,
        now: Instant,
    ) -> Result<Option<Event>, Fault> {
        loop {
            if self.phase == Phase::StartingTls && outbound.is_open() {
                self.identify(signer, now)?;
            }
            let Some((operation, length)) =
                server::decode(outbound.received(), MAX_UNCONSUMED_BYTES)?
            else {
                return self.watch(outbound.state(), now).map(|()| None);
            };
            let is_greeting = self.phase == Phase::AwaitingInfo;
            let event = self.hear(operation, signer)?;
            outbound.consume(length);
            if is_greeting {
                self.greeted(outbound, signer, now)?;
            }
            if self.is_ready() {
                (self.deadline, self.awaits_pong) = (Some(now + PING_INTERVAL), false);
            }
            if event.is_some() {
                return Ok(event);
            }
        }
    }

    fn hear(
        &mut self,
        operation: Operation<'_>,
        signer: &SignerClient,
    ) -> Result<Option<Event>, Fault> {
        match operation {
            Operation::Info(info) if self.phase == Phase::AwaitingInfo => self.info = info,
            Operation::Info(Info { is_lame_duck, max_payload, .. }) => {
                self.info.is_lame_duck |= is_lame_duck;
                if max_payload > 0 {
                    (self.info.max_payload, self.doubts_limit) = (max_payload, false);
                }
            }
            Operation::Error(words) => {
                if let (Phase::TestingLimit(limit), TOO_LARGE) = (self.phase, words) {
                    return Ok(Some(Event::LimitConfirmed(limit)));
                }
                if let Some(subject) = server::denied_subject(words).filter(|_| self.is_ready()) {
                    return Ok(Some(Event::Denied(subject)));
                }
                let words = quote(words.as_bytes(), signer.login());
                let is_login = self.phase == Phase::LoggingIn;
                return Err(if is_login { Fault::Login(words) } else { Fault::Server(words) });
            }
            _ if self.phase == Phase::AwaitingInfo => return Err(Fault::NoGreeting),
            Operation::Ping => self.owes_pong = true,
            Operation::Pong if self.phase == Phase::LoggingIn => {
                self.phase = Phase::Ready;
                return Ok(Some(Event::Ready));
            }
            Operation::Message(reply) => {
                let Some(token) = reply.subject.strip_prefix(&self.inbox) else { return Ok(None) };
                return Ok(Some(Event::Answer(token.parse().ok(), Answer::of(&reply))));
            }
            Operation::Pong | Operation::Ok => {}
        }
        Ok(None)
    }

    fn greeted(
        &mut self,
        outbound: &mut Outbound,
        signer: &mut SignerClient,
        now: Instant,
    ) -> Result<(), Fault> {
        if !self.info.headers || self.info.max_payload == 0 {
            return Err(Fault::NoHeaders);
        }
        let offers_tls = self.info.tls_required || self.info.tls_available;
        match self.tls {
            Tls::None if self.info.tls_required => Err(Fault::TlsRequired),
            Tls::None | Tls::First => self.identify(signer, now),
            Tls::AfterGreeting if offers_tls && !outbound.is_open() => {
                outbound.start_tls();
                (self.phase, self.deadline) = (Phase::StartingTls, None);
                Ok(())
            }
            Tls::AfterGreeting => Err(Fault::TlsNotOffered),
        }
    }

    fn identify(&mut self, signer: &mut SignerClient, now: Instant) -> Result<(), Fault> {
        self.deadline = Some(now + PATIENCE);
        if signer.login().is_some_and(|it| it.nats_jwt.is_some() || it.nats_public_key.is_some()) {
            signer.sign_nonce(self.info.nonce.as_ref().ok_or(Fault::NoNonce)?.as_bytes());
            self.phase = Phase::Signing;
            return Ok(());
        }
        self.log_in(signer, None)
    }

    /// Takes the signer's answer, which is none if it has refused.
    pub fn signed(&mut self, signer: &SignerClient, signature: Option<&str>) -> Result<(), Fault> {
        if self.phase != Phase::Signing {
            return Ok(());
        }
        self.log_in(signer, Some(signature.ok_or(Fault::NoNonce)?))
    }

    fn log_in(&mut self, signer: &SignerClient, sig: Option<&str>) -> Result<(), Fault> {
        let login = signer.login().expect("no connection is opened without it");
        let password = login.password.as_deref().map(str::from_utf8).transpose();
        let options = Connect {
            name: &self.name,
            tls_required: self.tls != Tls::None,
            auth_token: login.token.as_deref(),
            user: login.user.as_deref(),
            pass: password.map_err(|_| Fault::PasswordNotText)?,
            jwt: login.nats_jwt.as_deref(),
            nkey: login.nats_public_key.as_deref().filter(|_| login.nats_jwt.is_none()),
            sig,
        };
        client::connect(options, &mut self.unsent);
        client::subscribe(&format!("{}*", self.inbox), 1, &mut self.unsent);
        // Its PONG says that the server has nothing against either.
        self.unsent.extend_from_slice(PING);
        self.phase = Phase::LoggingIn;
        Ok(())
    }

    fn watch(&mut self, state: &State, now: Instant) -> Result<(), Fault> {
        let deadline = match state {
            State::Ended(failure) => return Err(Fault::Connection(failure.clone())),
            State::Idle | State::Opening => return Ok(()),
            State::Greeting | State::Open => *self.deadline.get_or_insert(now + PATIENCE),
        };
        match self.phase {
            _ if now < deadline => Ok(()),
            Phase::AwaitingInfo => Err(Fault::NoGreeting),
            Phase::TestingLimit(limit) => Err(Fault::UnconfirmedLimit(limit)),
            Phase::Ready if !self.awaits_pong => {
                self.unsent.extend_from_slice(PING);
                (self.deadline, self.awaits_pong) = (Some(now + PATIENCE), true);
                Ok(())
            }
            Phase::StartingTls | Phase::Signing | Phase::LoggingIn | Phase::Ready => {
                Err(Fault::Silent)
            }
        }
    }

    /// Announces a message of one byte more than `max_payload`, and sends none of it. A server with
    /// that limit refuses it at once, and one with a higher limit waits.
    pub fn test_limit(&mut self, subject: &str, now: Instant) {
        let limit = self.info.max_payload;
        client::publish(subject, &[&self.inbox, "limit"], 1, limit as usize, &mut self.unsent);
        (self.phase, self.deadline) = (Phase::TestingLimit(limit), Some(now + PATIENCE));
    }

    /// A large message is still leaving. The server has no reason to speak, and cannot be pinged.
    pub fn note_progress(&mut self, now: Instant) {
        self.deadline = Some(now + PING_INTERVAL);
    }

    /// Call it only between two messages. Says whether the next may follow.
    pub fn send(&mut self, outbound: &mut Outbound) -> bool {
        // Before CONNECT, a server closes the connection at anything else.
        let may_speak = matches!(self.phase, Phase::LoggingIn | Phase::Ready);
        if may_speak && self.unsent.is_empty() && core::mem::take(&mut self.owes_pong) {
            self.unsent.extend_from_slice(PONG);
        }
        let written = outbound.write(&self.unsent);
        self.unsent.drain(..written);
        if written > 0 && self.unsent.is_empty() && self.owes_pong {
            return self.send(outbound);
        }
        self.unsent.is_empty()
    }
}
