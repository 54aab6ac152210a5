//! Stateless resumption tickets: a nonce, an expiry, the verified chain and rustls's session, sealed.
//!
//! The session holds the client's certificates, and so its identity. A ticket that is issued on a
//! resumed connection inherits the expiry, so resuming again and again never prolongs a login.

use alloc::vec::Vec;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::server::ProducesTickets;
use zeroize::Zeroizing;

use crate::notes::SharedNotes;
use crate::record_limit::Request;
use crate::signer::SharedSigner;

/// How long after its certificate was checked a client may resume.
pub const MAX_LIFETIME_SECONDS: u64 = 24 * 60 * 60;

/// A client with a longer chain gets no ticket, which would crowd its next ClientHello.
const MAX_SESSION_BYTES: usize = 8 * 1024;

/// More than the other fields of a NewSessionTicket take, in both versions.
const MESSAGE_OVERHEAD_BYTES: usize = 64;

const EXPIRY_BYTES: usize = size_of::<u64>();

#[derive(Debug)]
pub struct Tickets {
    pub signer: SharedSigner,
    pub shared: SharedNotes,
    /// A ticket works only where it was issued, as another listener may ask for more, and only
    /// under the same authorities and lists.
    pub scope: Vec<u8>,
}

impl Tickets {
    fn key(&self) -> Option<LessSafeKey> {
        let link = self.signer.link();
        UnboundKey::new(&CHACHA20_POLY1305, &**link.ticket_key.as_ref()?).ok().map(LessSafeKey::new)
    }

    fn record_limit(&self) -> Option<u16> {
        self.shared.notes().record_limit.map(Request::bytes)
    }

    /// A resumed session keeps its limit (RFC 6066, 4), so one with another limit is not resumed.
    fn associated_data(&self) -> Aad<Vec<u8>> {
        Aad::from([&self.scope[..], &self.record_limit().unwrap_or(0).to_be_bytes()].concat())
    }
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        let notes = self.shared.notes();
        let left = notes.resumable_until.saturating_sub(notes.unix_time.as_secs());
        left.min(MAX_LIFETIME_SECONDS) as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        if session.len() > MAX_SESSION_BYTES || self.lifetime() == 0 {
            return None;
        }
        let key = self.key()?;
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let expiry = self.shared.notes().resumable_until.to_be_bytes();
        let chain = postcard::to_allocvec(&self.shared.notes().chain).ok()?;
        let mut ticket = [&nonce[..], &expiry, &chain, session].concat();
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag =
            key.seal_in_place_separate_tag(nonce, self.associated_data(), &mut ticket[NONCE_LEN..]);
        ticket.extend_from_slice(tag.ok()?.as_ref());
        // A client is better off without a ticket than with one that it may be unable to join.
        let fits = |limit| ticket.len() + MESSAGE_OVERHEAD_BYTES <= usize::from(limit);
        self.record_limit().is_none_or(fits).then_some(ticket)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (nonce, sealed) = ticket.split_first_chunk()?;
        let mut opened = Zeroizing::new(sealed.to_vec());
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let opened = self.key()?.open_in_place(nonce, self.associated_data(), &mut opened).ok()?;
        let (expiry, session) = opened.split_first_chunk::<EXPIRY_BYTES>()?;
        let expiry = u64::from_be_bytes(*expiry);
        let (chain, session) = postcard::take_from_bytes(session).ok()?;

        let mut notes = self.shared.notes();
        if notes.unix_time.as_secs() >= expiry {
            return None;
        }
        // rustls resumes the last ticket that it opens. If it resumes none, the verifier runs next.
        (notes.resumable_until, notes.chain) = (expiry, chain);
        Some(session.to_vec())
    }
}
