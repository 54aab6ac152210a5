//! The ways in which a client proves who it is.

use serde::{Deserialize, Serialize};

/// Each kind has its own sessions and groups. The number is part of their stored keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum Login {
    #[default]
    Certificate = 1,
    Password = 2,
    /// Any valid certificate, and a password whose user is the identity.
    Both = 3,
    Address = 4,
    Anonymous = 5,
    /// A bridge or an export, which is known by its channel. No listener has it.
    Link = 6,
}

impl Login {
    /// Those that a listener can have.
    pub const NAMES: [(&str, Self); 5] = [
        ("certificate", Self::Certificate),
        ("password", Self::Password),
        ("certificate+password", Self::Both),
        ("address", Self::Address),
        ("anonymous", Self::Anonymous),
    ];

    /// The inverse of `as u8`.
    pub fn from_number(number: u8) -> Option<Self> {
        let of_listeners = Self::NAMES.into_iter().map(|(_, login)| login);
        of_listeners.chain([Self::Link]).find(|&login| login as u8 == number)
    }

    /// As the settings write it.
    pub fn name(self) -> &'static str {
        Self::NAMES.get(self as usize - 1).map_or("link", |(name, _)| name)
    }

    pub fn needs_certificate(self) -> bool {
        matches!(self, Self::Certificate | Self::Both)
    }

    pub fn needs_password(self) -> bool {
        matches!(self, Self::Password | Self::Both)
    }

    /// What a role's members put in front of an identity with this kind of login.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Certificate | Self::Anonymous => "",
            Self::Password | Self::Both => "password:",
            Self::Address => "address:",
            Self::Link => "link:",
        }
    }

    /// The kind of login that an entry of a role's members is for, and the entry's name.
    pub fn of_member(member: &str) -> (Self, &str) {
        let named = |login: Self| Some((login, member.strip_prefix(login.prefix())?));
        named(Self::Password).or(named(Self::Address)).unwrap_or((Self::Certificate, member))
    }
}
