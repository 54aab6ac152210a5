//! A link's end of its channel to the signer.

use alloc::string::String;
use alloc::vec::Vec;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bulkhead_ipc::{Arrival, BufferedChannel, HeapGauge, Inbox, Refusal, Wiring};
use bulkhead_protocol_net::secrets::{FromLink, ToLink, is_nonce};

use crate::login::{Login, MAX_LOGIN_BYTES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SignerEvent {
    /// The login or one of the link's keys is another than before.
    LoginChanged,
    /// The signature as NATS wants it, in base64url.
    NonceSigned(String),
    /// The link has no seed, or the nonce is not of the form that the signer signs.
    NonceRefused,
}

struct Delivered {
    login: Login,
    digest: u64,
}

struct Nonce {
    text: Vec<u8>,
    is_sent: bool,
}

pub struct SignerClient {
    channel: BufferedChannel<FromLink, ToLink>,
    is_subscribed: bool,
    delivered: Option<Delivered>,
    /// The number of the latest nonce, and that nonce until it is answered.
    request: u32,
    nonce: Option<Nonce>,
}

impl SignerClient {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        let channel = BufferedChannel::new(wiring.link("secrets")?, &HeapGauge::unlimited());
        Ok(Self {
            channel: channel.taking_at_most(MAX_LOGIN_BYTES),
            is_subscribed: false,
            delivered: None,
            request: 0,
            nonce: None,
        })
    }

    /// There is none until the signer has sent it. A link without secrets gets an empty one.
    pub fn login(&self) -> Option<&Login> {
        self.delivered.as_ref().map(|it| &it.login)
    }

    /// [`Self::poll`] gives the answer, unless a later call comes first.
    pub fn sign_nonce(&mut self, nonce: &[u8]) {
        self.request = self.request.wrapping_add(1);
        let text = if is_nonce(nonce) { nonce.into() } else { Vec::new() };
        self.nonce = Some(Nonce { text, is_sent: false });
        self.send_requests();
    }

    /// Call it on every poll, until it gives nothing.
    pub fn poll(&mut self, inbox: &mut Inbox) -> Option<SignerEvent> {
        loop {
            self.send_requests();
            let event = match self.channel.receive(inbox)? {
                Arrival::Piece => None,
                Arrival::PeerRestarted => {
                    self.is_subscribed = false;
                    self.nonce.iter_mut().for_each(|nonce| nonce.is_sent = false);
                    None
                }
                Arrival::Message(message, tail) => self.on_message(message, tail.bytes()),
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn send_requests(&mut self) {
        self.is_subscribed = self.is_subscribed || self.channel.try_send(FromLink::Subscribe, &[]);
        if let Some(nonce) = self.nonce.as_mut().filter(|it| !it.is_sent) {
            let message = FromLink::SignNonce { request: self.request };
            nonce.is_sent = self.channel.try_send(message, &[&nonce.text]);
        }
    }

    fn on_message(&mut self, message: ToLink, tail: &[u8]) -> Option<SignerEvent> {
        match message {
            ToLink::Login { digest } => {
                let Ok(login) = postcard::from_bytes(tail) else {
                    self.channel.reject_peer();
                    return None;
                };
                let before = self.delivered.replace(Delivered { login, digest })?;
                (before.digest != digest).then_some(SignerEvent::LoginChanged)
            }
            ToLink::NonceSigned { request } => {
                self.nonce.take_if(|_| request == self.request)?;
                Some(SignerEvent::NonceSigned(URL_SAFE_NO_PAD.encode(tail)))
            }
            ToLink::NonceRefused { request } => {
                self.nonce.take_if(|_| request == self.request)?;
                Some(SignerEvent::NonceRefused)
            }
        }
    }
}
