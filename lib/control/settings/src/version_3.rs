//! The types of format 3 that have changed since. They are read with the meaning that they had,
//! but for the default limits of queues.

use alloc::string::String;
use alloc::vec::Vec;

use serde::Deserialize;

use crate::{
    Authorities, BACKEND_SHARE_PERCENT, BlobError, BrokerSection, ClientIdRule, ControlKey,
    DEFAULT_LOGIN_SECONDS, DEFAULT_SHARE_PERCENT, Exceptions, Limits, Listener, Login,
    NetworkSettings, Port, Prefix, QueueFull, Revocations, Server, Services, StorageMode,
    TelemetrySettings, WhenDenied, WideFilters,
};

#[derive(Deserialize)]
pub struct Settings {
    network: NetworkSettings,
    /// This and three more lists each had an entry for each listener.
    ports: Vec<Port>,
    tls: TlsSettings,
    origins: Vec<Vec<String>>,
    broker: BrokerSettings,
    storage: StorageMode,
    telemetry: TelemetrySettings,
    drills_enabled: bool,
    control_keys: Vec<ControlKey>,
    services: Services,
}

#[derive(Deserialize)]
struct TlsSettings {
    servers: Vec<Server>,
    client_authorities: Vec<Vec<u8>>,
    allows_tls_1_2: bool,
    revocations: Revocations,
    listeners: Vec<TlsListener>,
}

#[derive(Deserialize)]
struct BrokerSettings {
    roles: Vec<Role>,
    listeners: Vec<BrokerListener>,
    operator_role: u8,
    max_packet_bytes: u32,
    max_keep_alive_s: Option<u16>,
    receive_maximum: u16,
    telemetry_topics: Vec<String>,
}

#[derive(Deserialize)]
struct TlsListener {
    tls: Option<ListenerTls>,
    proxy_from: Vec<Prefix>,
    /// Set only with `proxy_from`. The port's list then had the balancers too.
    allow_from: Vec<Prefix>,
}

#[derive(Deserialize)]
struct ListenerTls {
    server: u8,
    /// These followed from the login and the transport.
    _needs_certificate: bool,
    _is_http: bool,
}

#[derive(Deserialize)]
struct BrokerListener {
    role: u8,
    login: Login,
    is_websocket: bool,
}

fn listener(
    port: Port,
    tls: TlsListener,
    origins: Vec<String>,
    broker: BrokerListener,
) -> Listener {
    Listener {
        port: port.number,
        tls_server: tls.tls.map(|it| it.server),
        is_websocket: broker.is_websocket,
        login: broker.login,
        role: broker.role,
        allow_from: if tls.allow_from.is_empty() { port.allow_from } else { tls.allow_from },
        proxy_from: tls.proxy_from,
        allow_origins: origins,
        anonymous_role: None,
        members_only: false,
        identity_as_client_id: false,
        mount_point: None,
    }
}

#[derive(Deserialize)]
struct Role {
    name: String,
    members: Vec<String>,
    client_id: ClientIdRule,
    publish: Vec<String>,
    subscribe: Vec<String>,
    deny: Vec<String>,
    max_queued_messages: Option<u32>,
    max_queued_bytes: Option<u64>,
    when_queue_full: QueueFull,
    limits: Limits,
}

/// What every role but `backend` had unless the site said otherwise, with `drop-oldest`.
const QUEUED_MESSAGES: u32 = 10_000;
const QUEUED_BYTES: u64 = 16 << 20;

impl Role {
    /// The blob does not say which values the site has set. One that equals its default is taken
    /// for unset, since those defaults dropped messages that had been acknowledged. A role that has
    /// a limit of its own keeps what happened at that limit.
    fn without_queue_defaults(mut self) -> Self {
        self.max_queued_messages.take_if(|most| *most == QUEUED_MESSAGES);
        self.max_queued_bytes.take_if(|most| *most == QUEUED_BYTES);
        let has_limit = self.max_queued_messages.is_some() || self.max_queued_bytes.is_some();
        if !has_limit && self.when_queue_full == QueueFull::DropOldest {
            self.when_queue_full = QueueFull::EndSession;
        }
        self
    }
}

impl From<Role> for crate::Role {
    fn from(old: Role) -> Self {
        let (share_percent, old) = match old.name.as_str() {
            "backend" => (BACKEND_SHARE_PERCENT, old),
            _ => (DEFAULT_SHARE_PERCENT, old.without_queue_defaults()),
        };
        Self {
            name: old.name,
            members: old.members,
            client_id: old.client_id,
            publish: old.publish,
            subscribe: old.subscribe,
            deny: old.deny,
            max_queued_messages: old.max_queued_messages,
            max_queued_bytes: old.max_queued_bytes,
            when_queue_full: old.when_queue_full,
            limits: old.limits,
            authorities: Authorities::Any,
            when_denied: WhenDenied::Drop,
            share_percent,
            groups_with: Vec::new(),
            deny_publish: Vec::new(),
            deny_subscribe: Vec::new(),
            wide_filters: WideFilters::Refuse,
            realm: None,
        }
    }
}

impl TryFrom<Settings> for crate::Settings {
    type Error = BlobError;

    fn try_from(old: Settings) -> Result<Self, BlobError> {
        let lengths = [old.tls.listeners.len(), old.origins.len(), old.broker.listeners.len()];
        if lengths != [old.ports.len(); 3] {
            return Err(BlobError::Malformed);
        }
        let lists = old.ports.into_iter().zip(old.tls.listeners).zip(old.origins);
        let listeners = lists
            .zip(old.broker.listeners)
            .map(|(((port, tls), origins), broker)| listener(port, tls, origins, broker));
        Ok(Self {
            network: old.network,
            listeners: listeners.collect(),
            tls: crate::TlsSettings {
                servers: old.tls.servers,
                client_authorities: old.tls.client_authorities,
                allows_tls_1_2: old.tls.allows_tls_1_2,
                revocations: old.tls.revocations,
                exceptions: Exceptions::default(),
            },
            broker: BrokerSection {
                roles: old.broker.roles.into_iter().map(Into::into).collect(),
                operator_role: old.broker.operator_role,
                max_packet_bytes: old.broker.max_packet_bytes,
                max_keep_alive_s: old.broker.max_keep_alive_s,
                receive_maximum: old.broker.receive_maximum,
                telemetry_topics: old.broker.telemetry_topics,
                login_s: DEFAULT_LOGIN_SECONDS,
            },
            storage: old.storage,
            telemetry: old.telemetry,
            drills_enabled: old.drills_enabled,
            control_keys: old.control_keys,
            links: crate::Links::default(),
            services: old.services,
            password_memory_kib: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use QueueFull::{DropOldest, EndSession, Refuse};

    type Queue = (Option<u32>, Option<u64>, QueueFull);

    fn upgraded(name: &str, queue: Queue) -> (Queue, u8) {
        let new = crate::Role::from(Role {
            name: name.into(),
            members: Vec::new(),
            client_id: ClientIdRule::Any,
            publish: Vec::new(),
            subscribe: Vec::new(),
            deny: Vec::new(),
            max_queued_messages: queue.0,
            max_queued_bytes: queue.1,
            when_queue_full: queue.2,
            limits: Limits::default(),
        });
        ((new.max_queued_messages, new.max_queued_bytes, new.when_queue_full), new.share_percent)
    }

    #[test]
    fn a_role_gets_the_new_defaults_and_keeps_what_its_site_has_set() {
        let (messages, bytes) = (Some(10_000), Some(16 << 20));
        for (old, new) in [
            ((messages, bytes, DropOldest), (None, None, EndSession)),
            ((messages, bytes, Refuse), (None, None, Refuse)),
            ((Some(5), bytes, DropOldest), (Some(5), None, DropOldest)),
            ((messages, Some(5), Refuse), (None, Some(5), Refuse)),
        ] {
            assert_eq!(upgraded("device", old), (new, 25));
        }
        for queue in [(None, None, Refuse), (messages, bytes, DropOldest)] {
            assert_eq!(upgraded("backend", queue), (queue, 80));
        }
    }
}
