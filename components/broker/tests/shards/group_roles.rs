//! Whose a shared group is, and what happens to messages that only some of its members can take.

use std::cell::RefCell;
use std::rc::Rc;

use bulkhead_database::{Budget, Database, Disk};
use bulkhead_disk_client::model::ModelDisk;
use bulkhead_mqtt::Property::MaximumPacketSize;
use bulkhead_settings::{BrokerSettings, Role};

use crate::rig::{Id, Rig, clean, lasting, settings, up_to};

const GROUP: &str = "$share/ingest/t/+";
const PANEL: usize = 3;

/// The role `panel` may read all that `backend` may, and has a short queue.
fn with_panel(change: impl FnOnce(&mut [Role])) -> BrokerSettings {
    let mut settings = settings();
    let backend = settings.roles[1].clone();
    let (name, members) = ("panel".into(), vec!["panel".into()]);
    settings.roles.push(Role { name, members, max_queued_messages: Some(50), ..backend });
    change(&mut settings.roles);
    settings
}

fn join_backend(roles: &mut [Role]) {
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
fn a_backlog_is_not_charged_to_a_member_of_another_role_even_if_that_has_made_the_group() {
    let settings = with_panel(|roles| {
        join_backend(roles);
        roles[PANEL].share_percent = 1;
    });
    let mut rig = Rig::with(1, settings, 1);
    absent_member(&mut rig, "panel");
    let (writer, panel) = (rig.backend(0), rig.connect(0, "panel", clean("other")));
    (0..4).for_each(|_| rig.publish(writer, "t/a", vec![0; 500_000], 1, false));
    rig.publish(panel, "state", "on", 1, true);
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

fn rename_backend(roles: &mut [Role]) {
    roles[1].name = "ingest".into();
}

#[test]
fn a_backlog_follows_its_members_when_their_role_is_renamed_or_they_move_to_another() {
    let move_backend = |roles: &mut [Role]| {
        roles[1].members = vec!["successor".into()];
        roles[PANEL].members.push("backend".into());
    };
    for change in [rename_backend, move_backend] {
        let mut rig = Rig::with(2, with_panel(|_| {}), 1);
        absent_member(&mut rig, "backend");
        send(&mut rig, "t/a", 0..10);
        rig.apply(with_panel(change));
        send(&mut rig, "t/a", 10..20);
        rig.pass_ms(100);
        let visitor = rig.connect(0, "backend", clean("visitor"));
        rig.subscribe(visitor, GROUP, 1);
        rig.disconnect(visitor);
        assert_eq!(rig[visitor].numbers(), up_to(20));
        assert_eq!(rig.store_counter("sessions"), 2);
    }
}

#[test]
fn a_member_that_is_back_before_the_store_has_the_new_settings_loses_nothing() {
    let mut rig = Rig::with(2, with_panel(|_| {}), 1);
    absent_member(&mut rig, "backend");
    send(&mut rig, "t/a", 0..10);
    rig.apply_to_shards(with_panel(rename_backend));
    absent_member(&mut rig, "backend");
    rig.pass_ms(100);
    let early = member(&mut rig, "backend");
    rig.apply(with_panel(rename_backend));
    rig.pass_ms(100);
    assert!(rig[early].is_closed);
    assert_eq!(resume(&mut rig, "backend"), up_to(10));
}

#[test]
fn a_role_that_leaves_anothers_groups_takes_no_backlog_along_and_gets_a_queue_of_its_own() {
    let mut rig = Rig::with(2, with_panel(join_backend), 1);
    ["panel", "backend"].into_iter().for_each(|name| absent_member(&mut rig, name));
    send(&mut rig, "t/a", 0..10);
    rig.apply(with_panel(|_| {}));
    rig.pass_ms(100);
    send(&mut rig, "t/a", 10..20);
    assert_eq!(resume(&mut rig, "panel"), Vec::from_iter(10..20));
    assert_eq!(resume(&mut rig, "backend"), up_to(20));
}

#[test]
fn two_groups_that_become_one_keep_the_longer_backlog_and_all_their_members() {
    for (behind, ahead) in [("panel", "backend"), ("backend", "panel")] {
        let mut rig = Rig::with(2, with_panel(|_| {}), 1);
        for number in 0..40 {
            let id = rig.connect(0, ahead, lasting(&number.to_string()));
            rig.subscribe(id, GROUP, 1);
            rig.disconnect(id);
        }
        [behind, ahead].into_iter().for_each(|name| absent_member(&mut rig, name));
        send(&mut rig, "t/a", 0..10);
        assert_eq!(resume(&mut rig, ahead), up_to(10));
        send(&mut rig, "t/a", 10..20);
        rig.apply(with_panel(join_backend));
        rig.pass_ms(500);
        assert_eq!(rig.store_counter("sessions"), 43);
        assert_eq!(resume(&mut rig, ahead), up_to(20));
        assert_eq!(resume(&mut rig, behind), []);
    }
}

#[test]
fn two_groups_that_become_one_lose_nothing_that_only_one_of_them_has() {
    for (denied, other) in [(1, "panel"), (PANEL, "backend")] {
        let deny = |roles: &mut [Role]| roles[denied].deny_subscribe = vec!["t/secret".into()];
        let mut rig = Rig::with(2, with_panel(deny), 1);
        ["backend", "panel"].into_iter().for_each(|name| absent_member(&mut rig, name));
        send(&mut rig, "t/open", 0..5);
        assert_eq!(resume(&mut rig, other), up_to(5));
        send(&mut rig, "t/secret", 5..45);
        send(&mut rig, "t/open", 45..50);
        rig.apply(with_panel(join_backend));
        // It is back, and the store restarts, before the queues have become one.
        let early = rig.connect(0, other, lasting("worker"));
        rig.restart_store();
        rig.pass_ms(500);
        let mut numbers = rig[early].numbers();
        numbers.extend(resume(&mut rig, other));
        assert_eq!(numbers, up_to(50));
        assert_eq!(["sessions", "queued_messages"].map(|it| rig.store_counter(it)), [3, 0]);
    }
}

#[test]
fn a_connected_member_gets_what_a_group_that_joins_its_own_has_queued_earlier() {
    let mut rig =
        Rig::with(2, with_panel(|roles| roles[1].deny_subscribe = vec!["t/secret".into()]), 1);
    let backend = member(&mut rig, "backend");
    rig[backend].acknowledges = false;
    send(&mut rig, "t/open", 0..1);
    absent_member(&mut rig, "panel");
    send(&mut rig, "t/secret", 1..2);
    send(&mut rig, "t/open", 2..3);
    rig.apply(with_panel(join_backend));
    rig.pass_ms(500);
    assert_eq!(resume(&mut rig, "backend"), up_to(3));
}

#[test]
fn a_group_queues_what_a_role_that_joins_it_may_read_though_its_owner_may_not() {
    let settings = with_panel(|roles| {
        join_backend(roles);
        roles[1].subscribe = vec!["other".into()];
    });
    let mut rig = Rig::with(2, settings, 1);
    absent_member(&mut rig, "panel");
    send(&mut rig, "t/a", 0..10);
    assert_eq!(resume(&mut rig, "panel"), up_to(10));
}

/// The disk with its one group's key as schema 2 has it, and never reviewed.
fn as_released(disk: ModelDisk) -> ModelDisk {
    let disk = Rc::new(RefCell::new(disk));
    let budget = Budget { cache_bytes: 1 << 20, log_bytes: 1 << 20 };
    let mut database = Database::open(&(disk.clone() as Disk), budget).unwrap();
    database.begin().unwrap();
    let script = c"UPDATE session SET key = CAST(x'ff01' || '$share/ingest/t/+' AS BLOB) \
                   WHERE key > x'ff'; UPDATE session SET port = 0, owner = 0; \
                   UPDATE state SET settings = 0";
    database.sql().run_script(script).unwrap();
    database.commit(database.state()).unwrap();
    disk.borrow().rebooted(0)
}

#[test]
fn a_released_groups_backlog_goes_to_backend_or_else_its_oldest_member_and_all_stay_members() {
    for (members, keeper, other) in
        [(["panel", "backend"], "backend", "panel"), (["panel", "third"], "panel", "third")]
    {
        let with_third = |groups_with: &[&str]| {
            let mut settings = with_panel(|roles| {
                roles[PANEL].groups_with = groups_with.iter().map(|&it| it.into()).collect();
            });
            let (name, members) = ("third".into(), vec!["third".into()]);
            settings.roles.push(Role { name, members, ..settings.roles[PANEL].clone() });
            settings
        };
        let mut rig = Rig::with(2, with_third(&["backend"]), 1);
        members.into_iter().for_each(|name| absent_member(&mut rig, name));
        send(&mut rig, "t/a", 0..10);
        let mut rig = Rig::on(as_released(rig.disk.lock().rebooted(0)), 2, with_third(&[]), 2);
        send(&mut rig, "t/a", 10..20);
        assert_eq!(resume(&mut rig, other), Vec::from_iter(10..20));
        assert_eq!(resume(&mut rig, keeper), up_to(20));
    }
}
