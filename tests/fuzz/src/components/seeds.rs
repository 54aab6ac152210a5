//! Seeds: what a component is really sent, on tours of the simulator.

use std::sync::LazyLock;
use std::time::Duration;

use bulkhead_protocol_control::supervisor::Outcome;
use bulkhead_protocol_mqtt::export::FromExport;
use bulkhead_protocol_net::stream::{Endpoint, Handle};
use bulkhead_simulator::machine::Happening;
use bulkhead_simulator::scenario::{Plan, play};

use super::setting::{BLANK_DISK, LINES, NO_DISK, OTHER_CORE, OTHER_MODEL, REAL_DISK, WINDOWS};
use super::{SESSIONS, Setting, commands, outwards, perform, queues, servers, tls_client};
use crate::script::{Script, Step, Verb};

const PARTIES: [&[&str]; 9] = [
    &["meter", "archive"],
    &["lamp", "watch"],
    &["gateway", "panel"],
    &["operator"],
    &["pump", "replay"],
    &["gateway", "worker-1", "worker-2"],
    &["orders", "worker-3"],
    &["panel", "operator", "lamp"],
    &["meter", "twin-1", "twin-2"],
];

/// Each with the variant that has its devices.
static TOURS: LazyLock<Vec<(u8, Vec<Happening>)>> = LazyLock::new(|| {
    let variants = [0, OTHER_MODEL, LINES, OTHER_MODEL | LINES].into_iter().cycle();
    let tour = |((seed, party), variant)| {
        (variant, play(Plan::tour(seed, party, Setting::equipment(variant))).record)
    };
    (0..).zip(PARTIES).zip(variants).map(tour).collect()
});

static EXPORTING_TOUR: LazyLock<Vec<Happening>> =
    LazyLock::new(|| play(Plan::tour(0, &["meter"], Setting::equipment(0)).with_exports()).record);

pub fn of(target: &str) -> Vec<Script> {
    let second = Step::wait(Duration::from_secs(1));
    let script = |variant, steps: &[Step]| Script {
        variant,
        steps: [std::slice::from_ref(&second), steps].concat(),
    };
    let mut scripts = match target {
        "installer" => {
            let terminal = Setting::new(target, REAL_DISK).place("terminal");
            let typed =
                |word: &str| [Step::new(Verb::Send, terminal, 1, word.as_bytes()), second.clone()];
            let session = |word| [typed("1\r"), typed(word), typed("\r")].concat();
            vec![
                script(REAL_DISK | BLANK_DISK, &session("WIPE\r")),
                script(REAL_DISK, &session("UPGRADE\r")),
            ]
        }
        "diagnostics" => vec![script(REAL_DISK, &[Step::wait(Duration::from_secs(30))])],
        "keyboard" => vec![script(
            0,
            &[Step::new(Verb::Input, 0, 0, &[42, 17, 145, 170, 0xe0, 28, 14, 58, 30])],
        )],
        "bridge" => {
            let tour = Plan::tour(0, &["meter"], Setting::equipment(0)).with_bridge();
            return vec![cut(target, 0, &play(tour).record)];
        }
        "monitor" => return [scrape(), vec![servers::for_monitor()], from_tours(target)].concat(),
        "config" => return [vec![commands::seed()], from_tours(target)].concat(),
        "connector" => {
            return [[false, true].map(outwards::for_connector).into(), from_tours(target)]
                .concat();
        }
        "dbworker" => return [vec![queues::seed()], from_tours(target)].concat(),
        "dns" => return [vec![outwards::for_dns()], from_tours(target)].concat(),
        "netstack" => return [vec![outwards::for_netstack()], from_tours(target)].concat(),
        "sntp" => return [vec![servers::for_sntp()], from_tours(target)].concat(),
        "tls-client" => return tls_client::seeds(),
        "export-nats" | "export-http" => return vec![from_exporting_tour(target)],
        _ => return from_tours(target),
    };
    // The same again, with a hostile driver that says what the real one did.
    let records = Vec::from_iter(scripts.iter().map(|script| perform(target, script).happenings));
    scripts.extend(records.iter().map(|record| cut(target, 0, record)));
    scripts
}

/// No tour has a client of the metrics.
fn scrape() -> Vec<Script> {
    let (setting, second) = (Setting::new("monitor", 0), Step::wait(Duration::from_secs(1)));
    let send = |channel, kind, body: &[u8]| {
        [Step::new(Verb::Send, setting.place(channel), kind, body), second.clone()]
    };
    let (handle, peer) = ([0; size_of::<Handle>()], [0; 1 + size_of::<Endpoint>()]);
    let status = postcard::to_allocvec(&Outcome::Status(Vec::new())).expect("it is plain data");
    let script = |route: &str| {
        let request =
            [&handle, format!("GET /{route} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes()].concat();
        let steps = [
            send("scrapes", 1, &[&handle[..], &peer].concat()),
            send("scrapes", 2, &request),
            send("figures", 2, &status),
        ];
        Script { variant: 0, steps: [std::slice::from_ref(&second), steps.as_flattened()].concat() }
    };
    ["metrics", "health"].map(script).into()
}

fn from_exporting_tour(target: &str) -> Script {
    let script = cut(target, 0, &EXPORTING_TOUR);
    let performance = perform(target, &script);
    let mut requests = performance.messages::<FromExport>("queue", false);
    assert!(
        requests.any(|(_, it, _)| matches!(it, FromExport::Taken { .. })),
        "the seed delivers nothing"
    );
    script
}

fn from_tours(target: &str) -> Vec<Script> {
    let variants: &[u8] = match target {
        "dbworker" | "telemetry" | "entropy" | "config" | "clock" => &[REAL_DISK, 0],
        "volumes" => &[REAL_DISK, 0, REAL_DISK | BLANK_DISK, REAL_DISK | NO_DISK],
        "blockdriver" => &[BLANK_DISK, NO_DISK, WINDOWS],
        "netdriver" | "console" | "screen" => &[0, 1, WINDOWS],
        SESSIONS => &[0],
        _ => &[0, OTHER_CORE],
    };
    let tours = TOURS
        .iter()
        .flat_map(|(own, record)| variants.iter().map(move |more| cut(target, own | more, record)));
    let mut scripts = Vec::from_iter(tours);
    if target == "blockdriver" {
        // Formatting fills a whole seed, so these begin with a disk that is in use.
        let users = ["dbworker", "telemetry"].map(|user| (user, cut(user, REAL_DISK, &TOURS[0].1)));
        let records = users.map(|(user, script)| perform(user, &script).happenings);
        scripts.extend(
            [0, OTHER_MODEL]
                .into_iter()
                .zip(&records)
                .map(|(variant, record)| cut(target, variant, record)),
        );
    }
    scripts
}

/// The script that sends a target what it was sent, when it was.
fn cut(target: &str, variant: u8, record: &[Happening]) -> Script {
    let setting = Setting::new(target, variant);
    let (mut steps, mut unread, mut last_nanos) = (Vec::new(), Vec::new(), 0);
    for happening in record {
        match happening {
            Happening::Sent { end, kind, body } if !setting.blueprint.is_service(*end) => {
                let place = setting.places.iter().position(|place| place == end);
                unread.extend(place.map(|place| Step::new(Verb::Send, place, *kind, body)));
            }
            Happening::Input(bytes) if ["netdriver", "keyboard"].contains(&target) => {
                unread.push(Step::new(Verb::Input, 0, 0, bytes));
            }
            Happening::Polled { task, nanos }
                if setting.cast.contains(task) && !unread.is_empty() =>
            {
                steps.push(Step::wait(Duration::from_nanos(
                    nanos - std::mem::replace(&mut last_nanos, *nanos),
                )));
                steps.append(&mut unread);
            }
            _ => {}
        }
    }
    Script { variant, steps }
}
