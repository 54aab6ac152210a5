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
    options: String,
    stream: Arc<Mutex<Vec<u8>>>,
}

impl Move {
    fn new() -> Self {
        let (desk, stream) = (Desk::new(), Arc::new(Mutex::new(Vec::new())));
        fs::write(desk.path("acl"), ACL).unwrap();
        fs::write(desk.path("mosquitto.conf"), format!("{SECURITY}listener 1883\n")).unwrap();
        shell(
            &desk,
            "mosquitto_passwd -b -c passwords ann ann; mosquitto_passwd -b passwords bob bob",
        );
        desk.succeeds("import mosquitto mosquitto.conf --site site");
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
        Self { options: status.replace("status", ""), desk, stream }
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
    assert_eq!(it.import("saved").1, expected);
    fs::write(it.desk.path("saved-wal"), "changes").unwrap();
    it.desk.fails_with(&it.command("saved"), "its -wal file");
}
