//! Turns the supervisor's view of the system into what an operator is told.

use alloc::vec::Vec;

use bulkhead_control::{ComponentStatus, Status};
use bulkhead_ipc::messages::control::{InstanceStatus, State};
use bulkhead_settings::Fingerprint;

pub(crate) fn summarise(instances: Vec<InstanceStatus>, fingerprint: Fingerprint) -> Status {
    // A faulted shard's last report still counts connections that have ended with it.
    let running = instances.iter().filter(|instance| instance.state == State::Running);
    Status {
        connections: running.map(|shard| shard.report.connections).fold(0, u64::saturating_add),
        components: instances.into_iter().map(describe).collect(),
        durable: false,
        settings_fingerprint: fingerprint.0,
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
