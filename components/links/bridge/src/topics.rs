//! Which messages cross, and which topic each has on the other side.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_mqtt::QoS;
use bulkhead_settings::{Bridge, BridgeTopic};
use bulkhead_topic::{MAX_TOPIC_BYTES, covers, matches, overlaps};

/// One entry of `out` or `in`, seen from where its messages come.
struct Rule {
    filter: String,
    from_prefix: String,
    to_prefix: String,
    to_filter: String,
}

/// A subscription that the bridge wants at its peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub filter: String,
    pub qos: QoS,
    /// Some messages match another one too.
    pub overlaps: bool,
}

pub struct Topics {
    outgoing: Vec<Rule>,
    incoming: Vec<Rule>,
    wanted: Vec<Wanted>,
    status: Option<String>,
}

impl Topics {
    pub fn new(bridge: &Bridge) -> Self {
        let outgoing = bridge.outgoing.iter().map(|topic| Rule {
            filter: topic.local_filter(),
            from_prefix: topic.local_prefix.clone(),
            to_prefix: topic.remote_prefix.clone(),
            to_filter: topic.remote_filter(),
        });
        let incoming = bridge.incoming.iter().map(|topic| Rule {
            filter: topic.remote_filter(),
            from_prefix: topic.remote_prefix.clone(),
            to_prefix: topic.local_prefix.clone(),
            to_filter: topic.local_filter(),
        });
        let wanted = subscriptions_for(&bridge.incoming);
        let status = bridge.local_status_topic.clone();
        Self { outgoing: outgoing.collect(), incoming: incoming.collect(), wanted, status }
    }

    /// Whether that local topic has the bridge's own status. It never crosses, as it would arrive
    /// late and replace a newer one.
    #[inline]
    pub fn is_status(&self, topic: &str) -> bool {
        self.status.as_deref() == Some(topic)
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// Whether the bridge subscribes to that topic of the peer's.
    pub fn is_wanted(&self, topic: &str) -> bool {
        self.wanted.iter().any(|wanted| matches(&wanted.filter, topic))
    }

    /// A message that earlier settings have queued may match no filter. It goes by its prefix.
    #[inline]
    pub fn to_remote<'a>(&self, topic: &'a str, buffer: &'a mut String) -> Option<&'a str> {
        let rule = match &self.outgoing[..] {
            [only] => only,
            rules => {
                let by_prefix = || rules.iter().find(|rule| topic.starts_with(&rule.from_prefix));
                rules.iter().find(|rule| matches(&rule.filter, topic)).or_else(by_prefix)?
            }
        };
        // Without its prefix it may be one of the peer's own topics, such as those that control it.
        rule.map(topic, buffer)
            .filter(|&it| !it.starts_with('$') || it == topic || rule.to_filter.starts_with('$'))
    }

    #[inline]
    pub fn to_local<'a>(&self, topic: &'a str, buffer: &'a mut String) -> Option<&'a str> {
        let rule = self.incoming.iter().find(|rule| matches(&rule.filter, topic))?;
        // Without its prefix it may start with `$`, which no wildcard stands for.
        rule.map(topic, buffer).filter(|it| !it.starts_with('$') || matches(&rule.to_filter, it))
    }
}

impl Rule {
    #[inline]
    fn map<'a>(&self, topic: &'a str, buffer: &'a mut String) -> Option<&'a str> {
        if self.from_prefix == self.to_prefix {
            return (topic.starts_with(&self.from_prefix) || matches(&self.filter, topic))
                .then_some(topic);
        }
        buffer.clear();
        match topic.strip_prefix(&self.from_prefix) {
            Some(rest) => buffer.extend([&*self.to_prefix, rest]),
            // `a/#` also matches `a`.
            None if self.from_prefix.strip_suffix('/') == Some(topic) => {
                buffer.push_str(self.to_prefix.strip_suffix('/')?);
            }
            None => return None,
        }
        (1..=MAX_TOPIC_BYTES).contains(&buffer.len()).then_some(&**buffer)
    }
}

/// A peer may send a copy for each subscription that matches. So a filter that another one covers is
/// left out, and gives that one its QoS.
fn subscriptions_for(incoming: &[BridgeTopic]) -> Vec<Wanted> {
    let mut wanted = Vec::<Wanted>::new();
    for topic in incoming {
        let filter = topic.remote_filter();
        let qos = QoS::try_from(topic.qos).unwrap_or(QoS::ExactlyOnce);
        if let Some(wider) = wanted.iter_mut().find(|it| covers(&it.filter, &filter)) {
            wider.qos = wider.qos.max(qos);
            continue;
        }
        let narrower = wanted.extract_if(.., |it| covers(&filter, &it.filter));
        let qos = narrower.map(|it| it.qos).fold(qos, QoS::max);
        wanted.push(Wanted { filter, qos, overlaps: false });
    }
    for index in 0..wanted.len() {
        let filter = &wanted[index].filter;
        let mut others = wanted.iter().filter(|other| other.filter != *filter);
        wanted[index].overlaps = others.any(|other| overlaps(&other.filter, None, filter));
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn both_ways(entries: &[(&str, u8, &str, &str)]) -> Topics {
        let topics = entries.iter().map(|&(pattern, qos, local, remote)| BridgeTopic {
            local_prefix: local.into(),
            remote_prefix: remote.into(),
            ..BridgeTopic::new(pattern, qos)
        });
        let outgoing = Vec::from_iter(topics);
        Topics::new(&Bridge { incoming: outgoing.clone(), outgoing, ..Bridge::new("up", "edge") })
    }

    #[test]
    fn the_first_entry_that_matches_gives_the_topic() {
        let topics =
            both_ways(&[("", 1, "here", "there"), ("a/#", 1, "l/", "r/"), ("#", 1, "l/", "s/")]);
        for (local, remote) in [("here", "there"), ("l/a/b", "r/a/b"), ("l/b", "s/b"), ("l", "s")] {
            assert_eq!(topics.to_remote(local, &mut String::new()), Some(remote));
            assert_eq!(topics.to_local(remote, &mut String::new()), Some(local));
        }
        assert_eq!(topics.to_remote("elsewhere", &mut String::new()), None);
        assert_eq!(topics.to_local("r/b", &mut String::new()), None);
    }

    #[test]
    fn taking_a_prefix_off_gives_no_reserved_or_empty_topic() {
        let topics = both_ways(&[("#", 1, "", "edge/")]);
        for remote in ["edge/$SYS/broker/connection/up/state", "edge/", "edge"] {
            assert_eq!(topics.to_local(remote, &mut String::new()), None, "{remote}");
        }
    }

    #[test]
    fn only_the_settings_can_name_a_reserved_topic_of_the_peer() {
        let topics = both_ways(&[("#", 1, "up/", ""), ("#", 1, "cloud/", "$aws/")]);
        assert_eq!(topics.to_remote("up/$CONTROL/dynamic-security/v1", &mut String::new()), None);
        assert_eq!(topics.to_remote("cloud/things", &mut String::new()), Some("$aws/things"));
    }

    #[test]
    fn a_covered_filter_is_left_out_and_keeps_its_qos() {
        let filters = [("a/b", 2), ("a/#", 0), ("a/c", 1), ("x/+/z", 1), ("x/y/+", 1)];
        let topics = both_ways(&filters.map(|(filter, qos)| (filter, qos, "", "")));
        let wanted = topics.wanted().iter().map(|it| (&*it.filter, it.qos as u8, it.overlaps));
        assert!(wanted.eq([("a/#", 2, false), ("x/+/z", 1, true), ("x/y/+", 1, true)]));
    }
}
