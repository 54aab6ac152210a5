//! Stands in for the net driver and its card. A tap has the header and the offloads of virtio-net.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use bulkhead_ipc::abi::Notifications;
use bulkhead_ipc::{Channel, Component, Context, Event, Instance, Refusal, Report, Wake, Wiring};
use bulkhead_netdriver::{Destination, FRAMES_PER_PASS, Header, Steering};
use bulkhead_programs::Program;
use bulkhead_protocol_net::frames::{FromDriver, MAX_FRAME_BYTES, ToDriver};
use rustix::fs::{Mode, OFlags};

pub const PROGRAM: &str = "netdriver";
const MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

static TAP: OnceLock<&OwnedFd> = OnceLock::new();

#[allow(unsafe_code)]
pub fn open(name: &str) -> io::Result<OwnedFd> {
    let tap = rustix::fs::open("/dev/net/tun", OFlags::RDWR | OFlags::NONBLOCK, Mode::empty())?;
    // `struct ifreq`: a name that ends with a zero, and then the flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    let (place, flags) = request.split_at_mut(libc::IFNAMSIZ);
    let place = place[..libc::IFNAMSIZ - 1].get_mut(..name.len());
    place.ok_or(io::ErrorKind::InvalidFilename)?.copy_from_slice(name.as_bytes());
    let wanted = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as u16;
    flags[..2].copy_from_slice(&wanted.to_ne_bytes());
    // A tap keeps the size that its last user, such as QEMU, has set.
    let header_bytes = Header::BYTES as libc::c_int;
    // SAFETY: the calls read and write one `ifreq`, read one `int`, and take a number.
    let has_failed = unsafe {
        libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) < 0
            || libc::ioctl(tap.as_raw_fd(), libc::TUNSETVNETHDRSZ, &raw const header_bytes) < 0
            || libc::ioctl(
                tap.as_raw_fd(),
                libc::TUNSETOFFLOAD,
                libc::c_ulong::from(libc::TUN_F_CSUM),
            ) < 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(tap) }
}

pub fn start(wiring: Wiring, tap: &'static OwnedFd) -> Box<dyn Program> {
    TAP.get_or_init(|| tap);
    Box::new(Instance::<TapDriver>::new(wiring))
}

struct TapDriver {
    tap: &'static OwnedFd,
    stacks: Vec<Channel<FromDriver, ToDriver>>,
    steering: Steering,
    buffer: Vec<u8>,
    may_have_frames: bool,
    dropped_ring_full: u64,
}

impl Component for TapDriver {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let mut stacks = wiring.channels("frames");
        let abilities = FromDriver::Abilities { mtu: 1500, fills_checksums: true };
        for message in [abilities, FromDriver::Up { mac: MAC }] {
            stacks.iter_mut().for_each(|it| it.send(message, &[]).expect("the ring is empty"));
        }
        Ok(Self {
            tap: TAP.wait(),
            steering: Steering::new(&mut [], context.random.bytes(), stacks.len()),
            stacks,
            buffer: vec![0; Header::BYTES + MAX_FRAME_BYTES],
            may_have_frames: true,
            dropped_ring_full: 0,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.may_have_frames |= context.notifications.contains(Notifications::INTERRUPT);
        let has_more_to_send = self.send(context);
        for _ in 0..FRAMES_PER_PASS {
            self.may_have_frames = self.may_have_frames && self.receive().is_some();
        }
        if has_more_to_send || self.may_have_frames { Wake::Now } else { Wake::OnEvent }
    }

    fn report(&self, report: &mut Report) {
        report.count("frames_dropped_ring_full", self.dropped_ring_full);
    }
}

impl TapDriver {
    fn send(&mut self, context: &mut Context) -> bool {
        let mut has_more = false;
        for stack in &mut self.stacks {
            has_more |= (0..FRAMES_PER_PASS).all(|_| {
                let Some(Event::Message(message, frame)) = stack.receive(&mut context.inbox) else {
                    return false;
                };
                if let ToDriver::EphemeralPorts { first, last } = message {
                    self.steering.ephemeral_ports = Some(first..=last);
                    return true;
                }
                let header = Header::for_sending(message);
                // A frame that the host does not take is lost, as on any wire.
                rustix::io::writev(self.tap, &[&header.0, &*frame].map(io::IoSlice::new)).ok();
                true
            });
        }
        has_more
    }

    fn receive(&mut self) -> Option<()> {
        let length = rustix::io::read(self.tap, &mut self.buffer[..]).ok()?;
        let (header, frame) = self.buffer[..length].split_first_chunk()?;
        let is_verified = Header(*header).is_verified();
        let message = if is_verified { FromDriver::VerifiedFrame } else { FromDriver::Frame };
        let stacks = match self.steering.destination(frame) {
            Destination::Core(core) => &mut self.stacks[core..=core],
            Destination::EveryCore => &mut self.stacks,
            Destination::Nowhere => &mut [],
        };
        for stack in stacks {
            self.dropped_ring_full += u64::from(stack.send(message, frame).is_err());
        }
        Some(())
    }
}
