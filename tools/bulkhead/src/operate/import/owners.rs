//! Whose session each one is.
//!
//! Mosquitto knows a session by its client id, and Bulkhead by its login too. The user name and the
//! port that Mosquitto saves with it may be missing, or those of another session.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use bulkhead_ipc::admin::{ImportedOwner, MAX_POSSIBLE_OWNERS};
use bulkhead_mosquitto_data::{Client, Saved, Session};
use bulkhead_settings::{BrokerListener, Login, Role, StoreSettings};
use bulkhead_site::UserName;
use bulkhead_topic::{Names, shared_topics};

use super::subject;

/// With more users than this, it is not tried which of them could have read a nameless queue.
const MAX_USERS_TRIED: usize = 64;
/// Mosquitto's own bridges have sessions too, by default with client ids that start like this.
const OWN_BRIDGE: &str = "local.";

#[derive(Clone, PartialEq)]
pub struct Owner<'a> {
    login: Login,
    identity: String,
    port: u16,
    role: &'a Role,
    /// Empty without one.
    mount_point: &'a str,
}

impl Owner<'_> {
    pub fn imported(&self) -> ImportedOwner<'_> {
        ImportedOwner { login: self.login as u8, identity: &self.identity, port: self.port }
    }

    pub fn may_read(&self, client_id: &str, topic: &str) -> bool {
        topic.starts_with(self.mount_point)
            && self.role.may_read(Names { identity: &self.identity, client_id }, topic)
    }

    /// How many of the session's subscriptions could bring it anything.
    fn usable_filters(&self, session: &Session) -> usize {
        let names = Names { identity: &self.identity, client_id: &session.client.id };
        let filters = session.subscriptions.iter().map(|(filter, _)| filter);
        filters
            .filter(|it| it.starts_with(self.mount_point))
            .filter(|it| self.role.may_read_some(names, shared_topics(it).unwrap_or(it)))
            .count()
    }

    pub fn longest_expiry_s(&self) -> Option<u32> {
        self.role.limits.session_expiry_s
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoOwner {
    /// The settings do not let its client in.
    Refused,
    Unknown,
    Bridge,
}

/// What the operator has said, each owner as a role's `members` would have it.
#[derive(Default)]
pub struct Given {
    pub by_client_id: BTreeMap<String, String>,
    /// For those that are unknown otherwise.
    pub default: Option<String>,
}

impl Given {
    /// Each row of `csv` has a client id and its owner. The first may have headings.
    pub fn read(csv: &str, saved: &Saved) -> Result<BTreeMap<String, String>> {
        let first = csv.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
        let delimiter = [b',', b';', b'\t'].into_iter().find(|it| first.as_bytes().contains(it));
        let mut format = csv::ReaderBuilder::new();
        format
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .delimiter(delimiter.unwrap_or(b','));
        let mut all = BTreeMap::new();
        for (index, row) in format.from_reader(csv.as_bytes()).records().enumerate() {
            let row = row?;
            let (line, id) = (row.position().map_or(0, csv::Position::line), &row[0]);
            if row.iter().all(str::is_empty)
                || (index == 0 && !saved.has_session(id) && id.to_lowercase().contains("client"))
            {
                continue;
            }
            ensure!(
                saved.has_session(id),
                "line {line}: Mosquitto has saved no session for {id:?}"
            );
            let has_two = row.len() >= 2 && row.iter().skip(2).all(str::is_empty);
            ensure!(has_two, "line {line}: it must have a client id, a comma and an owner");
            ensure!(
                all.insert(id.into(), row[1].into()).is_none(),
                "line {line}: {id:?} is there twice"
            );
        }
        Ok(all)
    }
}

/// What the store's settings do not say about the listeners, by port.
pub struct Ports<'a> {
    pub mount_points: BTreeMap<u16, &'a str>,
    pub user_names: BTreeMap<u16, UserName>,
}

pub struct Owners<'a> {
    settings: &'a StoreSettings,
    ports: Ports<'a>,
    /// Those that have a password.
    users: &'a BTreeSet<String>,
    given: &'a Given,
    saved: &'a Saved,
    /// By client id, the user names under which the saved messages were published.
    publishers: BTreeMap<&'a str, BTreeSet<&'a str>>,
}

impl<'a> Owners<'a> {
    pub fn new(
        settings: &'a StoreSettings,
        ports: Ports<'a>,
        users: &'a BTreeSet<String>,
        given: &'a Given,
        saved: &'a Saved,
    ) -> Self {
        let mut publishers = BTreeMap::<_, BTreeSet<_>>::new();
        for Client { id, user, .. } in saved.messages.values().map(|it| &it.publisher) {
            publishers.entry(id.as_str()).or_default().insert(user.as_deref().unwrap_or_default());
        }
        Self { settings, ports, users, given, saved, publishers }
    }

    /// Gives several only if the file cannot tell them apart.
    pub fn of_session(&self, session: &Session) -> Result<Vec<Owner<'a>>, NoOwner> {
        let Client { id, user, port } = &session.client;
        if let Some(member) = self.given.by_client_id.get(id) {
            return self.of_member(member, session);
        }
        if id.starts_with(OWN_BRIDGE) && (*port == 0 || session.has_doubtful_port) {
            return Err(NoOwner::Bridge);
        }
        let listener = self.listener_of(session);
        let is_password_user =
            user.as_ref().is_some_and(|it| self.users.contains(it)) && !session.has_doubtful_user;
        if self.may_have(UserName::Unchecked, session) && (listener.is_some() || !is_password_user)
        {
            // Its client may have had a certificate, of which Mosquitto has saved nothing.
            return self.of_unknown(session);
        }
        let offers_anonymous = listener.is_none_or(|it| it.offers(Login::Anonymous));
        let nameless = self.admitted(Login::Anonymous, "", session).filter(|_| offers_anonymous);
        let mut owners = Vec::new();
        match user {
            // The name was only a claim.
            Some(_) if listener.is_some_and(|it| it.login == Login::Anonymous) => {
                owners.extend(nameless);
            }
            Some(user) => {
                owners = self.named(user, session);
                let is_claim = owners.is_empty() && listener.is_none() && self.has_anonymous_port();
                if is_claim || session.has_doubtful_user {
                    owners.extend(nameless);
                }
            }
            None if self.saved.lacks_users => return self.of_unnamed(session),
            None if nameless.is_some() => owners.extend(nameless),
            None => return self.of_unknown(session),
        }
        if owners.is_empty() { Err(NoOwner::Refused) } else { Ok(self.narrow(owners, session)) }
    }

    /// Who is charged for a retained message.
    pub fn of_publisher(&self, Client { user, port, .. }: &'a Client) -> ImportedOwner<'a> {
        let identity = user.as_deref().filter(|it| it.len() <= u8::MAX.into()).unwrap_or_default();
        let own = self.listener(*port).into_iter();
        let mut listeners = own.chain(self.settings.listeners.iter().map(|(_, it)| it));
        let listener = listeners.find(|it| self.knows(it.login, identity));
        match listener {
            Some(listener) => ImportedOwner { login: listener.login as u8, identity, port: *port },
            None => ImportedOwner { login: Login::Anonymous as u8, identity: "", port: *port },
        }
    }

    fn of_member(&self, member: &str, session: &Session) -> Result<Vec<Owner<'a>>, NoOwner> {
        let member = member.replace("{client_id}", &session.client.id);
        let (login, name) = Login::of_member(&member);
        let logins: &[Login] = match login {
            _ if member.is_empty() => &[Login::Anonymous],
            Login::Password if !self.users.contains(name) => &[],
            Login::Password => &[Login::Password, Login::Both],
            _ => &[login],
        };
        let owners =
            Vec::from_iter(logins.iter().filter_map(|&it| self.admitted(it, name, session)));
        if owners.is_empty() { Err(NoOwner::Refused) } else { Ok(owners) }
    }

    fn of_unknown(&self, session: &Session) -> Result<Vec<Owner<'a>>, NoOwner> {
        self.of_member(self.given.default.as_ref().ok_or(NoOwner::Unknown)?, session)
    }

    /// For a file that names no users.
    fn of_unnamed(&self, session: &Session) -> Result<Vec<Owner<'a>>, NoOwner> {
        let id = &session.client.id;
        let is_member = |role: &Role| role.members.contains(id);
        let names = match self.publishers.get(&**id) {
            Some(names) => Vec::from_iter(names.iter().copied()),
            None if self.users.contains(id) || self.settings.roles.iter().any(is_member) => {
                vec![&**id]
            }
            None => Vec::new(),
        };
        let mut owners = Vec::from_iter(names.iter().flat_map(|name| self.named(name, session)));
        // Any user may be the only one who could have read this queue. Certificates cannot be listed.
        let has_certificates = self
            .settings
            .listeners
            .iter()
            .any(|(_, it)| it.login == Login::Certificate && self.may_read_anything(it));
        let is_complete = !has_certificates && self.users.len() <= MAX_USERS_TRIED;
        if names.is_empty() && is_complete {
            owners.extend(self.users.iter().flat_map(|name| self.named(name, session)));
        }
        if names.contains(&"") || (names.is_empty() && is_complete) {
            owners.extend(self.admitted(Login::Anonymous, "", session));
        }
        owners.retain(|owner| self.may_read_queue(owner, session));
        let identities = BTreeSet::from_iter(owners.iter().map(|it| &it.identity));
        if identities.len() == 1 { Ok(owners) } else { self.of_unknown(session) }
    }

    /// The port that an import adds for the operator gives other certificates nothing.
    fn may_read_anything(&self, listener: &BrokerListener) -> bool {
        let has_reader = |(index, role): (usize, &Role)| {
            let is_of_certificate = |it: &String| Login::of_member(it).0 == Login::Certificate;
            index != usize::from(self.settings.operator_role)
                && !role.subscribe.is_empty()
                && (index == usize::from(listener.role)
                    || role.members.iter().any(is_of_certificate))
        };
        self.settings.roles.iter().enumerate().any(has_reader)
    }

    /// To Mosquitto, a user name is the same user with a password and with a certificate.
    fn named(&self, user: &str, session: &Session) -> Vec<Owner<'a>> {
        let own = self.listener_of(session).map(|it| it.login);
        let common_name =
            subject::common_name(user).filter(|_| self.may_have(UserName::Subject, session));
        let identity = |login| match &common_name {
            Some(name) if login == Login::Certificate => name.as_str(),
            _ => user,
        };
        let logins = [Login::Password, Login::Both, Login::Certificate].into_iter();
        let logins = logins.filter(|&it| self.knows(it, user) && own.is_none_or(|own| own == it));
        let owners = logins.filter_map(|login| self.admitted(login, identity(login), session));
        owners.filter(|it| own == Some(it.login) || !it.role.subscribe.is_empty()).collect()
    }

    /// Whether that kind of login can prove that name.
    fn knows(&self, login: Login, name: &str) -> bool {
        match login {
            Login::Password | Login::Both => self.users.contains(name),
            Login::Certificate => !name.is_empty(),
            _ => false,
        }
    }

    /// On its own port if that is known, and else on one where it may read all that it has queued.
    fn admitted(&self, login: Login, identity: &str, session: &Session) -> Option<Owner<'a>> {
        let (StoreSettings { roles, listeners, operator_role, .. }, client_id) =
            (self.settings, &*session.client.id);
        let owner = |(port, listener): &(u16, BrokerListener)| {
            let index =
                listener.role_of(roles, login, identity).filter(|it| it != operator_role)?;
            let role = roles.get(usize::from(index))?;
            let is_renamed = listener.identity_as_client_id
                && login != Login::Anonymous
                && identity != client_id;
            let is_admitted = role.allows_client_id(login, Names { identity, client_id })
                && identity.len() <= u8::MAX.into()
                && !is_renamed;
            let mount_point = self.ports.mount_points.get(port).copied().unwrap_or_default();
            let identity = identity.into();
            is_admitted.then_some(Owner { login, identity, port: *port, role, mount_point })
        };
        let owners = listeners.iter().filter(|(_, it)| it.offers(login)).filter_map(owner);
        owners.max_by_key(|it| {
            let is_own = it.port == session.client.port && !session.has_doubtful_port;
            (is_own, self.may_read_queue(it, session), it.usable_filters(session))
        })
    }

    /// Leaves out those that the rest of the file speaks against.
    fn narrow(&self, mut owners: Vec<Owner<'a>>, session: &Session) -> Vec<Owner<'a>> {
        let published_as = self.publishers.get(&*session.client.id);
        let tests: [&dyn Fn(&Owner<'_>) -> bool; 3] = [
            &|it| self.may_read_queue(it, session),
            &|it| published_as.is_some_and(|names| names.contains(&*it.identity)),
            &|it| it.usable_filters(session) > 0,
        ];
        for passes in tests {
            if owners.iter().any(passes) {
                owners.retain(passes);
            }
        }
        owners.truncate(MAX_POSSIBLE_OWNERS);
        owners
    }

    /// Mosquitto queues only what a session's client may read.
    fn may_read_queue(&self, owner: &Owner<'_>, session: &Session) -> bool {
        let mut messages =
            session.outgoing.iter().filter_map(|it| self.saved.messages.get(&it.message));
        messages.all(|message| owner.may_read(&session.client.id, &message.topic))
    }

    /// Whether its port has that kind of user names, or else any port, if its own is unknown.
    fn may_have(&self, kind: UserName, session: &Session) -> bool {
        let own = self.listener_of(session).map(|_| session.client.port);
        let mut ports = self.ports.user_names.iter();
        ports.any(|(port, it)| *it == kind && own.is_none_or(|own| own == *port))
    }

    /// A port that may be another session's says nothing about this one.
    fn listener_of(&self, session: &Session) -> Option<&'a BrokerListener> {
        self.listener(session.client.port).filter(|_| !session.has_doubtful_port)
    }

    fn listener(&self, port: u16) -> Option<&'a BrokerListener> {
        self.settings.listeners.iter().find(|(own, _)| *own == port).map(|(_, listener)| listener)
    }

    fn has_anonymous_port(&self) -> bool {
        self.settings.listeners.iter().any(|(_, it)| it.login == Login::Anonymous)
    }
}
