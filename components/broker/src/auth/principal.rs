//! Who is at the other end of a connection, and how far that has been proved.

use alloc::rc::Rc;
use core::num::NonZeroU8;

use bulkhead_ipc::Shared;
use bulkhead_settings::Login;
use bulkhead_topic::Names;

use super::label::Label;

/// Of a certificate's mark. With a million clients and a full list, one time in three thousand a
/// single one is taken for revoked, and has to connect again.
pub const FINGERPRINT_BYTES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its name is only a claim, and its role is that of its listener.
    NeedsPassword,
    Authenticated,
    /// Its CONNECT has been checked against its role.
    Admitted,
}

/// What is kept of a client's certificate. It means nothing for a login without one.
#[derive(Clone, Copy, Default)]
pub struct Certificate {
    /// Its place among the known issuers, from one. There may have been no room for it.
    pub(super) issuer: Option<NonZeroU8>,
    pub fingerprint: [u8; FINGERPRINT_BYTES],
    /// In days since 1970.
    pub last_day: u16,
}

/// Proves that a principal's role allows its CONNECT.
pub struct ConnectGrant(pub(super) ());

/// Only `auth` can make one, or give it a role.
pub struct Principal {
    pub(super) label: Label,
    pub(super) login: Login,
    pub(super) listener: u8,
    pub(super) role: u8,
    pub(super) stage: Stage,
    pub(super) certificate: Certificate,
    pub(super) has_assigned_id: bool,
    /// It may have subscriptions that its role would no longer grant.
    pub(super) has_old_grants: bool,
}

impl Principal {
    /// Until its password has been checked. With no client id, it can touch no session.
    pub fn claim_user(&mut self, user: &str) {
        self.label = Label::new(Names { identity: user, client_id: "" });
        self.stage = Stage::NeedsPassword;
    }

    /// The client id `is_assigned` if the shard has chosen it.
    pub fn admit(&mut self, _: ConnectGrant, client_id: &str, is_assigned: bool) {
        self.label = Label::new(Names { client_id, ..self.names() });
        self.has_assigned_id = is_assigned;
        self.stage = Stage::Admitted;
    }

    pub fn names(&self) -> Names<'_> {
        self.label.names()
    }

    pub fn has_client_id(&self) -> bool {
        self.label.has_client_id()
    }

    /// What its names take beyond the connection's slot.
    pub fn heap_bytes(&self) -> usize {
        self.label.heap_bytes()
    }

    /// The shard has chosen its client id.
    pub fn has_assigned_id(&self) -> bool {
        self.has_assigned_id
    }

    pub fn needs_password(&self) -> bool {
        self.stage == Stage::NeedsPassword
    }

    pub fn login(&self) -> Login {
        self.login
    }

    #[inline]
    pub fn is_bridge(&self) -> bool {
        self.login == Login::Link
    }

    /// An index into the settings' listeners. A bridge's is beyond them.
    pub fn listener(&self) -> u8 {
        self.listener
    }

    /// An index into the settings' roles.
    pub fn role(&self) -> u8 {
        self.role
    }

    pub fn certificate(&self) -> Certificate {
        self.certificate
    }

    /// A hash of its names that is the same in every boot.
    pub fn digest(&self) -> u32 {
        self.label.digest()
    }

    /// What the store knows its session by.
    pub fn session_key(&self) -> Shared {
        Rc::new(with_session_key(self.login as u8, self.names(), |parts| parts.concat()))
    }
}

/// Gives `take` the parts of a session's key. The kind of login comes first, and keeps the sessions
/// of different kinds apart.
pub fn with_session_key<T>(login: u8, names: Names<'_>, take: impl FnOnce(&[&[u8]]) -> T) -> T {
    let head = [login, names.identity.len() as u8];
    take(&[&head, names.identity.as_bytes(), names.client_id.as_bytes()])
}
