//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Handshakes signed.
        signatures: Counter,
        /// Requests refused: a handshake misbehaved, or the key is not of the configured kind.
        refused_requests: Counter,
        /// Answers that found the ring to a handshake or a link full.
        unread_answers: Counter,
        /// Keys made for session tickets.
        ticket_keys: Counter,
        /// Handshakes and NATS nonces signed for bridges and exports.
        link_signatures: Counter,
        /// Requests for a bridge or an export that were refused: it has no such key, or they had another form.
        refused_link_requests: Counter,
    }
}
