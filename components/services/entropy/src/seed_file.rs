//! The seed that one boot leaves on the data disk for the next. Any bytes are one: they are only
//! hashed together with fresh samples, so a copied or known disk takes nothing away.

use bulkhead_disk_client::{BLOCK_BYTES, Blocks, DiskError, Volume, read_around_errors};
use bulkhead_ipc::Random;
use sha2::{Digest, Sha256};

const VERSION: u8 = 1;

/// Mixes the old seed into the generator, and leaves a new one in its place.
pub fn renew(disk: &mut impl Blocks, generator: &mut Random) -> Result<(), DiskError> {
    let mut block = [0; BLOCK_BYTES];
    read_around_errors(disk, Volume::EntropySeed, 0, core::slice::from_mut(&mut block))?;
    generator.reseed(Sha256::digest(block).into());
    block.fill(0);
    block[0] = VERSION;
    generator.fill(&mut block[1..][..32]);
    disk.write(Volume::EntropySeed, 0, &block)?;
    disk.flush()
}

#[cfg(test)]
mod tests {
    use bulkhead_disk_client::model::ModelDisk;

    use super::*;

    #[test]
    fn boots_with_the_same_samples_have_different_streams() {
        let mut disk = ModelDisk::new(&[(Volume::EntropySeed, 1)]);
        let streams = [0, 1, 2].map(|cut| {
            let mut generator = Random::default();
            generator.reseed([7; 32]);
            renew(&mut disk, &mut generator).unwrap();
            disk = disk.rebooted(cut);
            generator.bytes::<32>()
        });
        assert!(streams[0] != streams[1] && streams[1] != streams[2] && streams[0] != streams[2]);
    }
}
