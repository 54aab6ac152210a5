//! Follows how the store fills up: its growth, and the warnings for the log, `status` and metrics.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_database::Error;
use bulkhead_ipc::admin::{MAX_WARNINGS, Usage};
use bulkhead_ipc::{Instant, Report, Wake};

use crate::counters::WarningReadings;
use crate::store::{Search, Store, Survey, Trend, WarningKind};

const REVIEW_INTERVAL: Duration = Duration::from_secs(10);
const KINDS: [WarningKind; 3] =
    [WarningKind::QueueRefusing, WarningKind::QueueFilling, WarningKind::ShareFilling];

#[derive(Default)]
pub struct Monitor {
    /// Of what the identities hold of the disk.
    growth: Option<Trend>,
    survey: Survey,
    search: Search,
    next_review: Instant,
    /// For each of the kinds.
    counts: [u64; 3],
}

impl Monitor {
    /// The limits may have changed.
    pub fn restart_search(&mut self) {
        self.search = Search::default();
    }

    pub fn step(&mut self, store: &Store, now: Instant, unix_ms: u64) -> Result<Wake, Error> {
        let held = store.held_bytes();
        self.growth.get_or_insert(Trend::new(held, unix_ms)).sample(held, unix_ms);
        store.inspect(|inspector| {
            // After an error it begins again.
            self.search = inspector.search(core::mem::take(&mut self.search))?;
            if !matches!(self.search, Search::Done) {
                return Ok(Wake::Now);
            }
            if !inspector.has_warnings() {
                self.counts = [0; 3];
                return Ok(Wake::OnEvent);
            }
            if now >= self.next_review {
                self.next_review = now + REVIEW_INTERVAL;
                let all = inspector.warnings()?;
                self.counts =
                    KINDS.map(|kind| all.iter().filter(|it| it.kind == kind).count() as u64);
                for warning in all.iter().filter(|it| inspector.take_for_log(it)).take(MAX_WARNINGS)
                {
                    log::warn!("{}", warning.text);
                }
            }
            Ok(Wake::At(self.next_review))
        })
    }

    /// As they are at this moment.
    pub fn warnings(store: &Store) -> Result<Vec<String>, Error> {
        store.inspect(|inspector| {
            let all = inspector.warnings()?;
            let of_kind = |kind| all.iter().filter(move |it| it.kind == kind).take(MAX_WARNINGS);
            let texts = KINDS.into_iter().flat_map(of_kind).map(|warning| warning.text.clone());
            let (links, endings) =
                (inspector.warnings_of_links()?, inspector.warnings_of_endings()?);
            Ok(texts.chain(links).chain(endings).collect())
        })
    }

    /// Does one step, and gives the result after the last.
    pub fn usage(&mut self, store: &Store, unix_ms: u64) -> Result<Option<Usage>, Error> {
        let outcome = store.inspect(|inspector| inspector.survey(&mut self.survey));
        if outcome != Ok(None) {
            self.survey = Survey::default();
        }
        let Some(mut usage) = outcome? else { return Ok(None) };
        for disk in usage.resources.iter_mut().filter(|resource| resource.name == "disk") {
            disk.growth_per_hour = self.growth.and_then(|trend| trend.per_hour(disk.used, unix_ms));
        }
        Ok(Some(usage))
    }

    pub fn report(&self, report: &mut Report) {
        let [queues_refusing, queues_filling, shares_filling] = self.counts;
        WarningReadings { queues_refusing, queues_filling, shares_filling }.report(report);
    }
}
