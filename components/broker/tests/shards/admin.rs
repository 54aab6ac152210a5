//! The admin requests that `config` sends a shard.

use bulkhead_ipc::AdminProgress;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Pattern, SessionName};
use bulkhead_settings::Login;

use crate::rig::{Rig, clean};

/// Asks the first shard again and again, as `config` does.
fn ask(rig: &mut Rig, mut request: AdminRequest) -> AdminResponse {
    let attempt = |_| {
        rig.run();
        match rig.shards[0].handle_admin(&mut request) {
            AdminProgress::Done(response) => Some(response),
            AdminProgress::Later(_) => {
                rig.shards[0].poll();
                None
            }
        }
    };
    let response = (0..10).find_map(attempt).expect("it is answered");
    rig.shards[0].poll();
    rig.run();
    response
}

fn identities(response: AdminResponse) -> Vec<String> {
    let AdminResponse::Clients { clients, .. } = response else { panic!("{response:?}") };
    clients.into_iter().map(|client| client.name.identity).collect()
}

fn lamp_and_oven() -> Rig {
    let mut rig = Rig::new(1);
    for name in ["lamp", "oven"] {
        rig.connect(0, name, clean(name));
    }
    rig
}

#[test]
fn a_shard_says_who_is_connected_who_asks_and_which_names_are_held() {
    let mut rig = lamp_and_oven();
    let lamps = AdminRequest::Clients { core: 0, pattern: Pattern("lamp".into()), from: 0 };
    assert_eq!(identities(ask(&mut rig, lamps)), ["lamp"]);
    assert_eq!(identities(ask(&mut rig, AdminRequest::Caller { core: 0, slot: 1 })), ["oven"]);
    let name = |name: &str| SessionName {
        login: Login::Certificate as u8,
        identity: name.into(),
        client_id: name.into(),
    };
    let held = ask(&mut rig, AdminRequest::Held(["fridge", "oven"].map(name).into()));
    assert!(matches!(&held, AdminResponse::Held(places) if places[..] == [1]), "{held:?}");
}

#[test]
fn a_kick_closes_those_that_match_and_a_shutdown_closes_all_and_admits_no_more() {
    let mut rig = lamp_and_oven();
    let kick = AdminRequest::Kick { pattern: Pattern("lamp".into()), from: 0, closed: 0 };
    assert!(matches!(ask(&mut rig, kick), AdminResponse::Kicked(1)));
    assert_eq!(rig.connections(), 1);
    assert!(matches!(ask(&mut rig, AdminRequest::Close { from: 0 }), AdminResponse::Done));
    assert!(rig.connections() == 0 && !rig.cores[0].is_admitting);
}

#[test]
fn announced_figures_reach_their_subscribers() {
    let mut rig = Rig::new(1);
    let operator = rig.connect(0, "operator", clean(""));
    rig.subscribe(operator, "$SYS/broker/uptime", 0);
    ask(&mut rig, AdminRequest::Announce(vec![("uptime".into(), "7".into())]));
    assert_eq!(rig[operator].texts(), ["7"]);
}

#[test]
fn a_request_that_is_for_the_store_fails() {
    let answer = ask(&mut Rig::new(1), AdminRequest::BeginUpgrade);
    assert!(matches!(answer, AdminResponse::Failed(_)), "{answer:?}");
}
