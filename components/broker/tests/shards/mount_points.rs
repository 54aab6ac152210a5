//! Listeners whose clients are confined to the topics with one prefix.

use bulkhead_mqtt::{Connect, Property, Reason};
use bulkhead_settings::{BrokerListener, MountPoint};

use crate::rig::{Id, Rig, clean, lasting, modern, settings, with_will};

/// Its second listener has the mount point.
fn mounted(prefix: &str, is_kept: bool) -> Rig {
    let mut settings = settings();
    settings.listeners.push(BrokerListener::default());
    settings.roles[1].deny = vec!["m/secret".into()];
    let mut rig = Rig::with(2, settings, 1);
    mount(&mut rig, prefix, is_kept);
    rig
}

fn mount(rig: &mut Rig, prefix: &str, is_kept: bool) {
    rig.mount_points = vec![None, Some(MountPoint { prefix: prefix.into(), is_kept })];
    rig.allow_from(Vec::new());
}

fn guest(rig: &mut Rig, connect: Connect<'_>) -> Id {
    let id = rig.open(1, "backend");
    rig[id].listener = 1;
    assert_eq!(rig.greet(id, connect).reason, Reason::Success);
    id
}

fn topics(rig: &mut Rig, id: Id) -> Vec<String> {
    rig.run();
    rig[id].messages.drain(..).map(|message| message.topic).collect()
}

#[test]
fn all_that_a_client_publishes_lies_under_its_mount_point_where_the_rules_see_it() {
    let mut rig = mounted("m/", false);
    let outside = rig.modern(0, "outside", &[]);
    rig.subscribe(outside, "#", 1);
    let inside = guest(&mut rig, with_will(modern("", &[]), "gone", "x"));
    let properties = [Property::TopicAlias(1), Property::ResponseTopic("answer")];
    ["t", ""].iter().for_each(|topic| rig[inside].publish_with(topic, "", (0, false), &properties));
    ["$SYS/x", "secret"].iter().for_each(|topic| rig[inside].publish(topic, "", 0, false));
    rig[inside].publish(&"x".repeat(65_535), "", 0, false);
    rig.run();
    assert_eq!(rig[outside].messages[0].properties(), [Property::ResponseTopic("answer")]);
    assert_eq!(topics(&mut rig, outside), ["m/t", "m/t", "m/$SYS/x", "m/gone"]);
}

#[test]
fn live_retained_and_queued_messages_come_from_under_the_mount_point_alone() {
    for (is_kept, expected) in [(false, &["a", "b"][..]), (true, &["m/", "m/a", "m/b"])] {
        for (connect, qos) in [(clean("guest"), 0), (clean("guest"), 1), (lasting("guest"), 1)] {
            let mut rig = mounted("m/", is_kept);
            let writer = rig.backend(0);
            let send = |rig: &mut Rig| {
                for topic in ["a", "m", "m/", "m/a", "mm/a", "m/b"] {
                    rig.publish(writer, topic, "x", 1, true);
                }
            };
            send(&mut rig);
            let inside = guest(&mut rig, connect);
            // As in Mosquitto, the others are plain filters under the mount point.
            for filter in ["#", "$share/g/#", "$SYS/#"] {
                assert_eq!(rig.subscribe(inside, filter, qos), qos);
            }
            assert_eq!(topics(&mut rig, inside), expected);
            send(&mut rig);
            assert_eq!(topics(&mut rig, inside), expected);
            rig.unsubscribe(inside, "#");
            send(&mut rig);
            assert!(topics(&mut rig, inside).is_empty());
        }
    }
}

#[test]
fn a_session_from_another_listener_brings_nothing_from_outside() {
    let mut rig = mounted("m/", false);
    let (first, writer) = (rig.connect(0, "backend", lasting("both")), rig.backend(0));
    ["other/#", "$share/g/far", "m/a"].iter().for_each(|it| _ = rig.subscribe(first, it, 1));
    rig.disconnect(first);
    let send = |rig: &mut Rig, qos| {
        ["other/x", "far", "m/a"].iter().for_each(|it| rig.publish(writer, it, "", qos, false));
    };
    send(&mut rig, 1);
    let inside = guest(&mut rig, lasting("both"));
    (0..=1).for_each(|qos| send(&mut rig, qos));
    assert_eq!(topics(&mut rig, inside), ["a"; 3]);
}

#[test]
fn a_wildcard_right_after_a_mount_point_without_a_slash_is_granted_and_matches_nothing() {
    let mut rig = mounted("n", false);
    let (inside, writer) = (guest(&mut rig, lasting("guest")), rig.backend(0));
    assert_eq!(["#", "/#"].map(|filter| rig.subscribe(inside, filter, 1)), [1, 1]);
    ["nx", "n/x"].iter().for_each(|topic| rig.publish(writer, topic, "", 1, false));
    assert_eq!(topics(&mut rig, inside), ["/x"]);
}

#[test]
fn another_mount_point_closes_the_clients_of_its_listener_alone() {
    let mut rig = mounted("m/", false);
    let clients = [guest(&mut rig, clean("")), rig.backend(0)];
    mount(&mut rig, "other/", false);
    assert_eq!(clients.map(|id| rig[id].is_closed), [true, false]);
}
