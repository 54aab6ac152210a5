//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// The size of the disk in use.
        disk_bytes: Gauge,
        /// 1 while the running system came by an upgrade that is not yet confirmed.
        on_trial: OptionalGauge,
        /// How often a superblock or a partition table was mended from its other copy.
        mended_tables: Counter,
    }
}
