//! The properties of MQTT 5 (2.2.2).

use alloc::vec::Vec;
use core::fmt;
use core::num::{NonZeroU16, NonZeroU32};

use bulkhead_topic::validate_name;

use crate::field::{Field, Reader, Writer};
use crate::kind::places::*;
use crate::{Error, Version};

/// From 1 to 268,435,455.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionId(pub u32);

impl Field<'_> for SubscriptionId {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        match reader.variable()? {
            0 => Err(Error::InvalidValue),
            number => Ok(Self(number as u32)),
        }
    }

    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.variable(self.0 as usize);
    }
}

macro_rules! properties {
    ($($id:literal $name:ident($value:ty) in $places:expr;)*) => {
        /// Intervals are in seconds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Property<'a> {
            $($name($value)),*
        }

        impl Property<'_> {
            fn id_and_places(self) -> (u8, u16) {
                match self {
                    $(Self::$name(_) => ($id, $places)),*
                }
            }
        }

        impl<'a> Field<'a> for Property<'a> {
            fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
                match reader.read::<u8>()? {
                    $($id => reader.read().map(Self::$name),)*
                    _ => Err(Error::MisplacedProperty),
                }
            }

            fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
                writer.write(self.id_and_places().0);
                match self {
                    $(Self::$name(value) => writer.write(value)),*
                }
            }
        }
    };
}

properties! {
    0x01 PayloadIsText(bool) in PUBLISH | WILL;
    0x02 MessageExpiry(u32) in PUBLISH | WILL;
    0x03 ContentType(&'a str) in PUBLISH | WILL;
    0x08 ResponseTopic(&'a str) in PUBLISH | WILL;
    0x09 CorrelationData(&'a [u8]) in PUBLISH | WILL;
    0x0b SubscriptionId(SubscriptionId) in PUBLISH | SUBSCRIBE;
    0x11 SessionExpiry(u32) in CONNECT | CONNACK | DISCONNECT;
    0x12 AssignedClientId(&'a str) in CONNACK;
    0x13 ServerKeepAlive(u16) in CONNACK;
    0x15 AuthenticationMethod(&'a str) in CONNECT | CONNACK | AUTH;
    0x16 AuthenticationData(&'a [u8]) in CONNECT | CONNACK | AUTH;
    0x17 RequestProblemInformation(bool) in CONNECT;
    0x18 WillDelay(u32) in WILL;
    0x19 RequestResponseInformation(bool) in CONNECT;
    0x1a ResponseInformation(&'a str) in CONNACK;
    0x1c ServerReference(&'a str) in CONNACK | DISCONNECT;
    0x1f ReasonString(&'a str) in ANSWERS | PUBREL | PUBCOMP | DISCONNECT | AUTH;
    0x21 ReceiveMaximum(NonZeroU16) in CONNECT | CONNACK;
    0x22 TopicAliasMaximum(u16) in CONNECT | CONNACK;
    0x23 TopicAlias(u16) in PUBLISH;
    0x24 MaximumQoS(u8) in CONNACK;
    0x25 RetainAvailable(bool) in CONNACK;
    0x26 User((&'a str, &'a str)) in u16::MAX;
    0x27 MaximumPacketSize(NonZeroU32) in CONNECT | CONNACK;
    0x28 WildcardsAvailable(bool) in CONNACK;
    0x29 SubscriptionIdsAvailable(bool) in CONNACK;
    0x2a SharingAvailable(bool) in CONNACK;
}

impl Property<'_> {
    pub fn append_to(self, bytes: &mut Vec<u8>) {
        let sink = |piece: &[u8]| bytes.extend_from_slice(piece);
        Writer { sink, version: Version::V5 }.write(self);
    }
}

/// A packet's properties. Make them from a slice, with `Properties::from`.
#[derive(Clone, Copy, Default)]
pub struct Properties<'a> {
    pub given: &'a [Property<'a>],
    /// Further ones in their wire form, which is passed on as it is. Decoding fills the first.
    pub encoded: [&'a [u8]; 2],
}

impl<'a> From<&'a [Property<'a>]> for Properties<'a> {
    fn from(given: &'a [Property<'a>]) -> Self {
        Self { given, ..Self::default() }
    }
}

impl<'a> Properties<'a> {
    /// Checks the wire form of those of an application message.
    pub fn of_message(encoded: &'a [u8]) -> Result<Self, Error> {
        Self::checked(encoded, PUBLISH)
    }

    #[inline]
    pub(crate) fn decode(reader: &mut Reader<'a>, place: u16) -> Result<Self, Error> {
        if reader.version == Version::V3 {
            return Ok(Self::default());
        }
        let length = reader.variable()?;
        Self::checked(reader.take(length)?, place)
    }

    fn checked(encoded: &'a [u8], place: u16) -> Result<Self, Error> {
        let (mut reader, mut seen) = (Reader { bytes: encoded, version: Version::V5 }, 0_u64);
        while !reader.bytes.is_empty() {
            let property: Property<'_> = reader.read()?;
            let (id, places) = property.id_and_places();
            if places & place == 0 {
                return Err(Error::MisplacedProperty);
            }
            let may_repeat = matches!(property, Property::User(_))
                || (matches!(property, Property::SubscriptionId(_)) && place == PUBLISH);
            if !may_repeat && seen >> id & 1 == 1 {
                return Err(Error::RepeatedProperty);
            }
            if let Property::ResponseTopic(topic) = property {
                validate_name(topic)?;
            }
            seen |= 1 << id;
        }
        Ok(Self { given: &[], encoded: [encoded, &[]] })
    }

    #[inline]
    pub(crate) fn encode(&self, writer: &mut Writer<impl FnMut(&[u8])>) {
        if writer.version == Version::V3 {
            return;
        }
        let mut length = self.encoded[0].len() + self.encoded[1].len();
        let sink = |piece: &[u8]| length += piece.len();
        let mut counter = Writer { sink, version: Version::V5 };
        self.given.iter().for_each(|&property| counter.write(property));
        writer.variable(length);
        self.given.iter().for_each(|&property| writer.write(property));
        self.encoded.iter().for_each(|bytes| writer.bytes(bytes));
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty() && self.encoded.iter().all(|bytes| bytes.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = Property<'a>> + use<'a> {
        let decoded = self.encoded.into_iter().flat_map(|bytes| {
            let mut reader = Reader { bytes, version: Version::V5 };
            core::iter::from_fn(move || reader.read().ok())
        });
        self.given.iter().copied().chain(decoded)
    }
}

/// The value of the first property of a kind: `find!(properties, SessionExpiry)`.
#[macro_export]
macro_rules! find {
    ($properties:expr, $name:ident) => {
        $properties.iter().find_map(|property| {
            if let $crate::Property::$name(value) = property { Some(value) } else { None }
        })
    };
}

impl PartialEq for Properties<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Properties<'_> {}

impl fmt::Debug for Properties<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}
