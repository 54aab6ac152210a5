//! What a subscriber to `$SYS/presence/#` learns.

use bulkhead_ipc::admin::{AdminRequest, Pattern};

use crate::rig::{Id, Rig, clean, lasting, with_will};

fn watch(rig: &mut Rig) -> Id {
    let watcher = rig.connect(0, "operator", lasting("watcher"));
    rig.subscribe(watcher, "$SYS/presence/#", 1);
    watcher
}

/// Takes the events on that topic below `$SYS/presence/`, and gives these fields of each.
fn events<const N: usize>(
    rig: &mut Rig,
    id: Id,
    topic: &str,
    names: [&str; N],
) -> Vec<[String; N]> {
    rig.run();
    let topic = format!("$SYS/presence/{topic}");
    let wanted = rig[id].messages.extract_if(.., |message| message.topic == topic);
    let fields = |payload: &str| {
        names.map(|name| {
            let (_, rest) = payload.split_once(&format!("\"{name}\":")).unwrap();
            rest.split([',', '}']).next().unwrap().trim_matches('"').to_owned()
        })
    };
    wanted.map(|message| fields(str::from_utf8(&message.payload).unwrap())).collect()
}

#[test]
fn an_event_says_who_ended_the_connection_and_whether_a_will_went_out() {
    let mut rig = Rig::new(2);
    let watcher = watch(&mut rig);
    let [polite, broken, _] = ["polite", "broken", "kicked"]
        .map(|name| rig.connect(1, "backend", with_will(clean(name), "t", name)));
    rig.disconnect(polite);
    rig[broken].hang_up();
    rig.run();
    rig.shards[1].handle_admin(&mut AdminRequest::Kick {
        pattern: Pattern::default(),
        from: 0,
        closed: 0,
    });
    rig.shards[1].poll();
    assert_eq!(
        events(&mut rig, watcher, "backend/disconnected", ["client_id", "cause", "ending", "will"]),
        [
            ["polite", "it left", "disconnect", "none"],
            ["broken", "it left", "lost", "published"],
            ["kicked", "an operator has kicked it", "closed", "published"],
        ]
    );
}

#[test]
fn a_crash_is_told_for_each_client_with_a_will_and_once_for_all_of_its_shard() {
    for cuts_power in [false, true] {
        let mut rig = Rig::new(2);
        let mut watcher = watch(&mut rig);
        rig.connect(1, "backend", with_will(clean("with"), "t", "gone"));
        rig.connect(1, "backend", clean("without"));
        let connected = events(&mut rig, watcher, "backend/connected", ["shard", "instance"]);
        let [shard, instance] = connected[0].clone();
        assert!(shard == "1" && connected[1] == connected[0]);
        if cuts_power {
            rig = rig.after_power_cut(2);
            watcher = rig.connect(0, "operator", lasting("watcher"));
        } else {
            rig.restart_shard(1);
        }
        let fields = ["client_id", "ending", "will", "instance"];
        assert_eq!(
            events(&mut rig, watcher, "backend/disconnected", fields),
            [["with", "crash", "published", &instance]]
        );
        let restarts = events(&mut rig, watcher, "restarted", ["shard", "shards", "instance"]);
        assert_eq!(restarts.len(), 1 + usize::from(cuts_power));
        assert!(restarts.iter().any(|it| it[..2] == ["1", "2"] && it[2] != instance));
    }
}
