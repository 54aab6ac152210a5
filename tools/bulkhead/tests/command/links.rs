//! `links`, and what `status`, `why` and `apply` say of them, against the model appliance.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, NumberRange, SessionName, SetAsideMessage, ShownMessage,
    StoredSession, Totals,
};
use serde_json::{Value, json};

use crate::Desk;
use crate::status::{Turn, appliance_with, connected};

const EXPORT: &str = "[[export]]\nname = 'lake'\nto = 'http://db/in'\ntopics = ['#']\n";
const SET_ASIDE: [u64; 3] = [4, 9, 15];

/// An appliance with one export, and the requests that have changed something in it.
struct Exporting {
    desk: Desk,
    status: String,
    changes: Arc<Mutex<Vec<AdminRequest>>>,
}

fn refused(number: u64) -> SetAsideMessage {
    let (topic, payload) = ("t".into(), b"p".into());
    let message =
        ShownMessage { unix_ms: 0, topic, qos: 1, retain: false, payload_bytes: 1, payload };
    SetAsideMessage { number, unix_ms: 0, reason: "400 \x1b[2J".into(), message }
}

fn session(id: u64, login: u8) -> StoredSession {
    StoredSession {
        id,
        is_group: false,
        name: SessionName::listed(login, "lake", "export"),
        subscriptions: 0,
        filters: Vec::new(),
        queued_messages: 7,
        queued_bytes: 70,
        away_s: None,
    }
}

/// Its pages have one message each.
fn answer(request: &AdminRequest, changes: &Mutex<Vec<AdminRequest>>) -> Option<AdminResponse> {
    let change = |response| {
        changes.lock().unwrap().push(request.clone());
        response
    };
    Some(match request {
        AdminRequest::SetAside { range, .. } => {
            let mut numbers =
                SET_ASIDE.into_iter().filter(|it| (range.first..=range.last).contains(it));
            let messages = Vec::from_iter(numbers.next().map(refused));
            AdminResponse::SetAside { messages, next: numbers.next() }
        }
        AdminRequest::StoredSessions { .. } => {
            let sessions = vec![session(1, 0), session(2, 6)];
            AdminResponse::StoredSessions { sessions, selected: Totals::default(), next: None }
        }
        AdminRequest::SendAgain { .. } | AdminRequest::DeleteSetAside { .. } => {
            change(AdminResponse::Count(3))
        }
        AdminRequest::DeleteSessions { .. } => {
            change(AdminResponse::DeletedSessions(session(2, 6).totals()))
        }
        AdminRequest::Why(_) => AdminResponse::Rejections(Vec::new()),
        AdminRequest::Caller { .. } => {
            AdminResponse::Clients { clients: vec![connected(("operator", ""))], next: None }
        }
        AdminRequest::Logins { .. } => {
            AdminResponse::Logins { logins: Vec::new(), chains: Vec::new(), next: None }
        }
        _ => return None,
    })
}

impl Exporting {
    fn new() -> Self {
        Self::with(EXPORT)
    }

    fn with(settings: &str) -> Self {
        let (desk, changes) = (Desk::new(), Arc::<Mutex<_>>::default());
        fs::write(desk.path("site/bulkhead.toml"), settings).unwrap();
        let seen = Arc::clone(&changes);
        let admin = Box::new(move |request: &AdminRequest| answer(request, &seen));
        Self { status: appliance_with(&desk, &desk, &[Turn::Answer], admin), desk, changes }
    }

    fn line(&self, command: &str) -> String {
        self.status.replace("status", command)
    }

    fn text(&self, command: &str) -> String {
        self.desk.succeeds(&self.line(command)).out
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --format json"))).unwrap()
    }

    fn changes(&self) -> Vec<AdminRequest> {
        std::mem::take(&mut self.changes.lock().unwrap())
    }
}

#[test]
fn status_why_and_links_show_the_state_the_backlog_its_age_and_the_last_error_as_text() {
    let appliance = Exporting::new();
    let line = r"export       lake (http://db:80/in): down for 5 min; 7 messages wait (70 B), the oldest for 4 min; last error 2 s ago: it said \u001b[2J";
    for command in ["status", "why lake", "why"] {
        assert!(appliance.text(command).lines().any(|it| it == line), "{command}");
    }
    assert!(!appliance.text("why other").contains("lake"));
    assert!(appliance.text("status").contains("warning      the export lake has been down"));
    let table = appliance.text("links");
    assert!(table.contains("lake  export  down ") && !table.contains('\x1b'), "{table}");
    for command in ["status", "why lake", "links"] {
        let link = &appliance.json(command)["links"][0];
        let fields =
            ["state", "backlog_messages", "oldest_seconds", "last_error"].map(|it| &link[it]);
        assert_eq!(json!(fields), json!(["down", 7, 240, "it said \x1b[2J"]));
    }
}

#[test]
fn an_appliance_of_the_first_release_has_no_links() {
    let desk = Desk::new();
    let status = appliance_with(&desk, &desk, &[Turn::Answer], Box::new(|_| None));
    for command in ["status --format json", "links --format json"] {
        assert!(desk.succeeds(&status.replace("status", command)).out.contains("\"links\":[]"));
    }
}

#[test]
fn refused_messages_are_listed_across_pages_and_from_a_number() {
    let appliance = Exporting::new();
    let first = appliance.json("links refused lake --limit 2");
    assert_eq!(json!([first["messages"][1]["number"], first["next"]]), json!([9, 15]));
    let rest = appliance.text("links refused lake --number 15-");
    assert!(rest.lines().count() == 2 && rest.contains(r"400 \u001b[2J"), "{rest}");
}

#[test]
fn only_what_is_set_aside_by_now_is_sent_again_or_discarded_and_never_by_default() {
    let (appliance, link) = (Exporting::new(), || "lake".to_owned());
    appliance.text("links resend lake --all");
    appliance.text("links discard lake --number 5-10");
    let [all, some] = [(0, 15), (5, 9)].map(|(first, last)| NumberRange { first, last });
    let expected = [
        AdminRequest::SendAgain { link: link(), range: all, done: 0 },
        AdminRequest::DeleteSetAside { link: link(), range: some, done: 0 },
    ];
    assert_eq!(appliance.changes(), expected);
    appliance.desk.fails_with(&appliance.line("links discard lake --number 5"), "no such message");
    assert!(appliance.desk.run(&appliance.line("links discard lake")).err.contains("--all"));
    assert_eq!(appliance.changes(), []);
}

#[test]
fn deleting_a_links_queue_spares_a_client_of_the_same_name() {
    let appliance = Exporting::new();
    assert!(appliance.text("links delete lake --dry-run").contains("Would delete 7"));
    assert_eq!(appliance.changes(), []);
    appliance.text("links delete lake");
    assert!(
        matches!(&appliance.changes()[..], [AdminRequest::DeleteSessions { ids, .. }] if *ids == [2])
    );
    let kinds = appliance.json("sessions")["sessions"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(kinds.iter().map(|it| &it["kind"])), ["client", "export"]);
}

#[test]
fn apply_says_what_becomes_of_a_backlog_and_refuses_more_links_than_instances() {
    let appliance = Exporting::new();
    appliance.text("config pull");
    let configure =
        |text: &str| fs::write(appliance.desk.path("site/bulkhead.toml"), text).unwrap();
    configure(&EXPORT.replace("lake", "pond"));
    let renamed = appliance.text("apply --dry-run");
    for words in [
        "+ export.pond.to has \"http://db:80/in\"",
        "- export.lake.to",
        "lake goes with 7 messages",
    ] {
        assert!(renamed.contains(words), "{renamed}");
    }
    configure(&EXPORT.replace("db", "other"));
    assert!(appliance.text("apply --dry-run").contains("will go to http://other:80/in"));
    configure(&(EXPORT.replace("lake", "pond") + EXPORT));
    let refusal = appliance.desk.run(&appliance.line("apply")).err;
    assert!(refusal.contains("nothing was applied: the settings need 2 instances"), "{refusal}");
}

#[test]
fn apply_says_that_a_link_without_an_instance_gets_a_free_one_only_at_a_reboot() {
    for (left, waiting) in [("lake", json!([])), ("pond", json!(["export"]))] {
        let appliance = Exporting::with(&(EXPORT.to_owned() + &EXPORT.replace("lake", "pond")));
        appliance.text("config pull");
        fs::write(appliance.desk.path("site/bulkhead.toml"), EXPORT.replace("lake", left)).unwrap();
        assert_eq!(appliance.json("apply --dry-run")["needs_reboot"], waiting);
    }
}

#[test]
fn the_relay_passes_bytes_on_at_once_in_both_directions() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_bulkhead"));
    command.args(["relay", &server.local_addr().unwrap().to_string()]);
    let mut relay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let ((mut far, _), mut heard) = (server.accept().unwrap(), [0; 2]);
    relay.stdin.as_mut().unwrap().write_all(b"up").unwrap();
    far.read_exact(&mut heard).unwrap();
    far.write_all(&heard).unwrap();
    relay.stdout.as_mut().unwrap().read_exact(&mut heard).unwrap();
    assert_eq!(&heard, b"up");
    drop(far);
    assert!(relay.wait().unwrap().success());
}
