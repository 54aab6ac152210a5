//! `cargo xtask simulate`.

use std::io::{BufRead, BufReader, IsTerminal};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Mutex;
use std::{env, io, thread};

use bulkhead_simulator::scenario::{Plan, play};
use clap::Parser;
use clap::builder::PossibleValuesParser;

/// How a worker begins the line of a seed that has passed.
const PASSED: &str = "passed";

#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate", about = "Runs the whole system through seeded faults")]
struct Options {
    /// Replay this seed, and show its faults and its console
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// With --seed: show every message on every ring too
    #[arg(long, requires = "seed")]
    trace: bool,
    /// In place of faults, one kind of greedy or absent client. Or `exports`, with faults
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Plan::names()))]
    plan: Option<String>,
    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u32,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u32,
    /// Stop after so many have failed
    #[arg(long, default_value_t = 10)]
    max_failures: usize,
    /// Run every so manyeth seed in this process, until one fails
    #[arg(long, hide = true)]
    stride: Option<usize>,
}

impl Options {
    fn plan(&self, seed: u64) -> Plan {
        self.plan.as_ref().map_or_else(|| Plan::new(seed), |name| Plan::named(name, seed))
    }

    fn plan_flag(&self) -> Option<String> {
        self.plan.as_ref().map(|name| format!("--plan={name}"))
    }
}

#[derive(Default)]
struct Tally {
    passed: u64,
    /// Acknowledged and delivered messages, connections, faults and boots.
    sums: [u64; 5],
    failures: Vec<(u64, String)>,
}

fn main() -> io::Result<ExitCode> {
    let options = Options::parse();
    let (from, end) = (u64::from(options.from), u64::from(options.from) + u64::from(options.seeds));
    if let Some(seed) = options.seed {
        let mut plan = options.plan(seed);
        (plan.is_told, plan.is_traced) = (true, options.trace);
        let summary = play(plan).summary;
        println!("seed {seed} keeps every promise: {summary:?}");
    } else if let Some(stride) = options.stride {
        for seed in (from..end).step_by(stride) {
            let it = play(options.plan(seed)).summary;
            println!(
                "{PASSED} {} {} {} {} {}",
                it.acknowledged, it.delivered, it.connections, it.faults, it.boots
            );
        }
    } else {
        // SQLite has one generator for a whole process, so each worker is a process.
        let (workers, tally) = (thread::available_parallelism()?.get() as u64, Mutex::default());
        thread::scope(|scope| {
            let (options, tally) = (&options, &tally);
            let lanes = (from..from + workers)
                .map(|first| scope.spawn(move || work(first, end, workers, options, tally)));
            Vec::from_iter(lanes)
                .into_iter()
                .try_for_each(|lane| lane.join().expect("it does not panic"))
        })?;
        return Ok(conclude(&options, tally.into_inner().expect("no lane has panicked")));
    }
    Ok(ExitCode::SUCCESS)
}

fn work(
    mut seed: u64,
    end: u64,
    stride: u64,
    options: &Options,
    tally: &Mutex<Tally>,
) -> io::Result<()> {
    let tally = || tally.lock().expect("no lane has panicked");
    while seed < end && tally().failures.len() < options.max_failures {
        let mut worker = Command::new(env::current_exe()?)
            .args([
                format!("--from={seed}"),
                format!("--seeds={}", end - seed),
                format!("--stride={stride}"),
            ])
            .args(options.plan_flag())
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        for line in BufReader::new(worker.stdout.take().expect("it is piped")).lines() {
            let (line, mut tally) = (line?, tally());
            let figures =
                line.trim_start_matches(PASSED).split_whitespace().flat_map(str::parse::<u64>);
            tally.sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
            (tally.passed, seed) = (tally.passed + 1, seed + stride);
            if io::stderr().is_terminal() {
                eprint!("\r{} of {} seeds ", tally.passed, options.seeds);
            }
            if tally.failures.len() >= options.max_failures {
                return worker.kill().and(worker.wait().map(drop));
            }
        }
        let output = worker.wait_with_output()?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            // A panic's message follows its place. One that unwinds into SQLite brings a second.
            let mut from_place = errors.lines().skip_while(|line| !line.contains("panicked at"));
            let cause = from_place.nth(1).or(errors.lines().next()).unwrap_or("it was killed");
            tally().failures.push((seed, cause.into()));
            seed += stride;
        }
    }
    Ok(())
}

fn conclude(options: &Options, Tally { passed, sums, failures }: Tally) -> ExitCode {
    let [acknowledged, delivered, connections, faults, boots] = sums;
    println!(
        "\r{passed} seeds passed, with {acknowledged} acknowledged messages, {delivered} deliveries, \
         {connections} connections, {faults} faults and {boots} boots"
    );
    let plan = options.plan_flag().unwrap_or_default();
    for (seed, cause) in &failures {
        println!(
            "seed {seed} FAILED: {cause}\n  replay: cargo xtask simulate --seed {seed} {plan}"
        );
    }
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
