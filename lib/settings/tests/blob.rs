//! The blob's format, and what it refuses.

use std::net::Ipv4Addr;

use bulkhead_settings::*;
use sha2::{Digest, Sha256};

/// Images in the field hold blobs like this one. Never change it.
const VERSION_1: &[u8] = include_bytes!("version-1.blob");

fn cidr(address: [u8; 4], prefix_length: u8) -> Cidr {
    Cidr { address: address.into(), prefix_length }
}

fn small() -> Settings {
    let device = Role {
        name: "device".into(),
        members: vec![],
        client_id: ClientIdRule::Identity,
        publish: vec!["d/{id}/#".into()],
        subscribe: vec!["s/+".into()],
        deny: vec!["s/x".into()],
        max_queued_messages: Some(300),
        max_queued_bytes: Some(70_000),
        when_queue_full: QueueFull::DropOldest,
    };
    let operator = Role {
        name: "operator".into(),
        members: vec!["op*".into()],
        client_id: ClientIdRule::Any,
        max_queued_messages: None,
        when_queue_full: QueueFull::Refuse,
        ..device.clone()
    };
    Settings {
        network: Addressing::Auto(Some(StaticAddress {
            address: cidr([203, 0, 113, 7], 24),
            gateway: Some(Ipv4Addr::new(203, 0, 113, 1)),
        }))
        .into(),
        netstack: NetstackSettings {
            listeners: vec![Port {
                number: 8883,
                allow_from: vec![cidr([192, 0, 2, 0], 24).into()],
            }],
        },
        tls: TlsSettings {
            certificate_chain: vec![vec![1, 2]],
            key_kind: KeyKind::Rsa,
            client_authorities: vec![vec![3]],
        },
        broker: BrokerSettings {
            roles: vec![device, operator],
            listener_roles: vec![0],
            operator_role: 1,
            max_packet_bytes: 2048,
            telemetry_topics: vec!["t/#".into()],
        },
        storage: StorageMode::Disk,
        telemetry: TelemetrySettings { max_bytes: Some(1 << 30), max_age_s: None },
        drills_enabled: true,
        control_keys: vec![ControlKey([9; 32])],
    }
}

fn with_checksum(content: &[u8]) -> Vec<u8> {
    [content, &Sha256::digest(content)].concat()
}

#[test]
fn a_version_1_blob_opens_for_ever() {
    let (settings, fingerprint) = Settings::from_blob(VERSION_1).unwrap();
    assert_eq!(settings, small());
    assert_eq!(
        fingerprint.to_string(),
        "sha256:97935b892737f395f3753bf1a380f6d3bf23b154c8f353014fb92f6b6180a2a5"
    );
}

#[test]
fn equal_settings_give_the_pinned_bytes() {
    assert_eq!(small().to_blob().unwrap().0, VERSION_1);
}

#[test]
fn any_flipped_bit_or_lost_end_is_found() {
    for bit in 0..VERSION_1.len() * 8 {
        let mut blob = VERSION_1.to_vec();
        blob[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Settings::from_blob(&blob), Err(BlobError::Damaged));
    }
    for length in 1..VERSION_1.len() {
        assert_eq!(Settings::from_blob(&VERSION_1[..length]), Err(BlobError::Damaged));
    }
    assert_eq!(Settings::from_blob(&[]), Err(BlobError::Empty));
}

#[test]
fn a_right_checksum_excuses_no_other_version_and_no_extra_byte() {
    let content = &VERSION_1[..VERSION_1.len() - 32];
    let open = |parts: &[&[u8]]| Settings::from_blob(&with_checksum(&parts.concat()));
    assert_eq!(open(&[&[2], &content[1..]]), Err(BlobError::UnknownVersion(2)));
    assert_eq!(open(&[content, &[0]]), Err(BlobError::Malformed));
    assert_eq!(open(&[]), Err(BlobError::Malformed));
}

#[test]
fn the_size_limit_binds_both_ways() {
    let mut settings = small();
    settings.tls.certificate_chain[0] = vec![1; MAX_BLOB_BYTES];
    assert!(matches!(settings.to_blob(), Err(BlobError::TooLarge { .. })));
    let blob = vec![0; MAX_BLOB_BYTES + 1];
    assert!(matches!(Settings::from_blob(&blob), Err(BlobError::TooLarge { .. })));
}

#[test]
fn invalid_settings_are_neither_written_nor_opened() {
    type Spoil = fn(&mut Settings);
    let cases: [(Spoil, &str); 17] = [
        (|s| s.netstack.listeners.clear(), "0 listeners"),
        (|s| s.netstack.listeners[0].number = 0, "port 0"),
        (|s| s.netstack.listeners.extend_from_within(..), "port 8883"),
        (|s| s.netstack.listeners[0].allow_from[0].length = 33, "/33"),
        (|s| s.tls.certificate_chain.clear(), "server certificates"),
        (|s| s.tls.client_authorities.clear(), "authorities"),
        (|s| s.broker.listener_roles[0] = 2, "role number 2"),
        (|s| s.broker.listener_roles.clear(), "roles of listeners"),
        (|s| s.broker.operator_role = 9, "role number 9"),
        (|s| s.broker.roles[1].members.clear(), "no members"),
        (|s| s.broker.roles[0].members.push("op*".into()), "member twice"),
        (|s| s.broker.roles[0].deny.push("a/#/b".into()), "a/#/b"),
        (|s| s.broker.max_packet_bytes = 0, "max_packet_bytes"),
        (|s| s.broker.telemetry_topics.push("t+".into()), "t+"),
        (|s| s.telemetry.max_bytes = Some(1), "holds nothing"),
        (|s| s.telemetry.max_age_s = Some(0), "holds nothing"),
        (|s| s.control_keys.clear(), "control keys"),
    ];
    for (spoil, cause) in cases {
        let mut settings = small();
        spoil(&mut settings);
        let forged = with_checksum(&postcard::to_extend(&settings, vec![FORMAT_VERSION]).unwrap());
        for error in [settings.to_blob().unwrap_err(), Settings::from_blob(&forged).unwrap_err()] {
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

#[test]
fn only_addresses_that_can_work_are_valid() {
    use AddressError::*;
    for (address, length, gateway, verdict) in [
        ([10, 0, 0, 2], 24, None, Ok(())),
        ([10, 0, 0, 0], 31, Some([10, 0, 0, 1]), Ok(())),
        ([10, 0, 0, 2], 32, Some([172, 31, 1, 1]), Ok(())),
        ([10, 0, 0, 2], 32, None, Err(NoNeighbour)),
        ([10, 0, 0, 2], 0, None, Err(PrefixLength)),
        ([10, 0, 0, 255], 24, None, Err(NotAHost)),
        ([127, 0, 0, 1], 8, None, Err(NotUnicast)),
        ([10, 0, 0, 2], 24, Some([10, 0, 0, 2]), Err(GatewayIsSelf)),
        ([10, 0, 0, 2], 24, Some([10, 0, 1, 1]), Err(GatewayOutside)),
        ([10, 0, 0, 2], 24, Some([10, 0, 0, 0]), Err(NotAHost)),
    ] {
        let fixed =
            StaticAddress { address: cidr(address, length), gateway: gateway.map(From::from) };
        assert_eq!(fixed.validate(), verdict, "{fixed:?}");
    }
}
