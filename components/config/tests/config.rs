//! The component between model peers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bulkhead_config::{Config, KEPT_BYTES, MAX_WAITING_PER_SHARD};
use bulkhead_control::{
    Action, Answer, Body, Command, CommandId, Nonce, Reason, Request, RequestDigest, RequestId,
    SignedAnswer, SignedCommand, SigningKey, Status, Upload, digest,
};
use bulkhead_ipc::admin::{AdminRequest, Pattern};
use bulkhead_ipc::services::settings::{FromConfig, Reply};
use bulkhead_ipc::{
    Component, Context, HeapGauge, HeapUsage, Inbox, Link, Mail, Mailbox, Peer, Refusal, Report,
    Wake, Wiring,
};
use bulkhead_protocol_control::operator::Exchange;
use bulkhead_protocol_control::supervisor::*;
use bulkhead_protocol_net::stream::Handle;
use bulkhead_settings::{
    ControlKey, Edition, Endpoint, Fingerprint, Host, HttpExport, Lineage, LinkInstance, LinkPart,
    LinkProtocol, Links, NetstackPart, Settings, StoreSettings,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const BLOB: &[u8] = include_bytes!("../../../lib/control/settings/tests/version-4.blob");
const RING_BYTES: usize = 4096;
const ANSWER_SEED: &[u8; 32] = &[5; 32];

thread_local! {
    /// The last request from each connection's slot.
    static REQUESTS: RefCell<BTreeMap<u32, RequestDigest>> = RefCell::default();
}

fn settings() -> (Settings, Fingerprint) {
    Settings::from_blob(BLOB).unwrap()
}

/// A peer's end of a mailbox.
struct End<Tx, Rx>(Mailbox<Tx, Rx>);

impl<Tx: Serialize, Rx: DeserializeOwned> End<Tx, Rx> {
    fn new(link: Link) -> Self {
        Self(Mailbox::new(link, 1 << 20))
    }

    fn join(wiring: &mut Wiring, name: &str, program: &str, core: usize) -> Self {
        let (own, peer) = Link::pair(RING_BYTES);
        wiring.add_link(name, program, core, own);
        Self::new(peer)
    }

    fn restarted(self) -> Self {
        Self::new(self.0.into_link().restarted())
    }

    fn send(&mut self, document: &Tx) {
        self.0.send(document).unwrap();
        assert!(self.0.is_flushed());
    }

    fn receive(&mut self, inbox: &mut Inbox) -> Option<Rx> {
        match self.0.receive(inbox)? {
            Mail::Document(document) => Some(document),
            Mail::PeerRestarted => None,
        }
    }
}

struct Rig {
    config: Config,
    context: Context,
}

impl Rig {
    /// Polls both sides until nothing more can arrive, and gives what did.
    fn documents<Tx: Serialize, Rx: DeserializeOwned>(&mut self, end: &mut End<Tx, Rx>) -> Vec<Rx> {
        let arrivals = (0..200).filter_map(|_| {
            self.config.poll(&mut self.context);
            end.receive(&mut self.context.inbox)
        });
        arrivals.collect()
    }

    fn parts<T: DeserializeOwned>(&mut self, end: &mut Recipient) -> Vec<T> {
        let part = |document| match document {
            FromConfig::Part { bytes, .. } => Some(postcard::from_bytes(&bytes).unwrap()),
            FromConfig::Piece { .. } => None,
            other => panic!("{other:?}"),
        };
        self.documents(end).into_iter().filter_map(part).collect()
    }

    /// Each answer, after the slot of the connection that it is for.
    fn answers(&mut self, shard: &mut Shard) -> Vec<(u32, Answer)> {
        let read = |Exchange { connection, payload }| {
            let (id, signed) = SignedAnswer::decode(&payload);
            let request = REQUESTS.with_borrow(|requests| requests[&connection.slot]);
            let answer =
                signed.unwrap().open(&request, &[SigningKey::from_seed(ANSWER_SEED).public()]);
            assert_eq!(id, RequestId([connection.slot as u8; 16]));
            (connection.slot, answer.unwrap())
        };
        self.documents(shard).into_iter().map(read).collect()
    }

    fn counter(&self, name: &str) -> u64 {
        let mut report = Report::default();
        self.config.report(&mut report);
        report.counter(name).unwrap()
    }

    fn with_free_heap(&mut self, free_bytes: usize) -> Arc<AtomicUsize> {
        let free = Arc::new(AtomicUsize::new(free_bytes));
        let seen = Arc::clone(&free);
        self.context.heap = HeapGauge::new(move || HeapUsage {
            capacity_bytes: 8 << 20,
            used_bytes: 0,
            free_bytes: seen.load(Ordering::Relaxed),
        });
        free
    }
}

type Shard = End<Exchange, Exchange>;
type Recipient = End<Reply, FromConfig>;
type Supervisor = End<Outcome, Order>;

fn try_start(
    mut wiring: Wiring,
    blob: Option<&'static [u8]>,
) -> Result<(Rig, Supervisor), Refusal> {
    let supervisor = End::join(&mut wiring, "oversight", "supervisor", 0);
    blob.into_iter().for_each(|blob| wiring.add_blob("settings", blob));
    wiring.add_blob("answer-key", ANSWER_SEED);
    wiring.hardware.kept = Some(Box::new(vec![0; KEPT_BYTES]));
    let mut context = Context::seeded(1);
    Ok((Rig { config: Config::start(&mut wiring, (), &mut context)?, context }, supervisor))
}

fn start(wiring: Wiring) -> Rig {
    try_start(wiring, Some(BLOB)).unwrap().0
}

fn with_shards() -> (Rig, Supervisor, [Shard; 2]) {
    let mut wiring = Wiring::new(0, 2);
    let shards = [0, 1].map(|core| End::join(&mut wiring, "control", "broker", core));
    let (rig, supervisor) = try_start(wiring, Some(BLOB)).unwrap();
    (rig, supervisor, shards)
}

fn send(shard: &mut Shard, slot: u32, payload: Vec<u8>) {
    let connection = Handle { slot, generation: 0, epoch: 0 };
    REQUESTS.with_borrow_mut(|requests| requests.insert(slot, RequestDigest::of(&payload)));
    shard.send(&Exchange { connection, payload });
}

fn ask(shard: &mut Shard, slot: u32) {
    send(shard, slot, Request::Status.encode(RequestId([slot as u8; 16])));
}

fn tell(rig: &mut Rig, supervisor: &mut Supervisor, shards: &[(State, u64)]) -> Vec<Order> {
    let instance = |&(state, connections)| InstanceStatus {
        name: "broker.0".into(),
        program: "broker".into(),
        core: 0,
        state,
        restarts: 1,
        memory_bytes: 2,
        faults: Vec::new(),
        report: Report {
            heap_used_bytes: 3,
            connections,
            counters: vec![("lost".into(), 4)],
            ..Report::default()
        },
    };
    supervisor.send(&Outcome::Status(shards.iter().map(instance).collect()));
    rig.documents(supervisor)
}

fn only_status(answers: Vec<(u32, Answer)>, slot: u32) -> Status {
    match <[_; 1]>::try_from(answers).unwrap() {
        [(found, Answer::Status(status))] if found == slot => status,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_program_gets_its_own_bare_part_once() {
    let (settings, mut wiring) = (settings().0, Wiring::new(0, 1));
    let mut netstack = Recipient::join(&mut wiring, "settings", "netstack", 0);
    let mut dhcp = Recipient::join(&mut wiring, "settings", "dhcp", 0);
    let mut tls = Recipient::join(&mut wiring, "settings", "tls-handshake", 0);
    let mut broker = Recipient::join(&mut wiring, "settings", "broker", 0);
    let mut rig = start(wiring);
    assert_eq!(
        vec![NetstackPart {
            listeners: vec![settings.listeners[0].tcp_port()],
            metrics: None,
            proxy_from: vec![vec![]],
            outbound: Vec::new(),
        }],
        rig.parts(&mut netstack)
    );
    assert_eq!(vec![settings.network], rig.parts(&mut dhcp));
    assert_eq!(vec![settings.handshake_part()], rig.parts(&mut tls));
    assert_eq!(vec![settings.broker_part()], rig.parts(&mut broker));
    assert_ne!(rig.config.poll(&mut rig.context), Wake::Now);
}

#[test]
fn a_restarted_peer_gets_its_part_again() {
    let mut wiring = Wiring::new(0, 1);
    let mut broker = Recipient::join(&mut wiring, "settings", "broker", 0);
    let mut rig = start(wiring);
    for _ in 0..3 {
        assert_eq!(vec![settings().0.broker_part()], rig.parts(&mut broker));
        broker = broker.restarted();
    }
}

#[test]
fn a_part_longer_than_its_ring_arrives_whole() {
    let (mut settings, mut wiring) = (settings().0, Wiring::new(0, 1));
    settings.tls.client_authorities = vec![vec![7; RING_BYTES]; 10];
    let mut tls = Recipient::join(&mut wiring, "settings", "tls-handshake", 0);
    let (mut rig, _) = try_start(wiring, Some(settings.to_blob().unwrap().0.leak())).unwrap();
    assert_eq!(vec![settings.handshake_part()], rig.parts(&mut tls));
}

#[test]
fn a_part_waits_for_room_in_the_heap() {
    let mut wiring = Wiring::new(0, 1);
    let mut dhcp = Recipient::join(&mut wiring, "settings", "dhcp", 0);
    let mut rig = start(wiring);
    let free = rig.with_free_heap(0);
    assert!(rig.documents(&mut dhcp).is_empty());
    assert!(matches!(rig.config.poll(&mut rig.context), Wake::At(_)));
    assert_eq!(rig.counter("parts_sent"), 0);
    free.store(4 << 20, Ordering::Relaxed);
    assert_eq!(vec![settings().0.network], rig.parts(&mut dhcp));
}

#[test]
fn a_refusal_names_its_cause() {
    let refusal = |wiring, blob| try_start(wiring, blob).err().unwrap().0;
    assert!(refusal(Wiring::new(0, 1), None).contains("holds no settings"));
    assert!(refusal(Wiring::new(0, 1), Some(&[])).contains("empty"));
    assert!(refusal(Wiring::new(0, 1), Some(&BLOB[1..])).contains("damaged"));
    let mut wiring = Wiring::new(0, 1);
    End::<(), ()>::join(&mut wiring, "settings", "screen", 0);
    assert!(refusal(wiring, Some(BLOB)).contains("screen"));
}

#[test]
fn a_status_goes_to_its_caller_alone_and_counts_running_shards() {
    let (mut rig, mut supervisor, [mut first, mut second]) = with_shards();
    ask(&mut second, 7);
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    tell(
        &mut rig,
        &mut supervisor,
        &[(State::Running, 5), (State::Faulted, 9), (State::Running, 1)],
    );
    let status = only_status(rig.answers(&mut second), 7);
    assert_eq!((status.connections, status.is_durable()), (6, false));
    assert_eq!(status.settings_fingerprint, settings().1.0);
    assert_eq!(status.components[1].state, "faulted");
    assert_eq!(status.components[1].counters, [("lost".into(), 4)]);
    assert_eq!(rig.answers(&mut first), []);
}

#[test]
fn a_status_is_never_older_than_its_request() {
    let (mut rig, mut supervisor, [mut shard, _]) = with_shards();
    ask(&mut shard, 1);
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    ask(&mut shard, 2);
    assert_eq!(rig.documents(&mut supervisor), []);
    assert_eq!(tell(&mut rig, &mut supervisor, &[(State::Running, 1)]), [Order::Status]);
    assert_eq!(only_status(rig.answers(&mut shard), 1).connections, 1);
    tell(&mut rig, &mut supervisor, &[(State::Running, 2)]);
    assert_eq!(only_status(rig.answers(&mut shard), 2).connections, 2);
}

#[test]
fn a_shard_with_too_many_requests_is_refused_and_the_others_are_not() {
    let (mut rig, _supervisor, [mut eager, mut other]) = with_shards();
    let limit = MAX_WAITING_PER_SHARD as u32;
    (0..=limit).for_each(|slot| ask(&mut eager, slot));
    assert_eq!(rig.answers(&mut eager), [(limit, Answer::Refused(Reason::Busy))]);
    ask(&mut other, 0);
    assert_eq!(rig.answers(&mut other), []);
    assert_eq!(rig.counter("requests_refused_busy"), 1);
}

#[test]
fn nonsense_is_refused_and_counted() {
    let (mut rig, mut supervisor, [mut shard, _]) = with_shards();
    send(&mut shard, 0, b"status".into());
    assert_eq!(rig.answers(&mut shard), [(0, Answer::Refused(Reason::NotUnderstood))]);
    assert_eq!(tell(&mut rig, &mut supervisor, &[]), []);
    assert_eq!((rig.counter("requests_not_understood"), rig.counter("outcomes_unasked")), (1, 1));
}

#[test]
fn answers_never_take_the_last_of_the_heap() {
    let (mut rig, _supervisor, [mut shard, _]) = with_shards();
    rig.with_free_heap(1 << 20);
    send(&mut shard, 0, Vec::new());
    assert_eq!(rig.answers(&mut shard), []);
    assert_eq!(rig.counter("answers_dropped"), 1);
}

#[test]
fn a_restarted_shard_gets_no_answer_meant_for_its_last_life() {
    let (mut rig, mut supervisor, [mut shard, _]) = with_shards();
    ask(&mut shard, 1);
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    let mut shard = shard.restarted();
    tell(&mut rig, &mut supervisor, &[]);
    assert_eq!(rig.answers(&mut shard), []);
}

#[test]
fn a_restarted_supervisor_is_asked_again() {
    let (mut rig, mut supervisor, [mut shard, _]) = with_shards();
    ask(&mut shard, 1);
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    let mut supervisor = supervisor.restarted();
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    tell(&mut rig, &mut supervisor, &[(State::Running, 4)]);
    assert_eq!(only_status(rig.answers(&mut shard), 1).connections, 4);
}

/// An appliance that obeys the key of seed 1, with one shard.
struct Commanded {
    rig: Rig,
    supervisor: Supervisor,
    shard: Shard,
}

impl Commanded {
    fn new(drills_enabled: bool) -> Self {
        let control_keys = vec![ControlKey(SigningKey::from_seed(&[1; 32]).public())];
        let blob = Settings { control_keys, drills_enabled, ..settings().0 }.to_blob().unwrap().0;
        let mut wiring = Wiring::new(0, 1);
        let shard = End::join(&mut wiring, "control", "broker", 0);
        let (rig, supervisor) = try_start(wiring, Some(blob.leak())).unwrap();
        Self { rig, supervisor, shard }
    }

    fn ask(&mut self, request: &Request) -> Option<Answer> {
        send(&mut self.shard, 0, request.encode(RequestId::default()));
        self.rig.answers(&mut self.shard).pop().map(|(_, answer)| answer)
    }

    fn nonce(&mut self) -> Nonce {
        let Some(Answer::Nonce(nonce)) = self.ask(&Request::Nonce) else { panic!("no nonce") };
        nonce
    }

    #[track_caller]
    fn refuses(&mut self, request: &Request, reason: Reason) {
        assert_eq!(self.ask(request), Some(Answer::Refused(reason)));
        assert_eq!(self.rig.documents(&mut self.supervisor), []);
    }
}

fn signed(seed: u8, nonce: Nonce, fault: Option<&str>) -> Request {
    let component = "signer".into();
    let action = match fault {
        Some(fault) => Action::Drill { component, fault: fault.into() },
        None => Action::Restart { component },
    };
    let command = Command { nonce, id: CommandId([9; 16]), action };
    Request::Command(SignedCommand::new(&command, &SigningKey::from_seed(&[seed; 32])))
}

#[test]
fn a_signed_command_is_passed_on_once_and_cannot_be_replayed() {
    let mut appliance = Commanded::new(false);
    let request = signed(1, appliance.nonce(), None);
    assert_eq!(appliance.ask(&request), None);
    let order = Order::Act { id: [9; 16], instance: "signer".into(), drill: None };
    assert_eq!(appliance.rig.documents(&mut appliance.supervisor), [order]);
    appliance.supervisor.send(&Outcome::Act(Progress::UnderWay));
    assert_eq!(appliance.rig.answers(&mut appliance.shard), [(0, Answer::UnderWay)]);
    appliance.refuses(&request, Reason::StaleNonce);
}

#[test]
fn a_command_needs_a_control_key_and_a_fresh_nonce_from_this_life() {
    let mut appliance = Commanded::new(false);
    let nonce = appliance.nonce();
    appliance.refuses(&signed(2, nonce, None), Reason::NotSigned);
    appliance.refuses(&signed(1, Nonce { issuer: [0; 16], ..nonce }, None), Reason::StaleNonce);
    appliance
        .refuses(&signed(1, Nonce { serial: nonce.serial + 1, ..nonce }, None), Reason::StaleNonce);
    appliance.rig.context.now += Duration::from_secs(31);
    appliance.refuses(&signed(1, nonce, None), Reason::StaleNonce);
    assert_eq!(
        [appliance.rig.counter("commands_not_signed"), appliance.rig.counter("commands_stale")],
        [1, 3]
    );
}

#[test]
fn a_nonce_from_before_a_snapshot_is_stale_after_it() {
    let mut appliance = Commanded::new(false);
    let request = signed(1, appliance.nonce(), Some("panic"));
    appliance.rig.context.discontinuity = Some(bulkhead_ipc::Discontinuity::ClockJump);
    appliance.nonce();
    appliance.rig.context.discontinuity = None;
    appliance.refuses(&request, Reason::StaleNonce);
    let request = signed(1, appliance.nonce(), Some("panic"));
    appliance.refuses(&request, Reason::DrillsDisabled);
}

#[test]
fn a_spent_nonce_stays_spent_however_many_follow() {
    let mut appliance = Commanded::new(false);
    let requests = Vec::from_iter((0..70).map(|_| signed(1, appliance.nonce(), Some("panic"))));
    requests.iter().for_each(|request| appliance.refuses(request, Reason::DrillsDisabled));
    requests.iter().for_each(|request| appliance.refuses(request, Reason::StaleNonce));
}

#[test]
fn a_drill_of_an_unknown_kind_is_not_understood() {
    let mut appliance = Commanded::new(true);
    let request = signed(1, appliance.nonce(), Some("sulk"));
    appliance.refuses(&request, Reason::NotUnderstood);
}

#[test]
fn an_admin_request_that_changes_anything_or_shows_a_payload_needs_a_control_key() {
    let (mut appliance, pattern) = (Commanded::new(false), Pattern::default());
    let kick = AdminRequest::Kick { pattern, from: 0, closed: 0 };
    for request in [
        kick,
        AdminRequest::DeleteSessions { ids: vec![1], away_for_s: None, done: Default::default() },
        AdminRequest::DeleteRetained { filter: "#".into(), from: Default::default(), latest: 1 },
        AdminRequest::Import(bulkhead_ipc::admin::ImportPiece {
            digest: [0; 32],
            length: 0,
            at: 0,
            bytes: Vec::new(),
        }),
        AdminRequest::Peek { session: 1, messages: 1, payload_bytes: 1 },
        AdminRequest::Watch(bulkhead_ipc::admin::Watch {
            id: [0; 16],
            filter: None,
            clients: Vec::new(),
            payload_bytes: 1,
            buffer_bytes: 1,
        }),
        AdminRequest::Snapshot { has_begun: false },
        AdminRequest::BeginUpgrade,
        AdminRequest::Close { from: 0 },
    ] {
        appliance.refuses(&Request::Inquiry(request), Reason::NotSigned);
    }
}

/// Exports with these names and ports, numbered in their order as a site numbers them.
fn with_exports(exports: &[(&str, u16)]) -> Vec<u8> {
    let link = |(&(name, port), number)| {
        let endpoint = Endpoint::new(Host::Name("db".into()), port, "/");
        let protocol = LinkProtocol::Http(HttpExport::new(vec!["#".into()]));
        bulkhead_settings::Link { number, ..bulkhead_settings::Link::new(name, endpoint, protocol) }
    };
    let links = Links { all: exports.iter().zip(0..).map(link).collect(), ..Links::default() };
    let control_keys = vec![ControlKey(SigningKey::from_seed(&[1; 32]).public())];
    Settings { links, control_keys, ..settings().0 }.to_blob().unwrap().0
}

/// An appliance with a store and two instances for exports, all of which have their first parts.
struct Exporting {
    appliance: Commanded,
    store: Recipient,
    pool: [Recipient; 2],
}

impl Exporting {
    fn new(exports: &[(&str, u16)]) -> Self {
        let mut wiring = Wiring::new(0, 1);
        let shard = End::join(&mut wiring, "control", "broker", 0);
        let store = End::join(&mut wiring, "settings", "dbworker", 0);
        let pool = [0, 1].map(|number| {
            let (own, far) = Link::pair(RING_BYTES);
            let (name, program) = (format!("export-http.{number}"), "export-http".into());
            wiring.add_link_to("settings", Peer { name, program, core: 0 }, own);
            End::new(far)
        });
        let (rig, supervisor) = try_start(wiring, Some(with_exports(exports).leak())).unwrap();
        let mut this = Self { appliance: Commanded { rig, supervisor, shard }, store, pool };
        assert_eq!(this.store_adopts().len(), 1);
        for number in 0..2 {
            assert_eq!(this.adopts(number), [exports.get(number).map(|it| it.0.to_owned())]);
        }
        this
    }

    fn store_adopts(&mut self) -> Vec<StoreSettings> {
        let parts = self.appliance.rig.parts(&mut self.store);
        parts.iter().for_each(|_| self.store.send(&Reply::Adopted));
        parts
    }

    /// The name of the link in each part that comes.
    fn adopts(&mut self, number: usize) -> Vec<Option<String>> {
        let parts: Vec<Option<LinkPart>> = self.appliance.rig.parts(&mut self.pool[number]);
        parts.iter().for_each(|_| self.pool[number].send(&Reply::Adopted));
        parts.into_iter().map(|part| Some(part?.link.name)).collect()
    }

    fn apply(&mut self, generation: u64, exports: &[(&str, u16)]) {
        let (lineage, settings) =
            (Lineage { generation, ..Lineage::default() }, with_exports(exports));
        let bytes = Edition {
            lineage,
            settings: &settings,
            allowed: &[],
            server_keys: b"k",
            passwords: &[],
        }
        .to_bytes();
        let upload = Upload { bytes: bytes.len() as u32, digest: digest(&bytes) };
        let answers = [Action::Upload { at: 0, bytes }, Action::Apply(upload)].map(|action| {
            let command = Command { nonce: self.appliance.nonce(), id: CommandId([9; 16]), action };
            let signed = SignedCommand::new(&command, &SigningKey::from_seed(&[1; 32]));
            self.appliance.ask(&Request::Command(signed))
        });
        assert_eq!(answers, [Some(Answer::Done), None]);
    }

    /// Answers all that is ordered, and gives the instances that were to be restarted.
    fn supervise(&mut self) -> Vec<String> {
        let Commanded { rig, supervisor, .. } = &mut self.appliance;
        let restarted = std::iter::from_fn(|| match rig.documents(supervisor).pop()? {
            Order::Reassign(instance) => {
                supervisor.send(&Outcome::Reassigned(instance));
                Some(instance)
            }
            other => panic!("{other:?}"),
        });
        restarted.map(|it: LinkInstance| it.to_string()).collect()
    }
}

#[test]
fn an_instance_is_restarted_before_its_peers_hear_of_its_new_link_and_gets_it_after_them() {
    let mut machine = Exporting::new(&[("old", 80)]);
    machine.apply(1, &[("new", 80)]);
    assert_eq!((machine.store_adopts().len(), machine.adopts(0).len()), (0, 0));
    assert_eq!(machine.supervise(), ["export-http.0"]);
    assert_eq!(machine.adopts(0), []);
    assert_eq!(machine.store_adopts()[0].links.all[0].name, "new");
    // No link has adopted anything yet.
    let Commanded { rig, shard, .. } = &mut machine.appliance;
    assert_eq!(rig.answers(shard), [(0, Answer::Done)]);
    assert_eq!(machine.adopts(0), [Some("new".into())]);
}

#[test]
fn a_link_keeps_its_instance_and_its_life_while_others_come_change_and_go() {
    let mut machine = Exporting::new(&[("first", 80), ("kept", 80)]);
    let steps: [(&[_], _); 3] = [
        (&[("kept", 80)], None),
        (&[("kept", 80), ("added", 80)], Some("added")),
        (&[("kept", 80), ("added", 81)], Some("added")),
    ];
    for (generation, (exports, in_first)) in (1..).zip(steps) {
        machine.apply(generation, exports);
        assert_eq!(machine.supervise(), ["export-http.0"]);
        machine.store_adopts();
        assert_eq!(machine.adopts(0), [in_first.map(String::from)]);
        assert_eq!(machine.adopts(1), [Some("kept".into())]);
        let Commanded { rig, shard, .. } = &mut machine.appliance;
        assert_eq!(rig.answers(shard), [(0, Answer::Done)]);
    }
}

#[test]
fn one_roll_call_answers_a_request_for_the_links() {
    let Commanded { mut rig, mut supervisor, mut shard } =
        Exporting::new(&[("lake", 80)]).appliance;
    send(&mut shard, 0, Request::Links.encode(RequestId::default()));
    assert_eq!(rig.documents(&mut supervisor), [Order::Status]);
    tell(&mut rig, &mut supervisor, &[]);
    let [(0, Answer::Links(links))] = &rig.answers(&mut shard)[..] else { panic!("no links") };
    assert_eq!((&*links[0].name, links[0].condition.name()), ("lake", "no-instance"));
}
