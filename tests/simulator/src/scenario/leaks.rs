//! What must be left when every client has gone.

use crate::machine::Machine;

const GAUGES: [&str; 10] = [
    "subscriptions",
    "names",
    "groups",
    "replays",
    "sessions",
    "queued_messages",
    "retained_messages",
    "tcp_connections",
    "tcp_busy_connections",
    "waiting",
];
/// Tables keep their room, and so do the caches of the disk's users.
const HEAP_BYTES: [(&str, u64); 0] = [];

/// Names something that is still held.
pub fn find(machine: &mut Machine) -> Option<String> {
    machine.blueprint.tasks.iter().enumerate().find_map(|(task, plan)| {
        let name = &plan.instance.name;
        let Some(report) = machine.report(task) else {
            return Some(format!("{name} is not ready"));
        };
        if std::env::var_os("HEAPS").is_some() {
            println!("HEAP {} {}", plan.instance.program, report.heap_used_bytes);
        }
        let allowed = HEAP_BYTES.iter().find(|(program, _)| *program == plan.instance.program);
        let heap = allowed
            .filter(|(_, bytes)| report.heap_used_bytes > *bytes)
            .map(|_| ("heap bytes", report.heap_used_bytes));
        let gauges = GAUGES.into_iter().chain(["peer_violations", "lost_messages", "lost"]);
        let gauges = gauges.filter_map(|gauge| Some((gauge, report.counter(gauge)?)));
        let (what, count) = gauges
            .chain([("connections", report.connections)])
            .chain(heap)
            .find(|(_, count)| *count > 0)?;
        Some(format!("{name} still has {count} {what}"))
    })
}
