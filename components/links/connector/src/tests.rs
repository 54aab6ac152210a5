//! The whole component and the links' real library, with the test as netstack, `dns` and tls-client.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bulkhead_harness::{Host, connect, restart_peer};
use bulkhead_ipc::{Inbox, Instant, Link, Peer, Protocol};
use bulkhead_outbound::{Cause, Outbound, State};
use bulkhead_protocol_net::connections::{Reason, StreamId, ToTcp, WINDOW_BYTES};
use bulkhead_protocol_net::names::{FromDns, LookupError, ToDns};
use bulkhead_protocol_net::outbound::{FromConnector, ToConnector};
use bulkhead_protocol_net::tls::Suite;
use bulkhead_protocol_net::tls_client::{Answer, ClientCertificate, Request};
use bulkhead_settings::{self as settings, Destination, LinkKind, Permit};

use super::*;

/// The instances. The spare has no link, and the test speaks the protocol itself for the last.
const PLAIN: usize = 0;
const NAMED: usize = 1;
const SECURE: usize = 2;
const SPARE: usize = 3;
const RAW: usize = 4;

const NAME: &str = "hub.example";

fn address(host: u8) -> IpAddr {
    [10, 0, 0, host].into()
}

fn part() -> ConnectorPart {
    let link = |number: usize, host, has_tls| {
        let permit = Permit { destination: Destination { host, port: 80 }, has_tls };
        (LinkInstance { kind: LinkKind::Http, number: number as u8 }, vec![permit])
    };
    let permits = vec![
        link(PLAIN, settings::Host::Address(address(1)), false),
        link(NAMED, settings::Host::Name(NAME.into()), false),
        link(SECURE, settings::Host::Address(address(2)), true),
        link(RAW, settings::Host::Address(address(3)), true),
    ];
    ConnectorPart { permits }
}

fn take<Tx: Protocol, Rx: Protocol>(channel: &mut Channel<Tx, Rx>) -> Vec<(Rx, Vec<u8>)> {
    let (mut inbox, mut messages) = (Inbox::default(), Vec::new());
    while let Some(Event::Message(message, tail)) = channel.receive(&mut inbox) {
        messages.push((message, tail.to_vec()));
    }
    messages
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

struct Rig {
    host: Host<Connector>,
    links: Vec<Outbound>,
    raw: Channel<ToConnector, FromConnector>,
    context: Context,
    netstack: Channel<FromTcp, ToTcp>,
    dns: Channel<FromDns, ToDns>,
    tls_client: Channel<Answer, Request>,
}

impl Rig {
    fn new() -> Self {
        let mut wiring = Wiring::new(0, 1);
        let mut ends = Vec::from_iter((0..=RAW).map(|number| {
            let (near, far) = Link::pair(32 << 10);
            let (name, program) = (format!("export-http.{number}"), "export-http".into());
            wiring.add_link_to("outbound", Peer { name, program, core: 0 }, near);
            far
        }));
        Self {
            raw: Channel::new(ends.pop().unwrap()),
            links: ends.into_iter().map(Outbound::on).collect(),
            context: Context::seeded(0),
            netstack: Channel::new(connect(&mut wiring, "connections", 64)),
            dns: Channel::new(connect(&mut wiring, "names", 4)),
            tls_client: Channel::new(connect(&mut wiring, "handshakes", 40)),
            host: Host::start(wiring, part(), Context::seeded(0), 2 << 20),
        }
    }

    /// The connector is polled only when the image would poll it.
    fn settle(&mut self) {
        for _ in 0..1000 {
            for link in &mut self.links {
                link.poll(&mut self.context);
                link.flush();
            }
            if !self.host.step(self.host.context.now) {
                return;
            }
        }
        panic!("the connector spins");
    }

    fn wait(&mut self, duration: Duration) {
        self.host.context.now += duration;
        self.settle();
    }

    fn tcp(&mut self) -> Vec<(ToTcp, Vec<u8>)> {
        self.settle();
        take(&mut self.netstack)
    }

    fn tell(&mut self, message: FromTcp, tail: &[u8]) {
        self.netstack.send(message, tail).unwrap();
        self.settle();
    }

    /// The last thing that the netstack was asked for.
    #[track_caller]
    fn connecting(&mut self) -> (StreamId, IpAddr) {
        let Some((ToTcp::Connect { stream, to, .. }, _)) = self.tcp().pop() else { panic!() };
        (stream, SocketAddr::from(to).ip())
    }

    fn open(&mut self, link: usize) -> StreamId {
        self.links[link].open(0);
        let (stream, _) = self.connecting();
        self.tell(FromTcp::Connected { stream }, &[]);
        stream
    }

    fn resolve(&mut self, hosts: &[u8]) {
        self.resolve_destination(0, hosts);
    }

    fn resolve_destination(&mut self, destination: u8, hosts: &[u8]) {
        self.links[NAMED].open(destination);
        self.settle();
        assert_eq!(take(&mut self.dns), [(ToDns::Resolve, NAME.into())]);
        let addresses = hosts.iter().map(|&host| address(host)).collect();
        self.dns
            .send(FromDns::Found { addresses, expires: Instant::ZERO }, NAME.as_bytes())
            .unwrap();
    }

    /// Ends the handshake with one secret for both directions, so that an echo is a valid server.
    fn shake_hands(&mut self) {
        self.settle();
        let Some((Request::Begin { slot, serial, .. }, _)) = take(&mut self.tls_client).pop()
        else {
            panic!("no handshake has begun")
        };
        let established = Answer::Established {
            slot,
            serial,
            certificate: ClientCertificate::NotRequested,
            suite: Suite::Aes128GcmSha256,
            client_sequence: 0,
            server_sequence: 0,
        };
        self.tls_client.send(established, &[7; 64]).unwrap();
        self.settle();
    }

    /// The link writes `bytes`, and a server returns all that TCP carries. Gives what the link reads.
    fn echo(&mut self, link: usize, stream: StreamId, bytes: &[u8]) -> Vec<u8> {
        let (mut written, mut read, mut held) = (0, Vec::new(), Vec::new());
        let mut window_bytes = WINDOW_BYTES as usize;
        for _ in 0..200 {
            written += self.links[link].write(&bytes[written..]);
            for (message, tail) in self.tcp() {
                match message {
                    ToTcp::Credit { bytes, .. } => window_bytes += bytes as usize,
                    ToTcp::Data { .. } => {
                        self.tell(FromTcp::Credit { stream, bytes: 2 * tail.len() as u32 }, &[]);
                        held.extend(tail);
                    }
                    ToTcp::Connect { .. } | ToTcp::Close { .. } => panic!("{message:?}"),
                }
            }
            let length = held.len().min(window_bytes).min(10_000);
            self.tell(FromTcp::Data { stream }, &Vec::from_iter(held.drain(..length)));
            window_bytes -= length;
            let received = self.links[link].received().to_vec();
            self.links[link].consume(received.len());
            read.extend(received);
        }
        read
    }

    #[track_caller]
    fn failure(&mut self, link: usize) -> (Cause, String) {
        self.settle();
        let State::Ended(failure) = self.links[link].state() else { panic!("it has not ended") };
        (failure.cause, failure.to_string())
    }
}

#[test]
fn a_long_stream_passes_whole_in_both_directions_with_and_without_tls() {
    let (mut rig, bytes) = (Rig::new(), pattern(500_000));
    let stream = rig.open(PLAIN);
    assert!(rig.echo(PLAIN, stream, &bytes) == bytes);
    rig.tcp();
    let stream = rig.open(SECURE);
    assert_eq!(rig.links[SECURE].state(), &State::Opening);
    rig.shake_hands();
    assert!(rig.echo(SECURE, stream, &bytes) == bytes);
}

#[test]
fn a_link_reaches_only_its_own_destinations() {
    let mut rig = Rig::new();
    rig.links[PLAIN].open(1);
    rig.links[SPARE].open(0);
    assert!(rig.tcp().is_empty());
    assert_eq!([rig.failure(PLAIN).0, rig.failure(SPARE).0], [Cause::Forbidden; 2]);
}

#[test]
fn a_name_that_is_too_long_for_a_ring_is_refused() {
    let (mut rig, mut changed) = (Rig::new(), part());
    changed.permits[NAMED].1[0].destination.host = settings::Host::Name("a".repeat(20_000));
    rig.host.reconfigure(changed, Delivery::default());
    rig.links[NAMED].open(0);
    assert_eq!(rig.failure(NAMED).0, Cause::Forbidden);
}

#[test]
fn a_link_cannot_write_in_the_clear_to_a_destination_with_tls() {
    let mut rig = Rig::new();
    rig.raw
        .send(ToConnector::Open { stream: 1, destination: 0, after_greeting: true }, &[])
        .unwrap();
    let (stream, _) = rig.connecting();
    rig.tell(FromTcp::Connected { stream }, &[]);
    assert_eq!(take(&mut rig.raw), [(FromConnector::Greeting { stream: 1 }, vec![])]);
    rig.raw.send(ToConnector::Data { stream: 1 }, b"password").unwrap();
    assert_eq!(rig.tcp(), [(ToTcp::Close { stream, ending: Ending::Abort }, vec![])]);
}

#[test]
fn nothing_that_came_with_a_greeting_is_read_after_tls_has_begun() {
    let mut rig = Rig::new();
    rig.links[SECURE].open_after_greeting(0);
    let (stream, _) = rig.connecting();
    rig.tell(FromTcp::Connected { stream }, &[]);
    rig.tell(FromTcp::Data { stream }, b"INFO\r\ninjected");
    assert_eq!(rig.links[SECURE].received(), b"INFO\r\ninjected");
    rig.links[SECURE].start_tls();
    rig.shake_hands();
    assert_eq!(rig.echo(SECURE, stream, b"sealed"), b"sealed");
}

#[test]
fn tcps_end_does_not_pass_for_the_end_of_tls() {
    let mut rig = Rig::new();
    let stream = rig.open(SECURE);
    rig.shake_hands();
    rig.tell(FromTcp::Ended { stream, reason: Reason::Finished }, &[]);
    let words = "10.0.0.2:80 closed the connection without ending TLS";
    assert_eq!(rig.failure(SECURE), (Cause::Reset, words.into()));
}

#[test]
fn a_names_addresses_are_tried_in_turn_and_the_one_that_worked_is_tried_first() {
    let mut rig = Rig::new();
    rig.resolve(&[7, 8, 9]);
    let (stream, first) = rig.connecting();
    rig.tell(FromTcp::Ended { stream, reason: Reason::Refused }, &[]);
    let (_, second) = rig.connecting();
    rig.wait(Duration::from_secs(5));
    let (stream, third) = rig.connecting();
    assert_eq!([first, second, third], [7, 8, 9].map(address));
    rig.tell(FromTcp::Connected { stream }, &[]);
    assert!(rig.links[NAMED].is_open());
    rig.tell(FromTcp::Data { stream }, b"answer");
    rig.resolve(&[7, 8, 9]);
    assert_eq!(rig.connecting().1, address(9));
}

#[test]
fn an_address_that_takes_the_connection_and_says_nothing_is_tried_last() {
    let mut rig = Rig::new();
    let connect = |rig: &mut Rig| {
        rig.resolve(&[7, 8, 9]);
        let (stream, address) = rig.connecting();
        rig.tell(FromTcp::Connected { stream }, &[]);
        (stream, address)
    };
    let (_, hangs) = connect(&mut rig);
    let (stream, closes) = connect(&mut rig);
    rig.tell(FromTcp::Ended { stream, reason: Reason::Finished }, &[]);
    let (_, third) = connect(&mut rig);
    assert_eq!([hangs, closes, third], [7, 8, 9].map(address));
}

#[test]
fn each_destination_of_a_link_comes_to_all_of_its_addresses() {
    let (mut rig, mut changed) = (Rig::new(), part());
    let (_, permits) = &mut changed.permits[NAMED];
    permits[0].has_tls = true;
    permits.push(permits[0].clone());
    permits[1].destination.port = 81;
    rig.host.reconfigure(changed, Delivery::default());
    let tried = [0, 1, 0, 1].map(|destination| {
        rig.resolve_destination(destination, &[7, 8]);
        let (stream, address) = rig.connecting();
        rig.tell(FromTcp::Connected { stream }, &[]);
        let Some((Request::Begin { slot, serial, .. }, _)) = take(&mut rig.tls_client).pop() else {
            panic!("no handshake has begun")
        };
        rig.tls_client.send(Answer::Failed { slot, serial, sentence_bytes: 2 }, b"no").unwrap();
        assert_eq!(rig.failure(NAMED).0, Cause::Tls);
        address
    });
    assert_eq!(tried, [7, 7, 8, 8].map(address));
}

#[test]
fn failures_are_told_in_plain_words() {
    let mut rig = Rig::new();
    rig.resolve(&[7, 8]);
    for reason in [Reason::Refused, Reason::Unanswered] {
        let (stream, _) = rig.connecting();
        rig.tell(FromTcp::Ended { stream, reason }, &[]);
    }
    let words = "hub.example:80 (10.0.0.7) refused the connection (all 2 addresses have failed)";
    assert_eq!(rig.failure(NAMED), (Cause::Refused, words.into()));

    rig.links[NAMED].open(0);
    rig.settle();
    let failed = FromDns::Failed { error: LookupError::Unanswered, expires: Instant::ZERO };
    rig.dns.send(failed, NAME.as_bytes()).unwrap();
    let words = "cannot find hub.example: no name server answers";
    assert_eq!(rig.failure(NAMED), (Cause::Unresolved, words.into()));
}

#[test]
fn all_that_came_before_the_end_is_delivered_to_a_slow_link() {
    let (mut rig, bytes) = (Rig::new(), pattern(80_000));
    let stream = rig.open(PLAIN);
    bytes.chunks(8000).for_each(|piece| rig.tell(FromTcp::Data { stream }, piece));
    rig.tell(FromTcp::Ended { stream, reason: Reason::Finished }, &[]);
    assert!(rig.links[PLAIN].is_open());
    rig.links[PLAIN].consume(40_000);
    assert_eq!(rig.failure(PLAIN).0, Cause::Closed);
    assert!(rig.links[PLAIN].received() == &bytes[40_000..]);
}

#[test]
fn a_link_whose_server_reads_nothing_holds_up_no_other() {
    let (mut rig, bytes) = (Rig::new(), pattern(200_000));
    rig.open(PLAIN);
    while rig.links[PLAIN].write(&bytes) > 0 {
        rig.settle();
    }
    rig.resolve(&[7]);
    let (stream, _) = rig.connecting();
    rig.tell(FromTcp::Connected { stream }, &[]);
    assert!(rig.echo(NAMED, stream, &bytes) == bytes);
}

#[test]
fn last_words_go_out_before_the_close_even_if_a_new_stream_follows_at_once() {
    let mut rig = Rig::new();
    let stream = rig.open(PLAIN);
    assert!(rig.links[PLAIN].write_all(&[b"bye"]));
    rig.links[PLAIN].close();
    rig.links[PLAIN].flush();
    rig.links[PLAIN].open(0);
    let close = (ToTcp::Close { stream, ending: Ending::Graceful }, vec![]);
    assert_eq!(rig.tcp()[..2], [(ToTcp::Data { stream }, b"bye".into()), close]);
}

#[test]
fn a_destination_that_apply_removes_is_closed_and_the_others_stay() {
    let mut rig = Rig::new();
    let stream = rig.open(PLAIN);
    rig.open(SECURE);
    rig.shake_hands();
    let mut changed = part();
    changed.permits[PLAIN].1[0].destination.port = 81;
    rig.host.reconfigure(changed, Delivery::default());
    assert_eq!(rig.tcp(), [(ToTcp::Close { stream, ending: Ending::Abort }, vec![])]);
    assert_eq!(rig.failure(PLAIN).0, Cause::Forbidden);
    assert!(rig.links[SECURE].is_open());
}

#[test]
fn restarts_of_its_peers_leave_nothing_waiting() {
    let mut rig = Rig::new();
    rig.links[NAMED].open(0);
    rig.settle();
    restart_peer(&mut rig.dns);
    rig.settle();
    assert_eq!(take(&mut rig.dns), [(ToDns::Resolve, NAME.into())]);

    rig.raw
        .send(ToConnector::Open { stream: 1, destination: 0, after_greeting: true }, &[])
        .unwrap();
    let (stream, _) = rig.connecting();
    restart_peer(&mut rig.raw);
    assert_eq!(rig.tcp(), [(ToTcp::Close { stream, ending: Ending::Abort }, vec![])]);

    rig.open(PLAIN);
    restart_peer(&mut rig.netstack);
    assert_eq!(rig.failure(PLAIN).0, Cause::Interrupted);
    assert_eq!(rig.host.counter("streams"), 0);
}

#[test]
fn a_link_opens_at_most_a_hundred_streams_a_second() {
    let (mut rig, mut connects) = (Rig::new(), 0);
    for _ in 0..1000 {
        rig.links[PLAIN].open(0);
        rig.wait(Duration::from_millis(1));
        connects += rig.tcp().iter().filter(|(it, _)| matches!(it, ToTcp::Connect { .. })).count();
    }
    assert!((100..=111).contains(&connects), "{connects}");
}
