//! A packet in words.
//!
//! Only the fields that are named here are shown. So no password is, no user name, in which some
//! clients put a token, and no property that could hold either.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_mqtt::{
    Ack, Connect, Packet, PacketId, Property, Publish, Reason, SubscribeCode, Version,
};

/// Of the entries of one list, and of the bytes of one filter or topic.
const MAX_ENTRIES: usize = 8;
const MAX_TEXT_BYTES: usize = 256;

/// Its name, and its fields but for those of the message that it carries.
pub fn describe(packet: &Packet<'_>) -> (&'static str, String) {
    let (name, fields) = match packet {
        Packet::Connect(connect) => ("CONNECT", of_connect(connect)),
        Packet::ConnAck(answer) => {
            let session = if answer.session_present { "session present" } else { "no session" };
            ("CONNACK", Vec::from([code(answer.reason), session.into()]))
        }
        Packet::Publish(publish) => ("PUBLISH", of_publish(publish)),
        Packet::PubAck(ack) => ("PUBACK", of_ack(ack)),
        Packet::PubRec(ack) => ("PUBREC", of_ack(ack)),
        Packet::PubRel(ack) => ("PUBREL", of_ack(ack)),
        Packet::PubComp(ack) => ("PUBCOMP", of_ack(ack)),
        Packet::Subscribe(packet) => {
            let asked = packet.subscriptions.iter();
            let asked = asked.map(|it| format!("{} at QoS {}", cut(it.filter), it.qos as u8));
            ("SUBSCRIBE", of_list(packet.packet_id, asked))
        }
        Packet::SubAck(packet) => {
            let codes = packet.codes.iter().map(|it| match it {
                SubscribeCode::Granted(qos) => format!("granted QoS {}", qos as u8),
                SubscribeCode::Refused(reason) => code(reason),
            });
            ("SUBACK", of_list(packet.packet_id, codes))
        }
        Packet::Unsubscribe(packet) => {
            let filters = packet.filters.iter().map(|filter| cut(filter).into());
            ("UNSUBSCRIBE", of_list(packet.packet_id, filters))
        }
        Packet::UnsubAck(packet) => {
            ("UNSUBACK", of_list(packet.packet_id, packet.reasons.iter().map(code)))
        }
        Packet::PingReq => ("PINGREQ", Vec::new()),
        Packet::PingResp => ("PINGRESP", Vec::new()),
        Packet::Disconnect(notice) => ("DISCONNECT", Vec::from([code(notice.reason)])),
        Packet::Auth(_) => ("AUTH", Vec::new()),
    };
    (name, fields.join(", "))
}

fn of_connect(connect: &Connect<'_>) -> Vec<String> {
    let mut fields = Vec::from([
        if connect.version == Version::V5 { "MQTT 5" } else { "MQTT 3.1.1" }.into(),
        format!("client id \"{}\"", cut(connect.client_id)),
        if connect.clean_session { "clean start" } else { "no clean start" }.into(),
        format!("keep-alive {} s", connect.keep_alive_s),
    ]);
    for property in connect.properties.iter() {
        if let Property::SessionExpiry(seconds) = property {
            fields.push(format!("session expiry {seconds} s"));
        }
    }
    fields.extend(connect.will.map(|will| format!("will on {}", cut(will.topic))));
    fields
}

fn of_publish(publish: &Publish<'_>) -> Vec<String> {
    let mut fields = Vec::from_iter(publish.delivery.packet_id().map(id));
    if publish.delivery.is_duplicate() {
        fields.push("duplicate".into());
    }
    for property in publish.properties.iter() {
        if let Property::TopicAlias(alias) = property {
            fields.push(format!("topic alias {alias}"));
        }
    }
    fields
}

fn of_ack(ack: &Ack) -> Vec<String> {
    let mut fields = Vec::from([id(ack.packet_id)]);
    if ack.reason != Reason::Success {
        fields.push(code(ack.reason));
    }
    fields
}

fn of_list(packet_id: PacketId, mut entries: impl Iterator<Item = String>) -> Vec<String> {
    let mut fields = Vec::from([id(packet_id)]);
    fields.extend(entries.by_ref().take(MAX_ENTRIES));
    fields.extend(entries.next().map(|_| "and more".into()));
    fields
}

fn id(packet_id: PacketId) -> String {
    format!("id {packet_id}")
}

fn code(reason: Reason) -> String {
    format!("{reason} ({:#04x})", reason as u8)
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
