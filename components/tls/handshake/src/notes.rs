//! What rustls's callbacks learn about the handshake that is being advanced.
//!
//! The callbacks belong to the configuration, which all handshakes share, and are not told whom
//! they serve. Only one handshake runs at a time, so it lays its notes on the shared for that time.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::{self, Debug};
use core::mem;
use core::time::Duration;

use bulkhead_settings::Chain;
use bulkhead_tls_provider::extraction::{CLIENT_SECRET, SERVER_SECRET};
use rustls::KeyLog;
use rustls::pki_types::UnixTime;
use rustls::time_provider::TimeProvider;
use spin::{Mutex, MutexGuard};
use zeroize::Zeroizing;

use crate::cause::Cause;
use crate::record_limit::Request;

/// A label of the key log format.
const HANDSHAKE_SECRET: &str = "SERVER_HANDSHAKE_TRAFFIC_SECRET";

#[derive(Default)]
pub struct Notes {
    pub unix_time: Duration,
    /// Whether rustls sees other messages than are on the wire. See [`crate::transcript`].
    pub is_translated: bool,
    pub record_limit: Option<Request>,
    /// Only with a record limit, and until the flight that it protects has been rewritten.
    pub handshake_secret: Option<Zeroizing<Vec<u8>>>,
    pub client_secret: Zeroizing<Vec<u8>>,
    pub server_secret: Zeroizing<Vec<u8>>,
    /// The Unix time, in seconds, from which this login may no longer be resumed.
    pub resumable_until: u64,
    /// From the verifier, or from a ticket.
    pub chain: Option<Chain>,
    /// A more exact reason for a failure than rustls's error gives.
    pub cause: Option<Cause>,
    pub detail: &'static str,
    /// The name in the client's certificate, before that is checked.
    pub claimed_identity: String,
}

#[derive(Clone, Default)]
pub struct SharedNotes(Arc<Mutex<Notes>>);

impl SharedNotes {
    /// Lets the callbacks use `notes` while `work` runs.
    pub fn lend<T>(&self, notes: &mut Notes, work: impl FnOnce() -> T) -> T {
        mem::swap(&mut *self.notes(), notes);
        let result = work();
        mem::swap(&mut *self.notes(), notes);
        result
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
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
        Some(UnixTime::since_unix_epoch(self.notes().unix_time))
    }
}

/// The record layer needs the secrets, and not only the keys, to follow a KeyUpdate.
impl KeyLog for SharedNotes {
    fn will_log(&self, label: &str) -> bool {
        matches!(label, CLIENT_SECRET | SERVER_SECRET)
            || (label == HANDSHAKE_SECRET && self.notes().record_limit.is_some())
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if label == CLIENT_SECRET {
            self.notes().client_secret = secret.to_vec().into();
        } else if label == SERVER_SECRET {
            self.notes().server_secret = secret.to_vec().into();
        } else if label == HANDSHAKE_SECRET {
            self.notes().handshake_secret = Some(secret.to_vec().into());
        }
    }
}
