//! One outgoing connection, from the connector's request until both the connector and the peer know
//! that it has ended.

use core::time::Duration;

use bulkhead_ipc::{Channel, Instant};
use bulkhead_protocol_net::connections::{FromTcp, Reason, StreamId, ToTcp, WINDOW_BYTES};
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::Permit;

use crate::buffer::PAGE_BYTES;
use crate::host::Host;
use crate::net::{Quote, Remote, TooBig};
use crate::tcp::{ActiveOpen, Connection, Flags, Segment};

/// After so long a silence, keep-alive probes begin. They also keep a NAT's mapping alive.
const PROBE_AFTER: Duration = Duration::from_secs(60);

pub type Connector = Channel<FromTcp, ToTcp>;

enum Tcp {
    Opening(ActiveOpen),
    Established(Connection),
    /// It was never established.
    Failed,
}

/// What the connector knows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Nothing,
    Connected,
    /// Or it has closed the stream itself.
    Ended,
}

/// The connector has sent data that it had no credit for.
pub struct Overdrawn;

pub struct Stream {
    pub id: StreamId,
    pub permit: Permit,
    pub to: Endpoint,
    /// Of its local port in [`Host::outgoing_ports`].
    pub port_index: u8,
    tcp: Tcp,
    told: Told,
    /// The first thing that has gone wrong.
    reason: Option<Reason>,
    /// What the connector still has room for.
    window_bytes: u32,
    probe_at: Instant,
    /// When it needs its next turn.
    pub due: Option<Instant>,
    /// The connector's ring had no room for something.
    is_blocked: bool,
}

impl Stream {
    pub fn new(
        id: StreamId,
        permit: Permit,
        to: Endpoint,
        port_index: u8,
        open: ActiveOpen,
    ) -> Self {
        Self {
            id,
            permit,
            to,
            port_index,
            tcp: Tcp::Opening(open),
            told: Told::Nothing,
            reason: None,
            window_bytes: WINDOW_BYTES,
            probe_at: Instant::ZERO,
            due: Some(Instant::ZERO),
            is_blocked: false,
        }
    }

    /// Whether the connector still holds it.
    pub fn is_held(&self) -> bool {
        self.told != Told::Ended
    }

    /// Whether segments still pass.
    pub fn is_alive(&self) -> bool {
        match &self.tcp {
            Tcp::Opening(_) => true,
            Tcp::Established(connection) => connection.is_alive(),
            Tcp::Failed => false,
        }
    }

    pub fn needs_turn(&self, now: Instant) -> bool {
        let awaits_neighbour = matches!(&self.tcp, Tcp::Opening(open) if open.awaits_neighbour());
        self.is_blocked || awaits_neighbour || self.due.is_some_and(|due| due <= now)
    }

    fn schedule(&mut self) {
        self.due = Some(Instant::ZERO);
    }

    /// Resets it, and the connector is told why.
    pub fn fail(&mut self, reason: Reason) {
        self.reason.get_or_insert(reason);
        match &mut self.tcp {
            Tcp::Established(connection) if reason == Reason::OwnAddressChanged => connection.end(),
            Tcp::Established(connection) => connection.reset(),
            Tcp::Opening(_) | Tcp::Failed => self.tcp = Tcp::Failed,
        }
        self.schedule();
    }

    fn fail_to_open(&mut self, reason: Reason, host: &mut Host) {
        host.counters.tcp_connects_failed += 1;
        self.fail(reason);
    }

    pub fn write(&mut self, bytes: &[u8], host: &mut Host) -> Result<(), Overdrawn> {
        let Tcp::Established(connection) = &mut self.tcp else { return Err(Overdrawn) };
        let cost = bytes.len() as u32;
        if cost > connection.credit() {
            return Err(Overdrawn);
        }
        if connection.write(bytes, cost, host).is_err() {
            self.fail(Reason::OutOfMemory);
        }
        self.schedule();
        Ok(())
    }

    pub fn widen(&mut self, bytes: u32) {
        self.window_bytes = self.window_bytes.saturating_add(bytes);
        self.schedule();
    }

    /// What is queued is still delivered.
    pub fn close(&mut self, host: &mut Host) {
        self.told = Told::Ended;
        match &mut self.tcp {
            Tcp::Established(connection) => connection.close(host),
            Tcp::Opening(_) | Tcp::Failed => self.tcp = Tcp::Failed,
        }
        self.schedule();
    }

    /// Resets it if it is still alive, and gives back its memory and its port.
    pub fn discard(self, host: &mut Host) {
        if let Tcp::Established(mut connection) = self.tcp {
            connection.abort();
            connection.transmit(host);
            connection.rest(host);
            connection.set_credit(0, host);
        }
        host.outgoing_ports[usize::from(self.port_index)] = 0;
    }

    pub fn receive(
        &mut self,
        from: Remote,
        segment: &Segment,
        connector: &mut Connector,
        host: &mut Host,
    ) {
        self.schedule();
        self.probe_at = host.now + PROBE_AFTER;
        match &mut self.tcp {
            Tcp::Opening(open) => match open.receive(from, segment, host) {
                Ok(None) => {}
                Ok(Some(connection)) => {
                    host.counters.tcp_connected += 1;
                    self.tcp = Tcp::Established(connection);
                }
                Err(reason) => self.fail_to_open(reason, host),
            },
            Tcp::Established(connection) => {
                connection.receive(segment, from.last_hop, host, |bytes| {
                    self.told == Told::Connected
                        && pass_up(self.id, [bytes, &[]], &mut self.window_bytes, connector)
                });
                if connection.flags.contains(Flags::PEER_FINISHED) {
                    self.reason.get_or_insert(Reason::Finished);
                } else if !connection.is_alive() {
                    self.reason.get_or_insert(Reason::Reset);
                }
            }
            Tcp::Failed => {}
        }
    }

    pub fn receive_too_big(&mut self, report: &TooBig, host: &mut Host) {
        if let Tcp::Established(connection) = &mut self.tcp {
            connection.receive_too_big(report, host);
            self.schedule();
        }
    }

    /// An established connection outlives such an error, which may pass (RFC 5927, 5.2).
    pub fn receive_unreachable(&mut self, quote: &Quote, reason: Reason, host: &mut Host) {
        if matches!(&self.tcp, Tcp::Opening(open) if open.is_quoted(quote)) {
            self.fail_to_open(reason, host);
        } else {
            host.counters.frames_ignored += 1;
        }
    }

    /// Does whatever is due. A needless turn does no harm.
    pub fn take_turn(&mut self, connector: &mut Connector, host: &mut Host) {
        self.due = None;
        match &mut self.tcp {
            Tcp::Opening(open) => match open.transmit(host) {
                Ok(due) => self.due = Some(due),
                Err(reason) => self.fail_to_open(reason, host),
            },
            Tcp::Established(connection) => {
                if host.now >= self.probe_at {
                    connection.begin_probing(host);
                    self.probe_at = host.now + PROBE_AFTER;
                }
                connection.run_timers(host);
                if !connection.is_alive() {
                    self.reason.get_or_insert(Reason::Unresponsive);
                }
            }
            Tcp::Failed => {}
        }
        self.is_blocked = !self.inform(connector, host);
        if let Tcp::Established(connection) = &mut self.tcp {
            let more_at = connection.transmit(host).then_some(host.now);
            let probe_at = connection.is_alive().then_some(self.probe_at);
            self.due = [more_at, connection.rest(host), probe_at].into_iter().flatten().min();
        }
    }

    /// Says whether the ring had room for all that the connector should know.
    fn inform(&mut self, connector: &mut Connector, host: &mut Host) -> bool {
        let stream = self.id;
        if self.told == Told::Ended {
            return true;
        }
        if let Tcp::Established(connection) = &mut self.tcp {
            if self.told == Told::Nothing {
                if connector.send(FromTcp::Connected { stream }, &[]).is_err() {
                    return false;
                }
                self.told = Told::Connected;
            }
            let mut has_room = true;
            connection.drain(|bytes| pass_up(stream, bytes, &mut self.window_bytes, connector));
            connection.top_up_credit(host, |bytes| {
                has_room = connector.send(FromTcp::Credit { stream, bytes }, &[]).is_ok();
                has_room
            });
            if !connection.is_drained() {
                let next_bytes = connection.held_bytes().min(PAGE_BYTES as u32);
                return has_room && (next_bytes == 0 || next_bytes > self.window_bytes);
            }
        }
        let Some(reason) = self.reason else { return true };
        if connector.send(FromTcp::Ended { stream, reason }, &[]).is_err() {
            return false;
        }
        // No link's protocol goes on after its peer has finished.
        self.close(host);
        true
    }
}

/// Says whether the connector has taken the bytes.
fn pass_up(
    stream: StreamId,
    bytes: [&[u8]; 2],
    window_bytes: &mut u32,
    connector: &mut Connector,
) -> bool {
    let length = (bytes[0].len() + bytes[1].len()) as u32;
    let is_taken =
        length <= *window_bytes && connector.send_parts(FromTcp::Data { stream }, &bytes).is_ok();
    if is_taken {
        *window_bytes -= length;
    }
    is_taken
}
