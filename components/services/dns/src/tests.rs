//! The whole component, with the test as its network, its servers and its client.

use std::net::{IpAddr, SocketAddr};

use bulkhead_harness::{Host, connect};
use bulkhead_ipc::{Inbox, Instant, Protocol};
use bulkhead_protocol_net::datagrams::ToNetwork;
use bulkhead_protocol_net::names::Addresses;

use super::*;
use crate::message::{Answer, Kind, Question};

const NAME: &str = "Hub.example";
const SERVERS: [[u8; 4]; 2] = [[192, 0, 2, 53], [192, 0, 2, 54]];
const HUB: [u8; 4] = [10, 0, 0, 1];
const HUB6: [u8; 16] = [0x20; 16];
const ASKED: &[u8] = b"\xc0\x0c";
const OTHER: &[u8] = b"\x01a\xc0\x10";
const OK: u16 = 0x8180;

fn record(owner: &[u8], kind: u16, seconds: u32, data: &[u8]) -> Vec<u8> {
    let [kind, class, length] = [kind, 1, data.len() as u16].map(u16::to_be_bytes);
    [owner, &kind, &class, &seconds.to_be_bytes(), &length, data].concat()
}

fn soa(seconds: u32, minimum: u32) -> Vec<u8> {
    record(b"\0", 6, seconds, &[&[0; 18][..], &minimum.to_be_bytes()].concat())
}

fn reply(query: &[u8], flags: u16, answers: &[Vec<u8>], authorities: &[Vec<u8>]) -> Vec<u8> {
    let head = [flags, 1, answers.len() as u16, authorities.len() as u16, 0].map(u16::to_be_bytes);
    let question = &query[12..12 + NAME.len() + 6];
    [&query[..2], head.as_flattened(), question, &answers.concat(), &authorities.concat()].concat()
}

const QUESTION: Question = Question { id: 0x0709, name: NAME, kind: Kind::A };

fn parse(flags: u16, answers: &[Vec<u8>]) -> Option<Answer> {
    QUESTION.answer(&reply(&QUESTION.encode(false), flags, answers, &[]))
}

#[test]
fn only_a_whole_answer_to_the_question_counts() {
    let answers = [record(OTHER, 1, 300, &HUB), record(ASKED, 5, 60, OTHER)];
    let whole = reply(&QUESTION.encode(false), OK, &answers, &[]);
    let found = Answer::Found { addresses: vec![HUB.into()], seconds: 60 };
    assert_eq!(QUESTION.answer(&whole), Some(found));
    (0..whole.len()).for_each(|end| assert_eq!(QUESTION.answer(&whole[..end]), None));
    for other in [
        Question { id: 0x0708, ..QUESTION },
        Question { name: "pub.example", ..QUESTION },
        Question { kind: Kind::Aaaa, ..QUESTION },
    ] {
        assert_eq!(other.answer(&whole), None);
    }
    assert_eq!(QUESTION.answer(&QUESTION.encode(false)), None);
}

#[test]
fn addresses_of_a_name_that_no_alias_leads_to_are_not_used() {
    let absent = Answer::Absent { error: LookupError::NoAddress, seconds: 0 };
    assert_eq!(parse(OK, &[record(OTHER, 1, 60, &HUB)]), Some(absent));
}

#[test]
fn circles_of_aliases_and_of_pointers_end() {
    let circle = [record(ASKED, 5, 60, OTHER), record(OTHER, 5, 60, ASKED)];
    assert_eq!(parse(OK, &circle), Some(Answer::Failed(LookupError::ServerFailure)));
    let here = 12 + NAME.len() as u8 + 6;
    for owner in [&[0xc0, here][..], &[1, b'a', 0xc0, here], &[0xc0, here + 2], &[0xc0, 0]] {
        assert_eq!(parse(OK, &[record(owner, 1, 60, &HUB)]), None);
    }
}

#[test]
fn a_referral_denies_nothing() {
    assert_eq!(parse(0x8100, &[]), Some(Answer::Failed(LookupError::ServerFailure)));
}

#[test]
fn an_ipv6_address_cannot_pose_as_one_of_ipv4() {
    let question = Question { kind: Kind::Aaaa, ..QUESTION };
    let mapped = std::net::Ipv4Addr::from(HUB).to_ipv6_mapped().octets();
    let bytes = reply(&question.encode(false), OK, &[record(ASKED, 28, 60, &mapped)], &[]);
    assert!(matches!(question.answer(&bytes), Some(Answer::Absent { .. })));
}

struct Query {
    local_port: u16,
    server: SocketAddr,
    bytes: Vec<u8>,
}

struct Rig {
    host: Host<Dns>,
    network: Channel<FromNetwork, ToNetwork>,
    netstack: Channel<Silence, Vouched>,
    client: Channel<ToDns, FromDns>,
}

fn take<Tx: Protocol, Rx: Protocol>(channel: &mut Channel<Tx, Rx>) -> Vec<(Rx, Vec<u8>)> {
    let (mut inbox, mut messages) = (Inbox::default(), Vec::new());
    while let Some(Event::Message(message, tail)) = channel.receive(&mut inbox) {
        messages.push((message, tail.to_vec()));
    }
    messages
}

fn part(name_servers: &[IpAddr]) -> DnsPart {
    DnsPart { names: vec![NAME.into()], name_servers: name_servers.into() }
}

impl Rig {
    fn new(has_ipv6: bool) -> Self {
        let mut wiring = Wiring::new(0, 1);
        let mut network = Channel::new(connect(&mut wiring, "datagrams", 4));
        let netstack = Channel::new(connect(&mut wiring, "addresses", 4));
        let client = Channel::new(connect(&mut wiring, "names", 4));
        let name_servers = SERVERS.into_iter().map(IpAddr::from).collect();
        network.send(FromNetwork::Up { name_servers, has_ipv4: true, has_ipv6 }, &[]).unwrap();
        let host = Host::start(wiring, part(&[]), Context::seeded(0), 1 << 20);
        Self { host, network, netstack, client }
    }

    fn wait_ms(&mut self, millis: u64) {
        let end = self.host.context.now + Duration::from_millis(millis);
        loop {
            match self.host.poll() {
                Wake::Now => {}
                Wake::At(at) if at <= end => self.host.context.now = at,
                Wake::At(_) | Wake::OnEvent => break,
            }
        }
        self.host.context.now = end;
    }

    fn queries(&mut self) -> Vec<Query> {
        self.wait_ms(0);
        let query = |(ToNetwork::Send { local_port, to }, bytes)| Query {
            local_port,
            server: to.into(),
            bytes,
        };
        take(&mut self.network).into_iter().map(query).collect()
    }

    fn resolve(&mut self) -> Vec<Query> {
        self.client.send(ToDns::Resolve, NAME.as_bytes()).unwrap();
        self.queries()
    }

    fn receive(&mut self, query: &Query, bytes: &[u8]) {
        let (local_port, from) = (query.local_port, query.server.into());
        self.network.send(FromNetwork::Received { local_port, from }, bytes).unwrap();
        self.wait_ms(0);
    }

    fn find(&mut self, query: &Query, seconds: u32) {
        self.receive(query, &reply(&query.bytes, OK, &[record(ASKED, 1, seconds, &HUB)], &[]));
    }

    /// The one answer that the client has got, and for how many seconds it holds.
    #[track_caller]
    fn answer(&mut self) -> (Result<Vec<IpAddr>, LookupError>, u64) {
        let [(answer, _)] = take(&mut self.client).try_into().unwrap();
        let left = |expires: Instant| expires.since(self.host.context.now).as_secs();
        match answer {
            FromDns::Found { addresses, expires } => {
                (Ok(addresses.iter().collect()), left(expires))
            }
            FromDns::Failed { error, expires } => (Err(error), left(expires)),
        }
    }
}

#[test]
fn an_answer_is_cached_for_its_time_to_live_within_bounds() {
    for (seconds, kept) in [(0, 30), (600, 600), (1 << 30, 86_400), (1 << 31, 30)] {
        let mut rig = Rig::new(false);
        assert!(rig.queries().is_empty());
        let query = rig.resolve().remove(0);
        rig.find(&query, seconds);
        assert_eq!(rig.answer(), (Ok(vec![HUB.into()]), kept));
        rig.wait_ms(1000 * kept - 1);
        assert!(rig.resolve().is_empty() && rig.answer().0.is_ok());
        rig.wait_ms(1);
        assert_eq!(rig.resolve().len(), 1);
    }
}

#[test]
fn the_netstack_is_told_with_every_answer() {
    let mut rig = Rig::new(false);
    let query = rig.resolve().remove(0);
    rig.find(&query, 60);
    rig.resolve();
    let told = (Vouched::Addresses { addresses: Addresses::from_iter([HUB.into()]) }, NAME.into());
    assert_eq!(take(&mut rig.netstack), [told.clone(), told]);
}

#[test]
fn a_name_outside_the_settings_is_refused_and_nothing_is_sent() {
    let mut rig = Rig::new(false);
    rig.client.send(ToDns::Resolve, b"secret.hub.example").unwrap();
    assert!(rig.queries().is_empty());
    assert_eq!(rig.answer().0, Err(LookupError::NotInSettings));

    rig.host.reconfigure(DnsPart::default(), Delivery::default());
    assert!(rig.resolve().is_empty());
    assert_eq!(rig.answer().0, Err(LookupError::NotInSettings));
}

#[test]
fn the_absence_of_a_name_is_cached_as_its_zone_says_within_bounds() {
    for (zone, kept) in [(vec![], 5), (vec![soa(90, 40)], 40), (vec![soa(9000, 9000)], 300)] {
        let mut rig = Rig::new(false);
        let query = rig.resolve().remove(0);
        rig.receive(&query, &reply(&query.bytes, OK | 3, &[], &zone));
        assert_eq!(rig.answer(), (Err(LookupError::NoSuchName), kept));
        assert!(rig.resolve().is_empty());
    }
}

#[test]
fn silent_servers_are_asked_in_turn_from_fresh_ports_with_fresh_ids() {
    let mut rig = Rig::new(false);
    let mut queries = rig.resolve();
    rig.wait_ms(10_000);
    queries.extend(rig.queries());
    let asked = Vec::from_iter(queries.iter().map(|query| query.server.ip()));
    assert_eq!(asked, [0, 1, 0, 1, 0].map(|index| IpAddr::from(SERVERS[index])));
    for pair in queries.windows(2) {
        assert!(pair[0].local_port != pair[1].local_port && pair[0].bytes != pair[1].bytes);
    }
    assert_eq!(rig.answer().0, Err(LookupError::Unanswered));
}

#[test]
fn a_failing_server_is_passed_over_at_once_and_the_next_is_then_preferred() {
    let mut rig = Rig::new(false);
    let first = rig.resolve().remove(0);
    rig.receive(&first, &reply(&first.bytes, OK | 2, &[], &[]));
    let second = rig.queries().remove(0);
    rig.find(&second, 30);
    assert!(rig.answer().0.is_ok());
    rig.wait_ms(30_000);
    assert_eq!(rig.resolve()[0].server.ip(), IpAddr::from(SERVERS[1]));
}

#[test]
fn forged_answers_neither_count_nor_end_the_wait_for_the_real_one() {
    let mut rig = Rig::new(false);
    let query = rig.resolve().remove(0);
    let forged = reply(&query.bytes, OK, &[record(ASKED, 1, 60, &[10, 6, 6, 6])], &[]);
    let like = |local_port, server| Query { local_port, server, bytes: Vec::new() };
    rig.receive(&like(query.local_port ^ 1, query.server), &forged);
    rig.receive(&like(query.local_port, (SERVERS[1], 53).into()), &forged);
    rig.receive(&query, &[&[forged[0] ^ 1], &forged[1..]].concat());
    rig.wait_ms(2500);
    rig.find(&query, 60);
    assert_eq!((rig.answer().0, rig.host.counter("ignored_answers")), (Ok(vec![HUB.into()]), 3));
}

#[test]
fn after_a_truncated_answer_it_asks_for_a_longer_one() {
    let mut rig = Rig::new(false);
    let first = rig.resolve().remove(0);
    rig.receive(&first, &reply(&first.bytes, OK | 0x200, &[], &[]));
    let second = rig.queries().remove(0);
    assert_eq!(second.bytes[first.bytes.len()..], [0, 0, 41, 0x04, 0xd0, 0, 0, 0, 0, 0, 0]);
    let cut = reply(&second.bytes, OK | 0x200, &[record(ASKED, 1, 60, &HUB), ASKED.into()], &[]);
    rig.receive(&second, &cut);
    assert_eq!(rig.answer().0, Ok(vec![HUB.into()]));
}

#[test]
fn both_versions_of_ip_alternate_and_one_that_is_never_answered_delays_little() {
    let mut rig = Rig::new(true);
    let queries = rig.resolve();
    let two = [record(ASKED, 1, 30, &HUB), record(ASKED, 1, 30, &[10, 0, 0, 2])];
    rig.receive(&queries[1], &reply(&queries[1].bytes, OK, &[record(ASKED, 28, 99, &HUB6)], &[]));
    rig.receive(&queries[0], &reply(&queries[0].bytes, OK, &two, &[]));
    assert_eq!(rig.answer(), (Ok(vec![HUB.into(), HUB6.into(), [10, 0, 0, 2].into()]), 30));

    rig.wait_ms(30_000);
    let query = rig.resolve().remove(0);
    rig.find(&query, 60);
    rig.wait_ms(500);
    assert_eq!(rig.answer().0, Ok(vec![HUB.into()]));
}

#[test]
fn one_lost_answer_does_not_hide_a_version_of_ip_for_the_others_time_to_live() {
    let mut rig = Rig::new(true);
    let find_ipv6 = |rig: &mut Rig, query: &Query| {
        rig.receive(query, &reply(&query.bytes, OK, &[record(ASKED, 28, 3600, &HUB6)], &[]));
    };
    let queries = rig.resolve();
    find_ipv6(&mut rig, &queries[1]);
    rig.wait_ms(500);
    assert_eq!(rig.answer(), (Ok(vec![HUB6.into()]), 30));

    rig.wait_ms(30_000);
    let queries = rig.resolve();
    find_ipv6(&mut rig, &queries[1]);
    rig.find(&queries[0], 3600);
    assert_eq!(rig.answer(), (Ok(vec![HUB.into(), HUB6.into()]), 3600));
}

#[test]
fn old_addresses_serve_for_a_day_while_no_server_answers() {
    let mut rig = Rig::new(false);
    let query = rig.resolve().remove(0);
    rig.find(&query, 60);
    assert!(rig.answer().0.is_ok());
    for expected in [Ok(vec![HUB.into()]), Err(LookupError::Unanswered)] {
        rig.wait_ms(50_000_000);
        rig.resolve();
        rig.wait_ms(10_000);
        assert_eq!(rig.answer().0, expected);
    }
}

#[test]
fn servers_in_the_settings_replace_those_of_the_network() {
    let (mut rig, own) = (Rig::new(false), IpAddr::from([10, 0, 0, 53]));
    rig.host.reconfigure(part(&[own]), Delivery::default());
    let mut queries = rig.resolve();
    rig.wait_ms(10_000);
    queries.extend(rig.queries());
    assert_eq!(Vec::from_iter(queries.iter().map(|query| query.server.ip())), [own; 3]);
    assert_eq!(rig.answer().0, Err(LookupError::Unanswered));

    rig.host.reconfigure(part(&[HUB6.into()]), Delivery::default());
    assert!(rig.resolve().is_empty());
    assert_eq!(rig.answer().0, Err(LookupError::NoNameServer));
}
