//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Handshakes with a link's server that were completed.
        established: Counter,
        /// Handshakes that failed here, or by the server's alert. The link's last error says why.
        failed: Counter,
        /// Handshakes that were dropped to make room for others.
        evicted: Counter,
    }

    pub struct Readings {
        /// Handshakes under way.
        handshakes_under_way: Gauge,
    }
}
