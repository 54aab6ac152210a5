//! What a run has found. The names of these fields are the JSON of `bulkhead bench`.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Report {
    pub connections: Connections,
    pub idle: Option<Idling>,
    pub messages: Option<Messages>,
}

#[derive(Debug, Default, Serialize)]
pub struct Connections {
    pub connected: u64,
    /// Of those, with a TLS ticket.
    pub resumed: u64,
    /// Tries that failed, and were made again.
    pub retries: u64,
    pub seconds: f64,
    pub per_second: f64,
    /// From a client's first SYN until it is in, with its subscription if it has one.
    pub wait_us: Option<Percentiles>,
    pub broker_cpu_us_each: Option<f64>,
    /// How the broker's resident memory has grown.
    pub broker_bytes_each: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Idling {
    pub seconds: f64,
    pub keep_alives: u64,
    /// For each keep-alive.
    pub broker_cpu_us_each: Option<f64>,
    /// Clients that were closed, or did not answer at the end.
    pub dropped: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Messages {
    pub sent: u64,
    pub acknowledged: u64,
    /// Each subscriber's copy counts once, here and below.
    pub received: u64,
    pub lost: u64,
    pub repeated: u64,
    pub out_of_order: u64,
    pub damaged: u64,
    /// Clients that the broker has closed.
    pub dropped: u64,
    pub seconds: f64,
    /// Of messages received, or into an absent session of those acknowledged. So is the CPU time.
    pub per_second: f64,
    pub bytes_per_second: f64,
    pub latency_us: Option<Percentiles>,
    pub broker_cpu_us_each: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

pub(crate) struct Timings(Histogram<u64>);

impl Default for Timings {
    fn default() -> Self {
        const DAY_US: u64 = 86_400_000_000;
        Self(Histogram::new_with_max(DAY_US, 2).expect("the bounds are valid"))
    }
}

impl Timings {
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_micros() as u64);
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|part| self.0.value_at_quantile(part));
        (!self.0.is_empty()).then_some(Percentiles { p50, p90, p99, p999, max })
    }
}
