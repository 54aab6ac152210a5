//! Joins what the settings, the links' instances and the store each know of the links.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bulkhead_ipc::admin::{Backlog, Condition, LinkQueue, LinkState, LinkStatus, PastError};
use bulkhead_settings::{Link, Links};

use crate::supervisor::{InstanceStatus, State};

/// Those of the settings in their order, and then the removed ones whose queues are still stored.
pub fn link_statuses(links: &Links, instances: &[InstanceStatus], unix_s: u64) -> Vec<LinkStatus> {
    let store = instances.iter().find(|instance| instance.program == "dbworker");
    let queues = store.map_or(&[][..], |store| &store.report.link_queues);
    let present = links.all.iter().map(|link| {
        let queue = queues.iter().find(|queue| queue.name == link.name);
        LinkStatus {
            backlog: queue.map(|it| backlog(it, unix_s)),
            ..status(link, instances, unix_s)
        }
    });
    let removed = queues.iter().filter(|queue| links.named(&queue.name).is_none());
    let removed = removed.map(|queue| LinkStatus {
        backlog: Some(backlog(queue, unix_s)),
        ..LinkStatus::new(&queue.name, Condition::Removed)
    });
    present.chain(removed).collect()
}

fn backlog(queue: &LinkQueue, unix_s: u64) -> Backlog {
    Backlog {
        messages: queue.messages,
        bytes: queue.bytes,
        oldest_age_s: queue.oldest_unix_s.map(|stored| unix_s.saturating_sub(stored)),
        set_aside_messages: queue.set_aside_messages,
        is_full: queue.is_full,
    }
}

/// A report counts for the link that its instance has been given, and for no other.
fn status(link: &Link, instances: &[InstanceStatus], unix_s: u64) -> LinkStatus {
    let name: String = link.instance().to_string();
    let instance = instances.iter().find(|instance| instance.name == name);
    let report = instance.filter(|it| it.state == State::Running);
    let report = report.and_then(|instance| instance.report.link.as_ref());
    let condition = match (instance, report.map(|it| it.state)) {
        (None, _) => Condition::NoInstance,
        (Some(_), None) => Condition::Starting,
        (_, Some(LinkState::Connecting)) => Condition::Connecting,
        (_, Some(LinkState::Up)) => Condition::Up,
        (_, Some(LinkState::Down)) => Condition::Down,
    };
    let endpoint = report.and_then(|it| link.endpoints.get(usize::from(it.endpoint)));
    let mut status = LinkStatus {
        kind: link.kind().table().into(),
        instance: instance.map(|it| it.name.clone()),
        url: endpoint.or(link.endpoints.first()).map(|it| link.url(it)),
        ..LinkStatus::new(&link.name, condition)
    };
    if let Some(report) = report {
        let ago = |then: u64| unix_s.saturating_sub(then);
        status.for_s = (report.state != LinkState::Connecting).then(|| ago(report.since_unix_s));
        status.last_error = (report.last_error.as_ref())
            .map(|error| PastError { text: error.text.clone(), ago_s: ago(error.unix_s) });
        status.failures = report.failures;
        status.sent_messages = report.sent_messages;
        status.received_messages = report.received_messages;
    }
    status
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::Report;
    use bulkhead_ipc::admin::LinkReport;
    use bulkhead_settings::{Endpoint, Host, HttpExport, LinkProtocol};

    use super::*;

    fn instance(name: &str, report: Report) -> InstanceStatus {
        InstanceStatus {
            name: name.into(),
            program: name.split('.').next().unwrap().into(),
            core: 0,
            state: State::Running,
            restarts: 0,
            memory_bytes: 0,
            faults: Vec::new(),
            report,
        }
    }

    #[test]
    fn a_state_comes_from_the_links_own_instance_and_a_backlog_from_the_store_alone() {
        let link = |name, number| {
            let endpoint = Endpoint::new(Host::Name("db".into()), 80, "/in");
            let protocol = LinkProtocol::Http(HttpExport::new(vec!["#".into()]));
            Link { number, ..Link::new(name, endpoint, protocol) }
        };
        let links =
            Links { all: vec![link("a", 0), link("b", 1), link("c", 2)], ..Links::default() };
        let queue = |name: &str, messages| LinkQueue {
            name: name.into(),
            messages,
            oldest_unix_s: Some(900),
            ..LinkQueue::default()
        };
        let mut down = LinkReport { endpoint: 9, ..LinkReport::default() };
        down.note_down("refused", 990);
        let forged = vec![queue("b", 0)];
        let stored = vec![queue("b", 7), queue("gone", 3)];
        let instances = [
            instance("export-http.0", Report::default()),
            instance(
                "export-http.1",
                Report { link: Some(down), link_queues: forged, ..Report::default() },
            ),
            instance("dbworker", Report { link_queues: stored, ..Report::default() }),
        ];
        let all = link_statuses(&links, &instances, 1000);
        let conditions = Vec::from_iter(all.iter().map(|it| (&*it.name, it.condition.name())));
        assert_eq!(
            conditions,
            [("a", "starting"), ("b", "down"), ("c", "no-instance"), ("gone", "removed")]
        );
        assert_eq!(all[1].url.as_deref(), Some("http://db:80/in"));
        assert_eq!(
            all[1].to_string(),
            "down for 10 s; 7 messages wait (0 B), the oldest for 100 s; last error 10 s ago: refused"
        );
    }
}
