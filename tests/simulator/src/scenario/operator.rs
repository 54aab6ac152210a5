//! An operator, who looks, applies the same settings again, and has components restarted.

use bulkhead_control::{
    Action, Answer, Body, Command, CommandId, Request, RequestDigest, RequestId, SignedAnswer,
    SignedCommand, Upload, digest,
};
use bulkhead_ipc::admin::{AdminRequest, Pattern, Purged, Selection, TopicCursor, Totals, Watch};
use bulkhead_settings::{Login, Mark};

use crate::chance::Dice;
use crate::site::SITE;

#[derive(Default)]
pub struct Operator {
    asked: Vec<RequestDigest>,
    /// What the last upload is for.
    sequel: Option<Action>,
}

impl Operator {
    pub fn ask(&mut self, dice: &mut Dice) -> Vec<u8> {
        let pattern = Pattern::default();
        let request = match dice.below(16) {
            0 => Request::Status,
            1 => Request::Survey { subject: 1 },
            2 => Request::Logs { after_ns: 0 },
            3 => Request::Inquiry(AdminRequest::Clients {
                core: dice.below(2) as u8,
                pattern,
                from: 0,
            }),
            4 => Request::Inquiry(AdminRequest::Sessions { pattern, after: 0 }),
            5 => Request::Inquiry(AdminRequest::Why(pattern)),
            6..10 => Request::Inquiry(inquiry(dice)),
            _ => Request::Nonce,
        };
        self.encode(&request)
    }

    /// None of them concerns another client.
    fn choose(&mut self, dice: &mut Dice) -> Action {
        let (component, stranger) = (dice.pick(&["signer", "login", "console"]).into(), "stranger");
        let mut upload = |bytes: &[u8], sequel: fn(Upload) -> Action| {
            self.sequel = Some(sequel(Upload { bytes: bytes.len() as u32, digest: digest(bytes) }));
            Action::Upload { at: 0, bytes: bytes.into() }
        };
        let Mark(mark) = Mark::name(Login::Certificate, stranger);
        match dice.below(12) {
            0 => Action::Restart { component },
            1 => Action::Drill { component, fault: "panic".into() },
            2 => upload(&mark, |marks| Action::Revoke { marks, drops_wills: true }),
            3 => upload(&mark, Action::Readmit),
            4 => Action::AdminRequest(AdminRequest::Snapshot { has_begun: false }),
            5 => Action::AdminRequest(AdminRequest::Log { cursor: [0; 4] }),
            6 => Action::AdminRequest(AdminRequest::Purge {
                login: 1,
                identity: stranger.into(),
                done: Purged::default(),
            }),
            7 => Action::AdminRequest(AdminRequest::DeleteSessions {
                ids: vec![u64::from(u32::MAX)],
                away_for_s: None,
                done: Totals::default(),
            }),
            8 => Action::AdminRequest(AdminRequest::DeleteRetained {
                filter: "devices/+/stranger".into(),
                from: TopicCursor::default(),
                latest: u64::from(u32::MAX),
            }),
            _ => upload(&SITE.editions[dice.below(SITE.editions.len())], Action::Apply),
        }
    }

    /// `bulkhead status` asks for these two in turn.
    pub fn ask_for_status(&mut self) -> Vec<u8> {
        let requests = [Request::Status, Request::Inquiry(AdminRequest::Warnings)];
        self.encode(&requests[self.asked.len() % 2])
    }

    pub fn hear_status(&self, payload: &[u8]) {
        let (_, answer) = self.open(payload);
        assert!(
            matches!(answer, Answer::Status(_) | Answer::Findings(_)),
            "the operator gets no status, but {answer:?}"
        );
    }

    fn open(&self, payload: &[u8]) -> ([u8; 16], Answer) {
        let (RequestId(id), answer) = SignedAnswer::decode(payload);
        let request = &self.asked[u128::from_le_bytes(id) as usize];
        let answer = answer.and_then(|it| it.open(request, &[SITE.answer_key().public()]));
        (id, answer.expect("an answer is signed"))
    }

    /// Gives the request that follows from an answer, if any does.
    pub fn hear(&mut self, payload: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
        let (id, answer) = self.open(payload);
        let nonce = match answer {
            Answer::Nonce(nonce) => nonce,
            _ => return self.sequel.is_some().then(|| self.encode(&Request::Nonce)),
        };
        let action = self.sequel.take().unwrap_or_else(|| self.choose(dice));
        let command = Command { nonce, id: CommandId(id), action };
        Some(self.encode(&Request::Command(SignedCommand::new(&command, &SITE.control_key()))))
    }

    fn encode(&mut self, request: &Request) -> Vec<u8> {
        let payload = request.encode(RequestId((self.asked.len() as u128).to_le_bytes()));
        self.asked.push(RequestDigest::of(&payload));
        payload
    }
}

/// One of the requests behind `clients`, `usage`, `sessions`, `retained` and `watch`.
fn inquiry(dice: &mut Dice) -> AdminRequest {
    let (core, pattern) = (dice.below(2) as u8, Pattern::default());
    match dice.below(8) {
        0 => AdminRequest::DetailedClients { core, pattern, from: 0 },
        1 => AdminRequest::StoreRejections(pattern),
        2 => AdminRequest::Usage,
        3 => AdminRequest::Warnings,
        4 => AdminRequest::StoredSessions {
            query: Selection::Matching(vec![pattern]).into(),
            after: 0,
        },
        5 => AdminRequest::Peek { session: dice.below(8) as u64, messages: 5, payload_bytes: 100 },
        6 => AdminRequest::Retained { filter: "#".into(), from: TopicCursor::default() },
        _ => AdminRequest::Watch(Watch {
            id: [core; 16],
            filter: None,
            clients: Vec::from_iter(dice.one_in(2).then_some(pattern)),
            payload_bytes: 100,
            buffer_bytes: 8192,
        }),
    }
}
