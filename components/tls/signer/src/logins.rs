//! The channel to one instance of a link: its login, and the nonces of its NATS server.

use core::time::Duration;

use bulkhead_ipc::{Arrival, BufferedChannel, Context, Link, Wake};
use bulkhead_protocol_net::secrets::{FromLink, ToLink, is_nonce};
use bulkhead_rate_limit::{Limiter, Rate};
use bulkhead_settings::LinkInstance;

use crate::counters::Counters;
use crate::links::Links;

/// Of all that an instance does here, its restarts included. A link needs one for a connection.
const RATE: Rate = Rate::new(Duration::from_millis(100), 8);

pub struct Instance {
    /// The planner has named it, so it cannot pass for another.
    instance: LinkInstance,
    channel: BufferedChannel<ToLink, FromLink>,
    /// That of the link which its present life has subscribed for. A life gets no other link's secrets.
    binding: Option<[u8; 32]>,
    /// That of the login which its present life has been sent.
    sent_digest: Option<u64>,
    limiter: Limiter,
}

impl Instance {
    pub fn new(instance: LinkInstance, link: Link, context: &Context) -> Self {
        let channel = BufferedChannel::new(link, &context.heap).taking_at_most(0);
        Self { instance, channel, binding: None, sent_digest: None, limiter: Limiter::default() }
    }

    pub fn poll(&mut self, links: &Links, counters: &mut Counters, context: &mut Context) -> Wake {
        let allows_at = self.limiter.allows_at(RATE);
        if context.now < allows_at {
            return Wake::At(allows_at);
        }
        let of_life = |binding| links.of(self.instance).filter(|it| Some(it.binding) == binding);
        self.channel.flush();
        // The answer to a nonce must not find a login in its way.
        let is_listening =
            self.channel.backlog_messages() == 0 || self.channel.peer_has_restarted();
        let arrival = is_listening.then(|| self.channel.receive(&mut context.inbox)).flatten();
        let wake = if arrival.is_some() { Wake::Now } else { Wake::OnEvent };
        if arrival.is_some() {
            self.limiter.charge(RATE, context.now);
        }
        match arrival {
            None | Some(Arrival::Piece) => {}
            Some(Arrival::PeerRestarted) => (self.binding, self.sent_digest) = (None, None),
            Some(Arrival::Message(FromLink::Subscribe, _)) => {
                self.binding = self.binding.or(links.of(self.instance).map(|it| it.binding));
            }
            Some(Arrival::Message(FromLink::SignNonce { request }, nonce)) => {
                let key = of_life(self.binding)
                    .and_then(|it| it.nkey.as_ref())
                    .filter(|_| is_nonce(nonce.bytes()));
                let is_sent = if let Some(signature) = key.map(|key| key.sign(nonce.bytes())) {
                    counters.link_signatures += 1;
                    self.channel.try_send(ToLink::NonceSigned { request }, &[signature.as_ref()])
                } else {
                    counters.refused_link_requests += 1;
                    self.channel.try_send(ToLink::NonceRefused { request }, &[])
                };
                counters.unread_answers += u64::from(!is_sent);
            }
        }
        // One login at a time, so that an instance which does not read holds no more of the heap.
        if let Some(secrets) =
            of_life(self.binding).filter(|it| self.sent_digest != Some(it.digest))
            && self.channel.backlog_messages() == 0
        {
            self.channel.send(ToLink::Login { digest: secrets.digest }, Some(&secrets.login));
            self.channel.flush();
            self.sent_digest = Some(secrets.digest);
        }
        wake
    }
}
