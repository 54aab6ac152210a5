//! Last words on a serial port that the firmware has set up (Arm DDI 0183, 3.2).

use bulkhead_abi::mmio;

const FLAGS: u64 = 0x18;
const TRANSMITTER_FULL: u32 = 1 << 5;
const MAX_POLLS: u32 = 100_000;

/// # Safety
/// The port must be mapped at `base`.
pub unsafe fn write(base: u64, text: &str) {
    for byte in text.bytes() {
        // SAFETY: the caller's promise.
        unsafe {
            (0..MAX_POLLS).any(|_| mmio::read::<u32>(base + FLAGS) & TRANSMITTER_FULL == 0);
            mmio::write(base, u32::from(byte));
        }
    }
}
