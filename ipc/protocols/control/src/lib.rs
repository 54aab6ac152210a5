//! The messages by which the appliance is operated and observed. Each module is one kind of
//! channel, except `links`, `running_total` and `terminal_client`, which help those who use one.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod history;
pub mod links;
pub mod operator;
pub mod running_total;
pub mod supervisor;
pub mod terminal;
pub mod terminal_client;
pub mod time;
