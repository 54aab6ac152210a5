//! Where this machine may connect to. The settings and `dns` decide that, and never the connector.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bulkhead_ipc::services::Silence;
use bulkhead_ipc::{Channel, Event, Inbox, WORK_PER_PASS, Wake};
use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::names::{Addresses, Vouched};
use bulkhead_settings::{Host, Permit, is_ipv4_host, is_ipv6_host, is_private};

/// Where Amazon and Alibaba serve a machine's credentials, outside the link-local networks.
const METADATA_SERVICES: [IpAddr; 2] = [
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
];

pub struct Permits {
    all: Vec<Permit>,
    /// Of each name among them.
    addresses: BTreeMap<String, Addresses>,
    dns: Option<Channel<Silence, Vouched>>,
}

impl Permits {
    pub fn new(all: &[Permit], dns: Option<Channel<Silence, Vouched>>) -> Self {
        let mut permits = Self { all: Vec::new(), addresses: BTreeMap::new(), dns };
        permits.configure(all);
        permits
    }

    pub fn configure(&mut self, all: &[Permit]) {
        let known = core::mem::take(&mut self.addresses);
        for permit in all {
            if let Host::Name(name) = &permit.destination.host {
                self.addresses.insert(name.clone(), known.get(name).copied().unwrap_or_default());
            }
        }
        self.all = all.into();
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn contains(&self, permit: &Permit) -> bool {
        self.all.contains(permit)
    }

    pub fn hear_dns(&mut self, inbox: &mut Inbox) -> Wake {
        let Some(dns) = &mut self.dns else { return Wake::OnEvent };
        for _ in 0..WORK_PER_PASS {
            match dns.receive(inbox) {
                None => return Wake::OnEvent,
                // It may have been restarted because it was taken over.
                Some(Event::PeerRestarted) => {
                    self.addresses.values_mut().for_each(|known| *known = Addresses::default());
                }
                Some(Event::Message(Vouched::Addresses { addresses }, name)) => {
                    let name = str::from_utf8(name).unwrap_or_default();
                    if let Some(known) = self.addresses.get_mut(name) {
                        *known = addresses;
                    }
                }
            }
        }
        Wake::Now
    }

    /// `wanted` is the destination that the connector says `address` belongs to.
    pub fn check(&self, wanted: &Permit, address: IpAddr) -> Result<(), Reason> {
        let is_its_address = match &wanted.destination.host {
            Host::Address(own) => own.to_canonical() == address,
            Host::Name(name) => {
                self.addresses.get(name).is_some_and(|known| known.iter().any(|it| it == address))
            }
        };
        if !self.contains(wanted) || !is_its_address {
            return Err(Reason::NotInSettings);
        }
        let (is_host, is_link_local) = match address {
            IpAddr::V4(address) => (is_ipv4_host(&address.octets()), address.is_link_local()),
            IpAddr::V6(address) => (is_ipv6_host(address), address.is_unicast_link_local()),
        };
        if !is_host {
            return Err(Reason::NotAnotherHost);
        }
        // Whoever controls the name could otherwise aim a link at the cloud's metadata service.
        let is_named = matches!(wanted.destination.host, Host::Name(_));
        if is_named && (is_link_local || METADATA_SERVICES.contains(&address)) {
            return Err(Reason::LinkLocal);
        }
        if !wanted.has_tls && !is_private(address) {
            return Err(Reason::NotPrivate);
        }
        Ok(())
    }
}
