use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_mqtt::shard::{Slot, StoreUse};

use super::*;
use crate::cause::Cause;
use crate::connections::Carrier;
use crate::memory::Memory;
use crate::testing::Fixture;

const HOG: AccountKey = AccountKey(1);
const LAMP: AccountKey = AccountKey(2);

fn largest(fixture: &Fixture) -> Vec<(String, u32)> {
    let all = fixture.connections.largest_accounts(9, &fixture.turn.memory);
    all.into_iter().map(|usage| (usage.name, usage.connections)).collect()
}

/// Opens connections until one is refused.
fn connect_all(fixture: &mut Fixture, carrier: Carrier) -> (Vec<Slot>, Cause) {
    let mut slots = Vec::new();
    loop {
        let slot = fixture.open_on(carrier, "hog");
        if let Some((_, cause)) = fixture.connections.pop_closing() {
            fixture.connections.remove(slot, cause, &mut fixture.turn);
            return (slots, cause);
        }
        fixture.connections.accept(slot);
        slots.push(slot);
    }
}

#[test]
fn a_fleet_of_idle_devices_has_no_accounts_and_a_gateway_has_one_while_it_is_connected() {
    let mut fixture = Fixture::new();
    for number in 0..2000 {
        let slot = fixture.connect(&format!("lamp-{number}"));
        fixture.connections.charge(slot, 200, &fixture.turn.memory).unwrap();
    }
    assert_eq!(largest(&fixture), []);
    let slots = Vec::from_iter((0..50).map(|_| fixture.connect("gateway")));
    let [(name, 50..=52)] = &largest(&fixture)[..] else { panic!("{:?}", largest(&fixture)) };
    assert_eq!(name, "gateway");
    for slot in slots {
        fixture.connections.remove(slot, Cause::Kicked, &mut fixture.turn);
    }
    assert_eq!(largest(&fixture), []);
}

#[test]
fn what_one_connection_holds_is_refused_to_another_of_its_identity_until_it_ends() {
    let mut fixture = Fixture::new();
    let [first, second, other] = ["hog", "hog", "lamp"].map(|name| fixture.connect(name));
    let Fixture { connections, turn, .. } = &mut fixture;
    let outcomes = [first, second, other].map(|it| connections.charge(it, 4 << 20, &turn.memory));
    assert_eq!(outcomes, [Ok(()), Err(Cause::OverShare), Ok(())]);
    connections.remove(first, Cause::Kicked, turn);
    assert_eq!(connections.charge(second, 4 << 20, &turn.memory), Ok(()));
}

#[test]
fn an_identity_gets_its_share_of_the_slots_in_the_layers_below() {
    let memory = Fixture::new().turn.memory;
    for (carrier, all) in
        [(Carrier::Stream, memory.max_connections()), (Carrier::Http, memory.max_websockets())]
    {
        let (slots, cause) = connect_all(&mut Fixture::new(), carrier);
        assert!(slots.len().abs_diff(all / 16 * 13 / 4) < 8 && cause == Cause::TooManyConnections);
    }
}

#[test]
fn identities_that_fill_the_heap_leave_room_for_a_newcomer_and_then_for_the_operator() {
    let mut fixture = Fixture::new();
    let fill = |fixture: &mut Fixture, name: &str| {
        let slot = fixture.open(name);
        let Fixture { connections, turn, .. } = fixture;
        for bytes in [1 << 20, 1 << 14, 1 << 9] {
            while connections.charge(slot, bytes, &turn.memory).is_ok() {}
        }
        connections.pop_closing().map(|(_, cause)| cause)
    };
    assert!((0..100).all(|number| fill(&mut fixture, &format!("hog-{number}")).is_none()));
    let refusal = (0..1000).find_map(|number| fill(&mut fixture, &format!("small-{number}")));
    assert_eq!(refusal, Some(Cause::ShardFull));
    let operator = fixture.connect("operator");
    assert_eq!(fixture.connections.charge(operator, 1 << 20, &fixture.turn.memory), Ok(()));
}

#[test]
fn a_name_that_is_not_proven_is_charged_to_its_address_and_gets_no_reserve() {
    let mut fixture = Fixture::new();
    let slot = fixture.open("operator");
    let Fixture { connections, turn, .. } = &mut fixture;
    connections.change_account(slot, false, &turn.memory).unwrap();
    connections.charge(slot, 10_000, &turn.memory).unwrap();
    assert_eq!(connections.quota(slot), Quota::Percent(25));
    assert_eq!(largest(&fixture), [("192.0.2.1".into(), 1)]);
}

#[test]
fn a_slow_reader_that_connects_again_gets_no_more_time_to_hold_publishers_up() {
    let mut fixture = Fixture::new();
    let mut may_hold = |identity, seconds| {
        let (slot, now) = (fixture.connect(identity), Instant::ZERO + Duration::from_secs(seconds));
        let until = fixture.connections.may_hold_until(slot, now);
        fixture.connections.remove(slot, Cause::Stalled, &mut fixture.turn);
        until.is_some()
    };
    let tries = [("hog", 0), ("hog", 1), ("lamp", 1), ("hog", 29), ("hog", 30)];
    assert_eq!(tries.map(|(who, when)| may_hold(who, when)), [true, false, true, false, true]);
}

#[test]
fn each_account_has_one_turn_however_many_of_its_connections_wait() {
    let mut queue = RoundRobin::default();
    (0..1000).for_each(|number| queue.push(HOG, number));
    queue.push(LAMP, 7);
    assert_eq!(queue.next_turns(9), [HOG, LAMP]);
    queue.note_served(HOG);
    assert_eq!(queue.next_turns(9), [LAMP, HOG]);
    assert_eq!([LAMP, LAMP, HOG, HOG].map(|key| queue.pop(key)), [Some(7), None, Some(0), Some(1)]);
}

#[test]
fn an_account_pays_for_a_wide_fan_out_in_later_polls_unless_it_is_alone() {
    let (mut shares, now) = (PollShares::default(), Instant::from_millis(1));
    assert_eq!(shares.allowance(HOG, now), usize::MAX);
    assert_eq!([LAMP, HOG].map(|key| shares.allowance(key, now)), [64; 2]);
    shares.spend(HOG, 640, now);
    let waits = |_: &u32| {
        shares.begin_poll();
        assert!(shares.allowance(LAMP, now) >= 64);
        shares.allowance(HOG, now) == 0
    };
    assert_eq!((0..99).take_while(waits).count(), 9);
    assert_eq!(shares.allowance(HOG, now + Duration::from_secs(2)), usize::MAX);
}

#[test]
fn of_the_messages_from_other_shards_a_flood_is_slowed_and_a_busy_fleet_is_not() {
    let (mut shares, now) = (PollShares::default(), Instant::from_millis(1));
    assert!(!(100..1000).any(|device| shares.spend_forwarded(AccountKey(device), 8, now)));
    assert!((0..20).any(|_| {
        assert!(!shares.spend_forwarded(LAMP, 8, now));
        shares.spend_forwarded(HOG, 100, now)
    }));
}

#[test]
fn an_account_that_was_slowed_has_no_window_once_the_complaints_have_stopped() {
    let mut windows = Windows::default();
    windows.narrow(HOG);
    let fill = |_| {
        let count = (1..999).find(|_| windows.take(HOG))?;
        assert!(!windows.has_room(HOG) && windows.has_room(LAMP));
        windows.reopen(HOG);
        Some(count)
    };
    assert!((0..99).map_while(fill).eq([1, 1, 2, 4, 8, 16, 32, 64, 128, 256]));
}

struct Line {
    pipeline: Pipeline,
    load: Load,
    memory: Memory,
    now: Instant,
}

impl Line {
    fn new() -> Self {
        let (pipeline, load) = Default::default();
        Self { pipeline, load, memory: Fixture::new().turn.memory, now: Instant::from_millis(1) }
    }

    /// Sends up to `most` requests, and gives the number that were admitted.
    fn send(&mut self, key: AccountKey, kind: RequestKind, bytes: usize, most: usize) -> usize {
        let is_sent = |_: &usize| {
            let (account, before) = ((key, Quota::Percent(25)), self.load);
            if !self.pipeline.admits(account, kind, before, &self.memory, self.now) {
                return false;
            }
            self.load =
                Load { requests: before.requests + 1, bytes: before.bytes + bytes, ..before };
            self.pipeline.charge(key, kind, [before, self.load], self.now);
            true
        };
        (0..most).take_while(is_sent).count()
    }

    fn commit(&mut self) {
        let completed = self.load.completed + self.load.requests as u64;
        self.load = Load { completed, ..Load::default() };
        self.pipeline.release(self.load);
    }
}

#[test]
fn an_account_has_the_whole_pipeline_only_while_no_other_is_active() {
    let mut line = Line::new();
    assert_eq!(line.send(HOG, RequestKind::Write, 10, 9999), 1040);
    assert_eq!(line.send(LAMP, RequestKind::Write, 10, 1), 1);
    line.commit();
    let kinds = [RequestKind::Write, RequestKind::Filter, RequestKind::Read];
    assert_eq!(kinds.map(|kind| line.send(HOG, kind, 10, 9999)), [16, 4, 2]);
    assert_eq!(line.send(HOG, RequestKind::Acknowledgement, 0, 9999), 256);
    line.commit();
    assert_eq!(line.send(HOG, RequestKind::Write, 500_000, 9999), 1);
    line.commit();
    line.now += Duration::from_secs(2);
    assert_eq!(line.send(HOG, RequestKind::Write, 10, 9999), 1040);
}

#[test]
fn no_number_of_accounts_takes_the_pipelines_reserve() {
    let mut line = Line::new();
    (0..2000).for_each(|number| _ = line.send(AccountKey(number), RequestKind::Write, 10, 9999));
    assert!(line.load.requests == 1200 && line.pipeline.has_reserve(line.load));
}

#[test]
fn an_account_keeps_pace_with_others_in_another_shard_but_not_with_itself() {
    for (busiest, requests) in [(LAMP, 16 + 2 * 101), (HOG, 16 + 2)] {
        let mut line = Line::new();
        let report = StoreUse { busiest: busiest.0, busiest_requests: 100, others_requests: 1 };
        line.pipeline.on_report(1, report, line.now);
        assert_eq!(line.send(HOG, RequestKind::Write, 10, 9999), requests);
    }
}
