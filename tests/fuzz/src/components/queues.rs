//! A seed for the store with links, which no tour has: each request of an export and of a bridge.

use std::time::Duration;

use bulkhead_protocol_mqtt::export::{FromExport, ToExport};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::{
    Answer, BRIDGE_CLIENT_ID, FromStore, NEVER, Optional, Position, Publisher, Refuse, ToStore,
    link_key,
};
use bulkhead_settings::{
    Bridge, BridgeTopic, Endpoint, Host, HttpExport, Link, LinkProtocol, Links, NatsExport,
    Settings,
};
use bulkhead_simulator::site::SITE;

use super::servers::{apply, send};
use super::setting::REAL_DISK;
use super::{Setting, perform};
use crate::script::{Script, Step};

/// One link of each kind, all for `t/#`.
fn settings() -> Settings {
    let outgoing = vec![BridgeTopic::new("t/#", 2)];
    let protocols = [
        ("up", LinkProtocol::Bridge(Bridge { outgoing, ..Bridge::new("up", "up") })),
        ("lake", LinkProtocol::Nats(NatsExport::new(vec!["t/#".into()]))),
        ("hook", LinkProtocol::Http(HttpExport::new(vec!["t/#".into()]))),
    ];
    let endpoint = || Endpoint::new(Host::Name("hub.test".into()), 80, "/");
    let all = protocols.map(|(name, protocol)| Link::new(name, endpoint(), protocol)).into();
    Settings { links: Links { all, authorities: Vec::new() }, ..SITE.settings.clone() }
}

fn publish(shard: usize, qos: u8, payload: &[u8]) -> Step {
    let head = ToStore::Publish {
        publisher: Publisher::default(),
        share_percent: 25,
        receipt: None,
        previous: None,
        refuse: Refuse::IfPreviousInDoubt,
    };
    let message = Message { topic: "t/a", payload, qos, retain: qos == 1, ..Message::default() };
    send(shard, &head, &message.to_vec())
}

pub fn seed() -> Script {
    let (setting, second) =
        (Setting::new("dbworker", REAL_DISK), Step::wait(Duration::from_secs(1)));
    let [shard, export] = ["store", "queue"].map(|channel| setting.place(channel));
    let hello = ToStore::Hello { incarnation: 1, next_request: 0, key: [1; 16], key_in_use: true };
    let open =
        ToStore::Open { owner: 1, listener: 0, creates: false, is_held: false, expiry_s: NEVER };
    let fetch = FromExport::Fetch { after: Optional::NONE, max_messages: 9, max_bytes: 1 << 20 };
    let steps = vec![
        second.clone(),
        apply(&setting, &settings()),
        send(shard, &hello, &[]),
        second.clone(),
        send(export, &FromExport::Hello, &[]),
        publish(shard, 1, b"small"),
        publish(shard, 2, &[0; 17_000]),
        publish(shard, 0, b"last"),
        send(shard, &open, &link_key("up", BRIDGE_CLIENT_ID)),
        second.clone(),
        send(export, &fetch, &[]),
        second.clone(),
    ];
    let mut script = Script { variant: REAL_DISK, steps };

    // Each performance gives out the same positions.
    let performance = perform("dbworker", &script);
    let shown = performance.messages("queue", false).filter_map(|(_, it, _)| match it {
        ToExport::Message { position, .. } => Some(position),
        _other => None,
    });
    let [small, large, last] = Vec::from_iter(shown)[..] else {
        panic!("the seed is shown no page")
    };
    let session = performance.messages("store", false).find_map(|(_, it, _)| match it {
        FromStore::Answer { answer: Answer::Opened { session, .. }, .. } => Some(session),
        _other => None,
    });
    let session = session.expect("the seed opens the bridge's session");
    let (after, through) = (Optional::NONE, Position::MAX);
    script.steps.extend([
        send(export, &FromExport::Read { position: large, offset: 9, bytes: 20_000 }, &[]),
        send(export, &FromExport::EndBatch { through: last }, &[]),
        send(export, &FromExport::SetAside { position: small }, b"refused"),
        send(export, &FromExport::Taken { through: last }, &[]),
        send(shard, &ToStore::KeepBridgeState { session }, b"state"),
        send(shard, &ToStore::BridgeState { session }, &[]),
        send(shard, &ToStore::ResetBridge { session }, &[]),
        send(
            shard,
            &ToStore::Fetch { session, after, after_retained: after, through, max_messages: 9 },
            &[],
        ),
        send(shard, &ToStore::SetAside { session, position: large }, b"refused"),
        second,
    ]);
    script
}
