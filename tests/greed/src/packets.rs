//! The packets of the scripts, encoded.

use bulkhead_mqtt::QoS::AtLeastOnce;
use bulkhead_mqtt::{
    Connect, Delivery, Packet, PacketId, Property, Publish, Subscribe, Subscription, Version, Will,
};

/// The session is persistent if it has a client id. It has no keep-alive, so it need never ping.
pub fn connect(version: Version, client_id: &str, will_bytes: Option<usize>) -> Vec<u8> {
    let clean_session = client_id.is_empty();
    let payload = &vec![b'w'; will_bytes.unwrap_or(0)];
    let will = Will { topic: "devices/hog/will", payload, qos: AtLeastOnce, ..Will::default() };
    let expiry = [Property::SessionExpiry(if clean_session { 0 } else { u32::MAX })];
    let connect = Connect {
        version,
        client_id,
        clean_session,
        will: will_bytes.map(|_| will),
        properties: expiry[..].into(),
        ..Connect::default()
    };
    Packet::Connect(connect).to_vec(version)
}

pub fn publish(
    version: Version,
    number: usize,
    topic: &str,
    bytes: usize,
    retain: bool,
) -> Vec<u8> {
    let delivery = Delivery::new(AtLeastOnce, packet_id(number), false);
    // The store does not rewrite a page whose bytes stay the same.
    let payload = &vec![(number % 251) as u8; bytes];
    Packet::Publish(Publish { topic, payload, delivery, retain, ..Publish::default() })
        .to_vec(version)
}

/// In MQTT 5.
pub fn subscribe(number: usize, filters: impl IntoIterator<Item = String>) -> Vec<u8> {
    let filters = Vec::from_iter(filters);
    let each = filters.iter().map(|filter| Subscription {
        filter,
        qos: AtLeastOnce,
        ..Default::default()
    });
    Packet::Subscribe(Subscribe {
        packet_id: packet_id(number),
        subscriptions: Vec::from_iter(each)[..].into(),
        properties: Default::default(),
    })
    .to_vec(Version::V5)
}

fn packet_id(number: usize) -> PacketId {
    PacketId::MIN.saturating_add((number % usize::from(u16::MAX)) as u16)
}
