//! `cargo xtask bench`: the rig and the image beside other brokers, under the loads of
//! `bulkhead bench`. It runs in a network namespace of its own, with brokers on the first CPU and
//! clients on the second.

mod baseline;
mod bridge;
mod brokers;
mod bystanders;
mod costs;
mod crypto;
mod export;
mod figures;
mod greedy;
mod linux;
mod loads;
mod loss;
mod mosquitto;
mod plot;
mod queues;
mod samples;
mod scale;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bulkhead_tests::{Site, again_in_own_network, configure_network};
use clap::{Parser, ValueEnum};

const SETTINGS: &str = "[network]\nmode = 'static'\naddress = '192.0.2.2/24'\n";
/// A fleet's processes each have an address, from the tenth on.
const NETWORK: &str = "
    ip tuntap add tap0 mode tap
    ip link set tap0 txqueuelen 10000 up
    for host in 1 $(seq 10 99); do ip address add 192.0.2.$host/24 dev tap0; done
    echo 1024 65535 > /proc/sys/net/ipv4/ip_local_port_range
    echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets
";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Section {
    /// CPU time and memory of the rig, beside native peers
    Native,
    /// CPU time of the image, beside Mosquitto in a Linux guest
    Guests,
    /// One flow over a link that loses frames
    Loss,
    /// The rig with 1 to 8 shards
    Shards,
    /// The memory of the rig for each idle client
    Idle,
    /// The rig with 10,000 to 1,000,000 clients. They take 12 GiB
    Million,
    /// The image with 100,000 clients in 256 MiB
    Fleet,
    /// 50,000 clients at once from one address, into the rig and the image
    Storm,
    /// Well-behaved clients beside each kind of greedy identity
    Greedy,
    /// The same in the image
    GreedyImage,
    /// The store's CPU time for a broadcast to few and to many sessions that are away
    Broadcast,
    /// The CPU time that a bridge adds, beside Mosquitto's, and its memory under a backlog of a million
    Bridge,
    /// The rate at which a long backlog drains
    Drain,
    /// Well-behaved clients while a long backlog is deleted
    Delete,
    /// Durable messages a second
    Durable,
    /// The export to JetStream beside async-nats, and its memory under a backlog of a million
    Export,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", about = "Measures Bulkhead beside other brokers")]
struct Options {
    /// Without any, all of them
    sections: Vec<Section>,
    /// FlashMQ's program, as a further native peer
    #[arg(long, value_name = "PATH")]
    flashmq: Option<PathBuf>,
    /// target/rig/rig of another checkout, for greedy, broadcast and durable. Without a section, the
    /// two rigs' CPU times are compared
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// How often each comparison is made
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// For how long each load of messages runs
    #[arg(long, default_value_t = 2)]
    seconds: u32,
    /// How many sessions are away at the larger broadcast
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(101..))]
    sessions: u32,
    /// How many messages a backlog has
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(10_000..))]
    backlog: u32,
    /// Only the loads, the storms or the kinds of greed whose names hold this
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
    // xtask gives the rest.
    #[arg(long, hide = true)]
    rig: PathBuf,
    #[arg(long, hide = true)]
    mosquitto: PathBuf,
    #[arg(long, hide = true)]
    nats_publisher: PathBuf,
    /// A kernel's package, unpacked.
    #[arg(long, hide = true)]
    linux: PathBuf,
    #[arg(long, hide = true)]
    output: PathBuf,
}

struct Bench {
    options: Options,
    site: Site,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(mut again) = again_in_own_network() {
        let status = again.args(std::env::args_os().skip(1)).status().expect("unshare runs");
        return if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    configure_network(NETWORK);
    let settings = [SETTINGS, bulkhead_greed::WALLBOARD_ROLE, queues::FLEET_ROLE].concat();
    let bench = Bench { options, site: Site::new(&settings) };
    let Options { sections: chosen, baseline, output, rig, .. } = &bench.options;
    if baseline.is_some() && chosen.is_empty() {
        baseline::compare(&bench).publish(&output.join("baseline"));
        return ExitCode::SUCCESS;
    }
    for section in
        Section::value_variants().iter().filter(|it| chosen.is_empty() || chosen.contains(it))
    {
        let name = section.to_possible_value().expect("none is hidden");
        let name = name.get_name();
        let on_both_rigs = |measure: fn(&Bench, &Path) -> figures::Table| {
            if let Some(other) = baseline {
                println!("The baseline, and then this build:");
                measure(&bench, other).publish(&output.join(format!("{name}-baseline")));
            }
            measure(&bench, rig)
        };
        let table = match section {
            Section::Native => costs::native(&bench),
            Section::Guests => costs::guests(&bench),
            Section::Loss => loss::flows(&bench),
            Section::Shards => scale::shards(&bench),
            Section::Idle => scale::idle(&bench),
            Section::Million => {
                // One identity holds all of the connections, and they nearly fill the shard.
                bench
                    .site
                    .configure(&format!("{settings}[role.backend]\nmax_share_percent = 100\n"));
                let table = scale::million(&bench);
                bench.site.configure(&settings);
                table
            }
            Section::Fleet => scale::fleet(&bench),
            Section::Storm => scale::storm(&bench),
            Section::Greedy => on_both_rigs(greedy::in_the_rig),
            Section::GreedyImage => greedy::in_the_image(&bench),
            Section::Broadcast => on_both_rigs(queues::broadcast),
            Section::Bridge => {
                let table = bridge::measure(&bench);
                bench.site.configure(&settings);
                table
            }
            Section::Drain => queues::drain(&bench),
            Section::Delete => queues::delete(&bench),
            Section::Durable => baseline::durable(&bench),
            Section::Export => {
                let table = export::jetstream(&bench);
                bench.site.configure(&settings);
                table
            }
        };
        table.publish(&output.join(name));
    }
    ExitCode::SUCCESS
}
