//! Roles from the listeners' rules. Users with the same rights share one.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_settings::{Login, MAX_ROLES, MAX_RULES, validate_member};

use super::acl;
use super::copies::ClientTrust;
use super::dynamic_security::DynamicSecurity;
use super::lines::Line;
use super::listeners::Listener;
use super::origin::Origin;
use super::passwords::Passwords;
use super::plugins::Source;
use super::report::Report;
use super::rights::{Access, Rights};
use crate::Finding;

/// Beside the three that are built in.
const MAX_IMPORTED: usize = MAX_ROLES - 3;

/// What the clients of each listener may do, by the path of its rules.
pub(super) struct Accesses<'a>(BTreeMap<Option<&'a str>, Access>);

impl<'a> Accesses<'a> {
    pub fn read(origin: &Origin<'_>, listeners: &'a [Listener], report: &mut Report) -> Self {
        let mut all = BTreeMap::new();
        for listener in listeners {
            let mut alike = listeners.iter().filter(|it| it.rules_path() == listener.rules_path());
            let access =
                all.entry(listener.rules_path()).or_insert_with(|| match &listener.rules {
                    None => Access::open(),
                    Some(Source { line, is_dynamic_security: true }) => {
                        let file = report.stops.note(DynamicSecurity::read(origin, line));
                        file.unwrap_or_default().access(line, report)
                    }
                    Some(Source { line, is_dynamic_security: false }) => {
                        let bytes = report.stops.note(origin.read(line)).unwrap_or_default();
                        let admits_nameless = alike.any(Listener::admits_nameless);
                        acl::read(&origin.resolve(line), &bytes, admits_nameless, report)
                    }
                });
            if !listener.has_names
                && (!access.users.is_empty() || access.unlisted != access.nameless)
            {
                report.stops.push(listener.start.warning(format_args!(
                    "port {} checks no user name, so one that a client claims no longer gives it \
                     rights; give those users passwords",
                    listener.port
                )));
            }
        }
        Self(all)
    }

    pub fn of(&self, listener: &'a Listener) -> &Access {
        &self.0[&listener.rules_path()]
    }
}

/// Where a role's members count, and whose certificates they need.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Scope {
    pub realm: Option<String>,
    pub authorities: Option<String>,
}

pub(super) struct Role {
    pub name: String,
    pub members: BTreeSet<String>,
    pub rights: Rights,
    pub scope: Scope,
}

/// Indices of roles.
pub(super) struct ListenerRoles {
    pub unlisted: usize,
    pub anonymous: Option<usize>,
    pub members_only: bool,
}

#[derive(Default)]
pub(super) struct Roles {
    pub all: Vec<Role>,
    pub of_listeners: Vec<ListenerRoles>,
}

impl Roles {
    pub fn new<'a>(
        listeners: &'a [Listener],
        accesses: &Accesses<'a>,
        (passwords, trust): (&Passwords, &ClientTrust),
        operator: &str,
        report: &mut Report,
    ) -> Self {
        let mut roles = Self::default();
        for listener in listeners {
            let (access, scope) = (accesses.of(listener), scope_of(listener, listeners, trust));
            let (port, only) = (listener.port, passwords.users_of(listener));
            let rights = if listener.has_names { &access.unlisted } else { &access.nameless };
            let unlisted = roles.find(&format!("port-{port}"), rights, &scope);
            let anonymous = listener.admits_anonymous.then(|| {
                roles.find(&format!("anonymous-{port}"), &access.nameless, &Scope::default())
            });
            roles.of_listeners.push(ListenerRoles {
                unlisted,
                anonymous,
                members_only: only.is_some(),
            });

            let Some(prefix) = member_prefix(listener) else { continue };
            let names = only.map_or_else(|| Vec::from_iter(access.users.keys()), Vec::from_iter);
            for name in names {
                let user = access.users.get(name);
                let line = user.map_or(&listener.start, |user| &user.line);
                let has_denial = user.is_some_and(|user| user.has_denial);
                let member = member(prefix, name, line, has_denial, operator);
                let Some(member) = report.stops.note(member) else { continue };
                let index = user
                    .map_or(unlisted, |it| roles.find(&format!("user-{name}"), &it.rights, &scope));
                roles.all[index].members.insert(member);
                if roles.all.len() > MAX_IMPORTED {
                    let remedy = "give users what they have in common by a `pattern`";
                    report.stops.push(
                        line.error(format_args!("needs more than {MAX_IMPORTED} roles; {remedy}")),
                    );
                    return roles;
                }
            }
        }
        for Role { name, rights: Rights { publish, subscribe, .. }, .. } in &roles.all {
            if [publish, subscribe]
                .iter()
                .any(|it| it.granted.len().max(it.denied.len()) > MAX_RULES)
            {
                let message = format!("{name} needs more than {MAX_RULES} rules of one kind");
                report.stops.push(listeners[0].start.error(message));
            }
        }
        roles
    }

    /// Gives the index of a role with those rights, which is made if there is none.
    fn find(&mut self, name: &str, rights: &Rights, scope: &Scope) -> usize {
        let is_it = |role: &Role| role.rights == *rights && role.scope == *scope;
        self.all.iter().position(is_it).unwrap_or_else(|| {
            let mut name = name.to_owned();
            while self.all.iter().any(|role| role.name == name) {
                name += "-too";
            }
            self.all.push(Role {
                name,
                members: BTreeSet::new(),
                rights: rights.clone(),
                scope: scope.clone(),
            });
            self.all.len() - 1
        })
    }
}

/// Listeners with the same kind of members get realms if they treat those differently.
fn scope_of(listener: &Listener, all: &[Listener], trust: &ClientTrust) -> Scope {
    // The operator's added port must be no way round loopback.
    let is_local = |it: &Listener| it.is_local && it.login == Login::Certificate;
    let is_like = |other: &&Listener| {
        other.rules_path() == listener.rules_path()
            && other.passwords_path() == listener.passwords_path()
            && trust.authorities_of(other) == trust.authorities_of(listener)
            && is_local(other) == is_local(listener)
    };
    let prefix = member_prefix(listener);
    let mut rivals = all.iter().filter(|other| prefix.is_some() && member_prefix(other) == prefix);
    let needs_realm = is_local(listener) || !rivals.clone().all(|other| is_like(&other));
    Scope {
        realm: rivals.find(is_like).filter(|_| needs_realm).map(|it| format!("port-{}", it.port)),
        authorities: trust.authorities_of(listener).cloned(),
    }
}

/// What the names of a listener's clients start with in `members`.
fn member_prefix(listener: &Listener) -> Option<&'static str> {
    match listener.login {
        Login::Certificate => Some(""),
        login => login.needs_password().then_some("password:"),
    }
}

fn member(
    prefix: &str,
    name: &str,
    line: &Line,
    has_denial: bool,
    operator: &str,
) -> Result<String, Finding> {
    let member = format!("{prefix}{name}");
    if member == operator {
        return Err(line.warning(format_args!(
            "{name:?} is the site's operator, and has that role's rights instead"
        )));
    }
    if !name.contains('*')
        && Login::of_member(&member).1 == name
        && validate_member(&member).is_ok()
    {
        return Ok(member);
    }
    let fault = line.error(format_args!(
        "{name:?} is not carried over, as a role cannot have a member of that name"
    ));
    // Without a role of its own, it would escape its denials.
    Err(if has_denial { fault } else { fault.into_warning() })
}
