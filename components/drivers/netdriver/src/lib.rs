//! The virtio-net driver. It alone writes the card's descriptors, so it is trusted with all memory,
//! and it reads nothing of a frame but the fixed fields that it hashes.
//!
//! While frames keep coming it polls, with the card's interrupt off. A pass that finds nothing turns
//! the interrupt on again.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod card;
mod counters;
mod header;
mod lanes;
mod steering;

use alloc::vec::Vec;

use bulkhead_ipc::{
    Channel, Component, Context, Event, Inbox, Refusal, Report, Wake, Wiring, start_over,
};
use bulkhead_protocol_net::frames::{FromDriver, MAX_FRAME_BYTES, ToDriver};
use bulkhead_virtio::{Error, PciTransport, Transport};

use card::Card;
use counters::{Counters, Readings};
pub use header::Header;
pub use steering::{Destination, Steering};

/// For each direction and netstack. It is well below a ring's capacity, so that a netstack on the
/// same core has had its turn before the ring is full.
pub const FRAMES_PER_PASS: usize = 64;

struct Stack {
    channel: Channel<FromDriver, ToDriver>,
    knows_mac: bool,
}

pub struct NetDriver<T = PciTransport> {
    card: Card<T>,
    steering: Steering,
    stacks: Vec<Stack>,
    /// Where sending starts, so that no core is last in line every time that the card is full.
    first_sender: usize,
    counters: Counters,
}

impl Component for NetDriver {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let transport =
            wiring.hardware.devices.pop().ok_or(Error::Absent).and_then(PciTransport::new);
        let driver = transport.and_then(|transport| Self::with(transport, wiring, context));
        driver.map_err(|error| Refusal::new(format_args!("virtio-net: {error}")))
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.pass(&mut context.inbox).unwrap_or_else(|_| start_over!("the network card has failed"))
    }

    fn report(&self, report: &mut Report) {
        self.counters.report(report);
        Readings { queue_pairs: self.card.pairs_in_use as u64 }.report(report);
    }
}

impl<T: Transport> NetDriver<T> {
    pub fn with(transport: T, wiring: &mut Wiring, context: &mut Context) -> Result<Self, Error> {
        let dma = wiring.hardware.dma.take().ok_or(Error::TooLittleDma)?;
        let card = Card::start(transport, dma, context.random.bytes(), wiring.cores)?;
        let channels = wiring.channels("frames").into_iter();
        let stacks: Vec<_> = channels.map(|channel| Stack { channel, knows_mac: false }).collect();
        let kept = wiring.hardware.kept.as_mut().map_or(&mut [][..], |kept| kept);
        let steering = Steering::new(kept, context.random.bytes(), stacks.len());
        Ok(Self { card, steering, stacks, first_sender: 0, counters: Counters::default() })
    }

    pub fn pass(&mut self, inbox: &mut Inbox) -> Result<Wake, Error> {
        self.card.disable_interrupts();
        let moved = self.send(inbox)? + self.receive()?;
        self.card.publish();
        Ok(if moved == 0 && self.card.enable_interrupts() { Wake::OnEvent } else { Wake::Now })
    }

    fn send(&mut self, inbox: &mut Inbox) -> Result<usize, Error> {
        self.card.reclaim_sent()?;
        let mut moved = 0;
        self.first_sender = (self.first_sender + 1) % self.stacks.len().max(1);
        for core in (self.first_sender..self.stacks.len()).chain(0..self.first_sender) {
            let (stack, sender) = (&mut self.stacks[core], self.card.sender(core));
            for _ in 0..FRAMES_PER_PASS.min(sender.free_buffers()) {
                match stack.channel.receive(inbox) {
                    None => break,
                    Some(Event::PeerRestarted) => stack.knows_mac = false,
                    Some(Event::Message(ToDriver::EphemeralPorts { first, last }, _)) => {
                        if core == 0 {
                            self.steering.ephemeral_ports = Some(first..=last);
                        } else {
                            stack.channel.reject_peer();
                        }
                    }
                    Some(Event::Message(message, frame)) if sender.send(message, frame) => {
                        self.counters.frames_sent += 1;
                        self.counters.frames_summed_by_card +=
                            u64::from(message != ToDriver::Frame);
                    }
                    Some(Event::Message(..)) => self.counters.frames_dropped_bad_length += 1,
                }
                moved += 1;
            }
            if !stack.knows_mac {
                let greeting = [self.card.abilities, FromDriver::Up { mac: self.card.mac }];
                stack.knows_mac =
                    greeting.into_iter().all(|it| stack.channel.send(it, &[]).is_ok());
            }
        }
        Ok(moved)
    }

    fn receive(&mut self) -> Result<usize, Error> {
        let mut copy = [0; MAX_FRAME_BYTES];
        for moved in 0..FRAMES_PER_PASS {
            let Some((length, is_verified)) = self.card.receive(&mut copy)? else {
                return Ok(moved);
            };
            let frame = &copy[..length];
            let stacks = match self.steering.destination(frame) {
                Destination::Core(core) => self.stacks.get_mut(core..=core).unwrap_or_default(),
                Destination::EveryCore => &mut self.stacks,
                Destination::Nowhere => {
                    self.counters.frames_dropped_bad_length += 1;
                    continue;
                }
            };
            self.counters.frames_received += 1;
            self.counters.frames_verified_by_card += u64::from(is_verified);
            let message = if is_verified { FromDriver::VerifiedFrame } else { FromDriver::Frame };
            for stack in stacks {
                let delivered = stack.channel.send(message, frame).is_ok();
                self.counters.frames_dropped_ring_full += u64::from(!delivered);
            }
        }
        Ok(FRAMES_PER_PASS)
    }
}
