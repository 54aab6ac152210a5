//! The commands that act on a running appliance.

mod address;
pub mod apply;
pub mod backup;
mod client;
pub mod clients;
mod commander;
mod impact;
pub mod import;
pub mod inquiries;
pub mod links;
pub mod machine;
pub mod options;
mod render;
pub mod restart;
pub mod retained;
pub mod revoke;
mod session;
pub mod sessions;
pub mod status;
mod tls;
pub mod top;
pub mod usage;
mod warnings;
pub mod watch;
mod words;

pub use address::Address;
pub use client::Client;
pub use impact::Impact;
pub use tls::{SiteVerifier, der};
