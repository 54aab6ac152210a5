//! A report, as lines for people.

use bulkhead_load::{Percentiles, Report};

pub fn lines(Report { connections, idle, messages }: &Report) -> Vec<String> {
    let cpu = |each: Option<f64>, what| each.map(|us| format!("{us:.2} µs for each {what}"));
    let mut rows = vec![
        (
            "connected",
            Some(format!(
                "{} in {:.2} s, {:.0} a second; {} resumed, {} retries",
                connections.connected,
                connections.seconds,
                connections.per_second,
                connections.resumed,
                connections.retries
            )),
        ),
        ("waited", connections.wait_us.as_ref().map(spread)),
    ];
    if messages.is_none() {
        let memory =
            connections.broker_bytes_each.map(|it| format!("{it:.0} bytes for each client"));
        rows.extend([
            ("broker CPU", cpu(connections.broker_cpu_us_each, "client")),
            ("memory", memory),
        ]);
    }
    if let Some(it) = idle {
        let text =
            format!("{:.0} s, {} keep-alives, {} dropped", it.seconds, it.keep_alives, it.dropped);
        rows.extend([
            ("idle", Some(text)),
            ("broker CPU", cpu(it.broker_cpu_us_each, "keep-alive")),
        ]);
    }
    if let Some(it) = messages {
        let counts =
            format!("{} sent, {} acknowledged, {} received", it.sent, it.acknowledged, it.received);
        let faults = format!(
            "{} lost, {} repeated, {} out of order, {} damaged, {} clients dropped",
            it.lost, it.repeated, it.out_of_order, it.damaged, it.dropped
        );
        let rate = format!("{:.0} a second, {:.1} MB/s", it.per_second, it.bytes_per_second / 1e6);
        rows.extend([
            ("messages", Some(counts)),
            ("faults", Some(faults)),
            ("rate", Some(rate)),
            ("latency", it.latency_us.as_ref().map(spread)),
            ("broker CPU", cpu(it.broker_cpu_us_each, "message")),
        ]);
    }
    rows.into_iter().filter_map(|(name, text)| Some(format!("{name:12}{}", text?))).collect()
}

fn spread(&Percentiles { p50, p90, p99, p999, max }: &Percentiles) -> String {
    let named = [("p50", p50), ("p90", p90), ("p99", p99), ("p99.9", p999), ("max", max)];
    named.map(|(name, us)| format!("{name} {:.2} ms", us as f64 / 1000.0)).join(", ")
}
