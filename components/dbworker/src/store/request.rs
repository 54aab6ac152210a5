//! A shard's request, which can only be made of a well-formed message.

use bulkhead_ipc::Shared;
use bulkhead_protocol_mqtt::export::MAX_REASON_BYTES;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{GROUP_KEY, MAX_BRIDGE_STATE_BYTES, RecordId, ToStore};
use bulkhead_settings::{Login, MARK_BYTES};
use bulkhead_topic::{validate_filter, validate_name};

use crate::store::key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a subscription has QoS 3")]
    Qos,
    #[error("a topic filter is invalid")]
    Filter,
    #[error("a group's key holds no shared filter")]
    GroupKey,
    #[error("a will names no client")]
    WillKey,
    #[error("a message cannot be parsed")]
    Message,
    #[error("a message's topic is invalid")]
    Topic,
    #[error("a scan's cursor is no topic")]
    Cursor,
    #[error("an owner's name is empty, too long or no text")]
    OwnerName,
    #[error("a reason is too long, or no text")]
    Reason,
    #[error("a bridge's state is too long")]
    BridgeState,
}

#[derive(Clone)]
pub struct Request {
    /// Of the shard that has sent it.
    pub core: usize,
    pub id: RecordId,
    pub was_in_failed_write: bool,
    head: ToStore,
    tail: Option<Shared>,
}

impl Request {
    /// `tail` is `None` if there was no memory for it. Such a request is refused.
    pub fn new(
        core: usize,
        id: RecordId,
        head: ToStore,
        tail: Option<Shared>,
    ) -> Result<Self, Malformed> {
        if let Some(tail) = &tail {
            check(head, tail)?;
        }
        Ok(Self { core, id, was_in_failed_write: false, head, tail })
    }

    pub fn head(&self) -> ToStore {
        self.head
    }

    pub fn tail(&self) -> Option<&Shared> {
        self.tail.as_ref()
    }
}

/// The tail of [`ToStore::KeepWill`].
pub struct WillTail<'a> {
    pub key: &'a [u8],
    /// The part of the key that is the client id.
    pub client_id_bytes: usize,
    pub authorities: &'a [u8],
    pub message: &'a [u8],
}

impl<'a> WillTail<'a> {
    pub fn split(tail: &'a [u8], key_bytes: u32, authorities: u8) -> Result<Self, Malformed> {
        let (key, rest) = tail.split_at_checked(key_bytes as usize).ok_or(Malformed::WillKey)?;
        let (login, names) = key::client(key).ok_or(Malformed::WillKey)?;
        Login::from_number(login).ok_or(Malformed::WillKey)?;
        let (authorities, message) = rest
            .split_at_checked(usize::from(authorities) * MARK_BYTES)
            .ok_or(Malformed::Message)?;
        Ok(Self { key, client_id_bytes: names.client_id.len(), authorities, message })
    }
}

/// For a filter or a cursor in a request's tail.
pub fn text(checked: &[u8]) -> &str {
    str::from_utf8(checked).expect("it was checked on arrival")
}

fn check(head: ToStore, tail: &[u8]) -> Result<(), Malformed> {
    match head {
        ToStore::Subscribe { options, .. } if options.0 & 0b11 == 3 => Err(Malformed::Qos),
        ToStore::Subscribe { .. } | ToStore::Unsubscribe { .. } => check_filter(tail),
        ToStore::Open { .. } if tail.first() == Some(&GROUP_KEY) => {
            key::group_filter(tail).map(drop).ok_or(Malformed::GroupKey)
        }
        ToStore::Publish { .. } => check_message(tail),
        ToStore::NameOwner { .. } => match tail {
            [_login, name @ ..] if name.len() <= u8::MAX.into() && str::from_utf8(name).is_ok() => {
                Ok(())
            }
            _ => Err(Malformed::OwnerName),
        },
        ToStore::KeepWill { key_bytes, authorities, .. } => {
            check_message(WillTail::split(tail, key_bytes, authorities)?.message)
        }
        ToStore::Subscriptions { .. } => check_filter(tail),
        ToStore::Scan { filter_bytes } => {
            let (filter, cursor) =
                tail.split_at_checked(filter_bytes.into()).ok_or(Malformed::Filter)?;
            check_filter(filter)?;
            str::from_utf8(cursor).map(drop).map_err(|_| Malformed::Cursor)
        }
        ToStore::SetAside { .. } if tail.len() > MAX_REASON_BYTES => Err(Malformed::Reason),
        ToStore::SetAside { .. } => str::from_utf8(tail).map(drop).map_err(|_| Malformed::Reason),
        ToStore::KeepBridgeState { .. } if tail.len() > MAX_BRIDGE_STATE_BYTES => {
            Err(Malformed::BridgeState)
        }
        ToStore::Hello { .. }
        | ToStore::KeepBridgeState { .. }
        | ToStore::BridgeState { .. }
        | ToStore::Open { .. }
        | ToStore::Discard
        | ToStore::Close { .. }
        | ToStore::EndWill { .. }
        | ToStore::Decline { .. }
        | ToStore::PublishLostWills
        | ToStore::Fetch { .. }
        | ToStore::Acknowledge { .. }
        | ToStore::Ping
        | ToStore::ResetBridge { .. }
        | ToStore::Release { .. }
        | ToStore::Received { .. }
        | ToStore::Move { .. } => Ok(()),
    }
}

fn check_message(bytes: &[u8]) -> Result<(), Malformed> {
    let message = Message::parse(bytes).ok_or(Malformed::Message)?;
    validate_name(message.topic).map(drop).map_err(|_| Malformed::Topic)
}

fn check_filter(bytes: &[u8]) -> Result<(), Malformed> {
    let filter = str::from_utf8(bytes).map_err(|_| Malformed::Filter)?;
    validate_filter(filter).map(drop).map_err(|_| Malformed::Filter)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use bulkhead_protocol_mqtt::store::{Optional, Options, Publisher, SessionId, WillId};

    use super::*;

    #[test]
    fn each_malformed_request_names_its_fault() {
        let (session, group) = (SessionId::new(1).unwrap(), Optional::NONE);
        let subscribe =
            |qos| ToStore::Subscribe { session, options: Options(qos), with_retained: true, group };
        let will = ToStore::KeepWill {
            will: WillId(1),
            publisher: Publisher::default(),
            delay_s: 0,
            key_bytes: 2,
            authorities: 0,
            listener: 0,
            address: Default::default(),
            has_assigned_id: false,
        };
        let open =
            ToStore::Open { owner: 1, listener: 0, creates: true, is_held: true, expiry_s: 0 };
        let cases: [(ToStore, &[u8], _); 9] = [
            (subscribe(3), b"a", Some(Malformed::Qos)),
            (subscribe(2), b"a/#/b", Some(Malformed::Filter)),
            (open, b"\xff\x01not/shared", Some(Malformed::GroupKey)),
            (open, b"\xff\x01$share/g/t", None),
            (will, b"\x05\0\x01\0\x09\0ab", Some(Malformed::Message)),
            (will, b"\x05\0\x01\0\x01\0#", Some(Malformed::Topic)),
            (will, b"\x09\0\x01\0\x01\0t", Some(Malformed::WillKey)),
            (will, b"\x05\0\x01\0\x01\0t", None),
            (ToStore::Scan { filter_bytes: 1 }, b"#\xff", Some(Malformed::Cursor)),
        ];
        for (head, tail, fault) in cases {
            let id = RecordId { incarnation: 1, request: 0 };
            assert_eq!(Request::new(0, id, head, Some(Rc::new(tail.into()))).err(), fault);
        }
    }
}
