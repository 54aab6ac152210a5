//! `[[listener]]`.

use std::collections::BTreeMap;

use bulkhead_settings::{MAX_LISTENERS, Port, Role};

use super::reader::Value;
use super::{network, roles};

/// IANA's port for MQTT over TLS.
const DEFAULT_PORT: u16 = 8883;

/// Each listener, with the index of its role for logins that are members of none.
pub(super) fn read(value: Option<Value>, roles: &[Role]) -> Vec<(Port, u8)> {
    let Some((tables, value)) = value.and_then(|value| Some((value.tables()?, value))) else {
        return vec![(Port { number: DEFAULT_PORT, allow_from: Vec::new() }, roles::DEVICE)];
    };
    if tables.len() > MAX_LISTENERS {
        value.key_error(format_args!("there are {}; keep to {MAX_LISTENERS}", tables.len()));
    }
    let mut pass = Pass { roles, lines_of_ports: BTreeMap::new(), admits_operator: false };
    let listeners: Vec<_> = tables.iter().filter_map(|table| pass.read_listener(table)).collect();
    if !pass.admits_operator {
        value.key_error(
            "the operator has no way in; add a listener with transport = \"tls\" and \
             login = \"certificate\"",
        );
    }
    listeners
}

struct Pass<'a> {
    roles: &'a [Role],
    lines_of_ports: BTreeMap<u16, usize>,
    admits_operator: bool,
}

impl Pass<'_> {
    fn read_listener(&mut self, listener: &Value) -> Option<(Port, u8)> {
        let [port, transport, login, allow_from, role] =
            listener.table()?.fields(["port", "transport", "login", "allow_from", "role"]);
        let is_tls = transport.is_none_or(|value| read_transport(&value, allow_from.is_some()));
        let is_by_certificate = login.is_none_or(|value| read_login(&value));
        self.admits_operator |= is_tls && is_by_certificate;
        let allow_from = allow_from.as_ref().map(network::read_allowed).unwrap_or_default();
        let role = role.and_then(|name| self.read_role(&name)).unwrap_or(roles::DEVICE);
        let number = port.as_ref().map_or(Some(DEFAULT_PORT), |p| p.integer(1..=u16::MAX))?;
        let place = port.as_ref().unwrap_or(listener);
        if let Some(line) = self.lines_of_ports.insert(number, place.line()) {
            place.error(format_args!(
                "the listener on line {line} has port {number} too; give each its own port"
            ));
        }
        Some((Port { number, allow_from }, role))
    }

    fn read_role(&self, value: &Value) -> Option<u8> {
        let names: Vec<_> = self.roles.iter().map(|role| role.name.as_str()).collect();
        let name = value.choice(&names)?;
        let index = u8::try_from(names.iter().position(|known| *known == name)?).ok()?;
        if index == roles::OPERATOR {
            value.warn("makes an operator of every certificate that has no other role");
        }
        Some(index)
    }
}

/// Whether it is TLS. A misspelt one counts as that, so that one mistake gives one fault.
fn read_transport(value: &Value, has_allow_from: bool) -> bool {
    let Some(word @ ("wss" | "tcp" | "ws")) = value.choice(&["tls", "wss", "tcp", "ws"]) else {
        return true;
    };
    value.lacks("transports other than TLS", "use \"tls\"");
    if word != "wss" && !has_allow_from {
        value.error("is not encrypted, so its listener needs allow_from");
    }
    false
}

/// Whether it is by certificate. A misspelt one counts as that too.
fn read_login(value: &Value) -> bool {
    let word = value.choice(&["certificate", "password", "anonymous", "address"]);
    let is_by_certificate = matches!(word, None | Some("certificate"));
    if !is_by_certificate {
        value.lacks("logins other than by certificate", "use \"certificate\"");
    }
    is_by_certificate
}
