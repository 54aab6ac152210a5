//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// Streams of links that are opening, open or closing.
        streams: Gauge,
    }

    pub struct Counters {
        /// Streams that were established, with TLS if their destination has it.
        streams_opened: Counter,
        /// Streams that ended before that.
        streams_failed: Counter,
        /// Bytes that links have sent, before any encryption.
        link_bytes_sent: Counter,
        /// Bytes that links were given, after any decryption.
        link_bytes_received: Counter,
    }
}
