//! Wall time. It tells each component the Unix time at which the monotonic clock was zero, so that
//! reading the time costs no message. Peers can send it nothing.
//!
//! The real-time clock counts whole seconds. So the first answer is up to a second behind, and is
//! mended when the next second is seen to begin. That is done again from time to time, against drift.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod rtc;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::messages::services::{Silence, WallTime};
use bulkhead_ipc::{Channel, Component, Context, Event, Instant, Ports, Refusal, Wake, Wiring};

const WATCH_INTERVAL: Duration = Duration::from_millis(20);
const RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// A clock that has not ticked after this many looks has stopped, and is left alone for a while.
const MAX_LOOKS: u32 = 150;

struct Client {
    channel: Channel<WallTime, Silence>,
    is_told: bool,
}

pub struct WallClock {
    /// Without one, the firmware's time at the boot is all that is known.
    rtc: Option<Box<dyn Ports>>,
    unix_nanos_at_zero: u64,
    /// The second whose end is being watched for.
    watched_second: Option<u64>,
    looks: u32,
    next_look: Instant,
    clients: Vec<Client>,
}

impl Component for WallClock {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let mut rtc = wiring.hardware.devices.pop().and_then(|device| device.ports);
        let (second, at) = match &mut rtc {
            Some(rtc) => (rtc::unix_seconds(&mut **rtc), context.now),
            None => (wiring.hardware.board.unix_seconds_at_zero, Instant::ZERO),
        };
        let second = second.ok_or(Refusal::new("no real-time clock holds a valid date"))?;
        let channels = wiring.channels("clock").into_iter();
        Ok(Self {
            rtc,
            unix_nanos_at_zero: origin(second, at),
            watched_second: Some(second),
            looks: 0,
            next_look: context.now + WATCH_INTERVAL,
            clients: channels.map(|channel| Client { channel, is_told: false }).collect(),
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        if context.now >= self.next_look {
            self.look(context.now);
        }
        let mut wake = Wake::At(self.next_look);
        for client in &mut self.clients {
            if let Some(Event::PeerRestarted) = client.channel.receive(&mut context.inbox) {
                client.is_told = false;
                wake = Wake::Now;
            }
            if !client.is_told {
                let time = WallTime::Is { unix_nanos_at_zero: self.unix_nanos_at_zero };
                client.is_told = client.channel.send(time, &[]).is_ok();
            }
        }
        wake
    }
}

impl WallClock {
    fn look(&mut self, now: Instant) {
        let second = self.rtc.as_mut().and_then(|rtc| rtc::unix_seconds(&mut **rtc));
        let begun =
            second.filter(|_| self.watched_second.is_some() && second != self.watched_second);
        if let Some(second) = begun {
            self.unix_nanos_at_zero = origin(second, now);
            self.clients.iter_mut().for_each(|client| client.is_told = false);
        }
        (self.watched_second, self.looks, self.next_look) = match begun {
            None if self.rtc.is_some() && self.looks < MAX_LOOKS => {
                (second, self.looks + 1, now + WATCH_INTERVAL)
            }
            _ => (None, 0, now + RESYNC_INTERVAL),
        };
    }
}

fn origin(unix_seconds: u64, at: Instant) -> u64 {
    unix_seconds.saturating_mul(1_000_000_000).saturating_sub(at.as_nanos())
}
