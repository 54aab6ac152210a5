//! What `bulkhead watch` is shown: copies of the start of messages, and words for packets.
//!
//! Each watch has a small buffer, which its operator empties by asking. What finds no room is only
//! counted, so no client ever waits for a watch.

mod packets;

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::{
    self, AdminResponse, Event, EventKind, Events, MAX_SHOWN_PAYLOAD_BYTES, SessionName,
    ShownMessage,
};
use bulkhead_mqtt::{Packet, Publish};
use bulkhead_protocol_control::operator::{ANSWER_TOPIC, REQUEST_TOPIC};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_topic::{Names, validate_filter};

use crate::memory::Memory;

const MAX_WATCHES: usize = 4;
const MAX_BUFFER_BYTES: usize = 96 * 1024;
/// While memory is tight.
const TIGHT_BUFFER_BYTES: usize = 4 * 1024;
/// The command asks several times a second. So a watch ends this soon after its connection does.
const LEASE: Duration = Duration::from_secs(5);
/// A longer topic is shown cut short.
const MAX_TOPIC_BYTES: usize = 1024;

/// The client that an event is about.
pub struct Subject {
    pub name: SessionName,
    pub address: SocketAddr,
}

/// A place in the order of events.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

struct Watch {
    asked: admin::Watch,
    ends: Instant,
    total: u64,
    events: Vec<(Moment, Event)>,
    room_bytes: usize,
}

#[derive(Default)]
pub struct Watches {
    all: Vec<Watch>,
    latest: Moment,
}

impl Watches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    /// Begins or prolongs a watch, and gives what it has seen.
    pub fn take(
        &mut self,
        asked: &admin::Watch,
        core: u8,
        memory: &Memory,
        now: Instant,
    ) -> AdminResponse {
        if asked.filter.as_deref().is_some_and(|filter| validate_filter(filter).is_err()) {
            return AdminResponse::Failed("the filter is not valid".into());
        }
        self.end_lapsed(now);
        let known = self.all.iter().position(|watch| watch.asked.id == asked.id);
        let earlier = known.map(|index| self.all.swap_remove(index));
        if self.all.len() == MAX_WATCHES {
            return AdminResponse::Failed(alloc::format!(
                "{MAX_WATCHES} watches are running, which is the most; stop one of them"
            ));
        }
        let (total, mut events) = earlier.map_or((0, Vec::new()), |it| (it.total, it.events));
        let most = if memory.is_tight() { TIGHT_BUFFER_BYTES } else { MAX_BUFFER_BYTES };
        self.all.push(Watch {
            asked: asked.clone(),
            ends: now + LEASE,
            total,
            events: Vec::new(),
            room_bytes: most.min(asked.buffer_bytes as usize),
        });
        events.sort_by_key(|(moment, _)| *moment);
        let events = events.into_iter().map(|(_, event)| event).collect();
        AdminResponse::Events(Events { core, is_new: known.is_none(), total, events })
    }

    pub fn end_lapsed(&mut self, now: Instant) {
        self.all.retain(|watch| now < watch.ends);
    }

    pub fn next_end(&self) -> Option<Instant> {
        self.all.iter().map(|watch| watch.ends).min()
    }

    /// Whether a watch wants the packets of that client.
    pub fn follows(&self, names: Names, address: SocketAddr) -> bool {
        self.all.iter().any(|watch| watch.follows(names, address))
    }

    /// `publisher` is called only for a message that is kept.
    pub fn note_published(
        &mut self,
        message: &Message<'_>,
        publisher: impl Fn() -> Option<Subject>,
        unix_ms: u64,
    ) {
        let is_wanted = |it: &&mut Watch| it.asked.clients.is_empty() && it.covers(message.topic);
        for watch in self.all.iter_mut().filter(is_wanted) {
            watch.keep(self.latest, |payload_bytes| Event {
                unix_ms,
                kind: EventKind::Published,
                client: publisher().map(|it| (it.name, it.address)),
                packet: String::new(),
                detail: String::new(),
                message: Some(shown(message, payload_bytes, unix_ms)),
            });
        }
    }

    /// What is noted from now on comes after a packet that is received at this moment.
    #[inline]
    pub fn moment(&self) -> Moment {
        self.latest
    }

    /// A packet may have to wait and be read again, so it is noted once it has been acted on. By
    /// then its answer may have been noted, which `arrived` puts it ahead of.
    pub fn note_received(
        &mut self,
        subject: &Subject,
        packet: &Packet<'_>,
        arrived: Moment,
        unix_ms: u64,
    ) {
        self.note_packet(subject, EventKind::Received, packet, arrived, unix_ms);
    }

    pub fn note_sent(&mut self, subject: &Subject, packet: &Packet<'_>, unix_ms: u64) {
        self.latest.0 += 1;
        self.note_packet(subject, EventKind::Sent, packet, self.latest, unix_ms);
    }

    pub fn note_closed(&mut self, subject: &Subject, cause: &str, unix_ms: u64) {
        for watch in self.all.iter_mut().filter(|watch| watch.follows_subject(subject)) {
            watch.keep(self.latest, |_| Event {
                unix_ms,
                kind: EventKind::Closed,
                client: Some((subject.name.clone(), subject.address)),
                packet: String::new(),
                detail: cause.into(),
                message: None,
            });
        }
    }

    fn note_packet(
        &mut self,
        subject: &Subject,
        kind: EventKind,
        packet: &Packet<'_>,
        moment: Moment,
        unix_ms: u64,
    ) {
        let message =
            if let Packet::Publish(Publish { topic, payload, delivery, retain, .. }) = *packet {
                let qos = delivery.qos() as u8;
                Some(Message { topic, payload, qos, retain, ..Message::default() })
            } else {
                None
            };
        let is_wanted = |watch: &&mut Watch| {
            watch.follows_subject(subject) && message.is_none_or(|it| watch.covers(it.topic))
        };
        for watch in self.all.iter_mut().filter(is_wanted) {
            watch.keep(moment, |payload_bytes| {
                let (name, detail) = packets::describe(packet);
                Event {
                    unix_ms,
                    kind,
                    client: Some((subject.name.clone(), subject.address)),
                    packet: name.into(),
                    detail,
                    message: message.map(|it| shown(&it, payload_bytes, unix_ms)),
                }
            });
        }
    }
}

impl Watch {
    fn follows(&self, Names { identity, client_id }: Names, address: SocketAddr) -> bool {
        self.asked.clients.iter().any(|it| it.matches(&[identity, client_id], Some(address)))
    }

    fn follows_subject(&self, Subject { name, address }: &Subject) -> bool {
        self.follows(Names { identity: &name.identity, client_id: &name.client_id }, *address)
    }

    /// The control channel is left out, or a watch would see its own answers, and others' commands.
    /// A packet that has only a topic's alias may be about any topic.
    fn covers(&self, topic: &str) -> bool {
        let matches = |filter| topic.is_empty() || bulkhead_topic::matches(filter, topic);
        topic != REQUEST_TOPIC
            && topic != ANSWER_TOPIC
            && self.asked.filter.as_deref().is_none_or(matches)
    }

    /// `make` is given how much of a payload to copy.
    fn keep(&mut self, moment: Moment, make: impl FnOnce(usize) -> Event) {
        self.total += 1;
        if self.room_bytes == 0 || self.events.try_reserve(1).is_err() {
            return;
        }
        let payload_bytes = self.asked.payload_bytes.min(MAX_SHOWN_PAYLOAD_BYTES);
        let event = make(self.room_bytes.min(payload_bytes.into()));
        let bytes = size_of::<Event>()
            + event.detail.len()
            + event.client.as_ref().map_or(0, |(name, _)| name.bytes())
            + event.message.as_ref().map_or(0, |it| it.topic.len() + it.payload.len());
        self.room_bytes = self.room_bytes.saturating_sub(bytes);
        self.events.push((moment, event));
    }
}

fn shown(message: &Message<'_>, payload_bytes: usize, unix_ms: u64) -> ShownMessage {
    let Message { topic, payload, qos, retain, .. } = *message;
    ShownMessage {
        unix_ms,
        topic: topic[..topic.floor_char_boundary(MAX_TOPIC_BYTES)].into(),
        qos,
        retain,
        payload_bytes: payload.len() as u64,
        payload: payload[..payload.len().min(payload_bytes)].into(),
    }
}
