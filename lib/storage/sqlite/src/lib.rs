//! SQLite without an operating system, behind a safe interface.
//!
//! This crate owns all of the FFI: statements, the VFS, the heap and the few C library functions.
//! It trusts SQLite. A connection reaches nothing but the [`Files`] that it was opened on, and each
//! thread may have its own. The C build's settings are in `.cargo/config.toml`.

#![no_std]
#![allow(unsafe_code)]

extern crate alloc;

mod connection;
#[cfg(target_os = "none")]
mod libc;
mod runtime;
#[cfg(feature = "count-steps")]
mod steps;
mod vfs;

pub use connection::{Connection, Error, Row, Value, Work};
pub use runtime::{heap_bytes, limit_heap};
#[cfg(feature = "count-steps")]
pub use steps::take_steps;
pub use vfs::{File, FileError, Files, seed};
