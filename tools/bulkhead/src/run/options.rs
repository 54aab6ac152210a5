//! The options of `bulkhead run`.

use std::path::PathBuf;

use bulkhead_bundle::Architecture;
use clap::{Args, value_parser};

use crate::options::SiteOption;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub(super) site: SiteOption,
    /// The guest's architecture
    #[arg(long, default_value = "x86_64", value_parser = crate::options::architecture())]
    pub(super) arch: Architecture,
    /// The guest's cores
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u32).range(1..=64))]
    pub(super) cpus: u32,
    /// The guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    #[arg(value_parser = value_parser!(u32).range(128..))]
    pub(super) memory: u32,
    /// The data disk, which is made if it is absent [default: SITE/data.img, if the settings say
    /// mode = "disk"]
    #[arg(long, value_name = "FILE")]
    pub(super) disk: Option<PathBuf>,
    /// The port on 127.0.0.1 that leads to the broker
    #[arg(long, value_name = "P", default_value_t = 8883)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) port: u16,
    /// Let the guest reach all that this computer can, so that its links log in to their real servers
    #[arg(long)]
    pub(super) open_network: bool,
    /// Boot through UEFI instead of the BIOS. Arm always does
    #[arg(long)]
    pub(super) uefi: bool,
}
