//! What a client and the shard have agreed at CONNECT, and the topic aliases that they have set.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::num::NonZeroU32;

use bulkhead_mqtt::{Dialect, MAX_BODY_BYTES, MAX_HEADER_BYTES, Properties, Property, Version};
use bulkhead_settings::MountPoint;

use crate::message::OwnedMessage;

/// The topic aliases that a client may set, and those that it is given for short topics.
pub const MAX_CLIENT_ALIASES: u16 = 64;
const MAX_SERVER_ALIASES: u16 = 16;
const MAX_ALIASED_TOPIC_BYTES: usize = 256;
/// What an alias or a will takes beside its bytes.
const OVERHEAD_BYTES: usize = 64;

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
    dialect: Dialect,
    /// The length of its listener's mount point, and whether messages to it keep that.
    mount_bytes: u8,
    keeps_mount_point: bool,
    max_packet_bytes: Option<NonZeroU32>,
    /// The topics of each side's aliases, from alias 1 on.
    client_aliases: Vec<Option<Rc<str>>>,
    server_aliases: Vec<Box<str>>,
    max_server_aliases: u16,
    /// The store has been sent the will, and has yet to be told what becomes of it.
    is_will_stored: bool,
    /// Of the server's aliases that have yet to be charged for.
    new_alias_bytes: u16,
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

    pub fn set_dialect(&mut self, dialect: Dialect) {
        if dialect != Dialect::default() {
            self.extras().dialect = dialect;
        }
    }

    pub fn dialect(&self) -> Dialect {
        self.extras.as_ref().map(|extras| extras.dialect).unwrap_or_default()
    }

    pub fn set_mount_point(&mut self, MountPoint { prefix, is_kept }: &MountPoint) {
        let extras = self.extras();
        (extras.mount_bytes, extras.keeps_mount_point) = (prefix.len() as u8, *is_kept);
    }

    #[inline]
    pub fn has_mount_point(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.mount_bytes > 0)
    }

    /// What the client calls a topic that it may read. `a/#` also matches `a`, for which a client
    /// under `a/` has no name.
    #[inline]
    pub fn unmount<'t>(&self, topic: &'t str) -> Option<&'t str> {
        let Some(extras) = self.extras.as_ref().filter(|it| it.mount_bytes > 0) else {
            return Some(topic);
        };
        let rest = topic.get(extras.mount_bytes.into()..)?;
        if extras.keeps_mount_point { Some(topic) } else { (!rest.is_empty()).then_some(rest) }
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

    pub fn is_will_stored(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_will_stored)
    }

    /// Says whether the store may have a will. The caller must then end it there.
    pub fn take_stored_will(&mut self) -> bool {
        self.extras.as_mut().is_some_and(|extras| core::mem::take(&mut extras.is_will_stored))
    }

    /// What it takes beyond the connection's slot, before any alias is set.
    pub fn heap_bytes(&self) -> usize {
        let will_bytes = self.will().map_or(0, |will| will.message.bytes().len() + OVERHEAD_BYTES);
        self.extras.as_ref().map_or(0, |_| size_of::<Extras>() + will_bytes)
    }

    /// What the client's aliases would take more, and what less, if that one were set.
    pub fn client_alias_bytes(&self, alias: u16, topic: &str) -> (usize, usize) {
        let places = self.extras.as_ref().map_or(0, |extras| extras.client_aliases.len());
        let new_places = usize::from(alias).saturating_sub(places);
        let old_bytes = self.client_alias(alias).map_or(0, |old| old.len());
        let new_bytes = topic.len() + new_places * OVERHEAD_BYTES;
        (new_bytes.saturating_sub(old_bytes), old_bytes.saturating_sub(new_bytes))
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
        let Extras { server_aliases: topics, max_server_aliases, new_alias_bytes, .. } =
            self.extras.as_deref_mut()?;
        if let Some(index) = topics.iter().position(|known| **known == *topic) {
            return Some(ServerAlias { number: index as u16 + 1, is_known: true });
        }
        let is_full = topics.len() >= usize::from(*max_server_aliases);
        if is_full || !may_add || topic.len() > MAX_ALIASED_TOPIC_BYTES {
            return None;
        }
        topics.push(topic.into());
        *new_alias_bytes += (topic.len() + OVERHEAD_BYTES) as u16;
        Some(ServerAlias { number: topics.len() as u16, is_known: false })
    }

    /// Of the server's aliases that have been added since this was last asked.
    #[inline]
    pub fn take_new_alias_bytes(&mut self) -> usize {
        self.extras.as_mut().map_or(0, |extras| core::mem::take(&mut extras.new_alias_bytes).into())
    }

    /// Later topics are sent in full, and so are those that have an alias.
    pub fn forget_server_aliases(&mut self) {
        let extras = self.extras();
        (extras.server_aliases, extras.max_server_aliases) = (Vec::new(), 0);
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }
}
