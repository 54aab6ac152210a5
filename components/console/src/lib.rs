//! The console: every component's log lines, on a 16550 serial port.
//!
//! It trusts no line. Each is shown after its sender's name, as one line of printable ASCII. Only
//! the supervisor speaks without a name, so nobody else can say `bulkhead ready`.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::messages::services::{Log, MAX_LINE_BYTES, Silence};
use bulkhead_ipc::{Channel, Component, Context, Event, Inbox, Ports, Refusal, Wake, Wiring};

const DATA: u8 = 0;
const LINE_STATUS: u8 = 5;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
const FIFO_BYTES: usize = 16;
/// About what a full FIFO takes at 115,200 baud.
const FIFO_TIME: Duration = Duration::from_micros(1400);
/// A port that nobody reads is looked at less and less often, down to this.
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const FIFOS_PER_PASS: usize = 16;

struct Source {
    prefix: String,
    channel: Channel<Silence, Log>,
}

pub struct Console {
    serial: Box<dyn Ports>,
    sources: Vec<Source>,
    /// Whose turn it is. Each gets one line a turn, so a flood drowns only its own lines.
    next_source: usize,
    output: VecDeque<u8>,
    retry_interval: Duration,
}

impl Component for Console {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), _: &mut Context) -> Result<Self, Refusal> {
        let ports = wiring.hardware.devices.pop().and_then(|device| device.ports);
        let serial = ports.ok_or(Refusal::new("no serial port"))?;
        let sources = wiring.links("log").into_iter().map(|(peer, link)| Source {
            prefix: if peer.program == "supervisor" { String::new() } else { peer.name + ": " },
            channel: Channel::new(link),
        });
        let (sources, output) = (sources.collect(), VecDeque::new());
        Ok(Self { serial, sources, next_source: 0, output, retry_interval: FIFO_TIME })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        for _ in 0..FIFOS_PER_PASS {
            if self.output.is_empty() && !self.take_line(&mut context.inbox) {
                return Wake::OnEvent;
            }
            if self.serial.read(LINE_STATUS) & TRANSMITTER_EMPTY == 0 {
                let retry = context.now + self.retry_interval;
                self.retry_interval = (self.retry_interval * 2).min(MAX_RETRY_INTERVAL);
                return Wake::At(retry);
            }
            self.retry_interval = FIFO_TIME;
            for byte in self.output.drain(..self.output.len().min(FIFO_BYTES)) {
                self.serial.write(DATA, byte);
            }
        }
        Wake::Now
    }
}

impl Console {
    /// Whether any source had anything.
    fn take_line(&mut self, inbox: &mut Inbox) -> bool {
        for _ in 0..self.sources.len() {
            let index = self.next_source;
            self.next_source = (index + 1) % self.sources.len();
            let Source { prefix, channel } = &mut self.sources[index];
            let Some(event) = channel.receive(inbox) else { continue };
            if let Event::Message(Log::Line { lost }, text) = event {
                if lost > 0 {
                    self.output.extend(format!("{prefix}({lost} lines lost)\r\n").bytes());
                }
                self.output.extend(prefix.bytes());
                for &byte in text.iter().take(MAX_LINE_BYTES) {
                    match byte {
                        b' '..=b'~' => self.output.push_back(byte),
                        _ => self.output.extend(byte.escape_ascii()),
                    }
                }
                self.output.extend(b"\r\n");
            }
            return true;
        }
        false
    }
}
