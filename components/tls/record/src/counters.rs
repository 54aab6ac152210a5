//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// Connections that are open.
        tls_connections: Gauge,
        /// Memory held for records that have arrived in part.
        partial_record_bytes: Gauge,
        /// Keys that had to be expanded again.
        key_cache_misses: Counter,
    }

    pub struct Counters {
        /// Connections taken over from `tls-handshake`.
        adopted: Counter,
        /// Handovers refused because their slot was in use.
        refused_slot_in_use: Counter,
        /// Handovers refused for lack of memory.
        refused_out_of_memory: Counter,
        /// Receipts for handovers that found the ring to `tls-handshake` full.
        unread_receipts: Counter,
        /// Records decrypted.
        records_opened: Counter,
        /// Records encrypted.
        records_sealed: Counter,
        /// Connections that the client ended with a close_notify.
        ended_close_notify: Counter,
        /// Connections that ended without a close_notify.
        ended_stream_closed: Counter,
        /// Connections that the client ended with another alert.
        ended_peer_alert: Counter,
        /// Connections ended for a record that could not be authenticated.
        ended_bad_mac: Counter,
        /// Connections ended for a record that was too long.
        ended_record_overflow: Counter,
        /// Connections ended for a record of an unexpected type.
        ended_unexpected_record: Counter,
        /// Connections ended for a malformed message.
        ended_malformed_message: Counter,
        /// Connections ended for an illegal KeyUpdate.
        ended_illegal_key_update: Counter,
        /// Connections ended for too many records in a row without data.
        ended_no_progress: Counter,
        /// Connections ended because a key had protected all that it may.
        ended_key_worn_out: Counter,
        /// Connections ended because a record took too long to arrive.
        ended_slow_record: Counter,
        /// Connections ended for lack of memory.
        ended_out_of_memory: Counter,
    }
}
