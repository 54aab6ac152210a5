//! The queues of bridges and exports. Each is a session that the store makes from the settings, and
//! that outlasts them: only an operator deletes one that still holds anything.

pub mod bridges;
pub mod exports;
pub mod refused;
pub mod upkeep;
