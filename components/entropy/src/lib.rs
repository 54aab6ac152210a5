//! Gathers entropy from virtio-rng and the CPU, and gives each component a seed of its own.
//!
//! The sources are hashed together, so one good source is enough. Peers can send it nothing.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod cpu;
mod device;

use alloc::vec::Vec;
use core::time::Duration;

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

type Sample = [u8; SAMPLE_BYTES];

struct Client {
    channel: Channel<Entropy, Silence>,
    has_seed: bool,
}

enum Phase {
    Resting { until: Instant },
    Gathering { give_up: Instant },
}

pub struct EntropySource {
    device: Option<Device>,
    cpu: fn() -> Option<Sample>,
    phase: Phase,
    generator: Random,
    clients: Vec<Client>,
    device_samples: u64,
    cpu_samples: u64,
}

impl Component for EntropySource {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), _: &mut Context) -> Result<Self, Refusal> {
        Self::with(wiring, cpu::sample)
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.device.iter_mut().for_each(Device::acknowledge_interrupt);
        let mut wake = self.gather(context.now);
        for client in &mut self.clients {
            if let Some(Event::PeerRestarted) = client.channel.receive(&mut context.inbox) {
                client.has_seed = false;
                wake = Wake::Now;
            }
            if !client.has_seed && self.generator.is_seeded() {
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
    }
}

impl EntropySource {
    /// `cpu` stands for the CPU's generator.
    pub fn with(wiring: &mut Wiring, cpu: fn() -> Option<Sample>) -> Result<Self, Refusal> {
        let device = Device::start(&mut wiring.hardware);
        match &device {
            Err(error) if cpu().filter(looks_alive).is_none() => {
                let reason = format_args!("the CPU has no working RDRAND, and virtio-rng: {error}");
                return Err(Refusal::new(reason));
            }
            Err(error) => log::info!("using the CPU alone; virtio-rng: {error}"),
            Ok(_) => {}
        }
        let channels = wiring.channels("entropy").into_iter();
        Ok(Self {
            device: device.ok(),
            cpu,
            phase: Phase::Resting { until: Instant::ZERO },
            generator: Random::default(),
            clients: channels.map(|channel| Client { channel, has_seed: false }).collect(),
            device_samples: 0,
            cpu_samples: 0,
        })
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
        let from_cpu = (self.cpu)().filter(looks_alive);
        if from_device.is_none() && from_cpu.is_none() {
            let give_up = now + DEVICE_PATIENCE;
            self.phase = Phase::Gathering { give_up };
            return Wake::At(give_up);
        }

        let mut pool = Sha256::new_with_prefix(now.as_nanos().to_le_bytes());
        from_device.iter().chain(&from_cpu).for_each(|sample| pool.update(sample));
        self.generator.reseed(pool.finalize().into());
        self.device_samples += u64::from(from_device.is_some());
        self.cpu_samples += u64::from(from_cpu.is_some());
        self.clients.iter_mut().for_each(|client| client.has_seed = false);
        let until = now + RESEED_INTERVAL;
        self.phase = Phase::Resting { until };
        Wake::At(until)
    }
}

/// Whether a source has not simply stuck, as some CPUs do at all ones after a suspend.
fn looks_alive(sample: &Sample) -> bool {
    let words = sample.as_chunks::<8>().0;
    words.windows(2).all(|pair| pair[0] != pair[1])
}
