//! Runs of the simulator.

mod fairness;
mod replay;
mod seeds;
