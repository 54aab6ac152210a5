//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// The offset of the oldest record in the log.
        first_offset: Gauge,
        /// The offset that the next record will have.
        next_offset: Gauge,
        /// All records below this offset are on the disk.
        flushed_offset: Gauge,
        /// Room that the telemetry log takes.
        used_bytes: Gauge as "telemetry_used_bytes",
        /// Room that the telemetry log can take.
        capacity_bytes: Gauge,
        /// Records dropped for room, over the log's life.
        dropped_by_size: Gauge,
        /// Records dropped for their age, over the log's life.
        dropped_by_age: Gauge,
        /// Offsets whose records never came, over the log's life.
        lost: Gauge,
        /// 1 while the disk fails.
        disk_failing: Gauge,
        /// Damaged places that the scrub has found, and could not mend.
        damaged_places: Gauge,
        /// Records that those places have cost.
        damaged_records: Gauge,
        /// 1 while a log on a disk has records without parity.
        lacks_redundancy: Gauge,
    }

    pub struct Counters {
        /// Records appended.
        appended: Counter,
        /// Records that were too large for the log.
        oversized: Counter,
        /// Commits of the log.
        commits: Counter,
        /// Failures of the disk.
        disk_errors: Counter,
        /// Pages of records sent to replays.
        pages: Counter,
        /// Replays whose next record had been dropped.
        readers_overtaken: Counter,
        /// Damaged places that readers have met.
        damage_met: Counter,
        /// Damaged blocks and copies of checkpoints that were mended.
        mended_blocks: Counter,
        /// Completed checks of the whole log.
        scrubs: Counter,
        /// Messages from other components that broke the protocol.
        peer_violations: Counter,
    }
}
