//! IPv6 packets on their way out.

use zerocopy::IntoBytes;

use super::checksum::checksum;
use super::link::Link;
use super::wire::{
    ETHERTYPE_IPV6, Ipv6, Mac, PROTOCOL_HOP_BY_HOP, PROTOCOL_ICMPV6, pseudo_header6,
};
use crate::counters::Counters;

#[derive(Clone, Copy)]
pub struct Route {
    pub source: [u8; 16],
    pub destination: [u8; 16],
    pub mac: Mac,
    pub hop_limit: u8,
}

impl Route {
    /// Sends an ICMP message. `options` is a hop-by-hop header, or nothing.
    pub fn send_control(
        self,
        options: &[u8],
        kind: u8,
        body: &[u8],
        link: &mut Link,
        counters: &mut Counters,
    ) {
        let pseudo = pseudo_header6(self.source, self.destination, PROTOCOL_ICMPV6, 4 + body.len());
        let [high, low] = checksum(&[&pseudo, &[kind, 0], body]);
        let protocol = if options.is_empty() { PROTOCOL_ICMPV6 } else { PROTOCOL_HOP_BY_HOP };
        self.send(protocol, [options, &[kind, 0, high, low], body], link, counters);
    }

    pub fn send(
        self,
        protocol: u8,
        [first, second, third]: [&[u8]; 3],
        link: &mut Link,
        counters: &mut Counters,
    ) {
        let header = Ipv6 {
            version_and_flow: [6 << 4, 0, 0, 0],
            payload_bytes: ((first.len() + second.len() + third.len()) as u16).into(),
            protocol,
            hop_limit: self.hop_limit,
            source: self.source,
            destination: self.destination,
        };
        let parts = [header.as_bytes(), first, second, third];
        let message = link.message_for(protocol, size_of::<Ipv6>());
        link.send_frame(self.mac, ETHERTYPE_IPV6, parts, message, counters);
    }
}
