//! The connector's TLS. It passes a server's handshake records to tls-client, takes the traffic
//! secrets from there, and then protects the stream's records itself.
//!
//! It trusts tls-client for the secrets of a new stream, but not to touch one that is established,
//! and it trusts no byte from a server. Its tests are those of tls-client.

#![no_std]

extern crate alloc;

mod failure;
mod handshake;
mod session;
mod stream;

use alloc::boxed::Box;

use bulkhead_crypto_runtime as _;
use bulkhead_ipc::{
    Channel, Context, Discontinuity, Event, Instant, Refusal, WORK_PER_PASS, Wake, Wiring,
};
pub use bulkhead_protocol_net::tls_client::MAX_STREAMS;
use bulkhead_protocol_net::tls_client::{Answer, LinkNumber, Request};
use bulkhead_settings::LinkInstance;
use bulkhead_tls_records::wire;
use zeroize::Zeroize;

use failure::Failure;
pub use handshake::HANDSHAKE_TIMEOUT;
use handshake::Handshake;
pub use stream::{MAX_INPUT_BYTES, State, Stream};

/// The most that [`Stream::send`] makes of so much plaintext.
pub const fn sealed_bytes(plaintext_bytes: usize) -> usize {
    wire::sealed_bytes(plaintext_bytes, wire::MAX_CONTENT_BYTES)
}

#[derive(Default)]
struct Slot {
    stream: Option<Box<Stream>>,
    /// That of its latest handshake.
    serial: u32,
    /// tls-client may hold a handshake for this slot.
    is_begun: bool,
}

pub struct Tls {
    channel: Channel<Request, Answer>,
    slots: [Slot; MAX_STREAMS],
    has_retired_a_key: bool,
}

impl Tls {
    pub fn new(wiring: &mut Wiring) -> Result<Self, Refusal> {
        let channel = wiring.channel("handshakes")?;
        Ok(Self { channel, slots: Default::default(), has_retired_a_key: false })
    }

    /// Begins a handshake with one of the link's destinations, in place of the slot's stream.
    pub fn begin(&mut self, slot: usize, link: LinkInstance, destination: u8, now: Instant) {
        self.remove(slot);
        let link = LinkNumber { kind: link.kind as u8, number: link.number };
        let slot = &mut self.slots[slot];
        slot.serial = slot.serial.wrapping_add(1);
        slot.stream = Some(Box::new(Stream::new(Handshake::new(link, destination, now))));
    }

    pub fn stream(&mut self, slot: usize) -> Option<&mut Stream> {
        self.slots.get_mut(slot)?.stream.as_deref_mut()
    }

    /// The heap wipes its keys. The next poll cancels its handshake.
    pub fn remove(&mut self, slot: usize) {
        self.has_retired_a_key |= self.slots[slot].stream.take().is_some();
    }

    /// Call it after the streams were given their input, and before their output is taken.
    pub fn poll(&mut self, context: &mut Context) -> Wake {
        if context.discontinuity == Some(Discontinuity::NewGeneration) {
            // The machine that the snapshot was taken of has gone on with these keys and nonces.
            self.streams().for_each(|stream| stream.abandon(Failure::Snapshot));
        }
        let is_busy = (0..WORK_PER_PASS).all(|_| self.take_answer(context));
        let mut wake = if is_busy { Wake::Now } else { Wake::OnEvent };
        for (number, slot) in (0..).zip(&mut self.slots) {
            let serial = slot.serial;
            let deadline = slot.stream.as_mut().and_then(|stream| {
                stream.advance_handshake(number, serial, &mut self.channel, context.now)
            });
            if deadline.is_some() {
                slot.is_begun = true;
            } else if slot.is_begun {
                slot.is_begun = self.channel.send(Request::Cancel { slot: number }, &[]).is_err();
            }
            wake = wake.min(deadline.into());
        }
        wake
    }

    /// Since this was last asked.
    pub fn has_retired_a_key(&mut self) -> bool {
        let own = core::mem::take(&mut self.has_retired_a_key);
        self.streams().fold(own, |any, stream| stream.has_retired_a_key() | any)
    }

    fn streams(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.slots.iter_mut().filter_map(|slot| slot.stream.as_deref_mut())
    }

    fn take_answer(&mut self, context: &mut Context) -> bool {
        match self.channel.receive(&mut context.inbox) {
            None => return false,
            Some(Event::PeerRestarted) => self.streams().for_each(Stream::lose_handshake),
            Some(Event::Message(answer, tail)) => {
                let (Answer::Continue { slot, serial, .. }
                | Answer::Established { slot, serial, .. }
                | Answer::Failed { slot, serial, .. }
                | Answer::Alerted { slot, serial, .. }) = answer;
                let slot = self.slots.get_mut(usize::from(slot)).filter(|it| it.serial == serial);
                let stream = slot.and_then(|slot| slot.stream.as_mut());
                if stream.is_some_and(|stream| stream.take_answer(answer, tail).is_err()) {
                    self.channel.reject_peer();
                }
                tail.zeroize();
                self.has_retired_a_key = true;
            }
        }
        true
    }
}
