//! A connection that this machine opens, until it is established (RFC 9293, 3.10.7.3).
//!
//! There is no simultaneous open. A server cannot know the random port before our SYN has come, so a
//! SYN without an ACK is a stranger's guess or a trick to get past a firewall.

use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::stream::Endpoint;

use super::connection::{ACK_THIS_PASS, Connection, Flags};
use super::cookie::{INITIAL_WINDOW_BYTES, PeerOptions};
use super::output::WINDOW_SCALE;
use super::segment::{Control, Header, Options, Segment};
use super::seq::Seq;
use crate::host::Host;
use crate::net::{Quote, Remote};
use crate::owner::Owner;

/// It doubles (RFC 6298, 2.1 and 5.5), so the attempt ends after 31 s.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_SYNS: u32 = 5;
/// Time for three requests (RFC 4861, 10).
const NEIGHBOUR_PATIENCE: Duration = Duration::from_secs(3);
const NEIGHBOUR_INTERVAL: Duration = Duration::from_millis(250);

pub struct ActiveOpen {
    to: Endpoint,
    /// Of its local port in [`Host::outgoing_ports`].
    port_index: u8,
    initial: Seq,
    /// Known once the next hop has answered.
    remote: Option<Remote>,
    syns: u32,
    /// When the last SYN was sent, or else when it began.
    sent_at: Instant,
}

impl ActiveOpen {
    pub fn new(to: Endpoint, port_index: u8, initial: Seq, now: Instant) -> Self {
        Self { to, port_index, initial, remote: None, syns: 0, sent_at: now }
    }

    /// Then any frame may be the answer, and a turn is due.
    pub fn awaits_neighbour(&self) -> bool {
        self.remote.is_none()
    }

    /// Sends what is due, and says when more will be.
    pub fn transmit(&mut self, host: &mut Host) -> Result<Instant, Reason> {
        let (address, now) = (self.to.address, host.now);
        if self.remote.is_none() {
            let hop = host.interface.first_hop(address, now, &mut host.counters)?;
            self.remote = hop.map(|last_hop| Remote { address, last_hop });
        }
        let Some(remote) = self.remote else {
            if now >= self.sent_at + NEIGHBOUR_PATIENCE {
                return Err(Reason::NoNeighbour);
            }
            return Ok(now + NEIGHBOUR_INTERVAL);
        };
        if now >= self.timeout_at() {
            if self.syns == MAX_SYNS {
                return Err(Reason::Unanswered);
            }
            let options = Options {
                mss: Some(host.interface.max_segment_bytes(&remote)),
                window_scale: Some(WINDOW_SCALE),
                sack_permitted: true,
                ..Options::default()
            };
            let syn = self.header(self.initial, Control::SYN, host);
            Header { window: INITIAL_WINDOW_BYTES, options, ..syn }.send(remote, [&[], &[]], host);
            host.counters.tcp_retransmissions += u64::from(self.syns > 0);
            (self.syns, self.sent_at) = (self.syns + 1, now);
        }
        Ok(self.timeout_at())
    }

    fn timeout_at(&self) -> Instant {
        match self.syns {
            0 => self.sent_at,
            syns => self.sent_at + FIRST_TIMEOUT * (1 << (syns - 1)),
        }
    }

    fn header(&self, seq: Seq, control: Control, host: &Host) -> Header {
        Header {
            local_port: host.outgoing_ports[usize::from(self.port_index)],
            remote_port: self.to.port,
            seq,
            ack: Seq(0),
            control,
            window: 0,
            options: Options::default(),
        }
    }

    /// Only who has seen the SYN can end the attempt by ICMP (RFC 5927, 4.1, and RFC 5461, 4.1).
    pub fn is_quoted(&self, quote: &Quote) -> bool {
        self.syns > 0 && Seq(quote.seq) == self.initial
    }

    /// Gives the connection, if the segment establishes it. Data on the SYN-ACK is left for the peer
    /// to repeat.
    pub fn receive(
        &self,
        from: Remote,
        segment: &Segment,
        host: &mut Host,
    ) -> Result<Option<Connection>, Reason> {
        let (has_ack, ack) = (segment.has(Control::ACK), segment.header.ack);
        if !has_ack || self.syns == 0 || ack != self.initial + 1 {
            host.counters.tcp_unacceptable += 1;
            // This ends what the peer may still hold of an earlier connection with the same ports.
            if has_ack && !segment.has(Control::RST) {
                self.header(ack, Control::RST, host).send(from, [&[], &[]], host);
            }
            return Ok(None);
        }
        if segment.has(Control::RST) {
            return Err(Reason::Refused);
        }
        Ok(segment.has(Control::SYN).then(|| self.establish(from, &segment.header, host)))
    }

    fn establish(&self, from: Remote, answer: &Header, host: &Host) -> Connection {
        let offered = PeerOptions::new(&answer.options, from.is_ipv6());
        let mss = host.interface.max_segment_bytes(&from).min(offered.mss() as u16);
        // The window of a SYN is never scaled (RFC 7323, 2.2), and it must not round down to closed.
        let scale = offered.window_scale().unwrap_or(0);
        let window = (answer.window >> scale).max(answer.window.min(1));
        let first = Header { seq: answer.seq + 1, window, ..*answer };
        let mut connection =
            Connection::new(from, self.port_index, &first, offered.with_mss(mss), host.now);
        connection.owner = Owner::Connector;
        connection.flags.insert(Flags::OUTGOING);
        connection.acks_owed = ACK_THIS_PASS;
        let path = &mut connection.path;
        if self.syns == 1 {
            path.round_trip.sample(host.now.since(self.sent_at));
        } else {
            // RFC 6298, 5.7, wants at least 3 s.
            path.round_trip.back_off();
            path.round_trip.back_off();
        }
        // RFC 6928, 2.
        if self.syns > 2 {
            path.congestion.collapse();
        }
        connection
    }
}
