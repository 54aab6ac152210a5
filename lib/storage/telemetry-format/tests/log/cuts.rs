//! Power cuts at every write and flush of a mixed workload.

use bulkhead_disk_client::model::{ModelDisk, Operation};
use bulkhead_disk_client::{Blocks, DiskError, Volume};
use bulkhead_telemetry_format::{Error, Log};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::{VOLUME, fill, message, new_log, reopen, stamp};

/// Keeps what a cut would have left after each write or discard, and during each flush.
struct Recorder {
    disk: ModelDisk,
    chance: ChaCha8Rng,
    cuts: Vec<ModelDisk>,
}

impl Recorder {
    fn roll(&mut self, sides: u64) -> u64 {
        self.chance.next_u64() % sides
    }

    fn cut(&mut self) {
        self.cuts.push(self.disk.rebooted(self.chance.next_u64()));
    }
}

impl Blocks for Recorder {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        self.disk.read(volume, block, into)
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        self.disk.write(volume, block, from).inspect(|()| self.cut())
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.cut();
        self.disk.flush()
    }

    fn discard(&mut self, volume: Volume, block: u64, blocks: u64) -> Result<(), DiskError> {
        self.disk.discard(volume, block, blocks).inspect(|()| self.cut())
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.disk.blocks(volume)
    }

    fn salt(&self) -> [u8; 16] {
        self.disk.salt()
    }

    fn is_durable(&self) -> bool {
        true
    }
}

/// Does one thing, and says whether that has made all of the log durable.
fn act(log: &mut Log, disk: &mut Recorder) -> Result<bool, Error> {
    let next_offset = log.summary().next_offset;
    match disk.roll(100) {
        0..55 => {
            let most_bytes = [60, 60, 4200, 12_000, 90_000][disk.roll(5) as usize];
            let bytes = 1 + disk.roll(most_bytes) as usize;
            log.append(disk, stamp(next_offset), &message(next_offset, bytes))?;
        }
        55..90 => return log.commit(disk).map(|()| true),
        90..92 => {
            let unix_ms = stamp(next_offset.saturating_sub(disk.roll(30))).unix_ms;
            return log.expire(disk, unix_ms).map(|_| true);
        }
        92 => {
            let blocks = disk.blocks(VOLUME) + disk.roll(12);
            disk.disk.grow(VOLUME, blocks);
        }
        93 => log.limit_bytes(120_000 + disk.roll(400_000)),
        94..96 => disk.disk.fail(Operation::Write, next_offset % 3, 1),
        96..98 => disk.disk.fail(Operation::Flush, next_offset % 3, 1),
        _ => log.renew_checkpoints(disk)?,
    }
    Ok(false)
}

/// Gives the number of cuts.
fn run(seed: u64) -> usize {
    // Only the larger volume has room for spare checkpoints and parity, and only the smaller one wraps.
    let (mut log, disk) = new_log(if seed % 4 == 3 { 1024 } else { 64 });
    let mut disk = Recorder { disk, chance: ChaCha8Rng::seed_from_u64(seed), cuts: Vec::new() };
    let (mut count, mut acknowledged) = (0, 0);
    for _ in 0..300 {
        let outcome = act(&mut log, &mut disk);
        assert!(matches!(outcome, Ok(_) | Err(Error::Disk(_))), "seed {seed}: {outcome:?}");
        let (live, mut cuts) = (log.summary(), std::mem::take(&mut disk.cuts));
        count += cuts.len();
        for cut in &mut cuts {
            let found = reopen(cut).summary();
            assert!((acknowledged..=live.next_offset).contains(&found.next_offset), "seed {seed}");
            assert!(found.first_offset <= live.first_offset, "seed {seed}");
        }
        if outcome == Ok(true) {
            acknowledged = live.next_offset;
        }
        match disk.roll(40) {
            // The machine goes on from one of those cuts.
            0..3 if outcome != Ok(true) && !cuts.is_empty() => {
                disk.disk = cuts.swap_remove(disk.roll(cuts.len() as u64) as usize);
                log = reopen(&mut disk);
            }
            // Only the component restarts, so the disk keeps its cache.
            3 => log = reopen(&mut disk),
            _ => {}
        }
    }
    disk.disk.heal();
    fill(&mut log, &mut disk.disk, 1, 10);
    assert!(reopen(&mut disk.disk.rebooted(seed)).summary().next_offset > acknowledged);
    count
}

#[test]
fn ten_thousand_cuts_lose_nothing_committed_and_invent_nothing() {
    let (mut seeds, mut cuts) = (0.., 0);
    while cuts < 10_000 {
        cuts += run(seeds.next().unwrap());
    }
}
