//! Runs with both exports. The scenario itself judges loss, order and duplicates, so this only adds
//! that the runs have put them to the test.

use bulkhead_simulator::scenario::{Plan, Summary, play};
use bulkhead_simulator::take_turn;

#[test]
fn exports_deliver_each_message_once_and_in_order_through_power_cuts_and_outages() {
    let seeds = if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 100 } else { 3 };
    let all = Vec::from_iter((0..seeds).map(|seed| {
        let _turn = take_turn();
        println!("cargo xtask simulate --seed {seed} --plan exports");
        play(Plan::named("exports", seed)).summary
    }));
    let sum = |figure: fn(&Summary) -> usize| all.iter().map(figure).sum::<usize>();
    let [acknowledged, boots, faults, repeats] =
        [sum(|it| it.acknowledged), sum(|it| it.boots), sum(|it| it.faults), sum(|it| it.repeats)];
    let tally =
        format!("{acknowledged} messages, {boots} boots, {faults} faults, {repeats} repeats");
    println!("{tally}");
    assert!(acknowledged > 50 * all.len() && boots >= 2 * all.len() && repeats > 0, "{tally}");
}

/// The store restarts on a disk that has stalled, and a shard repeats several requests at once.
#[test]
fn a_seed_that_once_crashed_a_closed_store_keeps_every_promise() {
    let _turn = take_turn();
    play(Plan::named("exports", 28));
}
