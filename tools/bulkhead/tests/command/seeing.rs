//! `sessions`, `retained`, `usage`, `watch` and the details of `clients`, against a model appliance.

use std::sync::{Arc, Mutex};

use bulkhead_ipc::admin::*;
use serde_json::{Value, json};

use crate::Desk;
use crate::status::{Turn, appliance_with, connected};

const HOSTILE: &str = "x\x1b[2J\n\u{202e}";
const MODEL_PAGE_ROWS: usize = 100;

struct Appliance {
    desk: Desk,
    options: String,
}

impl Appliance {
    fn new(admin: impl Fn(&AdminRequest) -> Option<AdminResponse> + Send + Sync + 'static) -> Self {
        let desk = Desk::new();
        let status = appliance_with(&desk, &desk, &[Turn::Answer], Box::new(admin));
        Self { options: status.replace("status", ""), desk }
    }

    /// It holds no character that commands a terminal.
    fn text(&self, command: &str) -> String {
        let out = self.desk.succeeds(&format!("{command} {}", self.options)).out;
        assert!(!out.contains(['\x1b', '\u{202e}']), "{out:?}");
        out
    }

    fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --format json"))).unwrap()
    }

    fn fails_with(&self, command: &str, cause: &str) {
        self.desk.fails_with(&format!("{command} {}", self.options), cause);
    }
}

#[derive(Default)]
struct Store {
    sessions: Vec<StoredSession>,
    rows_sent: usize,
}

impl Store {
    fn serve(sessions: Vec<StoredSession>) -> (Appliance, Arc<Mutex<Self>>) {
        let store = Arc::new(Mutex::new(Self { sessions, rows_sent: 0 }));
        let served = store.clone();
        (Appliance::new(move |request| served.lock().unwrap().answer(request)), store)
    }

    fn answer(&mut self, request: &AdminRequest) -> Option<AdminResponse> {
        let mut totals = Totals::default();
        if let AdminRequest::DeleteSessions { ids, .. } = request {
            let deleted = self.sessions.extract_if(.., |it| ids.contains(&it.id));
            deleted.for_each(|it| totals.add(it.totals()));
            return Some(AdminResponse::DeletedSessions(totals));
        }
        let AdminRequest::StoredSessions { query, after } = request else { return None };
        let page = self.sessions.iter().filter(|it| it.id > *after).take(MODEL_PAGE_ROWS);
        let next = page.clone().nth(MODEL_PAGE_ROWS - 1).map(|it| it.id);
        let selected = page.filter(|it| {
            query.selection.has(it.id, &it.name.identity, &it.name.client_id, it.away_s)
        });
        selected.clone().for_each(|it| totals.add(it.totals()));
        let sessions = Vec::from_iter(selected.filter(|it| query.wants(it.rank())).cloned());
        self.rows_sent += sessions.len();
        Some(AdminResponse::StoredSessions { sessions, selected: totals, next })
    }
}

fn session(id: u64, login: u8, identity: &str, client_id: &str) -> StoredSession {
    StoredSession {
        id,
        is_group: false,
        name: SessionName::listed(login, identity, client_id),
        subscriptions: 1,
        filters: vec![HOSTILE.into()],
        queued_messages: 2,
        queued_bytes: 30,
        away_s: Some(id * 86_400),
    }
}

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

fn binary_message() -> ShownMessage {
    let (topic, payload) = (HOSTILE.into(), vec![0xff, 0x1b]);
    ShownMessage { unix_ms: 3_723_004, topic, qos: 1, retain: false, payload_bytes: 9, payload }
}

#[test]
fn the_largest_sessions_are_found_without_fetching_the_others_and_the_next_page_goes_on() {
    let sized = |id| StoredSession { queued_bytes: id * 7 % 500, ..session(id, 1, "a", HOSTILE) };
    let (appliance, store) = Store::serve((1..=1000).map(sized).collect());
    let first = appliance.json("sessions --limit 3");
    assert!(store.lock().unwrap().rows_sent < 2 * MODEL_PAGE_ROWS);
    assert_eq!(column(&first["sessions"], "queued_bytes"), [499, 499, 498]);
    assert_eq!(first["total"]["sessions"], 1000);
    let place = first["next"].as_str().unwrap();
    let second = appliance.json(&format!("sessions --limit 2 --after {place}"));
    assert_eq!(column(&second["sessions"], "queued_bytes"), [498, 497]);
    assert_ne!(first["sessions"][2]["id"], second["sessions"][0]["id"]);
    assert!(appliance.text("sessions a --limit 1").contains("add --after 499."));
    assert_eq!(appliance.json("sessions nobody")["sessions"], json!([]));
}

#[test]
fn a_deletion_by_name_takes_exactly_one_session_or_none() {
    let sessions = [(1, "ann", "a"), (2, "ann", "a"), (1, "bob", "a"), (1, "bob", "ab")];
    let sessions = (1..).zip(sessions).map(|(id, it)| session(id, it.0, it.1, it.2));
    let (appliance, store) = Store::serve(sessions.collect());
    let left = || Vec::from_iter(store.lock().unwrap().sessions.iter().map(|it| it.id));
    appliance.fails_with("sessions delete a --identity ann", "--id 2");
    appliance.fails_with("sessions delete a* --identity bob", "no such session");
    assert!(appliance.text("sessions delete ab --dry-run").contains("Would delete 1 session,"));
    assert_eq!(appliance.desk.run(&format!("sessions delete {}", appliance.options)).code, 2);
    assert_eq!(left(), [1, 2, 3, 4]);
    assert_eq!(appliance.json("sessions delete a --identity password:ann")["deleted"], 1);
    appliance.text("sessions delete --id 3");
    assert_eq!(left(), [1, 4]);
}

#[test]
fn a_deletion_by_absence_goes_through_every_page_and_keeps_to_an_identity() {
    let of = |id| session(id, 1, if id % 2 == 0 { "even" } else { "odd" }, "c");
    let (appliance, store) = Store::serve((1..=300).map(of).collect());
    assert_eq!(appliance.json("sessions delete --away-for 91d --dry-run")["deleted"], 210);
    assert_eq!(appliance.json("sessions delete --away-for 91d --identity odd")["deleted"], 105);
    assert_eq!(store.lock().unwrap().sessions.len(), 195);
}

#[test]
fn a_peek_shows_a_binary_payload_as_hexadecimal_or_base64() {
    let store = Mutex::new(Store { sessions: vec![session(1, 1, "a", "c")], rows_sent: 0 });
    let appliance = Appliance::new(move |request| match request {
        AdminRequest::Peek { session: 1, .. } => {
            Some(AdminResponse::Messages(vec![binary_message()]))
        }
        other => store.lock().unwrap().answer(other),
    });
    assert!(appliance.text("sessions peek c --identity a").contains("0xff1b..."));
    let message = &appliance.json("sessions peek c")["messages"][0];
    assert_eq!((&message["payload_base64"], &message["topic"]), (&json!("/xs="), &json!(HOSTILE)));
}

#[test]
fn retained_messages_are_listed_across_pages_and_a_dry_run_sends_no_command() {
    let appliance = Appliance::new(|request| {
        let AdminRequest::Retained { from, .. } = request else { return None };
        let mut topics = ["a", "b", "c", HOSTILE].into_iter().filter(|it| **it >= *from.start);
        let owner = Some((2, "ann".into()));
        let message =
            RetainedMessage { topic: topics.next()?.into(), qos: 1, bytes: 5, age_s: 1, owner };
        let next = topics.next().map(|start| TopicCursor { start: start.into(), skipped: 0 });
        Some(AdminResponse::Retained { messages: vec![message], latest: 9, next })
    });
    let first = appliance.json("retained list # --limit 2");
    assert_eq!(
        (column(&first["retained"], "topic"), &first["next"]),
        (vec![json!("a"), json!("b")], &json!("b"))
    );
    assert_eq!(
        column(&appliance.json("retained list # --after b")["retained"], "topic"),
        ["c", HOSTILE]
    );
    let dry_run = appliance.text("retained delete # --dry-run");
    assert!(dry_run.contains("password:ann") && dry_run.contains("4 retained messages (20 B)"));
    assert_eq!(appliance.desk.run(&format!("retained delete a/#/b {}", appliance.options)).code, 2);
}

#[test]
fn usage_names_the_holders_and_says_when_the_store_is_full() {
    let appliance = Appliance::new(|_| {
        let holder =
            Holder { login: 1, name: HOSTILE.into(), held: 9, share_percent: 25, limit: 20 };
        let disk = Resource {
            name: "disk".into(),
            is_bytes: true,
            used: 100,
            capacity: 400,
            growth_per_hour: Some(100),
            holders: vec![holder],
        };
        Some(AdminResponse::Usage(Usage { component: "dbworker".into(), resources: vec![disk] }))
    });
    assert!(appliance.text("usage").contains("full in 3 h"));
    assert_eq!(appliance.json("usage")["resources"][0]["holders"][0]["identity"], HOSTILE);
}

#[test]
fn a_watch_prints_a_line_for_each_event_and_says_how_many_it_has_missed() {
    let appliance = Appliance::new(|_| {
        let client = connected(("pump", "pump"));
        let event = Event {
            unix_ms: 3_723_004,
            kind: EventKind::Sent,
            client: Some((client.name, client.address)),
            packet: "PUBLISH".into(),
            detail: "id 1".into(),
            message: Some(binary_message()),
        };
        Some(AdminResponse::Events(Events { core: 0, is_new: true, total: 8, events: vec![event] }))
    });
    assert_eq!(
        Vec::from_iter(appliance.text("watch --client pump --count 1").lines()),
        [
            r"01:02:03.004  pump  <- PUBLISH  id 1  x\u001b[2J\u000a\u202e  (QoS 1, 9 B)  0xff1b...",
            "(7 more lines came too fast to be shown)"
        ]
    );
}

#[test]
fn a_client_is_shown_with_its_rates_queue_filters_and_last_error() {
    let appliance = Appliance::new(|request| match request {
        AdminRequest::DetailedClients { .. } => {
            let recent = Counts { messages_received: 10, ..Counts::default() };
            let traffic = Traffic { total: recent, total_ms: 9000, recent, recent_ms: 4000 };
            let details = ClientDetails { traffic: Some(traffic), ..ClientDetails::default() };
            let client = Client { is_persistent: true, ..connected(("a", "c")) };
            Some(AdminResponse::DetailedClients { clients: vec![(client, details)], next: None })
        }
        AdminRequest::NamedSessions(_) => {
            Store { sessions: vec![session(1, 0, "a", "c")], rows_sent: 0 }
                .answer(&AdminRequest::StoredSessions { query: Selection::Id(1).into(), after: 0 })
        }
        AdminRequest::AllRejections { .. } => {
            let mut log = RejectionLog::default();
            log.note(NO_ADDRESS, ["a", "c"], "denied", HOSTILE, 0);
            log.note(NO_ADDRESS, ["a", "other"], "kicked", "", 0);
            Some(log.all())
        }
        _ => None,
    });
    let shown = &appliance.json("clients")["clients"][0];
    let keys = ["messages_received_per_second", "queued_bytes", "filters"];
    assert_eq!(keys.map(|key| shown[key].clone()), [json!(2.5), json!(30), json!([HOSTILE])]);
    assert_eq!(shown["last_error"]["cause"], "denied");
    assert!(appliance.text("clients --long").contains("0 s ago: denied: x"));
}

#[test]
fn status_adds_the_warnings_that_name_somebody() {
    let appliance = Appliance::new(|_| Some(AdminResponse::Warnings(vec![HOSTILE.into()])));
    assert_eq!(appliance.json("status")["warnings"], json!([HOSTILE]));
    assert!(appliance.text("status").contains("warning      x"));
}

#[test]
fn the_manual_has_a_section_for_the_list_of_sessions_and_for_each_of_its_commands() {
    let page = Desk::new().succeeds("manual").out;
    for command in ["SESSIONS", "SESSIONS DELETE", "RETAINED LIST"] {
        assert!(page.contains(&format!(".SH \"BULKHEAD {command}\"")), "{command}");
    }
}
