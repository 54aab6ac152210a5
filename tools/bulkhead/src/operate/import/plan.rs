//! From what Mosquitto has saved to the steps of an import, and to a list of what they leave out.
//!
//! The steps do not depend on the time, so that the store knows them again in a second run.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bulkhead_ipc::admin::{
    ImportStep, ImportedDelivery, ImportedExpiry, ImportedOwner, MAX_RECIPIENTS,
};
use bulkhead_mosquitto_data::{Entry, Message, Saved, Session};
use bulkhead_protocol_mqtt::message::Message as Encoded;
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, LINK_LOGIN, MAX_SUBSCRIPTIONS, NEVER};
use bulkhead_routing::MAX_FILTER_LEVELS;
use bulkhead_topic::{validate_filter, validate_name};

use super::owners::{NoOwner, Owner, Owners};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    UnknownOwner,
    RefusedOwner,
    Bridge,
    Unreadable,
    UnfitMessage,
    UnfitFilter,
    Missing,
    QosZero,
    Will,
    SeveralOwners,
}

impl Note {
    /// Its name in JSON, and what it says of the client ids or topics that follow.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::UnknownOwner => {
                ("unknown_owner", "sessions are left out, as the file does not say whose they are")
            }
            Self::RefusedOwner => (
                "refused_owner",
                "sessions are left out, as the appliance does not let their clients in",
            ),
            Self::Bridge => (
                "bridge",
                "sessions of Mosquitto's own bridges are left out, as the appliance has no bridge that was imported from theirs, or that bridge has a later session",
            ),
            Self::Unreadable => {
                ("unreadable", "messages are left out of queues whose clients may not read them")
            }
            Self::UnfitMessage => (
                "unfit_message",
                "messages are left out, as they are beyond limits.max_packet_bytes or their topics are invalid",
            ),
            Self::UnfitFilter => (
                "unfit_filter",
                "subscriptions are left out, as their filters are invalid, too deep or too many",
            ),
            Self::Missing => ("missing", "queues name messages that the file does not have"),
            Self::QosZero => {
                ("qos_0", "messages of QoS 0 are left out of queues, since Bulkhead queues none")
            }
            Self::Will => ("will", "wills that Mosquitto has not yet sent are left out"),
            Self::SeveralOwners => (
                "several_owners",
                "sessions may belong to more than one login, and go to the first that comes; --owners can settle that",
            ),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub stream: Vec<u8>,
    pub notes: BTreeMap<Note, BTreeSet<String>>,
    pub sessions: u64,
    pub subscriptions: u64,
    pub queued_messages: u64,
    pub retained_messages: u64,
}

pub struct Planner<'a> {
    pub saved: &'a Saved,
    pub owners: Owners<'a>,
    /// By Mosquitto's client id, the name of the appliance's bridge that takes over a queue.
    pub bridges: BTreeMap<&'a str, String>,
    pub max_packet_bytes: usize,
    pub replaces: bool,
    pub plan: Plan,
}

type Backlog = VecDeque<(u64, ImportedDelivery)>;

impl Planner<'_> {
    /// Subscriptions follow the queues, so that no new message gets ahead of an old one.
    pub fn run(mut self) -> Plan {
        let (mut imported, mut backlogs) = (Vec::new(), Vec::new());
        for (client, session) in (0..).zip(&self.saved.sessions) {
            let backlog = match self.bridges.get(&*session.client.id).cloned() {
                Some(name) => Some(self.add_bridge(client, &name, session)),
                None => self.add_session(client, session),
            };
            if let Some(backlog) = backlog {
                imported.push((client, session));
                backlogs.push(backlog);
            }
        }
        self.add_queues(backlogs);
        for &(client, session) in &imported {
            // A bridge has those of its settings.
            if !self.bridges.contains_key(&*session.client.id) {
                self.add_subscriptions(client, session);
            }
        }
        self.add_retained();
        for client_id in &self.saved.wills {
            self.note(Note::Will, client_id);
        }
        for (client, session) in imported {
            for entry in session.incoming.iter().filter(|it| it.qos == 2 && it.packet_id != 0) {
                // Mosquitto keeps no message that it has denied.
                let Some(message) = self.saved.messages.get(&entry.message) else { continue };
                if self.is_fit(message) {
                    let message = &encode(message, message.retain);
                    self.push(&ImportStep::Unreleased {
                        client,
                        packet_id: entry.packet_id,
                        message,
                    });
                }
            }
        }
        self.plan
    }

    /// Its session at its peer may be a new one, so what was in flight goes out as new.
    fn add_bridge(&mut self, client: u32, name: &str, session: &Session) -> Backlog {
        let owners = vec![ImportedOwner { login: LINK_LOGIN, identity: name, port: 0 }];
        let (client_id, expiry) = (BRIDGE_CLIENT_ID, ImportedExpiry::Never);
        self.push(&ImportStep::Session { client, client_id, owners, expiry, replaces: false });
        self.plan.sessions += 1;
        let mut backlog = Backlog::new();
        for &Entry { message, qos, retain, .. } in &session.outgoing {
            let (subscription_id, packet_id, is_received) = (0, 0, false);
            let delivery =
                ImportedDelivery { client, qos, retain, subscription_id, packet_id, is_received };
            match self.saved.messages.get(&message) {
                None => self.note(Note::Missing, &session.client.id),
                Some(_) if qos == 0 => self.note(Note::QosZero, &session.client.id),
                Some(saved) => backlog.extend(self.is_fit(saved).then_some((message, delivery))),
            }
        }
        self.plan.queued_messages += backlog.len() as u64;
        backlog
    }

    fn add_session(&mut self, client: u32, session: &Session) -> Option<Backlog> {
        let client_id = &session.client.id;
        let owners = self.owners.of_session(session).inspect_err(|why| {
            let note = match why {
                NoOwner::Unknown => Note::UnknownOwner,
                NoOwner::Refused => Note::RefusedOwner,
                NoOwner::Bridge => Note::Bridge,
            };
            self.note(note, client_id);
        });
        let owners = owners.ok()?;
        if owners.len() > 1 {
            self.note(Note::SeveralOwners, client_id);
        }
        let longest_s = owners.iter().map(|it| it.longest_expiry_s().unwrap_or(NEVER)).max()?;
        let expiry = match (session.expires_s, session.expiry_interval_s.min(longest_s)) {
            (1.., _) => ImportedExpiry::AtUnixSecond(session.expires_s),
            (0, NEVER) => ImportedExpiry::Never,
            (0, seconds) => ImportedExpiry::AfterSeconds(seconds),
        };
        let (all, replaces) = (owners.iter().map(Owner::imported).collect(), self.replaces);
        self.push(&ImportStep::Session { client, client_id, owners: all, expiry, replaces });
        self.plan.sessions += 1;

        // The messages in flight must be the first of a queue.
        let in_flight =
            session.outgoing.iter().rposition(Entry::may_be_sent).map_or(0, |last| last + 1);
        let mut backlog = Backlog::new();
        for (index, entry) in session.outgoing.iter().enumerate() {
            let Entry { qos, retain, subscription_id, .. } = *entry;
            match self.saved.messages.get(&entry.message) {
                None => self.note(Note::Missing, client_id),
                Some(_) if qos == 0 => self.note(Note::QosZero, client_id),
                Some(message)
                    if !owners.iter().all(|it| it.may_read(client_id, &message.topic)) =>
                {
                    self.note(Note::Unreadable, client_id);
                }
                Some(message) if !self.is_fit(message) => {}
                Some(_) => {
                    let packet_id = if index < in_flight { entry.packet_id } else { 0 };
                    let is_received = entry.is_received();
                    let delivery = ImportedDelivery {
                        client,
                        qos,
                        retain,
                        subscription_id,
                        packet_id,
                        is_received,
                    };
                    backlog.push_back((entry.message, delivery));
                }
            }
        }
        self.plan.queued_messages += backlog.len() as u64;
        Some(backlog)
    }

    /// Keeps each queue's order, and gives a message at once to all queues in which it is next.
    fn add_queues(&mut self, backlogs: Vec<Backlog>) {
        let mut by_next = BTreeMap::<u64, Vec<Backlog>>::new();
        let file = |by_next: &mut BTreeMap<_, Vec<_>>, backlog: Backlog| {
            if let Some(&(next, _)) = backlog.front() {
                by_next.entry(next).or_default().push(backlog);
            }
        };
        backlogs.into_iter().for_each(|backlog| file(&mut by_next, backlog));
        while let Some((id, backlogs)) = by_next.pop_first() {
            let mut all = Vec::new();
            for mut backlog in backlogs {
                all.extend(backlog.pop_front().map(|(_, delivery)| delivery));
                file(&mut by_next, backlog);
            }
            let message = &encode(&self.saved.messages[&id], all.iter().any(|it| it.retain));
            for some in all.chunks(MAX_RECIPIENTS) {
                self.push(&ImportStep::Queued { message, recipients: some.into() });
            }
        }
    }

    fn add_subscriptions(&mut self, client: u32, session: &Session) {
        for (number, (filter, options)) in (1..).zip(&session.subscriptions) {
            let is_too_deep = filter.split('/').count() > MAX_FILTER_LEVELS;
            if validate_filter(filter).is_err() || is_too_deep || number > MAX_SUBSCRIPTIONS {
                self.note(Note::UnfitFilter, &session.client.id);
                continue;
            }
            self.push(&ImportStep::Subscription { client, filter, options: options.0 });
            self.plan.subscriptions += 1;
        }
    }

    fn add_retained(&mut self) {
        for id in &self.saved.retained {
            // Mosquitto's figures about itself would hide Bulkhead's.
            let message = self.saved.messages.get(id).filter(|it| !it.topic.starts_with("$SYS"));
            let Some(message) = message.filter(|it| !it.payload.is_empty() && self.is_fit(it))
            else {
                continue;
            };
            let (owner, replaces) = (self.owners.of_publisher(&message.publisher), self.replaces);
            self.push(&ImportStep::Retained { message: &encode(message, true), owner, replaces });
            self.plan.retained_messages += 1;
        }
    }

    /// Notes it if not.
    fn is_fit(&mut self, Message { topic, payload, properties, .. }: &Message) -> bool {
        let bytes = topic.len() + payload.len() + properties.len();
        let is_fit = validate_name(topic).is_ok() && bytes <= self.max_packet_bytes;
        if !is_fit {
            self.note(Note::UnfitMessage, topic);
        }
        is_fit
    }

    fn note(&mut self, note: Note, name: &str) {
        self.plan.notes.entry(note).or_default().insert(name.into());
    }

    fn push(&mut self, step: &ImportStep<'_>) {
        let bytes = postcard::to_allocvec(step).expect("a step is plain data");
        self.plan.stream.extend((bytes.len() as u32).to_le_bytes());
        self.plan.stream.extend(bytes);
    }
}

fn encode(
    Message { topic, payload, qos, expires_s, properties, .. }: &Message,
    retain: bool,
) -> Vec<u8> {
    let expires_ms = (*expires_s).min(u32::MAX.into()) * 1000;
    Encoded { topic, payload, qos: *qos, retain, expires_ms, properties }.to_vec()
}
