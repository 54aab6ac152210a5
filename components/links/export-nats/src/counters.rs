//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Messages sent to the server, with each repeat.
        publishes: Counter,
        /// Repeats that the stream recognised by their id, and did not store again.
        recognised_repeats: Counter,
        /// 1 while the messages of one topic are sent without waiting for each other's
        /// acknowledgements, and 0 while the stream is replicated or has other publishers.
        pipelines_within_topics: Gauge,
    }
}
