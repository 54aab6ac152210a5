//! The whole component, with the test as its network and its servers.

use bulkhead_ipc::{Discontinuity, Event, Link};
use bulkhead_protocol_net::datagrams::{FromNetwork, ToNetwork};
use bulkhead_settings::Host;

use super::*;

const HOUR: u64 = 3600;

#[derive(Clone, Copy)]
enum Server {
    Silent,
    Right,
    Kisses(&'static [u8; 4]),
    /// Somebody who has not seen the request.
    ForgesDenial,
}

struct Rig {
    sntp: Sntp,
    context: Context,
    network: Channel<FromNetwork, ToNetwork>,
    /// Each listens on the port of its index.
    servers: Vec<Server>,
    /// For each server, the seconds at which it was asked.
    requests: Vec<Vec<u64>>,
}

fn settings(servers: usize) -> Services {
    let server = |port| Destination { host: Host::Address([192, 0, 2, 1].into()), port };
    Services { time_servers: (0..servers as u16).map(server).collect(), ..Services::default() }
}

impl Rig {
    fn new(servers: &[Server], epoch: u16) -> Self {
        let (mut wiring, mut context) = (Wiring::new(0, 1), Context::seeded(0));
        let (ours, theirs) = Link::pair(4096);
        wiring.epoch = epoch;
        wiring.add_link("datagrams", "netstack", 0, theirs);
        wiring.add_link("names", "dns", 0, Link::pair(4096).0);
        wiring.add_link("corrections", "clock", 0, Link::pair(4096).0);
        let mut network = Channel::new(ours);
        let up =
            FromNetwork::Up { name_servers: Default::default(), has_ipv4: true, has_ipv6: false };
        network.send(up, &[]).unwrap();
        let sntp = Sntp::start(&mut wiring, settings(servers.len()), &mut context).unwrap();
        Self {
            sntp,
            context,
            network,
            servers: servers.into(),
            requests: vec![vec![]; servers.len()],
        }
    }

    fn run_until(&mut self, seconds: u64) {
        let end = Instant::from_millis(1000 * seconds);
        loop {
            let wake = self.sntp.poll(&mut self.context);
            self.context.discontinuity = None;
            match (self.answer(), wake) {
                (true, _) | (_, Wake::Now) => {}
                (_, Wake::At(next)) if next <= end => self.context.now = next,
                _ => break,
            }
        }
        self.context.now = end;
    }

    /// Returns whether there was a request.
    fn answer(&mut self) -> bool {
        let Some(Event::Message(ToNetwork::Send { local_port, to }, request)) =
            self.network.receive(&mut self.context.inbox)
        else {
            return false;
        };
        let (index, seconds) = (usize::from(to.port), self.context.now.as_millis() / 1000);
        self.requests[index].push(seconds);
        let (head, code, echo) = match self.servers[index] {
            Server::Silent => return true,
            Server::Right => ([0x24, 1], b"DENY", &request[40..]),
            Server::Kisses(code) => ([0xe4, 0], code, &request[40..]),
            Server::ForgesDenial => ([0xe4, 0], b"DENY", &[0; 8][..]),
        };
        let time = ((4_007_750_400 + seconds) << 32).to_be_bytes();
        let answer = [&head[..], &[0; 10], code, &[0; 8], echo, &time, &time].concat();
        self.network.send(FromNetwork::Received { local_port, from: to }, &answer).unwrap();
        true
    }

    fn intervals(&self, server: usize) -> Vec<u64> {
        self.requests[server].windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

#[test]
fn a_minority_decides_nothing() {
    let far = 3600 * TOLERANCE_NANOS;
    assert_eq!(majority(&mut [5], 1), Some(5));
    assert_eq!(majority(&mut [far, 7, 5], 3), Some(7));
    assert_eq!(majority(&mut [far], 3), None);
    assert_eq!(majority(&mut [far, 5], 2), None);
    assert_eq!(majority(&mut [far, far, 5, 5], 4), None);
}

#[test]
fn a_server_that_gives_no_time_is_asked_ever_less_often() {
    for server in [Server::Silent, Server::ForgesDenial, Server::Kisses(b"INIT")] {
        let mut rig = Rig::new(&[server], 0);
        rig.run_until(HOUR);
        assert_eq!(rig.intervals(0), [20, 36, 68, 132, 260, 516, 1028, 1028]);
    }
}

#[test]
fn a_server_that_denies_access_is_never_asked_again_and_the_others_decide() {
    for code in [b"DENY", b"RSTR"] {
        let mut rig = Rig::new(&[Server::Kisses(code), Server::Right, Server::Right], 0);
        rig.run_until(HOUR);
        assert_eq!((rig.requests[0].len(), rig.requests[1].len()), (1, 4));
        assert_eq!((rig.sntp.counters.denials, rig.sntp.counters.agreements), (1, 4));
    }
}

#[test]
fn denials_do_not_leave_the_time_to_a_minority() {
    let mut rig = Rig::new(&[Server::Kisses(b"DENY"), Server::Kisses(b"DENY"), Server::Right], 0);
    rig.run_until(HOUR);
    assert_eq!(rig.sntp.agreed, None);
}

#[test]
fn each_kiss_of_rate_doubles_the_interval_for_good() {
    let mut rig = Rig::new(&[Server::Kisses(b"RATE")], 0);
    rig.run_until(500);
    assert_eq!(rig.intervals(0), [64, 128, 256]);

    let mut rig = Rig::new(&[Server::Right], 0);
    rig.run_until(1);
    rig.servers[0] = Server::Kisses(b"RATE");
    rig.run_until(1100);
    rig.servers[0] = Server::Right;
    rig.run_until(2 * HOUR);
    assert_eq!(rig.intervals(0), [1024, 2048, 2048, 2048]);
    assert_eq!(rig.sntp.counters.failed_rounds, 1);
}

#[test]
fn a_jump_or_new_settings_bring_the_next_request_forward_but_not_within_16_seconds() {
    let mut rig = Rig::new(&[Server::Right, Server::Right], 0);
    rig.run_until(1);
    rig.context.discontinuity = Some(Discontinuity::ClockJump);
    rig.run_until(2);
    assert_eq!(rig.sntp.agreed, None);
    rig.run_until(17);
    rig.sntp.reconfigure(settings(1), Delivery::default(), &mut rig.context).unwrap();
    rig.run_until(100);
    assert_eq!(rig.requests[0], [0, 16, 32]);
}

#[test]
fn a_restart_does_not_shorten_the_interval() {
    let mut rig = Rig::new(&[Server::Right], 1);
    rig.run_until(100);
    assert_eq!(rig.requests[0], [16]);
}

#[test]
fn an_agreement_does_not_outlive_a_failed_round() {
    let mut rig = Rig::new(&[Server::Right], 0);
    rig.run_until(1);
    assert!(rig.sntp.agreed.is_some());
    rig.servers[0] = Server::Silent;
    rig.run_until(HOUR);
    assert_eq!(rig.sntp.agreed, None);
}
