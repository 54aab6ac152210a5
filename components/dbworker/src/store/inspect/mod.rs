//! What an operator is told of the store. Nothing here writes, and each call does a bounded amount
//! of work, so that the clients' commits go on between the pages.

mod inspector;
mod links;
mod retained;
mod search;
mod sessions;
mod usage;
mod warnings;

pub use self::inspector::Inspector;
pub use self::search::Search;
pub use self::usage::Survey;
pub use self::warnings::WarningKind;
