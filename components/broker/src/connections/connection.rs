//! What a shard keeps for each connection: a slot always, and an [`Activity`] while it is busy.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::num::NonZeroU64;

use bulkhead_mqtt::PacketId;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_protocol_mqtt::store::{Publisher, SessionId};
use bulkhead_protocol_net::stream::Handle;

use super::address::ShortAddress;
use super::matches::MatchLink;
use crate::accounts::AccountKey;
use crate::accounts::BufferCharge;
use crate::auth::Principal;
use crate::input::{Input, RateLimiter};
use crate::outbox::{Outbox, SendOptions};
use crate::terms::Terms;
use crate::turn::Turn;

/// What the packet id of a QoS 2 message takes, with the slack in the nodes of its tree.
const RECEIPT_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No CONNECT yet.
    New,
    /// Its CONNECT stays in the input while the password is checked,
    Verifying,
    /// and is then read again.
    Verified,
    /// It waits for its session's name.
    Claiming,
    /// It waits for the store to open or discard its session.
    Opening,
    Connected,
    /// Connected, with a SUBSCRIBE or an UNSUBSCRIBE under way.
    Subscribing,
    /// It is about to be closed, and nothing more of its input counts.
    Closing {
        was_accepted: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Stream,
    /// The WebSocket is not open yet.
    Http,
    WebSocket,
}

pub struct Connection {
    pub handle: Handle,
    pub principal: Principal,
    pub terms: Terms,
    /// If its session is persistent.
    pub session: Option<SessionId>,
    /// The bytes that the layer below will take.
    pub credit: u32,
    pub rate: RateLimiter,
    pub carrier: Carrier,
    pub(super) phase: Phase,
    pub(super) serial: u32,
    pub(super) address: ShortAddress,
    pub(super) matched: MatchLink,
    pub(super) activity: Option<Box<Activity>>,
}

impl Connection {
    pub fn slot(&self) -> Slot {
        Slot(self.handle.slot)
    }

    pub fn id(&self) -> ConnectionId {
        ConnectionId { slot: self.slot(), serial: self.serial }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// A connection that is closing stays so.
    pub fn set_phase(&mut self, phase: Phase) {
        if !self.is_closing() {
            self.phase = phase;
        }
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing { .. })
    }

    /// Says whether it was open until now. The caller must see to it that it is closed.
    pub fn begin_closing(&mut self) -> bool {
        let was_open = !self.is_closing();
        self.phase = Phase::Closing { was_accepted: self.is_accepted() };
        was_open
    }

    /// Whether it has had a CONNACK that lets it in.
    pub fn is_accepted(&self) -> bool {
        matches!(
            self.phase,
            Phase::Connected | Phase::Subscribing | Phase::Closing { was_accepted: true }
        )
    }

    /// Whether the store must be told of its end.
    pub fn is_known_to_store(&self) -> bool {
        self.session.is_some() || self.terms.is_will_stored()
    }

    /// Groups keep the messages of one client with one member, across its connections too.
    pub fn affinity(&self) -> u32 {
        self.principal.digest() ^ if self.principal.has_client_id() { 0 } else { self.serial }
    }

    /// What the store is told of it with a message.
    pub fn as_publisher(&self, account: AccountKey, max_retained: Option<u32>) -> Publisher {
        Publisher {
            session: self.session.into(),
            owner: NonZeroU64::new(account.0),
            max_retained: max_retained.unwrap_or(u32::MAX),
            affinity: self.affinity(),
        }
    }

    /// A message that is larger than a client takes counts as delivered (MQTT 5, 3.1.2.11.4).
    pub fn takes(&self, message: &Message<'_>, options: &SendOptions, turn: &mut Turn) -> bool {
        let Some(topic) = self.terms.unmount(message.topic) else { return false };
        let fits = options.fits(&Message { topic, ..*message }, &self.terms);
        turn.counters.too_large_for_client += u64::from(!fits);
        fits
    }

    pub fn activity(&self) -> Option<&Activity> {
        self.activity.as_deref()
    }

    /// For a change that needs no flush. Any other goes through `Connections::touch`.
    pub fn activity_mut(&mut self) -> Option<&mut Activity> {
        self.activity.as_deref_mut()
    }

    pub fn outbox(&self) -> Option<&Outbox> {
        self.activity().map(|activity| &activity.outbox)
    }

    /// As [`Self::activity_mut`].
    pub fn outbox_and_terms(&mut self) -> Option<(&mut Outbox, &mut Terms)> {
        Some((&mut self.activity.as_mut()?.outbox, &mut self.terms))
    }
}

/// One allocation for all that is under way on a connection.
#[derive(Default)]
pub struct Activity {
    pub input: Input,
    pub publishing: Publishing,
    pub outbox: Outbox,
    pub framing: Framing,
    /// What is kept of the filters that it is subscribing to, or unsubscribing from.
    pub filter_bytes: usize,
    /// They have taken so long that a ping no longer waits for their answer.
    pub has_slow_filters: bool,
    pub(super) charge: Option<BufferCharge>,
    /// It is queued for a flush,
    pub(super) is_dirty: bool,
    /// or for one that can wait.
    pub(super) is_postponed: bool,
}

impl Activity {
    /// All that it takes, but for a large packet, for which there is a share of its own.
    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>()
            + self.input.unreserved_bytes()
            + self.publishing.receipts.len() * RECEIPT_BYTES
            + self.outbox.allocated_bytes()
            + self.framing.replies.capacity()
            + self.filter_bytes
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        let Self { input, publishing, outbox, framing, filter_bytes, .. } = self;
        input.is_idle()
            && publishing.is_idle()
            && outbox.is_idle()
            && framing.is_idle()
            && *filter_bytes == 0
    }
}

/// What is unfinished of the messages that a client has published.
#[derive(Default)]
pub struct Publishing {
    pub awaiting_store: u32,
    /// Its acknowledgements that wait for other shards.
    pub awaiting_shards: u32,
    /// The lagging subscribers that it waits for.
    pub holds: u32,
    /// The number of the last request to store one of its messages.
    pub last_request: Option<u64>,
    /// The packet ids of the QoS 2 messages that it has not released.
    pub receipts: BTreeSet<PacketId>,
    /// The store has refused a message of this bridge's, and no later one may overtake that.
    pub is_refused: bool,
}

impl Publishing {
    pub fn is_unacknowledged(&self) -> bool {
        self.awaiting_store > 0 || self.awaiting_shards > 0
    }

    fn is_idle(&self) -> bool {
        !self.is_unacknowledged() && self.holds == 0 && self.receipts.is_empty() && !self.is_refused
    }
}

/// What is unfinished of a WebSocket's own protocol.
#[derive(Default)]
pub struct Framing {
    /// Goes out as it is, between two frames.
    pub replies: Vec<u8>,
    pub awaits_parser: bool,
    pub close_code: Option<u16>,
}

impl Framing {
    fn is_idle(&self) -> bool {
        self.replies.is_empty() && !self.awaits_parser && self.close_code.is_none()
    }
}
