//! Its counters.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Names that were looked up because no answer for them was cached.
        lookups: Counter,
        /// Lookups that found no address.
        failed_lookups: Counter,
        /// Failed lookups after which addresses were used beyond their time to live.
        stale_answers: Counter,
        /// Datagrams from a name server that were malformed, or answered no open question.
        ignored_answers: Counter,
        /// Requests for a name that is not in the settings.
        refused_names: Counter,
    }
}
