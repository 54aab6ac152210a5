use super::*;
use crate::cause::Cause;
use crate::testing::Fixture;

fn push(outbox: &mut Outbox, fixture: &Fixture, topic: &str, qos: u8) {
    let item = Item::Message(fixture.owned(topic, qos), SendOptions::new(qos, false, None));
    outbox.push(item, Instant::ZERO).unwrap();
}

fn take(outbox: &mut Outbox, terms: &mut Terms, fixture: &mut Fixture) -> Vec<u8> {
    outbox.fill_wire(1000, terms, None, &mut fixture.turn).unwrap();
    core::mem::take(&mut outbox.wire)
}

#[test]
fn a_reply_overtakes_a_barrier_and_a_message_does_not() {
    let (mut fixture, mut outbox, mut terms) =
        (Fixture::new(), Outbox::default(), Terms::default());
    outbox.push(Item::Barrier, Instant::ZERO).unwrap();
    push(&mut outbox, &fixture, "t", 0);
    outbox.reply(&Packet::PingResp, Version::V3).unwrap();
    assert_eq!(take(&mut outbox, &mut terms, &mut fixture), b"\xd0\0");
    outbox.open_barrier();
    assert_eq!(take(&mut outbox, &mut terms, &mut fixture), b"\x30\x0a\0\x01tpayload");
    assert!(outbox.is_idle());
}

#[test]
fn a_reply_never_lands_inside_a_message() {
    let (mut fixture, mut outbox, mut terms) =
        (Fixture::new(), Outbox::default(), Terms::default());
    push(&mut outbox, &fixture, "t", 0);
    outbox.fill_wire(8, &mut terms, None, &mut fixture.turn).unwrap();
    outbox.reply(&Packet::PingResp, Version::V3).unwrap();
    assert_eq!(take(&mut outbox, &mut terms, &mut fixture), b"\x30\x0a\0\x01tpayload\xd0\0");
}

#[test]
fn only_the_right_acknowledgement_opens_the_window() {
    let (mut fixture, mut outbox, mut terms) =
        (Fixture::new(), Outbox::default(), Terms::default());
    terms.receive_maximum = 1;
    ["a", "b"].into_iter().for_each(|topic| push(&mut outbox, &fixture, topic, 1));
    assert_eq!(take(&mut outbox, &mut terms, &mut fixture), b"\x32\x0c\0\x01a\0\x01payload");
    let wrong = outbox.in_flight.complete(PacketId::MIN, Awaits::PubComp);
    assert_eq!((wrong, outbox.window(&terms)), (Err(Cause::WrongAcknowledgement), 0));
    assert_eq!(outbox.in_flight.complete(PacketId::MIN, Awaits::PubAck), Ok(None));
    assert_eq!(take(&mut outbox, &mut terms, &mut fixture), b"\x32\x0c\0\x01b\0\x02payload");
}

#[test]
fn stretches_of_the_queue_merge_unless_one_is_being_read() {
    let mut outbox = Outbox::default();
    let queue = |at| Item::Stored(Stored::Queue { through: Position::new(at).unwrap() });
    [1, 2].into_iter().for_each(|at| outbox.push(queue(at), Instant::ZERO).unwrap());
    assert!(outbox.queue_read(&Terms::default()) && !outbox.queue_read(&Terms::default()));
    assert!(matches!(outbox.start_read(), Some(Stored::Queue { through }) if through.get() == 2));
    outbox.push(queue(3), Instant::ZERO).unwrap();
    outbox.insert_page(Vec::new(), true).unwrap();
    assert!(matches!(outbox.start_read(), Some(Stored::Queue { through }) if through.get() == 3));
}
