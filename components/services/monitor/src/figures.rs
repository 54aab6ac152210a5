//! The figures that Prometheus and statsd both get.

use alloc::vec::Vec;

use bulkhead_ipc::counters::{Kind, Metric};
use bulkhead_protocol_control::running_total::Reading;
use bulkhead_protocol_control::supervisor::{InstanceStatus, State, Totals};
use bulkhead_settings::LinkKind;

use crate::declared::metrics;

/// Of the whole machine.
pub struct Gauge {
    pub name: &'static str,
    pub help: &'static str,
    pub value: u64,
}

/// Of each instance of a program. It only rises, until that instance restarts.
pub struct Counter {
    pub name: &'static str,
    pub help: &'static str,
    program: &'static str,
    /// The names in the program's report that it is the sum of.
    sources: &'static [&'static str],
}

pub fn counters() -> impl Iterator<Item = Counter> {
    let metrics = metrics().into_iter().filter(|(_, metric)| metric.kind == Kind::Counter);
    metrics.map(|(program, Metric { name, help, sources, .. })| Counter {
        name,
        help,
        program,
        sources,
    })
}

impl Counter {
    /// With the name of each instance.
    pub fn readings<'a>(
        &self,
        instances: &'a [InstanceStatus],
    ) -> impl Iterator<Item = (&'a str, Reading)> {
        let own = instances.iter().filter(|it| it.program == self.program);
        own.map(|it| (&*it.name, Reading { restarts: it.restarts, value: self.value(it) }))
    }

    fn value(&self, instance: &InstanceStatus) -> u64 {
        let values = self.sources.iter().filter_map(|name| instance.report.counter(name));
        values.fold(0, u64::saturating_add)
    }
}

/// What is wrong with the machine, if anything: a component's name or `storage`, and its state.
/// Clients are served without the links, whose other sides must not take it out of a balancer.
pub fn ailment(totals: Totals<'_>) -> Option<(&str, &'static str)> {
    let mut serving = totals.0.iter().filter(|it| LinkKind::of_program(&it.program).is_none());
    let instance = serving.find(|it| it.state != State::Running);
    let storage = Some(totals.storage()).filter(|it| !["disk", "memory"].contains(it));
    instance.map(|it| (&*it.name, it.state.name())).or(storage.map(|it| ("storage", it)))
}

pub fn gauges(totals: Totals<'_>) -> Vec<Gauge> {
    let own = [
        ("connections", "Open MQTT connections.", totals.connections()),
        (
            "healthy",
            "Whether every component runs and the store takes writes.",
            ailment(totals).is_none().into(),
        ),
    ];
    let declared = metrics().into_iter().filter(|(_, metric)| metric.kind != Kind::Counter);
    let sums = declared.map(|(program, Metric { name, help, sources, .. })| {
        let values = sources.iter().map(|source| totals.sum(program, source));
        (name, help, values.fold(0, u64::saturating_add))
    });
    own.into_iter().chain(sums).map(|(name, help, value)| Gauge { name, help, value }).collect()
}

#[cfg(test)]
mod tests {
    use bulkhead_protocol_mqtt::store::health;

    use super::*;

    #[test]
    fn a_link_that_has_faulted_leaves_the_machine_healthy() {
        let instance = |program: &str, state| {
            let mut report = bulkhead_ipc::Report::default();
            report.count(health::ON_DISK, 1);
            let (name, program, faults) = (program.into(), program.into(), Vec::new());
            InstanceStatus {
                name,
                program,
                core: 0,
                state,
                restarts: 0,
                memory_bytes: 0,
                faults,
                report,
            }
        };
        for (program, is_healthy) in [("bridge", true), ("broker", false)] {
            let all = [instance("dbworker", State::Running), instance(program, State::Faulted)];
            assert_eq!(ailment(Totals(&all)).is_none(), is_healthy);
        }
    }
}
