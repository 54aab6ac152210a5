//! Which settings can change while the machine runs.

use alloc::vec::Vec;

use crate::{Listener, Login, Port, Prefix, Role, Settings};

impl Settings {
    /// What is in force when these settings are applied to a machine that started with `booted`.
    ///
    /// It keeps its addresses, storage and memory, and opens no port. A listener that has moved to a new
    /// port is served on its old one, under its new rules. One that these settings lack, or give
    /// another transport or login, is closed. The same goes for the port of the metrics.
    pub fn on_top_of(mut self, booted: &Self) -> Self {
        (self.network, self.storage) = (booted.network, booted.storage);
        self.password_memory_kib = booted.password_memory_kib;
        self.broker.telemetry_topics.clone_from(&booted.broker.telemetry_topics);
        self.links.keep_instances_of(&booted.links);
        let metrics = self.services.metrics.take();
        self.services.metrics = booted.services.metrics.as_ref().map(|old| match metrics {
            Some(new) => Port { number: old.number, ..new },
            None => Port::closed(old.number),
        });
        let listeners = booted.listeners.iter().map(|old| match self.successor(booted, old) {
            Some(new) => Listener { port: old.port, ..new.clone() },
            None => Listener {
                tls_server: old.tls_server.map(|_| 0),
                role: self.role_without_rights(),
                allow_from: Vec::from([Prefix::NOBODY]),
                proxy_from: Vec::new(),
                allow_origins: Vec::new(),
                anonymous_role: None,
                mount_point: old.mount_point.clone(),
                ..*old
            },
        });
        self.listeners = listeners.collect();
        self
    }

    /// The keys of `bulkhead.toml` whose values have to wait for a reboot.
    pub fn awaiting_reboot(&self, booted: &Self) -> Vec<&'static str> {
        let live = self.clone().on_top_of(booted);
        let metrics = &self.services.metrics;
        let parts = [
            ("network", live.network == self.network),
            ("listener", self.listeners.iter().all(|new| booted.counterpart(new).is_some())),
            (
                "storage.telemetry_topics",
                live.broker.telemetry_topics == self.broker.telemetry_topics,
            ),
            ("metrics", metrics.is_none() || live.services.metrics == *metrics),
        ];
        parts.into_iter().filter(|(_, is_live)| !is_live).map(|(key, _)| key).collect()
    }

    /// The ports of the listeners that `booted` has opened, and that these settings close.
    pub fn closed_ports(&self, booted: &Self) -> Vec<u16> {
        let closed = booted.listeners.iter().filter(|old| self.successor(booted, old).is_none());
        closed.map(|listener| listener.port).collect()
    }

    /// The listener whose rules hold on the port of one that was booted: the same one, or else one
    /// of its kind that has no port until the reboot. So an operator can move its own listener.
    fn successor(&self, booted: &Self, old: &Listener) -> Option<&Listener> {
        let has_moved =
            |new: &&Listener| kind(new) == kind(old) && booted.counterpart(new).is_none();
        self.counterpart(old).or_else(|| self.listeners.iter().find(has_moved))
    }

    /// The listener with the port, the transport and the login of `other`.
    fn counterpart(&self, other: &Listener) -> Option<&Listener> {
        self.listeners.iter().find(|own| own.port == other.port && kind(own) == kind(other))
    }

    /// Its index. It is added when it is first needed.
    fn role_without_rights(&mut self) -> u8 {
        let (roles, role) = (&mut self.broker.roles, Role::without_rights());
        if roles.last() != Some(&role) {
            roles.push(role);
        }
        (roles.len() - 1) as u8
    }
}

/// A listener's transport and login.
fn kind(listener: &Listener) -> (bool, bool, Login) {
    (listener.tls_server.is_some(), listener.is_websocket, listener.login)
}
