use super::*;
use crate::testing::Fixture;

fn reader(memory: &crate::memory::Memory) -> Reader {
    let mut reader = Reader::new("$replay/5/t", "t", Cursor::at_offset(5), QoS::AtMostOnce, None);
    reader.begin_record(4, memory).unwrap();
    reader
}

fn piece(at: usize, offset: u64, bytes: &[u8]) -> Piece<'_> {
    Piece { at, total_bytes: 4, offset, bytes }
}

#[test]
fn a_record_is_put_together_only_from_pieces_in_order() {
    let memory = Fixture::new().turn.memory;
    let mut whole = reader(&memory);
    assert_eq!(whole.add(&piece(0, 0, b"ab")), Ok(None));
    assert_eq!(whole.add(&piece(2, 8, b"cd")), Ok(Some(b"abcd".into())));
    assert_eq!(whole.cursor(), Cursor::at_offset(9));
    assert_eq!(whole.end_page(Cursor::at_offset(8), true), Err(Violation::OffsetOutOfOrder));
    assert_eq!(reader(&memory).add(&piece(2, 8, b"cd")), Err(Violation::PieceOutOfOrder));
    assert_eq!(reader(&memory).add(&piece(0, 4, b"abcd")), Err(Violation::OffsetOutOfOrder));
}

#[test]
fn no_page_is_asked_for_while_memory_is_short() {
    let (mut fixture, (near, far)) = (Fixture::new(), Link::pair(8192));
    let (mut replays, mut log) =
        (Replays::new(Some(near), true), Channel::<FromReplay, ToReplay>::new(far));
    let slot = fixture.connect("lamp");
    let Fixture { connections, auth, turn, .. } = &mut fixture;
    let mut begin =
        |filter| replays.begin(slot, filter, Options::default(), connections, auth, turn);
    assert_eq!(begin("$replay/0/oven"), Err(Reason::NotAuthorized));
    assert_eq!(begin("$replay/0/lamp"), Ok(QoS::AtMostOnce));

    fixture.set_free_percent(10);
    replays.start_reads(&fixture.connections, &fixture.turn);
    assert!(log.receive(&mut fixture.inbox).is_none());
    fixture.set_free_percent(90);
    fixture.turn.now = replays.retry_at().unwrap();
    replays.start_reads(&fixture.connections, &fixture.turn);
    assert!(
        matches!(log.receive(&mut fixture.inbox), Some(Event::Message(_, filter)) if filter == b"lamp")
    );
}
