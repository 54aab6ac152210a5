//! Well-behaved clients of several identities, and an operator, who note how well they are served.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Client, Site};
use rustls::ClientConfig;

use crate::brokers::{Broker, ON_TAP, yield_cpu_to_other_threads};

/// On each route.
const DEVICES: usize = 4;
const INTERVAL: Duration = Duration::from_millis(5);
const PAYLOAD_BYTES: usize = 1000;
/// A message that takes longer counts as lost, and a `status` as unanswered.
const PATIENCE: Duration = Duration::from_secs(10);
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// To a clean session.
    Live,
    /// To a persistent session, and so through the store.
    Durable,
}

impl Route {
    pub const BOTH: [Self; 2] = [Self::Live, Self::Durable];

    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Durable => "durable",
        }
    }
}

/// What became of some messages or requests.
#[derive(Default)]
pub struct Outcomes {
    waits: Vec<Duration>,
    pub failures: u32,
}

impl Outcomes {
    /// Of all waits, also those that ended in a failure.
    pub fn quantile_ms(&self, part: f64) -> f64 {
        let mut waits = self.waits.clone();
        waits.sort();
        waits[((waits.len() - 1) as f64 * part) as usize].as_secs_f64() * 1000.0
    }

    fn note(&mut self, wait: Duration, has_succeeded: bool) {
        self.waits.push(wait);
        self.failures += u32::from(!has_succeeded);
    }
}

pub struct Service {
    /// By [`Route`].
    pub messages: [Outcomes; 2],
    pub status: Outcomes,
}

/// It publishes at QoS 1 to a topic to which it has subscribed itself.
pub struct Device {
    identity: String,
    route: Route,
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    client: Option<Client>,
    sent: u64,
}

impl Device {
    pub fn new(broker: &Broker<'_>, identity: String, route: Route) -> Self {
        let tls = broker.bench.site.tls(&identity);
        Self { identity, route, address: broker.address, tls, client: None, sent: 0 }
    }

    /// Sends one message, and waits for its acknowledgement and for the message itself.
    pub fn round_trip(&mut self) -> io::Result<()> {
        let topic = format!("devices/{}/state", self.identity);
        let mut client = self.client.take().map_or_else(|| self.connect(&topic), Ok)?;
        self.sent += 1;
        let payload = format!("{:PAYLOAD_BYTES$}", self.sent).into_bytes();
        client.publish(&topic, &payload)?;
        // A persistent session may first get what an earlier connection has left.
        while client.receive()?.payload != payload {}
        client.flush()?;
        self.client = Some(client);
        Ok(())
    }

    fn connect(&self, topic: &str) -> io::Result<Client> {
        let clean_session = self.route == Route::Live;
        let connect = Connect { client_id: &self.identity, clean_session, ..Connect::default() };
        let mut client = Client::connect_within(PATIENCE, self.address, self.tls.clone(), connect)?;
        client.subscribe(topic, QoS::AtLeastOnce)?;
        Ok(client)
    }

    /// A message that is due while an earlier one is under way has waited since it was due. So a
    /// stall counts for every message that it has held up.
    fn keep_sending(&mut self, interval: Duration, is_over: &AtomicBool) -> Outcomes {
        let (mut outcomes, mut due) = (Outcomes::default(), Instant::now());
        while outcomes.waits.is_empty() || !is_over.load(Ordering::Relaxed) {
            let held_up = due.elapsed();
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let started = Instant::now();
            let has_arrived = self.round_trip().is_ok();
            outcomes.note(held_up + started.elapsed(), has_arrived);
            due += interval;
        }
        // These were still held up at the end.
        while due < Instant::now() {
            outcomes.note(due.elapsed(), true);
            due += interval;
        }
        outcomes
    }
}

/// Lets the bystanders work for as long as `meanwhile` runs. They have connected before it starts.
pub fn observe(broker: &Broker<'_>, meanwhile: impl FnOnce()) -> Service {
    let mut devices = Vec::new();
    for (route, number) in Route::BOTH.into_iter().flat_map(|it| (0..DEVICES).map(move |n| (it, n)))
    {
        let mut device = Device::new(broker, format!("{}-{number}", route.name()), route);
        device.round_trip().expect("a bystander is served before the load begins");
        devices.push(device);
    }
    let (is_over, site) = (&AtomicBool::new(false), &broker.bench.site);
    let interval = INTERVAL * broker.slowdown();
    let start = &Barrier::new(devices.len() + 1);
    thread::scope(|scope| {
        let senders = Vec::from_iter(devices.iter_mut().zip(0..).map(|(device, number)| {
            scope.spawn(move || {
                start.wait();
                // Evenly apart, so that they do not wait for each other.
                thread::sleep(interval * number / (2 * DEVICES as u32));
                (device.route, device.keep_sending(interval, is_over))
            })
        }));
        let operator = scope.spawn(|| keep_asking(site, is_over));
        start.wait();
        // The scope waits for the threads, so they must also end after a panic.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let mut messages = <[Outcomes; 2]>::default();
        for (route, outcomes) in senders.into_iter().map(|it| it.join().unwrap()) {
            messages[route as usize].waits.extend(outcomes.waits);
            messages[route as usize].failures += outcomes.failures;
        }
        Service { messages, status: operator.join().unwrap() }
    })
}

fn keep_asking(site: &Site, is_over: &AtomicBool) -> Outcomes {
    yield_cpu_to_other_threads();
    let (mut outcomes, timeout) =
        (Outcomes::default(), format!("--timeout={}", PATIENCE.as_secs()));
    while outcomes.waits.is_empty() || !is_over.load(Ordering::Relaxed) {
        let started = Instant::now();
        let answer = site.command(&["status", "--broker", ON_TAP, &timeout]).output().unwrap();
        outcomes.note(started.elapsed(), answer.status.success());
        thread::sleep(STATUS_INTERVAL);
    }
    outcomes
}
