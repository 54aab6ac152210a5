//! How many instances each program of the links gets.

use bulkhead_bundle::{Bundle, names};
use bulkhead_platform::Platform;

use crate::{Error, Manifest};

pub const MAX_POOL: u8 = 8;

/// A machine with less than twice this has one instance of each.
const BASE_MIB: u64 = 96;

/// One more with each doubling of the memory. An instance without a link still has its heap, and
/// its peers look at its rings, so the pools grow much more slowly than the machine.
pub fn pool_for(platform: &Platform) -> u8 {
    let mib = (platform.memory.free.bytes() + platform.memory.late.bytes()) >> 20;
    let doublings = (mib / BASE_MIB).checked_ilog2().unwrap_or(0);
    MAX_POOL.min(1 + doublings as u8)
}

/// The machine's `pool`, or what the image's own settings need if that is more.
pub(crate) fn size(manifest: &Manifest, bundle: &Bundle<'_>, pool: u8) -> Result<u8, Error> {
    let entry = names::instances(&manifest.name);
    match bundle.get(&entry) {
        None => Ok(pool),
        Some(&[needed]) if needed <= MAX_POOL => Ok(pool.max(needed)),
        Some(_) => Err(Error::BadEntry(entry)),
    }
}
