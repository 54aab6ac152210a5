//! `import data`: the steps that a model appliance is sent for a file from a real Mosquitto.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bulkhead_ipc::admin::{AdminRequest, AdminResponse, ImportStep};
use bulkhead_protocol_mqtt::message::Message;

use crate::Desk;
use crate::status::{Turn, appliance_with};

const SECURITY: &str = "allow_anonymous true\npassword_file passwords\nacl_file acl\n";
const ACL: &str = "topic open/#\nuser ann\ntopic #\nuser bob\ntopic bob/#\n";

struct Mosquitto(Child);

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// A site that is imported from a Mosquitto, and an appliance that keeps the stream that it is sent.
struct Move {
    desk: Desk,
    /// The warnings about the setup.
    report: String,
    options: String,
    stream: Arc<Mutex<Vec<u8>>>,
}

impl Move {
    fn new() -> Self {
        Self::from(&format!("{SECURITY}listener 1883\n"))
    }

    fn from(conf: &str) -> Self {
        let (desk, stream) = (Desk::new(), Arc::new(Mutex::new(Vec::new())));
        fs::write(desk.path("acl"), ACL).unwrap();
        fs::write(desk.path("mosquitto.conf"), conf).unwrap();
        shell(
            &desk,
            "mosquitto_passwd -b -c passwords ann ann; mosquitto_passwd -b passwords bob bob",
        );
        let report = desk.succeeds("import mosquitto mosquitto.conf --site site").err;
        let kept = stream.clone();
        let admin = move |request: &AdminRequest| {
            let (AdminRequest::Import(piece), mut kept) = (request, kept.lock().unwrap()) else {
                return None;
            };
            kept.truncate(piece.at as usize);
            kept.extend(&piece.bytes);
            Some(AdminResponse::Imported { next: kept.len() as u64, totals: Default::default() })
        };
        let status = appliance_with(&desk, &desk, &[Turn::Answer], Box::new(admin));
        Self { options: status.replace("status", ""), desk, report, stream }
    }

    /// Has Mosquitto save what the script leaves, in which `$S` subscribes and `$P` publishes.
    fn save(&self, script: &str) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let conf = format!("user root\npersistence true\n{SECURITY}listener {port} 127.0.0.1\n");
        fs::write(self.desk.path("running.conf"), conf).unwrap();
        let mut command =
            Command::new(std::env::var_os("MOSQUITTO").unwrap_or("/usr/sbin/mosquitto".into()));
        command.args(["-c", "running.conf"]).current_dir(self.desk.path("")).stderr(Stdio::null());
        let mut running = Mosquitto(command.spawn().expect("this test needs Mosquitto"));
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(running.0.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(10));
        }
        let (place, id) = (format!("-h 127.0.0.1 -p {port} -q 1"), running.0.id());
        shell(
            &self.desk,
            &format!(
                "S='mosquitto_sub {place} -c -E' P='mosquitto_pub {place}'\n{script}\nkill {id}"
            ),
        );
        running.0.wait().unwrap();
    }

    fn command(&self, arguments: &str) -> String {
        format!("import data {arguments} {}", self.options)
    }

    /// Gives the warnings, and a line for each step.
    fn import(&self, arguments: &str) -> (String, Vec<String>) {
        let said = self.desk.succeeds(&self.command(arguments)).err;
        let (stream, mut lines) = (self.stream.lock().unwrap(), Vec::new());
        let mut rest = &stream[..];
        while let Some(length) = rest.split_off(..4) {
            let step = rest.split_off(..u32::from_le_bytes(length.try_into().unwrap()) as usize);
            lines.push(describe(postcard::from_bytes(step.unwrap()).unwrap()));
        }
        (said, lines)
    }
}

fn shell(desk: &Desk, script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(desk.path(""))
            .status()
            .unwrap()
            .success()
    );
}

fn describe(step: ImportStep<'_>) -> String {
    let show = |bytes| {
        let Message { topic, payload, expires_ms, properties, .. } = Message::parse(bytes).unwrap();
        format!(
            "{topic} {} {} {}",
            payload.escape_ascii(),
            expires_ms > 0,
            properties.escape_ascii()
        )
    };
    match step {
        ImportStep::Session { client_id, owners, .. } => {
            format!(
                "{client_id} of {:?}",
                Vec::from_iter(owners.iter().map(|it| (it.login, it.identity)))
            )
        }
        ImportStep::Queued { message, recipients } => {
            let each = recipients.iter().map(|it| (it.client, it.qos, it.subscription_id));
            format!("{} for {:?}", show(message), Vec::from_iter(each))
        }
        ImportStep::Subscription { client, filter, options } => {
            format!("{client} has {filter} {options:#x}")
        }
        ImportStep::Retained { message, owner, .. } => {
            format!("{} kept by {}", show(message), owner.identity)
        }
        ImportStep::Unreleased { .. } => "unreleased".into(),
    }
}

const FLEET: &str = "$S -i a -u ann -P ann -t '#' -V 5 -x 900 --retain-as-published -D subscribe subscription-identifier 7
    $S -i n -t 'open/+'
    $S -i b -u bob -P bob -t 'bob/#'
    $P -u ann -P ann -t open/1 -m both -V 5 -D publish content-type t -D publish message-expiry-interval 900
    $P -u bob -P bob -t bob/1 -m kept -r";

#[test]
fn sessions_go_to_their_logins_with_their_subscriptions_and_queues() {
    let it = Move::new();
    it.save(FLEET);
    let (said, mut steps) = it.import("mosquitto.db");
    steps[5..8].sort();
    let expected = [
        r#"a of [(2, "ann")]"#,
        r#"n of [(5, "")]"#,
        r#"b of [(2, "bob")]"#,
        r"open/1 both true \x03\x00\x01t for [(0, 1, 7), (1, 1, 0)]",
        "bob/1 kept false  for [(2, 1, 0), (0, 1, 7)]",
        "0 has # 0x79",
        "1 has open/+ 0x1",
        "2 has bob/# 0x1",
        "bob/1 kept false  kept by bob",
    ];
    assert_eq!((&*said, steps), ("", Vec::from(expected.map(String::from))));
    let told = it.desk.succeeds(&it.command("mosquitto.db --dry-run")).out;
    assert!(told.contains("holds no shared subscriptions, no delayed wills"), "{told}");
}

#[test]
fn a_file_that_is_cut_short_or_foreign_is_refused_before_anything_is_sent() {
    let it = Move::new();
    it.save(FLEET);
    let whole = fs::read(it.desk.path("mosquitto.db")).unwrap();
    for (bytes, cause) in [
        (&whole[..0], "empty or cut short"),
        (&whole[..20], "cut short"),
        (&whole[..60], "cut short"),
        (&whole[..whole.len() - 1], "cut short"),
        (b"listener 1883\n", "neither a mosquitto.db nor"),
        (b"SQLite format 3\0 and no more", "not from Mosquitto's plugin"),
    ] {
        fs::write(it.desk.path("cut.db"), bytes).unwrap();
        it.desk.fails_with(&it.command("cut.db"), cause);
    }
    assert!(it.stream.lock().unwrap().is_empty());
}

#[test]
fn anonymous_sessions_that_are_saved_after_a_users_stay_anonymous() {
    let it = Move::new();
    it.save(
        "$S -i b -u bob -P bob -t 'bob/#'
         for id in m n o; do $S -i $id -t 'open/#'; done
         $S -i c -u bob -P bob -t 'bob/#'",
    );
    let owners = [
        r#"b of [(2, "bob")]"#,
        r#"m of [(5, "")]"#,
        r#"n of [(5, "")]"#,
        r#"o of [(5, "")]"#,
        r#"c of [(2, "bob")]"#,
    ];
    assert_eq!(it.import("mosquitto.db").1[..5], owners);
    it.save("");
    assert_eq!(it.import("mosquitto.db").1[..5], owners, "after a restart of Mosquitto");
}

/// In the format of Mosquitto 1.6.10, which has no user names.
fn nameless_file(sessions: &[&str]) -> Vec<u8> {
    let mut file = Vec::from(*b"\0\xb5\0mosquitto db\0\0\0\0\0\0\0\x05");
    for id in sessions {
        file.extend([0, 0, 0, 6, 0, 0, 0, 16 + id.len() as u8]);
        file.extend([[0; 4], [0; 4], [0xff; 4], [0, 0, 0, id.len() as u8]].concat());
        file.extend(id.bytes());
    }
    file
}

#[test]
fn a_session_whose_owner_is_unknown_stops_the_import_until_the_operator_names_one() {
    let it = Move::new();
    fs::write(it.desk.path("old.db"), nameless_file(&["ann", "x", "y", "z"])).unwrap();
    it.desk.fails_with(&it.command("old.db"), r#"whose they are: "x", "y", "z""#);
    assert!(it.stream.lock().unwrap().is_empty());
    assert_eq!(it.import("old.db --skip-unknown").1, [r#"ann of [(2, "ann")]"#]);

    fs::write(it.desk.path("owners"), "\u{feff}Client id;Owner\r\nx;password:bob\r\ny;\r\n\r\n")
        .unwrap();
    let (said, steps) = it.import("old.db --owners owners --default-owner password:{client_id}");
    assert_eq!(steps[1..], [r#"x of [(2, "bob")]"#, r#"y of [(5, "")]"#]);
    assert!(said.contains(r#"does not let their clients in: "z""#), "{said}");
    fs::write(it.desk.path("owners"), "x,password:bob\nw,password:ann\n").unwrap();
    it.desk.fails_with(
        &it.command("old.db --owners owners"),
        "line 2: Mosquitto has saved no session",
    );
}

#[test]
fn the_plugins_sqlite_file_brings_shared_subscriptions_and_properties_too() {
    let it = Move::new();
    let tables = r#"PRAGMA journal_mode = WAL;
        CREATE TABLE version_info AS SELECT 'database_schema' AS component, 1 AS major;
        CREATE TABLE clients AS SELECT 'a' AS client_id, 'ann' AS username, 1883 AS listener_port,
            0 AS session_expiry_time, -1 AS session_expiry_interval;
        CREATE TABLE subscriptions AS SELECT 'a' AS client_id, '$share/g/t' AS topic,
            2 AS subscription_options, 1 AS subscription_identifier;
        CREATE TABLE base_msgs AS SELECT 4 AS store_id, 0 AS expiry_time, 't' AS topic, x'6d' AS payload,
            'p' AS source_id, NULL AS source_username, 0 AS source_port, 1 AS qos, 0 AS retain,
            '[{"identifier": "correlation-data", "value": "00FF"}]' AS properties;
        CREATE TABLE client_msgs AS SELECT 'a' AS client_id, 4 AS store_id, 1 AS direction, 1 AS mid,
            1 AS qos, 0 AS retain, 11 AS state, 1 AS subscription_identifier;
        CREATE TABLE wills AS SELECT 'a' AS client_id;
        CREATE TABLE retains (store_id);"#;
    assert!(
        Command::new("sqlite3")
            .arg(it.desk.path("saved"))
            .arg(tables)
            .output()
            .unwrap()
            .status
            .success()
    );
    let expected = [
        r#"a of [(2, "ann")]"#,
        r"t m false \t\x00\x02\x00\xff for [(0, 1, 1)]",
        "0 has $share/g/t 0x12",
    ];
    let (said, steps) = it.import("saved");
    assert_eq!(steps, expected);
    assert!(said.contains(r#"wills that Mosquitto has not yet sent are left out: "a""#), "{said}");
    fs::write(it.desk.path("saved-wal"), "changes").unwrap();
    it.desk.fails_with(&it.command("saved"), "its -wal file");
}

const CERTIFICATES: &str = "allow_anonymous true\nlistener 1883\nlistener 8883\ncafile site/ca.crt\n\
    certfile site/server.crt\nkeyfile site/server.key\nrequire_certificate true\n";

/// Writes `made.db`. Each session has a client id, a user name, a port, and a topic on which one
/// message is queued for it.
fn write_file(it: &Move, sessions: &[(&str, &str, u16, &str)]) {
    let mut file = Vec::from(*b"\0\xb5\0mosquitto db\0\0\0\0\0\0\0\x06");
    let mut add = |kind, parts: &[&[u8]]| {
        let body = parts.concat();
        file.extend([0, 0, 0, kind, 0, 0, 0, body.len() as u8].into_iter().chain(body));
    };
    for (number, &(id, user, port, topic)) in (1_u64..).zip(sessions) {
        let (message, port) = (&number.to_le_bytes(), &port.to_be_bytes());
        let [id, user, topic] = [id, user, topic].map(str::as_bytes);
        let length = |text: &[u8]| [0, text.len() as u8];
        add(2, &[message, &[0; 18], &length(topic), &[0, 0, 1, 0], topic]);
        add(6, &[&[0; 8], &[0xff; 4], &[0; 2], &length(id), port, &length(user), id, user]);
        add(3, &[message, &[0, 1], &length(id), &[1, 11, 0, 1], id]);
    }
    fs::write(it.desk.path("made.db"), file).unwrap();
}

#[test]
fn a_port_that_is_left_over_from_another_session_makes_no_session_anonymous() {
    let it = Move::from(&format!("{CERTIFICATES}use_identity_as_username true\n"));
    let swapped = 1883_u16.swap_bytes();
    write_file(&it, &[("n", "", 1883, "t"), ("a", "lamp", swapped, "t"), ("b", "fan", 1883, "t")]);
    let owners = [r#"n of [(5, "")]"#, r#"a of [(1, "lamp")]"#, r#"b of [(1, "fan")]"#];
    assert_eq!(it.import("made.db").1[..3], owners);
}

#[test]
fn a_session_that_may_be_of_an_unnamed_certificate_goes_to_no_claimed_name_and_to_no_stranger() {
    let it = Move::from(CERTIFICATES);
    write_file(&it, &[("a", "claimed", 8883, "t"), ("b", "", 0, "t"), ("n", "", 1883, "t")]);
    it.desk.fails_with(&it.command("made.db"), r#"whose they are: "a", "b""#);
    let owners = [r#"a of [(1, "a")]"#, r#"b of [(1, "b")]"#, r#"n of [(5, "")]"#];
    assert_eq!(it.import("made.db --default-owner {client_id}").1[..3], owners);
}

#[test]
fn a_session_that_is_saved_under_a_subject_goes_to_its_common_name() {
    let it = Move::from(&format!("{CERTIFICATES}use_subject_as_username true\n"));
    let subjects = [r"CN=lamp,O=Acme\,CN=Inc.", r"OU=x+CN=L\C3\BCfter\, 2,C=DE"];
    write_file(&it, &[("a", subjects[0], 8883, "t"), ("b", subjects[1], 0, "t")]);
    let owners = [r#"a of [(1, "lamp")]"#, r#"b of [(1, "Lüfter, 2")]"#];
    assert_eq!(it.import("made.db").1[..2], owners);
}

#[test]
fn an_anonymous_session_does_not_go_to_the_only_user_who_may_read_its_queue() {
    let it = Move::from("password_file passwords\nacl_file acl\nlistener 1883\n");
    write_file(&it, &[("n", "", 1883, "open/1")]);
    it.desk.fails_with(&it.command("made.db"), r#"whose they are: "n""#);
}

#[test]
fn a_login_under_a_mount_point_is_no_candidate_for_a_queue_from_outside() {
    let it = Move::from(
        "per_listener_settings true\nlistener 1883\npassword_file passwords\n\
         listener 1884\nallow_anonymous true\nmount_point m/\n",
    );
    write_file(&it, &[("a", "ann", 0, "t"), ("b", "ann", 0, "t"), ("c", "ann", 0, "m/t")]);
    let owners = [r#"b of [(2, "ann")]"#, r#"c of [(2, "ann"), (5, "")]"#];
    assert_eq!(it.import("made.db").1[1..3], owners);
}

#[test]
fn of_a_bridges_sessions_under_several_host_names_the_latest_is_taken_and_the_others_are_named() {
    let it = Move::from(&format!(
        "{SECURITY}listener 1883\nconnection hub\naddress 10.0.0.1\ntopic # out 1\n"
    ));
    write_file(&it, &[("local.old.hub", "", 0, "stale"), ("local.new.hub", "", 0, "due")]);
    let (said, steps) = it.import("made.db");
    assert!(said.contains(r#"a later session: "local.old.hub""#), "{said}");
    assert_eq!(steps[1..], ["due  false  for [(1, 1, 0)]"]);
}

#[test]
fn the_report_says_what_a_bridge_needs_of_the_other_brokers_certificate() {
    let bridge = "connection hub\naddress hub.lan:8883\ntopic #\nbridge_cafile site/ca.crt\n";
    let Move { report, .. } = Move::from(&format!("{SECURITY}listener 1883\n{bridge}"));
    assert!(report.contains("version 3 and has its name or address as a subjectAltName"));
}
