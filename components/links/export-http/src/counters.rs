//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Requests begun, with each repeat.
        requests: Counter,
        /// Requests whose content the server refused, as with 400, 413, 415 or 422.
        refused_requests: Counter,
    }
}
