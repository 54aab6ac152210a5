//! Its counters and gauges.

bulkhead_ipc::counters! {
    /// Read from the state when a report is due.
    pub struct Readings {
        /// Full TLS handshakes.
        handshakes_full: Counter as "full_handshakes",
        /// Resumed TLS handshakes.
        handshakes_resumed: Counter as "resumed_handshakes",
        /// Handshakes that have begun and not ended.
        handshakes_under_way: Gauge,
        /// Memory that those handshakes hold.
        handshake_bytes: Gauge,
        /// 1 while a revocation list is out of date.
        stale_crl: Gauge,
        /// Clients that left during the handshake.
        abandoned: Counter,
    }

    /// TLS handshakes that have failed.
    pub struct RefusedHandshakes as "refused_handshakes" {
        /// A client was refused because it is a listed proxy, but sent no valid PROXY header.
        refused_proxy_header: Counter,
        /// A client was refused because its address is not in allow_from.
        refused_address: Counter,
        /// A client was refused because it does not speak TLS.
        refused_not_tls: Counter,
        /// A client was refused because it broke the TLS protocol.
        refused_malformed: Counter,
        /// A client was refused because its handshake is too large.
        refused_too_large: Counter,
        /// A client was refused because its TLS is older than tls.min_version.
        refused_old_version: Counter,
        /// A client was refused because no cipher suite, group or signature scheme is in common.
        refused_incompatible: Counter,
        /// A client was refused because its ALPN list lost the listener's protocol after a HelloRetryRequest.
        refused_alpn: Counter,
        /// A client was refused because it showed no certificate.
        refused_no_certificate: Counter,
        /// A client was refused because its certificate is from an unknown authority.
        refused_unknown_authority: Counter,
        /// A client was refused because its certificate has expired.
        refused_expired: Counter,
        /// A client was refused because its authority has expired, or is not valid yet.
        refused_expired_authority: Counter,
        /// A client was refused because its certificate or its authority is revoked.
        refused_revoked: Counter,
        /// A client was refused because its certificate is not valid yet.
        refused_not_yet_valid: Counter,
        /// A client was refused because its certificate is not for client authentication.
        refused_wrong_purpose: Counter,
        /// A client was refused because its certificate or its proof of the key is badly signed.
        refused_bad_signature: Counter,
        /// A client was refused because its certificate is not X.509 version 3.
        refused_old_certificate: Counter,
        /// A client was refused because its certificate is malformed or not supported.
        refused_bad_certificate: Counter,
        /// A client was refused because its certificate has no common name and no URI name.
        refused_no_identity: Counter,
        /// A client was refused because its certificate's name is ambiguous, too long or not text.
        refused_bad_identity: Counter,
        /// A client was refused because it sent an alert.
        refused_by_peer: Counter,
        /// A client was refused because its handshake took too long.
        refused_timeout: Counter,
        /// A client was refused because its place was needed for a newer handshake.
        refused_gave_way: Counter,
        /// A client was refused because there is no memory for its handshake.
        refused_overloaded: Counter,
        /// A client was refused because the signer gave no signature.
        refused_signer_failed: Counter,
        /// A client was refused because its keys may come from a snapshot of the machine.
        refused_restored: Counter,
        /// A client was refused because of an internal error.
        refused_internal: Counter,
    }
}
