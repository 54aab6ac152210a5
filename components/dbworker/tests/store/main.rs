//! The store on the model disk, against a shard, exports and a telemetry log that the tests play.

mod bench;
mod cuts;
mod damage;
mod erasure;
mod exports;
mod importing;
mod model;
mod released;
mod requests;
mod structure;
