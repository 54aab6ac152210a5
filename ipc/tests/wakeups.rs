//! No wake-up is lost, under any order of two cores' accesses that the memory model allows.
//!
//! Two sides race until both would sleep. Then only a signal makes one run again, so whatever is
//! still undelivered at the end would have waited for ever.

#![cfg(loom)]

use std::collections::VecDeque;

use bulkhead_ipc::{Channel, Doorbell, Event, Inbox, Link, protocol};

protocol! {
    enum Parcel {
        1 => Numbered { number: u8 },
    }
}

/// The smallest ring, which holds one message with [`TAIL`].
const RING_BYTES: usize = 128;
const TAIL: [u8; 40] = [7; 40];

struct Side {
    channel: Channel<Parcel, Parcel>,
    doorbell: Doorbell,
    unsent: VecDeque<u8>,
    /// What it sends when the peer has restarted.
    resends: Vec<u8>,
    received: Vec<u8>,
    has_signalled: bool,
    fences: bool,
}

impl Side {
    fn new(link: Link, numbers: &[u8]) -> Self {
        Self {
            doorbell: Doorbell::new(&link),
            channel: Channel::new(link),
            unsent: numbers.iter().copied().collect(),
            resends: numbers.into(),
            received: Vec::new(),
            has_signalled: false,
            fences: true,
        }
    }

    fn poll(&mut self) {
        let mut inbox = Inbox::default();
        while let Some(event) = self.channel.receive(&mut inbox) {
            match event {
                Event::Message(Parcel::Numbered { number }, tail) => {
                    assert_eq!(tail, TAIL);
                    self.received.push(number);
                }
                Event::PeerRestarted => self.unsent = self.resends.clone().into(),
            }
        }
        while let Some(&number) = self.unsent.front()
            && self.channel.send(Parcel::Numbered { number }, &TAIL).is_ok()
        {
            self.unsent.pop_front();
        }
    }

    /// One turn of the event loop. Returns whether it would sleep now.
    fn pass(&mut self) -> bool {
        self.doorbell.observe();
        self.poll();
        self.doorbell.ask();
        if self.fences {
            Doorbell::fence();
        }
        self.has_signalled |= self.doorbell.must_signal();
        !self.doorbell.has_news()
    }

    fn run_until_asleep(mut self) -> Self {
        while !self.pass() {}
        self
    }
}

/// Runs `first` and `second` on two cores, and then whoever was signalled, until nobody is.
fn race(first: impl FnOnce() -> Side + 'static, second: Side) -> [Side; 2] {
    let other_core = loom::thread::spawn(move || first().run_until_asleep());
    let mut second = second.run_until_asleep();
    let mut first = other_core.join().unwrap();
    while first.has_signalled || second.has_signalled {
        if std::mem::take(&mut first.has_signalled) {
            second = second.run_until_asleep();
        }
        if std::mem::take(&mut second.has_signalled) {
            first = first.run_until_asleep();
        }
    }
    assert_eq!([first.channel.violation(), second.channel.violation()], [None; 2]);
    [first, second]
}

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.max_branches = 10_000;
    builder.check(model);
}

fn deliver(numbers: &'static [u8], fences: bool) {
    check(move || {
        let (near, far) = Link::pair(RING_BYTES);
        let sender = Side { fences, ..Side::new(near, numbers) };
        let [_, receiver] = race(|| sender, Side { fences, ..Side::new(far, &[]) });
        assert!(receiver.received == numbers, "a wake-up was lost");
    });
}

#[test]
fn a_receiver_is_woken_for_a_message() {
    deliver(&[1], true);
}

#[test]
fn a_sender_is_woken_when_there_is_room() {
    deliver(&[1, 2], true);
}

#[test]
#[should_panic = "a wake-up was lost"]
fn the_model_finds_the_loss_when_the_fence_is_left_out() {
    deliver(&[1], false);
}

#[test]
fn a_restarted_receiver_gets_what_is_sent_again() {
    check(|| {
        let (near, far) = Link::pair(RING_BYTES);
        let restarted = move || Side::new(far.restarted(), &[]);
        let [receiver, _] = race(restarted, Side::new(near, &[1]));
        assert_eq!(receiver.received, [1]);
    });
}
