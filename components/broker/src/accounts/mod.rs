//! What each identity has of the shard, over all of its connections: `space` for connections and
//! memory, `pipeline` for its requests to the store, `poll` for its work, and `windows` for the work
//! that it causes in other shards.

mod holds;
mod pipeline;
mod poll;
mod round_robin;
mod space;
#[cfg(test)]
mod tests;
mod users;
mod windows;

use alloc::format;
use alloc::string::{String, ToString};
use core::net::Ipv6Addr;

use bulkhead_fair_share::Pool;
use bulkhead_routing::owner_of;
use bulkhead_settings::Login;

pub use holds::Holds;
pub use pipeline::{Load, Pipeline, RequestKind};
pub use poll::PollShares;
pub use round_robin::RoundRobin;
pub use space::{Accounts, BufferCharge, Usage};
pub use windows::Windows;

/// The hash of an [`AccountName`], which is the same in every shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountKey(pub u64);

#[derive(Clone, Copy)]
pub enum AccountName<'a> {
    Identity(Login, &'a str),
    /// An `Endpoint::source`, for a client that is anonymous or has yet to prove who it is.
    Address(u128),
}

impl AccountName<'_> {
    pub fn key(self) -> AccountKey {
        AccountKey(match self {
            Self::Identity(login, identity) => owner_of(login as u8, identity),
            Self::Address(source) => {
                // The text of the address would need an allocation.
                let digit = |at| b"0123456789abcdef"[(source >> (4 * at)) as usize % 16];
                let digits: [u8; 32] = core::array::from_fn(digit);
                owner_of(Login::Anonymous as u8, str::from_utf8(&digits).expect("it is ASCII"))
            }
        })
    }

    pub fn to_owned(self) -> (Login, String) {
        match self {
            Self::Identity(login, identity) => (login, identity.into()),
            Self::Address(source) => {
                let address = Ipv6Addr::from_bits(source);
                let ipv4 = address.to_ipv4_mapped();
                (
                    Login::Anonymous,
                    ipv4.map_or_else(|| format!("{address}/64"), |it| it.to_string()),
                )
            }
        }
    }
}

/// How much of each resource an account may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    /// Its role's `max_share_percent`.
    Percent(u8),
    /// All that is left, as the operator may.
    Reserve,
}

impl Quota {
    pub fn limit(self, pool: &Pool, held: usize) -> usize {
        let held = held as u64;
        let limit = match self {
            Self::Percent(percent) => pool.limit(percent, held),
            Self::Reserve => pool.capacity.saturating_sub(pool.used.saturating_sub(held)),
        };
        limit as usize
    }

    pub fn admits(self, pool: &Pool, held: usize, wanted: usize) -> bool {
        held + wanted <= self.limit(pool, held)
    }

    pub fn percent(self) -> usize {
        match self {
            Self::Percent(percent) => percent.into(),
            Self::Reserve => 100,
        }
    }
}

/// The account that a connection is charged to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub key: AccountKey,
    pub name: AccountName<'a>,
    /// An index into the settings' roles.
    pub role: u8,
    pub quota: Quota,
}
