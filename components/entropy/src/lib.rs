//! Gathers entropy from virtio-rng and the CPU, or else from timing jitter, mixes in the data disk's
//! seed, and gives each component a seed of its own.
//!
//! The sources are hashed together, so one good source is enough. Peers can send it nothing.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod device;
mod jitter;
mod seed_file;

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_disk_client::{Blocks, ChannelDisk, Volume};
use bulkhead_ipc::abi::Board;
use bulkhead_ipc::messages::services::{Entropy, Silence};
use bulkhead_ipc::{
    Channel, Component, Context, Event, Instant, Random, Refusal, Report, Wake, Wiring,
};
use sha2::{Digest, Sha256};

use device::Device;

/// What each source gives for one seed: twice what the seed can hold.
const SAMPLE_BYTES: usize = 64;
const RESEED_INTERVAL: Duration = Duration::from_secs(300);
/// A host may ration its device. After this, the CPU's sample goes alone.
const DEVICE_PATIENCE: Duration = Duration::from_secs(1);
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// The disk cannot be found without these, so they never wait for its seed.
const BEFORE_THE_DISK: [&str; 2] = ["config", "volumes"];

type Sample = [u8; SAMPLE_BYTES];

struct Client {
    channel: Channel<Entropy, Silence>,
    has_seed: bool,
    comes_before_disk: bool,
}

enum Phase {
    Resting { until: Instant },
    Gathering { give_up: Instant },
}

pub struct EntropySource {
    device: Option<Device>,
    board: Board,
    counter: Option<fn() -> u64>,
    disk: ChannelDisk,
    has_tried_disk: bool,
    phase: Phase,
    generator: Random,
    clients: Vec<Client>,
    device_samples: u64,
    cpu_samples: u64,
    jitter_samples: u64,
    disk_seeds: u64,
}

impl Component for EntropySource {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), _: &mut Context) -> Result<Self, Refusal> {
        let (board, counter) = (wiring.hardware.board, wiring.hardware.counter);
        let device = Device::start(&mut wiring.hardware);
        match &device {
            Err(error) if cpu_sample(&board).filter(looks_alive).is_some() => {
                log::info!("using the CPU alone; virtio-rng: {error}");
            }
            Err(error) if counter.and_then(jitter::sample).is_some() => {
                log::warn!("using timing jitter, as the CPU has no generator; virtio-rng: {error}");
            }
            Err(error) => {
                let reason = format_args!(
                    "the CPU has no generator, its timing is too regular, and virtio-rng: {error}"
                );
                return Err(Refusal::new(reason));
            }
            Ok(_) => {}
        }
        let mut disk = ChannelDisk::from_wiring(wiring)?;
        disk.set_patience(DISK_PATIENCE);
        let clients = wiring.links("entropy").into_iter().map(|(peer, link)| Client {
            channel: Channel::new(link),
            has_seed: false,
            comes_before_disk: BEFORE_THE_DISK.contains(&&*peer.program),
        });
        Ok(Self {
            device: device.ok(),
            board,
            counter,
            disk,
            // Only a machine that serves has a data disk.
            has_tried_disk: !board.mode.serves(),
            phase: Phase::Resting { until: Instant::ZERO },
            generator: Random::default(),
            clients: clients.collect(),
            device_samples: 0,
            cpu_samples: 0,
            jitter_samples: 0,
            disk_seeds: 0,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.device.iter_mut().for_each(Device::acknowledge_interrupt);
        let mut wake = self.gather(context.now).min(self.disk.poll());
        if !self.has_tried_disk && self.disk.is_attached() && self.generator.is_seeded() {
            self.mix_in_disk();
        }
        // Jitter is the least trusted source, so no key is made from it alone if there is a disk.
        let is_trusted = self.has_tried_disk || self.device_samples + self.cpu_samples > 0;
        for client in &mut self.clients {
            if let Some(Event::PeerRestarted) = client.channel.receive(&mut context.inbox) {
                client.has_seed = false;
                wake = Wake::Now;
            }
            if !client.has_seed
                && self.generator.is_seeded()
                && (is_trusted || client.comes_before_disk)
            {
                let seed = Entropy::Seed { bytes: self.generator.bytes() };
                client.has_seed = client.channel.send(seed, &[]).is_ok();
            }
        }
        wake
    }

    fn is_ready(&self) -> bool {
        self.generator.is_seeded()
    }

    fn report(&self, report: &mut Report) {
        report.count("device_samples", self.device_samples);
        report.count("cpu_samples", self.cpu_samples);
        report.count("jitter_samples", self.jitter_samples);
        report.count("disk_seeds", self.disk_seeds);
    }
}

impl EntropySource {
    fn mix_in_disk(&mut self) {
        self.has_tried_disk = true;
        if self.disk.blocks(Volume::EntropySeed) == 0 {
            return;
        }
        match seed_file::renew(&mut self.disk, &mut self.generator) {
            Ok(()) => self.disk_seeds += 1,
            Err(error) => log::warn!("the seed on the disk is not renewed: {error}"),
        }
        self.clients.iter_mut().for_each(|client| client.has_seed = false);
    }

    fn gather(&mut self, now: Instant) -> Wake {
        let give_up = match self.phase {
            Phase::Resting { until } if now < until => return Wake::At(until),
            Phase::Resting { .. } if self.device.is_none() => now,
            Phase::Resting { .. } => now + DEVICE_PATIENCE,
            Phase::Gathering { give_up } => give_up,
        };
        self.phase = Phase::Gathering { give_up };
        let from_device = self.device.as_mut().and_then(Device::poll).filter(looks_alive);
        if from_device.is_none() && now < give_up {
            return Wake::At(give_up);
        }
        let from_cpu = cpu_sample(&self.board).filter(looks_alive);
        let has_none = from_device.is_none() && from_cpu.is_none();
        let from_jitter = self.counter.filter(|_| has_none).and_then(jitter::sample);
        if has_none && from_jitter.is_none() {
            let give_up = now + DEVICE_PATIENCE;
            self.phase = Phase::Gathering { give_up };
            return Wake::At(give_up);
        }

        let mut pool = Sha256::new_with_prefix(now.as_nanos().to_le_bytes());
        from_device
            .iter()
            .chain(&from_cpu)
            .chain(&from_jitter)
            .for_each(|sample| pool.update(sample));
        self.generator.reseed(pool.finalize().into());
        self.device_samples += u64::from(from_device.is_some());
        self.cpu_samples += u64::from(from_cpu.is_some());
        self.jitter_samples += u64::from(from_jitter.is_some());
        self.clients.iter_mut().for_each(|client| client.has_seed = false);
        let until = now + RESEED_INTERVAL;
        self.phase = Phase::Resting { until };
        Wake::At(until)
    }
}

fn cpu_sample(board: &Board) -> Option<Sample> {
    let mut sample = [0; SAMPLE_BYTES];
    for place in sample.as_chunks_mut::<8>().0 {
        *place = board.random_word()?.to_le_bytes();
    }
    Some(sample)
}

/// Whether a source has not simply stuck, as some CPUs do at all ones after a suspend.
fn looks_alive(sample: &Sample) -> bool {
    let words = sample.as_chunks::<8>().0;
    words.windows(2).all(|pair| pair[0] != pair[1])
}
