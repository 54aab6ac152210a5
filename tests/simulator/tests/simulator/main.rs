//! Runs of the simulator.

mod exports;
mod fairness;
mod outwards;
mod replay;
mod seeds;
