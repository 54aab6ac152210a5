//! How much work takes as long as the disk's flush, which the shards let one account add to a commit
//! that others wait for. It is found by timing the commits, and decides nothing about what is stored.

use core::time::Duration;

use bulkhead_protocol_mqtt::store::{MAX_UNANSWERED_PUBLISHES, MIN_FLUSH_WORK};

/// A commit with no more work than this shows what the flush alone takes.
const SMALL_COMMIT_WORK: u64 = 8;
/// What a unit of work is taken to last until a large commit has been timed, and at least.
const FIRST_WORK_NS: u64 = 10_000;
const MIN_WORK_NS: u64 = 500;

pub struct Pace {
    flush_ns: Option<u64>,
    work_ns: u64,
    flush_work: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { flush_ns: None, work_ns: FIRST_WORK_NS, flush_work: MIN_FLUSH_WORK }
    }
}

impl Pace {
    pub fn flush_work(&self) -> u32 {
        self.flush_work
    }

    /// `time` is from the commit's first request to the end of its flush.
    pub fn note_commit(&mut self, work: u64, time: Duration) {
        let time_ns = time.as_nanos() as u64;
        match self.flush_ns {
            None if work <= SMALL_COMMIT_WORK => self.flush_ns = Some(time_ns),
            None => {}
            Some(flush_ns) if work <= SMALL_COMMIT_WORK || time_ns < flush_ns / 2 => {
                self.flush_ns = Some(follow(flush_ns, time_ns));
            }
            // In one that is far from full, the flush's own jitter hides the work.
            Some(_) if work < u64::from(self.flush_work / 2) => {}
            Some(flush_ns) => {
                let sample = time_ns.saturating_sub(flush_ns) / work;
                self.work_ns = follow(self.work_ns, sample).max(MIN_WORK_NS);
            }
        }
        let found = (self.flush_ns.unwrap_or(0) / self.work_ns)
            .clamp(MIN_FLUSH_WORK.into(), MAX_UNANSWERED_PUBLISHES as u64)
            as u32;
        // Each change is a message to every shard.
        if found.abs_diff(self.flush_work) > self.flush_work / 8 {
            self.flush_work = found;
        }
    }
}

/// A moving average, which one stall raises by no more than an eighth.
fn follow(average: u64, sample: u64) -> u64 {
    (7 * average + sample.min(2 * average + 8)) / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a flood that fills its window beside a device, and gives the time of its last commit.
    fn flood(pace: &mut Pace, flush_us: u64, work_us: u64) -> u64 {
        let mut commit = |work: u64| {
            let work = work.min(pace.flush_work().into());
            pace.note_commit(work, Duration::from_micros(flush_us + work * work_us));
            flush_us + work * work_us
        };
        (0..1000).fold(0, |_, round| commit(if round % 10 == 0 { 1 } else { u64::MAX }))
    }

    #[test]
    fn a_full_commit_takes_about_two_flushes_whatever_the_disk_and_the_processor_become() {
        let mut pace = Pace::default();
        for (flush_us, work_us) in [(5000, 9), (300, 9), (5000, 200), (20_000, 30), (1000, 2)] {
            let tenths = flood(&mut pace, flush_us, work_us) * 10 / flush_us;
            assert!((17..=23).contains(&tenths), "{tenths} for {flush_us} and {work_us}");
        }
    }

    #[test]
    fn one_stall_does_not_open_the_window_of_a_fast_disk() {
        let mut pace = Pace::default();
        flood(&mut pace, 100, 9);
        pace.note_commit(1, Duration::from_secs(1));
        assert_eq!(pace.flush_work(), MIN_FLUSH_WORK);
    }
}
