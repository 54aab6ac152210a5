use bulkhead_protocol_mqtt::store::Item;

use super::*;
use crate::cause::Cause;
use crate::testing::{Fixture, message, remote};

fn cursor(after: u64) -> QueueCursor {
    QueueCursor {
        session: SessionId::new(1).unwrap(),
        after: Position::new(after),
        after_retained: None,
    }
}

fn queued(position: u64) -> Item {
    let (position, packet_id) = (Position::new(position).unwrap(), PacketId::MIN);
    Item::Queued { position, packet_id, duplicate: false, is_received: false, affinity: 0 }
}

#[test]
fn a_step_waits_for_the_answers_before_it() {
    let (mut fixture, id) = (Fixture::new(), remote(0).connection);
    fixture.peers.store.fetch(id, cursor(0), Position::MAX, 1);
    fixture.peers.store.then_run(Step::SubAck(id));
    assert!(fixture.peers.store.pop_unasked().is_none());
    let lost = fixture.answer(Answer::NoSession);
    assert!(matches!(lost, Some(Completion::Failed(_, Cause::SessionLost))));
    assert!(matches!(fixture.peers.store.pop_unasked(), Some(Completion::Run(Step::SubAck(_)))));
    assert!(fixture.peers.store.is_idle());
}

#[test]
fn each_rule_that_the_store_can_break_has_its_name() {
    let answer = |request, answer| FromStore::Answer { request, answer };
    let item = FromStore::Item;
    let cases = [
        (FromStore::Notice(Notice::Welcome { key: [2; 16] }), 1, Violation::KeyChanged),
        (answer(1, Answer::Full), 1, Violation::AnswerOutOfOrder),
        (answer(0, Answer::Done), 1, Violation::AnswerOfWrongKind),
        (item(Item::Retained), 1, Violation::ItemOfWrongKind),
        (item(queued(7)), 3, Violation::InvalidMessage),
        (item(queued(7)), 0, Violation::QueuedAtQos0),
        (item(queued(6)), 1, Violation::PositionOutOfRange),
        (item(queued(10)), 1, Violation::PositionOutOfRange),
        (item(queued(7)), 1, Violation::TooManyItems),
    ];
    for (said, qos, violation) in cases {
        let mut fixture = Fixture::new();
        fixture.peers.store.fetch(remote(0).connection, cursor(5), Position::new(9).unwrap(), 1);
        fixture.hear_store(item(queued(6)), &message("t", 1).to_vec());
        let tail = message("t", qos).to_vec();
        let outcome = fixture.peers.store.on_message(said, Tail::Short(&tail), &fixture.turn);
        assert_eq!(outcome.err(), Some(violation));
    }
}

#[test]
fn a_restarted_store_is_asked_again_but_may_not_take_what_follows_a_refusal() {
    let mut fixture = Fixture::new();
    let source = Source { publisher: Some(remote(0)), ..Source::default() };
    let delivery = Delivery::AtLeastOnce { packet_id: PacketId::MIN, duplicate: false };
    let pending = PendingPublish { message: fixture.owned("t", 1), source, delivery };
    let (publisher, refuse) = (Publisher::default(), Refuse::IfPreviousRefused);
    let store = &mut fixture.peers.store;
    store.publish(
        pending,
        Some(Keeping { publisher, share_percent: 25, receipt: None, previous: None, refuse }),
    );
    store.note_refused(remote(0).connection);
    store.greet();
    assert!(matches!(
        fixture.sent_to_store()[..],
        [
            ToStore::Publish { refuse: Refuse::IfPreviousRefused, .. },
            ToStore::Hello { next_request: 0, key_in_use: true, .. },
            ToStore::Publish { refuse: Refuse::Always, .. },
        ]
    ));
}
