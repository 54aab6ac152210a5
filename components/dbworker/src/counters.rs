//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct WorkerReadings {
        /// 1 while the store is on a disk, and not in memory. Absent while it waits for an upgrade to be confirmed.
        on_disk: OptionalGauge,
        /// 1 while the disk fails.
        disk_failing: Gauge,
        /// 1 while the database is damaged.
        damaged: Gauge,
        /// Failures of the disk.
        disk_errors: Counter,
        /// Requests that found no room.
        refused_full: Counter,
        /// Requests that broke the protocol.
        peer_violations: Counter,
    }

    /// These and the next are reported only while the database is open.
    pub struct StoreReadings {
        /// Stored sessions and shared groups.
        sessions: Gauge as "sessions",
        /// Messages in the queues of stored sessions and groups.
        queued_messages: Gauge as "queued_messages",
        /// Retained messages.
        retained_messages: Gauge as "retained_messages",
        /// Messages stored over the disk's life.
        stored_messages: Gauge,
        /// Commits over the disk's life.
        commits: Gauge,
        /// Room that the database takes.
        used_bytes: Gauge as "store_used_bytes",
        /// Room that the database can take.
        capacity_bytes: Gauge as "store_capacity_bytes",
        /// 1 while the store is full.
        full: Gauge,
        /// When the last backup was taken.
        backup_unix_ms: Gauge,
        /// How often an operator has taken the store back to an earlier state, over the disk's life.
        fall_backs: Gauge,
        /// Messages lost the last time.
        lost_messages: Gauge,
        /// The time up to which everything was kept then.
        lost_after_unix_ms: Gauge,
        /// Messages that full queues have dropped.
        dropped_oldest: Counter as "queue_drops",
        /// Stored messages that have expired.
        expired_messages: Counter,
        /// Stored sessions that have expired.
        expired_sessions: Counter,
        /// Stored sessions that were ended because their queue, or that of their group, was full.
        ended_sessions: Counter as "ended_sessions",
        /// Delayed and recovered wills that the rules denied when they came due.
        denied_wills: Counter,
        /// Wills of connections that a power cut or a shard's restart has ended.
        recovered_wills: Counter,
        /// Subscriptions whose retained messages could not be read.
        unreadable_scans: Counter,
        /// Damaged blocks of the database, its journal and its root that were mended.
        mended_pages: Counter,
    }

    pub struct WarningReadings {
        /// Queues that have lately refused a publisher. This and the next two count 32 at most.
        queues_refusing: Gauge as "queues_refusing",
        /// Other queues that are at half of their limit or more.
        queues_filling: Gauge as "queues_filling",
        /// Identities that hold half of their share of the store or more.
        shares_filling: Gauge as "store_shares_filling",
    }

    pub struct MaintenanceReadings {
        /// 1 while a database on a disk has no mirror yet.
        lacks_redundancy: Gauge,
        /// Completed checks of the whole database.
        scrubs: Counter,
        /// Backups taken.
        backups: Counter,
        /// Backups that were found damaged.
        damaged_backups: Counter,
    }
}
