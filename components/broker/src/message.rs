//! An application message on its way through a shard. It is copied at most once, and only if it
//! must wait.

use alloc::borrow::Cow;
use alloc::rc::Rc;
use alloc::vec::Vec;

use bulkhead_ipc::{OutOfMemory, Shared, Tail};
use bulkhead_mqtt::{Properties, Property};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::ConnectionId;
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_topic::validate_name;

use crate::accounts::AccountKey;
use crate::ids::GlobalId;
use crate::memory::Memory;
use crate::violation::Violation;

/// A valid message on the heap, which any number of queues hold without a copy.
#[derive(Clone)]
pub struct OwnedMessage(Shared);

impl OwnedMessage {
    pub fn copy(message: &Message<'_>, memory: &Memory) -> Result<Self, OutOfMemory> {
        memory.join(&message.parts(&message.head())).map(Self)
    }

    /// From a record of the telemetry log, which is history and does not expire.
    pub fn from_record(mut bytes: Vec<u8>) -> Option<Self> {
        let message = Message { expires_ms: 0, ..Message::parse(&bytes)? };
        validate_name(message.topic).ok()?;
        let (head, content_at) = (message.head(), bytes.len() - message.content_bytes());
        bytes.splice(..content_at, head.iter().copied());
        Some(Self(Rc::new(bytes)))
    }

    pub fn get(&self) -> Message<'_> {
        Message::parse(&self.0).expect("it was checked when it was made")
    }

    pub fn bytes(&self) -> &Shared {
        &self.0
    }
}

/// Where a message comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// A will has none, and neither has what the broker itself publishes.
    pub publisher: Option<GlobalId>,
    /// The publisher's. Without one, and once a group has taken the message, it is nobody's key.
    pub account: AccountKey,
    /// If the store has the message.
    pub position: Option<Position>,
    /// A shared group keeps the messages of one affinity with one member.
    pub affinity: u32,
}

impl Source {
    /// The publisher, to its own shard.
    pub fn connection(&self) -> Option<ConnectionId> {
        self.publisher.map(|publisher| publisher.connection)
    }
}

/// A message that is being routed.
pub struct Publication<'a> {
    pub message: Message<'a>,
    pub source: Source,
    /// Otherwise memory has run out, and only the topic is of use.
    pub is_whole: bool,
    /// Its publisher has sent it again at QoS 2, and another shard may have delivered it before.
    pub is_repeat: bool,
    owned: Option<OwnedMessage>,
}

impl<'a> Publication<'a> {
    pub fn borrowed(message: Message<'a>, source: Source) -> Self {
        Self { message, source, is_whole: true, is_repeat: false, owned: None }
    }

    pub fn owned(owned: &'a OwnedMessage, source: Source) -> Self {
        Self {
            message: owned.get(),
            source,
            is_whole: true,
            is_repeat: false,
            owned: Some(owned.clone()),
        }
    }

    /// A will's expiry interval starts when it is published.
    pub fn of_will(will: &'a OwnedMessage, affinity: u32, unix_ms: u64) -> Self {
        let source = Source { affinity, ..Source::default() };
        match will.get() {
            Message { expires_ms: 0, .. } => Self::owned(will, source),
            message => Self::borrowed(message.dated(unix_ms), source),
        }
    }

    /// Checks what a peer sent. Gives `None` if there was no memory even for the topic.
    pub fn arrived(tail: &'a Tail<'_>, source: Source) -> Result<Option<Self>, Violation> {
        let (message, owned, is_whole) = match tail {
            Tail::Short(bytes) => (Message::parse(bytes), None, true),
            Tail::Long(bytes) => (Message::parse(bytes), Some(OwnedMessage(bytes.clone())), true),
            Tail::Truncated(start) => (Message::parse_start(start).map(|it| it.0), None, false),
        };
        match message.filter(|message| validate_name(message.topic).is_ok()) {
            Some(message) => Ok(Some(Self { message, source, is_whole, is_repeat: false, owned })),
            None if is_whole => Err(Violation::InvalidMessage),
            None => Ok(None),
        }
    }

    /// The first call copies the message, unless it is on the heap already.
    pub fn share(&mut self, memory: &Memory) -> Result<OwnedMessage, OutOfMemory> {
        if self.owned.is_none() && self.is_whole {
            self.owned = OwnedMessage::copy(&self.message, memory).ok();
        }
        self.owned.clone().ok_or(OutOfMemory)
    }
}

/// The properties of a publish or a will: those that the shard acts on, and those that go on.
#[derive(Default)]
pub struct MessageProperties<'a> {
    passed_on: Cow<'a, [u8]>,
    expiry_s: Option<u32>,
    pub alias: Option<u16>,
    pub will_delay_s: u32,
    pub has_subscription_id: bool,
}

impl<'a> MessageProperties<'a> {
    /// `properties` come from the decoder.
    #[inline]
    pub fn new(properties: &Properties<'a>, memory: &Memory) -> Result<Self, OutOfMemory> {
        let encoded = properties.encoded[0];
        let mut sorted = Self { passed_on: encoded.into(), ..Self::default() };
        if !encoded.is_empty() && properties.iter().any(|property| sorted.take(property)) {
            if !memory.can_spare(encoded.len()) {
                return Err(OutOfMemory);
            }
            let mut rest = Vec::new();
            rest.try_reserve_exact(encoded.len())?;
            properties.iter().filter(|&it| !sorted.take(it)).for_each(|it| it.append_to(&mut rest));
            sorted.passed_on = rest.into();
        }
        Ok(sorted)
    }

    /// The message's expiry is then that of a will, until [`Message::dated`].
    #[inline]
    pub fn add_to<'b>(&'b self, message: Message<'b>) -> Message<'b> {
        let expires_ms = self.expiry_s.map_or(0, |seconds| u64::from(seconds) * 1000 + 1);
        Message { expires_ms, properties: &self.passed_on, ..message }
    }

    /// Says whether the property is for the shard.
    fn take(&mut self, property: Property<'_>) -> bool {
        match property {
            Property::MessageExpiry(seconds) => self.expiry_s = Some(seconds),
            Property::TopicAlias(alias) => self.alias = Some(alias),
            Property::WillDelay(seconds) => self.will_delay_s = seconds,
            Property::SubscriptionId(_) => self.has_subscription_id = true,
            _ => return false,
        }
        true
    }
}
