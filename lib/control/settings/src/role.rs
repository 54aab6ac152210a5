//! Roles: who has one, and what it allows.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_topic::{Names, has_placeholder, overlaps};
use serde::{Deserialize, Serialize};

use crate::{Chain, Login, Mark};

pub const DEFAULT_SHARE_PERCENT: u8 = 25;
/// For `backend`, whose one identity works for the whole fleet.
pub const BACKEND_SHARE_PERCENT: u8 = 80;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    /// See [`Login::of_member`]. A final `*` matches any ending.
    pub members: Vec<String>,
    pub client_id: ClientIdRule,
    /// Topic filters, in which `{id}` and `{client_id}` stand for the client's names.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Wins over both.
    pub deny: Vec<String>,
    /// For each persistent session. `None` leaves only the identity's share as a bound.
    pub max_queued_messages: Option<u32>,
    pub max_queued_bytes: Option<u64>,
    pub when_queue_full: QueueFull,
    pub limits: Limits,
    pub authorities: Authorities,
    pub when_denied: WhenDenied,
    /// How much an identity may hold of what the others have left of a resource: 1 to 100.
    pub share_percent: u8,
    /// The roles whose shared groups this one joins. See [`group_owner`].
    pub groups_with: Vec<String>,
    /// As `deny`, each in one direction.
    pub deny_publish: Vec<String>,
    pub deny_subscribe: Vec<String>,
    pub wide_filters: WideFilters,
    /// With one, its members count only on the listeners whose own role has the same.
    pub realm: Option<String>,
}

impl Role {
    /// What takes the place of a role that new settings lack.
    pub fn without_rights() -> Self {
        Self {
            name: String::new(),
            members: Vec::new(),
            client_id: ClientIdRule::Identity,
            publish: Vec::new(),
            subscribe: Vec::new(),
            deny: Vec::new(),
            max_queued_messages: Some(1),
            max_queued_bytes: None,
            when_queue_full: QueueFull::DropOldest,
            limits: Limits::default(),
            authorities: Authorities::Any,
            when_denied: WhenDenied::Close,
            share_percent: DEFAULT_SHARE_PERCENT,
            groups_with: Vec::new(),
            deny_publish: Vec::new(),
            deny_subscribe: Vec::new(),
            wide_filters: WideFilters::Refuse,
            realm: None,
        }
    }

    pub fn may_publish(&self, names: Names, topic: &str) -> bool {
        self.publish.iter().any(|rule| names.is_granted(rule, topic))
            && !self.deny.iter().chain(&self.deny_publish).any(|rule| names.is_denied(rule, topic))
    }

    pub fn may_subscribe(&self, names: Names, filter: &str) -> bool {
        match self.wide_filters {
            WideFilters::Refuse => self.may_read(names, filter),
            WideFilters::Narrow => self.may_read_some(names, filter),
        }
    }

    /// Whether the filter overlaps `subscribe`, and no denial covers it.
    pub fn may_read_some(&self, names: Names, filter: &str) -> bool {
        self.subscribe.iter().any(|rule| overlaps(rule, Some(names), filter))
            && !self.denies(names, filter)
    }

    /// `topic` is a filter or a name.
    pub fn may_read(&self, names: Names, topic: &str) -> bool {
        self.subscribe.iter().any(|rule| names.is_granted(rule, topic))
            && !self.denies(names, topic)
    }

    /// Whether a message on `topic` is for this client in particular, and not for its whole role.
    pub fn is_meant_for(&self, names: Names, topic: &str) -> bool {
        self.subscribe.iter().any(|rule| has_placeholder(rule) && names.is_granted(rule, topic))
    }

    /// Whether it is kept from reading all of `topic`.
    pub fn denies(&self, names: Names, topic: &str) -> bool {
        self.read_denials().any(|rule| names.is_denied(rule, topic))
    }

    pub fn read_denials(&self) -> impl Iterator<Item = &String> {
        self.deny.iter().chain(&self.deny_subscribe)
    }

    /// Whether the members of both count on some listener, so that they cannot have one in common.
    pub fn competes_with(&self, other: &Self) -> bool {
        self.realm.is_none() || other.realm.is_none() || self.realm == other.realm
    }

    pub fn allows_any_client_id(&self, login: Login) -> bool {
        self.client_id == ClientIdRule::Any || login == Login::Anonymous
    }

    pub fn allows_client_id(&self, login: Login, Names { identity, client_id }: Names) -> bool {
        self.allows_any_client_id(login) || client_id.is_empty() || client_id == identity
    }
}

/// `None` leaves only the bounds of the protocol and the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// These two are for each connection.
    pub messages_per_second: Option<u32>,
    pub bytes_per_second: Option<u32>,
    /// For each session.
    pub subscriptions: Option<u32>,
    /// For each identity.
    pub retained_messages: Option<u32>,
    /// How long a session outlasts its connection.
    pub session_expiry_s: Option<u32>,
    pub topic_bytes: Option<u32>,
    pub topic_levels: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientIdRule {
    /// The client id must be the identity, or empty.
    Identity,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueFull {
    DropOldest,
    /// Refuse the publish.
    Refuse,
    /// Refuse the publish if it [is meant for](Role::is_meant_for) that client. Otherwise end the
    /// session whole, so that one laggard does not stop a topic that many hear.
    EndSession,
}

impl QueueFull {
    /// As the settings write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DropOldest => "drop-oldest",
            Self::Refuse => "refuse",
            Self::EndSession => "end-session",
        }
    }
}

/// What becomes of a message above QoS 0 that a client of MQTT 3.1.1 may not publish. That
/// version has no code for a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WhenDenied {
    /// The connection is closed, and the message is not acknowledged.
    Close,
    /// It is acknowledged and dropped.
    Drop,
}

/// What becomes of a filter that only overlaps `subscribe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WideFilters {
    Refuse,
    /// It is granted, and brings only what the role may read.
    Narrow,
}

/// Whose certificates may have a role.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authorities {
    /// Those of every trusted authority.
    Any,
    /// Those that one of these has signed itself. An intermediate below it may be somebody else's.
    Directly(Vec<Mark>),
    /// Those whose chain passes through one of these.
    Under(Vec<Mark>),
}

impl Authorities {
    pub fn vouch_for(&self, chain: &Chain) -> bool {
        match self {
            Self::Any => true,
            Self::Directly(marks) => chain.authorities.first().is_some_and(|it| marks.contains(it)),
            Self::Under(marks) => chain.authorities.iter().any(|it| marks.contains(it)),
        }
    }

    pub fn marks(&self) -> &[Mark] {
        match self {
            Self::Any => &[],
            Self::Directly(marks) | Self::Under(marks) => marks,
        }
    }
}

/// The role whose names for shared groups `role` uses: the end of its chain of `groups_with`.
/// In valid settings, all of a role's entries lead to the same one.
pub fn group_owner<'a>(roles: &'a [Role], role: &'a Role) -> &'a Role {
    let next = |role: &&Role| {
        let name = role.groups_with.first()?;
        roles.iter().find(|other| other.name == *name)
    };
    core::iter::successors(Some(role), next).take(roles.len()).last().unwrap_or(role)
}

pub(crate) fn role_naming(
    roles: &[Role],
    realm: Option<&str>,
    login: Login,
    identity: &str,
) -> Option<u8> {
    let login = if login == Login::Both { Login::Password } else { login };
    let closeness = |member: &String| {
        let (_, name) = Some(Login::of_member(member)).filter(|(kind, _)| *kind == login)?;
        match name.strip_suffix('*') {
            Some(prefix) => identity.starts_with(prefix).then_some(prefix.len()),
            None => (name == identity).then_some(usize::MAX),
        }
    };
    let matches = (0..=u8::MAX).zip(roles);
    let matches =
        matches.filter(|(_, role)| role.realm.is_none() || role.realm.as_deref() == realm);
    let matches = matches.filter_map(|(index, role)| {
        Some((role.members.iter().filter_map(closeness).max()?, index))
    });
    matches.max().map(|(_, index)| index)
}
