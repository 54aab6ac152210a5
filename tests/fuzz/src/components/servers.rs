//! Seeds for the components that talk to servers over UDP, of which no tour has any.

use std::net::IpAddr;
use std::time::Duration;

use bulkhead_ipc::services::settings::{FromConfig, Stamp};
use bulkhead_ipc::{Instant, MAX_HEAD_BYTES, Protocol};
use bulkhead_protocol_control::history::History;
use bulkhead_protocol_control::supervisor::Outcome;
use bulkhead_protocol_control::time::Correction;
use bulkhead_protocol_net::datagrams::{FromNetwork, ToNetwork};
use bulkhead_protocol_net::names::{Addresses, FromDns, ToDns};
use bulkhead_settings::{Destination, Host, Services, Settings};
use bulkhead_simulator::site::SITE;

use super::{Performance, Setting, perform};
use crate::script::{Script, Step, Verb};

const NTP_PORT: u16 = 123;
const SYSLOG_PORT: u16 = 514;
const STATSD_PORT: u16 = 8125;

pub fn for_sntp() -> Script {
    let script = served("sntp");
    let performance = perform("sntp", &script);
    let mut told = performance.messages::<Correction>("corrections", false);
    assert!(told.next().is_some(), "the seed brings no agreement");
    script
}

pub fn for_monitor() -> Script {
    let (mut script, setting) = (served("monitor"), Setting::new("monitor", 0));
    let line = History::Line { at: Instant::from_millis(1), name_bytes: 6 };
    script.steps.push(send(setting.place("history"), &line, b"configwarning: a line"));
    for _ in 0..24 {
        script.steps.push(Step::document(setting.place("figures"), &Outcome::Status(Vec::new())));
        script.steps.push(Step::wait(Duration::from_secs(1)));
    }
    let performance = perform("monitor", &script);
    for port in [SYSLOG_PORT, STATSD_PORT] {
        let is_reached = |(_, ToNetwork::Send { to, .. }, _): (_, _, &[u8])| to.port == port;
        let mut sent = performance.messages("datagrams", false);
        assert!(sent.any(is_reached), "the seed sends nothing to port {port}");
    }
    script
}

/// Gives the target settings with servers, and then answers what it asks of them and of `dns`.
fn served(target: &str) -> Script {
    let (setting, moment) = (Setting::new(target, 0), Step::wait(Duration::from_millis(100)));
    let up = FromNetwork::Up { name_servers: Addresses::default(), has_ipv4: true, has_ipv6: true };
    let steps = vec![
        moment.clone(),
        apply(&setting, &settings_with_servers()),
        send(setting.place("datagrams"), &up, &[]),
        moment.clone(),
    ];
    let mut script = Script { variant: 0, steps };
    for answers_to in [addresses_for, times_for] {
        // Each performance draws the same ports and nonces.
        let answers = answers_to(&perform(target, &script));
        script.steps.extend(answers.into_iter().chain([moment.clone()]));
    }
    script
}

fn settings_with_servers() -> Settings {
    let named = |name: &str, port| Destination { host: Host::Name(name.into()), port };
    let at = |host, port| Destination { host: Host::Address([192, 0, 2, host].into()), port };
    let services = Services {
        time_servers: vec![at(1, NTP_PORT), at(2, NTP_PORT), named("time.example", NTP_PORT)],
        syslog: Some(named("log.example", SYSLOG_PORT)),
        statsd: Some(at(3, STATSD_PORT)),
        ..SITE.settings.services.clone()
    };
    Settings { services, ..SITE.settings.clone() }
}

/// Gives the target its part of other settings.
pub fn apply(setting: &Setting, settings: &Settings) -> Step {
    let name = setting.blueprint.tasks[setting.cast[0]].manifest.settings.as_ref();
    let bytes = name.and_then(|name| settings.part(name)).expect("its manifest names a part");
    let stamp = Stamp { settings: 1, revocations: 0 };
    Step::document(setting.place("settings"), &FromConfig::Part { stamp, bytes })
}

fn addresses_for(performance: &Performance) -> Vec<Step> {
    let addresses = Addresses::from_iter([IpAddr::from([192, 0, 2, 9])]);
    let found = FromDns::Found { addresses, expires: Instant::from_millis(60_000) };
    let answer = |(_, ToDns::Resolve, name)| send(performance.setting.place("names"), &found, name);
    performance.messages("names", false).map(answer).collect()
}

fn times_for(performance: &Performance) -> Vec<Step> {
    let answer = |(_, ToNetwork::Send { local_port, to }, asked): (_, _, &[u8])| {
        let received = FromNetwork::Received { local_port, from: to };
        (to.port == NTP_PORT).then(|| {
            let bytes = [&[0x24, 2][..], &[0; 22], &asked[40..], &[0xee; 16]].concat();
            send(performance.setting.place("datagrams"), &received, &bytes)
        })
    };
    performance.messages("datagrams", false).filter_map(answer).collect()
}

pub fn send(place: usize, message: &impl Protocol, tail: &[u8]) -> Step {
    let mut head = [0; MAX_HEAD_BYTES];
    let (kind, length) = message.encode(&mut head);
    Step::new(Verb::Send, place, kind, &[&head[..length], tail].concat())
}
