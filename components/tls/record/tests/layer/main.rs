//! The record layer, seen from its rings.

mod peers;
mod records;
mod rig;
