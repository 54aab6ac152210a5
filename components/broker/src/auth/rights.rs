//! What a principal's role lets it do, and the grants that prove that this has been checked.

use bulkhead_mqtt::Reason;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::MAX_SUBSCRIPTIONS;
use bulkhead_settings::{Limits, MountPoint, Role, WideFilters};
use bulkhead_topic::{Names, is_shared, shared_topics};

use super::principal::Principal;

/// No rule opens these topics, so nobody can forge a command's answer.
const CONTROL_PREFIX: &str = "$CONTROL/bulkhead/";

/// Whether a topic or a filter lies in the name space of replays, well formed or not.
pub fn is_replay(topic: &str) -> bool {
    topic.strip_prefix("$replay").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A message that its publisher may publish.
pub struct PublishGrant<'a> {
    message: Message<'a>,
    max_retained: Option<u32>,
    share_percent: u8,
}

impl<'a> PublishGrant<'a> {
    pub fn message(&self) -> &Message<'a> {
        &self.message
    }

    pub fn share_percent(&self) -> u8 {
        self.share_percent
    }

    /// The messages that the publisher's identity may have retained.
    pub fn max_retained(&self) -> Option<u32> {
        self.max_retained
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    NotAuthorized,
    TopicTooLong,
}

/// A filter that its subscriber may subscribe to.
pub struct SubscribeGrant<'a> {
    filter: &'a str,
    max_subscriptions: u32,
}

impl<'a> SubscribeGrant<'a> {
    pub fn filter(&self) -> &'a str {
        self.filter
    }

    pub fn max_subscriptions(&self) -> u32 {
        self.max_subscriptions
    }
}

#[derive(Clone, Copy)]
pub struct Rights<'a> {
    pub role: &'a Role,
    pub(super) principal: &'a Principal,
    /// For each listener.
    pub(super) mount_points: &'a [Option<MountPoint>],
}

impl<'a> Rights<'a> {
    pub fn mount_point(self) -> Option<&'a MountPoint> {
        self.mount_points.get(usize::from(self.principal.listener))?.as_ref()
    }

    /// A stored session may have filters and messages from another listener.
    fn is_within_mount_point(self, topic: &str) -> bool {
        self.mount_point().is_none_or(|mount_point| topic.starts_with(&mount_point.prefix))
    }

    pub fn check_publish<'m>(self, message: Message<'m>) -> Result<PublishGrant<'m>, Denial> {
        if !self.may_publish(message.topic) {
            return Err(Denial::NotAuthorized);
        }
        if !self.is_within_limits(message.topic) {
            return Err(Denial::TopicTooLong);
        }
        Ok(self.grant(message))
    }

    pub fn check_subscribe(self, filter: &str) -> Result<SubscribeGrant<'_>, Reason> {
        let grant = self.check_stored_filter(filter)?;
        if self.is_within_limits(filter) { Ok(grant) } else { Err(Reason::InvalidFilter) }
    }

    /// A subscription that a session has already is not held to the limits of length and depth.
    pub fn check_stored_filter(self, filter: &str) -> Result<SubscribeGrant<'_>, Reason> {
        let topics = if is_shared(filter) { shared_topics(filter) } else { Some(filter) };
        let topics = topics.filter(|&topics| !is_replay(topics)).ok_or(Reason::InvalidFilter)?;
        if !self.may_subscribe(topics)
            || self.is_denied(filter)
            || !self.is_within_mount_point(filter)
        {
            return Err(Reason::NotAuthorized);
        }
        let max_subscriptions = self.role.limits.subscriptions.unwrap_or(MAX_SUBSCRIPTIONS);
        Ok(SubscribeGrant { filter, max_subscriptions })
    }

    /// Whether a name or a filter is within the role's length and depth.
    pub fn is_within_limits(self, topic: &str) -> bool {
        let Limits { topic_bytes, topic_levels, .. } = self.role.limits;
        let is_shallow =
            |most: u32| topic.len() < most as usize || topic.split('/').count() <= most as usize;
        topic_bytes.is_none_or(|most| topic.len() <= most as usize)
            && topic_levels.is_none_or(is_shallow)
    }

    pub fn may_use_any_client_id(self) -> bool {
        self.role.allows_any_client_id(self.principal.login)
    }

    pub fn may_subscribe(self, filter: &str) -> bool {
        self.role.may_subscribe(self.principal.names(), filter)
    }

    /// Why a filter is not authorized, for `bulkhead why`.
    pub fn explain_refusal(self, filter: &str) -> &'static str {
        let topics = shared_topics(filter).unwrap_or(filter);
        match self.role.may_read_some(self.principal.names(), topics) && !self.is_denied(filter) {
            true => {
                "its role may not subscribe to that, but wide_filters = \"narrow\" would grant a part"
            }
            false => "its role may not subscribe to that",
        }
    }

    /// Whether a subscription may match more than the role may read.
    pub fn narrows(self) -> bool {
        self.role.wide_filters == WideFilters::Narrow
    }

    /// For the name of a message that no subscription has vouched for.
    pub fn may_read(self, topic: &str) -> bool {
        self.role.may_read(self.principal.names(), topic) && self.is_within_mount_point(topic)
    }

    /// For a topic that has matched a subscription, which was granted when it was made.
    pub fn may_receive(self, topic: &str) -> bool {
        if self.principal.has_old_grants || self.narrows() {
            self.may_read(topic)
        } else {
            !self.is_denied(topic)
        }
    }

    pub fn is_denied(self, topic: &str) -> bool {
        self.role.denies(self.principal.names(), topic)
    }

    pub(super) fn may_use_client_id(self, client_id: &str) -> bool {
        let names = Names { client_id, ..self.principal.names() };
        self.role.allows_client_id(self.principal.login, names)
    }

    pub(super) fn may_publish(self, topic: &str) -> bool {
        !topic.starts_with(CONTROL_PREFIX)
            && !is_replay(topic)
            && self.role.may_publish(self.principal.names(), topic)
    }

    pub(super) fn grant(self, message: Message<'_>) -> PublishGrant<'_> {
        let (max_retained, share_percent) =
            (self.role.limits.retained_messages, self.role.share_percent);
        PublishGrant { message, max_retained, share_percent }
    }
}
