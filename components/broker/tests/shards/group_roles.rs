//! Whose a shared group is, and what happens to messages that only some of its members can take.

use bulkhead_mqtt::Property::MaximumPacketSize;
use bulkhead_settings::{BrokerSettings, Role};

use crate::rig::{Id, Rig, clean, lasting, settings, up_to};

const GROUP: &str = "$share/ingest/t/+";
const PANEL: usize = 3;

/// The role `panel` may read all that `backend` may, and has a short queue.
fn with_panel(change: impl FnOnce(&mut Vec<Role>)) -> BrokerSettings {
    let mut settings = settings();
    let backend = settings.roles[1].clone();
    let (name, members) = ("panel".into(), vec!["panel".into()]);
    settings.roles.push(Role { name, members, max_queued_messages: Some(50), ..backend });
    change(&mut settings.roles);
    settings
}

fn join_backend(roles: &mut Vec<Role>) {
    roles[PANEL].groups_with = vec!["backend".into()];
}

fn member(rig: &mut Rig, identity: &str) -> Id {
    let id = rig.connect(1, identity, lasting("worker"));
    assert_eq!(rig.subscribe(id, GROUP, 1), 1);
    id
}

fn absent_member(rig: &mut Rig, identity: &str) {
    let id = member(rig, identity);
    rig.disconnect(id);
}

fn send(rig: &mut Rig, topic: &str, numbers: std::ops::Range<usize>) {
    let writer = rig.backend(0);
    numbers.clone().for_each(|number| rig[writer].publish(topic, number.to_string(), 1, false));
    rig.run();
    assert_eq!(rig[writer].acknowledged().len(), numbers.len());
}

/// What the member gets when it is back.
fn resume(rig: &mut Rig, identity: &str) -> Vec<usize> {
    let id = rig.connect(0, identity, lasting("worker"));
    rig.disconnect(id);
    rig[id].numbers()
}

#[test]
fn another_role_has_a_group_of_its_own_under_the_same_name() {
    let mut rig = Rig::with(2, with_panel(|_| {}), 1);
    absent_member(&mut rig, "backend");
    let panel = member(&mut rig, "panel");
    for first in [0, 40] {
        send(&mut rig, "t/a", first..first + 40);
    }
    assert_eq!(rig[panel].numbers(), up_to(80));
    assert_eq!(resume(&mut rig, "backend"), up_to(80));
}

#[test]
fn a_role_that_groups_with_another_shares_its_backlog_and_its_limits() {
    let mut rig = Rig::with(2, with_panel(join_backend), 1);
    ["backend", "panel"].into_iter().for_each(|name| absent_member(&mut rig, name));
    send(&mut rig, "t/a", 0..80);
    assert_eq!(resume(&mut rig, "panel"), up_to(80));
    assert_eq!(resume(&mut rig, "backend"), []);
}

#[test]
fn new_settings_close_the_members_whose_groups_are_another_roles_and_no_other() {
    let mut rig = Rig::with(2, with_panel(join_backend), 1);
    let [backend, panel] = ["backend", "panel"].map(|name| member(&mut rig, name));
    let former = rig.connect(0, "panel", clean("former"));
    rig.subscribe(former, GROUP, 1);
    rig.unsubscribe(former, GROUP);
    rig.apply(with_panel(|_| {}));
    assert_eq!([backend, panel, former].map(|id| rig[id].is_closed), [false, true, false]);
}

#[test]
fn a_message_that_no_connected_member_may_read_waits_for_one_that_is_away() {
    for qos in [0, 1, 2] {
        let settings = with_panel(|roles| {
            join_backend(roles);
            roles[PANEL].deny = vec!["t/secret".into()];
        });
        let mut rig = Rig::with(2, settings, 1);
        absent_member(&mut rig, "backend");
        send(&mut rig, "t/secret", 0..300);
        let panel = rig.connect(1, "panel", lasting("worker"));
        rig.subscribe(panel, GROUP, qos);
        send(&mut rig, "t/open", 300..310);
        // These stay with the panel while the queue is read again.
        rig[panel].acknowledges = false;
        send(&mut rig, "t/open", 310..320);
        assert_eq!(rig[panel].numbers(), Vec::from_iter(300..320));
        assert_eq!(resume(&mut rig, "backend"), up_to(300));
        assert_eq!(rig[panel].messages, []);
    }
}

#[test]
fn a_message_that_is_too_large_for_all_is_dropped_only_if_no_member_is_away() {
    let mut rig = Rig::new(2);
    absent_member(&mut rig, "backend");
    let limit = [MaximumPacketSize(40.try_into().unwrap())];
    let (small, writer) = (rig.modern(0, "small", &limit), rig.backend(1));
    rig.subscribe(small, GROUP, 1);
    rig.publish(writer, "t/a", format!("{:<99}", 0), 1, false);
    assert_eq!(resume(&mut rig, "backend"), [0]);

    let worker = rig.connect(0, "backend", crate::rig::modern("worker", &limit));
    rig.run();
    rig.publish(writer, "t/a", format!("{:<99}", 1), 1, false);
    assert!(rig[worker].messages.is_empty() && rig[small].messages.is_empty());
    assert_eq!(rig.store_counter("queued_messages"), 0);
}
