//! Runs of the simulator.

mod bridge;
mod exports;
mod fairness;
mod outwards;
mod replay;
mod seeds;
