//! Finds the VM generation id: 16 bytes in memory, which the hypervisor replaces when it restores a
//! snapshot or makes a clone.
//!
//! ACPI gives their address as the object `ADDR` of a device that is compatible with
//! `VM_Gen_Counter`. The loader runs no AML, so it knows the two forms in which that is a constant.

use bulkhead_abi::start::{DeviceKind, WindowRole};

use crate::aml::{Code, PACKAGE};
use crate::{Device, MemoryMap};

const ID_BYTES: u64 = 16;
const COMPATIBLE_ID: &[u8] = b"VM_GEN_COUNTER\0";
/// QEMU's `ADDR` is a method that adds this to the integer named `VGIA`.
const QEMU_OFFSET: u64 = 40;

// ACPI 6.5, 20.2. The names follow their NameOp.
const QEMU_BASE: &[u8] = b"\x08VGIA";
const ADDRESS: &[u8] = b"\x08ADDR";

/// `aml` is the body of the DSDT or of an SSDT.
pub fn find(aml: &[u8], memory: &MemoryMap) -> Option<Device> {
    let rest_of_device = after(aml, COMPATIBLE_ID)?;
    let address = match after(aml, QEMU_BASE) {
        Some(base) => {
            // It stays zero if the firmware has set no memory aside.
            let base = Code(base).integer().map(|(base, _)| base).filter(|&base| base != 0)?;
            base.checked_add(QEMU_OFFSET)?
        }
        None => two_halves(after(rest_of_device, ADDRESS)?)?,
    };
    // A wrong table must not give the driver memory that belongs to another component.
    let pages = address..address.checked_add(ID_BYTES)?;
    let mut ram = memory.free.iter().chain(memory.late.iter());
    let is_in_use = ram.any(|range| range.start < pages.end && pages.start < range.end);
    if address == 0 || address >> 52 != 0 || !address.is_multiple_of(8) || is_in_use {
        return None;
    }
    Some(Device::in_memory(DeviceKind::VmGenerationId, WindowRole::Registers, address, ID_BYTES))
}

fn after<'a>(aml: &'a [u8], pattern: &[u8]) -> Option<&'a [u8]> {
    let start = aml.windows(pattern.len()).position(|it| it.eq_ignore_ascii_case(pattern))?;
    Some(&aml[start + pattern.len()..])
}

/// A package of the low and the high 32 bits. It is short, so its length takes one byte.
fn two_halves(aml: &[u8]) -> Option<u64> {
    let [PACKAGE, 0..0x40, 2, elements @ ..] = aml else { return None };
    let (low, rest) = Code(elements).integer()?;
    let (low, high) = (u32::try_from(low).ok()?, u32::try_from(rest.integer()?.0).ok()?);
    Some(u64::from(high) << 32 | u64::from(low))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: &[u8] = b"\x5b\x82\x40\x08VGEN\x08_CID\x0dVM_Gen_Counter\0";

    fn address(parts: &[&[u8]]) -> Option<u64> {
        let mut memory = MemoryMap::default();
        memory.free.add(0x10_0000..0x700_0000);
        memory.late.add(0x700_0000..0x7ff_0000);
        find(&parts.concat(), &memory).map(|device| device.windows[0].physical)
    }

    #[test]
    fn both_constant_forms_give_the_address() {
        assert_eq!(address(&[b"\x08VGIA\x0c\x00\xf0\xff\x07", DEVICE]), Some(0x7ff_f028));
        let package = b"\x08ADDR\x12\x08\x02\x0c\xf0\xff\x0d\x00\x01";
        assert_eq!(address(&[DEVICE, package]), Some(0x1_000d_fff0));
    }

    #[test]
    fn an_address_that_is_missing_or_wrong_gives_no_device() {
        assert_eq!(address(&[b"\x08VGIA\x0c\x00\xf0\xff\x07"]), None);
        assert_eq!(address(&[DEVICE, b"\x08ADDR\x12\x08\x02\x0c\xf0"]), None);
        let (unset, odd, free, late) = (0, 0x7ff_f001, 0x20_0000, 0x7fe_f000);
        for base in [unset, odd, free, late, u64::MAX - 47] {
            assert_eq!(address(&[b"\x08VGIA\x0e", &base.to_le_bytes(), DEVICE]), None, "{base:x}");
        }
    }
}
