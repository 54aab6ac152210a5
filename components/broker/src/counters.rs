//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// Connections with a persistent session.
        persistent_connections: Gauge,
        /// Subscriptions of connected clients.
        subscriptions: Gauge as "subscriptions",
        /// Session names that this shard decides about.
        names: Gauge,
        /// Shared subscription groups that this shard decides about.
        groups: Gauge,
        /// 1 while connections that a restart below has ended wait for room for their wills. No
        /// client of that core is read meanwhile.
        wills_held_back: Gauge,
        /// Replays under way.
        replays: Gauge,
        /// Operators' watches under way.
        watches: Gauge,
        /// Identities that have 80% of their share of this core's memory or connections, up to 5.
        shares_filling: Gauge as "core_shares_filling",
        /// The memory that identities share.
        shared_bytes: Gauge,
        /// The most memory that one identity holds, unless that is no more than a device does.
        largest_account_bytes: Gauge,
    }

    pub struct Counters {
        /// Bytes of MQTT from clients.
        bytes_received: Counter as "received_bytes",
        /// Bytes of MQTT to clients.
        bytes_sent: Counter as "sent_bytes",
        /// Packets from clients.
        packets_received: Counter,
        /// CONNECT packets from clients.
        connects_received: Counter,
        /// Packets sent to clients that are not messages.
        replies_sent: Counter,
        /// Messages that clients have published.
        messages_received: Counter as "messages_received",
        /// Messages sent to clients.
        messages_sent: Counter as "messages_sent",
        /// Messages sent to other shards.
        messages_forwarded: Counter,
        /// Messages sent from the telemetry log.
        messages_replayed: Counter,
        /// Records of the telemetry log that a replay could not read.
        unreadable_records: Counter,
        /// Replays that were refused.
        refused_replays: Counter,
        /// Messages of QoS 0 dropped for slow clients.
        dropped_qos0: Counter as "messages_dropped",
        /// Messages that expired before they could be sent.
        expired_messages: Counter,
        /// Messages not sent because they exceed a client's Maximum Packet Size.
        too_large_for_client: Counter,
        /// Messages of a shared subscription that went to another member.
        reassigned_shares: Counter,
        /// Messages of a shared subscription that no connected member could take.
        unwanted_shares: Counter,
        /// Pauses of a client for its role's rates.
        throttled: Counter,
        /// Publishes that a role has denied.
        denied_publishes: Counter as "denied_publishes",
        /// Connections of MQTT 3.1.1 closed for a denied publish.
        closed_for_denial: Counter,
        /// Connections that have outlasted their certificate or its authority.
        expired_certificates: Counter,
        /// Subscriptions that a role has denied.
        denied_subscriptions: Counter,
        /// Messages that a role's rules kept from a subscriber.
        denied_deliveries: Counter,
        /// Subscriptions that found no room.
        refused_subscriptions: Counter,
        /// Connections that speak neither MQTT 3.1, 3.1.1 nor 5.
        refused_versions: Counter,
        /// Connections refused for their client id.
        refused_client_ids: Counter,
        /// Connections refused for their identity.
        refused_identities: Counter,
        /// Connections refused for their password, their authority or their way of logging in.
        refused_logins: Counter,
        /// Connections refused because they are revoked.
        refused_revoked: Counter,
        /// Connections closed because new settings or revocations shut them out.
        cut_off_by_settings: Counter,
        /// Connections that an operator's command has closed.
        kicked: Counter,
        /// Connections refused because too many logins like theirs were waiting.
        throttled_logins: Counter,
        /// Topics that were too long or too deep for a role.
        refused_topics: Counter,
        /// Sessions and messages that the store could not take.
        refused_by_store: Counter,
        /// Connections refused because the store could not take their will.
        refused_wills: Counter,
        /// Operators' commands that were too long or too many.
        refused_commands: Counter,
        /// Connections closed for a malformed packet.
        malformed_packets: Counter,
        /// Connections closed for a packet that was too large.
        oversized_packets: Counter,
        /// Connections closed for breaking the MQTT protocol in another way.
        unexpected_packets: Counter,
        /// Connections closed because they sent no CONNECT, or got no session, in time.
        connect_timeouts: Counter,
        /// Connections closed for being silent beyond their keep-alive.
        keep_alive_timeouts: Counter,
        /// Connections closed because another took their client id.
        takeovers: Counter,
        /// Connections closed because they stopped reading.
        stalled_subscribers: Counter,
        /// Connections closed because they sent a packet too slowly.
        stalled_senders: Counter,
        /// Sessions and messages for which there was no memory.
        out_of_memory: Counter,
        /// Connections refused or closed because their identity had used up its share.
        refused_over_share: Counter,
        /// Connections refused because other clients had filled the shard.
        refused_shard_full: Counter,
        /// Connections closed because their stored session was gone.
        sessions_lost: Counter,
        /// Connections closed because their shared subscription group was gone, or is no longer
        /// their role's.
        groups_lost: Counter,
        /// Connections closed because `websocket` restarted.
        websockets_lost: Counter,
        /// Connections that the client ended, or that ended with a restart below the broker.
        departures: Counter,
        /// Messages from other components that broke the protocol.
        peer_violations: Counter,
    }
}
