//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// Connections that are open.
        tcp_connections: Gauge,
        /// Connections that hold buffers.
        tcp_busy_connections: Gauge,
        /// Connections for bridges and exports that are opening, open or closing, on core 0.
        tcp_outgoing_connections: Gauge,
    }

    pub struct Counters {
        /// Frames from the driver.
        frames_received: Counter,
        /// Frames given to the driver.
        frames_sent: Counter,
        /// Frames that found the driver's ring full.
        frames_unsent: Counter,
        /// Frames for another address or protocol.
        frames_ignored: Counter,
        /// Frames dropped because a header was malformed.
        frames_malformed: Counter,
        /// Frames dropped for a wrong checksum.
        bad_checksums: Counter,
        /// Frames dropped for an impossible source address.
        bad_sources: Counter,
        /// IP fragments, which are never reassembled.
        fragments_dropped: Counter,
        /// Frames in which another machine claims this address.
        address_conflicts: Counter,
        /// Resets, challenge ACKs and ICMP messages that a rate limit withheld.
        replies_limited: Counter,
        /// Datagrams and router advertisements that found the ring to `dhcp` full.
        dhcp_datagrams_dropped: Counter,
        /// Datagrams sent for `dns`, `monitor` and `sntp`, on core 0.
        udp_sent: Counter,
        /// Datagrams of `dns`, `monitor` and `sntp` that were dropped.
        udp_dropped: Counter,
        /// Connections opened.
        tcp_accepted: Counter,
        /// Connections that this machine has opened.
        tcp_connected: Counter,
        /// Attempts to open one that failed on the network.
        tcp_connects_failed: Counter,
        /// Attempts that the settings do not allow, and for which nothing was sent.
        tcp_connects_forbidden: Counter,
        /// Segments refused by `allow_from`.
        tcp_refused_address: Counter,
        /// Segments refused because a layer above took no new connections.
        tcp_refused_busy: Counter,
        /// Segments refused for lack of memory.
        tcp_refused_memory: Counter,
        /// Segments for no connection, those with a bad SYN cookie included.
        tcp_strays: Counter,
        /// Segments that failed the checks of RFC 5961.
        tcp_unacceptable: Counter,
        /// ACKs sent for unacceptable segments and for keep-alive probes.
        tcp_challenge_acks: Counter,
        /// Segments that arrived after a gap.
        tcp_out_of_order: Counter,
        /// Segments that there was no room to keep.
        tcp_segments_dropped: Counter,
        /// Segments sent again.
        tcp_retransmissions: Counter,
        /// Tail loss probes sent.
        tcp_loss_probes: Counter,
        /// Probes sent to peers whose window was closed.
        tcp_window_probes: Counter,
        /// Probes sent to silent peers.
        tcp_keep_alive_probes: Counter,
        /// Retransmission timeouts.
        tcp_timeouts: Counter,
        /// Routers' reports that lowered a connection's segment size.
        tcp_paths_narrowed: Counter,
        /// Connections that the peer reset.
        tcp_reset_by_peer: Counter,
        /// Connections reset by `apply`: those of a balancer that left `proxy_from`, handshakes and
        /// metrics requests from outside `allow_from`, and those to a destination that is gone.
        tcp_reset_by_settings: Counter,
        /// Connections reset because the peer stopped answering.
        tcp_reset_unresponsive: Counter,
        /// Connections reset because a close or a handover took too long.
        tcp_reset_overdue: Counter,
        /// Connections reset because their send queue was full.
        tcp_reset_overflow: Counter,
        /// Stalled connections reset to free memory.
        tcp_reset_stalled: Counter,
        /// Messages from a layer above about a connection that it does not own.
        messages_ignored: Counter,
    }
}
