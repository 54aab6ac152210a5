//! What a shard does for operators: it carries their commands, lists and closes its clients, and
//! says who comes and goes.

mod clients;
mod commands;
mod presence;
#[cfg(test)]
mod tests;

pub use clients::{close_clients, describe, list_clients, list_detailed_clients, list_logins};
pub use commands::Commands;
pub use presence::{presence_event, restart_event};
