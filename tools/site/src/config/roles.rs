//! `[role.NAME]`, and the built-in roles.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bulkhead_settings::{
    Authorities, BACKEND_SHARE_PERCENT, ClientIdRule, DEFAULT_SHARE_PERCENT, Limits, Login,
    MAX_AUTHORITIES, MAX_GROUPS_WITH, MAX_ROLES, MAX_RULES, QueueFull, Role, SHARE_PERCENT,
    WhenDenied, WideFilters, validate_groups_with, validate_member,
};

use super::named_file::NamedFile;
use super::reader::{Table, Value};
use crate::layout;

/// Indices into [`built_in`].
pub(super) const DEVICE: u8 = 0;
pub(super) const OPERATOR: u8 = 2;

/// For every role but the backend.
const DEFAULT_LIMITS: Limits = Limits {
    messages_per_second: Some(50_000),
    bytes_per_second: Some(64 << 20),
    subscriptions: Some(10_000),
    retained_messages: Some(100_000),
    session_expiry_s: None,
    topic_bytes: Some(4096),
    topic_levels: Some(128),
};

pub(super) const ONLY_CERTIFICATES: &str = "only a certificate can be an operator";

pub(super) struct Roles {
    /// The built-in ones, and then the others by name.
    pub all: Vec<Role>,
    pub authorities: Vec<(usize, Vec<NamedFile>)>,
    pub operators_line: Option<usize>,
}

/// The keys of a role's table that need more than that table.
struct Deferred<'a> {
    members: Option<Value<'a>>,
    authorities: Option<Value<'a>>,
    groups_with: Vec<Value<'a>>,
}

fn without_rights(name: &str) -> Role {
    Role {
        name: name.into(),
        members: Vec::new(),
        client_id: ClientIdRule::Identity,
        publish: Vec::new(),
        subscribe: Vec::new(),
        deny: Vec::new(),
        max_queued_messages: None,
        max_queued_bytes: None,
        when_queue_full: QueueFull::EndSession,
        limits: DEFAULT_LIMITS,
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

fn built_in() -> Vec<Role> {
    let only = |entry: &str| vec![entry.to_owned()];
    vec![
        Role {
            publish: only("devices/{id}/#"),
            subscribe: only("devices/{id}/#"),
            ..without_rights("device")
        },
        Role {
            members: only(layout::BACKEND),
            client_id: ClientIdRule::Any,
            publish: only("#"),
            subscribe: only("#"),
            share_percent: BACKEND_SHARE_PERCENT,
            when_queue_full: QueueFull::Refuse,
            limits: Limits::default(),
            ..without_rights("backend")
        },
        Role {
            members: only(layout::OPERATOR),
            client_id: ClientIdRule::Any,
            subscribe: only("$SYS/#"),
            ..without_rights("operator")
        },
    ]
}

pub(super) fn read(value: Option<Value>) -> Roles {
    let mut all = built_in();
    let (mut member_lists, mut authorities, mut groups_with) = (Vec::new(), Vec::new(), Vec::new());
    let tables = value.as_ref().and_then(Value::table);
    for (name, value) in tables.iter().flat_map(Table::entries) {
        let Some(table) = value.table() else { continue };
        if name.is_empty() || name.contains(|c: char| c.is_control() || c == '\u{fffd}') {
            value.key_error("a role's name must be printable text in UTF-8");
        }
        let index = all.iter().position(|role| role.name == name).unwrap_or_else(|| {
            all.push(without_rights(name));
            all.len() - 1
        });
        let deferred = merge(&mut all[index], &table);
        member_lists.extend(deferred.members.map(|members| (index, members)));
        authorities.extend(deferred.authorities.map(|files| (index, read_authorities(&files))));
        groups_with.extend(deferred.groups_with.into_iter().map(|entry| (index, entry)));
    }
    for (index, entry) in &groups_with {
        let checked = entry.string().map(|name| validate_groups_with(&all, &all[*index], name));
        if let Some(Err(why)) = checked {
            entry.error(why);
        }
    }
    if let Some(value) = value.filter(|_| all.len() > MAX_ROLES) {
        value.key_error(format_args!("there are {} roles; keep to {MAX_ROLES}", all.len()));
    }
    let operators = member_lists.iter().find(|(index, _)| *index == usize::from(OPERATOR));
    let operators_line = operators.map(|(_, members)| members.line());
    assign_members(&mut all, &member_lists);
    Roles { all, authorities, operators_line }
}

/// Changes the keys that the table gives, except for those that it returns.
fn merge<'a>(role: &mut Role, table: &Table<'a>) -> Deferred<'a> {
    let [
        members,
        authorities,
        when_denied,
        client_id,
        publish,
        subscribe,
        deny,
        messages,
        bytes,
        when_full,
        share,
        groups_with,
        deny_publish,
        deny_subscribe,
        wide_filters,
        realm,
        limits @ ..,
    ] = table.fields([
        "members",
        "authorities",
        "when_denied",
        "client_id",
        "publish",
        "subscribe",
        "deny",
        "max_queued_messages",
        "max_queued_bytes",
        "when_queue_full",
        "max_share_percent",
        "groups_with",
        "deny_publish",
        "deny_subscribe",
        "wide_filters",
        "realm",
        "max_messages_per_second",
        "max_bytes_per_second",
        "max_subscriptions",
        "max_retained_messages",
        "max_session_expiry_seconds",
        "max_topic_bytes",
        "max_topic_levels",
    ]);
    match client_id.and_then(|value| value.choice(&["identity", "any"])) {
        Some("any") => role.client_id = ClientIdRule::Any,
        Some(_) => role.client_id = ClientIdRule::Identity,
        None => {}
    }
    let lists = [
        &mut role.publish,
        &mut role.subscribe,
        &mut role.deny,
        &mut role.deny_publish,
        &mut role.deny_subscribe,
    ];
    for (rules, value) in
        lists.into_iter().zip([publish, subscribe, deny, deny_publish, deny_subscribe])
    {
        if let Some(given) = value.and_then(|value| value.list(MAX_RULES)) {
            *rules = given.iter().filter_map(read_rule).collect();
        }
    }
    if let Some(limit) = messages {
        role.max_queued_messages = limit.integer(1..=u32::MAX);
    }
    if let Some(limit) = bytes {
        role.max_queued_bytes = limit.integer(1..=i64::MAX.unsigned_abs());
    }
    match when_full.and_then(|value| value.choice(&["end-session", "refuse", "drop-oldest"])) {
        Some("end-session") => role.when_queue_full = QueueFull::EndSession,
        Some("refuse") => role.when_queue_full = QueueFull::Refuse,
        Some(_) => role.when_queue_full = QueueFull::DropOldest,
        None => {}
    }
    if let Some(percent) = share.and_then(|value| value.integer(SHARE_PERCENT)) {
        role.share_percent = percent;
    }
    let mut groups_with =
        groups_with.and_then(|value| value.list(MAX_GROUPS_WITH)).unwrap_or_default();
    groups_with.retain(|entry| entry.string().is_some());
    role.groups_with = groups_with.iter().filter_map(Value::string).map(String::from).collect();
    if when_denied.and_then(|value| value.choice(&["close", "drop"])) == Some("drop") {
        role.when_denied = WhenDenied::Drop;
    }
    if wide_filters.and_then(|value| value.choice(&["refuse", "narrow"])) == Some("narrow") {
        role.wide_filters = WideFilters::Narrow;
    }
    match realm {
        Some(realm) if role.name == "operator" => {
            realm.key_error("operators count on every listener; remove the line")
        }
        Some(realm) => role.realm = realm.string().map(String::from),
        None => {}
    }
    let own = &mut role.limits;
    let ranges = [
        (&mut own.messages_per_second, 1..=1_000_000),
        (&mut own.bytes_per_second, 1..=u32::MAX),
        (&mut own.subscriptions, 0..=u16::MAX.into()),
        (&mut own.retained_messages, 0..=u32::MAX),
        (&mut own.session_expiry_s, 0..=u32::MAX),
        (&mut own.topic_bytes, 1..=u16::MAX.into()),
        (&mut own.topic_levels, 1..=u16::MAX.into()),
    ];
    for ((limit, range), value) in ranges.into_iter().zip(limits) {
        *limit = value.and_then(|value| value.integer(range)).or(*limit);
    }
    Deferred { members, authorities, groups_with }
}

fn read_authorities(value: &Value) -> Vec<NamedFile> {
    let paths = value.list(MAX_AUTHORITIES);
    if paths.as_ref().is_some_and(Vec::is_empty) {
        value.error("no certificate could have this role; list a file, or leave the key out");
    }
    paths.iter().flatten().filter_map(|path| NamedFile::given("role.authorities", path)).collect()
}

fn read_rule(value: &Value) -> Option<String> {
    let rule = value.string()?;
    if let Err(why) = bulkhead_topic::validate_rule(rule) {
        return value.refuse(format_args!("{why}; a rule looks like \"devices/{{id}}/+/#\""));
    }
    if rule.split('/').any(|level| ["%u", "%c", "*"].contains(&level)) {
        value.warn("%u, %c and * match only themselves here; use {id}, {client_id} or +");
    }
    if rule.trim() != rule {
        value.warn("matches only topics with that same space at their start or end");
    }
    Some(rule.into())
}

/// Runs after every table is merged, because a table can free a built-in role's member.
fn assign_members(roles: &mut [Role], lists: &[(usize, Value)]) {
    lists.iter().for_each(|(index, _)| roles[*index].members.clear());
    let mut owners: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, role) in roles.iter().enumerate() {
        owners.extend(role.members.iter().map(|member| (member.clone(), vec![index])));
    }
    for (index, list) in lists {
        let Some(entries) = list.list(usize::MAX) else { continue };
        let are_operators = *index == usize::from(OPERATOR);
        if are_operators && entries.is_empty() {
            list.error("the operator has no way in; list at least one identity");
        }
        for entry in entries {
            let Some(member) = read_member(&entry) else { continue };
            if are_operators && Login::of_member(member).0 != Login::Certificate {
                entry.error(ONLY_CERTIFICATES);
            } else if are_operators && member == "*" {
                entry.warn("makes an operator of every certificate that has no other role");
            }
            let others = owners.entry(member.into()).or_default();
            match others.iter().copied().find(|&other| roles[other].competes_with(&roles[*index])) {
                None => {
                    others.push(*index);
                    roles[*index].members.push(member.into());
                }
                Some(owner) if owner == *index => {}
                Some(owner) => entry.error(format_args!(
                    "is also a member of role.{}; an identity has one role, so take it out of the \
                     members of one",
                    roles[owner].name
                )),
            }
        }
    }
}

fn read_member<'a>(value: &Value<'a>) -> Option<&'a str> {
    let member = value.string()?;
    if let Err(why) = validate_member(member) {
        return value.refuse(why);
    }
    // The broker compares an address as text, in its shortest form.
    if let (Login::Address, name) = Login::of_member(member)
        && !name.ends_with('*')
    {
        match name.parse::<IpAddr>().map(|address| address.to_canonical().to_string()) {
            Ok(shortest) if shortest == name => {}
            Ok(shortest) => return value.refuse(format_args!("write \"address:{shortest}\"")),
            Err(_) => return value.refuse("give one address, or its start and a *"),
        }
    }
    if member.trim() != member {
        value.warn("matches only an identity with that same space at its start or end");
    }
    Some(member)
}
