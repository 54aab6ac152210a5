//! The server's key as rustls sees it: a call to the signer.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Debug};
use core::time::Duration;

use bulkhead_ipc::{Channel, Event, Inbox, Instant, WORK_PER_PASS, Waiter};
use bulkhead_protocol_net::tls::{
    FromSigner, SIGNED_PREFIX, Scheme, SignRequest, TICKET_KEY_BYTES,
};
use bulkhead_settings::KeyKind;
use bulkhead_tls_provider::schemes;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use spin::{Mutex, MutexGuard};
use zeroize::Zeroizing;

use crate::cause::Cause;
use crate::notes::SharedNotes;

/// How long a signature may take, a restart of the signer included.
const SIGNATURE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SignerLink {
    channel: Channel<SignRequest, FromSigner>,
    /// The component's own is in use while rustls runs.
    inbox: Inbox,
    waiter: Waiter,
    request: u32,
    /// False from a missed deadline until the signer is next heard, so that only one handshake
    /// waits for a signer that hangs.
    pub responsive: bool,
    pub ticket_key: Option<Zeroizing<[u8; TICKET_KEY_BYTES]>>,
    pub has_new_key: bool,
}

enum Heard {
    /// To the latest request.
    Answer(Option<Vec<u8>>),
    Restart,
    Other,
}

impl SignerLink {
    /// Takes in what the signer sends unasked, and returns whether there may be more.
    pub fn poll(&mut self) -> bool {
        (0..WORK_PER_PASS).all(|_| self.listen().is_some())
    }

    fn listen(&mut self) -> Option<Heard> {
        let Event::Message(message, tail) = self.channel.receive(&mut self.inbox)? else {
            return Some(Heard::Restart);
        };
        self.responsive = true;
        Some(match message {
            FromSigner::Signed { request } if request == self.request => {
                Heard::Answer(Some(tail.to_vec()))
            }
            FromSigner::Refused { request } if request == self.request => Heard::Answer(None),
            FromSigner::Signed { .. } | FromSigner::Refused { .. } => Heard::Other,
            FromSigner::TicketKey => {
                self.has_new_key = true;
                match tail.try_into() {
                    Ok(key) => self.ticket_key = Some(Zeroizing::new(key)),
                    Err(_) => self.channel.reject_peer(),
                }
                Heard::Other
            }
        })
    }

    fn sign(&mut self, server: u8, scheme: Scheme, message: &[u8]) -> Option<Vec<u8>> {
        if !self.responsive {
            return None;
        }
        self.request = self.request.wrapping_add(1);
        let hash = SIGNED_PREFIX.iter().try_fold(message, |rest, part| rest.strip_prefix(*part));
        let (request, tail) = match (self.request, hash) {
            (request, Some(hash)) => {
                (SignRequest::CertificateVerify { request, server, scheme }, hash)
            }
            (request, None) => (SignRequest::KeyExchange { request, server, scheme }, message),
        };
        let mut sent = self.channel.send(request, tail).is_ok();
        // The poll may have begun long ago. A deadline in the past only asks for the time.
        let mut now = self.waiter.wait(Instant::ZERO);
        let deadline = now + SIGNATURE_TIMEOUT;
        loop {
            for _ in 0..WORK_PER_PASS {
                match self.listen() {
                    Some(Heard::Answer(signature)) => return signature,
                    Some(Heard::Restart) => sent = false,
                    Some(Heard::Other) => {}
                    None => break,
                }
            }
            if now >= deadline {
                self.responsive = false;
                return None;
            }
            sent = sent || self.channel.send(request, tail).is_ok();
            now = self.waiter.wait(deadline);
        }
    }
}

#[derive(Clone)]
pub struct SharedSigner(Arc<Mutex<SignerLink>>);

impl SharedSigner {
    pub fn new(channel: Channel<SignRequest, FromSigner>, waiter: Waiter) -> Self {
        let inbox = Inbox::default();
        let link = SignerLink {
            channel,
            inbox,
            waiter,
            request: 0,
            responsive: false,
            ticket_key: None,
            has_new_key: false,
        };
        Self(Arc::new(Mutex::new(link)))
    }

    pub fn link(&self) -> MutexGuard<'_, SignerLink> {
        self.0.lock()
    }
}

impl Debug for SharedSigner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedSigner").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct RemoteKey {
    pub server: u8,
    pub kind: KeyKind,
    pub signer: SharedSigner,
    pub shared: SharedNotes,
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = schemes::choose(self.kind, offered)?;
        Some(Box::new(RemoteSignature { key: self.clone(), scheme }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        schemes::algorithm(self.kind)
    }
}

#[derive(Debug)]
struct RemoteSignature {
    key: RemoteKey,
    scheme: Scheme,
}

impl Signer for RemoteSignature {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.key.signer.link().sign(self.key.server, self.scheme, message).ok_or_else(|| {
            self.key.shared.notes().cause = Some(Cause::SignerFailed);
            Error::General("no signature".into())
        })
    }

    fn scheme(&self) -> SignatureScheme {
        schemes::on_the_wire(self.scheme)
    }
}
