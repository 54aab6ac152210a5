//! Walks over the whole table, a stretch in each poll.

use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use bulkhead_ipc::{Instant, WORK_PER_PASS, Wake};
use bulkhead_protocol_net::stream::{Endpoint, Up};
use bulkhead_settings::Prefix;

use crate::connections::Connections;
use crate::host::Host;
use crate::layer::Layer;
use crate::owner::Owner;
use crate::tcp::Connection;

const SLOTS_PER_PASS: u32 = 4096;
/// When memory has run out, a peer that has taken nothing for so long loses its connection.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// A connection that is still open gives way to new ones only if it holds so much for so long,
/// or, among many that are busy, more than its part of the memory.
const HOARDING_AFTER: Duration = Duration::from_secs(10);
const HOARD_BYTES: u32 = 16 << 10;
const RECLAIM_INTERVAL: Duration = Duration::from_millis(100);
const RECALL_INTERVAL: Duration = Duration::from_secs(1);

/// Takes the next stretch of slots, and says whether it is the last.
fn stretch(next: &mut u32, connections: &Connections) -> (Range<u32>, bool) {
    let slots = *next..connections.slots.end().min(*next + SLOTS_PER_PASS);
    let is_last = slots.end == connections.slots.end();
    *next = if is_last { 0 } else { slots.end };
    (slots, is_last)
}

/// What connections cannot outlive.
#[derive(Clone, Copy)]
pub enum Loss {
    HandshakeLayer,
    RecordLayer,
    Monitor,
    Address { is_ipv6: bool },
}

/// Ends the connections that a loss concerns. Nothing else may happen until it is done, so that
/// it cannot mistake a new connection for an old one.
pub struct Purge {
    loss: Loss,
    next: u32,
}

impl Purge {
    pub fn new(loss: Loss) -> Self {
        Self { loss, next: 0 }
    }

    /// Returns whether it is done.
    pub fn step(&mut self, connections: &mut Connections) -> bool {
        let (slots, is_last) = stretch(&mut self.next, connections);
        for slot in slots {
            let Some(connection) = connections.slots.get_mut(slot) else { continue };
            match (self.loss, connection.owner) {
                (Loss::HandshakeLayer, Owner::Handshake | Owner::Releasing)
                | (Loss::Monitor, Owner::Monitor)
                | (Loss::RecordLayer, Owner::Record) => connection.abort(),
                (Loss::Address { is_ipv6 }, _) if connection.remote.is_ipv6() == is_ipv6 => {
                    connection.end()
                }
                _ => continue,
            }
            connections.schedule(slot);
        }
        is_last
    }
}

/// Resets the connections that new settings shut out, and that the broker cannot judge: it knows
/// no client of the metrics, no unfinished handshake, and no balancer's address. Like a [`Purge`],
/// it lets nothing else happen until it is done.
#[derive(Default)]
pub struct Review {
    /// Each listener's balancers when its connections were opened.
    former_proxies: Vec<(u8, Prefix)>,
    next: Option<u32>,
}

impl Review {
    pub fn begin(&mut self, former_proxies: &[Vec<Prefix>]) {
        for (listener, networks) in (0..=u8::MAX).zip(former_proxies) {
            self.former_proxies.extend(networks.iter().map(|&network| (listener, network)));
        }
        self.next = Some(0);
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    /// Returns whether it is done.
    pub fn step(&mut self, connections: &mut Connections, host: &mut Host) -> bool {
        let Some(next) = &mut self.next else { return true };
        let (slots, is_last) = stretch(next, connections);
        for slot in slots {
            let Some(connection) = connections.slots.get_mut(slot) else { continue };
            let Some(cause) = self.objection(connection, host) else { continue };
            let peer =
                Endpoint { address: connection.remote.address, port: connection.remote_port };
            host.rejections.note(peer.into(), ["", ""], cause, "", host.now.as_millis());
            host.counters.tcp_reset_by_settings += 1;
            connection.reset();
            connections.schedule(slot);
        }
        if is_last {
            *self = Self::default();
        }
        is_last
    }

    fn objection(&self, connection: &Connection, host: &Host) -> Option<&'static str> {
        let Connection { listener, ref remote, owner, .. } = *connection;
        // One that its owner has closed delivers nothing more, and ends by itself.
        if !connection.is_alive() || owner == Owner::Nobody {
            return None;
        }
        let mut former = self.former_proxies.iter();
        let mut present = host.proxy_from.get(usize::from(listener)).into_iter().flatten();
        if former.any(|(of, network)| *of == listener && remote.is_within(network))
            && !present.any(|network| remote.is_within(network))
        {
            Some("its load balancer is no longer in proxy_from")
        } else if matches!(owner, Owner::Handshake | Owner::Monitor)
            && !host.allows(listener, remote)
        {
            Some("its address is not in allow_from")
        } else {
            None
        }
    }
}

/// What memory is wanted for.
#[derive(Clone, Copy)]
pub enum Need {
    Sending,
    Admission,
}

impl Need {
    fn outweighs(self, connection: &Connection, host: &Host) -> bool {
        let stalled_for = connection.stalled_for(host.now);
        match self {
            Self::Admission if connection.owner != Owner::Nobody => {
                stalled_for >= HOARDING_AFTER
                    && connection.queued_bytes() >= HOARD_BYTES.min(host.memory.share_bytes())
            }
            Self::Admission | Self::Sending => stalled_for >= STALLED_AFTER,
        }
    }
}

/// Frees memory by resetting connections that have stalled with something queued.
pub struct Reclaimer {
    need: Need,
    next: u32,
    next_round: Instant,
}

impl Reclaimer {
    pub fn new(need: Need) -> Self {
        Self { need, next: 0, next_round: Instant::ZERO }
    }

    /// Resets one connection at most, since that may be enough. It asks for a later poll once it
    /// has looked at every slot.
    pub fn step(&mut self, connections: &mut Connections, host: &mut Host) -> Wake {
        if host.now < self.next_round {
            return Wake::At(self.next_round);
        }
        let (mut slots, is_last) = stretch(&mut self.next, connections);
        let stalled = slots.find(|&slot| {
            connections.slots.get(slot).is_some_and(|it| self.need.outweighs(it, host))
        });
        if let Some(slot) = stalled {
            host.counters.tcp_reset_stalled += 1;
            connections.slots[slot].reset();
            connections.schedule(slot);
            self.next = slot + 1;
        } else if is_last {
            self.next_round = host.now + RECLAIM_INTERVAL;
        }
        Wake::Now
    }
}

/// Asks for the credit that connections have left over, so that busy ones can be given it.
#[derive(Default)]
pub struct Recall {
    next: u32,
    next_round: Instant,
}

impl Recall {
    pub fn step(&mut self, connections: &Connections, record: &mut Layer, host: &Host) -> Wake {
        if !host.memory.has_promised_much() {
            return Wake::OnEvent;
        }
        if host.now < self.next_round {
            return Wake::At(self.next_round);
        }
        let (slots, is_last) = stretch(&mut self.next, connections);
        let has_spare = |it: &Connection| it.owner == Owner::Record && it.has_spare_credit();
        let asked = slots.filter(|&slot| connections.slots.get(slot).is_some_and(has_spare));
        for (count, slot) in asked.enumerate() {
            let recall = Up::Credit { connection: connections.handle(slot), bytes: 0 };
            if count == WORK_PER_PASS || !record.send(recall, [&[], &[]]) {
                // It leaves the ring to the clients' data for a moment.
                (self.next, self.next_round) = (slot, host.now + Duration::from_millis(1));
                return Wake::At(self.next_round);
            }
        }
        if is_last {
            self.next_round = host.now + RECALL_INTERVAL;
        }
        Wake::Now
    }
}
