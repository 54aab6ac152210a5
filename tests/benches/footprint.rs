//! What an appliance costs before it does anything: its size, its boot time and its idle CPU.

use std::time::{Duration, Instant};
use std::{fs, thread};

use bulkhead_tests::{Guest, Hardware, Site};

const BOOTS: usize = 9;
const SETTLING: Duration = Duration::from_secs(5);
const IDLE_SPAN: Duration = Duration::from_secs(30);

fn main() {
    let site = Site::new("");
    let image = site.image();
    println!("ISO: {:.2} MB", fs::metadata(&image).unwrap().len() as f64 / 1e6);

    for (firmware, uefi) in [("BIOS", false), ("UEFI", true)] {
        let hardware = Hardware { uefi, memory_mib: 512, ..Hardware::default() };
        let mut seconds = [(); BOOTS].map(|()| {
            let start = Instant::now();
            let mut guest = Guest::start(&site, &image, hardware.clone());
            guest.wait_for("bulkhead ready");
            start.elapsed().as_secs_f64()
        });
        seconds.sort_by(f64::total_cmp);
        let [least, median, most] = [0, BOOTS / 2, BOOTS - 1].map(|index| seconds[index]);
        println!("{firmware}, QEMU's start to ready: {median:.2} s ({least:.2} to {most:.2})");
    }

    for cpus in [2, 4] {
        let guest = Guest::boot(&site, Hardware { cpus, memory_mib: 512, ..Hardware::default() });
        let _connected = [(); 10].map(|()| guest.client());
        thread::sleep(SETTLING);
        let before = cpu_time(&guest);
        thread::sleep(IDLE_SPAN);
        let share = (cpu_time(&guest) - before).div_duration_f64(IDLE_SPAN);
        println!("idle, {cpus} cores and 10 clients: {:.2}% of a host core", share * 100.0);
    }
}

/// Of all QEMU's threads.
fn cpu_time(guest: &Guest<'_>) -> Duration {
    let status = fs::read_to_string(format!("/proc/{}/stat", guest.process.id())).unwrap();
    let fields = status.rsplit(") ").next().unwrap().split(' ');
    // User and system time, in hundredths of a second: see proc(5).
    let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 10)
}
