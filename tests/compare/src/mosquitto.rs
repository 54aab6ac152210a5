//! Mosquitto's settings, which are the same on the host and in a guest.

use std::path::Path;

/// Without limits on queues, which would only make it drop messages.
pub fn settings(keys: &Path, port: u16) -> String {
    let keys = keys.display();
    format!(
        "user root\nlistener {port} 0.0.0.0\ncafile {keys}/ca.crt\ncertfile {keys}/server.crt\n\
         keyfile {keys}/server.key\nrequire_certificate true\nuse_identity_as_username true\n\
         set_tcp_nodelay true\nmax_queued_messages 0\nmax_inflight_messages 0\nlog_dest none\n"
    )
}
