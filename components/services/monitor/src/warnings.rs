//! What will run out. Each warning is logged when it arises, and then once a day.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::time::Duration;

use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::{Condition, LinkStatus};
use bulkhead_ipc::{Context, Instant};
use bulkhead_protocol_control::supervisor::Totals;
use bulkhead_settings::{EXPIRY_WARNING_DAYS, FULL_WARNING_PERCENT, Services};

const DAY: Duration = Duration::from_secs(86_400);

/// When each may be repeated.
#[derive(Default)]
pub struct Warnings(BTreeMap<String, Instant>);

impl Warnings {
    pub fn review(&mut self, totals: Totals<'_>, settings: &Services, context: &Context) {
        let soon = context.unix_time().as_secs() + EXPIRY_WARNING_DAYS * DAY.as_secs();
        for (kind, end) in settings.expiries() {
            if self.is_due(kind, end < soon, context.now) {
                log::warn!(
                    "the {kind}'s certificate is valid only until {}; renew it, and apply that",
                    Timestamp(end)
                );
            }
        }
        let [used, capacity] =
            ["used_bytes", "capacity_bytes"].map(|it| totals.sum("dbworker", it));
        let percent = used.saturating_mul(100).checked_div(capacity).unwrap_or(0);
        if self.is_due("store", percent >= FULL_WARNING_PERCENT, context.now) {
            log::warn!("the store is {percent}% full; give it more room, or shorten the queues");
        }
    }

    /// A link that has recovered is warned of again as soon as it fails again.
    pub fn review_links(&mut self, links: &[LinkStatus], now: Instant) {
        for link in links.iter().filter(|link| link.condition != Condition::Removed) {
            let subject = format!("link {}", link.name);
            match link.warning() {
                Some(text) if self.is_due(&subject, true, now) => log::warn!("{text}"),
                Some(_) => {}
                None => _ = self.0.remove(&subject),
            }
        }
    }

    fn is_due(&mut self, subject: &str, holds: bool, now: Instant) -> bool {
        let next = self.0.entry(subject.into()).or_insert(now);
        let is_due = holds && now >= *next;
        if is_due {
            *next = now + DAY;
        }
        is_due
    }
}
