//! A signer for the tests of a link.

use alloc::boxed::Box;
use alloc::rc::Rc;

use bulkhead_ipc::{Arrival, BufferedChannel, HeapGauge, Inbox, Link, Wiring};
use bulkhead_protocol_net::secrets::{FromLink, ToLink, is_nonce};

use crate::login::Login;

type Sign = dyn FnMut(&[u8]) -> Option<[u8; 64]>;

pub struct FakeSigner {
    /// At first it refuses, as for a link without a seed.
    pub sign: Box<Sign>,
    channel: BufferedChannel<ToLink, FromLink>,
    inbox: Inbox,
    login: Login,
    digest: u64,
}

impl FakeSigner {
    /// Adds the channel to the wiring of a link that has not started yet.
    pub fn new(wiring: &mut Wiring, login: Login) -> Self {
        let (near, far) = Link::pair(4096);
        wiring.add_link("secrets", "signer", 0, near);
        let mut signer = Self {
            sign: Box::new(|_| None),
            channel: BufferedChannel::new(far, &HeapGauge::unlimited()),
            inbox: Inbox::default(),
            login,
            digest: 0,
        };
        signer.send_login();
        signer
    }

    /// As after an `apply`.
    pub fn set_login(&mut self, login: Login) {
        self.digest += u64::from(login != self.login);
        self.login = login;
        self.send_login();
    }

    /// Says whether it has done anything.
    pub fn poll(&mut self) -> bool {
        let mut was_busy = self.channel.flush();
        while let Some(arrival) = self.channel.receive(&mut self.inbox) {
            was_busy = true;
            match arrival {
                Arrival::Piece | Arrival::PeerRestarted => {}
                Arrival::Message(FromLink::Subscribe, _) => self.send_login(),
                Arrival::Message(FromLink::SignNonce { request }, nonce) => {
                    let nonce = nonce.bytes();
                    match is_nonce(nonce).then(|| (self.sign)(nonce)).flatten() {
                        Some(it) => self.channel.try_send(ToLink::NonceSigned { request }, &[&it]),
                        None => self.channel.try_send(ToLink::NonceRefused { request }, &[]),
                    };
                }
            }
        }
        was_busy
    }

    fn send_login(&mut self) {
        let message = ToLink::Login { digest: self.digest };
        self.channel.send(message, Some(&Rc::new(self.login.encode())));
        self.channel.flush();
    }
}
