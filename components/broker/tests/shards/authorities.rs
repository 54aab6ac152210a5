//! Which authorities may hand out a role.

use std::time::Duration;

use bulkhead_mqtt::{Connect, Reason};
use bulkhead_settings::{Authorities, BrokerSettings, Chain, Credential, Mark};

use crate::rig::{Id, Rig, clean, lasting, settings, with_will};

const OURS: Mark = Mark([1; 10]);
const FACTORY: Mark = Mark([2; 10]);
const INTERMEDIATE: Mark = Mark([3; 10]);

fn with_backends_from(authorities: Authorities) -> BrokerSettings {
    let mut settings = settings();
    settings.roles[1].authorities = authorities;
    settings
}

/// `path` has the issuer first.
fn log_in(rig: &mut Rig, name: &str, path: &[Mark], connect: Connect<'_>) -> Result<Id, Reason> {
    let id = rig.open(0, name);
    let chain = Chain { authorities: path.into(), ..Chain::default() };
    let credential =
        Credential { certificate: Mark([9; 10]), ends_unix_s: 0, issuer: String::new(), chain };
    rig[id].certified = Some((0, postcard::to_allocvec(&credential).unwrap()));
    match rig.greet(id, connect).reason {
        Reason::Success => Ok(id),
        refusal => Err(refusal),
    }
}

#[test]
fn a_name_from_another_authority_gets_neither_the_role_nor_its_session() {
    let mut rig = Rig::with(1, with_backends_from(Authorities::Directly(vec![OURS])), 1);
    let own = log_in(&mut rig, "backend", &[OURS], lasting("ingest")).unwrap();
    for path in [&[FACTORY][..], &[INTERMEDIATE, OURS], &[]] {
        assert_eq!(log_in(&mut rig, "backend", path, clean("ingest")), Err(Reason::NotAuthorized));
    }
    assert_eq!(rig.try_connect(0, "backend", clean("")).1.reason, Reason::NotAuthorized);
    rig.ping(own);
    assert_eq!(rig.store_counter("sessions"), 1);
    log_in(&mut rig, "meter", &[FACTORY], clean("meter")).unwrap();
}

#[test]
fn an_authority_that_a_role_names_stands_for_its_intermediates() {
    let mut rig = Rig::with(1, with_backends_from(Authorities::Under(vec![FACTORY])), 1);
    log_in(&mut rig, "backend", &[INTERMEDIATE, FACTORY], clean("a")).unwrap();
    assert!(log_in(&mut rig, "backend", &[INTERMEDIATE, OURS], clean("b")).is_err());
}

#[test]
fn new_settings_cut_off_a_holder_from_another_authority_without_its_will() {
    let mut rig = Rig::new(1);
    let own = log_in(&mut rig, "backend", &[OURS], clean("a")).unwrap();
    rig.subscribe(own, "#", 1);
    let forged = with_will(clean("b"), "devices/valve/open", "now");
    let stranger = log_in(&mut rig, "backend", &[FACTORY], forged).unwrap();
    rig.apply(with_backends_from(Authorities::Directly(vec![OURS])));
    assert!(rig[stranger].is_closed);
    rig.ping(own);
    assert_eq!(rig[own].messages, []);
}

#[test]
fn a_will_that_outlasts_a_power_cut_is_held_to_the_authorities_of_the_next_boot() {
    let mut rig = Rig::new(1);
    let keeper = log_in(&mut rig, "backend", &[OURS], lasting("keeper")).unwrap();
    rig.subscribe(keeper, "t", 1);
    for (name, authority) in [("own", OURS), ("forged", FACTORY)] {
        log_in(&mut rig, "backend", &[authority], with_will(clean(name), "t", name)).unwrap();
    }
    let disk = rig.disk.lock().rebooted(0);
    let mut rig = Rig::on(disk, 1, with_backends_from(Authorities::Directly(vec![OURS])), 2);
    let keeper = log_in(&mut rig, "backend", &[OURS], lasting("keeper")).unwrap();
    rig.run();
    assert_eq!(rig[keeper].texts(), ["own"]);
    assert_eq!(rig.store_counter("denied_wills"), 1);
}

#[test]
fn an_authority_with_many_intermediates_cannot_keep_another_out() {
    let mut rig = Rig::with(1, with_backends_from(Authorities::Directly(vec![OURS])), 1);
    for number in 0..300_u16 {
        let [low, high] = number.to_le_bytes();
        let intermediate = Mark([low, high, 7, 0, 0, 0, 0, 0, 0, 0]);
        log_in(&mut rig, "meter", &[intermediate, FACTORY], clean("")).unwrap();
    }
    log_in(&mut rig, "backend", &[OURS], clean("a")).unwrap();
    assert!(log_in(&mut rig, "backend", &[FACTORY], clean("b")).is_err());
}

#[test]
fn a_connection_ends_on_the_day_after_its_certificate_or_its_authority_does() {
    const DAY_S: u64 = 86_400;
    let mut rig = Rig::new(1);
    let clients = [(1, 9), (9, 1), (2, 2)].map(|(own_days, authority_days)| {
        let id = rig.open(0, "backend");
        let ends_unix_s = authority_days * DAY_S;
        let credential = Credential {
            certificate: Mark([9; 10]),
            ends_unix_s: own_days * DAY_S,
            issuer: String::new(),
            chain: Chain { authorities: vec![OURS], ends_unix_s, ..Chain::default() },
        };
        rig[id].certified = Some((0, postcard::to_allocvec(&credential).unwrap()));
        assert_eq!(rig.greet(id, Connect { keep_alive_s: 0, ..clean("") }).reason, Reason::Success);
        id
    });
    for expected in [[false; 3], [true, true, false], [true; 3]] {
        rig.now += Duration::from_secs(DAY_S);
        rig.run();
        assert_eq!(clients.map(|id| rig[id].is_closed), expected);
    }
}
