//! The native rig.

mod connecting;
mod loads;
mod sizing;
