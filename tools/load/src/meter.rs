//! The time that passes, and what a broker on this machine spends meanwhile.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

/// The unit of `/proc/PID/stat`, which is `USER_HZ`.
const MICROS_PER_TICK: f64 = 10_000.0;

#[derive(Clone, Copy)]
struct Usage {
    /// In user and in kernel mode.
    cpu_us: f64,
    resident_bytes: f64,
}

impl Usage {
    fn of(process: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{process}/{file}")).ok();
        let parsed = read("stat").zip(read("status")).and_then(|(a, b)| Self::parse(&a, &b));
        parsed.with_context(|| format!("/proc shows no running process {process}"))
    }

    fn parse(stat: &str, status: &str) -> Option<Self> {
        // The program's name may hold anything, and the times are the 12th and 13th after it.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|field| field.parse::<f64>().ok()).sum::<Option<_>>()?;
        let kib: f64 = status.split_once("\nVmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
        Some(Self { cpu_us: ticks * MICROS_PER_TICK, resident_bytes: kib * 1024.0 })
    }
}

pub struct Meter {
    started: Instant,
    before: Option<(u32, Usage)>,
}

pub struct Reading {
    pub seconds: f64,
    spent: Option<Usage>,
}

impl Meter {
    pub fn start(process: Option<u32>) -> Result<Self> {
        let before = process.map(Usage::of).transpose()?;
        Ok(Self { started: Instant::now(), before: process.zip(before) })
    }

    pub fn read(&self) -> Result<Reading> {
        let spent = self.before.map(|(process, before)| {
            Usage::of(process).map(|now| Usage {
                cpu_us: now.cpu_us - before.cpu_us,
                resident_bytes: now.resident_bytes - before.resident_bytes,
            })
        });
        Ok(Reading { seconds: self.started.elapsed().as_secs_f64(), spent: spent.transpose()? })
    }
}

impl Reading {
    pub fn cpu_us_for_each(&self, count: u64) -> Option<f64> {
        self.spent.filter(|_| count > 0).map(|spent| spent.cpu_us / count as f64)
    }

    pub fn bytes_for_each(&self, count: u64) -> Option<f64> {
        self.spent.filter(|_| count > 0).map(|spent| spent.resident_bytes / count as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_does_not_shift_its_times() {
        let stat = "7 (a) 1 2 (b) S 1 7 7 0 -1 4194304 90 0 0 0 31 11 5 5 20 0 1";
        let usage = Usage::parse(stat, "Name:\ta\nVmRSS:\t    2 kB\n").unwrap();
        assert_eq!((usage.cpu_us, usage.resident_bytes), (420_000.0, 2048.0));
    }
}
