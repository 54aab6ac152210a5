//! The channel to tls-client: signatures with the keys of the links' certificates.

use core::time::Duration;

use bulkhead_ipc::{Arrival, BufferedChannel, Context, Link, Tail, Wake};
use bulkhead_protocol_net::tls_client::{ClientSignRequest, ClientSignature, MAX_TRANSCRIPT_BYTES};
use bulkhead_rate_limit::{Limiter, Rate};
use bulkhead_settings::{LinkInstance, LinkKind};

use crate::counters::Counters;
use crate::links::Links;

/// For all links together, so that they take little of the time that the servers' handshakes need.
const RATE: Rate = Rate::new(Duration::from_millis(50), 8);

pub struct TlsClient {
    channel: BufferedChannel<ClientSignature, ClientSignRequest>,
    limiter: Limiter,
}

impl TlsClient {
    pub fn new(link: Link, context: &Context) -> Self {
        let channel =
            BufferedChannel::new(link, &context.heap).taking_at_most(MAX_TRANSCRIPT_BYTES);
        Self { channel, limiter: Limiter::default() }
    }

    pub fn poll(&mut self, links: &Links, counters: &mut Counters, context: &mut Context) -> Wake {
        let allows_at = self.limiter.allows_at(RATE);
        if context.now < allows_at {
            return Wake::At(allows_at);
        }
        let (message, tail) = match self.channel.receive(&mut context.inbox) {
            None => return Wake::OnEvent,
            Some(Arrival::Piece | Arrival::PeerRestarted) => return Wake::Now,
            Some(Arrival::Message(message, tail)) => (message, tail),
        };
        self.limiter.charge(RATE, context.now);
        bulkhead_crypto_runtime::reseed(&mut context.random);
        let (ClientSignRequest::Tls13 { request, link, scheme }
        | ClientSignRequest::Tls12 { request, link, scheme }) = message;
        let kind = LinkKind::ALL.get(usize::from(link.kind));
        let secrets = kind.and_then(|&kind| links.of(LinkInstance { kind, number: link.number }));
        let key = secrets.and_then(|it| it.client_key.as_ref());
        let signature = key.and_then(|key| match (message, &tail) {
            (_, Tail::Truncated(_)) => None,
            (ClientSignRequest::Tls13 { .. }, _) => key.sign_client_handshake(scheme, tail.bytes()),
            (ClientSignRequest::Tls12 { .. }, _) => key.sign_transcript(scheme, tail.bytes()),
        });
        let is_sent = if let Some(signature) = signature {
            counters.link_signatures += 1;
            self.channel.try_send(ClientSignature::Signed { request }, &[&signature])
        } else {
            counters.refused_link_requests += 1;
            self.channel.try_send(ClientSignature::Refused { request }, &[])
        };
        counters.unread_answers += u64::from(!is_sent);
        Wake::Now
    }
}
