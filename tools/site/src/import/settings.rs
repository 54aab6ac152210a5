//! The tables of `bulkhead.toml` that an import writes.

use std::collections::BTreeSet;

use bulkhead_settings::{ANY_ORIGIN, BACKEND_SHARE_PERCENT, Login};
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::copies::ClientTrust;
use super::limits::Limits;
use super::listeners::Listener;
use super::rights::Rights;
use super::roles::{ListenerRoles, Roles};
use crate::{Files, Finding, files, layout, text};

const REPLACED: [&str; 5] = ["tls", "auth", "limits", "listener", "role"];
const OPERATORS_PORTS: std::ops::RangeFrom<u16> = 8883..;
/// A longer list has a line for each entry.
const MAX_IN_LINE: usize = 3;

pub(super) struct Draft<'a> {
    pub listeners: &'a [Listener],
    /// For each listener, the paths of its chain and its key.
    pub servers: Vec<Option<[String; 2]>>,
    pub trust: ClientTrust,
    pub passwords: Option<String>,
    pub roles: Roles,
    pub limits: Limits,
    /// Without it, the site's operators stay.
    pub sole_operator: Option<String>,
}

fn list(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Item {
    let mut array = Array::from_iter(entries.into_iter().map(|entry| entry.as_ref().to_owned()));
    if array.len() > MAX_IN_LINE {
        array.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
        array.set_trailing_comma(true);
        array.set_trailing("\n");
    }
    value(array)
}

fn table<const N: usize>(keys: [(&str, Option<Item>); N]) -> Table {
    keys.into_iter().filter_map(|(key, item)| Some((key, item?))).collect()
}

impl Draft<'_> {
    /// The port of the listener that is added, if the operator can use none of the others.
    pub fn operators_port(&self) -> Option<u16> {
        let is_free = |port: &u16| self.listeners.iter().all(|listener| listener.port != *port);
        let mut ports = OPERATORS_PORTS;
        ports.find(is_free).filter(|_| !self.listeners.iter().any(Listener::admits_operator))
    }

    /// The site's settings, with their other tables as they were.
    pub fn merge_into(&self, site: &dyn Files) -> Result<String, Finding> {
        let present = text::read(layout::SETTINGS, &files::read_whole(site, layout::SETTINGS)?)?;
        let mut kept: DocumentMut = present.parse().map_err(|_| {
            Finding::error(layout::SETTINGS, "is no TOML; `bulkhead check` says why")
        })?;
        let operators = kept.get("role").and_then(|roles| roles.get("operator")).cloned();
        kept.retain(|key, _| !REPLACED.contains(&key));

        let mut added = DocumentMut::new();
        let auth = table([("password_file", self.passwords.as_ref().map(value))]);
        for (key, table) in
            [("tls", self.tls()), ("auth", auth), ("limits", self.limits.of_broker.clone())]
        {
            if !table.is_empty() {
                added[key] = table.into();
            }
        }
        added["listener"] = Item::ArrayOfTables(self.listeners());
        added["role"] = self.roles(operators).into();
        Ok(format!("{}\n\n{added}", kept.to_string().trim_end()).trim_start().into())
    }

    fn first_server(&self) -> Option<&[String; 2]> {
        self.servers.iter().flatten().next()
    }

    fn tls(&self) -> Table {
        let needs_1_3 = self.listeners.iter().any(|listener| listener.needs_tls_1_3);
        let has_certificates = self.listeners.iter().any(|it| it.login.needs_certificate());
        table([
            ("certificate", self.first_server().map(|[chain, _]| value(chain))),
            ("key", self.first_server().map(|[_, key]| value(key))),
            ("client_ca", self.trust.client_ca.as_ref().map(value)),
            ("self_signed_clients", self.trust.self_signed_clients.as_ref().map(value)),
            ("allow_x509_v1", has_certificates.then(|| value(true))),
            ("crl", self.trust.crl.as_ref().map(value)),
            ("min_version", (self.first_server().is_some() && !needs_1_3).then(|| value("1.2"))),
        ])
    }

    fn listeners(&self) -> ArrayOfTables {
        let mut all = ArrayOfTables::new();
        for (index, listener) in self.listeners.iter().enumerate() {
            let server = self.servers[index].as_ref();
            let transport = match (server.is_some(), listener.is_websocket) {
                (true, false) => "tls",
                (true, true) => "wss",
                (false, false) => "tcp",
                (false, true) => "ws",
            };
            let own_server = server.filter(|_| server != self.first_server());
            // Mosquitto lets every page in, which Bulkhead by itself does only with passwords.
            let is_guarded = listener.login != Login::Password || listener.admits_anonymous;
            let origin = listener.origin.as_ref().map(|line| line.word());
            let origin =
                origin.or(is_guarded.then_some(ANY_ORIGIN)).filter(|_| listener.is_websocket);
            let ListenerRoles { unlisted, anonymous, members_only } =
                self.roles.of_listeners[index];
            let role = |index: usize| value(&self.roles.all[index].name);
            all.push(table([
                ("port", Some(value(i64::from(listener.port)))),
                ("transport", Some(value(transport))),
                ("login", Some(value(listener.login.name()))),
                ("role", Some(role(unlisted))),
                ("anonymous_role", anonymous.map(role)),
                ("members_only", members_only.then(|| value(true))),
                ("identity_as_client_id", listener.replaces_client_id.then(|| value(true))),
                ("mount_point", listener.mount_point.as_deref().map(value)),
                (
                    "allow_from",
                    (!listener.allow_from.is_empty()).then(|| list(&listener.allow_from)),
                ),
                ("allow_origins", origin.map(|origin| list([origin]))),
                ("certificate", own_server.map(|[chain, _]| value(chain))),
                ("key", own_server.map(|[_, key]| value(key))),
            ]));
        }
        all.extend(self.operators_port().map(|port| {
            // A certificate has its role here too, so it must not get in from anywhere new.
            let alike =
                self.listeners.iter().find(|it| it.login == Login::Certificate && !it.is_local);
            let networks = alike.map(|it| &it.allow_from).filter(|networks| !networks.is_empty());
            table([("port", Some(value(i64::from(port)))), ("allow_from", networks.map(list))])
        }));
        all
    }

    fn roles(&self, operators: Option<Item>) -> Table {
        let mut all = Table::new();
        all.set_implicit(true);
        // What these two are built with, Mosquitto gave to nobody.
        let none = || Some(list([""; 0]));
        all["device"] = table([("publish", none()), ("subscribe", none())]).into();
        all["backend"] = table([("members", none())]).into();
        let sole =
            self.sole_operator.as_ref().map(|it| table([("members", Some(list([it])))]).into());
        all.extend(sole.or(operators).map(|operators| ("operator", operators)));
        for (index, role) in self.roles.all.iter().enumerate() {
            let Rights { publish, subscribe, narrows, binds_client_id } = &role.rights;
            let if_any = |rules: BTreeSet<String>| (!rules.is_empty()).then(|| list(rules));
            // With any client id, a whole fleet may have one login, and so one share.
            let share = (!binds_client_id).then(|| value(i64::from(BACKEND_SHARE_PERCENT)));
            // Mosquitto has one name space for all groups.
            let groups_with = (index > 0).then(|| list([&self.roles.all[0].name]));
            let mut keys = table([
                ("members", (!role.members.is_empty()).then(|| list(&role.members))),
                ("realm", role.scope.realm.as_ref().map(value)),
                ("authorities", role.scope.authorities.as_ref().map(|path| list([path]))),
                ("client_id", Some(value(if *binds_client_id { "identity" } else { "any" }))),
                // Devices that have got away with a denied topic must not start to lose their connection.
                ("when_denied", Some(value("drop"))),
                ("publish", Some(list(&publish.granted))),
                ("subscribe", Some(list(&subscribe.granted))),
                ("deny", if_any(&publish.denied & &subscribe.denied)),
                ("deny_publish", if_any(&publish.denied - &subscribe.denied)),
                ("deny_subscribe", if_any(&subscribe.denied - &publish.denied)),
                ("wide_filters", narrows.then(|| value("narrow"))),
                ("max_share_percent", share),
                ("groups_with", groups_with),
            ]);
            keys.extend(self.limits.of_roles.clone());
            all[&role.name] = keys.into();
        }
        all
    }
}
