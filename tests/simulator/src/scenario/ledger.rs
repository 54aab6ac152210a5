//! The judge: all that has been published, who is owed it, and who has had it.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_ipc::Instant;
use bulkhead_mqtt::QoS;

use crate::reference::{Rights, matches};

const NUMBER_BYTES: usize = 4;

/// The number with which a payload begins.
pub fn number_of(payload: &[u8]) -> Option<usize> {
    payload.first_chunk::<NUMBER_BYTES>().map(|&it| u32::from_be_bytes(it) as usize)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Open,
    Acknowledged,
    /// The first time that it was sent.
    Refused,
    /// It may go out, once.
    Will,
    /// Its connection was accepted and has died, so it must go out. It does so before the CONNACK
    /// of its client's next connection, and so before that client's posts from this number on.
    DueWill {
        before: usize,
    },
}

impl Fate {
    pub fn is_will(self) -> bool {
        matches!(self, Self::Will | Self::DueWill { .. })
    }
}

/// Its number is its place in the ledger, and so in the order of publishing.
#[derive(Debug)]
pub struct Post {
    pub author: String,
    pub topic: String,
    pub qos: QoS,
    pub retain: bool,
    pub filler_bytes: usize,
    pub is_allowed: bool,
    pub fate: Fate,
    pub sent_at: Instant,
    /// It was sent again under MQTT 5, where its refusal may have been lost while later ones passed.
    pub may_be_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Subscription,
    Group,
    Replay,
    /// It is owed the retained messages, and nothing else.
    Retained,
}

/// A session, a group or a replay.
#[derive(Debug)]
pub struct Reader {
    name: String,
    source: Source,
    is_persistent: bool,
    rights: Rights,
    filters: Vec<(String, QoS)>,
    /// The first number that it is owed.
    since: Option<usize>,
    /// It is owed only what came before something that it has had.
    has_ended: bool,
    had: BTreeSet<usize>,
    had_for_good: BTreeSet<usize>,
    /// On which connection it last had each message.
    had_on: BTreeMap<usize, usize>,
    /// By the author, and the QoS as published and as granted.
    latest: BTreeMap<(String, QoS, QoS), usize>,
    retained: BTreeMap<String, usize>,
}

impl Reader {
    fn granted(&self, post: &Post) -> Option<QoS> {
        let matching = self.filters.iter().filter(|(filter, _)| matches(filter, &post.topic));
        let qos = matching.map(|(_, qos)| post.qos.min(*qos)).max();
        qos.filter(|_| post.is_allowed && self.rights.may_read(&post.topic))
    }

    /// A clean session may be gone along with the will's own connection.
    fn is_owed_will(&self, number: usize, post: &Post) -> bool {
        matches!(post.fate, Fate::DueWill { .. })
            && self.is_persistent
            && !self.has_ended
            && self.since.is_some_and(|since| since <= number)
            && !self.had.contains(&number)
            && self.granted(post) > Some(QoS::AtMostOnce)
    }

    fn is_owed(&self, number: usize, post: &Post) -> bool {
        if post.fate.is_will() {
            return self.is_owed_will(number, post);
        }
        let Some(qos) = self.granted(post).filter(|_| post.fate == Fate::Acknowledged) else {
            return false;
        };
        if self.source == Source::Retained {
            return !self.has_ended
                && self.retained.get(&post.topic).is_none_or(|&had| had < number);
        }
        let is_overtaken =
            || self.latest.get(&(post.author.clone(), post.qos, qos)) > Some(&number);
        qos > QoS::AtMostOnce
            && self.since.is_some_and(|since| since <= number)
            && !self.had.contains(&number)
            && (!self.has_ended || (is_overtaken() && !post.may_be_late))
    }
}

/// A message as a client gets it.
pub struct Arrival<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub qos: QoS,
    pub retain: bool,
    /// Counts the client's connections.
    pub connection: usize,
}

#[derive(Default)]
pub struct Ledger {
    /// The posts below this number came before a restart that may have found a failed write landed.
    pub doubtful_refusals: usize,
    /// A will below this number may have reached clean sessions just before its shard restarted, and
    /// so before the store knew of that.
    pub repeatable_wills: usize,
    pub posts: Vec<Post>,
    pub deliveries: usize,
    readers: Vec<Reader>,
    /// The numbers of the wills that are due.
    due_wills: Vec<usize>,
    /// The posts below this number may have met a failing disk.
    before_disk_failure: usize,
}

impl Ledger {
    pub fn post(&mut self, post: Post) -> usize {
        self.posts.push(post);
        self.posts.len() - 1
    }

    pub fn payload(&self, number: usize) -> Vec<u8> {
        let filler = (0..self.posts[number].filler_bytes).map(|at| (at / 7 + number) as u8);
        (number as u32).to_be_bytes().into_iter().chain(filler).collect()
    }

    /// The reader of that name, which is new unless one goes on.
    pub fn reader(
        &mut self,
        name: &str,
        source: Source,
        is_persistent: bool,
        rights: &Rights,
        filters: &[(String, QoS)],
    ) -> usize {
        self.readers.iter().position(|it| it.name == name && !it.has_ended).unwrap_or_else(|| {
            self.readers.push(Reader {
                name: name.into(),
                source,
                is_persistent,
                rights: rights.clone(),
                filters: filters.into(),
                since: (source == Source::Replay).then_some(0),
                has_ended: false,
                had: BTreeSet::new(),
                had_for_good: BTreeSet::new(),
                had_on: BTreeMap::new(),
                latest: BTreeMap::new(),
                retained: BTreeMap::new(),
            });
            self.readers.len() - 1
        })
    }

    pub fn confirm(&mut self, reader: usize) {
        self.readers[reader].since.get_or_insert(self.posts.len());
    }

    pub fn end(&mut self, reader: usize) {
        self.readers[reader].has_ended = true;
    }

    /// A connection that ends while the disk fails has its will sent to live subscribers at once,
    /// and again when the disk works, unless its client is back by then.
    pub fn note_disk_failure(&mut self) {
        self.before_disk_failure = self.posts.len();
        self.due_wills.drain(..).for_each(|number| self.posts[number].fate = Fate::Will);
    }

    pub fn expect_will(&mut self, number: usize) {
        if number < self.before_disk_failure {
            return;
        }
        self.posts[number].fate = Fate::DueWill { before: self.posts.len() };
        self.due_wills.push(number);
    }

    pub fn has_arrived(&self, number: usize) -> bool {
        self.readers.iter().any(|reader| reader.had.contains(&number))
    }

    pub fn deliver(&mut self, reader: usize, arrival: Arrival<'_>) {
        let Arrival { topic, payload, qos, retain, connection } = arrival;
        let is_genuine = |&it: &usize| {
            it < self.posts.len() && self.posts[it].topic == topic && self.payload(it) == payload
        };
        let number = number_of(payload)
            .filter(is_genuine)
            .unwrap_or_else(|| panic!("nobody has published this on {topic}"));
        let (post, reader) = (&self.posts[number], &mut self.readers[reader]);
        let name = reader.name.clone();
        let accuse =
            |what: &str| -> ! { panic!("{name} has got message {number} {what}: {post:?}") };
        let Some(granted) = reader.granted(post) else { accuse("against the rules") };
        self.deliveries += 1;
        if post.fate.is_will() {
            let may_repeat = number < self.before_disk_failure
                || (number < self.repeatable_wills && !reader.is_persistent);
            if !reader.had.insert(number) && qos == QoS::ExactlyOnce && !may_repeat {
                accuse("twice");
            }
            return;
        }
        if retain {
            reader.retained.insert(topic.into(), number);
            return if post.retain {
            } else {
                accuse("as a retained one")
            };
        }
        let is_covered = reader.since.is_some_and(|since| since <= number);
        if qos > post.qos || (is_covered && reader.source == Source::Subscription && qos != granted)
        {
            accuse("at the wrong QoS");
        }
        // A publisher sends only QoS 1 twice, and the log takes nothing else twice.
        let is_once =
            if reader.source == Source::Replay { post.qos } else { qos } == QoS::ExactlyOnce;
        if (is_once || post.qos == QoS::AtMostOnce) && !reader.had_for_good.insert(number) {
            accuse("twice");
        }
        // A publisher's repeat at QoS 2 has no effect, whatever QoS the subscriber has asked for. A
        // shard itself sends a message again only on a new connection, to a group, or when a failing
        // disk has not taken the subscriber's acknowledgement.
        let may_repeat = qos == QoS::AtLeastOnce && number < self.before_disk_failure;
        if post.qos == QoS::ExactlyOnce
            && reader.source == Source::Subscription
            && reader.had_on.insert(number, connection) == Some(connection)
            && !may_repeat
        {
            accuse("twice on one connection");
        }
        // What a session gets at QoS 0 does not wait in its queue.
        if qos > QoS::AtMostOnce {
            let is_overtaken = |&&will: &&usize| {
                let it = &self.posts[will];
                matches!(it.fate, Fate::DueWill { before } if before <= number)
                    && it.author == post.author
                    && reader.is_owed_will(will, it)
            };
            if let Some(will) = self.due_wills.iter().find(is_overtaken) {
                accuse(&format!("before the will {will} of an earlier connection"));
            }
        }
        // In a group, QoS 2 waits for its member, and QoS 0 for nobody.
        let has_order = reader.source != Source::Group || post.qos == QoS::AtLeastOnce;
        if reader.had.insert(number) && is_covered && has_order && !post.may_be_late {
            let before = reader.latest.insert((post.author.clone(), post.qos, granted), number);
            if let Some(before) = before.filter(|&before| before > number) {
                accuse(&format!("after message {before}"));
            }
        }
    }

    /// Names an acknowledged message or a will that somebody is still owed, among those that it `counts`.
    pub fn debt(&self, counts: impl Fn(&Post) -> bool) -> Option<String> {
        self.readers.iter().find_map(|reader| {
            let (number, post) = self.posts.iter().enumerate().find(|(number, post)| {
                // The cheap tests come first.
                let has_had = reader.source != Source::Retained && reader.had.contains(number);
                !has_had && counts(post) && reader.is_owed(*number, post)
            })?;
            Some(format!("{} has not got message {number}: {post:?}", reader.name))
        })
    }

    pub fn check_refusals(&self) {
        let certain = self.posts.iter().enumerate().skip(self.doubtful_refusals);
        for (number, post) in certain.filter(|(_, post)| post.fate == Fate::Refused) {
            if let Some(reader) = self.readers.iter().find(|reader| reader.had.contains(&number)) {
                panic!("{} has got message {number}, which was refused: {post:?}", reader.name);
            }
        }
    }
}
