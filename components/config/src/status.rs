//! Turns the supervisor's view of the system into what an operator is told, and into the topics
//! under `$SYS/broker/`.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;

use bulkhead_control::{Answer, ComponentStatus, Fault, Reason, Restarted, Status};
use bulkhead_ipc::Instant;
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_protocol_control::links::link_statuses;
use bulkhead_protocol_control::running_total::RunningTotal;
use bulkhead_protocol_control::supervisor::{self, InstanceStatus, Outcome, Progress, Totals};
use bulkhead_settings::{Fingerprint, Settings};

use crate::load::Loads;

pub(crate) fn translate(outcome: Outcome, fingerprint: Fingerprint) -> Answer {
    match outcome {
        Outcome::Status(instances) => Answer::Status(summarise(instances, fingerprint)),
        Outcome::Reassigned(_) => Answer::Done,
        Outcome::Survey(sights) => Answer::Survey(sights),
        Outcome::Act(Progress::UnderWay) => Answer::UnderWay,
        Outcome::Act(Progress::Done { restarts, fault, recovery_us }) => {
            Answer::Restarted(Restarted { restarts, fault, recovery_us })
        }
        Outcome::Act(Progress::Resetting) | Outcome::PowerButtonPressed => Answer::Resetting,
        Outcome::Act(Progress::NoSuchInstance) => Answer::Refused(Reason::UnknownComponent),
        Outcome::Act(Progress::IsSupervisor) => Answer::Refused(Reason::IsSupervisor),
        Outcome::Act(Progress::NotContained) => Answer::Refused(Reason::NotContained),
    }
}

/// `config` has no clock of its own, because the clock needs its settings first.
pub(crate) fn links(settings: &Settings, instances: &[InstanceStatus], now: Instant) -> Answer {
    let at_boot = Totals(instances).sum("clock", "unix_seconds_at_boot");
    let unix_s = at_boot.saturating_add(now.as_millis() / 1000);
    Answer::Links(link_statuses(&settings.links, instances, unix_s))
}

fn summarise(instances: Vec<InstanceStatus>, fingerprint: Fingerprint) -> Status {
    Status {
        connections: Totals(&instances).connections(),
        storage: Totals(&instances).storage().into(),
        components: instances.into_iter().map(describe).collect(),
        settings_fingerprint: fingerprint.0,
    }
}

/// The counters behind `$SYS/broker/`, by program and name. A shard's restart does not lower them.
#[derive(Default)]
pub(crate) struct SystemCounters {
    totals: BTreeMap<(&'static str, &'static str), RunningTotal>,
    loads: Loads,
}

impl SystemCounters {
    fn total(&mut self, all: &[InstanceStatus], program: &'static str, name: &'static str) -> u64 {
        let total = self.totals.entry((program, name)).or_default();
        total.advance(all.iter().filter(|it| it.program == program).map(|it| it.reading(name)));
        total.total()
    }
}

/// Under Mosquitto's names.
pub(crate) fn system_topics(
    instances: &[InstanceStatus],
    counters: &mut SystemCounters,
    now: Instant,
) -> AdminRequest {
    let mut counted = |program, name| counters.total(instances, program, name);
    let totals = Totals(instances);
    let (broker, store) = (|name| totals.sum("broker", name), |name| totals.sum("dbworker", name));
    let away = store("sessions").saturating_sub(broker("persistent_connections"));
    let numbers = [
        ("clients/connected", totals.connections()),
        ("clients/disconnected", away),
        ("clients/total", totals.connections().saturating_add(away)),
        ("clients/expired", counted("dbworker", "expired_sessions")),
        ("bytes/received", counted("broker", "bytes_received")),
        ("bytes/sent", counted("broker", "bytes_sent")),
        ("messages/received", counted("broker", "packets_received")),
        (
            "messages/sent",
            counted("broker", "replies_sent").saturating_add(counted("broker", "messages_sent")),
        ),
        ("publish/messages/received", counted("broker", "messages_received")),
        ("publish/messages/sent", counted("broker", "messages_sent")),
        (
            "publish/messages/dropped",
            counted("broker", "dropped_qos0").saturating_add(counted("dbworker", "dropped_oldest")),
        ),
        (
            "store/messages/count",
            store("queued_messages").saturating_add(store("retained_messages")),
        ),
        ("store/messages/bytes", store("used_bytes")),
        ("retained messages/count", store("retained_messages")),
        ("subscriptions/count", broker("subscriptions")),
        ("shared_subscriptions/count", broker("groups")),
        ("heap/current", totals.heap_used_bytes()),
    ];
    let number = |topic| numbers.iter().find(|(it, _)| *it == topic).map_or(0, |(_, it)| *it);
    let flows = [
        ("bytes/received", number("bytes/received")),
        ("bytes/sent", number("bytes/sent")),
        ("messages/received", number("messages/received")),
        ("messages/sent", number("messages/sent")),
        ("publish/received", number("publish/messages/received")),
        ("publish/sent", number("publish/messages/sent")),
        ("publish/dropped", number("publish/messages/dropped")),
        ("connections", counted("broker", "connects_received")),
        ("sockets", counted("netstack", "tcp_accepted")),
    ];
    let loads = flows.map(|(name, total)| counters.loads.advance(name, total, now.as_millis()));
    let texts = [
        ("uptime", format!("{} seconds", now.as_millis() / 1000)),
        ("version", concat!("bulkhead version ", env!("CARGO_PKG_VERSION")).into()),
    ];
    let all = numbers.into_iter().map(|(topic, number)| (topic, number.to_string())).chain(texts);
    let all = all.map(|(topic, value)| (topic.into(), value));
    AdminRequest::Announce(all.chain(loads.into_iter().flatten()).collect())
}

fn describe(instance: InstanceStatus) -> ComponentStatus {
    let fault = |supervisor::Fault { kind, uptime_ms, witness, is_drill }| Fault {
        kind,
        uptime_ms,
        witness,
        is_drill,
    };
    ComponentStatus {
        name: instance.name,
        program: instance.program,
        core: instance.core,
        state: instance.state.name().into(),
        restarts: instance.restarts,
        memory_bytes: instance.memory_bytes,
        heap_used_bytes: instance.report.heap_used_bytes,
        faults: instance.faults.into_iter().map(fault).collect(),
        counters: instance.report.counters,
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::Report;
    use bulkhead_protocol_control::supervisor::State;

    use super::*;

    #[test]
    fn a_shards_restart_lowers_no_counter_under_sys() {
        let mut counters = SystemCounters::default();
        let received = [(0, 100), (1, 3)].map(|(restarts, bytes)| {
            let mut report = Report::default();
            report.count("bytes_received", bytes);
            let shard = InstanceStatus {
                name: "broker.0".into(),
                program: "broker".into(),
                core: 0,
                state: State::Running,
                restarts,
                memory_bytes: 0,
                faults: Vec::new(),
                report,
            };
            let AdminRequest::Announce(topics) =
                system_topics(&[shard], &mut counters, Instant::ZERO)
            else {
                panic!("it announces nothing");
            };
            topics.into_iter().find(|(topic, _)| topic == "bytes/received").unwrap().1
        });
        assert_eq!(received, ["100", "103"]);
    }
}
