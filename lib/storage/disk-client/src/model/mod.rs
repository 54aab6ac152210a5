//! A disk that is as unkind as [`Blocks`](crate::Blocks) allows, and a driver for it.
//!
//! ```
//! use bulkhead_disk_client::model::ModelDisk;
//! use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume};
//!
//! let mut disk = ModelDisk::new(&[(Volume::Telemetry, 256)]);
//! disk.cut_power_at(1);
//! disk.write(Volume::Telemetry, 0, &[7; BLOCK_BYTES]).unwrap();
//! assert!(disk.flush().is_err());
//! for seed in 0..100 {
//!     let mut sector = [0; BLOCK_BYTES];
//!     disk.rebooted(seed).read(Volume::Telemetry, 0, &mut sector).unwrap();
//!     assert!(sector.iter().all(|byte| [0, 7].contains(byte)));
//! }
//! ```

mod disk;
mod driver;
mod shared;

pub use disk::{Counts, Harm, ModelDisk, Operation, SECTOR_BYTES};
pub use driver::ModelDriver;
pub use shared::SharedDisk;
