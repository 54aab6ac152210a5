//! A model client. It does what MQTT asks of one, connects again whenever it must, and tells the
//! ledger all that it sends and gets.

mod reading;
mod writing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_mqtt::{
    ConnAck, Connect, Notice, Packet, PacketId, Property, QoS, Reason, Version, Will,
};
use rustls::ClientConfig;
use rustls::version::{TLS12, TLS13};
use writing::Flight;

use super::cast::Part;
use super::ledger::{Fate, Ledger, Source};
use super::network::Network;
use super::operator::Operator;
use super::stream::{Farewell, Stream};
use crate::chance::Dice;
use crate::reference::Rights;
use crate::site::{PASSWORD, SITE, USER};

const KEEP_ALIVE_S: u16 = 10;
const PING_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
/// Longer than all jumps of the clock together.
const LIFETIME_S: u32 = 2000 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Work,
    /// Finish what is under way.
    Settle,
    /// Disconnect, come back with a clean session, and clear the retained message.
    Leave,
    Tidy,
    Gone,
}

/// What a client can reach.
pub struct Surroundings<'a> {
    pub network: &'a mut Network,
    pub ledger: &'a mut Ledger,
    pub now: Instant,
}

struct Connection {
    stream: Stream,
    partial: Vec<u8>,
    is_accepted: bool,
    is_subscribing: bool,
    heard_at: Instant,
    ping_at: Instant,
    aliases: BTreeMap<u16, String>,
    /// The number of its will, and whether that is sure to go out at once when the connection dies.
    will: Option<(usize, bool)>,
    /// For each unanswered ping, whether somebody had got that will before it was sent.
    pings: VecDeque<bool>,
}

pub struct Client {
    pub part: Part,
    pub goal: Goal,
    /// It reads nothing until then.
    pub is_deaf_until: Instant,
    pub connections: usize,
    pub lost_pubrecs: usize,
    pub ended_sessions: usize,
    /// Since then it has been a bystander, which nothing may refuse, close or keep waiting.
    protected_since: Option<Instant>,
    rights: Rights,
    tls: Arc<ClientConfig>,
    connection: Option<Connection>,
    /// When it next connects or publishes.
    due: Instant,
    has_session: bool,
    is_subscribed: bool,
    reader: Option<usize>,
    flights: VecDeque<Flight>,
    unreleased: BTreeSet<PacketId>,
    /// How many messages it has under way at most, in each direction.
    window: u16,
    operator: Option<Operator>,
    /// When an operator that is a bystander sent the request that is still unanswered.
    asked_at: Option<Instant>,
    dice: Dice,
}

impl Client {
    pub fn new(part: Part, goal: Goal, mut dice: Dice) -> Self {
        let certificate = Some(part.identity).filter(|it| ![USER, "gateway"].contains(it));
        let tls = SITE.tls(certificate, if part.has_old_tls { &TLS12 } else { &TLS13 }, &mut dice);
        Self {
            goal,
            is_deaf_until: Instant::ZERO,
            connections: 0,
            lost_pubrecs: 0,
            ended_sessions: 0,
            protected_since: None,
            rights: Rights::of(part.identity),
            tls: tls.expect("the site's own keys work"),
            connection: None,
            due: Instant::ZERO,
            has_session: false,
            is_subscribed: false,
            reader: None,
            flights: VecDeque::new(),
            unreleased: BTreeSet::new(),
            window: dice.pick(if part.sends_bulk { &[20, 100] } else { &[1, 3, 20, 100] }),
            operator: (part.identity == "operator").then(Operator::default),
            asked_at: None,
            part,
            dice,
        }
    }

    pub fn is_subscribed(&self) -> bool {
        self.is_subscribed
    }

    pub fn protect(&mut self, now: Instant) {
        self.protected_since = Some(now);
    }

    /// Since when a bystander has waited, and for what. A newcomer may have to try more than once.
    pub fn oldest_wait(&self) -> Option<(Instant, &'static str)> {
        let login = self.protected_since.filter(|_| !self.is_subscribed);
        let acknowledgement = self.flights.front().map(|flight| flight.sent_at);
        let waits = [
            (login, "its login"),
            (acknowledgement, "an acknowledgement"),
            (self.asked_at, "a status"),
        ];
        waits.into_iter().filter_map(|(since, what)| Some((since?, what))).min()
    }

    /// Connected, with nothing under way.
    pub fn is_at_rest(&self) -> bool {
        let is_ready = |it: &Connection| it.is_accepted && !it.is_subscribing;
        self.connection.as_ref().is_some_and(is_ready)
            && self.flights.is_empty()
            && self.unreleased.is_empty()
            && self.asked_at.is_none()
    }

    /// Says when it next has something to do by itself.
    pub fn step(&mut self, around: &mut Surroundings<'_>) -> Option<Instant> {
        let now = around.now;
        if self.connection.is_some() && now >= self.is_deaf_until {
            self.read(around);
        }
        let stays_away = self.goal == Goal::Gone
            || (self.goal == Goal::Work && self.part.hoards && self.is_subscribed);
        match &self.connection {
            None if stays_away => return None,
            None if now >= self.due => self.connect(around),
            None => {}
            Some(it) if it.stream.has_ended || now >= it.heard_at + GIVE_UP_AFTER => {
                self.hang_up(Farewell::Reset, around)
            }
            Some(it) if !it.is_accepted => {}
            Some(_)
                if stays_away
                    || self.goal == Goal::Leave
                    || (self.goal == Goal::Tidy && self.is_at_rest()) =>
            {
                self.disconnect(around);
            }
            Some(it) if now >= it.ping_at => self.ping(now, around.ledger),
            Some(_) => self.publish_more(around),
        }
        let Some(connection) = &mut self.connection else { return Some(self.due) };
        connection.stream.flush(around.network);
        let timers =
            [self.due, self.is_deaf_until, connection.ping_at, connection.heard_at + GIVE_UP_AFTER];
        timers.into_iter().filter(|&at| at > now).min()
    }

    pub fn hang_up(&mut self, farewell: Farewell, around: &mut Surroundings<'_>) {
        let Some(connection) = self.connection.take() else { return };
        let is_established = self.protected_since.is_some() && self.is_subscribed;
        assert!(!is_established, "{} has lost its connection", self.part.client_id);
        if let (Some((will, true)), true) = (connection.will, connection.is_accepted) {
            around.ledger.expect_will(will);
        }
        connection.stream.close(farewell, around.network, around.now);
        self.due = around.now + self.dice.micros(1000..300_000);
        if !self.part.is_persistent {
            self.forget_session(around.ledger);
        }
    }

    fn forget_session(&mut self, ledger: &mut Ledger) {
        (self.flights, self.unreleased, self.is_subscribed, self.has_session) = Default::default();
        if let Some(reader) = self.reader.take().filter(|_| self.part.source != Source::Group) {
            ledger.end(reader);
        }
    }

    fn disconnect(&mut self, around: &mut Surroundings<'_>) {
        self.send(Packet::Disconnect(Notice::default()));
        // The will may still go out, as the DISCONNECT may be lost.
        self.connection.as_mut().expect("it is connected").will = None;
        if self.goal == Goal::Leave {
            (self.goal, self.part.is_persistent) = (Goal::Tidy, false);
        } else if self.goal == Goal::Tidy {
            self.goal = Goal::Gone;
        }
        self.hang_up(Farewell::Orderly, around);
    }

    fn send(&mut self, packet: Packet<'_>) {
        let connection = self.connection.as_mut().expect("it is connected");
        connection.stream.send(&packet.to_vec(self.part.version));
    }

    fn ping(&mut self, now: Instant, ledger: &Ledger) {
        self.send(Packet::PingReq);
        let connection = self.connection.as_mut().expect("it is connected");
        connection.ping_at = now + PING_AFTER;
        connection.pings.push_back(connection.will.is_some_and(|(it, _)| ledger.has_arrived(it)));
        if self.dice.one_in(4) {
            connection.stream.refresh_keys();
        }
    }

    fn connect(&mut self, around: &mut Surroundings<'_>) {
        self.connections += 1;
        self.connection = Some(Connection {
            stream: Stream::open(
                self.part.listener,
                self.part.has_ipv6,
                &self.tls,
                around.network,
                &mut self.dice,
            ),
            partial: Vec::new(),
            is_accepted: false,
            is_subscribing: false,
            heard_at: around.now,
            ping_at: around.now + PING_AFTER,
            aliases: BTreeMap::new(),
            will: None,
            pings: VecDeque::new(),
        });
        let Part { is_persistent, version, identity, ref client_id, folder, .. } =
            self.part.clone();
        let topic = format!("devices/{folder}/will");
        // Only at QoS 2 does it show when a will has gone out twice.
        let qos = [QoS::ExactlyOnce, QoS::AtLeastOnce][self.connections % 2];
        let has_will = self.goal == Goal::Work && self.dice.one_in(2);
        let delay_s = self.dice.pick(&[0, 1, 3]);
        let will = (has_will && self.rights.may_publish(&topic)).then(|| {
            let number = self.post(&topic, qos, 0, around);
            around.ledger.posts[number].fate = Fate::Will;
            // A delay ends with the session, and the next connection to the session may cancel the will.
            let is_prompt = version == Version::V3 || !is_persistent || delay_s == 0;
            self.connection.as_mut().expect("it is connected").will = Some((number, is_prompt));
            around.ledger.payload(number)
        });
        let delay = [Property::WillDelay(delay_s)];
        let properties = [
            Property::SessionExpiry(if is_persistent {
                self.dice.pick(&[LIFETIME_S, u32::MAX])
            } else {
                0
            }),
            Property::ReceiveMaximum(self.window.try_into().expect("it is not zero")),
            Property::TopicAliasMaximum(self.dice.pick(&[0, 2, 100])),
        ];
        self.send(Packet::Connect(Connect {
            version,
            client_id,
            clean_session: !is_persistent,
            keep_alive_s: KEEP_ALIVE_S,
            will: will.as_ref().map(|payload| Will {
                topic: &topic,
                payload,
                qos,
                retain: false,
                properties: delay[..].into(),
            }),
            user_name: (identity == USER).then_some(USER),
            password: (identity == USER).then_some(PASSWORD),
            properties: properties[..].into(),
            ..Connect::default()
        }));
    }

    fn take_answer(&mut self, answer: ConnAck<'_>, around: &mut Surroundings<'_>) {
        let name = &self.part.client_id;
        if answer.reason.is_failure() {
            let is_passing = [Reason::ServerUnavailable, Reason::ServerBusy, Reason::QuotaExceeded];
            assert!(
                is_passing.contains(&answer.reason),
                "{name} was turned away: {}",
                answer.reason
            );
            return self.hang_up(Farewell::Orderly, around);
        }
        assert!(!answer.session_present || self.part.is_persistent, "{name} has an old session");
        if self.has_session && !answer.session_present {
            assert!(self.part.may_be_ended, "the session of {name} is lost");
            self.ended_sessions += 1;
            self.forget_session(around.ledger);
        }
        self.has_session = self.part.is_persistent;
        self.connection.as_mut().expect("it is connected").is_accepted = true;
        if self.goal == Goal::Tidy {
            return self.clear_retained(around.now);
        }
        if !self.is_subscribed || self.dice.one_in(4) {
            self.subscribe(around.ledger);
        }
        self.send_again(around.ledger);
    }
}
