//! Lets through only commands that a control key has signed, and each only once.

use alloc::vec::Vec;

use bulkhead_control::{Command, Nonce, Reason, SignedCommand, Unreadable};
use bulkhead_ipc::{Instant, Random};
use bulkhead_settings::Settings;

use crate::nonces::Nonces;

pub(crate) struct Authenticator(Nonces);

impl Authenticator {
    pub fn new(random: &mut Random) -> Self {
        Self(Nonces::new(random))
    }

    pub fn nonce(&mut self, now: Instant) -> Nonce {
        self.0.issue(now)
    }

    pub fn verify(
        &mut self,
        signed: &SignedCommand,
        settings: &Settings,
        now: Instant,
    ) -> Result<Command, Reason> {
        let keys = Vec::from_iter(settings.control_keys.iter().map(|key| key.0));
        let command = signed.open(&keys).map_err(|why| match why {
            Unreadable::Forged => Reason::NotSigned,
            Unreadable::Version(_) | Unreadable::Malformed => Reason::NotUnderstood,
        })?;
        self.0.spend(command.nonce, now).then_some(command).ok_or(Reason::StaleNonce)
    }
}
