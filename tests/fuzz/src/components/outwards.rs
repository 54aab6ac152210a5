//! Seeds for the components on a link's way out: a name is found, and a connection is opened and used.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::addressing::{Assignment, FromDhcp};
use bulkhead_protocol_net::connections::{FromTcp, StreamId, ToTcp};
use bulkhead_protocol_net::datagrams::{FromNetwork, ToNetwork};
use bulkhead_protocol_net::frames::{FromDriver, ToDriver};
use bulkhead_protocol_net::names::{Addresses, FromDns, ToDns, Vouched};
use bulkhead_protocol_net::outbound::{FromConnector, ToConnector};
use bulkhead_protocol_net::stream::Ending;
use bulkhead_protocol_net::tls::Suite;
use bulkhead_protocol_net::tls_client::{Answer, ClientCertificate};
use bulkhead_settings::{Endpoint, Host, HttpExport, Link, LinkProtocol, LinkTls, Links, Settings};
use bulkhead_simulator::checksums::mend_frame;
use bulkhead_simulator::devices::MAC;
use bulkhead_simulator::scenario::name_server;
use bulkhead_simulator::scenario::router::{BROKER, HOST, HOST_MAC, SERVER};
use bulkhead_simulator::site::SITE;

use super::servers::{apply, send};
use super::{Setting, perform};
use crate::script::{Script, Step};

const NAME: &str = "alias.test";
const PORT: u16 = 80;
const TCP_AT: usize = 34;

fn moment() -> Step {
    Step::wait(Duration::from_millis(100))
}

fn server() -> Addresses {
    Addresses::from_iter([IpAddr::from(SERVER)])
}

/// The script with which the target gets settings with one link.
fn begin(setting: &Setting, has_tls: bool) -> Script {
    let endpoint = Endpoint::new(Host::Name(NAME.into()), PORT, "/");
    let link = Link::new("hook", endpoint, LinkProtocol::Http(HttpExport::new(Vec::new())));
    let tls = LinkTls { authorities: 0, server_name: None, alpn: None, client: None };
    let link = Link { tls: has_tls.then_some(tls), ..link };
    let links = Links { all: vec![link], authorities: Vec::new() };
    let settings = Settings { links, ..SITE.settings.clone() };
    Script { variant: 0, steps: vec![moment(), apply(setting, &settings), moment()] }
}

pub fn for_dns() -> Script {
    let setting = Setting::new("dns", 0);
    let (mut script, netstack) = (begin(&setting, false), setting.place("datagrams"));
    let name_servers = Addresses::from_iter([IpAddr::from(HOST)]);
    script.steps.extend([
        send(netstack, &FromNetwork::Up { name_servers, has_ipv4: true, has_ipv6: true }, &[]),
        send(setting.place("names"), &ToDns::Resolve, NAME.as_bytes()),
        moment(),
    ]);
    // Each performance draws the same ports and ids.
    for (_, ToNetwork::Send { local_port, to }, query) in
        perform("dns", &script).messages("datagrams", false)
    {
        let answer = name_server::answer(query, SERVER, BROKER).expect("it knows the name");
        script.steps.push(send(netstack, &FromNetwork::Received { local_port, from: to }, &answer));
    }
    script.steps.push(moment());
    let performance = perform("dns", &script);
    let mut answers = performance.messages("names", false);
    let is_found = answers.any(|(_, it, _)| matches!(it, FromDns::Found { .. }));
    assert!(is_found, "the seed finds no address");
    script
}

pub fn for_netstack() -> Script {
    let setting = Setting::new("netstack", 0);
    let [driver, connector] = ["frames", "connections"].map(|channel| setting.place(channel));
    let assignment = Assignment {
        address: BROKER.octets(),
        prefix_length: 24,
        gateway: HOST.octets(),
        mtu: Assignment::ETHERNET_MTU,
        routes: Assignment::NO_ROUTES,
        name_servers: Default::default(),
    };
    let arp =
        [&[8, 6, 0, 1, 8, 0, 6, 4, 0, 2][..], &HOST_MAC, &HOST.octets(), &MAC, &BROKER.octets()];
    let (stream, to) = (StreamId { slot: 0, number: 1 }, SocketAddr::from((SERVER, PORT)).into());
    let mut script = begin(&setting, false);
    script.steps.extend([
        send(driver, &FromDriver::Up { mac: MAC }, &[]),
        send(
            setting.place("addressing"),
            &FromDhcp::Assign { assignment, expires: Instant::ZERO },
            &[],
        ),
        send(
            setting.place("addresses"),
            &Vouched::Addresses { addresses: server() },
            NAME.as_bytes(),
        ),
        send(connector, &ToTcp::Connect { stream, to, has_tls: false }, NAME.as_bytes()),
        moment(),
        send(driver, &FromDriver::Frame, &[&MAC[..], &HOST_MAC, &arp.concat()].concat()),
        moment(),
    ]);
    let performance = perform("netstack", &script);
    let frames = performance.messages::<ToDriver>("frames", false).map(|(.., frame)| frame);
    let syn = frames.last().expect("it sends a SYN");
    let first = u32::from_be_bytes(*syn[TCP_AT + 4..].first_chunk().expect("it is TCP"));
    let segment = |flags: u8, seq: u32, acknowledged: u32, payload: &[u8]| {
        let numbers = [seq, first.wrapping_add(1 + acknowledged)].map(u32::to_be_bytes);
        let ip = [8, 0, 0x45, 0, 0, 40 + payload.len() as u8, 0, 0, 0, 0, 64, 6, 0, 0];
        let (ports, rest) = (&syn[TCP_AT..TCP_AT + 2], [0x50, flags, 0xff, 0xff, 0, 0, 0, 0]);
        let head = [&MAC[..], &HOST_MAC, &ip, &SERVER.octets(), &BROKER.octets()].concat();
        let tcp = [&PORT.to_be_bytes(), ports, numbers.as_flattened(), &rest, payload].concat();
        let mut frame = [head, tcp].concat();
        mend_frame(&mut frame);
        // Then a changed segment still gets past the checksum.
        send(driver, &FromDriver::VerifiedFrame, &frame)
    };
    for step in [
        segment(0x12, 0, 0, &[]),
        send(connector, &ToTcp::Data { stream }, b"request"),
        segment(0x10, 1, 7, b"answer"),
        send(connector, &ToTcp::Credit { stream, bytes: 6 }, &[]),
        send(connector, &ToTcp::Close { stream, ending: Ending::Graceful }, &[]),
        segment(0x11, 7, 8, &[]),
    ] {
        script.steps.extend([step, moment()]);
    }
    let performance = perform("netstack", &script);
    let mut told = performance.messages::<FromTcp>("connections", false);
    assert!(told.any(|(.., bytes)| bytes == b"answer"), "the seed opens no connection");
    script
}

/// With TLS, the server's part is the client's own first record: both directions have one secret.
pub fn for_connector(has_tls: bool) -> Script {
    let setting = Setting::new("connector", 0);
    let ends = |&end: &usize| setting.blueprint.ends[end].channel == "outbound";
    let mut links = setting.places.iter().copied().filter(ends);
    let is_its_own = |&end: &usize| setting.blueprint.holder(end).name == "export-http.0";
    let slot = links.position(|end| is_its_own(&end)).expect("there is such an instance");
    let link = setting.places.iter().position(is_its_own).expect("it has a channel");
    let (netstack, stream) =
        (setting.place("connections"), StreamId { slot: slot as u32, number: 1 });
    let found = FromDns::Found { addresses: server(), expires: Instant::ZERO };
    let mut script = begin(&setting, has_tls);
    let mut steps = vec![
        send(link, &ToConnector::Open { stream: 1, destination: 0, after_greeting: true }, &[]),
        send(setting.place("names"), &found, NAME.as_bytes()),
        send(netstack, &FromTcp::Connected { stream }, &[]),
        send(link, &ToConnector::StartTls { stream: 1 }, &[]),
    ];
    if has_tls {
        let established = Answer::Established {
            slot: slot as u8,
            serial: 1,
            certificate: ClientCertificate::NotRequested,
            suite: Suite::Aes128GcmSha256,
            client_sequence: 0,
            server_sequence: 0,
        };
        steps.push(send(setting.place("handshakes"), &established, &[7; 64]));
    }
    steps.push(send(link, &ToConnector::Data { stream: 1 }, b"echo"));
    script.steps.extend(steps.into_iter().flat_map(|step| [step, moment()]));

    let performance = perform("connector", &script);
    let (.., sent) = performance
        .messages::<ToTcp>("connections", false)
        .find(|(_, it, _)| matches!(it, ToTcp::Data { .. }))
        .expect("the seed opens no stream");
    let steps = [
        send(netstack, &FromTcp::Credit { stream, bytes: 100 }, &[]),
        send(netstack, &FromTcp::Data { stream }, sent),
        send(link, &ToConnector::Credit { stream: 1, bytes: 4 }, &[]),
        send(link, &ToConnector::Close { stream: 1, ending: Ending::Graceful }, &[]),
    ];
    script.steps.extend(steps.into_iter().flat_map(|step| [step, moment()]));
    let performance = perform("connector", &script);
    let mut told = performance.messages::<FromConnector>("outbound", false);
    assert!(told.any(|(.., bytes)| bytes == b"echo"), "the seed's link reads nothing");
    script
}
