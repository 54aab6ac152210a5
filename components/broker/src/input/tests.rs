use super::*;
use crate::testing::Fixture;

/// The start of a PUBLISH of 5 MiB, of which the fixture's heap sets one aside at a time.
const LARGE: &[u8] = b"\x30\x80\x80\xc0\x02";

fn receive(buffers: &mut Buffers, slot: u32, input: &mut Input, bytes: &[u8], turn: &Turn) -> Wait {
    input.append(bytes, &turn.memory).unwrap();
    let account = (AccountKey(slot.into()), Quota::Percent(25));
    buffers.set_wait(Slot(slot), account, input, Wait::Bytes, Version::V3, turn);
    input.wait()
}

#[test]
fn a_large_packet_waits_until_another_has_given_its_memory_back() {
    let (turn, mut buffers) = (Fixture::new().turn, Buffers::default());
    let (mut first, mut second) = (Input::default(), Input::default());
    assert_eq!(receive(&mut buffers, 0, &mut first, LARGE, &turn), Wait::Bytes);
    assert_eq!(receive(&mut buffers, 1, &mut second, LARGE, &turn), Wait::Room);
    assert!(buffers.take_contention().concerns(&first) && buffers.take_contention().is_empty());
    buffers.release(Slot(0), &mut first);
    assert_eq!(receive(&mut buffers, 1, &mut second, &[], &turn), Wait::Bytes);
    assert!(second.has_reservation() && !first.has_reservation());
}

#[test]
fn a_trickle_is_no_progress() {
    let (mut turn, mut buffers) = (Fixture::new().turn, Buffers::default());
    let mut input = Input::default();
    receive(&mut buffers, 0, &mut input, LARGE, &turn);
    turn.now += ABANDON_AFTER;
    receive(&mut buffers, 0, &mut input, &[0], &turn);
    assert!(buffers.stalled(turn.now).eq([Slot(0)]));
    receive(&mut buffers, 0, &mut input, &[0; PROGRESS_BYTES], &turn);
    assert_eq!(buffers.stalled(turn.now).count(), 0);
}

#[test]
fn a_client_has_a_burst_of_one_second_and_is_then_held_to_its_rate() {
    let limits = bulkhead_settings::Limits { messages_per_second: Some(10), ..Default::default() };
    let (mut rate, now) = (RateLimiter::default(), Instant::from_millis(5000));
    assert!((0..10).all(|_| rate.charge(&limits, 1, now).is_none()));
    assert_eq!(rate.charge(&limits, 1, now), Some(Instant::from_millis(5100)));
}
