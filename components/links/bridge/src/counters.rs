//! Its counters and gauges.

bulkhead_ipc::counters! {
    pub struct Counters {
        /// Connections that the peer has accepted.
        connections_made: Counter,
        /// Connections to a peer that had no session for the bridge.
        new_sessions: Counter,
        /// Outgoing messages that the peer has refused for now. They are sent again.
        refused_for_now: Counter,
        /// Outgoing messages that the peer will not take, and that were set aside.
        set_aside: Counter,
        /// Outgoing messages of QoS 0 that the peer could not take.
        dropped_outgoing: Counter,
        /// Times that the store had no room for an incoming message, which stayed with the peer.
        incoming_held_back: Counter,
        /// Incoming messages that were outside `in`, or too large.
        dropped_incoming: Counter,
        /// The bridge's own messages, which a peer of plain MQTT 3.1.1 had sent back.
        echoes: Counter,
        /// Further copies of incoming messages that matched several filters.
        copies: Counter,
        /// Outgoing messages that had come back by another bridge, and were not sent again.
        looped: Counter,
        /// Filters of `in` that the peer has refused, at each attempt.
        refused_subscriptions: Counter,
    }
}
