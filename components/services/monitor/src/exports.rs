//! What leaves over UDP: log lines as syslog, and figures as statsd.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::LinkStatus;
use bulkhead_ipc::services::Silence;
use bulkhead_ipc::{Channel, Context, Event, Instant, Refusal, Wake, Wiring};
use bulkhead_protocol_control::history::History;
use bulkhead_protocol_control::running_total::RunningTotal;
use bulkhead_protocol_control::supervisor::Totals;
use bulkhead_protocol_net::datagrams::{MAX_SENT_BYTES, random_port};
use bulkhead_settings::{Services, validate_link_name};
use bulkhead_udp_client::UdpClient;

use crate::figures::{counters, gauges};
use crate::links::FIGURES;

const LINES_PER_PASS: usize = 16;

/// The facility `daemon`, and the severity that a line's first word gives (RFC 5424, 6.2.1).
fn priority(text: &[u8]) -> u8 {
    let severities = [(&b"error: "[..], 3), (b"warning: ", 4)];
    3 * 8 + severities.iter().find(|(word, _)| text.starts_with(word)).map_or(6, |it| it.1)
}

/// The name of a removed link is the store's word, and so may hold anything.
fn link_lines(link: &LinkStatus) -> impl Iterator<Item = String> {
    let is_plain = validate_link_name(&link.name).is_ok();
    FIGURES.iter().filter(move |it| is_plain && !it.is_counter()).filter_map(|figure| {
        Some(format!("bulkhead.link.{}.{}:{}|g\n", link.name, figure.name, (figure.value)(link)?))
    })
}

pub struct Exports {
    udp: UdpClient,
    console: Option<Channel<Silence, History>>,
    local_port: u16,
    /// Earlier lines were for an earlier life to send.
    since: Instant,
    /// How far each counter had come when statsd was last told.
    counted: Option<Vec<RunningTotal>>,
}

impl Exports {
    pub fn new(wiring: &mut Wiring, context: &mut Context) -> Result<Self, Refusal> {
        Ok(Self {
            udp: UdpClient::new(wiring)?,
            console: wiring.channels("history").pop(),
            local_port: random_port(&mut context.random),
            since: if wiring.epoch == 0 { Instant::ZERO } else { context.now },
            counted: None,
        })
    }

    pub fn configure(&mut self, settings: &Services) {
        self.udp.configure(settings.syslog.iter().chain(&settings.statsd));
    }

    /// Lines wait with the console until the server's address is known.
    pub fn poll(&mut self, settings: &Services, context: &mut Context) -> Wake {
        let wake = self.udp.poll(context, |_, _| {});
        let server = settings.syslog.as_ref().map(|server| self.udp.locate(server));
        for _ in 0..LINES_PER_PASS {
            if server == Some(None) || !self.udp.has_room(MAX_SENT_BYTES) {
                return wake;
            }
            let event = self.console.as_mut().and_then(|it| it.receive(&mut context.inbox));
            let Some(event) = event else { return wake };
            if let (Event::Message(History::Line { at, name_bytes }, tail), Some(Some(to))) =
                (event, server)
                && at >= self.since
            {
                let time = Timestamp(context.unix_time_at_zero.as_secs() + at.as_millis() / 1000);
                let (name, text) = tail.split_at(tail.len().min(name_bytes.into()));
                let start = format!("<{}>1 {time} - bulkhead - - - ", priority(text));
                let line = [start.as_bytes(), name, b": ", text].concat();
                self.udp.send(self.local_port, to, &line[..line.len().min(MAX_SENT_BYTES)]);
            }
        }
        Wake::Now
    }

    /// A counter is sent as what it has gained, from its second time on.
    pub fn send_figures(&mut self, totals: Totals<'_>, links: &[LinkStatus], settings: &Services) {
        let Some(server) = &settings.statsd else {
            self.counted = None;
            return;
        };
        let Some(to) = self.udp.locate(server) else { return };
        let has_baseline = self.counted.is_some();
        let counted = self
            .counted
            .get_or_insert_with(|| counters().map(|_| RunningTotal::default()).collect());
        let gains = counters().zip(counted).map(|(counter, total)| {
            (counter.name, total.advance(counter.readings(totals.0).map(|(_, it)| it)), 'c')
        });
        let gauges = gauges(totals).into_iter().map(|it| (it.name, it.value, 'g'));
        let mut datagram = String::new();
        let own = gauges.chain(gains.filter(|_| has_baseline));
        let own = own.map(|(name, value, kind)| format!("bulkhead.{name}:{value}|{kind}\n"));
        for line in own.chain(links.iter().flat_map(link_lines)) {
            if datagram.len() + line.len() > MAX_SENT_BYTES {
                self.udp.send(self.local_port, to, core::mem::take(&mut datagram).as_bytes());
            }
            datagram += &line;
        }
        self.udp.send(self.local_port, to, datagram.as_bytes());
    }
}
