//! The netstack's side of the `datagrams` channels.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{Channel, Event, Inbox, Instant, Wake, Wiring};
use bulkhead_protocol_net::datagrams::{FromNetwork, LOCAL_PORTS, MAX_SENT_BYTES, ToNetwork};

use crate::host::Host;
use crate::net::Flow;

const DATAGRAMS_PER_PASS: usize = 16;
/// So many of a sender's datagrams may wait for a next hop, for so long.
const MAX_PARKED: usize = 64;
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

struct Sender {
    channel: Channel<FromNetwork, ToNetwork>,
    told: Option<FromNetwork>,
    parked: VecDeque<(Flow, Vec<u8>, Instant)>,
}

pub struct Datagrams(Vec<Sender>);

impl Datagrams {
    pub fn new(wiring: &mut Wiring) -> Self {
        let channels = if wiring.core == 0 { wiring.channels("datagrams") } else { Vec::new() };
        let sender = |channel| Sender { channel, told: None, parked: VecDeque::new() };
        Self(channels.into_iter().map(sender).collect())
    }

    pub fn deliver(&mut self, flow: Flow, data: &[u8], host: &mut Host) {
        let received = FromNetwork::Received { local_port: flow.local_port, from: flow.remote };
        if self.0[flow.sender].channel.send(received, data).is_err() {
            host.counters.udp_dropped += 1;
        }
    }

    pub fn serve(&mut self, inbox: &mut Inbox, host: &mut Host) -> Wake {
        let senders = self.0.iter_mut().enumerate();
        senders.map(|(number, it)| it.serve(number, inbox, host)).fold(Wake::OnEvent, Wake::min)
    }
}

impl Sender {
    fn serve(&mut self, number: usize, inbox: &mut Inbox, host: &mut Host) -> Wake {
        let Host { interface, counters, now, .. } = host;
        let mut wake = Wake::Now;
        for _ in 0..DATAGRAMS_PER_PASS {
            match self.channel.receive(inbox) {
                None => {
                    wake = Wake::OnEvent;
                    break;
                }
                Some(Event::PeerRestarted) => self.told = None,
                Some(Event::Message(ToNetwork::Send { local_port, to }, data)) => {
                    if data.len() > MAX_SENT_BYTES || !LOCAL_PORTS.contains(&local_port) {
                        self.channel.reject_peer();
                    } else if self.parked.len() == MAX_PARKED {
                        counters.udp_dropped += 1;
                    } else {
                        let flow = Flow { sender: number, local_port, remote: to };
                        self.parked.push_back((flow, data.to_vec(), *now + PATIENCE));
                    }
                }
            }
        }
        self.parked.retain(|(flow, data, deadline)| {
            let is_sent =
                interface.has_room() && interface.send_udp(*flow, data, *now, counters).is_some();
            counters.udp_sent += u64::from(is_sent);
            counters.udp_dropped += u64::from(!is_sent && *now >= *deadline);
            !is_sent && *now < *deadline
        });
        let up = interface.is_reachable().then(|| FromNetwork::Up {
            name_servers: interface.name_servers().collect(),
            has_ipv4: interface.assignment().is_some(),
            has_ipv6: interface.has_ipv6_address(),
        });
        if up != self.told && up.is_none_or(|up| self.channel.send(up, &[]).is_ok()) {
            self.told = up;
        }
        wake.min((!self.parked.is_empty()).then(|| *now + RETRY_INTERVAL).into())
    }
}
