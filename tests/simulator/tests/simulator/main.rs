//! Runs of the simulator.

mod fairness;
mod outwards;
mod replay;
mod seeds;
