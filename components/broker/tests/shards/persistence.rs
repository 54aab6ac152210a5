//! Persistent sessions and their queues.

use bulkhead_disk_client::Volume;
use bulkhead_disk_client::model::Operation;
use bulkhead_mqtt::{Packet, PacketId};
use bulkhead_protocol_control::operator::REQUEST_TOPIC;
use bulkhead_settings::{QueueFull, WhenDenied};

use crate::rig::{Id, Rig, clean, lasting, settings, up_to};

fn subscribe_and_leave(rig: &mut Rig) {
    let (reader, answer) = rig.try_connect(0, "backend", lasting("keeper"));
    assert!(!answer.session_present);
    rig.subscribe(reader, "t", 1);
    rig.disconnect(reader);
}

fn come_back(rig: &mut Rig, core: usize) -> Id {
    let (reader, answer) = rig.try_connect(core, "backend", lasting("keeper"));
    assert!(answer.session_present);
    rig.run();
    reader
}

fn rig_with_limits(messages: Option<u32>, bytes: Option<u64>, when_full: QueueFull) -> Rig {
    let mut settings = settings();
    let role = &mut settings.roles[1];
    (role.max_queued_messages, role.max_queued_bytes, role.when_queue_full) =
        (messages, bytes, when_full);
    let mut rig = Rig::with(2, settings, 1);
    subscribe_and_leave(&mut rig);
    rig
}

#[test]
fn a_session_queues_while_away_and_resumes_on_any_core() {
    let mut rig = Rig::new(4);
    subscribe_and_leave(&mut rig);
    let writer = rig.backend(1);
    for core in 0..4 {
        (0..600).for_each(|number| rig[writer].publish("t", number.to_string(), 1, false));
        rig[writer].publish("t", "not queued", 0, false);
        rig.run();
        let reader = come_back(&mut rig, core);
        assert_eq!(rig[reader].numbers(), up_to(600));
        rig.disconnect(reader);
    }
}

#[test]
fn what_was_not_acknowledged_comes_again_with_dup_and_the_same_ids() {
    let mut rig = Rig::new(3);
    subscribe_and_leave(&mut rig);
    let (reader, writer) = (come_back(&mut rig, 1), rig.backend(0));
    rig[reader].acknowledges = false;
    (0..3).for_each(|number| rig.publish(writer, "t", number.to_string(), 1, false));
    let first: Vec<_> = rig[reader].messages.iter().map(|message| message.delivery).collect();
    assert!(first.iter().all(|delivery| !delivery.is_duplicate()));
    rig[reader].send(Packet::PubAck(first[1].packet_id().unwrap().into()));
    rig.run();

    let again = come_back(&mut rig, 2);
    assert!(rig[reader].is_closed);
    let second =
        rig[again].messages.iter().map(|it| (it.delivery.packet_id(), it.delivery.is_duplicate()));
    assert!(second.eq([(first[0].packet_id(), true), (first[2].packet_id(), true)]));
    assert_eq!(rig[again].numbers(), [0, 2]);
}

#[test]
fn a_clean_connect_discards_the_session() {
    let mut rig = Rig::new(2);
    subscribe_and_leave(&mut rig);
    let (writer, answer) = rig.try_connect(1, "backend", clean("keeper"));
    assert!(!answer.session_present);
    rig.publish(writer, "t", "lost", 1, false);
    assert_eq!(rig.store().report().counter("sessions"), Some(0));
    subscribe_and_leave(&mut rig);
}

#[test]
fn an_unsubscription_lasts() {
    let mut rig = Rig::new(2);
    subscribe_and_leave(&mut rig);
    let (reader, writer) = (come_back(&mut rig, 1), rig.backend(0));
    rig.unsubscribe(reader, "t");
    let reader = come_back(&mut rig, 0);
    (0..2).for_each(|qos| rig.publish(writer, "t", "x", qos, false));
    assert_eq!(rig[reader].messages, []);
}

#[test]
fn a_publishers_order_holds_across_qos_levels() {
    let mut rig = Rig::new(3);
    subscribe_and_leave(&mut rig);
    let (readers, writer) = ([come_back(&mut rig, 1), rig.reader(2, "t", 1)], rig.backend(0));
    (0..2000).for_each(|number| {
        rig[writer].publish("t", number.to_string(), u8::from(number % 3 == 0), false)
    });
    rig.run();
    readers.into_iter().for_each(|reader| assert_eq!(rig[reader].numbers(), up_to(2000)));
}

#[test]
fn only_what_the_store_needs_waits_for_it_and_pubacks_stay_in_order() {
    let mut settings = settings();
    settings.roles[1].when_denied = WhenDenied::Drop;
    let mut rig = Rig::with(2, settings, 1);
    subscribe_and_leave(&mut rig);
    let (writer, other, reader) = (rig.backend(1), rig.backend(1), rig.reader(0, "free", 1));
    rig.run();
    rig.store().is_frozen = true;
    for topic in ["free", "t", "free", "$denied", "free"] {
        rig[writer].publish(topic, "x", 1, false);
    }
    rig.publish(other, "free", "x", 1, false);
    assert_eq!((rig[writer].acknowledged(), rig[reader].messages.len()), (vec![1], 2));
    rig.store().is_frozen = false;
    rig.run();
    assert_eq!(rig[writer].acknowledged(), [2, 3, 4, 5]);
}

#[test]
fn a_full_queue_drops_its_oldest_by_count_or_by_bytes() {
    for (messages, bytes) in [(Some(3), None), (None, Some(6))] {
        let mut rig = rig_with_limits(messages, bytes, QueueFull::DropOldest);
        let writer = rig.backend(1);
        (0..10).for_each(|number| rig.publish(writer, "t", number.to_string(), 1, false));
        let reader = come_back(&mut rig, 1);
        assert_eq!(rig[reader].numbers(), [7, 8, 9]);
        assert_eq!(rig.store().report().counter("dropped_oldest"), Some(7));
    }
}

#[test]
fn a_queue_that_refuses_closes_the_publisher_after_what_it_took() {
    let mut rig = rig_with_limits(Some(3), None, QueueFull::Refuse);
    let (writer, live) = (rig.backend(1), rig.reader(0, "t", 1));
    (0..5).for_each(|number| rig[writer].publish("t", number.to_string(), 1, false));
    rig.run();
    assert!(rig[writer].is_closed);
    assert_eq!(rig[writer].acknowledged(), [1, 2, 3]);
    let reader = come_back(&mut rig, 1);
    assert_eq!((rig[reader].numbers(), rig[live].numbers()), (up_to(3), up_to(3)));
}

#[test]
fn nothing_is_stored_ahead_of_a_refused_message_that_its_publisher_will_send_again() {
    let mut rig = rig_with_limits(None, Some(50), QueueFull::Refuse);
    let writer = rig.backend(1);
    for text in ["before", &"too long".repeat(10), "after"] {
        rig[writer].publish("t", text, 1, false);
    }
    rig.run();
    assert_eq!(rig[writer].acknowledged(), [1]);
    let reader = come_back(&mut rig, 1);
    assert_eq!(rig[reader].texts(), ["before"]);
}

#[test]
fn nothing_is_delivered_ahead_of_a_refused_message_either() {
    let mut rig = rig_with_limits(None, Some(50), QueueFull::Refuse);
    let (writer, live) = (rig.backend(1), rig.reader(1, "other", 1));
    rig[writer].publish("t", "too long".repeat(10), 1, false);
    rig[writer].publish("other", "needs no store", 1, false);
    rig.run();
    assert_eq!((rig[writer].is_closed, rig[live].messages.len()), (true, 0));
}

#[test]
fn nothing_is_acknowledged_behind_a_refused_message_of_a_publisher_that_is_being_closed() {
    let mut rig = Rig::new(1);
    let writer = rig.connect(0, "backend", lasting("writer"));
    rig[writer].publish("t", "received", 2, false);
    rig.run();
    rig[writer].replies.clear();
    rig.disk.lock().fail(Operation::Flush, 0, u64::MAX);
    rig[writer].send(Packet::PubRel(PacketId::MIN.into()));
    rig[writer].publish("t", "needs the store", 1, true);
    rig[writer].publish("t", "only follows", 1, false);
    rig.run();
    assert_eq!((rig[writer].is_closed, rig[writer].acknowledged()), (true, vec![]));
}

#[test]
fn a_full_store_acknowledges_nothing_new_but_still_drains() {
    let mut rig = Rig::new(2);
    subscribe_and_leave(&mut rig);
    let writer = rig.backend(1);
    rig.publish(writer, "t", "kept", 1, true);
    rig.fill_store(100);
    let retained = rig.store().report().counter("retained_messages").unwrap();
    rig.publish(writer, "t", "", 0, true);
    rig[writer].publish("t", "refused".repeat(1000), 1, false);
    rig.run();
    assert!(rig[writer].is_closed && rig[writer].replies.is_empty());
    let reader = come_back(&mut rig, 1);
    assert_eq!(rig.subscribe(reader, &"more".repeat(1000), 1), 0x80);
    assert_eq!(rig[reader].texts(), ["kept"]);
    assert_eq!(rig.store().report().counter("retained_messages"), Some(retained - 1));
}

#[test]
fn a_failing_disk_stops_only_what_must_be_stored_and_service_resumes_by_itself() {
    for operation in [Operation::Write, Operation::Flush] {
        let mut rig = Rig::new(2);
        subscribe_and_leave(&mut rig);
        let writer = rig.backend(1);
        rig.publish(writer, "t", "0", 1, false);
        rig.disk.lock().fail(operation, 0, u64::MAX);
        rig[writer].publish("t", "refused", 1, false);
        rig.pass_ms(3000);
        assert!(rig[writer].is_closed && rig[writer].replies.is_empty());
        assert_eq!(rig.store().report().counter("disk_failing"), Some(1));

        let (reader, writer) = (rig.reader(0, "live", 1), rig.backend(1));
        rig.publish(writer, "live", "news", 1, false);
        assert_eq!(rig[reader].texts(), ["news"]);

        rig.disk.lock().heal();
        rig.pass_ms(1100);
        assert_eq!(rig.store().report().counter("disk_failing"), Some(0));
        rig.publish(writer, "t", "1", 1, false);
        let reader = come_back(&mut rig, 1);
        assert_eq!(rig[reader].texts(), ["0", "1"]);
    }
}

#[test]
fn a_laggard_on_a_role_wide_topic_is_closed_and_ended_and_stops_no_publisher() {
    let mut rig = rig_with_limits(Some(3), None, QueueFull::EndSession);
    let (reader, writer) = (come_back(&mut rig, 1), rig.backend(0));
    rig[reader].acknowledges = false;
    (0..3).for_each(|number| rig.publish(writer, "t", number.to_string(), 1, false));
    // It reads nothing more, so no fetch would tell its shard.
    rig[reader].appetite_bytes = 0;
    assert_eq!((rig.connections(), rig.store_counter("ended_sessions")), (2, 0));
    (3..6).for_each(|number| rig.publish(writer, "t", number.to_string(), 1, false));
    assert_eq!((rig.counter("sessions_lost"), rig.store_counter("ended_sessions")), (1, 1));
    assert!(!rig[writer].is_closed);
    assert!(!rig.try_connect(0, "backend", lasting("keeper")).1.session_present);
}

#[test]
fn a_session_comes_back_with_more_subscriptions_than_a_page_holds() {
    let mut rig = Rig::new(1);
    subscribe_and_leave(&mut rig);
    let reader = come_back(&mut rig, 0);
    (0..600).for_each(|number| assert_eq!(rig.subscribe(reader, &format!("t/{number}"), 0), 0));
    rig.disconnect(reader);
    let (reader, writer) = (come_back(&mut rig, 0), rig.backend(0));
    (0..600).for_each(|it| rig[writer].publish(&format!("t/{it}"), it.to_string(), 0, false));
    rig.run();
    assert_eq!(rig[reader].numbers(), up_to(600));
}

#[test]
fn a_large_retained_set_goes_on_after_a_disconnect_and_stays_ahead_of_live_messages() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.connect(0, "backend", lasting("keeper")), rig.backend(1));
    (0..700)
        .for_each(|it| rig[writer].publish(&format!("t/{it:03}"), format!("{it:<300}"), 1, true));
    rig.run();
    assert_eq!(rig[writer].acknowledged().len(), 700);
    (rig[reader].acknowledges, rig[reader].appetite_bytes) = (false, 5000);
    assert_eq!(rig.subscribe(reader, "t/+", 1), 1);
    rig.publish(writer, "t/live", "700", 1, false);
    rig[reader].hang_up();
    rig.restart_store();
    let reader = come_back(&mut rig, 1);
    assert_eq!(rig[reader].numbers(), up_to(701));
    assert_eq!(rig.store_counter("queued_messages"), 0);
}

#[test]
fn a_database_that_cannot_be_opened_lets_the_operator_in_and_acknowledges_no_message() {
    let mut rig = Rig::new(2);
    subscribe_and_leave(&mut rig);
    rig.disk.lock().lose(Volume::Journal, 0..2048);
    let mut rig = rig.after_power_cut(2);
    assert_eq!(rig.store_counter("damaged"), 1);

    let operator = rig.connect(0, "operator", clean(""));
    assert_eq!(rig.subscribe(operator, "$SYS/#", 0), 0);
    rig.publish(operator, REQUEST_TOPIC, "status", 1, false);
    rig.ping(operator);

    let writer = rig.backend(1);
    rig[writer].publish("t", "the stored session wants this", 1, false);
    rig.run();
    assert!(rig[writer].is_closed && rig[writer].acknowledged().is_empty());
    let (keeper, _) = rig.try_connect(0, "backend", lasting("keeper"));
    assert!(rig[keeper].is_closed);
}

#[test]
fn a_database_that_cannot_be_opened_acknowledges_no_message_to_a_topic_with_a_dollar() {
    let mut settings = settings();
    settings.roles[1].publish.push("$fleet/#".into());
    let mut rig = Rig::with(1, settings, 1);
    rig.disk.lock().lose(Volume::Journal, 0..2048);
    let mut rig = rig.after_power_cut(1);
    let writer = rig.backend(0);
    rig[writer].publish("$fleet/orders", "a stored session may want this", 1, false);
    rig.run();
    assert!(rig[writer].is_closed && rig[writer].acknowledged().is_empty());
}
