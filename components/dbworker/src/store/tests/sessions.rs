//! When a session or a group ends, with the sessions alone.

use std::rc::Rc;

use bulkhead_protocol_mqtt::store::{Answer, Options};

use crate::store::columns::{Owner, SessionRow};
use crate::store::sessions::{Close, Holder, Open, Sessions, Subscription, first_to_expire};
use crate::store::testing;
use crate::store::transaction::Transaction;
use crate::store::wills::Wills;

struct Fixture {
    txn: Transaction,
    sessions: Sessions,
    wills: Wills,
}

impl Fixture {
    fn new() -> Self {
        let mut txn = testing::transaction();
        let sessions = Sessions::load(&mut txn, &[1; 16], 1).unwrap();
        Self { txn, sessions, wills: Wills::new(Rc::default()) }
    }

    /// Gives the session, and whether it was there already.
    fn open(&mut self, key: &[u8], expiry_s: u32) -> (SessionRow, bool) {
        let holder = Some(Holder::new(0, 1));
        let open = Open {
            owner: Some(Owner(1)),
            listener: 0,
            holder,
            opener: Some(Holder::new(0, 1)),
            expiry_s,
        };
        match self.sessions.open(&mut self.txn, &mut self.wills, key, open).unwrap().answer {
            Answer::Opened { session, is_resumed, .. } => {
                (self.sessions.locate(session).unwrap(), is_resumed)
            }
            other => panic!("{other:?}"),
        }
    }

    fn close(&mut self, session: SessionRow, incarnation: u64) {
        let close = Close { holder: Holder::new(0, incarnation), new_expiry_s: None };
        self.sessions.close(&mut self.txn, &mut self.wills, session, close).unwrap();
    }
}

#[test]
fn a_session_expires_only_after_its_own_holder_has_closed_it() {
    let mut fixture = Fixture::new();
    let (session, _) = fixture.open(b"a", 60);
    fixture.close(session, 2);
    assert_eq!(first_to_expire(fixture.txn.sql()), Ok(None));
    fixture.close(session, 1);
    assert_eq!(first_to_expire(fixture.txn.sql()), Ok(Some((61_000, session))));
    fixture.txn.set_time(61_001);
    assert!(!fixture.open(b"a", 60).1 && !fixture.sessions.contains(session));
    assert_eq!(fixture.txn.counters.expired_sessions, 1);
}

#[test]
fn a_group_queues_for_its_members_and_lasts_as_long_as_it_has_one() {
    let mut fixture = Fixture::new();
    let (group, member) = (fixture.open(b"\xff\x01$share/g/t", 0).0, fixture.open(b"a", 60).0);
    let filter = Rc::new("$share/g/t".into());
    let subscription = Subscription { options: Options(1), group: Some(group) };
    let Fixture { txn, sessions, wills } = &mut fixture;
    sessions.subscribe(txn, wills, (member, &filter), subscription, false).unwrap();
    fixture.close(group, 1);
    let Fixture { txn, sessions, wills } = &mut fixture;
    let subscribers = sessions.destinations("t", None).unwrap().subscribers;
    assert_eq!(subscribers.iter().map(|it| it.session).collect::<Vec<_>>(), [group]);
    sessions.unsubscribe(txn, wills, member, &filter).unwrap();
    assert_eq!(first_to_expire(txn.sql()), Ok(Some((1, group))));
    assert_eq!(sessions.expire(txn, wills, group), Ok(true));
}
