use bulkhead_protocol_mqtt::store::Answer;

use super::*;
use crate::message::Source;
use crate::store::Completion;
use crate::testing::{Fixture, message, remote};

/// A group of two clean members on the other shard.
fn group(fixture: &mut Fixture) -> Groups {
    let mut groups = Groups::new(0);
    for slot in 0..2 {
        let Fixture { auth, routing, peers, turn, .. } = fixture;
        let key = Shared::new(GroupKey { login: 1, filter: "$share/g/t", role: "device" }.to_vec());
        let options = Options::new(1, false, false, 0);
        let account = MemberAccount::new(AccountKey(1), auth.settings().roles.first());
        let applicant = Applicant {
            id: remote(slot),
            options,
            session: None,
            affinity: slot,
            account,
            is_guest: false,
        };
        groups.on_join(applicant, key, routing, peers, turn);
    }
    groups
}

fn open(groups: &mut Groups, fixture: &mut Fixture) {
    let Some(Completion::GroupOpened(name, member, session)) = fixture.answer(Answer::NoSession)
    else {
        panic!("a new group asks for its session");
    };
    groups.on_opened(name, member, session, &mut fixture.peers, &mut fixture.turn);
}

fn share(groups: &mut Groups, fixture: &mut Fixture) {
    let mut publication = Publication::borrowed(message("t", 1), Source::default());
    groups.share(GroupId(0), &mut publication, &mut fixture.peers, &mut fixture.turn);
}

fn assigned(fixture: &mut Fixture) -> Vec<(GlobalId, Share)> {
    let assignment = |message| {
        let ShardMessage::Assign { member, share, .. } = message else { return None };
        Some((GlobalId { core: 1, connection: member }, share))
    };
    fixture.sent_to_shard().into_iter().filter_map(assignment).collect()
}

#[test]
fn a_message_waits_until_the_store_has_said_whether_it_queues_for_the_group() {
    let mut fixture = Fixture::new();
    let mut groups = group(&mut fixture);
    share(&mut groups, &mut fixture);
    assert_eq!(assigned(&mut fixture), []);
    open(&mut groups, &mut fixture);
    assert_eq!(assigned(&mut fixture).len(), 1);
}

#[test]
fn what_a_member_leaves_unsettled_goes_to_another_and_the_last_one_ends_the_group() {
    let mut fixture = Fixture::new();
    let mut groups = group(&mut fixture);
    open(&mut groups, &mut fixture);
    (0..2).for_each(|_| share(&mut groups, &mut fixture));
    let [(first, settled), (same, _)] = assigned(&mut fixture)[..] else { panic!() };
    assert_eq!(first, same);
    groups.on_settled(first, settled, false, &mut fixture.peers, &mut fixture.turn);
    groups.on_leave(first, settled.group, true, &mut fixture.peers, &mut fixture.turn);
    let [(second, _)] = assigned(&mut fixture)[..] else { panic!() };
    assert!(second != first && groups.pop_event().is_none());

    groups.on_restart(Some(1), &mut fixture.peers, &mut fixture.turn);
    assert!(matches!(groups.pop_event(), Some(GroupEvent::Ended(GroupId(0)))));
    assert_eq!((groups.count(), fixture.turn.counters.unwanted_shares), (0, 1));
}
