//! Which links want a message. That follows from the settings alone, and not from a subscription,
//! so it is true from the moment at which they are in force.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, EXPORT_CLIENT_ID, link_key};
use bulkhead_settings::{LinkInstance, LinkKind, Links};
use bulkhead_topic::matches;

/// The operator's commands and their answers, which leave by no link whatever its filters say.
const CONTROL_PREFIX: &str = "$CONTROL/bulkhead/";

/// What the store needs of one link in the settings.
pub struct Route {
    pub instance: LinkInstance,
    pub key: Rc<[u8]>,
    /// In their order, each once, with the highest QoS.
    pub filters: Vec<(String, u8)>,
}

impl Route {
    pub fn is_bridge(&self) -> bool {
        self.instance.kind == LinkKind::Bridge
    }

    /// The highest of the filters that match the topic, if any does.
    pub fn qos_for(&self, topic: &str) -> Option<u8> {
        let matching = self.filters.iter().filter(|(filter, _)| matches(filter, topic));
        matching.map(|&(_, qos)| qos).max().filter(|_| may_leave(topic))
    }
}

pub fn may_leave(topic: &str) -> bool {
    !topic.starts_with(CONTROL_PREFIX)
}

pub fn of_links(links: &Links) -> Rc<[Route]> {
    let routes = links.all.iter().map(|link| {
        let is_bridge = link.kind() == LinkKind::Bridge;
        let key = link_key(&link.name, if is_bridge { BRIDGE_CLIENT_ID } else { EXPORT_CLIENT_ID });
        let mut filters = link.queued_filters();
        filters.sort_unstable_by(|one, other| one.0.cmp(&other.0).then(other.1.cmp(&one.1)));
        filters.dedup_by(|later, first| later.0 == first.0);
        Route { instance: link.instance(), key: key.into(), filters }
    });
    routes.collect()
}
