//! What a component links to run in the image: start-up, logger and event loop.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
pub mod drill;
mod event_loop;
mod grants;
mod logger;
mod memory;
mod start;
pub mod syscall;

#[doc(hidden)]
pub use start::run;

/// Makes this program run the given [`Component`](crate::Component).
#[macro_export]
macro_rules! component {
    ($component:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn component_main(start: *const u8, bytes: usize, epoch: u16) -> ! {
            // SAFETY: only the entry point calls this, with the arguments that the kernel gave it.
            unsafe { $crate::runtime::run::<$component>(start, bytes, epoch) }
        }
    };
}
