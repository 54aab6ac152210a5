//! UDP that this machine begins, and the answers to it.

use alloc::collections::VecDeque;

use bulkhead_protocol_net::stream::Endpoint;
use zerocopy::IntoBytes;

use super::checksum::checksum;
use super::wire::Udp;

/// An answer must be to one of so many last flows.
const MAX_FLOWS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    /// The number of the component that has begun it.
    pub sender: usize,
    pub local_port: u16,
    pub remote: Endpoint,
}

pub(super) fn header(ports: [u16; 2], data: &[u8], pseudo_header: &[u8]) -> Udp {
    let mut udp = Udp {
        source_port: ports[0].into(),
        destination_port: ports[1].into(),
        total_bytes: ((size_of::<Udp>() + data.len()) as u16).into(),
        checksum: [0; 2],
    };
    udp.checksum = match checksum(&[pseudo_header, udp.as_bytes(), data]) {
        // Zero would say that there is no checksum.
        [0, 0] => [0xff; 2],
        sum => sum,
    };
    udp
}

/// The newest first.
#[derive(Default)]
pub struct Flows(VecDeque<Flow>);

impl Flows {
    pub fn remember(&mut self, flow: Flow) {
        self.0.retain(|other| *other != flow);
        self.0.truncate(MAX_FLOWS - 1);
        self.0.push_front(flow);
    }

    /// The flow that a datagram from `address` answers.
    pub fn find(&self, address: [u8; 16], udp: &Udp) -> Option<Flow> {
        let ends = (udp.destination_port.get(), Endpoint { address, port: udp.source_port.get() });
        self.0.iter().find(|flow| (flow.local_port, flow.remote) == ends).copied()
    }
}
