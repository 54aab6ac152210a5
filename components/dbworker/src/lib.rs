//! The store: persistent sessions with their subscriptions and queues and delayed wills, the queues
//! of shared groups, bridges and exports, and retained messages.
//!
//! It answers the requests of `bulkhead_protocol_mqtt::store` from SQLite, and only after their
//! commit. It trusts the shards to apply the topic rules, and for nothing else: one that breaks the
//! protocol is no longer listened to.
//!
//! Each module calls only those in the rows below its own. `tests/store/structure.rs` checks that.
//!
//! | Modules | Job |
//! |---|---|
//! | `worker` | the component: opens the database, gives each part its turn, retries a failed disk |
//! | `admin`, `upload` | what an operator asks; the stream of an import |
//! | `commit`, `closed` | one commit for all the requests that have come; their refusal, without a database |
//! | `shards`, `exports`, `feed` | the channels to the broker's shards, the exports and the telemetry log |
//! | `store`, `maintenance` | what each request does; when to mirror, back up, scrub and erase |

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod admin;
mod closed;
mod commit;
mod counters;
mod exports;
mod feed;
mod maintenance;
mod monitor;
mod pace;
mod shards;
mod store;
mod upload;
mod worker;

pub use worker::DbWorker;
