//! Segments that belong to no connection: SYNs, the ACKs that complete them, and strays.

use bulkhead_protocol_net::stream::{Endpoint, Up};
use bulkhead_rate_limit::{Limiter, Rate};

use crate::connections::Connections;
use crate::host::Host;
use crate::layer::Layers;
use crate::memory::Purpose;
use crate::net::Remote;
use crate::owner::Owner;
use crate::tcp::{
    Connection, Control, CookieCheck, Cookies, Header, INITIAL_WINDOW_BYTES, Options, PeerOptions,
    Segment, Seq, WINDOW_SCALE,
};

/// High enough that a fleet soon learns of a restart.
const RESETS: Rate = Rate::per_second(5000);

pub struct Listener {
    pub cookies: Cookies,
    resets: Limiter,
}

impl Listener {
    pub fn new(key: [u8; 16]) -> Self {
        Self { cookies: Cookies::new(key), resets: Limiter::default() }
    }

    /// Returns the slot of the connection that the segment opens, if it opens one. `listener` is
    /// the index of the port that it was sent to.
    pub fn receive(
        &mut self,
        from: Remote,
        segment: &Segment,
        listener: Option<u8>,
        connections: &mut Connections,
        layers: &mut Layers,
        host: &mut Host,
    ) -> Option<u32> {
        let header = &segment.header;
        let opening = header.control - Control::PSH;
        match listener.filter(|&it| !host.listeners[usize::from(it)].is_closed()) {
            Some(listener) if opening == Control::SYN => {
                if !admits(&from, header, listener, layers, host) {
                    return None;
                }
                if host.first_owner(listener) == Owner::Monitor || layers.invite(&from, host.now) {
                    self.answer_syn(from, header, host);
                } else {
                    host.counters.tcp_refused_busy += 1;
                }
                return None;
            }
            Some(listener) if opening - Control::FIN == Control::ACK => {
                match self.cookies.check(&from, header, host.now) {
                    CookieCheck::Valid(options)
                        if admits(&from, header, listener, layers, host) =>
                    {
                        let connection = Connection::new(from, listener, header, options, host.now);
                        let slot = open(connection, connections, layers, host)?;
                        self.cookies.note_used(header);
                        return Some(slot);
                    }
                    CookieCheck::Valid(_) | CookieCheck::Premature => return None,
                    CookieCheck::Invalid => {}
                }
            }
            // The port is closed, or the segment opens nothing.
            Some(_) | None => {}
        }
        self.reset_stray(from, segment, host);
        None
    }

    fn answer_syn(&mut self, from: Remote, syn: &Header, host: &mut Host) {
        let offered = PeerOptions::new(&syn.options, from.is_ipv6());
        let mss = host.interface.max_segment_bytes(&from);
        let offered = offered.with_mss(mss.min(offered.mss() as u16));
        let header = Header {
            seq: self.cookies.issue(&from, syn, offered, host.now),
            ack: syn.seq + 1,
            control: Control::SYN | Control::ACK,
            window: INITIAL_WINDOW_BYTES,
            options: Options {
                mss: Some(mss),
                window_scale: offered.window_scale().map(|_| WINDOW_SCALE),
                sack_permitted: offered.sack(),
                ..Options::default()
            },
            ..*syn
        };
        header.send(from, [&[], &[]], host);
    }

    /// RFC 9293, 3.10.7.1.
    fn reset_stray(&mut self, from: Remote, stray: &Segment, host: &mut Host) {
        host.counters.tcp_strays += 1;
        if stray.has(Control::RST) {
            return;
        }
        if !self.resets.allows(RESETS, host.now) {
            host.counters.replies_limited += 1;
            return;
        }
        let (seq, ack, control) = if stray.has(Control::ACK) {
            (stray.header.ack, Seq(0), Control::RST)
        } else {
            (Seq(0), stray.span().end, Control::RST | Control::ACK)
        };
        let options = Options::default();
        let header = Header { seq, ack, control, window: 0, options, ..stray.header };
        header.send(from, [&[], &[]], host);
    }
}

/// A refusal is silent, so that the client tries again.
fn admits(
    from: &Remote,
    header: &Header,
    listener: u8,
    layers: &mut Layers,
    host: &mut Host,
) -> bool {
    let refusals = if !host.allows(listener, from) {
        let peer = Endpoint { address: from.address, port: header.remote_port }.into();
        host.rejections.note(
            peer,
            ["", ""],
            "its address is not in allow_from",
            "",
            host.now.as_millis(),
        );
        &mut host.counters.tcp_refused_address
    } else if !layers.admit(host.first_owner(listener)) {
        &mut host.counters.tcp_refused_busy
    } else if !host.memory.allows(Purpose::Admission) {
        host.memory.wanted_for_admission = true;
        if host.memory.is_short_only_for_buffers() {
            return true;
        }
        &mut host.counters.tcp_refused_memory
    } else {
        return true;
    };
    *refusals += 1;
    false
}

fn open(
    mut connection: Connection,
    connections: &mut Connections,
    layers: &mut Layers,
    host: &mut Host,
) -> Option<u32> {
    let peer = Endpoint { address: connection.remote.address, port: connection.remote_port };
    let (listener, owner) = (connection.listener, host.first_owner(connection.listener));
    connection.owner = owner;
    let Ok(slot) = connections.insert(connection) else {
        host.counters.tcp_refused_memory += 1;
        return None;
    };
    let open = Up::Open { connection: connections.handle(slot), listener, peer };
    if !layers.reading(owner).is_some_and(|layer| layer.send(open, [&[], &[]])) {
        connections.remove(slot);
        host.counters.tcp_refused_busy += 1;
        return None;
    }
    host.counters.tcp_accepted += 1;
    Some(slot)
}
