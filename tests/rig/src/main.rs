//! The native rig: the image's components, rings and heaps in a Linux process, on a tap device.
//!
//! It shows the components at the hardware's speed. It leaves out the kernel and all isolation, has
//! the RAM disk, and cannot restart anything. It is for profiles and benchmarks, never for serving.

mod board;
mod core_loop;
mod tap;

use std::path::PathBuf;
use std::{fs, io, process, thread};

use anyhow::{Context, Result};
use bulkhead_ipc::abi::BootMode;
use bulkhead_ipc::arena::Arenas;
use bulkhead_programs::blueprint::Blueprint;
use bulkhead_site::{Files, Findings, OffsetDateTime};
use clap::{Parser, value_parser};

use board::Board;

#[global_allocator]
static ALLOCATOR: Arenas = Arenas;

#[derive(Parser)]
#[command(about = "Runs a site's components in this process, on a tap device")]
struct Options {
    /// Its settings must give a static address
    #[arg(long)]
    site: PathBuf,
    /// A tap device that exists and is up
    #[arg(long)]
    tap: String,
    /// Each is a thread
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=16))]
    cores: u8,
    /// Of the machine that is planned for
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    #[arg(value_parser = value_parser!(u32).range(128..))]
    memory: u32,
    /// Of the RAM disk [default: its share of the memory]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(8..))]
    disk: Option<u32>,
}

impl Files for Options {
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        fs::read(self.site.join(path))
    }
}

struct Console;

impl log::Log for Console {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("{}", record.args());
    }

    fn flush(&self) {}
}

fn main() -> Result<()> {
    let (options, findings) = (Options::parse(), &mut Findings::default());
    let site = bulkhead_site::check(&options, OffsetDateTime::now_utc(), findings);
    let site = site.context("the site has faults; see `bulkhead check`")?;
    let tap = tap::open(&options.tap).with_context(|| format!("cannot open {}", options.tap))?;
    log::set_logger(&Console).ok();
    log::set_max_level(log::LevelFilter::Info);
    // A panic's message is made in the heap of its component, and nothing could go on without that.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::abort()
    }));
    let (cores, memory_mib) = (options.cores.into(), options.memory.into());
    let mut blueprint = Blueprint::with_entries(BootMode::Live, cores, memory_mib, &site.entries());
    if let Some(mib) = options.disk {
        let driver = blueprint.task_named("blockdriver").context("the plan has no RAM disk")?;
        blueprint.tasks[driver].kept_bytes = (mib as usize) << 20;
    }
    let (board, links) = Board::new(site, tap, blueprint)?;
    for (core, links) in links.into_iter().enumerate() {
        thread::spawn(move || core_loop::run(board, core, links));
    }
    loop {
        thread::park();
    }
}
