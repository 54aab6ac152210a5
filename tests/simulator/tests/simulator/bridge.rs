//! Runs with a bridge. The scenario itself judges loss, order, echoes and duplicates, so this only
//! adds that the runs have put them to the test.

use bulkhead_simulator::scenario::{Plan, Summary, play};
use bulkhead_simulator::take_turn;

#[test]
fn a_bridge_loses_nothing_and_repeats_no_qos_2_through_power_cuts_and_outages() {
    let seeds = if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 100 } else { 3 };
    let all = Vec::from_iter((0..seeds).map(|seed| {
        let _turn = take_turn();
        println!("cargo xtask simulate --seed {seed} --plan bridge");
        play(Plan::named("bridge", seed)).summary
    }));
    let sum = |figure: fn(&Summary) -> usize| all.iter().map(figure).sum::<usize>();
    let [acknowledged, boots, faults, repeats] =
        [sum(|it| it.acknowledged), sum(|it| it.boots), sum(|it| it.faults), sum(|it| it.repeats)];
    let tally =
        format!("{acknowledged} messages, {boots} boots, {faults} faults, {repeats} repeats");
    println!("{tally}");
    assert!(acknowledged > 50 * all.len() && boots >= 2 * all.len() && repeats > 0, "{tally}");
}
