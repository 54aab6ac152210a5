//! How a message finds its subscribers, for broker shards and the store alike.
//!
//! A [`Trie`] holds a component's own subscriptions, and [`Interests`] a few bytes for each filter
//! of its peers. Topics must have been validated. Nothing that a peer sends is trusted.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod interests;
mod path;
mod trie;

pub use interests::{EVERY_TOPIC, Interests, MAX_OWNERS};
pub use path::{MAX_FILTER_LEVELS, Path, TopicKey, owner_of};
pub use trie::{Announcer, Listing, Subscribed, Trie};
