//! The bridge's own requests to its peer: to subscribe, to unsubscribe, and to take its status.
//!
//! They share one packet id, and so go one at a time.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::hash::Hasher;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{
    Ack, Kind, Packet, Property, QoS, RetainHandling, SubAck, Subscribe, SubscribeCode,
    Subscription, SubscriptionId, Unsubscribe,
};
use siphasher::sip::SipHasher13;

use crate::failure::Failure;
use crate::ids::OWN_PACKET_ID;
use crate::local::{UP, status};
use crate::negotiation::Peer;
use crate::topics::Wanted;
use crate::turn::{Turn, excerpt};
use crate::writer::Writer;

/// Some hosted brokers take no more in one packet.
const FILTERS_PER_PACKET: usize = 8;
/// A refused filter is asked for again after this, as the peer's rules may have been mended.
const RETRY_AFTER: Duration = Duration::from_secs(30);

enum Request {
    Subscribe(Vec<Wanted>),
    Unsubscribe(Vec<String>),
    Status(String, QoS),
}

pub struct Subscriber {
    /// The filters that the peer's session is known to have.
    pub granted: BTreeSet<String>,
    peer: Peer,
    requests: VecDeque<Request>,
    /// When the first of them was sent, if it was.
    sent_at: Option<Instant>,
    refused: Vec<Wanted>,
    retry_at: Option<Instant>,
}

impl Subscriber {
    pub fn new(
        peer: Peer,
        (wanted, granted): (&[Wanted], BTreeSet<String>),
        removed: &[String],
        status: Option<(String, QoS)>,
    ) -> Self {
        let missing = wanted.iter().filter(|it| !granted.contains(&it.filter)).cloned().collect();
        let (requests, refused) = Default::default();
        let mut subscriber =
            Self { granted, peer, requests, sent_at: None, refused, retry_at: None };
        subscriber.subscribe(missing);
        let removals = removed.chunks(FILTERS_PER_PACKET).map(|it| Request::Unsubscribe(it.into()));
        subscriber.requests.extend(removals);
        subscriber.requests.extend(status.map(|(topic, qos)| Request::Status(topic, qos)));
        subscriber
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn sent_at(&self) -> Option<Instant> {
        self.sent_at
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn awaits_status(&self) -> bool {
        self.sent_at.is_some() && matches!(self.requests.front(), Some(Request::Status(..)))
    }

    /// What the peer has yet to answer, in words.
    pub fn unanswered(&self) -> Option<&'static str> {
        self.sent_at?;
        self.requests.front().map(|request| match request {
            Request::Subscribe(_) => "the subscription to `in`",
            Request::Unsubscribe(_) => "the end of an earlier subscription",
            Request::Status(..) => "the message on remote_status_topic",
        })
    }

    /// A subscription identifier holds for a whole packet, so a filter that needs one goes alone.
    fn subscribe(&mut self, mut filters: Vec<Wanted>) {
        let takes_ids = self.peer.takes_subscription_ids;
        let alone = Vec::from_iter(filters.extract_if(.., |it| it.overlaps && takes_ids));
        let packets = filters.chunks(FILTERS_PER_PACKET).chain(alone.chunks(1));
        self.requests.extend(packets.map(|filters| Request::Subscribe(filters.into())));
    }

    /// Sends the next request, if it is its turn.
    pub fn poll(&mut self, output: &mut Writer, now: Instant) {
        if self.retry_at.take_if(|due| *due <= now).is_some() {
            let refused = core::mem::take(&mut self.refused);
            self.subscribe(refused);
        }
        let Some(request) = self.requests.front().filter(|_| self.sent_at.is_none()) else {
            return;
        };
        self.sent_at = Some(now);
        match request {
            Request::Subscribe(filters) => self.send_subscribe(filters, output),
            Request::Unsubscribe(filters) => {
                let filters = Vec::from_iter(filters.iter().map(String::as_str));
                let packet = Unsubscribe { packet_id: OWN_PACKET_ID, filters: filters[..].into() };
                output.packet(&Packet::Unsubscribe(packet));
            }
            Request::Status(topic, qos) => {
                output.packet(&Packet::Publish(status(topic, UP, *qos, self.peer.takes_retained)));
                if *qos == QoS::AtMostOnce {
                    self.take_request();
                }
            }
        }
    }

    fn send_subscribe(&self, filters: &[Wanted], output: &mut Writer) {
        let subscriptions = Vec::from_iter(filters.iter().map(|wanted| Subscription {
            filter: &wanted.filter,
            qos: wanted.qos,
            no_local: true,
            retain_as_published: true,
            retain_handling: RetainHandling::IfNew,
        }));
        let needs_id = self.peer.takes_subscription_ids && filters[0].overlaps;
        let id = needs_id.then(|| Property::SubscriptionId(id_of(&filters[0].filter)));
        output.packet(&Packet::Subscribe(Subscribe {
            packet_id: OWN_PACKET_ID,
            subscriptions: subscriptions[..].into(),
            properties: id.as_slice().into(),
        }));
    }

    fn take_request(&mut self) -> Option<Request> {
        self.sent_at.take()?;
        self.requests.pop_front()
    }

    pub fn on_suback(&mut self, answer: SubAck<'_>, turn: &mut Turn) -> Result<(), Failure> {
        let unexpected = Err(Failure::Unexpected(Kind::SubAck));
        let Some(Request::Subscribe(filters)) = self.take_request() else { return unexpected };
        if answer.packet_id != OWN_PACKET_ID || answer.codes.iter().count() != filters.len() {
            return unexpected;
        }
        for (wanted, code) in filters.into_iter().zip(answer.codes.iter()) {
            match code {
                SubscribeCode::Granted(_) => _ = self.granted.insert(wanted.filter),
                SubscribeCode::Refused(reason) => {
                    let filter = excerpt(&wanted.filter);
                    turn.counters.refused_subscriptions += 1;
                    turn.note_error(format_args!(
                        "the peer refuses the subscription to {filter:?}: {reason}"
                    ));
                    self.refused.push(wanted);
                    self.retry_at = Some(turn.now + RETRY_AFTER);
                }
            }
        }
        Ok(())
    }

    pub fn on_unsuback(&mut self) -> Result<(), Failure> {
        match self.take_request() {
            Some(Request::Unsubscribe(_)) => Ok(()),
            Some(Request::Subscribe(_) | Request::Status(..)) | None => {
                Err(Failure::Unexpected(Kind::UnsubAck))
            }
        }
    }

    pub fn on_puback(&mut self, ack: Ack, turn: &mut Turn) -> Result<(), Failure> {
        let Some(Request::Status(topic, _)) = self.take_request() else {
            return Err(Failure::Unexpected(Kind::PubAck));
        };
        if ack.reason.is_failure() {
            let (topic, reason) = (excerpt(&topic), ack.reason);
            turn.note_error(format_args!("the peer refuses the status on {topic:?}: {reason}"));
        }
        Ok(())
    }
}

/// The same in every life, since messages that wait at the peer carry it.
fn id_of(filter: &str) -> SubscriptionId {
    const MAX_ID: u64 = (1 << 28) - 1;
    let mut hasher = SipHasher13::new();
    hasher.write(filter.as_bytes());
    SubscriptionId((hasher.finish() % MAX_ID + 1) as u32)
}
