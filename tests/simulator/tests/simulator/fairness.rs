//! Runs with one greedy or absent client. The scenario itself judges how the others are served,
//! so these only add that the client has really gone as far as it should.

use bulkhead_simulator::scenario::{Plan, Summary, play};
use bulkhead_simulator::take_turn;

/// Seed 0 has one core, where everybody shares a shard. The long tests add two and three cores.
fn runs(plan: &str) -> impl Iterator<Item = Summary> {
    (0..if is_long() { 3 } else { 1 }).map(move |seed| {
        let _turn = take_turn();
        println!("cargo xtask simulate --seed {seed} --plan {plan}");
        play(Plan::named(plan, seed)).summary
    })
}

fn is_long() -> bool {
    std::env::var_os("BULKHEAD_LONG_TESTS").is_some()
}

#[track_caller]
fn reaches_its_limit(plan: &str) {
    runs(plan).for_each(|it| assert!(it.granted_to_hog > 2 && it.refused_to_hog > 0, "{it:?}"));
}

#[track_caller]
fn is_granted(plan: &str, requests: usize) {
    runs(plan).for_each(|it| assert!(it.granted_to_hog >= requests, "{it:?}"));
}

#[test]
fn others_are_served_beside_a_flood_of_durable_messages() {
    is_granted("durable-flood", 10_000);
}

#[test]
fn others_are_served_beside_large_retained_messages() {
    reaches_its_limit("large-retained");
}

#[test]
fn others_are_served_beside_a_forgotten_session() {
    reaches_its_limit("forgotten-session");
}

#[test]
fn others_are_served_beside_a_huge_subscribe() {
    is_granted("huge-subscribe", 3000);
}

#[test]
fn others_are_served_beside_deep_filters() {
    reaches_its_limit("deep-filters");
}

#[test]
fn others_are_served_beside_many_connections_with_large_wills() {
    reaches_its_limit("large-wills");
}

#[test]
fn others_are_served_beside_many_group_names() {
    reaches_its_limit("group-names");
}

#[test]
fn others_are_served_beside_a_slow_reader_of_their_topics() {
    is_granted("slow-reader", 2);
}

#[test]
fn others_are_served_beside_a_device_that_keeps_connecting() {
    is_granted("churn", 100);
}

#[test]
fn others_are_served_beside_broadcasts_to_absent_sessions() {
    is_granted("broadcast", 180);
}

#[test]
fn a_session_that_lags_on_a_common_topic_is_ended_and_refuses_no_publisher() {
    runs("absent-wallboard")
        .for_each(|it| assert!(it.ended_sessions > 0 && it.refused == 0, "{it:?}"));
}

#[test]
fn a_device_that_was_long_away_gets_all_its_commands() {
    if is_long() {
        runs("absent-device").for_each(|it| assert!(it.acknowledged > 10_000, "{it:?}"));
    }
}
