//! Who a client is, and what it may do: logins, revocations, roles and topic rules.
//!
//! It trusts the record layer for a certificate's identity, `login` for a password, and `config`
//! for the roles. New settings, withdrawn passwords and each new day start a *review* of every
//! connection.

mod bridges;
mod label;
mod passwords;
mod principal;
mod rights;
#[cfg(test)]
mod tests;
mod trust;

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::IpAddr;

use bulkhead_ipc::{Delivery, Refusal};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_net::stream::MAX_CREDENTIAL_BYTES;
use bulkhead_routing::TopicKey;
use bulkhead_settings::{
    BrokerListener, BrokerPart, BrokerSettings, LinkInstance, LinkKind, LinkProtocol, Links, Login,
    Mark, MarkSet, MountPoint, Prefix, Role, is_allowed_by,
};
use bulkhead_topic::{MAX_TOPIC_BYTES, Names};

use crate::cause::Cause;
use crate::terms::Terms;
use label::Label;
pub use passwords::{PasswordEvent, Passwords, RightPassword};
use principal::{Certificate, ConnectGrant, Stage};
pub use principal::{Principal, with_session_key};
pub use rights::{Denial, PublishGrant, Rights, SubscribeGrant, is_replay};
use trust::{Issuer, Trust};

/// Further lists of withdrawn users wait for the end of a review.
const MAX_WITHDRAWALS: usize = 4;

#[derive(Default)]
struct Review {
    next: Slot,
    /// Users whose passwords no longer hold.
    withdrawn: Vec<MarkSet>,
}

/// For each role of the earlier settings: its new index, and whether it may subscribe to the same.
pub struct Renumbering(Vec<(u8, bool)>);

pub struct Auth {
    settings: BrokerSettings,
    /// For each listener.
    allow_from: Vec<Vec<Prefix>>,
    mount_points: Vec<Option<MountPoint>>,
    bridges: Links,
    trust: Trust,
    review: Option<Review>,
    /// The last publisher that the rules have let through, and its topic.
    last_grant: Option<(ConnectionId, TopicKey)>,
}

impl Auth {
    pub fn new(part: BrokerPart, delivery: Delivery) -> Result<Self, Refusal> {
        let BrokerPart { broker: mut settings, allow_from, mount_points, bridges, .. } = part;
        check_roles(&settings)?;
        add_roles_of_bridges(&mut settings, &bridges)?;
        let mut trust = Trust::default();
        trust.update(delivery);
        Ok(Self {
            settings,
            allow_from,
            mount_points,
            bridges,
            trust,
            review: None,
            last_grant: None,
        })
    }

    pub fn settings(&self) -> &BrokerSettings {
        &self.settings
    }

    pub fn rights<'a>(&'a self, principal: &'a Principal) -> Rights<'a> {
        Rights {
            role: &self.settings.roles[usize::from(principal.role)],
            principal,
            mount_points: &self.mount_points,
        }
    }

    /// For each listener.
    pub fn mount_points(&self) -> &[Option<MountPoint>] {
        &self.mount_points
    }

    /// What the broker calls a topic or a filter that the client has given.
    pub fn mount<'t>(&self, principal: &Principal, topic: &'t str) -> Result<Cow<'t, str>, Cause> {
        let Some(MountPoint { prefix, .. }) = self.rights(principal).mount_point() else {
            return Ok(topic.into());
        };
        if prefix.len() + topic.len() > MAX_TOPIC_BYTES {
            return Err(Cause::TopicTooLong);
        }
        let mut mounted = String::new();
        mounted.try_reserve_exact(prefix.len() + topic.len()).map_err(|_| Cause::OutOfMemory)?;
        mounted.extend([prefix, topic]);
        Ok(mounted.into())
    }

    pub fn is_operator(&self, principal: &Principal) -> bool {
        principal.role == self.settings.operator_role && principal.login == Login::Certificate
    }

    pub fn issuer(&self, principal: &Principal) -> Option<&Issuer> {
        self.trust.issuer(principal)
    }

    /// As [`Rights::check_publish`], but quick for a publisher that uses its topic again.
    #[inline]
    pub fn check_publish<'m>(
        &mut self,
        connection: ConnectionId,
        principal: &Principal,
        message: Message<'m>,
        topic: Option<TopicKey>,
    ) -> Result<PublishGrant<'m>, Denial> {
        let asked = topic.map(|topic| (connection, topic));
        if asked.is_some() && asked == self.last_grant {
            return Ok(self.rights(principal).grant(message));
        }
        let grant = self.rights(principal).check_publish(message)?;
        self.last_grant = asked;
        Ok(grant)
    }

    /// Gives `None` unless the listener exists, and `certified`, the identity in the client's
    /// certificate, is there exactly if the listener asks for one.
    pub fn identify(
        &self,
        index: u8,
        address: IpAddr,
        certified: &[u8],
    ) -> Option<(Principal, BrokerListener)> {
        let listener = *self.settings.listeners.get(usize::from(index))?;
        let certified = str::from_utf8(certified).ok().filter(|it| passwords::is_identity(it));
        let login = listener.login;
        if login.needs_certificate() != certified.is_some() {
            return None;
        }
        let address = (login == Login::Address).then(|| address.to_string());
        let identity = address.as_deref().or(certified).unwrap_or_default();
        let mut principal = Principal {
            label: Label::new(Names { identity, client_id: "" }),
            login,
            listener: index,
            role: listener.role,
            stage: if login.needs_password() { Stage::NeedsPassword } else { Stage::Authenticated },
            certificate: Certificate::default(),
            has_assigned_id: false,
            has_old_grants: false,
        };
        principal.role = self.role_of(&principal).unwrap_or(listener.role);
        Some((principal, listener))
    }

    /// For the channel from the instance of `bridge` with that number, if the settings give it a link.
    pub fn identify_bridge(&self, number: u8) -> Option<Principal> {
        let link = self.bridges.of(LinkInstance { kind: LinkKind::Bridge, number })?;
        Some(Principal {
            label: Label::new(Names { identity: &link.name, client_id: "" }),
            login: Login::Link,
            listener: u8::MAX,
            role: self.role_of_bridge(&link.name)?,
            stage: Stage::Authenticated,
            certificate: Certificate::default(),
            has_assigned_id: false,
            has_old_grants: false,
        })
    }

    /// Whether a new connection may be read at all.
    pub fn check_newcomer(&self, principal: &Principal, address: IpAddr) -> Result<(), Cause> {
        let identity = principal.names().identity;
        match principal.login {
            Login::Password => {}
            // Only the channel from a bridge gives that login.
            Login::Link => return Err(Cause::NoRole),
            Login::Both => self.trust.check_name(Login::Certificate, identity)?,
            Login::Certificate | Login::Address | Login::Anonymous => {
                self.trust.check_name(principal.login, identity)?;
            }
        }
        self.check_address(principal, address)
    }

    pub fn take_certificate(
        &mut self,
        slot: Slot,
        principal: &mut Principal,
        credential: &[u8],
    ) -> Result<(), Cause> {
        if credential.len() > MAX_CREDENTIAL_BYTES {
            return Err(Cause::Distrusted);
        }
        let shown = postcard::from_bytes(credential).map_err(|_| Cause::Distrusted)?;
        principal.certificate = self.trust.admit(slot, shown)?;
        Ok(())
    }

    pub fn take_password(&self, principal: &mut Principal, _: RightPassword) -> Result<(), Cause> {
        self.trust.check_name(principal.login, principal.names().identity)?;
        principal.stage = Stage::Authenticated;
        principal.role = self.role_of(principal).ok_or(Cause::NoRole)?;
        Ok(())
    }

    /// For a client that gives no user name to a listener with passwords.
    pub fn take_anonymous(&self, principal: &mut Principal) -> Result<(), Cause> {
        let role = self.listener_of(principal).and_then(|listener| listener.anonymous_role);
        principal.role = role.ok_or(Cause::NoUserName)?;
        (principal.login, principal.stage) = (Login::Anonymous, Stage::Authenticated);
        Ok(())
    }

    /// What takes the place of the client id in its CONNECT, if anything does.
    pub fn forced_client_id(&self, principal: &Principal) -> Option<String> {
        let is_forced = self.listener_of(principal).is_some_and(|it| it.identity_as_client_id);
        is_forced.then(|| principal.names().identity.into())
    }

    /// Whether the principal's name is more than a claim: its password is right, and its authority
    /// may issue members of its role.
    pub fn is_proven(&self, slot: Slot, principal: &Principal) -> bool {
        !principal.needs_password()
            && self.trust.vouches(slot, principal, self.rights(principal).role)
    }

    /// Checks a CONNECT against the principal's role.
    pub fn check_connect(
        &self,
        slot: Slot,
        principal: &Principal,
        client_id: &str,
    ) -> Result<ConnectGrant, Cause> {
        if self.listener_of(principal).is_some_and(|it| it.members_only) {
            self.role_of(principal).ok_or(Cause::NoRole)?;
        }
        let rights = self.rights(principal);
        // With a lesser role it would still share the sessions of the true holder of its name.
        if !self.trust.vouches(slot, principal, rights.role) {
            return Err(Cause::WrongAuthority);
        }
        if !rights.may_use_client_id(client_id) {
            return Err(Cause::ClientIdRejected);
        }
        Ok(ConnectGrant(()))
    }

    /// The connection has had its CONNACK, or has ended.
    pub fn end_login(&mut self, slot: Slot) {
        self.trust.forget_unlisted(slot);
    }

    /// Starts a review. If the broker's own settings have changed, each principal must be given to
    /// [`Self::renumber`] before anything else is asked about it.
    pub fn reconfigure(
        &mut self,
        BrokerPart { broker: mut settings, allow_from, mount_points, bridges, .. }: BrokerPart,
        delivery: Delivery,
    ) -> Result<Option<Renumbering>, Refusal> {
        check_roles(&settings)?;
        add_roles_of_bridges(&mut settings, &bridges)?;
        (self.allow_from, self.bridges) = (allow_from, bridges);
        self.mount_points = mount_points;
        self.trust.update(delivery);
        self.review.get_or_insert_default().next = Slot::default();
        if settings == self.settings {
            return Ok(None);
        }
        let roles = self.settings.roles.iter().map(|old| successor(&mut settings.roles, old));
        let renumbering = Renumbering(roles.collect());
        (self.settings, self.last_grant) = (settings, None);
        Ok(Some(renumbering))
    }

    pub fn renumber(
        &mut self,
        roles: &Renumbering,
        slot: Slot,
        principal: &mut Principal,
        terms: &mut Terms,
    ) {
        let (role, reads_the_same) = roles.0[usize::from(principal.role)];
        principal.role = role;
        principal.has_old_grants |= !reads_the_same;
        // Otherwise a new name for its role would leave it without rights until its review.
        if self.rights(principal).role.name.is_empty() {
            self.assign_role(slot, principal, terms).ok();
        }
    }

    /// A new day starts a review of the connections, if there are any.
    pub fn set_time(&mut self, unix_s: u64, has_connections: bool) {
        if self.trust.set_time(unix_s) && has_connections {
            self.review.get_or_insert_default().next = Slot::default();
        }
    }

    pub fn can_withdraw(&self) -> bool {
        self.review.as_ref().is_none_or(|review| review.withdrawn.len() < MAX_WITHDRAWALS)
    }

    pub fn withdraw(&mut self, users: MarkSet) {
        let review = self.review.get_or_insert_default();
        review.next = Slot::default();
        review.withdrawn.push(users);
    }

    pub fn is_reviewing(&self) -> bool {
        self.review.is_some()
    }

    /// The first slot that the review has yet to come to.
    pub fn review_cursor(&mut self) -> Option<&mut Slot> {
        self.review.as_mut().map(|review| &mut review.next)
    }

    pub fn end_review(&mut self) {
        self.review = None;
        self.trust.forget_muted();
    }

    /// Holds a connection to the present settings. An error is the reason to close it.
    pub fn review(
        &mut self,
        slot: Slot,
        principal: &mut Principal,
        terms: &mut Terms,
        address: IpAddr,
    ) -> Result<(), Cause> {
        let assigned = self.assign_role(slot, principal, terms);
        self.drop_forbidden_will(principal, terms);
        if principal.is_bridge() {
            return assigned;
        }
        let (login, Names { identity, client_id }) = (principal.login, principal.names());
        if !principal.needs_password() {
            let mut withdrawn = self.review.iter().flat_map(|review| &review.withdrawn);
            if login.needs_password() && withdrawn.any(|it| it.has(&Mark::name(login, identity).0))
            {
                return Err(Cause::PasswordWithdrawn);
            }
            self.trust.check_name(login, identity)?;
        }
        self.trust.check_certificate(principal)?;
        self.check_address(principal, address)?;
        assigned?;
        if !principal.has_assigned_id && !self.rights(principal).may_use_client_id(client_id) {
            return Err(Cause::NoLongerAllowed);
        }
        Ok(())
    }

    /// Ahead of its review, before something is decided for good.
    pub fn review_role(&mut self, slot: Slot, principal: &mut Principal, terms: &mut Terms) {
        if self.is_reviewing() {
            self.assign_role(slot, principal, terms).ok();
        }
    }

    /// For a connection that ends before the review has come to it.
    pub fn review_will(&mut self, slot: Slot, principal: &mut Principal, terms: &mut Terms) {
        if self.is_reviewing() {
            self.assign_role(slot, principal, terms).ok();
            self.drop_forbidden_will(principal, terms);
        }
    }

    fn listener_of(&self, principal: &Principal) -> Option<&BrokerListener> {
        self.settings.listeners.get(usize::from(principal.listener))
    }

    fn role_of_bridge(&self, name: &str) -> Option<u8> {
        let name = bridges::role_name(name);
        self.settings.roles.iter().position(|role| role.name == name).map(|index| index as u8)
    }

    fn role_of(&self, principal: &Principal) -> Option<u8> {
        if principal.is_bridge() {
            return self.role_of_bridge(principal.names().identity);
        }
        let listener = self.listener_of(principal)?;
        if principal.needs_password() {
            return Some(listener.role);
        }
        listener.role_of(&self.settings.roles, principal.login, principal.names().identity)
    }

    /// If its name now has no role, or one that its authority may not give it, it keeps the one
    /// that it has until the review closes it, and leaves no will.
    fn assign_role(
        &mut self,
        slot: Slot,
        principal: &mut Principal,
        terms: &mut Terms,
    ) -> Result<(), Cause> {
        self.last_grant = None;
        let Some(role) = self.role_of(principal) else {
            terms.take_will();
            return Err(Cause::NoRole);
        };
        // One that has yet to send its CONNECT is checked then.
        if principal.stage == Stage::Admitted
            && !self.trust.vouches(slot, principal, &self.settings.roles[usize::from(role)])
        {
            terms.take_will();
            return Err(Cause::WrongAuthority);
        }
        principal.has_old_grants |= principal.role != role;
        principal.role = role;
        Ok(())
    }

    fn drop_forbidden_will(&self, principal: &Principal, terms: &mut Terms) {
        let topic = terms.will().map(|will| will.message.get().topic);
        if topic.is_some_and(|topic| !self.rights(principal).may_publish(topic))
            || self.trust.is_muted(principal)
        {
            terms.take_will();
        }
    }

    /// The layers below have checked it too, but perhaps under earlier settings.
    fn check_address(&self, principal: &Principal, address: IpAddr) -> Result<(), Cause> {
        match self.allow_from.get(usize::from(principal.listener)) {
            Some(networks) if *networks == [Prefix::NOBODY] => Err(Cause::ListenerClosed),
            Some(networks) if !is_allowed_by(networks, address) => Err(Cause::AddressNotAllowed),
            Some(_) | None => Ok(()),
        }
    }
}

fn check_roles(settings: &BrokerSettings) -> Result<(), Refusal> {
    let mut named =
        settings.listeners.iter().flat_map(|it| it.anonymous_role.into_iter().chain([it.role]));
    match named.find(|&role| usize::from(role) >= settings.roles.len()) {
        Some(role) => Err(Refusal(format!("a listener names role {role}, which does not exist"))),
        None => Ok(()),
    }
}

fn add_roles_of_bridges(settings: &mut BrokerSettings, links: &Links) -> Result<(), Refusal> {
    for link in &links.all {
        if let LinkProtocol::Bridge(bridge) = &link.protocol {
            settings.roles.push(bridges::role(link, bridge));
        }
    }
    if settings.roles.len() > u8::MAX.into() {
        return Err(Refusal::new("there are more than 255 roles and bridges"));
    }
    Ok(())
}

/// The index of the role with an old one's name, and whether that may subscribe to the same.
fn successor(roles: &mut Vec<Role>, old: &Role) -> (u8, bool) {
    let named = |name: &str| roles.iter().position(|role| role.name == name);
    let index = named(&old.name).or_else(|| named("")).unwrap_or_else(|| {
        roles.push(Role::without_rights());
        roles.len() - 1
    });
    let new = &roles[index];
    (index as u8, new.subscribe == old.subscribe && new.wide_filters == old.wide_filters)
}
