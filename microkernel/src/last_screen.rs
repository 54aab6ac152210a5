//! The kernel's last words, on the top rows of the screen. It borrows the driver's mapping.

use core::fmt::{self, Write};

use bulkhead_banner::{Banner, Style};
use bulkhead_plan::{LastScreen, Plan};
use spin::Once;

use crate::arch::AddressSpace;

static SCREEN: Once<(LastScreen, &'static AddressSpace)> = Once::new();

pub fn remember(plan: &Plan<'_>, spaces: &'static [AddressSpace]) {
    let found = plan.last_screen.and_then(|it| Some((it, spaces.get(usize::from(it.task.0))?)));
    found.map(|screen| SCREEN.call_once(|| screen));
}

/// Only when no task will run again.
pub fn show(text: fmt::Arguments<'_>) {
    let Some(&(screen, space)) = SCREEN.get() else { return };
    // SAFETY: nothing runs after this but the kernel's end, and the space maps the screen there.
    let mut banner = unsafe {
        space.take_over();
        Banner::new(screen.role, screen.address, Style::ALARM)
    };
    banner.write_fmt(text).ok();
}
