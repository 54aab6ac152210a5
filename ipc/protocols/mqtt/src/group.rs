//! The key of a shared group, by which its home shard and the store know it.

use alloc::vec::Vec;

use bulkhead_topic::{shared_topics, validate_filter};

use crate::store::GROUP_KEY;

/// Each role has its own groups, and so has each kind of login within it. So neither another role
/// nor a weaker login can take a group's messages.
///
/// As bytes it is [`GROUP_KEY`], the login, the filter, a NUL, which no filter holds, and the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupKey<'a> {
    pub login: u8,
    /// The whole of it, from `$share/` on.
    pub filter: &'a str,
    /// The name of the role that owns it. A key of schema 2 ends with its filter, and has none.
    pub role: &'a str,
}

impl<'a> GroupKey<'a> {
    /// Gives `None` unless it is a group's key, with a valid shared filter.
    pub fn parse(key: &'a [u8]) -> Option<Self> {
        let &[GROUP_KEY, login, ref text @ ..] = key else { return None };
        let text = str::from_utf8(text).ok()?;
        let (filter, role) = text.split_once('\0').unwrap_or((text, ""));
        validate_filter(filter).ok()?;
        shared_topics(filter)?;
        Some(Self { login, filter, role })
    }

    /// The filter of the topics whose messages the group gets.
    pub fn topics(self) -> &'a str {
        shared_topics(self.filter).unwrap_or_default()
    }

    pub fn with_parts<T>(self, take: impl FnOnce(&[&[u8]]) -> T) -> T {
        take(&[&[GROUP_KEY, self.login], self.filter.as_bytes(), &[0], self.role.as_bytes()])
    }

    pub fn to_vec(self) -> Vec<u8> {
        self.with_parts(|parts| parts.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_back_whole_and_a_released_one_has_no_role() {
        let key = GroupKey { login: 1, filter: "$share/g/t/#", role: "backend" };
        assert_eq!((GroupKey::parse(&key.to_vec()), key.topics()), (Some(key), "t/#"));
        assert_eq!(GroupKey::parse(b"\xff\x01$share/g/t/#"), Some(GroupKey { role: "", ..key }));
        assert_eq!(GroupKey::parse(b"\xff\x01t/#\0backend"), None);
    }
}
