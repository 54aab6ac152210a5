//! The time from each component's fault until it says that it serves, by the appliance's clock.

use bulkhead_tests::{Guest, Hardware, Site};

const DRILLS: usize = 9;

fn main() {
    let site = Site::new("drills.enabled = true");
    let hardware = Hardware { memory_mib: 512, ..Hardware::default() };
    let guest = Guest::boot(&site, hardware.with_disk(&site.blank_disk("data.img", 512)));
    println!("| Component | Median, ms | Least to most |\n|---|---|---|");
    for name in guest.restartable().into_iter().filter(|name| !name.ends_with(".1")) {
        let mut times = [(); DRILLS].map(|()| {
            let answer = guest.order(&["drill", &name, "--fault", "panic"]);
            guest.assert_serves();
            answer["recovery_ms"].as_f64().unwrap()
        });
        times.sort_by(f64::total_cmp);
        let [least, median, most] = [0, DRILLS / 2, DRILLS - 1].map(|index| times[index]);
        println!("| `{name}` | {median:.0} | {least:.0} to {most:.0} |");
    }
}
