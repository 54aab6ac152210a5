//! The keys that only `[[bridge]]` has.

use bulkhead_settings::{
    BRIDGE_IN_FLIGHT, BRIDGE_KEEP_ALIVE_SECONDS, Bridge, BridgeTopic, LinkProtocol,
    MAX_LINK_TOPICS, MAX_LINK_TOPICS_BYTES, MqttVersion, validate_bridge_topic, validate_link_text,
    validate_status_topic,
};

use super::fields::Fields;
use crate::config::reader::Value;

pub(super) const KEYS: [&str; 16] = [
    "out",
    "in",
    "qos",
    "local_prefix",
    "remote_prefix",
    "password_file",
    "mqtt_version",
    "client_id",
    "keep_alive_seconds",
    "clean_session",
    "session_expiry_seconds",
    "max_in_flight",
    "try_private",
    "retain",
    "status_topic",
    "remote_status_topic",
];

pub(super) fn read(fields: &Fields, name: &str) -> LinkProtocol {
    let usual = Bridge::new(name, "");
    let [qos, local, remote] = ["qos", "local_prefix", "remote_prefix"].map(|key| fields.get(key));
    // With the highest QoS, each message keeps its own.
    let common = with_options(&BridgeTopic::new("", 2), [qos, local, remote]);
    let lists = ["out", "in"].map(|key| fields.get(key));
    if lists.iter().flatten().all(|list| list.is_empty_list()) {
        fields.error(
            "nothing would cross; add out = [\"devices/#\"], in = [\"commands/#\"], or both",
        );
    }
    let boolean = |key, usual| fields.get(key).and_then(Value::boolean).unwrap_or(usual);
    let client_id = fields.get("client_id").and_then(|it| it.checked(validate_link_text));
    let number =
        |key, range, usual: u16| fields.get(key).and_then(|it| it.integer(range)).unwrap_or(usual);
    let expiry = fields.get("session_expiry_seconds").and_then(|it| it.integer(1..=u32::MAX));
    let status_topic = |key, usual| fields.get(key).map_or(usual, read_status_topic);
    LinkProtocol::Bridge(Bridge {
        outgoing: lists[0].map(|it| read_topics(it, &common, false)).unwrap_or_default(),
        incoming: lists[1].map(|it| read_topics(it, &common, true)).unwrap_or_default(),
        version: fields.get("mqtt_version").and_then(read_version).unwrap_or(usual.version),
        client_id: client_id.unwrap_or_default().into(),
        keep_alive_s: number("keep_alive_seconds", BRIDGE_KEEP_ALIVE_SECONDS, usual.keep_alive_s),
        clean_session: boolean("clean_session", usual.clean_session),
        session_expiry_s: expiry.unwrap_or(usual.session_expiry_s),
        max_in_flight: number("max_in_flight", BRIDGE_IN_FLIGHT, usual.max_in_flight),
        try_private: boolean("try_private", usual.try_private),
        sends_retain: boolean("retain", usual.sends_retain),
        local_status_topic: status_topic("status_topic", usual.local_status_topic),
        remote_status_topic: status_topic("remote_status_topic", usual.remote_status_topic),
    })
}

fn with_options(usual: &BridgeTopic, [qos, local, remote]: [Option<&Value>; 3]) -> BridgeTopic {
    let prefix = |value: Option<&Value>, usual: &str| {
        value.and_then(Value::string).unwrap_or(usual).to_owned()
    };
    BridgeTopic {
        pattern: usual.pattern.clone(),
        qos: qos.and_then(|it| it.integer(0..=2)).unwrap_or(usual.qos),
        local_prefix: prefix(local, &usual.local_prefix),
        remote_prefix: prefix(remote, &usual.remote_prefix),
    }
}

fn read_topics(list: &Value, common: &BridgeTopic, is_incoming: bool) -> Vec<BridgeTopic> {
    let mut topics = Vec::<BridgeTopic>::new();
    let source =
        |it: &BridgeTopic| if is_incoming { it.remote_filter() } else { it.local_filter() };
    for entry in list.list(MAX_LINK_TOPICS).unwrap_or_default() {
        let Some(topic) = read_topic(&entry, common) else { continue };
        if let Err(why) = validate_bridge_topic(&topic, is_incoming) {
            entry.error(why);
        } else if topics.iter().any(|earlier| source(earlier) == source(&topic)) {
            entry.error("is listed twice, and a message crosses only once; remove one");
        } else {
            warn_of_joined_levels(&entry, &topic);
            topics.push(topic);
        }
    }
    if topics.iter().map(BridgeTopic::bytes).sum::<usize>() > MAX_LINK_TOPICS_BYTES {
        list.key_error(format_args!("keep them to {MAX_LINK_TOPICS_BYTES} bytes together"));
    }
    topics
}

fn read_topic(entry: &Value, common: &BridgeTopic) -> Option<BridgeTopic> {
    if !entry.is_table() {
        return Some(BridgeTopic { pattern: entry.string()?.into(), ..common.clone() });
    }
    let [topic, qos, local, remote] =
        entry.table()?.fields(["topic", "qos", "local_prefix", "remote_prefix"]);
    let Some(topic) = topic else {
        return entry.refuse("lacks `topic`, as in { topic = \"devices/#\", qos = 1 }");
    };
    let options = with_options(common, [qos.as_ref(), local.as_ref(), remote.as_ref()]);
    Some(BridgeTopic { pattern: topic.string()?.into(), ..options })
}

fn warn_of_joined_levels(entry: &Value, topic: &BridgeTopic) {
    let pattern = &topic.pattern;
    for prefix in [&topic.local_prefix, &topic.remote_prefix] {
        let is_joined = !prefix.ends_with('/') && !pattern.starts_with('/');
        if is_joined && !prefix.is_empty() && !pattern.is_empty() {
            entry.warn(format_args!(
                "with its prefix, it is \"{prefix}{pattern}\"; did you mean to end that with a /?"
            ));
        }
    }
}

fn read_version(value: &Value) -> Option<MqttVersion> {
    let names = MqttVersion::ALL.map(MqttVersion::name);
    let name = value.choice(&names)?;
    MqttVersion::ALL.into_iter().find(|version| version.name() == name)
}

/// `false` is none.
fn read_status_topic(value: &Value) -> Option<String> {
    if value.is_false() {
        return None;
    }
    value.checked(validate_status_topic).map(String::from)
}
