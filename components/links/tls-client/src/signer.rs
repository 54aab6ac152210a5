//! A link's certificate and key as rustls sees them: the key is a call to the signer.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Debug};
use core::time::Duration;

use bulkhead_ipc::{Channel, Event, Frame, Inbox, Instant, Link, WORK_PER_PASS, Waiter};
use bulkhead_protocol_net::tls::Scheme;
use bulkhead_protocol_net::tls_client::{
    CLIENT_SIGNED_PREFIX, ClientCertificate, ClientSignRequest, ClientSignature, LinkNumber,
};
use bulkhead_settings::KeyKind;
use bulkhead_tls_provider::schemes;
use rustls::client::ResolvesClientCert;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};
use spin::Mutex;

use crate::failure::Failure;
use crate::notes::SharedNotes;

/// How long a signature may take, a restart of the signer included.
const SIGNATURE_TIMEOUT: Duration = Duration::from_secs(2);

struct SignerLink {
    /// The signer's end is a buffered channel.
    channel: Channel<Frame<ClientSignRequest>, Frame<ClientSignature>>,
    /// The component's own is in use while rustls runs.
    inbox: Inbox,
    waiter: Waiter,
    request: u32,
    /// The request that is on its way into the ring. It is finished even after its deadline, or the
    /// signer would take the next for its rest.
    unsent: Option<Unsent>,
}

struct Unsent {
    request: ClientSignRequest,
    tail: Vec<u8>,
    sent_bytes: usize,
}

enum Heard {
    /// To the latest request.
    Answer(Option<Vec<u8>>),
    Restart,
    Other,
}

impl SignerLink {
    fn listen(&mut self) -> Option<Heard> {
        let Event::Message(message, tail) = self.channel.receive(&mut self.inbox)? else {
            self.unsent = None;
            return Some(Heard::Restart);
        };
        Some(match message {
            Frame::Last(ClientSignature::Signed { request }) if request == self.request => {
                Heard::Answer(Some(tail.to_vec()))
            }
            Frame::Last(ClientSignature::Refused { request }) if request == self.request => {
                Heard::Answer(None)
            }
            Frame::Last(ClientSignature::Signed { .. } | ClientSignature::Refused { .. })
            | Frame::Piece { .. } => Heard::Other,
        })
    }

    fn flush(&mut self) {
        while let Some(Unsent { request, tail, sent_bytes }) = &mut self.unsent {
            let rest = &tail[*sent_bytes..];
            let length = rest.len().min(self.channel.max_tail_bytes());
            let is_last = length == rest.len();
            let piece = Frame::Piece { tail_bytes: tail.len() as u32 };
            let frame = if is_last { Frame::Last(*request) } else { piece };
            if self.channel.send(frame, &rest[..length]).is_err() {
                return;
            }
            *sent_bytes += length;
            if is_last {
                self.unsent = None;
            }
        }
    }

    fn sign(&mut self, link: LinkNumber, scheme: Scheme, message: &[u8]) -> Option<Vec<u8>> {
        self.request = self.request.wrapping_add(1);
        let hash =
            CLIENT_SIGNED_PREFIX.iter().try_fold(message, |rest, part| rest.strip_prefix(*part));
        let (request, tail) = match (self.request, hash) {
            (request, Some(hash)) => (ClientSignRequest::Tls13 { request, link, scheme }, hash),
            (request, None) => (ClientSignRequest::Tls12 { request, link, scheme }, message),
        };
        // The poll may have begun long ago. A deadline in the past only asks for the time.
        let mut now = self.waiter.wait(Instant::ZERO);
        let deadline = now + SIGNATURE_TIMEOUT;
        let mut is_queued = false;
        loop {
            for _ in 0..WORK_PER_PASS {
                match self.listen() {
                    Some(Heard::Answer(signature)) => return signature,
                    Some(Heard::Restart) => is_queued = false,
                    Some(Heard::Other) => {}
                    None => break,
                }
            }
            if now >= deadline {
                return None;
            }
            self.flush();
            if !is_queued && self.unsent.is_none() {
                self.unsent = Some(Unsent { request, tail: tail.into(), sent_bytes: 0 });
                is_queued = true;
                self.flush();
            }
            now = self.waiter.wait(deadline);
        }
    }
}

#[derive(Clone)]
pub struct SharedSigner(Arc<Mutex<SignerLink>>);

impl SharedSigner {
    pub fn new(link: Link, waiter: Waiter) -> Self {
        let (channel, inbox) = (Channel::new(link), Inbox::default());
        Self(Arc::new(Mutex::new(SignerLink { channel, inbox, waiter, request: 0, unsent: None })))
    }

    /// Takes in late answers and restarts, and returns whether there may be more.
    pub fn poll(&self) -> bool {
        let mut link = self.0.lock();
        let has_more = (0..WORK_PER_PASS).all(|_| link.listen().is_some());
        link.flush();
        has_more
    }
}

impl Debug for SharedSigner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedSigner").finish_non_exhaustive()
    }
}

/// What a link shows to a server that asks for a certificate.
#[derive(Debug)]
pub struct Identity {
    certified: Option<Arc<CertifiedKey>>,
    notes: Arc<SharedNotes>,
}

impl Identity {
    pub fn new(
        settings: Option<&bulkhead_settings::ClientCertificate>,
        link: LinkNumber,
        signer: &SharedSigner,
        notes: &Arc<SharedNotes>,
    ) -> Self {
        let certified = settings.map(|settings| {
            let chain = settings.certificate_chain.iter().map(|der| der.clone().into()).collect();
            let (signer, notes) = (signer.clone(), notes.clone());
            let key = RemoteKey { link, kind: settings.key_kind, signer, notes };
            Arc::new(CertifiedKey::new(chain, Arc::new(key)))
        });
        Self { certified, notes: notes.clone() }
    }
}

impl ResolvesClientCert for Identity {
    /// The server's list of authorities is no more than a hint, and the link has no other choice.
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.notes.lock().certificate = ClientCertificate::Missing;
        self.certified.clone()
    }

    fn has_certs(&self) -> bool {
        self.certified.is_some()
    }
}

#[derive(Clone, Debug)]
struct RemoteKey {
    link: LinkNumber,
    kind: KeyKind,
    signer: SharedSigner,
    notes: Arc<SharedNotes>,
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = schemes::choose(self.kind, offered)?;
        self.notes.lock().certificate = ClientCertificate::Shown;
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
        self.key.signer.0.lock().sign(self.key.link, self.scheme, message).ok_or_else(|| {
            self.key.notes.lock().failure = Some(Failure::NoSignature);
            Error::General("no signature".into())
        })
    }

    fn scheme(&self) -> SignatureScheme {
        schemes::on_the_wire(self.scheme)
    }
}
