//! The IPv6 address, gateway and name servers, from the settings and routers' advertisements (RFC 4861, 6.3, and
//! RFC 4862, 5.5). The machine has one address, and keeps it for as long as it is preferred.

use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::{Assignment, Assignment6, address_from_mac};
use bulkhead_settings::{Addressing6, MIN_IPV6_MTU, is_ipv6_host};
use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

/// It doubles, and never ends (RFC 7559).
const FIRST_RETRY: Duration = Duration::from_secs(4);
const MAX_RETRY: Duration = Duration::from_secs(3600);
/// No advertisement can shorten an address's life below this.
const PROTECTED_LIFE: Duration = Duration::from_secs(2 * 3600);
const PREFIX_OPTION: u8 = 3;
const MTU_OPTION: u8 = 5;
/// RFC 8106, 5.1.
const NAME_SERVERS_OPTION: u8 = 25;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Advertisement {
    _hop_limit_and_flags: [u8; 2],
    router_seconds: U16,
    _timers: [u8; 8],
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct PrefixOption {
    _kind_and_size: [u8; 2],
    length: u8,
    flags: u8,
    valid_seconds: U32,
    preferred_seconds: U32,
    _reserved: [u8; 4],
    network: [u8; 8],
    _host: [u8; 8],
}

#[derive(Clone, Copy)]
struct Formed {
    address: [u8; 16],
    is_on_link: bool,
    preferred_until: Instant,
    valid_until: Instant,
}

pub struct Slaac {
    addressing: Addressing6,
    mac: Option<[u8; 6]>,
    formed: Option<Formed>,
    router: Option<([u8; 16], Instant)>,
    /// Each until when it may be used.
    name_servers: [Option<([u8; 16], Instant)>; 2],
    mtu: u16,
    retry: Duration,
    solicit_at: Instant,
}

impl Slaac {
    pub fn new(addressing: Addressing6) -> Self {
        Self {
            addressing,
            mac: None,
            formed: None,
            router: None,
            name_servers: [None; 2],
            mtu: Assignment::ETHERNET_MTU.get(),
            retry: FIRST_RETRY,
            solicit_at: Instant::ZERO,
        }
    }

    pub fn link_came_up(&mut self, mac: [u8; 6]) {
        (self.mac, self.retry, self.solicit_at) = (Some(mac), FIRST_RETRY, Instant::ZERO);
    }

    fn lacks_something(&self) -> bool {
        match self.addressing {
            Addressing6::Off | Addressing6::Static { gateway: Some(_), .. } => false,
            Addressing6::Static { gateway: None, .. } => self.router.is_none(),
            Addressing6::Auto => self.formed.is_none() || self.router.is_none(),
        }
    }

    /// Forgets what has expired, and says whether the routers should be asked now.
    pub fn poll(&mut self, now: Instant) -> bool {
        let lost_address = self.formed.take_if(|formed| formed.valid_until <= now).is_some();
        if self.router.take_if(|(_, until)| *until <= now).is_some() || lost_address {
            (self.retry, self.solicit_at) = (FIRST_RETRY, self.solicit_at.min(now + FIRST_RETRY));
        }
        for server in &mut self.name_servers {
            server.take_if(|(_, until)| *until <= now);
        }
        let is_due = self.mac.is_some() && self.lacks_something() && now >= self.solicit_at;
        if is_due {
            (self.solicit_at, self.retry) = (now + self.retry, MAX_RETRY.min(self.retry * 2));
        }
        is_due
    }

    pub fn due_at(&self) -> Option<Instant> {
        let soliciting = (self.mac.is_some() && self.lacks_something()).then_some(self.solicit_at);
        let ends = [self.formed.map(|it| it.valid_until), self.router.map(|(_, until)| until)];
        let servers = self.name_servers.map(|server| server.map(|(_, until)| until));
        ends.into_iter().chain(servers).chain([soliciting]).flatten().min()
    }

    pub fn assignment(&self) -> Option<Assignment6> {
        let (address, prefix_length, gateway) = match self.addressing {
            Addressing6::Off => return None,
            Addressing6::Auto => {
                self.formed.map(|it| (it.address, if it.is_on_link { 64 } else { 128 }, None))?
            }
            Addressing6::Static { address: own, gateway } => {
                let IpAddr::V6(address) = own.address else { return None };
                (address.octets(), own.length, gateway.map(|gateway| gateway.octets()))
            }
        };
        let gateway = gateway.or(self.router.map(|(router, _)| router)).unwrap_or_default();
        let name_servers = self.name_servers.map(|it| it.map_or([0; 16], |(server, _)| server));
        Some(Assignment6 { address, prefix_length, gateway, mtu: self.mtu.into(), name_servers })
    }

    /// Gives `None`, and changes nothing, if the advertisement is malformed.
    pub fn receive(&mut self, router: [u8; 16], bytes: &[u8], now: Instant) -> Option<()> {
        let (advertisement, all) = Advertisement::ref_from_prefix(bytes).ok()?;
        if options(all).map(<[u8]>::len).sum::<usize>() != all.len() {
            return None;
        }
        if self.router.is_none_or(|(known, _)| known == router) {
            let life = Duration::from_secs(advertisement.router_seconds.get().into());
            self.router = (!life.is_zero()).then_some((router, now + life));
        }
        for option in options(all) {
            match (option, PrefixOption::ref_from_bytes(option)) {
                ([PREFIX_OPTION, ..], Ok(prefix)) => self.take_prefix(prefix, now),
                (&[MTU_OPTION, _, _, _, 0, 0, high, low], _) => {
                    let mtu = u16::from_be_bytes([high, low]).min(Assignment::ETHERNET_MTU.get());
                    self.mtu = if mtu >= MIN_IPV6_MTU { mtu } else { self.mtu };
                }
                (&[NAME_SERVERS_OPTION, _, _, _, a, b, c, d, ref servers @ ..], _) => {
                    let life = Duration::from_secs(u32::from_be_bytes([a, b, c, d]).into());
                    self.take_name_servers(servers.as_chunks().0, now + life);
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Those that are known keep their places for as long as they live.
    fn take_name_servers(&mut self, servers: &[[u8; 16]], until: Instant) {
        for &server in servers.iter().filter(|&&server| is_ipv6_host(server.into())) {
            let places = &mut self.name_servers;
            let own = places.iter().position(|it| it.is_some_and(|(known, _)| known == server));
            if let Some(place) = own.or_else(|| places.iter().position(Option::is_none)) {
                places[place] = Some((server, until));
            }
        }
    }

    fn take_prefix(&mut self, prefix: &PrefixOption, now: Instant) {
        let Some(address) = self.mac.map(|mac| address_from_mac(prefix.network, mac)) else {
            return;
        };
        let is_usable = (prefix.length, prefix.flags & AUTONOMOUS) == (64, AUTONOMOUS)
            && prefix.preferred_seconds <= prefix.valid_seconds
            && is_ipv6_host(address.into())
            && !Ipv6Addr::from(address).is_unicast_link_local();
        let after = |seconds: U32| now + Duration::from_secs(seconds.get().into());
        let offered = Formed {
            address,
            is_on_link: prefix.flags & ON_LINK != 0,
            preferred_until: after(prefix.preferred_seconds),
            valid_until: after(prefix.valid_seconds),
        };
        let is_local = |address: [u8; 16]| Ipv6Addr::from(address).is_unique_local();
        self.formed = match self.formed {
            _ if !is_usable => return,
            Some(old) if old.address == address => {
                let floor = old.valid_until.min(now + PROTECTED_LIFE);
                Some(Formed { valid_until: offered.valid_until.max(floor), ..offered })
            }
            _ if offered.preferred_until <= now => return,
            // Only a global address is better than one that is still preferred.
            Some(old)
                if now < old.preferred_until && is_local(old.address) <= is_local(address) =>
            {
                return;
            }
            _ => Some(offered),
        };
    }
}

/// It ends at one of no length, or one that is cut short.
fn options(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    core::iter::from_fn(move || {
        let size = usize::from(*bytes.get(1).filter(|&&words| words > 0)?) * 8;
        bytes.split_off(..size)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTER: [u8; 16] = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1).octets();

    fn advertisement(network: u16, valid: u32, preferred: u32) -> Vec<u8> {
        let prefix = Ipv6Addr::new(network, 0xdb8, 0, 0, 0, 0, 0, 0).octets();
        let head =
            [64, 0, 0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 5, 1, 0, 0, 0, 0, 5, 0xa0, 3, 4, 64, 0xc0];
        [&head[..], &valid.to_be_bytes(), &preferred.to_be_bytes(), &[0; 4], &prefix].concat()
    }

    fn started() -> Slaac {
        let mut slaac = Slaac::new(Addressing6::Auto);
        slaac.link_came_up([0x52, 0x54, 0, 0x12, 0x34, 0x56]);
        slaac
    }

    fn address_at(slaac: &mut Slaac, seconds: u64) -> Option<String> {
        slaac.poll(Instant::from_millis(seconds * 1000));
        slaac.assignment().map(|it| Ipv6Addr::from(it.address).to_string())
    }

    #[test]
    fn an_address_is_formed_and_a_stranger_cannot_end_it_within_two_hours() {
        let mut slaac = started();
        assert_eq!(
            [0, 3999, 4000].map(|ms| slaac.poll(Instant::from_millis(ms))),
            [true, false, true]
        );
        slaac.receive(ROUTER, &advertisement(0x2001, 86_400, 3600), Instant::ZERO).unwrap();
        let assignment = slaac.assignment().unwrap();
        assert_eq!((assignment.gateway, assignment.mtu.get()), (ROUTER, 1440));
        slaac.receive([7; 16], &advertisement(0x2001, 0, 0), Instant::ZERO).unwrap();
        assert_eq!(address_at(&mut slaac, 7199).unwrap(), "2001:db8::5054:ff:fe12:3456");
        assert_eq!(slaac.assignment().unwrap().gateway, [0; 16]);
        assert_eq!(address_at(&mut slaac, 7200), None);
    }

    #[test]
    fn a_preferred_address_gives_way_only_if_it_is_local() {
        let mut slaac = started();
        for (network, seconds, expected) in [
            (0xfd00, 0, "fd00"),
            (0x2001, 0, "2001"),
            (0x2002, 9, "2001"),
            (0x2002, 10, "2002"),
            (0xff02, 99, "2002"),
        ] {
            let now = Instant::from_millis(seconds * 1000);
            slaac.receive(ROUTER, &advertisement(network, 1000, 10), now).unwrap();
            assert!(address_at(&mut slaac, seconds).unwrap().starts_with(expected));
        }
    }

    #[test]
    fn advertised_name_servers_are_used_for_as_long_as_they_live() {
        let mut slaac = started();
        let (multicast, second, third) = ([0xff; 16], [0x20; 16], [0x21; 16]);
        let option =
            [&[25, 9, 0, 0, 0, 0, 0, 30][..], &multicast, &ROUTER, &second, &third].concat();
        let bytes = [advertisement(0x2001, 1000, 1000), option].concat();
        slaac.receive(ROUTER, &bytes, Instant::ZERO).unwrap();
        assert_eq!(slaac.assignment().unwrap().name_servers, [ROUTER, second]);
        assert_eq!(slaac.due_at(), Some(Instant::from_millis(30_000)));
        slaac.poll(Instant::from_millis(30_000));
        assert_eq!(slaac.assignment().unwrap().name_servers, [[0; 16]; 2]);
    }

    #[test]
    fn an_advertisement_with_a_broken_option_changes_nothing() {
        let (mut slaac, whole) = (started(), advertisement(0x2001, 10, 10));
        for broken in [whole[..whole.len() - 1].to_vec(), [&whole[..], &[1, 0]].concat()] {
            assert_eq!(slaac.receive(ROUTER, &broken, Instant::ZERO), None);
            assert_eq!(slaac.assignment(), None);
        }
    }
}
