//! Measures the CPU's counter against ACPI's timer.

use core::arch::x86_64::_rdtsc;

use bulkhead_abi::Clock;
use bulkhead_platform::acpi::PM_TIMER_HZ;
use x86_64::instructions::port::Port;

pub const TIMER_MASK: u32 = (1 << 24) - 1;
const SPAN_TIMER_TICKS: u32 = (PM_TIMER_HZ / 80) as u32;
const MAX_SAMPLES: u32 = 1_000_000;
const MAX_MEASUREMENTS: u32 = 100;

/// The hypervisor can stop a vCPU at any moment, so two measurements in a row must agree.
pub fn calibrate(timer_port: u16) -> Option<Clock> {
    let origin = sample(timer_port).0;
    let mut previous = measure(timer_port)?;
    for _ in 0..MAX_MEASUREMENTS {
        let hertz = measure(timer_port)?;
        if hertz.abs_diff(previous) <= hertz / 500 {
            return Some(Clock::new(origin, hertz.midpoint(previous)));
        }
        previous = hertz;
    }
    None
}

fn measure(timer_port: u16) -> Option<u64> {
    let (start_ticks, start_timer) = sample(timer_port);
    (0..MAX_SAMPLES).find_map(|_| {
        let (ticks, timer) = sample(timer_port);
        let span = timer.wrapping_sub(start_timer) & TIMER_MASK;
        let ticks = ticks.wrapping_sub(start_ticks);
        (span >= SPAN_TIMER_TICKS).then(|| ticks.saturating_mul(PM_TIMER_HZ) / u64::from(span))
    })
}

/// The counter and the timer at one moment: of a few tries, the one that was disturbed least.
fn sample(timer_port: u16) -> (u64, u32) {
    let tries = [(); 4].map(|()| {
        // SAFETY: reading either has no effect.
        let (before, timer, after) = unsafe { (_rdtsc(), Port::new(timer_port).read(), _rdtsc()) };
        (after.wrapping_sub(before), before.midpoint(after), timer)
    });
    let (_, ticks, timer) = tries.into_iter().fold(tries[0], Ord::min);
    (ticks, timer)
}
