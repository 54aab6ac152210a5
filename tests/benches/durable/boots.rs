//! The time from QEMU's start to `bulkhead ready`, after a power cut, with much stored.

use std::iter::repeat_n;
use std::time::Instant;

use bulkhead_tests::{Guest, Hardware, Site};

use crate::{DISK_MIB, KEEPER, PAYLOAD, TOPIC};

const BOOTS: usize = 9;

/// Each message is both in a queue and in the telemetry log.
pub fn compare(counts: [usize; 2]) {
    let site = Site::new(&format!("storage = {{ mode = 'disk', telemetry_topics = ['{TOPIC}'] }}"));
    let hardware = Hardware { memory_mib: 512, ..Hardware::default() };
    let mut guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", DISK_MIB)));
    guest.subscribe_and_leave(KEEPER, TOPIC);
    let mut stored = 0;
    let medians = counts.map(|count| {
        let mut seconds = [(); BOOTS].map(|()| {
            // Every boot has a journal to recover.
            let missing = count.saturating_sub(stored).max(1000);
            guest.client().publish_all(TOPIC, repeat_n(PAYLOAD, missing)).unwrap();
            stored += missing;
            guest.kill();
            let start = Instant::now();
            guest.cut_power();
            start.elapsed().as_secs_f64()
        });
        assert_eq!(guest.counter("dbworker", "queued_messages"), stored as u64);
        seconds.sort_by(f64::total_cmp);
        let [least, median, most] = [0, BOOTS / 2, BOOTS - 1].map(|index| seconds[index]);
        println!("boot with {count} messages: {median:.2} s ({least:.2} to {most:.2})");
        median
    });
    println!("ratio: {:.2}", medians[1] / medians[0]);
}
