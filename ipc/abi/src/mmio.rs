//! Single accesses to a device's registers.
//!
//! On Arm, KVM can emulate only a plain load or store of one register. The compiler may make a
//! volatile access one that also moves its pointer, so there the instruction is spelt out.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering;

pub trait Word: Copy {
    /// # Safety
    /// `at` must be mapped and aligned, and whatever the device does on a read must be harmless.
    unsafe fn load(at: *const Self) -> Self;

    /// # Safety
    /// As for [`Self::load`], for a write.
    unsafe fn store(self, at: *mut Self);
}

macro_rules! words {
    ($($word:ty: $load:literal, $store:literal;)*) => {$(
        impl Word for $word {
            #[inline]
            unsafe fn load(at: *const Self) -> Self {
                // SAFETY: the caller's promise.
                #[cfg(target_arch = "aarch64")]
                unsafe {
                    let value;
                    core::arch::asm!($load, out(reg) value, in(reg) at, options(nostack, preserves_flags));
                    value
                }
                // SAFETY: the caller's promise.
                #[cfg(not(target_arch = "aarch64"))]
                unsafe {
                    at.read_volatile()
                }
            }

            #[inline]
            unsafe fn store(self, at: *mut Self) {
                // SAFETY: the caller's promise.
                #[cfg(target_arch = "aarch64")]
                unsafe {
                    core::arch::asm!($store, in(reg) self, in(reg) at, options(nostack, preserves_flags));
                }
                // SAFETY: the caller's promise.
                #[cfg(not(target_arch = "aarch64"))]
                unsafe {
                    at.write_volatile(self);
                }
            }
        }
    )*};
}

words! {
    u8: "ldrb {0:w}, [{1}]", "strb {0:w}, [{1}]";
    u16: "ldrh {0:w}, [{1}]", "strh {0:w}, [{1}]";
    u32: "ldr {0:w}, [{1}]", "str {0:w}, [{1}]";
    u64: "ldr {0:x}, [{1}]", "str {0:x}, [{1}]";
}

/// One access for each element, in order.
impl<T: Word, const N: usize> Word for [T; N] {
    unsafe fn load(at: *const Self) -> Self {
        // SAFETY: the caller's promise covers every element.
        core::array::from_fn(|index| unsafe { T::load(at.cast::<T>().add(index)) })
    }

    unsafe fn store(self, at: *mut Self) {
        for (index, word) in self.into_iter().enumerate() {
            // SAFETY: as for `load`.
            unsafe { word.store(at.cast::<T>().add(index)) };
        }
    }
}

/// # Safety
/// As for [`Word::load`].
pub unsafe fn read<T: Word>(address: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { T::load(core::ptr::with_exposed_provenance(address as usize)) }
}

/// # Safety
/// As for [`Word::store`].
pub unsafe fn write<T: Word>(address: u64, value: T) {
    // SAFETY: the caller's promise.
    unsafe { value.store(core::ptr::with_exposed_provenance_mut(address as usize)) }
}

/// Like [`core::sync::atomic::fence`], which on Arm holds only for other cores and not for devices.
#[inline]
pub fn fence(ordering: Ordering) {
    core::sync::atomic::compiler_fence(ordering);
    // SAFETY: a barrier changes nothing.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        match ordering {
            Ordering::Acquire => core::arch::asm!("dmb oshld", options(nostack, preserves_flags)),
            _ => core::arch::asm!("dmb osh", options(nostack, preserves_flags)),
        }
    }
    #[cfg(not(target_arch = "aarch64"))]
    core::sync::atomic::fence(ordering);
}
