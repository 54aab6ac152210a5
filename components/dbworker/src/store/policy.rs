//! What the present settings say about a stored session, whether its client is there or not.

use alloc::rc::Rc;

use bulkhead_settings::{
    BACKEND_SHARE_PERCENT, DEFAULT_LINK_SHARE_PERCENT, Login, QueueFull, Role, StoreSettings,
    WideFilters, group_owner,
};
use bulkhead_topic::{Names, covers, overlaps};

use crate::store::columns::Size;
use crate::store::key;

/// Which role a session has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// An index into the settings' roles.
    Role(u8),
    /// A bridge or an export. No role's rules or limits apply to it.
    Link,
    /// No listener would let its client in.
    WithoutRights,
    /// It could have one of several, so it gets the terms under which it loses nothing.
    Unknown,
}

impl Standing {
    /// `port` is that of the listener by which its client last came, or zero.
    pub fn resolve(settings: &StoreSettings, key: &[u8], port: u16) -> Self {
        if key::is_link(key) {
            return Self::Link;
        }
        let Some((login, names)) = key::client(key) else {
            let name = key::group_role(key);
            let mut roles = (0..=u8::MAX).zip(&settings.roles);
            let found = roles.find(|(_, role)| Some(role.name.as_str()) == name);
            return found.map_or(Self::Unknown, |(index, _)| Self::Role(index));
        };
        let Some(login) = Login::from_number(login) else { return Self::Unknown };
        let mut roles = settings.roles_of(login, Some(port), names.identity);
        match roles.next() {
            None => Self::WithoutRights,
            Some(first) if roles.all(|role| role == first) => Self::Role(first),
            Some(_) => Self::Unknown,
        }
    }
}

pub struct Policy {
    pub settings: Rc<StoreSettings>,
    pub standing: Standing,
    pub key: Rc<[u8]>,
}

impl Policy {
    pub fn role(&self) -> Option<&Role> {
        match self.standing {
            Standing::Role(index) => self.settings.roles.get(usize::from(index)),
            Standing::Link | Standing::WithoutRights | Standing::Unknown => None,
        }
    }

    pub fn is_operator(&self) -> bool {
        self.standing == Standing::Role(self.settings.operator_role)
    }

    pub fn share_percent(&self) -> u8 {
        if self.standing == Standing::Link {
            let name = self.names().map_or("", |names| names.identity);
            let link = self.settings.links.named(name);
            return link.map_or(DEFAULT_LINK_SHARE_PERCENT, |link| link.share_percent);
        }
        self.role().map_or(BACKEND_SHARE_PERCENT, |role| role.share_percent)
    }

    pub fn limit(&self) -> Size {
        let Some(role) = self.role() else { return Size::UNLIMITED };
        let messages = role.max_queued_messages.map_or(u64::MAX, u64::from);
        Size { messages, bytes: role.max_queued_bytes.unwrap_or(u64::MAX) }
    }

    pub fn when_full(&self) -> QueueFull {
        self.role().map_or(QueueFull::Refuse, |role| role.when_queue_full)
    }

    /// As [`Self::when_full`], but a message that is meant for this client is refused.
    pub fn when_full_for(&self, topic: &str) -> QueueFull {
        let is_meant_for_it = |role: &Role| match self.names() {
            Some(names) => role.is_meant_for(names, topic),
            None => role.subscribe.iter().any(|it| it.contains('{') && overlaps(it, None, topic)),
        };
        match self.when_full() {
            QueueFull::EndSession if self.role().is_some_and(is_meant_for_it) => QueueFull::Refuse,
            other => other,
        }
    }

    /// Whether it may read a topic, or at least one of the topics that a filter matches.
    pub fn may_read_any(&self, filter: &str) -> bool {
        let names = self.names();
        let denies = |rule: &str| match names {
            Some(names) => names.is_denied(rule, filter),
            None => !rule.contains('{') && covers(rule, filter),
        };
        self.has_reader(|role| {
            role.subscribe.iter().any(|rule| overlaps(rule, names, filter))
                && !role.read_denials().any(|rule| denies(rule))
        })
    }

    /// Whether it may read every topic that the filter matches.
    pub fn may_read_all(&self, filter: &str) -> bool {
        self.has_reader(|role| self.reads_all(role, filter))
    }

    /// Whether it may have been granted the filter without the right to all that this matches.
    pub fn is_narrowed(&self, filter: &str) -> bool {
        let narrows = |role: &Role| role.wide_filters == WideFilters::Narrow;
        self.settings.roles.iter().any(narrows)
            && self.has_reader(|role| narrows(role) && !self.reads_all(role, filter))
    }

    fn reads_all(&self, role: &Role, filter: &str) -> bool {
        let grants = |rule: &str| match self.names() {
            Some(names) => names.is_granted(rule, filter),
            None => covers(rule, filter),
        };
        role.subscribe.iter().any(|rule| grants(rule))
            && !role.read_denials().any(|rule| overlaps(rule, None, filter))
    }

    /// Asks its role, and for a group also each role that can join it.
    fn has_reader(&self, may_read: impl Fn(&Role) -> bool) -> bool {
        let Some(own) = self.role() else {
            return matches!(self.standing, Standing::Link | Standing::Unknown);
        };
        let roles = &self.settings.roles;
        let can_join = |role: &&Role| group_owner(roles, role).name == own.name;
        may_read(own) || (key::is_group(&self.key) && roles.iter().filter(can_join).any(may_read))
    }

    /// A group has none.
    fn names(&self) -> Option<Names<'_>> {
        key::client(&self.key).map(|(_, names)| names)
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_settings::BrokerListener;

    use super::*;

    const PUMP: &[u8] = b"\x01\x04pumppump";

    #[test]
    fn a_role_comes_from_its_members_then_from_the_port_and_is_never_guessed() {
        let listener = |role| BrokerListener { role, ..BrokerListener::default() };
        let mut settings = StoreSettings::default();
        assert_eq!(Standing::resolve(&settings, PUMP, 1), Standing::WithoutRights);
        settings.listeners = vec![(1, listener(4))];
        assert_eq!(Standing::resolve(&settings, PUMP, 0), Standing::Role(4));
        settings.listeners.push((2, listener(5)));
        assert_eq!(Standing::resolve(&settings, PUMP, 2), Standing::Role(5));
        assert_eq!(Standing::resolve(&settings, PUMP, 0), Standing::Unknown);
        settings.roles = vec![Role { members: vec!["pu*".into()], ..Role::without_rights() }];
        assert_eq!(Standing::resolve(&settings, PUMP, 2), Standing::Role(0));
    }

    #[test]
    fn a_filter_may_be_readable_wholly_in_part_or_not_at_all() {
        let subscribe = vec!["own/{id}/#".into(), "fleet/#".into()];
        let role =
            Role { subscribe, deny: vec!["fleet/secret/#".into()], ..Role::without_rights() };
        let settings = Rc::new(StoreSettings { roles: vec![role], ..StoreSettings::default() });
        let policy = Policy { settings, standing: Standing::Role(0), key: PUMP.into() };
        let readable = |filter| (policy.may_read_any(filter), policy.may_read_all(filter));
        for filter in ["own/pump/+", "own/pump", "fleet/all"] {
            assert_eq!(readable(filter), (true, true), "{filter}");
        }
        for filter in ["own/+/x", "#", "fleet/#"] {
            assert_eq!(readable(filter), (true, false), "{filter}");
        }
        for filter in ["own/fan/#", "own", "fleet/secret/+", "$SYS/#"] {
            assert_eq!(readable(filter), (false, false), "{filter}");
        }
    }

    #[test]
    fn a_group_queues_what_any_role_that_can_join_it_may_read() {
        let role = |name: &str| Role {
            name: name.into(),
            subscribe: vec![name.into()],
            ..Role::without_rights()
        };
        let roles = vec![
            role("owner"),
            Role { groups_with: vec!["owner".into()], ..role("guest") },
            role("other"),
        ];
        let settings = Rc::new(StoreSettings { roles, ..StoreSettings::default() });
        let key = &b"\xff\x01$share/g/#\0owner"[..];
        let policy =
            Policy { standing: Standing::resolve(&settings, key, 0), settings, key: key.into() };
        assert_eq!(
            ["owner", "guest", "other"].map(|it| policy.may_read_any(it)),
            [true, true, false]
        );
    }
}
