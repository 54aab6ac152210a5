//! Logins other than by certificate, and what keeps them apart.

use std::net::SocketAddr;

use bulkhead_mqtt::{Connect, Packet, Reason};
use bulkhead_settings::{BrokerListener, BrokerSettings, Login, Prefix, Role};

use crate::rig::{Id, Rig, USER, clean, lasting, modern, settings};

const LOGINS: [Login; 5] =
    [Login::Certificate, Login::Password, Login::Both, Login::Address, Login::Anonymous];

fn rig() -> Rig {
    Rig::with(2, with_each_login(), 1)
}

fn with_each_login() -> BrokerSettings {
    let mut settings = settings();
    settings.listeners =
        LOGINS.map(|login| BrokerListener { login, ..BrokerListener::default() }).into();
    settings.roles[0].publish.push("open/#".into());
    settings.roles[0].subscribe.push("open/#".into());
    settings.roles[1].members.extend(["address:192.0.2.200".into(), "password:nobody".into()]);
    settings
}

fn open(rig: &mut Rig, login: Login, host: u8) -> Id {
    let id = rig.open(host.into(), if login.needs_certificate() { USER } else { "" });
    rig[id].listener = LOGINS.iter().position(|&it| it == login).unwrap() as u8;
    rig[id].peer = SocketAddr::from(([192, 0, 2, host], 7)).into();
    id
}

fn signed<'a>(connect: Connect<'a>, user: &'a str, password: &'a str) -> Connect<'a> {
    Connect { user_name: Some(user), password: Some(password.as_bytes()), ..connect }
}

fn attempt(rig: &mut Rig, host: u8, client_id: &str, password: &str) -> Id {
    let id = open(rig, Login::Password, host);
    rig[id].send(Packet::Connect(signed(modern(client_id, &[]), USER, password)));
    rig.run();
    id
}

#[test]
fn only_the_right_password_gets_in_and_a_wrong_one_touches_no_session() {
    let mut rig = rig();
    for login in [Login::Password, Login::Both] {
        let real = open(&mut rig, login, 1);
        assert_eq!(rig.greet(real, signed(clean(USER), USER, USER)).reason, Reason::Success);
        for connect in
            [signed(clean(USER), USER, "wrong"), signed(clean(USER), "nobody", USER), clean(USER)]
        {
            let fake = open(&mut rig, login, 2);
            assert_eq!(rig.greet(fake, connect).reason, Reason::BadUserNameOrPassword);
        }
        rig.restart_shard(0);
        rig.run();
        assert_eq!(rig.subscribe(real, "devices/lamp/#", 0), 0);
    }
}

#[test]
fn no_kind_of_login_has_anothers_session_group_or_role() {
    let mut rig = rig();
    let clients = LOGINS.map(|login| {
        let (id, name) =
            (open(&mut rig, login, 1), if login == Login::Address { "192.0.2.1" } else { USER });
        let answer = rig.greet(id, signed(lasting(name), USER, USER));
        assert!(answer.reason == Reason::Success && !answer.session_present);
        rig.subscribe(id, "$share/g/open/+", 1);
        id
    });
    rig.publish(clients[0], "open/a", "x", 1, false);
    clients.iter().for_each(|&it| assert_eq!(rig[it].texts(), ["x"]));
    assert_eq!(clients.map(|it| rig.subscribe(it, "devices/lamp/#", 0)), [0, 0, 0, 0x80, 0x80]);

    let member = open(&mut rig, Login::Address, 200);
    rig.greet(member, clean("any"));
    let poser = rig.connect(0, "address:192.0.2.200", clean(""));
    assert_eq!([member, poser].map(|it| rig.subscribe(it, "#", 0)), [0, 0x80]);
}

#[test]
fn a_guesser_gets_one_try_a_second_and_keeps_the_device_out_from_nowhere() {
    let mut rig = rig();
    let device = attempt(&mut rig, 1, USER, USER);
    assert_eq!(rig[device].reasons(), [(0x20, Reason::Success)]);
    let guesses: Vec<_> = (0..1500).map(|_| attempt(&mut rig, 1, "", "guess")).collect();
    for (host, client_id) in [(1, USER), (2, "")] {
        let device = attempt(&mut rig, host, client_id, USER);
        assert_eq!(rig[device].reasons(), [(0x20, Reason::Success)]);
    }
    rig.pass_ms(8000);
    let reasons: Vec<_> = guesses.iter().flat_map(|&guess| rig[guess].reasons()).collect();
    let count = |reason| reasons.iter().filter(|found| **found == (0x20, reason)).count();
    assert_eq!(
        (count(Reason::BadUserNameOrPassword), count(Reason::ConnectionRateExceeded)),
        (12, 1488)
    );
}

#[test]
fn a_login_that_waits_holds_up_nobody_and_outlasts_a_restart_of_the_checker() {
    let mut rig = rig();
    let reader = rig.reader(0, "open/#", 1);
    rig.logins.as_mut().unwrap().is_frozen = true;
    let brief = attempt(&mut rig, 2, USER, USER);
    rig[brief].publish("open/a", "parting", 0, false);
    rig[brief].hang_up();
    rig.publish(reader, "open/a", "meanwhile", 1, false);
    rig.restart_logins();
    rig.run();
    assert!(rig[reader].texts() == ["meanwhile", "parting"] && rig[brief].is_closed);
}

#[test]
fn a_narrowed_allow_from_or_a_closed_listener_cuts_off_its_clients_and_no_others() {
    let mut rig = rig();
    let logins =
        [(Login::Address, 1), (Login::Address, 2), (Login::Anonymous, 1), (Login::Certificate, 2)];
    let clients = logins.map(|(login, host)| {
        let id = open(&mut rig, login, host);
        assert_eq!(rig.greet(id, modern("", &[])).reason, Reason::Success);
        id
    });
    let first_host = Prefix { address: [192, 0, 2, 1].into(), length: 32 };
    rig.allow_from(vec![vec![], vec![], vec![], vec![first_host], vec![Prefix::NOBODY]]);
    assert_eq!(clients.map(|id| rig[id].is_closed), [false, true, true, false]);
    assert_eq!(rig[clients[1]].replies.back().unwrap()[..3], [0xe0, 2, 0x87]);

    // Its handshake began under the old settings.
    let late = open(&mut rig, Login::Address, 2);
    rig[late].send(Packet::Connect(clean("")));
    rig.run();
    assert!(rig[late].is_closed && rig[late].replies.is_empty());
    assert_eq!(rig.counter("cut_off_by_settings"), 3);
}

#[test]
fn only_a_client_without_a_keep_alive_is_probed_after_two_silent_hours() {
    let mut rig = Rig::new(1);
    let clients = [("never", 0), ("sleepy", u16::MAX)]
        .map(|(name, keep_alive_s)| rig.connect(0, name, Connect { keep_alive_s, ..clean(name) }));
    rig.pass_ms(7_190_000);
    assert_eq!(clients.map(|id| rig[id].probes), [0, 0]);
    rig.pass_ms(20_000);
    assert_eq!(clients.map(|id| (rig[id].probes, rig[id].is_closed)), [(1, false), (0, false)]);
}

#[test]
fn a_user_without_a_client_id_may_hang_up_while_its_password_is_checked() {
    let mut rig = rig();
    let (reader, user) = (rig.reader(0, "open/#", 0), open(&mut rig, Login::Password, 1));
    rig.logins.as_mut().unwrap().is_frozen = true;
    rig[user].send(Packet::Connect(signed(clean(""), USER, USER)));
    rig[user].publish("open/t", "last", 0, false);
    rig[user].hang_up();
    rig.run();
    rig.logins.as_mut().unwrap().is_frozen = false;
    rig.run();
    assert_eq!((rig[reader].texts(), rig[user].is_closed), (vec!["last".into()], true));
}

#[test]
fn anonymous_clients_and_users_share_a_port_each_with_their_own_role() {
    let mut settings = with_each_login();
    let public =
        Role { name: "public".into(), subscribe: vec!["open/#".into()], ..Role::without_rights() };
    settings.roles.push(public);
    settings.listeners[1].anonymous_role = Some(3);
    let mut rig = Rig::with(2, settings.clone(), 1);
    let [user, guest, blank, guesser] =
        [1, 2, 3, 4].map(|host| open(&mut rig, Login::Password, host));
    assert_eq!(rig.greet(user, signed(clean(USER), USER, USER)).reason, Reason::Success);
    assert_eq!(rig.greet(guest, lasting(USER)).reason, Reason::Success);
    assert_eq!(rig.greet(blank, signed(clean(""), "", "")).reason, Reason::Success);
    let refusal = rig.greet(guesser, signed(clean(""), USER, "wrong"));
    assert_eq!(refusal.reason, Reason::BadUserNameOrPassword);
    assert_eq!(rig.subscribe(guest, "open/#", 1), 1);
    rig.publish(guest, "open/wind", "forged", 0, false);
    rig.disconnect(guest);
    rig.publish(user, "open/wind", "4", 1, false);
    let guest = open(&mut rig, Login::Password, 2);
    assert!(rig.greet(guest, lasting(USER)).session_present);
    rig.run();
    assert_eq!(rig[guest].texts(), ["4"]);

    settings.listeners[1].anonymous_role = None;
    rig.apply(settings);
    assert_eq!([user, guest, blank].map(|id| rig[id].is_closed), [false, true, true]);
}

#[test]
fn a_listener_may_put_the_identity_in_place_of_any_client_id() {
    let mut settings = settings();
    settings.listeners[0].identity_as_client_id = true;
    let mut rig = Rig::with(2, settings, 1);
    let first = rig.connect(0, "pump", lasting("esp-4f21a0"));
    let (_, answer) = rig.try_connect(1, "pump", lasting("esp-77c3d9"));
    assert!(answer.session_present && rig[first].is_closed);
    let (_, answer) = rig.try_connect(0, "pump", modern("", &[]));
    assert_eq!(bulkhead_mqtt::find!(answer.properties, AssignedClientId), Some("pump"));
}

#[test]
fn an_identity_has_a_role_in_each_realm_and_a_listener_may_admit_only_members() {
    let mut settings = settings();
    for (index, realm) in [(3, "north"), (4, "south")] {
        settings.roles.push(Role {
            name: realm.into(),
            realm: Some(realm.into()),
            members: vec!["pump".into(), realm.into()],
            subscribe: vec![realm.into()],
            ..Role::without_rights()
        });
        let listener = BrokerListener { role: index, members_only: true, ..Default::default() };
        settings.listeners.push(listener);
    }
    let mut rig = Rig::with(1, settings, 1);
    let mut codes = |identity, listener| {
        let id = rig.open(0, identity);
        rig[id].listener = listener;
        let is_in = rig.greet(id, clean("")).reason == Reason::Success;
        is_in.then(|| ["north", "south"].map(|filter| rig.subscribe(id, filter, 0)))
    };
    assert_eq!(
        [0, 1, 2].map(|it| codes("pump", it)),
        [[0x80, 0x80], [0, 0x80], [0x80, 0]].map(Some)
    );
    assert_eq!([1, 2].map(|it| codes("north", it)), [Some([0, 0x80]), None]);
    assert_eq!(codes("backend", 2), Some([0, 0]));
}
