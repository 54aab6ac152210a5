//! What in a status needs an operator's attention.

use bulkhead_control::Status;
use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse};
use bulkhead_settings::{EXPIRY_WARNING_DAYS, FULL_WARNING_PERCENT};
use bulkhead_site::OffsetDateTime;

use super::Client;

const LACKS_REDUNDANCY: &str = "lacks_redundancy";

/// Whether any 64 KiB of its disk may be lost.
pub fn is_redundant(status: &Status) -> bool {
    [Status::ON_DISK, "full"].contains(&&*status.storage)
        && ["dbworker", "telemetry"].iter().all(|it| sum(status, it, LACKS_REDUNDANCY) == 0)
}

/// Of a counter, over a program's instances.
pub fn sum(status: &Status, program: &str, counter: &str) -> u64 {
    let counters =
        status.components.iter().filter(|it| it.program == program).flat_map(|it| &it.counters);
    counters.filter(|(name, _)| name == counter).fold(0, |sum, it| it.1.saturating_add(sum))
}

/// Those that name a session or an identity, which no counter may. They take a request of their
/// own, which is not worth waiting for while one of those who answer it is down.
pub fn named_warnings(status: &Status, client: &mut Client) -> Vec<String> {
    let mut asked =
        status.components.iter().filter(|it| ["broker", "dbworker"].contains(&&*it.program));
    if asked.any(|component| component.state != "running") {
        return Vec::new();
    }
    let mut all = Vec::new();
    for finding in client.inquire_briefly(AdminRequest::Warnings) {
        if let AdminResponse::Warnings(found) = finding {
            all.extend(found);
        }
    }
    all
}

/// Those that follow from the counters.
pub fn warnings(status: &Status) -> Vec<String> {
    let soon =
        OffsetDateTime::now_utc().unix_timestamp().unsigned_abs() + EXPIRY_WARNING_DAYS * 86_400;
    let expiries = ["server", "authority"].into_iter().filter_map(|kind| {
        let end = sum(status, "monitor", &format!("{kind}_certificate_ends_unix_s"));
        (1..soon)
            .contains(&end)
            .then(|| format!("the {kind}'s certificate is valid only until {}", Timestamp(end)))
    });
    let [used, capacity] = ["used_bytes", "capacity_bytes"].map(|it| sum(status, "dbworker", it));
    let percent = used.saturating_mul(100).checked_div(capacity).unwrap_or(0);
    let full = (percent >= FULL_WARNING_PERCENT)
        .then(|| format!("the store is {percent}% full; see `bulkhead usage`"));
    let gauges = [
        (
            "clock",
            "held_by_floor",
            "its clock was behind the time on the disk; see `bulkhead logs`",
        ),
        (
            "clock",
            "outside_certificate",
            "its clock lies outside the life of its certificate; see `bulkhead logs`",
        ),
        (
            "dbworker",
            LACKS_REDUNDANCY,
            "the database has no mirror yet, so damage to the disk would lose messages",
        ),
        (
            "telemetry",
            LACKS_REDUNDANCY,
            "the telemetry log has no parity yet, so damage to the disk would lose records",
        ),
        ("telemetry", "damaged_records", "the telemetry log has lost records; see `bulkhead logs`"),
        ("tls-handshake", "stale_crl", "a list in tls.crl has expired"),
        (
            "volumes",
            bulkhead_protocol_control::supervisor::ON_TRIAL,
            "its system is on trial, and is not confirmed yet",
        ),
    ];
    let others = gauges.into_iter().filter(|(program, gauge, _)| sum(status, program, gauge) > 0);
    expiries.chain(full).chain(others.map(|(.., text)| text.into())).collect()
}
