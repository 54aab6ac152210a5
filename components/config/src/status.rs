//! Turns the supervisor's view of the system into what an operator is told.

use alloc::vec::Vec;

use bulkhead_control::{Answer, ComponentStatus, Fault, Reason, Restarted, Status};
use bulkhead_ipc::messages::control::{self, InstanceStatus, Outcome, Progress, State};
use bulkhead_ipc::messages::store::health;
use bulkhead_settings::Fingerprint;

pub(crate) fn translate(outcome: Outcome, fingerprint: Fingerprint) -> Answer {
    match outcome {
        Outcome::Status(instances) => Answer::Status(summarise(instances, fingerprint)),
        Outcome::Survey(sights) => Answer::Survey(sights),
        Outcome::Act(Progress::UnderWay) => Answer::UnderWay,
        Outcome::Act(Progress::Done { restarts, fault, recovery_us }) => {
            Answer::Restarted(Restarted { restarts, fault, recovery_us })
        }
        Outcome::Act(Progress::Resetting) => Answer::Resetting,
        Outcome::Act(Progress::NoSuchInstance) => Answer::Refused(Reason::UnknownComponent),
        Outcome::Act(Progress::IsSupervisor) => Answer::Refused(Reason::IsSupervisor),
        Outcome::Act(Progress::NotContained) => Answer::Refused(Reason::NotContained),
    }
}

fn summarise(instances: Vec<InstanceStatus>, fingerprint: Fingerprint) -> Status {
    // A faulted shard's last report still counts connections that have ended with it.
    let running = instances.iter().filter(|instance| instance.state == State::Running);
    Status {
        connections: running.map(|shard| shard.report.connections).fold(0, u64::saturating_add),
        storage: storage(&instances).into(),
        components: instances.into_iter().map(describe).collect(),
        settings_fingerprint: fingerprint.0,
    }
}

fn storage(instances: &[InstanceStatus]) -> &'static str {
    let store = instances.iter().find(|instance| instance.program == "dbworker");
    let gauge = |name| store.and_then(|store| store.report.counter(name)).map(|value| value != 0);
    let troubles =
        [(health::DAMAGED, "damaged"), (health::FAILING, "failing"), (health::FULL, "full")];
    match (troubles.into_iter().find(|(name, _)| gauge(name) == Some(true)), gauge(health::ON_DISK))
    {
        (Some((_, trouble)), _) => trouble,
        (None, _) if store.is_none_or(|store| store.state != State::Running) => "starting",
        (None, Some(true)) => Status::ON_DISK,
        (None, Some(false)) => "memory",
        (None, None) => "starting",
    }
}

fn describe(instance: InstanceStatus) -> ComponentStatus {
    let state = match instance.state {
        State::Starting => "starting",
        State::Running => "running",
        State::Refusing => "refusing",
        State::Faulted => "faulted",
    };
    let fault = |control::Fault { kind, uptime_ms, witness, is_drill }| Fault {
        kind,
        uptime_ms,
        witness,
        is_drill,
    };
    ComponentStatus {
        name: instance.name,
        program: instance.program,
        core: instance.core,
        state: state.into(),
        restarts: instance.restarts,
        memory_bytes: instance.memory_bytes,
        heap_used_bytes: instance.report.heap_used_bytes,
        faults: instance.faults.into_iter().map(fault).collect(),
        counters: instance.report.counters,
    }
}
