//! The network card's queues and their buffers (virtio 1.2, 5.1).

use alloc::vec::Vec;

use bulkhead_ipc::Dma;
use bulkhead_ipc::messages::frames::{FromDriver, MAX_FRAME_BYTES};
use bulkhead_virtio::{Buffer, Error, Queue, Transport, VERSION_1};

use crate::lanes::{ETHERNET_BYTES, Receiver, Sender};

const FILLS_CHECKSUMS: u64 = 1;
const VERIFIES_CHECKSUMS: u64 = 1 << 1;
const HAS_MTU: u64 = 1 << 3;
const HAS_MAC: u64 = 1 << 5;
const HAS_CONTROL_QUEUE: u64 = 1 << 17;
const MULTIQUEUE: u64 = 1 << 22;
const WANTED: u64 = FILLS_CHECKSUMS | VERIFIES_CHECKSUMS | HAS_MAC | HAS_CONTROL_QUEUE | MULTIQUEUE;
// `virtio_net_config`.
const MAX_PAIRS_FIELD: usize = 8;
const MTU_FIELD: usize = 10;

const MAX_PAIRS: usize = 4;
const MAX_QUEUE_SIZE: u16 = 256;
/// For each direction, over all pairs.
const BUFFERS: u16 = 512;
const MAX_MTU: u16 = (MAX_FRAME_BYTES - ETHERNET_BYTES) as u16;
/// `virtio_net_hdr`. A legacy device has no `num_buffers` in it (5.1.6.1).
const HEADER_BYTES: usize = 12;
const LEGACY_HEADER_BYTES: usize = 10;
/// The class and the command that set the number of pairs (5.1.6.5.6).
const SET_PAIRS: [u8; 2] = [4, 0];
const ANSWER_AT: usize = 4;

pub struct Card<T> {
    transport: T,
    pub mac: [u8; 6],
    pub abilities: FromDriver,
    receivers: Vec<Receiver>,
    senders: Vec<Sender>,
    /// Only the first pair is in use until the card has answered this.
    request_for_pairs: Option<(Queue, Dma)>,
    pub pairs_in_use: usize,
    next_receiver: usize,
}

impl<T: Transport> Card<T> {
    /// `spare_mac` is random, for a card that has no address of its own.
    pub fn start(
        mut transport: T,
        mut dma: Dma,
        spare_mac: [u8; 6],
        cores: usize,
    ) -> Result<Self, Error> {
        let mut features = transport.negotiate(WANTED | HAS_MTU)?;
        let mtu = field(&mut transport, features & HAS_MTU, MTU_FIELD)?.unwrap_or(MAX_MTU);
        if mtu > MAX_MTU {
            // To agree to it would be to promise buffers of that size.
            features = transport.negotiate(WANTED)?;
        }
        // Only now has the card let go of the buffers that it had before a restart.
        dma.memory.clear();
        let mut mac = spare_mac;
        mac[0] = mac[0] & !1 | 2; // unicast, and locally administered
        if features & HAS_MAC != 0 {
            transport.read_config(0, &mut mac)?;
        }

        let offered = field(&mut transport, features & MULTIQUEUE, MAX_PAIRS_FIELD)?.unwrap_or(1);
        let pairs = usize::from(offered).min(cores).clamp(1, MAX_PAIRS) as u16;
        let size = MAX_QUEUE_SIZE.min(BUFFERS / pairs);
        let header_bytes =
            if features & VERSION_1 == 0 { LEGACY_HEADER_BYTES } else { HEADER_BYTES };
        let (fills, verifies) =
            (features & FILLS_CHECKSUMS != 0, features & VERIFIES_CHECKSUMS != 0);
        let (mut receivers, mut senders) = (Vec::new(), Vec::new());
        for pair in 0..pairs {
            let queue = Queue::new(&mut transport, 2 * pair, size, &mut dma)?;
            receivers.push(Receiver::new(queue, &mut dma, header_bytes, verifies)?);
            let queue = Queue::new(&mut transport, 2 * pair + 1, size, &mut dma)?;
            senders.push(Sender::new(queue, &mut dma, header_bytes, fills)?);
        }
        let mut request_for_pairs = None;
        if pairs > 1 {
            let index = offered.checked_mul(2).ok_or(Error::NoQueue)?;
            let queue = Queue::new(&mut transport, index, 4, &mut dma)?;
            request_for_pairs = Some(ask_for_pairs(queue, &mut dma, pairs)?);
        }
        transport.start();
        Ok(Self {
            transport,
            mac,
            abilities: FromDriver::Abilities { mtu: mtu.min(MAX_MTU), fills_checksums: fills },
            receivers,
            senders,
            request_for_pairs,
            pairs_in_use: 1,
            next_receiver: 0,
        })
    }

    /// Copies out the next frame. Gives its length, and whether the card vouches for its checksum.
    pub fn receive(
        &mut self,
        into: &mut [u8; MAX_FRAME_BYTES],
    ) -> Result<Option<(usize, bool)>, Error> {
        for _ in 0..self.receivers.len() {
            self.next_receiver = (self.next_receiver + 1) % self.receivers.len();
            if let Some(received) = self.receivers[self.next_receiver].receive(into)? {
                return Ok(Some(received));
            }
        }
        Ok(None)
    }

    pub fn reclaim_sent(&mut self) -> Result<(), Error> {
        if let Some((queue, request)) = &mut self.request_for_pairs
            && queue.complete()?.is_some()
        {
            let has_agreed = request.memory.read::<u8>(ANSWER_AT) == 0;
            self.pairs_in_use = if has_agreed { self.senders.len() } else { 1 };
            self.request_for_pairs = None;
        }
        self.senders.iter_mut().try_for_each(Sender::reclaim)
    }

    /// A core keeps to one queue, so its frames stay in order.
    pub fn sender(&mut self, core: usize) -> &mut Sender {
        &mut self.senders[core % self.pairs_in_use]
    }

    pub fn publish(&mut self) {
        let control = self.request_for_pairs.iter_mut().map(|(queue, _)| queue);
        let senders = self.senders.iter_mut().map(Sender::queue);
        for queue in senders.chain(self.receivers.iter_mut().map(Receiver::queue)).chain(control) {
            queue.publish(&mut self.transport);
        }
    }

    pub fn disable_interrupts(&mut self) {
        self.transport.acknowledge_interrupt();
        self.receivers.iter_mut().for_each(|it| it.queue().disable_interrupt());
        self.senders.iter_mut().for_each(|it| it.queue().disable_interrupt());
    }

    /// Whether it is safe to sleep. A frame that has been sent is news only if no buffer is free.
    pub fn enable_interrupts(&mut self) -> bool {
        self.receivers.iter_mut().all(|it| it.queue().enable_interrupt())
            && self
                .senders
                .iter_mut()
                .all(|it| it.free_buffers() > 0 || it.queue().enable_interrupt())
    }
}

fn field(
    transport: &mut impl Transport,
    feature: u64,
    offset: usize,
) -> Result<Option<u16>, Error> {
    let mut bytes = [0; 2];
    (feature != 0)
        .then(|| transport.read_config(offset, &mut bytes).map(|()| u16::from_le_bytes(bytes)))
        .transpose()
}

fn ask_for_pairs(mut queue: Queue, dma: &mut Dma, pairs: u16) -> Result<(Queue, Dma), Error> {
    let request = dma.carve(ANSWER_AT + 1).ok_or(Error::TooLittleDma)?;
    request.memory.copy_in(0, &[&SET_PAIRS[..], &pairs.to_le_bytes(), &[u8::MAX]].concat());
    let buffers = [(0, 2), (2, 2), (ANSWER_AT, 1)].map(|(at, bytes)| Buffer {
        physical: request.physical + at as u64,
        bytes,
        device_writes: at == ANSWER_AT,
    });
    if queue.free_descriptors() < buffers.len() {
        return Err(Error::NoQueue);
    }
    queue.submit(0, &buffers);
    Ok((queue, request))
}
