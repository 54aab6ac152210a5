//! What is counted since the component started. `docs/telemetry.md` says what each means.

use bulkhead_ipc::Report;

#[derive(Default)]
pub struct Counters {
    pub appended: u64,
    pub oversized: u64,
    pub commits: u64,
    pub disk_errors: u64,
    pub pages: u64,
    pub readers_overtaken: u64,
    pub damage_met: u64,
    pub scrubs: u64,
    pub peer_violations: u64,
}

impl Counters {
    pub fn report(&self, report: &mut Report) {
        report.count("appended", self.appended);
        report.count("oversized", self.oversized);
        report.count("commits", self.commits);
        report.count("disk_errors", self.disk_errors);
        report.count("pages", self.pages);
        report.count("readers_overtaken", self.readers_overtaken);
        report.count("damage_met", self.damage_met);
        report.count("scrubs", self.scrubs);
        report.count("peer_violations", self.peer_violations);
    }
}
