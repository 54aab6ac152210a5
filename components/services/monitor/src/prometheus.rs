//! Prometheus's text format, version 0.0.4.

use alloc::format;
use alloc::string::String;
use core::fmt::{self, Display, Write};
use core::time::Duration;

use bulkhead_ipc::admin::LinkStatus;
use bulkhead_protocol_control::supervisor::{InstanceStatus, State, Totals};
use bulkhead_settings::Services;

use crate::figures::{Gauge, counters, gauges};
use crate::links::FIGURES;

/// A label's value, whatever a component has named a counter.
struct Quoted<'a>(&'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
        f.write_char('"')?;
        self.0.chars().try_for_each(|it| f.write_char(if is_plain(it) { it } else { '_' }))?;
        f.write_char('"')
    }
}

/// A label's value that is a sentence, in printable ASCII.
struct Sentence<'a>(&'a str);

impl Display for Sentence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|it| match it {
            '"' | '\\' => write!(f, "\\{it}"),
            ' '..='~' => f.write_char(it),
            _ => f.write_char('?'),
        })?;
        f.write_char('"')
    }
}

/// A page that ends in an error when the heap does.
#[derive(Default)]
struct Page(String);

impl Write for Page {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const STEP_BYTES: usize = 32 * 1024;
        if self.0.capacity() - self.0.len() < text.len() {
            self.0.try_reserve_exact(STEP_BYTES + text.len()).map_err(|_| fmt::Error)?;
        }
        self.0.write_str(text)
    }
}

impl Page {
    fn family(&mut self, name: &str, help: &str) -> fmt::Result {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(self, "# HELP bulkhead_{name} {help}\n# TYPE bulkhead_{name} {kind}")
    }

    fn links(&mut self, links: &[LinkStatus]) -> fmt::Result {
        if links.is_empty() {
            return Ok(());
        }
        for figure in &FIGURES {
            let name = format!("link_{}", figure.name);
            self.family(&name, figure.help)?;
            for link in links {
                if let Some(value) = (figure.value)(link) {
                    writeln!(self, "bulkhead_{name}{{link={}}} {value}", Quoted(&link.name))?;
                }
            }
        }
        self.family("link_info", "The link's kind, its state and its last error.")?;
        links.iter().try_for_each(|link| {
            writeln!(
                self,
                "bulkhead_link_info{{link={},kind={},state={},last_error={}}} 1",
                Quoted(&link.name),
                Quoted(&link.kind),
                Quoted(link.condition.name()),
                Sentence(link.last_error.as_ref().map_or("", |error| &error.text)),
            )
        })
    }

    fn for_each<T: Display>(
        &mut self,
        instances: &[InstanceStatus],
        (name, help): (&str, &str),
        value: impl Fn(&InstanceStatus) -> T,
    ) -> fmt::Result {
        self.family(name, help)?;
        instances.iter().try_for_each(|it| {
            writeln!(self, "bulkhead_{name}{{component={}}} {}", Quoted(&it.name), value(it))
        })
    }
}

pub fn page(
    instances: &[InstanceStatus],
    links: &[LinkStatus],
    settings: &Services,
    unix_time: Duration,
) -> Result<String, fmt::Error> {
    let mut page = Page::default();
    let time = Gauge {
        name: "time_seconds",
        help: "The machine's Unix time.",
        value: unix_time.as_secs(),
    };
    for Gauge { name, help, value } in gauges(Totals(instances)).into_iter().chain([time]) {
        page.family(name, help)?;
        writeln!(page, "bulkhead_{name} {value}")?;
    }
    // Prometheus takes any fall for a reset to zero, so what restarts alone has a series of its own.
    for counter in counters() {
        let name = format!("{}_total", counter.name);
        page.family(&name, counter.help)?;
        for (instance, reading) in counter.readings(instances) {
            writeln!(page, "bulkhead_{name}{{component={}}} {}", Quoted(instance), reading.value)?;
        }
    }
    let name = "certificate_expiry_timestamp_seconds";
    page.family(name, "When the first certificate of that kind ends.")?;
    for (kind, end) in settings.expiries() {
        writeln!(page, "bulkhead_{name}{{kind={}}} {end}", Quoted(kind))?;
    }
    page.links(links)?;
    let cpu = |it: &InstanceStatus| it.report.counter("cpu_time_us").unwrap_or(0) as f64 / 1e6;
    page.for_each(instances, ("component_up", "Whether it runs."), |it| {
        u8::from(it.state == State::Running)
    })?;
    page.for_each(instances, ("component_restarts_total", "Its restarts."), |it| it.restarts)?;
    page.for_each(instances, ("component_cpu_seconds_total", "Its time on its core."), cpu)?;
    page.for_each(instances, ("component_memory_bytes", "The memory that it has."), |it| {
        it.memory_bytes
    })?;
    page.for_each(instances, ("component_heap_used_bytes", "The heap that it uses."), |it| {
        it.report.heap_used_bytes
    })?;
    writeln!(page, "# HELP bulkhead_figure Each counter and gauge of `bulkhead status`.")?;
    for instance in instances {
        for (name, value) in &instance.report.counters {
            writeln!(
                page,
                "bulkhead_figure{{component={},name={}}} {value}",
                Quoted(&instance.name),
                Quoted(name)
            )?;
        }
    }
    Ok(page.0)
}

#[cfg(test)]
mod tests {
    use bulkhead_ipc::Report;
    use bulkhead_ipc::admin::{Backlog, Condition, PastError};

    use super::*;

    #[test]
    fn each_shard_has_its_own_series_of_a_counter_and_gauges_are_summed() {
        let shard = |core: u32, value| {
            let mut report = Report::default();
            report.count("messages_received", value);
            report.count("subscriptions", value);
            InstanceStatus {
                name: format!("broker.{core}"),
                program: "broker".into(),
                core,
                state: State::Running,
                restarts: 0,
                memory_bytes: 0,
                faults: Vec::new(),
                report,
            }
        };
        let page =
            page(&[shard(0, 70), shard(1, 5)], &[], &Services::default(), Duration::ZERO).unwrap();
        let lines = |start| Vec::from_iter(page.lines().filter_map(|it| it.strip_prefix(start)));
        assert_eq!(
            lines("bulkhead_messages_received_total"),
            ["{component=\"broker.0\"} 70", "{component=\"broker.1\"} 5"]
        );
        assert_eq!(lines("bulkhead_subscriptions"), [" 75"]);
    }

    #[test]
    fn a_link_has_its_state_its_backlog_and_an_error_that_stays_in_its_label() {
        let link = LinkStatus {
            kind: "export".into(),
            last_error: Some(PastError { text: "it said \"no\"\\\n} 1".into(), ago_s: 0 }),
            backlog: Some(Backlog { messages: 7, oldest_age_s: Some(90), ..Backlog::default() }),
            ..LinkStatus::new("lake", Condition::Down)
        };
        let page = page(&[], &[link], &Services::default(), Duration::ZERO).unwrap();
        for line in [
            r#"bulkhead_link_up{link="lake"} 0"#,
            r#"bulkhead_link_backlog_messages{link="lake"} 7"#,
            r#"bulkhead_link_oldest_message_age_seconds{link="lake"} 90"#,
            r#"bulkhead_link_info{link="lake",kind="export",state="down",last_error="it said \"no\"\\?} 1"} 1"#,
        ] {
            assert!(page.lines().any(|it| it == line), "{line}");
        }
    }

    #[test]
    fn no_name_leaves_its_label() {
        assert_eq!(Quoted("a\"} 1\nb\\").to_string(), "\"a___1_b_\"");
    }
}
