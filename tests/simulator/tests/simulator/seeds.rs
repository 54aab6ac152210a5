//! A few seeds.

use bulkhead_simulator::scenario::{Plan, Summary, play};
use bulkhead_simulator::take_turn;

fn summary(seed: u64) -> Summary {
    let _turn = take_turn();
    println!("cargo xtask simulate --seed {seed}");
    play(Plan::new(seed)).summary
}

#[test]
fn the_first_seeds_keep_every_promise_under_load_and_faults() {
    let all = Vec::from_iter((0..12).map(summary));
    let sum = |figure: fn(&Summary) -> usize| all.iter().map(figure).sum::<usize>();
    assert!(sum(|it| it.acknowledged) > 300 && sum(|it| it.delivered) > 1000, "{all:?}");
    assert!(sum(|it| it.faults) > 30 && sum(|it| it.boots) > all.len(), "{all:?}");
    assert!(sum(|it| it.damages) > 2, "{all:?}");
    assert!(sum(|it| it.overheard) > 300 && sum(|it| it.crossings) > 100, "{all:?}");
    assert!(sum(|it| it.lost_pubrecs) > 10 && sum(|it| it.wills) > 10, "{all:?}");
}

/// A QoS 2 write is reported as failed but lands, and the store then restarts.
#[test]
fn a_seed_that_once_lost_a_message_keeps_every_promise() {
    assert!(summary(2678).refused > 0);
}
