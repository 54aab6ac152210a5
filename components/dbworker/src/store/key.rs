//! What a session's key says: whose it is, or which shared group or link it is.

use alloc::vec::Vec;

use bulkhead_protocol_mqtt::group::GroupKey;
use bulkhead_protocol_mqtt::store::{EXPORT_CLIENT_ID, GROUP_KEY, LINK_LOGIN};
use bulkhead_routing::owner_of;
use bulkhead_topic::Names;
use siphasher::sip::SipHasher13;

use crate::store::columns::Owner;

/// The number of a kind of login, and the client's names, unless the key is a group's.
pub fn client(key: &[u8]) -> Option<(u8, Names<'_>)> {
    let &[login, identity_bytes, ref names @ ..] = key else { return None };
    if login == GROUP_KEY {
        return None;
    }
    let names = str::from_utf8(names).ok()?;
    let (identity, client_id) = names.split_at_checked(identity_bytes.into())?;
    Some((login, Names { identity, client_id }))
}

/// The key of an identity's clients that have no id. Its other keys begin with it.
pub fn of_identity(login: u8, identity: &str) -> Vec<u8> {
    [&[login, identity.len() as u8], identity.as_bytes()].concat()
}

/// The filter of the topics that a group queues, if the key is a group's.
pub fn group_filter(key: &[u8]) -> Option<&str> {
    GroupKey::parse(key).map(GroupKey::topics)
}

pub fn is_group(key: &[u8]) -> bool {
    key.first() == Some(&GROUP_KEY)
}

pub fn is_link(key: &[u8]) -> bool {
    key.first() == Some(&LINK_LOGIN)
}

pub fn is_export(key: &[u8]) -> bool {
    is_link(key) && key.ends_with(EXPORT_CLIENT_ID.as_bytes())
}

pub fn link_name(key: &[u8]) -> Option<&str> {
    client(key).filter(|_| is_link(key)).map(|(_, names)| names.identity)
}

/// The name of the role that owns a group.
pub fn group_role(key: &[u8]) -> Option<&str> {
    GroupKey::parse(key).map(|key| key.role)
}

/// The account of the role that owns a group, which is no identity's.
pub fn role_account(key: &[u8]) -> Option<Owner> {
    group_role(key).map(|role| Owner(owner_of(GROUP_KEY, role)))
}

/// For a session of schema 2, whose row names none. A group is its own.
pub fn owner(key: &[u8]) -> Owner {
    Owner(match client(key) {
        Some((login, names)) => owner_of(login, names.identity),
        None => SipHasher13::new().hash(key).max(1),
    })
}

/// It ends with a whole character.
pub fn shortened(key: &[u8], max_bytes: usize) -> &[u8] {
    let is_continuation = |at: usize| key.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    &key[..(0..=max_bytes.min(key.len())).rfind(|&at| !is_continuation(at)).unwrap_or(0)]
}
