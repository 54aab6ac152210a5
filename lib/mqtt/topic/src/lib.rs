//! MQTT topic names, filters and the rules of roles (MQTT 3.1.1, 4.7).
//!
//! Nothing here allocates or trusts its input: a string that was not validated may give a useless
//! answer, but never a panic.

#![cfg_attr(not(test), no_std)]

mod matching;
mod rule;
mod share;
mod syntax;

pub use matching::{covers, matches};
pub use rule::{Names, has_placeholder, overlaps, validate_rule};
pub use share::{is_shared, shared_topics};
pub use syntax::{MAX_TOPIC_BYTES, TopicError, validate_filter, validate_name};
