//! Opens the settings, hands each component its part, and answers operators' requests.
//!
//! It alone maps the settings blob, and holds the key that answers are signed with. It trusts a broker shard to pass on
//! requests from operators only, and the supervisor for what a status says. No shard, and no
//! recipient of a part, can make it panic or fill its heap.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod desk;
mod gate;
mod handout;
mod nonces;
mod status;

use alloc::format;

use bulkhead_control::SigningKey;
use bulkhead_ipc::messages::terminal::Headline;
use bulkhead_ipc::{Component, Context, Refusal, Report, Wake, Wiring};
use bulkhead_ring_support as _;
use bulkhead_settings::Settings;

use desk::Desk;
pub use desk::MAX_WAITING_PER_SHARD;
use gate::Gate;
use handout::Handout;

const REMEDY: &str = "make the image again with `bulkhead image`";

pub struct Config {
    handout: Handout,
    desk: Desk,
}

impl Component for Config {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let blob = wiring
            .blob("settings")
            .ok_or_else(|| Refusal(format!("the image holds no settings; {REMEDY}")))?;
        let (settings, fingerprint) =
            Settings::from_blob(blob).map_err(|error| Refusal(format!("{error}; {REMEDY}")))?;
        log::info!(target: Headline::Settings.target(), "settings fingerprint {fingerprint}");
        let seed = wiring.blob("answer-key").and_then(|seed| seed.try_into().ok());
        let seed =
            seed.ok_or_else(|| Refusal(format!("the image holds no answer key; {REMEDY}")))?;
        let gate = Gate::new(&settings, &mut context.random);
        Ok(Self {
            handout: Handout::new(settings, blob.len(), wiring.links("settings"))?,
            desk: Desk::new(wiring, gate, SigningKey::from_seed(seed), fingerprint)?,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        // The desk goes first, because the memory that it frees may be what a part waits for.
        let wake = self.desk.poll(context);
        wake.min(self.handout.poll(context))
    }

    fn report(&self, report: &mut Report) {
        self.handout.report(report);
        self.desk.report(report);
    }
}
