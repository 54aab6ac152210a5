//! Turns the supervisor's view of the system into what an operator is told.

use alloc::vec::Vec;

use bulkhead_control::{ComponentStatus, Status};
use bulkhead_ipc::messages::control::{InstanceStatus, State};
use bulkhead_ipc::messages::store::health;
use bulkhead_settings::Fingerprint;

pub(crate) fn summarise(instances: Vec<InstanceStatus>, fingerprint: Fingerprint) -> Status {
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
    ComponentStatus {
        name: instance.name,
        program: instance.program,
        core: instance.core,
        state: state.into(),
        restarts: instance.restarts,
        memory_bytes: instance.memory_bytes,
        heap_used_bytes: instance.report.heap_used_bytes,
        last_fault: instance.last_fault,
        counters: instance.report.counters,
    }
}
