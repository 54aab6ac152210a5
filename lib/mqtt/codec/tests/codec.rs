//! Packets against their bytes.

use std::num::NonZeroU16;

use bulkhead_mqtt::*;
use bulkhead_topic::TopicError;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const ID: PacketId = PacketId::new(0x0102).unwrap();

fn old_examples() -> Vec<(Packet<'static>, &'static [u8])> {
    let will =
        Will { topic: "w", payload: b"\0", qos: QoS::AtLeastOnce, retain: true, ..Will::default() };
    let connect = Connect {
        client_id: "c",
        clean_session: true,
        keep_alive_s: 60,
        will: Some(will),
        user_name: Some("u"),
        password: Some(b"p"),
        ..Connect::default()
    };
    let delivery = Delivery::AtLeastOnce { packet_id: ID, duplicate: true };
    let subscriptions = List::from(
        &*vec![Subscription { filter: "a/#", qos: QoS::ExactlyOnce, ..Default::default() }].leak(),
    );
    let codes = List::from(
        &[SubscribeCode::Granted(QoS::AtLeastOnce), SubscribeCode::Refused(Reason::Unspecified)][..],
    );
    let filters = List::from(&["a", "+"][..]);
    let accepted = ConnAck { session_present: true, ..ConnAck::default() };
    vec![
        (
            Packet::Connect(connect),
            b"\x10\x19\0\x04MQTT\x04\xee\0\x3c\0\x01c\0\x01w\0\x01\0\0\x01u\0\x01p",
        ),
        (Packet::ConnAck(accepted), b"\x20\x02\x01\0"),
        (Packet::Publish(Publish { topic: "t", ..Publish::default() }), b"\x30\x03\0\x01t"),
        (
            Packet::Publish(Publish {
                topic: "t",
                payload: b"x",
                delivery,
                retain: true,
                ..Publish::default()
            }),
            b"\x3b\x06\0\x01t\x01\x02x",
        ),
        (Packet::PubAck(ID.into()), b"\x40\x02\x01\x02"),
        (Packet::PubRec(ID.into()), b"\x50\x02\x01\x02"),
        (Packet::PubRel(ID.into()), b"\x62\x02\x01\x02"),
        (Packet::PubComp(ID.into()), b"\x70\x02\x01\x02"),
        (
            Packet::Subscribe(Subscribe {
                packet_id: ID,
                subscriptions,
                properties: Properties::default(),
            }),
            b"\x82\x08\x01\x02\0\x03a/#\x02",
        ),
        (Packet::SubAck(SubAck { packet_id: ID, codes }), b"\x90\x04\x01\x02\x01\x80"),
        (
            Packet::Unsubscribe(Unsubscribe { packet_id: ID, filters }),
            b"\xa2\x08\x01\x02\0\x01a\0\x01+",
        ),
        (
            Packet::UnsubAck(UnsubAck { packet_id: ID, reasons: List::from(&[][..]) }),
            b"\xb0\x02\x01\x02",
        ),
        (Packet::PingReq, b"\xc0\0"),
        (Packet::PingResp, b"\xd0\0"),
        (Packet::Disconnect(Notice::default()), b"\xe0\0"),
    ]
}

fn new_examples() -> Vec<(Packet<'static>, &'static [u8])> {
    const MOST: NonZeroU16 = NonZeroU16::new(5).unwrap();
    let all = |given: &'static [Property<'static>]| Properties::from(given);
    let will = Will { topic: "w", properties: all(&[Property::WillDelay(3)]), ..Will::default() };
    let connect = Connect {
        version: Version::V5,
        will: Some(will),
        password: Some(b"p"),
        properties: all(&[Property::ReceiveMaximum(MOST)]),
        ..Connect::default()
    };
    let marks = all(&[
        Property::TopicAlias(1),
        Property::User(("a", "b")),
        Property::SubscriptionId(SubscriptionId(300)),
    ]);
    let subscriptions = List::from(
        &[Subscription {
            filter: "a",
            qos: QoS::AtLeastOnce,
            no_local: true,
            retain_as_published: true,
            retain_handling: RetainHandling::Never,
        }][..],
    );
    let codes = List::from(&[SubscribeCode::Refused(Reason::NotAuthorized)][..]);
    let reasons = List::from(&[Reason::Success, Reason::NoSubscription][..]);
    let leaving =
        Notice { reason: Reason::WithWill, properties: all(&[Property::SessionExpiry(1)]) };
    vec![
        (
            Packet::Connect(connect),
            b"\x10\x1e\0\x04MQTT\x05\x44\0\0\x03\x21\0\x05\0\0\x05\x18\0\0\0\x03\0\x01w\0\0\0\x01p",
        ),
        (
            Packet::ConnAck(ConnAck { reason: Reason::Banned, ..ConnAck::default() }),
            b"\x20\x03\0\x8a\0",
        ),
        (
            Packet::Publish(Publish { properties: marks, payload: b"x", ..Publish::default() }),
            b"\x30\x11\0\0\x0d\x23\0\x01\x26\0\x01a\0\x01b\x0b\xac\x02x",
        ),
        (Packet::PubAck(ID.into()), b"\x40\x02\x01\x02"),
        (
            Packet::PubRec(Ack { packet_id: ID, reason: Reason::QuotaExceeded }),
            b"\x50\x03\x01\x02\x97",
        ),
        (
            Packet::Subscribe(Subscribe { packet_id: ID, subscriptions, properties: all(&[]) }),
            b"\x82\x07\x01\x02\0\0\x01a\x2d",
        ),
        (Packet::SubAck(SubAck { packet_id: ID, codes }), b"\x90\x04\x01\x02\0\x87"),
        (Packet::UnsubAck(UnsubAck { packet_id: ID, reasons }), b"\xb0\x05\x01\x02\0\0\x11"),
        (Packet::Disconnect(Notice::default()), b"\xe0\0"),
        (Packet::Disconnect(leaving), b"\xe0\x07\x04\x05\x11\0\0\0\x01"),
        (Packet::Auth(Notice::default()), b"\xf0\0"),
    ]
}

fn examples() -> Vec<(Version, Packet<'static>, &'static [u8])> {
    let old = old_examples().into_iter().map(|(packet, bytes)| (Version::V3, packet, bytes));
    old.chain(new_examples().into_iter().map(|(packet, bytes)| (Version::V5, packet, bytes)))
        .collect()
}

#[test]
fn version_5_has_further_ways_to_be_malformed() {
    let cases: &[(&[u8], Error)] = &[
        (b"\xc0\x80\0", Error::PaddedNumber),
        (b"\xf1\0", Error::ReservedFlags),
        (b"\x30\x03\0\x01a", Error::Truncated),
        (b"\x30\x03\0\0\0", Error::Topic(TopicError::Empty)),
        (b"\x30\x06\0\x01a\x02\x7f\0", Error::MisplacedProperty),
        (b"\x30\x06\0\x01a\x02\x17\0", Error::MisplacedProperty),
        (b"\x30\x06\0\x01a\x02\x01\x02", Error::InvalidValue),
        (b"\x30\x08\0\x01a\x04\x01\0\x01\0", Error::RepeatedProperty),
        (b"\x30\x08\0\x01a\x04\x08\0\x01#", Error::Topic(TopicError::WildcardInName)),
        (b"\x30\x0a\0\x01a\x06\x26\0\0\0\x01\xff", Error::InvalidUtf8),
        (b"\x40\x03\0\x01\x92", Error::UnknownReturnCode),
        (b"\xe0\x01\x01", Error::UnknownReturnCode),
        (b"\x82\x09\0\x01\x02\x0b\0\0\x01a\0", Error::InvalidValue),
        (b"\x82\x07\0\x01\0\0\x01a\x30", Error::InvalidValue),
        (b"\x82\x07\0\x01\0\0\x01a\x40", Error::ReservedFlags),
        (b"\xa2\x03\0\x01\0", Error::EmptyList),
        (b"\x10\x10\0\x04MQTT\x05\x02\0\0\x03\x21\0\0\0\0", Error::InvalidValue),
    ];
    for (bytes, error) in cases {
        assert_eq!(Packet::parse(bytes, Version::V5), Err(*error), "{bytes:x?}");
    }
}

#[test]
fn every_packet_has_the_bytes_that_the_specification_gives() {
    for (version, packet, bytes) in examples() {
        assert_eq!(packet.to_vec(version), bytes, "{packet:?}");
        assert_eq!(packet.encoded_bytes(version), bytes.len());
        assert_eq!(Packet::parse(bytes, version), Ok(Some((packet, bytes.len()))));
        for end in 0..bytes.len() {
            assert_eq!(Packet::parse(&bytes[..end], version), Ok(None));
        }
    }
}

#[test]
fn lengths_round_trip_at_each_boundary() {
    for (body_bytes, header_bytes) in [(127, 2), (128, 3), (16_383, 3), (16_384, 4), (1 << 21, 5)] {
        let payload = vec![7; body_bytes - 3];
        let bytes =
            Packet::Publish(Publish { topic: "t", payload: &payload, ..Publish::default() })
                .to_vec(Version::V3);
        let header = FixedHeader::parse(&bytes, Version::V3).unwrap().unwrap();
        assert_eq!((header.header_bytes, header.body_bytes), (header_bytes, body_bytes));
    }
}

#[test]
fn each_malformed_packet_has_its_own_error() {
    let cases: &[(&[u8], Error)] = &[
        (b"\x00", Error::ReservedPacketType),
        (b"\xf0", Error::ReservedPacketType),
        (b"\x80", Error::ReservedFlags),
        (b"\xc1", Error::ReservedFlags),
        (b"\x36", Error::InvalidQoS),
        (b"\x38", Error::DuplicateAtQoS0),
        (b"\x30\xff\xff\xff\xff", Error::LengthTooLong),
        (b"\xc0\x01", Error::WrongLength),
        (b"\x30\x04\0\x09ab", Error::Truncated),
        (b"\x30\x04\0\x02\xc0\x80", Error::InvalidUtf8),
        (b"\x30\x05\0\x03\xed\xa0\x80", Error::InvalidUtf8),
        (b"\x30\x03\0\x01#", Error::Topic(TopicError::WildcardInName)),
        (b"\x30\x02\0\0", Error::Topic(TopicError::Empty)),
        (b"\x32\x05\0\x01a\0\0", Error::ZeroPacketId),
        (b"\x82\x02\0\x01", Error::EmptyList),
        (b"\x82\x06\0\x01\0\x01a\x04", Error::ReservedFlags),
        (b"\x82\x06\0\x01\0\x01a\x03", Error::InvalidQoS),
        (b"\xa2\x06\0\x01\0\x02a#", Error::Topic(TopicError::MisplacedHash)),
        (b"\x90\x03\0\x01\x03", Error::UnknownReturnCode),
        (b"\x20\x02\x01\x05", Error::SessionPresentInRefusal),
        (b"\x10\x07\0\x04HTTP\x04", Error::UnknownProtocol),
        (b"\x10\x07\0\x04MQTT\x06", Error::UnsupportedVersion(6)),
        (b"\x10\x09\0\x06MQIsdp\x04", Error::UnsupportedVersion(4)),
        (b"\x10\x07\0\x04MQTT\x03", Error::UnsupportedVersion(3)),
        (b"\x10\x07\0\x04MQTT\x85", Error::UnsupportedVersion(0x85)),
        (b"\x10\x0c\0\x04MQTT\x04\x03\0\0\0\0", Error::ReservedFlags),
        (b"\x10\x0c\0\x04MQTT\x04\x22\0\0\0\0", Error::WillFlagsWithoutWill),
        (b"\x10\x0c\0\x04MQTT\x04\x1e\0\0\0\0", Error::InvalidQoS),
        (b"\x10\x0c\0\x04MQTT\x04\x42\0\0\0\0", Error::PasswordWithoutUserName),
        (b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01\0", Error::NullCharacter),
        (b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\0x", Error::TrailingBytes),
    ];
    for (bytes, error) in cases {
        assert_eq!(Packet::parse(bytes, Version::V3), Err(*error), "{bytes:x?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_packet_is_refused_or_round_trips(
        example in any::<prop::sample::Index>(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3),
    ) {
        let (version, _, bytes) = *example.get(&examples());
        let mut bytes = bytes.to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(Some((packet, _))) = Packet::parse(&bytes, version) {
            let again = packet.to_vec(version);
            prop_assert_eq!(Packet::parse(&again, version), Ok(Some((packet, again.len()))));
        }
    }
}
