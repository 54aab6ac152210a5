//! Everything that crosses a compartment's wall: the rings, and the runtime that a component
//! links. It knows only the messages that the runtime itself serves. The crates in `protocols/`
//! declare the others.
//!
//! A component trusts the kernel and its own start-up description. It trusts no peer: every
//! cursor is checked, and every message is copied out of shared memory before it is parsed.
//!
//! A component implements [`Component`], which does no I/O beyond its [`Channel`]s, so the same
//! code runs in the image (see `component!`) and in a test (see [`Wiring::new`]).

#![cfg_attr(not(test), no_std)]

extern crate alloc;
#[cfg(all(feature = "hosting", not(test)))]
extern crate std;

#[cfg(target_os = "none")]
#[allow(unsafe_code)]
mod allocator;
#[cfg(feature = "hosting")]
#[allow(unsafe_code)]
pub mod arena;
mod buffered_channel;
mod component;
mod context;
pub mod counters;
#[allow(unsafe_code)]
mod device_memory;
mod hardware;
#[cfg(any(test, feature = "hosting", target_os = "none"))]
#[allow(unsafe_code)]
mod heap;
mod heap_usage;
mod instance;
mod log_throttle;
mod mailbox;
#[cfg(all(target_arch = "x86_64", any(test, target_os = "none")))]
#[allow(unsafe_code)]
mod memory_ops;
#[cfg(feature = "hosting")]
#[allow(unsafe_code)]
pub mod meter;
mod paged_queue;
mod peer;
mod protocol;
mod random;
mod report;
#[allow(unsafe_code)]
mod ring;
#[cfg(target_os = "none")]
#[allow(unsafe_code)]
pub mod runtime;
pub mod services;
mod settings_client;
mod time;
#[allow(unsafe_code)]
mod untrusted;
mod wiring;

pub use buffered_channel::{Arrival, BufferedChannel, Frame, Shared, TRUNCATED_BYTES, Tail, join};
pub use bulkhead_abi as abi;
pub use bulkhead_admin as admin;
pub use component::{AdminProgress, Component, WORK_PER_PASS, Wake};
pub use context::{Context, Discontinuity, HeapGauge, OutOfMemory};
pub use device_memory::DeviceMemory;
pub use hardware::{Device, Dma, Hardware, Kept, Ports, Supervised, Surveyor, TaskControl};
pub use heap_usage::HeapUsage;
pub use instance::Instance;
pub use log_throttle::LogThrottle;
pub use mailbox::{Mail, Mailbox};
pub use paged_queue::PagedQueue;
pub use peer::Peer;
pub use protocol::{MAX_HEAD_BYTES, MAX_TAIL_BYTES, Protocol};
pub use random::Random;
pub use report::Report;
pub use ring::{Channel, Doorbell, Event, Full, Inbox, Link, Violation};
#[cfg(feature = "hosting")]
pub use ring::{Raw, Socket};
pub use services::settings::Delivery;
pub use time::Instant;
pub use wiring::{Refusal, Waiter, Wiring};

#[doc(hidden)]
pub use protocol::field;
