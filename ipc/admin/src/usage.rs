//! Who holds what all clients share.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// Of one resource in one component.
pub const MAX_HOLDERS: usize = 10;
/// Of one kind, from one component.
pub const MAX_WARNINGS: usize = 5;

/// Of one component.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Such as `broker.0`.
    pub component: String,
    pub resources: Vec<Resource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// A word such as `disk`, so that a new one needs no new version.
    pub name: String,
    /// Otherwise the numbers are counts.
    pub is_bytes: bool,
    pub used: u64,
    /// Without the reserve.
    pub capacity: u64,
    /// How much `used` has lately changed in an hour, where that is measured.
    pub growth_per_hour: Option<i64>,
    /// The largest, first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The number of a kind of login.
    pub login: u8,
    /// An identity, or the address of anonymous clients.
    pub name: String,
    pub held: u64,
    pub share_percent: u8,
    /// The most that it may hold now.
    pub limit: u64,
}
