//! Typed messages over a link.

use alloc::boxed::Box;
use core::cell::Cell;
use core::marker::PhantomData;

use super::atomic::{Ordering, fence};
use super::link::{Cursor, Link};
use crate::protocol::{MAX_HEAD_BYTES, MAX_TAIL_BYTES, Protocol};

/// A frame starts with one word: the kind in its top byte, and the length of the body below.
pub(super) const PREFIX_BYTES: usize = 4;
const MAX_BODY_BYTES: usize = MAX_HEAD_BYTES + MAX_TAIL_BYTES;

pub(super) const fn frame_bytes(body_bytes: usize) -> usize {
    (PREFIX_BYTES + body_bytes).next_multiple_of(8)
}

/// The private memory into which messages are copied. One serves all of a component's channels.
pub struct Inbox(Box<[u8]>);

impl Default for Inbox {
    fn default() -> Self {
        Self(alloc::vec![0; MAX_BODY_BYTES].into_boxed_slice())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event<'a, M> {
    /// A message and its tail, which is a private copy and may be changed in place.
    Message(M, &'a mut [u8]),
    /// The peer has lost all of its state. Both directions are empty again: whatever it had not
    /// read is gone, and whatever is sent from now on reaches the new instance.
    PeerRestarted,
}

/// The ring has no room for the message. The component is polled again when the peer has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// How a peer broke the rules. Its channel then carries nothing until that peer restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Violation {
    /// A cursor went back, or further than the ring allows.
    ImplausibleCursor = 1,
    /// A frame is longer than the limit, or than what was sent.
    ImplausibleLength,
    /// An unknown kind, or a field with an invalid value.
    Undecodable,
    /// A well-formed message that the protocol forbids.
    Protocol,
}

impl Violation {
    pub(super) fn from_word(word: u32) -> Option<Self> {
        [Self::ImplausibleCursor, Self::ImplausibleLength, Self::Undecodable, Self::Protocol]
            .into_iter()
            .find(|violation| *violation as u32 == word)
    }
}

/// One direction, as this side privately knows it.
#[derive(Default)]
struct Progress {
    own: u32,
    /// The peer's cursor when it was last checked.
    peer: u32,
    /// Where `own` lies in the ring, whose capacity need not be a power of two.
    offset: usize,
}

/// One end of a channel, which sends `Tx` and receives `Rx`.
pub struct Channel<Tx, Rx> {
    link: Link,
    peer_epoch: u16,
    /// A restart that has been told of stands, even if the peer takes it back.
    has_seen_restart: Cell<bool>,
    sending: Progress,
    receiving: Progress,
    violation: Option<Violation>,
    messages: PhantomData<fn(Tx) -> Rx>,
}

impl<Tx: Protocol, Rx: Protocol> Channel<Tx, Rx> {
    pub fn new(link: Link) -> Self {
        Self {
            peer_epoch: Cursor::load(&link.own.header().produced).reader_epoch,
            has_seen_restart: Cell::new(false),
            link,
            sending: Progress::default(),
            receiving: Progress::default(),
            violation: None,
            messages: PhantomData,
        }
    }

    pub fn into_link(self) -> Link {
        self.link
    }

    /// The longest tail that this ring takes. Two such messages fit, so the ring never runs dry
    /// while one waits for room.
    pub fn max_tail_bytes(&self) -> usize {
        let half = self.link.own.capacity() / 2;
        half.saturating_sub(frame_bytes(MAX_HEAD_BYTES)).min(MAX_TAIL_BYTES)
    }

    /// Whether any `messages` messages whose tails add up to `tail_bytes` would fit now. If not,
    /// the component is polled again when the peer has read.
    #[inline]
    pub fn has_room(&mut self, messages: usize, tail_bytes: usize) -> bool {
        self.reserve(messages * (frame_bytes(MAX_HEAD_BYTES) + 8) + tail_bytes)
    }

    /// Whether the peer has read all that was sent.
    pub fn is_drained(&mut self) -> bool {
        self.reserve(self.link.own.capacity())
    }

    /// Overwrites the ring if the peer has read all of it, and says whether it has. A secret that
    /// was sent would otherwise stay there, for whoever takes either side over later.
    pub fn wipe_if_drained(&mut self) -> bool {
        let is_drained = self.is_drained();
        if is_drained {
            self.link.own.wipe();
        }
        is_drained
    }

    #[inline]
    pub fn send(&mut self, message: Tx, tail: &[u8]) -> Result<(), Full> {
        self.send_parts(message, &[tail])
    }

    /// Sends one message whose tail is `parts`, joined.
    ///
    /// # Panics
    /// If the tail is longer than [`MAX_TAIL_BYTES`].
    #[inline]
    pub fn send_parts(&mut self, message: Tx, parts: &[&[u8]]) -> Result<(), Full> {
        let tail_bytes: usize = parts.iter().map(|part| part.len()).sum();
        assert!(tail_bytes <= MAX_TAIL_BYTES, "message too long for a ring");
        let mut head = [0; MAX_HEAD_BYTES];
        let (kind, head_bytes) = message.encode(&mut head);
        let body_bytes = head_bytes + tail_bytes;
        let frame_bytes = frame_bytes(body_bytes);
        if !self.reserve(frame_bytes) {
            return Err(Full);
        }

        let prefix = (u32::from(kind) << 24 | body_bytes as u32).to_le_bytes();
        let ring = &mut self.link.own;
        let mut offset = self.sending.offset;
        let mut append = |bytes: &[u8]| {
            ring.write(offset, bytes);
            offset = ring.advance(offset, bytes.len());
        };
        append(&prefix);
        append(&head[..head_bytes]);
        parts.iter().for_each(|part| append(part));
        // The padding may lie where a secret did.
        append(&[0; 8][..frame_bytes - PREFIX_BYTES - body_bytes]);

        self.sending.offset = ring.advance(self.sending.offset, frame_bytes);
        self.sending.own = self.sending.own.wrapping_add(frame_bytes as u32);
        self.cursor(self.sending.own).store(&self.link.own.header().produced);
        Ok(())
    }

    /// The next event, if there is one. A restart of the peer is noticed only here, so call this
    /// even on a channel that expects no message.
    #[inline]
    pub fn receive<'a>(&mut self, inbox: &'a mut Inbox) -> Option<Event<'a, Rx>> {
        if self.receiving.own == self.receiving.peer || self.violation.is_some() {
            if self.notice_restart() {
                return Some(Event::PeerRestarted);
            }
            self.look_for_data()?;
        }
        let frame = self.copy_frame(inbox);
        // A restarting peer wipes its ring, so the copy counts only if its epoch still stands.
        fence(Ordering::Acquire);
        if self.notice_restart() {
            return Some(Event::PeerRestarted);
        }
        let Some((kind, body)) = frame else {
            return self.condemn(Violation::ImplausibleLength);
        };
        let Some((message, head_bytes)) = Rx::decode(kind, body) else {
            return self.condemn(Violation::Undecodable);
        };

        let frame_bytes = frame_bytes(body.len());
        self.receiving.offset = self.link.peer.advance(self.receiving.offset, frame_bytes);
        self.receiving.own = self.receiving.own.wrapping_add(frame_bytes as u32);
        self.cursor(self.receiving.own).store(&self.link.own.header().consumed);
        Some(Event::Message(message, &mut body[head_bytes..]))
    }

    /// Whether the next event is [`Event::PeerRestarted`], for one who is not taking messages now.
    pub fn peer_has_restarted(&self) -> bool {
        let epoch = Cursor::load(&self.link.peer.header().produced).writer_epoch;
        self.has_seen_restart.set(self.has_seen_restart.get() || epoch != self.peer_epoch);
        self.has_seen_restart.get()
    }

    /// Stops talking to a peer that sent what no correct peer would.
    pub fn reject_peer(&mut self) {
        self.condemn::<()>(Violation::Protocol);
    }

    pub fn violation(&self) -> Option<Violation> {
        self.violation
    }

    fn cursor(&self, position: u32) -> Cursor {
        Cursor { writer_epoch: self.link.epoch, reader_epoch: self.peer_epoch, position }
    }

    /// The position in one of the peer's cursors, if it belongs to the present pair of epochs.
    fn current(&self, cursor: Cursor) -> Option<u32> {
        (cursor.writer_epoch == self.peer_epoch && cursor.reader_epoch == self.link.epoch)
            .then_some(cursor.position)
    }

    #[inline]
    fn reserve(&mut self, bytes: usize) -> bool {
        let fits = |channel: &Self| {
            let unread = channel.sending.own.wrapping_sub(channel.sending.peer) as usize;
            channel.violation.is_none() && unread + bytes <= channel.link.own.capacity()
        };
        if fits(self) {
            return true;
        }
        self.look_for_room();
        let fits = fits(self);
        if !fits {
            self.link.own.header().lacked_room.store(1, Ordering::Relaxed);
        }
        fits
    }

    fn look_for_room(&mut self) -> Option<()> {
        let position = self.current(Cursor::load(&self.link.peer.header().consumed))?;
        let Progress { own, peer, .. } = self.sending;
        if position.wrapping_sub(peer) > own.wrapping_sub(peer) {
            return self.condemn(Violation::ImplausibleCursor);
        }
        self.sending.peer = position;
        Some(())
    }

    fn look_for_data(&mut self) -> Option<()> {
        if self.violation.is_some() {
            return None;
        }
        let position = self.current(Cursor::load(&self.link.peer.header().produced))?;
        let unread = position.wrapping_sub(self.receiving.own) as usize;
        if unread > self.link.peer.capacity() {
            return self.condemn(Violation::ImplausibleCursor);
        }
        self.receiving.peer = position;
        (unread > 0).then_some(())
    }

    #[inline]
    fn copy_frame<'a>(&self, inbox: &'a mut Inbox) -> Option<(u8, &'a mut [u8])> {
        let (ring, offset) = (&self.link.peer, self.receiving.offset);
        let mut prefix = [0; PREFIX_BYTES];
        ring.read(offset, &mut prefix);
        let prefix = u32::from_le_bytes(prefix);
        let body = inbox.0.get_mut(..(prefix & 0xff_ffff) as usize)?;
        if frame_bytes(body.len()) > self.receiving.peer.wrapping_sub(self.receiving.own) as usize {
            return None;
        }
        ring.read(ring.advance(offset, PREFIX_BYTES), body);
        Some(((prefix >> 24) as u8, body))
    }

    #[inline]
    fn notice_restart(&mut self) -> bool {
        let epoch = Cursor::load(&self.link.peer.header().produced).writer_epoch;
        if !self.has_seen_restart.take() && epoch == self.peer_epoch {
            return false;
        }
        self.begin_epoch(epoch);
        true
    }

    #[cold]
    fn begin_epoch(&mut self, epoch: u16) {
        // The peer's next life may have other rights than the one that all this was sent to.
        if self.sending.own != 0 || self.sending.offset != 0 {
            self.link.own.wipe();
        }
        self.peer_epoch = epoch;
        self.sending = Progress::default();
        self.receiving = Progress::default();
        self.violation = None;
        let header = self.link.own.header();
        header.violation.store(0, Ordering::Relaxed);
        self.cursor(0).store(&header.consumed);
        self.cursor(0).store(&header.produced);
    }

    #[cold]
    fn condemn<T>(&mut self, violation: Violation) -> Option<T> {
        let first = *self.violation.get_or_insert(violation);
        self.link.own.header().violation.store(first as u32, Ordering::Relaxed);
        None
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    crate::protocol! {
        enum Message {
            1 => Secret,
        }
    }

    type Ends = Channel<Message, Message>;

    fn with_a_secret_sent() -> (Ends, Ends) {
        let (near, far) = Link::pair(1024);
        let mut near = Channel::new(near);
        near.send(Message::Secret, b"password").unwrap();
        (near, Channel::new(far))
    }

    fn can_read_anything(link: &Link) -> bool {
        let mut ring = vec![0; link.peer.capacity()];
        link.peer.read(0, &mut ring);
        ring.iter().any(|&byte| byte != 0)
    }

    #[test]
    fn the_next_life_of_a_peer_cannot_read_what_was_sent_to_the_last() {
        let (mut near, far) = with_a_secret_sent();
        let far = far.into_link().restarted();
        assert_eq!(near.receive(&mut Inbox::default()), Some(Event::PeerRestarted));
        assert!(!can_read_anything(&far));
    }

    #[test]
    fn a_ring_is_wiped_on_request_only_once_it_has_been_read() {
        let (mut near, mut far) = with_a_secret_sent();
        assert!(!near.wipe_if_drained() && can_read_anything(&far.link));
        assert!(far.receive(&mut Inbox::default()).is_some());
        assert!(near.wipe_if_drained() && !can_read_anything(&far.link));
    }
}
