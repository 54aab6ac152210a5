//! Each component as a whole, on real rings, among peers and devices that do what a script says.

mod commands;
mod imports;
mod monitors;
mod outwards;
mod queues;
mod seeds;
mod servers;
mod setting;
mod stage;
mod tls_client;

use bulkhead_simulator::machine::MANIFESTS;
pub use setting::Setting;
pub use stage::{Performance, perform};

use crate::Target;

/// The target whose hostile peers are only the layer below the shards.
const SESSIONS: &str = "sessions";

pub fn target(name: &'static str) -> Option<Target> {
    if name == "imports" {
        return Some(Target::of_bytes(imports::run, imports::seeds));
    }
    let run = move |script: &_| monitors::judge(name, &mut perform(name, script));
    let exists = name == SESSIONS || MANIFESTS.iter().any(|manifest| manifest.name == name);
    exists.then(|| Target::of_scripts(run, move || seeds::of(name)))
}
