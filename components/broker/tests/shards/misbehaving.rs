//! A store and a record layer that say what no correct one would.

use std::num::NonZeroU16;
use std::rc::Rc;

use bulkhead_ipc::{BufferedChannel, Context};
use bulkhead_protocol_mqtt::store::{Answer, FromStore, Item, Notice, Position, ToStore};
use bulkhead_protocol_net::stream::{Endpoint, Handle, MAX_SLOTS, Up};

use crate::rig::Rig;

#[test]
fn an_answer_that_does_not_fit_its_request_cuts_the_store_off() {
    let queued = FromStore::Item(Item::Queued {
        position: Position::new(1).unwrap(),
        packet_id: NonZeroU16::MIN,
        duplicate: false,
        is_received: false,
        affinity: 0,
    });
    let cases: [(FromStore, &[u8]); 6] = [
        (FromStore::Item(Item::Retained), b"\0\x01\x05\0otherx"),
        (FromStore::Item(Item::Retained), b"\0\x01\x03\0t/#x"),
        (FromStore::Item(Item::Retained), b"\0\x01\xff\0t"),
        (queued, b"\x01\0\x01\0tx"),
        (FromStore::Answer { request: 99, answer: Answer::Done }, b""),
        (FromStore::Notice(Notice::Welcome { key: [0; 16] }), b""),
    ];
    for (answer, tail) in cases {
        let mut rig = Rig::new(1);
        let reader = rig.backend(0);
        let mut store = BufferedChannel::<_, ToStore>::new(
            rig.replace_store().remove(0),
            &Context::seeded(0).heap,
        );
        rig.subscribe(reader, "t/#", 1);
        rig.run();
        store.send(answer, Some(&Rc::new(tail.to_vec())));
        rig.run();
        assert_eq!(rig.counter("peer_violations"), 1, "{answer:?}");
        rig.ping(reader);
        assert_eq!(rig[reader].messages, []);
    }
}

#[test]
fn stale_handles_and_unusable_identities_touch_no_connection() {
    let mut rig = Rig::new(1);
    let client = rig.backend(0);
    let stale = Handle { generation: 77, ..rig[client].handle };
    let (free, peer) = (Handle { slot: MAX_SLOTS - 1, ..stale }, Endpoint::default());
    let messages: [(Up, &[u8]); 5] = [
        (Up::Data { connection: stale }, b"\xe0\0"),
        (Up::Closed { connection: stale }, b""),
        (Up::Open { connection: free, listener: 0, peer }, b""),
        (Up::Open { connection: free, listener: 0, peer }, b"\xff"),
        (Up::Open { connection: free, listener: 9, peer }, b"backend"),
    ];
    messages.into_iter().for_each(|(message, tail)| rig.cores[0].ring.send(message, tail).unwrap());
    rig.ping(client);
    assert_eq!(rig.counter("refused_identities"), 3);
}
