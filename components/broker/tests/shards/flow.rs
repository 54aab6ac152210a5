//! Readers that are slow or have stalled, and shards that are short of memory.

use bulkhead_mqtt::{Connect, Packet};
use bulkhead_settings::QueueFull;

use crate::rig::{Rig, clean, lasting, settings, up_to};

#[test]
fn many_publishers_lose_nothing_to_a_reader_that_acknowledges_late() {
    for connect in [clean("reader"), lasting("reader")] {
        let mut rig = Rig::new(4);
        let reader = rig.connect(0, "backend", connect);
        rig.subscribe(reader, "t/+", 1);
        rig[reader].acknowledges = false;
        let writers: Vec<_> = (0..40).map(|core| rig.backend(core)).collect();
        for (index, &writer) in writers.iter().enumerate() {
            (0..100).for_each(|number| {
                rig[writer].publish(&format!("t/{index}"), number.to_string(), 1, false)
            });
        }
        rig.run();
        for (index, &writer) in writers.iter().enumerate() {
            assert_eq!(rig[writer].acknowledged(), Vec::from_iter(1..=100));
            let own = rig[reader].messages.iter().filter(|it| it.topic == format!("t/{index}"));
            assert!(
                own.map(|it| it.payload.clone()).eq((0..100).map(|it| it.to_string().into_bytes()))
            );
        }
    }
}

#[test]
fn a_slow_reader_with_long_silences_gets_everything() {
    const COUNT: usize = 100_000;
    let mut rig = Rig::new(2);
    let (reader, writer) = (
        rig.reader(0, "t", 1),
        rig.connect(1, "backend", Connect { keep_alive_s: 2, ..clean("") }),
    );
    rig.shards[0].set_free_percent(40);
    rig[reader].appetite_bytes = 0;
    (0..COUNT).for_each(|number| rig[writer].publish("t", format!("{number:<20}"), 1, false));
    rig.pass_ms(7_000);
    assert!(rig[writer].is_paused && rig[writer].replies.len() < COUNT / 2);
    while rig[reader].messages.len() < COUNT && !rig[reader].is_closed {
        rig[reader].appetite_bytes = 400_000;
        rig.pass_ms(2_500);
    }
    assert_eq!(rig[reader].numbers(), up_to(COUNT));
    assert_eq!(rig[writer].acknowledged().len(), COUNT);
}

#[test]
fn packet_ids_are_not_used_again_before_they_are_acknowledged() {
    let mut rig = Rig::new(1);
    let (reader, writer) = (rig.reader(0, "t", 1), rig.backend(0));
    rig[reader].acknowledges = false;
    rig.publish(writer, "t", "", 1, false);
    let kept = rig[reader].messages.remove(0).delivery;
    rig[reader].acknowledges = true;
    (0..66_000).for_each(|_| rig[writer].publish("t", "", 1, false));
    rig.run();
    assert_eq!(rig[reader].messages.iter().filter(|it| it.delivery != kept).count(), 66_000);
}

#[test]
fn a_stalled_reader_loses_qos_0_and_holds_up_nobody_for_long() {
    for cores in [1, 3] {
        let mut rig = Rig::new(cores);
        let (stalled, healthy, writer) =
            (rig.reader(0, "t", 0), rig.reader(1, "t", 0), rig.backend(2));
        rig[stalled].appetite_bytes = 0;
        (0..100).for_each(|_| rig[writer].publish("t", [0; 50_000], 0, false));
        rig.pass_ms(2_100);
        rig.ping(writer);
        assert_eq!(rig[healthy].messages.len(), 100);
        rig[stalled].appetite_bytes = usize::MAX;
        rig.run();
        assert!(rig.counter("dropped_qos0") > 50);
        assert_eq!(rig[stalled].messages.len() as u64 + rig.counter("dropped_qos0"), 100);
    }
}

#[test]
fn a_stalled_reader_is_disconnected_rather_than_lose_qos_1() {
    let mut rig = Rig::new(2);
    let (stalled, writer) = (rig.reader(0, "t", 1), rig.backend(1));
    rig.shards[0].set_free_percent(40);
    rig[stalled].appetite_bytes = 0;
    (0..100).for_each(|_| rig[writer].publish("t", [0; 50_000], 1, false));
    rig.pass_ms(8_100);
    assert!(rig[stalled].is_closed);
    assert_eq!((rig[writer].acknowledged().len(), rig.counter("stalled_subscribers")), (100, 1));
}

#[test]
fn a_reader_that_only_trickles_counts_as_stalled() {
    let mut rig = Rig::new(1);
    let (trickler, writer) = (rig.reader(0, "t", 0), rig.backend(0));
    (0..100).for_each(|_| rig[writer].publish("t", [0; 50_000], 0, false));
    for _ in 0..25 {
        rig[trickler].appetite_bytes = 100;
        rig.pass_ms(100);
    }
    assert_eq!(rig.counter("messages_received"), 100);
}

#[test]
fn a_stalled_persistent_reader_holds_up_nobody_and_loses_nothing() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.connect(0, "backend", lasting("keeper")), rig.backend(1));
    rig.subscribe(reader, "t", 1);
    rig[reader].appetite_bytes = 0;
    (0..100).for_each(|number| rig[writer].publish("t", format!("{number:<50000}"), 1, false));
    rig.run();
    assert_eq!(rig[writer].acknowledged().len(), 100);
    rig.pass_ms(20_000);
    rig[reader].appetite_bytes = usize::MAX;
    rig.run();
    assert_eq!(rig[reader].numbers(), up_to(100));
}

#[test]
fn a_client_that_never_reads_its_answers_is_paused() {
    let mut rig = Rig::new(1);
    let client = rig.backend(0);
    rig.shards[0].set_free_percent(20);
    rig[client].appetite_bytes = 0;
    (0..120_000).for_each(|_| rig[client].send(Packet::PingReq));
    rig.run();
    assert!(rig[client].is_paused);
    rig[client].appetite_bytes = usize::MAX;
    rig.run();
    assert_eq!(rig[client].replies.len(), 120_000);
}

#[test]
fn tight_memory_turns_away_newcomers_and_serves_the_established() {
    let mut rig = Rig::new(1);
    let client = rig.reader(0, "t", 1);
    rig.shards[0].set_free_percent(10);
    let newcomer = rig.open(0, "backend");
    assert_eq!(rig.subscribe(client, "more", 1), 0x80);
    rig.publish(client, "t", "served", 1, false);
    assert!(rig.cores[0].is_admitting && rig[newcomer].is_closed);
    assert_eq!(rig[client].texts(), ["served"]);
    for (free_percent, is_admitting) in [(5, false), (50, true)] {
        rig.shards[0].set_free_percent(free_percent);
        rig.run();
        assert_eq!(rig.cores[0].is_admitting, is_admitting);
    }
}

#[test]
fn a_message_that_a_shard_has_no_memory_for_is_not_lost_in_silence() {
    let mut rig = Rig::new(2);
    let (reliable, casual, writer) = (rig.reader(0, "t", 1), rig.reader(0, "t", 0), rig.backend(1));
    rig.run();
    rig.shards[0].set_free_percent(7);
    rig.publish(writer, "t", vec![0; 900_000], 1, false);
    assert!(rig[reliable].is_closed && !rig[casual].is_closed);
    assert_eq!(rig.counter("dropped_qos0"), 1);
}

#[test]
fn a_store_that_lags_pauses_its_publishers_and_shuts_nobody_out() {
    let mut rig = Rig::new(1);
    let writer = rig.backend(0);
    rig.store().is_frozen = true;
    (0..5000).for_each(|_| rig[writer].publish("t", "x", 1, true));
    rig.pass_ms(500);
    assert!(rig.cores[0].is_admitting && rig[writer].is_paused);
    rig.connect(0, "operator", clean(""));
    rig.store().is_frozen = false;
    rig.run();
    assert_eq!(rig[writer].acknowledged().len(), 5000);
}

#[test]
fn readers_that_sit_on_memory_are_disconnected_only_when_it_is_tight() {
    let mut rig = Rig::new(1);
    let (deaf, mute, writer) = (rig.reader(0, "t", 0), rig.reader(0, "t", 1), rig.backend(0));
    let healthy = rig.reader(0, "t", 1);
    (rig[deaf].appetite_bytes, rig[mute].acknowledges) = (0, false);
    (0..3000).for_each(|_| rig[writer].publish("t", [0; 50], 1, false));
    rig.pass_ms(20_000);
    assert_eq!(rig.connections(), 4);
    rig.shards[0].set_free_percent(20);
    rig.pass_ms(100);
    assert_eq!([deaf, mute, healthy].map(|client| rig[client].is_closed), [true, true, false]);
}

#[test]
fn a_queue_that_will_soon_refuse_paces_its_publishers_but_holds_none_for_long() {
    for when_full in [QueueFull::Refuse, QueueFull::EndSession] {
        let mut settings = settings();
        (settings.roles[1].share_percent, settings.roles[1].when_queue_full) = (20, when_full);
        let mut rig = Rig::with(2, settings, 1);
        let (reader, writer) = (rig.connect(0, "backend", lasting("keeper")), rig.backend(1));
        rig.subscribe(reader, "t", 1);
        rig.disconnect(reader);
        (0..30).for_each(|number| rig[writer].publish("t", format!("{number:<65000}"), 1, false));
        (30..50).for_each(|number| rig[writer].publish("t", format!("{number:<50000}"), 1, false));
        rig.run();
        let reader = rig.open(0, "backend");
        rig[reader].appetite_bytes = 100;
        rig[reader].send(Packet::Connect(lasting("keeper")));
        rig.run();
        (50..4000).for_each(|number| rig[writer].publish("t", number.to_string(), 1, false));
        rig.run();
        assert_eq!(rig[writer].replies.len() < 4000, when_full == QueueFull::Refuse);
        rig.pass_ms(1000);
        assert_eq!(rig[writer].acknowledged().len(), 4000);
        rig[reader].appetite_bytes = usize::MAX;
        rig.run();
        assert_eq!(rig[reader].numbers(), up_to(4000));
    }
}

#[test]
fn a_flood_to_the_store_starves_no_other_client() {
    let mut rig = Rig::new(1);
    let (flooder, modest) = (rig.backend(0), rig.backend(0));
    (0..50_000).for_each(|_| rig[flooder].publish("t", "x", 1, true));
    while rig[flooder].replies.is_empty() {
        rig.step();
    }
    rig.subscribe(modest, "other", 0);
    assert!(rig[flooder].replies.len() < 5_000);
}

#[test]
fn an_idle_connection_gives_back_its_credit_when_it_is_asked_to() {
    use bulkhead_protocol_net::stream::{INITIAL_CREDIT_BYTES, Up};

    let mut rig = Rig::new(1);
    let (reader, writer) = (rig.reader(0, "t", 0), rig.backend(0));
    rig.run();
    let connection = rig[reader].handle;
    rig.cores[0].ring.send(Up::Credit { connection, bytes: 0 }, &[]).unwrap();
    rig.run();
    assert_eq!(rig[reader].credit, INITIAL_CREDIT_BYTES);
    rig.publish(writer, "t", [0; 100_000], 0, false);
    assert_eq!(rig[reader].messages.len(), 1);
}

#[test]
fn a_client_that_withholds_an_acknowledgement_does_not_keep_its_credit() {
    use bulkhead_protocol_net::stream::{INITIAL_CREDIT_BYTES, Up};

    let mut rig = Rig::new(1);
    let (reader, writer) = (rig.reader(0, "t", 1), rig.backend(0));
    rig[reader].acknowledges = false;
    rig.publish(writer, "t", "x", 1, false);
    rig.run();
    let connection = rig[reader].handle;
    rig.cores[0].ring.send(Up::Credit { connection, bytes: 0 }, &[]).unwrap();
    rig.run();
    assert_eq!(rig[reader].credit, INITIAL_CREDIT_BYTES);
}
