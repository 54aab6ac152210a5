//! Turns the start-up description into a component's wiring.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_abi::CapabilityIndex;
use bulkhead_abi::start::{Grant, Instance, Start};

use super::memory::{memory, wipe};
use super::syscall::{PortCapability, SurveyCapability, TaskCapability};
use crate::{Device, DeviceMemory, Dma, Doorbell, Link, Peer, Supervised, Wiring};

/// The way to wake the peer on one channel.
pub(super) struct Bell {
    pub doorbell: Doorbell,
    pub signal: CapabilityIndex,
    pub peer_name: &'static str,
    pub accused_epoch: Option<u16>,
}

/// # Safety
/// `start` must be this component's own description, and this the only call.
pub(super) unsafe fn take(start: &Start<'static>, epoch: u16) -> (Wiring, Vec<Bell>) {
    let mut wiring = Wiring::new(start.core.into(), start.cores.into());
    wiring.epoch = epoch;
    wiring.private_bytes = start.private_bytes;
    wiring.hardware.board = start.board;
    wiring.hardware.counter = Some(super::arch::ticks);
    let mut bells = Vec::new();
    for grant in start.grants.iter() {
        let hardware = &mut wiring.hardware;
        match grant {
            Grant::Channel { name, peer, own_ring, peer_ring, signal } => {
                // SAFETY: each ring is a region of its own, and appears in one grant.
                let link = unsafe { Link::mapped(memory(own_ring), memory(peer_ring), epoch) };
                bells.push(Bell {
                    doorbell: Doorbell::new(&link),
                    signal,
                    peer_name: peer.name,
                    accused_epoch: None,
                });
                wiring.add_link_to(name, owned(peer), link);
            }
            Grant::Blob { name, content } => {
                // SAFETY: nobody can write to a blob.
                wiring.add_blob(name, unsafe { memory(content).as_ref() });
            }
            Grant::Kept(span) => {
                // SAFETY: the region is private, and this is the only reference to it.
                hardware.kept = Some(Box::new(unsafe {
                    // The loader may have run in it.
                    if epoch == 0 {
                        wipe(memory(span));
                    }
                    memory(span).as_mut()
                }));
            }
            Grant::Dma { memory: span, physical } => {
                // SAFETY: the region is writable, and nothing else points into it.
                let memory = unsafe { DeviceMemory::mapped(memory(span)) };
                hardware.dma = Some(Dma { memory, physical });
            }
            Grant::Device { kind, interrupt } => {
                hardware.devices.push(Device::new(kind, interrupt))
            }
            Grant::Window { role, registers } => {
                // SAFETY: the window is writable, and no reference points into it.
                let window = unsafe { DeviceMemory::mapped(memory(registers)) };
                latest(&mut hardware.devices).windows.push((role, window));
            }
            Grant::Ports(index) => {
                latest(&mut hardware.devices).ports = Some(Box::new(PortCapability(index)))
            }
            Grant::Survey(index) => hardware.surveyor = Some(Box::new(SurveyCapability(index))),
            Grant::Supervision { task, private_bytes, control, joined } => {
                let control = Box::new(TaskCapability(control));
                hardware.supervised.push(Supervised {
                    instance: owned(task),
                    private_bytes,
                    joined,
                    control,
                });
            }
        }
    }
    (wiring, bells)
}

fn latest(devices: &mut [Device]) -> &mut Device {
    devices.last_mut().expect("a device is granted before its registers")
}

fn owned(instance: Instance<'_>) -> Peer {
    Peer {
        name: String::from(instance.name),
        program: String::from(instance.program),
        core: instance.core.into(),
    }
}
