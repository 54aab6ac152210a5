//! What every component may assume of its part.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::RangeInclusive;

use crate::{
    Addressing, Addressing6, Authorities, BrokerSection, Flaw, Host, LinkKind, Listener, Login,
    MAX_NAME_SERVERS, MAX_REVOCATIONS, MAX_SELF_SIGNED_CLIENTS, MAX_TIME_SERVERS, MIN_IPV6_MTU,
    MTUS, MountPoint, NetworkSettings, Port, Role, Settings, TelemetrySettings, TlsSettings,
    group_owner, is_ipv6_host,
};

pub const MAX_LISTENERS: usize = 16;
/// Of one listener. They are searched for every SYN.
pub const MAX_ALLOWED_NETWORKS: usize = 256;
/// A role's index is one byte.
pub const MAX_ROLES: usize = 255;
/// Of each kind in one role. They are searched for every message.
pub const MAX_RULES: usize = 256;
/// Of the entries in one role's `groups_with`.
pub const MAX_GROUPS_WITH: usize = 16;
pub const MAX_CHAIN_CERTIFICATES: usize = 8;
pub const MAX_AUTHORITIES: usize = 64;
pub const LOGIN_SECONDS: RangeInclusive<u16> = 1..=600;
pub const SHARE_PERCENT: RangeInclusive<u8> = 1..=100;
pub const MAX_CONTROL_KEYS: usize = 16;
/// As long as an identity can be.
pub const MAX_MEMBER_BYTES: usize = 255;
/// From what an operator's request needs to the longest packet (MQTT 3.1.1, 2.2.3).
pub const PACKET_LIMIT_BYTES: RangeInclusive<u32> = 64..=268_435_455 + 5;
/// They are searched for every message.
pub const MAX_TELEMETRY_TOPICS: usize = 64;
/// The log gives up its oldest messages in large pieces, so it cannot keep to a smaller limit.
pub const MIN_TELEMETRY_BYTES: u64 = 1 << 20;

macro_rules! require {
    ($condition:expr, $($flaw:tt)+) => {
        if !$condition {
            return Err(Flaw(format!($($flaw)+)));
        }
    };
}
pub(crate) use require;

impl Settings {
    /// All but the links.
    pub(crate) fn validate_serving(&self) -> Result<(), Flaw> {
        validate_network(&self.network)?;
        validate_ports(&self.listeners, self.services.metrics.as_ref())?;
        validate_tls(&self.tls)?;
        validate_broker(&self.broker)?;
        self.listeners.iter().try_for_each(|listener| validate_listener(listener, self))?;
        validate_services(self)?;
        validate_telemetry(&self.broker.telemetry_topics, self.telemetry)?;
        let bridges = self.links.of_kind(LinkKind::Bridge).count();
        // A shard gives each bridge a role of its own.
        count("roles and bridges", self.broker.roles.len() + bridges, 1..=MAX_ROLES)?;
        count("control keys", self.control_keys.len(), 1..=MAX_CONTROL_KEYS)
    }
}

/// Checks one entry of a role's members, and says what is wrong with it.
pub fn validate_member(member: &str) -> Result<(), &'static str> {
    let (_, member) = Login::of_member(member);
    let name = member.strip_suffix('*').unwrap_or(member);
    if member.is_empty() {
        Err("an identity cannot be empty")
    } else if name.len() > MAX_MEMBER_BYTES {
        Err("an identity has at most 255 bytes")
    } else if name.contains('*') {
        Err("a * may stand only at the end")
    } else if name.contains(char::is_control) {
        Err("an identity holds no control characters")
    } else {
        Ok(())
    }
}

/// Checks one entry of a role's `groups_with`, and says what is wrong with it.
pub fn validate_groups_with(roles: &[Role], role: &Role, entry: &str) -> Result<(), Flaw> {
    let Some(named) = roles.iter().find(|other| other.name == entry) else {
        return Err(Flaw(format!("there is no role named {entry:?}")));
    };
    let (owner, first_owner) = (group_owner(roles, named), group_owner(roles, role));
    require!(
        owner.groups_with.is_empty(),
        "it leads in a circle; give groups_with only to the roles that join, and not to the role \
         whose groups they join"
    );
    require!(
        owner.name == first_owner.name,
        "the roles {:?} and {:?} have separate groups, and a role can join only those of one; name \
         one of them, or give one of them groups_with too",
        first_owner.name,
        owner.name
    );
    Ok(())
}

pub(crate) fn count(what: &str, found: usize, allowed: RangeInclusive<usize>) -> Result<(), Flaw> {
    let (least, most) = (allowed.start(), allowed.end());
    require!(allowed.contains(&found), "there are {found} {what}, not {least} to {most}");
    Ok(())
}

fn validate_network(&NetworkSettings { ipv4, ipv6, mtu }: &NetworkSettings) -> Result<(), Flaw> {
    if let Addressing::Static(fixed) | Addressing::Auto(Some(fixed)) = ipv4 {
        fixed.validate().map_err(|why| Flaw(format!("address {}: {why}", fixed.address)))?;
    }
    if let Addressing6::Static { address, gateway } = ipv6 {
        let is_host = matches!(address.address, IpAddr::V6(own) if is_ipv6_host(own));
        require!(is_host && address.length <= 128, "{address} is no host's IPv6 address");
        require!(gateway.is_none_or(is_ipv6_host), "the IPv6 gateway is no host");
    }
    let has_ipv6 = ipv6 != Addressing6::Off;
    require!(has_ipv6 || ipv4 != Addressing::Off, "IPv4 and IPv6 are both off");
    require!(MTUS.contains(&mtu) && (!has_ipv6 || mtu >= MIN_IPV6_MTU), "the MTU cannot be {mtu}");
    Ok(())
}

fn validate_ports(listeners: &[Listener], metrics: Option<&Port>) -> Result<(), Flaw> {
    count("listeners", listeners.len(), 1..=MAX_LISTENERS)?;
    let mut taken = BTreeSet::new();
    for port in listeners.iter().map(Listener::tcp_port).chain(metrics.cloned()) {
        require!(port.number != 0, "a listener has port 0");
        require!(taken.insert(port.number), "two listeners have port {}", port.number);
        count("networks in allow_from", port.allow_from.len(), 0..=MAX_ALLOWED_NETWORKS)?;
        for network in &port.allow_from {
            let is_network = network.length <= network.max_length()
                && network.address == network.first_address();
            require!(is_network, "{network} in allow_from is no network");
        }
    }
    Ok(())
}

fn validate_services(Settings { services, .. }: &Settings) -> Result<(), Flaw> {
    count("time servers", services.time_servers.len(), 0..=MAX_TIME_SERVERS)?;
    count("name servers", services.name_servers.len(), 0..=MAX_NAME_SERVERS)?;
    for destination in services.time_servers.iter().chain(&services.syslog).chain(&services.statsd)
    {
        let is_sound = !matches!(&destination.host, Host::Name(name) if !Host::is_name(name));
        require!(is_sound && destination.port != 0, "{destination} is no host and port");
    }
    Ok(())
}

fn validate_tls(tls: &TlsSettings) -> Result<(), Flaw> {
    count("servers", tls.servers.len(), 1..=MAX_LISTENERS + 1)?;
    for server in &tls.servers {
        count("server certificates", server.certificate_chain.len(), 1..=MAX_CHAIN_CERTIFICATES)?;
    }
    count("client authorities", tls.client_authorities.len(), 1..=MAX_AUTHORITIES)?;
    let chains = tls.servers.iter().flat_map(|server| &server.certificate_chain);
    let mut certificates = chains.chain(&tls.client_authorities);
    require!(certificates.all(|der| !der.is_empty()), "a certificate is empty");
    let self_signed = &tls.exceptions.self_signed_clients;
    require!(self_signed.is_sorted(), "the self-signed clients are out of order");
    count("self-signed clients", self_signed.len(), 0..=MAX_SELF_SIGNED_CLIENTS)?;
    let revoked = &tls.revocations.certificates;
    require!(revoked.is_sorted(), "the revocations are out of order");
    count("revocations", revoked.len(), 0..=MAX_REVOCATIONS)
}

fn validate_listener(listener: &Listener, settings: &Settings) -> Result<(), Flaw> {
    let (Settings { tls, broker, .. }, &Listener { port, role, login, .. }) = (settings, listener);
    match listener.tls_server {
        Some(server) => {
            require!(usize::from(server) < tls.servers.len(), "there is no server number {server}")
        }
        None => {
            require!(!login.needs_certificate(), "port {port} needs TLS for its login");
            require!(!listener.allow_from.is_empty(), "port {port} has neither TLS nor allow_from");
        }
    }
    require!(usize::from(role) < broker.roles.len(), "there is no role number {role}");
    let may_operate = login == Login::Certificate;
    require!(may_operate || role != broker.operator_role, "port {port} makes operators");
    if let Some(role) = listener.anonymous_role {
        require!(usize::from(role) < broker.roles.len(), "there is no role number {role}");
        require!(role != broker.operator_role, "port {port} makes operators");
        require!(login == Login::Password, "port {port} has an anonymous_role and no passwords");
    }
    if let Some(Err(flaw)) = listener.mount_point.as_ref().map(|it| MountPoint::check(&it.prefix)) {
        return Err(Flaw(format!("port {port}: {flaw}")));
    }
    let has_anonymous = login == Login::Anonymous || listener.anonymous_role.is_some();
    require!(
        !(has_anonymous && listener.identity_as_client_id),
        "port {port} has clients without an identity"
    );
    Ok(())
}

fn validate_broker(broker: &BrokerSection) -> Result<(), Flaw> {
    count("roles", broker.roles.len(), 1..=MAX_ROLES)?;
    let (mut names, mut members) = (BTreeSet::new(), BTreeMap::<_, Vec<&Role>>::new());
    for role in &broker.roles {
        require!(names.insert(&role.name), "two roles are named {:?}", role.name);
        validate_role(role).map_err(|flaw| Flaw(format!("role {:?}: {flaw}", role.name)))?;
        for entry in &role.groups_with {
            validate_groups_with(&broker.roles, role, entry).map_err(|flaw| {
                Flaw(format!("role {:?}: groups_with {entry:?}: {flaw}", role.name))
            })?;
        }
        for member in &role.members {
            let others = members.entry(member).or_default();
            require!(
                !others.iter().any(|it| it.competes_with(role)),
                "{member:?} is a member twice"
            );
            others.push(role);
        }
    }
    let index = broker.operator_role;
    require!(usize::from(index) < broker.roles.len(), "there is no role number {index}");
    let Role { members: operators, realm, .. } = &broker.roles[usize::from(index)];
    require!(realm.is_none(), "the operator role has a realm");
    require!(!operators.is_empty(), "the operator role has no members");
    let has_certificate = |member: &String| Login::of_member(member).0 == Login::Certificate;
    require!(operators.iter().all(has_certificate), "an operator has no certificate");
    require!(LOGIN_SECONDS.contains(&broker.login_s), "login_seconds cannot be {}", broker.login_s);
    require!(broker.receive_maximum > 0, "receive_maximum cannot be 0");
    let limit = broker.max_packet_bytes;
    require!(PACKET_LIMIT_BYTES.contains(&limit), "max_packet_bytes cannot be {limit}");
    Ok(())
}

fn validate_telemetry(topics: &[String], limits: TelemetrySettings) -> Result<(), Flaw> {
    count("telemetry topics", topics.len(), 0..=MAX_TELEMETRY_TOPICS)?;
    for filter in topics {
        bulkhead_topic::validate_filter(filter)
            .map_err(|why| Flaw(format!("telemetry topic {filter:?}: {why}")))?;
    }
    let has_room = limits.max_bytes.is_none_or(|bytes| bytes >= MIN_TELEMETRY_BYTES);
    require!(has_room && limits.max_age_s != Some(0), "the telemetry log holds nothing");
    Ok(())
}

fn validate_role(role: &Role) -> Result<(), Flaw> {
    for member in &role.members {
        validate_member(member).map_err(|why| Flaw(format!("member {member:?}: {why}")))?;
    }
    for rules in
        [&role.publish, &role.subscribe, &role.deny, &role.deny_publish, &role.deny_subscribe]
    {
        count("rules of one kind", rules.len(), 0..=MAX_RULES)?;
        for rule in rules {
            bulkhead_topic::validate_rule(rule)
                .map_err(|why| Flaw(format!("rule {rule:?}: {why}")))?;
        }
    }
    if role.authorities != Authorities::Any {
        count("authorities", role.authorities.marks().len(), 1..=MAX_AUTHORITIES)?;
    }
    count("roles in groups_with", role.groups_with.len(), 0..=MAX_GROUPS_WITH)?;
    let share = role.share_percent;
    require!(SHARE_PERCENT.contains(&share), "max_share_percent cannot be {share}");
    let has_room = role.max_queued_messages != Some(0) && role.max_queued_bytes != Some(0);
    require!(has_room, "its queues hold nothing");
    let rates = [role.limits.messages_per_second, role.limits.bytes_per_second];
    require!(!rates.contains(&Some(0)), "it has a rate of 0");
    Ok(())
}
