//! Discovery, on a configuration space that the test lays out.

use std::collections::BTreeMap;

use bulkhead_abi::start::WindowRole;
use bulkhead_platform::pci::{self, ConfigSpace, Function, Msix};
use bulkhead_platform::{Device, DeviceKind, Interrupt, Line, Window, pc};

/// Words by function and offset. No register takes a write.
#[derive(Default)]
struct Bus(BTreeMap<Function, BTreeMap<u8, u32>>);

impl ConfigSpace for Bus {
    fn read(&self, function: Function, offset: u8) -> u32 {
        self.0.get(&function).map_or(u32::MAX, |words| words.get(&offset).copied().unwrap_or(0))
    }

    fn write(&self, _: Function, _: u8, _: u32) {}
    fn write_u16(&self, _: Function, _: u8, _: u16) {}
    fn write_u8(&self, _: Function, _: u8, _: u8) {}
}

fn at(bus: u8, device: u8, function: u8) -> Function {
    Function { bus, device, function }
}

/// A modern virtio-net card with a 64-bit BAR, whose last capability leads to `last_link`.
fn card(last_link: u32) -> BTreeMap<u8, u32> {
    let header = [(0, 0x1041_1af4), (4, 1 << 20), (0x34, 0x40), (0x3c, 0x10b)];
    let bar = [(0x20, 0xc000_000c), (0x24, 0x80)];
    let common = [(0x40, 0x0110_5009), (0x44, 4), (0x48, 0x3000), (0x4c, 0x38)];
    let msix = [(0x50, last_link << 8 | 0x11), (0x54, 0x1004)];
    [&header[..], &bar, &common, &msix].concat().into_iter().collect()
}

#[test]
fn functions_are_found_behind_bridges_and_a_bridge_to_itself_is_no_loop() {
    let bridge = |secondary: u32| [(0, 0x1b36), (0x0c, 0x81 << 16), (0x18, secondary << 8)].into();
    let mut bus = Bus::default();
    bus.0.extend([(at(0, 2, 0), bridge(3)), (at(0, 2, 5), bridge(0)), (at(3, 0, 0), card(0))]);
    let reachable: Vec<_> = bus.0.keys().copied().collect();
    bus.0.extend([(at(3, 0, 1), card(0)), (at(4, 0, 0), card(0))]);
    assert_eq!(pci::functions(&bus), reachable);
}

#[test]
fn a_card_is_described_even_if_its_capabilities_run_in_a_circle() {
    for last_link in [0, 0x50] {
        let bus = Bus([(at(0, 3, 0), card(last_link))].into());
        let device = Device::on_pci(&bus, at(0, 3, 0)).unwrap();
        let common = Window { role: WindowRole::VirtioCommon, physical: 0x80_c000_3000, bytes: 56 };
        let msix = Msix { capability: 0x50, table: 0x80_c000_1000 };
        assert_eq!((device.kind, device.windows), (DeviceKind::VirtioNet, vec![common]));
        assert_eq!(device.interrupt, Some(Interrupt::Message(msix)));
    }
}

#[test]
fn a_card_whose_vectors_are_out_of_reach_uses_its_line() {
    let bus = Bus([(at(0, 3, 0), card(0))].into());
    let mut device = Device::on_pci(&bus, at(0, 3, 0)).unwrap();
    let line = |pin| Line { pin, is_active_low: false };
    pc::fall_back_to_line(&mut device, &bus, &(0..1 << 32), |irq| Some(line(irq)));
    assert_eq!(device.interrupt, Some(Interrupt::Level(line(11))));
}
