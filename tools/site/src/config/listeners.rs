//! `[[listener]]`.

use std::collections::BTreeMap;

use bulkhead_settings::{
    ANY_ORIGIN, Listener, Login, MAX_ALLOWED_NETWORKS, MAX_LISTENERS, MountPoint, Prefix, Role,
};

use super::named_file::{NamedFile, ServerFiles};
use super::reader::Value;
use super::{network, roles};

/// IANA's port for MQTT over TLS.
const DEFAULT_PORT: u16 = 8883;
const MAX_ORIGINS: usize = 64;
/// A network this wide is the Internet, or a part of it that was cut out to pass for less.
const WIDEST_LENGTH: u8 = 3;

/// Adds to `servers` for each listener that has a certificate of its own.
pub(super) fn read(
    value: Option<Value>,
    roles: &[Role],
    servers: &mut Vec<ServerFiles>,
) -> Vec<Listener> {
    let Some((tables, value)) = value.and_then(|value| Some((value.tables()?, value))) else {
        return vec![Listener::mutual_tls(DEFAULT_PORT, roles::DEVICE)];
    };
    if tables.len() > MAX_LISTENERS {
        value.key_error(format_args!("there are {}; keep to {MAX_LISTENERS}", tables.len()));
    }
    let mut pass = Pass { roles, servers, lines_of_ports: BTreeMap::new() };
    let listeners: Vec<_> = tables.iter().filter_map(|table| pass.read_listener(table)).collect();
    if listeners.len() == tables.len() && !listeners.iter().any(Listener::admits_operator) {
        value.key_error(
            "the operator has no way in; add a listener with transport = \"tls\" and \
             login = \"certificate\", and without a mount_point",
        );
    }
    listeners
}

struct Pass<'a> {
    roles: &'a [Role],
    servers: &'a mut Vec<ServerFiles>,
    lines_of_ports: BTreeMap<u16, usize>,
}

impl Pass<'_> {
    /// A misspelt word counts as the default, so that one mistake gives one fault.
    fn read_listener(&mut self, listener: &Value) -> Option<Listener> {
        let [
            port,
            transport,
            login,
            allow_from,
            everyone,
            proxy_from,
            origins,
            role,
            certificate,
            key,
            anonymous_role,
            members_only,
            identity_as_client_id,
            mount_point,
            keep_mount_point,
        ] = listener.table()?.fields([
            "port",
            "transport",
            "login",
            "allow_from",
            "allow_everyone",
            "proxy_from",
            "allow_origins",
            "role",
            "certificate",
            "key",
            "anonymous_role",
            "members_only",
            "identity_as_client_id",
            "mount_point",
            "keep_mount_point",
        ]);
        let word = transport.as_ref().and_then(|it| it.choice(&["tls", "wss", "tcp", "ws"]));
        let (has_tls, is_websocket) =
            (!matches!(word, Some("tcp" | "ws")), matches!(word, Some("wss" | "ws")));
        let word = login.as_ref().and_then(|it| it.choice(&Login::NAMES.map(|(word, _)| word)));
        let kind =
            Login::NAMES.iter().find(|(known, _)| Some(*known) == word).map(|&(_, kind)| kind);
        let allowed = allow_from.as_ref().map(network::read_allowed).unwrap_or_default();
        let allows_everyone = everyone.and_then(|it| it.boolean()).unwrap_or(false);

        if let Some(transport) = transport.filter(|_| !has_tls) {
            check_plain(&transport, allow_from.as_ref(), &allowed, allows_everyone);
            if kind.map_or(login.is_none(), Login::needs_certificate) {
                login.as_ref().unwrap_or(&transport).error(
                    "only TLS has certificates; set login to \"password\", \"address\" or \"anonymous\"",
                );
            }
        }
        let login = kind.unwrap_or_default();
        let role = role.and_then(|name| self.read_role(&name, login)).unwrap_or(roles::DEVICE);
        let anonymous_role = anonymous_role.and_then(|name| match login {
            Login::Password => self.read_role(&name, Login::Anonymous),
            _ => name.refuse("only a listener with login = \"password\" can have one"),
        });
        let has_anonymous = login == Login::Anonymous || anonymous_role.is_some();
        let members_only = read_identity_flag(members_only, login == Login::Anonymous);
        let identity_as_client_id = read_identity_flag(identity_as_client_id, has_anonymous);
        let mount_point = read_mount_point(mount_point, keep_mount_point);
        let server = self.read_server(certificate, key, has_tls);
        let weakest = if has_anonymous { Login::Anonymous } else { login };
        let origins =
            origins.map(|list| read_origins(&list, is_websocket, weakest)).unwrap_or_default();
        let proxy_from = proxy_from.map(|list| read_proxies(&list, &allowed)).unwrap_or_default();

        let number = port.as_ref().map_or(Some(DEFAULT_PORT), |p| p.integer(1..=u16::MAX))?;
        let place = port.as_ref().unwrap_or(listener);
        if let Some(line) = self.lines_of_ports.insert(number, place.line()) {
            place.error(format_args!(
                "the listener on line {line} has port {number} too; give each its own port"
            ));
        }
        Some(Listener {
            port: number,
            tls_server: has_tls.then_some(server),
            is_websocket,
            login,
            role,
            allow_from: allowed,
            proxy_from,
            allow_origins: origins,
            anonymous_role,
            members_only,
            identity_as_client_id,
            mount_point,
        })
    }

    fn read_role(&self, value: &Value, login: Login) -> Option<u8> {
        let names: Vec<_> = self.roles.iter().map(|role| role.name.as_str()).collect();
        let name = value.choice(&names)?;
        let index = u8::try_from(names.iter().position(|known| *known == name)?).ok()?;
        match (index, login) {
            (roles::OPERATOR, Login::Certificate) => {
                value.warn("makes an operator of every certificate that has no other role");
            }
            (roles::OPERATOR, _) => return value.refuse(roles::ONLY_CERTIFICATES),
            _ => {}
        }
        Some(index)
    }

    /// Gives an index into the servers.
    fn read_server(&mut self, certificate: Option<Value>, key: Option<Value>, has_tls: bool) -> u8 {
        match (certificate, key) {
            (None, None) => {}
            (Some(given), _) | (_, Some(given)) if !has_tls => {
                given.error("this listener has no TLS")
            }
            (Some(certificate), Some(key)) => {
                self.servers.push(ServerFiles {
                    certificate: NamedFile::given("listener.certificate", &certificate),
                    key: NamedFile::given("listener.key", &key),
                });
                return (self.servers.len() - 1) as u8;
            }
            (Some(given), None) | (None, Some(given)) => {
                given.error("a listener needs both certificate and key, or neither");
            }
        }
        0
    }
}

/// For a key that means nothing without an identity.
fn read_identity_flag(value: Option<Value>, is_anonymous: bool) -> bool {
    let Some(value) = value.filter(|it| it.boolean() == Some(true)) else { return false };
    if is_anonymous {
        value.key_error("this listener's anonymous clients have no identity; remove the line");
    }
    !is_anonymous
}

fn read_mount_point(value: Option<Value>, keep: Option<Value>) -> Option<MountPoint> {
    let keep = keep.filter(|it| it.boolean() == Some(true));
    let Some(value) = value else {
        keep?.key_error("this listener has no mount_point; remove the line");
        return None;
    };
    let prefix = value.string()?;
    if let Err(flaw) = MountPoint::check(prefix) {
        return value.refuse(flaw);
    }
    if !prefix.ends_with('/') {
        value.warn("has no / at its end, so its clients reach every topic that starts with these letters, and a filter that starts with a wildcard matches nothing");
    }
    Some(MountPoint { prefix: prefix.into(), is_kept: keep.is_some() })
}

fn is_everyone(networks: &[Prefix]) -> bool {
    networks.iter().any(|network| network.length <= WIDEST_LENGTH)
}

fn check_plain(transport: &Value, list: Option<&Value>, allowed: &[Prefix], allows_everyone: bool) {
    match list {
        None => transport.error("is not encrypted, so its listener needs allow_from"),
        Some(list) if is_everyone(allowed) && !allows_everyone => list.error(
            "opens a listener without encryption to the whole Internet; if that is meant, add \
             allow_everyone = true",
        ),
        Some(_) => {}
    }
}

fn read_proxies(list: &Value, allow_from: &[Prefix]) -> Vec<Prefix> {
    let proxy_from = network::read_allowed(list);
    if is_everyone(&proxy_from) {
        list.error("would let anybody claim any address; list only the load balancers");
    }
    if !allow_from.is_empty() && allow_from.len() + proxy_from.len() > MAX_ALLOWED_NETWORKS {
        list.key_error(format_args!("keep it and allow_from together to {MAX_ALLOWED_NETWORKS}"));
    }
    proxy_from
}

fn read_origins(list: &Value, is_websocket: bool, login: Login) -> Vec<String> {
    let entries = list.list(MAX_ORIGINS);
    if !is_websocket {
        list.error("only WebSockets have an origin; set transport = \"wss\", or remove the line");
    } else if entries.as_ref().is_some_and(Vec::is_empty) {
        list.error("is empty; list the origins of your pages, or remove the line");
    }
    let read = |entry: &Value| {
        let origin = entry.string()?;
        let is_host = |host: &str| {
            !host.is_empty() && host.bytes().all(|b| b.is_ascii_graphic() && !b"/,*".contains(&b))
        };
        match origin.split_once("://") {
            None if origin == ANY_ORIGIN => {
                if login != Login::Password {
                    entry.warn("lets any web page log in as its visitor; list your pages' origins");
                }
                Some(origin.into())
            }
            None if origin == "null" => entry.refuse(
                "any page can take the origin \"null\"; serve yours from a host, and list that",
            ),
            Some((_, host)) if is_host(host) => Some(origin.into()),
            _ => entry.refuse("an origin looks like \"https://example.com\", with no path or *; \"*\" alone lets every page in"),
        }
    };
    entries.iter().flatten().filter_map(read).collect()
}
