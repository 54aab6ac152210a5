//! What Mosquitto has saved, whichever kind of file it is in.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use bulkhead_mqtt::{MAX_BODY_BYTES, Properties, Property};
use bulkhead_protocol_mqtt::store::Options;

/// Mosquitto's numbers for the states of a client's message.
const RESEND_PUBREL: u8 = 6;
const WAIT_FOR_PUBCOMP: u8 = 9;
const QUEUED: u8 = 11;
const LAST_STATE: u8 = QUEUED;

#[derive(Default)]
pub struct Saved {
    /// By Mosquitto's ids, which rise with time.
    pub messages: BTreeMap<u64, Message>,
    /// The oldest first.
    pub sessions: Vec<Session>,
    pub retained: Vec<u64>,
    /// The clients whose wills were not sent.
    pub wills: Vec<String>,
    /// Before 1.6.11, Mosquitto saved neither the user names nor the ports of sessions.
    pub lacks_users: bool,
    /// This kind of file never has wills, shared subscriptions, or sessions from a Clean Start.
    pub is_partial: bool,
    /// It was not written as Mosquitto stopped.
    pub is_autosave: bool,
    /// Subscriptions and places in queues whose session the file lacks.
    pub orphans: u64,
    places: HashMap<String, usize>,
}

pub struct Message {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub retain: bool,
    /// A Unix time, or zero.
    pub expires_s: u64,
    /// See [`forwarded`].
    pub properties: Vec<u8>,
    pub publisher: Client,
}

#[derive(Default)]
pub struct Client {
    pub id: String,
    pub user: Option<String>,
    /// Zero if Mosquitto has forgotten it.
    pub port: u16,
}

#[derive(Default)]
pub struct Session {
    pub client: Client,
    /// Mosquitto may have saved the user name of an earlier session, for one that has none.
    pub has_doubtful_user: bool,
    /// Likewise.
    pub has_doubtful_port: bool,
    pub expiry_interval_s: u32,
    /// A Unix time, or zero.
    pub expires_s: u64,
    pub subscriptions: Vec<(String, Options)>,
    pub outgoing: Vec<Entry>,
    pub incoming: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub message: u64,
    pub packet_id: u16,
    pub qos: u8,
    pub retain: bool,
    pub state: u8,
    pub subscription_id: u32,
}

impl Entry {
    pub fn may_be_sent(&self) -> bool {
        self.state != QUEUED
    }

    pub fn is_received(&self) -> bool {
        self.qos == 2 && matches!(self.state, RESEND_PUBREL | WAIT_FOR_PUBCOMP)
    }
}

impl Saved {
    pub fn add_session(&mut self, session: Session) -> Result<()> {
        let id_bytes = session.client.id.len();
        ensure!((1..=u16::MAX.into()).contains(&id_bytes), "a client id has {id_bytes} bytes");
        let earlier = self.places.insert(session.client.id.clone(), self.sessions.len());
        ensure!(earlier.is_none(), "it has two sessions for {:?}", session.client.id);
        self.sessions.push(session);
        Ok(())
    }

    pub fn has_session(&self, client_id: &str) -> bool {
        self.places.contains_key(client_id)
    }

    fn session(&mut self, client_id: &str) -> Option<&mut Session> {
        let place = self.places.get(client_id);
        self.orphans += u64::from(place.is_none());
        place.map(|&place| &mut self.sessions[place])
    }

    /// `flags` are as in a SUBSCRIBE, with the QoS.
    pub fn add_subscription(
        &mut self,
        client_id: &str,
        filter: String,
        flags: u8,
        id: u32,
    ) -> Result<()> {
        ensure!(
            flags & 0b11 != 3 && id as usize <= MAX_BODY_BYTES,
            "a subscription's options are invalid"
        );
        let options = Options::new(flags & 0b11, flags & 0b100 != 0, flags & 0b1000 != 0, id);
        self.session(client_id)
            .into_iter()
            .for_each(|it| it.subscriptions.push((filter.clone(), options)));
        Ok(())
    }

    pub fn add_entry(&mut self, client_id: &str, entry: Entry, direction: u8) -> Result<()> {
        let Entry { qos, state, subscription_id, .. } = entry;
        ensure!(
            qos <= 2
                && state <= LAST_STATE
                && direction <= 1
                && subscription_id as usize <= MAX_BODY_BYTES,
            "the state of a queued message is invalid"
        );
        if let Some(session) = self.session(client_id) {
            if direction == 0 { &mut session.incoming } else { &mut session.outgoing }.push(entry);
        }
        Ok(())
    }

    pub fn add_message(&mut self, id: u64, message: Message) -> Result<()> {
        ensure!(message.qos <= 2 && message.topic.len() <= u16::MAX.into(), "a message is invalid");
        self.messages.insert(id, message);
        Ok(())
    }
}

/// Those of a message's properties that its subscribers get unchanged, both in their wire form.
pub fn forwarded(encoded: &[u8]) -> Result<Vec<u8>> {
    let all = Properties::of_message(encoded).ok().context("a message's properties are invalid")?;
    let mut kept = Vec::new();
    for property in all.iter() {
        let is_of_one_hop = matches!(
            property,
            Property::MessageExpiry(_) | Property::TopicAlias(_) | Property::SubscriptionId(_)
        );
        if !is_of_one_hop {
            property.append_to(&mut kept);
        }
    }
    Ok(kept)
}
