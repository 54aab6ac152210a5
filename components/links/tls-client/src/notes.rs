//! What one handshake and rustls's callbacks tell each other.

use alloc::vec::Vec;
use core::fmt::{self, Debug};
use core::time::Duration;

use bulkhead_protocol_net::tls_client::ClientCertificate;
use bulkhead_tls_provider::extraction::{CLIENT_SECRET, SERVER_SECRET};
use rustls::KeyLog;
use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use spin::{Mutex, MutexGuard};
use zeroize::Zeroizing;

use crate::failure::Failure;

pub struct Notes {
    pub unix_time: Duration,
    pub certificate: ClientCertificate,
    /// A more exact reason for a failure than rustls's error gives.
    pub failure: Option<Failure>,
    pub client_secret: Zeroizing<Vec<u8>>,
    pub server_secret: Zeroizing<Vec<u8>>,
}

pub struct SharedNotes(Mutex<Notes>);

impl SharedNotes {
    pub fn new() -> Self {
        Self(Mutex::new(Notes {
            unix_time: Duration::ZERO,
            certificate: ClientCertificate::NotRequested,
            failure: None,
            client_secret: Zeroizing::default(),
            server_secret: Zeroizing::default(),
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Notes> {
        self.0.lock()
    }
}

impl Debug for SharedNotes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SharedNotes").finish_non_exhaustive()
    }
}

impl TimeProvider for SharedNotes {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.lock().unix_time))
    }
}

/// The connector needs the secrets, and not only the keys, to follow a KeyUpdate.
impl KeyLog for SharedNotes {
    fn will_log(&self, label: &str) -> bool {
        matches!(label, CLIENT_SECRET | SERVER_SECRET)
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if label == CLIENT_SECRET {
            self.lock().client_secret = secret.to_vec().into();
        } else if label == SERVER_SECRET {
            self.lock().server_secret = secret.to_vec().into();
        }
    }
}
