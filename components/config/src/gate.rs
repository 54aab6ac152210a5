//! Decides what a request becomes: an order to the supervisor, or an answer at once.

use alloc::vec::Vec;

use bulkhead_control::{Action, Answer, PublicKey, Reason, Request, SignedCommand};
use bulkhead_ipc::messages::control::Order;
use bulkhead_ipc::messages::services::Drill;
use bulkhead_ipc::{Instant, Random};
use bulkhead_settings::Settings;

use crate::nonces::Nonces;

/// Longer than any instance's, and short enough for an order.
const MAX_NAME_BYTES: usize = 64;

pub(crate) struct Gate {
    control_keys: Vec<PublicKey>,
    drills_enabled: bool,
    nonces: Nonces,
}

impl Gate {
    pub fn new(settings: &Settings, random: &mut Random) -> Self {
        Self {
            control_keys: settings.control_keys.iter().map(|key| key.0).collect(),
            drills_enabled: settings.drills_enabled,
            nonces: Nonces::new(random),
        }
    }

    pub fn admit(&mut self, request: Request, now: Instant) -> Result<Order, Answer> {
        match request {
            Request::Status => Ok(Order::Status),
            Request::Survey { subject } => Ok(Order::Survey { subject }),
            Request::Nonce => Err(Answer::Nonce(self.nonces.issue(now))),
            Request::Command(signed) => self.verify(&signed, now).map_err(Answer::Refused),
        }
    }

    fn verify(&mut self, signed: &SignedCommand, now: Instant) -> Result<Order, Reason> {
        let command = signed.open(&self.control_keys).map_err(|why| match why {
            bulkhead_control::Unreadable::Forged => Reason::NotSigned,
            _ => Reason::NotUnderstood,
        })?;
        if !self.nonces.spend(command.nonce, now) {
            return Err(Reason::StaleNonce);
        }
        let (instance, drill) = match command.action {
            Action::Restart { component } => (component, None),
            Action::Drill { .. } if !self.drills_enabled => return Err(Reason::DrillsDisabled),
            Action::Drill { component, fault } => {
                (component, Some(Drill::named(&fault).ok_or(Reason::NotUnderstood)?))
            }
        };
        if instance.len() > MAX_NAME_BYTES {
            return Err(Reason::UnknownComponent);
        }
        Ok(Order::Act { id: command.id.0, instance, drill })
    }
}
