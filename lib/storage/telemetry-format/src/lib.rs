//! The telemetry log in its volume, as `docs/reference/telemetry.md` describes it.
//!
//! It trusts the salt to be unknown to clients, and a flush to mean what it says. It trusts nothing
//! that it reads, and no [`Cursor`] that it is given. A message is opaque bytes here.
//!
//! | To | Call [`Log::open`], and then |
//! |---|---|
//! | inspect | [`Log::summary`] |
//! | verify | [`Log::verify`] |
//! | iterate | [`Log::entries`], or [`Log::read`] to hold no message in memory |
//! | append | [`Log::append`], and at last [`Log::commit`] |
//!
//! Opening, reading and verifying never write. They rebuild a damaged block from its parity, and
//! [`Log::mend`] puts it back.
//!
//! | Part | State |
//! |---|---|
//! | `tail` | what has been appended to the last blocks, in memory |
//! | `bookkeeping` | the `checkpoint`, with its `ring` and `parity_area`, and whether it is durable |
//! | `parity` | the parity of the segment that is being filled |
//! | `view` | none: it lends the first two to `reader`, `seek`, `entries` and `retention` |

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod block;
mod bookkeeping;
mod checkpoint;
mod entries;
mod error;
mod log;
mod parity;
mod parity_area;
mod reader;
mod retention;
mod ring;
mod seek;
mod tail;
mod verification;
mod view;

pub use block::{Piece, Stamp};
pub use bulkhead_protocol_mqtt::replay::Cursor;
pub use entries::{Entries, Entry, Record};
pub use error::Error;
pub use log::{Log, MIN_VOLUME_BLOCKS, Summary};
pub use reader::{Found, Next, Progress};
pub use verification::Verification;
