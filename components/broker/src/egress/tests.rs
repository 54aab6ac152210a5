use core::time::Duration;

use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::shard::ShardMessage;
use bulkhead_protocol_mqtt::store::{Options, SessionId, ToStore};
use bulkhead_settings::QueueFull;

use super::*;
use crate::message::Source;
use crate::testing::{Fixture, message, remote, settings};

fn fan_out(egress: &mut Egress, fixture: &mut Fixture, slots: &[Slot], message: Message<'_>) {
    let Fixture { connections, auth, peers, turn, .. } = fixture;
    let mut matches = Matches::default();
    let options = Options::new(1, false, false, 0);
    slots.iter().for_each(|&slot| connections.add_match(&mut matches, slot, options));
    let source =
        Source { publisher: Some(remote(0)), position: Position::new(5), ..Source::default() };
    egress.fan_out(
        &mut Publication::borrowed(message, source),
        matches,
        connections,
        auth,
        peers,
        turn,
    );
}

#[test]
fn a_persistent_session_reads_from_the_store_what_a_clean_one_is_sent() {
    let (mut fixture, mut egress, mut readers) =
        (Fixture::new(), Egress::default(), Readers::default());
    let [clean, persistent] = ["lamp", "oven"].map(|name| fixture.connect(name));
    fixture.connections[persistent].session = SessionId::new(1);
    fan_out(&mut egress, &mut fixture, &[clean, persistent], message("open", 1));
    assert_eq!(fixture.wire(clean), b"\x32\x0f\0\x04open\0\x01payload");
    assert_eq!(fixture.wire(persistent), b"");
    readers.on_flushed(persistent, &mut fixture.connections);
    readers.start_reads(&mut fixture.connections, &mut fixture.peers, &fixture.turn);
    assert!(
        matches!(fixture.sent_to_store()[..], [ToStore::Fetch { through, .. }] if through.get() == 5)
    );
}

#[test]
fn a_subscriber_that_lags_holds_its_publisher_until_it_has_stalled() {
    let (mut fixture, mut egress) = (Fixture::new(), Egress::default());
    let mut part = settings();
    part.broker.roles[0].when_queue_full = QueueFull::Refuse;
    fixture.auth.reconfigure(part, Default::default()).unwrap();
    let (slot, publisher) = (fixture.connect("lamp"), remote(0).connection);
    let large = Message { payload: &vec![0; 600_000], ..message("open", 0) };
    (0..4).for_each(|_| fan_out(&mut egress, &mut fixture, &[slot], large));
    assert_eq!(fixture.sent_to_shard(), [ShardMessage::Hold { publisher }]);

    fixture.turn.now += Duration::from_secs(2);
    egress.review(&mut fixture.connections, &mut fixture.peers, &fixture.turn);
    fan_out(&mut egress, &mut fixture, &[slot], large);
    assert_eq!(fixture.sent_to_shard(), [ShardMessage::Proceed { publisher }]);
    assert_eq!((fixture.turn.counters.messages_sent, fixture.turn.counters.dropped_qos0), (4, 1));
}
