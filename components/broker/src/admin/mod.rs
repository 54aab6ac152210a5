//! What a shard does for operators: it carries their commands, lists and closes its clients, and
//! says who comes and goes, and who holds how much.

mod clients;
mod commands;
mod presence;
mod shares;
#[cfg(test)]
mod tests;

pub use clients::{close_clients, describe, list_clients, list_detailed_clients, list_logins};
pub use commands::Commands;
pub use presence::{presence_event, restart_event};
pub use shares::{ShareLog, usage, warnings};
