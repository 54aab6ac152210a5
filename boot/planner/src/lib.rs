//! The planner: a pure function from an image's manifests and a platform to every instance, region,
//! channel and capability. The loader runs it at boot, and tests and tools run it on the host.
//!
//! The manifests are the only source of rights. The kernel checks the result for itself.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod bounds;
mod channels;
mod encode;
mod error;
mod heaps;
mod kernel;
mod layout;
mod manifest;
mod pools;
mod prng;
mod programs;
mod regions;
mod rights;
mod tasks;

use bulkhead_bundle::Bundle;
use bulkhead_platform::Platform;

use encode::Draft;
pub use error::Error;
pub use layout::{Content, Instance, KernelLayout, Layout, Region};
pub use manifest::{ChannelEnd, Manifest, Memory, Replicas, check_manifests};
pub use pools::{MAX_POOL, pool_for};
use prng::Prng;
use regions::Regions;
use tasks::Tasks;

pub fn plan(bundle: &Bundle<'_>, platform: &Platform) -> Result<Layout, Error> {
    plan_with_pool(bundle, platform, pool_for(platform))
}

/// With at least `pool` instances of each link's program, whatever the memory.
pub fn plan_with_pool(bundle: &Bundle<'_>, platform: &Platform, pool: u8) -> Result<Layout, Error> {
    let manifests = Manifest::all_in(bundle, platform.board.mode)?;
    let (architecture, cores) = (platform.architecture(), bounds::cores_of(platform).len());
    let prng = &mut Prng::new(&platform.seed);
    let mut tasks = Tasks::new(&manifests, cores, |it| pools::size(it, bundle, pool))?;
    let mut regions = Regions::new(platform, manifests.len(), &tasks, prng);
    let secrets = tasks.ids().map(|_| [prng.word(), prng.word()]).collect();

    let loaded = programs::load(bundle, architecture, &tasks, &mut regions, prng)?;
    channels::join_all(&mut tasks, &mut regions)?;
    let starts = rights::grant_all(bundle, platform, &mut tasks, &mut regions)?;
    let kernel = kernel::load(bundle, platform, &tasks, &mut regions)?;
    let heaps = heaps::share_out(cores, &mut tasks, &mut regions, prng)?;
    Draft { platform, tasks, regions, secrets, loaded, starts, heaps, kernel }.encode()
}
