//! The rig beside the rig of another commit, to show what a change costs.

use std::path::Path;

use crate::Bench;
use crate::costs::{FANS, HANDSHAKE, MESSAGE_CPU, ONE_AT_A_TIME, PIPELINED};
use crate::figures::Table;
use crate::loads::figure;

/// The RAM disk grows with it, and must hold all that a durable load publishes.
const MEMORY_MIB: u32 = 4096;
const DURABLE: [(&str, &str); 2] = [
    ("Durable, 100 publishers", "durable"),
    ("Durable, one message for each commit", "durable --publishers=1 --window=1"),
];

/// Acknowledged messages a second, into the queue of a session that is away.
pub fn durable(bench: &Bench) -> Table {
    let mut table = Table::new("The rig: durable messages a second");
    let loads = DURABLE.iter().chain(&[(
        "Durable, 1,000 publishers of one at a time",
        "durable --publishers=1000 --window=1",
    )]);
    for (name, load) in loads.filter(|(name, _)| name.contains(&bench.options.only)) {
        let load = format!("{load} --seconds={}", bench.options.seconds);
        take_turns(bench, name, &load, "/messages/per_second", &mut table);
    }
    table
}

pub fn compare(bench: &Bench) -> Table {
    let mut table = Table::new("The rig: CPU time in µs");
    let messages = PIPELINED.iter().chain(&ONE_AT_A_TIME).chain(&FANS).chain(&DURABLE);
    let seconds = bench.options.seconds;
    let messages =
        messages.map(|(name, load)| (*name, format!("{load} --seconds={seconds}"), MESSAGE_CPU));
    let handshake = "idle --clients=2000 --seconds=0".to_owned();
    let loads = [(HANDSHAKE, handshake, "/connections/broker_cpu_us_each")].into_iter();
    for (name, load, pointer) in loads.chain(messages) {
        if name.contains(&bench.options.only) {
            take_turns(bench, name, &load, pointer, &mut table);
        }
    }
    table
}

/// The two take turns at each load, and each turn has a ratio of its own. So a change in the
/// machine's speed cancels out.
fn take_turns(bench: &Bench, row: &str, load: &str, pointer: &str, table: &mut Table) {
    let measure =
        |program: &Path| figure(&bench.rig_from(program, 1, MEMORY_MIB).load(load), pointer);
    for _ in 0..bench.options.rounds {
        let before = bench.options.baseline.as_deref().map(measure);
        let after = measure(&bench.options.rig);
        if let Some(before) = before {
            table.add(row, "Baseline", before);
            table.add(row, "This build", after);
            table.add(row, "Ratio", after / before);
        } else {
            table.add(row, "This build", after);
        }
    }
}
