//! The start of the bridge's connections to its own broker, and its status there.

use core::num::NonZeroU16;

use bulkhead_mqtt::{
    Connect, Delivery, MAX_BODY_BYTES, Packet, Property, Publish, QoS, Reason, Version, Will, find,
};
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, NEVER};

use crate::failure::Failure;
use crate::ids::OWN_PACKET_ID;
use crate::shard::Shard;

/// The payloads of a status topic, as Mosquitto has them.
pub const UP: &[u8] = b"1";
pub const DOWN: &[u8] = b"0";

/// What the shard has agreed to.
#[derive(Clone, Copy)]
pub struct Local {
    pub max_packet_bytes: usize,
    /// Otherwise the store had no room for the status, which must not keep the queue from draining.
    /// It is then published at QoS 0, and is no will.
    pub stores_status: bool,
}

pub fn status<'a>(topic: &'a str, payload: &'a [u8], qos: QoS, retain: bool) -> Publish<'a> {
    let delivery = Delivery::new(qos, OWN_PACKET_ID, false);
    Publish { topic, payload, delivery, retain, ..Publish::default() }
}

/// Resumes the bridge's session. The shard keeps to `window`, so the bridge need not count.
pub fn open(shard: &mut Shard, window: NonZeroU16, will_topic: Option<&str>) {
    let will = will_topic.map(|topic| Will {
        topic,
        payload: DOWN,
        qos: QoS::AtLeastOnce,
        retain: true,
        ..Will::default()
    });
    let properties = [Property::SessionExpiry(NEVER), Property::ReceiveMaximum(window)];
    shard.open();
    shard.output.stream.packet(&Packet::Connect(Connect {
        version: Version::V5,
        client_id: BRIDGE_CLIENT_ID,
        will,
        properties: properties[..].into(),
        ..Connect::default()
    }));
}

/// Gives the largest packet that the shard takes, once its CONNACK is there.
pub fn read_connack(shard: &mut Shard) -> Result<Option<usize>, Failure> {
    match Packet::parse(shard.received(), Version::V5) {
        Ok(None) => Ok(None),
        Ok(Some((Packet::ConnAck(answer), length))) if !answer.reason.is_failure() => {
            let most = find!(answer.properties, MaximumPacketSize);
            let most = most.map_or(MAX_BODY_BYTES, |it| MAX_BODY_BYTES.min(it.get() as usize));
            shard.consume(length);
            Ok(Some(most))
        }
        Ok(Some((Packet::ConnAck(answer), _))) => Err(Failure::Local(answer.reason)),
        Ok(Some(_)) | Err(_) => Err(Failure::Local(Reason::ProtocolError)),
    }
}

/// Says that the bridge is down where no will has. The connection has no session, so it leaves the
/// queue alone.
pub fn publish_down(shard: &mut Shard, topic: &str) {
    let connect = Connect { version: Version::V5, clean_session: true, ..Connect::default() };
    shard.open();
    shard.output.stream.packet(&Packet::Connect(connect));
    shard.output.stream.packet(&Packet::Publish(status(topic, DOWN, QoS::AtLeastOnce, true)));
    shard.close();
}
