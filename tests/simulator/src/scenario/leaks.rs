//! What must be left when every client has gone.

use crate::machine::Machine;

const GAUGES: [&str; 15] = [
    "subscriptions",
    "names",
    "groups",
    "replays",
    "largest_account_bytes",
    "sessions",
    "queued_messages",
    "retained_messages",
    "tcp_connections",
    "tcp_busy_connections",
    "tls_connections",
    "partial_record_bytes",
    "handshakes_under_way",
    "handshake_bytes",
    "waiting",
];
/// What a heap may hold at rest. Tables keep their room, and the disk's users their caches.
fn resting_kib(program: &str) -> u64 {
    match program {
        "dbworker" => 4096,
        "login" => 450,
        // About 300 of these are tables of a fixed size, for traffic and accounts.
        "broker" => 700,
        "tls-record" => 340,
        // 16 of these note who was sent a SYN cookie.
        "netstack" => 206,
        // 68 of these are the parity of the segment that is being filled.
        "telemetry" => 228,
        // A stream that is open keeps its buffers.
        "connector" => 256,
        "config" | "supervisor" => 160,
        "console" => 96,
        "tls-handshake" | "tls-client" => 56,
        "signer" => 32,
        "blockdriver" | "clock" | "entropy" | "monitor" | "volumes" => 24,
        _ => 8,
    }
}

/// Names something that is still held.
pub fn find(machine: &mut Machine) -> Option<String> {
    machine.blueprint.tasks.iter().enumerate().find_map(|(task, plan)| {
        let name = &plan.instance.name;
        let Some(report) = machine.report(task) else {
            return Some(format!("{name} is not ready"));
        };
        let heap = Some(("KiB of heap", report.heap_used_bytes / 1024))
            .filter(|(_, kib)| *kib > resting_kib(&plan.instance.program));
        let gauges = GAUGES.into_iter().chain(["peer_violations", "lost_messages", "lost"]);
        let gauges = gauges.filter_map(|gauge| Some((gauge, report.counter(gauge)?)));
        let (what, count) = gauges
            .chain([("connections", report.connections)])
            .chain(heap)
            .find(|(_, count)| *count > 0)?;
        Some(format!("{name} still has {count} {what}"))
    })
}
