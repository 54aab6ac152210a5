//! What a client and the shard have agreed at CONNECT, and the topic aliases that they have set.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::num::NonZeroU32;

use bulkhead_mqtt::{MAX_BODY_BYTES, MAX_HEADER_BYTES, Properties, Property, Version};

use crate::message::OwnedMessage;

/// The topic aliases that a client may set, and those that it is given for short topics.
pub const MAX_CLIENT_ALIASES: u16 = 64;
const MAX_SERVER_ALIASES: u16 = 16;
const MAX_ALIASED_TOPIC_BYTES: usize = 256;

/// How long a session outlasts its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    AtDisconnect,
    /// The store must be told when the connection ends, as it then starts a clock.
    Timed,
    Never,
}

pub struct Will {
    pub message: OwnedMessage,
    pub delay_s: u32,
}

pub struct Terms {
    extras: Option<Box<Extras>>,
    pub receive_maximum: u16,
    pub keep_alive_s: u16,
    pub last_packet_id: u16,
    pub version: Version,
    pub expiry: Expiry,
}

/// What only some connections have.
#[derive(Default)]
struct Extras {
    will: Option<Will>,
    max_packet_bytes: Option<NonZeroU32>,
    /// The topics of each side's aliases, from alias 1 on.
    client_aliases: Vec<Option<Rc<str>>>,
    server_aliases: Vec<Box<str>>,
    max_server_aliases: u16,
    /// The store has been sent the will, and has yet to be told what becomes of it.
    is_will_stored: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServerAlias {
    pub number: u16,
    /// The client has been sent its topic before.
    pub is_known: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            extras: None,
            receive_maximum: u16::MAX,
            keep_alive_s: 0,
            last_packet_id: 0,
            version: Version::V3,
            expiry: Expiry::AtDisconnect,
        }
    }
}

impl Terms {
    /// Takes the limits that the client has set in its CONNECT.
    pub fn set_limits(&mut self, properties: &Properties<'_>) {
        for property in properties.iter() {
            if let Property::ReceiveMaximum(most) = property {
                self.receive_maximum = most.get();
            } else if let Property::MaximumPacketSize(most) = property {
                self.extras().max_packet_bytes = Some(most);
            } else if let Property::TopicAliasMaximum(most @ 1..) = property {
                self.extras().max_server_aliases = most.min(MAX_SERVER_ALIASES);
            }
        }
    }

    pub fn max_packet_bytes(&self) -> usize {
        let given = self.extras.as_ref().and_then(|extras| extras.max_packet_bytes);
        given.map_or(usize::MAX, |it| it.get() as usize).min(MAX_HEADER_BYTES + MAX_BODY_BYTES)
    }

    pub fn set_will(&mut self, will: Will) {
        self.extras().will = Some(will);
    }

    pub fn will(&self) -> Option<&Will> {
        self.extras.as_ref()?.will.as_ref()
    }

    pub fn take_will(&mut self) -> Option<Will> {
        self.extras.as_mut()?.will.take()
    }

    pub fn note_will_stored(&mut self) {
        self.extras().is_will_stored = true;
    }

    /// Says whether the store may have a will. The caller must then end it there.
    pub fn take_stored_will(&mut self) -> bool {
        self.extras.as_mut().is_some_and(|extras| core::mem::take(&mut extras.is_will_stored))
    }

    /// `alias` is from 1 to [`MAX_CLIENT_ALIASES`].
    pub fn set_client_alias(&mut self, alias: u16, topic: &str) {
        let aliases = &mut self.extras().client_aliases;
        aliases.resize(aliases.len().max(alias.into()), None);
        aliases[usize::from(alias - 1)] = Some(topic.into());
    }

    pub fn client_alias(&self, alias: u16) -> Option<Rc<str>> {
        self.extras.as_ref()?.client_aliases.get(usize::from(alias - 1))?.clone()
    }

    #[inline]
    pub fn takes_server_aliases(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.max_server_aliases > 0)
    }

    /// The first topics keep their aliases, as a device hears of few. A new one must be sent.
    pub fn server_alias(&mut self, topic: &str, may_add: bool) -> Option<ServerAlias> {
        let Extras { server_aliases: topics, max_server_aliases, .. } =
            self.extras.as_deref_mut()?;
        if let Some(index) = topics.iter().position(|known| **known == *topic) {
            return Some(ServerAlias { number: index as u16 + 1, is_known: true });
        }
        let is_full = topics.len() >= usize::from(*max_server_aliases);
        if is_full || !may_add || topic.len() > MAX_ALIASED_TOPIC_BYTES {
            return None;
        }
        topics.push(topic.into());
        Some(ServerAlias { number: topics.len() as u16, is_known: false })
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}
