//! The role of each bridge, which follows from its settings.

use alloc::format;
use alloc::string::String;

use bulkhead_settings::{Bridge, BridgeTopic, ClientIdRule, Link, Role};

/// No role in the settings has a colon in its name.
pub fn role_name(bridge: &str) -> String {
    format!("bridge:{bridge}")
}

/// It reads what goes out, and writes what comes in and its status.
///
/// The store has its own terms for a bridge's queue. Here the role must not say `refuse`, or a slow
/// line to the peer would pause the publishers of QoS 0, and so their local subscribers.
pub fn role(link: &Link, bridge: &Bridge) -> Role {
    let incoming = bridge.incoming.iter().map(BridgeTopic::local_filter);
    Role {
        name: role_name(&link.name),
        client_id: ClientIdRule::Any,
        publish: incoming.chain(bridge.local_status_topic.clone()).collect(),
        subscribe: bridge.outgoing.iter().map(BridgeTopic::local_filter).collect(),
        share_percent: link.share_percent,
        ..Role::without_rights()
    }
}
